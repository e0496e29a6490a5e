"""Finds where two large bodies of tracks move apart, so that either may be the world.

From inside a car, the car stands and the street moves. Beside a passing train, the street stands and the train moves,
just as a river's bank does beside a boat. Passers-by are small, the ego body lies below the camera, and clouds above.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, starmap

import numpy as np

from panopose.geometry.rays import cross, dot, lengths, median, normalised
from panopose.geometry.two_view import fit_two_view, lowest
from panopose.tracking.features.front_end import FeatureTracks
from panopose.tracking.features.patches import areas
from panopose.tracking.observations import Observations
from panopose.tracking.result import Segment

_EGO = np.sin(np.radians(30))
"""Further below the horizon, a second body is taken for the ego body."""
_SKY = -np.sin(np.radians(25))
"""A body that lies mostly higher is taken for clouds."""
_APART_PIXELS, _FIT_PIXELS, _STILL_PIXELS = 3, 1, 0.5
_MIN_AREA, _WINDOW_AREA, _LARGE_AREA = 7, 10, 20
"""In the unit of `areas`, of which a sphere has 130. A passer-by has less than a car's window."""
_ONE_SIDED = 0.55
"""The length of a body's mean heading is 0 if it lies all around the camera, and 0.64 if it fills half of the view."""
_SECOND_SHARE = 0.5
"""A second body's least share of what shows the camera's travel."""
_STILL_STEPS, _STILL_SHARE = 4, 0.08
"""In so many steps between keyframes, what keeps its place has less than this share of the parallax of one."""
_MIN_SIGNS, _MEASURED_RAYS = 2, 200


def torn_frames(segment: Segment, tracks: FeatureTracks) -> tuple[int, ...]:
    """The frames of a levelled segment whose poses may follow the wrong body."""
    places, signs = np.flatnonzero(np.isin(segment.frames, tracks.cache.frames)), list[range]()
    flow = partial(_Flow, segment, tracks)
    for k, (a, b) in enumerate(pairwise(places.tolist())):
        step = flow(a, b)
        travel = step.body(step.shows_travel)
        pieces = () if travel.area > _LARGE_AREA else starmap(flow, _pieces(a, b))
        others = (one.second_body(travel) for one in (step, *pieces))
        # Where a walk pauses, the scene is known, and one side of the view does not outweigh it.
        is_known = travel.is_around or (segment.moves and travel.area < _MIN_AREA)
        least = np.inf if is_known else _LARGE_AREA if segment.moves else _WINDOW_AREA
        found = sum(body.is_around or body.area > least for body in others)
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

    def __init__(self, segment: Segment, tracks: FeatureTracks, first: int, second: int) -> None:
        camera, ends = tracks.camera, segment.frames[[first, second]]
        both = (kind.in_frame(frame) for frame in ends for kind in (tracks.observations, tracks.on_ego_body))
        _, rays_a, rays_b = Observations.joined(both).shared(*ends)
        T_a, T_b = segment.T_world_camera[[first, second]]
        self._camera, self._first, self._second = camera, rays_a @ T_a[:3, :3].T, rays_b @ T_b[:3, :3].T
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

    def second_body(self, travel: _Body) -> _Body:
        """The tracks that the poses do not explain, if they are many and most of them move as one."""
        others = np.flatnonzero((self._errors > _APART_PIXELS) & (self._first[:, 1] < _EGO))
        least = max(_MIN_AREA, _SECOND_SHARE * travel.area)
        if len(others) < least or self.body(others).area < least:
            return _Body()
        fit = fit_two_view(self._first[others], self._second[others], _FIT_PIXELS * self._camera.pixel_angle, 0.5)
        body = self.body(others[fit.inliers]) if fit else _Body()
        return body if body.area >= least and not body.is_overhead else _Body()

    def keeps_its_place(self, step: _Flow) -> bool:
        """Whether a large body does, which the poses put at infinity. A pinhole camera must see it on the road."""
        still = self._parallax < max(_STILL_PIXELS, _STILL_SHARE * median(step._parallax[step.shows_travel]))
        if not self._camera.wraps:
            return bool(self.body(still).area > _LARGE_AREA and still[lowest(self._first)].mean() > 0.5)
        return self.body(still & (self._first[:, 1] < _EGO)).area > _MIN_AREA
