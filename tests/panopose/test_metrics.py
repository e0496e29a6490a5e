import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from panopose.geometry.pose import pose_from
from panopose.metrics.alignment import align
from panopose.metrics.depth import depth_errors, depth_metrics
from panopose.metrics.poses import absolute_pose_metrics, relative_pose_metrics


def poses(translations, yaws_deg=0.0):
    translations = np.array(translations, dtype=float)
    yaws = np.broadcast_to(yaws_deg, len(translations))
    return pose_from(Rotation.from_euler("y", yaws[:, None], degrees=True).as_matrix(), translations)


def moved(T, rng, scale):
    """The same trajectory in another world with another unit."""
    T = T.copy()
    T[:, :3, 3] *= scale
    return pose_from(Rotation.random(rng=rng).as_matrix(), rng.normal(size=3)) @ T


def test_pair_errors_match_a_case_worked_by_hand():
    true = poses([[0, 0, 1], [0, 0, 2], [0, 0, 2]], [10, 10, 10])
    estimated = poses([[0, 0, 1], [1, 0, 0], [0, 0, -2]], [11, 8, 16])
    metrics = relative_pose_metrics(true, estimated)
    assert (metrics.rre_deg.mean, metrics.rre_deg.median) == pytest.approx((3, 2))
    assert (metrics.rtae_deg.mean, metrics.rtae_deg.median) == pytest.approx((90, 90))
    # s = (1 + 2 + 4) / (1 + 1 + 4), so the errors are 1/6, |7/12 - 1| and 1/6.
    assert metrics.scale == pytest.approx(7 / 6)
    assert (metrics.rse.mean, metrics.rse.median) == pytest.approx((1 / 4, 1 / 6))


def test_tiny_angles_are_resolved():
    metrics = relative_pose_metrics(poses([[0, 0, 1]]), poses([[np.radians(1e-7), 0, 1]], 1e-7))
    assert (metrics.rre_deg.median, metrics.rtae_deg.median) == pytest.approx((1e-7, 1e-7), rel=1e-6)


def test_still_and_failed_pairs_are_counted_apart():
    true = poses([[0, 0, 1], [0, 0, 0], [0, 0, 1]])
    estimated = poses([[0, 0, 3], [5, 0, 0], [np.nan, 0, 0]], [0, 4, 0])
    metrics = relative_pose_metrics(true, estimated)
    assert (metrics.pairs, metrics.failed, metrics.without_translation) == (3, 1, 1)
    assert (metrics.rre_deg.count, metrics.rtae_deg.count, metrics.rse.count) == (2, 1, 1)
    assert (metrics.rre_deg.mean, metrics.rtae_deg.mean, metrics.rse.mean) == pytest.approx((2, 0, 0))


def test_a_camera_that_only_turns_has_no_direction_or_scale_error():
    metrics = relative_pose_metrics(poses([[0, 0, 0]], 5), poses([[1, 0, 0]], 5))
    assert (metrics.rtae_deg.median, metrics.rse.median, metrics.scale) == (None, None, None)


def test_predicting_no_translation_is_not_rewarded():
    metrics = relative_pose_metrics(poses([[0, 0, 1]]), poses([[0, 0, 0]]))
    assert (metrics.rtae_deg.median, metrics.rse.median) == (90, 1)


def test_depth_errors_match_a_case_worked_by_hand():
    # The medians are 2 and 20, so the aligned estimate is 1.5, 2, 7.2. The last pixel has no truth.
    errors = depth_errors(np.array([1.0, 2, 4, 0]), np.array([15, 20, 72, np.nan]))
    assert errors.mre == pytest.approx((0.5 + 0.8) / 3)
    assert errors.rmse == pytest.approx(np.sqrt((0.5**2 + 3.2**2) / 3))
    assert errors.rmse_log == pytest.approx(np.sqrt((np.log(1.5) ** 2 + np.log(1.8) ** 2) / 3))
    assert (errors.delta1, errors.delta2, errors.delta3) == pytest.approx((1 / 3, 2 / 3, 1))


@pytest.mark.parametrize("bad", [np.nan, np.inf, 0.0, -1.0])
def test_failed_depth_is_counted(bad):
    true = np.array([1.0, 2, 4])
    metrics = depth_metrics([depth_errors(true, estimate) for estimate in (true, np.ones(3), np.array([1, bad, 1]))])
    assert (metrics.frames, metrics.failed) == (2, 1)
    assert metrics.mean.mre == pytest.approx((0 + 0.5) / 2)


def test_each_alignment_matches_a_case_worked_by_hand():
    true = poses([[1, 0, 0], [0, 0, 1], [-1, 0, 0], [0, 0, -1]])
    estimated = poses(2 * true[:, :3, 3] + [0, 3, 0])
    expected = {"none": np.sqrt(10), "scale": 0, "se3": 1, "sim3": 0}
    errors = {kind: absolute_pose_metrics([(true, estimated)], kind).ate.mean for kind in expected}
    assert errors == pytest.approx(expected, abs=1e-12)


@given(st.integers(0, 2**31), st.sampled_from([(1, 1, 1), (1, 0, 1), (0, 0, 1), (0, 0, 0)]), st.floats(0.01, 100))
def test_alignment_undoes_a_change_of_world_also_for_flat_straight_and_still_paths(seed, extent, scale):
    rng = np.random.default_rng(seed)
    true = pose_from(Rotation.random(8, rng=rng).as_matrix(), rng.normal(size=(8, 3)) * extent)
    for alignment, unit in (("sim3", scale), ("scale", scale), ("se3", 1)):
        np.testing.assert_allclose(align(true, moved(true, rng, unit), alignment), true, atol=1e-7)


def test_noise_on_a_straight_path_does_not_roll_the_cameras():
    rng = np.random.default_rng(0)
    line = np.arange(30)[:, None] * [0, 0, 1]
    true, estimated = (poses(line + rng.normal(0, 0.01, line.shape)) for _ in range(2))
    assert absolute_pose_metrics([(true, moved(estimated, rng, 3))], "sim3").are_deg.mean < 0.1


def test_a_mirrored_path_is_not_aligned_away():
    true = poses(np.random.default_rng(0).normal(size=(20, 3)))
    assert absolute_pose_metrics([(true, poses(true[:, :3, 3] * [-1, 1, 1]))], "sim3").ate.mean > 0.5


def test_frames_without_a_pose_are_counted():
    true = poses(np.random.default_rng(0).normal(size=(5, 3)))
    estimated = true.copy()
    estimated[3:] = np.nan
    metrics = absolute_pose_metrics([(true, estimated), (true, np.full_like(true, np.nan))], "sim3")
    assert (metrics.frames, metrics.failed, metrics.ate.count) == (10, 7, 3)
    assert metrics.ate.mean == pytest.approx(0, abs=1e-12)


def test_ate_of_kitti_00_is_the_published_one(shared_data):
    def read(name):
        rows = np.loadtxt(shared_data / "trajectories" / name).reshape(-1, 3, 4)
        return pose_from(rows[..., :3], rows[..., 3])

    ate = absolute_pose_metrics([(read("kitti-00-truth.txt"), read("kitti-00-orb.txt"))], "se3").ate
    assert (ate.rms, ate.mean, ate.median) == pytest.approx((1.303450, 1.156997, 1.065625), abs=1e-6)
