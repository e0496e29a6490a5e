"""Whether pictures are equirectangular views of the whole sphere, and what they are if not.

A sphere is seen once, its left and right edges continue each other, and its top and bottom rows are each one point.
Where a blank sky or bare walls hide these, the motion between frames tells.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from itertools import pairwise

import cv2
import numpy as np

from panopose.geometry.camera import Camera, Equirectangular, Pinhole
from panopose.geometry.rays import cross, dot, lengths
from panopose.tracking.two_view import five_point

CAMERA = Equirectangular(512, 256)
"""Frames of any shape are judged at this size."""


class Layout(Enum):
    VR180 = "VR180, two half-spheres side by side"
    SIDE_BY_SIDE = "side-by-side stereo"
    TOP_BOTTOM = "top-bottom stereo"
    DUAL_FISHEYE = "unstitched dual-fisheye footage"
    CUBE_MAP = "a cube map"
    WIDE = "an ordinary or wide-angle picture, whose left and right edges do not meet"
    NO_SKY = "a panorama with the sky cropped"
    NO_GROUND = "a panorama with the ground cropped"
    STRIP = "a panorama with the sky and the ground cropped"


@dataclass(frozen=True)
class Looks:
    """Medians over frames. Each is a ratio, so that fog, night and fades change little."""

    seam_match: float
    """How well the detail of the left edge continues the right's: 1 as well as elsewhere, 0 not at all."""
    seam_step: float
    """The change of colour across the seam: 1 is as between unrelated columns."""
    beside: float
    """How alike the left and right halves are, up to 1."""
    above: float
    """The same of the upper and lower halves."""
    rim: float
    """The brightness around two discs, over that inside them."""
    border: float
    """The change across the middle row, over that across the rows near it."""
    top: float
    """About the sine of the top row's angle from a pole."""
    bottom: float
    top_detail: float
    """In grey levels a pixel, how much there is to see about the top row."""

    @property
    def closes(self) -> bool:
        """Whether the left and right edges are seen to meet."""
        return self.seam_match > 0.6 or (self.seam_match > 0.35 and self.seam_step < 0.35)


@dataclass(frozen=True)
class _Reading:
    """A way to take a frame's pixels: as a part of what `camera` sees, in shares of its width and height."""

    layout: Layout | None
    camera: Camera = CAMERA
    corner: tuple[float, float] = (0, 0)
    size: tuple[float, float] = (1, 1)

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        return self.camera.unproject(pixels * self.size + np.multiply(self.corner, (CAMERA.width, CAMERA.height)))


_CROPS = [
    _Reading(layout, corner=(0, top / 180), size=(1, 1 - (top + bottom) / 180))
    for layout, top, bottom in [
        (Layout.NO_SKY, 15, 0),
        (Layout.NO_SKY, 30, 0),
        (Layout.NO_GROUND, 0, 25),
        (Layout.STRIP, 25, 25),
    ]
]
_VIEWS = [
    _Reading(Layout.WIDE, Pinhole(CAMERA.width, CAMERA.height, 230, 230, CAMERA.width / 2, CAMERA.height / 2)),
    _Reading(Layout.WIDE, corner=(0.25, 0), size=(0.5, 1)),
]
_OPEN, _CLOSED, _DETAIL = 0.35, 0.11, 2.0
"""Between the first two, a pole is in doubt."""
_DARK = 0.4
_TORN = (-0.35, 0.0, 0.2)
"""The more poles are open, the less of a tear is needed."""
_SOME_GAIN, _CLEAR_GAIN, _GAIN_PER_TRACK = 8, 40, 0.15
_MIN_TRACKS = 25
_TRACKING_ERROR = 0.08
"""In pixels. Below it, a closer fit is chance."""


def looks_of(images: Iterable[np.ndarray]) -> Looks | None:
    """Of RGB frames at `CAMERA`'s size. None if all are cards, black or noise. Two plain spheres are enough."""
    rows, looks = [], None
    for image in filter(_shows_a_scene, images):
        rows.append(_measured(image))
        looks = Looks(*np.median(rows, axis=0).tolist())
        if len(rows) == 2 and looks.seam_match > 0.7 and looks.beside < 0.5 and not layout_of(looks, []):
            break
    return looks


