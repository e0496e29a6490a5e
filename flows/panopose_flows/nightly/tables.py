"""A judgement as lines of text, for the page and for Prefect's artifact."""

from panopose_flows.aggregate.formats import _markdown_escaped, _markdown_row
from panopose_flows.nightly.history import Row
from panopose_flows.nightly.judging import HIGHER_IS_BETTER, Comparison, Judgement, Night, find_breakdown
from panopose_flows.report.page import number

HEADINGS = ("Metric", "Newest", "Best of the others", "Its run", "Limit", "Outcome")


def title(judgement: Judgement) -> str:
    row = judgement.row
    return f"{row['run']} ({row['method']}) on {row['test_set']}"


def heading(metric: str) -> str:
    return f"{metric} {'↑' if metric in HIGHER_IS_BETTER else '↓'}"


def comparison_lines(judgement: Judgement) -> list[tuple[str, ...]]:
    return [_line(one) for one in judgement.comparisons]


def marks(row: Row, accepted: set[str]) -> list[str]:
    found = [find_breakdown(row), None if row["held_out"] else "trained on this footage"]
    return [*filter(None, found), *(["accepted"] if row["stamp"] in accepted else [])]


def night_markdown(night: Night) -> str:
    parts = ["# Nightly evaluation", _markdown_escaped(night.verdict)]
    for judgement in (one for finding in night.findings for one in finding.judgements):
        lines = [HEADINGS, ["---"] * len(HEADINGS), *comparison_lines(judgement)]
        parts += [
            f"## {_markdown_escaped(title(judgement))}",
            _markdown_escaped("; ".join(marks(judgement.row, night.accepted))),
            "\n".join(_markdown_row(map(_markdown_escaped, line)) for line in lines),
        ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _line(one: Comparison) -> tuple[str, ...]:
    best, run = (one.best[one.metric], one.best["run"]) if one.best else (None, "–")
    outcome = "WORSE" if one.is_worse else "passes" if one.best else "first"
    return heading(one.metric), number(one.value), number(best), run, number(one.limit), outcome
