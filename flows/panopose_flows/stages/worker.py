"""What each worker of the Ray Train job does."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from statistics import fmean

import ray
import ray.train.torch
import torch
from torch.utils.tensorboard import SummaryWriter

from panopose.config import Config
from panopose.methods.method import Stage
from panopose.training.batch import Batch
from panopose.training.collapse import warp_errors
from panopose.training.loop import Trainer, Update
from panopose.training.windows import Windows, WindowSpec
from panopose_flows.runtime.compat import Position, write_position
from panopose_flows.runtime.failures import plain_failures
from panopose_flows.runtime.models import load_model
from panopose_storage.files import Location, fetched
from panopose_storage.remote.mirror import Mirror, mirrored
from panopose_storage.runs.checkpoints import Checkpoints
from panopose_storage.store import Split, Store
from panopose_storage.store.labels import Labels
from panopose_storage.store.stream import read_windows, stream_windows

WARP_ERROR, RACED_PAIRS = "warp_error", 8
PACE_STEPS = 20
"""The pace that is shown is that of the last so many."""


@dataclass(frozen=True)
class Job:
    """Every worker must be able to reach the store and the folders."""

    store: Store
    folder: Location
    until: str | None = None
    """The stage to stop before."""
    shared: Location | None = None
    """The folder in which jobs share the labels that need no model."""
    concurrent: int = 1
    """How many jobs share the cores."""
    is_raced: bool = False
    """Whether to report a figure by which it can be compared with other jobs."""
    guard: Callable[[], None] | None = None
    """Raises if the driver no longer holds the folder."""

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.folder / "checkpoints")

    @property
    def start(self) -> Location:
        """The model that training starts from, with the config. The driver writes it, so workers download nothing."""
        return self.checkpoints.path / "start.safetensors"

    @property
    def position(self) -> str:
        """The key under which the workers say where they stand."""
        return f"panopose/position/{self.folder}"

    def labels(self, stage: Stage) -> Labels:
        """Those that need no model depend on the footage alone, and outlast the checkpoints."""
        kept = (self.shared or self.folder) / stage.name
        return Labels.of(self.store, self.checkpoints.path / "labels" if stage.label_needs_model else kept)

    @property
    def tensorboard(self) -> Location:
        return self.folder / "tensorboard"


def train_worker(job: Job) -> Trainer:
    """Train this rank to the end."""
    with plain_failures(job.folder):  # here too, since an error loses its causes on the way to the driver
        trainer, updates = rank_training(job)
        for update in updates:
            if update.checkpoint:
                raced = {WARP_ERROR: _warp_error(trainer, job)} if job.is_raced else {}
                ray.train.report(
                    {"stage": update.stage, "done": update.done, "total": update.total, **update.scalars, **raced}
                )
        return trainer


def rank_training(job: Job) -> tuple[Trainer, Iterator[Update]]:
    """This rank's trainer, which takes a step for each update that is asked of it."""
    context, device = ray.train.get_context(), ray.train.torch.get_device()
    torch.set_num_threads(max(1, cpus_of_this_node() // (context.get_local_world_size() * job.concurrent)))
    print(f"Rank {context.get_world_rank()} trains on {device}, threads: {torch.get_num_threads()}")
    start = load_model(job.start)
    trainer = Trainer(start.method, start.config, device)
    if latest := job.checkpoints.latest():
        with fetched(latest) as folder:
            trainer.load(folder)
    data = (job, start.config)
    updates = trainer.run(partial(_train_windows, *data), cache(partial(_validation_windows, *data)), job.until)
    return trainer, _recorded(updates, trainer, job) if context.get_world_rank() == 0 else updates


def cpus_of_this_node() -> int:
    here = ray.get_runtime_context().get_node_id()
    return int(next(node for node in ray.nodes() if node["NodeID"] == here)["Resources"].get("CPU", 1))


def _train_windows(job: Job, config: Config, stage: Stage, steps: range) -> Iterator[Windows]:
    context = ray.train.get_context()
    return stream_windows(
        job.store,
        "train",
        stage.windows,
        seed=config.seed,
        stage=stage.name,
        batch_size=config.train.batch_size,
        steps=steps,
        rank=context.get_world_rank(),
        world_size=context.get_world_size(),
        labels=job.labels(stage),
    )


def _validation_windows(job: Job, config: Config, stage: Stage) -> list[Windows]:
    """The same windows on every rank, in batches no larger than training's."""
    count, size = config.train.validation_windows, config.train.batch_size
    [windows] = read_windows(
        job.store,
        _validation_split(job),
        stage.windows,
        seed=config.seed,
        stage=f"{stage.name} validation",
        batch_size=count,
        steps=range(1),
        labels=job.labels(stage),
    )
    return [windows[first : first + size] for first in range(0, count, size)]


def _warp_error(trainer: Trainer, job: Job) -> float:
    """On the same validation pairs for every seed, stage and method."""
    camera, split = trainer.method.camera, _validation_split(job)
    pairs = WindowSpec(2, camera.width, (2, 2), gaps=None if camera.wraps else (1, 1), camera=camera)
    stream = read_windows(job.store, split, pairs, seed=0, stage="race", batch_size=1, steps=range(RACED_PAIRS))
    return fmean(warp_errors(trainer.method.eval(), Batch.from_windows(one, trainer.device)).item() for one in stream)


def _validation_split(job: Job) -> Split:
    return "validation" if job.store.spans("validation") else "train"


def _recorded(updates: Iterator[Update], trainer: Trainer, job: Job) -> Iterator[Update]:
    """Write each update's scalars, checkpoint and position, then pass it on."""
    shown, recent = 0.0, deque[Update](maxlen=PACE_STEPS)
    # `purge_step` hides the steps that an interrupted run logged after its last checkpoint.
    with (
        mirrored(job.tensorboard) as events,
        SummaryWriter(events.local, purge_step=trainer.state.done + 1, flush_secs=5) as board,
    ):
        for update in updates:
            recent.append(update)
            for name, value in update.scalars.items():
                board.add_scalar(f"{update.stage}/{name}", value, update.done)
            if update.checkpoint:
                print(f"Step {update.done}: {_position(recent)}")
                board.flush()
                _save(trainer, job, update.done, events)
            if update.checkpoint or time.monotonic() > shown + 0.5:
                write_position(job.position, _position(recent))
                shown = time.monotonic()
            yield update


def _position(recent: deque[Update]) -> Position:
    last, seconds = recent[-1], [1 / update.scalars["samples_per_second"] for update in recent]
    return Position(
        stage=last.stage,
        done=last.done,
        total=last.total,
        loss=last.scalars["train/loss"],
        samples_per_second=1 / fmean(seconds),
        data_wait_share=fmean([update.scalars["data_wait_share"] for update in recent], seconds),
    )


def _save(trainer: Trainer, job: Job, step: int, events: Mirror) -> None:
    with job.checkpoints.writing(step) as folder:
        trainer.save(folder)
        events.send()  # first, since a resumed run logs only the steps after its checkpoint
        if job.guard:
            job.guard()
