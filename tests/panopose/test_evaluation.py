from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from panopose.evaluation.footage import MAX_FRAMES, choose_stretches, with_pictures
from panopose.evaluation.metrics import METRICS, counts, metric_values
from panopose.evaluation.networks import measure_network
from panopose.evaluation.scoring import SurePoses, score_set
from panopose.evaluation.verdict import find_collapse, write_verdict
from panopose.geometry.pose import chain, pose_from
from panopose.inference.model import Estimate
from panopose.stereo.ranges import RangeMap
from tests.oracle import BY_GEOMETRY, DRIVING, POSES, careless, evaluate_sets, footage, oracle, rendered_views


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
    result = score_network(oracle(), footage([range(9), range(9, 12)]))
    found = metric_values(result)
    assert found.pop("photometric_mean") < 0.4 * found.pop("photometric_no_warp_mean")
    expected = (
        dict.fromkeys(found, 0)
        | dict.fromkeys([*DRIVING, *BY_GEOMETRY, *(name for name in found if name.startswith("kitti_"))])
        | {"rse_scale": 0.5, "wide_right": 1}
        | {f"depth_delta{k}": 1 for k in (1, 2, 3)}
    )
    assert found == pytest.approx(expected, abs=1e-6)
    tally = counts(result)
    assert {metric.count for metric in METRICS.values()} <= tally.keys()
    assert (tally["pairs"], tally["trajectory_frames"], tally["depth_frames"]) == (10, 12, 10)
    assert (tally["forward_backward_loops"], tally["three_frame_loops"], tally["wide_pairs"]) == (3, 3, 1)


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
    assert verdict.startswith("There is nothing to compare training with: there is no truth")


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
        (lambda e: Estimate(e.T_first_second, np.full_like(e.range_first, 3)), "depth is constant"),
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


def test_a_drives_verdict_compares_with_the_untrained_network():
    def verdict(trained, untrained, truth=True):
        [found] = evaluate_sets({"trained": trained, "untrained": untrained}, [footage([range(3)], truth)])
        return write_verdict([replace(found, is_drive=True)], None, "test", 3)

    assert verdict(oracle(), oracle(careless)).startswith("Training helped: ")
    untracked = verdict(oracle(), oracle(careless), truth=False)
    assert untracked.startswith("There is nothing to compare") and "no true poses" in untracked
    for untrained in (oracle(), oracle(careless)):
        assert verdict(oracle(careless), untrained).startswith("The trained network is no better")


def test_a_wide_pair_is_right_only_in_both_rotation_and_direction_and_a_failure_is_a_miss():
    def spoiled(estimate, first, second):
        R, t = estimate.T_first_second[:3, :3], estimate.T_first_second[:3, 3]
        aside = np.cross(t, [0, 1, 0]) / np.linalg.norm(np.cross(t, [0, 1, 0]))
        errors = {0: (1.9, 4.9), 1: (2.1, 0), 2: (0, 5.1)}.get(first)
        if second - first != 8:
            return estimate
        if errors is None:
            return replace(estimate, T_first_second=np.full((4, 4), np.nan))
        turn, swerve = (Rotation.from_rotvec(aside * error, degrees=True).as_matrix() for error in errors)
        return replace(estimate, T_first_second=pose_from(turn @ R, swerve @ t))

    result = score_network(oracle(spoiled), footage())
    found, tally = metric_values(result), counts(result)
    assert (tally["wide_pairs"], tally["wide_failed_pairs"], tally["failed_pairs"]) == (4, 1, 0)
    wide = found["wide_right"], found["wide_rre_median_deg"], found["wide_rtae_median_deg"]
    assert wide == pytest.approx((0.25, 2, 5))


def test_a_stretch_scores_the_same_in_parts():
    [stretch] = (test_set := footage()).stretches
    first, second = (measure_network(oracle(careless), stretch, part, {}) for part in (range(0, 4), range(4, 11)))
    joined = score_set(test_set, {"trained": [first.then(second)]}).systems["trained"]
    whole = score_network(oracle(careless), test_set)
    assert (metric_values(joined), counts(joined)) == (metric_values(whole), counts(whole))


def test_without_truth_only_what_geometry_is_sure_of_stands_in_and_under_other_names():
    [stretch] = (test_set := footage(truth=False)).stretches
    true = rendered_views()[0].true_range
    is_sure = np.arange(128) < np.full((64, 1), 64)
    stereo = {0: RangeMap(np.where(is_sure, 3 * true, 1), np.where(is_sure, 0.9, 0.3))}
    part, poses = np.array([1] * 9 + [0, 2, 2]), POSES.copy()
    poses[9], poses[10:, :3, 3] = np.eye(4), 5 * poses[10:, :3, 3]
    measured = {"trained": [measure_network(oracle(), stretch, stretch.firsts, stereo)]}
    result = score_set(test_set, measured, [SurePoses(poses, part, 2.0 * (part == 1))]).systems["trained"]
    found = {name: value for name, value in metric_values(result).items() if value is not None}
    compared = {name: value for name, value in found.items() if not METRICS[name].field.startswith("checks")}
    expected = {name: 0 for name in METRICS if name.startswith("vs_")} | {"vs_tracker_wide_right": 1}
    assert compared == pytest.approx(expected, abs=1e-6)
    assert [counts(result)[f"vs_{name}"] for name in ("stereo_frames", "tracker_pairs", "tracker_wide_pairs")] == [
        1,
        9,
        1,
    ]


def test_pictured_frames_are_evenly_spread_and_have_truth_if_any_nearby_has():
    def pictured(test_set):
        return [stretch.pictured for stretch in with_pictures(test_set).stretches]

    assert pictured(footage([range(8), range(8, 12)], truth=False)) == [(2, 6), (2,)]
    assert pictured(footage(edit=lambda one: replace(one, true_range=None) if one.index % 5 else one)) == [(0, 5, 10)]
    assert pictured(footage([range(2)])) == [(0, 1)]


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
