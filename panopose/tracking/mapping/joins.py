"""Checks a pair that spans a hard step against the points on either side of it.

Doors, pictures and floors repeat, so two rooms can give many matches that agree on a pose. What tells is the rest of
the view: under the right pose and scale, the points that each side has placed show in the other side's frame.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from enum import Enum, auto
from functools import lru_cache

import numpy as np

from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera
from panopose.geometry.pose import invert
from panopose.geometry.rays import dot, lengths, normalised
from panopose.geometry.reframing import look_up
from panopose.tracking.features.patches import Patches, areas, usable_pixels
from panopose.tracking.mapping.pairs import Pair, baseline_ratio
from panopose.tracking.observations import Observations
from panopose.tracking.options import TrackerOptions
from panopose.tracking.views import View

WIDTH = 512
"""Patches are compared at this width, which forgives blur and a pose from few matches."""
_WIDE_AREA, _WIDE_SHARE = 44, 0.65
"""In a shaken frame few points show, but some do nearly everywhere. Twin rooms with one floor reach 36 and 0.62."""
_MAX_PARALLAX_DEG, _MAX_ZOOM = 30, 1.8
"""Beyond these a patch looks too different, or is hidden, and says nothing."""
_MIN_CORRELATION, _MAX_OFFSET_PIXELS = 0.8, 1.5
_POINTS = 600


class Evidence(Enum):
    CONFIRMS = auto()
    CONTRADICTS = auto()
    LACKS = auto()


class JoinCheck:
    def __init__(self, keyframe: Callable[[int], Picture], camera: Camera, options: TrackerOptions) -> None:
        self._keyframe, self._camera = keyframe, camera.resized(min(camera.width, WIDTH))
        self._seen, self._options = lru_cache(maxsize=12)(self._reduced), options

    def weigh(self, pair: Pair, others: Iterable[Pair], observations: Observations) -> Evidence:
        """`others` are the pairs that share a frame with it."""
        confirmed, is_contradicted, others = 0.0, False, [other for other in others if other is not pair]
        T, least_area, least_share = pair.T_first_second, self._options.min_join_area, self._options.min_join_share
        for frame, target, T_target_frame in (pair.first, pair.second, invert(T)), (pair.second, pair.first, T):
            seen = observations.in_frame(frame)
            inverse_ranges = _inverse_ranges(pair, others, frame, seen.track)
            rows = np.random.default_rng(0).permutation(np.flatnonzero(np.isfinite(inverse_ranges)))[:_POINTS]
            rays, is_inlier = seen.ray[rows], np.isin(seen.track[rows], pair.tracks)
            if areas(rays[is_inlier], self._camera).sum() > _WIDE_AREA:
                return Evidence.CONFIRMS
            should_show, shows = self._sought(frame, target, T_target_frame, rays, inverse_ranges[rows])
            tested = is_inlier | should_show
            area = areas(rays[tested], self._camera)
            found = area @ (is_inlier | shows)[tested]
            if areas(rays[is_inlier | shows], self._camera).sum() > max(_WIDE_AREA, _WIDE_SHARE * area.sum()):
                return Evidence.CONFIRMS
            is_contradicted |= area.sum() >= least_area and found < least_share * area.sum()
            confirmed = max(confirmed, found)
        if is_contradicted:
            return Evidence.CONTRADICTS
        return Evidence.CONFIRMS if confirmed >= least_area else Evidence.LACKS

    def _sought(
        self, frame: int, target: int, T_target_frame: np.ndarray, rays: np.ndarray, inverse_ranges: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which points should show in `target`, and which do."""
        camera, R, (grey, usable) = self._camera, T_target_frame[:3, :3], self._seen(target)
        turned = rays @ R.T
        moved = turned + inverse_ranges[:, None] * T_target_frame[:3, 3]
        zoom, expected = 1 / lengths(moved), normalised(moved)
        pixels, in_view = camera.project(expected)
        should_show = in_view & look_up(usable, pixels) & (np.abs(np.log(zoom)) < np.log(_MAX_ZOOM))
        should_show &= dot(turned, expected) > np.cos(np.radians(_MAX_PARALLAX_DEG))
        patches = Patches.cut(self._seen(frame)[0], rays[should_show], camera)
        patches = replace(patches, axes=patches.axes * zoom[should_show, None, None].astype(np.float32))
        patches, correlation = patches.aligned(grey, expected[should_show], R, camera)
        is_close = lengths(patches.rays - expected[should_show]) < _MAX_OFFSET_PIXELS * camera.pixel_angle
        shows = should_show.copy()
        shows[should_show] = is_close & (correlation > _MIN_CORRELATION)
        return should_show, shows

    def _reduced(self, frame: int) -> tuple[np.ndarray, np.ndarray]:
        picture = self._keyframe(frame).resized(self._camera)
        return View.of(picture).grey, usable_pixels(self._camera, picture.mask)


def _inverse_ranges(pair: Pair, others: list[Pair], frame: int, tracks: np.ndarray) -> np.ndarray:
    """Of a frame's tracks, in the pair's baselines. NaN where no pair places one."""
    if not pair.moves:
        return np.zeros(len(tracks))
    inverse_ranges = np.full(len(tracks), np.nan)
    for other in (*others, pair):
        if frame in (other.first, other.second) and (ratio := baseline_ratio(pair, frame, other, frame)):
            inverse_ranges[np.searchsorted(tracks, other.tracks)] = np.exp(-other.log_ranges_from(frame) - ratio[0])
    return inverse_ranges
