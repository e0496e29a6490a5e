"""A video, decoded as a stream of 8-bit RGB. PyAV is imported on first use, as folders do not need it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice
from typing import TYPE_CHECKING

import cv2
import numpy as np
from upath import UPath

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Calibration, Camera
from panopose.intrinsics import Intrinsics
from panopose_storage.files import Entry, digest, shown, to_path
from panopose_storage.sources.lens import EXPORT_REMEDY, PINHOLE_REMEDY, camera_of, check_not_too_large
from panopose_storage.sources.masks import Masks, masks_beside_video
from panopose_storage.sources.record import Frame
from panopose_storage.sources.timeline import Timeline, check_whole, decode, opened, packets_of, read_timeline

if TYPE_CHECKING:
    from av import VideoFrame
    from av.container import InputContainer
    from av.video.reformatter import VideoReformatter


# The codes of ITU-T H.273.
_BT709, _UNSPECIFIED, _BT2020 = 1, 2, 9
_LINEAR, _PQ, _HLG = 8, 16, 18
_WIDE_PRIMARIES = {
    _BT2020: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
    12: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),  # Display P3
}

_SRGB_PRIMARIES = ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06))
_D65 = (0.3127, 0.3290)
_GAMMA = 2.4
"""BT.1886's. Ordinary video is shown as it is, so HDR is brought to the signal that ordinary video would have."""
_WHITE_NITS = 203
"""BT.2408's reference white."""
_KNEE = 0.85
"""The signal above which HDR's highlights are rolled off."""
_BRIGHTEST = 8
"""Times white. The roll-off has reached 255 by then."""
_LEVELS = 2**16
_STRIP_PIXELS = 2**16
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
    calibration: Calibration = Calibration.FIXED
    is_video, camera_height, has_sparse_range, is_unbroken = True, None, False, False

    @property
    def location(self) -> str:
        return shown(to_path(self.path))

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
        return self.pictures(((k, float(times[k]), frame) for k, frame in self.decoded(indices)), width)

    def glimpses(self, width: int, count: int) -> Iterator[Frame]:
        """Key frames, which need no table of the file. Their indices and times are estimates."""
        return self.pictures(islice(self._glimpsed(count), count), width)

    def key_before(self, index: int) -> int:
        return max(self._timeline.key_before(index), 0)

    def true_poses(self) -> None:
        return None

    def true_range(self, index: int, width: int) -> None:
        return None

    @cached_property
    def _timeline(self) -> Timeline:
        return read_timeline(self.path)

    def decoded(self, indices: Iterable[int]) -> Iterator[tuple[int, VideoFrame]]:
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

    def pictures(self, frames: Iterable[tuple[int, float, VideoFrame]], width: int) -> Iterator[Frame]:
        from av.video.reformatter import VideoReformatter

        camera, reformatters = self.camera.resized(width), (VideoReformatter(), VideoReformatter())

        def upright(frame: VideoFrame) -> np.ndarray:
            turns = _quarter_turns(frame, is_panorama=camera.wraps)
            size = (camera.height, camera.width) if turns % 2 else (camera.width, camera.height)
            return np.ascontiguousarray(np.rot90(_to_rgb(frame, size, *reformatters), turns))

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
    lens = intrinsics.stamp((camera.width, camera.height)) if intrinsics else []
    stamp = digest(file.stamp, *lens, *masks.stamps(), *["sRGB"] * _needs_mapping(first_two[0]))
    length = max(length or len(read_timeline(file.path).times), 2)
    checked = masks.checked(file.path.parent, camera)
    calibration = intrinsics.calibration if intrinsics else Calibration.FIXED
    return Video(name, file.path, camera, length, stamp, checked, _is_untagged_hd(first_two[0]), calibration)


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
            f"{shown(path)}: this is unstitched footage with a track for each lens. {EXPORT_REMEDY} {PINHOLE_REMEDY}"
        )
    check_not_too_large(path, width, height)
    return width, height


