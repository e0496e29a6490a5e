"""Which pairs of views to believe. The likeliest are taken first, and each must hold up among its neighbours."""

import heapq
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np

from panopose.geometry.pose import invert, rotation_angle
from panopose.geometry.rays import lengths
from panopose.site.pairs import HOPELESS, Rebuilt, relate
from panopose.site.pairs.evidence import overlap_of
from panopose.site.pairs.fitting import are_alike
from panopose.site.pairs.seeking import ramp
from panopose.site.search import likenesses
from panopose.site.views import View
from panopose.sync.graph import connected_parts

Ends = tuple[int, int]
Map = Callable[[Callable, list], Iterable]
"""As `map`, but maybe in threads."""

SURE_JOIN, JOINS, LEAD = 4.5, 2.0, 1.5
"""Log odds of all the evidence for a join: to be made at once, or when all pairs are tried; and over a rival.
Witnesses make no join sure, since in a room with a symmetry they share the pair's mistake.
"""
AGREES, WORTH_ASKING = 0.0, 0.0
"""Of a pair alone: for a cycle to confirm it, and for its neighbours to be asked."""
REACH = 5.0
"""In camera heights. Along a path this long, poses add up well enough to tell what a view should see."""
DRIFT, DRIFT_DEG = 0.2, 15
"""A loop may disagree with the path around it by this share of its length, and by this angle."""
PROPOSED, TRIES, LEAST_TRIES = 3, 12, 200
"""Pairs for each photo at first, for each view in all, and for a small site."""
DEGREE = 5
_NEIGHBOURS, _WITNESSES, _MIN_SHARED = 20, 3, 8


@dataclass(frozen=True)
class Link:
    T_first_second: np.ndarray
    odds: float = math.inf
    """Infinite along a clip."""


@dataclass(frozen=True)
class _Case:
    """For a pair that no cycle confirms."""

    ends: Ends
    pair: Rebuilt
    odds: float
    witnesses: dict[Ends, Link]


