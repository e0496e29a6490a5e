"""The networks on DINOv2's features: the depth head, the matcher, and the fitted stage that trains them."""

import copy
import pickle

import numpy as np
import pytest
import torch

from panopose.config import build_method, resolve_config
from panopose.errors import PanoPoseError
from panopose.geometry.camera import Equirectangular, pixel_rays
from panopose.geometry.pose import angle_between, invert, rotation_angle, transform
from panopose.inference.model import Model
from panopose.losses import matching_loss, range_losses
from panopose.networks.depth_nets import Dinov2DepthHead
from panopose.networks.dinov2 import FEATURE_CHANNELS
from panopose.networks.matching import matched_pose
from panopose.render import hall, render_frame, walk
from panopose.training.augment import reorient
from panopose.training.batch import Batch, image_tensor
from panopose.training.labels import LABEL, LABEL_WIDTH
from panopose.training.loop import Trainer
from panopose.training.windows import Windows

CAMERA, PATCHES = Equirectangular(512, 256), Equirectangular(32, 16)
SCENE = hall(0)
POSES = walk(SCENE, 17)[::16]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def true_ranges(camera):
    return np.stack([render_frame(SCENE, T, camera)[1] for T in POSES])


@pytest.fixture(scope="module")
def pair():
    """Two frames a metre apart, with exact labels and features of noise."""
    images, labels = np.stack([render_frame(SCENE, T, CAMERA)[0] for T in POSES]), np.zeros(2, LABEL)
    labels["part"], labels["in_heights"], labels["T_world_camera"] = 1, True, POSES
    labels["range"], labels["confidence"] = true_ranges(CAMERA.resized(LABEL_WIDTH)), 255
    features = np.random.default_rng(0).normal(size=(1, 2, FEATURE_CHANNELS, 16, 32)).astype(np.float16)
    return Windows(images[None], np.ones((1, 2, 256, 512), bool), np.array([0]), labels[None], None, features)


def fitting(*overrides):
    settings = ["model.rotation_steps=0", "model.photometric_steps=0", "train.batch_size=1", *overrides]
    return Trainer(build_method(config := resolve_config(None, "quick", settings)), config, "cpu")


def updates(trainer, windows):
    return trainer.run(lambda _, steps: (windows for _ in steps), lambda _: [windows])


def test_the_head_has_no_seam_and_its_edges_are_the_images():
    head, features = Dinov2DepthHead(8), torch.randn(1, FEATURE_CHANNELS, 16, 32)
    torch.nn.init.normal_(head.coarse.weight, std=0.1)
    images = torch.full((1, 3, 256, 512), 0.1)
    images[..., 100:300] = 0.9  # within a cell, not at its side
    with torch.no_grad():
        ranges, turned = (head(features.roll(k, -1), images.roll(16 * k, -1), CAMERA) for k in (0, 5))
    assert [range_.shape[-1] for range_ in ranges] == [256, 128, 64, 32]
    torch.testing.assert_close(turned[0], ranges[0].roll(40, -1), rtol=1e-3, atol=0)
    steps = ranges[0].log().diff(dim=-1).abs().mean((0, 1))
    assert set(steps.topk(2).indices.tolist()) == {49, 149}


def test_the_backbone_is_in_no_weights_and_travels_with_a_loaded_method():
    method = fitting().method
    assert sum(weights.numel() for weights in method.state_dict().values()) < 1e6
    assert copy.deepcopy(method).backbone is method.backbone
    assert len(pickle.dumps(method.backbone)) < 1000
    method.load_files()
    assert len(pickle.dumps(method.backbone)) > 80e6


@pytest.mark.parametrize("settings", [("pretrained=false", "depth_net=dinov2"), ("croco=x", "pose_backbone=dinov2")])
def test_settings_that_contradict_dinov2_are_refused(settings):
    with pytest.raises(PanoPoseError, match=f"model.{settings[0].split('=')[0]}"):
        resolve_config(None, "quick", [f"model.{one}" for one in settings])


def true_similarity(wrong_share):
    """Each patch is most like the one where it lands, but some are like any other."""
    points = pixel_rays(PATCHES).reshape(-1, 3) * true_ranges(PATCHES)[0].reshape(-1, 1)
    moved, rng = transform(invert(POSES[1]) @ POSES[0], points), np.random.default_rng(0)
    moved = np.where(rng.random((len(moved), 1)) < wrong_share, rng.normal(size=moved.shape), moved)
    angles = angle_between(moved[:, None], pixel_rays(PATCHES).reshape(1, -1, 3))
    return torch.tensor(-2 * (angles / PATCHES.pixel_angle) ** 2).clamp(min=-12).float()


def test_matches_give_a_wide_pairs_pose_although_half_are_wrong():
    ranges, T_true = torch.tensor(true_ranges(PATCHES.resized(64))), invert(POSES[1]) @ POSES[0]
    T = matched_pose(true_similarity(0.5), ranges, torch.ones(2, 32, 64, dtype=torch.bool), PATCHES).double().numpy()
    assert np.degrees(rotation_angle(T[:3, :3].T @ T_true[:3, :3])) < 2
    assert np.linalg.norm(T[:3, 3] - T_true[:3, 3]) < 0.15 * np.linalg.norm(T_true[:3, 3])


