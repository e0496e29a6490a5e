"""A night's tables and trends, as `report.html` and as Prefect's artifact."""

import math
from functools import partial
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from panopose_flows.nightly.judging import Judgement, Night, find_breakdown, is_sound
from panopose_flows.report.page import render_page
from panopose_flows.report.pictures import BLUE, GREY, RED, plot_style, png, spans_decades
from panopose_flows.report.tables import Cell, Table, markdown_text, with_arrow


def night_page(night: Night) -> bytes:
    parts = {"comparisons": _comparisons, "models": partial(_models, night), "plot": _trends}
    return render_page("nightly.html", night.verdict, alarm=night.failed, night=night, **parts)


def night_markdown(night: Night) -> str:
    parts = ["# Nightly evaluation", markdown_text(night.verdict)]
    for one in night.judgements:
        marks = "; ".join(_marks(night, one.row))
        parts += [f"## {markdown_text(one.title)}", markdown_text(marks), _comparisons(one).markdown()]
    return "\n\n".join(filter(None, parts)) + "\n"


def _comparisons(judgement: Judgement) -> Table:
    rows = [
        (_heading(one.Index), one.value, one.best, one.run, one.limit, _outcome(one))
        for one in judgement.comparisons.itertuples()
    ]
    return Table.of(rows, ["Metric", "Newest", "Best of the others", "Its run", "Limit", "Outcome"])


def _outcome(comparison: Any) -> str:
    return "WORSE" if comparison.is_worse else "first" if math.isnan(comparison.best) else "passes"


def _models(night: Night, judgement: Judgement) -> Table:
    series = judgement.series
    names = [Cell(f"{place}. {row.run}", notes=_marks(night, row)) for place, row in enumerate(series.itertuples(), 1)]
    frame = series[judgement.comparisons.index].rename(columns=_heading)
    frame.insert(0, "Finished (UTC)", series.finished.dt.strftime("%Y-%m-%d %H:%M"))
    frame.insert(0, "Run", names)
    return Table(frame[::-1])


def _marks(night: Night, row: Any) -> tuple[str, ...]:
    found = (find_breakdown(row), None if row.held_out else "trained on this footage")
    return (*filter(None, found), *(["accepted"] if row.stamp in night.accepted else []))


def _heading(metric: str) -> str:
    return with_arrow(metric, metric)


@plot_style()
def _trends(judgement: Judgement) -> str | None:
    """A panel for each metric, from model to model."""
    if not (count := len(judgement.comparisons)):
        return None
    series, rows, columns = judgement.series, math.ceil(count / 4), min(count, 4)
    models = range(1, len(series) + 1)
    figure = Figure(figsize=(10, 2.4 * rows), dpi=110, layout="constrained")
    for place, one in enumerate(judgement.comparisons.itertuples(), 1):
        axes, values = figure.add_subplot(rows, columns, place), series[one.Index].set_axis(models)
        worse = judgement.row.stamp if one.is_worse else None
        colours = [RED if row.stamp == worse else BLUE if is_sound(row) else GREY for row in series.itertuples()]
        axes.plot(values.dropna(), color=GREY, linewidth=1)
        axes.scatter(models, values, s=24, color=colours, zorder=3)
        if math.isfinite(one.limit):
            axes.axhline(one.limit, color=RED, linestyle="--", linewidth=1)
        if spans_decades(values):
            axes.set_yscale("log")
            axes.yaxis.set(major_formatter="{x:g}")
        axes.set(title=_heading(one.Index), xlabel="model", xlim=(0.5, len(series) + 0.5))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    return png(figure)
