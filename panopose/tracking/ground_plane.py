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
_USUAL_SHARE = 1 / 3
_TRIALS, _MIN_POINTS, _MAX_POINTS = 300, 15, 300
_THICKNESS, _AGREEMENT = 0.015, 0.15
"""As shares of the camera's height: of the ground, and of heights that count as the same."""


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

    def height(self, metres: float | None) -> float | None:
        """The length that the user's camera height stands for: the usual height, or the first before a take-off."""
        usual, share = float(np.median(lengths(self.feet[self.usual]))), self.usual.mean()
        height = usual if share >= _USUAL_SHARE else None
        if metres and metres <= CARRIED_METRES[1] and self.took_off:
            first = self._first_height
            skimmed = lengths(self._path[np.abs(self._path @ self.normal) < _AGREEMENT * first]).max() > first
            if share < 0.75 or metres < CARRIED_METRES[0] or (skimmed and usual > 3 * first):
                height = first if np.nanmin(lengths(self.feet)) < 3 * first else None  # from higher up it is not exact
            elif usual > 3 * first:  # a drone that cruises, or a camera that was picked up from the floor
                height = None
        mirror = mirror_depth(self.around, self.normal)
        return None if height and mirror and mirror < (1 - _AGREEMENT) * height else height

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
    feet = np.array([_plane_below(offsets, down, rng) for offsets in around.offsets])
    heights = lengths(feet)
    if np.isnan(heights).all():
        return None
    ground = Ground(around, feet, np.abs(heights / np.nanquantile(heights, 0.5, method="higher") - 1) < _AGREEMENT)
    is_common = np.isfinite(heights).mean() >= _USUAL_SHARE
    return ground if ground.usual.mean() >= _USUAL_SHARE or (is_common and ground.took_off) else None


def _plane_below(offsets: np.ndarray, down: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The foot of the perpendicular on the plane with the most points on it and the fewest under it, or NaN."""
    below, none = offsets[normalised(offsets) @ down > 0.15], np.full(3, np.nan)
    if len(below) < _MIN_POINTS:
        return none
    a, b, c = below[rng.integers(len(below), size=(3, _TRIALS))]
    normals = normalised(cross(b - a, c - a))
    level = (np.abs(normals @ down) > np.cos(np.radians(MAX_TILT_DEG))) & (dot(normals, a) * (normals @ down) > 0)
    if not level.any():
        return none
    planes = normals[level] / dot(normals, a)[level, None]  # a plane holds the points p for which p · plane = 1
    voters = below[:: 1 + len(below) // _MAX_POINTS]
    depths, votes = planes @ voters.T - 1, view_shares(voters)
    plane = planes[((np.abs(depths) < _THICKNESS) @ votes - (depths > 0.15) @ votes).argmax()]
    for _ in range(2):
        if (on := np.abs(below @ plane - 1) < _THICKNESS).sum() < _MIN_POINTS:
            return none
        weights = 1 / lengths(below[on])  # far points are less sure
        plane = np.linalg.lstsq(below[on] * weights[:, None], weights)[0]
    return plane / (plane @ plane)
