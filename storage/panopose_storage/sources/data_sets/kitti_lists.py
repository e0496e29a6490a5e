"""Lists of frames of KITTI's raw drives, such as Eigen's test split."""

import re
from collections.abc import Callable, Iterable
from itertools import dropwhile
from pathlib import PurePosixPath
from typing import NamedTuple

from panopose.errors import PanoPoseError
from panopose_storage.files import shown, to_path
from panopose_storage.tables import fields_of, read_lines

_DRIVE = r"(?P<drive>\d{4}_\d\d_\d\d_drive_\d{4})(?:_sync)?"
_FORMS = [
    re.compile(_DRIVE + rest, re.ASCII | re.IGNORECASE)
    for rest in (
        r"/image_0(?P<camera>[0-3])/(?:data/)?(?P<number>\d{1,10})(?:\.\w+)?(?: |$)",
        r"(?:_0(?P<camera>[0-3]))?/? (?P<number>\d{1,10})(?: (?P<side>[lr]))?$",
    )
]
_PLAIN = str.maketrans("\\;", "/,", '"')
_ODOMETRY = (
    *("10_03_drive_0027", "10_03_drive_0042", "10_03_drive_0034", "09_26_drive_0067"),
    *(f"09_30_drive_00{number}" for number in (16, 18, 20, 27, 28, 33, 34)),
)
"""The raw drives of 2011 from which the odometry sequences 00 to 10 were cut."""
_FIRST_FRAMES = {"08": 1100}
"""The others start where their drives do."""


class ListedFrame(NamedTuple):
    drive: str
    """As in `2011_09_26_drive_0002`."""
    camera: int
    number: int


def is_list(source: str) -> bool:
    return source.lower().endswith((".txt", ".csv", ".lst", ".list"))


def read_lists(sources: Iterable[str]) -> dict[str, list[ListedFrame]]:
    """By their files' names. A frame that is listed twice counts once."""
    lists: dict[str, list[ListedFrame]] = {}
    for path in map(to_path, filter(is_list, sources)):
        lines = [(number, " ".join(fields_of(line.translate(_PLAIN)))) for number, line in read_lines(path)]
        rows = dropwhile(lambda row: "_drive_" not in row[1].lower(), lines)  # a title or a heading
        if not (frames := [_frame(text, f"{shown(path)}, line {number}") for number, text in rows if text]):
            raise PanoPoseError(f"{shown(path)}: it lists no frames of KITTI. Give a list such as Eigen's test files.")
        lists[path.name] = sorted({*frames, *lists.get(path.name, [])})
    return lists


def drive_of(location: str) -> str | None:
    """The raw drive that the footage at `location` is, or was cut from."""
    path = PurePosixPath(location)
    if path.parent.name == "sequences" and re.fullmatch("0[0-9]|10", path.name):
        return f"2011_{_ODOMETRY[int(path.name)]}"
    return found["drive"] if (found := re.fullmatch(_DRIVE, path.name)) else None


def raw_frames(location: str, names: Callable[[], list[str]]) -> set[tuple[str, int]]:
    """Each frame's raw drive and its number there, whatever the camera or the layout. Empty for other footage."""
    if not (drive := drive_of(location)):
        return set()
    first, stems = _FIRST_FRAMES.get(PurePosixPath(location).name, 0), (PurePosixPath(one).stem for one in names())
    return {(drive, first + int(stem)) for stem in stems if stem.isdecimal()}


def drives_in(lists: dict[str, list[ListedFrame]]) -> set[str]:
    return {frame.drive for frames in lists.values() for frame in frames}


def _frame(line: str, where: str) -> ListedFrame:
    """Of a line with several paths, the first is the frame."""
    if not (matches := [found for form in _FORMS if (found := form.search(line))]):
        raise PanoPoseError(
            f"{where}: {line[:60]!r} names no frame of a KITTI drive. Write it as "
            "`2011_09_26/2011_09_26_drive_0002_sync 69 l`, or as the image's path."
        )
    parts = min(matches, key=re.Match.start).groupdict()
    camera = parts["camera"] or (3 if parts.get("side") in ("r", "R") else 2)
    return ListedFrame(parts["drive"].lower(), int(camera), int(parts["number"]))
