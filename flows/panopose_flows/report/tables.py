"""A data frame as HTML, Markdown, LaTeX or CSV. In each, users' text stays text."""

import csv
import html
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import pandas as pd

from panopose.evaluation.metrics import METRICS
from panopose_flows.report.page import FORMULA, MISSING, number

HIGHER_IS_BETTER = {name for name, metric in METRICS.items() if metric.unit == "share"}

_MARKDOWN_MARKS = {"best": "**{}**", "second": "<ins>{}</ins>"}
_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]|~#$@]|:(?=//)|(?<=www)\.", re.IGNORECASE)
"""Markup, and what would turn a bare address into a link."""
_LATEX_MARKS = {"best": r"\textbf{%s}", "second": r"\underline{%s}"}
_LATEX_ESCAPES = str.maketrans(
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


@dataclass(frozen=True)
class Cell:
    text: str
    style: str = ""
    """A class of `report.css`. `best` and `second` show in the other formats too."""
    small: str = ""
    notes: tuple[str, ...] = ()

    @property
    def noted(self) -> str:
        return f"{self.text} ({'; '.join(self.notes)})" if self.notes else self.text


@dataclass(frozen=True)
class Table:
    """The macro `table` of `parts.html` writes it as HTML, and there its columns may have two levels."""

    frame: pd.DataFrame
    """Of text, counts, measurements or `Cell`s."""
    keys: int = 0
    """So many leading columns name a block of rows, and are shown once for it."""
    texts: int = 1
    """So many columns after those are aligned left."""

    @classmethod
    def of(cls, rows: Sequence[Any], columns: Sequence[str], texts: int = 1) -> "Table":
        return cls(pd.DataFrame(rows, columns=columns, dtype=object), texts=texts)

    def blocks(self) -> list[tuple[list[Cell], list[list[Cell]]]]:
        """The keys of each block, and its rows without them."""
        rows = [[_cell(value) for value in row] for row in self.frame.itertuples(index=False)]
        blocks = groupby(rows, lambda row: row[: self.keys])
        return [(keys, [row[self.keys :] for row in block]) for keys, block in blocks]

    def markdown(self) -> str:
        rows = [[markdown_text(heading) for heading in self.frame.columns], self._alignment("---", "--:")]
        rows += [[_markdown_cell(cell) for cell in row] for block in self._keyed_blocks() for row in block]
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)

    def latex(self, caption: str) -> str:
        """A float that needs no package."""
        lines = [r"\begin{table*}", r"\centering\scriptsize\setlength{\tabcolsep}{3pt}"]
        lines += [rf"\begin{{tabular}}{{{''.join(self._alignment('l', 'r'))}}}"]
        for block in ([[Cell(heading) for heading in self.frame.columns]], *self._keyed_blocks()):
            lines += [r"\hline", *(" & ".join(map(_latex_cell, row)) + r" \\" for row in block)]
        lines += [r"\hline", r"\end{tabular}", rf"\caption{{{_latex_text(caption)}}}", r"\end{table*}"]
        return "\n".join(lines) + "\n"

    def _keyed_blocks(self) -> Iterator[list[list[Cell]]]:
        for keys, (first, *others) in self.blocks():
            yield [[Cell(key.text) for key in keys] + first, *([Cell("")] * self.keys + row for row in others)]

    def _alignment(self, left: str, right: str) -> list[str]:
        return [left if place < self.keys + self.texts else right for place in range(self.frame.shape[1])]


def csv_text(rows: Sequence[dict[str, Any]], columns: Sequence[str]) -> str:
    """Text that a spreadsheet would take for a formula gets a leading `'`."""
    frame = pd.DataFrame(rows, columns=columns, dtype=object).replace(FORMULA, "'", regex=True)
    # All text is quoted, so that a spreadsheet which splits at semicolons finds no new cell inside a name.
    return frame.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\r\n")


def sign(metric: str) -> int:
    """Times this, lower is better."""
    return -1 if metric in HIGHER_IS_BETTER else 1


def with_arrow(title: str, metric: str) -> str:
    return f"{title} {'↑' if metric in HIGHER_IS_BETTER else '↓'}"


def ranks(scores: pd.Series, by: list[pd.Series]) -> pd.Series:
    """1 for the lowest of each group, and equal scores share a rank. NaN where no score stands out."""
    groups = scores.groupby(by)
    return groups.rank(method="dense").where(groups.transform("nunique") > 1)


def one_line(text: str) -> str:
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())


def markdown_text(text: str) -> str:
    return html.escape(_MARKDOWN_SPECIAL.sub(r"\\\g<0>", one_line(text)), quote=False)


def _cell(value: Cell | str | float | None) -> Cell:
    if isinstance(value, Cell):
        return value
    if value is None or pd.isna(value):
        return Cell(MISSING)
    if isinstance(value, int):
        return Cell(str(value), "count")
    return Cell(value if isinstance(value, str) else number(value))


def _markdown_cell(cell: Cell) -> str:
    text = _MARKDOWN_MARKS.get(cell.style, "{}").format(markdown_text(cell.noted))
    return f"{text} {markdown_text(cell.small)}".strip()


def _latex_cell(cell: Cell) -> str:
    """A spread goes below its mean, since six of each are wider than a page."""
    text = _LATEX_MARKS.get(cell.style, "%s") % _latex_text(cell.noted)
    return rf"\shortstack[r]{{{text}\\{{\tiny {_latex_text(cell.small)}}}}}" if cell.small else text


def _latex_text(text: str) -> str:
    """Hyphens in a row are kept from joining into a dash."""
    return "{}".join(part.translate(_LATEX_ESCAPES) for part in re.split(r"(?<=-)(?=-)", one_line(text)))
