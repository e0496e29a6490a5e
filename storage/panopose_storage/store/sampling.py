"""Which frames make up each window of each step, and one worker's slice of them.

It is all arithmetic on the seed, so any step can come first.
"""

import hashlib
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

import numpy as np

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Camera
from panopose.geometry.reframing import reframed, reframed_mask
from panopose.training.windows import Windows, WindowSpec
from panopose_storage.files import shown
from panopose_storage.store import Span, Split, Store, StoredSequence

CACHE_BYTES = 128 * 2**20


@dataclass(frozen=True)
class Draw:
    sequence: StoredSequence
    indices: list[int]
    seed: int


class Sampler:
    """Windows are numbered through a stage: place `p` of step `s` is window `s * batch_size + p`."""

    def __init__(self, store: Store, split: Split, spec: WindowSpec, seed: int, stage: str) -> None:
        assert spec.length == 1 or not spec.singles, "unrelated panoramas make windows of one frame only"
        spans = store.spans(split)
        if not spans:
            raise PanoPoseError(f"{shown(store.path)}: it has no {split} frames. Add more footage.")
        singles = [Span(one, 0, one.length) for one in store.singles] if spec.singles and split == "train" else []
        self.camera = spec.camera or spans[0].sequence.camera.resized(spec.width)
        self.spec = spec
        self._key = f"{seed} {stage}"
        self._pools = [_Pool(pool, f"{self._key} {n}") for n, pool in enumerate([spans, singles]) if pool]

    def draw(self, number: int) -> Draw:
        turn, pool = divmod(number, len(self._pools))
        span, anchor = self._pools[pool].at(turn)
        low, high = self.spec.parallax_deg
        share = _hash(self._key, "parallax", number) / 2**63
        parallax = low * (high / low) ** share if self.spec.log_uniform and low else low + (high - low) * share
        if self.spec.gaps:
            gaps = range(self.spec.gaps[0], self.spec.gaps[1] + 1)
            indices = _strided(span, anchor, self.spec.length, gaps[_hash(self._key, "gap", number) % len(gaps)])
        else:
            indices = [anchor] if self.spec.length == 1 else _window(span, anchor, self.spec.length, parallax)
        return Draw(span.sequence, indices, _hash(self._key, "augmentation", number))


@dataclass(frozen=True)
class Batches:
    sampler: Sampler
    batch_size: int
    rank: int
    world_size: int

    @property
    def places(self) -> list[int]:
        """This worker's places in the global batch."""
        return np.array_split(np.arange(self.batch_size), self.world_size)[self.rank].tolist()

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.places), self.sampler.spec.length, self.sampler.camera.height, self.sampler.camera.width

    def draws(self, step: int) -> list[Draw]:
        return [self.sampler.draw(step * self.batch_size + place) for place in self.places]

    def read(self, step: int) -> Windows:
        draws = self.draws(step)
        images, masks = np.empty((*self.shape, 3), np.uint8), unmasked(self.shape)
        camera = self.sampler.camera
        for row, draw in enumerate(draws):
            for column, index in enumerate(draw.indices):
                if draw.sequence.camera == camera:  # unpacking it costs little more than a copy from the cache
                    draw.sequence.stored_image(index, images[row, column])
                    mask = draw.sequence.training_mask(index, camera)
                else:
                    images[row, column], mask = _cached_reader(camera)(draw.sequence, index)
                if mask is not None:
                    masks = masks if masks.flags.writeable else masks.copy()
                    masks[row, column] = mask
        return Windows(images, masks, np.array([draw.seed for draw in draws], np.int64))


def unmasked(shape: tuple[int, ...]) -> np.ndarray:
    """It is read-only, and takes no memory."""
    return np.broadcast_to(True, shape)


@lru_cache(maxsize=1)
def _cached_reader(camera: Camera) -> Callable[[StoredSequence, int], tuple[np.ndarray, np.ndarray | None]]:
    """Of frames and masks at the size of delivery. Small footage fits whole, and is then resized once only."""

    @lru_cache(maxsize=CACHE_BYTES // (4 * camera.width * camera.height))
    def read(sequence: StoredSequence, index: int) -> tuple[np.ndarray, np.ndarray | None]:
        if camera.wraps:
            return sequence.image(index, camera), sequence.training_mask(index, camera)
        own = sequence.camera
        image, mask = sequence.image(index, own), sequence.training_mask(index, own)
        return reframed(image, own, camera), reframed_mask(mask, own, camera)

    return read


class _Pool:
    """Frames in an endless order, in which every epoch holds each of them once."""

    def __init__(self, spans: list[Span], key: str) -> None:
        self._spans, self._key = spans, key
        self._starts = [0, *accumulate(span.stop - span.start for span in spans)]

    def at(self, turn: int) -> tuple[Span, int]:
        epoch, place = divmod(turn, self._starts[-1])
        frame = shuffled(place, self._starts[-1], f"{self._key} {epoch}")
        which = bisect_right(self._starts, frame) - 1
        return self._spans[which], self._spans[which].start + frame - self._starts[which]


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


def _strided(span: Span, anchor: int, length: int, gap: int) -> list[int]:
    """Moved back, and then closed up, as far as the span's end asks."""
    first = max(span.start, min(anchor, span.stop - 1 - gap * (length - 1)))
    return [min(first + gap * k, span.stop - 1) for k in range(length)]


def _window(span: Span, anchor: int, length: int, parallax: float) -> list[int]:
    travelled = _travelled(span.sequence)[span.start : span.stop]
    return [span.start + index for index in spaced(travelled, anchor - span.start, length, parallax)]


@lru_cache(maxsize=1024)
def _travelled(sequence: StoredSequence) -> np.ndarray:
    return np.cumsum(sequence.parallax_deg(), dtype=np.float64)


def spaced(travelled: np.ndarray, anchor: int, length: int, parallax: float) -> list[int]:
    """`length` frames around `anchor`, about `parallax` apart in `travelled`, each frame's summed parallax."""
    last = len(travelled) - 1
    if last + 1 < length:  # bounce between the ends: (b, a, b)
        bounced = [(anchor + offset - length // 2) % (2 * last) for offset in range(length)]
        return [min(index, 2 * last - index) for index in bounced]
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
