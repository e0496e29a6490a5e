"""Subfolders of an output folder whose files are listed, since users edit an export and put their own files in it."""

import glob
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from panopose.errors import PanoPoseError
from panopose_storage.files import Location
from panopose_storage.ledger import Ledger, digests_below
from panopose_storage.objects import remove_below, staging, stamps

_INDEXES = (".bin", ".json", ".csv")
"""Files that name the others. Whoever edited one may have taken images out of it, and deleted those on purpose."""


@dataclass(frozen=True)
class ListedFolder:
    path: Location

    @property
    def patterns(self) -> list[str]:
        """For `OutputFolder.results`: the listed files, and last the list."""
        ledger = self._ledger()
        return [*(glob.escape(f"{self.path.name}/{name}") for name in ledger.written), ledger.file.name]

    @property
    def recipe(self) -> str:
        """The options that it was written with."""
        return self._ledger().recipe

    def is_whole(self) -> bool:
        return self._ledger().is_settled and not self.missing()

    def missing(self) -> list[Location]:
        present = stamps(self.path, listed := self._ledger().written)
        return [self.path / name for name in listed if name not in present]

    def changed(self) -> list[Location]:
        """The files that are known to differ from what was written. Only those with a new stamp are read."""
        ledger = self._ledger()
        seen = dict(ledger.seen)
        found = ledger.digests([name for name, digests in ledger.written.items() if digests], trust_stamps=True)
        if ledger.seen != seen:
            ledger.save()
        return [self.path / name for name in ledger.changed(found, {})]

    def needs_writing(self) -> bool:
        return not self.is_whole() and not _has_index(self.changed())

    @contextmanager
    def writing(self, recipe: str = "") -> Iterator[Path]:
        """Yield an empty local folder. Once its files are all there, they take the place of the listed ones.

        If the user has changed any of those, all of them stay, and at most the missing ones are put back.
        """
        with staging(self.path) as partial:
            yield partial
            ledger, new = self._ledger(), digests_below(partial)
            changed = ledger.changed(found := ledger.digests(ledger.written | new), new)
            foreign = [self.path / name for name in changed if name not in ledger.written]
            for path in [self.path] if self.path.is_file() else foreign:
                raise PanoPoseError(f"{path}: PanoPose did not write this and will not replace it. Move it away.")
            if changed:
                ledger.written = {name: digests[:1] or [new.get(name, "")] for name, digests in ledger.written.items()}
                same = [name for name in new if ledger.written.get(name) == [new[name]] and name not in changed]
                ledger.place(partial, {} if _has_index(changed) else {name: new[name] for name in same}, found)
            else:
                remove_below(self.path, [self.path / name for name in found.keys() - new.keys()])
                Ledger(self.path, ledger.file, recipe).place(partial, new, found)

    def _ledger(self) -> Ledger:
        return Ledger.read(self.path, self.path.with_name(f".{self.path.name}.json"))


def _has_index(files: Iterable[str | Location]) -> bool:
    return any(str(file).endswith(_INDEXES) for file in files)
