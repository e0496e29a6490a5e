"""What `panopose report` and `panopose ablate` publish. `docs/formats.md` describes the files."""

import textwrap
from collections import Counter
from collections.abc import Sequence

import pandas as pd
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from panopose_flows.aggregate.layouts import PLOTTED
from panopose_flows.aggregate.ranking import Results, published_tables, result_tables
from panopose_flows.aggregate.schema import FINISHED, RESULTS, SCHEMA, STOPPED, Row, complete, grouped, trials
from panopose_flows.report.metrics_files import parquet_bytes
from panopose_flows.report.page import REPORT, render_page
from panopose_flows.report.pictures import BLUE, plot_style, png, spans_decades
from panopose_flows.report.tables import Table, csv_text, markdown_text, one_line

FILE_NAMES = (RESULTS, "results.csv", "tables.md", "tables.tex", "tables.csv", REPORT)
MAX_BLOCKS, MAX_LINES = 4, 40
"""A plot shows the first so many test sets, and lines of each."""
_CELL_COLUMNS = (
    *("origin", "table", "train_set", "test_set", "test_fingerprint", "held_out", "name", "notes"),
    *("steps", "batch_size", "failed_pairs", "pairs", "figure", "mean", "spread", "seeds", "rank"),
)
_DECIDING = {
    "rre_median_deg": "median rotation error",
    "kitti_abs_rel": "AbsRel",
    "photometric_mean": "photometric error",
}
_LEGEND = (
    "The best is bold and the second best underlined, only among rows of the same test data. "
    "Metrics are the mean ± the standard deviation over seeds. The budget is steps × batch size."
)
_PUBLISHED_NOTE = (
    "Copied from the papers, not measured here. They come from other data and budgets, "
    "so they are never ranked with the rows above."
)


def result_files(rows: list[Row], left_out: Sequence[str] = ()) -> dict[str, bytes]:
    """The files of `FILE_NAMES`, in that order. The page lists `left_out`."""
    rows = [complete(row) for row in rows]
    tables = result_tables(rows)
    both = tables + _counterparts(tables)
    texts = (csv_text(rows, SCHEMA.names), _markdown(rows, tables), "\n".join(map(_latex, both)), _cells_csv(both))
    parquet = parquet_bytes(pa.Table.from_pylist(rows, SCHEMA))
    contents = (parquet, *(text.encode() for text in texts), _page(rows, tables, left_out))
    return dict(zip(FILE_NAMES, contents, strict=True))


def markdown(rows: list[Row]) -> str:
    """The text of `tables.md`."""
    rows = [complete(row) for row in rows]
    return _markdown(rows, result_tables(rows))


def verdict(rows: list[Row]) -> str:
    """One or two sentences of plain text, on one line."""
    rows = [complete(row) for row in rows]
    return _verdict(rows, result_tables(rows))


def _verdict(rows: list[Row], tables: list[Results]) -> str:
    if not rows:
        return "There are no results."
    every, finished = trials(rows), [row for row in rows if row["status"] == FINISHED]
    kinds = Counter("run" if row["study"] is None else "trial" for row in every)
    text = " and ".join(_counted(count, kind) for kind, count in kinds.items())
    if test_sets := {row["test_fingerprint"] for row in finished}:
        text += f" on {_counted(len(test_sets), 'test set')}"
    if seen := {row["test_fingerprint"] for row in finished if row["held_out"] is False}:
        text += f" ({len(seen)} not held out)"
    troubles = Counter(row["outcome"] for row in every if row["outcome"] != FINISHED)
    ending = ", ".join(f"{count} {kind}" for kind, count in troubles.items()) or "all finished"
    return one_line(f"{text}: {ending}. {_winner(tables)}")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _winner(tables: list[Results]) -> str:
    """Several studies answer several questions, so they have no one winner."""
    if len({table.source for table in tables}) > 1:
        return ""
    cells = pd.concat([table.cells.assign(table=place) for place, table in enumerate(tables)])
    for metric, words in _DECIDING.items():
        best = cells[cells["metric"].eq(metric) & cells["rank"].eq(1) & cells["held_out"].eq(True)]
        if contests := best.groupby(["table", "block"]).ngroups:
            wins = best["name"].value_counts(sort=False)
            leaders = wins.index[wins == wins.max()]
            where = f"{wins.max()} of {contests} held-out comparisons" if contests > 1 else "held-out frames"
            who = " and ".join(leaders) if len(leaders) < 3 else f"{len(leaders)} rows"
            return f"Lowest {words}: {who}, {'each ' * (len(leaders) > 1)}on {where}."
    return ""


def _counterparts(tables: list[Results]) -> list[Results]:
    return [one for one in published_tables() if any(one.layout is table.layout for table in tables)]


