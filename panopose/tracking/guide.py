"""A trained network, as the tracker asks it for help, and its dense range in the trajectory's unit."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Protocol

import cv2
import numpy as np

from panopose.frames.motion import WIDTH, MotionMeter
from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera, pixel_areas, pixel_rays
from panopose.geometry.pose import invert, transform
from panopose.geometry.rays import lengths, normalised
from panopose.geometry.reframing import interpolate, look_up
from panopose.tracking.result import Segment, Tracked

MIN_MATCH = 0.5
"""The network relates any two frames. It is believed if its warp makes their details correlate this well."""
PARTNER_PARALLAX = 0.03
"""A frame's range is best seen with a partner that is about this share of its typical range away."""
_PARTNER_REACH = 100
_MIN_POINTS, _STRIDE = 8, 4
_GRID_WIDTH, _SMOOTHING_CELLS = 128, 2


class Estimate(Protocol):
    @property
    def T_first_second(self) -> np.ndarray: ...
    @property
    def range_first(self) -> np.ndarray: ...


class Network(Protocol):
    """What the tracker needs of `inference.model.Model`."""

    def predict(
        self,
        first: np.ndarray,
        second: np.ndarray,
        first_mask: np.ndarray | None,
        second_mask: np.ndarray | None,
        camera: Camera,
    ) -> Estimate: ...

    def depth(self, image: np.ndarray, camera: Camera) -> np.ndarray: ...


