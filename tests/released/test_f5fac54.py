"""What the release f5fac54 left on a disk opens whole, and is taken up where it stopped."""

import json
import os
from functools import partial
from itertools import islice

import cv2
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import ray
import torch
import zarr
from safetensors.torch import load_file
from scipy.spatial.transform import Rotation

import panopose
from panopose.training.loop import Trainer
from panopose_flows.aggregate.files import markdown
from panopose_flows.aggregate.reading import read_results
from panopose_flows.nightly.history import read_choices, read_history
from panopose_flows.track import track
from panopose_storage.files import to_path
from panopose_storage.runs.finished import finished_runs
from panopose_storage.store import Store
from panopose_storage.store.training.stream import read_windows
from tests.flows.running import PANOPOSE, PUBLISHED, TINY, call, names, refusal, succeed
from tests.released.archive import RUN_OPTIONS, unpacked

CHECKPOINT = "runs/unfinished/checkpoints/step-00000006"
"""In the middle of the photometric stage, which takes steps 3 to 14."""
ROUNDING = {"rel": 5e-3, "abs": 1e-7}


@pytest.fixture
def root():
    with unpacked("f5fac54") as root:
        yield root


@pytest.fixture
def on_ray(ray_cluster):
    return os.environ | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}


def document(path):
    return json.loads(path.read_text())


def frame(root, index):
    return cv2.imread(str(root / f"walk/frames/{index:06d}.jpg"), cv2.IMREAD_COLOR_RGB)


def stamps(folder, pattern="**/*"):
    """By which to tell that files were not written again."""
    files = [path for path in folder.glob(pattern) if path.is_file() and path.name != ".lock"]
    assert files
    return {path: path.stat().st_mtime_ns for path in files}


def assert_holds(found, saved):
    """All that was saved. Later versions may add to it."""
    if isinstance(saved, dict):
        for key, value in saved.items():
            assert_holds(found[key], value)
    else:
        assert found == saved


def assert_same_rows(found, saved):
    found, saved = pd.DataFrame(found).to_dict("records"), saved.to_pylist()
    for row, wanted in zip(found, saved, strict=True):
        for key, value in wanted.items():
            assert pd.isna(row[key]) if value is None else row[key] == value, key


def assert_poses_are(T_world_camera, tum_file):
    rows = np.loadtxt(tum_file)
    np.testing.assert_allclose(T_world_camera[:, :3, 3], rows[:, 1:4], atol=1e-6)
    np.testing.assert_allclose(T_world_camera[:, :3, :3], Rotation.from_quat(rows[:, 4:]).as_matrix(), atol=1e-6)


def test_the_store_has_its_frames_truth_and_split(root):
    store = Store.open(root / "runs/finished/store")
    [sequence], [saved] = store.sequences, zarr.open(root / "runs/finished/store", mode="r").attrs["sequences"]
    spans = [(span.start, span.stop) for split in ("train", "validation", "test") for span in store.spans(split)]
    assert spans == [(0, 11), (11, 13), (13, 16)]
    assert sequence.fingerprint() == saved["content"]
    assert_poses_are(sequence.true_poses(), root / "walk/poses.txt")
    assert (sequence.parallax_deg()[1:] > 0).all()
    for index, stored in zip(range(16), sequence.frames(128), strict=True):
        assert (stored.name, stored.time, stored.mask) == (f"{index:06d}.jpg", index, None)
        np.testing.assert_allclose(stored.image.astype(int), frame(root, index), atol=3)  # JPEG decoders differ
        true_range = cv2.imread(str(root / f"walk/depth/{index:06d}.png"), cv2.IMREAD_UNCHANGED) / 256
        np.testing.assert_array_equal(sequence.true_range(index, 128), true_range)


def test_the_model_has_its_config_and_predicts_what_it_did(root):
    model, record = panopose.load(root / "runs/finished"), document(root / "runs/finished/config.json")
    settings = {key: value for key, value in record.items() if key not in ("format_version", "command", "inputs")}
    assert_holds(model.config.model_dump(mode="json"), settings)
    weights = load_file(root / "runs/finished/model.safetensors")
    torch.testing.assert_close(dict(model.method.state_dict()), weights, rtol=0, atol=0)
    assert [model.digest()] == pq.read_table(root / "runs/nightly/history.parquet")["weights"].to_pylist()
    estimate, predicted = model.predict(frame(root, 0), frame(root, 2)), np.load(root / "predicted.npz")
    np.testing.assert_allclose(estimate.T_first_second, predicted["T_first_second"], atol=1e-4)
    np.testing.assert_allclose(estimate.range_first[::8, ::8], predicted["range_first"], rtol=1e-3)


def test_the_checkpoint_loads_whole_and_training_goes_on_as_if_unbroken(root, tmp_path):
    model = panopose.load(root / "runs/finished")
    trainer = Trainer(model.method, model.config, "cpu")
    trainer.load(root / CHECKPOINT)
    trainer.save(tmp_path)
    assert_holds(document(tmp_path / "state.json"), document(root / CHECKPOINT / "state.json"))
    for name in ("latest.safetensors", "best.safetensors", "optimiser.safetensors"):
        torch.testing.assert_close(load_file(tmp_path / name), load_file(root / CHECKPOINT / name), rtol=0, atol=0)

    windows = partial(read_windows, Store.open(root / "runs/unfinished/store"), seed=0, batch_size=2)
    updates = trainer.run(lambda stage, steps: windows("train", stage.windows, stage=stage.name, steps=steps), None)
    unbroken = document(root / "unbroken-state.json")["history"]
    losses = {row["done"]: row["train/loss"] for row in unbroken if "train/loss" in row}
    found = {update.done: update.scalars["train/loss"] for update in islice(updates, 3)}
    assert found == pytest.approx({done: losses[done] for done in (7, 8, 9)}, **ROUNDING)


