"""The data path: footage into a store, and training windows out of it."""

import shutil
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
import ray
import torch
from torch.utils.data import DataLoader, Dataset

from panopose.bench.rows import Row, interleaved
from panopose.settings import DataSettings
from panopose.training.windows import WindowSpec
from panopose_flows.bench.footage import write_walks
from panopose_flows.bench.s3 import NO_SERVER, distant_s3, find_weed
from panopose_flows.runtime.terminal import console
from panopose_flows.stages.preprocess import build_store
from panopose_storage.store import Store
from panopose_storage.store.training.sampling import Sampler
from panopose_storage.store.training.stream import stream_windows

SOURCE_WIDTH, WIDTH = 5376, 1024
FRAMES_PER_CORE = 200
SPEC = WindowSpec(3, 1024, (1.5, 5))
STREAMED_FRAMES = 1000
"""Far more than a reader's cache holds."""
BATCH_SIZE, WARM_UP, STEPS = 8, 10, 100
S3_STEPS, UNCOPIED_STEPS = 600, 40
"""The first read each training frame 20 times."""


def ingest(folder: Path, rounds: int = 3) -> list[Row]:
    """Large JPEGs to a store, beside a pool of processes that only decodes, resizes and writes."""
    cores, out = int(ray.cluster_resources()["CPU"]), folder / "out"
    files = write_walks(folder / "walks", SOURCE_WIDTH, 2, cores * FRAMES_PER_CORE // 2)

    def rate(work: Callable[[], object]) -> float:
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        start = time.perf_counter()
        work()
        return len(files) / (time.perf_counter() - start)

    with ProcessPoolExecutor(cores, get_context("spawn"), cv2.setNumThreads, (1,)) as pool:
        ours = partial(rate, lambda: build_store([str(folder / "walks")], str(out), DataSettings(width=WIDTH)))
        baseline = partial(rate, lambda: list(pool.map(partial(_convert, out=out), files, chunksize=4)))
        return [Row("ingest", *interleaved(ours, baseline, rounds), "frames/s", higher_is_better=True)]


def _convert(file: Path, out: Path) -> None:
    """The write is raw: the quickest that, like the store, loses nothing."""
    reduced = cv2.imread(str(file), cv2.IMREAD_REDUCED_COLOR_4)
    assert reduced is not None
    image = cv2.resize(reduced, (WIDTH, WIDTH // 2), interpolation=cv2.INTER_AREA)
    np.save(out / f"{file.parent.name}-{file.stem}", cv2.cvtColor(image, cv2.COLOR_BGR2RGB))


def stream(folder: Path, rounds: int = 3) -> list[Row]:
    """Through Ray Data, beside a `DataLoader` that gives the same windows in the same order from JPEGs."""
    write_walks(folder / "walks", SPEC.width, 1, STREAMED_FRAMES)
    store = build_store([str(folder / "walks")], str(folder / "store"), DataSettings(width=SPEC.width))
    draws = map(Sampler(store, "train", SPEC, 0, "bench").draw, range(BATCH_SIZE * (WARM_UP + STEPS)))
    files = _Jpegs([[f"{draw.sequence.location}/{index:06d}.jpg" for index in draw.indices] for draw in draws])
    cores = int(ray.cluster_resources()["CPU"])
    loader = DataLoader(files, BATCH_SIZE, num_workers=cores, multiprocessing_context="spawn", persistent_workers=True)
    rates = interleaved(lambda: _rate(batches(store, WARM_UP + STEPS)), lambda: _rate(iter(loader)), rounds)
    return [Row("stream", *rates, "windows/s", higher_is_better=True), *from_s3(store, folder / "s3", rounds)]


def from_s3(store: Store, folder: Path, rounds: int, steps: int = S3_STEPS) -> list[Row]:
    """Beside the same from the disk, from the stream's start and without copies at first.

    `later` is the second half of those steps. `uncopied` makes no copies, as for footage far larger than the disk.
    The server and its proxy run on the readers' cores, and the rows `server` are their share of all the cores' time.
    """
    if not find_weed():
        console.print(NO_SERVER)
        return [Row("stream/s3", None, None, "windows/s", higher_is_better=True)]
    with distant_s3(folder) as server:
        remote = Store.open(server.upload(Path(store.path.path), "store"))

        def measured(of: Store, steps: int, with_copies: bool) -> list[float]:
            start, used = time.perf_counter(), server.cpu_seconds()
            times = [0.0, *(time.perf_counter() - start for _ in batches(of, steps, with_copies))]
            share = 100 * (server.cpu_seconds() - used) / (ray.cluster_resources()["CPU"] * times[-1])
            return [BATCH_SIZE * (steps - first) / (times[-1] - times[first]) for first in (0, steps // 2)] + [share]

        def rows(name: str, steps: int, with_copies: bool, rounds: int) -> list[Row]:
            found = [[measured(one, steps, with_copies) for one in (remote, store)] for _ in range(rounds)]
            ours, local = np.median(found, axis=0).tolist()
            return [
                Row(name, ours[0], local[0], "windows/s", higher_is_better=True),
                *[Row(f"{name}/later", ours[1], local[1], "windows/s", higher_is_better=True)] * with_copies,
                Row(f"{name}/server", ours[2], None, "% of the cores"),
            ]

        measured(remote, WARM_UP, True)  # the readers import their client
        copied = rows("stream/s3", steps, True, rounds)
        return copied + rows("stream/s3-uncopied", min(steps, UNCOPIED_STEPS), False, 1)


class _Jpegs(Dataset):
    def __init__(self, windows: list[list[str]]) -> None:
        self._windows = windows

    def __len__(self) -> int:
        return len(self._windows)

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.from_numpy(np.array([cv2.imread(file, cv2.IMREAD_COLOR_RGB) for file in self._windows[index]]))


def batches(store: Store, steps: int, with_copies: bool = True) -> Iterator[object]:
    return stream_windows(
        store, "train", SPEC, seed=0, stage="bench", batch_size=BATCH_SIZE, steps=range(steps), with_copies=with_copies
    )


def _rate(stream: Iterator[object]) -> float:
    deque(islice(stream, WARM_UP), maxlen=0)
    start = time.perf_counter()
    return BATCH_SIZE * sum(1 for _ in stream) / (time.perf_counter() - start)
