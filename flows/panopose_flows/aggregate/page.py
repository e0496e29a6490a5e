"""The report of runs and studies."""

import io
import textwrap
import warnings
from collections.abc import Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from panopose_flows.aggregate.published import NO_GROUND_TABLE, counterparts, published_tables
from panopose_flows.aggregate.schema import FINISHED, STOPPED, Row, grouped, outcomes
from panopose_flows.aggregate.summary import one_line, summary, troubles
from panopose_flows.aggregate.table import BEST, LEGEND, PUBLISHED, PUBLISHED_NOTE, Block, Cell, Table
from panopose_flows.report.page import render_page
from panopose_flows.report.pictures import _PLOT_STYLE, _data_url

# JOINED: A table's main figures as dots: one for each seed, and a larger one for their mean.


MAX_BLOCKS, MAX_LINES = 4, 40
"""A plot shows the first so many test sets, and lines of each."""
LOG_RATIO = 30
"""Figures that differ by more than this factor get a logarithmic axis."""


def table_plot(table: Table) -> str | None:
    """A row of panels for each test set, as a data URL. Lines without a sound trial are not drawn."""
    places = [place for place, column in enumerate(table.columns) if column.plotted]
    drawn = [(block, lines) for block in table.blocks if (lines := _drawn(block, places))][:MAX_BLOCKS]
    if not drawn:
        return None
    heights = [0.9 + 0.27 * len(lines) for _, lines in drawn]
    file = io.BytesIO()
    with matplotlib.rc_context(_PLOT_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name may be in any script; the table has it whole
        figure = Figure(figsize=(10, sum(heights)), dpi=130, layout="constrained")
        grid = figure.subplots(len(drawn), len(places), squeeze=False, sharey="row", height_ratios=heights)
        for panels, (block, lines) in zip(grid, drawn, strict=True):
            for axes, place in zip(panels, places, strict=True):
                _draw(axes, [cells[place] for _, cells in lines], table.columns[place].heading)
            panels[0].set_yticks(range(len(lines)), [_short(name) for name, _ in lines])
            panels[0].set_ylim(len(lines) - 0.5, -0.5)
            panels[0].set_title(_short(block.title), loc="left", fontsize=9, fontweight="bold")
        figure.savefig(file, format="png", metadata={"Software": None})
    return _data_url("png", file)


def _drawn(block: Block, places: list[int]) -> list[tuple[str, tuple[Cell, ...]]]:
    lines = [line for line in block.lines if line.is_sound and any(line.cells[place].values for place in places)]
    return [(line.name, line.cells) for line in lines[:MAX_LINES]]


def _draw(axes: Axes, cells: list[Cell], heading: str) -> None:
    for height, cell in enumerate(cells):
        if cell.mean is not None:
            colour = "#2563eb" if cell.rank == BEST else "#667085"
            axes.plot(sorted(cell.values), [height] * len(cell.values), ".-", color=colour, alpha=0.5, linewidth=1)
            axes.plot([cell.mean], [height], "o", color=colour, markersize=6)
    values = [value for cell in cells for value in cell.values]
    if values and max(values) > LOG_RATIO * min(values) > 0:
        axes.set_xscale("log")
        axes.xaxis.set(major_locator=LogLocator(numticks=5), major_formatter="{x:g}", minor_formatter=NullFormatter())
    else:
        axes.xaxis.set(major_locator=MaxNLocator(4), major_formatter="{x:g}")
    axes.set_xlabel(heading)
    axes.tick_params(axis="y", length=0)


def _short(name: str) -> str:
    return textwrap.fill(one_line(name), 44, max_lines=2, placeholder="…")


# JOINED: Gather what the report of runs and studies shows.


def results_page(rows: list[Row], tables: list[Table], left_out: Sequence[str]) -> bytes:
    trials = outcomes(rows)
    return render_page(
        "results.html",
        summary(rows, tables),
        alarm=any(kind not in (FINISHED, STOPPED) for kind, _ in trials),
        legend=LEGEND,
        sections=grouped(((table, table_plot(table)) for table in tables), lambda pair: pair[0].source),
        max_blocks=MAX_BLOCKS,
        troubles=troubles(rows),
        trials=trials,
        left_out=left_out,
        published_title=PUBLISHED,
        published_note=f"{PUBLISHED_NOTE} {NO_GROUND_TABLE}",
        published=published_tables(),
        counterparts=counterparts(tables),
    )
