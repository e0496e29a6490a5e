"""Runs and studies that f5fac54 began keep its presets. The JSON file has its configs and its trials' names."""

import json
from pathlib import Path

import pytest

from panopose.config import resolve_config, unsaved_settings
from panopose.errors import PanoPoseError
from panopose.methods.panopose import PanoPose
from panopose_flows.plan import PUBLISHED
from panopose_flows.studies.study import read_study
from panopose_flows.studies.trials import make_trials
from panopose_storage.rendered import write_demo_footage
from panopose_storage.runs.folder import with_defaults
from panopose_storage.store.intake import take_in
from tests.flows.planning import plan_run, plan_study

RELEASED = json.loads(Path(__file__).with_name("f5fac54-settings.json").read_text())


@pytest.fixture(scope="module")
def walk(tmp_path_factory):
    return str(write_demo_footage(tmp_path_factory.mktemp("walk"), "tiny"))


def begin(folder, walk, command, settings, **inputs):
    inputs["footage"] = take_in([walk]).record()
    record = {"format_version": 1, "command": command, **settings, "inputs": inputs}
    (folder / "config.json").write_text(json.dumps(record))


@pytest.mark.parametrize("saved", RELEASED["configs"], ids=lambda saved: f"{saved['method']} {saved['preset']}")
def test_its_presets_are_known_whole(saved):
    config = resolve_config(saved["method"], saved["preset"], ["train.accumulation=1"], as_released=True)
    assert config.model_dump(mode="json") == with_defaults(saved, unsaved_settings(config))


@pytest.mark.slow
@pytest.mark.parametrize("case", RELEASED["trials"])
def test_its_trials_keep_their_names(case):
    study, preset = case.split()
    kind, names = "pinhole" if study == "ground" else "equirectangular", RELEASED["trials"][case]
    trials = make_trials(read_study(study)[1], preset, [], kind, as_released=preset != "tiny")
    assert [one.name for one in trials][: len(names)] == names


def test_the_same_command_takes_up_its_run_and_another_is_refused(tmp_path, walk, monkeypatch):
    monkeypatch.setattr(PanoPose, "load_pretrained", lambda self: None)
    begin(tmp_path, walk, "run", RELEASED["configs"][0] | {"seed": 3}, model=None)
    (tmp_path / "checkpoints/step-00000080").mkdir(parents=True)
    before = (tmp_path / "config.json").read_text()

    def begun(*overrides):
        with (plan := plan_run([walk], str(tmp_path), overrides=list(overrides))).folder.claim():
            return plan, plan.begin()

    plan, outcome = begun("seed=3")
    assert (outcome, plan.from_base, plan.start.config.model.depth_net) == (None, False, "resnet18")
    assert (tmp_path / "config.json").read_text() == before
    for overrides, words in [([], "seed was 3 and is now 0"), (["seed=3", "model.fitted_steps=9"], "240 and is now 9")]:
        with pytest.raises(PanoPoseError, match=words):
            begun(*overrides)
    for name in PUBLISHED:
        (tmp_path / name).write_text('{"verdict": "Done.", "collapsed": false}')
    assert begun("seed=3")[1].verdict == "Done."


def test_its_study_keeps_its_rows_and_the_gpus_default_of_then(tmp_path, walk, monkeypatch):
    monkeypatch.setattr("panopose_flows.runtime.workers.count_gpus", lambda asked: 1)
    settings = {"study": "depth-backbones", "preset": "paper", "overrides": [], "data": RELEASED["configs"][1]["data"]}
    begin(tmp_path, walk, "ablate", settings)
    (tmp_path / "report.html").touch()
    with (plan := plan_study("depth-backbones", [walk], str(tmp_path))).folder.claim():
        assert [one.name for one in plan.trials] == RELEASED["trials"]["depth-backbones paper"]
    anew = plan_study("depth-backbones", [walk], str(tmp_path), overwrite=True)
    assert (anew.trials[-1].label, anew.trials[-1].config.preset) == ("dinov2", "standard")
