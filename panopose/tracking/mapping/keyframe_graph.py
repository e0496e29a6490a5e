"""The keyframes, and every relative pose that is known between them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera
from panopose.geometry.pose import pose_from, rotation_angle
from panopose.geometry.rays import lengths, median
from panopose.geometry.reframing import look_up
from panopose.geometry.two_view import MIN_INLIERS, TwoView
from panopose.sync import PoseGraph, synchronise
from panopose.tracking.features.feature_tracker import HARD_SHARE, FeatureTracker
from panopose.tracking.features.front_end import Followed
from panopose.tracking.features.matching import Matcher
from panopose.tracking.guide import Guide
from panopose.tracking.mapping.bundle import pose_priors
from panopose.tracking.mapping.joins import Evidence, JoinCheck
from panopose.tracking.mapping.pairs import Pair, fit_pair, solve_scales, without_contradicted
from panopose.tracking.observations import Observations
from panopose.tracking.views import View

# JOINED: Where a walk may have come back to a place, going by its own estimated path, and the tracks that show it.


DRIFT_SHARE = 0.03
"""Of the way walked in between, the most that the estimate is taken to be off."""
NEAR_SHARE = 0.5
"""Two views can be matched if they lie within this share of the scene's typical range."""
_STRETCH_KEYFRAMES, _MAX_STRETCHES = 25, 32
"""Each loop makes bundle adjustment denser."""