def test_the_matching_loss_is_least_for_true_matches():
    ranges, T = torch.tensor(true_ranges(PATCHES))[None], torch.tensor(invert(POSES[1]) @ POSES[0]).float()[None]
    right, wrong = (matching_loss(true_similarity(share)[None], ranges, ranges**0, T, PATCHES) for share in (0, 0.5))
    assert right < 2 < 4 < wrong


def test_range_is_learned_up_to_a_scale_and_only_where_it_is_known():
    labels, confidence = torch.rand(1, 2, 16, 32) + 1, torch.ones(1, 2, 16, 32)
    ranges = 3 * labels
    labels[..., :5], confidence[..., :5] = 50, 0
    losses, offsets = range_losses([ranges], labels, confidence, PATCHES)
    assert max(losses.values()) < 1e-5
    torch.testing.assert_close(offsets, torch.full((1, 2), np.log(3)))


@pytest.mark.parametrize("has_features", [True, False])
def test_labels_and_features_turn_with_their_frames(pair, has_features):
    batch = Batch.from_windows(pair, "cpu")
    marks = torch.rand(1, 2, 1, 16, 32)
    labels = pair.labels.copy()
    labels["confidence"] = (255 * marks[:, :, 0]).byte().repeat_interleave(8, -1).repeat_interleave(8, -2)
    images = marks.repeat_interleave(16, -1).repeat_interleave(16, -2)
    for seed in range(8):
        one = reorient(
            Batch(images, batch.masks, CAMERA, [np.random.default_rng(seed)], labels, marks if has_features else None)
        )
        assert np.array_equal(one.labels["confidence"], (255 * one.images[:, :, 0, ::2, ::2]).byte())
        assert not has_features or torch.equal(one.features, one.images[..., ::16, ::16])
        [[first, second]], camera = one.labels, CAMERA.resized(LABEL_WIDTH)
        points = (pixel_rays(camera) * first["range"][..., None]).reshape(-1, 3)
        moved = transform(invert(second["T_world_camera"]) @ first["T_world_camera"], points)
        x, y = camera.project(moved)[0].astype(int).T
        assert np.median(abs(second["range"][y.clip(max=127), x % 256] / np.linalg.norm(moved, axis=1) - 1)) < 0.02


def test_with_muon_range_and_matches_are_learned_and_a_resumed_run_is_the_unbroken_one(pair, tmp_path):
    settings = ("train.optimiser=muon", "model.fitted_steps=8", "train.checkpoint_every=6", "train.anchoring=1")
    unbroken, resumed, rows = fitting(*settings), fitting(*settings), []
    for update in updates(unbroken, pair):
        rows.append(update.scalars)
        if update.done == 6:
            unbroken.save(tmp_path)
    for term in ("train/fitted_range", "train/fitted_matching"):
        assert rows[-1][term] < 0.95 * rows[0][term]
    resumed.load(tmp_path)
    assert len(list(updates(resumed, pair))) == 2
    torch.testing.assert_close(resumed.method.state_dict(), unbroken.method.state_dict(), rtol=0, atol=0)


def test_anchoring_holds_the_weights_near_their_start(pair):
    def moved(anchoring):
        trainer = fitting(f"train.anchoring={anchoring}", "train.weight_decay=0", "model.fitted_steps=20")
        start = trainer.method.pose_net.matcher.project.weight.clone()
        for _ in zip(range(3), updates(trainer, pair), strict=False):
            pass
        return (trainer.method.pose_net.matcher.project.weight - start).norm()

    assert moved(400) < 0.5 * moved(0)


@pytest.mark.slow
def test_the_papers_head_learns_pose_from_frames_alone():
    settings = ["model.rotation_steps=0", "model.photometric_steps=160", "model.aligned_width=64"]
    config = resolve_config("panopose-paper", "quick", [*settings, "train.checkpoint_every=160"])
    method, poses, rng = build_method(config), walk(SCENE, 40), np.random.default_rng(0)
    images = np.stack([render_frame(SCENE, T, CAMERA)[0] for T in poses])
    features = method.backbone(image_tensor(images, "cpu")).numpy()

    def drawn():
        frames = rng.integers(28, size=(2, 1)) + np.arange(3)
        masks = np.ones((2, 3, 256, 512), bool)
        return Windows(images[frames], masks, rng.integers(1 << 30, size=2), None, None, features[frames])

    trainer = Trainer(method, config, "cpu")
    list(trainer.run(lambda _, steps: (drawn() for _ in steps), lambda _: [drawn()]))
    model = Model(trainer.best.eval(), config)
    found = np.stack([model.pose(images[k], images[k + 1]) for k in range(30, 39)])
    true = invert(poses[30:39]) @ poses[31:40]
    turn, missed = (np.median(rotation_angle(T[:, :3, :3])) for T in (true, invert(true) @ found))
    assert missed < 0.6 * turn
    assert np.degrees(np.median(angle_between(found[:, :3, 3], true[:, :3, 3]))) < 25
