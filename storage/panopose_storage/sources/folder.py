"""A folder of frames in the order in which they were taken, with optional masks, poses and depth."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from pathlib import PurePosixPath

import numpy as np
from upath import UPath

from panopose.errors import PanoPoseError
from panopose.frames.picture import both
from panopose.geometry.camera import Calibration, Camera
from panopose.intrinsics import Intrinsics
from panopose_storage.files import Entry, all_of, digest, natural_key, of_each, shown, to_path
from panopose_storage.sources.images import (
    IMAGE_KINDS,
    check_range_file,
    has_alpha,
    image_sizes,
    is_image,
    is_partly_transparent,
    read_alpha,
    read_header,
    read_picture,
    read_range,
    time_taken,
)
from panopose_storage.sources.lens import camera_of, check_size, panoramic_camera
from panopose_storage.sources.masks import (
    MaskFiles,
    Masks,
    find_masks,
    is_shared_mask,
    masks_among_images,
    masks_for,
    masks_outside,
    relative,
)
from panopose_storage.sources.record import DepthFiles, Frame, Listing, image_bytes
from panopose_storage.trajectory import read_tum, read_tum_rows

_NUMBER = re.compile(r"(\d+(?:\.\d+)*)", re.ASCII)
_COUNTER = re.compile(r"\d{3,}", re.ASCII)
_NEAR_ROLLOVER = 1 / 200
"""The share of a counter's range that may be missing where it rolls over."""
_REDUCED = re.compile(r"(images|frames|masks|depths?)_([1-9]\d?)")


@dataclass(frozen=True)
class ImageFolder:
    """Its files are kept as paths relative to `root`, which are cheap to send to a worker."""

    name: str
    root: UPath
    camera: Camera
    images: list[str]
    frame_times: list[float]
    masks: Masks
    ranges: dict[str, str]
    """By the frame's stem."""
    stamp: str
    truth: Callable[[], np.ndarray] | None = None
    camera_height: float | None = None
    listing: Listing | None = None
    has_sparse_range: bool = False
    is_unbroken: bool = False
    alpha_is_mask: bool = False
    twins_with_alpha: dict[str, list[str]] = field(default_factory=dict)
    """By the frame's stem: files of the same picture, of which only the alpha is read."""
    depths: tuple[DepthFiles, ...] = ()
    """They are no part of `stamp`, by which runs resume: training does not depend on them."""
    calibration: Calibration = Calibration.FIXED
    is_video = False

    @property
    def location(self) -> str:
        return shown(to_path(self.root))

    @property
    def length(self) -> int:
        return len(self.images)

    def fingerprint(self) -> str:
        return self.stamp

    def times(self) -> np.ndarray:
        return np.array(self.frame_times)

    def names(self) -> list[str]:
        return [PurePosixPath(image).name for image in self.images]

    def frames(self, width: int, start: int = 0, stop: int | None = None) -> Iterator[Frame]:
        camera = self.camera.resized(width)
        indices, size = range(self.length)[start:stop], image_bytes(self.camera)
        return self.masks.over(all_of(partial(self._frame, camera=camera), indices, self.root, size), camera)

    def _frame(self, index: int, camera: Camera) -> Frame:
        path = self.root / self.images[index]
        image, opaque = read_picture(path, camera)
        for twin in self.twins_with_alpha.get(path.stem, []):
            opaque = both(opaque, read_alpha(self.root / twin, camera))
        return Frame(index, self.frame_times[index], path.name, image, opaque if self.alpha_is_mask else None)

    def true_poses(self) -> np.ndarray | None:
        return self.truth() if self.truth else None

    def true_range(self, index: int, width: int) -> np.ndarray | None:
        file = self.ranges.get(PurePosixPath(self.images[index]).stem)
        return read_range(self.root / file, self.camera.resized(width)) if file else None


