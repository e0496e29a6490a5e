"""A folder of fitted labels: a NumPy file for each piece of a store's footage, named by the frames that it is of."""

import io
import math
from bisect import bisect_right
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from upath import UPath

from panopose_storage.files import Location, digest, matching, write_file
from panopose_storage.store import Span, Store, StoredSequence

VERSION = 1
PIECE_FRAMES = 300
"""Longer footage is fitted in pieces, side by side."""
_HEADER_BYTES = 4096


@dataclass(frozen=True)
class Labels:
    folder: Location
    pieces: dict[str, list[Span]]
    """In order, by their sequence's fingerprint. Test frames have none."""

    @classmethod
    def of(cls, store: Store, folder: Location) -> "Labels":
        pieces: dict[str, list[Span]] = {}
        for span in sorted(store.spans("train") + store.spans("validation"), key=lambda span: span.start):
            bounds = np.linspace(span.start, span.stop, 2 + (span.stop - span.start - 1) // PIECE_FRAMES).astype(int)
            own = pieces.setdefault(span.sequence.fingerprint(), [])
            own += [Span(span.sequence, start, stop) for start, stop in pairwise(bounds.tolist())]
        return cls(folder, pieces)

    def missing(self) -> list[Span]:
        there = {path.name for path in matching(self.folder, ["*.npy"])}
        return [piece for pieces in self.pieces.values() for piece in pieces if self.file(piece).name not in there]

    def file(self, piece: Span) -> Location:
        masks = [piece.sequence.people.array] if piece.sequence.people else []
        return self.folder / f"{digest(VERSION, piece.sequence.fingerprint(), piece.start, piece.stop, *masks)}.npy"

    def read(self, sequence: StoredSequence, indices: list[int]) -> np.ndarray:
        """For a window of frames. One that reaches over two pieces has no labels."""
        pieces = self.pieces[sequence.fingerprint()]
        piece = pieces[bisect_right(pieces, min(indices), key=lambda piece: piece.start) - 1]
        first, file = min(indices), self.file(piece)
        rows = slice(first - piece.start, min(max(indices) + 1, piece.stop) - piece.start)
        labels = np.load(file, mmap_mode="r")[rows] if isinstance(file, Path) else _fetch_rows(file, rows)
        if max(indices) >= piece.stop:
            return np.zeros(len(indices), labels.dtype)
        return labels[np.subtract(indices, first)]


def _fetch_rows(file: UPath, rows: slice) -> np.ndarray:
    header = io.BytesIO(file.fs.cat_file(file.path, start=0, end=_HEADER_BYTES))
    np.lib.format.read_magic(header)
    shape, _, dtype = np.lib.format.read_array_header_1_0(header)
    start, stop = (header.tell() + row * dtype.itemsize * math.prod(shape[1:]) for row in (rows.start, rows.stop))
    return np.frombuffer(file.fs.cat_file(file.path, start=start, end=stop), dtype).reshape(-1, *shape[1:])


def write_labels(path: Location, labels: np.ndarray) -> None:
    file = io.BytesIO()  # NumPy's own writing does not say that a disk is full
    np.save(file, labels)
    write_file(path, file.getvalue())
