"""A video, decoded as a stream. PyAV is imported on first use, as folders do not need it."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from upath import UPath

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Camera
from panopose_storage.files import Entry, digest, reading, shown, to_path
from panopose_storage.sources.containers import promised_size
from panopose_storage.sources.lens import Intrinsics, camera_of
from panopose_storage.sources.panorama import EXPORT_REMEDY, MIN_WIDTH, check_not_too_large
from panopose_storage.sources.record import Frame

if TYPE_CHECKING:
    from av import VideoFrame
    from av.container import InputContainer

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts")
VIDEO_KINDS = "MP4, MOV, MKV, WebM, AVI or MPEG-TS"
_SEEK_MARGIN_FRAMES = 32
_REMEDY = "Copy or export it again."


@dataclass(frozen=True)
class Video:
    name: str
    path: UPath
    camera: Camera
    length: int
    stamp: str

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
        with _opened(self.path) as container:
            return _stamps(container) * float(container.streams.video[0].time_base or 1)

    def names(self) -> list[str]:
        return [f"{index:06d}" for index in range(len(self.times()))]

    def frames(
        self, width: int, start: int = 0, stop: int | None = None, only: set[int] | None = None
    ) -> Iterator[Frame]:
        from av.video.reformatter import VideoReformatter

        camera, reformatter = self.camera.resized(width), VideoReformatter()
        with _opened(self.path) as container:
            stream = container.streams.video[0]
            stream.thread_type = "AUTO"
            stream.codec_context.options = {"err_detect": "explode"}  # or damage is painted over
            for index, frame in zip(range(start, stop or sys.maxsize), _from(container, start), strict=False):
                if frame.is_corrupt:
                    raise PanoPoseError(f"{self.location}: frame {index} is corrupt. {_REMEDY}")
                if only is not None and index not in only:
                    continue
                turns = _quarter_turns(frame, is_panorama=camera.wraps)
                size = (camera.height, camera.width) if turns % 2 else (camera.width, camera.height)
                image = np.rot90(reformatter.reformat(frame, *size, "rgb24", interpolation="AREA").to_ndarray(), turns)
                time = float(index if frame.time is None else frame.time)
                yield Frame(index, time, f"{index:06d}", np.ascontiguousarray(image))

    def true_poses(self) -> None:
        return None

    def true_range(self, index: int, width: int) -> None:
        return None


def open_video(file: Entry, _: list[Entry], name: str, intrinsics: Intrinsics | None) -> Video:
    _check_whole(file.path)
    with _opened(file.path) as container:
        camera = camera_of(file.path, _upright_size(file.path, container, is_panorama=not intrinsics), intrinsics)
        stream = container.streams.video[0]
        length = stream.frames or round((container.duration or 0) / 1e6 * float(stream.guessed_rate or 0))
    video = Video(name, file.path, camera, max(length, 2), digest(file.stamp, *map(float, intrinsics or ())))
    first_two = list(video.frames(MIN_WIDTH, stop=2))
    if len(first_two) < 2:
        raise PanoPoseError(f"{video.location}: a single frame shows no motion. Give a longer video.")
    return video


@contextmanager
def _opened(path: UPath) -> Iterator[InputContainer]:
    import av

    with reading(path), path.open("rb") as file:
        try:
            # Left to itself, FFmpeg also takes playlists, and opens whatever they name.
            with av.open(
                file, "r", options={"format_whitelist": "mov,matroska,avi,mpegts"}, metadata_errors="ignore"
            ) as opened:
                yield opened
        except av.FFmpegError as error:
            raise PanoPoseError(f"{shown(path)}: the video is cut or corrupt ({error.strerror}). {_REMEDY}") from None


def _stamps(container: InputContainer) -> np.ndarray:
    """When each frame is shown, in the stream's time base. Reading packets is far quicker than decoding them."""
    packets = container.demux(container.streams.video[0])
    return np.sort([packet.pts for packet in packets if packet.pts is not None and not packet.is_discard])


def _from(container: InputContainer, start: int) -> Iterator[VideoFrame]:
    stream = container.streams.video[0]
    if start == 0:
        return container.decode(stream)
    if start >= len(stamps := _stamps(container)):
        return iter(())
    # From well before, since the frames that lead up to a key frame may depend on the group before it.
    container.seek(int(stamps[max(0, start - _SEEK_MARGIN_FRAMES)]), stream=stream)
    return (frame for frame in container.decode(stream) if frame.pts is not None and frame.pts >= stamps[start])


def _check_whole(path: UPath) -> None:
    with reading(path), path.open("rb") as file:
        promised, size = promised_size(file), file.seek(0, io.SEEK_END)
    if size < promised or size == 0:
        raise PanoPoseError(f"{shown(path)}: the video is cut after {size:,} bytes. {_REMEDY}")


def _quarter_turns(frame: VideoFrame, *, is_panorama: bool) -> int:
    """Anticlockwise, to make it upright. A panorama that is stored as 2:1 cannot be lying on its side."""
    turns = round(frame.rotation / 90) % 4
    return 0 if is_panorama and turns % 2 else turns


def _upright_size(path: UPath, container: InputContainer, *, is_panorama: bool) -> tuple[int, int]:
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
    first = None if is_panorama else next(container.decode(container.streams.video[0]), None)
    return (height, width) if first and _quarter_turns(first, is_panorama=False) % 2 else (width, height)
