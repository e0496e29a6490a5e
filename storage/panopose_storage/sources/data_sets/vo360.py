"""A sequence of 360VO: `seqN/images/Frame_<n>_FinalColor.png`, and `gt.txt` or `groundtruth.txt` beside `images`."""

import re
from dataclasses import replace

import numpy as np
from upath import UPath

from panopose.errors import PanoPoseError
from panopose.geometry.conventions import Convention
from panopose_storage.files import Entry, digest, shown
from panopose_storage.sources.folder import ImageFolder, images_below, masks_among, named, panoramas_of
from panopose_storage.sources.record import Listing
from panopose_storage.tables import is_heading, numbers_of, read_fields
from panopose_storage.trajectory import poses_of

TEST = (1, 4, 9)

_FRAME = re.compile(r"Frame_(\d+)_FinalColor", re.IGNORECASE | re.ASCII)
_REMEDY = "Write each row as `frame name x y z qx qy qz qw`."
_UNREAL = Convention(axes="fru")


def is_360vo(_: Entry, inside: list[Entry]) -> bool:
    return bool(_frames(inside))


def open_360vo(folder: Entry, inside: list[Entry], name: str, _: object) -> ImageFolder:
    frames = _frames(inside)
    sequence = panoramas_of(folder.path, name, list(frames.values()), masks_among(inside))
    if number := re.fullmatch("seq([0-9])", folder.path.name.lower()):
        sequence = replace(sequence, listing=Listing("360VO", "test" if int(number[1]) in TEST else "train"))
    if truth := named(inside, "gt.txt") or named(inside, "groundtruth.txt"):
        return replace(sequence, truth=_poses(truth.path, frames).copy, stamp=digest(sequence.stamp, truth.stamp))
    return sequence


def _frames(inside: list[Entry]) -> dict[int, Entry]:
    matches = ((_FRAME.fullmatch(image.path.stem), image) for image in images_below(inside, "images"))
    return {int(match[1]): image for match, image in matches if match}


def _poses(path: UPath, frames: dict[int, Entry]) -> np.ndarray:
    rows = _rows(path)
    for number, frame in frames.items():
        if number not in rows:
            raise PanoPoseError(f"{shown(path)}: it has no row for {frame.path.name}. Add one, or remove the frame.")
    values = np.array([rows[number] for number in frames])
    return _UNREAL.to_ours(poses_of(path, values[:, :3], values[:, 3:], _REMEDY))


def _rows(path: UPath) -> dict[int, list[float]]:
    """By the number in the image's name, so that rows may come in any order, and frames may be left out."""
    rows: dict[int, list[float]] = {}
    for line, fields in read_fields(path):
        if not rows and is_heading(fields):
            continue
        where = f"{shown(path)}, line {line}"
        if len(fields) < 2 or not (digits := re.findall("[0-9]+", fields[1])):
            raise PanoPoseError(f"{where}: its second field is not a frame's name. {_REMEDY}")
        values = numbers_of(fields[2:], 7, where, _REMEDY)
        if rows.setdefault(int(digits[-1]), values) != values:
            raise PanoPoseError(f"{where}: {fields[1]} has a second, differing pose. Keep one row for each frame.")
    return rows