def _markdown(rows: list[Row], tables: list[Results]) -> str:
    def section(one: Results, level: str) -> str:
        return f"{level} {markdown_text(one.title)}\n\n{markdown_text(one.explanation)}\n\n{one.table().markdown()}"

    parts = ["# PanoPose results", markdown_text(_verdict(rows, tables)), _LEGEND]
    parts += [section(one, "##") for one in tables]
    if troubles := [row for row in trials(rows) if row["outcome"] != FINISHED]:
        listing = pd.DataFrame(troubles)[["study", "trial", "outcome", "error"]].rename(columns=str.title)
        parts += ["## Not ranked", Table(listing.fillna(""), texts=4).markdown()]
    if published := _counterparts(tables):
        parts += ["## Published results", _PUBLISHED_NOTE, *(section(one, "###") for one in published)]
    return "\n\n".join(parts) + "\n"


def _latex(one: Results) -> str:
    return one.table().latex(f"{one.title}. {one.explanation} {_PUBLISHED_NOTE if one.credit else _LEGEND}")


def _cells_csv(tables: list[Results]) -> str:
    """A line for each cell, since the tables differ in their columns."""
    cells = [
        cell | {"origin": "published" if one.credit else "measured", "table": one.title, "figure": cell["metric"]}
        for one in tables
        for cell in one.cells.to_dict("records")
    ]
    return csv_text(cells, _CELL_COLUMNS)


def _page(rows: list[Row], tables: list[Results], left_out: Sequence[str]) -> bytes:
    every = trials(rows)
    troubles = [row for row in every if row["outcome"] != FINISHED]
    return render_page(
        "results.html",
        _verdict(rows, tables),
        alarm=any(row["outcome"] != STOPPED for row in troubles),
        legend=_LEGEND,
        sections=grouped(tables, lambda table: table.source),
        plot=_plot,
        max_blocks=MAX_BLOCKS,
        troubles=troubles and _listing(troubles, "error"),
        trials=_listing(every, "settings"),
        left_out=left_out,
        published_note=_PUBLISHED_NOTE,
        published=published_tables(),
        layouts=[table.layout for table in tables],
    )


def _listing(rows: list[Row], last: str) -> Table:
    columns = ["study", "trial", "label", "trained on", last, "preset", "seed", "outcome"]
    return Table.of([row | {"trained on": row["train_set"]} for row in rows], columns, texts=5)


@plot_style()
def _plot(table: Results) -> str | None:
    """A row of panels for each test set. Lines without a sound trial are not drawn."""
    cells = table.cells[table.cells["metric"].isin(PLOTTED) & table.cells["is_sound"]]
    cells = cells[cells.groupby("line")["mean"].transform("count") > 0]
    if not (blocks := [own.groupby("metric").head(MAX_LINES) for _, own in cells.groupby("block")][:MAX_BLOCKS]):
        return None
    heights = [0.9 + 0.27 * block["line"].nunique() for block in blocks]
    figure = Figure(figsize=(10, sum(heights)), dpi=130, layout="constrained")
    grid = figure.subplots(len(blocks), cells["metric"].nunique(), squeeze=False, sharey="row", height_ratios=heights)
    for panels, block in zip(grid, blocks, strict=True):
        for axes, (metric, column) in zip(panels, block.groupby("metric", sort=False), strict=True):
            _draw_seeds(axes, column, table.heading(metric))
        title = " → ".join(filter(None, (block["train_set"].iloc[0], block["dataset"].iloc[0].text)))
        panels[0].set_title(_short(title), loc="left", fontsize=9, fontweight="bold")
    return png(figure)


def _draw_seeds(axes: Axes, column: pd.DataFrame, heading: str) -> None:
    """A dot for each seed, and a larger one for their mean."""
    measured = column.reset_index().dropna(subset="mean")
    for one in measured.itertuples():
        colour, heights = BLUE if one.cell.style == "best" else "#667085", [one.Index] * len(one.by_seed)
        axes.plot(sorted(one.by_seed), heights, ".-", color=colour, alpha=0.5, linewidth=1)
        axes.plot([one.mean], [one.Index], "o", color=colour, markersize=6)
    if spans_decades(measured["by_seed"].explode()):
        axes.set_xscale("log")
        axes.xaxis.set(major_locator=LogLocator(numticks=5), major_formatter="{x:g}", minor_formatter=NullFormatter())
    else:
        axes.xaxis.set(major_locator=MaxNLocator(4), major_formatter="{x:g}")
    axes.set(xlabel=heading, ylim=(len(column) - 0.5, -0.5))
    axes.set_yticks(range(len(column)), map(_short, column["name"]))
    axes.tick_params(axis="y", length=0)


def _short(name: str) -> str:
    return textwrap.fill(one_line(name), 44, max_lines=2, placeholder="…")