def test_the_finished_run_is_known_by_its_config_and_left_alone(root):
    run = root / "runs/finished"
    before, command = stamps(run, "m*"), [PANOPOSE, "run", root / "walk", "--out", run, *RUN_OPTIONS]
    result = succeed(*command)
    assert "is finished already" in result.stderr
    assert result.stdout.splitlines()[0] == document(run / "metrics.json")["verdict"]
    assert "seed was 0 and is now 1" in refusal(call(*command, "--set", "seed=1"))
    assert stamps(run, "m*") == before


def test_metrics_and_results_are_read_whole(root):
    run, study = (read_results([str(root / folder)]) for folder in ("runs/finished", "study"))
    assert_same_rows(run, pq.read_table(root / "runs/finished/metrics.parquet"))
    assert_same_rows(study, pq.read_table(root / "study/results.parquet"))
    tables = markdown(read_results([str(root)]))
    assert all(name in tables for name in ("slow", "five-point", "panopose"))


def test_the_nightly_history_and_choices_still_name_their_run(root):
    out, [run] = root / "runs/nightly", finished_runs(root / "runs")
    assert_same_rows(read_history(to_path(out)), pq.read_table(out / "history.parquet"))
    assert_holds(read_choices(to_path(out)).model_dump(), document(out / "choices.json"))
    assert document(out / "choices.json")["accepted"] == {run.stamp: run.name}


def test_track_takes_up_its_poses_and_adds_an_export(root, capfd):
    out = root / "tracked"
    before, trajectory = stamps(out / "colmap") | stamps(out / "ply"), (out / "trajectory.txt").read_text()
    tracked = track(str(root / "clip/frames"), str(out), exports=["colmap", "ply", "opensfm"])
    assert "Resuming from the poses" in capfd.readouterr().err
    assert (out / "trajectory.txt").read_text() == trajectory
    assert_poses_are(tracked.T_world_camera, out / "trajectory.txt")
    rows = np.loadtxt(out / "poses.csv", delimiter=",", skiprows=1, usecols=[3, *range(5, 12)])
    np.testing.assert_array_equal(rows, np.loadtxt(out / "trajectory.txt"))
    assert len(tracked.segments[0].points) > 100
    assert stamps(out / "colmap") | stamps(out / "ply") == before
    assert "reconstruction.json" in names(out / "opensfm")


@pytest.mark.slow
def test_the_unfinished_run_is_taken_to_the_end_of_the_unbroken_one(root, on_ray):
    run, unbroken = root / "runs/unfinished", root / "runs/finished"
    before = stamps(run / "store/sequences")
    result = succeed(PANOPOSE, "run", root / "walk", "--out", run, *RUN_OPTIONS, env=on_ray)
    assert "Resuming from step 6" in result.stderr
    assert names(run) >= PUBLISHED
    assert stamps(run / "store/sequences") == before

    [last] = run.glob("checkpoints/step-*")
    state, wanted = document(last / "state.json"), document(root / "unbroken-state.json")
    assert (last.name, state["finished"], state["collapse"]) == ("step-00000016", True, None)
    for row, wanted_row in zip(state["history"], wanted["history"], strict=True):
        stage = row.pop("stage")
        assert stage == wanted_row.pop("stage")
        if stage != "fitted":  # which learns from dense labels, where the release had points
            for name in [name for name in row if name.endswith("/smoothness")]:  # the release's mean was of pixels
                assert row.pop(name) == pytest.approx(wanted_row.pop(name), rel=0.1)
            assert row == pytest.approx(wanted_row, **ROUNDING)
    trained, wanted = (document(folder / "metrics.json")["results"][0] for folder in (run, unbroken))
    assert trained["test_fingerprint"] == wanted["test_fingerprint"]
    for metric in ("rre_median_deg", "rtae_median_deg", "depth_mre", "photometric_mean"):
        assert trained[metric] < 1.25 * wanted[metric]


@pytest.mark.slow
def test_the_study_knows_its_trials_and_repeats_none(root, on_ray):
    study = root / "study"
    before, results = stamps(study / "trials", "*/m*"), pq.read_table(study / "results.parquet")
    succeed(PANOPOSE, "ablate", root / "study.yaml", root / "walk", "--out", study, *TINY, env=on_ray)
    assert stamps(study / "trials", "*/m*") == before
    assert_same_rows(pq.read_table(study / "results.parquet").to_pylist(), results)


@pytest.mark.slow
def test_the_next_night_scores_nothing_again(root):
    from panopose_flows.nightly.flow import nightly
    from panopose_flows.runtime.prefect_server import prefect_server

    out = root / "runs/nightly"
    before = stamps(out / "stores") | stamps(out, "history.parquet")
    with prefect_server():
        verdict = nightly(str(root / "runs"))
    assert "finished (panopose) is accepted" in verdict
    assert "Nothing new was scored" in verdict
    assert stamps(out / "stores") | stamps(out, "history.parquet") == before
