"""The keyframes, and every relative pose that is known between them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from panopose.geometry.pose import pose_from, rotation_angle
from panopose.geometry.rays import lengths, median
from panopose.geometry.reframing import look_up
from panopose.geometry.two_view import MIN_INLIERS, TwoView
from panopose.sync import PoseGraph, synchronise
from panopose.sync.graph import connected_parts
from panopose.tracking.features.feature_tracker import FeatureTracker
from panopose.tracking.features.front_end import FeatureTracks
from panopose.tracking.features.matching import Matcher
from panopose.tracking.guide import Guide
from panopose.tracking.mapping.bundle import pose_priors
from panopose.tracking.mapping.joins import Evidence, JoinCheck
from panopose.tracking.mapping.pairs import Pair, fit_pair, solve_scales, without_contradicted
from panopose.tracking.observations import Observations
from panopose.tracking.options import TrackerOptions
from panopose.tracking.views import View

_LOOP_TURN_DEG, _LOOP_TURN_PER_KEYFRAME_DEG = 3, 0.02
"""A loop that disagrees by more with the path so far has matched two places that only look alike."""
_STRETCH_KEYFRAMES = 25
"""No shorter stretch of the walk has a loop of its own."""


@dataclass(frozen=True)
class Layout:
    """Connected keyframes, synchronised."""

    keyframes: np.ndarray
    T_world_camera: np.ndarray
    ranges: np.ndarray
    """The scene's typical range from each."""
    priors: PoseGraph
    """What bundle adjustment needs to know apart from the points."""
    guessed_scale: tuple[int, ...]
    moves: bool


