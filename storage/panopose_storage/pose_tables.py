"""A trajectory's numbers, from the table that some tool or spreadsheet wrote.

Without a heading, the number of columns decides:

- 8, TUM: `time x y z qx qy qz qw`. Nothing would show that a file has `qw` first.
- 12, KITTI: the 3×4 matrix `[R c]` by rows. 13: the same after the frame's index.
- 16, or 4 on each of four lines: a 4×4 matrix, by rows or by columns.
- 17: the same after a time, or EuRoC's nanoseconds, `x y z qw qx qy qz`, velocity and biases.

A heading, as a row or a comment, overrules that, and other columns are passed over. It may say `timestamp`, ROS's `sec`
and `nsec`, or `frame`; `tx` or `position.x`; `qw` or `orientation.w`; `m00` or `r11`; and a unit, as in `x_mm` or
`time [ms]`. One that leaves the order open, such as `q0 q1 q2 q3`, is refused.

Spaces, tabs, commas or semicolons separate. With tabs or semicolons, the decimal mark may be a comma.
"""

import csv
import math
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from upath import UPath

from panopose.errors import PanoPoseError
from panopose_storage.files import shown
from panopose_storage.tables import NUMBER, fields_of, is_heading, plain_numbers, read_lines

_TIMES = ("stamp", "timestamp", "timestamps", "time", "times", "t", "ts", "sec", "secs", "seconds")
_FRAMES = ("frame", "frameid", "frameindex", "frameidx", "framenumber", "index", "idx", "id")
_NANOSECONDS = ("nsec", "nsecs", "nanosec")
_PER_UNIT = {"s": 1, "ms": 1e3, "us": 1e6, "µs": 1e6, "ns": 1e9, "m": 1, "cm": 1e2, "mm": 1e3, "km": 1e-3}
_UNIT = re.compile(rf"(_({'|'.join(_PER_UNIT)})|\s*[\[(]\D*[\])])$")
_ROTATIONS = {"q", "quat", "quaternion", "orientation", "ori", "rot", "rotation"}
_POSITIONS = {"p", "t", "pos", "position", "trans", "translation", "loc", "location", "centre", "center"}
_BARE = {"c", "cam", "camera", "pose", "world"}
_POSITION, _QUATERNION = ("x", "y", "z"), ("qx", "qy", "qz", "qw")
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-zµ]+|\d+")
_ENTRY = re.compile(r"[a-z]{1,8}[_\[(]?([0-4])\]?[_\[]?([0-4])[\])]?")
TUM_ROW = "time x y z qx qy qz qw"
KITTI_ROW = "r11 r12 r13 x r21 r22 r23 y r31 r32 r33 z"
_REMEDY = f"Write each row as `{TUM_ROW}` (TUM) or `{KITTI_ROW}` (KITTI), or name the columns so in a heading."
_COMMENT = re.compile(r'[\s",;]*(#(?!N/A)|%|//)+ *')
_MISSING = re.compile(r"|[+-]?(nan(\(ind\))?|inf(inity)?)|#?n/?a|<na>|null|none", re.IGNORECASE)
_LAST_ROW = (0, 0, 0, 1)

_Line = tuple[int, str]


@dataclass(frozen=True)
class PoseTable:
    stamps: np.ndarray | None
    """Seconds or frame indices. NaN where a frame without a pose has none."""
    values: np.ndarray
    """`x y z qx qy qz qw` (n, 7), or `[R c]` (n, 12). All NaN for a frame without a pose."""
    is_timed: bool
    """Whether the stamps may be times."""


def read_pose_table(path: UPath) -> PoseTable:
    above, rows = _split(read_lines(path))
    if not any(fields_of(line) for _, line in rows):
        raise PanoPoseError(f"{shown(path)}: it has no rows of numbers. {_REMEDY}")
    try:
        columns = _columns(above, rows)
        numbers = _numbers(rows, columns)
    except _LineError as error:
        raise PanoPoseError(f"{shown(path)}, line {error.args[0]}: {error.args[1]}. {_REMEDY}") from None
    values, stamps = numbers[:, : len(columns.pose)], _stamps(numbers[:, len(columns.pose) :], columns)
    values /= columns.per_metre
    if len(columns.pose) not in (7, 12):
        values = _upper_rows(path, values)
    values[np.isnan(values).any(axis=1)] = np.nan
    if np.isnan(values).all():
        raise PanoPoseError(f"{shown(path)}: no row has a whole pose, only NaN or empty cells. {_REMEDY}")
    return PoseTable(stamps, values, columns.is_time or len(columns.pose) == 7)


