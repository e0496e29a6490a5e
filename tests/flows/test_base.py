"""`train-base`, and the exact labels that it alone may train on."""

from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file

from panopose.errors import PanoPoseError
from panopose.inference.model import Model
from panopose_flows.request import Request
from panopose_flows.stages.base import build_base, plan_base
from panopose_flows.stages.fit import train_networks
from panopose_storage.files import to_path
from panopose_storage.places import FARTHEST, SKY_CONFIDENCE, VIEWS, exact_labels
from panopose_storage.store import Store, update
from panopose_storage.store.manifest import Manifest, Summary, write_attributes
from tests.flows.running import PANOPOSE, succeed


def test_labels_are_in_camera_heights_and_invent_nothing_at_edges():
    range_, is_sky, T_world_camera = np.full((256, 512), 3, np.float32), np.zeros((256, 512), bool), np.eye(4)
    is_sky[:100, 10:], range_[:100, 10:], range_[120:140, 101:], range_[240:] = True, 0, 900, 0
    T_world_camera[:3, 3] = 3, -1.5, 0
    view = SimpleNamespace(range=range_, is_sky=is_sky, T_world_camera=T_world_camera, height=1.5)
    [label] = exact_labels([view], 7)
    assert (label["part"], label["in_heights"], label["T_world_camera"][:3, 3].tolist()) == (7, True, [2, -1, 0])
    assert np.unique(label["range"]).tolist() == [0, 2, FARTHEST]
    assert np.array_equal(label["range"] > 0, label["confidence"] > 0)
    assert label["confidence"][[46, 47, 49, 50, 65, 120], 100].tolist() == [SKY_CONFIDENCE, 0, 0, 255, 255, 0]
    assert label["confidence"][10, [252, 253, 255, 0]].tolist() == [SKY_CONFIDENCE, 0, 0, 255]


@pytest.mark.parametrize("setting", ["data.mask=mine.png", "model.croco=mine.pth", "model.photometric_steps=5"])
def test_no_setting_lets_anything_else_in(tmp_path, setting):
    with pytest.raises(PanoPoseError, match="rendered pairs alone"):
        plan_base(Request([], str(tmp_path), overrides=[setting]), 2)


def test_a_store_of_footage_is_neither_trained_on_nor_replaced(tmp_path):
    names = dict.fromkeys(["group", "name", "location", "camera_model", "pixels", "content"], "walk")
    walk = Summary(**names, camera_parameters={}, length=9, cuts=[], mask="none", has_poses=True)
    write_attributes(update.open_or_create(to_path(tmp_path / "store")).path, Manifest(sequences=[walk]))
    with pytest.raises(PanoPoseError, match="it holds footage"):
        plan_base(Request([], str(tmp_path), overwrite=True), 2)


@pytest.mark.slow
def test_the_command_makes_a_small_model_and_renders_once(tmp_path):
    def kept():
        files = (file for name in ("places", "features", "fitted") for file in (tmp_path / name).rglob("*.np?"))
        return {file: file.stat().st_mtime_ns for file in files}

    def until_training(stage):
        if stage is train_networks:
            raise KeyboardInterrupt
        return stage

    sizes = ["model.fitted_steps=2", "train.batch_size=1", "train.validation_windows=1"]
    succeed(PANOPOSE, "train-base", "--out", tmp_path, "--places", 2, *(f"--set={one}" for one in sizes))
    model = Model.load(file := tmp_path / "base.safetensors")
    assert {weights.dtype for weights in load_file(file).values()} == {np.dtype(np.float16)}
    assert model.config.model.fitted_steps == 2 and "/" not in model.config.model_dump_json()
    [sequence] = Store.open(tmp_path / "store").sequences
    assert (sequence.summary.cuts, sequence.true_poses(), sequence.true_range(0, 512)) == ([VIEWS], None, None)
    assert (model.depth(sequence.stored_image(0)) > 0).all()

    assert len(before := kept()) == 2 * (1 + VIEWS + 1)
    plan, places = plan_base(Request([], str(tmp_path), overrides=["train.learning_rate=1e-4"], overwrite=True), 2)
    with plan.folder.claim(), pytest.raises(KeyboardInterrupt):
        build_base(plan, places, until_training)
    assert kept() == before and not file.exists()
