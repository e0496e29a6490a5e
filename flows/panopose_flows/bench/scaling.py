"""Time and peak memory of whole processes, for some input and for ten times as much."""

import sys
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from panopose.bench.rows import Row
from panopose_flows.bench.footage import write_walks
from panopose_flows.bench.process import PANOPOSE, cost_of

WIDTH = 1024
TRACKED_FRAMES, STORED_FRAMES, STREAMED_STEPS = 60, 300, 100


def scaling(folder: Path) -> Iterator[Row]:
    """There is no baseline: the rows of two sizes are to be compared."""
    for name, size in ("track", TRACKED_FRAMES), ("preprocess", STORED_FRAMES):
        for frames in size, 10 * size:
            write_walks(walks := folder / f"{name}-{frames}", WIDTH, 1, frames)
            yield from _measured(f"{name}/{frames}", *PANOPOSE, name, walks / "0", "--out", f"{walks}-out")
    for times in 1, 10:
        store, steps = folder / f"preprocess-{times * STORED_FRAMES}-out", times * STREAMED_STEPS
        yield from _measured(f"stream/{steps}", "-m", __name__, store, steps)


def _measured(name: str, *arguments: object) -> list[Row]:
    cost = cost_of(name, *arguments)
    return [Row(f"{name}/time", cost.seconds, None, "s"), Row(f"{name}/memory", cost.peak_bytes / 1e9, None, "GB")]


def _drain(store: str, steps: int) -> None:
    from panopose_flows.bench.stream import batches
    from panopose_flows.runtime.ray_cluster import ray_cluster
    from panopose_storage.store import Store

    with ray_cluster():
        deque(batches(Store.open(store), steps), maxlen=0)


if __name__ == "__main__":
    _drain(sys.argv[1], int(sys.argv[2]))
