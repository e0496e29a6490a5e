"""Whether pictures are equirectangular views of the whole sphere, and what they are if not.

A sphere is seen once, its left and right edges continue each other, and its top and bottom rows are each one point.
Where a blank sky or bare walls hide these, the motion between frames tells.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from panopose.frames.cards import shows_a_scene, texture
from panopose.geometry.camera import Camera, Equirectangular, Pinhole
from panopose.geometry.rays import cross, dot, lengths
from panopose.geometry.two_view import five_point

CAMERA = Equirectangular(512, 256)
"""Frames of any shape are judged at this size."""
GLIMPSES = 5

_SEAMLESS, _MEETS, _MAY_MEET = 0.75, 0.6, 0.35  # of seam_match
_SMALL_STEP, _LARGE_STEP = 0.35, 0.7  # of seam_step
_TEARS = ((0.5, 0.35), (0.6, 0.0), (0.7, -0.2))  # by open poles: the most seam_match, and seam_step's least lead on it
_TWINS_ABOVE, _TWINS_BESIDE, _ALIKE = 0.6, 0.72, 0.5
_RICH = 4  # of texture: fog has less, and so has a card with a glow, which is seamless
_DARK_RIM, _SHARP_BORDER = 0.4, 2.5
_OPEN_POLE, _CLOSED_POLE, _DETAIL = 0.35, 0.11, 2.0
_SOME_GAIN, _CLEAR_GAIN, _GAIN_PER_TRACK, _MIN_TRACKS = 8, 40, 0.15, 25
_TRACKING_ERROR = 0.08  # in pixels: below it, a closer fit is chance


class Layout(Enum):
    VR180 = "VR180, two half-spheres side by side"
    SIDE_BY_SIDE = "side-by-side stereo"
    TWO_EYES = "VR180 or side-by-side stereo"
    TOP_BOTTOM = "top-bottom stereo"
    DUAL_FISHEYE = "unstitched dual-fisheye footage"
    CUBE_MAP = "a cube map"
    WIDE = "an ordinary or wide-angle picture, a part of a panorama, or dual fisheye: its edges do not meet"
    NO_SKY = "a panorama with the sky cropped"
    NO_GROUND = "a panorama with the ground cropped"
    STRIP = "a panorama with the sky and the ground cropped"


class Looks(NamedTuple):
    """Of a frame, or medians over frames. Each is a ratio, so that fog, night and fades change little."""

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
    texture: float
    """The same of the whole picture, as `cards.texture` has it."""

    @property
    def closes(self) -> bool:
        """Whether the left and right edges are seen to meet."""
        return self.seam_match > _MEETS or (self.seam_match > _MAY_MEET and self.seam_step < _SMALL_STEP)

    @property
    def open_poles(self) -> tuple[bool, bool]:
        return self.top > _OPEN_POLE and self.top_detail > _DETAIL / 2, self.bottom > _OPEN_POLE

    def layout(self) -> Layout | None:
        """What the seam, the halves and the corners show. None for one panorama that goes all the way round."""
        most_match, least_lead = _TEARS[self.open_poles.count(True)]
        is_torn = self.seam_match < min(most_match, self.seam_step - least_lead)
        if self.above > _TWINS_ABOVE:
            return Layout.TOP_BOTTOM
        if self.beside > (_ALIKE if is_torn else _TWINS_BESIDE):
            if self.rim < _DARK_RIM or (is_torn and self.seam_step > _LARGE_STEP):
                return Layout.VR180
            return Layout.SIDE_BY_SIDE if self.seam_match > _SEAMLESS else Layout.TWO_EYES
        if self.rim < _DARK_RIM:
            return Layout.DUAL_FISHEYE
        if self.border > _SHARP_BORDER and (is_torn or (not self.closes and self.seam_step > _SMALL_STEP)):
            return Layout.CUBE_MAP
        return Layout.WIDE if is_torn else None

    def is_round(self) -> bool:
        return self.closes and not self.layout()


@dataclass(frozen=True)
class _Hypothesis:
    """That a frame is this part of what `camera` sees, in shares of its width and height."""

    layout: Layout | None
    camera: Camera = CAMERA
    corner: tuple[float, float] = (0, 0)
    size: tuple[float, float] = (1, 1)

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        return self.camera.unproject(pixels * self.size + np.multiply(self.corner, (CAMERA.width, CAMERA.height)))


def _crop(layout: Layout, top: float = 0, bottom: float = 0, wide: float = 360) -> _Hypothesis:
    """In degrees: what is cut off at each pole, and how wide the rest is."""
    return _Hypothesis(layout, corner=(0.5 - wide / 720, top / 180), size=(wide / 360, 1 - (top + bottom) / 180))


_CUT_POLES = [
    *(_crop(Layout.NO_SKY, top) for top in (15, 30)),
    _crop(Layout.NO_GROUND, 0, 25),
    _crop(Layout.STRIP, 25, 25),
]
_CUT_SIDES = [
    *(
        _crop(Layout.WIDE, cut, cut, wide) for wide in range(180, 360, 30) for cut in (0, 90 - wide / 4)
    ),  # stretched, or not
    *(_Hypothesis(Layout.WIDE, Pinhole(512, 256, focal, focal, 256, 128)) for focal in (230, 400)),
]


def looks_of(images: Iterable[np.ndarray]) -> Looks | None:
    """Of distinct RGB frames at `CAMERA`'s size. None if all are blank or noise.

    A title card may show anything, so frames that go all the way round outvote the rest: if half do, or one clearly.
    """
    every: list[Looks] = []
    seamless: list[Looks] = []
    for looks in map(_measured, filter(shows_a_scene, images)):
        every.append(looks)
        if looks.is_round() and looks.seam_match > _SEAMLESS:
            seamless.append(looks)
        if sum(not any(one.open_poles) for one in seamless) == 2 or (len(every) >= GLIMPSES and len(seamless) != 1):
            break
    round_ones = [one for one in every if one.is_round()]
    is_clear = len(seamless) >= 2 or any(one.texture > _RICH and one.seam_step < _SMALL_STEP for one in seamless)
    voters = round_ones if is_clear or len(round_ones) >= len(every) / 2 else every
    return Looks(*np.median(voters, axis=0).tolist()) if voters else None


def layout_of(looks: Looks, runs: Iterable[list[np.ndarray]]) -> Layout | None:
    """None for a whole sphere. `runs` of neighbouring frames are read only while there is doubt."""
    layout = looks.layout()
    if layout in (Layout.SIDE_BY_SIDE, Layout.TWO_EYES) and looks.closes and looks.seam_step < _SMALL_STEP:
        # From the middle of a bare corridor, too, the halves are alike.
        return _by_motion(runs, [_Hypothesis(Layout.SIDE_BY_SIDE, size=(2, 1))], layout)
    untorn = (run for run in runs if run and not any(_measured(end).layout() for end in run[:1] + run[-1:]))
    if layout:  # which may be a long card's
        return _by_motion(untorn, _CUT_SIDES, layout) and layout
    if looks.closes and max(looks.top, looks.bottom) < _CLOSED_POLE and looks.top_detail > _DETAIL:
        return None
    # The bottom row alone proves nothing: anything may be painted over the operator.
    seen = {(True, True): Layout.STRIP, (True, False): Layout.NO_SKY}.get(looks.open_poles)
    if looks.seam_match > _SEAMLESS:
        return _by_motion(untorn, _CUT_POLES, seen)
    return _by_motion(runs, _CUT_POLES + _CUT_SIDES, seen)


def black_bars(images: list[np.ndarray]) -> tuple[int, int]:
    """The number of rows at the top, and at the bottom, that are black in all."""
    brightest = np.max([cv2.blur(image, (5, 1)).max(axis=(1, 2)) for image in images], axis=0)
    lit = brightest > min(12, brightest.max() / 8)
    return int(lit.argmax()), int(lit[::-1].argmax())


def _measured(whole: np.ndarray) -> Looks:
    image = cv2.resize(whole, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA).astype(np.float32)
    top, bottom = black_bars([image])
    inside = image[top + 1 : len(image) - bottom - 1] if top + bottom < len(image) // 2 else image
    grey = image.mean(axis=-1)
    edges = _softened(cv2.Sobel(grey, -1, 1, 0))
    edges -= cv2.blur(edges, (9, 9))
    rows = np.abs(np.diff(cv2.blur(image, (5, 1)), axis=0)).mean(axis=-1) + 0.2
    middle = len(rows) // 2
    (zenith, detail), (nadir, _) = _pole(whole, rows), _pole(whole[::-1], rows[::-1])
    match, step = _seam(inside)
    return Looks(
        seam_match=match,
        seam_step=step,
        beside=_likeness(*np.hsplit(edges, 2)),
        above=_likeness(*np.vsplit(edges, 2)),
        rim=min(_rim(grey), _rim(inside.mean(axis=-1))),
        border=float(np.median(rows[middle] / rows[[middle - 3, middle - 2, middle + 2, middle + 3]].mean(axis=0))),
        top=zenith,
        bottom=nadir,
        top_detail=detail,
        texture=texture(whole),
    )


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


def _by_motion(runs: Iterable[list[np.ndarray]], others: list[_Hypothesis], seen: Layout | None) -> Layout | None:
    """Which hypothesis makes the motion rigid. If that stays open, what was `seen` at the poles holds."""
    gains, count = np.zeros(len(others)), 0  # log-likelihoods over the whole sphere's, were errors Laplacian
    for first, last in map(_tracks, runs):
        if len(first) >= _MIN_TRACKS:
            whole, *misfits = (_misfit(first, last, one) for one in (_Hypothesis(None), *others))
            gain = len(first) * np.log(whole / np.array(misfits))
            gains, count = gains + gain, count + len(first)
            if min(gain.max(), gains.max()) < -_SOME_GAIN:  # one run is enough: the others may be of a card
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


def _misfit(first: np.ndarray, last: np.ndarray, hypothesis: _Hypothesis) -> float:
    """The mean distance from the best epipolar curves, in pixels up to 1, so that no hypothesis gains by shrinking."""
    a, b = hypothesis.rays(first), hypothesis.rays(last)
    steps = [hypothesis.rays(first + step) - a for step in np.eye(2)]
    if not (fit := five_point(a, b, 2 * float(lengths(steps[1]).mean()))):
        return 1
    normals = cross(fit.T_first_second[:3, 3], b @ fit.T_first_second[:3, :3].T)
    errors = np.abs(dot(a, normals)) / (np.hypot(*(dot(step, normals) for step in steps)) + 1e-12)
    return max(float(np.minimum(errors, 1).mean()), _TRACKING_ERROR)