def layout_of(looks: Looks, runs: Iterable[list[np.ndarray]]) -> Layout | None:
    """None for a whole sphere. `runs` of neighbouring frames are read only while there is doubt."""
    top, bottom = looks.top > _OPEN and looks.top_detail > _DETAIL / 2, looks.bottom > _OPEN
    is_torn = looks.seam_match < min(looks.seam_step + _TORN[top + bottom], 0.5 + 0.1 * (top + bottom))
    if looks.above > 0.6:
        return Layout.TOP_BOTTOM
    if looks.beside > 0.72 or (is_torn and looks.beside > 0.5):
        if looks.seam_match < 0.65 or looks.rim < _DARK:
            return Layout.VR180
        in_doubt = runs if looks.seam_step < 0.3 else []  # from the middle of a bare corridor, too, halves are alike
        return _by_motion(in_doubt, [_Reading(Layout.SIDE_BY_SIDE, size=(2, 1))], Layout.SIDE_BY_SIDE)
    if looks.rim < _DARK:
        return Layout.DUAL_FISHEYE
    if looks.border > 2.5 and (is_torn or (looks.seam_match < 0.45 and looks.seam_step > 0.4)):
        return Layout.CUBE_MAP
    if is_torn:
        return Layout.WIDE
    if looks.closes and max(looks.top, looks.bottom) < _CLOSED and looks.top_detail > _DETAIL:
        return None
    # The bottom row alone proves nothing: anything may be painted over the operator.
    seen = (Layout.STRIP if bottom else Layout.NO_SKY) if top else None
    return _by_motion(runs, _CROPS + _VIEWS * (looks.seam_match < 0.8), seen)


def black_bars(images: list[np.ndarray]) -> tuple[int, int]:
    """The number of rows at the top, and at the bottom, that are black in all."""
    brightest = np.max([cv2.blur(image, (5, 1)).max(axis=(1, 2)) for image in images], axis=0)
    lit = brightest > min(12, brightest.max() / 8)
    return int(lit.argmax()), int(lit[::-1].argmax())


def _shows_a_scene(image: np.ndarray) -> bool:
    """A card is one colour, but for its letters. In noise, neighbours have nothing in common."""
    blocks = cv2.resize(image, (32, 16), interpolation=cv2.INTER_AREA).astype(np.float32)
    if (np.abs(blocks - np.median(blocks, axis=(0, 1))).max(axis=-1) > 1).mean() < 0.3:
        return False
    grey = image[::4, ::4].mean(axis=-1)
    return bool(np.diff(grey).var() < 1.7 * grey.var())


def _measured(whole: np.ndarray) -> list[float]:
    image = cv2.resize(whole, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA).astype(np.float32)
    top, bottom = black_bars([image])
    inside = image[top + 1 : len(image) - bottom - 1] if top + bottom < len(image) // 2 else image
    grey = image.mean(axis=-1)
    edges = _softened(cv2.Sobel(grey, -1, 1, 0))
    edges -= cv2.blur(edges, (9, 9))
    rows = np.abs(np.diff(cv2.blur(image, (5, 1)), axis=0)).mean(axis=-1) + 0.2
    middle = len(rows) // 2
    (zenith, detail), (nadir, _) = _pole(whole, rows), _pole(whole[::-1], rows[::-1])
    return [
        *_seam(inside),
        _likeness(*np.hsplit(edges, 2)),
        _likeness(*np.vsplit(edges, 2)),
        min(_rim(grey), _rim(inside.mean(axis=-1))),
        np.median(rows[middle] / rows[[middle - 3, middle - 2, middle + 2, middle + 3]].mean(axis=0)),
        zenith,
        nadir,
        detail,
    ]


def _softened(slopes: np.ndarray) -> np.ndarray:
    """So that one strong edge does not outweigh the rest."""
    return np.sign(slopes) * np.sqrt(np.abs(slopes))


def _seam(image: np.ndarray) -> tuple[float, float]:
    """A stitch may leave a dark line, a step of exposure, or a slip of a degree or two."""
    width = image.shape[1]
    seams = np.arange(0, width, 16)
    left, right = (image[:, (seams[:, None] + inset) % width] for inset in (np.array([-1, -2]), np.array([0, 1])))
    a, b = (_softened(side[3:] - side[:-3]) for side in (left, right))
    a = a[2:-2]
    products = [(a * b[slip : slip + len(a)]).sum(axis=(0, 3)) for slip in range(5)]
    energy = np.sqrt(np.square(a).sum(axis=(0, 3)) * np.square(b).sum(axis=(0, 3)))
    match = (np.max(products, axis=0) / (energy + 1e-6)).max(axis=1)
    exposure = np.clip(left[:, 0].mean() / (right[:, 0].mean() + 1e-6), 0.75, 1.33)
    step = min(np.abs(left[:, 0] - gain * right[:, 0]).mean(axis=(0, 2)).min() for gain in (1, exposure))
    unrelated = np.abs(left - np.roll(left, 4, axis=1)).mean()
    return match[0] / max(np.median(match[1:]), 0.05), step / (unrelated + 0.5)


