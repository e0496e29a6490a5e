"""One pass over the footage: tracks through every frame, keyframes, and the ego mask."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import pairwise

import cv2
import numpy as np

from panopose.frames.ego_mask import SAMPLES, WIDTH, find_ego_mask
from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera
from panopose.geometry.rays import cross, fit_rotation, lengths, median, normalised
from panopose.geometry.reframing import look_up
from panopose.geometry.two_view import MIN_INLIERS, MOVING_SHARE, lowest
from panopose.prefetch import prefetched
from panopose.tracking.features.edits import Tints, find_dissolves, find_edits
from panopose.tracking.features.feature_tracker import FeatureTracker
from panopose.tracking.features.patches import usable_pixels
from panopose.tracking.guide import Guide
from panopose.tracking.observations import Observations
from panopose.tracking.options import TrackerOptions
from panopose.tracking.result import FrameRecord
from panopose.tracking.views import KeyframeCache, View

_GROUND_FACTOR = 2.5
"""The parallax of the ground under the camera counts so many times less."""
_CHANGED_LEVELS, _CHANGED_SHARE = 10, 0.25
"""A keyframe is due once so much has changed around tracks that stay in place, as it does under a title."""
_LOW, _HIGH = np.sin(np.radians([30, 10]))
"""Below the horizon: the ego body is sought beyond the first angle, and the horizon reaches to the second."""
_MIN_LOW_SHARE, _MAX_HIGH_SHARE = 0.25, 0.25
_THRESHOLD_PIXELS, _TRIALS = 0.4, 48


@dataclass
class FeatureTracks:
    """What the pass over the footage leaves for the stages after it."""

    camera: Camera
    options: TrackerOptions
    cache: KeyframeCache
    records: list[FrameRecord] = field(default_factory=list)
    observations: Observations = field(default_factory=lambda: Observations.joined([]))
    on_ego_body: Observations = field(default_factory=lambda: Observations.joined([]))
    """Those that were set aside as the operator's or the vehicle's."""
    colours: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.uint8))
    """By track."""
    blank: list[int] = field(default_factory=list)
    edited: set[int] = field(default_factory=set)
    """The frames of title cards and fades. They get no pose, though a keyframe among them may help to pose others."""
    dissolves: list[tuple[int, int]] = field(default_factory=list)
    """The keyframes before and after each. Either may still hold a ghost of the other's scene."""
    thumbnails: list[np.ndarray] = field(default_factory=list)
    tints: dict[int, Tints] = field(default_factory=dict)
    has_travelled: bool = False
    after_hard_step: set[int] = field(default_factory=set)
    """Both frames of such a step are keyframes."""
    ego_mask: np.ndarray | None = None

    def keyframe(self, frame: int) -> Picture:
        return self.cache[frame].masked(self.ego_mask)

    def add_keyframe(self, frame: int, picture: Picture, seen: Observations) -> None:
        self.cache.add(frame, picture)
        self.tints[frame] = Tints.of(picture.image, seen, self.camera)

    def seen_through(self, camera: Camera) -> "FeatureTracks":
        """The same pixels, as another camera's rays."""
        if camera == self.camera:
            return self
        rays = camera.unproject(self.camera.project(self.observations.ray)[0]).astype(np.float32)
        return replace(self, camera=camera, observations=replace(self.observations, ray=rays))

    def leave_out_edits(self) -> None:
        if not self.cache.frames:
            return
        thumbnails, longest = np.stack(self.thumbnails), self.options.max_fade_frames
        cards, fades = find_edits(thumbnails, self.blank, self.observations, self.camera, self.has_travelled, longest)
        self._leave_out(cards, fades)
        tints = {frame: self.tints[frame] for frame in self.tints.keys() - self.edited}
        for first, after in find_dissolves(tints, self.camera):
            self._cut(first, after)

    def set_ego_tracks_aside(self) -> None:
        """Those on an operator or a vehicle that no mask holds, as it drifts around a stabilised panorama."""
        seen, votes = self.observations, np.zeros(len(self.colours), int)
        for step in pairwise(self.cache.frames) if self.camera.wraps else ():
            tracks, first, second = seen.shared(*step)
            if (ego := _on_ego_body(first, second, _THRESHOLD_PIXELS * self.camera.pixel_angle)) is not None:
                votes[tracks] += np.where(ego, 1, -1)
        is_ego = votes[seen.track] > 0
        self.observations, self.on_ego_body = seen[~is_ego], seen[is_ego]

    def _leave_out(self, frames: set[int], faint: set[int]) -> None:
        """Of the keyframes that are only `faint`, those stay that the frames next to them need."""
        self.edited |= frames | faint
        keyframes, gone = self.cache.frames, self.edited | set(self.blank)
        needed = {end for a, b in pairwise(keyframes) if set(range(a + 1, b)) - gone for end in (a, b)}
        for frame in (frames | faint - needed) & set(keyframes):
            self.cache.remove(frame)
        if dropped := list(frames | faint - needed):
            self.observations = self.observations[~np.isin(self.observations.frame, dropped)]

    def _cut(self, first: int, after: int) -> None:
        """Leave out a dissolve, and let no track cross it. A camera that stood before it keeps its earlier frames."""
        self.dissolves.append((first, after))
        blended = min(frame for frame in self.cache.frames if frame > first)
        self._leave_out(set(range(max(first + 1, 2 * blended - after), after)) - set(self.blank), set())
        seen = self.observations
        self.observations = seen[(seen.frame < after) | ~np.isin(seen.track, seen.in_frame(first).track)]


