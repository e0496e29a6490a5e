"""A function on every worker of a Ray Train job: its checkpoints, its restarts and its progress.

Ray Train's controller imports this module for the callbacks, so it imports no networks.
"""

import json
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray.train
import torch.distributed
from pyarrow.fs import FileInfo, FileType, FSSpecHandler, PyFileSystem
from ray.train import Checkpoint, CheckpointUploadMode, ControllerError, UserCallback, WorkerGroupError
from ray.train.v2.api.config import CheckpointConfig, FailureConfig, RunConfig, ScalingConfig
from upath import UPath

from panopose.errors import PanoPoseError
from panopose_flows.runtime import compat
from panopose_flows.runtime.failures import is_foreseen
from panopose_flows.runtime.ray_cluster import is_on_loopback
from panopose_flows.runtime.workers import WAIT, Workers, gpu_wait_s
from panopose_storage.files import Location, remove, replacing, to_path
from panopose_storage.remote.locks import alongside

PROGRESS = "progress"
"""The metric that the driver is shown: the steps that are done, all steps, and a note."""
RESTARTS = 3
"""From one checkpoint. A job that gets further between its losses restarts for ever."""
_START_S = 60
"""Ray Train gives workers so long to start, as when another job holds their GPUs, and then tries again."""
_REPORT_S = 3
"""Ray Train takes one report at each poll, every 2 s. A worker that reported more often would wait."""


def on_workers(work: Callable[[], None], workers: Workers, checkpoints: Location, show: Callable[..., None]) -> None:
    """Call `work` on every worker, in one process group, and again whenever one is lost.

    Of the folders in `checkpoints` that they `report`, only the newest is kept. `show` gets their `PROGRESS`.
    """
    wait_s, folder = gpu_wait_s(), to_path(checkpoints)
    no_workers = PanoPoseError(
        f"No {'GPU' if workers.gpu else 'worker'} came free within {wait_s} s. "
        f"Check `ray status` and your quota, or raise {WAIT}. Running again resumes."
    )
    compat.start_shared_actors()
    with tempfile.TemporaryDirectory(prefix="panopose-train-") as scratch:
        progress = _Progress(Path(scratch) / "progress.json")
        callbacks: list[Any] = [progress, Restarts(), compat.WaitForWorkers(wait_s, no_workers), *workers.callbacks]
        trainer = compat.InterruptibleTrainer(
            work,
            torch_config=compat.Rendezvous(folder=Path(scratch) if is_on_loopback() else None),
            scaling_config=_scaling(workers),
            run_config=RunConfig(
                name=folder.name,
                storage_path=folder.parent.path,
                storage_filesystem=PyFileSystem(_Storage(folder)),
                checkpoint_config=CheckpointConfig(num_to_keep=1),
                failure_config=FailureConfig(max_failures=-1, controller_failure_limit=wait_s // _START_S + 1),
                callbacks=callbacks,
            ),
        )
        with alongside(lambda stop: progress.follow(stop, show)):
            trainer.fit()


def report(metrics: dict[str, Any], checkpoint: Location | None = None) -> None:
    """Every rank must call this. Ray Train's own upload would leave a checkpoint that is not whole in plain sight."""
    filesystem = ray.train.get_context().get_storage().storage_filesystem
    ray.train.report(
        metrics,
        checkpoint=Checkpoint(to_path(checkpoint).path, filesystem) if checkpoint else None,
        checkpoint_dir_name=checkpoint.name if checkpoint else None,
        checkpoint_upload_mode=CheckpointUploadMode.NO_UPLOAD,
    )


def resume_from(checkpoint: Location) -> Location:
    """Ray Train does not know a checkpoint of an earlier command, or of a worker that was lost before its report."""
    if not ((known := ray.train.get_checkpoint()) and Path(known.path).name == checkpoint.name):
        report({}, checkpoint)
    return checkpoint


def is_due(last_report: float) -> bool:
    """Whether to report progress. The first rank's clock decides for all."""
    due = [time.monotonic() > last_report + _REPORT_S]
    if torch.distributed.get_world_size() > 1:
        torch.distributed.broadcast_object_list(due)
    return due[0]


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


class Restarts(UserCallback):
    """The ranks that outlive a lost one fail in any way, so every error is retried but those that name their remedy.

    `FailureConfig` counts a whole job's failures. A `ControllerError` ends the job.
    """

    failures = 0

    def after_report(self, run_context: object, metrics: list[dict[str, Any]], checkpoint: Checkpoint | None) -> None:
        if checkpoint:
            self.failures = 0

    def after_exception(self, run_context: object, worker_exceptions: dict[int, Exception]) -> None:
        errors = worker_exceptions.values()
        self.failures += not any(map(compat.was_preempted, errors))
        if self.failures > RESTARTS or any(map(is_foreseen, errors)):
            raise ControllerError(WorkerGroupError("\n".join(map(str, errors)), worker_exceptions))


class _Progress(UserCallback):
    """Callbacks run in Ray Train's controller, which is another process on the driver's node."""

    def __init__(self, file: Path) -> None:
        self._file = file

    def after_report(self, run_context: object, metrics: list[dict[str, Any]], checkpoint: object) -> None:
        if PROGRESS in metrics[0]:
            with replacing(self._file) as partial:
                partial.write_text(json.dumps(metrics[0][PROGRESS]))

    def follow(self, stop: threading.Event, show: Callable[..., None]) -> None:
        ended = False
        while not ended:
            ended = stop.wait(0.5)
            if self._file.exists():
                show(*json.loads(self._file.read_text()))


class _Storage(FSSpecHandler):
    """Ray Train reads and deletes checkpoints in the run's folder, but its own notes are not kept there.

    They are not written atomically and hold for one version of Ray, so they could only keep a run from resuming.
    """

    def __init__(self, folder: UPath) -> None:
        super().__init__(folder.fs)
        self._folder, self._notes = folder, set[str]()

    def create_dir(self, path: str, recursive: bool) -> None:
        """A checkpoint makes its own."""

    def open_output_stream(self, path: str, metadata: object) -> pa.NativeFile:
        self._notes.add(path)
        return pa.BufferOutputStream()

    def get_file_info(self, paths: list[str]) -> list[FileInfo]:
        look = super().get_file_info
        return [FileInfo(path, FileType.File) if path in self._notes else look([path])[0] for path in paths]

    def delete_dir(self, path: str) -> None:
        """On a disk, `remove` would move it to where the next checkpoint is being written."""
        folder = self._folder / path.removeprefix(f"{self._folder.path}/")
        (shutil.rmtree if isinstance(folder, Path) else remove)(folder)
