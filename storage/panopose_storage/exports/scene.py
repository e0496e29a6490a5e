"""What every export is made from: the tracked walk, its frames' masks and range, and the cloud of those."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import numpy as np

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Camera
from panopose.stereo.fusion import Cloud
from panopose.stereo.ranges import RangeMap
from panopose.tracking.result import Segment, Tracked
from panopose_storage.exports.dense import Dense
from panopose_storage.sources.picking import Several, refined_camera
from panopose_storage.sources.record import Sequence

MAX_FRAMES = 300

T = TypeVar("T")
Show: TypeAlias = Callable[[int, int], None]
"""Is told how many steps are done, and of how many."""


@dataclass(frozen=True)
class Scene:
    """The first segment of `tracked`."""

    sequence: Sequence | Several
    tracked: Tracked
    max_frames: int = MAX_FRAMES
    """The most frames that an export with images takes, from all parts together."""
    others: tuple[Scene, ...] = ()
    """The other parts of a walk that breaks, each in a world of its own."""
    dense: Dense = field(kw_only=True)
    fused: list[Cloud] = field(default_factory=list, init=False)
    """The cloud, once an export has asked for it."""
    _shared: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if self.max_frames < 1:
            raise PanoPoseError(f"--max-frames {self.max_frames}: an export needs a frame. Give 1 or more.")

    @property
    def segment(self) -> Segment:
        return self.tracked.segments[0]

    @property
    def parts(self) -> tuple[Scene, ...]:
        return self, *self.others

    @property
    def camera(self) -> Camera:
        """At the footage's own size."""
        return refined_camera(self.sequence, self.tracked)

    @property
    def depth_camera(self) -> Camera:
        return self.dense.camera

    def ranges(self, places: Iterable[int]) -> Iterator[tuple[int, np.ndarray, RangeMap]]:
        """For ascending places in `tracked.frames`: the place, the RGB image and its map, at `depth_camera`'s size.

        What the network filled in has a range, and a confidence of 0.
        """
        places = list(map(int, places))
        return ((place, *found) for place, found in zip(places, self.dense.ranges(places), strict=True))

    def cloud(self, show: Show) -> Cloud:
        from panopose_storage.exports.ply import fused_cloud  # which is given a scene

        if not self.fused:
            self.fused.append(fused_cloud(self, show))
        return self.fused[0]

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """What several exports need. It is made for the first."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def forget(self, key: Hashable) -> None:
        self._shared.pop(key, None)


def part_name(stem: str, part: int) -> str:
    """The main part is 0. In names the others count from 2, as their trajectories do."""
    return f"{stem}-{part + 1}" if part else stem


def phases(show: Show, count: int) -> list[Show]:
    """One for each of so many jobs in a row, which together fill `show` once, in hundredths."""

    def phase(before: int) -> Show:
        return lambda done, total: show((100 * before + 100 * done // total) // count, 100)

    return [show] if count == 1 else list(map(phase, range(count)))