class KeyframeGraph:
    def __init__(self, tracks: FeatureTracks, guide: Guide | None, keyframes: list[int] | None = None) -> None:
        """Of all the keyframes of `tracks`, unless some are named."""
        self.tracks, self._guide, self._camera, self._options = tracks, guide, tracks.camera, tracks.options
        self._matcher = Matcher(tracks.keyframe, tracks.camera, tracks.options)
        self._check = JoinCheck(tracks.keyframe, tracks.camera, tracks.options)
        self.keyframes, self.loops = keyframes or tracks.cache.frames, list[tuple[int, int]]()
        self.observations, self.colours = tracks.observations, tracks.colours
        self._fitted: dict[tuple[int, int], Pair] = {}
        self._predicted: list[Pair] = []
        self._pairs: list[Pair] = []
        self._returned: dict[int, Observations] = {}
        """By frame, the tracks from another visit to its place."""
        self._returns: set[tuple[int, int]] = set()
        self._by_following: dict[tuple[int, int], Pair] = {}
        self._sure: set[tuple[int, int]] = set()
        """The steps through which most tracks were followed. Every other pair needs evidence."""
        self._evidence: dict[tuple[int, int], Evidence] = {}
        self._refused: set[tuple[int, int]] = set()

    def connect(self, show: Callable[[int, int], None]) -> None:
        """Relate each keyframe to the next few: by followed tracks, else by descriptors, else by the network."""
        keyframes, steps, options = self.keyframes, list(pairwise(self.keyframes)), self._options
        near = [step for gap in options.pair_gaps for step in zip(keyframes, keyframes[gap:], strict=False)]
        self._fitted = self._by_following = self._fit(near)
        self._sure = {step for step in steps if step[1] not in self.tracks.after_hard_step and not self._is_weak(step)}
        are_photos = 2 < len(keyframes) == len(self.tracks.records) <= options.max_matched_photos
        hard = [k for k, step in enumerate(steps) if are_photos or step not in self._sure]
        for done, k in enumerate(hard, start=1):
            # The steps on either side too, since the points that they share carry the scale across.
            for gap in options.matched_gaps:
                for a in range(k - max(gap - 1, 1), k + 1 + (gap == 1)):
                    self._match(a, a + gap)
            show(done, len(hard))
        self._take_in_matches()
        breaks = [k for k in hard if not any(_spans(ends, steps[k]) for ends in self._fitted)]
        for count, k in enumerate(breaks):
            self._bridge(breaks[:count][-options.remembered_breaks :], k + 1)
        if len(breaks) > 1:
            self._take_in_matches()
        for step in filter(self._is_weak, steps) if self._guide else ():
            assert self._guide
            is_other_place = step not in self._by_following and self._evidence.get(step) == Evidence.CONTRADICTS
            if not (is_other_place or step in self.tracks.dissolves) and (
                relation := self._guide.relate(*map(self.tracks.keyframe, step))
            ):
                deviation = np.radians(options.network_deviation_deg)
                self._predicted.append(Pair.from_network(*step, relation.T_first_second, deviation))
        self._pairs = self._sound_pairs()

    def layouts(self) -> list[Layout]:
        """Of each connected part that has two keyframes or more. A join that no points give a scale is undone."""
        while True:
            labels = self._components((pair.first, pair.second) for pair in self._pairs)
            parts = [np.array(self.keyframes)[labels == label] for label in np.flatnonzero(np.bincount(labels) > 1)]
            layouts = list(map(self._lay_out, parts))
            guessed = (frame for layout in layouts for frame in layout.guessed_scale)
            if not (joins := set(filter(None, map(self._weakest_join_at, guessed)))):
                return layouts
            self._refuse(joins)
            self._pairs = self._sound_pairs()

    def _lay_out(self, keyframes: np.ndarray) -> Layout:
        members = set(keyframes.tolist())
        pairs = [pair for pair in self._pairs if pair.first in members]
        scales = solve_scales(pairs, keyframes.tolist(), self._network_ranges if self._guide else None, self._options)
        ends = np.searchsorted(keyframes, [(pair.first, pair.second) for pair in pairs])
        T = np.stack([pair.T_first_second for pair in pairs])
        T = pose_from(T[:, :3, :3], T[:, :3, 3] * scales.baselines[:, None])
        ranges, deviation = _typical_ranges(pairs, scales.baselines, keyframes), np.array([p.deviation for p in pairs])
        predicted = np.array([pair.network_length is not None for pair in pairs])
        shift = deviation * ranges[ends[:, 0]] + np.where(predicted, 0.05, 0.005) * scales.baselines
        graph = PoseGraph(len(keyframes), ends[:, 0], ends[:, 1], T, 0.5 / deviation**2, 1 / shift**2)
        T_world_camera, moves = synchronise(graph), bool(scales.baselines.any())
        priors = pose_priors(T_world_camera, ranges * (1 if moves else 1e-6), graph, predicted)
        return Layout(keyframes, T_world_camera, ranges, priors, scales.guessed, moves)

    def with_loops(self, layout: Layout) -> Layout:
        """The same part, synchronised again if its path comes back to a place."""
        if not layout.moves:
            return layout
        T, places, before = layout.T_world_camera, np.searchsorted(self.keyframes, layout.keyframes), len(self.loops)
        left, closed = self._options.max_matched_loops, list[tuple[int, int]]()
        candidates = _loop_candidates(T[:, :3, 3], layout.ranges, self._oldest_seen(layout.keyframes), self._options)
        for a, b in sorted(candidates, key=lambda ends: ends[0] - ends[1]):  # the longest undo the most drift
            R, limit = T[b, :3, :3].T @ T[a, :3, :3], np.radians(_LOOP_TURN_DEG + _LOOP_TURN_PER_KEYFRAME_DEG * (b - a))
            loop, plausible = (int(layout.keyframes[a]), int(layout.keyframes[b])), partial(_undoes, R, limit)
            is_beside_one = any(max(abs(a - c), abs(b - d)) < _STRETCH_KEYFRAMES / 2 for c, d in closed)
            if self._follow_loop(*loop, plausible):
                self.loops.append(loop)
                closed.append((a, b))
                self._follow_loop(loop[0], int(layout.keyframes[b - 2]))  # a second baseline carries the scale
            elif not is_beside_one and (left := left - 1) >= 0 and self._matcher.add(*loop, plausible):
                self.loops.append(loop)
                for first, second in [(a, a + 2), (b - 2, b), (a + 2, b - 2)]:
                    self._match(places[min(first, b)], places[min(max(second, a), b)])
        if len(self.loops) == before:
            return layout
        self._take_in_matches()
        self.loops = [loop for loop in self.loops if loop not in self._refused]
        self._pairs = self._sound_pairs()
        return self._lay_out(layout.keyframes)

    @cached_property
    def predicted_frames(self) -> set[int]:
        """The keyframes that the network's poses touch."""
        return {frame for pair in self._predicted for frame in (pair.first, pair.second)}

    def _follow_loop(self, first: int, second: int, plausible: Callable[[Pair], bool] = lambda _: True) -> bool:
        """Follow each frame's tracks into the other. Where that works, it is quicker and finer than descriptors."""
        known, own = dict[int, Observations](), {end: self.tracks.observations.in_frame(end) for end in (first, second)}
        views = {frame: View.of(self.tracks.keyframe(frame)) for frame in own}
        for start, end in (first, second), (second, first):
            tracker = FeatureTracker(self._camera, views[start], own[start], None, self._options)
            if tracker.follow(views[end]) < self._options.hard_share or len(tracker.tracks) < self._options.few_inliers:
                return False
            found = Observations.of(end, tracker.tracks, tracker.rays)
            earlier = self._returned.get(end, found[:0])
            is_new = ~np.isin(found.track, np.r_[own[end].track, earlier.track])
            known[end] = Observations.joined([earlier, found[is_new]])
        pair = fit_pair(
            first, second, Observations.joined([*own.values(), *known.values()]), self._camera, self._options
        )
        if pair is None or not plausible(pair):
            return False
        self._returned |= known
        self._returns.add((first, second))
        return True

    def _sound_pairs(self) -> list[Pair]:
        return [*without_contradicted(self._fitted, self.keyframes, self._options), *self._predicted]

    def _is_weak(self, step: tuple[int, int]) -> bool:
        return step not in self._fitted or self._fitted[step].inliers < self._options.few_inliers

    def _fit(self, steps: Iterable[tuple[int, int]]) -> dict[tuple[int, int], Pair]:
        pairs = (fit_pair(*step, self.observations, self._camera, self._options) for step in steps)
        return {(pair.first, pair.second): pair for pair in pairs if pair}

    def _components(self, pairs: Iterable[tuple[int, int]]) -> np.ndarray:
        """A label for each keyframe."""
        return connected_parts(len(self.keyframes), np.searchsorted(self.keyframes, list(pairs)))

    def _match(self, first: int, second: int) -> bool:
        """By their places among the keyframes."""
        if not 0 <= first < second < len(self.keyframes):
            return False
        ends = self.keyframes[first], self.keyframes[second]
        is_ghosted = any(_spans(ends, cut) and set(ends) & set(cut) for cut in self.tracks.dissolves)
        return not is_ghosted and self._matcher.add(*ends)

    def _bridge(self, earlier_ends: list[int], start: int) -> None:
        """After an interruption, the footage may go on from where an earlier part ended."""
        for end in earlier_ends:
            if self._match(end, start):
                self._match(end - 1, start)
                self._match(end, start + 1)

    def _take_in_matches(self) -> None:
        if self._matcher.pairs or self._returned:
            self._fit_matches()
        if refused := self._unconfirmed():
            self._refuse(refused)

    def _fit_matches(self) -> None:
        matched, colours = self._matcher.tracks(len(self.tracks.colours))
        self.observations = Observations.joined([self.tracks.observations, matched, *self._returned.values()])
        self.colours = np.concatenate([self.tracks.colours, colours])
        fitted = self._by_following | self._fit(sorted(self._matcher.pairs.keys() | self._returns))
        self._fitted = {ends: pair for ends, pair in fitted.items() if ends not in self._refused}

    def _refuse(self, pairs: set[tuple[int, int]]) -> None:
        self._refused |= pairs
        for ends in pairs:
            self._matcher.pairs.pop(ends, None)
        self._fit_matches()

    def _unconfirmed(self) -> set[tuple[int, int]]:
        """The pairs that the points contradict, and the loops and joins by descriptors that they do not confirm."""
        places = {frame: place for place, frame in enumerate(self.keyframes)}
        run, touching = self._components(self._sure | self._returns), dict[int, list[Pair]]()
        for ends, pair in self._fitted.items():
            for frame in ends:
                touching.setdefault(frame, []).append(pair)
        loops = {(a, b) for a, b in self._matcher.pairs if places[b] - places[a] > max(self._options.pair_gaps)}
        doubted = {(a, b) for a, b in self._fitted if run[places[a]] != run[places[b]] or (a, b) in loops}
        for a, b in sorted(doubted - self._evidence.keys()):
            self._evidence[a, b] = self._check.weigh(self._fitted[a, b], touching[a] + touching[b], self.observations)
        refused = {ends for ends in doubted if self._evidence[ends] == Evidence.CONTRADICTS}
        confirmed = {ends for ends in doubted if self._evidence[ends] == Evidence.CONFIRMS}
        followed = (doubted - refused) & self._by_following.keys()
        part = self._components(self._sure | self._returns | confirmed | followed)
        return refused | loops - confirmed | {(a, b) for a, b in doubted if part[places[a]] != part[places[b]]}

    def _weakest_join_at(self, frame: int) -> tuple[int, int] | None:
        """Among the pairs that only descriptors hold, and that touch the place at which `frame` was taken."""
        labels = self._components(ends for ends, pair in self._fitted.items() if not pair.moves)
        place = set(np.compress(labels == labels[self.keyframes.index(frame)], self.keyframes).tolist())
        joins = sorted(self._fitted.keys() & self._evidence.keys() - self._by_following.keys())
        touching = (ends for ends in joins if place & set(ends))
        return min(touching, key=lambda ends: self._fitted[ends].inliers, default=None)

    def _network_ranges(self, frame: int, tracks: np.ndarray) -> np.ndarray:
        assert self._guide
        seen = self.observations.in_frame(frame)
        pixels = self._camera.project(seen.ray[np.searchsorted(seen.track, tracks)])[0]
        return look_up(self._guide.range_alone(self.tracks.keyframe(frame)), pixels)

    def _oldest_seen(self, keyframes: np.ndarray) -> np.ndarray:
        """For each keyframe, the first one with which it shares enough tracks to need no loop."""
        born, oldest = np.full(len(self.colours), len(keyframes)), np.arange(len(keyframes))
        for place, frame in enumerate(keyframes):
            tracks = self.observations.in_frame(frame).track
            born[tracks] = np.minimum(born[tracks], place)
            oldest[place] = np.sort(np.r_[born[tracks], [place] * (MIN_INLIERS + 1)])[MIN_INLIERS]
        return np.minimum(oldest, np.arange(len(keyframes)) - max(self._options.pair_gaps)).clip(min=0)


