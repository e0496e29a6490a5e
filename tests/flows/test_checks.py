"""What is refused before Ray or Prefect starts."""

import os
import re
import shutil
import sys
from pathlib import Path

import psutil
import pytest
import torch

from panopose.errors import PanoPoseError
from panopose_flows.plan import preset_of
from panopose_flows.request import Request
from panopose_flows.runtime.workers import Workers, choose_workers, gpus_to_use, local_gpus
from panopose_flows.stages.preprocess import build_store
from tests.flows.planning import plan_run, plan_study
from tests.flows.running import PANOPOSE, TINY, call, refusal, succeed


def test_help_imports_no_heavy_library():
    result = succeed(sys.executable, "-X", "importtime", PANOPOSE, "run", "--help")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "cyclopts" in imported
    assert not imported & {"torch", "ray", "prefect", "zarr", "numpy", "cv2"}
    assert "--overwrite" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "walk", "--ot", "run"], "Did you mean --out?"),
        (["track", "walk", "--out", "run", "--network-only"], "--model"),
        (["run", "walk", "--out", "run", "--set", "train.batchsize=2"], "Did you mean train.batch_size?"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(tmp_path, arguments, words):
    assert words in refusal(call(PANOPOSE, *arguments, cwd=tmp_path))
    assert not list(tmp_path.iterdir())


def test_a_refusal_waits_for_no_server_and_leaves_nothing_of_one(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-X", "importtime", PANOPOSE, "run", "missing", "--out", "run", *TINY]
    result = call(*command, cwd=tmp_path, env=os.environ | {"TMPDIR": str(scratch)})
    assert result.returncode == 1
    assert not {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()} & {"ray", "prefect"}
    assert not list(scratch.glob("panopose-*"))
    assert not [one for one in psutil.process_iter(["cwd"]) if str(scratch) in (one.info["cwd"] or "")]


def test_weights_that_cannot_be_downloaded_are_one_line(tmp_path, walk):
    offline = os.environ | {"HF_HUB_CACHE": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    result = call(
        PANOPOSE, "run", walk, "--out", tmp_path / "run", *TINY, "--set", "model.pretrained=true", env=offline
    )
    assert "fetch-weights" in refusal(result)
    assert not (tmp_path / "run").exists()
    other = ["--set", "model.pretrained=true", "--set", "model.depth_net=resnet34"]
    assert "timm/resnet34" in refusal(call(PANOPOSE, "fetch-weights", *TINY, *other, env=offline))


@pytest.mark.parametrize(
    ("count", "gpus", "expected"),
    [
        (None, 0, Workers(1, False)),
        (3, 0, Workers(3, False)),
        (None, 4, Workers(4, True)),
        (None, 16, Workers(8, True)),
    ],
)
def test_workers_follow_the_gpus(count, gpus, expected):
    assert choose_workers(count, gpus, batch_size=8) == expected


@pytest.mark.parametrize(
    ("count", "gpus", "words"), [(9, 0, "batch_size=9"), (0, 0, "1 or more"), (3, 2, "there are 2")]
)
def test_workers_that_could_not_train_are_refused(count, gpus, words):
    with pytest.raises(PanoPoseError, match=words):
        choose_workers(count, gpus, batch_size=8)


def test_a_gpu_that_is_counted_but_cannot_compute_is_not_relied_on(monkeypatch, capfd, request):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    local_gpus.cache_clear()
    request.addfinalizer(local_gpus.cache_clear)
    assert gpus_to_use() == 0
    assert re.search(r"No GPU is used, since one does not work \(\w*Error: ", capfd.readouterr().err)
    with pytest.raises(PanoPoseError, match="no GPU here that works"):
        gpus_to_use(gpu=True)


def test_cpu_passes_over_the_gpus(monkeypatch, walk, tmp_path):
    monkeypatch.setattr("panopose_flows.runtime.workers.count_gpus", lambda asked: 2)
    assert plan_run([walk], str(tmp_path), preset="tiny").workers == Workers(2, gpu=True)
    plan = plan_run([walk], str(tmp_path), cpu=True, overrides="model.pretrained=false")
    assert (plan.workers, plan.start.config.preset) == (Workers(1, gpu=False), "quick")
    assert plan_study("methods", [walk], str(tmp_path), "tiny", cpu=True).workers == Workers(1, gpu=False)
    with pytest.raises(PanoPoseError, match="contradict"):
        gpus_to_use(gpu=True, cpu=True)


def test_a_run_that_began_with_a_gpus_default_preset_keeps_it_without_one(tmp_path):
    (tmp_path / "config.json").write_text('{"format_version": 1, "command": "run", "preset": "paper"}')
    assert preset_of(Request([], str(tmp_path)), gpus=0) == "paper"
    assert preset_of(Request([], str(tmp_path), overwrite=True), gpus=0) == "quick"
    assert preset_of(Request([], str(tmp_path), "tiny"), gpus=0) == "tiny"


@pytest.mark.parametrize(("study", "kind"), [("ground", "pinhole"), ("components", "equirectangular")])
def test_a_studys_methods_choose_its_demo_footage(tmp_path, study, kind):
    assert plan_study(study, None, str(tmp_path), "tiny").trials[0].config.camera_model == kind


def test_fine_tuning_starts_from_the_earlier_weights_and_skips_rotation(tmp_path, walk):
    earlier = plan_run([walk], str(tmp_path), preset="tiny", overrides=["seed=5", "model.depth_channels=16"]).start
    earlier.save(tmp_path / "model.safetensors")
    start = plan_run([walk], str(tmp_path / "next"), preset="tiny", model=str(tmp_path)).start
    torch.testing.assert_close(start.method.state_dict(), earlier.method.state_dict(), rtol=0, atol=0)
    assert start.config.model.rotation_steps == 0
    with pytest.raises(PanoPoseError, match="cannot replace the model that it starts from"):
        plan_run([walk], str(tmp_path), preset="tiny", model=str(tmp_path), overwrite=True)


def test_a_runs_store_is_deleted_only_for_other_footage(ray_cluster, tmp_path, walk):
    source, out = Path(shutil.copytree(walk, tmp_path / "walk")), tmp_path / "run"

    def store_survives(source, **options):
        with plan_run([str(source)], str(out), preset="tiny", **options).folder.claim():
            return (out / "store").exists()

    plan = plan_run([str(source)], str(out), preset="tiny")
    with plan.folder.claim():
        build_store([str(source)], str(out / "store"), plan.start.config.data)
    assert store_survives(source, overrides=["seed=1"], overwrite=True)

    shutil.copyfile(source / "frames" / "000001.jpg", source / "frames" / "000000.jpg")
    with pytest.raises(PanoPoseError, match=r"inputs\.footage\.fingerprint changed"):
        store_survives(source, overrides=["seed=1"])
    shutil.copytree(out, tmp_path / "copy")
    assert not store_survives(source, overwrite=True)

    out = tmp_path / "copy"
    assert store_survives(out / "store", overwrite=True)
    with pytest.raises(PanoPoseError, match="had this as a source"):
        store_survives(walk, overwrite=True)
