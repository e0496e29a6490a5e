"""What an evaluation is given, and how much of it is used."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera
from panopose.geometry.pose import invert

MAX_FRAMES = 1000
"""By default no more frames than this are evaluated, over all test sets together."""
MAX_DRIVING_FRAMES = 10_000
"""KITTI's metrics need whole sequences."""
STRETCH_FRAMES = 100


@dataclass(frozen=True)
class View:
    name: str
    image: np.ndarray
    """RGB, uint8, (h, w, 3)."""
    mask: np.ndarray
    """True where a pixel shows the scene, (h, w)."""
    true_range: np.ndarray | None = None
    """0 where unknown, (h, w)."""


@dataclass(frozen=True)
class Stretch:
    """Two or more consecutive frames."""

    length: int
    views: Callable[[], Iterator[View]]
    """Reads them afresh, one at a time."""
    pictures: Callable[[], Iterator[Picture]]
    """The same at the store's width, without truth."""
    T_world_camera: np.ndarray | None = None
    """The truth, (length, 4, 4)."""
    is_pictured: bool = False

    @property
    def true_steps(self) -> np.ndarray | None:
        return None if self.T_world_camera is None else steps_of(self.T_world_camera)


@dataclass(frozen=True)
class HeldOutSet:
    """The test frames of one sequence, or of one data set. They share a camera, and their truth shares a unit."""

    name: str
    fingerprint: str
    camera: Camera
    stored_camera: Camera
    stretches: list[Stretch]
    camera_height: float | None = None

    @property
    def true_steps(self) -> np.ndarray | None:
        steps = [known for stretch in self.stretches if (known := stretch.true_steps) is not None]
        return np.concatenate(steps) if len(steps) == len(self.stretches) else None

    @property
    def has_metres(self) -> bool:
        """Whether it is a drive with true poses, on which lengths are scored with no alignment."""
        return not self.camera.wraps and self.true_steps is not None


def steps_of(T_world_camera: np.ndarray) -> np.ndarray:
    return invert(T_world_camera[:-1]) @ T_world_camera[1:]


def choose_stretches(spans: Sequence[range], most: int = MAX_FRAMES) -> list[tuple[int, range]]:
    """(index of a span, frames in it): every span that holds a pair, or evenly spread parts if those are too many."""
    whole = [(index, span) for index, span in enumerate(spans) if len(span) > 1]
    if _frames(whole) <= most:
        return whole
    parts = [(index, part) for index, span in whole for part in _cut(span)]
    choices = (_from_every_span(_spread(parts, count), parts) for count in range(min(len(parts), most // 2), 0, -1))
    return next(chosen for chosen in choices if _frames(chosen) <= most)


def _frames(parts: list[tuple[int, range]]) -> int:
    return sum(len(frames) for _, frames in parts)


def _cut(span: range) -> list[range]:
    count = -(-len(span) // STRETCH_FRAMES)
    return [span[start:stop] for start, stop in pairwise(len(span) * k // count for k in range(count + 1))]


def _from_every_span(chosen: list[tuple[int, range]], parts: list[tuple[int, range]]) -> list[tuple[int, range]]:
    """A short test sequence keeps its row, for as long as a longer one can spare a part."""
    counts, chosen = Counter(index for index, _ in chosen), list(chosen)
    for index, part in dict(reversed(parts)).items():
        fullest, count = counts.most_common(1)[0]
        if not counts[index] and count > 1:
            chosen.remove([one for one in chosen if one[0] == fullest][count // 2])
            chosen.append((index, part))
            counts.update({fullest: -1, index: 1})
    return sorted(chosen, key=lambda one: (one[0], one[1].start))


def _spread(parts: list[tuple[int, range]], count: int) -> list[tuple[int, range]]:
    return [parts[(2 * k + 1) * len(parts) // (2 * count)] for k in range(count)]
