"""A path of PanoSUNCG: `rotated/SCENE/K.txt/<i>_{color,depth}.png`, with positions in `labels/SCENE/K.txt`.

Positions are rows of `x y z` with y up, and range has 8 bits. `rotated/train.txt` and `val.txt` list the scenes.
"""

import re
from dataclasses import dataclass, replace

import numpy as np
from upath import UPath

from panopose.errors import PanoPoseError
from panopose.geometry.pose import pose_from
from panopose_storage.files import Entry, describe, digest, shown
from panopose_storage.sources.folder import ImageFolder, masks_among, panoramas_of
from panopose_storage.sources.images import read_levels
from panopose_storage.sources.record import Found, Listing, Side, resize_range
from panopose_storage.tables import read_fields, read_table

WITHDRAWN = "PanoSUNCG's authors withdrew it in 2025, and ask that copies of it not be used."

_COLOUR = re.compile(r"[0-9]+_color\.png", re.IGNORECASE)
_LISTS: dict[str, Side] = {"train.txt": "train", "val.txt": "validation"}
_METRES_PER_LEVEL = 10 / 255


@dataclass(frozen=True)
class _Path(ImageFolder):
    def true_range(self, index: int, width: int) -> np.ndarray | None:
        if not (file := self.ranges.get(self.images[index])):
            return None
        camera = self.camera.resized(width)
        return resize_range(read_levels(self.root / file, 8, camera) * _METRES_PER_LEVEL, camera)


def is_panosuncg(entry: Entry, inside: list[Entry]) -> bool:
    return entry.suffix == ".txt" and bool(_frames(inside))


def open_panosuncg(folder: Entry, inside: list[Entry], name: str, _: object) -> Found:
    frames, scene = _frames(inside), folder.path.parent
    sequence = panoramas_of(folder.path, name, frames, masks_among(inside))
    files = {entry.path.name.lower(): entry for entry in inside}
    depths = {one.path.name: file for one in frames if (file := files.get(one.path.name[:-9] + "depth.png"))}
    stamps = [(file.path.name, file.stamp) for file in depths.values()]
    if (labels := scene.parent.parent / "labels" / scene.name / folder.path.name).exists():
        sequence = replace(sequence, truth=_poses(labels, len(frames)).copy)
        stamps.append((labels.name, describe(labels).stamp))
    ranges = {frame: file.path.name for frame, file in depths.items()}
    sequence = replace(sequence, ranges=ranges, listing=_listing(scene), stamp=digest(sequence.stamp, stamps))
    return Found([_Path(**vars(sequence))], notes=[WITHDRAWN])


def _frames(inside: list[Entry]) -> list[Entry]:
    return [entry for entry in inside if _COLOUR.fullmatch(entry.path.name)]


def _listing(scene: UPath) -> Listing | None:
    lists = {side: scene.parent / name for name, side in _LISTS.items() if (scene.parent / name).exists()}
    sides = [side for side, path in lists.items() if scene.name in _scenes(path)]
    if len(sides) > 1:
        raise PanoPoseError(f"{shown(lists['train'])}: {scene.name} is in val.txt too. Keep it in one list.")
    if lists and not sides:
        return Listing("PanoSUNCG", "unused", "Its scene is in neither train.txt nor val.txt.")
    return Listing("PanoSUNCG", sides[0], is_pooled=True) if sides else None


def _scenes(path: UPath) -> set[str]:
    if not (scenes := {field.strip("/") for _, fields in read_fields(path) for field in fields}):
        raise PanoPoseError(f"{shown(path)}: it lists no scene. Write one on each line, or remove the file.")
    return scenes


def _poses(path: UPath, count: int) -> np.ndarray:
    """Level, and facing the next position. SUNCG's y points up, so its world is turned half round the x axis."""
    centres = read_table(path, (3,), "x y z") * [1, -1, -1]
    if len(centres) != count:
        raise PanoPoseError(
            f"{shown(path)}: {len(centres)} positions for {count} frames. Give one row per frame, or remove the file."
        )
    steps = np.diff(centres, axis=0) * [1, 0, 1]
    moves = np.flatnonzero(np.linalg.norm(steps, axis=1) > 1e-9)
    if not len(moves):
        raise PanoPoseError(f"{shown(path)}: the camera never travels, so it has no heading. Remove the file.")
    forward = steps[moves[(np.searchsorted(moves, np.arange(count), side="right") - 1).clip(min=0)]]
    forward /= np.linalg.norm(forward, axis=1, keepdims=True)
    down = np.broadcast_to([0.0, 1.0, 0.0], forward.shape)
    return pose_from(np.stack([np.cross(down, forward), down, forward], axis=-1), centres)
