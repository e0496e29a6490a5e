"""The warp and photometric loss as a textbook has them: what the tuned ones are tested and timed against."""

import torch
import torch.nn.functional as F
from torch import Tensor

from panopose.geometry.camera import Camera
from panopose.geometry.image import area_grid, pad, ray_grid, sample
from panopose.geometry.pose import transform


def photometric_error(a: Tensor, b: Tensor, camera: Camera) -> Tensor:
    padded_a, padded_b = pad(a, camera.wraps), pad(b, camera.wraps)
    mean_a, mean_b = F.avg_pool2d(padded_a, 3, 1), F.avg_pool2d(padded_b, 3, 1)
    variance_a = F.avg_pool2d(padded_a * padded_a, 3, 1) - mean_a * mean_a
    variance_b = F.avg_pool2d(padded_b * padded_b, 3, 1) - mean_b * mean_b
    covariance = F.avg_pool2d(padded_a * padded_b, 3, 1) - mean_a * mean_b
    above = (2 * mean_a * mean_b + 0.01**2) * (2 * covariance + 0.03**2)
    below = (mean_a * mean_a + mean_b * mean_b + 0.01**2) * (variance_a + variance_b + 0.03**2)
    return 0.85 * (1 - (above / below).mean(1)) / 2 + 0.15 * (a - b).abs().mean(1)


def reprojection_loss(images: Tensor, masks: Tensor, range_: Tensor, T_source_target: Tensor, camera: Camera) -> Tensor:
    points = ray_grid(camera, images.device).movedim(0, -1) * range_[..., None]
    target, errors = images[:, 0], []
    for k in range(1, images.shape[1]):
        pixels, visible = camera.project(transform(T_source_target[:, k - 1], points.flatten(1, 2)).view_as(points))
        warped = sample(torch.cat([images[:, k], masks[:, k, None].float()], dim=1), pixels, camera.wraps)
        errors.append(photometric_error(warped[:, :3], target, camera).where(visible & (warped[:, 3] > 0.99), 10))
        errors.append(photometric_error(images[:, k], target, camera))
    weights = masks[:, 0] * area_grid(camera, images.device)
    return (torch.stack(errors, dim=1).min(1).values * weights).sum((1, 2)) / weights.sum((1, 2)).clamp(min=1e-6)
