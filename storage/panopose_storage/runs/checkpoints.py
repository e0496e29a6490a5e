"""A run's checkpoints, of which only whole ones are ever found."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from upath import UPath

from panopose_storage.files import WHOLE, Location, matching, remove, scratch, upload, vacant

CHECKPOINT = "step-" + "[0-9]" * 8
START_FILE = "checkpoints/start.safetensors"
"""In a run's folder: the model that its training started from."""


@dataclass(frozen=True)
class Checkpoints:
    """Folders named by their step. Once it is whole, one on a disk gets its name, and one on S3 its marker."""

    path: Location

    def latest(self) -> Location | None:
        if isinstance(self.path, Path):
            return max(self.path.glob(CHECKPOINT), default=None)
        markers = matching(self.path, [f"{CHECKPOINT}/{WHOLE}"])
        return markers[-1].parent if markers else None

    def at(self, step: int) -> Location:
        return self.path / f"step-{step:08d}"

    def writing(self, step: int) -> AbstractContextManager[Path]:
        """Yields an empty local folder to fill."""
        return _renamed_to(folder) if isinstance(folder := self.at(step), Path) else _uploaded_to(folder)

    def keep_latest(self) -> Location | None:
        """Remove all others, whole or not, and return it. Nobody may be writing one."""
        latest = self.latest()
        for path in matching(self.path, [CHECKPOINT]):
            if latest is None or path.name != latest.name:
                remove(path)
        return latest

    def discard(self) -> None:
        remove(self.path)


@contextmanager
def _renamed_to(folder: Path) -> Iterator[Path]:
    partial = vacant(folder.with_name(".partial"))
    partial.mkdir(parents=True)
    try:
        yield partial
        for path in partial.iterdir():  # on the disk, not only in its cache, before the last good one goes
            with path.open("rb") as file:
                os.fsync(file.fileno())
        partial.rename(folder)
    finally:
        vacant(partial)


@contextmanager
def _uploaded_to(folder: UPath) -> Iterator[Path]:
    with scratch() as partial:
        yield partial
        remove(folder)  # an interrupted attempt at this step
        for file in sorted(partial.iterdir()):
            upload(file, folder / file.name)
        (folder / WHOLE).write_bytes(b"")
