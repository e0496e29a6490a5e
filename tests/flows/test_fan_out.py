import os
import pickle
import sys
from functools import partial

import pytest
import ray
import torch
from ray import tune
from safetensors.torch import save_file
from torchvision.models.optical_flow import raft_small

import panopose
from panopose.config import build_method, resolve_config
from panopose.errors import PanoPoseError
from panopose.frames.picture import Picture
from panopose.geometry.pose import invert
from panopose.methods import METHODS
from panopose_flows.runtime.failures import plain_failures
from panopose_flows.stages.fan_out import FRAMES_PER_ACTOR, Piece, fan_out
from tests.drives import CAMERA, HEIGHT, plain_drive
from tests.flows.running import succeed


def results(works, frames=FRAMES_PER_ACTOR, methods=()):
    return dict(fan_out("Passes", [Piece(frames, work) for work in works], methods, gpus=0))


def test_little_work_stays_in_this_process():
    assert results([os.getpid] * 3, frames=10) == dict.fromkeys(range(3), os.getpid())


def test_work_goes_on_with_the_actors_that_find_room(ray_cluster):
    others = ray.util.placement_group([{"CPU": ray.cluster_resources()["CPU"] - 1, "memory": 2**20}])
    ray.get(others.ready())
    try:
        [process] = set(results([os.getpid] * 4).values())
    finally:
        ray.util.remove_placement_group(others)
    assert process != os.getpid()


def test_work_for_a_gpu_that_never_comes_goes_on_with_the_cpu(ray_cluster, monkeypatch, capfd):
    if ray.cluster_resources().get("GPU"):
        pytest.skip("a GPU is free")
    monkeypatch.setenv("PANOPOSE_GPU_WAIT_S", "1")
    method = build_method(resolve_config("sfmlearner", "tiny", []))
    assert dict(fan_out("Passes", [Piece(1, ray.get_gpu_ids)], [method], gpus=1)) == {0: []}
    assert "No GPU came free within 1 s" in capfd.readouterr().err


@pytest.mark.slow
def test_actors_share_a_gpu_that_ray_has():
    script = """
import ray
from panopose.config import build_method, resolve_config
from panopose_flows.stages.fan_out import Piece, fan_out
method = build_method(resolve_config("sfmlearner", "tiny", []))
print("found", list(fan_out("Passes", [Piece(1, lambda: len(ray.get_gpu_ids()))], [method], gpus=1)))
"""
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    result = succeed(sys.executable, "-c", script, env=environment | {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}'})
    assert "found [(0, 1)]" in result.stdout


def test_a_mistake_that_an_actor_finds_is_one_line(ray_cluster, tmp_path):
    with pytest.raises(PanoPoseError, match=r"^\S+: no PanoPose model is there[^\n]*$"), plain_failures(tmp_path):
        results([partial(panopose.load, tmp_path)] * 2)


@pytest.mark.parametrize("name", METHODS)
def test_every_method_can_be_sent_to_an_actor(name):
    method = build_method(resolve_config(name, "tiny", [])).eval()
    images = torch.rand(1, 2, 3, method.camera.height, method.camera.width)
    assert torch.equal(pickle.loads(pickle.dumps(method)).predict_pose(images), method.predict_pose(images))


def test_a_method_brings_the_users_files_along(tmp_path):
    save_file(
        {key: value.clone() for key, value in raft_small().state_dict().items()}, file := tmp_path / "a.safetensors"
    )
    method = build_method(resolve_config("ground", "tiny", [f"model.raft={file}"]))
    method.load_files()
    sent = pickle.dumps(method)
    file.unlink()
    pictures, variant = map(Picture, plain_drive()[0][:2]), method.variants["hem-train-test"]
    [found] = pickle.loads(sent).odometry(pictures, CAMERA, HEIGHT, [variant])
    assert invert(found.T_world_camera[0]) @ found.T_world_camera[1] == pytest.approx(found.steps[0], abs=1e-6)


@pytest.mark.slow
def test_trials_that_hold_part_of_a_core_share_the_rest(ray_cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("TUNE_DISABLE_SIGINT_HANDLER", "1")  # Tune would leave it behind for later tests

    def trial(_):
        pieces = [Piece(FRAMES_PER_ACTOR, os.getpid)] * 2
        tune.report({"elsewhere": sum(process != os.getpid() for _, process in fan_out("Passes", pieces, [], 0))})

    found = tune.Tuner(
        tune.with_resources(trial, {"cpu": 0.5}),
        tune_config=tune.TuneConfig(num_samples=2),
        run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0),
    ).fit()
    assert [one.metrics["elsewhere"] for one in found] == [2, 2]
