"""How far the view moved between two frames, from optical flow on small grey copies of them."""

import math
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from panopose.geometry.camera import Camera, pixel_areas, pixel_centres
from panopose.geometry.pose import rotation_angle
from panopose.geometry.rays import fit_rotation, lengths
from panopose.geometry.reframing import interpolate

WIDTH = 256
"""Frames are compared at this width."""
_STRIDE = 4
_MIN_CONTRAST = 1.0
"""Grey levels of local detail below which a pixel's flow means nothing."""
_MIN_MATCH = 0.28
"""The correlation of the aligned frames below which they show different scenes. Unrelated ones reach about 0.2."""
_SURE_MATCH, _SMALL_TURN_DEG = 0.85, 6
"""Above the one and below the other, undoing the rotation and aligning again changes next to nothing."""
_SEARCHES = [(0.75, [(0, 0)]), (0.5, [(x, z) for x in range(-15, 16, 5) for z in range(-15, 16, 5)])]
"""While the correlation is below the first number, every yaw is tried at each of these tilts about x and z."""


@dataclass(frozen=True)
class Motion:
    rotation_deg: float
    parallax_deg: float
    """The median angle by which textured parts of the scene moved, once the rotation is taken out."""
    change_deg: float
    """The angle that a fifth of the view exceeds, rotation included. Infinite at a cut, but 0 if both are blank."""
    is_cut: bool
    """Whether the frames have nothing in common. Rotation and parallax are then 0."""


@dataclass(frozen=True)
class View:
    """A frame as it is compared."""

    grey: np.ndarray
    detail: np.ndarray
    """The image less its surroundings, scaled to about unit local contrast, and 0 where masked."""
    textured: np.ndarray


@dataclass(frozen=True)
class _Alignment:
    match: float
    flow: np.ndarray
    R_second_first: np.ndarray
    """The rotation that was undone before the flow was computed."""


@lru_cache(maxsize=16)
def _grids(camera: Camera) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    pixels = pixel_centres(camera).astype(np.float32)
    return pixels, camera.unproject(pixels), pixel_areas(camera).astype(np.float32)


