"""Joins a camera's chapter files: clips of which one goes on from the last frame of another.

The end of the one and the start of the other are tracked again as one short clip, a bridge. Its poses give the
similarity between their worlds, and its points tie the seam. It needs no weights.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from panopose.frames.motion import MotionMeter, View
from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera
from panopose.geometry.pose import invert, nearest_rotation, pose_from, rotation_angle
from panopose.geometry.rays import lengths, normalised
from panopose.tracking.observations import Observations
from panopose.tracking.result import Segment, Source, Status, Tracked, largest_first
from panopose.tracking.tracker import Show, track_frames

KEYFRAMES = 10
"""Of each clip in a bridge. Keyframes lie a step apart even if the camera stood still at the seam."""
LIKELIEST = 3
"""An end is compared with so many starts that look most like it, and with that of the next source."""
MAX_STEPS, STILL_DEG = 3, 0.5
"""The step across a seam is at most so many of those beside it, plus this much parallax. More is a jump."""
MAX_TURN_DEG, MAX_SHIFT = 1, 0.05
"""How far a bridge's poses may be from a clip's own. The shift is a share of their spread."""
MIN_TIES, MAX_ERROR = 20, 2
"""Points that both sides see, and the pixels by which an observation may miss."""
_WAVES, _IN_A_ROW = 16, 4

Pictures = Callable[[list[int]], Iterator[Picture]]
"""Reads the frames at ascending places, with their masks, each at the width at which its clip was tracked."""


@dataclass(frozen=True)
class _End:
    """The start or the end of a clip."""

    source: Source
    places: list[int]
    """Those for a bridge, from the outermost frame inwards."""
    outermost: list[int]
    """A few frames in a row."""
    view: View
    step_deg: float
    """The most parallax between two of `outermost`."""


@dataclass(frozen=True)
class _Similarity:
    R: np.ndarray
    scale: float
    before: np.ndarray
    after: np.ndarray
    """Where the point `before` goes."""

    def points(self, points: np.ndarray) -> np.ndarray:
        return self.scale * (points - self.before) @ self.R.T + self.after

    def poses(self, T: np.ndarray) -> np.ndarray:
        return pose_from(self.R @ T[:, :3, :3], self.points(T[:, :3, 3]))

    def segment(self, segment: Segment) -> Segment:
        return replace(segment, T_world_camera=self.poses(segment.T_world_camera), points=self.points(segment.points))


def join_chapters(tracked: Tracked, pictures: Pictures, is_metric: bool, show: Show = lambda *_: None) -> Tracked:
    """For several sources. If `is_metric`, the segments that have a camera height are in metres."""
    meter, clips = MotionMeter(tracked.camera), [source for source in tracked.sources if not source.is_tour]
    if len(clips) < 2:
        return tracked
    tails, heads = ([_end(tracked, one, way, pictures, meter) for one in clips] for way in (-1, 1))
    seams, segments, used = _seams(tails, heads, meter), list(tracked.segments), set[int]()
    for done, (tail, head) in enumerate(seams):
        show(done, len(seams), "chapters")
        ends = tail.places[0], head.places[0]
        first, second = (next(k for k, one in enumerate(segments) if place in one.frames) for place in ends)
        if first == second or used & set(ends) or not (bridge := _bridge(tracked, tail, head, pictures)):
            continue
        sides = sorted([(segments[first], tail), (segments[second], head)], key=lambda side: side[0].frames[0])
        camera = min(tail.source.camera, head.source.camera, key=lambda camera: camera.width)
        if merged := _merged(*sides[0], *sides[1], bridge, camera, is_metric):
            segments = [one for k, one in enumerate(segments) if k not in (first, second)] + [merged]
            used |= set(ends)
    if not used:
        return tracked
    segments = largest_first(segments)
    return replace(tracked, segments=segments, is_metric=is_metric and segments[0].camera_height is not None)


def _end(tracked: Tracked, source: Source, way: int, pictures: Pictures, meter: MotionMeter) -> _End | None:
    """None if the outermost frame has no pose. `way` leads into the clip."""
    outer = source.places[::way][0]
    if not (segment := next((one for one in tracked.segments if outer in one.frames), None)):
        return None
    inwards = segment.frames[::way].tolist()
    keyframes = [place for place in inwards[1:] if tracked.status[place] == Status.KEYFRAME]
    outermost = sorted(inwards[:_IN_A_ROW])
    views = [meter.view(one.image, one.mask) for one in pictures(outermost)][::way]
    steps = [meter.between(*pair).parallax_deg for pair in pairwise(views)]
    return _End(source, [outer, *(keyframes or inwards[1:2])[:KEYFRAMES]], outermost, views[0], max(steps, default=0))


def _seams(tails: list[_End | None], heads: list[_End | None], meter: MotionMeter) -> list[tuple[_End, _End]]:
    """Pairs that are no further apart than two frames of a clip, the nearest first."""
    looks, found = {k: _look(head.view) for k, head in enumerate(heads) if head}, []
    for own, tail in enumerate(tails):
        if tail is None:
            continue
        look = _look(tail.view)
        distances = {k: np.linalg.norm(look - other) for k, other in looks.items() if k != own}
        for k in sorted({*sorted(distances, key=distances.__getitem__)[:LIKELIEST], own + 1} & distances.keys()):
            head = heads[k]
            assert head
            motion = meter.between(tail.view, head.view)
            if not motion.is_cut and motion.parallax_deg <= MAX_STEPS * max(tail.step_deg, head.step_deg) + STILL_DEG:
                found.append((motion.parallax_deg, tail, head))
    return [(tail, head) for _, tail, head in sorted(found, key=lambda one: one[0])]


def _look(view: View) -> np.ndarray:
    """The longest waves of each row, whose heights no heading changes."""
    return normalised(np.abs(np.fft.rfft(view.grey)[:, 1:_WAVES]).ravel())


def _bridge(tracked: Tracked, tail: _End, head: _End, pictures: Pictures) -> Segment | None:
    """With the frames' places in `tracked`. None unless it is one part, with points that carry its scale."""
    camera = min(tail.source.camera, head.source.camera, key=lambda camera: camera.width)
    sides = tail.places[::-1], head.places
    frames = (
        (tracked.frames[place], picture.resized(camera))
        for places in sides
        for place, picture in zip(places, pictures(places), strict=True)
    )
    places = np.concatenate(sides)
    found = track_frames(frames, camera, auto_mask=False).segments
    if not found or len((bridge := found[0]).frames) < len(places) or bridge.guessed_scale or bridge.torn:
        return None
    order, seen = np.argsort(places), bridge.observations
    seen = Observations.of(places[seen.frame], seen.track, seen.ray)
    return Segment(places[order], bridge.T_world_camera[order], bridge.points, bridge.colours, seen)


