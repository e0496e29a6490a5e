"""The user's masks: which file belongs to which frame, as other tools name them, and `--mask`."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

import numpy as np
from upath import UPath

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Camera
from panopose.tracking.views import both
from panopose_storage.files import Entry, describe, digest, list_folder, shown, to_path
from panopose_storage.sources.images import IMAGE_SUFFIXES, image_size, is_image, read_mask
from panopose_storage.sources.lens import check_shape
from panopose_storage.sources.panorama import MIN_WIDTH
from panopose_storage.sources.record import Frame, Sequence, Wrapper

_ENDING = "|".join(map(re.escape, IMAGE_SUFFIXES))
_NAME = re.compile(rf"(.+?)(?:{_ENDING})?(?:[._-]mask)?(?:{_ENDING})", re.DOTALL)
"""`a.png`, COLMAP's `a.jpg.png`, Metashape's `a_mask.png`."""


@dataclass(frozen=True)
class Masks:
    """Files by their path from `root`. A pixel shows the scene only if all of a frame's masks say so."""

    root: UPath
    shared: list[str] = field(default_factory=list)
    own: dict[str, list[str]] = field(default_factory=dict)
    """By the frame's stem."""

    def over(self, frames: Iterable[Frame], camera: Camera) -> Iterator[Frame]:
        shared = self._joined(self.shared, camera, None)
        for frame in frames:
            mask = self._joined(self.own.get(PurePosixPath(frame.name).stem, []), camera, shared)
            yield replace(frame, mask=both(frame.mask, mask))

    def _joined(self, files: list[str], camera: Camera, mask: np.ndarray | None) -> np.ndarray | None:
        for file in files:
            mask = both(mask, read_mask(self.root / file, camera))
        return mask


@dataclass(frozen=True)
class _Masked(Wrapper):
    masks: Masks
    stamp: str

    def fingerprint(self) -> str:
        return digest(self.inner.fingerprint(), self.stamp)

    def through(self, read: Callable[[int], Iterator[Frame]], width: int) -> Iterator[Frame]:
        return self.masks.over(read(width), self.camera.resized(width))


def with_mask(sequence: Sequence, mask: str) -> Sequence:
    """`sequence` under one more mask: a file for all of its frames, or a folder with a file for each."""
    if not mask:
        raise PanoPoseError("An empty text was given as --mask. Name an image, or a folder of them.")
    entry = describe(to_path(mask))
    if not entry.is_folder:
        masks = checked_masks(entry.path.parent, sequence.camera, [entry], [])
        return _Masked(sequence, masks, digest(entry.path.name, entry.stamp))
    stems = [PurePosixPath(name).stem for name in sequence.names()]
    files = list(filter(is_image, list_folder(entry.path)))
    own = masks_in(entry.path, files, stems)
    if sequence.is_video and masks_for(files, [f"{len(stems):06d}"]) and stems[0] not in own:
        raise PanoPoseError(f"{shown(entry.path)}: its masks count from 1. Number them from {stems[0]}.png.")
    masks = checked_masks(entry.path, sequence.camera, [], [own])
    return _Masked(sequence, masks, digest([(file.path.name, file.stamp) for file in own.values()]))


def masks_for(files: list[Entry], stems: list[str]) -> dict[str, Entry]:
    """The file for each stem that has one. Of several, as an export writes, the shortest name, and a PNG."""
    wanted, best = {stem.lower(): stem for stem in stems}, dict[str, Entry]()
    for file in sorted(files, key=lambda file: (file.suffix != ".png", len(file.path.name))):
        match = _NAME.fullmatch(file.path.name.lower())
        if stem := wanted.get(file.path.stem.lower()) or (match and wanted.get(match[1])):
            best.setdefault(stem, file)
    return {stem: best[stem] for stem in stems if stem in best}


def masks_in(folder: UPath, files: list[Entry], stems: list[str]) -> dict[str, Entry]:
    """As `masks_for`, in a folder that is meant for nothing else."""
    if not (found := masks_for(files, stems)):
        raise PanoPoseError(
            f"{shown(folder)}: no file in it is named after a frame. Name them like {stems[0]}.png, or leave it out."
        )
    return found


def checked_masks(root: UPath, camera: Camera, shared: list[Entry], own: list[dict[str, Entry]]) -> Masks:
    for entry in shared:
        if not read_mask(entry.path, camera.resized(MIN_WIDTH) if camera.wraps else camera).any():
            raise PanoPoseError(f"{shown(entry.path)}: it hides the whole scene. Make it black only where to ignore.")
    by_stem: dict[str, list[str]] = {}
    for stem, entry in (item for files in own for item in files.items()):
        check_shape(entry.path, image_size(entry.path), camera)
        by_stem.setdefault(stem, []).append(relative(entry, root))
    return Masks(root, [relative(entry, root) for entry in shared], by_stem)


def relative(entry: Entry, root: UPath) -> str:
    return entry.path.path.removeprefix(root.path).lstrip("/")