def track_features(
    frames: Iterable[tuple[FrameRecord, Picture]], tracks: FeatureTracks, guide: Guide | None, auto_mask: bool
) -> None:
    """Follow features through all frames, and enter them in `tracks` with the keyframes that they call for."""
    camera, options, ego, seen = tracks.camera, tracks.options, _EgoFinder(tracks.camera), list[Observations]()
    tracker, keyframe, latest = None, Observations.joined([]), 0
    for frame, (record, view) in enumerate(prefetched((record, View.of(picture)) for record, picture in frames)):
        tracks.records.append(replace(record, sharpness=view.sharpness))
        tracks.thumbnails.append(view.thumbnail)
        if view.is_blank:
            tracks.blank.append(frame)
            continue
        tracker = tracker or FeatureTracker(camera, view, keyframe, guide, options)
        previous = tracker.view
        if auto_mask:
            tracker.ego_mask = ego.add(view.picture.image)
        if is_hard := bool(seen) and tracker.follow(view) < options.hard_share:
            tracks.after_hard_step.add(frame)
            tracks.add_keyframe(latest, previous.picture, seen[-1])
        spacings = _parallax_deg(keyframe, tracker) / options.keyframe_parallax_deg
        if is_key := is_hard or _is_due(keyframe, tracker, spacings, tracks):
            tracker.replenish(has_moved=spacings > 1 / 4)
        seen.append(Observations.of(frame, tracker.tracks, tracker.rays))
        if is_key:
            tracks.add_keyframe(frame, view.picture, keyframe := seen[-1])
        latest, tracks.has_travelled = frame, tracks.has_travelled or spacings > 1
    if tracker:
        tracks.add_keyframe(latest, tracker.view.picture, seen[-1])
        tracks.colours, tracks.ego_mask = np.concatenate(tracker.colours), ego.mask()
        usable = usable_pixels(camera, tracks.ego_mask)
        for place, one in enumerate(seen):  # in place, or a long video's would be in memory three times
            seen[place] = one[look_up(usable, camera.project(one.ray)[0])]
        tracks.observations = Observations.joined(seen)


