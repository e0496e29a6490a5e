"""What the names above a trajectory's columns mean."""

import re
from dataclasses import dataclass, replace
from typing import Self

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


@dataclass(frozen=True)
class Columns:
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


class UnclearHeadingError(ValueError):
    """Its message completes "the heading …"."""


def columns_named(names: list[str]) -> Columns:
    roles = roles_of(names)
    if {"imageid", "cameraid"} <= {"".join(_words(name)) for name in names}:
        raise UnclearHeadingError("is COLMAP's, whose poses are world to camera and have no times")
    pose = _matrix(names, roles) or _places(names, roles, (*_POSITION, *_QUATERNION))
    stamp: int | None
    if clock := next((role for role in (*_TIMES, *_FRAMES) if role in roles), None):
        [stamp] = _places(names, roles, (clock,))
    else:  # the one column before the pose is its stamp, whatever it is called
        stamp = 0 if min(pose) == 1 else None
        if min(pose) > 1:
            raise UnclearHeadingError("does not say which column is the time")
    return Columns(
        width=len(names),
        pose=pose,
        stamp=stamp,
        nanoseconds=next((at for at, role in enumerate(roles) if role in _NANOSECONDS), None),
        per_second=None if stamp is None else _per_unit(names[stamp]) or (1e9 if "p_RS_R_x" in str(names) else None),
        per_metre=_per_metre([names[at] for at in pose]),
        is_time=clock in _TIMES,
    )


def roles_of(names: list[str]) -> list[str | None]:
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
        raise UnclearHeadingError(f"has no column for {', '.join(missing)}")
    for role in wanted:
        if len(alike := [name for name, own in zip(names, roles, strict=True) if own == role]) > 1:
            raise UnclearHeadingError(f"has both {alike[0]} and {alike[1]} for {role}")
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
