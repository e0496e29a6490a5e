"""Finds the frames that an editor made: title cards, and the fades from and to them."""

from collections.abc import Iterator

import cv2
import numpy as np

from panopose.geometry.camera import Camera
from panopose.geometry.rays import lengths
from panopose.tracking.observations import Observations

MAX_FADE = 150
"""In frames. What takes longer is a change of the light."""
_NOISE = 2
"""The grey levels by which compression changes a thumbnail."""
_FLAT_SHARE, _FROZEN_SHARE, _MIN_FROZEN = 0.8, 0.995, 3
_MOVED_PIXELS, _FEW_TRACKS = 2, 0.25
_FADED_CONTRAST = 0.3
"""A clip that starts or ends with so little of its contrast does so within a fade."""


def find_edits(
    thumbnails: np.ndarray, blank: list[int], observations: Observations, camera: Camera
) -> tuple[set[int], set[int]]:
    """The frames of cards, and those of fades.

    A card is nearly all one grey, or it is frozen and then fades. A dark room or a standing camera may look so too,
    but their tracks go on into the footage, and a card's end where they began.
    """
    count, limit = len(thumbnails), _MOVED_PIXELS * camera.pixel_angle
    is_blank = np.isin(np.arange(count), blank)
    is_flat = np.array([(np.abs(one - np.median(one)) <= _NOISE).mean() > _FLAT_SHARE for one in thumbnails])
    cards, fades = set[int](), set[int]()

    def beside(run: range) -> Iterator[range]:
        """From each end of it outward: the fade, and last the first frame that is clear of it."""
        for end, way in (run[0], -1), (run[-1], 1):
            if 0 <= end + way < count:
                yield range(end + way, end + way * (_fade_length(thumbnails[end::way]) + 2), way)

    for run in runs(is_blank):
        fades.update(frame for side in beside(run) for frame in side[:-1])
    for run in runs(is_flat & ~is_blank) + _frozen_runs(thumbnails):
        sides = list(beside(run))
        fates = [_fate(observations, side.start - side.step, side, limit) for side in sides]
        if not sides or is_blank[run[0]] or any(moved > _FEW_TRACKS for moved, _ in fates):
            continue
        has_faded = any(len(side) > 1 for side in sides) and all(alive < _FEW_TRACKS for _, alive in fates)
        if has_faded or (is_flat[run].all() and not all(is_flat[side[-1]] for side in sides)):
            cards.update(run)
            fades.update(frame for side in sides for frame in side[:-1])
    for end in {0, count - 1} - cards:
        for side in beside(range(end, end + 1)):
            if thumbnails[end].std() < _FADED_CONTRAST * thumbnails[side[-1]].std() and len(side) > 1:
                fades.update([end, *side[:-1]])
    return cards, fades - cards - set(blank)


def is_card(thumbnails: list[np.ndarray]) -> bool:
    """Whether a part is mostly one still picture. The rest may be the start of a fade."""
    return sum(map(len, _frozen_runs(np.stack(thumbnails), least=2))) > len(thumbnails) / 2


def _fade_length(thumbnails: np.ndarray) -> int:
    """Through a fade, the difference from the card grows evenly. After a cut, it is whole at once."""
    distances = np.abs(thumbnails[: 2 * MAX_FADE].astype(np.int16) - thumbnails[0]).mean(axis=(1, 2))
    for step in range(1, len(distances)):
        ahead = min(max(1, step // 4), len(distances) - 1 - step)
        if distances[step + ahead] - distances[step] <= 0.3 * ahead * distances[step] / step:
            return step - 1 if step <= MAX_FADE else 0
    return 0


def _fate(observations: Observations, frame: int, later: range, limit: float) -> tuple[float, float]:
    """The share of a frame's tracks that move in the `later` frames, and the share that the last of those sees."""
    seen = observations.in_frame(frame)
    moved, rows = np.zeros(len(seen), bool), np.zeros(0, int)
    for other in map(observations.in_frame, later[:: -1 - len(later) // 8][::-1]):
        _, rows, found = np.intersect1d(seen.track, other.track, assume_unique=True, return_indices=True)
        moved[rows] |= lengths(seen.ray[rows] - other.ray[found]) > limit
    return (moved.mean(), len(rows) / len(seen)) if len(seen) else (0, 0)


def _frozen_runs(thumbnails: np.ndarray, least: int = _MIN_FROZEN) -> list[range]:
    """Frames that look like the first of their run."""
    starts = [0]
    for frame, one in enumerate(thumbnails):
        if (cv2.absdiff(one, thumbnails[starts[-1]]) <= _NOISE).mean() <= _FROZEN_SHARE:
            starts.append(frame)
    return [run for run in map(range, starts, [*starts[1:], len(thumbnails)]) if len(run) >= least]


def runs(chosen: np.ndarray) -> list[range]:
    return [range(*ends) for ends in np.flatnonzero(np.diff(np.r_[False, chosen, False])).reshape(-1, 2).tolist()]
