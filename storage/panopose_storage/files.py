"""Paths that may be local or on an object store: listing, naming, replacing and fetching them."""

import errno
import fnmatch
import glob
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby
from pathlib import Path
from typing import IO, Any, TypeVar

from fsspec.implementations.local import LocalFileSystem
from natsort import natsort_keygen, ns
from upath import UPath

from panopose.errors import PanoPoseError
from panopose.prefetch import in_threads, mapped_ahead

S3 = ("s3", "s3a")
Location = Path | UPath
"""A `Path` if it is on a disk."""
WHOLE = "whole"
"""S3 cannot rename, so a folder that must be whole gets an object of this name last, and loses it first."""

REQUESTS_AT_ONCE = 16

_BYTES_AT_ONCE = 256 * 2**20
_DESCRIPTIONS = ("zarr.json", "config.json")
_DELETES_PER_REQUEST = 1000
_HEADER_BYTES = 16 * 2**10
_NATURAL = natsort_keygen(alg=ns.IGNORECASE | ns.PATH)
_CHANGE_MARKS = ("size", "mtime", "ETag", "etag", "LastModified")
_CREDENTIALS = re.compile(r"://([^/]*@|[^/]*:[^/]*[^/\d].*@|.*\?)")

T = TypeVar("T")
R = TypeVar("R")


@dataclass
class Entry:
    """A file or folder, as its parent's listing describes it."""

    path: UPath
    is_folder: bool
    stamp: str
    """Changes when the file does."""
    size: int

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @cached_property
    def inside(self) -> list["Entry"]:
        """A folder is listed once, however many readers ask. A file holds nothing."""
        return list_folder(self.path) if self.is_folder else []


def to_path(location: str | Path | UPath) -> UPath:
    """An absolute path, so that it means the same in every process."""
    refuse_credentials(location)
    try:
        path = location if isinstance(location, UPath) else UPath(location)
        if path.protocol in S3:
            from panopose_storage.s3 import PatientS3Path  # s3fs is slow to import

            return PatientS3Path(str(path), protocol=path.protocol, **path.storage_options)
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


@contextmanager
def peeking(path: UPath) -> Iterator[IO[bytes]]:
    """Open a file of which little is read. On S3, `open` would fetch 50 MB for the first byte."""
    options: dict[str, Any] = {"block_size": _HEADER_BYTES} if path.protocol in S3 else {}
    with reading(path), path.open("rb", **options) as file:
        yield file


def of_each(read: Callable[[T], R], paths: Iterable[T]) -> list[R]:
    """For many small reads, whose time goes into waiting for a disk or a server."""
    return in_threads(read, paths, REQUESTS_AT_ONCE)


