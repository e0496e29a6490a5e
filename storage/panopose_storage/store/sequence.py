"""Reads one sequence of a store. Frames go straight into and out of their shards; all else goes through Zarr.

Reading one 1024×512 frame at random took 0.65 ms of CPU in this way, 2.0 ms through Zarr 3.1, and 1.2 ms through Zarr
with the `zarrs` 0.2 codec pipeline. At 512×256 it was 0.25, 1.8 and 0.8 ms.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import zarr
from google_crc32c import value as crc32c
from numcodecs import blosc
from upath import UPath
from zarr.codecs import BloscCodec

from panopose.errors import PanoPoseError
from panopose.frames.picture import both
from panopose.geometry.camera import Calibration, Camera
from panopose.tracking.result import Tracked
from panopose_storage.files import all_of, digest, replacing, shown
from panopose_storage.sources.record import Frame, image_bytes, resize_image, resize_mask, resize_range, resize_sparse
from panopose_storage.store.manifest import People, Summary, address
from panopose_storage.tracked import load_tracked

CODEC = BloscCodec(cname="lz4", clevel=5, shuffle="noshuffle")
SITE = "site.npz"
_RANGE = "truth/range"
_BLOSC_SIZE = slice(12, 16)

T = TypeVar("T")


@dataclass(frozen=True)
class StoredSequence:
    """A `Sequence` whose indices count the stored frames. Names and times are the source's."""

    store: UPath
    summary: Summary
    people: People | None = None
    is_video, calibration = False, Calibration.FIXED

    def __hash__(self) -> int:
        return hash(self.summary.content)

    @property
    def name(self) -> str:
        return self.summary.name

    @property
    def location(self) -> str:
        """Of the footage that it was made from."""
        return self.summary.location

    @cached_property
    def camera(self) -> Camera:
        return self.summary.camera

    @property
    def camera_height(self) -> float | None:
        return self.summary.camera_height

    @property
    def length(self) -> int:
        return self.summary.length

    @property
    def has_sparse_range(self) -> bool:
        return self.summary.has_sparse_range

    @property
    def is_unbroken(self) -> bool:
        return not (self.summary.cuts or self.is_tour)

    @property
    def is_tour(self) -> bool:
        return bool(self.summary.pairs)

    def fingerprint(self) -> str:
        return digest(self.summary.content, self.camera_height) if self.camera_height else self.summary.content

    def frames(self, width: int, start: int = 0, stop: int | None = None) -> Iterator[Frame]:
        """Each with the mask in effect: the user's and the automatic one."""
        camera, times, names = self.camera.resized(width), self.times(), self.names()

        def frame(index: int) -> Frame:
            return Frame(index, float(times[index]), names[index], self.image(index, camera), self.mask(index, camera))

        return self.each(frame, range(self.length)[start:stop])

    def each(self, read: Callable[[int], T], indices: Iterable[int]) -> Iterator[T]:
        """As `map`, for what reads a frame. From a server, the next ones are read meanwhile."""
        return all_of(read, indices, self.store, image_bytes(self.camera))

    def image(self, index: int, camera: Camera) -> np.ndarray:
        return resize_image(self.stored_image(index), camera)

    def stored_image(self, index: int, out: np.ndarray | None = None) -> np.ndarray:
        with _intact(self._frames):
            return read_frame(self._frames, _array(self, "frames"), index, out)

    @cached_property
    def _frames(self) -> UPath:
        return self.store / self.summary.group / "frames"

    def mask(self, index: int, camera: Camera) -> np.ndarray | None:
        own = resize_mask(self._read("masks", index), camera) if self.summary.mask in ("user", "both") else None
        return both(own, _ego_mask(self, camera).copy() if self.summary.mask in ("automatic", "both") else None)

    def training_mask(self, index: int, camera: Camera) -> np.ndarray | None:
        """It hides people too. Evaluation goes without, so that all runs are tested on the same pixels."""
        if self.people is None:
            return self.mask(index, camera)
        folder, every = self.store / self.summary.group / self.people.array, self.people.every
        with _intact(folder):
            masks = _array(self, self.people.array)
            rows = {index // every, min(math.ceil(index / every), masks.shape[0] - 1)}
            scene = np.logical_and.reduce([read_frame(folder, masks, row) for row in rows])
        return both(self.mask(index, camera), None if scene.all() else resize_mask(scene, camera))

    def names(self) -> list[str]:
        return self._read("names", ...).tolist()

    def times(self) -> np.ndarray:
        return self._read("times", ...)

    def parallax_deg(self) -> np.ndarray:
        """Each frame's parallax against the one before; 0 for the first, and after a cut."""
        return self._read("parallax_deg", ...)

    def site(self) -> Tracked:
        """A tour's photos as they were joined, from their images alone."""
        if (site := load_tracked(file := self.store / self.summary.group / SITE)) is None:
            raise PanoPoseError(f"{shown(file)}: it is damaged or gone. Preprocess into a new store.")
        return site

    def true_poses(self) -> np.ndarray | None:
        return self._read("truth/T_world_camera", ...) if self.summary.has_poses else None

    def true_range(self, index: int, width: int) -> np.ndarray | None:
        with _intact(self.store / self.summary.group / _RANGE):
            if shard_key(_array(self, _RANGE), index) not in _shards_of_range(self):
                return None
        ranges = self._read(_RANGE, index)
        resize = resize_sparse if self.has_sparse_range else resize_range
        return resize(ranges, self.camera.resized(width)) if ranges.any() else None

    def true_depth(self, index: int) -> np.ndarray:
        """z at the truth's own size, 0 where unknown. Only for a sequence whose summary has `true_depth`."""
        return self._read("truth/depth", index)

    @property
    def has_benchmark_depth(self) -> bool:
        return self.summary.true_depth is not None and self.summary.true_depth.kind == "benchmark"

    def _read(self, name: str, selection: Any) -> np.ndarray:
        with _intact(self.store / self.summary.group / name):
            return np.asarray(_array(self, name)[selection])


@lru_cache(maxsize=256)
def _array(sequence: StoredSequence, name: str) -> zarr.Array:
    return zarr.open_array(**address(sequence.store / sequence.summary.group / name), mode="r")


@lru_cache(maxsize=256)
def _shards_of_range(sequence: StoredSequence) -> set[str]:
    """Most footage has none. One listing saves asking for each frame's."""
    folder = sequence.store / sequence.summary.group / _RANGE
    return {name.removeprefix(f"{folder.path}/") for name in folder.fs.find(folder.path)}


@lru_cache(maxsize=16)
def _ego_mask(sequence: StoredSequence, camera: Camera) -> np.ndarray:
    return resize_mask(sequence._read("rig_mask", ...), camera)


@contextmanager
def _intact(array: UPath) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError) as error:
        raise PanoPoseError(
            f"{shown(array)}: it cannot be read ({error}). If the store is damaged, preprocess into a new one."
        ) from None