def loop_candidates(centres: np.ndarray, ranges: np.ndarray, oldest_seen: np.ndarray) -> list[tuple[int, int]]:
    """(earlier, later) keyframes: the likeliest of each stretch of the walk.

    `ranges` is each keyframe's typical range, and `oldest_seen` the first keyframe that its tracks tie it to anyway.
    """
    walked = np.r_[0, np.cumsum(lengths(np.diff(centres, axis=0)))]
    found: dict[int, tuple[float, int, int]] = {}
    stretch = max(_STRETCH_KEYFRAMES, len(centres) // _MAX_STRETCHES + 1)
    for later, stop in enumerate(oldest_seen):
        way, apart = walked[later] - walked[:stop], lengths(centres[:stop] - centres[later])
        unlikeliness = np.where(way > 4 * apart, apart / (NEAR_SHARE * ranges[later] + DRIFT_SHARE * way), np.inf)
        if stop and unlikeliness.min() < 1:
            candidate = (float(unlikeliness.min()), int(unlikeliness.argmin()), later)
            found[later // stretch] = min(candidate, found.get(later // stretch, candidate))
    return [(earlier, later) for _, earlier, later in found.values()]


def found_again(seen: Observations, first: Picture, second: Picture, frame: int, camera: Camera) -> Observations:
    """The tracks of `first` in `second`, which is `frame`. None of them, unless the two were taken close together."""
    follower = FeatureTracker(camera, View.of(first), None)
    follower.take_up(seen.track, seen.ray)
    is_close = follower.follow(View.of(second)) >= HARD_SHARE
    return Observations.of(frame, follower.tracks, follower.rays)[: None if is_close else 0]


# JOINED: The keyframes, and every relative pose that is known between them.


GAPS = (1, 2, 4)
MATCHED_GAPS = (1, 2, 3)
FEW_INLIERS = 40
"""A step with fewer gets help from descriptors, and then from the network."""
FEW_PHOTOS = 16
"""So few frames, each a keyframe, are all matched by descriptors. Their tracks alone do not even out lens errors."""
_REMEMBERED_BREAKS = 3
_MATCHED_LOOPS = 16
"""So many, at most, are sought by descriptors, which take a second or more."""
_LOOP_TURN_DEG, _LOOP_TURN_PER_KEYFRAME_DEG = 3, 0.02
"""A loop that disagrees by more with the path so far has matched two places that only look alike."""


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
    def __init__(
        self, followed: Followed, camera: Camera, guide: Guide | None, show: Callable[[int, int], None]
    ) -> None:
        self._followed, self._camera, self._guide, self._show = followed, camera, guide, show
        self._matcher = Matcher(followed.keyframe, camera)
        self._check = JoinCheck(followed.keyframe, camera)
        self.keyframes, self.loops = followed.album.frames, list[tuple[int, int]]()
        self.observations, self.colours = followed.observations, followed.colours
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

    def connect(self) -> None:
        """Relate each keyframe to the next few: by followed tracks, else by descriptors, else by the network."""
        keyframes, steps = self.keyframes, list(pairwise(self.keyframes))
        near = [step for gap in GAPS for step in zip(keyframes, keyframes[gap:], strict=False)]
        self._fitted = self._by_following = self._fit(near)
        self._sure = {step for step in steps if not self._is_hard(step)}
        hard = [k for k, step in enumerate(steps) if self._needs_matching(step)]
        for done, k in enumerate(hard, start=1):
            # The steps on either side too, since the points that they share carry the scale across.
            for gap in MATCHED_GAPS:
                for a in range(k - max(gap - 1, 1), k + 1 + (gap == 1)):
                    self._match(a, a + gap)
            self._show(done, len(hard))
        self._take_in_matches()
        breaks = [k for k in hard if not any(_spans(ends, steps[k]) for ends in self._fitted)]
        for count, k in enumerate(breaks):
            self._bridge(breaks[:count][-_REMEMBERED_BREAKS:], k + 1)
        if len(breaks) > 1:
            self._take_in_matches()
        for step in filter(self._is_weak, steps) if self._guide else ():
            assert self._guide
            is_other_place = step not in self._by_following and self._evidence.get(step) == Evidence.CONTRADICTS
            if not (is_other_place or step in self._followed.dissolves) and (
                relation := self._guide.relate(*map(self._followed.keyframe, step))
            ):
                self._predicted.append(Pair.from_network(*step, relation))
        self._pairs = self._sound_pairs()

    def layouts(self) -> list[Layout]:
        """Of each connected part that has two keyframes or more. A join that no points give a scale is undone."""
        while True:
            labels = self._components((pair.first, pair.second) for pair in self._pairs)
            parts = [np.array(self.keyframes)[labels == label] for label in np.flatnonzero(np.bincount(labels) > 1)]
            layouts = list(map(self.lay_out, parts))
            guessed = (frame for layout in layouts for frame in layout.guessed_scale)
            if not (joins := set(filter(None, map(self._weakest_join_at, guessed)))):
                return layouts
            self._refuse(joins)
            self._pairs = self._sound_pairs()

    def lay_out(self, keyframes: np.ndarray) -> Layout:
        members = set(keyframes.tolist())
        pairs = [pair for pair in self._pairs if pair.first in members]
        scales = solve_scales(pairs, keyframes.tolist(), self._network_ranges if self._guide else None)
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

    def close_loops(self, layout: Layout) -> bool:
        """Returns whether any was found."""
        T, places, before = layout.T_world_camera, np.searchsorted(self.keyframes, layout.keyframes), len(self.loops)
        left, candidates = (
            _MATCHED_LOOPS,
            loop_candidates(T[:, :3, 3], layout.ranges, self._oldest_seen(layout.keyframes)),
        )
        for a, b in sorted(candidates, key=lambda ends: ends[0] - ends[1]):  # the longest undo the most drift
            R, limit = T[b, :3, :3].T @ T[a, :3, :3], np.radians(_LOOP_TURN_DEG + _LOOP_TURN_PER_KEYFRAME_DEG * (b - a))
            loop, plausible = (int(layout.keyframes[a]), int(layout.keyframes[b])), partial(_undoes, R, limit)
            if self._follow_loop(*loop, plausible):
                self.loops.append(loop)
                self._follow_loop(loop[0], int(layout.keyframes[b - 2]))  # a second baseline carries the scale
            elif (left := left - 1) >= 0 and self._matcher.add(*loop, plausible):
                self.loops.append(loop)
                for first, second in [(a, a + 2), (b - 2, b), (a + 2, b - 2)]:
                    self._match(places[min(first, b)], places[min(max(second, a), b)])
        if found := len(self.loops) > before:
            self._take_in_matches()
            self.loops = [loop for loop in self.loops if loop not in self._refused]
            self._pairs = self._sound_pairs()
        return found

    @cached_property
    def predicted_frames(self) -> set[int]:
        """The keyframes that the network's poses touch."""
        return {frame for pair in self._predicted for frame in (pair.first, pair.second)}

    def _follow_loop(self, first: int, second: int, plausible: Callable[[Pair], bool] = lambda _: True) -> bool:
        """Follow each frame's tracks into the other. Where that works, it is quicker and finer than descriptors."""
        followed, known = self._followed, dict[int, Observations]()
        own = {frame: followed.observations.in_frame(frame) for frame in (first, second)}
        for start, end in (first, second), (second, first):
            found = found_again(own[start], followed.keyframe(start), followed.keyframe(end), end, self._camera)
            if len(found) < FEW_INLIERS:
                return False
            earlier = self._returned.get(end, found[:0])
            known[end] = Observations.joined(
                [earlier, found[~np.isin(found.track, np.r_[own[end].track, earlier.track])]]
            )
        pair = fit_pair(first, second, Observations.joined([*own.values(), *known.values()]), self._camera)
        if pair is None or not plausible(pair):
            return False
        self._returned |= known
        self._returns.add((first, second))
        return True

    def _sound_pairs(self) -> list[Pair]:
        return [*without_contradicted(self._fitted, self.keyframes, max(GAPS), FEW_INLIERS), *self._predicted]

    def _needs_matching(self, step: tuple[int, int]) -> bool:
        is_few_photos = 2 < len(self.keyframes) == len(self._followed.sharpness) <= FEW_PHOTOS
        return is_few_photos or step not in self._sure

    def _is_hard(self, step: tuple[int, int]) -> bool:
        return step[1] in self._followed.after_hard_step or self._is_weak(step)

    def _is_weak(self, step: tuple[int, int]) -> bool:
        return step not in self._fitted or self._fitted[step].inliers < FEW_INLIERS

    def _fit(self, steps: Iterable[tuple[int, int]]) -> dict[tuple[int, int], Pair]:
        return {step: pair for step in steps if (pair := fit_pair(*step, self.observations, self._camera))}

    def _components(self, pairs: Iterable[tuple[int, int]]) -> np.ndarray:
        """A label for each keyframe."""
        ends = np.searchsorted(self.keyframes, np.reshape(list(pairs), (-1, 2)))
        links = coo_array((np.ones(len(ends)), tuple(ends.T)), shape=(len(self.keyframes),) * 2)
        return connected_components(links, directed=False)[1]

    def _match(self, first: int, second: int) -> bool:
        """By their places among the keyframes."""
        if not 0 <= first < second < len(self.keyframes):
            return False
        ends = self.keyframes[first], self.keyframes[second]
        is_ghosted = any(_spans(ends, cut) and set(ends) & set(cut) for cut in self._followed.dissolves)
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
        matched, colours = self._matcher.tracks(len(self._followed.colours))
        self.observations = Observations.joined([self._followed.observations, matched, *self._returned.values()])
        self.colours = np.concatenate([self._followed.colours, colours])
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
        loops = {(a, b) for a, b in self._matcher.pairs if places[b] - places[a] > max(GAPS)}
        doubted = {(a, b) for a, b in self._fitted if run[places[a]] != run[places[b]] or (a, b) in loops}
        for a, b in sorted(doubted - self._evidence.keys()):
            self._evidence[a, b] = self._check.weigh(self._fitted[a, b], touching[a] + touching[b], self.observations)
        refused = {ends for ends in doubted if self._evidence[ends] == Evidence.CONTRADICTS}
        confirmed = {ends for ends in doubted if self._evidence[ends] == Evidence.CONFIRMS}
        part = self._components(
            self._sure | self._returns | confirmed | (doubted - refused) & self._by_following.keys()
        )
        return refused | loops - confirmed | {(a, b) for a, b in doubted if part[places[a]] != part[places[b]]}

    def _weakest_join_at(self, frame: int) -> tuple[int, int] | None:
        """Among the pairs that only descriptors hold, and that touch the place at which `frame` was taken."""
        labels = self._components(ends for ends, pair in self._fitted.items() if not pair.moves)
        place = {
            other
            for other, label in zip(self.keyframes, labels, strict=True)
            if label == labels[self.keyframes.index(frame)]
        }
        joins = self._fitted.keys() & self._evidence.keys() - self._by_following.keys()
        return min(
            (ends for ends in sorted(joins) if place & set(ends)),
            key=lambda ends: self._fitted[ends].inliers,
            default=None,
        )

    def _network_ranges(self, frame: int, tracks: np.ndarray) -> np.ndarray:
        assert self._guide
        seen = self.observations.in_frame(frame)
        pixels = self._camera.project(seen.ray[np.searchsorted(seen.track, tracks)])[0]
        return look_up(self._guide.range_alone(self._followed.keyframe(frame)), pixels)

    def _oldest_seen(self, keyframes: np.ndarray) -> np.ndarray:
        """For each keyframe, the first one with which it shares enough tracks to need no loop."""
        born, oldest = np.full(len(self.colours), len(keyframes)), np.arange(len(keyframes))
        for place, frame in enumerate(keyframes):
            tracks = self.observations.in_frame(frame).track
            born[tracks] = np.minimum(born[tracks], place)
            oldest[place] = np.sort(np.r_[born[tracks], [place] * (MIN_INLIERS + 1)])[MIN_INLIERS]
        return np.minimum(oldest, np.arange(len(keyframes)) - max(GAPS)).clip(min=0)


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
