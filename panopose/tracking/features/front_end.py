"""One pass over the footage: tracks through every frame, keyframes, and the ego mask."""

from collections.abc import Iterable
from dataclasses import dataclass, field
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
from panopose.tracking.features.feature_tracker import HARD_SHARE, FeatureTracker
from panopose.tracking.features.patches import usable_pixels
from panopose.tracking.guide import Guide
from panopose.tracking.observations import Observations
from panopose.tracking.views import KeyframeCache, View

# JOINED: Tracks on an operator or a vehicle that no mask holds, as it drifts around a stabilised panorama.
# JOINED: A rig travels with the camera, so it shows no parallax and only ever turns. So does distant scenery, but a rig lies
# JOINED: below the camera, and the horizon does not turn with it.


_LOW, _HIGH = np.sin(np.radians([30, 10]))
"""Below the horizon: a rig is sought beyond the first angle, and the horizon reaches to the second."""
_MIN_LOW_SHARE, _MAX_HIGH_SHARE = 0.25, 0.25
_THRESHOLD_PIXELS, _TRIALS = 0.4, 48


def is_on_rig(observations: Observations, keyframes: list[int], camera: Camera) -> np.ndarray:
    """For each observation, whether its track moved with a rig in most of its steps between keyframes."""
    votes = np.zeros(observations.track.max(initial=-1) + 1, int)
    for a, b in pairwise(map(observations.in_frame, keyframes)) if camera.wraps else ():
        tracks, in_a, in_b = np.intersect1d(a.track, b.track, assume_unique=True, return_indices=True)
        if (rig := _rig(a.ray[in_a], b.ray[in_b], _THRESHOLD_PIXELS * camera.pixel_angle)) is not None:
            votes[tracks] += np.where(rig, 1, -1)
    return votes[observations.track] > 0


def _rig(first: np.ndarray, second: np.ndarray, threshold: float) -> np.ndarray | None:
    """None if a rig could not be told from the scene."""
    low, high = np.flatnonzero(first[:, 1] > _LOW), first[:, 1] < _HIGH
    if min(len(low), high.sum()) < MIN_INLIERS:
        return None
    samples = low[np.random.default_rng(0).integers(len(low), size=(2, _TRIALS))]
    turns = _frames(*second[samples]).mT @ _frames(*first[samples])
    agreeing = lengths(first[low] @ turns.mT - second[low]) < 2 * threshold
    members = low[agreeing[agreeing.sum(axis=1).argmax()]]
    if len(members) < MIN_INLIERS:
        return np.zeros(len(first), bool)
    rig = lengths(first @ fit_rotation(first[members], second[members]).T - second) < threshold
    if rig[high].mean() > _MAX_HIGH_SHARE:
        return None
    return rig & (rig[low].mean() > _MIN_LOW_SHARE)


def _frames(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Orthonormal rows (k, 3, 3) that turn as two rays do."""
    across = normalised(cross(a, b))
    return np.stack([a, across, cross(a, across)], axis=1)


# JOINED: One pass over the footage: tracks through every frame, keyframes, and the mask of the rig.


KEYFRAME_PARALLAX_DEG = 3
"""A frame is a keyframe once `MOVING_SHARE` of the view has moved so far since the last one, less the rotation."""
_GROUND_FACTOR = 2.5
"""Or the ground under the camera so many times as far."""
KEYFRAME_TRACK_SHARE = 0.6
"""Or once no more than this share of that one's tracks is left."""
_CHANGED_LEVELS, _CHANGED_SHARE = 10, 0.25
"""Or once so much of the picture has changed around tracks that stay in place, as it does under a title."""
CLOSE_KEYFRAMES = 100
"""After so many, a panorama's keyframes lie twice as far apart. A short walk needs them all; a long one, the time."""


@dataclass
class Followed:
    album: KeyframeCache
    """The keyframes."""
    observations: Observations = field(default_factory=lambda: Observations.joined([]))
    on_rig: Observations = field(default_factory=lambda: Observations.joined([]))
    """Those that were set aside as the operator's or the vehicle's."""
    colours: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.uint8))
    """By track."""
    sharpness: list[float] = field(default_factory=list)
    """By frame."""
    blank: list[int] = field(default_factory=list)
    edited: set[int] = field(default_factory=set)
    """The frames of title cards and fades. They get no pose, though a keyframe among them may help to pose others."""
    dissolves: list[tuple[int, int]] = field(default_factory=list)
    """The keyframes before and after each. Either may still hold a ghost of the other's scene."""
    thumbnails: list[np.ndarray] = field(default_factory=list)
    after_hard_step: set[int] = field(default_factory=set)
    """Both frames of such a step are keyframes."""
    ego_mask: np.ndarray | None = None

    def keyframe(self, frame: int) -> Picture:
        return self.album[frame].masked(self.ego_mask)

    def all_in_frame(self, frame: int) -> Observations:
        return Observations.joined([self.observations.in_frame(frame), self.on_rig.in_frame(frame)])

    def leave_out(self, frames: set[int], faint: set[int]) -> None:
        """Of the keyframes that are only `faint`, those stay that the frames next to them need."""
        self.edited |= frames | faint
        keyframes, gone = self.album.frames, self.edited | set(self.blank)
        needed = {end for a, b in pairwise(keyframes) if set(range(a + 1, b)) - gone for end in (a, b)}
        for frame in (frames | faint - needed) & set(keyframes):
            self.album.remove(frame)
        if dropped := list(frames | faint - needed):
            self.observations = self.observations[~np.isin(self.observations.frame, dropped)]

    def cut(self, first: int, after: int) -> None:
        """Leave out a dissolve, and let no track cross it. A camera that stood before it keeps its earlier frames."""
        self.dissolves.append((first, after))
        blended = min(frame for frame in self.album.frames if frame > first)
        self.leave_out(set(range(max(first + 1, 2 * blended - after), after)) - set(self.blank), set())
        seen = self.observations
        self.observations = seen[(seen.frame < after) | ~np.isin(seen.track, seen.in_frame(first).track)]


