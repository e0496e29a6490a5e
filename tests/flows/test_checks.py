"""What is refused before Ray or Prefect starts."""

import os
import shutil
import sys
from pathlib import Path

import pytest
import torch

from panopose.errors import PanoPoseError
from panopose_flows.plan import plan_run
from panopose_flows.runtime.workers import Workers, choose_workers
from panopose_flows.stages.preprocess import build_store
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
    assert choose_workers(count, False, gpus, batch_size=8) == expected


@pytest.mark.parametrize(
    ("count", "gpu", "gpus", "words"),
    [(9, False, 0, "batch_size=9"), (0, False, 0, "1 or more"), (1, True, 0, "no GPU"), (3, True, 2, "there are 2")],
)
def test_workers_that_could_not_train_are_refused(count, gpu, gpus, words):
    with pytest.raises(PanoPoseError, match=words):
        choose_workers(count, gpu, gpus, batch_size=8)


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