def holds_frames(_: Entry, inside: list[Entry]) -> bool:
    return bool(_candidates(_listing_of_frames(inside)))


def open_folder(folder: Entry, inside: list[Entry], name: str, intrinsics: Intrinsics | None) -> ImageFolder:
    frames = _frames(listing := _listing_of_frames(inside))
    if intrinsics:
        camera = camera_of(folder.path, one_size(frames), intrinsics)
    else:
        camera = panoramic_camera(image_sizes(frames))
    check_several(folder.path, frames)
    sequence = _of_the_user(folder.path, name, camera, frames, inside, listing)
    if not intrinsics:
        return sequence
    stamp = digest(sequence.stamp, *intrinsics.stamp((camera.width, camera.height)))
    return replace(sequence, stamp=stamp, calibration=intrinsics.calibration)


def open_unrelated(folder: Entry, inside: list[Entry], name: str) -> ImageFolder:
    """Panoramas that need not form a sequence. One is enough, and they have no poses or depth."""
    if not (frames := _frames(listing := _listing_of_frames(inside))):
        raise PanoPoseError(f"{shown(folder.path)}: no images in it. Give a folder of {IMAGE_KINDS} panoramas.")
    return _of_the_user(folder.path, name, panoramic_camera(image_sizes(frames)), frames, masks_among(inside), listing)


def panoramas_of(root: UPath, name: str, frames: list[Entry], inside: list[Entry]) -> ImageFolder:
    """A sequence of the panoramas `frames`, in their order."""
    check_several(frames[0].path.parent, frames)
    for path, size in (sizes := image_sizes(frames)).items():
        check_size(path, *size)
    return folder_of(root, name, panoramic_camera(sizes), frames, inside)


def folder_of(
    root: UPath, name: str, camera: Camera, frames: list[Entry], inside: list[Entry], more: MaskFiles | None = None
) -> ImageFolder:
    """`frames` with the poses, masks and depth among `inside`, which lie below `root`, and `more` masks."""
    poses, ranges = named(inside, "poses.txt"), _ranges(inside, frames, camera)
    masks = find_masks(inside, [frame.path.stem for frame in frames]) + (more or MaskFiles())
    top = masks.top(root)
    files = [entry for entry in (*frames, poses, *masks.files, *ranges) if entry]
    return ImageFolder(
        name=name,
        root=root,
        camera=camera,
        images=[relative(frame, root) for frame in frames],
        frame_times=_times(poses, len(frames)),
        truth=partial(_true_poses, poses.path) if poses else None,
        masks=masks.checked(top, camera),
        ranges={entry.path.stem: relative(entry, root) for entry in ranges},
        stamp=digest([(relative(entry, top), entry.stamp) for entry in files]),
    )


