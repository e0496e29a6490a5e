from dataclasses import replace

import numpy as np
import pytest

from panopose.config import build_method, resolve_config
from panopose.evaluation.metrics import METRICS, counts, metric_values
from panopose.inference.model import Model
from panopose_flows.stages import fan_out
from panopose_flows.stages.evaluate import evaluate, held_out_sets, model_sets, score_sets
from panopose_flows.stages.preprocess import build_store
from panopose_storage.rendered import write_demo_footage
from panopose_storage.store import Span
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


def test_the_test_frames_are_scored_against_their_own_truth(store, footage, model):
    evaluation = evaluate(model, model, store, None)
    (span,), (test_set,) = store.spans("test"), evaluation.test_sets
    assert evaluation.held_out
    assert evaluation.verdict.startswith("The run collapsed: the depth is constant.")  # as it is before any training
    np.testing.assert_allclose(test_set.true_path, read_tum(footage / "poses.txt")[1][span.start : span.stop])
    trained = test_set.systems["trained"]
    assert counts(trained)["pairs"] == counts(trained)["depth_frames"] == span.stop - span.start - 1
    measured = [
        value for name, value in metric_values(trained).items() if not METRICS[name].field.startswith("driving")
    ]
    assert np.isfinite(measured).all()
    assert sum(part.stop - part.start for part in evaluation.split) == 16


def test_actors_give_the_same_rows_in_the_same_order(store, model, monkeypatch):
    parts = {group: [Part(0, 2, "train"), Part(2, 8, "test"), Part(8, 12, "test")] for group in store.manifest.parts}
    two_stretches = replace(store, manifest=store.manifest.model_copy(update={"parts": parts}))
    [here] = evaluate(model, model, two_stretches, None).test_sets
    monkeypatch.setattr(fan_out, "FRAMES_PER_ACTOR", 1)
    [there] = evaluate(model, model, two_stretches, None).test_sets
    assert list(there.systems) == ["trained", "untrained", "fitted", "five-point", "constant-motion"]
    for system, row in there.systems.items():
        found, expected = (np.array(list(metric_values(one).values()), float) for one in (row, here.systems[system]))
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)
        assert counts(row) == counts(here.systems[system])
    np.testing.assert_array_equal(there.systems["trained"].picture.first, here.systems["trained"].picture.first)


def test_one_network_can_be_scored_alone(store, model):
    [alone], [whole] = (
        score_sets({"trained": model}, model_sets(store, model)),
        evaluate(model, model, store, None).test_sets,
    )
    assert list(alone.systems) == ["trained"]
    assert metric_values(alone.systems["trained"]) == metric_values(whole.systems["trained"])


@pytest.mark.parametrize("split", ["validation", "train"])
def test_without_test_frames_the_verdict_says_so(store, model, split):
    parts = {group: [Part(0, 2, "train"), Part(2, 4, split)] for group in store.manifest.parts}
    evaluation = evaluate(
        model, model, replace(store, manifest=store.manifest.model_copy(update={"parts": parts})), None
    )
    assert (evaluation.evaluated_on, evaluation.held_out) == (split, False)
    assert "These metrics are not held out" in evaluation.verdict


def test_a_collapse_in_training_decides_the_verdict(store, model):
    evaluation = evaluate(model, model, store, "the loss is NaN")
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
