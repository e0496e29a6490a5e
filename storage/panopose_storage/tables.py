"""Text files of numbers, as people and their tools really save them."""

import math
import re

import numpy as np
from upath import UPath

from panopose.errors import PanoPoseError
from panopose_storage.files import reading, shown

_SEPARATORS = re.compile(r"""[\s,;"]+""")
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


def read_table(path: UPath, columns: tuple[int, ...], layout: str) -> np.ndarray:
    """Finite numbers (rows, c), where c is one of `columns`. `layout` tells the user what a row should hold.

    Spaces, tabs, commas and semicolons separate; `#` starts a comment; blank lines and headings are passed over.
    """
    rows: list[list[float]] = []
    for number, fields in read_fields(path):
        if not rows and is_heading(fields):
            continue
        if problem := _problem(fields, (len(rows[0]),) if rows else columns):
            raise PanoPoseError(f"{shown(path)}, line {number}: {problem}. Write each row as `{layout}`.")
        rows.append([float(field) for field in fields])
    if not rows:
        raise PanoPoseError(f"{shown(path)}: it has no rows of numbers. Write each row as `{layout}`.")
    return np.array(rows)


def read_labelled(path: UPath, label: str, count: int, remedy: str) -> np.ndarray:
    """The `count` numbers of the line `label: …`. Other lines may hold anything."""
    found = []
    for number, fields in read_fields(path):
        name, *values = " ".join(fields).replace(":", " ", 1).split() or [""]
        if name.lower() == label.lower():
            if problem := _problem(values, (count,)):
                raise PanoPoseError(f"{shown(path)}, line {number}: {problem} in `{label}:`. {remedy}")
            found.append(tuple(map(float, values)))
    if len(set(found)) != 1:
        cause = "it has differing lines" if found else "it has no line"
        raise PanoPoseError(f"{shown(path)}: {cause} `{label}:`. {remedy}")
    return np.array(found[0])


def numbers_of(fields: list[str], count: int, where: str, remedy: str) -> list[float]:
    if problem := _problem(fields, (count,)):
        raise PanoPoseError(f"{where}: {problem}. {remedy}")
    return [float(field) for field in fields]


def plain_numbers(lines: list[str], count: int) -> np.ndarray | None:
    """If each line is `count` finite numbers between spaces, as most are. NumPy reads those ten times as fast."""
    try:
        table = np.loadtxt(lines, comments=None, ndmin=2)
    except ValueError:
        return None
    return table if table.shape == (len(lines), count) and np.isfinite(table).all() else None


def read_fields(path: UPath) -> list[tuple[int, list[str]]]:
    """The number and the fields of each line that has any."""
    return [(number, fields) for number, line in read_lines(path) if (fields := fields_of(line))]


def read_lines(path: UPath) -> list[tuple[int, str]]:
    with reading(path):
        text = path.read_bytes().decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise PanoPoseError(f"{shown(path)}: this is not UTF-8 text. Save it as UTF-8.")
    return list(enumerate(text.splitlines(), start=1))


def fields_of(line: str) -> list[str]:
    return [field for field in _SEPARATORS.split(line.partition("#")[0]) if field]


def is_heading(fields: list[str]) -> bool:
    """A line that starts with a word and is mostly words. A row with a typing mistake is not one."""
    numbers = [bool(NUMBER.fullmatch(field)) or field.lower() in ("nan", "inf") for field in fields]
    return not numbers[0] and 2 * sum(numbers) <= len(fields)


def _problem(fields: list[str], columns: tuple[int, ...]) -> str | None:
    for field in fields:
        if not NUMBER.fullmatch(field) or not math.isfinite(float(field)):
            return f"{field[:30]!r} is not a finite number"
    if len(fields) not in columns:
        hint = " (a comma separates; the decimal mark is a point)" if len(fields) > max(columns) else ""
        return f"{len(fields)} numbers instead of {' or '.join(map(str, columns))}{hint}"
    return None
