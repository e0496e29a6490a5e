"""The ground under a path, and the camera's height above it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from panopose.geometry.rays import cross, dot, lengths, normalised
from panopose.tracking.result import Segment

_CAMERAS, _CROWD_DEG = (20, 40), 8
_START = 0.002, 0.008
"""Shares of the path at which there are cameras too, since a drone soon leaves the ground."""
TAKE_OFF = 1.5
"""A camera that climbs to so many times its first height has left the ground."""
CARRIED_METRES = 1, 3
"""The heights at which people carry cameras."""
EXACT_RANGE_ERROR = 0.015
"""Points that are less sure than this soon count for nothing in the ground's height."""
ROUGH_DEPTH, ROUGH_SHARE = 0.05, 0.45
"""The height is rough if that share of the ground's points lie so much lower than its plane."""
_USUAL_SHARE, _STEADY_SHARE = 1 / 3, 0.75
"""Of the cameras that are at one height: for it to count, and for them to be possibly carried."""
_HIGH = 3
"""A multiple of the first height. From there that height is not exact, and no carrier raises a camera so much."""
_TRIALS, _MIN_POINTS, _MAX_POINTS = 300, 15, 300
_THICKNESS, _AGREEMENT = 0.015, 0.15
"""As shares of the camera's height: of the ground, and of heights that count as the same."""
_UNDER_ERRORS = 5
"""A point is under a plane only if it is so by that many of its own errors."""
MIN_LOWEST, MIN_BETWEEN, MIN_HIGHEST = 0.75, 0.6, 0.22
"""Of the points at each depth, the share that a mirror must match. Many a highest one's image is too faint."""
_DEPTHS = np.arange(0.1, 0.51, 0.02)
"""At which a mirror is sought, as shares of the lowest points' depth."""
_QUERIES, _MIN_QUERIES = 80, 10


