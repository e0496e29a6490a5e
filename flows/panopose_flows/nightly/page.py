"""The nightly `report.html`."""

import io
import math

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from panopose_flows.aggregate.page import LOG_RATIO
from panopose_flows.nightly import tables
from panopose_flows.nightly.history import Row
from panopose_flows.nightly.judging import Comparison, Judgement, Night, find_breakdown
from panopose_flows.nightly.tables import heading
from panopose_flows.report.page import render_page
from panopose_flows.report.pictures import _PLOT_STYLE, _data_url

# JOINED: How one method has done on one test set, from model to model.


COLUMNS = 4
BLUE, GREY, RED = "#2563eb", "#98a2b3", "#c0262d"


def trend_plot(judgement: Judgement) -> str | None:
    """A panel for each metric, as a data URL."""
    if not (count := len(judgement.comparisons)):
        return None
    columns, file = min(count, COLUMNS), io.BytesIO()
    rows = math.ceil(count / columns)
    with matplotlib.rc_context(_PLOT_STYLE):
        figure = Figure(figsize=(10, 2.4 * rows), dpi=110, layout="constrained")
        for place, comparison in enumerate(judgement.comparisons, 1):
            _draw(figure.add_subplot(rows, columns, place), judgement, comparison)
        figure.savefig(file, format="png", metadata={"Software": None})
    return _data_url("png", file)


def _draw(axes: Axes, judgement: Judgement, comparison: Comparison) -> None:
    values = {place: row[comparison.metric] for place, row in enumerate(judgement.series, 1)}
    values = {place: value for place, value in values.items() if value is not None and math.isfinite(value)}
    colours = [_colour(judgement.series[place - 1], judgement, comparison) for place in values]
    axes.plot(list(values), list(values.values()), color=GREY, linewidth=1)
    axes.scatter(list(values), list(values.values()), s=24, color=colours or None, zorder=3)
    if comparison.limit is not None:
        axes.axhline(comparison.limit, color=RED, linestyle="--", linewidth=1)
    if values and max(values.values()) > LOG_RATIO * min(values.values()) > 0:
        axes.set_yscale("log")
        axes.yaxis.set(major_formatter="{x:g}")
    axes.set(title=heading(comparison.metric), xlabel="model", xlim=(0.5, len(judgement.series) + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))


def _colour(row: Row, judgement: Judgement, comparison: Comparison) -> str:
    if row is judgement.row and comparison.is_worse:
        return RED
    return BLUE if row["held_out"] and not find_breakdown(row) else GREY


# JOINED: The nightly `report.html`.


def night_page(night: Night) -> bytes:
    return render_page("nightly.html", night.verdict, alarm=night.failed, night=night, tables=tables, plot=trend_plot)
