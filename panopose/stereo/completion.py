"""A network's range where stereo has none, fitted to what was measured around it."""

from collections.abc import Callable
from functools import cached_property

import cv2
import numpy as np

from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera
from panopose.geometry.rays import lengths
from panopose.geometry.reframing import as_if_level
from panopose.jit import kernel
from panopose.stereo.ranges import RangeMap
from panopose.tracking.guide import Guide, Network
from panopose.tracking.result import Tracked

WIDE_DEG, NARROW_DEG = (30, 10), (3, 1)
"""The network's error is taken out at each of these scales in turn, so that a hole meets its rim without a step."""
SURE, AGREEMENT = 0.29, 0.1
"""A measurement of less confidence, which is less than a plane's, must be this near the fit in log range."""
SPREAD = 1.0
"""A measurement counts a quarter this far from the fit, in log range. It is wide: the network errs more often."""
EDGE, CONTRAST, NOISE = 0.05, 33, 2
"""A correction fades as over its reach across such a step in the network's log range, or in grey beyond noise."""
SLOPE = 3.0
"""The log range of a surface changes by up to this much a radian, at 72° from its normal. More is a step."""
PARTNER_PARALLAX = 0.03
"""A frame's range is best seen with a partner that is about this share of its typical range away."""
POINT_DEG = 3
"""A tracked point counts as a square of measured pixels with this side, at the wide scales."""
_PARTNER_REACH, _MIN_POINTS, _MIN_MEASURED = 100, 8, 0.01
_PRIOR = 0.001
"""Where the mean weight of the measurements around is this, half of their correction is applied."""


class Completion:
    """For the first segment's frames, at the size of `camera`. `first` gives the first of them, if that is needed."""

    def __init__(self, model: Network, tracked: Tracked, camera: Camera, first: Callable[[], Picture]) -> None:
        self._guide, self._camera, self._first = Guide(model, camera), camera, first
        self._segment, self._unit = tracked.segments[0], tracked.network_unit

    def partners(self, place: int) -> list[int]:
        """The other frame whose picture `complete` may read. It adds nothing to tracked points, or without a step.

        It is the latest one before that is far enough away, else the one beside it.
        """
        segment = self._segment
        if not segment.moves or len(segment.observations.in_frame(place)) >= _MIN_POINTS:
            return []
        row = int(self._row(place))
        before = segment.frames[max(0, row - _PARTNER_REACH) : row]
        far = before[lengths(self._centre(before) - self._centre(place)) > PARTNER_PARALLAX * self._typical_range]
        return [*far[-1:].tolist(), *segment.frames[row + 1 : row + 2].tolist(), *before[-1:].tolist()][:1]

    def complete(self, place: int, picture_of: Callable[[int], Picture], measured: RangeMap) -> RangeMap:
        """In the trajectory's unit, and 0 under the picture's mask. The network's share has a confidence of 0."""
        picture, seen = picture_of(place), self._segment.observations.in_frame(place)
        if len(seen) >= _MIN_POINTS or np.mean(measured.range > 0) >= _MIN_MEASURED:
            points = np.zeros_like(measured.range)
            x, y = self._camera.project(seen.ray)[0].clip(0, np.subtract(points.shape[::-1], 1)).astype(int).T
            points[y, x] = lengths(self._segment.points[seen.track] - self._centre(place))
            found = completed(measured, points, self._guess(place, picture), picture.image, self._camera)
        else:
            guess = RangeMap.guessed(self._scaled(place, picture, picture_of)).range
            found = RangeMap(np.where(measured.range > 0, measured.range, guess), measured.confidence)
        return found if picture.mask is None else RangeMap(found.range * picture.mask, found.confidence * picture.mask)

    def _scaled(self, place: int, picture: Picture, picture_of: Callable[[int], Picture]) -> np.ndarray:
        """With nothing to fit to: by a known unit, or by the step. 0 if nothing ties it to the trajectory."""
        unit = self._unit or float(not self._segment.moves)
        for partner in self.partners(place):
            if relation := self._guide.relate(picture, picture_of(partner)):
                walked = lengths(self._centre(place) - self._centre(partner))
                return relation.range_first * (unit or walked / (lengths(relation.T_first_second[:3, 3]) + 1e-12))
        return self._guess(place, picture) * unit

    def _guess(self, place: int, picture: Picture) -> np.ndarray:
        """A network knows rooms upright."""
        down = self._segment.T_world_camera[self._row(place), 1, :3] if self._segment.is_level else None
        return as_if_level(lambda image: self._guide.range_alone(Picture(image)), picture.image, down)

    @cached_property
    def _typical_range(self) -> float:
        """That of the tracked points, or without any, the network's in the first frame."""
        if len(seen := self._segment.observations):
            return float(np.median(lengths(self._segment.points[seen.track] - self._centre(seen.frame))))
        return float(np.median(self._guide.range_alone(self._first()))) * (self._unit or 1)

    def _row(self, place: int | np.ndarray) -> np.intp | np.ndarray:
        return np.searchsorted(self._segment.frames, place)

    def _centre(self, place: int | np.ndarray) -> np.ndarray:
        return self._segment.T_world_camera[self._row(place), :3, 3]


