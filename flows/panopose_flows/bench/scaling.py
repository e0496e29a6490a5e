"""Time and peak memory of whole processes, for some input and for ten times as much."""

import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from panopose.bench.rows import Row
from panopose.errors import PanoPoseError
from panopose_flows.bench.footage import write_walks
from panopose_flows.runtime.terminal import console

WIDTH = 1024
TRACKED_FRAMES, STORED_FRAMES, STREAMED_STEPS = 60, 300, 100
PANOPOSE = ("-c", "from panopose_flows.cli import main; main()")


def scaling(folder: Path) -> Iterator[Row]:
    """There is no baseline: the rows of two sizes are to be compared."""
    for name, size in ("track", TRACKED_FRAMES), ("preprocess", STORED_FRAMES):
        for frames in size, 10 * size:
            write_walks(walks := folder / f"{name}-{frames}", WIDTH, 1, frames)
            yield from measured(f"{name}/{frames}", *PANOPOSE, name, walks / "0", "--out", f"{walks}-out")
    for times in 1, 10:
        store, steps = folder / f"preprocess-{times * STORED_FRAMES}-out", times * STREAMED_STEPS
        yield from measured(f"stream/{steps}", "-m", __name__, store, steps)


def measured(name: str, *arguments: object) -> list[Row]:
    seconds, peak = cost_of(name, *arguments)
    return [Row(f"{name}/time", seconds, None, "s"), Row(f"{name}/memory", peak / 1e9, None, "GB")]


def cost_of(title: str, *arguments: object) -> tuple[float, int]:
    """The seconds of a new Python process, and the peak bytes of it and all that it starts.

    Memory is sampled four times a second. On Linux, shared pages count once.
    """
    console.print(f"Running {title}")
    peak, start = 0, time.perf_counter()
    with python_process(title, *arguments) as process:
        while process.returncode is None:
            with suppress(psutil.Error):  # processes come and go
                peak = max(peak, sum(map(_bytes_of, [process, *process.children(recursive=True)])))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.25)
    return time.perf_counter() - start, peak


@contextmanager
def python_process(title: str, *arguments: object, environment: dict[str, str] | None = None) -> Iterator[psutil.Popen]:
    """Leaving the block waits for it, and refuses a failure."""
    command = [sys.executable, "-P", *map(str, arguments)]
    with tempfile.TemporaryFile("w+", errors="replace") as output, console.status(""):
        with psutil.Popen(command, stdout=output, stderr=output, env=environment) as process:
            yield process
        output.seek(0)
        last_words = output.read().strip().rpartition("\n")[2].removeprefix("panopose: ")
    if process.returncode:
        raise PanoPoseError(f"{title} ended with status {process.returncode}, so there is no result. {last_words}")


def _bytes_of(process: psutil.Process) -> int:
    return process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss


def _drain(store: str, steps: int) -> None:
    from panopose_flows.bench.data import batches
    from panopose_flows.runtime.ray_cluster import ray_cluster
    from panopose_storage.store import Store

    with ray_cluster():
        deque(batches(Store.open(store), steps), maxlen=0)


if __name__ == "__main__":
    _drain(sys.argv[1], int(sys.argv[2]))