@dataclass(frozen=True)
class _Columns:
    """Where in a row of `width` cells each number lies."""

    width: int
    pose: tuple[int, ...]
    """Of `x y z qx qy qz qw`, or of a 3×4 or 4×4 matrix row by row."""
    stamp: int | None = None
    nanoseconds: int | None = None
    """ROS splits a time into two columns."""
    per_second: float | None = None
    per_metre: tuple[float, ...] | float = 1
    """For each of `pose`. It is 1 for what is no length."""
    is_time: bool = False
    """Whether the heading says that the stamp is one."""

    def after_an_index(self) -> Self:
        """The same columns, behind one that has no name."""
        stamp, nanoseconds = (None if at is None else at + 1 for at in (self.stamp, self.nanoseconds))
        pose = tuple(at + 1 for at in self.pose)
        return replace(self, width=self.width + 1, pose=pose, stamp=stamp or 0, nanoseconds=nanoseconds)


_BY_WIDTH = {
    4: _Columns(4, (0, 1, 2, 3)),
    8: _Columns(8, tuple(range(1, 8)), 0),
    12: _Columns(12, tuple(range(12))),
    13: _Columns(13, tuple(range(1, 13)), 0),
    16: _Columns(16, tuple(range(16))),
    17: _Columns(17, tuple(range(1, 17)), 0, is_time=True),
}
_EUROC = _Columns(17, (1, 2, 3, 5, 6, 7, 4), 0, is_time=True)


class _LineError(Exception):
    """A line's number, and what is wrong with it."""


class _UnclearHeadingError(ValueError):
    """Its message completes "the heading …"."""


def _split(lines: list[_Line]) -> tuple[list[_Line], list[_Line]]:
    """Titles, comments and headings, and then the rows. Of the latter, a repeated heading is left out."""
    start, is_named = 0, False
    for number, line in lines:
        if not line.strip(' \t,;"'):
            continue
        fields = fields_of(line)
        # Below a heading a row may be mostly text, as that of a named frame without a pose is.
        is_row = all(map(_MISSING.fullmatch, fields)) or (is_named and any(map(NUMBER.fullmatch, _cells(line))))
        if not (_COMMENT.match(line) or _counts_columns(fields) or (not is_row and is_heading(fields))):
            break
        is_named |= not _COMMENT.match(line) and sum(map(bool, _roles_of(_names(line)))) >= 3
        start = number
    above = {line for _, line in lines[:start] if line.strip(' \t,;"')}
    rows = [row for row in lines[start:] if row[1].strip() and not _COMMENT.match(row[1]) and row[1] not in above]
    return [one for one in lines[:start] if one[1] in above], rows


def _counts_columns(fields: list[str]) -> bool:
    """pandas numbers the columns that have no names."""
    return len(fields) > 3 and fields == list(map(str, range(len(fields))))


def _filled(line: str) -> list[str]:
    """The numbers of a row that has no heading."""
    if "," in line and (";" in line or "\t" in line):
        cells = [cell for cell in _cells(line.partition("#")[0]) if cell]
        if all(NUMBER.fullmatch(cell.replace(",", ".")) for cell in cells):
            return cells
    return fields_of(line)


def _is_whole(line: str) -> bool:
    return len(fields_of(line)) > 3 and not re.search(r"\w[,;\t] *[,;\t]+ *[\w+-]", line)


def _cells(line: str) -> list[str]:
    """Unlike fields, they may be empty or hold spaces."""
    unquoted = re.sub(r'"[^"]*"', "", line)
    if not any(mark in unquoted for mark in "\t;,"):
        return next(csv.reader([line.strip()], delimiter=" ", skipinitialspace=True), [])
    mark = next((mark for mark in "\t;" if unquoted.count(mark) > 2), ",")
    return [cell.strip(" \t,") for cell in next(csv.reader([line], delimiter=mark, skipinitialspace=True))]


def _names(line: str) -> list[str]:
    """The words of a heading or comment, with a unit kept on its name and `wxyz` spelt out."""
    text = _COMMENT.sub(lambda found: re.sub("[#%/ ]", "", found[0]), line, count=1) if _COMMENT.match(line) else line
    is_delimited = re.search('[\t,;"]', text) and len(cells := _cells(text)) > 3
    if is_delimited and all(sum(map(bool, _roles_of(cell.split()))) < 2 for cell in cells):
        return [re.sub(r"^[\w ]+: +(?!\d)", "", cell) for cell in cells]
    text = re.sub(r"(?<![a-zA-Z])q?(wxyz|xyzw)\b", lambda found: " q".join(["", *found[1]]), text)
    text = re.sub(r"\s*([\[(])([\wµ/^-]{0,6})[\])]", r"[\2]", text.replace("xyz", " x y z"))
    return re.findall(r"[\w.µ]+(?:\[[^]\s]*\])*", text)


