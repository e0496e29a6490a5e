"""Training as a Ray Train job, which takes any method through its stages: the driver's part, then each worker's."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import takewhile
from statistics import fmean
from typing import TYPE_CHECKING, Any

import ray
import ray.train.torch
import torch
from torch.utils.tensorboard import SummaryWriter

from panopose.networks.dinov2 import Backbone
from panopose.training.batch import Batch
from panopose.training.collapse import warp_errors
from panopose.training.loop import Trainer, Update
from panopose.training.stage import Stage
from panopose.training.windows import Windows, WindowSpec
from panopose_flows.runtime.compat import rest_data_scheduler
from panopose_flows.runtime.failures import plain_failures
from panopose_flows.runtime.models import load_model, state_of
from panopose_flows.runtime.ray_train import PROGRESS, is_due, on_workers, report, resume_from
from panopose_flows.runtime.terminal import Pace, progress_bar
from panopose_storage.files import Location, fetched, replacing
from panopose_storage.remote.locks import guard_of
from panopose_storage.remote.mirror import mirrored
from panopose_storage.runs.checkpoints import START_FILE, Checkpoints
from panopose_storage.store import Split, Store
from panopose_storage.store.training.features import Features
from panopose_storage.store.training.labels import Labels
from panopose_storage.store.training.stream import read_windows, stream_windows

if TYPE_CHECKING:
    from panopose_flows.plan import Plan

WARP_ERROR, RACED_PAIRS = "warp_error", 8


@dataclass(frozen=True)
class Job:
    """Every worker must be able to reach the store and the folders."""

    store: Store
    folder: Location
    until: str | None = None
    """The stage to stop before."""
    shared: Location | None = None
    """The folder in which jobs share features, and the labels that need no model."""
    concurrent: int = 1
    """How many jobs share the cores."""
    is_raced: bool = False
    """Whether to report a metric by which it can be compared with other jobs."""
    guard: Callable[[], None] | None = None
    """Raises if the driver no longer holds the folder."""
    backbone: "ray.ObjectRef[Backbone] | None" = None
    """The method's, with the driver's weights, which no model file holds."""

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.folder / "checkpoints")

    @property
    def start(self) -> Location:
        """The model that training starts from, with the config. The driver writes it, so workers download nothing."""
        return self.folder / START_FILE

    def labels(self, stage: Stage) -> Labels:
        """Those that need no model depend on the footage alone, and outlast the checkpoints."""
        kept = (self.shared or self.folder) / stage.name
        folder = self.checkpoints.path / "labels" if stage.label_needs_model else kept
        return Labels.of(self.store, folder, stage.windows)

    def features(self, backbone: Backbone, width: int, zooms: tuple[float, ...] = ()) -> Features:
        """They outlast the checkpoints too. The store would not do: it may be another's, and is then only read."""
        name = "_".join([f"{backbone.digest}-{width}", *map(str, zooms)])
        return Features((self.shared or self.folder) / "features" / name)


def train_networks(plan: "Plan", job: Job) -> Location:
    """From the last checkpoint if there is one, as far as the job goes. Returns the checkpoint there."""
    steps = sum(one.steps for one in takewhile(lambda one: one.name != job.until, plan.start.method.stages()))
    if (latest := job.checkpoints.keep_latest()) and ((state := state_of(latest)).finished or state.done >= steps):
        return latest
    job.start.parent.mkdir(exist_ok=True)
    with replacing(job.start) as file:
        plan.start.save(file)
    if backbone := plan.start.method.backbone:
        plan.start.method.load_files()
    job = replace(job, guard=guard_of(job.folder), backbone=ray.put(backbone) if backbone else None)
    with progress_bar("Training") as show:
        on_workers(lambda: train_worker(job), plan.workers, job.checkpoints.path, Pace(show))
    final = job.checkpoints.keep_latest()
    assert final is not None
    return final


def train_worker(job: Job) -> None:
    with plain_failures(job.folder):  # here too, since an error loses its causes on the way to the driver
        for _ in rank_training(job)[1]:
            pass


