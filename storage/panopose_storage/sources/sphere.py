"""Where on the sphere a user's pictures lie, and the refusal of those that are no panoramas."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import NamedTuple

import cv2
import numpy as np

from panopose.errors import PanoPoseError
from panopose.frames import projection
from panopose.frames.projection import GLIMPSES, Layout, black_bars, layout_of, looks_of
from panopose.geometry.camera import Equirectangular
from panopose_storage.files import digest, of_each
from panopose_storage.sources.folder import ImageFolder
from panopose_storage.sources.images import read_header
from panopose_storage.sources.lens import EXPORT_REMEDY, MAX_WIDTH, PINHOLE_REMEDY, NotTwoToOne, is_two_to_one
from panopose_storage.sources.picking import frames_at, glimpses
from panopose_storage.sources.record import Frame, Sequence, Wrapper
from panopose_storage.sources.video import Video

_RUNS, _RUN_FRAMES, _STEP_SECONDS, _SAME_DB = 4, 4, 0.1, 36
_GAP_PIXELS = 2**25
"""How much is decoded to get from one run to the next, where they share a key frame."""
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
    Layout.VR180: "Only whole spheres are read. Export one eye as a flat view, and give --projection pinhole.",
    Layout.SIDE_BY_SIDE: _ONE_EYE,
    Layout.TWO_EYES: "Only whole spheres are read. If each half is one, cut one out.",
    Layout.TOP_BOTTOM: _ONE_EYE,
    Layout.DUAL_FISHEYE: EXPORT_REMEDY,
    Layout.CUBE_MAP: "Convert it to equirectangular, as ffmpeg does with -vf v360=eac:e or v360=c3x2:e.",
    Layout.WIDE: f"{EXPORT_REMEDY} {PINHOLE_REMEDY}",
} | dict.fromkeys((Layout.NO_SKY, Layout.NO_GROUND, Layout.STRIP), _UNCROPPED)
_OVERRULE = "If it does show the whole sphere, give --projection equirectangular."


@dataclass(frozen=True)
class Coverage:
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


class _Photo(NamedTuple):
    name: str
    width: int
    height: int
    coverage: Coverage | None


@dataclass(frozen=True)
class WholePanoramas(Wrapper):
    """Whole 2:1 panoramas, made of pictures that are stretched, cropped or between black bars."""

    camera: Equirectangular
    coverages: tuple[Coverage, ...]
    """Of each frame, or one for all."""

    def fingerprint(self) -> str:
        return digest(self.inner.fingerprint(), repr(self.coverages))

    def through(self, read: Callable[[int], Iterator[Frame]], width: int) -> Iterator[Frame]:
        return map(self._frame, read(width))

    def true_range(self, index: int, width: int) -> np.ndarray | None:
        ranges = self.inner.true_range(index, width)
        return None if ranges is None else self._coverage(index).placed(ranges, cv2.INTER_NEAREST_EXACT)

    def _coverage(self, index: int) -> Coverage:
        return self.coverages[index % len(self.coverages)]

    def _frame(self, frame: Frame) -> Frame:
        if (coverage := self._coverage(frame.index)) == Coverage():
            return frame
        shown = np.ones(frame.image.shape[:2], bool) if frame.mask is None else frame.mask
        mask = coverage.placed(shown * np.uint8(255)) == 255
        return replace(frame, image=coverage.placed(frame.image), mask=None if mask.all() else mask)


def on_the_sphere(sequence: Sequence, *, is_trusted: bool) -> Sequence:
    """A video or folder as 2:1 panoramas. Unless tags place it or it `is_trusted`, it has to look like a sphere."""
    if not sequence.camera.wraps:
        return sequence
    if isinstance(sequence, ImageFolder) and (photos := _photos(sequence)):
        is_cropped = any(photo.coverage not in (None, Coverage()) for photo in photos)
        if not is_trusted:
            _refuse_other_shapes(sequence, photos, 2 if is_cropped else sequence.camera.width / sequence.camera.height)
        if is_cropped:
            return _by_tags(sequence, photos)
    stored, images = sequence.camera, _glimpsed(sequence)
    if isinstance(stored, NotTwoToOne):
        coverage = _between_bars(stored.width, stored.height, seen := list(islice(images, GLIMPSES)))
        sequence = WholePanoramas(sequence, Equirectangular(stored.width // 2 * 2, stored.width // 2), (coverage,))
        images = map(coverage.placed, chain(seen, images))
    if not is_trusted:
        _check(sequence, images, (stored.width, stored.height))
    return sequence


def _check(sequence: Sequence, images: Iterator[np.ndarray], size: tuple[int, int]) -> None:
    """At 2:1 a picture is a sphere unless it is seen not to be. At another shape it has to be seen to be one."""
    looks = looks_of(images)
    layout = layout_of(looks, _runs(sequence)) if looks else None
    is_seen = looks and (looks.closes or looks.layout())  # a layout that motion has overruled was a card's
    is_whole = is_two_to_one(*size) or (is_seen and size[1] <= size[0] < 2 * size[1])
    if layout or not is_whole:
        shape = "" if is_two_to_one(*size) else f"{size[0]}×{size[1]} is not 2:1, and "
        kind = layout.value if layout else "not seen to be a whole sphere"
        remedy = _REMEDIES[layout or Layout.WIDE]
        raise PanoPoseError(f"{sequence.location}: {shape}this is {kind}. {remedy} {_OVERRULE}")


def _glimpsed(sequence: Sequence) -> Iterator[np.ndarray]:
    """Distinct frames, first those that are quick to reach."""
    quick = (frame.image for frame in glimpses(sequence, projection.CAMERA.width, GLIMPSES))
    seen: list[np.ndarray] = []
    for image in chain(quick, (image for run in _runs(sequence) for image in run[-1:])):
        if all(cv2.PSNR(image, other) < _SAME_DB for other in seen):
            seen.append(image)
            yield image


def _runs(sequence: Sequence) -> Iterator[list[np.ndarray]]:
    """Neighbouring frames from several places. A video's start at a key frame, if a new one is to be had."""
    times, inner = sequence.times(), sequence.inner if isinstance(sequence, WholePanoramas) else sequence
    step = max(round(_STEP_SECONDS * len(times) / (times[-1] - times[0] + 1e-3)), 1) if sequence.is_video else 1
    span = min((_RUN_FRAMES - 1) * step, max(len(times) // _RUNS, 1))
    starts = [(2 * k + 1) * (len(times) - span) // (2 * _RUNS) for k in range(_RUNS)]
    if isinstance(inner, Video):
        keys = [inner.key_before(start) for start in starts]
        gap = max(2 * span, _GAP_PIXELS // (inner.camera.width * inner.camera.height))
        starts = [min(starts[k], key + keys[:k].count(key) * gap) for k, key in enumerate(keys)]
    for start in dict.fromkeys(starts):
        indices = list(range(len(times))[start : start + span + 1 : min(step, span)])
        with suppress(PanoPoseError):  # damage is named when those frames are wanted
            yield [frame.image for frame in frames_at(sequence, projection.CAMERA.width, indices)]


def _between_bars(width: int, height: int, images: list[np.ndarray]) -> Coverage:
    """All of it, unless black bars fill a 2:1 picture up to this shape, as a video editor's do."""
    tall = 2 * height / width
    bar = (1 - 1 / tall) / 2 * projection.CAMERA.height
    dark = [image for image in images if min(black_bars([image])) >= bar - 1.5]  # a card may fill the bars
    is_barred = bar > 2 and 2 * len(dark) >= len(images) > 0 and np.allclose(black_bars(dark), bar, atol=1.5)
    return Coverage(top=(1 - tall) / 2, height=tall) if is_barred else Coverage()


def _photos(folder: ImageFolder) -> list[_Photo]:
    """Empty, to save reading them, if all are 2:1 and the first has no tags."""
    paths = [folder.root / image for image in folder.images]
    if not isinstance(folder.camera, NotTwoToOne) and "CroppedArea" not in read_header(paths[0]).xmp:
        return []
    headers = zip(paths, of_each(read_header, paths), strict=True)
    return [_Photo(path.name, *size, _tagged_coverage(xmp, size)) for path, (size, xmp) in headers]


def _refuse_other_shapes(folder: ImageFolder, photos: list[_Photo], usual_aspect: float) -> None:
    for name, width, height, coverage in photos:
        if not coverage and abs(width / height / usual_aspect - 1) > 0.03:
            raise PanoPoseError(
                f"{folder.location}: {name} is {width}×{height}, which is not the shape of the other frames' "
                "sphere, and it has no GPano tags that fit it. Replace or remove it."
            )


def _by_tags(folder: ImageFolder, photos: list[_Photo]) -> WholePanoramas:
    """Those that have no tags are whole."""
    coverages = tuple(photo.coverage or Coverage() for photo in photos)
    width = np.median([photo.width / coverage.width for photo, coverage in zip(photos, coverages, strict=True)])
    height = round(min(width, MAX_WIDTH) / 2)
    return WholePanoramas(folder, Equirectangular(2 * height, height), coverages)


def _tagged_coverage(xmp: str, size: tuple[int, int]) -> Coverage | None:
    """Tags outlive a resize. After another crop, which changes the shape, they are wrong."""
    found = [re.search(rf"""\b{tag}\s*(?:=\s*["']|>)\s*(-?\d+\.?\d*)""", xmp) for tag in _GPANO]
    if not all(found) or "cylindrical" in xmp:
        return None
    left, top, width, height, full_width, full_height = (float(match[1]) for match in found if match)
    if not (0 < width <= full_width and 0 <= top < top + height <= full_height):
        return None
    if abs(size[1] / size[0] - height / width) > 2 / size[0]:
        return None
    return Coverage(left / full_width % 1, top / full_height, width / full_width, height / full_height)