def follow_footage(
    pictures: Iterable[Picture], camera: Camera, album: KeyframeCache, guide: Guide | None, auto_mask: bool
) -> Followed:
    result, rig, seen = Followed(album), _RigFinder(camera), list[Observations]()
    follower, keyframe, latest, tints = None, Observations.joined([]), 0, dict[int, Tints]()
    has_travelled = False
    for frame, view in enumerate(prefetched(map(View.of, pictures))):
        result.sharpness.append(view.sharpness)
        result.thumbnails.append(view.thumbnail)
        if view.is_blank:
            result.blank.append(frame)
            continue
        follower = follower or FeatureTracker(camera, view, guide)
        previous = follower.view
        if auto_mask:
            follower.ego_mask = rig.add(view.picture.image)
        if is_hard := bool(seen) and follower.follow(view) < HARD_SHARE:
            result.after_hard_step.add(frame)
            album.add(latest, previous.picture)
            tints[latest] = Tints.of(previous.picture.image, seen[-1], camera)
        parallax_deg, is_long = _parallax_deg(keyframe, follower), camera.wraps and len(album) > CLOSE_KEYFRAMES
        is_due = _is_due(keyframe, follower, parallax_deg, is_long) or _has_changed(keyframe, follower, result)
        if is_key := is_hard or is_due:
            follower.replenish(has_moved=parallax_deg > KEYFRAME_PARALLAX_DEG / 4)
            album.add(frame, view.picture)
        seen.append(Observations.of(frame, follower.tracks, follower.rays))
        if is_key:
            keyframe, tints[frame] = seen[-1], Tints.of(view.picture.image, seen[-1], camera)
        latest, has_travelled = frame, has_travelled or parallax_deg > KEYFRAME_PARALLAX_DEG
    if follower:
        album.add(latest, follower.view.picture)
        tints[latest] = Tints.of(follower.view.picture.image, seen[-1], camera)
        result.colours, result.ego_mask = np.concatenate(follower.colours), rig.mask()
        usable = usable_pixels(camera, result.ego_mask)
        for place, one in enumerate(seen):
            seen[place] = one[look_up(usable, camera.project(one.ray)[0])]
        result.observations = Observations.joined(seen)
        seen.clear()
        thumbnails = np.stack(result.thumbnails)
        result.leave_out(*find_edits(thumbnails, result.blank, result.observations, camera, has_travelled))
        for first, after in find_dissolves({frame: tints[frame] for frame in tints.keys() - result.edited}):
            result.cut(first, after)
        if auto_mask:
            on_rig = is_on_rig(result.observations, album.frames, camera)
            result.observations, result.on_rig = result.observations[~on_rig], result.observations[on_rig]
    return result


def _parallax_deg(keyframe: Observations, follower: FeatureTracker) -> float:
    if len(follower.tracks) < MIN_INLIERS:
        return 0
    then, now = keyframe.ray[np.searchsorted(keyframe.track, follower.tracks)], follower.rays
    parallax = lengths(now - then @ fit_rotation(then, now).T)
    return np.degrees(max(np.quantile(parallax, 1 - MOVING_SHARE), median(parallax[lowest(now)]) / _GROUND_FACTOR))


def _is_due(keyframe: Observations, follower: FeatureTracker, parallax_deg: float, is_long: bool) -> bool:
    """A blurred frame makes a poor keyframe, so a sharp one is awaited for as long again."""
    patience = 2 if follower.is_blurred else 1
    is_thinned = len(follower.tracks) < max(MIN_INLIERS, KEYFRAME_TRACK_SHARE**patience * len(keyframe))
    return is_thinned or parallax_deg > (patience + is_long) * KEYFRAME_PARALLAX_DEG


def _has_changed(keyframe: Observations, follower: FeatureTracker, followed: Followed) -> bool:
    changed = cv2.absdiff(followed.thumbnails[keyframe.frame[0]], follower.view.thumbnail) > _CHANGED_LEVELS
    then = keyframe.ray[np.searchsorted(keyframe.track, follower.tracks)]
    return changed.mean() > _CHANGED_SHARE and median(lengths(then - follower.rays)) < follower.camera.pixel_angle


class _RigFinder:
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