def rank_training(job: Job) -> tuple[Trainer, Iterator[Update]]:
    """This rank's trainer, which takes a step for each update that is asked of it."""
    context, device = ray.train.get_context(), ray.train.torch.get_device()
    torch.set_num_threads(max(1, cpus_of_this_node() // (context.get_local_world_size() * job.concurrent)))
    rank, ranks = context.get_world_rank(), context.get_world_size()
    print(f"Rank {rank} trains on {device}, threads: {torch.get_num_threads()}, workers: {ranks}")
    logging.getLogger().setLevel(logging.WARNING)  # or Ray Train logs every report, and all that is printed twice
    start = load_model(job.start)
    backbone = start.method.backbone = ray.get(job.backbone) if job.backbone else start.method.backbone
    trainer = Trainer(start.method, start.config, device)
    if latest := job.checkpoints.latest():
        with fetched(resume_from(latest)) as folder:
            trainer.load(folder)
    rest_data_scheduler()
    seed, size, count = start.config.seed, start.config.train.batch_size, start.config.train.validation_windows
    stream = partial(stream_windows, job.store, "train", seed=seed, batch_size=size, rank=rank, world_size=ranks)
    read = partial(read_windows, job.store, _validation_split(job), seed=seed, batch_size=count, steps=range(1))

    def kept(stage: Stage) -> dict[str, Any]:
        features = job.features(backbone, stage.windows.width, stage.windows.zooms) if backbone else None
        return {"labels": job.labels(stage), "features": features}

    def train(stage: Stage, steps: range) -> Iterator[Windows]:
        return stream(stage.windows, stage=stage.name, steps=steps, **kept(stage))

    @cache
    def validation(stage: Stage) -> list[Windows]:
        """The same windows on every rank, in batches no larger than training's."""
        [windows] = read(stage.windows, stage=f"{stage.name} validation", **kept(stage))
        return [windows[first : first + size] for first in range(0, count, size)]

    updates = trainer.run(train, validation, job.until)
    return trainer, _reported(updates if rank else _recorded(updates, trainer, job), trainer, job)


def cpus_of_this_node() -> int:
    here = ray.get_runtime_context().get_node_id()
    return int(next(node for node in ray.nodes() if node["NodeID"] == here)["Resources"].get("CPU", 1))


def _warp_error(trainer: Trainer, job: Job) -> float:
    """On the same validation pairs for every seed, stage and method."""
    camera, split = trainer.method.camera, _validation_split(job)
    pairs = WindowSpec(2, camera.width, (2, 2), gaps=None if camera.wraps else (1, 1), camera=camera)
    stream = read_windows(job.store, split, pairs, seed=0, stage="race", batch_size=1, steps=range(RACED_PAIRS))
    return fmean(warp_errors(trainer.method.eval(), Batch.from_windows(one, trainer.device)).item() for one in stream)


def _validation_split(job: Job) -> Split:
    return "validation" if job.store.spans("validation") else "train"


def _recorded(updates: Iterator[Update], trainer: Trainer, job: Job) -> Iterator[Update]:
    """The first rank writes each update's scalars and checkpoint."""
    # `purge_step` hides the steps that an interrupted run logged after its last checkpoint.
    with (
        mirrored(job.folder / "tensorboard") as events,
        SummaryWriter(events.local, purge_step=trainer.state.done + 1, flush_secs=5) as board,
    ):
        for update in updates:
            for name, value in update.scalars.items():
                board.add_scalar(f"{update.stage}/{name}", value, update.done)
            if update.checkpoint:
                board.flush()
                with job.checkpoints.writing(update.done) as folder:
                    trainer.save(folder)
                    events.send()  # first, since a resumed run logs only the steps after its checkpoint
                    if job.guard:
                        job.guard()
            yield update


def _reported(updates: Iterator[Update], trainer: Trainer, job: Job) -> Iterator[Update]:
    """Every rank tells Ray Train of each checkpoint, and of its progress now and then."""
    since, recent = time.monotonic(), []
    for update in updates:
        recent.append(update)
        if update.checkpoint or is_due(since):
            note = _note(recent)
            metrics = {**update.scalars, "stage": update.stage, PROGRESS: (update.done, update.total, note)}
            if update.checkpoint and job.is_raced:
                metrics[WARP_ERROR] = _warp_error(trainer, job)
            if update.checkpoint and ray.train.get_context().get_world_rank() == 0:
                print(f"Step {update.done}: {note}")
            report(metrics, job.checkpoints.at(update.done) if update.checkpoint else None)
            since, recent = time.monotonic(), []
        yield update


def _note(recent: list[Update]) -> str:
    seconds = [1 / update.scalars["samples_per_second"] for update in recent]
    waiting = fmean([update.scalars["data_wait_share"] for update in recent], seconds)
    pace = f"{1 / fmean(seconds):.3g} samples/s, {waiting:.0%} waiting for data"
    return f"{recent[-1].stage}, loss {recent[-1].scalars['train/loss']:.4f}, {pace}"
