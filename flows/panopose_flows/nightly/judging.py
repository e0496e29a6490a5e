"""Whether a model is worse than the best so far."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from panopose.errors import PanoPoseError
from panopose.evaluation.metrics import METRICS, TRUTH_UNIT
from panopose.evaluation.verdict import MAX_FAILED_SHARE, WITH_TRUTH, WITHOUT_TRUTH
from panopose_flows.aggregate.summary import one_line
from panopose_flows.nightly.history import Row
from panopose_storage.runs.finished import FinishedRun

# JOINED: Whether a model is worse than the best so far.


HIGHER_IS_BETTER = {"depth_delta1", "depth_delta2", "depth_delta3"}
JUDGED = [name for name in METRICS if name not in ("rse_scale", "photometric_no_warp_mean")]
"""The two left out say nothing about how good a model is."""
NOISE = {
    **dict.fromkeys(("degrees", "degrees per 100 m", "%"), 0.01),
    **dict.fromkeys(("ratio", "share", "natural log"), 0.002),
    **dict.fromkeys(("metres", TRUTH_UNIT, "0 to 1"), 0.001),
}
"""By unit, a change that always passes. Near zero, a share of the best is less than seeds differ by."""


@dataclass(frozen=True)
class Rule:
    margin: float
    """By this share of the best, a figure may be worse."""
    metrics: tuple[str, ...] = ()
    """Empty for the figures of a run's verdict."""

    def __post_init__(self) -> None:
        if not 0 <= self.margin < math.inf:
            raise PanoPoseError(f"margin: {self.margin} is not a share of the best. Give 0.1 to allow 10% worse.")
        if unknown := [name for name in self.metrics if name not in JUDGED]:
            raise PanoPoseError(f"metrics: {unknown[0]!r} cannot be judged. Choose from {', '.join(JUDGED)}.")

    def metrics_of(self, rows: list[Row]) -> list[str]:
        """Those to judge on one test set: each that any of its rows has."""
        wanted = [self.metrics] if self.metrics else [tuple(WITH_TRUTH), tuple(WITHOUT_TRUTH)]
        found = ([name for name in names if any(row[name] is not None for row in rows)] for names in wanted)
        return next(filter(None, found), [])

    def limit(self, metric: str, best: float) -> float:
        """The worst value that passes."""
        return best + _sign(metric) * max(self.margin * abs(best), NOISE[METRICS[metric].unit])


@dataclass(frozen=True)
class Comparison:
    metric: str
    value: float | None
    best: Row | None
    """Of the other models."""
    limit: float | None

    @property
    def is_worse(self) -> bool:
        if self.value is None or not math.isfinite(self.value):
            return True
        return self.limit is not None and _sign(self.metric) * (self.value - self.limit) > 0


@dataclass(frozen=True)
class Judgement:
    """Of one model on one test set."""

    row: Row
    series: list[Row]
    """Every result of its method on this test set, oldest model first."""
    comparisons: list[Comparison]

    def faults(self) -> list[str]:
        where = f"on {self.row['test_set']}"
        if breakdown := find_breakdown(self.row):
            return [f"{breakdown} {where}"]
        return [f"{one.metric} {where} {_how_worse(one)}" for one in self.comparisons if one.is_worse]


def judge(row: Row, history: list[Row], accepted: Collection[str], rule: Rule) -> Judgement:
    """`row` is one of `history`. `accepted` has the stamps of accepted models."""
    kin = of_kind(history, row["method"], row["camera_model"])
    series = [one for one in kin if one["test_fingerprint"] == row["test_fingerprint"]]
    rivals = [
        one
        for one in standing(kin, accepted, row["finished"])
        if one["test_fingerprint"] == row["test_fingerprint"] and one["stamp"] != row["stamp"]
    ]
    return Judgement(row, series, [_compare(row, rivals, metric, rule) for metric in rule.metrics_of(series)])


def of_kind(history: list[Row], method: str, camera_model: str) -> list[Row]:
    """Oldest model first."""
    kin = (row for row in history if (row["method"], row["camera_model"]) == (method, camera_model))
    return sorted(kin, key=lambda row: row["finished"])


