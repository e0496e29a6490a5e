import shutil
from dataclasses import replace

import numpy as np
import pytest

from panopose.config import build_method, resolve_config
from panopose.evaluation.metrics import METRICS, counts, metric_values
from panopose.geometry.camera import Equirectangular
from panopose.inference.model import Model
from panopose.render import hall, walk
from panopose.settings import DataSettings
from panopose_flows.plan import Plan
from panopose_flows.stages import evaluate as evaluate_stage
from panopose_flows.stages import fan_out
from panopose_flows.stages.evaluate import EXTRAS, evaluate, held_out_sets, model_sets, score_sets, without_training
from panopose_flows.stages.preprocess import build_store
from panopose_storage.rendered import write_demo_footage, write_footage
from panopose_storage.store import Span, StoredSequence
from panopose_storage.store.split import Part
from panopose_storage.trajectory import read_tum

CONFIG = resolve_config(None, "tiny", [])


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    return write_demo_footage(tmp_path_factory.mktemp("footage"), "tiny")


@pytest.fixture(scope="module")
def store(ray_cluster, footage, tmp_path_factory):
    return build_store([str(footage)], str(tmp_path_factory.mktemp("store")), CONFIG.data)


@pytest.fixture(scope="module")
def model():
    return Model(build_method(CONFIG), CONFIG)


@pytest.fixture(scope="module")
def evaluation(store, model):
    return evaluate(model, model, store, None)


def test_the_test_frames_are_scored_against_their_own_truth(store, footage, evaluation):
    (span,), (test_set,) = store.spans("test"), evaluation.test_sets
    assert evaluation.held_out
    assert evaluation.verdict.startswith("The run collapsed: the depth is constant.")  # as it is before any training
    np.testing.assert_allclose(test_set.true_path, read_tum(footage / "poses.txt")[1][span.start : span.stop])
    trained = test_set.systems["trained"]
    assert counts(trained)["pairs"] == counts(trained)["depth_frames"] == span.stop - span.start - 1
    unmeasured = ("driving", "wide", "vs_", "cover.", "completed", "kitti")
    measured = [
        value for name, value in metric_values(trained).items() if not METRICS[name].field.startswith(unmeasured)
    ]
    assert np.isfinite(measured).all()
    assert sum(part.stop - part.start for part in evaluation.split) == 16


def test_actors_give_the_same_rows_in_the_same_order(store, model, monkeypatch):
    parts = {group: [Part(0, 2, "train"), Part(2, 8, "test"), Part(8, 12, "test")] for group in store.manifest.parts}
    two_stretches = replace(store, manifest=store.manifest.model_copy(update={"parts": parts}))
    [here] = evaluate(model, model, two_stretches, None, priors={"base": model}).test_sets
    monkeypatch.setattr(
        fan_out, "FRAMES_PER_ACTOR", 15
    )  # two actors for the passes; tracking is less work, and stays here
    [there] = evaluate(model, model, two_stretches, None, priors={"base": model}).test_sets
    assert list(there.systems) == ["trained", "base", "untrained", "fitted", "stereo", "five-point", "constant-motion"]
    for system, row in there.systems.items():
        found, expected = (np.array(list(metric_values(one).values()), float) for one in (row, here.systems[system]))
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)
        assert counts(row) == counts(here.systems[system])
    np.testing.assert_array_equal(there.systems["trained"].picture.first, here.systems["trained"].picture.first)


def test_stereo_states_its_cover_and_is_compared_only_on_that(evaluation):
    [test_set] = evaluation.test_sets
    stereo, fitted, trained = (metric_values(test_set.systems[name]) for name in ("stereo", "fitted", "trained"))
    assert stereo["depth_mre"] is None and 0.1 < stereo["depth_cover"] < 1
    assert stereo["covered_depth_mre"] < 0.5 * trained["covered_depth_mre"]
    assert fitted["completed_depth_mre"] == fitted["depth_mre"] < trained["depth_mre"]
    assert [list(one.ranges) for one in test_set.range_pictures] == [["trained", "untrained", "stereo", "fitted"]] * 3


