"""Which picture of a video each index stands for, when it is shown, and how to decode from it.

Everything that reads a video goes by one table of its packets, so that an index means the same picture wherever
decoding began. Reading packets is far quicker than decoding them.
"""

from __future__ import annotations

import io
import struct
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, dropwhile, islice, pairwise
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np
from upath import UPath

from panopose.errors import PanoPoseError
from panopose_storage.files import peeking, reading, shown

if TYPE_CHECKING:
    from av import Packet, VideoFrame
    from av.container import InputContainer

_REMEDY = "Copy or export it again."
_MATROSKA = b"\x1a\x45\xdf\xa3"
_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts"}
"""Left to itself, FFmpeg also takes playlists, and opens whatever they name."""


class _Key(NamedTuple):
    rank: int
    number: int
    """Of its packet, in the file's order."""
    stamp: int
    """Where to seek for it."""
    mark: tuple[int | None, int | None]
    """By which its packet is known again."""


@dataclass(frozen=True)
class Timeline:
    path: UPath
    times: np.ndarray
    """Of each frame, in seconds, strictly ascending."""
    ranks: np.ndarray
    """For each packet, how many are shown before it."""
    keys: list[_Key]
    """The key frames. Empty if the packets have no times of showing: frames are then counted from the start."""
    reorder_depth: int | None
    """Known where the container's own index says all else, so that the file need not be probed again."""
    lost: int = 0
    """The frames at the start that cannot be decoded. They have ranks, and no indices."""

    def decoded(self, start: int) -> Iterator[tuple[int, VideoFrame]]:
        """The frames from the index `start` on, with their indices."""
        wanted, place, back = start + self.lost, self._keys_up_to(start) - 1, 1
        while True:
            frames = self._ranked(self.keys[place] if place > 0 else None)
            first = list(islice(frames, 1))
            if place <= 0 or (first and first[0][0] <= wanted):
                break
            # A seek may land too late, and a picture may need several key frames to be whole.
            place, back = place - back, 2 * back
        yield from ((rank - self.lost, frame) for rank, frame in chain(first, frames) if rank >= wanted)

    def key_before(self, index: int) -> int:
        """The index from which decoding has to begin for that frame."""
        return self.keys[count - 1].rank - self.lost if (count := self._keys_up_to(index)) else 0

    def _keys_up_to(self, index: int) -> int:
        return bisect_right(self.keys, index + self.lost, key=lambda key: key.rank)

    def _ranked(self, key: _Key | None) -> Iterator[tuple[int, VideoFrame]]:
        """A decoder hands a packet's time on to its frame, so each packet is given its rank as its time."""

        def tagged(packets: Iterator[Packet]) -> Iterator[Packet]:
            for rank, packet in zip(self.ranks[key.number if key else 0 :].tolist(), packets, strict=False):
                packet.pts = packet.dts = rank
                yield packet

        with opened(self.path, self.reorder_depth) as container:
            rank = -1
            for frame in decode(container, tagged(_from_key(container, key) if key else packets_of(container))):
                if self.keys and (frame.pts or 0) <= rank:
                    continue  # where cuts were joined, their times may overlap
                if (rank := (frame.pts or 0) if self.keys else rank + 1) >= len(self.times) + self.lost:
                    return
                if frame.is_corrupt:
                    if _is_transport_stream(container) and rank >= self.ranks[-1]:
                        return  # a recording that was stopped within its last packet
                    raise PanoPoseError(f"{shown(self.path)}: frame {rank - self.lost} is corrupt. {_REMEDY}")
                yield rank, frame


def read_timeline(path: UPath) -> Timeline:
    with opened(path) as container:
        stream, is_live = container.streams.video[0], _is_transport_stream(container)
        rows = [(p.pts, p.dts, p.is_keyframe, not p.is_discard and _is_shown(p), p.pos) for p in packets_of(container)]
        if is_live and all((container.size or 0) % size for size in (188, 192)):  # it ends within a packet
            rows = rows[:-1]
        base, reorders = stream.time_base, stream.codec_context.has_b_frames
        assert base is not None
        step, is_avi = float(1 / (stream.guessed_rate or 25) / base), container.format.name == "avi"
        depth = stream.codec_context.reorder_depth if container.format.name.startswith("mov") else None
    if not any(row[3] for row in rows):
        raise PanoPoseError(f"{shown(path)}: the video is cut or corrupt (it has no frame). {_REMEDY}")
    pts, dts, is_key, is_shown, _ = np.array(rows, float).T
    # AVI has only the order of decoding, and so has a bare stream that was put into another container as it is.
    is_timed = not (is_avi or np.isnan(pts).any() or (reorders and (np.diff(pts) >= 0).all()))
    stamps = np.nan_to_num(np.fmax.accumulate(dts)) if is_avi or np.isnan(pts).any() else pts
    stamps = _unbroken(stamps, dts, step) if is_live else stamps
    order = np.argsort(stamps, kind="stable")
    ranks = (np.cumsum(is_shown[order]) - is_shown[order]).astype(int)[np.argsort(order)]
    # Decoding from a key frame would miss an earlier packet that is shown after it.
    is_key = (is_key == 1) & (is_timed or not reorders) & (ranks == np.maximum.accumulate(ranks))
    keys = [
        _Key(int(ranks[k]), k, int(np.nan_to_num(np.fmin(pts[k], dts[k]))), (rows[k][4], rows[k][0]))
        for k in np.flatnonzero(is_key).tolist()
    ]
    whole = Timeline(path, _apart(np.sort(stamps[is_shown == 1]), step), ranks, sorted(keys), depth)
    lost = next(whole.decoded(0), (0,))[0]
    # A transport stream's clock starts anywhere, so players count from its first frame.
    times = whole.times[lost:] - (whole.times[lost] if is_live else 0)
    return replace(whole, times=times * base.numerator / base.denominator, lost=lost)


