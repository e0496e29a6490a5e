"""One writer at a time in a folder, whichever machines the commands run on."""

import _thread
import json
import logging
import secrets
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

from filelock import FileLock, Timeout
from fsspec.asyn import sync
from upath import UPath

from panopose.errors import PanoPoseError, StorageError
from panopose_storage.files import Location, digest

LOCK = ".lock"
_BEATS_PER_TERM = 12
_USABLE_SHARE = 0.75
"""Of a term. The rest is for writes that are under way."""


@contextmanager
def locked(folder: Location) -> Iterator[None]:
    """Keep other commands out of `folder`. A lock outlasts its process by a lease's term at most."""
    in_use = PanoPoseError(f"{folder}: another command is writing here. Wait for it to end, or choose another --out.")
    if isinstance(folder, Path):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(folder / LOCK).acquire(blocking=False)
        except Timeout:
            raise in_use from None
        with held:
            yield
    else:
        with _Lease(folder / LOCK).held(in_use):
            yield


def guard_of(folder: Location) -> Callable[[], None] | None:
    """For the holder's workers, in any process: it raises once another command has taken the folder over."""
    return None if isinstance(folder, Path) else _Lease.guard(folder / LOCK)


@contextmanager
def alongside(work: Callable[[threading.Event], None]) -> Iterator[None]:
    """Run `work` in a thread. It gets an event that is set when the block ends, and is then waited for."""
    stop = threading.Event()
    thread = threading.Thread(target=work, args=(stop,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@dataclass(frozen=True)
class _Seen:
    etag: str
    holder: str
    term_s: float


class _Lease:
    """A lock on S3: an object that its holder keeps rewriting, each time on condition that nobody else has.

    No two clocks are compared. A holder writes for less than a term after it last renewed, and another takes over
    only after it has watched the object stay the same for a whole one.
    """

    _holders: ClassVar[dict[str, str]] = {}
    """This process's, by the lock's path."""

    def __init__(self, path: UPath) -> None:
        self._path, self._prefix = path, path.path.removesuffix(path.name)
        self._holder, self._term_s = secrets.token_hex(16), path.fs.patience_s()
        self._etag, self._renewed, self._is_lost = "", 0.0, False

    @classmethod
    def guard(cls, path: UPath) -> Callable[[], None] | None:
        return partial(_check_holder, path, holder) if (holder := cls._holders.get(path.path)) else None

    @contextmanager
    def held(self, in_use: Exception) -> Iterator[None]:
        """If it is lost, the main thread is interrupted, and this process writes nothing more into the folder."""
        try:
            with FileLock(_sign_of_life(self._holder)):
                self._acquire(in_use)
                with self._fenced(), self._beating():
                    yield
        except KeyboardInterrupt:
            if self._is_lost:
                raise _taken_over(self._path) from None
            raise
        finally:
            if self._is_lost or not self._etag:  # else the object is left, and this tells the next command to take it
                _sign_of_life(self._holder).unlink(missing_ok=True)

    def _acquire(self, in_use: Exception) -> None:
        seen = _look(self._path)
        if seen and not self._is_abandoned(seen):
            if _look(self._path):
                raise in_use
            seen = None  # its holder has ended meanwhile
        if not self._write(seen.etag if seen else None):
            raise in_use
        if seen:
            with suppress(OSError):
                _sign_of_life(seen.holder).unlink()

    def _is_abandoned(self, seen: _Seen) -> bool:
        if (is_alive := _lives_here(seen.holder)) is not None:
            return not is_alive
        logging.getLogger(__name__).warning(
            f"{self._path.parent} is locked. Waiting up to {seen.term_s:g} s to see whether its holder lives."
        )
        deadline = time.monotonic() + seen.term_s
        while time.monotonic() < deadline:
            time.sleep(min(1, seen.term_s / _BEATS_PER_TERM))
            if _look(self._path) != seen:
                return False
        return True

    def _write(self, etag: str | None) -> bool:
        """Whether the lease is ours afterwards. The nonce gives each renewal another ETag."""
        body = json.dumps({"holder": self._holder, "term_s": self._term_s, "nonce": secrets.token_hex(8)})
        condition, started = {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}, time.monotonic()
        try:
            self._etag = self._path.fs.call_s3("put_object", **_address(self._path), Body=body, **condition)["ETag"]
        except OSError:  # the condition failed, perhaps because an attempt whose answer was lost had worked
            if not (seen := _look(self._path)) or seen.holder != self._holder:
                return False
            self._etag = seen.etag
        self._renewed = started
        return True

    @contextmanager
    def _fenced(self) -> Iterator[None]:
        self._path.fs.fences[self._prefix], self._holders[self._path.path] = self._fence, self._holder
        try:
            yield
        finally:
            del self._holders[self._path.path]
            if not self._is_lost:
                with suppress(StorageError):  # the lease then runs out
                    if self._write(self._etag):
                        self._path.fs.rm_file(self._path.path)
                    self._etag = ""
                del self._path.fs.fences[self._prefix]

    def _fence(self) -> None:
        if self._is_lost:
            raise _taken_over(self._path)
        if time.monotonic() > self._renewed + _USABLE_SHARE * self._term_s:
            raise ConnectionError  # waited out like an outage, until the next renewal decides

    def _beating(self) -> AbstractContextManager[None]:
        is_main = threading.current_thread() is threading.main_thread()

        def beat(stop: threading.Event) -> None:
            while not self._is_lost and not stop.wait(self._term_s / _BEATS_PER_TERM):
                with suppress(StorageError):
                    self._is_lost = not self._write(self._etag)
            if self._is_lost and is_main and not stop.is_set():
                _thread.interrupt_main()

        return alongside(beat)


def _address(path: UPath) -> dict[str, str]:
    bucket, _, key = path.path.partition("/")
    return {"Bucket": bucket, "Key": key}


def _look(path: UPath) -> _Seen | None:
    try:
        response = path.fs.call_s3("get_object", **_address(path))
        content = json.loads(sync(path.fs.loop, response["Body"].read))
        return _Seen(response["ETag"], content["holder"], float(content["term_s"]))
    except FileNotFoundError:
        return None
    except (ValueError, LookupError, TypeError):
        if not response["ContentLength"]:  # the lock file of a folder that was copied from a disk
            return _Seen(response["ETag"], "", 0)
        raise PanoPoseError(f"{path}: PanoPose did not write this and will not replace it. Move it away.") from None


def _check_holder(path: UPath, holder: str) -> None:
    if not (seen := _look(path)) or seen.holder != holder:
        raise _taken_over(path)


def _taken_over(path: UPath) -> StorageError:
    return StorageError(f"{path.parent}: another command took this folder over, so this one stopped. Let it finish.")


def _sign_of_life(holder: str) -> Path:
    """A local file that the holder keeps locked. Unlike a process id, it is never reused."""
    return Path(tempfile.gettempdir()) / f"panopose-{digest(holder)}.lease"


def _lives_here(holder: str) -> bool | None:
    """None if the holder is not of this machine and user."""
    if not _sign_of_life(holder).exists():
        return None
    try:
        with FileLock(_sign_of_life(holder)).acquire(blocking=False):
            return False
    except Timeout:
        return True
    except OSError:
        return None
