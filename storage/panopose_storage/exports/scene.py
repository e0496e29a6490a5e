"""What every export is made from."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from panopose.errors import PanoPoseError
from panopose.tracking.result import Segment, Tracked
from panopose_storage.sources.record import Sequence

MAX_FRAMES = 300

Show: TypeAlias = Callable[[int, int], None]
"""Is told how many steps are done, and of how many."""
Ranges: TypeAlias = Callable[[Iterable[int]], Iterator[tuple[int, np.ndarray, np.ndarray]]]


@dataclass(frozen=True)
class Scene:
    """The first segment of `tracked`."""

    sequence: Sequence
    tracked: Tracked
    max_frames: int = MAX_FRAMES
    """The most frames that an export with images takes, from all parts together."""
    ranges: Ranges | None = None
    """Only with a model. For ascending places in `tracked.frames`, it yields the place, the RGB image and its range.

    Both have the size of `tracked.camera`. Range is in the trajectory's unit, and 0 where it is unknown or masked.
    """
    others: tuple["Scene", ...] = ()
    """The other parts of a walk that breaks, each in a world of its own."""

    def __post_init__(self) -> None:
        if self.max_frames < 1:
            raise PanoPoseError(f"--max-frames {self.max_frames}: an export needs a frame. Give 1 or more.")

    @property
    def segment(self) -> Segment:
        return self.tracked.segments[0]

    @property
    def parts(self) -> tuple["Scene", ...]:
        return self, *self.others


def part_name(stem: str, part: int) -> str:
    """The main part is 0. In names the others count from 2, as their trajectories do."""
    return f"{stem}-{part + 1}" if part else stem
