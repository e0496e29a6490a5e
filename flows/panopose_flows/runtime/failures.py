"""Find the failure that the user should read, below the wrappers of Ray, Prefect and the file formats."""

import errno
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from panopose.errors import PanoPoseError, StorageError

# By their words, since torch, OpenCV, safetensors and Ray raise neither a MemoryError nor an OSError.
_NO_ROOM = re.compile(f"{os.strerror(errno.ENOSPC)}|{os.strerror(errno.EDQUOT)}|OutOfDiskError|No usable temporary dir")
_NO_MEMORY = re.compile(
    r"MemoryError|ObjectStoreFullError|std::bad_alloc|Insufficient memory|[Cc]an(not|'t) allocate memory"
    r"|running low on memory|can't start new thread|failed to map segment|Failed to allocate"
)
_NO_GPU_MEMORY = re.compile(r"(CUDA|MPS|HIP)( error:| backend)? out of memory")
_NEARLY_FULL = 2**24
_AGAIN = "run the command again; finished work is kept."
_WRITE_ELSEWHERE = "Choose a place you may write to."
_REMEDIES = {
    errno.EACCES: _WRITE_ELSEWHERE,
    errno.EROFS: _WRITE_ELSEWHERE,
    errno.ELOOP: "Mend the link that leads back to itself.",
    errno.EAGAIN: "No thread or process could be started. Free some memory, or raise the limits of `ulimit`.",
    errno.ENAMETOOLONG: "Check the path.",
}


@contextmanager
def plain_failures(out: object) -> Iterator[None]:
    """Raise a bare `PanoPoseError` for any error that one caused, or S3, a path, or a lack of memory or of room."""
    try:
        yield
    except Exception as error:
        if message := explain(error, out):
            raise PanoPoseError(message) from error
        raise


def explain(error: BaseException, out: object) -> str | None:
    """The line with its cause and remedy, if it is a failure that has one."""
    causes = list(_causes(error))
    # Ray's wrapper is a subclass, with the traceback in its message.
    ours = [cause for cause in causes if type(cause) in (PanoPoseError, StorageError)]
    others = {_words(cause): cause for cause in causes if cause not in ours}
    # Memory comes first: a reader that runs out of it may have blamed its file.
    if any(map(_NO_GPU_MEMORY.search, others)):
        return f"The GPU is out of memory. Free some of it or add --cpu, and {_AGAIN}"
    if any(isinstance(cause, MemoryError) for cause in causes) or any(map(_NO_MEMORY.search, others)):
        return (
            "Out of memory. Free some, or take a lower --set width (to track) or a smaller --preset (to train), "
            f"and {_AGAIN}"
        )
    if ours:
        return str(ours[0])
    if full := [cause for words, cause in others.items() if _NO_ROOM.search(words)]:
        return _no_room(next(filter(None, (getattr(cause, "filename", None) for cause in full)), None), str(out))
    for cause in causes:
        if isinstance(cause, OSError) and cause.errno in _REMEDIES:
            return f"{cause.filename or out}: {cause.strerror}. {_REMEDIES[cause.errno]}"
    return None


def _words(error: BaseException) -> str:
    """Without a file's name, which may say anything."""
    return f"{type(error).__name__}: {getattr(error, 'strerror', None) or error}"


def temporary_folder() -> str:
    """Unlike `gettempdir`, this does not try to write."""
    return tempfile.tempdir or os.environ.get("TMPDIR") or "/tmp"


def _no_room(file: object, out: str) -> str:
    """A command writes to two places. A failed write seldom names its file, and may have freed its room since."""
    temporary, is_temporary = temporary_folder(), "://" in out
    if not is_temporary and _device(temporary) != _device(out):
        if isinstance(file, str | Path):
            is_temporary = _device(file) == _device(temporary)
        elif min(_free(temporary), _free(out)) < _NEARLY_FULL:
            is_temporary = _free(temporary) < _free(out)
        else:
            return f"{out}: the disk is full, or that of the temporary folder {temporary}. Free some space and {_AGAIN}"
    return _temporary_is_full(temporary) if is_temporary else f"{out}: the disk is full. Free some space and {_AGAIN}"


def check_temporary_room(folder: str) -> None:
    if _free(folder) < _NEARLY_FULL:
        raise PanoPoseError(_temporary_is_full(folder))


def _temporary_is_full(folder: str) -> str:
    return f"{folder}: the temporary folder is full. Free some space or set TMPDIR to another, and {_AGAIN}"


def _device(path: str | Path) -> int:
    return _existing(path).stat().st_dev


def _free(path: str) -> int:
    return shutil.disk_usage(_existing(path)).free


def _existing(path: str | Path) -> Path:
    whole = Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111 (Path's raises on ~x)
    return next(filter(os.path.exists, (whole, *whole.parents)))


def discard(*descriptors: int) -> None:
    """Send all that is written to them from now on nowhere."""
    with Path(os.devnull).open("wb") as nowhere:
        for descriptor in descriptors:
            os.dup2(nowhere.fileno(), descriptor)


def is_foreseen(error: BaseException) -> bool:
    return any(type(cause) is PanoPoseError for cause in _causes(error))


def root_cause(error: BaseException) -> str:
    """One line for a failure that nobody foresaw."""
    *_, first = _causes(error)
    return f"{type(first).__name__}: {str(first).strip().partition(chr(10))[0]}"


def _causes(error: BaseException) -> Iterator[BaseException]:
    """`error`, then what led to it. Ray keeps a task's error in `cause`, and its workers' in `worker_failures`."""
    yield error
    below = getattr(error, "cause", None) or error.__cause__ or error.__context__
    for cause in [below, getattr(error, "controller_failure", None), *getattr(error, "worker_failures", {}).values()]:
        if isinstance(cause, BaseException):
            yield from _causes(cause)
