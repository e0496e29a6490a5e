import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from panopose.frames.picture import Picture
from panopose.geometry.pose import angle_between, invert, pose_from, rotation_angle, transform
from panopose.geometry.rays import dot, lengths, normalised, tangents
from panopose.geometry.two_view import fit_two_view, inverse_ranges
from panopose.sync import PoseGraph
from panopose.tracking.features.matching import detect, five_point_baseline
from panopose.tracking.mapping import bundle
from panopose.tracking.mapping.bundle import Landmarks, linearised_priors, moved, reproject
from panopose.tracking.mapping.pairs import Pair, solve_scales
from panopose.tracking.observations import Observations
from panopose.tracking.options import DEFAULTS
from tests.walks import CAMERA, plain_walk

THRESHOLD = 0.005


def two_views(seed, baseline=0.5, outliers=0.3, ahead_only=False):
    rng = np.random.default_rng(seed)
    T = pose_from(Rotation.random(rng=rng).as_matrix(), baseline * normalised(rng.normal(size=3)))
    directions = rng.normal(size=(300, 3)) * [1, 1, not ahead_only] + [0, 0, 3 * ahead_only]
    points = normalised(directions) * rng.uniform(2, 8, (300, 1))
    first, second = (
        normalised(normalised(p) + rng.normal(0, 3e-4, p.shape)) for p in (points, transform(invert(T), points))
    )
    wrong = rng.random(300) < outliers
    second[wrong] = normalised(rng.normal(size=(wrong.sum(), 3)))
    return T, first, second, wrong


@given(st.integers(0, 10**6), st.booleans())
def test_any_pose_is_found_among_outliers(seed, ahead_only):
    T, first, second, wrong = two_views(seed, ahead_only=ahead_only)
    fit = fit_two_view(first, second, THRESHOLD)
    assert np.degrees(rotation_angle(fit.T_first_second[:3, :3].T @ T[:3, :3])) < 0.1
    assert np.degrees(angle_between(fit.T_first_second[:3, 3], T[:3, 3])) < 1
    assert (fit.inliers == wrong).mean() < 0.03


@given(st.integers(0, 10**6), st.sampled_from([0, 0.2, 0.4]))
def test_a_pure_rotation_is_called_that(seed, outliers):
    T, first, second, _ = two_views(seed, baseline=0, outliers=outliers)
    fit = fit_two_view(first, second, THRESHOLD)
    assert not fit.moves
    assert np.degrees(rotation_angle(fit.T_first_second[:3, :3].T @ T[:3, :3])) < 0.02


def test_unrelated_rays_have_no_pose():
    _, first, second, _ = two_views(0, outliers=1)
    assert fit_two_view(first[:60], second[:60], THRESHOLD) is None
    assert fit_two_view(first[:4], first[:4], THRESHOLD) is None


def test_a_pose_needs_the_share_that_is_asked_for():
    _, first, second, _ = two_views(0, outliers=0.6)
    assert fit_two_view(first, second, THRESHOLD, 0.3).inliers.mean() == pytest.approx(0.4, abs=0.07)
    assert fit_two_view(first, second, THRESHOLD, 0.5) is None


@pytest.mark.parametrize(("points", "rows"), [(256, 6000), (16, 100), (7, 1)])
def test_bundle_adjustment_finds_the_truth_in_blocks_and_batches_of_any_size(monkeypatch, points, rows):
    monkeypatch.setattr(bundle, "_BLOCK_POINTS", points)
    monkeypatch.setattr(bundle, "_BATCH_ROWS", rows)
    rng, track = np.random.default_rng(0), np.repeat(np.arange(200), 4)
    true = pose_from(Rotation.random(8, rng=rng).as_matrix(), rng.normal(0, 0.5, (8, 3)))
    frame, scene = track // 40 + np.tile(np.arange(4), 200), 4 * normalised(rng.normal(size=(200, 3)))
    seen = Observations.of(frame, track, normalised(transform(invert(true[frame]), scene[track, None])[:, 0]))
    start = moved(true, rng.normal(0, 0.003, (8, 6)))
    priors = PoseGraph(8, np.arange(7), np.arange(1, 8), invert(start[:-1]) @ start[1:], np.ones(7), np.ones(7))
    found = bundle.adjust(start, seen, priors, 4, 0.006, DEFAULTS)
    steps, true_steps = (invert(T[:-1]) @ T[1:] for T in (found.T_world_camera, true))
    assert found.costs[-1] < 1e-3 < 0.1 < found.costs[0]
    assert angle_between(steps[:, :3, 3], true_steps[:, :3, 3]).max() < 1e-4


