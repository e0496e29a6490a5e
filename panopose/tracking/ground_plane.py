"""The ground under a path, and the camera's height above it."""

from dataclasses import dataclass

import numpy as np

from panopose.geometry.rays import cross, dot, lengths, normalised
from panopose.tracking.reflections import mirror_depth
from panopose.tracking.surroundings import Surroundings, view_shares

MAX_TILT_DEG = 30
"""How far the ground may lie from level."""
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
        mirror = mirror_depth(self.around, self.normal)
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


def find_ground(around: Surroundings, down: np.ndarray) -> Ground | None:
    """None unless a third of the cameras are at one height, or the path takes off."""
    rng = np.random.default_rng(0)
    feet = np.array([_plane_below(*seen, down, rng) for seen in zip(around.offsets, around.range_errors, strict=True)])
    heights = lengths(feet)
    if np.isnan(heights).all():
        return None
    ground = Ground(around, feet, np.abs(heights / np.nanquantile(heights, 0.5, method="higher") - 1) < _AGREEMENT)
    is_common = np.isfinite(heights).mean() >= _USUAL_SHARE
    return ground if ground.usual.mean() >= _USUAL_SHARE or (is_common and ground.took_off) else None


def _plane_below(offsets: np.ndarray, errors: np.ndarray, down: np.ndarray, rng: np.random.Generator) -> np.ndarray:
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
    level = (np.abs(normals @ down) > np.cos(np.radians(MAX_TILT_DEG))) & (dot(normals, a) * (normals @ down) > 0)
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
