"""What the user sees: our own lines and progress bars. Everything that libraries print goes to a log file."""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from panopose_flows.runtime.failures import discard, is_foreseen
from panopose_storage.files import Location
from panopose_storage.remote.mirror import appending

FIRST_PACE_S, LATER_PACE_S = 15, 120
"""Steps are timed over so long. The workers report only every few seconds."""


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """The work goes on when nobody reads its news any more. Rich would exit."""
        discard(self.file.fileno())


console = _Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
"""For news of the work. Verdicts go to standard output."""


@contextmanager
def temporary_log() -> Iterator[Path]:
    """For a command whose output has no place for a log. It stays only to explain a failure that nobody foresaw."""
    with tempfile.NamedTemporaryFile(prefix="panopose-", suffix=".log", delete=False) as file:
        log, is_needed = Path(file.name), False
    try:
        yield log
    except Exception as error:
        is_needed = not is_foreseen(error)
        raise
    finally:
        if not is_needed:
            log.unlink(missing_ok=True)


@contextmanager
def chatter_to(log: Location) -> Iterator[None]:
    """Append the output of this process and its children to `log`. Only `console` still reaches the terminal."""
    with appending(log) as file, _redirected_to(file):
        yield


@contextmanager
def _redirected_to(log: Path) -> Iterator[None]:
    with os.fdopen(os.dup(1), "w") as stdout, os.fdopen(os.dup(2), "w", errors="backslashreplace") as stderr:
        _point_output_at(log)
        console.file = stderr
        try:
            yield
        finally:
            _flush()
            discard(1, 2)
            _flush()  # what a full disk refused must not turn up on the terminal
            os.dup2(stdout.fileno(), 1)
            os.dup2(stderr.fileno(), 2)
            console.file = sys.stderr


def _point_output_at(path: Path) -> None:
    with path.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()


Watcher = Callable[[str], Callable[[float], None]]
"""Is given a progress bar's title, and returns what is to be told its percentage."""
_watcher = ContextVar[Watcher]("watcher", default=lambda title: lambda percent: None)


@contextmanager
def watching_progress(watcher: Watcher) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[..., None]]:
    """Yield `show(done, total, note="")`. Where there is no terminal, it prints a line at every tenth of the work."""
    title_column = TextColumn("{task.description}", markup=False)
    columns = (title_column, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    note_column = TextColumn("{task.fields[note]}", markup=False)
    tenth, tell = -1, _watcher.get()(title)
    with Progress(
        *columns,
        note_column,
        console=console,
        disable=not console.is_terminal,
        refresh_per_second=2,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        task = bar.add_task(title, total=None, note="")

        def show(done: int, total: int, note: str = "") -> None:
            nonlocal tenth
            bar.update(task, completed=done, total=total, note=note)
            tell(100 * done / max(total, 1))
            if not console.is_terminal and tenth != (tenth := 10 * done // max(total, 1)):
                console.print(f"{title} {done}/{total} {note}".rstrip())

        yield show


class Pace:
    """Is told of the training's progress, and says when it will end. It speaks again only if that was far off."""

    def __init__(self, show: Callable[..., None], clock: Callable[[], float] = time.monotonic) -> None:
        self._show, self._clock = show, clock
        self._done = self._marked = -1
        self._since, self._end = 0.0, 0.0

    def __call__(self, done: int, total: int, note: str = "") -> None:
        self._show(done, total, note)
        if done == self._done:  # the same report again
            return
        now, earlier, self._done = self._clock(), self._done, done
        if earlier < 0 or done < earlier:  # the first steps warm up, also after a restart
            self._marked, self._since = done, now
        elif now - self._since >= (LATER_PACE_S if self._end else FIRST_PACE_S) and done < total:
            left = (total - done) * (now - self._since) / (done - self._marked)
            if not self._end or abs(now + left - self._end) > max(left / 3, LATER_PACE_S):
                console.print(f"At this pace, training takes another {in_words(left)}.")
                self._end = now + left
            self._marked, self._since = done, now


def in_words(seconds: float) -> str:
    for unit, length in ("days", 86_400), ("hours", 3600), ("minutes", 60):
        if seconds >= 1.5 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(10, round(seconds, -1)):.0f} seconds"


def conclude(verdict: str, outputs: Iterable[object]) -> None:
    """A command's last words, and all that it writes to standard output."""
    print(verdict, *(f"  {output}" for output in outputs), sep="\n")
