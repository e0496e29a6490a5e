"""Where each track was seen."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np


@dataclass(frozen=True)
class Observations:
    """A row for each observation of a track in a frame, sorted by frame and then by track."""

    frame: np.ndarray
    """int32, (m,)."""
    track: np.ndarray
    """int32, (m,)."""
    ray: np.ndarray
    """Unit, in the frame's camera. float32, (m, 3)."""

    @classmethod
    def of(cls, frame: np.ndarray | int, track: np.ndarray, ray: np.ndarray) -> Observations:
        """From rows in any order."""
        frames = np.broadcast_to(frame, track.shape).astype(np.int32)
        order = np.lexsort((track, frames))
        return cls(frames[order], track[order].astype(np.int32), ray[order].astype(np.float32))

    @classmethod
    def joined(cls, parts: Iterable[Observations]) -> Observations:
        """Parts that follow one another need no sorting, which a long video would feel."""
        columns = [(part.frame, part.track, part.ray) for part in parts if len(part)]
        empty = np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros((0, 3), np.float32)
        in_order = all(earlier[0][-1] < later[0][0] for earlier, later in pairwise(columns))
        return (cls if in_order else cls.of)(*map(np.concatenate, zip(empty, *columns, strict=True)))

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, rows: np.ndarray | slice) -> Observations:
        return Observations(self.frame[rows], self.track[rows], self.ray[rows])

    def in_frame(self, frame: int) -> Observations:
        return self[slice(*np.searchsorted(self.frame, np.array([frame, frame + 1], np.int32)))]

    def in_frames(self, frames: list[int] | np.ndarray) -> Observations:
        return self[np.isin(self.frame, frames)]

    def shared(self, first: int, second: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The tracks that two frames both see, and their rays in each."""
        a, b = self.in_frame(first), self.in_frame(second)
        tracks, in_a, in_b = np.intersect1d(a.track, b.track, assume_unique=True, return_indices=True)
        return tracks, a.ray[in_a], b.ray[in_b]
