"""From synchronised keyframes to the poses of all frames, and the points."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, starmap

import numpy as np

from panopose.geometry.camera import Camera
from panopose.geometry.pose import invert, transform
from panopose.geometry.rays import cross, dot, lengths, median, normalised
from panopose.geometry.two_view import fit_two_view, lowest
from panopose.tracking.features.front_end import Followed
from panopose.tracking.features.patches import areas
from panopose.tracking.mapping.bundle import MIN_POINTS, Adjusted, adjust, reprojection_errors, resect
from panopose.tracking.mapping.keyframe_graph import KeyframeGraph, Layout
from panopose.tracking.observations import Observations
from panopose.tracking.result import Segment, Status

# JOINED: From synchronised keyframes to the poses of all frames, and the points.


MAX_ERROR_PIXELS = 2
"""Of an inlier."""
MAX_RANGE_ERROR = 0.05
"""Of a point that is given out, as a share of its range."""


@dataclass(frozen=True)
class Quality:
    status: Status
    inliers: int
    error_deg: float


def map_segment(
    graph: KeyframeGraph, layout: Layout, camera: Camera, left_out: set[int]
) -> tuple[Segment, list[Quality]]:
    """The first camera is the world. Frames `left_out` get no pose, except that two keyframes must."""
    if len(set(layout.keyframes) - left_out) < 2:
        left_out = left_out - set(layout.keyframes)
    adjusted = _adjusted_keyframes(graph.observations, layout, camera)
    is_point = np.isfinite(adjusted.deviation) & (adjusted.range_error < MAX_RANGE_ERROR) & layout.moves
    point_rows, limit = np.cumsum(is_point) - 1, MAX_ERROR_PIXELS * camera.pixel_angle
    frames, poses, qualities, observations = [], [], [], []
    for frame, place in _frames_with_their_keyframes(graph, layout):
        if frame in left_out:
            continue
        seen, rows = _sound_tracks(graph.observations.in_frame(frame), adjusted)
        T, is_key = adjusted.T_world_camera[place], frame == layout.keyframes[place]
        if not is_key and len(seen) >= MIN_POINTS:
            reach = layout.ranges[place] * (1 if layout.moves else 1e-9)
            T = resect(T[:3, 3], seen.ray.astype(float), adjusted.landmarks[rows], adjusted.deviation[rows], reach)
        errors = reprojection_errors(T, seen.ray, adjusted.landmarks[rows])
        inliers = errors < limit
        if not is_key and inliers.sum() < max(MIN_POINTS, len(seen) / 2):
            continue
        frames.append(frame)
        poses.append(T)
        qualities.append(_quality(errors[inliers], is_key, frame in graph.predicted_frames))
        inliers &= is_point[rows]
        observations.append(Observations.of(frame, point_rows[rows[inliers]], seen.ray[inliers]))
    T_first_world = invert(poses[0])
    segment = Segment(
        frames=np.array(frames),
        T_world_camera=T_first_world @ np.stack(poses),
        points=transform(T_first_world, adjusted.landmarks[is_point].positions),
        colours=graph.colours[adjusted.tracks[is_point]],
        observations=Observations.joined(observations),
        loops=tuple(loop for loop in sorted(graph.loops) if loop[0] in layout.keyframes),
        guessed_scale=layout.guessed_scale,
    )
    return segment, qualities


def _adjusted_keyframes(observations: Observations, layout: Layout, camera: Camera) -> Adjusted:
    seen = observations[np.isin(observations.frame, layout.keyframes)]
    seen = seen[np.bincount(seen.track)[seen.track] > 1]
    by_place = Observations(np.searchsorted(layout.keyframes, seen.frame), seen.track, seen.ray)
    return adjust(layout.T_world_camera, by_place, layout.priors, float(np.median(layout.ranges)), camera.pixel_angle)


def _frames_with_their_keyframes(graph: KeyframeGraph, layout: Layout) -> list[tuple[int, int]]:
    """Each keyframe, and the frames from it to the next one of any part, with its place in the layout."""
    following = dict(zip(graph.keyframes, [*graph.keyframes[1:], graph.keyframes[-1] + 1], strict=True))
    return [(frame, place) for place, key in enumerate(layout.keyframes) for frame in range(key, following[key])]


def _sound_tracks(seen: Observations, adjusted: Adjusted) -> tuple[Observations, np.ndarray]:
    """The observations whose tracks are inliers, and their rows in `adjusted`."""
    rows = np.searchsorted(adjusted.tracks, seen.track)
    sound = rows < len(adjusted.tracks)
    sound[sound] = (adjusted.tracks[rows[sound]] == seen.track[sound]) & np.isfinite(adjusted.deviation[rows[sound]])
    return seen[sound], rows[sound]


def _quality(errors: np.ndarray, is_key: bool, is_predicted: bool) -> Quality:
    status = Status.KEYFRAME if is_key else Status.RESECTED
    return Quality(
        Status.NETWORK if is_predicted and len(errors) < MIN_POINTS else status,
        len(errors),
        float(np.degrees(np.median(errors))) if len(errors) else np.nan,
    )


# JOINED: Finds where two large bodies of tracks move apart, so that either may be the world.
# JOINED: From inside a car, the car stands and the street moves. Beside a passing train, the street stands and the train moves,
# JOINED: just as a river's bank does beside a boat. Passers-by are small, a rig lies below the camera, and clouds above.


_RIG = np.sin(np.radians(30))
"""Further below the horizon, a second body is taken for the rig."""
_SKY = -np.sin(np.radians(25))
"""A body that lies mostly higher is taken for clouds."""
_APART_PIXELS, _FIT_PIXELS, _STILL_PIXELS = 3, 1, 0.5
_MIN_AREA, _WINDOW_AREA, _LARGE_AREA = 7, 10, 20
"""In the unit of `areas`, of which a sphere has 130. A passer-by has less than a car's window."""
_ONE_SIDED = 0.55
"""The length of a body's mean heading is 0 if it lies all around the camera, and 0.64 if it fills half of the view."""
_RIVAL_SHARE = 0.5
"""Of what shows the camera's travel."""
_STILL_STEPS, _STILL_SHARE = 4, 0.08
"""In so many steps between keyframes, what keeps its place has less than this share of the parallax of one."""
_MIN_SIGNS, _MEASURED_RAYS = 2, 200


