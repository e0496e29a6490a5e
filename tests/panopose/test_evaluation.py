from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from panopose.evaluation.footage import MAX_FRAMES, choose_stretches
from panopose.evaluation.metrics import METRICS, counts, metric_values
from panopose.evaluation.verdict import find_collapse, write_verdict
from panopose.geometry.pose import chain, pose_from
from panopose.inference.model import Estimate
from tests.oracle import DRIVING, careless, evaluate_sets, footage, oracle


def score_network(predict, test_set):
    return evaluate_sets({"trained": predict}, [test_set])[0].systems["trained"]


def score_constant_motion(test_set):
    return evaluate_sets({}, [test_set])[0].systems["constant-motion"]


def judged(trained, untrained, test_set=None, split="test"):
    test_set = test_set or footage([range(5)])
    results = evaluate_sets({"trained": trained, "untrained": untrained}, [test_set])
    collapse = find_collapse(results)
    return collapse, write_verdict(results, collapse, split, results[0].frames)


def test_exact_estimates_in_another_unit_score_no_error():
    result = score_network(oracle(), footage([range(7), range(8, 12)]))
    found = metric_values(result)
    assert found.pop("photometric_mean") < 0.4 * found.pop("photometric_no_warp_mean")
    expected = (
        dict.fromkeys(found, 0)
        | dict.fromkeys([*DRIVING, "single_image_depth_mre"])
        | {"rse_scale": 0.5}
        | {f"depth_delta{k}": 1 for k in (1, 2, 3)}
    )
    assert found == pytest.approx(expected, abs=1e-6)
    tally = counts(result)
    assert {metric.count for metric in METRICS.values()} <= tally.keys()
    assert (tally["pairs"], tally["trajectory_frames"], tally["depth_frames"]) == (9, 11, 9)
    assert (tally["forward_backward_loops"], tally["three_frame_loops"]) == (3, 3)


def test_loops_measure_a_bias_without_truth():
    bias = pose_from(Rotation.from_euler("y", 1, degrees=True).as_matrix(), np.zeros(3))
    bias[:3, 3] = [0, 0.1, 0]
    found = metric_values(score_network(oracle(lambda e, i, j: replace(e, T_first_second=bias)), footage(truth=False)))
    assert found["rre_median_deg"] is found["depth_mre"] is None
    # There and back applies the step twice. Round three frames it is applied twice and undone once.
    assert (
        found["forward_backward_rotation_median_deg"],
        found["forward_backward_translation_median"],
    ) == pytest.approx((2, 2))
    assert (found["three_frame_rotation_median_deg"], found["three_frame_translation_median"]) == pytest.approx((1, 1))


def test_masked_pixels_are_in_no_metric():
    def operator(shade):
        def paint(view):
            image, mask, true_range = view.image.copy(), view.mask.copy(), view.true_range.copy()
            image[52:], true_range[52:], mask[48:] = shade, shade, False
            return replace(view, image=image, mask=mask, true_range=true_range)

        return metric_values(score_network(oracle(), footage([range(3)], edit=paint)))

    assert operator(1) == pytest.approx(operator(255), abs=1e-6)


def test_wholly_masked_frames_give_no_metric_and_no_collapse():
    hidden = footage([range(3)], truth=False, edit=lambda view: replace(view, mask=~view.mask))
    collapse, verdict = judged(oracle(), oracle(), hidden)
    assert collapse is None
    assert "could not be compared" in verdict


def test_constant_motion_is_exact_on_constant_motion():
    test_set = footage([range(5)])
    step = test_set.true_steps[0]
    steady = replace(test_set, stretches=[replace(test_set.stretches[0], T_world_camera=chain([step] * 4))])
    exact, shaken = metric_values(score_constant_motion(steady)), metric_values(score_constant_motion(test_set))
    assert (exact["rre_mean_deg"], exact["rtae_mean_deg"], exact["rse_mean"]) == pytest.approx((0, 0, 0), abs=1e-9)
    assert shaken["rre_mean_deg"] > 0.5
    assert shaken["depth_mre"] > 0.3


def test_two_frames_have_no_trajectory_error():
    found = metric_values(score_network(oracle(careless), footage([range(2)])))
    assert found["rre_median_deg"] > 0
    assert found["ate_mean"] is found["three_frame_translation_median"] is None


def test_a_failed_pair_is_counted_and_named():
    once = oracle(lambda e, i, j: replace(e, T_first_second=e.T_first_second * np.nan) if i == 6 else e)
    tally = counts(score_network(once, footage()))
    assert (tally["pairs"], tally["failed_pairs"], tally["rre_pairs"]) == (11, 1, 10)
    assert (tally["trajectory_frames"], tally["trajectory_failed_frames"]) == (7, 5)
    collapse, verdict = judged(once, oracle(careless), footage())
    assert collapse is None
    assert "Failed pairs, which are in no metric: 1." in verdict


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda e: replace(e, range_first=e.range_first * np.nan), "NaN"),
        (lambda e: replace(e, T_first_second=e.T_first_second * np.nan), "NaN"),
        (lambda e: replace(e, range_first=np.full_like(e.range_first, 3)), "depth is constant"),
        (lambda e: Estimate(np.eye(4), e.range_first), "no motion"),
        (lambda e: replace(e, T_first_second=pose_from(e.T_first_second[:3, :3], np.zeros(3))), "no translation"),
    ],
)
def test_a_collapse_is_called_that(spoil, words):
    collapse, verdict = judged(oracle(lambda e, i, j: spoil(e)), oracle(careless))
    assert words in collapse
    assert verdict.startswith(f"The run collapsed: {collapse}.")


def test_a_still_camera_is_no_collapse():
    collapse, verdict = judged(oracle(), oracle(), footage([[0, 0, 0]]))
    assert collapse is None
    assert "hardly change" in verdict


@pytest.mark.parametrize("truth", [True, False])
def test_the_verdict_compares_with_the_untrained_network(truth):
    test_set = footage([range(5)], truth)
    helped = judged(oracle(), oracle(careless), test_set)[1]
    assert helped.startswith("Training helped: ")
    assert ("no true poses" in helped) != truth
    for untrained in (oracle(), oracle(careless)):
        assert judged(oracle(careless), untrained, test_set)[1].startswith("The trained network is no better")


@given(st.lists(st.integers(0, 3) | st.integers(0, 50_000), min_size=1, max_size=30))
def test_stretches_are_contiguous_apart_and_bounded(lengths):
    spans = [range(7, 7 + length) for length in lengths]
    chosen = choose_stretches(spans)
    frames = [(index, frame) for index, part in chosen for frame in part]
    available = sum(length for length in lengths if length > 1)
    assert all(len(part) > 1 and part.step == 1 for _, part in chosen)
    assert all(frame in spans[index] for index, frame in frames)
    assert len(set(frames)) == len(frames) <= MAX_FRAMES
    assert len(frames) == available or (available > MAX_FRAMES and len(frames) > MAX_FRAMES / 2)
