"""The part of a sequence that is tracked, at the width at which it is tracked."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from panopose.geometry.camera import Camera
from panopose.settings import TrackSettings
from panopose.tracking.dense import dense_ranges
from panopose.tracking.guide import Guide
from panopose.tracking.result import FrameRecord, Tracked
from panopose.tracking.views import Picture
from panopose_storage.exports.scene import Ranges
from panopose_storage.sources import Frame, Sequence
from panopose_storage.sources.picking import frames_at, pictured


@dataclass(frozen=True)
class Clip:
    sequence: Sequence
    settings: TrackSettings
    start: int = 0
    stop: int | None = None
    show: Callable[[int, int], None] = lambda *_: None

    @property
    def camera(self) -> Camera:
        return self.sequence.camera.resized(min(self.sequence.camera.width, self.settings.width))

    @property
    def auto_mask(self) -> bool:
        return self.settings.auto_mask

    @property
    def length(self) -> int:
        """A video's is an estimate."""
        return (self.stop or self.sequence.length) - self.start

    def frames(self, from_index: int = 0) -> Iterator[tuple[FrameRecord, Picture]]:
        """Those of a video that cannot be decoded are left out, so a frame's place does not tell its index."""
        for frame in self.sequence.frames(self.camera.width, max(self.start, from_index), self.stop):
            yield pictured(frame)
            done = frame.index + 1 - self.start
            self.show(done, max(done, self.length))

    def spread(self, count: int, width: int) -> Iterator[Frame]:
        indices = np.unique(np.linspace(self.start, self.start + self.length - 1, count).astype(int))
        return frames_at(self.sequence, width, indices.tolist())

    def ranges(self, tracked: Tracked, guide: Guide) -> Ranges:
        def of(places: Iterable[int]) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
            place_of = {tracked.frames[place].index: place for place in places}
            frames = frames_at(self.sequence, self.camera.width, list(place_of))
            return dense_ranges(((place_of[one.index], Picture(one.image, one.mask)) for one in frames), tracked, guide)

        return of
