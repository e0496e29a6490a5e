"""Parts of a sequence."""

import re
from collections.abc import Iterator

import numpy as np

from panopose.errors import PanoPoseError
from panopose.frames.picture import Picture
from panopose.tracking.result import FrameRecord
from panopose_storage.sources.record import Frame, Sequence, Wrapper
from panopose_storage.sources.video import Video

_CLOCK = re.compile(r"(\d+:){0,2}\d+\.?\d*|\.\d+", re.ASCII)


def frames_at(sequence: Sequence, width: int, indices: list[int]) -> Iterator[Frame]:
    """The frames with these ascending indices."""
    if isinstance(sequence, Wrapper):
        return sequence.through(lambda width: frames_at(sequence.inner, width, indices), width)
    if isinstance(sequence, Video):
        return sequence.frames_at(width, indices)
    return (frame for index in indices for frame in sequence.frames(width, index, index + 1))


def glimpses(sequence: Sequence, width: int, count: int) -> Iterator[Frame]:
    """Up to `count` frames from all over a sequence, whichever are quickest to reach. A video's have rough indices."""
    if isinstance(sequence, Wrapper):
        return sequence.through(lambda width: glimpses(sequence.inner, width, count), width)
    if isinstance(sequence, Video):
        return sequence.glimpses(width, count)
    return frames_at(sequence, width, sorted({(2 * k + 1) * sequence.length // (2 * count) for k in range(count)}))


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
