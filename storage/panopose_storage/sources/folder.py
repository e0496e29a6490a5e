"""A folder of frames, with optional masks, poses and depth."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePosixPath
from statistics import median_low

import numpy as np
from upath import UPath

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Camera, Equirectangular
from panopose_storage.files import Entry, digest, list_folder, shown, to_path
from panopose_storage.sources.images import (
    IMAGE_SUFFIXES,
    check_range_file,
    image_size,
    panorama_width,
    read_image,
    read_mask,
    read_range,
)
from panopose_storage.sources.lens import Intrinsics, camera_of, check_shape
from panopose_storage.sources.panorama import MIN_WIDTH
from panopose_storage.sources.record import Frame, Listing
from panopose_storage.trajectory import read_tum, read_tum_rows


@dataclass(frozen=True)
class ImageFolder:
    """Its files are kept as paths relative to `root`, which are cheap to send to a worker."""

    name: str
    root: UPath
    camera: Camera
    images: list[str]
    frame_times: list[float]
    mask: str | None
    masks: dict[str, str]
    """By the frame's stem, as are `ranges`."""
    ranges: dict[str, str]
    stamp: str
    truth: Callable[[], np.ndarray] | None = None
    camera_height: float | None = None
    listing: Listing | None = None
    has_sparse_range: bool = False
    is_unbroken: bool = False

    @property
    def location(self) -> str:
        return shown(to_path(self.root))

    @property
    def length(self) -> int:
        return len(self.images)

    @property
    def is_video(self) -> bool:
        return False

    def fingerprint(self) -> str:
        return self.stamp

    def times(self) -> np.ndarray:
        return np.array(self.frame_times)

    def names(self) -> list[str]:
        return [PurePosixPath(image).name for image in self.images]

    def frames(self, width: int, start: int = 0, stop: int | None = None) -> Iterator[Frame]:
        camera = self.camera.resized(width)
        shared_mask = read_mask(self.root / self.mask, camera) if self.mask else None
        for index in range(self.length)[start:stop]:
            path, mask = self.root / self.images[index], shared_mask
            if own := self.masks.get(path.stem):
                mask = read_mask(self.root / own, camera) & (True if mask is None else mask)
            yield Frame(index, self.frame_times[index], path.name, read_image(path, camera), mask)

    def true_poses(self) -> np.ndarray | None:
        return self.truth() if self.truth else None

    def true_range(self, index: int, width: int) -> np.ndarray | None:
        file = self.ranges.get(PurePosixPath(self.images[index]).stem)
        return read_range(self.root / file, self.camera.resized(width)) if file else None


def holds_frames(_: Entry, inside: list[Entry]) -> bool:
    return bool(_frames(inside))


def open_folder(folder: Entry, inside: list[Entry], name: str, intrinsics: Intrinsics | None) -> ImageFolder:
    frames = _frames(inside)
    camera = camera_of(folder.path, one_size(frames), intrinsics) if intrinsics else _panoramic_camera(frames)
    check_several(folder.path, frames)
    sequence = folder_of(folder.path, name, camera, frames, inside)
    return replace(sequence, stamp=digest(sequence.stamp, *map(float, intrinsics))) if intrinsics else sequence


def open_unrelated(folder: Entry, inside: list[Entry], name: str) -> ImageFolder:
    """Panoramas that need not form a sequence. One is enough, and they have no poses or depth."""
    if not (frames := _frames(inside)):
        raise PanoPoseError(f"{shown(folder.path)}: no images in it. Give a folder of JPEG, PNG or TIFF panoramas.")
    return folder_of(folder.path, name, _panoramic_camera(frames), frames, masks_among(inside))


def panoramas_of(root: UPath, name: str, frames: list[Entry], inside: list[Entry]) -> ImageFolder:
    """A sequence of the panoramas `frames`, in their order."""
    check_several(frames[0].path.parent, frames)
    return folder_of(root, name, _panoramic_camera(frames), frames, inside)


