"""The part of a sequence that is tracked, at the width at which it is tracked."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera
from panopose.gps import Fixes
from panopose.settings import TrackSettings
from panopose.tracking.result import FrameRecord, Tracked
from panopose_storage.files import digest
from panopose_storage.sources import Sequence
from panopose_storage.sources.picking import frames_at, pictured


@dataclass(frozen=True)
class Clip:
    sequence: Sequence
    settings: TrackSettings
    start: int = 0
    stop: int | None = None
    name: str = ""
    """No other clip of the command has it."""
    camera_height: float | None = None
    is_tour: bool = False
    """Whether its frames are photos in no order, which are not tracked but joined."""
    fixes: Fixes | None = None
    show: Callable[[int, int], None] = lambda *_: None

    @property
    def camera(self) -> Camera:
        return self.sequence.camera.resized(min(self.sequence.camera.width, self.settings.width))

    @property
    def key(self) -> str:
        """Changes with all that its own poses depend on, but for the settings."""
        return digest(self.sequence.location, self.sequence.fingerprint(), self.start, self.stop, self.camera_height)

    @property
    def length(self) -> int:
        """A video's is an estimate."""
        return (self.stop or self.sequence.length) - self.start

    @property
    def indices(self) -> range:
        return range(self.start, self.start + self.length)

    def frames(self, from_index: int = 0) -> Iterator[tuple[FrameRecord, Picture]]:
        """Those of a video that cannot be decoded are left out, so a frame's place does not tell its index."""
        for frame in self.sequence.frames(self.camera.width, max(self.start, from_index), self.stop):
            yield pictured(frame)
            done = frame.index + 1 - self.start
            self.show(done, max(done, self.length))

    def pictures(self, tracked: Tracked, places: Iterable[int]) -> Iterator[tuple[int, Picture]]:
        """Those at ascending places in `tracked.frames`, read again."""
        place_of = {tracked.frames[place].index: place for place in places}
        for frame in frames_at(self.sequence, self.camera.width, list(place_of)):
            yield place_of[frame.index], Picture(frame.image, frame.mask)