def _columns(above: list[_Line], rows: list[_Line]) -> _Columns:
    """The last heading that names a pose decides. Without one, the number of columns does."""
    first = next((row for row in rows if _is_whole(row[1])), max(rows, key=lambda row: len(row[1])))
    width, doubts = len(_filled(first[1])), []
    for number, line in reversed(above):
        names, is_comment = _names(line), bool(_COMMENT.match(line))
        roles = _roles_of(names)
        if _counts_columns(fields_of(line)):
            by_width = _unnamed(rows, first, len(fields_of(line)), skipped=width - len(fields_of(line)))
            return by_width if width == by_width.width else _indexed(by_width)
        try:
            return _fitted(names, first[1], rows, is_comment)
        except _UnclearHeadingError as error:
            w_first = "qw" in roles and "qx" not in roles[: roles.index("qw")]
            fits = len(names) in (width, len(_cells(first[1])))
            is_about_poses = {"x", "y", "z"} <= {*roles} or "qw" in roles
            # A matrix shows by itself whether it was read rightly, and a quaternion does not.
            if w_first or (fits and width not in (4, 12, 13, 16, 17) and (is_about_poses or not is_comment)):
                doubts.append(_LineError(number, f"the heading {error}"))
    if doubts:
        raise doubts[0]
    if width in (9, 18) and _starts_with_an_index(rows):
        return _indexed(_unnamed(rows, first, width - 1, skipped=1))
    return _unnamed(rows, first, width, skipped=0)


def _fitted(names: list[str], row: str, rows: list[_Line], is_comment: bool) -> _Columns:
    """The columns that `names` give to rows such as `row`."""
    widths = [len(cells) for cells in _readings(row)]
    known = [name for name, role in zip(names, _roles_of(names), strict=True) if role]
    if len(names) in widths:
        return _without_row_numbers(_columns_named(names), names, rows)
    if is_comment and len(known) < len(names):  # a sentence around the names
        for reading in (known, ["time", *known], known[known.index("x") - 1 :] if "x" in known else []):
            with suppress(_UnclearHeadingError):
                if len(reading) in widths:
                    return _columns_named(reading)
    columns = _columns_named(names)
    if len(names) + 1 in widths and (columns.stamp is None or _starts_with_an_index(rows)):
        return _without_row_numbers(columns.after_an_index(), ["", *names], rows)
    if not is_comment and not any(_cells(row)[len(names) :]):
        return columns  # the row is at fault, and is named later
    raise _UnclearHeadingError(f"names {len(names)} columns, and the rows have {widths[1]}")


def _without_row_numbers(columns: _Columns, names: list[str], rows: list[_Line]) -> _Columns:
    """An index that pandas counted up says nothing of frames that are left out. One with gaps does."""
    is_index = columns.stamp == 0 and re.fullmatch(r"(Unnamed: 0)?", names[0])
    if is_index and [fields_of(line)[:1] for _, line in rows] == [[str(row)] for row in range(len(rows))]:
        return replace(columns, stamp=None)
    return columns


def _starts_with_an_index(rows: list[_Line]) -> bool:
    """Whole numbers before a column that rises, as a time does and a position hardly ever."""
    starts = [fields[:2] for _, line in rows if len(fields := _filled(line)) > 1]
    times = [float(text) for _, time in starts if NUMBER.fullmatch(text := time.replace(",", "."))]
    return all(index.isdecimal() and len(index) < 9 for index, _ in starts) and times == sorted(times)


def _indexed(columns: _Columns) -> _Columns:
    return replace(columns.after_an_index(), stamp=None if columns.stamp is None else columns.stamp + 1)


