"""Relative poses between keyframes, with the points that they place and one unit for their baselines."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, reduce
from itertools import accumulate, pairwise

import numpy as np
from scipy.sparse import coo_array, diags_array
from scipy.sparse.linalg import spsolve

from panopose.geometry.camera import Camera
from panopose.geometry.pose import angle_between, pose_from, rotation_angle
from panopose.geometry.rays import lengths, median
from panopose.geometry.two_view import fit_two_view, inverse_ranges
from panopose.sync.graph import connected_parts
from panopose.tracking.observations import Observations
from panopose.tracking.options import DEFAULTS, TrackerOptions

_MIN_COMMON_POINTS = 4
_TURN_DEG, _DIRECTION_DEG = 0.3, 10
"""By so much may a wide pair differ from its steps."""
_LINKS_PER_END, _CHECKED_PAIRS = 3, 5

NetworkRanges = Callable[[int, np.ndarray], np.ndarray]
"""The network's range of some tracks in a keyframe."""


@dataclass(frozen=True)
class Pair:
    first: int
    second: int
    T_first_second: np.ndarray
    """Its translation has length 1, or 0 for a pure rotation."""
    deviation: float
    """About how far its rotation is off, in radians."""
    inliers: int = 0
    tracks: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    """The inliers with enough parallax to have a range."""
    log_ranges: np.ndarray = field(default_factory=lambda: np.zeros((2, 0)))
    """Theirs from the first frame and from the second, in baselines."""
    network_length: float | None = None
    """The baseline in the network's unit, if the network gave this pose."""

    @property
    def moves(self) -> bool:
        return bool(self.T_first_second[:3, 3].any())

    def log_ranges_from(self, frame: int) -> np.ndarray:
        return self.log_ranges[int(frame == self.second)]

    @classmethod
    def from_network(cls, first: int, second: int, T: np.ndarray, deviation: float) -> Pair:
        length = float(lengths(T[:3, 3])) + 1e-12
        return cls(first, second, pose_from(T[:3, :3], T[:3, 3] / length), deviation, network_length=length)


def baseline_ratio(a: Pair, a_frame: int, b: Pair, b_frame: int) -> tuple[float, float] | None:
    """The log of b's baseline over a's, and how many points give it. The two frames are at one place."""
    _, in_a, in_b = np.intersect1d(a.tracks, b.tracks, assume_unique=True, return_indices=True)
    if len(in_a) < _MIN_COMMON_POINTS:
        return None
    return median(a.log_ranges_from(a_frame)[in_a] - b.log_ranges_from(b_frame)[in_b]), float(len(in_a))


def fit_pair(
    first: int, second: int, observations: Observations, camera: Camera, options: TrackerOptions
) -> Pair | None:
    tracks, *rays = observations.shared(first, second)
    (rays_a, rays_b), threshold = np.array(rays, float), options.max_pair_error * camera.pixel_angle
    fit = fit_two_view(rays_a, rays_b, threshold, options.min_pair_share)
    if fit is None:
        return None
    T, count = fit.T_first_second, int(fit.inliers.sum())
    # A pure rotation may hide a translation whose parallax is under the threshold.
    deviation = max(4 * fit.noise, threshold / (20 if fit.moves else 2)) / np.sqrt(count)
    if not fit.moves:
        return Pair(first, second, T, deviation, count)
    inverse_range = np.stack(inverse_ranges(T, rays_a, rays_b))
    parallax = lengths(rays_a - rays_b @ T[:3, :3].T)
    placed = fit.inliers & (inverse_range > 0).all(axis=0) & (parallax > max(threshold / 2, 8 * fit.noise))
    return Pair(first, second, T, deviation, count, tracks[placed], -np.log(inverse_range[:, placed]))


def without_contradicted(
    pairs: dict[tuple[int, int], Pair], keyframes: list[int], options: TrackerOptions
) -> list[Pair]:
    """Checks pairs that span several keyframes against the steps between them, where each of those is sure.

    Near tracks die first. What is left across a wide gap may be distant scenery or a lorry ahead, and fit a wrong pose.
    """
    gap, sure = max(options.pair_gaps), options.few_inliers
    places, kept = {frame: place for place, frame in enumerate(keyframes)}, []
    for (first, second), pair in pairs.items():
        between = keyframes[places[first] : places[second] + 1] if places[second] - places[first] <= gap else []
        steps = [step for ends in pairwise(between) if (step := pairs.get(ends)) and step.inliers >= sure]
        if not 1 < len(steps) == len(between) - 1 or _agrees(pair, steps):
            kept.append(pair)
    return kept


def _agrees(pair: Pair, steps: list[Pair]) -> bool:
    turns = list(accumulate((step.T_first_second[:3, :3] for step in steps), np.matmul, initial=np.eye(3)))
    allowed = np.radians(_TURN_DEG) + 5 * sum(one.deviation for one in (pair, *steps))
    if rotation_angle(turns[-1].T @ pair.T_first_second[:3, :3]) > allowed:
        return False
    directions = [R @ step.T_first_second[:3, 3] for R, step in zip(turns, steps, strict=False) if step.moves]
    if not directions or not pair.moves:
        return not directions
    mean = reduce(np.add, directions)
    spread = angle_between(np.array(directions), mean).max()
    return bool(angle_between(pair.T_first_second[:3, 3], mean) < spread + np.radians(_DIRECTION_DEG))


