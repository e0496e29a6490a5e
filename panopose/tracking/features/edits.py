"""Finds the frames that an editor made: title cards, fades and dissolves."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from panopose.frames.cards import flat_runs, frozen_runs, runs
from panopose.geometry.camera import Camera
from panopose.geometry.rays import lengths, median
from panopose.geometry.reframing import interpolate
from panopose.tracking.observations import Observations
from panopose.tracking.result import Segment
from panopose.tracking.views import THUMBNAIL

_MIN_FROZEN = 3
_MOVED_PIXELS, _FEW_TRACKS, _MIN_TRACKS = 2, 0.25, 20
_FADED_CONTRAST = 0.2
"""A clip that starts or ends with so little of its contrast does so within a fade."""

_TINT_WIDTH = 256
_USUAL_FACTOR, _LIMITS, _MIN_MEAN = 1.7, (0.08, 0.2), 0.12
"""Over two keyframes, colours change by 0.04 to 0.09 of what sets tracks apart, and in a dissolve by 0.13 or more."""
_WHOLE_CHANGE, _UNSEEN_CHANGE = (0.8, 4), 0.18
"""What these add up to in one dissolve, and what one counts whose tracks are lost."""
_STEADY_GROWTH = 1.5
"""Of the change over two keyframes, beside that over one. It is 2 for a blend, and 1 for noise or passing shadows."""
_SURVIVING_SHARE, _MORPHED = 0.3, 0.6
"""Some patches are followed from one scene into the other. If more are, their colours must have changed so much."""
_NARROW_PEAK = 0.25
"""A pinhole camera's tracks also end by leaving the view, and change by up to 0.22 as a car turns into the sun."""


def find_edits(
    thumbnails: np.ndarray,
    blank: list[int],
    observations: Observations,
    camera: Camera,
    has_travelled: bool,
    max_fade: int,
) -> tuple[set[int], set[int]]:
    """The frames of cards, and those of fades.

    A card is nearly all one grey, or it is frozen and fades into a walk. A dark room or a standing camera may look so
    too, but their tracks go on into the footage, and a card's end where they began.
    """
    count, limit = len(thumbnails), _MOVED_PIXELS * camera.pixel_angle
    is_blank = np.isin(np.arange(count), blank)
    flat = flat_runs(thumbnails, is_blank)
    cards, fades = set[int](), set[int]()

    def beside(run: range) -> Iterator[range]:
        """From each end of it outward: the fade, and last the first frame that is clear of it."""
        for end, way in (run[0], -1), (run[-1], 1):
            if 0 <= end + way < count:
                length = _fade_length(range(count)[end::way], max_fade, thumbnails, observations, camera)
                yield range(end + way, end + way * (length + 2), way)

    for run in runs(is_blank):
        fades.update(frame for side in beside(run) for frame in side[:-1])
    for end in {0, count - 1}:
        for side in beside(range(end, end + 1)):
            if thumbnails[end].std() < _FADED_CONTRAST * thumbnails[side[-1]].std() and len(side) > 1:
                fades.update([end, *side[:-1]])
    for run in flat + (frozen_runs(thumbnails, _MIN_FROZEN) if has_travelled else []):
        sides = [side for side in beside(run) if not is_blank[side[-1]] and side[-1] not in fades]
        if not sides or is_blank[run[0]]:
            continue
        fates = [_fate(observations, side.start - side.step, side, limit) for side in sides]
        is_ended = all(moved <= _FEW_TRACKS and alive < _FEW_TRACKS for moved, alive in fates)
        if is_ended and (run in flat or any(len(side) > 1 for side in sides)):
            cards.update(run)
            fades.update(frame for side in sides for frame in side[:-1])
    fades -= cards | set(blank)
    return cards, fades if len(cards) + len(fades) + len(blank) <= count - 2 else set()


def still_pictures(thumbnails: list[np.ndarray], segments: list[Segment]) -> set[int]:
    """Beside a walk, a part that nothing joins to it is a card if it is mostly frozen. The rest may begin a fade."""
    still = [segment.frames.tolist() for segment in segments if not segment.moves]
    found = set[int]()
    for frames in still if len(still) < len(segments) else ():
        if sum(map(len, frozen_runs(np.stack([thumbnails[k] for k in frames]), 2))) > len(frames) / 2:
            found.update(frames)
    return found