def folder_of(root: UPath, name: str, camera: Camera, frames: list[Entry], inside: list[Entry]) -> ImageFolder:
    """`frames` with the poses, masks and depth among `inside`. All of them lie below `root`."""
    poses, mask = named(inside, "poses.txt"), named(inside, "mask.png")
    masks, ranges = _companions(inside, "masks", frames), _companions(inside, "depth", frames)
    _check_companions(camera, mask, masks, ranges)
    files = [entry for entry in (*frames, poses, mask, *masks, *ranges) if entry]

    def relative(entry: Entry) -> str:
        return entry.path.path.removeprefix(root.path).lstrip("/")

    return ImageFolder(
        name=name,
        root=root,
        camera=camera,
        images=[relative(frame) for frame in frames],
        frame_times=_times(poses, len(frames)),
        truth=partial(_true_poses, poses.path) if poses else None,
        mask=relative(mask) if mask else None,
        masks={entry.path.stem: relative(entry) for entry in masks},
        ranges={entry.path.stem: relative(entry) for entry in ranges},
        stamp=digest([(relative(entry), entry.stamp) for entry in files]),
    )


def check_several(folder: UPath, frames: list[Entry]) -> None:
    if len(frames) == 1:
        raise PanoPoseError(f"{shown(folder)}: a single frame shows no motion. Give two or more, or a video.")


def one_size(frames: list[Entry]) -> tuple[int, int]:
    """Intrinsics are in pixels, so they cannot hold for frames of two sizes."""
    width, height = image_size(frames[0].path)
    for frame in frames[1:]:
        if (size := image_size(frame.path)) != (width, height):
            raise PanoPoseError(
                f"{shown(frame.path)}: it is {size[0]}×{size[1]}, and {frames[0].path.name} is {width}×{height}. "
                "Give frames of one size, from one camera."
            )
    return width, height


def masks_among(inside: list[Entry]) -> list[Entry]:
    return [entry for entry in inside if entry.path.stem.lower().startswith("mask")]


def named(inside: list[Entry], name: str) -> Entry | None:
    return next((entry for entry in inside if entry.path.name.lower() == name), None)


def images_among(inside: list[Entry]) -> list[Entry]:
    images = (entry for entry in inside if entry.suffix in IMAGE_SUFFIXES and not entry.is_folder)
    return [image for image in images if image.path.name.lower() != "mask.png"]


def _panoramic_camera(frames: list[Entry]) -> Equirectangular:
    width = median_low(panorama_width(frame.path) for frame in frames) // 2 * 2
    return Equirectangular(width, width // 2)


def _true_poses(path: UPath) -> np.ndarray:
    return read_tum(path)[1]


def images_below(inside: list[Entry], name: str) -> list[Entry]:
    folder = named(inside, name)
    return images_among(list_folder(folder.path)) if folder and folder.is_folder else []


def _frames(inside: list[Entry]) -> list[Entry]:
    return images_below(inside, "frames") or images_among(inside)


def _companions(inside: list[Entry], name: str, frames: list[Entry]) -> list[Entry]:
    """The PNG files in the subfolder `name` that belong to a frame."""
    stems = {frame.path.stem for frame in frames}
    files = images_below(inside, name)
    matching = [file for file in files if file.suffix == ".png" and file.path.stem in stems]
    if files and not matching:
        raise PanoPoseError(
            f"{shown(files[0].path.parent)}: no file in it is named after a frame. "
            f"Name them like {frames[0].path.stem}.png, or remove the folder."
        )
    return matching


def _check_companions(camera: Camera, mask: Entry | None, masks: list[Entry], ranges: list[Entry]) -> None:
    if mask and not read_mask(mask.path, camera.resized(MIN_WIDTH) if camera.wraps else camera).any():
        raise PanoPoseError(f"{shown(mask.path)}: it hides the whole scene. Make it black only where to ignore.")
    for entry in masks:
        check_shape(entry.path, image_size(entry.path), camera)
    for entry in ranges:
        check_range_file(entry.path, camera)


def _times(poses: Entry | None, count: int) -> list[float]:
    """The pose file's times where they increase, so that an estimate can be matched with it; else the indices."""
    indices = np.arange(count, dtype=float)
    times = read_tum_rows(poses.path)[:, 0] if poses else indices
    if poses and len(times) != count:
        raise PanoPoseError(
            f"{shown(poses.path)}: {len(times)} poses for {count} frames. Give one row per frame, or remove the file."
        )
    return (times if (np.diff(times) > 0).all() else indices).tolist()