def test_inverse_ranges_are_exact():
    T, point = (
        pose_from(Rotation.from_rotvec([0.3, 1, 0]).as_matrix(), np.array([0.6, 0, 0.8])),
        np.array([[1, 2, -2.0]]),
    )
    other = transform(invert(T), point)
    np.testing.assert_allclose(inverse_ranges(T, normalised(point), normalised(other)), [[1 / 3], 1 / lengths(other)])


def test_the_five_point_baseline_gives_a_unit_translation():
    images, poses = plain_walk()
    T = five_point_baseline(*(detect(Picture(images[k]), CAMERA) for k in (0, 6)), CAMERA).T_first_second
    true = invert(poses[0]) @ poses[6]
    assert lengths(T[:3, 3]) == pytest.approx(1)
    assert np.degrees([rotation_angle(T[:3, :3].T @ true[:3, :3]), angle_between(T[:3, 3], true[:3, 3])]).max() < 0.5


def test_the_priors_slopes_are_those_of_their_errors():
    rng = np.random.default_rng(0)
    T, step = pose_from(Rotation.random(2, rng=rng).as_matrix(), rng.normal(size=(2, 3))), rng.normal(0, 1e-6, (2, 6))
    priors = PoseGraph(2, np.array([0]), np.array([1]), invert(T[:1]) @ T[1:], np.array([2.0]), np.array([9.0]))
    J = linearised_priors(priors, T)[1][0]
    np.testing.assert_allclose(
        linearised_priors(priors, moved(T, step))[0][0], J[0] @ step[0] + J[1] @ step[1], atol=1e-10
    )


def test_the_reprojection_slope_is_blind_to_scale():
    """Else bundle adjustment shrinks the scene at every step, and never settles."""
    rng = np.random.default_rng(0)
    landmarks, centres = Landmarks(rng.normal(size=(9, 3)), normalised(rng.normal(size=(9, 3))), np.full(9, 0.2)), 0
    rays = normalised(landmarks.positions + rng.normal(0, 0.1, (9, 3)))
    _, slope = reproject(landmarks, centres, rays, tangents(rays))
    np.testing.assert_allclose(dot(slope, landmarks.seen_from(centres)[:, None]), 0, atol=1e-12)


def test_scale_passes_a_turn_on_the_spot_and_is_guessed_or_predicted_without_common_points():
    """Steps of 1, 0, 2 and 4, all of which see points 8 away. The last sees others, 16 away."""

    def pair(first, length, tracks, distance=8):
        T = pose_from(np.eye(3), np.array([0, 0, float(length > 0)]))
        ranges = np.full((2, len(tracks)), np.log(distance / (length or 1)))
        return Pair(first, first + 1, T, 1e-4, 50, np.array(tracks, int), ranges)

    pairs = [pair(0, 1, range(9)), pair(1, 0, []), pair(2, 2, range(9)), pair(3, 4, range(9, 18), 16)]
    guessed = solve_scales(pairs, list(range(5)), None)
    helped = solve_scales(pairs, list(range(5)), lambda frame, tracks: np.where(tracks < 9, 0.8, 1.6))
    np.testing.assert_allclose(guessed.baselines / guessed.baselines[0], [1, 0, 2, 2], rtol=1e-5)
    np.testing.assert_allclose(helped.baselines / helped.baselines[0], [1, 0, 2, 4], rtol=1e-5)
    assert (guessed.guessed, helped.guessed) == ((3,), ())
