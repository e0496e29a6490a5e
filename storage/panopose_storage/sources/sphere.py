"""Where on the sphere a user's pictures lie, and the refusal of those that are no panoramas."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import cv2
import numpy as np

from panopose import projection
from panopose.errors import PanoPoseError
from panopose.geometry.camera import Equirectangular
from panopose.projection import Layout, black_bars, layout_of, looks_of
from panopose_storage.files import digest
from panopose_storage.sources.folder import ImageFolder
from panopose_storage.sources.images import image_size, xmp_of
from panopose_storage.sources.lens import Unplaced
from panopose_storage.sources.panorama import EXPORT_REMEDY, MAX_WIDTH, PINHOLE_REMEDY, is_two_to_one
from panopose_storage.sources.picking import frames_at, glimpses
from panopose_storage.sources.record import Frame, Sequence, Wrapper
from panopose_storage.sources.video import Video

_GLIMPSES, _RUNS, _RUN_FRAMES, _STEP_SECONDS = 5, 4, 4, 0.1
_GPANO = (
    "CroppedAreaLeftPixels",
    "CroppedAreaTopPixels",
    "CroppedAreaImageWidthPixels",
    "CroppedAreaImageHeightPixels",
    "FullPanoWidthPixels",
    "FullPanoHeightPixels",
)
_ONE_EYE = "Cut out one eye, or export it as monoscopic 360° footage."
_UNCROPPED = "Export the whole sphere, or give photos with GPano tags that say where they lie."
_REMEDIES = {
    Layout.VR180: "Only whole spheres are read. Export one eye as a flat view, and give --intrinsics FX,FY,CX,CY.",
    Layout.SIDE_BY_SIDE: _ONE_EYE,
    Layout.TOP_BOTTOM: _ONE_EYE,
    Layout.DUAL_FISHEYE: EXPORT_REMEDY,
    Layout.CUBE_MAP: "Convert it to equirectangular, as ffmpeg does with -vf v360=eac:e or v360=c3x2:e.",
    Layout.WIDE: f"{EXPORT_REMEDY} {PINHOLE_REMEDY}",
} | dict.fromkeys((Layout.NO_SKY, Layout.NO_GROUND, Layout.STRIP), _UNCROPPED)
_OVERRULE = "If it does show the whole sphere, give --projection equirectangular."
_passed: set[tuple[str, str]] = set()
"""A command opens its sources several times, and looks at them once."""


@dataclass(frozen=True)
class Area:
    """What a picture covers, in shares of the whole panorama's width and height. Black bars reach past a pole."""

    left: float = 0
    top: float = 0
    width: float = 1
    height: float = 1

    def placed(self, image: np.ndarray, interpolation: int = cv2.INTER_AREA) -> np.ndarray:
        """`image`, which the picture fills, as a whole panorama of the same size. The rest is 0."""
        rows, columns = image.shape[:2]
        top, height = round(self.top * rows), max(round(self.height * rows), 1)
        part = cv2.resize(image, (max(round(self.width * columns), 1), height), interpolation=interpolation)
        part, whole = part[max(-top, 0) : rows - top], np.zeros_like(image)
        whole[max(top, 0) :][: len(part), : part.shape[1]] = part
        return np.roll(whole, round(self.left * columns), axis=1)


@dataclass(frozen=True)
class Placed(Wrapper):
    """Whole 2:1 panoramas, made of pictures that are stretched, cropped or between black bars."""

    camera: Equirectangular
    areas: tuple[Area, ...]
    """Of each frame, or one for all."""

    def fingerprint(self) -> str:
        return digest(self.inner.fingerprint(), repr(self.areas))

    def through(self, read: Callable[[int], Iterator[Frame]], width: int) -> Iterator[Frame]:
        return map(self._frame, read(width))

    def true_range(self, index: int, width: int) -> np.ndarray | None:
        ranges = self.inner.true_range(index, width)
        return None if ranges is None else self._area(index).placed(ranges, cv2.INTER_NEAREST_EXACT)

    def _area(self, index: int) -> Area:
        return self.areas[index % len(self.areas)]

    def _frame(self, frame: Frame) -> Frame:
        if (area := self._area(frame.index)) == Area():
            return frame
        shown = np.ones(frame.image.shape[:2], bool) if frame.mask is None else frame.mask
        mask = area.placed(shown * np.uint8(255)) == 255
        return replace(frame, image=area.placed(frame.image), mask=None if mask.all() else mask)