def _loop_candidates(
    centres: np.ndarray, ranges: np.ndarray, oldest_seen: np.ndarray, options: TrackerOptions
) -> list[tuple[int, int]]:
    """(earlier, later) keyframes that may be one place, by the path so far: the likeliest of each stretch.

    `ranges` is each keyframe's typical range, and `oldest_seen` the first keyframe that its tracks tie it to anyway.
    """
    walked = np.r_[0, np.cumsum(lengths(np.diff(centres, axis=0)))]
    found: dict[int, tuple[float, int, int]] = {}
    stretch = max(_STRETCH_KEYFRAMES, len(centres) // options.max_loops + 1)
    for later, stop in enumerate(oldest_seen):
        way, apart = walked[later] - walked[:stop], lengths(centres[:stop] - centres[later])
        reach = options.loop_near_share * ranges[later] + options.loop_drift_share * way
        unlikeliness = np.where(way > 4 * apart, apart / reach, np.inf)
        if stop and unlikeliness.min() < 1:
            candidate = (float(unlikeliness.min()), int(unlikeliness.argmin()), later)
            found[later // stretch] = min(candidate, found.get(later // stretch, candidate))
    return [(earlier, later) for _, earlier, later in found.values()]


def _spans(ends: tuple[int, int], step: tuple[int, int]) -> bool:
    return ends[0] < step[1] and ends[1] > step[0]


def _undoes(R_second_first: np.ndarray, limit: float, fit: Pair | TwoView) -> bool:
    return bool(rotation_angle(R_second_first @ fit.T_first_second[:3, :3]) < limit)


def _typical_ranges(pairs: list[Pair], baselines: np.ndarray, keyframes: np.ndarray) -> np.ndarray:
    known = {
        pair.first: length * (1 / pair.network_length if pair.network_length else np.exp(median(pair.log_ranges[0])))
        for pair, length in zip(pairs[::-1], baselines[::-1], strict=True)
        if pair.network_length or len(pair.tracks)
    }
    frames = sorted(known)
    return np.interp(keyframes, frames, [known[frame] for frame in frames]) if known else np.ones(len(keyframes))