def test_two_frames_without_truth_are_scored_against_geometry_from_the_frames_around(ray_cluster, model, tmp_path):
    write_footage(tmp_path / "walk", hall(0), walk(hall(0), 8), Equirectangular(256, 128))
    (tmp_path / "walk/poses.txt").unlink()
    shutil.rmtree(tmp_path / "walk/depth")
    store = build_store([str(tmp_path / "walk")], str(tmp_path / "store"), DataSettings())
    [sequence] = store.sequences
    [found] = score_sets({"trained": model}, held_out_sets([Span(sequence, 6, 8)], 64), ["stereo", "five-point"])
    rows = {name: metric_values(result) for name, result in found.systems.items()}
    assert rows["five-point"]["vs_tracker_rre_median_deg"] < 1 and rows["trained"]["vs_stereo_single_image_mre"] > 0.1
    assert [name for name, value in rows["stereo"].items() if value is not None] == ["depth_cover"]
    assert all(row[name] is None for row in rows.values() for name in ("rre_median_deg", "depth_mre"))


def test_what_is_not_scene_is_no_reference(store, model, monkeypatch):
    monkeypatch.setattr(StoredSequence, "true_range", lambda *_: None)
    monkeypatch.setattr(evaluate_stage, "_scene_finder", lambda *_: lambda *_: np.zeros((64, 128), bool))
    [found] = score_sets({"trained": model}, model_sets(store, model), ["stereo"])
    assert found.systems["stereo"].cover is found.systems["trained"].vs_stereo is None


def test_a_short_stretch_is_not_tracked_across_a_cut(store):
    cut = replace(store.sequences[0], summary=store.sequences[0].summary.model_copy(update={"cuts": [5, 14]}))
    assert held_out_sets([Span(cut, 10, 12)], 64)[0].stretches[0].tracked == range(5, 14)


@pytest.mark.parametrize(
    ("preset", "run", "from_base", "extras", "rows"),
    [
        ("tiny", None, False, EXTRAS, []),
        ("quick", None, False, EXTRAS, ["base"]),
        ("quick", None, False, ["trained"], []),
        ("quick", None, True, EXTRAS, ["base"]),
        ("tiny", "base", True, EXTRAS, ["base"]),
        ("quick", "runs/earlier", False, EXTRAS, ["start", "base"]),
    ],
)
def test_a_model_that_the_run_started_from_is_never_called_untrained(
    model, monkeypatch, tmp_path, preset, run, from_base, extras, rows
):
    model.save(tmp_path / "base.safetensors")
    monkeypatch.setattr(evaluate_stage, "BASE_FILE", tmp_path / "base.safetensors")
    start = Model(model.method, CONFIG.model_copy(update={"preset": preset}))
    untrained, priors = without_training(Plan(None, start, None, run, from_base), extras)
    assert list(priors) == rows and priors.get("start", start) is start
    assert (untrained is start) == (not run and not from_base)


def test_one_network_can_be_scored_alone(store, model, evaluation):
    [alone], [whole] = score_sets({"trained": model}, model_sets(store, model)), evaluation.test_sets
    assert list(alone.systems) == ["trained"]
    assert metric_values(alone.systems["trained"]) == metric_values(whole.systems["trained"]) | {
        "covered_depth_mre": None
    }


@pytest.mark.parametrize("split", ["validation", "train"])
def test_without_test_frames_the_verdict_says_so(store, model, split):
    parts = {group: [Part(0, 2, "train"), Part(2, 4, split)] for group in store.manifest.parts}
    evaluation = evaluate(
        model, model, replace(store, manifest=store.manifest.model_copy(update={"parts": parts})), None, extras=()
    )
    assert (evaluation.evaluated_on, evaluation.held_out) == (split, False)
    assert "These metrics are not held out" in evaluation.verdict


def test_a_collapse_in_training_decides_the_verdict(store, model):
    evaluation = evaluate(model, model, store, "the loss is NaN", extras=())
    assert evaluation.collapsed
    assert evaluation.verdict.startswith("The run collapsed: the loss is NaN.")


def test_a_sequence_is_one_test_set_whose_fingerprint_follows_its_frames(store):
    (sequence,) = store.sequences
    (cut,) = held_out_sets([Span(sequence, 0, 3), Span(sequence, 3, 5)], 64)
    (whole,) = held_out_sets([Span(sequence, 0, 5)], 64)
    assert [[view.name for view in stretch.views()] for stretch in cut.stretches] == [
        ["000000.jpg", "000001.jpg", "000002.jpg"],
        ["000003.jpg", "000004.jpg"],
    ]
    assert cut.fingerprint != whole.fingerprint == held_out_sets([Span(sequence, 0, 5)], 128)[0].fingerprint