def _fade_length(frames: range, most: int, thumbnails: np.ndarray, observations: Observations, camera: Camera) -> int:
    """Through a fade, the difference from the card, `frames[0]`, grows evenly. After a cut, it is whole at once.

    It is measured along the tracks, since the camera's own motion makes it grow too.
    """
    card, small = thumbnails[frames[0]].astype(np.float32), camera.resized(*THUMBNAIL)
    for step in range(1, min(len(frames), most + 2)):
        ahead = min(max(1, step // 4), len(frames) - 1 - step)
        first, second = frames[step], frames[step + ahead]
        tracks, *rays = observations.shared(first, second)
        before, after = thumbnails[first] - card, thumbnails[second] - card
        if len(tracks) >= _MIN_TRACKS:
            then, now = (small.project(one[None])[0] for one in rays)
            before = interpolate(before, then, False)
            after = interpolate(thumbnails[second].astype(np.float32), now, False) - interpolate(card, then, False)
        if np.sum(before * after) <= (1 + 0.3 * ahead / step) * np.sum(before * before):
            return step - 1
    return 0


def _fate(observations: Observations, frame: int, later: range, limit: float) -> tuple[float, float]:
    """The share of a frame's tracks that move in the `later` frames, and the share that the last of those sees."""
    seen = observations.in_frame(frame)
    moved, rows = np.zeros(len(seen), bool), np.zeros(0, int)
    for other in map(observations.in_frame, later[:: -1 - len(later) // 8][::-1]):
        _, rows, found = np.intersect1d(seen.track, other.track, assume_unique=True, return_indices=True)
        moved[rows] |= lengths(seen.ray[rows] - other.ray[found]) > limit
    return (moved.mean(), len(rows) / len(seen)) if len(seen) else (0, 0)


@dataclass(frozen=True)
class Tints:
    """The colour around each track of a keyframe."""

    track: np.ndarray
    colour: np.ndarray

    @classmethod
    def of(cls, image: np.ndarray, seen: Observations, camera: Camera) -> "Tints":
        small = camera.resized(_TINT_WIDTH)
        image = cv2.resize(image, (2 * small.width, 2 * small.height))
        image = cv2.GaussianBlur(cv2.resize(image, (small.width, small.height)), (5, 5), 1)
        pixels = np.r_[small.project(seen.ray)[0], [[0, 0]]]  # OpenCV needs one at least
        return cls(seen.track, interpolate(image, pixels[None], wraps=True)[0, :-1])


def find_dissolves(tints: dict[int, Tints], camera: Camera) -> Iterator[tuple[int, int]]:
    """The last keyframe before each, and the first after it. Tracks of both scenes live in it, and would join them.

    A track keeps its colour on a walk, whatever the exposure. Through a dissolve it takes the other scene's, and ends.
    """
    frames = sorted(tints)
    steps, changes = (
        np.array([_change(tints[a], tints[b]) for a, b in zip(frames, frames[gap:], strict=False)]) for gap in (1, 2)
    )
    if np.isnan(changes).all():
        return
    growths = 2 * changes / (steps[:-1] + steps[1:] + 1e-6)
    is_high = ~(changes < np.clip(_USUAL_FACTOR * np.nanquantile(changes, 0.25), *_LIMITS))
    is_high[1:-1] |= is_high[:-2] & is_high[2:]
    for run in runs(is_high):
        is_seen, before, after = np.isfinite(growths[run]), tints[frames[run.start]], tints[frames[run.stop + 1]]
        own, survivors = changes[run][is_seen], np.isin(before.track, after.track)
        few = _SURVIVING_SHARE * len(survivors) if camera.wraps else _MIN_TRACKS
        if (
            _WHOLE_CHANGE[0] < own.sum() + _UNSEEN_CHANGE * min((~is_seen).sum(), 2) < _WHOLE_CHANGE[1]
            and own.mean() > _MIN_MEAN
            and (camera.wraps or own.max() > _NARROW_PEAK)
            and median(growths[run][is_seen]) > _STEADY_GROWTH
            and (survivors.sum() < few or _change(before, after) > _MORPHED)
        ):
            yield frames[run.start + 1], frames[run.stop]


def _change(first: Tints, second: Tints) -> float:
    """How unlike themselves the tracks look, as a share of how unlike each other. Each channel may have any gain."""
    _, *rows = np.intersect1d(first.track, second.track, assume_unique=True, return_indices=True)
    if len(rows[0]) < _MIN_TRACKS:
        return np.nan
    before, after = (one.colour[shared].astype(np.float32) for one, shared in zip((first, second), rows, strict=True))
    # The same tone curve for both: the k-th darkest track gets the value that the k-th darkest had.
    np.put_along_axis(after, after.argsort(axis=0), np.sort(before, axis=0), axis=0)
    others = np.roll(after, len(after) // 2, axis=0)
    return median(np.abs(before - after).sum(axis=1)) / (median(np.abs(before - others).sum(axis=1)) + 1)
