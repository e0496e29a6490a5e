"""Files that keep growing, such as logs. An object cannot be appended to, so they grow on the disk and are copied."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from upath import UPath

from panopose.errors import StorageError
from panopose_storage.files import Location, scratch
from panopose_storage.remote.locks import alongside

_EVERY_S = 30


class Mirror:
    def __init__(self, local: Path, remote: UPath | None = None) -> None:
        self.local, self._remote = local, remote
        self._sent: dict[str, int] = {}
        self._turn = threading.Lock()

    def send(self) -> None:
        """Copy the files that have grown."""
        if self._remote is None:
            return
        with self._turn:
            for file in self.local.iterdir():
                if file.stat().st_size != self._sent.get(file.name, 0):
                    self._remote.fs.pipe_file((self._remote / file.name).path, content := file.read_bytes())
                    self._sent[file.name] = len(content)


@contextmanager
def mirrored(folder: Location) -> Iterator[Mirror]:
    """Files written to the mirror's `local` folder reach `folder` now and then, and at the end."""
    if isinstance(folder, Path):
        folder.mkdir(parents=True, exist_ok=True)
        yield Mirror(folder)
        return
    with scratch() as local:
        mirror = Mirror(local, folder)
        try:
            with _sending(mirror):
                yield mirror
        except BaseException:
            with suppress(StorageError):  # the first failure is the one to tell
                mirror.send()
            raise
        mirror.send()


@contextmanager
def appending(path: Location) -> Iterator[Path]:
    """Yield a local file that holds what `path` does, if anything. What is appended reaches `path`."""
    with mirrored(path.parent) as mirror:
        file = mirror.local / path.name
        if not isinstance(path, Path) and path.is_file():
            file.write_bytes(path.read_bytes())
        yield file


def _sending(mirror: Mirror) -> AbstractContextManager[None]:
    def send(stop: threading.Event) -> None:
        while not stop.wait(_EVERY_S):
            with suppress(StorageError):
                mirror.send()

    return alongside(send)