@dataclass(frozen=True)
class Surroundings:
    """The points around a path, as cameras spread along it see them, in the segment's world."""

    centres: np.ndarray
    """Of the cameras, from the first on, (n, 3)."""
    offsets: list[np.ndarray]
    """From each camera to the points that it sees."""
    range_errors: list[np.ndarray]
    """How far each offset's length may be off, as a share of it."""
    points: KDTree
    """Those points, each once."""

    @classmethod
    def of(cls, segment: Segment) -> Surroundings:
        centres = segment.T_world_camera[:, :3, 3]
        seeing = np.flatnonzero(np.isin(segment.frames, segment.observations.frame, kind="table"))
        rows = seeing if len(seeing) else np.arange(len(centres))
        walked = np.r_[0, np.cumsum(lengths(np.diff(centres[rows], axis=0)))]
        shares = np.r_[_START, np.linspace(0, 1, np.clip(len(rows) // 2, *_CAMERAS))]
        rows = rows[np.unique(np.searchsorted(walked, shares * walked[-1]))]
        tracks = [segment.observations.in_frame(frame).track for frame in segment.frames[rows]]
        offsets = [segment.points[one] - centre for one, centre in zip(tracks, centres[rows], strict=True)]
        points = KDTree(segment.points[np.unique(np.concatenate(tracks))], balanced_tree=False)
        errors = _range_errors(segment)
        return cls(centres[rows], offsets, [errors[one] for one in tracks], points)

    def pooled(self, count: int) -> np.ndarray:
        """At most so many of all the offsets."""
        offsets = np.concatenate(self.offsets)
        return offsets[np.random.default_rng(0).choice(len(offsets), min(count, len(offsets)), replace=False)]


def view_shares(offsets: np.ndarray) -> np.ndarray:
    """The solid angle that each point stands for, up to a factor. By count, a patterned bed outvotes a plain floor."""
    rays = normalised(offsets).astype(np.float32)
    return 1 / np.count_nonzero(rays @ rays.T > np.float32(np.cos(np.radians(_CROWD_DEG))), axis=1)


@dataclass(frozen=True)
class Ground:
    around: Surroundings
    feet: np.ndarray
    """From each of those cameras straight to its own plane, so that hills and stairs do no harm. NaN without one."""
    usual: np.ndarray
    """Which cameras are at the usual height."""

    @property
    def normal(self) -> np.ndarray:
        return normalised(np.median(normalised(self.feet[self.usual]), axis=0))

    @property
    def took_off(self) -> bool:
        """Whether the path climbs away from the ground that it started over. On stairs the ground climbs too."""
        rises, heights, first = -self._path @ self.normal, lengths(self.feet), self._first_height
        aloft = (rises > (TAKE_OFF - 1) * first) & ~(heights < first + rises / 2)
        return bool(aloft.mean() > 0.2 and np.isfinite(heights[aloft]).any())

    @property
    def is_rough(self) -> bool:
        """Whether the points scatter too much to vouch for the height. Those above it may be furniture."""
        planes = ((self.around.offsets[row], self.feet[row]) for row in np.flatnonzero(self.usual))
        depths = (offsets @ foot / (foot @ foot) - 1 for offsets, foot in planes)
        return bool(np.median([np.mean(one[one > -ROUGH_DEPTH] > ROUGH_DEPTH) for one in depths]) > ROUGH_SHARE)

    def height(self, take_off_metres: float | None) -> float | None:
        """The length that the user's camera height stands for. Its metres only tell a drone from a carried camera."""
        if take_off_metres and take_off_metres <= CARRIED_METRES[1] and self.took_off:
            height = self._height_after_climb(could_be_carried=take_off_metres >= CARRIED_METRES[0])
        else:
            height = self._usual_height if self.usual.mean() >= _USUAL_SHARE else None
        return None if height is None or self._is_reflection(height) else height

    def _height_after_climb(self, could_be_carried: bool) -> float | None:
        """A drone's first height, or the usual one of a camera that was lifted a little. None if it could be either."""
        first = self._first_height
        is_high = self._usual_height > _HIGH * first
        skimmed = lengths(self._path[np.abs(self._path @ self.normal) < _AGREEMENT * first]).max() > first
        is_drone = not could_be_carried or self.usual.mean() < _STEADY_SHARE or (skimmed and is_high)
        if is_drone:
            return first if np.nanmin(lengths(self.feet)) < _HIGH * first else None
        return None if is_high else self._usual_height

    def _is_reflection(self, height: float) -> bool:
        mirror = _mirror_depth(self.around, self.normal)
        return mirror is not None and mirror < (1 - _AGREEMENT) * height

    @property
    def _usual_height(self) -> float:
        return float(np.median(lengths(self.feet[self.usual])))

    @property
    def _path(self) -> np.ndarray:
        return self.around.centres - self.around.centres[0]

    @property
    def _first_height(self) -> float:
        """Above the first three planes that were found, or those of them that were seen from near."""
        rows = np.flatnonzero(np.isfinite(self.feet[:, 0]))[:3]
        heights = lengths(self.feet[rows])
        firsts = (heights + dot(self._path[rows], normalised(self.feet[rows]))).clip(min=0.01 * heights)
        return float(np.median(firsts[heights < 2 * heights.min()]))


def find_ground(around: Surroundings, down: np.ndarray, max_tilt_deg: float) -> Ground | None:
    """None unless a third of the cameras are at one height, or the path takes off."""
    rng, views = np.random.default_rng(0), zip(around.offsets, around.range_errors, strict=True)
    feet = np.array([_plane_below(*seen, down, max_tilt_deg, rng) for seen in views])
    heights = lengths(feet)
    if np.isnan(heights).all():
        return None
    ground = Ground(around, feet, np.abs(heights / np.nanquantile(heights, 0.5, method="higher") - 1) < _AGREEMENT)
    is_common = np.isfinite(heights).mean() >= _USUAL_SHARE
    return ground if ground.usual.mean() >= _USUAL_SHARE or (is_common and ground.took_off) else None


def _plane_below(
    offsets: np.ndarray, errors: np.ndarray, down: np.ndarray, max_tilt_deg: float, rng: np.random.Generator
) -> np.ndarray:
    """The foot of the perpendicular on the plane with the most points on it and the fewest under it, or NaN.

    All points choose the surface, lest a patterned bed win, and its exact points place it. In compressed video the
    tracks on a faint floor lag, and their points sink into it.
    """
    is_below, none = normalised(offsets) @ down > 0.15, np.full(3, np.nan)
    below = offsets[is_below]
    if len(below) < _MIN_POINTS:
        return none
    a, b, c = below[rng.integers(len(below), size=(3, _TRIALS))]
    normals = normalised(cross(b - a, c - a))
    level = (np.abs(normals @ down) > np.cos(np.radians(max_tilt_deg))) & (dot(normals, a) * (normals @ down) > 0)
    if not level.any():
        return none
    planes = normals[level] / dot(normals, a)[level, None]  # a plane holds the points p for which p · plane = 1
    step = 1 + len(below) // _MAX_POINTS
    voters, errors = below[::step], errors[is_below][::step]
    depths = planes @ voters.T - 1
    is_on, is_under = np.abs(depths) < _THICKNESS, depths > _AGREEMENT + _UNDER_ERRORS * errors
    votes = (is_on.astype(float) - is_under) * view_shares(voters)
    is_low = depths[votes.sum(axis=1).argmax()] > -_AGREEMENT
    plane = planes[(votes @ (is_low / (1 + (errors / EXACT_RANGE_ERROR) ** 4))).argmax()]
    for _ in range(2):
        if (on := np.abs(below @ plane - 1) < _THICKNESS).sum() < _MIN_POINTS:
            return none
        weights = 1 / lengths(below[on])  # far points are less sure
        plane = np.linalg.lstsq(below[on] * weights[:, None], weights)[0]
    return plane / (plane @ plane)


def _mirror_depth(around: Surroundings, down: np.ndarray) -> float | None:
    """How far below the cameras a level mirror may lie: all that is under it is the image of something over it.

    A polished floor shows the room again, and its lowest plane is then the ceiling's image.
    A room's floor mirrors its ceiling too, so the points above the lowest must match as well, and furniture does not.
    """
    depths = np.concatenate(around.offsets) @ down
    if len(depths) < _QUERIES or (bottom := np.quantile(depths, 0.98)) <= 0:
        return None
    lowest = depths > 0.9 * bottom
    shares = _matched(around, down, lowest, _DEPTHS * bottom)
    mirror = _DEPTHS[np.convolve(shares, [1, 2, 1], "same").argmax()] * bottom
    [between] = _matched(around, down, (depths > mirror + 0.1 * bottom) & ~lowest, np.array([mirror]))
    return float(mirror) if shares.max() > MIN_LOWEST and between > MIN_BETWEEN else None


def is_mirrored(around: Surroundings, down: np.ndarray) -> bool:
    """Whether the highest points have images too. Without that, the low ones may only be too sparse to disagree."""
    if (mirror := _mirror_depth(around, down)) is None:
        return False
    depths = np.concatenate(around.offsets) @ down
    highest = depths < 2 * mirror - 0.9 * np.quantile(depths, 0.98)
    return bool(_matched(around, down, highest, np.array([mirror]))[0] > MIN_HIGHEST)


def _matched(around: Surroundings, down: np.ndarray, chosen: np.ndarray, mirrors: np.ndarray) -> np.ndarray:
    """For each mirror, the share of the `chosen` offsets whose image is as near to a point as their neighbours are."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(chosen))[:_QUERIES]
    offsets = np.concatenate(around.offsets)[rows]
    points = offsets + np.repeat(around.centres, [len(one) for one in around.offsets], axis=0)[rows]
    images = points - 2 * (offsets @ down - mirrors[:, None])[..., None] * down
    is_matched = around.points.query(images, eps=0.2)[0] < around.points.query(points, [4])[0][:, 0]
    return np.asarray(is_matched.sum(axis=1) / max(len(rows), _MIN_QUERIES))


def _range_errors(segment: Segment) -> np.ndarray:
    """Each point's reprojection error over its parallax. More frames do not lessen it, since a track drifts."""
    sums = np.zeros((len(segment.points), 5))
    for frame, T in zip(segment.frames, segment.T_world_camera, strict=True):
        seen = segment.observations.in_frame(frame)
        rays = normalised(segment.points[seen.track] - T[:3, 3])
        misses = rays - seen.ray @ T[:3, :3].T
        sums[seen.track] += np.column_stack([np.ones(len(seen)), dot(misses, misses), rays])
    counts, squares = sums[:, 0].clip(min=1), sums[:, 1]
    freedom, mean_rays = (2 * counts - 3).clip(min=1), sums[:, 2:] / counts[:, None]
    usual = np.median(squares / freedom) if len(squares) else 0  # a short track may fit by luck
    return np.sqrt((squares + 2 * usual) / (freedom + 2) / (1 - dot(mean_rays, mean_rays)).clip(min=1e-9))
