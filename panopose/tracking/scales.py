"""Gives the pairs' baselines one unit.

Two pairs that see a point from the same place agree on its range, which fixes the ratio of their baselines. All such
ratios are solved together. Keyframes between which the camera only turns are one place, so scale survives a stop.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.sparse import coo_array, diags_array
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import spsolve

from panopose.geometry.rays import median
from panopose.tracking.pairs import MIN_COMMON_POINTS, Pair, baseline_ratio

_LINKS_PER_END = 3
_CHECKED_PAIRS, _MAX_NETWORK_ERROR = 5, 0.1
"""The network carries the scale only if, on both sides, its range is typically so close to that of the points."""

NetworkRanges = Callable[[int, np.ndarray], np.ndarray]
"""The network's range of some tracks in a keyframe."""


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


def solve_scales(pairs: list[Pair], keyframes: list[int], network: NetworkRanges | None) -> Scales:
    """`pairs` connect all `keyframes`."""
    moving = [pair for pair in pairs if pair.moves]
    neighbours = list(_neighbouring_ends(moving, _places(pairs, keyframes)))
    links = [
        (a.row, b.row, *ratio) for a, b in neighbours if (ratio := baseline_ratio(a.pair, a.frame, b.pair, b.frame))
    ]
    by_points, measured = _groups(links, len(moving)), links.copy()

    @cache
    def is_carried(label: int) -> bool:
        rows = np.flatnonzero(by_points == label)
        return network is not None and _is_trusted(
            network, [moving[row] for row in rows], _robust_solution(measured, len(moving))[rows]
        )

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
    return any(len(moving[row].tracks) >= MIN_COMMON_POINTS for row in np.flatnonzero(members))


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


def _is_trusted(network: NetworkRanges, pairs: list[Pair], log_baselines: np.ndarray) -> bool:
    """Whether the network's range fits these pairs' points in one unit, all along them."""
    rows = np.flatnonzero([len(pair.tracks) >= MIN_COMMON_POINTS for pair in pairs])
    if not len(rows):
        return False
    errors = [
        np.log(network(pairs[row].first, pairs[row].tracks)) - pairs[row].log_ranges[0] - log_baselines[row]
        for row in np.unique(np.quantile(rows, np.linspace(0, 1, _CHECKED_PAIRS), method="nearest"))
    ]
    unit = median(np.concatenate(errors))
    return max(median(np.abs(one - unit)) for one in errors) < _MAX_NETWORK_ERROR


def _log_unit(end: _End, network: NetworkRanges | None) -> float:
    """The log of the baseline in the network's unit, or else in the frame's median range."""
    pair = end.pair
    if pair.network_length is not None:
        return float(np.log(pair.network_length))
    if not len(pair.tracks):
        return float(np.log(1e-3))
    known = np.log(network(end.frame, pair.tracks)) if network else 0
    return median(known - pair.log_ranges[end.side])


def _groups(links: list[tuple[int, int, float, float]], count: int) -> np.ndarray:
    ends = np.array([link[:2] for link in links], int).reshape(-1, 2).T
    return connected_components(coo_array((np.ones(len(links)), tuple(ends)), shape=(count, count)), directed=False)[1]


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
