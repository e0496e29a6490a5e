"""A trained network, as the tracker asks it for help, and its dense range in the trajectory's unit."""

from collections import deque
from collections.abc import Iterable, Iterator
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
from panopose.tracking.result import Tracked

MIN_MATCH = 0.5
"""The network relates any two frames. It is believed if its warp makes their details correlate this well."""
PARTNER_PARALLAX = 0.03
"""A frame's range is best seen with a partner that is about this share of its typical range away."""
_MIN_POINTS = 8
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
        self._model, self._camera, self._meter = model, camera, MotionMeter(camera)

    def relate(self, first: Picture, second: Picture) -> Relation | None:
        """None if the network's pose and range do not explain the two frames."""
        relation = self.predict(first, second)
        return relation if self.explains(relation, first, second) else None

    def predict(self, first: Picture, second: Picture) -> Relation:
        estimate = self._model.predict(first.image, second.image, first.mask, second.mask, self._camera)
        return Relation(estimate.T_first_second, estimate.range_first, self._camera)

    def range_alone(self, picture: Picture) -> np.ndarray:
        return self._model.depth(picture.image, self._camera)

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
    segment, centres, unit = tracked.segments[0], tracked.T_world_camera[:, :3, 3], tracked.network_unit
    behind: deque[tuple[int, Picture]] = deque(maxlen=2)
    masked = ((frame, picture.masked(tracked.ego_mask)) for frame, picture in pictures)
    for current, following in pairwise(chain(masked, [None])):
        assert current
        (frame, picture), partner = current, behind[0] if len(behind) == 2 or (not following and behind) else following
        relation = guide.relate(picture, partner[1]) if partner else None
        range_ = relation.range_first if relation else guide.range_alone(picture)
        seen = segment.observations.in_frame(frame)
        if len(seen) >= _MIN_POINTS:
            pixels = tracked.camera.project(seen.ray)[0]
            ratios = np.log(lengths(segment.points[seen.track] - centres[frame]) / look_up(range_, pixels))
            unit = float(np.exp(np.median(ratios)))
            range_ = range_ * np.exp(_spread(ratios - np.median(ratios), pixels, tracked.camera))
        elif unit is None and relation and partner and (walked := lengths(centres[frame] - centres[partner[0]])) > 1e-6:
            unit = float(walked / (lengths(relation.T_first_second[:3, 3]) + 1e-12))
        range_ = range_ * np.float32(unit or 1)
        parallax = lengths(centres[frame] - centres[behind[-1][0]]) / np.median(range_[::8, ::8]) if behind else np.inf
        if parallax > PARTNER_PARALLAX:
            behind.append(current)
        yield frame, picture.image, range_ if picture.mask is None else range_ * picture.mask


def _spread(values: np.ndarray, pixels: np.ndarray, camera: Camera) -> np.ndarray:
    """A smooth image that follows `values` near their `pixels`, and is 0 far from them."""
    grid, margin = camera.resized(_GRID_WIDTH), 4 * _SMOOTHING_CELLS
    x, y = (pixels * grid.width / camera.width).clip(0, [grid.width - 1, grid.height - 1]).astype(int).T
    sums = np.zeros((grid.height, grid.width, 2), np.float32)
    np.add.at(sums, (y, x), np.stack([values.clip(-1, 1), np.ones_like(values)], axis=1))
    padded = np.pad(sums, ((0, 0), (margin, margin), (0, 0)), "wrap" if camera.wraps else "constant")
    total, weight = np.moveaxis(cv2.GaussianBlur(padded, (0, 0), _SMOOTHING_CELLS)[:, margin:-margin], -1, 0)
    return cv2.resize(total / (weight + 0.01), (camera.width, camera.height))
