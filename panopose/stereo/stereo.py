"""A frame's range: matched with its neighbours, filled from planes, and checked against other frames' ranges."""

from collections.abc import Callable

import cv2
import numpy as np

from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera
from panopose.geometry.pose import invert, transform
from panopose.geometry.reframing import look_up
from panopose.stereo.filling import fill
from panopose.stereo.neighbours import Viewpoints
from panopose.stereo.ranges import RangeMap
from panopose.stereo.sphere import Sphere, sphere_of, turned
from panopose.stereo.sweep import Neighbour, Refiner, Steps, Sweep
from panopose.tracking.result import Segment

NEARER = 1.6
"""The sweep starts this many times nearer than the nearest tracked points."""
AGREEMENT = 0.05
"""Two frames agree on a range that differs by less than this share."""
_RIM = 6


class Stereo:
    """For the frames of one segment. It keeps nothing of a frame, and its methods may run in several threads."""

    def __init__(self, segment: Segment, camera: Camera) -> None:
        self._segment, self._viewpoints = segment, Viewpoints(segment)
        self._sphere, self._half = sphere_of(camera), sphere_of(camera.resized(camera.width // 2))

    def neighbours(self, place: int) -> list[int]:
        """The frames whose pictures `measure` reads. There are none if the camera only turns."""
        return self._segment.frames[self._viewpoints.neighbours(self._row(place))].tolist()

    def witnesses(self, place: int) -> list[int]:
        """The frames whose measured ranges `check` reads."""
        return self._segment.frames[self._viewpoints.witnesses(self._row(place))].tolist()

    def measure(self, place: int, picture_of: Callable[[int], Picture]) -> RangeMap:
        grey = _grey(picture := picture_of(place), self._sphere)
        if not (others := self.neighbours(place)):
            return RangeMap(np.zeros_like(grey), np.zeros_like(grey))
        neighbours = [self._neighbour(place, grey, other, _grey(picture_of(other), self._sphere)) for other in others]
        baselines = [float(np.linalg.norm(one.origin)) for one in neighbours]
        highest = max(float(NEARER / self._viewpoints.near[self._row(place)]), 0.6 / min(baselines))
        T_world_camera, segment = self._segment.T_world_camera[self._row(place)], self._segment
        down = T_world_camera[1, :3].astype(np.float32)
        tracks = np.unique(np.concatenate([segment.observations.in_frame(one).track for one in (place, *others)]))
        tracked = transform(invert(T_world_camera), segment.points[tracks])
        steps = Steps.up_to(highest, self._half.camera.pixel_angle / max(baselines))
        swept, refiner = Sweep(grey, neighbours, steps, self._half), Refiner(grey, neighbours, self._sphere)
        match, filled = fill(picture, swept, refiner, tracked, down, self._sphere)
        confidence = match.confidence
        on_plane = (filled.inverse > 0) & ~match.contradicts(filled.inverse)
        confidence = np.where(on_plane, np.maximum(confidence, 0.3), confidence * (confidence > 0.3))
        return _range_map(
            np.where(on_plane, filled.inverse, match.inverse),
            confidence if picture.mask is None else confidence * picture.mask,
        )

    def check(
        self, place: int, picture_of: Callable[[int], Picture], measured_of: Callable[[int], RangeMap]
    ) -> RangeMap:
        """Keep what other frames confirm, and average it with theirs."""
        own, sphere = measured_of(place), self._sphere
        inverse = _inverse(own)
        agreeing, against, closeness, shift = np.zeros((4, *inverse.shape), np.float32)
        for other in self.witnesses(place):
            T = self._relative(other, place)
            rays, origin = turned(T[:3, :3], sphere.rays), T[:3, 3].copy()
            theirs = sphere.look(sphere.mapped(_inverse(measured_of(other))), rays, origin, inverse)
            stretch = np.sqrt(1 + inverse * (2 * turned(origin, rays) + inverse * np.float32(origin @ origin)))
            excess = np.nan_to_num(theirs * stretch / inverse - 1, nan=1)
            weight = np.maximum(1 - np.square(excess / AGREEMENT), 0)
            agreeing += weight > 0
            against += excess < -2 * AGREEMENT
            closeness += weight
            shift += weight * excess
        confidence = own.confidence * np.minimum(closeness / 2, 1) * ((agreeing > 0) & (agreeing >= against))
        return _range_map(inverse * (1 + shift / (1 + closeness)), confidence)

    def _row(self, place: int) -> int:
        return int(np.searchsorted(self._segment.frames, place))

    def _relative(self, other: int, place: int) -> np.ndarray:
        T_world_camera = self._segment.T_world_camera
        return invert(T_world_camera[self._row(other)]) @ T_world_camera[self._row(place)]

    def _neighbour(self, place: int, grey: np.ndarray, other: int, theirs: np.ndarray) -> Neighbour:
        """The points that both see tell how the exposure changed."""
        _, *rays = self._segment.observations.shared(place, other)
        a, b = (
            look_up(one, self._sphere.camera.project(ray)[0]) for one, ray in zip((grey, theirs), rays, strict=True)
        )
        both = np.isfinite(a + b)
        gain = (a[both].sum() + 255) / (b[both].sum() + 255)
        T = self._relative(other, place)
        return Neighbour(theirs * np.float32(gain), T[:3, :3], T[:3, 3].copy())


def _grey(picture: Picture, sphere: Sphere) -> np.ndarray:
    """NaN under the mask, but for a rim that is smeared from outside, so that windows can reach up to it."""
    grey = cv2.cvtColor(picture.image.astype(np.float32), cv2.COLOR_RGB2GRAY)
    if picture.mask is None or picture.mask.all():
        return grey
    shown = sphere.mean(picture.mask.astype(np.float32), _RIM)
    return np.where(picture.mask, grey, sphere.mean(grey * picture.mask, _RIM) / np.where(shown > 0, shown, np.nan))


def _inverse(measured: RangeMap) -> np.ndarray:
    return 1 / np.where(measured.range > 0, measured.range, np.nan)


def _range_map(inverse: np.ndarray, confidence: np.ndarray) -> RangeMap:
    known = (confidence > 0) & (inverse > 0)
    return RangeMap(np.divide(1, inverse, out=np.zeros_like(inverse), where=known), np.where(known, confidence, 0))