class MotionMeter:
    """Measures image motion for one camera: `meter.between(meter.view(a), meter.view(b))`."""

    def __init__(self, camera: Camera) -> None:
        self._camera = camera.resized(WIDTH)
        self._pixels, self._rays, self._areas = _grids(self._camera)
        self._tilted: dict[tuple[int, int], np.ndarray] = {}
        self._margin = 32 if camera.wraps else 0
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._flow.setFinestScale(1)

    def view(self, image: np.ndarray, mask: np.ndarray | None = None) -> View:
        """Prepare an RGB image of any size. `mask` is True where it shows the scene."""
        size = (self._camera.width, self._camera.height)
        grey = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)
        detail = cv2.GaussianBlur(grey.astype(np.float32), (5, 5), 1) - cv2.blur(grey.astype(np.float32), (9, 9))
        contrast = cv2.blur(np.abs(detail), (7, 7))
        detail /= contrast + 2 * _MIN_CONTRAST
        textured = contrast > _MIN_CONTRAST
        if mask is not None:
            scene = cv2.resize(mask.view(np.uint8) * np.uint8(255), size, interpolation=cv2.INTER_AREA) == 255
            detail, textured = detail * scene, textured & scene
        return View(grey, detail, textured)

    def between(self, first: View, second: View) -> Motion:
        blank = [view.textured[::_STRIDE, ::_STRIDE].mean() < 0.01 for view in (first, second)]
        if any(blank):
            return Motion(0.0, 0.0, 0.0 if all(blank) else math.inf, is_cut=True)
        best = self._align(first, second, np.eye(3))
        if (
            best.match > _SURE_MATCH
            and (found := _summarise(*self._moved_rays(first, best))).rotation_deg < _SMALL_TURN_DEG
        ):
            return found
        best = self._improved(best, first, second)
        if best.match < _MIN_MATCH:
            return Motion(0.0, 0.0, math.inf, is_cut=True)
        return _summarise(*self._moved_rays(first, best))

    def carry(self, first: View, second: View, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest turn from the first frame to the second, and about where `rays` (n, 3) of the first went."""
        best = self._improved(self._align(first, second, np.eye(3)), first, second)
        pixels = self._camera.project(rays)[0].astype(np.float32)
        moved = self._camera.unproject(pixels + self._sample(np.ascontiguousarray(best.flow), pixels[None])[0])
        return best.R_second_first, moved @ best.R_second_first.T

    def _improved(self, best: _Alignment, first: View, second: View) -> _Alignment:
        for good_enough, tilts in _SEARCHES if self._camera.wraps else ():
            if best.match < good_enough:
                best = self._better(best, first, second, self._likeliest_rotation(first, second, tilts))
        R = fit_rotation(*self._moved_rays(first, best))
        if rotation_angle(R @ best.R_second_first.T) > self._camera.pixel_angle * 2:  # a tilt bends the image
            best = self._better(best, first, second, R)
        return best

    def _better(self, best: _Alignment, first: View, second: View, R_second_first: np.ndarray) -> _Alignment:
        return max(best, self._align(first, second, R_second_first), key=lambda alignment: alignment.match)

    def _likeliest_rotation(self, first: View, second: View, tilts_deg: list[tuple[int, int]]) -> np.ndarray:
        """A yaw shifts a panorama's columns, so one circular correlation scores every yaw of one tilt."""
        spectrum = np.fft.rfft(first.detail * self._areas).conj()
        for x, z in set(tilts_deg) - self._tilted.keys():
            self._tilted[x, z] = self._turned(_rotation(x, 0, z))
        tilted = np.stack([self._sample(second.detail, self._tilted[tilt]) for tilt in tilts_deg])
        scores = np.fft.irfft((spectrum * np.fft.rfft(tilted)).sum(axis=1))
        tilt, shift = divmod(int(scores.argmax()), WIDTH)
        x, z = tilts_deg[tilt]
        return _rotation(x, 0, z) @ _rotation(0, 360 * shift / WIDTH, 0)

    def _turned(self, R_second_first: np.ndarray) -> np.ndarray:
        """Where each pixel of the first frame lies in the second."""
        return self._camera.project(self._rays @ R_second_first.T.astype(np.float32))[0]

    def _align(self, first: View, second: View, R_second_first: np.ndarray) -> _Alignment:
        grey, detail = second.grey, second.detail
        if not np.array_equal(R_second_first, np.eye(3)):
            pixels = self._turned(R_second_first)
            grey, detail = self._sample(grey, pixels), self._sample(detail, pixels)
        padded = [cv2.copyMakeBorder(g, 0, 0, self._margin, self._margin, cv2.BORDER_WRAP) for g in (first.grey, grey)]
        flow = self._flow.calc(padded[0], padded[1], None)[:, self._margin : self._margin + WIDTH]  # type: ignore[call-overload]
        a, b = first.detail, self._sample(detail, self._pixels + flow)
        weighted = self._areas * a
        match = np.vdot(weighted, b) / np.sqrt(np.vdot(weighted, a) * np.vdot(self._areas * b, b) + 1e-9)
        return _Alignment(float(match), flow, R_second_first)

    def _sample(self, image: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        return interpolate(image, pixels, self._camera.wraps)

    def _moved_rays(self, first: View, alignment: _Alignment) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rays of textured pixels in the first frame, the same in the second, and their weights."""
        rows, columns = np.nonzero(first.textured[::_STRIDE, ::_STRIDE])
        chosen = _STRIDE * rows, _STRIDE * columns
        moved = self._camera.unproject(self._pixels[chosen] + alignment.flow[chosen])
        return self._rays[chosen].astype(float), moved @ alignment.R_second_first.T, self._areas[chosen]


def _rotation(x_deg: float, y_deg: float, z_deg: float) -> np.ndarray:
    return cv2.Rodrigues(np.radians([x_deg, y_deg, z_deg]))[0]


def _summarise(before: np.ndarray, after: np.ndarray, weights: np.ndarray) -> Motion:
    def quantile_deg(rays: np.ndarray, share: float) -> float:
        order = (chords := lengths(rays - after)).argsort()
        chord = chords[order[np.searchsorted(weights[order].cumsum(), share * weights.sum())]]
        return math.degrees(2 * math.asin(min(chord / 2, 1)))

    R = fit_rotation(before, after, weights)
    return Motion(
        rotation_deg=math.degrees(rotation_angle(R)),
        parallax_deg=quantile_deg(before @ R.T, 0.5),
        change_deg=quantile_deg(before, 0.8),
        is_cut=False,
    )
