"""Studies on the real Ray Tune."""

import os
import signal
import subprocess
import time

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image
from ray import tune

from panopose.render import hall
from panopose.render import walk as route
from panopose_flows.stages.preprocess import build_store
from panopose_flows.studies.search import run_trials
from tests.flows.planning import plan_study
from tests.flows.running import PANOPOSE, TINY, call, succeed
from tests.walks import film

LABEL = r"=1+1 <b>&_%"
STUDY = f"""
set: {{model.photometric_steps: 8, model.rotation_steps: 0, model.fitted_steps: 0}}
variants:
  "{LABEL}": {{method: monodepth2}}
  broken: {{model.croco: /no/such/checkpoint.pth}}
  five-point: {{method: five-point}}
  ours:
"""


def test_a_cross_dataset_trial_never_trains_on_what_it_is_tested_on(ray_cluster, walk, tmp_path):
    (other := tmp_path / "other").mkdir()
    for index, image in enumerate(film(route(hall(3), 8), hall(3))):
        Image.fromarray(image).save(other / f"{index}.png")
    sources = [walk, str(other)]
    plan = plan_study("cross-dataset", sources, str(tmp_path / "out"), "tiny")
    store = build_store(sources, str(tmp_path / "store"), plan.data)
    assert {trial.source for trial in plan.trials} == set(sources)
    for trial in plan.trials:
        footage = plan.footage_of(trial, store)
        assert {span.sequence.location for span in footage.spans("train") + footage.spans("validation")} == {
            trial.source
        }
        seen = footage.spans("train") + footage.spans("validation")
        assert sum(span.stop - span.start for span in seen) == seen[0].sequence.length
        [tested] = footage.spans("test")
        assert tested.sequence.location != trial.source
        assert (tested.start, tested.stop) == (0, tested.sequence.length)


def test_tune_searches_the_settings_and_a_failed_trial_is_its_error(ray_cluster, walk, tmp_path, monkeypatch):
    (study := tmp_path / "mine.yaml").write_text(
        "variants: {broken: {model.croco: /no/such/checkpoint.pth}, five-point: {method: five-point}}"
    )
    plan, states = plan_study(str(study), [walk], str(tmp_path / "out"), "tiny"), []
    store = build_store([walk], str(tmp_path / "store"), plan.data)

    def note_states(self, trials, **info):
        states.append({(one.config["method"], one.config["model.croco"]): one.status for one in trials})

    monkeypatch.setattr(tune.Callback, "on_experiment_end", note_states)
    for _ in range(2):
        [(name, error)] = run_trials(plan, store).items()
        assert (name, error.partition(":")[0]) == (plan.trials[0].name, "/no/such/checkpoint.pth")
    failed = {("panopose", "/no/such/checkpoint.pth"): "ERROR"}
    assert states == [failed | {("five-point", None): "TERMINATED"}, failed]


@pytest.mark.slow
def test_a_killed_study_does_only_what_is_missing_and_is_reported(walk, tmp_path):
    (study := tmp_path / "mine.yaml").write_text(STUDY)
    out = tmp_path / "out"
    command = [PANOPOSE, "ablate", study, walk, "--out", out, *TINY]
    with subprocess.Popen(command, start_new_session=True) as first:
        while not (finished := list(out.glob("trials/*/report.html"))):
            assert first.poll() is None
            time.sleep(0.1)
        os.killpg(first.pid, signal.SIGKILL)
    written = finished[0].stat().st_mtime_ns

    result = call(*command)
    assert (result.returncode, finished[0].stat().st_mtime_ns) == (1, written)
    assert "Resuming" in result.stderr
    rows = {row["label"]: row for row in pq.read_table(out / "results.parquet").to_pylist()}
    assert rows["broken"]["status"] == "failed"
    assert "/no/such/checkpoint.pth" in rows["broken"]["error"]
    assert [rows[label]["status"] for label in (LABEL, "five-point", "ours")] == ["finished"] * 3
    assert np.isfinite([rows[label]["rre_median_deg"] for label in (LABEL, "ours")]).all()
    assert len({rows[label]["test_fingerprint"] for label in (LABEL, "five-point", "ours")}) == 1
    assert "<b>" not in (out / "report.html").read_text()

    succeed(PANOPOSE, "report", out, "--out", tmp_path / "report")
    assert pq.read_table(tmp_path / "report" / "results.parquet").num_rows == 4


@pytest.mark.slow
def test_asha_stops_a_trial_that_falls_behind(walk, tmp_path):
    (study := tmp_path / "mine.yaml").write_text(
        "set: {model.rotation_steps: 0, model.fitted_steps: 0, model.photometric_steps: 24}\n"
        "asha: {grace_share: 0.1}\n"
        "grid: {model.head: [solver, regression]}"
    )
    succeed(
        "taskset", "-c", min(os.sched_getaffinity(0)), PANOPOSE, "ablate", study, walk, "--out", tmp_path / "out", *TINY
    )
    assert pq.read_table(tmp_path / "out" / "results.parquet")["status"].to_pylist() == ["finished", "stopped"]