def _likeness(first: np.ndarray, second: np.ndarray) -> float:
    """Their correlation, where each block may shift sideways, as it does between two eyes."""
    blocks = (first.shape[1] // 16, first.shape[0] // 16)
    shifted = [
        cv2.resize(first * np.roll(second, k, axis=1), blocks, interpolation=cv2.INTER_AREA) for k in range(-6, 7)
    ]
    return float(np.max(shifted, axis=0).mean() / (first.std() * second.std() + 1e-6))


def _rim(grey: np.ndarray) -> float:
    y, x = np.mgrid[: len(grey), : grey.shape[1]] + 0.5
    radius = np.hypot(x / grey.shape[1] * 4 % 2 - 1, y / len(grey) * 2 - 1)
    # Only discs are lit near the poles in the middle of each half, and dark there at its sides.
    outer = np.abs(y / len(grey) * 2 - 1) > 0.6
    corners, discs = grey[outer & (radius > 1.12)], grey[outer & (radius < 0.9)]
    return float((np.quantile(corners, 0.9) + 1) / (np.median(discs) + 1))


def _pole(image: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
    """At an angle θ from a pole, a scene changes sin θ times as fast along a row as down a column.

    A median over sectors passes over a stitch, and a logo. A band with a straight border hides the pole.
    """
    cap = rows[: len(rows) // 4]
    if (np.quantile(cap[2:-2] / np.maximum(cap[:-4], cap[4:]), 0.4, axis=1) > 3).any():
        return 0, np.inf
    smooth = cv2.GaussianBlur(image[:10].astype(np.float32), (0, 0), 0.7)
    slopes = (cv2.Sobel(smooth, -1, *axis)[1:7].reshape(6, 16, -1) / 8 for axis in ((1, 0), (0, 1)))
    along, down = (np.sqrt(np.square(one).mean(axis=(0, 2))) for one in slopes)
    return float(np.median(along / (down + 2))), float(np.median(down))


def _by_motion(runs: Iterable[list[np.ndarray]], others: list[_Reading], seen: Layout | None) -> Layout | None:
    """Which reading makes the motion rigid. If that stays open, what was `seen` at the poles holds."""
    gains, count = np.zeros(len(others)), 0  # log-likelihoods over the whole sphere's, were errors Laplacian
    for first, last in map(_tracks, runs):
        if len(first) >= _MIN_TRACKS:
            whole, *misfits = (_misfit(first, last, reading) for reading in (_Reading(None), *others))
            gains += len(first) * np.log(whole / np.array(misfits))
            count += len(first)
        if gains.max() < -_SOME_GAIN:
            return None
    return others[gains.argmax()].layout if gains.max() > max(_CLEAR_GAIN, _GAIN_PER_TRACK * count) else seen


def _tracks(run: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Pixels (n, 2) in the first frame and the last, of what moves. There are none if the camera stands."""
    greys = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in run]
    first = cv2.goodFeaturesToTrack(greys[0], 250, 0.005, 7) if greys[1:] else None
    if first is None:
        return np.zeros((0, 2)), np.zeros((0, 2))
    last, is_kept = first, np.ones(len(first), bool)
    for before, after in pairwise(greys):
        ahead, found, _ = cv2.calcOpticalFlowPyrLK(before, after, last, last.copy(), winSize=(9, 9), maxLevel=4)
        back, _, _ = cv2.calcOpticalFlowPyrLK(after, before, ahead, last.copy(), winSize=(9, 9), maxLevel=4)
        is_kept &= (found[:, 0] == 1) & (lengths((back - last)[:, 0]) < 0.4)
        last = ahead
    moves = lengths((last - first)[:, 0]) > 1
    is_kept &= moves & (moves[is_kept].sum() > is_kept.sum() / 3)
    return first[is_kept, 0] + 0.5, last[is_kept, 0] + 0.5


def _misfit(first: np.ndarray, last: np.ndarray, reading: _Reading) -> float:
    """The mean distance from the best epipolar curves, in pixels up to 1, so that no reading gains by shrinking."""
    a, b = reading.rays(first), reading.rays(last)
    steps = [reading.rays(first + step) - a for step in np.eye(2)]
    if not (fit := five_point(a, b, 2 * float(lengths(steps[1]).mean()))):
        return 1
    normals = cross(fit.T_first_second[:3, 3], b @ fit.T_first_second[:3, :3].T)
    errors = np.abs(dot(a, normals)) / (np.hypot(*(dot(step, normals) for step in steps)) + 1e-12)
    return max(float(np.minimum(errors, 1).mean()), _TRACKING_ERROR)