def packed(image: np.ndarray) -> bytes:
    """A chunk, as `CODEC` has it."""
    return blosc.compress(np.ascontiguousarray(image), b"lz4", CODEC.clevel, blosc.NOSHUFFLE)


def shard_key(array: zarr.Array, index: int) -> str:
    """Of the shard that holds that frame."""
    assert array.shards
    return array.metadata.encode_chunk_key((index // array.shards[0], *[0] * (array.ndim - 1)))


def write_shard(folder: UPath, array: zarr.Array, start: int, chunks: list[bytes]) -> None:
    """The whole shard that begins at the frame `start`. The last one may have fewer chunks than places."""
    assert array.shards and start % array.shards[0] == 0
    sizes, places = np.array(list(map(len, chunks))), np.full((array.shards[0], 2), 2**64 - 1, "<u8")
    places[: len(chunks)] = np.stack([sizes.cumsum() - sizes, sizes], axis=1)
    index, file = places.tobytes(), folder / shard_key(array, start)
    if isinstance(file, Path):
        file.parent.mkdir(parents=True, exist_ok=True)
    with replacing(file) as partial, partial.open("wb") as out:
        out.writelines([*chunks, index, crc32c(index).to_bytes(4, "little")])


def read_frame(folder: UPath, array: zarr.Array, index: int, out: np.ndarray | None = None) -> np.ndarray:
    """`array` lies in `folder`, and has a chunk for each frame."""
    assert array.shards and 0 <= index < array.shape[0]
    file, chunks = _shard(folder, shard_key(array, index), array.shards[0])
    start, size = chunks[index % array.shards[0]].tolist()
    data = file.fs.cat_file(file.path, start=start, end=start + size) if size < 2**32 else b""
    if not data or not len(data) == size == int.from_bytes(data[_BLOSC_SIZE], "little"):
        raise ValueError("a frame is missing from its shard")
    out = np.empty(array.shape[1:], array.dtype) if out is None else out
    blosc.decompress(data, out)
    return out


@lru_cache(maxsize=65536)
def _shard(folder: UPath, key: str, frames: int) -> tuple[UPath, np.ndarray]:
    """Its file, and each chunk's offset and length. Zarr 3 puts them at the end, before their checksum."""
    file = folder / key
    try:
        index = file.fs.cat_file(file.path, start=-(16 * frames + 4))
    except FileNotFoundError:
        raise FileNotFoundError("a shard is missing") from None
    if crc32c(index[:-4]) != int.from_bytes(index[-4:], "little"):
        raise ValueError("a shard's index is damaged")
    return file, np.frombuffer(index[:-4], "<u8").reshape(frames, 2)