def _unnamed(rows: list[_Line], first: _Line, width: int, skipped: int) -> _Columns:
    number, fields = first[0], _filled(first[1])[skipped:]
    if re.fullmatch(r"(\s*[+-]?\d+(,\d+([eE][+-]?\d+)?)?){4,}\s*", first[1]) and "," in first[1] and " " in first[1]:
        raise _LineError(number, "a comma separates, and the decimal mark is a point")
    if width not in _BY_WIDTH:
        for field in fields:
            _number(field, number)
        raise _LineError(number, f"{width} numbers instead of 8 or 12 or 13, or a 4×4 matrix")
    ends = (row[-4:] for _, line in rows if len(row := _filled(line)) > 4 and not _MISSING.fullmatch(row[-5]))
    if width == 17 and not all([_number(field, number) for field in end] == [*_LAST_ROW] for end in ends):
        return replace(_EUROC, per_second=1e9 if fields[0].isdecimal() else None)
    return _BY_WIDTH[width]


def _readings(line: str) -> list[list[str]]:
    """Ways to part a line, the likeliest first. A `#` may start a comment, or be part of a name."""
    return [_cells(line.partition("#")[0]), _filled(line), _cells(line)]


def _numbers(rows: list[_Line], columns: _Columns) -> np.ndarray:
    """Each row's pose, then its stamp and nanoseconds where it has them."""
    places = [*columns.pose, *(at for at in (columns.stamp, columns.nanoseconds) if at is not None)]
    if (plain := plain_numbers([line for _, line in rows], columns.width)) is not None:
        return plain[:, places]
    table = []
    for number, line in rows:
        fields = fields_of(line)
        if not fields and (columns.stamp is not None or columns.width == 4):
            continue  # a spreadsheet's blank row. Where rows pair by position, it is a frame
        cells = fields if len(fields) == columns.width and line.count(",") == 0 else _row(line, number, columns)
        table.append(row := [_number(cells[at], number) for at in places])
        if math.isnan(sum(row[len(columns.pose) :])) and not math.isnan(sum(row[: len(columns.pose)])):
            raise _LineError(number, "the pose has no time")
    return np.array(table).reshape(-1, len(places))


def _row(line: str, number: int, columns: _Columns) -> list[str]:
    readings = _readings(line)
    for cells in readings:
        if len(cells) == columns.width or (len(cells) > columns.width and not any(cells[columns.width :])):
            return cells
    padded = readings[0] + [""] * columns.width
    if len(readings[0]) < columns.width and all(_MISSING.fullmatch(padded[at]) for at in columns.pose):
        return padded
    raise _LineError(number, f"{len(readings[1])} numbers instead of {columns.width}")


def _number(cell: str, line: int) -> float:
    """A comma that is left in a cell separated nothing, so it is a decimal mark."""
    if NUMBER.fullmatch(text := cell.replace(",", ".")) and math.isfinite(value := float(text)):
        return value
    if _MISSING.fullmatch(cell):
        return math.nan
    raise _LineError(line, f"{cell[:30]!r} is not a finite number")


def _stamps(clock: np.ndarray, columns: _Columns) -> np.ndarray | None:
    """A time whose unit is not named is in seconds, unless that unit alone makes it a date since 2001."""
    if columns.stamp is None:
        return None
    if columns.nanoseconds is not None:
        return clock[:, 0] + clock[:, 1] / 1e9
    times = clock[np.isfinite(clock[:, 0]), 0]
    step = np.median(abs(np.diff(times))) if len(times) > 1 else 0
    dated = (unit for unit in (1e3, 1e6, 1e9) if (abs(times / unit - 2.5e9) < 1.5e9).all() and step / unit <= 10)
    return clock[:, 0] / (columns.per_second or next(dated, 1))


def _upper_rows(path: UPath, values: np.ndarray) -> np.ndarray:
    """`[R c]` (n, 12) of 4×4 matrices, which lie on one line each or on four."""
    if values.size % 16 == 0:
        matrices = values.reshape(-1, 4, 4)
        posed = ~np.isnan(matrices).any(axis=(1, 2))
        for one_way in (matrices, matrices.mT):
            if np.allclose(one_way[posed, 3], _LAST_ROW, atol=1e-4):
                return one_way[:, :3].reshape(-1, 12)
    raise PanoPoseError(f"{shown(path)}: its rows are not 4×4 matrices that end in 0 0 0 1. {_REMEDY}")


