import os
import pickle
import shutil
from functools import partial
from pathlib import Path

import pytest
import ray.train
import torch
from pyarrow.fs import FileType, PyFileSystem
from safetensors.torch import load_file, save_file
from torch.distributed import barrier

from panopose.config import build_method, resolve_config
from panopose.errors import PanoPoseError
from panopose.inference.model import Model
from panopose.networks.layers import SharedBatchNorm
from panopose.settings import DataSettings
from panopose.training.loop import Trainer
from panopose_flows.runtime.failures import plain_failures
from panopose_flows.runtime.ray_train import Restarts, _Storage, on_workers, report, resume_from
from panopose_flows.runtime.workers import Workers, choose_workers, count_gpus
from panopose_flows.stages.fit import Job, rank_training, train_worker
from panopose_flows.stages.preprocess import build_store
from panopose_storage.runs.checkpoints import Checkpoints
from panopose_storage.store.training.stream import read_windows
from tests.flows.running import names

ONE_STEP = ["model.rotation_steps=0", "model.photometric_steps=1", "model.fitted_steps=0", "train.batch_size=3"]
BOTH_STAGES = ["model.rotation_steps=1", "model.photometric_steps=2", "model.fitted_steps=0"]
NORM_BATCH = torch.rand(3, 2, 4, 4, generator=torch.Generator().manual_seed(0))


def prepared(store, folder, overrides):
    job, config = Job(store, folder), resolve_config(None, "tiny", overrides)
    job.start.parent.mkdir(parents=True)
    Model(build_method(config), config).save(job.start)
    return job


@pytest.fixture(scope="module")
def store(ray_cluster, walk, tmp_path_factory):
    return build_store([walk], str(tmp_path_factory.mktemp("store")), DataSettings(width=128))


@pytest.fixture(scope="module")
def two_workers(store, tmp_path_factory):
    """One Ray Train job, since each takes long to start: it loses a worker, trains twice, and fails on one rank."""
    folder = tmp_path_factory.mktemp("two-workers")
    one_step, both_stages = prepared(store, folder / "one", ONE_STEP), prepared(store, folder / "both", BOTH_STAGES)

    shown = []

    def work():
        rank = ray.train.get_context().get_world_rank()
        if rank == 1 and not (lost := folder / "lost").exists():
            lost.touch()
            os._exit(1)
        train_worker(one_step)
        if rank == 0:
            shutil.copytree(one_step.checkpoints.latest(), folder / "first-step")
        trainer, updates = rank_training(both_stages)
        list(updates)
        Model(trainer.method, trainer.config).save(folder / f"rank-{rank}.safetensors")
        norm, batch = SharedBatchNorm(2), NORM_BATCH[[slice(0, 1), slice(1, 3)][rank]].clone().requires_grad_()
        (output := norm(batch)).pow(3).sum().backward()
        save_file({"output": output, "gradient": batch.grad, "variance": norm.running_var}, folder / f"norm-{rank}")
        ray.train.get_all_reported_checkpoints()  # waits until the controller has heard of all
        barrier()
        if rank == 1:
            train_worker(Job(both_stages.store, folder / "missing"))

    with pytest.raises(PanoPoseError) as failure, plain_failures(folder):
        on_workers(work, Workers(2, gpu=False), folder, lambda *now: shown.append(now))
    assert shown[-1][:2] == (3, 3)
    assert shown[-1][2].startswith("photometric, loss ")
    return folder, one_step, both_stages, str(failure.value)


def test_two_workers_end_with_equal_weights(two_workers):
    folder, _, job, _ = two_workers
    first, second, start = map(load_file, [folder / "rank-0.safetensors", folder / "rank-1.safetensors", job.start])
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert sum(not torch.equal(first[name], start[name]) for name in first) > len(first) / 3


def test_two_workers_take_the_same_first_step_as_one(two_workers, store, tmp_path):
    folder, job, _, _ = two_workers
    start = Model.load(job.start)
    read = partial(read_windows, store, "train", seed=start.config.seed, batch_size=start.config.train.batch_size)

    def windows(stage, steps=range(1)):
        return read(stage.windows, stage=stage.name, steps=steps)

    alone = Trainer(start.method, start.config, "cpu")
    list(alone.run(windows, windows))
    alone.save(tmp_path)

    def flat(place, file, ending=""):
        tensors = sorted(load_file(place / file).items())
        return torch.cat([tensor.flatten().double() for name, tensor in tensors if name.endswith(ending)])

    # After one step, Adam's first moment is the gradient. The weights include the normalisation layers' statistics.
    one, two = (flat(place, "optimiser.safetensors", "exp_avg") for place in (tmp_path, folder / "first-step"))
    assert (one - two).norm() < 1e-3 * one.norm()
    before = flat(job.start.parent, job.start.name)
    one, two = (flat(place, "latest.safetensors") - before for place in (tmp_path, folder / "first-step"))
    assert (one - two).norm() < 0.02 * one.norm()


