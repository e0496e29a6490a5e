"""The losses of the method `ground`. Stage 1 warps each frame of a pair onto the other by the road's plane."""

from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from panopose.geometry.camera import Pinhole
from panopose.geometry.ground_relative import HEIGHT, cameras, plane_vector, relative_pose
from panopose.geometry.image import ray_grid, resize
from panopose.geometry.pose import invert
from panopose.geometry.warp import warp
from panopose.ground.hem import LANE_HALF_WIDTH, LANE_REACH
from panopose.losses import photometric_error
from panopose.networks.ground.regression import Perception
from panopose.training.batch import Batch

FAR_M = 1000
PRIOR_WEIGHT = 100
_TURN_WEIGHT, _PLANE_WEIGHT = 30, 2
"""Metres for a radian of the relative rotation, and of the plane's tilt."""
_EARLY_WEIGHT = 0.1


def perceptual_losses(
    batch: Batch, parameters: Float[Tensor, "b 9"], perception: Perception, reduction: int
) -> dict[str, Tensor]:
    """The paper's stage 1. It takes all below the horizon for road, so its minimum lies at steps a tenth too long."""
    level = parameters.new_tensor([HEIGHT, 0, 0] * 2)
    return {
        "perceptual": dissimilarity(batch, parameters, perception, reduction),
        "perceptual_coarse": dissimilarity(batch, parameters, perception, 2 * reduction),
        "priors": PRIOR_WEIGHT * (parameters[:, [0, 1, 2, 5, 6, 7]] - level).square().sum(1),
    }


def lane_losses(batch: Batch, estimates: Float[Tensor, "rounds b 9"]) -> dict[str, Tensor]:
    """Stage 1 of the solver, whose priors are built in. Its early rounds learn from its last."""
    early = torch.stack(list(_misses(estimates[:-1], estimates[-1].detach()).values()))
    return {
        "lane": lane_error(batch, estimates[-1], 1),
        "lane_coarse": lane_error(batch, estimates[-1], 4),
        "early_rounds": _EARLY_WEIGHT * early.sum(0).mean(0),
    }


def hem_losses(
    estimates: Float[Tensor, "rounds b 9"], known: Float[Tensor, " b"], wanted: Float[Tensor, "b 9"]
) -> dict[str, Tensor]:
    prior = PRIOR_WEIGHT * (estimates[-1, :, 0] - HEIGHT).square()
    return {name: known * miss.mean(0) for name, miss in _misses(estimates, wanted).items()} | {"prior": prior}


def dissimilarity(batch: Batch, parameters: Float[Tensor, "b 9"], perception: Perception, reduction: int) -> Tensor:
    """By VGG-16's features, wherever both frames would see the ground if nothing stood on it."""
    moved, targets, valid, _ = _warped(batch, parameters, reduction)
    errors = (perception(moved.where(valid, targets)) - perception(targets)).square()
    return (errors.mean((1, 2, 3)) / valid.float().mean((1, 2, 3)).clamp(min=0.05)).view(-1, 2).mean(1)


def lane_error(batch: Batch, parameters: Float[Tensor, "b 9"], reduction: int) -> Tensor:
    """Photometric, and in the lane alone: what stands beside the road is nearer than the plane, and moves faster."""
    grey = replace(batch, images=batch.images.mean(2, keepdim=True))
    moved, targets, valid, low = _warped(grey, parameters, reduction)
    x, y, z = ray_grid(low, moved.device)
    valid = valid[:, 0] & (x.abs() < LANE_HALF_WIDTH * y) & (z < LANE_REACH * y)
    errors = photometric_error(moved, targets, low) * valid
    return errors.view(len(parameters), -1).sum(1) / valid.view(len(parameters), -1).sum(1).clamp(min=1)


def ground_range(T_camera_ground: Float[Tensor, "b 4 4"], camera: Pinhole) -> Float[Tensor, "b h w"]:
    inverse_range = torch.einsum("bi,ihw->bhw", plane_vector(T_camera_ground), ray_grid(camera, T_camera_ground.device))
    return 1 / inverse_range.clamp(min=1 / FAR_M)


def _warped(batch: Batch, parameters: Tensor, reduction: int) -> tuple[Tensor, Tensor, Tensor, Pinhole]:
    """The other frame warped onto each, that frame, where both see the ground, and their view: the lower half."""
    camera, T_camera_ground = batch.camera, torch.stack(cameras(parameters), dim=1)
    assert isinstance(camera, Pinhole)
    small = camera.resized(camera.width // reduction, camera.height // reduction)
    top = small.height // 2
    low = Pinhole(small.width, small.height - top, small.fx, small.fy, small.cx, small.cy - top)
    both = torch.cat([batch.images, batch.masks[:, :, None].float()], dim=2).flatten(0, 1)
    targets = resize(both, small.width, wraps=False)[..., top:, :]
    sources = targets.unflatten(0, (-1, 2)).flip(1).flatten(0, 1)
    range_ = ground_range(T_camera_ground.flatten(0, 1), low)
    moved, visible = warp(sources, range_, (T_camera_ground.flip(1) @ invert(T_camera_ground)).flatten(0, 1), low)
    valid = (visible & (range_ < FAR_M / 2) & (moved[:, -1] > 0.99) & (targets[:, -1] > 0.99))[:, None]
    return moved[:, :-1], targets[:, :-1], valid, low


def _misses(estimates: Float[Tensor, "rounds b 9"], wanted: Float[Tensor, "b 9"]) -> dict[str, Tensor]:
    T, T_wanted = relative_pose(estimates), relative_pose(wanted)
    misses = {
        "translation": _distance(T[..., :3, 3], T_wanted[:, :3, 3]),
        "rotation": _TURN_WEIGHT * _distance(T[..., :3, :3].flatten(2), T_wanted[:, :3, :3].flatten(1)) / 2**0.5,
        "plane": _PLANE_WEIGHT * _distance(estimates[..., 1:3], wanted[:, 1:3]),
    }
    weight = 1 / (1 + T_wanted[:, :3, 3].norm(dim=1))  # a long step is known less exactly
    return {name: weight * miss for name, miss in misses.items()}


def _distance(a: Tensor, b: Tensor) -> Tensor:
    return ((a - b).square().sum(-1) + 1e-8).sqrt()
