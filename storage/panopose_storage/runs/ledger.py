"""What PanoPose wrote into a folder. A file that has other content since is the user's, and is not replaced."""

import glob
import hashlib
import io
import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from panopose.errors import PanoPoseError
from panopose_storage.files import Location, all_of, copy_file, move, of_each, remove_below, staging, stamps, write_file

LEDGER = ".written.json"
_INDEXES = (".bin", ".json", ".csv")
"""Files that name the others. Whoever edited one may have taken images out of it, and deleted those on purpose."""


@dataclass
class _Ledger:
    folder: Location
    file: Location
    recipe: str = ""
    """The options that the files were written with."""
    written: dict[str, list[str]] = field(default_factory=dict)
    """The digests that each file may have: two while it is being replaced, and none if it is from before digests."""
    seen: dict[str, list[str]] = field(default_factory=dict)
    """Each file's stamp and digest when it was last read."""

    @classmethod
    def read(cls, folder: Location, file: Location) -> "_Ledger":
        """One that is missing or damaged vouches for nothing."""
        with suppress(FileNotFoundError, NotADirectoryError, ValueError, KeyError):
            saved = json.loads(file.read_bytes())
            written = saved["files"] if isinstance(saved["files"], dict) else {name: [] for name in saved["files"]}
            return cls(folder, file, saved["recipe"], written, saved.get("seen", {}))
        return cls(folder, file)

    @property
    def is_settled(self) -> bool:
        """Whether files were placed, and that was not interrupted."""
        return bool(self.written) and all(len(digests) < 2 for digests in self.written.values())

    def save(self) -> None:
        write_file(self.file, json.dumps({"recipe": self.recipe, "files": self.written, "seen": self.seen}))

    def digests(self, names: Collection[str], trust_stamps: bool = False) -> dict[str, str]:
        """Of those that are there. A stamp can miss a change, so it is never trusted before a file is replaced."""
        present = stamps(self.folder, names)
        unread = [name for name in present if not trust_stamps or self.seen.get(name, [None])[0] != present[name]]
        for name, digest in zip(unread, of_each(_digest, (self.folder / name for name in unread)), strict=True):
            self.seen[name] = [present[name], digest]
        return {name: self.seen[name][1] for name in present}

    def changed(self, found: dict[str, str], new: dict[str, str]) -> list[str]:
        """Those of the digests `found` that are neither what was written nor what is about to be."""
        return [name for name, digest in found.items() if digest not in (*self.written.get(name, []), new.get(name))]

    def place(self, partial: Path, new: dict[str, str], found: dict[str, str]) -> None:
        """Move in those of the `new` files that differ from what was `found`. It may be interrupted anywhere."""
        self.written |= {name: [digest, found.get(name, digest)] for name, digest in new.items()}
        self.save()
        differing = [name for name, digest in new.items() if found.get(name) != digest]
        list(all_of(lambda name: move(partial / name, self.folder / name), differing, self.folder))
        self.written |= {name: [digest] for name, digest in new.items()}
        self.seen |= {name: [stamp, new[name]] for name, stamp in stamps(self.folder, new).items()}
        self.save()


@dataclass
class Spared:
    kept: list[Location] = field(default_factory=list)
    copies: list[Location] = field(default_factory=list)
    """Of files that no digest vouched for, and that newer results replaced."""


@contextmanager
def writing_results(out: Location, renewed_with: str | None = None) -> Iterator[tuple[Path, Spared]]:
    """Yield an empty local folder. Its files then go into `out`, but for those that the user has changed there.

    A file from before there were digests may have been changed, so it is kept. Results that are brought up to date
    would then stay stale: once the file `renewed_with` differs, such files are copied aside and replaced.
    """
    with staging(out / "results") as partial:
        yield partial, (spared := Spared())
        ledger, new = _Ledger.read(out, out / LEDGER), _digests_below(partial)
        changed = ledger.changed(found := ledger.digests(new), new)
        is_renewed = renewed_with and found.get(renewed_with) != new[renewed_with]
        for name in changed:
            if is_renewed and name not in ledger.written:
                spared.copies.append(copy := out / f"{Path(name).stem}-{found[name][:8]}{Path(name).suffix}")
                copy_file(out / name, copy)
            else:
                spared.kept.append(out / name)
                del new[name]
        ledger.place(partial, new, found)


def written_results(out: Location) -> set[str]:
    """The names of the files that `writing_results` has put into `out`."""
    return set(_Ledger.read(out, out / LEDGER).written)


def _digests_below(folder: Path) -> dict[str, str]:
    files = [path for path in sorted(folder.rglob("*")) if path.is_file()]
    return dict(zip((path.relative_to(folder).as_posix() for path in files), of_each(_digest, files), strict=True))


def _digest(path: Location) -> str:
    if isinstance(path, Path) and not path.is_file():
        return "no file"
    with path.open("rb") if isinstance(path, Path) else io.BytesIO(path.read_bytes()) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


@dataclass(frozen=True)
class ListedFolder:
    """A subfolder whose files are listed, since users edit an export and put their own files in it."""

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

    @property
    def is_settled(self) -> bool:
        """Whether it was written, and that was not interrupted."""
        return self._ledger().is_settled

    def is_whole(self) -> bool:
        return self.is_settled and not self.missing()

    def has_files(self) -> bool:
        """Whether any that was written is still there."""
        return bool(stamps(self.path, self._ledger().written))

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

    def set_aside(self) -> Location | None:
        """Files from before there were digests may have been changed. They go into a new folder, which is returned."""
        ledger = self._ledger()
        if not (found := ledger.digests([name for name, digests in ledger.written.items() if not digests])):
            return None
        aside = self.path.with_name(f"{self.path.name}-{_digest(ledger.file)[:8]}")
        for name in found:
            (aside / name).parent.mkdir(parents=True, exist_ok=True)
            copy_file(self.path / name, aside / name)
        remove_below(self.path, [self.path / name for name in found])
        return aside

    def clear(self) -> None:
        """Remove the listed files and the list. None of them has been changed."""
        ledger = self._ledger()
        present = [self.path / name for name in stamps(self.path, ledger.written)]
        remove_below(self.path.parent, [*present, ledger.file])

    def needs_writing(self) -> bool:
        return not self.is_whole() and not _has_index(self.changed())

    @contextmanager
    def writing(self, recipe: str = "") -> Iterator[Path]:
        """Yield an empty local folder. Once its files are all there, they take the place of the listed ones.

        If the user has changed any of those, all of them stay, and at most the missing ones are put back.
        """
        with staging(self.path) as partial:
            yield partial
            ledger, new = self._ledger(), _digests_below(partial)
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
                _Ledger(self.path, ledger.file, recipe).place(partial, new, found)

    def _ledger(self) -> _Ledger:
        return _Ledger.read(self.path, self.path.with_name(f".{self.path.name}.json"))


def _has_index(files: Iterable[str | Location]) -> bool:
    return any(str(file).endswith(_INDEXES) for file in files)
