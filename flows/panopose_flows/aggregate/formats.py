"""The tables as CSV, LaTeX and Markdown, in which users' text stays text."""

import csv
import html
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from panopose_flows.aggregate.schema import SCHEMA, Row
from panopose_flows.aggregate.summary import one_line
from panopose_flows.aggregate.table import BEST, LEGEND, PUBLISHED, PUBLISHED_NOTE, SECOND, Cell, Table

# JOINED: CSV that a spreadsheet can open without taking a name for a formula.


TABLE_COLUMNS = (
    *("origin", "table", "train_set", "test_set", "test_fingerprint", "held_out", "name", "notes"),
    *("steps", "batch_size", "failed_pairs", "pairs", "figure", "mean", "spread", "seeds", "rank"),
)
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@]")


def results_csv(rows: list[Row]) -> str:
    return _csv(SCHEMA.names, ([row[name] for name in SCHEMA.names] for row in rows))


def tables_csv(tables: list[Table]) -> str:
    """A line for each cell, since the tables differ in their columns."""
    return _csv(TABLE_COLUMNS, (cell for table in tables for cell in _cells(table)))


def _cells(table: Table) -> Iterator[Sequence[Any]]:
    origin = "published" if table.credit else "measured"
    for block in table.blocks:
        where = (origin, table.title, block.train_set, block.test_set, block.fingerprint, block.held_out)
        for line in block.lines:
            notes = table.credit or "; ".join(line.notes)
            who = (line.name, notes, line.steps, line.batch_size, line.failed_pairs, line.pairs)
            for column, cell in zip(table.columns, line.cells, strict=True):
                seeds = None if line.seeds is None else len(cell.values)
                yield (*where, *who, column.figure, cell.mean, cell.spread, seeds, cell.rank)


def _csv(header: Sequence[str], lines: Iterable[Sequence[Any]]) -> str:
    file = io.StringIO()
    # All text is quoted, so that a spreadsheet which splits at semicolons finds no new cell inside a name.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(header)
    writer.writerows(map(_inert, line) for line in lines)
    return file.getvalue()


def _inert(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


# JOINED: The tables as LaTeX that needs no package, to be `\input` into a paper.


_LATEX_MARKS: dict[int | None, str] = {BEST: r"\textbf{%s}", SECOND: r"\underline{%s}", None: "%s"}
_ESCAPES = str.maketrans(
    {
        **{letter: f"\\{letter}" for letter in "&%$#_{}"},
        # At the start of a row, these would be read as arguments of the \\ before it.
        **{letter: f"{{{letter}}}" for letter in "[]*"},
        **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
        **{"<": r"\textless{}", ">": r"\textgreater{}", '"': r"\texttt{\char34}", "`": r"\textasciigrave{}"},
        **{"δ": r"$\delta$", "²": "$^2$", "³": "$^3$", "±": r"$\pm$", "×": r"$\times$", "–": "--"},
        **{"↑": r"$\uparrow$", "↓": r"$\downarrow$"},
    }
)


def tables_latex(tables: list[Table]) -> str:
    return "\n".join("\n".join(_latex_table(table)) + "\n" for table in tables)


def _latex_table(table: Table) -> Iterator[str]:
    keys = len(table.key_titles)
    caption = f"{table.title}. {table.explanation} {PUBLISHED_NOTE if table.credit else LEGEND}"
    yield from (r"\begin{table*}", r"\centering\scriptsize\setlength{\tabcolsep}{3pt}")
    yield rf"\begin{{tabular}}{{{'l' * keys}{'r' * (len(table.headings) - keys)}}}"
    yield from (r"\hline", _latex_row(map(_latex_escaped, table.headings)))
    for block in table.blocks:
        yield r"\hline"
        for line in block.lines:
            cells = (_latex_cell(cell, line.seeds) for cell in line.cells)
            yield _latex_row(
                [*map(_latex_escaped, table.keys(block, line)), *cells, *map(_latex_escaped, table.facts(line))]
            )
    yield from (r"\hline", r"\end{tabular}", rf"\caption{{{_latex_escaped(caption)}}}", r"\end{table*}")


def _latex_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _latex_cell(cell: Cell, seeds: int | None) -> str:
    """The spread goes below the mean, since six of each are wider than a page."""
    text, spread = _LATEX_MARKS[cell.rank] % _latex_escaped(cell.text), _latex_escaped(cell.beside(seeds))
    return rf"\shortstack[r]{{{text}\\{{\tiny {spread}}}}}" if spread else text


def _latex_escaped(text: str) -> str:
    """Hyphens in a row are kept from joining into a dash."""
    return "{}".join(part.translate(_ESCAPES) for part in re.split(r"(?<=-)(?=-)", one_line(text)))


# JOINED: The tables as GitHub's Markdown.


_MARKDOWN_MARKS: dict[int | None, str] = {BEST: "**{}**", SECOND: "<ins>{}</ins>", None: "{}"}
_SPECIAL = re.compile(r"[\\`*_\[\]|~#$@]|:(?=//)|(?<=www)\.", re.IGNORECASE)
"""Markup, and what would turn a bare address into a link."""


def tables_markdown(verdict: str, tables: list[Table], published: list[Table], troubles: list[tuple[str, Row]]) -> str:
    parts = [
        "# PanoPose results",
        _markdown_escaped(verdict),
        LEGEND,
        *(_markdown_table(table, "##") for table in tables),
    ]
    if troubles:
        lines = [(row["study"] or "", row["trial"] or "", kind, row["error"] or "") for kind, row in troubles]
        header = [_markdown_row(("Study", "Trial", "Outcome", "Error")), _markdown_row(["---"] * 4)]
        parts += [
            "## Not ranked",
            "\n".join([*header, *(_markdown_row(map(_markdown_escaped, line)) for line in lines)]),
        ]
    if published:
        parts += [f"## {PUBLISHED}", PUBLISHED_NOTE, *(_markdown_table(table, "###") for table in published)]
    return "\n\n".join(parts) + "\n"


def _markdown_table(table: Table, level: str) -> str:
    return f"{level} {_markdown_escaped(table.title)}\n\n{_markdown_escaped(table.explanation)}\n\n" + "\n".join(
        _rows(table)
    )


def _rows(table: Table) -> Iterator[str]:
    yield _markdown_row(map(_markdown_escaped, table.headings))
    yield _markdown_row("---" if place < len(table.key_titles) else "--:" for place in range(len(table.headings)))
    for block in table.blocks:
        for line in block.lines:
            cells = (_markdown_cell(cell, line.seeds) for cell in line.cells)
            yield _markdown_row([*map(_markdown_escaped, table.keys(block, line)), *cells, *table.facts(line)])


def _markdown_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _markdown_cell(cell: Cell, seeds: int | None) -> str:
    return f"{_MARKDOWN_MARKS[cell.rank].format(cell.text)} {cell.beside(seeds)}".strip()


def _markdown_escaped(text: str) -> str:
    return html.escape(_SPECIAL.sub(r"\\\g<0>", one_line(text)), quote=False)
