"""Checks that hold for any method: whether it has ended up predicting nothing, and how well it warps."""

import torch

from panopose.geometry.warp import warp
from panopose.losses import photometric_error, sphere_mean
from panopose.training.batch import Batch
from panopose.training.stage import Trainable

MIN_LOG_RANGE_SPREAD = 1e-3
MIN_MOTION = 1e-5
"""In radians: of rotation, and of parallax at the median range."""
MIN_IMAGE_CHANGE = 0.01


def diagnose(method: Trainable, *batches: Batch) -> str | None:
    """How the method has collapsed, going by the first two frames of each window, or None if it has not."""
    found = [method.predict(batch.images[:, :2], batch.masks[:, :2], batch.camera) for batch in batches]
    T = torch.cat([one.T_source_target for one in found])
    range_ = torch.cat([one.range_target_alone.flatten(1) for one in found])
    images = torch.cat([batch.images[:, :2] for batch in batches])
    if not (T.isfinite().all() and range_.isfinite().all()):
        return "the predictions are NaN"
    if range_.log().std(1).max() < MIN_LOG_RANGE_SPREAD:
        return "the depth is constant"
    turn = (T[:, :3, :3] - torch.eye(3, device=T.device)).abs().max()
    parallax = (T[:, :3, 3].norm(dim=1) / range_.median(1).values).max()
    if max(turn, parallax) < MIN_MOTION and images.diff(dim=1).abs().mean() > MIN_IMAGE_CHANGE:
        return "no motion is predicted although the images change"
    return None


@torch.no_grad()
def warp_errors(method: Trainable, batch: Batch) -> torch.Tensor:
    """The photometric error of each window's first pair. Unlike a loss, it means the same for any method."""
    images, camera = batch.images[:, :2], batch.camera
    prediction = method.predict(images, batch.masks[:, :2], camera)
    rebuilt, visible = warp(images[:, 1], prediction.range_target, prediction.T_source_target, camera)
    rebuilt = rebuilt.where(visible[:, None], images[:, 1])  # or looking away would pay
    return sphere_mean(photometric_error(rebuilt, images[:, 0], camera), batch.masks[:, 0], camera)
