"""What differs between a file on a disk and an object on S3: replacing, fetching, finding and removing it."""

import errno
import fnmatch
import glob
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from upath import UPath

from panopose_storage.files import Location

WHOLE = "whole"
"""S3 cannot rename, so a folder that must be whole gets an object of this name last, and loses it first."""
_DESCRIPTIONS = ("zarr.json", "config.json")
_DELETES_PER_REQUEST = 1000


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
    """What the glob patterns find, in their order. On S3, each folder is listed once however many there are."""
    if isinstance(folder, Path):
        return [path for pattern in patterns for path in sorted(folder.glob(pattern))]

    @cache
    def names(below: str) -> set[str]:
        with suppress(FileNotFoundError):
            prefix = f"{folder.path.rstrip('/')}/{below}"
            return {name.removeprefix(prefix) for name in folder.fs.ls(prefix) if name.startswith(prefix)} - {""}
        return set()

    def find(pattern: str, below: str = "") -> list[str]:
        part, _, rest = pattern.partition("/")
        found = sorted(fnmatch.filter(names(below), part) if glob.has_magic(part) else names(below) & {part})
        return [one for name in found for one in (find(rest, f"{below}{name}/") if rest else [below + name])]

    return [folder / name for pattern in patterns for name in find(pattern)]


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
        for below in {name.rpartition("/")[0] for name in names}:
            with suppress(FileNotFoundError):
                infos = folder.fs.ls(prefix + below, detail=True)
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
    for path in paths:
        remove(path)
        with suppress(OSError):
            while isinstance(path, Path) and (path := path.parent) != folder:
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
