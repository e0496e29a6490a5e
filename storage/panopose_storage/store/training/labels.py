"""A folder of fitted labels: a NumPy file for each piece of a store's footage, named by the frames that it is of."""

import io
import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np
from upath import UPath

from panopose.training.windows import WindowSpec
from panopose_storage.files import Location, all_of, digest, matching, write_file
from panopose_storage.store import Store, StoredSequence
from panopose_storage.store.training.thinning import EXCERPT_FRAMES, Excerpt, excerpts

VERSION = 2
PIECE_FRAMES = 300
"""Longer footage is fitted in pieces, side by side."""
_PARTS_OF_A_PIECE = 2**20
_HEADER_BYTES = 4096


@dataclass(frozen=True)
class Labels:
    folder: Location
    pieces: dict[str, list[Excerpt]]
    """In order, by their sequence's fingerprint. Test frames have none."""
    hides_sky: bool = False
    """The sky is found from the backbone's features, where a stage has them."""

    @classmethod
    def of(cls, store: Store, folder: Location, spec: WindowSpec | None = None) -> "Labels":
        """For the frames that `spec` draws from, and by default for all."""
        most, pieces = spec.most_frames if spec else None, dict[str, list[Excerpt]]()
        for one in sorted(excerpts(store, "train", most) + excerpts(store, "validation", most), key=lambda e: e.start):
            own = pieces.setdefault(one.sequence.fingerprint(), [])
            if one.sequence.is_tour:  # any two of its photos may be a pair, so it is one piece
                own[:] = [Excerpt(one.sequence, sorted(index for part in (*own, one) for index in part.indices))]
                continue
            bounds = np.linspace(0, len(one.indices), 1 + math.ceil(len(one.indices) / PIECE_FRAMES)).astype(int)
            first, *rest = (Excerpt(one.sequence, one.indices[start:stop]) for start, stop in pairwise(bounds.tolist()))
            if own and _belong_together(own[-1], first):
                first = Excerpt(one.sequence, [*own.pop().indices, *first.indices])
            own += [first, *rest]
        return cls(folder, pieces, bool(spec and spec.features))

    def missing(self) -> list[Excerpt]:
        there = {path.name for path in matching(self.folder, ["*.npy"])}
        return [piece for pieces in self.pieces.values() for piece in pieces if self.file(piece).name not in there]

    def file(self, piece: Excerpt) -> Location:
        """It has a row for each of the piece's frames."""
        sequence = piece.sequence
        masks = sequence.people and sequence.people.array, self.hides_sky
        return self.folder / f"{digest(VERSION, sequence.fingerprint(), list(piece.indices), masks)}.npy"

    def read(self, sequence: StoredSequence, indices: list[int]) -> np.ndarray:
        """For a window of frames. Over two pieces their `part`s differ, and labels without parts are all 0."""
        pieces = self.pieces[sequence.fingerprint()]
        numbers = np.array([bisect_right(pieces, index, key=lambda piece: piece.start) - 1 for index in indices])
        rows = []
        for number, own in groupby(zip(numbers, indices, strict=True), key=lambda pair: pair[0]):
            piece = pieces[number]
            rows.append(_read_rows(self.file(piece), [bisect_left(piece.indices, index) for _, index in own]))
        labels = np.concatenate(rows)
        if "part" not in (labels.dtype.names or ()):
            return np.zeros_like(labels) if np.ptp(numbers) else labels
        labels["part"] += _PARTS_OF_A_PIECE * (numbers - numbers.min()) * (labels["part"] > 0)
        return labels


def _belong_together(before: Excerpt, after: Excerpt) -> bool:
    """A few panoramas, as validation often has, are too few for stereo without the training frames beside them."""
    if not before.sequence.camera.wraps or before.stop != after.start or after.start in after.sequence.summary.cuts:
        return False
    fewer, more = sorted([len(before.indices), len(after.indices)])
    return fewer < EXCERPT_FRAMES and more <= PIECE_FRAMES


def _read_rows(file: Location, rows: list[int]) -> np.ndarray:
    if isinstance(file, Path):
        return np.load(file, mmap_mode="r")[rows]
    offset, shape, dtype = _header(file)
    size = dtype.itemsize * math.prod(shape[1:])
    starts = (offset + row * size for row in rows)
    content = all_of(lambda start: file.fs.cat_file(file.path, start=start, end=start + size), starts, file)
    return np.frombuffer(b"".join(content), dtype).reshape(-1, *shape[1:])


@lru_cache(maxsize=4096)
def _header(file: UPath) -> tuple[int, tuple[int, ...], np.dtype]:
    header = io.BytesIO(file.fs.cat_file(file.path, start=0, end=_HEADER_BYTES))
    np.lib.format.read_magic(header)
    shape, _, dtype = np.lib.format.read_array_header_1_0(header)
    return header.tell(), shape, dtype


def write_labels(path: Location, labels: np.ndarray) -> None:
    file = io.BytesIO()  # NumPy's own writing does not say that a disk is full
    np.save(file, labels)
    write_file(path, file.getvalue())