def torn_frames(segment: Segment, followed: Followed, camera: Camera) -> tuple[int, ...]:
    """The frames of a levelled segment whose poses may follow the wrong body."""
    places, signs = np.flatnonzero(np.isin(segment.frames, followed.album.frames)), list[range]()
    flow = partial(_Flow, segment, followed, camera)
    for k, (a, b) in enumerate(pairwise(places.tolist())):
        step = flow(a, b)
        travel = step.body(step.shows_travel)
        pieces = () if travel.area > _LARGE_AREA else starmap(flow, _pieces(a, b))
        rivals = (one.rival(travel) for one in (step, *pieces))
        # Where a walk pauses, the scene is known, and one side of the view does not outweigh it.
        is_known = travel.is_around or (segment.moves and travel.area < _MIN_AREA)
        least = np.inf if is_known else _LARGE_AREA if segment.moves else _WINDOW_AREA
        found = sum(rival.is_around or rival.area > least for rival in rivals)
        if travel.area > _MIN_AREA and not travel.is_around:
            start = min(k, max(len(places) - 1 - _STILL_STEPS, 0))
            found += flow(*places[start : start + _STILL_STEPS + 1][[0, -1]]).keeps_its_place(step)
        signs += [range(a, b + 1)] * found
    return tuple(segment.frames[sorted(set().union(*signs))].tolist()) if len(signs) >= _MIN_SIGNS else ()


def _pieces(first: int, last: int) -> Iterator[tuple[int, int]]:
    """Ever smaller ones, since the tracks of a fast body end soon."""
    gap = last - first
    while gap > 1:
        gap = max(gap // 3, 1)
        yield from pairwise(range(first, last + 1, gap))


@dataclass(frozen=True)
class _Body:
    area: float = 0
    is_around: bool = False
    is_overhead: bool = False


class _Flow:
    """The tracks that two frames share, as rays in the world's axes. Errors and parallax are in pixels."""

    def __init__(self, segment: Segment, followed: Followed, camera: Camera, first: int, second: int) -> None:
        a, b = map(followed.all_in_frame, segment.frames[[first, second]])
        _, in_a, in_b = np.intersect1d(a.track, b.track, assume_unique=True, return_indices=True)
        T_a, T_b = segment.T_world_camera[[first, second]]
        self._camera, self._first, self._second = camera, a.ray[in_a] @ T_a[:3, :3].T, b.ray[in_b] @ T_b[:3, :3].T
        self._parallax = self._errors = lengths(self._first - self._second) / camera.pixel_angle
        if segment.moves:
            across = normalised(cross(T_b[:3, 3] - T_a[:3, 3], self._first))
            is_ahead = dot(self._second, cross(across, self._first)) > 0
            self._errors = np.where(is_ahead, np.abs(dot(self._second, across)) / camera.pixel_angle, self._parallax)
        self.shows_travel = (self._errors < _FIT_PIXELS) & (self._parallax > _APART_PIXELS)

    def body(self, chosen: np.ndarray) -> _Body:
        rays = self._first[chosen]
        rays = rays[:: 1 + len(rays) // _MEASURED_RAYS]
        area = areas(rays, self._camera)
        heading = lengths(area @ normalised(rays * [1, 0, 1]))
        is_overhead = area @ (rays[:, 1] < _SKY) > area.sum() / 2
        return _Body(
            area.sum(), area.sum() > _MIN_AREA and heading < _ONE_SIDED * area.sum() and not is_overhead, is_overhead
        )

    def rival(self, travel: _Body) -> _Body:
        """The tracks that the poses do not explain, if they are many and most of them move as one."""
        others = np.flatnonzero((self._errors > _APART_PIXELS) & (self._first[:, 1] < _RIG))
        least = max(_MIN_AREA, _RIVAL_SHARE * travel.area)
        if len(others) < least or self.body(others).area < least:
            return _Body()
        fit = fit_two_view(self._first[others], self._second[others], _FIT_PIXELS * self._camera.pixel_angle)
        rival = self.body(others[fit.inliers]) if fit and fit.inliers.mean() > 0.5 else _Body()
        return rival if rival.area >= least and not rival.is_overhead else _Body()

    def keeps_its_place(self, step: _Flow) -> bool:
        """Whether a large body does, which the poses put at infinity. A pinhole camera must see it on the road."""
        still = self._parallax < max(_STILL_PIXELS, _STILL_SHARE * median(step._parallax[step.shows_travel]))
        if not self._camera.wraps:
            return bool(self.body(still).area > _LARGE_AREA and still[lowest(self._first)].mean() > 0.5)
        return self.body(still & (self._first[:, 1] < _RIG)).area > _MIN_AREA