@dataclass(frozen=True)
class Relation:
    T_first_second: np.ndarray
    range_first: np.ndarray
    camera: Camera

    def carry(self, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The turn from the first frame to the second, and where `rays` (n, 3) of the first lie in it."""
        T_second_first, ranges = invert(self.T_first_second), look_up(self.range_first, self.camera.project(rays)[0])
        return T_second_first[:3, :3], normalised(transform(T_second_first, rays * ranges[:, None]))


class Guide:
    """Lengths are in the network's unit."""

    def __init__(self, model: Network, camera: Camera) -> None:
        self.model, self._camera, self._meter = model, camera, MotionMeter(camera)

    def relate(self, first: Picture, second: Picture) -> Relation | None:
        """None if the network's pose and range do not explain the two frames."""
        relation = self.predict(first, second)
        return relation if self.explains(relation, first, second) else None

    def predict(self, first: Picture, second: Picture) -> Relation:
        estimate = self.model.predict(first.image, second.image, first.mask, second.mask, self._camera)
        return Relation(estimate.T_first_second, estimate.range_first, self._camera)

    def range_alone(self, picture: Picture) -> np.ndarray:
        return self.model.depth(picture.image, self._camera)

    def explains(self, relation: Relation, first: Picture, second: Picture) -> bool:
        if not (np.isfinite(relation.T_first_second).all() and np.isfinite(relation.range_first).all()):
            return False
        small = self._camera.resized(WIDTH)
        a, b = (self._meter.view(one.image, one.mask).detail for one in (first, second))
        pixels = small.project(relation.carry(pixel_rays(small).reshape(-1, 3))[1])[0].reshape(*a.shape, 2)
        b = interpolate(b, pixels, wraps=True)
        areas = pixel_areas(small)
        return bool(np.sum(areas * a * b) > MIN_MATCH * np.sqrt(np.sum(areas * a * a) * np.sum(areas * b * b)) + 1e-9)


def dense_ranges(
    pictures: Iterable[tuple[int, Picture]], tracked: Tracked, guide: Guide
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For frames of the first segment in order: the frame, its image, and its range, which is 0 where it is masked."""
    centres, unit = tracked.T_world_camera[:, :3, 3], None
    behind: deque[tuple[int, Picture]] = deque(maxlen=2)
    masked = ((frame, picture.masked(tracked.ego_mask)) for frame, picture in pictures)
    for current, following in pairwise(chain(masked, [None])):
        assert current
        (frame, picture), partner = current, behind[0] if len(behind) == 2 or (not following and behind) else following
        range_, unit = network_range(guide, tracked, current, partner, unit)
        parallax = lengths(centres[frame] - centres[behind[-1][0]]) / np.median(range_[::8, ::8]) if behind else np.inf
        if parallax > PARTNER_PARALLAX:
            behind.append(current)
        yield frame, picture.image, range_ if picture.mask is None else range_ * picture.mask


def network_range(
    guide: Guide,
    tracked: Tracked,
    own: tuple[int, Picture],
    partner: tuple[int, Picture] | None,
    unit: float | None = None,
    measured: np.ndarray | None = None,
) -> tuple[np.ndarray, float | None]:
    """A frame's range, and the length of the network's unit if anything tells it.

    It is fitted to the `measured` range, else to the tracked points, else scaled by a known unit or by the step.
    """
    (frame, picture), segment, unit = own, tracked.segments[0], unit or tracked.network_unit
    relation = guide.relate(picture, partner[1]) if partner else None
    range_ = relation.range_first if relation else guide.range_alone(picture)
    seen = segment.observations.in_frame(frame)
    pixels, known = tracked.camera.project(seen.ray)[0], lengths(segment.points[seen.track] - _centre(segment, frame))
    if measured is not None and len(at := _STRIDE * np.argwhere(measured[::_STRIDE, ::_STRIDE])) > len(known):
        pixels, known = at[:, ::-1] + 0.5, measured[tuple(at.T)]
    if len(known) >= _MIN_POINTS:
        ratios = np.log(known / look_up(range_, pixels))
        unit = float(np.exp(np.median(ratios)))
        range_ = range_ * np.exp(_spread(ratios - np.median(ratios), pixels, tracked.camera))
    elif unit is None and relation and partner:
        walked = lengths(_centre(segment, frame) - _centre(segment, partner[0]))
        unit = float(walked / (lengths(relation.T_first_second[:3, 3]) + 1e-12)) if walked > 1e-6 else None
    return range_ * np.float32(unit or 1), unit


def typical_range(tracked: Tracked, guide: Guide, first: Callable[[], Picture]) -> float:
    """That of the tracked points, or without any, the network's in the first frame."""
    segment = tracked.segments[0]
    if len(seen := segment.observations):
        return float(np.median(lengths(segment.points[seen.track] - _centre(segment, seen.frame))))
    return float(np.median(guide.range_alone(first()))) * (tracked.network_unit or 1)


def partner_of(frame: int, segment: Segment, typical: float) -> int | None:
    """The latest frame before it that is far enough away, else the one beside it. It depends on the poses alone."""
    row = int(np.searchsorted(segment.frames, frame))
    before = segment.frames[max(0, row - _PARTNER_REACH) : row]
    far = before[lengths(_centre(segment, before) - _centre(segment, frame)) > PARTNER_PARALLAX * typical]
    return next(map(int, (*far[-1:], *segment.frames[row + 1 : row + 2], *before[-1:])), None)


def _centre(segment: Segment, frame: int | np.ndarray) -> np.ndarray:
    return segment.T_world_camera[np.searchsorted(segment.frames, frame), :3, 3]


def _spread(values: np.ndarray, pixels: np.ndarray, camera: Camera) -> np.ndarray:
    """A smooth image that follows `values` near their `pixels`, and is 0 far from them."""
    grid, margin = camera.resized(_GRID_WIDTH), 4 * _SMOOTHING_CELLS
    x, y = (pixels * grid.width / camera.width).clip(0, [grid.width - 1, grid.height - 1]).astype(int).T
    sums = np.zeros((grid.height, grid.width, 2), np.float32)
    np.add.at(sums, (y, x), np.stack([values.clip(-1, 1), np.ones_like(values)], axis=1))
    padded = np.pad(sums, ((0, 0), (margin, margin), (0, 0)), "wrap" if camera.wraps else "constant")
    total, weight = np.moveaxis(cv2.GaussianBlur(padded, (0, 0), _SMOOTHING_CELLS)[:, margin:-margin], -1, 0)
    return cv2.resize(total / (weight + 0.01), (camera.width, camera.height))
