"""The examples of docs/extending.md."""

import math
import re
import shutil
from pathlib import Path

import numpy as np
import torch

from panopose.config import build_method
from panopose.methods import METHODS
from panopose.training.batch import Batch
from panopose.training.windows import Windows
from panopose_flows.studies.study import read_study
from panopose_flows.studies.trials import make_trials
from panopose_storage import sources

METHOD, STUDY, SOURCE = re.findall(
    r"```\w+\n(.*?)```", (Path(__file__).parents[2] / "docs/extending.md").read_text(), re.S
)


def test_the_method_trains_in_the_study(tmp_path, monkeypatch):
    (tmp_path / "my_method.py").write_text(METHOD)
    (tmp_path / "study.yaml").write_text(STUDY)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(METHODS, "mine", "my_method:Mine")
    trials = make_trials(read_study(str(tmp_path / "study.yaml"))[1], "tiny", [], "equirectangular")
    assert [trial.config.method for trial in trials] == ["mine"] * 4 + ["monodepth2"] * 4
    [stage] = build_method(trials[0].config).stages()
    images = np.random.default_rng(0).integers(256, size=(1, 3, 32, 64, 3), dtype=np.uint8)
    windows = Windows(images, np.ones(images.shape[:-1], bool), np.zeros(1, np.int64))
    [loss] = stage.losses(Batch.from_windows(windows, torch.device("cpu"))).values()
    assert loss.requires_grad and 0 < loss.item() < math.inf


def test_the_source_is_recognised(walk, tmp_path, monkeypatch):
    exec(SOURCE, reader := {})
    monkeypatch.setitem(sources.KINDS, "mine", sources.Kind(reader["is_mine"], reader["open_mine"], owns=("*",)))
    shutil.copytree(Path(walk) / "frames", tmp_path / "site" / "pano")
    (tmp_path / "site" / "rig.json").write_text("{}")
    sequence = sources.open_sequence(tmp_path)
    assert (sequence.name, sequence.length) == ("site", 16)
