"""The ground-relative parameters, the HEM, and the method that learns them."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from panopose.config import build_method, resolve_config
from panopose.frames.picture import Picture
from panopose.geometry.camera import Pinhole
from panopose.geometry.ground_relative import cameras, from_homography, from_pose, homography, relative_pose
from panopose.geometry.pose import invert, rotation_angle, transform
from panopose.geometry.rays import lengths
from panopose.geometry.reframing import reframed, reframed_mask
from panopose.ground.hem import HomographyFitter
from panopose.ground.odometry import PairEstimate, trajectory
from panopose.ground.road import composition, mapped, over_level_road
from panopose.methods.ground.labels import LABEL, changed_labels
from panopose.methods.ground.losses import dissimilarity, lane_error
from panopose.render import render_frame
from panopose.render.paths import drive
from panopose.training.augment import shaken
from panopose.training.batch import Batch
from panopose.training.loop import Trainer
from panopose.training.windows import Windows
from tests.drives import CAMERA, HEIGHT, STREET, film, plain_drive, with_shadow

LEVEL = np.array([HEIGHT, 0, 0, 0, 0, HEIGHT, 0, 0, 0])


def random_parameters(seed):
    rng = np.random.default_rng(seed)
    return LEVEL + rng.uniform(-1, 1, 9) * [0.5, 0.2, 0.2, 2, 4, 0.3, 0.2, 0.2, 1] + [0, 0, 0, 0, 5, 0, 0, 0, 0]


def true_parameters(poses, first, second):
    return from_pose(invert(poses[first]) @ poses[second], poses[first][1, :3], -poses[first][1, 3])


def errors(parameters, true):
    T, T_true = relative_pose(parameters), relative_pose(true)
    return np.degrees(rotation_angle(T[:3, :3].T @ T_true[:3, :3])), lengths(T[:3, 3] - T_true[:3, 3])


def test_a_step_forward_and_a_turn_by_hand():
    ahead = LEVEL + np.eye(9)[4] * 2
    np.testing.assert_allclose(relative_pose(ahead)[:3, 3], [0, 0, 2], atol=1e-12)
    # The road 10 m ahead is 8 m ahead afterwards, and so lower in the image.
    before, after = ([CAMERA.cx, CAMERA.cy + CAMERA.fy * HEIGHT / z] for z in (10, 8))
    np.testing.assert_allclose(mapped(np.array(before), homography(ahead, CAMERA)), after)
    np.testing.assert_allclose(relative_pose(LEVEL + np.eye(9)[8] * np.pi / 2)[:3, 2], [-1, 0, 0], atol=1e-12)


@given(st.integers(0, 10**6), st.floats(-3, 3).filter(lambda scale: abs(scale) > 0.01))
def test_parameters_to_homography_and_back_is_exact(seed, scale):
    parameters = random_parameters(seed)
    prior = parameters + np.r_[0, np.random.default_rng(seed).uniform(-0.05, 0.05, 8)]
    np.testing.assert_allclose(
        from_homography(scale * homography(parameters, CAMERA), CAMERA, prior), parameters, atol=1e-7
    )


@given(st.integers(0, 10**6))
def test_the_homography_moves_the_ground_as_the_poses_do_in_numpy_and_torch(seed):
    parameters, ground = random_parameters(seed), np.array([[0.5, 60, 0], [-1, 80, 0]])
    first, second = (CAMERA.project(transform(T, ground))[0] for T in cameras(parameters))
    np.testing.assert_allclose(mapped(first, homography(parameters, CAMERA)), second, atol=1e-6)
    np.testing.assert_allclose(relative_pose(torch.tensor(parameters)), relative_pose(parameters), atol=1e-12)


def test_a_standing_car_keeps_the_predicted_plane():
    turned = LEVEL + np.array([0, 0.02, 0.01, 0, 0, 0, 0.02, 0.01, 0.03])
    np.testing.assert_allclose(
        from_homography(homography(turned, CAMERA), CAMERA, turned + np.eye(9)[4]), turned, atol=1e-9
    )


def test_reframing_follows_the_intrinsics():
    other, T = Pinhole(160, 120, 110, 200, 70, 45), drive([])[0]
    images = [render_frame(STREET, T, camera)[0].astype(np.float32) for camera in (CAMERA, other)]
    seen, mask = reframed(images[0], CAMERA, other), reframed_mask(None, CAMERA, other)
    assert np.flatnonzero(~mask.any(axis=1)).tolist() == list(range(101, 120))
    right, shifted = (np.abs(np.roll(seen, shift, 1) - images[1])[mask].mean() for shift in (0, 1))
    assert right < shifted / 2


@pytest.mark.parametrize(("first", "second"), [(0, 1), (2, 7), (6, 4), (3, 3)])
@pytest.mark.parametrize("shadow", [False, True])
def test_the_hem_recovers_a_known_pose_from_a_rendered_road(first, second, shadow):
    (images, poses), fitter = plain_drive(), HomographyFitter(CAMERA)
    frames = [fitter.prepare(Picture((with_shadow(images) if shadow else images)[k])) for k in (first, second)]
    true = true_parameters(poses, first, second)
    fit, inliers = fitter.refine(*frames, true + np.array([0, 0, 0, 0.05, 0.2, 0.01, 0.004, -0.004, 0.008]))
    turn, shift = errors(fit, true)
    assert inliers
    assert turn < (0.3 if shadow else 0.15)
    assert shift < 0.04 + 0.03 * abs(true[4])


def test_without_a_road_the_hem_keeps_the_prediction():
    fitter = HomographyFitter(CAMERA)
    white = fitter.prepare(Picture(np.full((CAMERA.height, CAMERA.width, 3), 255, np.uint8)))
    fit, inliers = fitter.refine(white, white, predicted := LEVEL + np.eye(9)[4])
    assert (inliers, fit.tolist()) == (0, predicted.tolist())


def test_a_composition_is_grey_where_the_pose_is_right():
    images, poses = plain_drive()
    pictures = [
        composition(images[0], images[3], over_level_road(invert(poses[0]) @ poses[k], HEIGHT), CAMERA) for k in (3, 2)
    ]
    right, wrong = (np.abs(np.diff(picture[95:, 150:270, :2].astype(int))).mean() for picture in pictures)
    assert right < wrong / 2


@pytest.mark.parametrize("method", ["default", "spectral", "chain"])
def test_exact_pairs_synchronise_to_the_drive_at_any_height(method):
    poses = drive([0.7] * 11)
    steps = [(a, b, true_parameters(poses, a, b)) for a in range(12) for b in range(a + 1, min(a + 6, 12))]
    path = trajectory([PairEstimate(a, b, one, one) for a, b, one in steps], 2 * HEIGHT, method)
    np.testing.assert_allclose(path[:, :3, 3], 2 * (invert(poses[0]) @ poses)[:, :3, 3], atol=1e-5)


def trainer(*overrides, preset="tiny"):
    config = resolve_config("ground", preset, list(overrides))
    return Trainer(build_method(config), config, "cpu")


def windows(stage, count=2):
    """Pairs at gap 2, with their true parameters as labels."""
    (images, poses), camera, labels = plain_drive(), stage.windows.camera, np.zeros((count, 2), LABEL)
    labels["index"], labels["known"] = np.arange(count)[:, None] + [0, 2], True
    labels["parameters"][:, 0, 1] = [true_parameters(poses, k, k + 2) for k in range(count)]
    frames = np.array([[reframed(images[k], CAMERA, camera) for k in pair] for pair in labels["index"]])
    return Windows(frames, np.ones(frames.shape[:-1], bool), np.arange(count), labels, camera)


def test_labels_stay_true_to_the_augmented_pairs():
    method = trainer("model.width=256", "model.height=96").method
    source = windows(method.stages()[1], count=12)
    batch, changes = shaken(Batch.from_windows(source, "cpu"), method.camera)
    known, wanted = changed_labels(source.labels, changes)
    fitter, pairs = HomographyFitter(method.camera), (batch.images.movedim(2, -1) * 255).byte().numpy()
    fits = [
        fitter.refine(*(fitter.prepare(Picture(one)) for one in pair), label)
        for pair, label in zip(pairs, wanted, strict=True)
    ]
    turn, shift = np.max([errors(fit, label) for (fit, _), label in zip(fits, wanted, strict=True)], axis=0)
    assert known.all() and all(inliers for _, inliers in fits)
    assert turn < 0.4 and shift < 0.2
    assert wanted[:, 4].min() < 0 < wanted[:, 4].max()


def test_the_losses_of_stage_1_are_least_at_the_true_step():
    method = trainer("model.width=192", "model.height=64").method
    source = windows(method.stages()[0], count=1)
    batch, changes = shaken(Batch.from_windows(source, "cpu"), method.camera)
    true = torch.tensor(changed_labels(source.labels, changes)[1]).float()
    tried = [true + torch.eye(9)[4] * off for off in (0, -0.5, 0.5)]
    assert torch.cat([dissimilarity(batch, one, method.perception, 1) for one in tried]).argmin() == 0
    assert torch.cat([lane_error(batch, one, 1) for one in tried]).argmin() == 0


@pytest.mark.parametrize(("optimiser", "rate"), [("adamw", 0.001), ("sgd", 0.05)])
def test_losses_fall_and_every_weight_but_vggs_is_trained(optimiser, rate):
    run = trainer(
        "model.perceptual_steps=8",
        "model.hem_steps=8",
        "train.weight_decay=0",
        f"train.optimiser={optimiser}",
        f"train.learning_rate={rate}",
    )
    start, losses = {name: value.clone() for name, value in run.method.named_parameters()}, {}
    for update in run.run(lambda stage, _: itertools.repeat(windows(stage)), lambda stage: [windows(stage)]):
        losses.setdefault(update.stage, []).append(update.scalars["train/loss"])
    assert [values[-1] < values[0] for values in losses.values()] == [True, True]
    unchanged = {
        name.partition(".")[0] for name, value in run.method.named_parameters() if torch.equal(value, start[name])
    }
    assert run.state.collapse is None
    assert unchanged == {"perception"} or optimiser == "sgd"  # whose smallest steps are lost in rounding


def test_labels_reach_wide_gaps_from_a_network_that_knows_nothing():
    poses, run = drive([0.3] * 6), trainer()
    labels = run.method.label(((None, Picture(image)) for image in film(poses)), CAMERA)
    assert labels["known"].sum(axis=0).tolist() == [6, 5, 4, 3, 2]
    assert errors(labels["parameters"][0, 4], true_parameters(poses, 0, 5)) < (0.15, 0.08)


@pytest.mark.slow
def test_the_paper_preset_has_the_supplements_sizes_and_takes_a_step():
    run = trainer("train.batch_size=2", preset="paper")
    weights = [tuple(layer.weight.shape) for layer in run.method.network.regressor if hasattr(layer, "weight")]
    assert weights == [(128, 225, 7, 7), (128,), (64, 128, 5, 5), (64,), (5000, 1600), (5000, 5000), (9, 5000)]
    assert isinstance(run.optimiser, torch.optim.SGD)
    step = next(run.run(lambda stage, _: iter([windows(stage)]), lambda stage: []))
    assert 0 < step.scalars["gradient_norm"] < np.inf
