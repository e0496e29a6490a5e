"""Losses that need no labels. Those that reduce give one value per window, so workers can split a batch freely."""

from functools import reduce

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from panopose.compile import kernel
from panopose.geometry.camera import Camera
from panopose.geometry.image import area_grid, box_blur, pad, ray_grid, resize, sample, wrap
from panopose.geometry.warp import moved_points, moved_rays

SSIM_SHARE = 0.85
SLOPE_SHARE = 2.0
"""Of the loss on log range, the weight of the loss on its steps, which keeps planes flat and edges sharp."""
UNSEEN = 10.0
"""More than any photometric error, so that a minimum over neighbours passes over those that miss a pixel."""


def photometric_error(a: Float[Tensor, "b c h w"], b: Float[Tensor, "b c h w"], camera: Camera) -> Tensor:
    """0.85 of the structural dissimilarity (Wang et al. 2004) over 3×3 pixels and 0.15 of L1, (b, h, w)."""
    # In terms of the sum and the difference of the images, SSIM takes four local means instead of five.
    total, difference = a + b, a - b
    total_2, difference_2 = box_blur(total, camera.wraps).square(), box_blur(difference, camera.wraps).square()
    total_variance = box_blur(total.square(), camera.wraps) - total_2 + 2 * 0.03**2
    difference_variance = box_blur(difference.square(), camera.wraps) - difference_2
    total_2 = total_2 + 2 * 0.01**2
    ssim = ((total_2 - difference_2) * (total_variance - difference_variance)) / (
        (total_2 + difference_2) * (total_variance + difference_variance)
    )
    return SSIM_SHARE * (1 - ssim.mean(1)) / 2 + (1 - SSIM_SHARE) * difference.abs().mean(1)


def sphere_mean(values: Float[Tensor, "b h w"], weights: Tensor, camera: Camera) -> Float[Tensor, " b"]:
    """The weighted mean over an image, in which a pixel also counts by its solid angle."""
    weights = weights * area_grid(camera, values.device)
    return (values * weights).sum((-2, -1)) / weights.sum((-2, -1)).clamp(min=1e-6)


def reprojection_loss(
    images: Float[Tensor, "b n 3 h w"],
    masks: Bool[Tensor, "b n h w"],
    range_target: Float[Tensor, "b h w"],
    T_source_target: Float[Tensor, "b n-1 4 4"],
    camera: Camera,
) -> Float[Tensor, " b"]:
    """Rebuild the first image from the others, each pixel from the one that does best (Godard et al. 2019).

    A pixel that matches better without any warp moves with the camera, and gives no gradient.
    """
    errors = _least_errors(images, masks, range_target, T_source_target, ray_grid(camera, images.device), camera)
    return sphere_mean(errors, masks[:, 0], camera)


@kernel
def _least_errors(
    images: Tensor, masks: Tensor, range_target: Tensor, T_source_target: Tensor, rays: Tensor, camera: Camera
) -> Tensor:
    target, errors = images[:, 0], []
    for k in range(1, images.shape[1]):
        pixels, visible = camera.project(moved_rays(rays, range_target, T_source_target[:, k - 1]))
        seen = visible & (sample(masks[:, k, None].float(), pixels.detach(), camera.wraps)[:, 0] > 0.99)
        errors.append(photometric_error(sample(images[:, k], pixels, camera.wraps), target, camera).where(seen, UNSEEN))
        errors.append(photometric_error(images[:, k], target, camera))
    return reduce(lambda least, error: error.where(error < least, least), errors)


def smoothness_loss(
    range_: Float[Tensor, "b h w"], image: Float[Tensor, "b 3 h w"], camera: Camera
) -> Float[Tensor, " b"]:
    """Penalise steps in inverse range, over its mean, except where the image has an edge too."""
    penalty = _steps_off_edges(range_, image, camera)
    return sphere_mean(penalty, torch.ones_like(penalty), camera)


@kernel
def _steps_off_edges(range_: Tensor, image: Tensor, camera: Camera) -> Tensor:
    inverse_range = 1 / range_[:, None]
    both = torch.cat([inverse_range / inverse_range.mean((-2, -1), keepdim=True), image], dim=1)
    padded = pad(both, camera.wraps)
    steps = torch.stack([padded[..., 1:-1, 2:] - both, padded[..., 2:, 1:-1] - both]).abs()
    return (steps[:, :, 0] * torch.exp(-steps[:, :, 1:].detach().mean(2))).sum(0)


