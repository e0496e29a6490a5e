"""The pose between two views that are far apart, and the odds that it is right."""

from dataclasses import dataclass

import numpy as np

from panopose.geometry.pose import invert
from panopose.geometry.rays import lengths
from panopose.geometry.reframing import look_up
from panopose.geometry.two_view import inverse_ranges
from panopose.site.pairs.evidence import odds_of, overlap_of
from panopose.site.pairs.fitting import Prior, are_alike, fitted, likely_poses, matches_of
from panopose.site.pairs.seeking import Sought, seek
from panopose.site.views import MAPS, View, crowding

SURE, HOPELESS = 4.0, -4.0
"""Log odds."""
_TRIED, _LEAST_PROMISE, _BEHIND = 3, -2.5, 3.0
_PROBES, _ROUNDS = 300, 3
_CLOSING_IN = np.radians([0.5, 0.4, 0.3, 0.2, 0.15])
_MIN_FOUND = 8
_FLOOR_DEPTHS, _FLOOR_THICKNESS, _ONE_HEIGHT, _MIN_PARALLAX = (0.72, 1.6), 0.025, 0.03, np.radians(5)
"""A bed lies higher than these depths, unless the length is far off."""

Shared = list[tuple[np.ndarray, np.ndarray]]
"""For each of two views: the rows of its corners that show in the other beyond doubt, and their rays there."""


@dataclass(frozen=True)
class Rebuilt:
    T_first_second: np.ndarray
    """Between the level views, in the network's unit."""
    odds: float


def relate(first: View, second: View, expected: np.ndarray | None = None) -> list[Rebuilt]:
    """The poses that are not hopeless. If one is `expected`, to within a fifth of its length, only those near it."""
    poses = likely_poses(matches_of(first, second), Prior.of(first, second), expected)
    promises = np.array([overlap_of(first, second, T).promise(support) for support, T in poses[: 4 * _TRIED]])
    found = list[Rebuilt]()
    for row in np.argsort(-promises)[: _TRIED if expected is None else 1]:
        if promises[row] < max(_LEAST_PROMISE, promises.max() - _BEHIND) or any(one.odds > SURE for one in found):
            break
        if not any(are_alike(one.T_first_second, poses[row][1], 0.5) for one in found):
            found.append(_rebuilt(first, second, poses[row][1]))
    return [one for one in found if one.odds > HOPELESS]


def shared_corners(first: View, second: View, T_first_second: np.ndarray) -> Shared:
    found = []
    for sought in _sought(first, second, T_first_second, 1, None):
        is_sure = (sought.correlation > 0.85) & (sought.offset < 1) & (sought.lead > 0.03)
        found.append((sought.rows[is_sure], sought.rays[is_sure]))
    return found


def floor_depth(first: View, second: View, T_first_second: np.ndarray, shared: Shared) -> float | None:
    """How far below both cameras the floor lies under this pose, if it shows. It is 1 if the length is right."""
    found = []
    for view, T, (rows, rays) in zip((first, second), (T_first_second, invert(T_first_second)), shared, strict=True):
        corners = view.corners[rows]
        on_floor = (corners.normals[:, 1] > 0.5) & (lengths(corners.rays - rays @ T[:3, :3].T) > _MIN_PARALLAX)
        found.append((corners.rays[:, 1] / inverse_ranges(T, corners.rays, rays)[0].clip(1e-6))[on_floor])
    depths = np.concatenate(found)
    depths = depths[(depths > _FLOOR_DEPTHS[0]) & (depths < _FLOOR_DEPTHS[1])]
    layers = np.abs(np.log(depths[:, None] / depths)) < _FLOOR_THICKNESS
    if abs(T_first_second[1, 3]) > _ONE_HEIGHT or layers.sum(axis=1).max(initial=0) < max(_MIN_FOUND, len(depths) / 2):
        return None
    return float(np.median(depths[layers[layers.sum(axis=1).argmax()]]))


def _rebuilt(first: View, second: View, T: np.ndarray) -> Rebuilt:
    """The corners that are found mend the pose, and under that more are found."""
    best = Rebuilt(T, -np.inf)
    for round_ in range(_ROUNDS):
        both = _sought(first, second, T, 1.6, _PROBES)
        odds = odds_of(first, second, T, both)
        matches = np.concatenate([_matches(both[0], second), _matches(both[1], first)[:, [4, 5, 6, 7, 0, 1, 2, 3, 8]]])
        if len(matches) < _MIN_FOUND:
            break
        T, gain = fitted(T, matches, _CLOSING_IN, Prior.of(first, second)), odds - best.odds
        best = Rebuilt(T, odds) if gain > 0 else best
        if gain < 0.7 or not HOPELESS - 2 + 2 * round_ < odds < SURE + 1:
            break
    return best


def _sought(first: View, second: View, T: np.ndarray, coarseness: float, most: int | None) -> tuple[Sought, Sought]:
    return seek(first, second, T, coarseness, most), seek(second, first, invert(T), coarseness, most)


def _matches(sought: Sought, other: View) -> np.ndarray:
    rows = sought.correlation > 0.85
    corners, rays = sought.corners[rows], sought.rays[rows]
    ranges = look_up(other.range, MAPS.project(rays)[0])
    return np.c_[corners.rays, corners.ranges, rays, ranges, crowding(rays, 8) ** -0.5]
