"""Which frames make up each window of each step, and one worker's slice of them.

It is all arithmetic on the seed, so any step can come first.
"""

import hashlib
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate, cycle, islice
from operator import call
from pathlib import Path
from typing import Any

import numpy as np

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Camera
from panopose.geometry.reframing import reframed, reframed_mask
from panopose.prefetch import in_threads
from panopose.tracking.tours import partners_of
from panopose.training.windows import Windows, WindowSpec
from panopose_storage.files import shown
from panopose_storage.store import Split, Store, StoredSequence
from panopose_storage.store.training.features import Features
from panopose_storage.store.training.labels import Labels
from panopose_storage.store.training.thinning import Excerpt, excerpts, summed_parallax

CACHE_BYTES = 128 * 2**20
_READS_AT_ONCE = 32


@dataclass(frozen=True)
class Draw:
    sequence: StoredSequence
    indices: list[int]
    seed: int


class Sampler:
    """Windows are numbered through a stage: place `p` of step `s` is window `s * batch_size + p`."""

    def __init__(self, store: Store, split: Split, spec: WindowSpec, seed: int, stage: str) -> None:
        assert spec.length == 1 or not spec.singles, "unrelated panoramas make windows of one frame only"
        drawn = excerpts(store, split, spec.most_frames, in_pairs=spec.length > 1)
        if not drawn:
            raise PanoPoseError(f"{shown(store.path)}: it has no {split} frames. Add more footage.")
        singles = [Excerpt(one, range(one.length)) for one in store.singles if spec.singles and split == "train"]
        self.camera = spec.camera or drawn[0].sequence.camera.resized(spec.width)
        self.store, self.spec = store, spec
        self._key = f"{seed} {stage}"
        tours = (one for one in drawn if one.sequence.is_tour)
        self._partners = {one.sequence: partners_of(one.sequence.summary.pairs, one.indices) for one in tours}
        self._pools = [_Pool(pool, f"{self._key} {n}") for n, pool in enumerate([drawn, singles]) if pool]

    def draw(self, number: int) -> Draw:
        turn, pool = divmod(number, len(self._pools))
        excerpt, anchor = self._pools[pool].at(turn)
        seed = _hash(self._key, "augmentation", number)
        if excerpt.sequence.is_tour and self.spec.length > 1:
            return Draw(excerpt.sequence, self._with_partners(excerpt.sequence, excerpt.indices[anchor], number), seed)
        low, high = self.spec.parallax_deg
        share = _hash(self._key, "parallax", number) / 2**63
        parallax = low * (high / low) ** share if self.spec.log_uniform and low else low + (high - low) * share
        if self.spec.gaps:
            gaps = range(self.spec.gaps[0], self.spec.gaps[1] + 1)
            gap = gaps[_hash(self._key, "gap", number) % len(gaps)]
            rows = _strided(len(excerpt.indices), anchor, self.spec.length, gap)
        elif self.spec.length == 1:
            rows = [anchor]
        else:
            rows = spaced(_travelled(excerpt), anchor, self.spec.length, parallax)
        return Draw(excerpt.sequence, [excerpt.indices[row] for row in rows], seed)

    def strangers(self, number: int) -> list[Draw]:
        turns = (_hash(self._key, "stranger", number, k) for k in range(self.spec.strangers))
        return [Draw(excerpt.sequence, [excerpt.indices[row]], 0) for excerpt, row in map(self._pools[0].at, turns)]

    def _with_partners(self, tour: StoredSequence, photo: int, number: int) -> list[int]:
        """It stands in the middle, and is rebuilt from the others. A partner comes twice if there are too few."""
        partners = sorted(self._partners[tour][photo], key=lambda one: _hash(self._key, "partner", number, one))
        window = list(islice(cycle(partners), self.spec.length - 1))
        window.insert(self.spec.length // 2, photo)
        return window


@dataclass(frozen=True)
class Batches:
    sampler: Sampler
    batch_size: int
    rank: int
    world_size: int
    labels: Labels | None = None
    features: Features | None = None

    @property
    def places(self) -> list[int]:
        """This worker's places in the global batch."""
        return np.array_split(np.arange(self.batch_size), self.world_size)[self.rank].tolist()

    @property
    def shape(self) -> tuple[int, int, int, int]:
        spec, camera = self.sampler.spec, self.sampler.camera
        return len(self.places), spec.length + spec.strangers, camera.height, camera.width

    def draws(self, step: int) -> list[Draw]:
        return [self.sampler.draw(step * self.batch_size + place) for place in self.places]

    @property
    def is_remote(self) -> bool:
        places = self.sampler.store.path, *(kept.folder for kept in (self.labels, self.features) if kept)
        return not all(isinstance(place, Path) for place in places)

    def read(self, step: int) -> Windows:
        """From a server, the step's frames, labels and features are asked for together."""
        draws, camera = self.draws(step), self.sampler.camera
        images, masks = np.empty((*self.shape, 3), np.uint8), unmasked(self.shape)
        strangers = (self.sampler.strangers(step * self.batch_size + place) for place in self.places)
        parts = [one for draw, others in zip(draws, strangers, strict=True) for one in (draw, *others)]
        frames = [(one.sequence, index) for one in parts for index in one.indices]
        cells = list(np.ndindex(self.shape[:2]))
        reads = list[Callable[[], Any]]()
        reads += [partial(_read_into, images[cell], *frame, camera) for cell, frame in zip(cells, frames, strict=True)]
        for kept in self.labels, self.features:
            reads += [partial(kept.read, one.sequence, one.indices) for one in parts] if kept else []
        found = iter(in_threads(call, reads, _READS_AT_ONCE)) if self.is_remote else map(call, reads)
        for cell in cells:
            if (mask := next(found)) is not None:
                masks = masks if masks.flags.writeable else masks.copy()
                masks[cell] = mask
        labels, features = (
            _by_window([*islice(found, len(parts))], len(draws)) if kept and draws else None
            for kept in (self.labels, self.features)
        )
        seeds = np.array([draw.seed for draw in draws], np.int64)
        return Windows(images, masks, seeds, labels, self.sampler.spec.camera, features)


def _read_into(image: np.ndarray, sequence: StoredSequence, index: int, camera: Camera) -> np.ndarray | None:
    """Returns the frame's mask."""
    if sequence.camera == camera:  # unpacking it costs little more than a copy from the cache
        sequence.stored_image(index, image)
        return sequence.training_mask(index, camera)
    image[...], mask = _cached_reader(camera)(sequence, index)
    return mask


def _by_window(parts: list[Any], windows: int) -> np.ndarray:
    rows = np.concatenate(parts)
    return rows.reshape(windows, -1, *rows.shape[1:])


def unmasked(shape: tuple[int, ...]) -> np.ndarray:
    """It is read-only, and takes no memory."""
    return np.broadcast_to(True, shape)


@lru_cache(maxsize=1)
def _cached_reader(camera: Camera) -> Callable[[StoredSequence, int], tuple[np.ndarray, np.ndarray | None]]:
    """Of frames and masks at the size of delivery. Small footage fits whole, and is then resized once only."""

    return lru_cache(maxsize=CACHE_BYTES // (4 * camera.width * camera.height))(partial(in_view, camera=camera))


def in_view(sequence: StoredSequence, index: int, camera: Camera) -> tuple[np.ndarray, np.ndarray | None]:
    """A frame and its mask for training, as `camera` sees them."""
    if camera.wraps:
        return sequence.image(index, camera), sequence.training_mask(index, camera)
    own = sequence.camera
    image, mask = sequence.image(index, own), sequence.training_mask(index, own)
    return reframed(image, own, camera), reframed_mask(mask, own, camera)


class _Pool:
    """Frames in an endless order, in which every epoch holds each of them once."""

    def __init__(self, excerpts: list[Excerpt], key: str) -> None:
        self._excerpts, self._key = excerpts, key
        self._starts = [0, *accumulate(len(one.indices) for one in excerpts)]

    def at(self, turn: int) -> tuple[Excerpt, int]:
        """An excerpt, and a place in it."""
        epoch, place = divmod(turn, self._starts[-1])
        frame = shuffled(place, self._starts[-1], f"{self._key} {epoch}")
        which = bisect_right(self._starts, frame) - 1
        return self._excerpts[which], frame - self._starts[which]


def shuffled(place: int, count: int, key: str) -> int:
    """One entry of a random permutation of `range(count)`, without holding the permutation.

    A Feistel network permutes a power of four; repeating it until the result is below `count` keeps it one to one.
    """
    bits = ((count - 1).bit_length() + 1) // 2
    while True:
        left, right = divmod(place, 2**bits)
        for round_ in range(4):
            left, right = right, left ^ (_hash(key, round_, right) % 2**bits)
        place = left * 2**bits + right
        if place < count:
            return place


def _hash(*parts: object) -> int:
    """63 bits that are the same in every process and with every NumPy."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) >> 1


def _strided(count: int, anchor: int, length: int, gap: int) -> list[int]:
    """Moved back, and then closed up, as far as the end of `count` frames asks."""
    first = max(0, min(anchor, count - 1 - gap * (length - 1)))
    return [min(first + gap * k, count - 1) for k in range(length)]


def _travelled(excerpt: Excerpt) -> np.ndarray:
    is_whole = len(excerpt.indices) == excerpt.stop - excerpt.start  # it may be long, and a slice is no copy
    return summed_parallax(excerpt.sequence)[slice(excerpt.start, excerpt.stop) if is_whole else excerpt.indices]


def spaced(travelled: np.ndarray, anchor: int, length: int, parallax: float) -> list[int]:
    """`length` frames around `anchor`, about `parallax` apart in `travelled`, each frame's summed parallax."""
    last = len(travelled) - 1
    if last + 1 < length:  # bounce between the ends: (b, a, b)
        bounced = [(anchor + offset - length // 2) % (2 * last) for offset in range(length)]
        return [min(index, 2 * last - index) for index in bounced]
    if length == 2 and travelled[last] - travelled[anchor] < min(parallax, travelled[anchor] - travelled[0]):
        return [_nearest(travelled, 0, anchor - 1, travelled[anchor] - parallax, "right"), anchor]  # there is more room
    frames = [anchor]
    while len(frames) < length:
        if frames[0] == 0 and frames[-1] == last:
            return [index * last // (length - 1) for index in range(length)]
        if frames[0] == 0 or (frames[-1] < last and len(frames) % 2):
            frames.append(_nearest(travelled, frames[-1] + 1, last, travelled[frames[-1]] + parallax, "left"))
        else:
            frames.insert(0, _nearest(travelled, 0, frames[0] - 1, travelled[frames[0]] - parallax, "right"))
    return frames


def _nearest(travelled: np.ndarray, first: int, last: int, target: float, side: str) -> int:
    """Among equals, the one at that `side`."""
    after = int(np.searchsorted(travelled, target, side))  # type: ignore[call-overload]
    candidates = [min(max(index, first), last) for index in (after - 1, after)]
    return min(candidates if side == "left" else candidates[::-1], key=lambda index: abs(travelled[index] - target))
