"""What a title card looks like: plain behind its letters, or frozen.

A dark room or a standing camera may look so too, so these are signs, which the tracker holds against its tracks.
Thumbnails are grey, uint8, (n, h, w).
"""

import cv2
import numpy as np

_NOISE = 2
"""The grey levels by which compression changes a thumbnail."""
_FLAT_SHARES = (0.65, 0.75)
"""Of a card that is one grey: in each of its frames, and in one at least."""
_FROZEN_SHARE = 0.995
_PLAIN_TEXTURE = 0.5


def texture(image: np.ndarray) -> float:
    """In grey levels, how far an RGB image's blocks are from a straight gradient. Letters are too few to count."""
    blocks = cv2.resize(image.astype(np.float32), (32, 16), interpolation=cv2.INTER_AREA)
    return float(np.quantile(np.abs(np.diff(np.diff(blocks, axis=0), axis=1)).max(axis=-1), 0.7))


def shows_a_scene(image: np.ndarray) -> bool:
    """Whether it is neither plain nor noise, in which neighbours have nothing in common."""
    grey = image[::4, ::4].mean(axis=-1)
    return texture(image) > _PLAIN_TEXTURE and bool(np.diff(grey).var() < 1.7 * grey.var())


def flat_runs(thumbnails: np.ndarray, is_blank: np.ndarray) -> list[range]:
    """Frames that are nearly all one grey, but show something."""
    flatness = np.array([(np.abs(one - np.median(one)) <= _NOISE).mean() for one in thumbnails])
    return [run for run in runs((flatness > _FLAT_SHARES[0]) & ~is_blank) if flatness[run].max() > _FLAT_SHARES[1]]


def frozen_runs(thumbnails: np.ndarray, least: int) -> list[range]:
    """Frames that look like the first of their run."""
    starts = [0]
    for frame, one in enumerate(thumbnails):
        if (cv2.absdiff(one, thumbnails[starts[-1]]) <= _NOISE).mean() <= _FROZEN_SHARE:
            starts.append(frame)
    return [run for run in map(range, starts, [*starts[1:], len(thumbnails)]) if len(run) >= least]


def runs(chosen: np.ndarray) -> list[range]:
    return [range(*ends) for ends in np.flatnonzero(np.diff(np.r_[False, chosen, False])).reshape(-1, 2).tolist()]