def on_the_sphere(sequence: Sequence, *, is_trusted: bool) -> Sequence:
    """A video or folder as 2:1 panoramas. Unless tags place it or it `is_trusted`, it has to look like a sphere."""
    if not sequence.camera.wraps:
        return sequence
    if isinstance(sequence, ImageFolder) and (tagged := _by_tags(sequence, is_trusted=is_trusted)):
        return tagged
    stored, images = sequence.camera, _glimpsed(sequence)
    if isinstance(stored, Unplaced):
        area = _between_bars(stored.width, stored.height, seen := list(images))
        sequence = Placed(sequence, Equirectangular(stored.width // 2 * 2, stored.width // 2), (area,))
        images = map(area.placed, seen)
    if not is_trusted and (key := (sequence.location, sequence.fingerprint())) not in _passed:
        _check(sequence, images, (stored.width, stored.height))
        _passed.add(key)
    return sequence


def _check(sequence: Sequence, images: Iterator[np.ndarray], size: tuple[int, int]) -> None:
    """At 2:1 a picture is a sphere unless it is seen not to be. At another shape it has to be seen to be one."""
    looks = looks_of(images)
    layout = layout_of(looks, _runs(sequence)) if looks else None
    is_whole = is_two_to_one(*size) or (looks and looks.closes and size[1] <= size[0] < 2 * size[1])
    if layout or not is_whole:
        shape = "" if is_two_to_one(*size) else f"{size[0]}×{size[1]} is not 2:1, and "
        kind = layout.value if layout else "not seen to be a whole sphere"
        remedy = _REMEDIES[layout or Layout.WIDE]
        raise PanoPoseError(f"{sequence.location}: {shape}this is {kind}. {remedy} {_OVERRULE}")


def _glimpsed(sequence: Sequence) -> Iterator[np.ndarray]:
    return (frame.image for frame in glimpses(sequence, projection.CAMERA.width, _GLIMPSES))


def _runs(sequence: Sequence) -> Iterator[list[np.ndarray]]:
    """Neighbouring frames from several places. A video's start at a key frame, if a new one is to be had."""
    times, inner = sequence.times(), sequence.inner if isinstance(sequence, Placed) else sequence
    step = max(round(_STEP_SECONDS * len(times) / (times[-1] - times[0] + 1e-3)), 1) if sequence.is_video else 1
    span = min((_RUN_FRAMES - 1) * step, max(len(times) // _RUNS, 1))
    starts = [(2 * k + 1) * (len(times) - span) // (2 * _RUNS) for k in range(_RUNS)]
    if isinstance(inner, Video):
        keys = [inner.key_before(start) for start in starts]
        starts = [
            min(start, key + keys[:k].count(key) * 2 * span)
            for k, (start, key) in enumerate(zip(starts, keys, strict=True))
        ]
    for start in dict.fromkeys(starts):
        indices = list(range(len(times))[start : start + span + 1 : min(step, span)])
        with suppress(PanoPoseError):  # damage is named when those frames are wanted
            yield [frame.image for frame in frames_at(sequence, projection.CAMERA.width, indices)]


def _between_bars(width: int, height: int, images: list[np.ndarray]) -> Area:
    """All of it, unless black bars fill a 2:1 picture up to this shape, as a video editor's do."""
    tall = 2 * height / width
    bar = (1 - 1 / tall) / 2 * projection.CAMERA.height
    is_barred = bar > 2 and images and np.allclose(black_bars(images), bar, atol=1.5)
    return Area(top=(1 - tall) / 2, height=tall) if is_barred else Area()


def _by_tags(folder: ImageFolder, *, is_trusted: bool) -> Placed | None:
    """None unless some frames are cropped. Those that have no tags are whole, and must have one shape."""
    paths = [folder.root / image for image in folder.images]
    if not isinstance(folder.camera, Unplaced) and "CroppedArea" not in xmp_of(paths[0]):
        return None
    sizes = [image_size(path) for path in paths]
    areas = [_tagged_area(xmp_of(path), size) for path, size in zip(paths, sizes, strict=True)]
    is_cropped = any(area and area != Area() for area in areas)
    usual = 2 if is_cropped else folder.camera.width / folder.camera.height
    for path, (width, height), area in zip(paths, sizes, areas, strict=True):
        if not (area or is_trusted) and abs(width / height / usual - 1) > 0.03:
            raise PanoPoseError(
                f"{folder.location}: {path.name} is {width}×{height}, which is not the shape of the other frames' "
                "sphere, and it has no GPano tags that fit it. Replace or remove it."
            )
    if not is_cropped:
        return None
    whole = [area or Area() for area in areas]
    width = np.median([size[0] / area.width for size, area in zip(sizes, whole, strict=True)])
    height = round(min(width, MAX_WIDTH) / 2)
    return Placed(folder, Equirectangular(2 * height, height), tuple(whole))


def _tagged_area(xmp: str, size: tuple[int, int]) -> Area | None:
    """Tags outlive a resize. After another crop, which changes the shape, they are wrong."""
    found = [re.search(rf"""\b{tag}\s*(?:=\s*["']|>)\s*(-?\d+\.?\d*)""", xmp) for tag in _GPANO]
    if not all(found) or "cylindrical" in xmp:
        return None
    left, top, width, height, full_width, full_height = (float(match[1]) for match in found if match)
    if not (0 < width <= full_width and 0 <= top < top + height <= full_height):
        return None
    if abs(size[1] / size[0] - height / width) > 2 / size[0]:
        return None
    return Area(left / full_width % 1, top / full_height, width / full_width, height / full_height)
