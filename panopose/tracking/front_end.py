"""One pass over the footage: tracks through every frame, keyframes, and the mask of the rig."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise

import cv2
import numpy as np

from panopose import masking
from panopose.ahead import one_ahead
from panopose.geometry.camera import Camera
from panopose.geometry.rays import fit_rotation, lengths, median
from panopose.tracking.corners import look_up, usable_pixels
from panopose.tracking.dissolves import Tints, find_dissolves
from panopose.tracking.edits import find_edits
from panopose.tracking.follower import HARD_SHARE, Follower
from panopose.tracking.guide import Guide
from panopose.tracking.observations import Observations
from panopose.tracking.rig_tracks import is_on_rig
from panopose.tracking.two_view import MIN_INLIERS, MOVING_SHARE, lowest
from panopose.tracking.views import Album, Picture, View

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
    album: Album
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
    rig_mask: np.ndarray | None = None

    def keyframe(self, frame: int) -> Picture:
        return self.album[frame].masked(self.rig_mask)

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
    pictures: Iterable[Picture], camera: Camera, album: Album, guide: Guide | None, auto_mask: bool
) -> Followed:
    result, rig, seen = Followed(album), _RigFinder(camera), list[Observations]()
    follower, keyframe, latest, tints = None, Observations.joined([]), 0, dict[int, Tints]()
    has_travelled = False
    for frame, view in enumerate(one_ahead(map(View.of, pictures))):
        result.sharpness.append(view.sharpness)
        result.thumbnails.append(view.thumbnail)
        if view.is_blank:
            result.blank.append(frame)
            continue
        follower = follower or Follower(camera, view, guide)
        previous = follower.view
        if auto_mask:
            follower.rig_mask = rig.add(view.picture.image)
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
        result.colours, result.rig_mask = np.concatenate(follower.colours), rig.mask()
        usable = usable_pixels(camera, result.rig_mask)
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


def _parallax_deg(keyframe: Observations, follower: Follower) -> float:
    if len(follower.tracks) < MIN_INLIERS:
        return 0
    then, now = keyframe.ray[np.searchsorted(keyframe.track, follower.tracks)], follower.rays
    parallax = lengths(now - then @ fit_rotation(then, now).T)
    return np.degrees(max(np.quantile(parallax, 1 - MOVING_SHARE), median(parallax[lowest(now)]) / _GROUND_FACTOR))


def _is_due(keyframe: Observations, follower: Follower, parallax_deg: float, is_long: bool) -> bool:
    """A blurred frame makes a poor keyframe, so a sharp one is awaited for as long again."""
    patience = 2 if follower.is_blurred else 1
    is_thinned = len(follower.tracks) < max(MIN_INLIERS, KEYFRAME_TRACK_SHARE**patience * len(keyframe))
    return is_thinned or parallax_deg > (patience + is_long) * KEYFRAME_PARALLAX_DEG


def _has_changed(keyframe: Observations, follower: Follower, followed: Followed) -> bool:
    changed = cv2.absdiff(followed.thumbnails[keyframe.frame[0]], follower.view.thumbnail) > _CHANGED_LEVELS
    then = keyframe.ray[np.searchsorted(keyframe.track, follower.tracks)]
    return changed.mean() > _CHANGED_SHARE and median(lengths(then - follower.rays)) < follower.camera.pixel_angle


class _RigFinder:
    """Keeps small copies of frames spread over all the footage so far, whose length is not known in advance."""

    def __init__(self, camera: Camera) -> None:
        self._camera, self._small = camera, camera.resized(min(camera.width, masking.WIDTH))
        self._samples: list[np.ndarray] = []
        self._count, self._stride, self._due = 0, 1, 8
        self._mask: np.ndarray | None = None

    def add(self, image: np.ndarray) -> np.ndarray | None:
        """Returns the mask so far, which is renewed ever more rarely."""
        if self._count % self._stride == 0:
            size = (self._small.width, self._small.height)
            self._samples.append(cv2.resize(image, size, interpolation=cv2.INTER_AREA))
            if len(self._samples) > masking.SAMPLES:
                self._samples, self._stride = self._samples[::2], 2 * self._stride
        self._count += 1
        if self._count == self._due:
            self._mask, self._due = self.mask(), 10 * self._due
        return self._mask

    def mask(self) -> np.ndarray | None:
        mask = masking.rig_mask(self._samples, self._camera)
        return None if mask.all() else mask
