"""The user's masks: which file belongs to which frame, as other tools name them, and `--mask`."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

import numpy as np
from upath import UPath

from panopose.errors import PanoPoseError, StorageError
from panopose.frames.picture import both
from panopose.geometry.camera import Camera
from panopose_storage.files import Entry, describe, digest, shown, to_path
from panopose_storage.sources.images import IMAGE_SUFFIXES, image_sizes, is_image, read_mask
from panopose_storage.sources.lens import MIN_WIDTH, check_shape
from panopose_storage.sources.record import Frame, Sequence, Wrapper

_ENDING = "|".join(map(re.escape, IMAGE_SUFFIXES))
_NAME = re.compile(rf"(.+?)(?:{_ENDING})?(?:[._-]mask)?(?:{_ENDING})", re.DOTALL)
"""`a.png`, COLMAP's `a.jpg.png`, Metashape's `a_mask.png`."""
_SHARED = re.compile(rf"mask(?:{_ENDING})")
_MARKED = re.compile(rf".+[._-]mask(?:{_ENDING})", re.DOTALL)
_IMAGE_FOLDERS = ("images", "frames")
_TWO_ENDINGS = re.compile(r"(.+\.[a-z][a-z0-9]+)\.png", re.DOTALL)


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
            yield frame if mask is None else replace(frame, mask=both(frame.mask, mask))

    def _joined(self, files: list[str], camera: Camera, mask: np.ndarray | None) -> np.ndarray | None:
        for file in files:
            mask = both(mask, read_mask(self.root / file, camera))
        return mask


@dataclass(frozen=True)
class MaskFiles:
    """Masks as they are found."""

    shared: list[Entry] = field(default_factory=list)
    own: list[dict[str, Entry]] = field(default_factory=list)
    """By the frame's stem, for each place in which there are some."""

    def __add__(self, other: "MaskFiles") -> "MaskFiles":
        return MaskFiles(self.shared + other.shared, self.own + other.own)

    @property
    def files(self) -> list[Entry]:
        return [*self.shared, *(entry for files in self.own for entry in files.values())]

    def stamps(self) -> list[tuple[str, str]]:
        return [(entry.path.name, entry.stamp) for entry in self.files]

    def top(self, folder: UPath) -> UPath:
        """The nearest from `folder` upwards that holds them all."""
        start = folder.path.rstrip("/") + "/"
        return folder if all(entry.path.path.startswith(start) for entry in self.files) else self.top(folder.parent)

    def checked(self, root: UPath, camera: Camera) -> Masks:
        for path in (entry.path for entry in self.shared):
            if not read_mask(path, camera.resized(MIN_WIDTH) if camera.wraps else camera).any():
                raise PanoPoseError(f"{shown(path)}: it hides the whole scene. Make it black only where to ignore.")
        own: dict[str, list[str]] = {}
        sizes = image_sizes(self.files[len(self.shared) :])
        for stem, entry in (item for files in self.own for item in files.items()):
            check_shape(entry.path, sizes[entry.path], camera)
            own.setdefault(stem, []).append(relative(entry, root))
        return Masks(root, [relative(entry, root) for entry in self.shared], own)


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
    if entry.is_folder:
        stems = [PurePosixPath(name).stem for name in sequence.names()]
        files = _images_in(entry)
        found = MaskFiles([], [own := _masks_in(entry.path, files, stems)])
        if sequence.is_video and masks_for(files, [f"{len(stems):06d}"]) and stems[0] not in own:
            raise PanoPoseError(f"{shown(entry.path)}: its masks count from 1. Number them from {stems[0]}.png.")
    elif (
        not sequence.is_video
        and entry.path.name in sequence.names()
        and shown(entry.path).startswith(sequence.location)
    ):
        raise PanoPoseError(f"{shown(entry.path)}: there it is one of the frames. Move it, or name it mask.png.")
    else:
        found = MaskFiles([entry])
    return _Masked(sequence, found.checked(entry.path.parent, sequence.camera), digest(found.stamps()))


def find_masks(inside: list[Entry], stems: list[str]) -> MaskFiles:
    """`mask.png` and what is in `masks/`."""
    folders = [(folder.path, _images_in(folder)) for folder in filter(_is_mask_folder, inside)]
    own = [_masks_in(folder, files, stems) for folder, files in folders if files]
    return MaskFiles(list(filter(is_shared_mask, inside)), own)