class SiteGraph:
    """`links` go by ascending pairs of views. At first they are the steps of the clips."""

    def __init__(self, views: list[View], steps: dict[Ends, np.ndarray], in_threads: Map) -> None:
        self.links, self._views, self._map = dict[Ends, Link](), views, in_threads
        self._neighbours: list[list[int]] = [[] for _ in views]
        self._found: dict[Ends, list[Rebuilt]] = {}
        self._cases: dict[tuple[int, ...], _Case] = {}
        self._proposed: set[Ends] = set()
        self._sought: dict[Ends, list[np.ndarray]] = {}
        for ends, T in steps.items():
            self._link(ends, Link(T))
        self._clips = self.parts()

    def connect(self, hints: list[Ends], show: Callable[[int, int], None]) -> None:
        """Try the likeliest pairs of each view, and then ever less likely ones between the parts that are left.

        `hints` are pairs that are worth a try whatever they look like, as photos that follow each other are.
        """
        scores, count = likenesses(self._views), len(self._views)
        ranked = sorted(scores, key=scores.__getitem__, reverse=True)
        most = min(max(TRIES * count, LEAST_TRIES), len(ranked))
        near = [self._around(view, REACH) for view in range(count)]
        shares = np.where(np.bincount(self._clips)[self._clips] > 1, 1, PROPOSED)
        pairs = _best_of_each([(a, b) for a, b in ranked if b not in near[a]], np.arange(count), shares)
        waiting = list(dict.fromkeys([*ranked[: 2 * PROPOSED * count], *hints, *ranked]))
        while True:
            show(len(self._proposed), most)
            self._try(pairs)
            parts = self.parts()
            waiting = [(a, b) for a, b in waiting if parts[a] != parts[b] and (a, b) not in self._proposed]
            pairs = _best_of_each(waiting, parts, 5 * np.bincount(parts) ** 0.5)[: max(most - len(self._proposed), 0)]
            if not pairs:
                break
        self._settle()
        self._tighten()

    def parts(self) -> np.ndarray:
        return connected_parts(len(self._views), list(self.links))

    def _try(self, pairs: list[Ends]) -> None:
        self._proposed.update(pairs)
        for ends, found in zip(pairs, self._map(lambda ends: relate(*self._at(ends)), pairs), strict=True):
            self._found.setdefault(ends, []).extend(found)
        for ends, pair in self._offers():
            if self._is_open(ends, pair) and pair.odds > SURE_JOIN:
                self._join(self._case(ends, pair), SURE_JOIN)

    def _settle(self) -> None:
        """Take the best case that is left, for as long as it is good, and clearly better than any that it rules out."""
        barred = set[int]()
        while cases := [self._case(*one) for one in self._offers() if id(one[1]) not in barred and self._is_open(*one)]:
            best = max(cases, key=lambda case: case.odds)
            if best.odds < JOINS:
                break
            rivals = [case for case in cases if case.odds > best.odds - LEAD and self._rules_out(best, case)]
            barred.update(id(case.pair) for case in (best, *rivals))
            self._join(best, math.inf if rivals else JOINS)

    def _offers(self) -> list[tuple[Ends, Rebuilt]]:
        offers = [(ends, one) for ends, found in self._found.items() for one in found if one.odds > WORTH_ASKING]
        return sorted(offers, key=lambda offer: -offer[1].odds)

    def _is_open(self, ends: Ends, pair: Rebuilt) -> bool:
        """Whether it would join two parts, or close a loop that has drifted. One that a cycle confirms is linked."""
        (first, second), T = ends, pair.T_first_second
        if ends in self.links:
            return False
        if second not in (known := self._around(first, math.inf, second)):
            return True
        T_known, length = known[second]
        if are_alike(T, T_known, 1.5):
            if pair.odds > AGREES and self._clips[first] != self._clips[second]:  # a clip's tracker closes such loops
                self._link(ends, Link(T, pair.odds))
            return False
        turn_deg = np.degrees(rotation_angle(T[:3, :3].T @ T_known[:3, :3]))
        return bool(length > 2 * REACH and turn_deg < DRIFT_DEG and lengths(T[:3, 3] - T_known[:3, 3]) < DRIFT * length)

    def _case(self, ends: Ends, pair: Rebuilt) -> _Case:
        """It is weighed again only once other views lie around its ends."""
        key = id(pair), *(len(self._around(end, REACH)) for end in ends)
        if key not in self._cases:
            odds, witnesses = self._testimony(ends, pair.T_first_second)
            self._cases[key] = _Case(ends, pair, pair.odds + odds, witnesses)
        return self._cases[key]

    def _join(self, case: _Case, least_odds: float) -> None:
        if case.odds >= least_odds:
            for ends, link in (case.witnesses | {case.ends: Link(case.pair.T_first_second, case.pair.odds)}).items():
                if ends not in self.links:
                    self._link(ends, link)

    def _rules_out(self, case: _Case, other: _Case) -> bool:
        """Whether the other joins the same two parts in another way."""
        ours, theirs = (self._around(end, math.inf) for end in case.ends)
        (a, b), T = other.ends, other.pair.T_first_second
        (a, b), T = ((a, b), T) if a in ours else ((b, a), invert(T))
        if a not in ours or b not in theirs or b in ours:
            return False
        return not are_alike(invert(ours[a][0]) @ case.pair.T_first_second @ theirs[b][0], T, 2.5)

    def _testimony(self, ends: Ends, T: np.ndarray) -> tuple[float, dict[Ends, Link]]:
        """What the views around both ends say of a pose between them, and the pairs among those that it explains.

        If it is right, views that face each other across it match too, and no wall stands in another's free space.
        """
        ours, theirs = (self._around(end, REACH) for end in ends)
        across = dict(
            _ascending(a, b, invert(ours[a][0]) @ T @ theirs[b][0]) for a, b in product(ours, theirs) if a != b
        )
        nearest = sorted(across.keys() - {ends} - self.links.keys(), key=lambda one: lengths(across[one][:3, 3]))
        overlaps = {one: overlap_of(*self._at(one), across[one]) for one in nearest[:_NEIGHBOURS]}
        intrusions = [float(ramp(one.intruding / (one.shared + 10), 0.3, 0.7)) for one in overlaps.values()]
        facing = sorted(
            (one for one in overlaps if overlaps[one].shared > _MIN_SHARED), key=lambda one: -overlaps[one].shared
        )
        witnesses = self._confirmed({one: across[one] for one in facing[:_WITNESSES]})
        odds = -2 * sum(sorted(intrusions)[-3:])
        for one in facing[:_WITNESSES]:
            said = self._agreeing(one, across[one]).odds
            odds += min(said, 6) / 2 if one in witnesses else 0.75 * said * float(ramp(overlaps[one].shared, 15, 35))
        return odds, witnesses

    def _tighten(self) -> None:
        """Link each view to a few more that it faces, since only points that three views see carry the scale."""
        expected = dict[Ends, np.ndarray]()
        for view, neighbours in enumerate(self._neighbours):
            near = dict(_ascending(view, other, T) for other, (T, _) in self._around(view, REACH).items())
            nearest = sorted(near, key=lambda one: lengths(near[one][:3, 3]))
            open_ = [(a, b) for a, b in nearest if (a, b) not in self.links and self._clips[a] != self._clips[b]]
            if (lacking := DEGREE - len(neighbours)) > 0:
                shared = {one: overlap_of(*self._at(one), near[one]).shared for one in open_[: 2 * DEGREE]}
                best = sorted(shared, key=shared.__getitem__, reverse=True)[:lacking]
                expected |= {one: near[one] for one in best if shared[one] > _MIN_SHARED}
        for ends, link in self._confirmed(expected).items():
            self._link(ends, link)

    def _confirmed(self, expected: dict[Ends, np.ndarray]) -> dict[Ends, Link]:
        """The pairs whose own images give about the pose that is expected of them."""

        def is_new(ends: Ends) -> bool:
            return not any(are_alike(T, expected[ends]) for T in self._sought.get(ends, []))

        new = [ends for ends in expected if self._agreeing(ends, expected[ends]).odds <= AGREES and is_new(ends)]
        for ends, found in zip(new, self._map(lambda ends: relate(*self._at(ends), expected[ends]), new), strict=True):
            self._found.setdefault(ends, []).extend(found)
            self._sought.setdefault(ends, []).append(expected[ends])
        return {ends: link for ends, T in expected.items() if (link := self._agreeing(ends, T)).odds > AGREES}

    def _agreeing(self, ends: Ends, T: np.ndarray) -> Link:
        found = (one for one in self._found.get(ends, []) if are_alike(one.T_first_second, T, 1.5))
        best = max(found, key=lambda one: one.odds, default=Rebuilt(T, HOPELESS))
        return Link(best.T_first_second, best.odds)

    def _around(self, view: int, reach: float, goal: int | None = None) -> dict[int, tuple[np.ndarray, float]]:
        """The poses in its axes of its neighbours and of the views within reach, with each one's length of path."""
        found, waiting = dict[int, tuple[np.ndarray, float]](), [(0.0, view, view)]
        while waiting and goal not in found:
            length, node, parent = heapq.heappop(waiting)
            if node in found:
                continue
            found[node] = found[parent][0] @ self._step(parent, node) if found else np.eye(4), length
            for other in self._neighbours[node]:
                further = (
                    length + 0.1 + math.hypot(*self.links[min(node, other), max(node, other)].T_first_second[:3, 3])
                )
                if other not in found and (further < reach or node == view):
                    heapq.heappush(waiting, (further, other, node))
        return found

    def _step(self, first: int, second: int) -> np.ndarray:
        return (
            self.links[first, second].T_first_second
            if first < second
            else invert(self.links[second, first].T_first_second)
        )

    def _link(self, ends: Ends, link: Link) -> None:
        self.links[ends] = link
        self._neighbours[ends[0]].append(ends[1])
        self._neighbours[ends[1]].append(ends[0])

    def _at(self, ends: Ends) -> tuple[View, View]:
        return self._views[ends[0]], self._views[ends[1]]


def _ascending(first: int, second: int, T: np.ndarray) -> tuple[Ends, np.ndarray]:
    return ((first, second), T) if first < second else ((second, first), invert(T))


def _best_of_each(ranked: list[Ends], groups: np.ndarray, shares: np.ndarray) -> list[Ends]:
    """Each group of views gets its share of the pairs that touch it."""
    left, chosen = shares.astype(float), []
    for ends in ranked:
        if (left[groups[list(ends)]] > 0).any():
            chosen.append(ends)
            left[groups[list(ends)]] -= 1
    return chosen
