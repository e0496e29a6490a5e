"""Large JPEGs to a store, beside a pool of processes that only decodes, resizes and writes."""

import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
import ray

from panopose.bench.rows import Row, interleaved
from panopose.settings import DataSettings
from panopose_flows.bench.footage import write_walks
from panopose_flows.stages.preprocess import build_store

SOURCE_WIDTH, WIDTH = 5376, 1024
FRAMES_PER_CORE = 200


def ingest(folder: Path, rounds: int = 3) -> list[Row]:
    cores, out = int(ray.cluster_resources()["CPU"]), folder / "out"
    files = write_walks(folder / "walks", SOURCE_WIDTH, 2, cores * FRAMES_PER_CORE // 2)

    def ours() -> None:
        build_store([str(folder / "walks")], str(out), DataSettings(width=WIDTH))

    def rate(work: partial) -> float:
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        start = time.perf_counter()
        work()
        return len(files) / (time.perf_counter() - start)

    with ProcessPoolExecutor(cores, get_context("spawn"), cv2.setNumThreads, (1,)) as pool:
        baseline = partial(lambda: list(pool.map(partial(_convert, out=out), files, chunksize=4)))
        rates = interleaved(partial(rate, partial(ours)), partial(rate, baseline), rounds)
    return [Row("ingest", *rates, "frames/s", higher_is_better=True)]


def _convert(file: Path, out: Path) -> None:
    """The write is raw: the quickest that, like the store, loses nothing."""
    reduced = cv2.imread(str(file), cv2.IMREAD_REDUCED_COLOR_4)
    assert reduced is not None
    image = cv2.resize(reduced, (WIDTH, WIDTH // 2), interpolation=cv2.INTER_AREA)
    np.save(out / f"{file.parent.name}-{file.stem}", cv2.cvtColor(image, cv2.COLOR_BGR2RGB))
