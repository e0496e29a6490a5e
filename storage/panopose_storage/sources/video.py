"""A video, decoded as a stream. PyAV is imported on first use, as folders do not need it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
from upath import UPath

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Camera
from panopose_storage.files import Entry, digest, shown, to_path
from panopose_storage.sources.colour import is_untagged_hd, needs_mapping, to_rgb
from panopose_storage.sources.containers import check_whole, opened
from panopose_storage.sources.lens import Intrinsics, camera_of
from panopose_storage.sources.masks import Masks, masks_beside_video
from panopose_storage.sources.panorama import EXPORT_REMEDY, check_not_too_large
from panopose_storage.sources.record import Frame
from panopose_storage.sources.timeline import Timeline, decode, packets_of, read_timeline

if TYPE_CHECKING:
    from av import VideoFrame
    from av.container import InputContainer

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts")
VIDEO_KINDS = "MP4, MOV, MKV, WebM, AVI or MPEG-TS"
_SEEK_PAST_FRAMES = 16
"""Fewer are quicker to decode than to seek over."""
_GLIMPSE_PIXELS = 2**27
"""How much of a video with few key frames is decoded for a look at it."""
_MAX_RATE = 240
"""A higher frame rate in a header is the tick of its clock."""


@dataclass(frozen=True)
class Video:
    name: str
    path: UPath
    camera: Camera
    length: int
    stamp: str
    masks: Masks
    is_untagged_hd: bool

    @property
    def camera_height(self) -> None:
        return None

    @property
    def location(self) -> str:
        return shown(to_path(self.path))

    @property
    def is_video(self) -> bool:
        return True

    @property
    def has_sparse_range(self) -> bool:
        return False

    @property
    def is_unbroken(self) -> bool:
        return False

    def fingerprint(self) -> str:
        return self.stamp

    def times(self) -> np.ndarray:
        return self._timeline.times

    def names(self) -> list[str]:
        return list(map(_name, range(len(self.times()))))

    def frames(self, width: int, start: int = 0, stop: int | None = None) -> Iterator[Frame]:
        return self.frames_at(width, range(len(self.times()))[start:stop])

    def frames_at(self, width: int, indices: Iterable[int]) -> Iterator[Frame]:
        """They ascend. Decoding goes on from one to the next, unless a key frame is a shorter way."""
        times = self.times()
        return self._pictures(((k, float(times[k]), frame) for k, frame in self._decoded(indices)), width)

    def glimpses(self, width: int, count: int) -> Iterator[Frame]:
        """Key frames, which need no table of the file. Their indices and times are estimates."""
        return self._pictures(islice(self._glimpsed(count), count), width)

    def key_before(self, index: int) -> int:
        return max(self._timeline.key_before(index), 0)

    def true_poses(self) -> None:
        return None

    def true_range(self, index: int, width: int) -> None:
        return None

    @cached_property
    def _timeline(self) -> Timeline:
        return read_timeline(self.path)

    def _decoded(self, indices: Iterable[int]) -> Iterator[tuple[int, VideoFrame]]:
        timeline, at, frames, frame = self._timeline, -1, None, None
        for index in indices:
            if index >= len(timeline.times):
                return
            if frames is None or timeline.key_before(index) > at + _SEEK_PAST_FRAMES:
                frames = timeline.decoded(index)
            while at < index:
                at, frame = next(frames, (len(timeline.times), None))
            if frame and at == index:
                yield index, frame

    def _glimpsed(self, count: int) -> Iterator[tuple[int, float, VideoFrame]]:
        reach, seen = _GLIMPSE_PIXELS // (self.camera.width * self.camera.height), set()
        with opened(self.path) as container:
            start, duration = container.start_time or 0, container.duration or 0
            for k in range(count if self.length > reach else 0):
                container.seek(start + (2 * k + 1) * duration // (2 * count))
                if not (key := next(packets_of(container), None)) or key.pos in seen:
                    continue
                if whole := [frame for frame in decode(container, [key]) if not frame.is_corrupt]:
                    seen.add(key.pos)
                    index = (2 * k + 1) * self.length // (2 * count)
                    yield index, index, whole[0]
        if len(seen) < count / 2:
            reach = min(max(reach, 1), self.length)
            wanted = {(2 * k + 1) * reach // (2 * (count - len(seen))) for k in range(count - len(seen))}
            with opened(self.path) as container:
                frames = islice(decode(container, packets_of(container)), max(wanted) + 1)
                yield from ((k, k, one) for k, one in enumerate(frames) if k in wanted and not one.is_corrupt)

    def _pictures(self, frames: Iterable[tuple[int, float, VideoFrame]], width: int) -> Iterator[Frame]:
        from av.video.reformatter import VideoReformatter

        camera, reformatter = self.camera.resized(width), VideoReformatter()

        def upright(frame: VideoFrame) -> np.ndarray:
            turns = _quarter_turns(frame, is_panorama=camera.wraps)
            size = (camera.height, camera.width) if turns % 2 else (camera.width, camera.height)
            return np.ascontiguousarray(np.rot90(to_rgb(frame, size, reformatter), turns))

        return self.masks.over((Frame(k, time, _name(k), upright(frame)) for k, time, frame in frames), camera)


def open_video(file: Entry, _: list[Entry], name: str, intrinsics: Intrinsics | None) -> Video:
    masks = masks_beside_video(file.path)
    check_whole(file.path)
    with opened(file.path) as container:
        size = _stored_size(file.path, container, is_panorama=not intrinsics)
        first_two = list(islice(decode(container, packets_of(container)), 2))
        stream = container.streams.video[0]
        rate = float(stream.guessed_rate or 0)
        counted = 0 if container.format.name == "avi" else stream.frames  # AVI counts the ticks of its clock
        length = counted or round((container.duration or 0) / 1e6 * rate * (rate <= _MAX_RATE))
    if len(first_two) < 2:
        cause = "a single frame shows no motion" if first_two else "no frame of it can be decoded"
        raise PanoPoseError(f"{shown(file.path)}: {cause}. Give a longer video, or export it again.")
    is_sideways = _quarter_turns(first_two[0], is_panorama=not intrinsics) % 2
    camera = camera_of(file.path, (size[1], size[0]) if is_sideways else size, intrinsics)
    stamp = digest(file.stamp, *map(float, intrinsics or ()), *masks.stamps(), *["sRGB"] * needs_mapping(first_two[0]))
    length = max(length or len(read_timeline(file.path).times), 2)
    return Video(
        name, file.path, camera, length, stamp, masks.checked(file.path.parent, camera), is_untagged_hd(first_two[0])
    )


def _name(index: int) -> str:
    return f"{index:06d}"


def _quarter_turns(frame: VideoFrame, *, is_panorama: bool) -> int:
    """Anticlockwise, to make it upright. A panorama that is stored as 2:1 cannot be lying on its side."""
    turns = round(frame.rotation / 90) % 4
    return 0 if is_panorama and turns % 2 else turns


def _stored_size(path: UPath, container: InputContainer, *, is_panorama: bool) -> tuple[int, int]:
    """Of the first track, which is the front camera's in a dash camera that has two."""
    sizes = [(stream.width, stream.height) for stream in container.streams.video if stream.codec_context]
    if not sizes:
        raise PanoPoseError(f"{shown(path)}: it has no video track that can be decoded. Export it as H.264 or HEVC.")
    width, height = sizes[0]
    if is_panorama and sizes.count(sizes[0]) > 1 and width != 2 * height:
        raise PanoPoseError(
            f"{shown(path)}: this is unstitched footage with a track for each lens. {EXPORT_REMEDY} "
            "For a dash camera, give --intrinsics FX,FY,CX,CY."
        )
    check_not_too_large(path, width, height)
    return width, height
