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
_USUAL_FACTOR, _LIMITS = 2.5, (0.11, 0.22)
"""Over two keyframes, colours change by 0.04 to 0.09 of what sets tracks apart, and in a dissolve by 0.16 or more."""
_WHOLE_CHANGE, _UNSEEN_CHANGE = 0.4, 0.18
"""What the steps of a dissolve add up to at least, and what one counts whose tracks are lost."""
_SURVIVING_SHARE = 0.3
"""Some patches change with the blend, and are followed from one scene into the other."""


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
    changes = np.array([_change(tints[a], tints[b]) for a, b in zip(frames, frames[2:], strict=False)])
    if (unseen := np.isnan(changes)).all():
        return
    limit = np.clip(_USUAL_FACTOR * np.quantile(changes[~unseen], 0.25), *_LIMITS)
    for run in runs(unseen | (changes > limit)):
        own, first, after = changes[run], frames[run.start + 1], frames[run.stop]
        total = np.nansum(own) + _UNSEEN_CHANGE * min(np.isnan(own).sum(), 2)
        survivors = np.isin(tints[first].track, tints[after].track)
        if total > 2 * _WHOLE_CHANGE and survivors.sum() < _SURVIVING_SHARE * len(survivors):
            yield first, after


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