def range_disagreement(
    range_target: Float[Tensor, "b h w"],
    range_source: Float[Tensor, "b h w"],
    T_source_target: Float[Tensor, "b 4 4"],
    camera: Camera,
) -> Float[Tensor, "b h w"]:
    """The log ratio between how far the source sees each of the target's points and how far it should."""
    points = moved_points(range_target, T_source_target, camera)
    pixels, _ = camera.project(points.detach())
    seen = sample(range_source[:, None].log(), pixels, camera.wraps)[:, 0]
    return seen - range_target.log() - points.square().sum(-1).clamp(min=1e-8).log() / 2


def range_losses(
    ranges: list[Float[Tensor, "b n y x"]],
    labels: Float[Tensor, "b n h w"],
    confidence: Float[Tensor, "b n h w"],
    camera: Camera,
) -> tuple[dict[str, Float[Tensor, " b"]], Float[Tensor, "b n"]]:
    """L1 on log range at each scale, up to a shift for each frame, and on its steps (Li and Snavely 2018).

    Also returns those shifts, from the labels to the first of `ranges`.
    """
    sums = torch.stack([labels.log() * confidence, confidence], dim=2).flatten(0, 1)
    values, slopes, offsets = [], [], None
    for range_ in ranges:
        small = camera.resized(min(range_.shape[-1], camera.width))
        total, weights = resize(sums, small.width, small.wraps).unbind(1)
        errors = resize(range_.log(), small.width, small.wraps).flatten(0, 1) - total / weights.clamp(min=1e-6)
        if offsets is None:
            offsets = robust_mean(errors, weights, small)
        values.append(sphere_mean((errors - offsets[:, None, None]).abs(), weights, small))
        steps = [(errors - errors.roll(1, axis), weights.minimum(weights.roll(1, axis))) for axis in (1, 2)]
        slopes += [sphere_mean(step.abs(), both, small) for step, both in steps]
    assert offsets is not None
    shape = labels.shape[:2]
    losses = {
        "range": values[0] + 0.1 * sum(values[1:]),
        "slope": SLOPE_SHARE * torch.stack(slopes).sum(0) / len(ranges),
    }
    return {name: loss.view(shape).mean(1) for name, loss in losses.items()}, offsets.view(shape)


def robust_mean(values: Tensor, weights: Tensor, camera: Camera) -> Tensor:
    """Near the weighted median of each image."""
    mean = sphere_mean(values, weights, camera)
    for _ in range(2):
        mean = sphere_mean(values, weights / ((values - mean[:, None, None]).detach().abs() + 0.05), camera)
    return mean


def curvature_loss(range_: Float[Tensor, "b h w"], camera: Camera) -> Float[Tensor, " b"]:
    """Penalise the second differences of inverse range, over its mean. An even slope costs nothing."""
    inverse_range = 1 / range_
    padded = pad((inverse_range / inverse_range.mean((-2, -1), keepdim=True))[:, None], camera.wraps)[:, 0]
    across, down = padded[:, 1:-1].diff(n=2, dim=2), padded[:, :, 1:-1].diff(n=2, dim=1)
    mixed = padded[:, 1:, 1:].diff(dim=1).diff(dim=2)
    inner = torch.zeros_like(range_)
    inner[:, 1:-1, slice(None) if camera.wraps else slice(1, -1)] = 1
    return sphere_mean(across.abs() + down.abs() + 2 * mixed.abs(), inner, camera)


def local_contrast(panoramas: Float[Tensor, "b 3 h w"], radius: int = 4) -> Float[Tensor, "b h w"]:
    """The standard deviation of brightness in the square around each pixel."""
    grey, side = (
        F.pad(wrap(panoramas.mean(1, keepdim=True), radius), (0, 0, radius, radius), "replicate"),
        2 * radius + 1,
    )
    moments = F.avg_pool2d(F.avg_pool2d(torch.cat([grey, grey.square()], dim=1), (1, side), 1), (side, 1), 1)
    return (moments[:, 1] - moments[:, 0].square()).clamp(min=0).sqrt()