def _columns_named(names: list[str]) -> _Columns:
    roles = _roles_of(names)
    if {"imageid", "cameraid"} <= {"".join(_words(name)) for name in names}:
        raise _UnclearHeadingError("is COLMAP's, whose poses are world to camera and have no times")
    pose = _matrix(names, roles) or _places(names, roles, (*_POSITION, *_QUATERNION))
    stamp: int | None
    if clock := next((role for role in (*_TIMES, *_FRAMES) if role in roles), None):
        [stamp] = _places(names, roles, (clock,))
    else:  # the one column before the pose is its stamp, whatever it is called
        stamp = 0 if min(pose) == 1 else None
        if min(pose) > 1:
            raise _UnclearHeadingError("does not say which column is the time")
    return _Columns(
        width=len(names),
        pose=pose,
        stamp=stamp,
        nanoseconds=next((at for at, role in enumerate(roles) if role in _NANOSECONDS), None),
        per_second=None if stamp is None else _per_unit(names[stamp]) or (1e9 if "p_RS_R_x" in str(names) else None),
        per_metre=_per_metre([names[at] for at in pose]),
        is_time=clock in _TIMES,
    )


def _roles_of(names: list[str]) -> list[str | None]:
    """A name's meaning, as in `x`, `qw` or `time`. Bare axes beside a `w` are the quaternion's."""
    roles = [_role(name) for name in names]
    if "w" in roles and "qw" not in roles:
        w = roles.index("w")
        for start in (w + 1, w - 3):
            if start >= 0 and tuple(roles[start : start + 3]) == _POSITION and roles.count("x") > 1:
                roles[start : start + 3] = _QUATERNION[:3]
                break
        roles[w] = "qw"
    return roles


def _words(name: str) -> list[str]:
    """Without a unit at the end."""
    words = [word.lower() for word in _WORDS.findall(re.sub(r"\s*(\[.*\]|\(.*\))$", "", name))]
    return words[:-1] if len(words) > 1 and words[-1] in _PER_UNIT else words


def _per_unit(name: str) -> float | None:
    return next((_PER_UNIT.get(word.lower()) for word in _WORDS.findall(name)[:0:-1]), None)


def _per_metre(pose: list[str]) -> tuple[float, ...]:
    """An axis that names no unit has that of the others, as in `x y z [mm]`."""
    units, position = list(map(_per_unit, pose)), range(3) if len(pose) == 7 else (3, 7, 11)
    shared = next(filter(None, (units[at] for at in position)), 1)
    return tuple(unit or (shared if at in position else 1) for at, unit in enumerate(units))


def _role(name: str) -> str | None:
    *before, last = _words(name) or [""]
    if (whole := "".join([*before, last])) in (*_TIMES, *_FRAMES, *_NANOSECONDS):
        return whole
    if last in (*_TIMES[:4], "sec", "secs", *_NANOSECONDS) and {"header", "stamp", "time"} & {*before}:
        return last
    if before[:1] and before[0] in "xyzw" and len(before) == 1:
        before, last = [last], before[0]
    *before, axis = filter(None, [*before, last[:-1], last[-1:] or "?"])
    kinds = {word for word in before if len(word) > 1} | {*before[:1], *before[-1:]}
    if axis not in "xyzw" or kinds & {"std", "sigma", "var", "cov", "err", "error", "vel", "velocity"}:
        return None
    if kinds & _ROTATIONS or before == ["r"]:
        return f"q{axis}"
    return axis if kinds & _POSITIONS or kinds <= _BARE else None


def _places(names: list[str], roles: list[str | None], wanted: tuple[str, ...]) -> tuple[int, ...]:
    if missing := [role for role in wanted if role not in roles]:
        raise _UnclearHeadingError(f"has no column for {', '.join(missing)}")
    for role in wanted:
        if len(alike := [name for name, own in zip(names, roles, strict=True) if own == role]) > 1:
            raise _UnclearHeadingError(f"has both {alike[0]} and {alike[1]} for {role}")
    return tuple(map(roles.index, wanted))


def _matrix(names: list[str], roles: list[str | None]) -> tuple[int, ...] | None:
    """From names such as `r11` or `m_0_0`. A quaternion, where there is one too, says the same."""
    bare = [_UNIT.sub("", name.lower()) for name in names]
    entries = {found.groups(): at for at, name in enumerate(bare) if (found := _ENTRY.fullmatch(name))}
    places = [entries[key] for key in sorted(entries)]
    shape = tuple(len(set(digits)) for digits in zip(*entries, strict=True))
    if "qw" in roles or (shape, len(places)) not in (((3, 3), 9), ((3, 4), 12), ((4, 4), 16)):
        return None
    if len(places) > 9:
        return tuple(places)
    numbered = sorted((name, at) for at, name in enumerate(bare) if re.fullmatch(r"t_?\d", name))
    centre = [at for _, at in numbered] if len(numbered) == 3 else _places(names, roles, _POSITION)
    return tuple(at for row in range(3) for at in (*places[3 * row : 3 * row + 3], centre[row]))
