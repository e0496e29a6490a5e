"""The training job as a run has it, with its stream and its logs, beside the bare loop on a batch in memory."""

import shutil
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from panopose.bench.rows import Row, interleaved
from panopose.bench.training import bench_config, bench_device, steps
from panopose.config import build_method
from panopose.inference.model import Model
from panopose_flows.bench.footage import write_walks
from panopose_flows.runtime.ray_train import on_workers
from panopose_flows.runtime.workers import Workers
from panopose_flows.stages.fit import Job, rank_training
from panopose_flows.stages.preprocess import build_store
from panopose_storage.store.training.stream import read_windows

WARM_UP, BARE_WARM_UP, STEPS = 25, 3, 30
"""The job's lasts until the stream's buffer is full. It then reads as fast as it trains, far from its end."""


def overhead(folder: Path, rounds: int = 3) -> list[Row]:
    """Neither side is compiled, since each round has a new process."""
    device = bench_device()
    config = bench_config(device, "train.compile=false")
    write_walks(folder / "walks", config.data.width, 1, 200)
    store = build_store([str(folder / "walks")], str(folder / "store"), config.data)
    job, model, size = Job(store, folder / "run"), Model(build_method(config), config), config.train.batch_size
    [stage] = [one for one in model.method.stages() if one.steps]
    [windows] = read_windows(store, "train", stage.windows, seed=0, stage=stage.name, batch_size=size, steps=range(1))

    def work() -> None:
        (folder / "rate").write_text(str(size * _steps_per_second(rank_training(job)[1], WARM_UP)))

    def ours() -> float:
        shutil.rmtree(folder / "run", ignore_errors=True)
        job.start.parent.mkdir(parents=True)
        model.save(str(job.start))
        on_workers(work, Workers(1, device.type == "cuda"), job.checkpoints.path, lambda *_: None)
        return float((folder / "rate").read_text())

    def baseline() -> float:
        return size * _steps_per_second(steps(config, device, windows), BARE_WARM_UP)

    return [Row("ray-overhead", *interleaved(ours, baseline, rounds), "samples/s", higher_is_better=True)]


def _steps_per_second(updates: Iterator[object], warm_up: int) -> float:
    ends = [time.perf_counter() for _ in islice(updates, warm_up + STEPS)]
    return STEPS / (ends[-1] - ends[warm_up - 1])
