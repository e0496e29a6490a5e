"""A folder of a frozen backbone's features: a NumPy file for each frame, under the digest of its sequence's pixels."""

import io
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from panopose.errors import PanoPoseError
from panopose_storage.files import Location, all_of, shown, stamps, write_file
from panopose_storage.store import StoredSequence
from panopose_storage.store.training.thinning import Excerpt

FRAME_BYTES = 800_000


@dataclass(frozen=True)
class Features:
    folder: Location
    """Its name stands for the backbone, and for the width at which that was given the frames."""

    def missing(self, excerpts: Iterable[Excerpt]) -> list[tuple[StoredSequence, int]]:
        """Each frame once, however many excerpts hold it."""
        frames = {_name(one.sequence, index): (one.sequence, index) for one in excerpts for index in one.indices}
        there = stamps(self.folder, frames)
        return [frame for name, frame in frames.items() if name not in there]

    def check_room(self, frames: int, views: int = 1) -> None:
        if isinstance(self.folder, Path) and frames:
            free = shutil.disk_usage(next(filter(Path.exists, (self.folder, *self.folder.parents)))).free
            if free < (needed := frames * views * FRAME_BYTES):
                raise PanoPoseError(
                    f"{self.folder.parent}: the disk is too full: the features of {frames:,} frames need "
                    f"{needed / 1e6:,.0f} MB, and {free / 1e6:,.0f} MB are free. "
                    "Free some space, or choose another --out."
                )

    def write(self, sequence: StoredSequence, index: int, features: np.ndarray) -> None:
        np.save(content := io.BytesIO(), features)
        write_file(self.folder / _name(sequence, index), content.getvalue())

    def read(self, sequence: StoredSequence, indices: Iterable[int]) -> np.ndarray:
        """float16 (n, c, rows, columns)."""
        return np.stack([*all_of(_read, (self.folder / _name(sequence, index) for index in indices), self.folder)])


def _name(sequence: StoredSequence, index: int) -> str:
    return f"{sequence.summary.pixels}/{index:06d}.npy"


def _read(file: Location) -> np.ndarray:
    try:
        return np.load(file if isinstance(file, Path) else io.BytesIO(file.read_bytes()))
    except (FileNotFoundError, EOFError, ValueError):
        raise PanoPoseError(f"{shown(file)}: it is damaged or gone. Remove it, and run the command again.") from None