def _to_rgb(
    frame: VideoFrame, size: tuple[int, int], reducer: VideoReformatter, converter: VideoReformatter
) -> np.ndarray:
    """With sRGB's primaries, whatever the frame's tags say that it has."""
    transfer, primaries = frame.color_trc, frame.color_primaries
    is_hdr = transfer in (_PQ, _HLG)
    if is_hdr and primaries == _UNSPECIFIED:
        primaries = _BT2020
    if frame.colorspace == _UNSPECIFIED and primaries == _BT2020:
        frame.colorspace = _BT2020
    elif _is_untagged_hd(frame):
        frame.colorspace = _BT709
    if not _needs_mapping(frame):
        if frame.width > size[0] and frame.format.name.startswith("yuv"):  # FFmpeg takes twice as long for both at once
            frame = reducer.reformat(frame, *size, "yuv422p", interpolation="AREA")
        return converter.reformat(frame, *size, "rgb24", interpolation="AREA").to_ndarray()
    signal: np.ndarray = converter.reformat(frame, *size, "rgb48le", interpolation="AREA").to_ndarray()
    image, rows = np.empty(signal.shape, np.uint8), max(1, _STRIP_PIXELS // size[0])
    for top in range(0, len(image), rows):  # a strip stays in the processor's cache
        light = cv2.transform(_light(transfer).take(signal[top : top + rows]), _to_srgb(primaries))
        root = cv2.sqrt(light.clip(0, _BRIGHTEST, out=light)) * ((_LEVELS - 1) / _BRIGHTEST**0.5)
        _encoded(is_hdr).take(root.astype(np.uint16), out=image[top : top + rows], mode="clip")
    return image


def _needs_mapping(frame: VideoFrame) -> bool:
    """Whether its RGB is not yet what an ordinary display shows."""
    return frame.color_trc in (_PQ, _HLG, _LINEAR) or frame.color_primaries in _WIDE_PRIMARIES


def _is_untagged_hd(frame: VideoFrame) -> bool:
    """Players take it for BT.709, and anything smaller for BT.601."""
    short, long = sorted((frame.width, frame.height))
    return frame.colorspace == _UNSPECIFIED and (long >= 1280 or short > 576)


@cache
def _light(transfer: int) -> np.ndarray:
    """What a display shows for each 16-bit signal, with white at 1 (BT.2100, tables 4 and 5)."""
    signal = np.linspace(0, 1, _LEVELS)
    if transfer == _PQ:
        power = signal ** (1 / 78.84375)
        light = (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (16384 / 2610)
        light *= 10_000 / _WHITE_NITS
    elif transfer == _HLG:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        # A 1,000-nit display's system gamma. It is applied to each channel, not to luminance, which undoes
        # FFmpeg's conversion to HLG and keeps the saturation of ordinary video.
        light = scene**1.2 * 1000 / _WHITE_NITS
    else:
        light = signal if transfer == _LINEAR else signal**_GAMMA
    return light.astype(np.float32)


@cache
def _encoded(is_hdr: bool) -> np.ndarray:
    """By the square root of light, which keeps the shadows' steps apart."""
    signal = (np.linspace(0, 1, _LEVELS) ** 2 * _BRIGHTEST) ** (1 / _GAMMA)
    if is_hdr:
        signal = np.where(signal < _KNEE, signal, 1 - (1 - _KNEE) * np.exp((_KNEE - signal) / (1 - _KNEE)))
    return (255 * signal.clip(max=1)).round().astype(np.uint8)


@cache
def _to_srgb(primaries: int) -> np.ndarray:
    return np.linalg.solve(_to_xyz(_SRGB_PRIMARIES), _to_xyz(_WIDE_PRIMARIES.get(primaries, _SRGB_PRIMARIES)))


def _to_xyz(primaries: tuple[tuple[float, float], ...]) -> np.ndarray:
    columns = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*primaries, _D65)]).T
    return columns[:, :3] * np.linalg.solve(columns[:, :3], columns[:, 3])