def _of_the_user(
    root: UPath, name: str, camera: Camera, frames: list[Entry], inside: list[Entry], listing: list[Entry]
) -> ImageFolder:
    """Unlike a data set's, its alpha is a mask, and masks may lie among its frames, in `listing`, or outside it."""
    stems = [frame.path.stem for frame in frames]
    more = MaskFiles([], [masks_for(masks_among_images(listing), stems)]) + masks_outside(root, stems)
    if frames[0].path.parent != root:
        more += find_masks(listing, stems)
    sequence = folder_of(root, name, camera, frames, inside, more)
    is_cut_out = any(is_partly_transparent(frames[k].path) for k in {0, len(frames) // 2, len(frames) - 1})
    stamp, twins = digest(sequence.stamp, "alpha") if is_cut_out else sequence.stamp, dict[str, list[str]]()
    read = {frame.path.name for frame in frames}
    unread = [one for one in _candidates(listing) if one.path.name not in read]
    for twin in compress(unread, of_each(has_alpha, (one.path for one in unread))):
        twins.setdefault(twin.path.stem, []).append(relative(twin, root))
        stamp = digest(stamp, twin.path.name, twin.stamp)
    return replace(sequence, alpha_is_mask=True, twins_with_alpha=twins, stamp=stamp)


def check_several(folder: UPath, frames: list[Entry]) -> None:
    if len(frames) == 1:
        raise PanoPoseError(f"{shown(folder)}: a single frame shows no motion. Give two or more, or a video.")


def one_size(frames: list[Entry]) -> tuple[int, int]:
    """Intrinsics are in pixels, so they cannot hold for frames of two sizes."""
    sizes = image_sizes(frames)
    width, height = sizes[frames[0].path]
    for path, size in sizes.items():
        if size != (width, height):
            raise PanoPoseError(
                f"{shown(path)}: it is {size[0]}×{size[1]}, and {frames[0].path.name} is {width}×{height}. "
                "Give frames of one size, from one camera."
            )
    return width, height


def masks_among(inside: list[Entry]) -> list[Entry]:
    return [entry for entry in inside if entry.path.stem.lower().startswith("mask")]


def named(inside: list[Entry], name: str) -> Entry | None:
    return next((entry for entry in inside if entry.path.name.lower() == name), None)


def images_among(inside: list[Entry]) -> list[Entry]:
    return [entry for entry in inside if is_image(entry) and not is_shared_mask(entry)]


def _true_poses(path: UPath) -> np.ndarray:
    return read_tum(path)[1]


def images_below(inside: list[Entry], name: str) -> list[Entry]:
    folder = named(inside, name)
    return images_among(folder.inside) if folder else []


def is_reduced_copy(folder: Entry, beside: list[Entry]) -> bool:
    """As `images_2/` is of `images/`, at half its size. At another size it is other footage."""
    match = _REDUCED.fullmatch(folder.path.name.lower())
    if not (match and (whole := named(beside, match[1]))):
        return False
    try:
        small, full = next(_widths(folder), None), next(_widths(whole), None)
    except PanoPoseError:  # it is reported when the folder is opened
        return False
    return small is not None and full is not None and abs(full / int(match[2]) - small) <= 2 and small < full


def _widths(folder: Entry, depth: int = 1) -> Iterator[int]:
    """Of the images in it, and in the folders that it has for the cameras of a rig."""
    for entry in folder.inside:
        if is_image(entry):
            yield read_header(entry.path).size[0]
        elif depth:
            yield from _widths(entry, depth - 1)


def _listing_of_frames(inside: list[Entry]) -> list[Entry]:
    folder = named(inside, "frames")
    return folder.inside if folder and images_among(folder.inside) else inside


def _candidates(listing: list[Entry]) -> list[Entry]:
    masks = {entry.path.name for entry in masks_among_images(listing)}
    return [image for image in images_among(listing) if image.path.name not in masks]


def _frames(listing: list[Entry]) -> list[Entry]:
    twins: dict[str, list[Entry]] = {}
    for image in _candidates(listing):
        twins.setdefault(image.path.stem, []).append(image)
    return _in_order([max(files, key=_merit) if files[1:] else files[0] for files in twins.values()])


def _merit(twin: Entry) -> tuple[int, bool, bool]:
    """The smaller is a preview, a JPEG is what the camera wrote, and a PNG may be another tool's mask or depth."""
    return read_header(twin.path).size[0], twin.suffix in (".jpg", ".jpeg"), twin.suffix != ".png"


def _ranges(inside: list[Entry], frames: list[Entry], camera: Camera) -> list[Entry]:
    stems, files = {frame.path.stem for frame in frames}, images_below(inside, "depth")
    matching = [file for file in files if file.suffix == ".png" and file.path.stem in stems]
    if files and not matching:
        raise PanoPoseError(
            f"{shown(files[0].path.parent)}: no file in it is named after a frame. "
            f"Name them like {frames[0].path.stem}.png, or remove the folder."
        )
    of_each(partial(check_range_file, camera=camera), (entry.path for entry in matching))
    return matching


def _times(poses: Entry | None, count: int) -> list[float]:
    """The pose file's times where they increase, so that an estimate can be matched with it; else the indices."""
    indices = np.arange(count, dtype=float)
    times = read_tum_rows(poses.path)[:, 0] if poses else indices
    if poses and len(times) != count:
        raise PanoPoseError(
            f"{shown(poses.path)}: {len(times)} poses for {count} frames. Give one row per frame, or remove the file."
        )
    return (times if (np.diff(times) > 0).all() else indices).tolist()


def _in_order(images: list[Entry]) -> list[Entry]:
    """That in which they were taken, where their names' natural order, in which they come, is not it."""
    return _rolled(_by_decimals(images))


def _by_decimals(images: list[Entry]) -> list[Entry]:
    """`7.25` comes before `7.5`, unless the place at which they stand in the names holds two counters."""
    pieces = [_NUMBER.split(image.path.stem) for image in images]
    places = defaultdict(list)
    for name in pieces:
        for place in range(1, len(name), 2):
            places[place].append(name[place])
    widths = {place: width for place, numbers in places.items() if (width := _decimal_places(numbers))}
    if not widths:
        return images
    for name in pieces:
        for place in widths.keys() & range(len(name)):
            whole, _, fraction = name[place].partition(".")
            name[place] = whole + fraction.ljust(widths[place], "0")
    ranked = sorted(zip(pieces, images, strict=True), key=lambda pair: natural_key("".join(pair[0])))
    return [image for _, image in ranked]


def _decimal_places(numbers: list[str]) -> int:
    """The most that any has, if these are decimals of several lengths. Else 0."""
    pairs = {number.partition(".")[::2] for number in numbers}
    fractions = {fraction for _, fraction in pairs}
    lengths = set(map(len, fractions))
    # A date or a time of day has more points, and a decimal that is written short does not end in 0.
    if len(lengths) == 1 or any("." in one or (len(one) > 1 and one.endswith("0")) for one in fractions):
        return 0
    width = max(lengths)
    as_counters = _unevenness([(int(whole), int(fraction or 0)) for whole, fraction in pairs])
    as_decimals = _unevenness([(int(whole), int(fraction.ljust(width, "0"))) for whole, fraction in pairs])
    return 0 if as_counters < as_decimals / 2 else width


def _unevenness(pairs: list[tuple[int, int]]) -> float:
    """Of the steps in the second number, where the first stays the same."""
    steps = np.diff(np.array(sorted(pairs), float), axis=0)
    steps = steps[steps[:, 0] == 0, 1]
    return float(steps.std() / steps.mean()) if steps.any() else 0


def _rolled(images: list[Entry]) -> list[Entry]:
    """A camera's counter goes on from 9999 to 0001, which leaves the first images last, after a wide gap.

    The counter is the first number in which the names differ, whatever follows it.
    """
    stems = [image.path.stem for image in images]
    start = len(os.path.commonprefix(stems).rstrip("0123456789"))  # noqa: RUF071 (these are no paths)
    counters = [match[0] for stem in stems if (match := _COUNTER.match(stem, start))]
    if len(counters) < max(2, len(images)) or len(set(map(len, counters))) > 1:
        return images
    counts = list(map(int, counters))
    period = next(10**digits for digits in range(3, 256) if counts[0] // 10**digits == counts[-1] // 10**digits)
    steps, across = np.diff(np.array(counts, object)), counts[0] + period - counts[-1]
    first = int(steps.argmax()) + 1
    if period > 10**5 or across > period / 10 or across >= steps[first - 1]:
        return images
    times = [time_taken(images[k].path) for k in (first, -1, 0, first - 1)]
    if all(times) and len(set(times)) > 1:
        has_rolled = times == sorted(times)
    else:
        has_rolled = across <= period * _NEAR_ROLLOVER and steps[first - 1] > period / 2
    return images[first:] + images[:first] if has_rolled else images
