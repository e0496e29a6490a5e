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
from statistics import median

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
S3_STEPS, UNCOPIED_STEPS = 500, 40
"""The first read each training frame 16 times. The `standard` preset reads each about 19 times."""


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
    """Beside the same from the disk, start included. Each round starts without copies, and `uncopied` makes none.

    The server and its proxy run on the readers' cores, and the rows `server` are their share of all the cores' time.
    """
    names = "stream/s3", "stream/s3-uncopied"
    if not find_weed():
        console.print(NO_SERVER)
        return [Row(name, None, None, "windows/s", higher_is_better=True) for name in names]
    rows, cores = list[Row](), ray.cluster_resources()["CPU"]
    with distant_s3(folder) as server:
        remote = Store.open(server.upload(Path(store.path), "store"))

        def rate(of: Store, steps: int, with_copies: bool) -> float:
            start, used = time.perf_counter(), server.cpu_seconds()
            deque(batches(of, steps, with_copies), maxlen=0)
            seconds = time.perf_counter() - start
            if of is remote:
                shares.append(100 * (server.cpu_seconds() - used) / (cores * seconds))
            return BATCH_SIZE * steps / seconds

        deque(batches(remote, WARM_UP), maxlen=0)  # the readers import their client
        for name, length, with_copies in zip(names, (steps, min(steps, UNCOPIED_STEPS)), (True, False), strict=True):
            shares = list[float]()
            ours, local = (partial(rate, one, length, with_copies) for one in (remote, store))
            rows.append(Row(name, *interleaved(ours, local, rounds), "windows/s", higher_is_better=True))
            rows.append(Row(f"{name}/server", median(shares), None, "% of the cores"))
    return rows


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