def _merged(
    first: Segment, first_end: _End, second: Segment, second_end: _End, bridge: Segment, camera: Camera, is_metric: bool
) -> Segment | None:
    """In the world of `first`. None if the bridge disagrees with either."""
    ours, theirs = _onto(first, bridge, first_end.places), _onto(second, bridge, second_end.places)
    if not (ours and theirs) or (bridge.moves and len(np.unique(_across(bridge, first_end).track)) < MIN_TIES):
        return None
    if not (first.moves and second.moves):  # a camera that only turns has no unit
        scale = (ours if first.moves else theirs).scale
        ours, theirs = replace(ours, scale=scale), replace(theirs, scale=scale)
    bridge = ours.segment(bridge)
    seam = ours.points(theirs.before)
    has_metres = [is_metric and one.moves and one.camera_height is not None for one in (first, second)]
    scale = ours.scale / theirs.scale
    if all(has_metres) and not camera.wraps:  # a drive's scale drifts, and the road has set it for each step
        scale = 1
    second = _Similarity(ours.R @ theirs.R.T, scale, theirs.after, seam).segment(second)
    whole = _together(first, second)
    if _is_jump(whole, first_end, second_end):
        return None
    ties = _ties(whole, bridge, first_end, camera)
    rows, tracks = np.unique(ties.track, return_inverse=True)
    ties = Observations.of(ties.frame, tracks + len(whole.points), ties.ray)
    ends = first_end.places[0], second_end.places[0]
    whole = replace(
        whole,
        points=np.vstack([whole.points, bridge.points[rows]]),
        colours=np.vstack([whole.colours, bridge.colours[rows]]),
        observations=Observations.joined([whole.observations, ties]),
        pairs=(*whole.pairs, (min(ends), max(ends))),
    )
    if not has_metres[1]:
        return whole
    share = len(second.frames) / len(whole.frames) if has_metres[0] else 1  # each ground has its say in the metre
    whole = _Similarity(np.eye(3), scale**-share, np.zeros(3), np.zeros(3)).segment(whole)
    unsure = second.unsure_metres and (first.unsure_metres or not has_metres[0])
    return replace(whole, camera_height=(first if has_metres[0] else second).camera_height, unsure_metres=unsure)