def _parallax_deg(keyframe: Observations, tracker: FeatureTracker) -> float:
    """How far `MOVING_SHARE` of the view has moved since the keyframe, less the rotation."""
    if len(tracker.tracks) < MIN_INLIERS:
        return 0
    then, now = keyframe.ray[np.searchsorted(keyframe.track, tracker.tracks)], tracker.rays
    parallax = lengths(now - then @ fit_rotation(then, now).T)
    return np.degrees(max(np.quantile(parallax, 1 - MOVING_SHARE), median(parallax[lowest(now)]) / _GROUND_FACTOR))


def _is_due(keyframe: Observations, tracker: FeatureTracker, spacings: float, tracks: FeatureTracks) -> bool:
    """A blurred frame makes a poor keyframe, so a sharp one is awaited for as long again."""
    patience = 2 if tracker.is_blurred else 1
    least = max(MIN_INLIERS, tracks.options.keyframe_track_share**patience * len(keyframe))
    is_long = tracks.camera.wraps and len(tracks.cache) > tracks.options.close_keyframes
    if len(tracker.tracks) < least or spacings > patience + is_long:
        return True
    changed = cv2.absdiff(tracks.thumbnails[keyframe.frame[0]], tracker.view.thumbnail) > _CHANGED_LEVELS
    then = keyframe.ray[np.searchsorted(keyframe.track, tracker.tracks)]
    return changed.mean() > _CHANGED_SHARE and median(lengths(then - tracker.rays)) < tracker.camera.pixel_angle


class _EgoFinder:
    """Keeps small copies of frames spread over all the footage so far, whose length is not known in advance."""

    def __init__(self, camera: Camera) -> None:
        self._camera, self._small = camera, camera.resized(min(camera.width, WIDTH))
        self._samples: list[np.ndarray] = []
        self._count, self._stride, self._due = 0, 1, 8
        self._mask: np.ndarray | None = None

    def add(self, image: np.ndarray) -> np.ndarray | None:
        """Returns the mask so far, which is renewed ever more rarely."""
        if self._count % self._stride == 0:
            size = (self._small.width, self._small.height)
            self._samples.append(cv2.resize(image, size, interpolation=cv2.INTER_AREA))
            if len(self._samples) > SAMPLES:
                self._samples, self._stride = self._samples[::2], 2 * self._stride
        self._count += 1
        if self._count == self._due:
            self._mask, self._due = self.mask(), 10 * self._due
        return self._mask

    def mask(self) -> np.ndarray | None:
        mask = find_ego_mask(self._samples, self._camera)
        return None if mask.all() else mask


def _on_ego_body(first: np.ndarray, second: np.ndarray, threshold: float) -> np.ndarray | None:
    """Which rays are. None if it could not be told from the scene.

    It travels with the camera, so it shows no parallax and only ever turns. So does distant scenery, but the ego body
    lies below the camera, and the horizon does not turn with it.
    """
    low, high = np.flatnonzero(first[:, 1] > _LOW), first[:, 1] < _HIGH
    if min(len(low), high.sum()) < MIN_INLIERS:
        return None
    samples = low[np.random.default_rng(0).integers(len(low), size=(2, _TRIALS))]
    turns = _frames(*second[samples]).mT @ _frames(*first[samples])
    agreeing = lengths(first[low] @ turns.mT - second[low]) < 2 * threshold
    members = low[agreeing[agreeing.sum(axis=1).argmax()]]
    if len(members) < MIN_INLIERS:
        return np.zeros(len(first), bool)
    ego = lengths(first @ fit_rotation(first[members], second[members]).T - second) < threshold
    if ego[high].mean() > _MAX_HIGH_SHARE:
        return None
    return ego & (ego[low].mean() > _MIN_LOW_SHARE)


def _frames(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Orthonormal rows (k, 3, 3) that turn as two rays do."""
    across = normalised(cross(a, b))
    return np.stack([a, across, cross(a, across)], axis=1)
