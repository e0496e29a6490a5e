"""Output folders: who may write into one, and what may be replaced. No command replaces what it reads."""

import glob
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from upath import UPath

from panopose.errors import PanoPoseError, check_version
from panopose_storage.files import S3, Location, matching, remove_below, shown, to_path, write_file
from panopose_storage.remote.locks import locked
from panopose_storage.sources.masks import mask_places

FORMAT_VERSION = 1
RECORD = "config.json"
LOG = "panopose.log"


@dataclass(frozen=True)
class OutputFolder:
    """The `--out` of one command. `config.json` marks the folder as ours and says what its results came from."""

    path: Location
    command: str
    record: dict[str, Any]
    """Everything that the results depend on, as plain data."""
    results: tuple[str, ...]
    """Glob patterns for what the command writes. Nothing else is ever deleted."""
    overwrite: bool = False
    defaults: dict[str, Any] = field(default_factory=dict)
    """The record's settings as they are when the user sets none. They stand in for those that a saved one lacks."""
    inputs: tuple[str | None, ...] = ()
    """The files and folders that the command reads, as the user named them."""

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Hold the folder. Results that are in it afterwards belong to this record."""
        self._check_record()
        self._check_inputs(self._found() if self.overwrite else [])
        with locked(self.path):
            self._check_record()  # another command may have come and gone since
            if self.overwrite:
                remove_below(self.path, self._found())
            # Reports and the nightly history know a run by its record, so one that still holds is left as it is.
            if self.overwrite or (saved := read_record(self.path)) is None or self._difference(saved):
                self.save_record()
            yield

    def save_record(self) -> None:
        """While the folder is held."""
        if read_record(self.path) != self._wanted():
            write_file(self.path / RECORD, json.dumps(self._wanted(), indent=2) + "\n")

    def _wanted(self) -> dict[str, Any]:
        return json.loads(json.dumps({"format_version": FORMAT_VERSION, "command": self.command, **self.record}))

    def _found(self) -> list[Location]:
        return matching(self.path, self.results)

    def _check_record(self) -> None:
        above = self.path.parents if isinstance(self.path, Path) else ()  # a key may be allowed its prefix alone
        if files := [path for path in (self.path, *above) if path.is_file()]:
            raise PanoPoseError(f"{files[0]}: this is a file, and --out needs a folder. Choose another --out.")
        saved, found = read_record(self.path), self._found()
        if saved is None:
            if foreign := [*matching(self.path, [RECORD]), *found]:
                raise PanoPoseError(
                    f"{foreign[0]}: PanoPose did not write this and will not replace it. Choose another --out."
                )
            return
        check_version(self.path, saved["format_version"], FORMAT_VERSION, "Upgrade PanoPose, or choose another --out")
        if saved["command"] != self.command:
            raise PanoPoseError(
                f"{self.path}: holds the results of `panopose {saved['command']}`. Choose another --out."
            )
        if found and not self.overwrite and (difference := self._difference(saved)):
            self._check_inputs(found)  # or the remedy below would only lead to this refusal
            raise PanoPoseError(
                f"{self.path}: holds other results ({difference}). Choose another --out, or pass --overwrite."
            )

    def _check_inputs(self, deleted: list[Location]) -> None:
        check_spared(self.inputs, [*deleted, *matching(self.path, [".partial*"])], self.path)

    def _difference(self, saved: dict[str, Any]) -> str | None:
        return _difference(with_defaults(saved, json.loads(json.dumps(self.defaults))), self._wanted())


def output_path(out: str) -> Location:
    path = to_path(out)
    if not out or path.protocol not in ("", *S3) or (path.protocol and not path.drive):
        raise PanoPoseError(f"--out {shown(out)}: results go to a local folder or to s3://BUCKET/PATH. Name one.")
    if path.protocol and glob.has_magic(out):  # s3fs and Zarr would take it for a pattern
        raise PanoPoseError(f"--out {shown(out)}: a URL cannot have * or [ in it. Choose another --out.")
    return path if path.protocol else Path(path.path)


def read_record(folder: Location) -> dict[str, Any] | None:
    """The `config.json` of an output folder, or None if there is none that PanoPose wrote."""
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        saved = json.loads((folder / RECORD).read_bytes())
        if isinstance(saved, dict) and {"format_version", "command"} <= saved.keys():
            return saved
    return None


def with_defaults(saved: Any, defaults: Any) -> Any:
    """Saved settings, with those that a later version added."""
    if not (isinstance(saved, dict) and isinstance(defaults, dict)):
        return saved
    return defaults | {name: with_defaults(value, defaults.get(name)) for name, value in saved.items()}


def check_spared(
    inputs: Iterable[str | None], targets: Iterable[Location], out: Location, what: str = "an input"
) -> None:
    """Refuse if deleting or writing the `targets`, which are `out` or lie in it, would change an input.

    An input is a file or a folder, with all that its links lead to. A folder that holds all of `out` is not changed
    by it, since readers pass over results.
    """
    exact = {_key(target): target for target in targets}
    around_out = {_key(out), *_key(out).parents}
    above = {folder: target for key, target in exact.items() for folder in key.parents if folder not in around_out}
    for given in filter(None, inputs if exact else ()):
        for key in map(_key, _reached(to_path(given), str(out))):
            if target := above.get(key) or next((exact[one] for one in (key, *key.parents) if one in exact), None):
                raise PanoPoseError(
                    f"{shown(given)}: this is {what}, and writing or deleting {shown(target)} would change it. "
                    "Choose another --out."
                )


def _key(path: Location) -> PurePosixPath:
    """Deleting follows the links on the way to a file, and not one that it is itself."""
    if isinstance(path, Path):
        return PurePosixPath(os.path.realpath(path.parent), path.name)
    return PurePosixPath("s3", path.path)


def _reached(path: UPath, out: str) -> Iterator[Location]:
    if not isinstance(path, Path):
        yield path
        return
    waiting, seen = [Path(str(one)) for one in (*mask_places(path), path)], set()
    while waiting:
        if (real := os.path.realpath(waiting.pop())) not in seen:
            seen.add(real)
            yield Path(real)
            waiting += _links_below(real, out)


def _links_below(folder: str, out: str) -> Iterator[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink():
                yield Path(entry)
            elif entry.is_dir() and entry.path != out:
                yield from _links_below(entry.path, out)


def _difference(saved: Any, wanted: Any, key: str = "") -> str | None:
    """The first setting or input that differs, in words. A run may go on with another accumulation."""
    if saved == wanted or key == ".train.accumulation":
        return None
    if isinstance(saved, dict) and isinstance(wanted, dict):
        found = (_difference(saved.get(name), wanted.get(name), f"{key}.{name}") for name in wanted | saved)
        return next(filter(None, found), None)
    if key.startswith(".inputs"):
        return f"{key[1:]} changed"
    return f"{key[1:]} was {saved} and is now {wanted}"
