"""A frame's range: matched with its neighbours, filled from planes, and checked against other frames' ranges."""

from collections.abc import Callable

import cv2
import numpy as np

from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera
from panopose.geometry.pose import invert, transform
from panopose.geometry.rays import normalised
from panopose.geometry.reframing import look_up
from panopose.stereo.filling import Filling, Superpixels
from panopose.stereo.neighbours import Viewpoints
from panopose.stereo.planes import Points, propose, through_tracked
from panopose.stereo.ranges import RangeMap
from panopose.stereo.refinement import Match, Refiner
from panopose.stereo.sphere import Sphere, sphere_of, turned
from panopose.stereo.sweep import Neighbour, Steps, Sweep
from panopose.tracking.result import Segment

NEARER = 1.6
"""The sweep ends at least this many times nearer than the nearest tracked points."""
AGREEMENT = 0.05
"""Two frames agree on a range that differs by less than this share."""
FILLED = 0.3
"""The confidence of a range that only a plane gives. A match with less is dropped."""
SUNK, SLOPE = 1.3, 0.04
"""On a drive, a point is under the road below so many camera heights and this share of its range."""
_RIM, _TRIED = 6, 6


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
        sphere, picture, others = self._sphere, picture_of(place), self.neighbours(place)
        grey = _grey(picture, sphere)
        if not others:
            return RangeMap(np.zeros_like(grey), np.zeros_like(grey))
        neighbours = [self._neighbour(place, grey, other, _grey(picture_of(other), sphere)) for other in others]
        swept = Sweep(grey, neighbours, self._steps(place, neighbours), self._half)
        match, planar = self._fit(place, picture, swept, Refiner(grey, neighbours, sphere))
        on_plane, confidence = match.allows(planar), match.confidence
        confidence = np.where(on_plane, np.maximum(confidence, FILLED), confidence * (confidence > FILLED))
        found = _range_map(np.where(on_plane, planar, match.inverse), confidence * _mask(picture))
        return found if sphere.camera.wraps else self._without_traffic(place, found, neighbours)

    def check(self, place: int, measured_of: Callable[[int], RangeMap]) -> RangeMap:
        """Keep what another frame confirms and no more of them see through, and average it with theirs."""
        own, sphere = measured_of(place), self._sphere
        inverse = _inverse(own)
        agreeing, against, closeness, shift = np.zeros((4, *inverse.shape), np.float32)
        for other in (witnesses := self.witnesses(place)):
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
        if len(witnesses) == 1:  # it was matched with this very frame
            confidence = np.minimum(confidence, FILLED)
        return _range_map(inverse * (1 + shift / (1 + closeness)), confidence)

    def _fit(self, place: int, picture: Picture, swept: Sweep, refiner: Refiner) -> tuple[Match, np.ndarray]:
        """The match and the planes' inverse range. They are found in turn, as each gives the other a start."""
        sphere, mask, segment = self._sphere, _mask(picture), self._segment
        T_camera_world = invert(segment.T_world_camera[self._row(place)])
        seen = np.concatenate([segment.observations.in_frame(one).track for one in (place, *self.neighbours(place))])
        tracked = Points.tracked(transform(T_camera_world, segment.points[np.unique(seen)]), sphere)
        tracked, down = tracked[mask.take(tracked.pixel)], T_camera_world[:3, 1].astype(np.float32)
        patches, known = Superpixels(picture.image * mask[..., None], sphere), through_tracked(tracked, down)

        for plane in known:
            swept.try_plane(plane)
        match = refiner.step(refiner.step(swept.enlarged(mask.shape), patches.is_bare).inverse, patches.is_bare)
        points = Points.matched(match, tracked, sphere)
        planes = propose(points, patches.edges, known, down)
        for plane in planes[len(known) :][:_TRIED]:
            swept.try_plane(plane)
        filling = Filling(planes, patches, points, swept, down)

        planar = filling.inverse(sphere.rays)
        match = refiner.step(np.where(match.allows(planar), planar, match.inverse), patches.is_bare)
        filling = Filling(filling.used, patches, Points.matched(match, tracked, sphere), swept, down)
        filling.drop_unheld(match, mask)
        return match, filling.inverse(sphere.rays)

    def _without_traffic(self, place: int, found: RangeMap, neighbours: list[Neighbour]) -> RangeMap:
        """A vehicle that drives along looks like a still one further off, but its wheels then lie under the road."""
        if (height := self._segment.camera_height) is None:
            return found
        farthest = max(neighbours, key=lambda one: one.baseline)
        ahead, down = normalised(farthest.origin @ farthest.R), self._segment.T_world_camera[self._row(place), 1, :3]
        below = found.range * turned(normalised(down - down @ ahead * ahead), self._sphere.rays)
        is_sunk = below > SUNK * height + SLOPE * found.range
        sunk = np.where(self._sphere.mean(is_sunk.astype(np.float32), _RIM) * is_sunk > 0.5, found.range, np.inf)
        sunk = -self._sphere.greatest(-np.minimum.accumulate(sunk[::-1])[::-1], _RIM)  # the nearest in the column below
        is_vehicle = is_sunk | (found.range > 0.7 * sunk) & (found.range < 2 * sunk)
        return _range_map(_inverse(found), found.confidence * ~is_vehicle)

    def _steps(self, place: int, neighbours: list[Neighbour]) -> Steps:
        """To nearer than the tracked points, or as near as the narrowest pair can match."""
        baselines = [one.baseline for one in neighbours]
        highest = max(NEARER / float(self._viewpoints.near[self._row(place)]), 0.6 / min(baselines))
        return Steps.up_to(highest, self._half.camera.pixel_angle / max(baselines))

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


def _mask(picture: Picture) -> np.ndarray:
    return np.ones(picture.image.shape[:2], bool) if picture.mask is None else picture.mask


def _inverse(measured: RangeMap) -> np.ndarray:
    return 1 / np.where(measured.range > 0, measured.range, np.nan)


def _range_map(inverse: np.ndarray, confidence: np.ndarray) -> RangeMap:
    known = (confidence > 0) & (inverse > 0)
    return RangeMap(np.divide(1, inverse, out=np.zeros_like(inverse), where=known), np.where(known, confidence, 0))
