"""Parts of a sequence, and of several."""

import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from panopose.errors import PanoPoseError
from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera
from panopose.tracking.result import FrameRecord, Tracked
from panopose_storage.files import all_of
from panopose_storage.sources.folder import ImageFolder
from panopose_storage.sources.record import Frame, Sequence, Wrapper, image_bytes
from panopose_storage.sources.video import Video

if TYPE_CHECKING:
    from av import VideoFrame

_CLOCK = re.compile(r"(\d+:){0,2}\d+\.?\d*|\.\d+", re.ASCII)


@dataclass(frozen=True)
class Several:
    """The footage of a result's sources, by their names."""

    sequences: dict[str, Sequence]

    @property
    def camera(self) -> Camera:
        """The widest, so that an export with one camera loses no detail."""
        return max((one.camera for one in self.sequences.values()), key=lambda camera: camera.width)

    @property
    def location(self) -> str:
        first, *others = (one.location for one in self.sequences.values())
        return f"{first} and {len(others)} more" if others else first


def refined_camera(footage: Sequence | Several, tracked: Tracked) -> Camera:
    """At the footage's own size, with the lens that tracking found."""
    own = footage.camera
    is_kept = own.wraps or own.resized(tracked.camera.width) == tracked.camera
    return own if is_kept else tracked.camera.resized(own.width, own.height)


def tracked_frames(
    footage: Sequence | Several, tracked: Tracked, width: int | None, places: Iterable[int]
) -> Iterator[Frame]:
    """Those at ascending places in `tracked.frames`, read again. With no `width`, each as it was tracked."""
    for name, own in tracked.by_source(np.fromiter(places, int)).items():
        sequence = footage.sequences[name] if isinstance(footage, Several) else footage
        camera = (tracked.source_of(own[0]) or tracked).camera
        yield from _again(sequence, width or camera.width, [tracked.frames[place] for place in own])


def frames_in_sizes(
    footage: Sequence | Several, tracked: Tracked, wanted: dict[int, set[int]]
) -> Iterator[tuple[int, dict[int, Frame]]]:
    """As `tracked_frames` for the places of each width, with a video decoded once. A place's frames are by width."""
    for name, own in tracked.by_source(np.array(sorted(set().union(*wanted.values())), int)).items():
        sequence = footage.sequences[name] if isinstance(footage, Several) else footage
        records = {width: [tracked.frames[one] for one in own if one in places] for width, places in wanted.items()}
        shared = _Shared(Counter(record.index for some in records.values() for record in some))
        frames = {width: _again(sequence, width, some, shared) for width, some in records.items()}
        for place in own.tolist():
            yield place, {width: next(frames[width]) for width, places in wanted.items() if place in places}


class _Shared:
    """A video's decoder for several readers that go in step. A frame is held until the last of its `uses`."""

    def __init__(self, uses: Counter[int]) -> None:
        self._uses, self._turn = uses, threading.Lock()
        self._held: dict[int, VideoFrame] = {}
        self._decoded: Iterator[tuple[int, VideoFrame]] | None = None

    def frames_at(self, video: Video, width: int, indices: list[int]) -> Iterator[Frame]:
        times = video.times()
        frames = ((k, float(times[k]), frame) for k in indices if (frame := self._take(video, k)) is not None)
        return video.pictures(frames, width)

    def _take(self, video: Video, index: int) -> "VideoFrame | None":
        with self._turn:
            self._decoded = self._decoded or video.decoded(sorted(self._uses))
            while index > max(self._held, default=-1) and (found := next(self._decoded, None)):
                self._held[found[0]] = found[1]
            self._uses[index] -= 1
            return self._held.get(index) if self._uses[index] else self._held.pop(index, None)


def _again(
    sequence: Sequence, width: int, records: list[FrameRecord], shared: _Shared | None = None
) -> Iterator[Frame]:
    frames = frames_at(sequence, width, [record.index for record in records], shared)
    for record in records:
        if (frame := next(frames, None)) is None or frame.index != record.index:
            raise PanoPoseError(
                f"{sequence.location}: {record.name} was tracked, and cannot be decoded again. Export the footage anew."
            )
        yield frame


def frames_at(sequence: Sequence, width: int, indices: list[int], shared: _Shared | None = None) -> Iterator[Frame]:
    """The frames with these ascending indices."""
    if isinstance(sequence, Wrapper):
        return sequence.through(lambda width: frames_at(sequence.inner, width, indices, shared), width)
    if isinstance(sequence, Video):
        return shared.frames_at(sequence, width, indices) if shared else sequence.frames_at(width, indices)
    where, size = sequence.root if isinstance(sequence, ImageFolder) else Path(), image_bytes(sequence.camera)
    return chain.from_iterable(all_of(lambda k: [*sequence.frames(width, k, k + 1)], indices, where, size))


def glimpses(sequence: Sequence, width: int, count: int) -> Iterator[Frame]:
    """Up to `count` frames from all over a sequence, whichever are quickest to reach. A video's have rough indices."""
    if isinstance(sequence, Wrapper):
        return sequence.through(lambda width: glimpses(sequence.inner, width, count), width)
    if isinstance(sequence, Video):
        return sequence.glimpses(width, count)
    return frames_at(sequence, width, sorted({(2 * k + 1) * sequence.length // (2 * count) for k in range(count)}))


def is_a_tour(sequence: Sequence, camera: Camera, frames: range) -> bool:
    """Whether those frames are photos in no order, which only a folder of panoramas can hold."""
    from panopose.site.order import is_tour  # reading footage need not wait for SciPy

    if sequence.is_video or sequence.is_unbroken or not sequence.camera.wraps:
        return False

    def picture_at(index: int, width: int) -> Picture:
        for frame in frames_at(sequence, width, [frames[index]]):
            return Picture(frame.image, frame.mask)
        return Picture(np.zeros((width // 2, width, 3), np.uint8))

    return is_tour(picture_at, len(frames), camera)


def pictured(frame: Frame) -> tuple[FrameRecord, Picture]:
    """As the tracker takes it."""
    return FrameRecord(frame.index, frame.time, frame.name), Picture(frame.image, frame.mask)


def frames_between(sequence: Sequence, start: str | None, end: str | None) -> tuple[int, int | None]:
    """The indices from the time `start` up to, but without, the time `end`. Times are seconds or h:m:s."""
    if start is None and end is None:
        return 0, None
    bounds = [
        -np.inf if start is None else _seconds("--start", start),
        np.inf if end is None else _seconds("--end", end),
    ]
    times = sequence.times()
    first, stop = np.searchsorted(times + 1e-6, bounds).tolist()
    if stop - first < 2:
        raise PanoPoseError(
            f"{sequence.location}: --start and --end leave fewer than two frames. "
            f"Choose times from {times[0]:.10g} to {times[-1]:.10g}."
        )
    return first, stop


def _seconds(option: str, text: str) -> float:
    if not _CLOCK.fullmatch(text):
        raise PanoPoseError(f"{option} {text}: this is not a time. Give seconds, as 90.5, or minutes, as 1:30.5.")
    return sum(float(part) * 60**place for place, part in enumerate(text.split(":")[::-1]))
