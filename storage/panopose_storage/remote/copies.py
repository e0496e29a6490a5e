"""Paths on S3 that copy an object to this machine's disk when it is first read. It must not change meanwhile."""

import asyncio
import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from fsspec.asyn import sync

from panopose_storage.files import Location, digest
from panopose_storage.s3 import PatientS3, PatientS3Path

MAX_BYTES, MAX_SHARE = 32 * 10**9, 0.25
"""Of the disk's free space. Nothing makes way for a later copy: with shuffled reads, any copy is as good as another."""
_COPIES_AT_ONCE, _POLL_S = 16, 0.05
# `read` returns when this process is gone, even by a kill. It is no child, since Ray ends those with their worker.
_SWEEP = 'exec 3<&0; (read _ <&3; sleep 3; rm -rf "$0") &'


@contextmanager
def copying() -> Iterator[Callable[[Location], Location]]:
    """Yield what turns a path into one that keeps copies. The readers that are given such a path share them."""
    with tempfile.TemporaryDirectory(prefix="panopose-", ignore_cleanup_errors=True) as folder:
        free, quiet = shutil.disk_usage(folder).free, subprocess.DEVNULL
        options: dict[str, Any] = {"copies": folder, "leave_free": free - min(MAX_BYTES, int(MAX_SHARE * free))}
        sweep = ["/bin/sh", "-c", _SWEEP, folder]

        def with_copies(path: Location) -> Location:
            if isinstance(path, PatientS3Path):
                return _CopyingPath(str(path), protocol=path.protocol, **path.storage_options, **options)
            return path

        with subprocess.Popen(sweep, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True):
            yield with_copies


class _CopyingPath(PatientS3Path):
    __slots__ = ()

    @classmethod
    def _fs_factory(cls, urlpath: str, protocol: str, storage_options: Mapping[str, Any]) -> "CopyingS3":
        return CopyingS3(**storage_options)


class CopyingS3(PatientS3):
    def __init__(self, *args: Any, copies: str, leave_free: int, **options: Any) -> None:
        super().__init__(*args, **options)
        self._copies, self._leave_free, self._turns = copies, leave_free, asyncio.Semaphore(_COPIES_AT_ONCE)

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        """A copy is read in the caller's thread, which saves the way through the event loop."""
        copy = self._copy_of(path)
        return _part(copy, start, end) if copy.exists() else sync(self.loop, self._cat_file, path, start, end)

    async def _cat_file(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        if not (copy := self._copy_of(path)).exists():
            with suppress(OSError):  # if the disk is full, or the object is missing, the request below is still right
                await self._fetch(path, copy)
        if copy.exists():
            return _part(copy, start, end)
        return await super()._cat_file(path, start=start, end=end, max_concurrency=1)

    async def _fetch(self, path: str, copy: Path) -> None:
        """If there is room, and unless another reader does meanwhile."""
        if not self._has_room():
            return
        with (partial := copy.with_suffix(".partial")).open("ab") as file:
            while not _is_mine(file):
                await asyncio.sleep(_POLL_S)
            if copy.exists():
                return
            async with self._turns:
                if self._has_room():
                    await self._read_into(path, file)
                    file.flush()
                    partial.replace(copy)

    def _has_room(self) -> bool:
        return shutil.disk_usage(self._copies).free > self._leave_free

    def _copy_of(self, path: str) -> Path:
        return Path(self._copies, digest(path))


def _is_mine(file: IO[bytes]) -> bool:
    """Until it is closed."""
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _part(copy: Path, start: int | None, end: int | None) -> bytes:
    with copy.open("rb", buffering=0) as file:
        first, stop, _ = slice(start, end).indices(os.fstat(file.fileno()).st_size)
        return os.pread(file.fileno(), max(stop - first, 0), first)