def _onto(segment: Segment, bridge: Segment, places: list[int]) -> _Similarity | None:
    """From the bridge's world into the segment's, by their poses at `places`. It is exact at the first of those."""
    own, bridged = _poses(segment, np.array(places)), _poses(bridge, np.array(places))
    turns = own[:, :3, :3] @ bridged[:, :3, :3].mT
    R = nearest_rotation(turns.sum(axis=0))
    if np.degrees(rotation_angle(turns @ R.T)).max() > MAX_TURN_DEG:
        return None
    targets, sources = (T[:, :3, 3] - T[:, :3, 3].mean(axis=0) for T in (own, bridged))
    scale = 1.0
    if segment.moves:
        scale = float(np.sum(targets * (sources @ R.T)) / max(np.sum(sources**2), 1e-18))
        if scale <= 0 or np.linalg.norm(scale * sources @ R.T - targets) > MAX_SHIFT * np.linalg.norm(targets):
            return None
    return _Similarity(R, scale, bridged[0, :3, 3], own[0, :3, 3])


def _is_jump(whole: Segment, *ends: _End) -> bool:
    """By lengths, since down a road or between frames that are far apart, parallax says little of them."""
    rows = [end.outermost for end in ends] + [[end.places[0] for end in ends]]
    *beside, across = (lengths(np.diff(_poses(whole, np.array(row))[:, :3, 3], axis=0)).max(initial=0) for row in rows)
    seen = whole.points[whole.observations.in_frame(outer := ends[0].places[0]).track]
    distance = np.median(lengths(seen - _poses(whole, np.array(outer))[:3, 3])) if len(seen) else np.inf
    return bool(across > MAX_STEPS * max(beside) + np.radians(STILL_DEG) * distance)


def _poses(segment: Segment, places: np.ndarray) -> np.ndarray:
    return segment.T_world_camera[np.searchsorted(segment.frames, places)]


def _across(bridge: Segment, end: _End) -> Observations:
    """The observations of the points that show on both sides of the seam."""
    seen = bridge.observations
    is_own = np.isin(seen.frame, end.places)
    return seen[np.isin(seen.track, np.intersect1d(seen.track[is_own], seen.track[~is_own]))]


def _ties(whole: Segment, bridge: Segment, end: _End, camera: Camera) -> Observations:
    """Those across the seam that fit the clips' own poses too."""
    seen = bridge.observations
    T_camera_world = invert(_poses(whole, seen.frame))
    points = np.einsum("nij,nj->ni", T_camera_world[:, :3, :3], bridge.points[seen.track]) + T_camera_world[:, :3, 3]
    fits = lengths(normalised(points) - seen.ray) < MAX_ERROR * camera.pixel_angle
    return _across(replace(bridge, observations=seen[fits]), end)


def _together(first: Segment, second: Segment) -> Segment:
    """Two that are in one world."""
    order = np.argsort(frames := np.concatenate([first.frames, second.frames]))
    seen = replace(second.observations, track=second.observations.track + np.int32(len(first.points)))
    marks = ("loops", "guessed_scale", "unexplained", "torn", "pairs")
    return replace(
        first,
        frames=frames[order],
        T_world_camera=np.concatenate([first.T_world_camera, second.T_world_camera])[order],
        points=np.vstack([first.points, second.points]),
        colours=np.vstack([first.colours, second.colours]),
        observations=Observations.joined([first.observations, seen]),
        **{name: (*getattr(first, name), *getattr(second, name)) for name in marks},  # type: ignore[arg-type]
    )