def test_batch_norm_over_two_workers_is_that_of_the_whole_batch(two_workers):
    parts = [load_file(two_workers[0] / f"norm-{rank}") for rank in (0, 1)]
    norm, batch = torch.nn.BatchNorm2d(2), NORM_BATCH.clone().requires_grad_()
    (output := norm(batch)).pow(3).sum().backward()
    for name, whole in {"output": output, "gradient": batch.grad}.items():
        torch.testing.assert_close(torch.cat([part[name] for part in parts]), whole, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(parts[1]["variance"], norm.running_var)


def test_a_workers_error_reaches_the_driver_as_its_one_line(two_workers):
    folder, _, _, message = two_workers
    assert message.startswith(f"{folder}/missing/checkpoints/start.safetensors: no PanoPose model")
    assert "\n" not in message


def test_a_tasks_full_disk_is_one_line(ray_cluster):
    @ray.remote
    def write():
        with open("/dev/full", "w") as file:  # noqa: PTH123
            file.write("frames")

    with pytest.raises(PanoPoseError, match=r"^out: the disk is full\.[^\n]*$"), plain_failures("out"):
        ray.get(write.remote())


def test_a_bug_keeps_its_traceback():
    with pytest.raises(ZeroDivisionError), plain_failures("out"):
        raise ZeroDivisionError


def test_a_job_for_gpus_waits_for_them_and_never_takes_the_cpu(ray_cluster, monkeypatch, tmp_path):
    monkeypatch.setenv("RAY_ADDRESS", ray.get_runtime_context().gcs_address)
    monkeypatch.setenv("PANOPOSE_GPU_WAIT_S", "2")
    assert (count_gpus(), count_gpus(asked=2)) == (0, 2)
    monkeypatch.setenv("PANOPOSE_GPUS", "16")
    workers = choose_workers(None, count_gpus(), batch_size=8)
    assert workers == Workers(8, gpu=True)
    with pytest.raises(PanoPoseError, match="No GPU came free within 2 s"), plain_failures(tmp_path):
        on_workers(lambda: (tmp_path / "trained").touch(), workers, tmp_path, print)
    assert not (tmp_path / "trained").exists()


def test_a_job_restarts_for_as_long_as_it_gets_further():
    restarts, lost = Restarts(), {0: ConnectionError()}
    for losses in (2, 3, 3):
        restarts.after_report(None, [{}], "a checkpoint")
        for _ in range(losses):
            restarts.after_exception(None, lost)
            restarts.after_report(None, [{}], None)
    with pytest.raises(ray.train.ControllerError):
        restarts.after_exception(None, lost)
    with pytest.raises(ray.train.ControllerError):
        Restarts().after_exception(None, {0: PanoPoseError(), 1: ConnectionError()})


def test_ray_train_keeps_the_newest_checkpoint_and_restarts_from_it(ray_cluster, tmp_path):
    """It is told of one that an earlier command left. A worker then fails after a checkpoint, and once for good."""
    checkpoints = Checkpoints(tmp_path / "run [1]" / "checkpoints")
    attempts = tmp_path / "attempts"

    def write(step):
        with checkpoints.writing(step) as folder:
            (folder / "state").write_text(str(step))

    def work():
        known = ray.train.get_checkpoint()
        step = int(resume_from(checkpoints.latest()).name.removeprefix("step-"))
        with attempts.open("a") as log:
            print(step, known and (Path(known.to_directory(tmp_path / "known")) / "state").read_text(), file=log)
        if known:
            raise PanoPoseError("This has a remedy.")
        write(2)
        report({}, checkpoints.at(2))
        ray.train.get_all_reported_checkpoints()
        raise ZeroDivisionError

    write(1)
    with pytest.raises(PanoPoseError, match=r"^This has a remedy\.$"), plain_failures("out"):
        on_workers(work, Workers(1, gpu=False), checkpoints.path, print)
    assert attempts.read_text().splitlines() == ["1 None", "2 2"]
    assert names(checkpoints.path) == {"step-00000002"}


def test_on_s3_ray_train_deletes_checkpoints_and_leaves_no_notes(bucket):
    checkpoints = Checkpoints(bucket / "run [1]")
    for step in (1, 2):
        with checkpoints.writing(step) as folder:
            (folder / "state").touch()
    storage = PyFileSystem(_Storage(checkpoints.path))
    storage.open_output_stream(note := f"{checkpoints.path.path}/note").close()
    storage = pickle.loads(pickle.dumps(storage))
    kinds = [one.type for one in storage.get_file_info([note, checkpoints.at(1).path])]
    assert kinds == [FileType.File, FileType.Directory]
    storage.delete_dir(checkpoints.at(1).path)
    assert bucket.fs.find(bucket.path) == [(checkpoints.at(2) / name).path for name in ("state", "whole")]