def all_of(read: Callable[[T], R], items: Iterable[T], where: Location, bytes_each: int = 1) -> Iterator[R]:
    """As `map`. If `where` is on a server, the next items are asked for meanwhile, as many as memory allows."""
    if isinstance(where, Path):
        return map(read, items)
    return mapped_ahead(read, items, min(max(_BYTES_AT_ONCE // bytes_each, 2), REQUESTS_AT_ONCE))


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
    stamp = " ".join(str(info[key]) for key in _CHANGE_MARKS if key in info)
    return Entry(path, info["type"] == "directory", stamp, info.get("size") or 0)


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="panopose-") as folder:
        yield Path(folder)


@contextmanager
def replacing(path: Location) -> Iterator[Path]:
    """Yield a local file to write, which then becomes `path` in one step. After a failure `path` is as it was."""
    if not isinstance(path, Path):
        with scratch() as folder:
            yield folder / path.name
            upload(folder / path.name, path)
        return
    partial = path.with_name(f".partial-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_file(path: Location, content: bytes | str) -> None:
    """Whole or not at all. Its folder is made if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def staging(folder: Location) -> Iterator[Path]:
    """Yield an empty local folder, from which `move` takes a file to `folder` in one step."""
    if not isinstance(folder, Path):
        with scratch() as partial:
            yield partial
        return
    partial = vacant(folder.with_name(f".partial-{folder.name}"))
    partial.mkdir(parents=True)
    try:
        yield partial
    finally:
        vacant(partial)


def move(file: Path, path: Location) -> None:
    if isinstance(path, Path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:  # a linked folder may lie on another disk
            shutil.move(file, partial)
    else:
        upload(file, path)


def upload(file: Path, path: UPath) -> None:
    path.fs.put_file(str(file), path.path)


@contextmanager
def fetched(path: Location) -> Iterator[Path]:
    """Yield a local copy of a file, or of the files in a folder, to read. A local path is its own copy."""
    if isinstance(path, Path):
        yield path
        return
    with scratch() as folder:
        copy = folder / path.name
        if path.is_file():
            copy.write_bytes(path.fs.cat_file(path.path))
        else:
            copy.mkdir()
            for info in path.fs.ls(path.path, detail=True):
                if info["type"] == "file" and (name := info["name"].rpartition("/")[2]):
                    (copy / name).write_bytes(path.fs.cat_file(info["name"]))
        yield copy


def copy_file(source: Location, target: Location) -> None:
    with fetched(source) as file, replacing(target) as partial:
        shutil.copyfile(file, partial)


def matching(folder: Location, patterns: Iterable[str]) -> list[Location]:
    """What the glob patterns find, in their order. On S3, each folder is listed once however many there are.

    Some servers, such as SeaweedFS, go on listing a folder after its last object is deleted. That is not found.
    """
    if isinstance(folder, Path):
        return [path for pattern in patterns for path in sorted(folder.glob(pattern))]

    @cache
    def kinds(below: str) -> dict[str, str]:
        with suppress(FileNotFoundError):
            prefix = f"{folder.path.rstrip('/')}/{below}"
            infos = (info for info in folder.fs.ls(prefix, detail=True) if info["name"].startswith(prefix))
            return {name: info["type"] for info in infos if (name := info["name"].removeprefix(prefix))}
        return {}

    def find(pattern: str, below: str = "") -> list[str]:
        (part, _, rest), listed = pattern.partition("/"), kinds(below)
        found = sorted(fnmatch.filter(listed, part) if glob.has_magic(part) else listed.keys() & {part})
        if rest:
            return [one for name in found for one in find(rest, f"{below}{name}/")]
        return [below + name for name in found if listed[name] == "file" or _holds_objects(folder / (below + name))]

    return [folder / name for pattern in patterns for name in find(pattern)]


def _holds_objects(folder: UPath) -> bool:
    """A listing without a delimiter names only objects."""
    prefix = f"{folder.path.partition('/')[2].rstrip('/')}/"
    reply = folder.fs.call_s3("list_objects_v2", Bucket=folder.drive, Prefix=prefix, MaxKeys=1)
    return bool(reply.get("Contents") or reply.get("IsTruncated"))


def stamps(folder: Location, names: Collection[str]) -> dict[str, str]:
    """For each of the names that is there, a text that changes with its file. On S3, each folder is listed once."""
    found = {}
    if isinstance(folder, Path):
        for name in names:
            with suppress(FileNotFoundError, NotADirectoryError):
                stat = os.lstat(f"{folder}/{name}")
                found[name] = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
    else:
        prefix = f"{folder.path.rstrip('/')}/"

        def listed(below: str) -> list[dict[str, Any]]:
            with suppress(FileNotFoundError):
                return folder.fs.ls(prefix + below, detail=True)
            return []

        for infos in all_of(listed, {name.rpartition("/")[0] for name in names}, folder):
            found |= {info["name"].removeprefix(prefix): info["ETag"] for info in infos if info["type"] == "file"}
    return {name: found[name] for name in names if name in found}


def remove(path: Location) -> None:
    """A folder never passes for whole once this has begun."""
    if not isinstance(path, Path):
        _remove_objects(path)
    elif path.is_symlink() or path.is_file():
        path.unlink()
    else:
        shutil.rmtree(path.rename(vacant(path.with_name(".partial"))))


def remove_below(folder: Location, paths: Iterable[Location]) -> None:
    """Subfolders that this empties go too, or a trainer would take them for a model or for masks."""
    if not isinstance(folder, Path):  # only within a subfolder does the order not matter
        for _, alike in groupby(paths, lambda path: str(path if path.parent == folder else path.parent)):
            of_each(remove, alike)
        return
    for path in paths:
        remove(path)
        with suppress(OSError):
            while (path := path.parent) != folder:
                path.rmdir()


def vacant(partial: Path) -> Path:
    shutil.rmtree(partial, ignore_errors=True)  # left by a command that was killed
    return partial


def _remove_objects(path: UPath) -> None:
    """What vouches for a part goes first. What says that the folder is ours goes last, so the rest can follow later."""
    keys = set(path.fs.find(path.path))
    last = keys & {f"{path.path}/{name}" for name in _DESCRIPTIONS}
    first = {key for key in keys - last if key.rpartition("/")[2] in (WHOLE, *_DESCRIPTIONS)}
    for group in (first, keys - first - last, last):
        ordered = sorted(group, key=lambda key: key.count("/"))
        for start in range(0, len(ordered), _DELETES_PER_REQUEST):
            objects = [{"Key": key.partition("/")[2]} for key in ordered[start : start + _DELETES_PER_REQUEST]]
            reply = path.fs.call_s3("delete_objects", Bucket=path.drive, Delete={"Objects": objects, "Quiet": True})
            for refusal in reply.get("Errors", []):  # `rm` would pass over these
                raise PermissionError(errno.EACCES, "it may not be deleted", f"s3://{path.drive}/{refusal['Key']}")
