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
HIDDEN_BEYOND = 0.15
"""A patch is hidden from the source if that sees a log range which differs from the patch's by more."""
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


def typical_range(range_: Float[Tensor, "b y x"], camera: Camera) -> Float[Tensor, "b 1 1"]:
    """The harmonic mean, which the sky cannot sway."""
    return 1 / sphere_mean(1 / range_, torch.ones_like(range_), camera.resized(range_.shape[-1]))[:, None, None]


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


def mean_reprojection_loss(
    images: Float[Tensor, "b n 3 h w"],
    masks: Bool[Tensor, "b n h w"],
    range_target: Float[Tensor, "b h w"],
    T_source_target: Float[Tensor, "b n-1 4 4"],
    camera: Camera,
) -> Float[Tensor, " b"]:
    """Rebuild the first image from each of the others (Zhou et al. 2017), for a pose that is still to be learned.

    A minimum falls with any warp that differs from the rest, so it leads such a pose away from the small true one.
    """
    rays, losses = ray_grid(camera, images.device), []
    for k in range(1, images.shape[1]):
        errors, seen = _errors(images, masks, range_target, T_source_target, k, rays, camera)
        losses.append(sphere_mean(errors, seen & masks[:, 0], camera))
    return torch.stack(losses).mean(0)


def _errors(
    images: Tensor, masks: Tensor, range_target: Tensor, T_source_target: Tensor, k: int, rays: Tensor, camera: Camera
) -> tuple[Tensor, Tensor]:
    """Of the target as frame `k` shows it, and where that does."""
    pixels, visible = camera.project(moved_rays(rays, range_target, T_source_target[:, k - 1]))
    seen = visible & (sample(masks[:, k, None].float(), pixels.detach(), camera.wraps)[:, 0] > 0.99)
    return photometric_error(sample(images[:, k], pixels, camera.wraps), images[:, 0], camera), seen


@kernel
def _least_errors(
    images: Tensor, masks: Tensor, range_target: Tensor, T_source_target: Tensor, rays: Tensor, camera: Camera
) -> Tensor:
    errors = []
    for k in range(1, images.shape[1]):
        warped, seen = _errors(images, masks, range_target, T_source_target, k, rays, camera)
        errors += [warped.where(seen, UNSEEN), photometric_error(images[:, k], images[:, 0], camera)]
    return reduce(lambda least, error: error.where(error < least, least), errors)


def smoothness_loss(
    range_: Float[Tensor, "b h w"], image: Float[Tensor, "b 3 h w"], camera: Camera
) -> Float[Tensor, " b"]:
    """Penalise steps in inverse range, over its mean, except where the image has an edge too."""
    penalty = _steps_off_edges(_relative_inverse(range_, camera), image, camera)
    return sphere_mean(penalty, torch.ones_like(penalty), camera)


def _relative_inverse(range_: Float[Tensor, "b h w"], camera: Camera) -> Float[Tensor, "b 1 h w"]:
    """Over its mean on the sphere. A mean of pixels would let a network escape a penalty by bringing the poles near."""
    return (typical_range(range_, camera) / range_)[:, None]


@kernel
def _steps_off_edges(inverse_range: Tensor, image: Tensor, camera: Camera) -> Tensor:
    both = torch.cat([inverse_range, image], dim=1)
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
    values, slopes, offsets = [], [], None
    for range_ in ranges:
        small = camera.resized(min(range_.shape[-1], camera.width))
        wanted, weights = (one.flatten(0, 1) for one in _pooled(labels, confidence, small))
        errors = resize(range_.log(), small.width, small.wraps).flatten(0, 1) - wanted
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


def matching_loss(
    similarity: Float[Tensor, "b tokens tokens"],
    labels: Float[Tensor, "b 2 h w"],
    confidence: Float[Tensor, "b 2 h w"],
    T_source_target: Float[Tensor, "b 4 4"],
    patches: Camera,
) -> Float[Tensor, " b"]:
    """The cross-entropy of where each of the target's patches lies in the source, if it shows there."""
    log_ranges, shares = _pooled(labels, confidence, patches)
    target, source = log_ranges.exp().unbind(1)
    pixels, visible = patches.project(moved_points(target, T_source_target, patches))
    is_shown = visible & (range_disagreement(target, source, T_source_target, patches).abs() < HIDDEN_BEYOND)
    weights = ((shares[:, 0] > 0.1) * is_shown * area_grid(patches, labels.device)).flatten(1)
    maps = similarity.log_softmax(-1).view(-1, 1, patches.height, patches.width)
    errors = -sample(maps, pixels.reshape(-1, 1, 1, 2), patches.wraps).view_as(weights)
    return (errors * weights).sum(1) / weights.sum(1).clamp(min=0.1 * weights.shape[1])


def _pooled(
    ranges: Float[Tensor, "b n h w"], confidence: Float[Tensor, "b n h w"], camera: Camera
) -> tuple[Tensor, Tensor]:
    """Log range and confidence at the camera's size."""
    total, weights = (resize(one, camera.width, camera.wraps) for one in (ranges.log() * confidence, confidence))
    return total / weights.clamp(min=1e-6), weights


def robust_mean(values: Tensor, weights: Tensor, camera: Camera) -> Tensor:
    """Near the weighted median of each image."""
    mean = sphere_mean(values, weights, camera)
    for _ in range(2):
        mean = sphere_mean(values, weights / ((values - mean[:, None, None]).detach().abs() + 0.05), camera)
    return mean


def curvature_loss(range_: Float[Tensor, "b h w"], camera: Camera) -> Float[Tensor, " b"]:
    """Penalise the second differences of inverse range, over its mean. An even slope costs nothing."""
    padded = pad(_relative_inverse(range_, camera), camera.wraps)[:, 0]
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
