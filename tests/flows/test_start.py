"""What a run starts from, the settings that follow, and the time that it expects. Nothing is trained here."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch

import panopose
from panopose.config import build_method, changed_networks, resolve_config
from panopose.errors import PanoPoseError
from panopose.inference.model import BASE_FILE, Model
from panopose.methods.panopose import PanoPose
from panopose.networks.dinov2 import Backbone
from panopose_flows.runtime.models import load_model
from panopose_flows.runtime.terminal import Pace, in_words
from panopose_flows.runtime.workers import Workers
from panopose_flows.stages.forecast import step_seconds
from tests.flows.planning import plan_run, plan_study
from tests.flows.running import PANOPOSE, call, refusal


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    monkeypatch.setattr(Backbone, "load", lambda self: None)
    monkeypatch.setattr(PanoPose, "load_pretrained", lambda self: None)


@pytest.fixture
def planned(walk, tmp_path):
    """The walk is known to be a sphere, and checking that would take most of the time."""
    out, known = str(tmp_path / "run"), {"projection": "equirectangular"}
    return lambda *overrides, **options: plan_run([walk], out, overrides=list(overrides), **known, **options)


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr("panopose_flows.runtime.workers.count_gpus", lambda asked: 1)


def tiny_run(folder):
    folder.mkdir()
    (model := Model(build_method(config := resolve_config(None, "tiny", [])), config)).save(
        folder / "model.safetensors"
    )
    return model


def test_the_base_model_is_small_and_has_the_networks_of_its_presets():
    base = panopose.load()
    assert BASE_FILE.stat().st_size < 10**7
    assert {one.dtype for one in base.method.parameters()} == {torch.float32}
    for preset in PanoPose.adaptive_presets:
        assert changed_networks(base.config, resolve_config(None, preset, [])) == []


def test_a_run_named_base_is_still_found_by_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shipped = panopose.load().digest()
    assert panopose.load("base").digest() == load_model("base").digest() == shipped
    own = tiny_run(tmp_path / "base").digest()
    assert panopose.load("base").digest() == load_model("base").digest() == own
    assert panopose.load().digest() == shipped


@pytest.mark.parametrize(
    ("overrides", "options"),
    [([], {}), (["model.width=256", "model.head=solver"], {}), ([], {"model": "base", "preset": "tiny"})],
)
def test_a_run_starts_from_the_base_model_and_says_so(planned, capfd, overrides, options):
    plan, base = planned(*overrides, cpu=True, **options), panopose.load()
    torch.testing.assert_close(plan.start.method.state_dict(), base.method.state_dict(), rtol=0, atol=0)
    assert (plan.from_base, plan.start.config.model.rotation_steps) == (True, 0)
    with plan.folder.claim():
        plan.begin()
    assert capfd.readouterr().err == "Starting from the base model.\n"
    saved = json.loads((plan.folder.path / "config.json").read_text())
    assert (saved["inputs"]["model"], saved["train"]) == (base.digest(), plan.start.config.train.model_dump())


@pytest.mark.parametrize(
    ("setting", "networks"),
    [
        ("head=regression", ("dinov2", "dinov2")),
        ("fusion=false", ("dinov2", "dinov2")),
        ("depth_channels=8", ("dinov2", "dinov2")),
        ("depth_net=resnet18", ("resnet18", "dinov2")),
        ("frozen_layers=1", ("resnet18", "dinov2")),
        ("depth_net=croco", ("croco", "croco")),
        ("encoder.depth=2", ("dinov2", "croco")),
        ("croco=croco.pth", ("dinov2", "croco")),
        ("pretrained=false", ("resnet18", "croco")),
    ],
)
def test_a_setting_that_changes_the_networks_starts_from_nothing(planned, setting, networks):
    plan = planned(f"model.{setting}", cpu=True)
    model, train = plan.start.config.model, plan.start.config.train
    assert (model.depth_net, model.pose_backbone) == networks
    assert (plan.from_base, train.anchoring) == (False, 0)
    assert "without the base model, since" in plan.news
    assert min(model.rotation_steps, model.photometric_steps, model.fitted_steps) >= 20


def test_a_gpu_takes_standard_from_the_base_model(planned, gpu):
    plan = planned()
    assert (plan.start.config.preset, plan.from_base) == ("standard", True)


def test_tiny_and_studies_never_start_from_the_base_model(planned, walk, tmp_path):
    assert not planned(preset="tiny").from_base
    for trial in plan_study("components", [walk], str(tmp_path), cpu=True).trials:
        assert (trial.config.train.anchoring, trial.steps) == (0, 420)


def test_singles_or_a_setting_bring_the_rotation_stage_back(planned, walk, tmp_path):
    singles = str(shutil.copytree(Path(walk) / "frames", tmp_path / "singles"))
    for plan in (planned(singles=singles, cpu=True), planned("model.rotation_steps=20", cpu=True)):
        assert (plan.from_base, plan.start.config.model.rotation_steps) == (True, 20)


def test_singles_are_used_from_any_model(planned, walk, tmp_path):
    singles = str(shutil.copytree(Path(walk) / "frames", tmp_path / "singles"))
    tiny_run(tmp_path / "older")
    assert planned(singles=singles, model=str(tmp_path / "older"), cpu=True).start.config.model.rotation_steps == 20


def test_without_fitted_labels_their_steps_are_photometric(planned):
    whole, without = (planned(*settings, cpu=True).start.config.model for settings in ([], ["model.fitted_steps=0"]))
    assert (without.photometric_steps, without.fitted_steps) == (whole.fitted_steps, 0)


def test_an_older_model_goes_on_with_its_own_networks(planned, tmp_path, gpu):
    older = tiny_run(tmp_path / "older")
    for preset in ("quick", "standard"):
        plan = planned(model=str(tmp_path / "older"), preset=preset)
        assert (changed_networks(older.config, plan.start.config), plan.start.camera) == ([], older.camera)
        assert (plan.from_base, plan.start.method.backbone) == (False, None)


@pytest.mark.parametrize("preset", PanoPose.adaptive_presets)
def test_less_footage_takes_fewer_steps_and_more_anchoring(preset):
    settings = resolve_config(None, preset, []).model
    few, many = (settings.budget(preset, frames, is_trained=True) for frames in (11, 18_000))
    assert few["model.fitted_steps"] < 75 < 150 < many["model.fitted_steps"]
    assert few["train.anchoring"] > many["train.anchoring"] > 0


def test_the_users_settings_win_over_the_footages(planned):
    config = planned("model.fitted_steps=999", "train.anchoring=0", cpu=True).start.config
    assert (config.model.fitted_steps, config.train.anchoring) == (999, 0)


def test_crocos_checkpoint_fits_the_gpus_default_and_gets_a_low_rate():
    paper, standard = (resolve_config(None, one, ["model.croco=croco.pth"]) for one in ("paper", "standard"))
    assert (standard.model.encoder, standard.model.decoder) == (paper.model.encoder, paper.model.decoder)
    assert standard.model.budget("standard", 1000, False)["train.learning_rate"] == paper.train.learning_rate


@pytest.mark.slow
def test_a_gpus_default_is_standard_where_all_methods_have_it(planned, walk, tmp_path, gpu):
    assert planned("model.channels=4", method="sfmlearner").start.config.preset == "paper"
    for study, preset in [("components", "standard"), ("methods", "paper")]:
        assert plan_study(study, [walk], str(tmp_path)).folder.record["preset"] == preset
    with pytest.raises(PanoPoseError, match=r"not a preset of sfmlearner\. Choose from tiny, quick, paper"):
        planned(method="sfmlearner", preset="standard")


@pytest.mark.slow
def test_offline_a_default_run_names_both_remedies_before_any_work(tmp_path):
    offline = os.environ | {"HF_HUB_CACHE": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    message = refusal(call(PANOPOSE, "demo", "--out", tmp_path / "run", env=offline))
    assert "panopose fetch-weights" in message
    assert "--set model.pretrained=false" in message
    assert not (tmp_path / "run").exists()


def test_the_guessed_time_tells_minutes_from_days():
    def guess(preset, workers):
        with torch.device("meta"):
            method = build_method(config := resolve_config("panopose-paper", preset, []))
        return in_words(sum(one.steps for one in method.stages()) * step_seconds(method, config, workers, cores=2))

    assert guess("quick", Workers(1, gpu=False)).endswith("minutes")
    assert guess("paper", Workers(1, gpu=True)).endswith("hours")
    assert guess("paper", Workers(1, gpu=False)).endswith("days")


def test_the_pace_is_told_once_and_again_only_if_it_changes_much(capfd):
    now = 100.0
    pace = Pace(lambda *progress: None, lambda: now)
    for done in range(1, 1001):
        now += 60 if done == 1 else 1 if done <= 400 else 3
        pace(done, 1000)
        pace(done, 1000)
    first, *later = capfd.readouterr().err.splitlines()
    assert first == "At this pace, training takes another 16 minutes."
    assert 1 <= len(later) <= 2
