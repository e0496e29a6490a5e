"""Finds where an edit blends one scene into another. Tracks of both live in the blended frames, and would join them.

A track keeps its colour on a walk, whatever the exposure. Through a dissolve it takes the other scene's, and then ends.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from panopose.geometry.camera import Camera
from panopose.geometry.rays import median
from panopose.tracking.edits import runs
from panopose.tracking.observations import Observations

WIDTH = 256
_MIN_TRACKS = 20
_USUAL_FACTOR, _LIMITS, _MIN_MEAN = 1.7, (0.08, 0.2), 0.12
"""Over two keyframes, colours change by 0.04 to 0.09 of what sets tracks apart, and in a dissolve by 0.13 or more."""
_WHOLE_CHANGE, _UNSEEN_CHANGE = (0.8, 4), 0.18
"""What these add up to in one dissolve, and what one counts whose tracks are lost."""
_STEADY_GROWTH = 1.5
"""Of the change over two keyframes, beside that over one. It is 2 for a blend, and 1 for noise or passing shadows."""
_SURVIVING_SHARE, _MORPHED = 0.3, 0.6
"""Some patches are followed from one scene into the other. If more are, their colours must have changed so much."""


@dataclass(frozen=True)
class Tints:
    """The colour around each track of a keyframe."""

    track: np.ndarray
    colour: np.ndarray

    @classmethod
    def of(cls, image: np.ndarray, seen: Observations, camera: Camera) -> "Tints":
        small = camera.resized(WIDTH)
        image = cv2.resize(image, (2 * small.width, 2 * small.height))
        image = cv2.GaussianBlur(cv2.resize(image, (small.width, small.height)), (5, 5), 1)
        pixels = np.r_[small.project(seen.ray)[0] - 0.5, [[0, 0]]].astype(np.float32)  # OpenCV needs one at least
        return cls(seen.track, cv2.remap(image, pixels[None], None, cv2.INTER_LINEAR, None, cv2.BORDER_WRAP)[0, :-1])


def find_dissolves(tints: dict[int, Tints]) -> Iterator[tuple[int, int]]:
    """The last keyframe before each, and the first after it."""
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
        if (
            _WHOLE_CHANGE[0] < own.sum() + _UNSEEN_CHANGE * min((~is_seen).sum(), 2) < _WHOLE_CHANGE[1]
            and own.mean() > _MIN_MEAN
            and median(growths[run][is_seen]) > _STEADY_GROWTH
            and (survivors.sum() < _SURVIVING_SHARE * len(survivors) or _change(before, after) > _MORPHED)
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