def completed(measured: RangeMap, points: np.ndarray, guess: np.ndarray, image: np.ndarray, camera: Camera) -> RangeMap:
    """`measured`, with `guess`, which may have any unit, in its holes.

    `points` has the range of each tracked point in its pixel, and else 0. No sure measurement gives way: where the two
    differ much, the network has mostly missed a doorway or blurred an edge. An unsure one stays if it agrees.
    """
    is_guessed, is_measured = np.isfinite(guess) & (guess > 0), measured.range > 0
    if not (is_known := is_guessed & (is_measured | (points > 0))).any():
        return measured
    known = np.where(is_measured, measured.range, points)
    fit, target = np.log([np.where(is_guessed, guess, 1), np.where(is_known, known, 1)], dtype=np.float32)
    steps, trust = _steps(fit, image, camera)
    weights, is_sure = trust * is_known * measured.confidence, measured.confidence >= SURE
    of_a_point = np.float32(np.radians(POINT_DEG) / camera.pixel_angle) ** 2
    wide = np.where(is_measured, weights * is_sure, trust * is_known * of_a_point)
    fit += np.median((target - fit)[is_known])
    for reach in WIDE_DEG:
        fit += _field(target - fit, wide, steps, reach, camera)
    stays = is_measured & (is_sure | ~is_guessed | (np.abs(target - fit) < AGREEMENT))
    for reach in NARROW_DEG:
        fit += _field(target - fit, weights * stays, steps, reach, camera)
    return RangeMap(np.where(stays, measured.range, np.exp(fit) * is_guessed), measured.confidence * stays)


def _steps(log_range: np.ndarray, image: np.ndarray, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """How far a correction fades to the pixel on the right and to that below, (2, h, w), and each pixel's weight.

    A network blurs an edge, so its error there says little of either side.
    """

    def rises(values: np.ndarray) -> np.ndarray:
        return np.abs([np.roll(values, -1, axis=1) - values, np.diff(values, axis=0, append=values[-1:])])

    steps = np.maximum(rises(log_range) - np.float32(SLOPE * camera.pixel_angle), 0) / EDGE
    trust = 1 / (1 + np.square(2 * cv2.dilate(steps.sum(axis=0), np.ones((3, 3), np.uint8))))
    steps += np.maximum(rises(cv2.GaussianBlur(image, (3, 3), 0).astype(np.float32)).mean(-1) - NOISE, 0) / CONTRAST
    if not camera.wraps:
        steps[0, :, -1] = np.inf
    return steps, trust


def _field(excess: np.ndarray, weights: np.ndarray, steps: np.ndarray, reach_deg: float, camera: Camera) -> np.ndarray:
    """A robust mean of `excess` around each pixel, and 0 where nothing near it has a weight."""
    weights = weights / np.square(1 + np.square(excess / SPREAD))
    sums = np.stack([weights * excess, weights], axis=-1, dtype=np.float32)
    _smooth(sums, np.exp(-steps - np.float32(2 * camera.pixel_angle / np.radians(reach_deg))))
    return sums[..., 0] / (sums[..., 1] + np.float32(_PRIOR))


@kernel
def _smooth(sums: np.ndarray, links: np.ndarray) -> None:
    """The recursive filter of Gastal and Oliveira (2011), in place on two channels (h, w, 2).

    `links` (2, h, w) is what passes between a pixel and the one to its right, and the one below it. A row is
    passed one and a half times, so that the seam is like any other column.
    """
    height, width, _ = sums.shape
    for _ in range(2):
        for y in range(height):
            row, link = sums[y], links[0, y]
            for sign in (1, -1):
                a = b = np.float32(0)
                for turn in range(-width // 2, width):
                    x = turn if sign > 0 else -1 - turn
                    passed = link[x - 1] if sign > 0 else link[x]
                    a, b = row[x, 0] + passed * (a - row[x, 0]), row[x, 1] + passed * (b - row[x, 1])
                    if turn >= 0:
                        row[x, 0], row[x, 1] = a, b
        for turn in range(2 * height - 2):
            y, other = (turn + 1, turn) if turn < height - 1 else (2 * height - 3 - turn, 2 * height - 2 - turn)
            row, source, link = sums[y], sums[other], links[1, min(y, other)]
            for x in range(width):
                for k in range(2):
                    row[x, k] += link[x] * (source[x, k] - row[x, k])