def standing(kin: list[Row], accepted: Collection[str], at: datetime) -> list[Row]:
    """The results that can be the best for a model that finished `at`: sound ones, since the last accepted one."""
    sound = [row for row in kin if row["held_out"] and not find_breakdown(row)]
    starts = [row["finished"] for row in sound if row["stamp"] in accepted and row["finished"] <= at]
    return [row for row in sound if not starts or row["finished"] >= max(starts)]


def best_of(rows: list[Row], metric: str) -> Row | None:
    measured = (row for row in rows if row[metric] is not None and math.isfinite(row[metric]))
    return min(measured, key=lambda row: _sign(metric) * row[metric], default=None)


def find_breakdown(row: Row) -> str | None:
    """A figure leaves out what failed, so it may look good when most of the work did."""
    if row["failed_pairs"] > MAX_FAILED_SHARE * row["pairs"]:
        return f"{row['failed_pairs']} of {row['pairs']} pairs failed"
    if row["depth_failed_frames"] > MAX_FAILED_SHARE * row["depth_frames"]:
        return f"depth failed for {row['depth_failed_frames']} frames"
    return "the model has collapsed" if row["collapsed"] else None


def _compare(row: Row, rivals: list[Row], metric: str, rule: Rule) -> Comparison:
    best = best_of(rivals, metric)
    return Comparison(metric, row[metric], best, rule.limit(metric, best[metric]) if best else None)


def _how_worse(one: Comparison) -> str:
    if one.best is None or one.value is None or not math.isfinite(one.value):
        return "is not a number"
    return (
        f"is {one.value:.4g}, the best is {one.best[one.metric]:.4g} ({one.best['run']}) and the limit {one.limit:.4g}"
    )


def _sign(metric: str) -> int:
    return -1 if metric in HIGHER_IS_BETTER else 1


# JOINED: What a night found, and how to say it.


@dataclass(frozen=True)
class Finding:
    """About the newest model of one kind."""

    run: FinishedRun
    judgements: list[Judgement]
    accepted: bool
    name_to_accept: str
    error: str | None = None
    """Why it could not be scored."""

    def faults(self) -> list[str]:
        found = [fault for one in self.judgements for fault in one.faults()]
        if self.judgements and not any(one.comparisons for one in self.judgements):
            found.append("none of the chosen metrics is measured on its test footage")
        if self.error:
            found.insert(0, f"it could not be scored ({self.error.rstrip('.')})")
        return found or (["it collapsed in training"] if self.run.collapsed else [])

    @property
    def failed(self) -> bool:
        return bool(self.faults()) and not self.accepted

    def sentence(self) -> str:
        name = f"{self.run.name} ({self.run.method})"
        if self.failed:
            first, *others = self.faults()
            more = f", with {len(others)} more in the report" if others else ""
            return f"{name} regressed: {first}{more}. Train a better model, or pass accept={[self.name_to_accept]}."
        if not self.judgements and not self.accepted:
            return f"{name} was NOT scored: there is no {self.run.camera_model} test footage. Add some to `test`."
        seen = ", ".join(one.row["test_set"] for one in self.judgements if not one.row["held_out"])
        return f"{name} {self._standing()}." + (f" It was trained on {seen}, and sets no best there." if seen else "")

    def _standing(self) -> str:
        if self.accepted:
            return "is accepted"
        if any(one.best for judgement in self.judgements for one in judgement.comparisons):
            return "is within the margin of the best so far"
        return "has no earlier result to be compared with"


@dataclass(frozen=True)
class Night:
    findings: list[Finding]
    history: list[Row]
    accepted: set[str]
    """The stamps of accepted models."""
    rule: Rule
    notes: list[str]

    @property
    def failed(self) -> bool:
        return any(one.failed for one in self.findings)

    @property
    def verdict(self) -> str:
        """One line, with what failed first."""
        sentences = [one.sentence() for one in sorted(self.findings, key=lambda one: not one.failed)]
        return one_line(" ".join([*sentences, *self.notes]))
