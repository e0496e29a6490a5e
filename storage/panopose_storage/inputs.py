"""No command deletes or replaces what it reads."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from upath import UPath

from panopose.errors import PanoPoseError
from panopose_storage.files import Location, shown, to_path
from panopose_storage.sources.masks import mask_places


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
