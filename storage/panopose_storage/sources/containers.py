"""Opens a video file, and checks its length. A decoder takes a cut file for a shorter video and reports nothing."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING

from upath import UPath

from panopose.errors import PanoPoseError
from panopose_storage.files import reading, shown

if TYPE_CHECKING:
    from av.container import InputContainer

REMEDY = "Copy or export it again."
_MATROSKA = b"\x1a\x45\xdf\xa3"
_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts"}
"""Left to itself, FFmpeg also takes playlists, and opens whatever they name."""


@contextmanager
def opened(path: UPath) -> Iterator[InputContainer]:
    import av

    with reading(path), path.open("rb") as file:
        try:
            with av.open(file, "r", options=_OPTIONS, metadata_errors="ignore") as container:
                yield container
        except av.FFmpegError as error:
            raise PanoPoseError(f"{shown(path)}: the video is cut or corrupt ({error.strerror}). {REMEDY}") from None


def is_transport_stream(container: InputContainer) -> bool:
    return container.format.name == "mpegts"


def check_whole(path: UPath) -> None:
    """Against the least size that the header promises. A transport stream promises none."""
    with reading(path), path.open("rb") as file:
        end_of = {_MATROSKA: _matroska_end, b"RIFF": _riff_end}.get(file.read(4), _media_box_end)
        promised, size = end_of(file), file.seek(0, io.SEEK_END)
    if size < promised or size == 0:
        raise PanoPoseError(f"{shown(path)}: the video is cut after {size:,} bytes. {REMEDY}")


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
