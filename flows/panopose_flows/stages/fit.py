"""The one Ray Train job, seen from the driver: it takes any method through all its stages."""

import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from ray.data._internal.stats import get_or_create_stats_actor
from ray.train import ControllerError, RunConfig
from ray.train.torch import TorchTrainer
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from ray.train.v2.api.config import ScalingConfig

from panopose_flows.plan import Plan
from panopose_flows.runtime.compat import (
    RestartFromCheckpoint,
    WaitForWorkers,
    clear_position,
    no_workers,
    read_position,
    torch_config,
    wait_s,
)
from panopose_flows.runtime.models import state_of
from panopose_flows.runtime.ray_cluster import is_on_loopback
from panopose_flows.runtime.terminal import progress_bar
from panopose_flows.runtime.workers import Workers
from panopose_flows.stages.worker import Job, train_worker
from panopose_storage.files import Location, replacing
from panopose_storage.remote.locks import alongside, guard_of


def run_job(job: Job, workers: Workers, show: Callable[[int, int, str], None]) -> None:
    """Train from the job's last checkpoint to the end, calling `show(done, total, note)` along the way."""

    def work() -> None:
        train_worker(job)

    clear_position(job.position)
    with _following(job.position, show):
        on_workers(work, workers, job.checkpoints.latest)


def on_workers(work: Callable[[], None], workers: Workers, latest_checkpoint: Callable[[], object]) -> None:
    """Call `work` on every worker, in one process group, and again whenever one is lost."""
    if not is_on_loopback():
        # It outlives the job on the node that first asks for it, and the autoscaler keeps a node that has an actor.
        get_or_create_stats_actor()
    with tempfile.TemporaryDirectory(prefix="panopose-train-") as scratch:
        trainer = _Trainer(
            work,
            torch_config=torch_config(Path(scratch), workers.gpu),
            scaling_config=_scaling(workers),
            run_config=RunConfig(storage_path=scratch, name="job", callbacks=list(workers.callbacks)),
        )
        trainer.restarts = RestartFromCheckpoint(latest_checkpoint)
        try:
            trainer.fit()
        except ControllerError as error:
            if isinstance(error.controller_failure, WorkerGroupStartupTimeoutError):
                raise no_workers(workers.gpu, wait_s()) from error
            raise


class _Trainer(TorchTrainer):
    """It keeps nothing in Ray Train's own storage: the workers write the checkpoints."""

    restarts: RestartFromCheckpoint

    def _initialize_and_run_controller(self, **parts: Any) -> Any:
        parts["failure_policy"] = self.restarts
        if (scaling := parts["scaling_policy"].scaling_config).elasticity_enabled:
            parts["scaling_policy"] = WaitForWorkers(scaling)
        return super()._initialize_and_run_controller(**parts)  # type: ignore[misc]

    def _register_sigint_handler(self, controller: object) -> None:
        """Leave Ctrl-C alone: Ray Train's handler would turn it into a successful exit."""

    def _create_default_callbacks(self) -> list[Any]:
        """The cleaner tidies a cluster that outlives its jobs, through an API server that the embedded one lacks."""
        callbacks = super()._create_default_callbacks()  # type: ignore[misc]
        return [one for one in callbacks if not (is_on_loopback() and isinstance(one, PlacementGroupCleanerCallback))]


def _scaling(workers: Workers) -> ScalingConfig:
    """On a cluster, a job goes on with the workers that are left, and grows back when the autoscaler replaces them."""
    count = workers.count if is_on_loopback() and not workers.gpu else (1, workers.count)
    if workers.gpu:
        return ScalingConfig(num_workers=count, use_gpu=True)
    # Workers share their node's cores with each other and with Ray Data, so they reserve none and set their own
    # number of threads. They reserve a little memory, because Ray places nothing that asks for nothing.
    return ScalingConfig(
        num_workers=count, resources_per_worker={"CPU": 0, "memory": 2**20}, placement_strategy="SPREAD"
    )


@contextmanager
def _following(position: str, show: Callable[[int, int, str], None]) -> Iterator[None]:
    def follow(stop: threading.Event) -> None:
        ended = False
        while not ended:
            ended = stop.wait(0.5)
            if now := read_position(position):
                show(now.done, now.total, str(now))

    try:
        with alongside(follow):
            yield
    finally:
        clear_position(position)


def train_networks(plan: Plan, job: Job) -> Location:
    """From the last checkpoint if there is one, as far as the job goes. Returns the checkpoint there."""
    steps = sum(one.steps for one in takewhile(lambda one: one.name != job.until, plan.start.method.stages()))
    if (latest := job.checkpoints.latest()) and ((state := state_of(latest)).finished or state.done >= steps):
        return latest
    job.start.parent.mkdir(exist_ok=True)
    with replacing(job.start) as partial:
        plan.start.save(partial)
    with progress_bar("Training") as show:
        run_job(replace(job, guard=guard_of(job.folder)), plan.workers, show)
    final = job.checkpoints.latest()
    assert final is not None
    return final