@dataclass(frozen=True)
class Scales:
    baselines: np.ndarray
    """By pair; 0 for a pure rotation."""
    guessed: tuple[int, ...]
    """The keyframes across which neither points nor the network carry the scale."""


@dataclass(frozen=True)
class _End:
    """A pair, seen from one of its frames."""

    row: int
    pair: Pair
    side: int

    @property
    def frame(self) -> int:
        return (self.pair.first, self.pair.second)[self.side]


def solve_scales(
    pairs: list[Pair], keyframes: list[int], network: NetworkRanges | None, options: TrackerOptions = DEFAULTS
) -> Scales:
    """Gives the baselines of `pairs`, which connect all `keyframes`, one unit.

    Two pairs that see a point from the same place agree on its range, which fixes the ratio of their baselines. All
    such ratios are solved together. Keyframes between which the camera only turns are one place, also at a stop.
    """
    moving = [pair for pair in pairs if pair.moves]
    neighbours = list(_neighbouring_ends(moving, _places(pairs, keyframes)))
    links = [
        (a.row, b.row, *ratio) for a, b in neighbours if (ratio := baseline_ratio(a.pair, a.frame, b.pair, b.frame))
    ]
    by_points, measured = connected_parts(len(moving), [link[:2] for link in links]), links.copy()

    @cache
    def is_carried(label: int) -> bool:
        rows = np.flatnonzero(by_points == label)
        if network is None:
            return False
        error = _network_error(network, [moving[row] for row in rows], _robust_solution(measured, len(moving))[rows])
        return error < options.max_network_range_error

    group, guessed = by_points.copy(), []
    for a, b in sorted(neighbours, key=lambda ends: -min(end.pair.inliers for end in ends)):
        if group[a.row] != group[b.row]:
            matters = all(_span(group == group[end.row], moving) for end in (a, b))
            if matters and not all(is_carried(by_points[end.row]) for end in (a, b)):
                guessed.append(b.frame)
            links.append((a.row, b.row, _log_unit(b, network) - _log_unit(a, network), 1.0))
            group[group == group[b.row]] = group[a.row]
    baselines = np.zeros(len(pairs))
    baselines[[pair.moves for pair in pairs]] = np.exp(_robust_solution(links, len(moving)))
    return Scales(baselines, tuple(sorted(set(guessed))))


def _span(members: np.ndarray, moving: list[Pair]) -> bool:
    """Whether a group's scale matters: a lone step of next to no parallax is not worth a warning."""
    return any(len(moving[row].tracks) >= _MIN_COMMON_POINTS for row in np.flatnonzero(members))


def _places(pairs: list[Pair], keyframes: list[int]) -> dict[int, int]:
    still = {(pair.first, pair.second) for pair in pairs if not pair.moves}
    moved = [step not in still for step in zip([-1, *keyframes], keyframes, strict=False)]
    return dict(zip(keyframes, np.cumsum(moved).tolist(), strict=True))


def _neighbouring_ends(moving: list[Pair], places: dict[int, int]) -> Iterator[tuple[_End, _End]]:
    ends = [_End(row, pair, side) for row, pair in enumerate(moving) for side in (0, 1)]
    earlier: dict[int, list[_End]] = {}
    for end in sorted(ends, key=lambda end: (end.frame, -len(end.pair.tracks))):
        here = earlier.setdefault(places[end.frame], [])
        # The first, which has the most points, and the latest.
        yield from ((other, end) for other in here[:1] + here[1:][-_LINKS_PER_END:] if other.row != end.row)
        here.append(end)


def _network_error(network: NetworkRanges, pairs: list[Pair], log_baselines: np.ndarray) -> float:
    """How far its range is from these pairs' points in one unit, where along them it is worst."""
    rows = np.flatnonzero([len(pair.tracks) >= _MIN_COMMON_POINTS for pair in pairs])
    if not len(rows):
        return np.inf
    errors = [
        np.log(network(pairs[row].first, pairs[row].tracks)) - pairs[row].log_ranges[0] - log_baselines[row]
        for row in np.unique(np.quantile(rows, np.linspace(0, 1, _CHECKED_PAIRS), method="nearest"))
    ]
    unit = median(np.concatenate(errors))
    return max(median(np.abs(one - unit)) for one in errors)


def _log_unit(end: _End, network: NetworkRanges | None) -> float:
    """The log of the baseline in the network's unit, or else in the frame's median range."""
    pair = end.pair
    if pair.network_length is not None:
        return float(np.log(pair.network_length))
    if not len(pair.tracks):
        return float(np.log(1e-3))
    known = np.log(network(end.frame, pair.tracks)) if network else 0
    return median(known - pair.log_ranges[end.side])


def _robust_solution(links: list[tuple[int, int, float, float]], count: int) -> np.ndarray:
    if not links:
        return np.zeros(count)
    a, b, ratios, counts = map(np.array, zip(*links, strict=True))
    rows = np.arange(len(a))
    A = coo_array((np.repeat([-1.0, 1.0], len(a)), (np.r_[rows, rows], np.r_[a, b])), shape=(len(a), count)).tocsr()
    weights = counts
    for _ in range(4):
        solution = spsolve((A.T * weights @ A + diags_array(np.full(count, 1e-9))).tocsc(), A.T @ (weights * ratios))
        weights = counts / np.hypot(1, (A @ solution - ratios) / 0.01)
    return solution - solution.mean()
