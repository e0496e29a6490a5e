import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation

from panopose.geometry.camera import Equirectangular, Pinhole
from panopose.geometry.pose import invert, pose_from
from panopose.geometry.warp import rotate, warp
from panopose.losses import (
    curvature_loss,
    mean_reprojection_loss,
    photometric_error,
    range_disagreement,
    reprojection_loss,
    smoothness_loss,
)
from panopose.render import hall, render_frame, walk
from panopose.training.batch import image_tensor
from panopose_storage.trajectory import read_tum

SMALL = Equirectangular(128, 64)
GREY = torch.full((1, 3, 64, 128), 0.5)
NUDGES = [
    *(pose_from(Rotation.from_rotvec(axis, degrees=True).as_matrix(), np.zeros(3)) for axis in np.eye(3)),
    *(pose_from(np.eye(3), 0.1 * axis) for axis in np.eye(3)),
]


def batched(array):
    return torch.tensor(array, dtype=torch.float32)[None]


def rebuilding_error(target, source, range_target, T_source_target, camera):
    warped, visible = warp(image_tensor(source[None], "cpu"), batched(range_target), batched(T_source_target), camera)
    return (warped - image_tensor(target[None], "cpu")).abs().mean(1).where(visible, torch.nan)[0]


def rendered_pair(camera):
    scene = hall(3)
    T_world_target, T_world_source = walk(scene, 4)[[0, 3]]
    (target, range_target), (source, range_source) = (
        render_frame(scene, T, camera) for T in (T_world_target, T_world_source)
    )
    return target, source, range_target, range_source, invert(T_world_source) @ T_world_target


@pytest.mark.parametrize("columns", [slice(None), [0, 1, 2, -3, -2, -1]], ids=["everywhere", "at the seam"])
def test_the_true_pose_and_range_rebuild_the_rendered_room(shared_data, columns):
    room, camera = shared_data / "rendered" / "room", Equirectangular(1024, 512)
    T_world_camera = read_tum(room / "poses.txt")[1]
    target, source = (cv2.imread(room / "frames" / f"{index:06}.jpg") for index in (10, 13))
    range_target = cv2.imread(room / "depth" / "000010.png", cv2.IMREAD_UNCHANGED) / 256
    T = invert(T_world_camera[13]) @ T_world_camera[10]
    true, *nudged = (
        rebuilding_error(target, source, range_target, nudge @ T, camera)[:, columns].mean()
        for nudge in [np.eye(4), *NUDGES]
    )
    assert true < 0.02
    assert true < min(nudged) / 1.25
    assert true < np.median(nudged) / 2


@pytest.mark.parametrize("camera", [Equirectangular(512, 256), Pinhole(256, 192, 128, 128, 128, 96)])
def test_one_warp_serves_both_cameras(camera):
    target, source, range_target, _, T = rendered_pair(camera)
    true, *nudged = (
        rebuilding_error(target, source, range_target, nudge @ T, camera).nanmean() for nudge in [np.eye(4), *NUDGES]
    )
    assert true < min(nudged)
    assert true < np.median(nudged) / 2


def test_half_a_pixel_of_yaw_blends_across_the_seam():
    image = torch.rand(1, 3, 64, 128, generator=torch.Generator().manual_seed(0))
    turned = rotate(image, batched(Rotation.from_euler("y", SMALL.pixel_angle / 2).as_matrix()), SMALL)
    assert torch.allclose(turned, (image + image.roll(-1, -1)) / 2, atol=1e-3)


def test_the_photometric_error_is_ssim_and_l1_with_no_seam():
    a, b = torch.rand(2, 1, 3, 64, 128, generator=torch.Generator().manual_seed(0), dtype=torch.float64)

    def mean(image):
        return F.avg_pool2d(F.pad(F.pad(image, (1, 1, 0, 0), "circular"), (0, 0, 1, 1), "replicate"), 3, 1)

    variances, covariance = mean(a * a + b * b) - mean(a) ** 2 - mean(b) ** 2, mean(a * b) - mean(a) * mean(b)
    luminance = (2 * mean(a) * mean(b) + 1e-4) / (mean(a) ** 2 + mean(b) ** 2 + 1e-4)
    ssim = luminance * (2 * covariance + 9e-4) / (variances + 9e-4)
    assert torch.allclose(photometric_error(a, b, SMALL), (0.85 * (1 - ssim) / 2 + 0.15 * (a - b).abs()).mean(1))


def test_masked_and_static_pixels_teach_nothing():
    target, source, range_target, _, T = rendered_pair(SMALL)
    source[48:] = target[48:]
    masks = torch.ones(1, 2, 64, 128, dtype=torch.bool)
    masks[:, 0, :16] = False
    range_ = batched(range_target).requires_grad_()
    images = image_tensor(np.stack([target, source])[None], "cpu")
    reprojection_loss(images, masks, range_, batched(T)[None], SMALL).backward()
    taught = range_.grad[0].abs().sum(1) > 0
    assert not taught[:15].any()
    assert taught[16:47].all()
    assert not taught[50:].any()


def test_smoothness_ignores_scale_and_forgives_steps_at_edges():
    range_ = torch.ones(1, 64, 128)
    range_[..., :40] = 2
    plain, edged = torch.zeros(1, 3, 64, 128), range_[:, None].expand(-1, 3, -1, -1) - 1
    assert smoothness_loss(7 * range_, plain, SMALL) == pytest.approx(smoothness_loss(range_, plain, SMALL))
    assert smoothness_loss(range_, edged, SMALL) == pytest.approx(smoothness_loss(range_, plain, SMALL) / np.e)


@pytest.mark.parametrize("penalty", [curvature_loss, lambda r, camera: smoothness_loss(r, GREY, camera)])
def test_near_poles_do_not_excuse_rough_range(penalty):
    range_ = 1 + torch.rand(1, 64, 128, generator=torch.Generator().manual_seed(0))
    rough = penalty(range_, SMALL)
    range_[:, 0] /= 30
    assert penalty(range_, SMALL) > rough


def test_a_wrong_turn_lowers_the_least_error_of_standing_still_but_raises_the_mean():
    target, source, range_target, _, _ = rendered_pair(SMALL)
    images, masks = image_tensor(np.stack([target, source])[None], "cpu"), torch.ones(1, 2, 64, 128, dtype=torch.bool)
    turned = pose_from(Rotation.from_rotvec([0, 0, 20], degrees=True).as_matrix(), np.zeros(3))

    def change(loss):
        still, wrong = (
            loss(images, masks, batched(range_target), batched(T)[None], SMALL) for T in (np.eye(4), turned)
        )
        return wrong - still

    assert change(reprojection_loss) < 0 < change(mean_reprojection_loss)


def test_ranges_disagree_by_the_log_of_their_scales():
    _, _, range_target, range_source, T = rendered_pair(SMALL)
    disagreement = range_disagreement(batched(range_target), 2 * batched(range_source), batched(T), SMALL)
    assert disagreement.median() == pytest.approx(np.log(2), abs=0.005)