def masks_outside(folder: UPath, stems: list[str]) -> MaskFiles:
    """Those beside `images/`, as COLMAP lays them out: `images/left/a.jpg` has `masks/left/a.jpg.png`."""
    beside, is_top = list(map(describe, _beside_folder(folder))), folder.name.lower() in _IMAGE_FOLDERS
    places = [one.path if is_top else one.path / folder.name for one in filter(_is_mask_folder, beside)]
    own = [masks_for(_images_in(describe(place)), stems) for place in places if place.is_dir()]
    return MaskFiles(list(filter(is_shared_mask, beside)) if is_top else [], own)


def mask_places(source: UPath) -> list[UPath]:
    """The files and folders outside a video or a folder of frames from which its masks are read."""
    return _beside_video(source) if source.is_file() else _beside_folder(source)


def is_shared_mask(entry: Entry) -> bool:
    return bool(_SHARED.fullmatch(entry.path.name.lower())) and not entry.is_folder


def masks_among_images(inside: list[Entry]) -> list[Entry]:
    """Those that are named after another file in the folder, and the like whose frames were deleted."""
    names = {entry.path.name.lower(): entry for entry in inside if not entry.is_folder}
    marked = [name for name in names if _MARKED.fullmatch(name)]
    doubled = {name: match[1] for name in names if (match := _TWO_ENDINGS.fullmatch(name))}
    stems = {form for name in names.keys() - marked for form in (name, name.rpartition(".")[0])}
    found = marked if any(name.rpartition(".")[0][: -len("_mask")] in stems for name in marked) else []
    endings = {PurePosixPath(frame).suffix for frame in doubled.values() if frame in names}
    found += [name for name, frame in doubled.items() if PurePosixPath(frame).suffix in endings]
    return [names[name] for name in dict.fromkeys(found)]


def masks_beside_video(video: UPath) -> MaskFiles:
    return MaskFiles(list(map(describe, _beside_video(video))))


def masks_for(files: list[Entry], stems: list[str]) -> dict[str, Entry]:
    """The file for each stem that has one. Of several, as an export writes, the shortest name, and a PNG."""
    wanted, best = {stem.lower(): stem for stem in stems}, dict[str, Entry]()
    for file in sorted(files, key=lambda file: (file.suffix != ".png", len(file.path.name))):
        match = _NAME.fullmatch(file.path.name.lower())
        if stem := wanted.get(file.path.stem.lower()) or (match and wanted.get(match[1])):
            best.setdefault(stem, file)
    return {stem: best[stem] for stem in stems if stem in best}


def _masks_in(folder: UPath, files: list[Entry], stems: list[str]) -> dict[str, Entry]:
    """As `masks_for`, in a folder that is meant for nothing else."""
    if not (found := masks_for(files, stems)):
        raise PanoPoseError(
            f"{shown(folder)}: no file in it is named after a frame. Name them like {stems[0]}.png, or leave it out."
        )
    return found


def relative(entry: Entry, root: UPath) -> str:
    return entry.path.path.removeprefix(root.path).lstrip("/")


def _is_mask_folder(entry: Entry) -> bool:
    return entry.is_folder and entry.path.name.lower() == "masks"


def _images_in(folder: Entry) -> list[Entry]:
    return [entry for entry in folder.inside if is_image(entry) and not is_shared_mask(entry)]


def _beside_video(video: UPath) -> list[UPath]:
    """For `a.mp4`: `mask.png`, `a_mask.png` and `a.mp4.png`."""
    name, stem = re.escape(video.name.lower()), re.escape(video.stem.lower())
    return _beside(video, rf"(?:(?:{name}|{stem})[._-])?mask(?:{_ENDING})|{name}\.png")


def _beside_folder(folder: UPath) -> list[UPath]:
    images = next((one for one in (folder, folder.parent) if one.name.lower() in _IMAGE_FOLDERS), None)
    return _beside(images, rf"masks|mask(?:{_ENDING})") if images else []


def _beside(path: UPath, pattern: str) -> list[UPath]:
    """By names alone, which is quick enough to be done for each of a folder's thousand videos."""
    names, matches = [], re.compile(pattern).fullmatch
    with suppress(OSError, StorageError):  # one may be allowed to read a file, and not to list its folder
        names = [one.rstrip("/").rpartition("/")[2] for one in path.fs.ls(path.parent.path, detail=False)]
    return [path.parent / name for name in sorted(names) if matches(name.lower())]
