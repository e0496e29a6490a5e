"""Paths that may be local or on an object store: listing them, naming them and reporting their failures."""

import errno
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem
from natsort import natsort_keygen, ns
from upath import UPath

from panopose.errors import PanoPoseError

_NATURAL = natsort_keygen(alg=ns.IGNORECASE | ns.PATH)
_CHANGE_MARKS = ("size", "mtime", "ETag", "etag", "LastModified")
_CREDENTIALS = re.compile(r"://([^/]*@|[^/]*:[^/]*[^/\d].*@|.*\?)")

S3 = ("s3", "s3a")
Location = Path | UPath
"""A `Path` if it is on a disk."""


class StorageError(Exception):
    """The object store failed, which says nothing about any file. Its message is one line for the user.

    It is neither an `OSError` nor a `PanoPoseError`, since libraries take the first for a missing file, and readers
    take either for a damaged one.
    """


def _register_s3() -> None:
    """By name, since s3fs is slow to import. fsspec overlooks a name once it has loaded a class for the protocol."""
    for protocol in S3:
        kind = "panopose_storage.s3.PatientS3"
        fsspec.register_implementation(protocol, resolve_name(kind) if protocol in fsspec.registry else kind, True)


@dataclass(frozen=True)
class Entry:
    """A file or folder, as its parent's listing describes it."""

    path: UPath
    is_folder: bool
    stamp: str
    """Changes when the file does."""

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()


def to_path(location: str | Path | UPath) -> UPath:
    """An absolute path, so that it means the same in every process."""
    refuse_credentials(location)
    try:
        path = location if isinstance(location, UPath) else UPath(location)
        is_local = isinstance(path.fs, LocalFileSystem)
    except (ImportError, ValueError) as error:
        raise PanoPoseError(f"{shown(location)}: {error}. Give a local path or an object-store URL.") from None
    # Unlike `Path.resolve`, realpath leaves a looping link for the reader or writer to report.
    return UPath(os.path.realpath(_expanded(str(location), path.path))) if is_local else path


def _expanded(typed: str, path: str) -> str:
    """A name that starts with `~` is a home folder, or a file that is there."""
    try:
        return str(Path(path).expanduser()) if typed.startswith("~") else path
    except RuntimeError:
        if os.path.lexists(first := typed.partition("/")[0]):
            return path
        raise PanoPoseError(
            f"{typed}: there is no such file, and no user {first[1:]}. "
            f"Write ~/{typed[1:]} for your home folder, or ./{typed} for this one."
        ) from None


def refuse_credentials(*locations: str | Location | Iterable[str] | None) -> None:
    """Locations are recorded in configs, logs and reports, so none may hold a password or a signed query."""
    for one in locations:
        for text in [str(one)] if isinstance(one, str | Location | None) else one:
            if _CREDENTIALS.search(text):
                scheme = text.partition("://")[0]
                raise PanoPoseError(
                    f"{scheme}://…: a URL may not hold a password or a query, since it is recorded. Give "
                    "s3://BUCKET/PATH, and the keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
                )


def shown(path: str | Path | UPath) -> str:
    """The path without any user name, password or signed query."""
    text = str(path)
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", text) if "://" in text else text


def natural_key(name: str) -> tuple[Any, str]:
    """Sorts `2` before `10`."""
    return _NATURAL(name), name


def digest(*parts: object) -> str:
    """Sixteen hex digits that stand for some plain data."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


@contextmanager
def reading(path: UPath) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise PanoPoseError(f"{shown(path)}: no such file or folder. Check the path.") from None
    except OSError as error:
        remedy = (
            "Mend the link that leads back to itself" if error.errno == errno.ELOOP else "Check that you can read it"
        )
        raise PanoPoseError(f"{shown(path)}: {error.strerror or error}. {remedy}.") from None


def describe(path: UPath) -> Entry:
    with reading(path):
        return _entry(path, path.fs.info(path.path))


def list_folder(folder: UPath) -> list[Entry]:
    """What a folder holds in natural order, in one request, without hidden files such as `._*`."""
    with reading(folder):
        folder.fs.invalidate_cache(folder.path)
        infos = folder.fs.ls(folder.path, detail=True)
    named = {info["name"].rstrip("/").rpartition("/")[2]: info for info in infos if not _is_itself(folder, info)}
    names = sorted((name for name in named if not name.startswith(".")), key=natural_key)
    return [_entry(folder / name, named[name]) for name in names]


def _is_itself(folder: UPath, info: dict[str, Any]) -> bool:
    """Some tools mark a folder on an object store with an empty object of its name."""
    return info["name"].rstrip("/") == folder.path.rstrip("/")


def _entry(path: UPath, info: dict[str, Any]) -> Entry:
    if info.get("islink") and path.exists():
        info = path.fs.info(path.resolve().path)
    return Entry(path, info["type"] == "directory", " ".join(str(info[key]) for key in _CHANGE_MARKS if key in info))


_register_s3()
