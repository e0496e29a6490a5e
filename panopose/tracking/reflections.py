"""A polished floor shows the room again, and its lowest plane is then the ceiling's image."""

import numpy as np

from panopose.tracking.surroundings import Surroundings

MIN_LOWEST, MIN_BETWEEN, MIN_HIGHEST = 0.75, 0.6, 0.22
"""The shares of those points that a mirror must match. Many a highest point's image is too faint to be tracked."""
_DEPTHS = np.arange(0.1, 0.51, 0.02)
"""At which a mirror is sought, as shares of the lowest points' depth."""
_QUERIES, _MIN_QUERIES = 80, 10


def mirror_depth(around: Surroundings, down: np.ndarray) -> float | None:
    """How far below the cameras a level mirror may lie: all that is under it is the image of something over it.

    A room's floor mirrors its ceiling too, so the points above the lowest must match as well, and furniture does not.
    """
    depths = np.concatenate(around.offsets) @ down
    if len(depths) < _QUERIES or (bottom := np.quantile(depths, 0.98)) <= 0:
        return None
    lowest = depths > 0.9 * bottom
    shares = _matched(around, down, lowest, _DEPTHS * bottom)
    mirror = _DEPTHS[np.convolve(shares, [1, 2, 1], "same").argmax()] * bottom
    [between] = _matched(around, down, (depths > mirror + 0.1 * bottom) & ~lowest, np.array([mirror]))
    return float(mirror) if shares.max() > MIN_LOWEST and between > MIN_BETWEEN else None


def is_mirrored(around: Surroundings, down: np.ndarray) -> bool:
    """Whether the highest points have images too. Without that, the low ones may only be too sparse to disagree."""
    if (mirror := mirror_depth(around, down)) is None:
        return False
    depths = np.concatenate(around.offsets) @ down
    highest = depths < 2 * mirror - 0.9 * np.quantile(depths, 0.98)
    return bool(_matched(around, down, highest, np.array([mirror]))[0] > MIN_HIGHEST)


def _matched(around: Surroundings, down: np.ndarray, chosen: np.ndarray, mirrors: np.ndarray) -> np.ndarray:
    """For each mirror, the share of the `chosen` offsets whose image is as near to a point as their neighbours are."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(chosen))[:_QUERIES]
    offsets = np.concatenate(around.offsets)[rows]
    points = offsets + np.repeat(around.centres, [len(one) for one in around.offsets], axis=0)[rows]
    images = points - 2 * (offsets @ down - mirrors[:, None])[..., None] * down
    is_matched = around.points.query(images, eps=0.2)[0] < around.points.query(points, [4])[0][:, 0]
    return np.asarray(is_matched.sum(axis=1) / max(len(rows), _MIN_QUERIES))