@contextmanager
def opened(path: UPath, reorder_depth: int | None = None) -> Iterator[InputContainer]:
    """FFmpeg decodes the first frames to learn the `reorder_depth`, unless it is given. That is slow for large ones."""
    import av

    options = _OPTIONS if reorder_depth is None else _OPTIONS | {"skip_frame": "all"}
    with reading(path), path.open("rb") as file:
        try:
            with av.open(file, "r", options=options, metadata_errors="ignore") as container:
                if reorder_depth is not None:
                    container.streams.video[0].codec_context.reorder_depth = reorder_depth
                yield container
        except av.FFmpegError as error:
            raise PanoPoseError(f"{shown(path)}: the video is cut or corrupt ({error.strerror}). {_REMEDY}") from None


def packets_of(container: InputContainer) -> Iterator[Packet]:
    """From the next key frame on, since nothing before it can be decoded."""
    packets = (packet for packet in container.demux(container.streams.video[0]) if packet.size)
    return dropwhile(lambda packet: not packet.is_keyframe, packets)


def decode(container: InputContainer, packets: Iterable[Packet]) -> Iterator[VideoFrame]:
    stream = container.streams.video[0]
    if not stream.codec_context.is_open:
        stream.thread_type = "AUTO"
        # Or damage is painted over. H.264 marks what it paints over, and would take an open GOP for damage.
        stream.codec_context.options = {} if stream.codec_context.name == "h264" else {"err_detect": "explode"}
    for packet in chain(packets, [None]):
        yield from stream.codec_context.decode(packet)


def _is_transport_stream(container: InputContainer) -> bool:
    return container.format.name == "mpegts"


def check_whole(path: UPath) -> None:
    """Against the least size that the header promises, since a decoder takes a cut file for a shorter video."""
    with peeking(path) as file:
        end_of = {_MATROSKA: _matroska_end, b"RIFF": _riff_end}.get(file.read(4), _media_box_end)
        promised, size = end_of(file), file.seek(0, io.SEEK_END)
    if size < promised or size == 0:
        raise PanoPoseError(f"{shown(path)}: the video is cut after {size:,} bytes. {_REMEDY}")


def _riff_end(file: IO[bytes]) -> int:
    """Where the last RIFF chunk ends. A long AVI has several, and one written to a pipe has all ones as its size."""
    end = 0
    while file.seek(end) == end and len(header := file.read(8)) == 8 and header.startswith(b"RIFF"):
        if (size := int.from_bytes(header[4:], "little")) == 2**32 - 1:
            break
        end += 8 + size
    return end


def _media_box_end(file: IO[bytes]) -> int:
    """Where the last `mdat` box ends (ISO 14496-12, 4.2)."""
    position = end = 0
    while file.seek(position) == position and len(header := file.read(16)) == 16:
        size, kind, large_size = struct.unpack(">I4sQ", header)
        size = large_size if size == 1 else size
        if not 8 <= size < 2**48:
            break
        position += size
        end = position if kind == b"mdat" else end
    return end


def _matroska_end(file: IO[bytes]) -> int:
    """Where the Segment ends, which follows the EBML header (RFC 8794, 4)."""
    header_size = _ebml_size(file)
    file.seek(file.tell() + header_size + 4)
    size = _ebml_size(file)
    return file.tell() + size


def _ebml_size(file: IO[bytes]) -> int:
    """The leading zeros give the number of bytes. All ones means unknown, as in a live recording."""
    first = file.read(1)
    length = 9 - int.from_bytes(first).bit_length()
    unknown = 2 ** (7 * length) - 1
    size = int.from_bytes(first + file.read(length - 1)) & unknown
    return 0 if size == unknown else size


def _from_key(container: InputContainer, key: _Key) -> Iterator[Packet]:
    """Nothing, if the seek has passed it."""
    container.seek(key.stamp, stream=container.streams.video[0])
    packets = packets_of(container)
    for packet in packets:
        if (packet.pos, packet.pts) == key.mark:
            return chain([packet], packets)
        if (packet.pos or 0) > (key.mark[0] or 0):
            break
    return iter(())


def _is_shown(packet: Packet) -> bool:
    """VP8 has packets that only others refer to (RFC 6386, 9.1)."""
    return packet.stream.codec_context.name != "vp8" or bool(memoryview(packet)[0] & 0x10)


def _unbroken(stamps: np.ndarray, dts: np.ndarray, step: float) -> np.ndarray:
    """Where transport streams were joined end to end, the clock starts again."""
    stamps = stamps.copy()
    for start, stop in pairwise([*(np.flatnonzero(np.diff(dts) < 0) + 1), len(stamps)]):
        stamps[start:stop] += stamps[:start].max() + step - stamps[start:stop].min()
    return stamps


def _apart(stamps: np.ndarray, step: float) -> np.ndarray:
    """Frames that share a stamp are spread evenly up to the next one."""
    distinct, firsts, counts = np.unique(stamps, return_index=True, return_counts=True)
    return np.interp(range(len(stamps)), [*firsts, len(stamps)], [*distinct, distinct[-1] + step * counts[-1]])
