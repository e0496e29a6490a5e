"""Training windows from the store through Ray Data, beside a `DataLoader` over JPEGs of the same size."""

import time
from collections import deque
from collections.abc import Iterator
from itertools import islice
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
from panopose_flows.stages.preprocess import build_store
from panopose_storage.store import Store
from panopose_storage.store.sampling import Sampler
from panopose_storage.store.stream import stream_windows

SPEC = WindowSpec(3, 1024, (1.5, 5))
FRAMES = 1000
"""Far more than a reader's cache holds."""
BATCH_SIZE, WARM_UP, STEPS = 8, 10, 100


class Jpegs(Dataset):
    def __init__(self, windows: list[list[str]]) -> None:
        self._windows = windows

    def __len__(self) -> int:
        return len(self._windows)

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.from_numpy(np.array([cv2.imread(file, cv2.IMREAD_COLOR_RGB) for file in self._windows[index]]))


def stream(folder: Path, rounds: int = 3) -> list[Row]:
    """Both give the same windows in the same order."""
    write_walks(folder / "walks", SPEC.width, 1, FRAMES)
    store = build_store([str(folder / "walks")], str(folder / "store"), DataSettings(width=SPEC.width))
    draws = map(Sampler(store, "train", SPEC, 0, "bench").draw, range(BATCH_SIZE * (WARM_UP + STEPS)))
    files = Jpegs([[f"{draw.sequence.location}/{index:06d}.jpg" for index in draw.indices] for draw in draws])
    cores = int(ray.cluster_resources()["CPU"])
    loader = DataLoader(files, BATCH_SIZE, num_workers=cores, multiprocessing_context="spawn", persistent_workers=True)

    def ours() -> float:
        return _rate(batches(store, WARM_UP + STEPS))

    return [Row("stream", *interleaved(ours, lambda: _rate(iter(loader)), rounds), "windows/s", higher_is_better=True)]


def batches(store: Store, steps: int) -> Iterator[object]:
    return stream_windows(store, "train", SPEC, seed=0, stage="bench", batch_size=BATCH_SIZE, steps=range(steps))


def _rate(stream: Iterator[object]) -> float:
    deque(islice(stream, WARM_UP), maxlen=0)
    start = time.perf_counter()
    return BATCH_SIZE * sum(1 for _ in stream) / (time.perf_counter() - start)
