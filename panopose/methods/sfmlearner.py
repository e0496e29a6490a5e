"""SfMLearner (Zhou et al., CVPR 2017): DispNet, and a pose CNN that also says which pixels it can explain.

Unlike the paper's, it has no batch norm, is not shown scaled or cropped frames, and enlarges by repeating pixels.
"""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from panopose.losses import curvature_loss
from panopose.methods.baseline import TRUSTED, AnyCameraSettings, Baseline, Frames, at_target, drive_presets, presets
from panopose.networks.baselines.convolutional import PlainEncoder, PoseRegressor, SkipDecoder, UNet, pose_cnn
from panopose.networks.layers import wrap_across_seam
from panopose.training.batch import Batch

MASK_LEVELS = 5
"""The masks' decoder shares so many levels of the pose-net."""


class SfMLearnerSettings(AnyCameraSettings):
    architecture: ClassVar[set[str]] = AnyCameraSettings.architecture | {"channels", "levels"}

    channels: int = Field(32, ge=4, multiple_of=4)
    """Of DispNet's first level. The pose-net has half as many."""
    levels: int = Field(7, ge=4, le=7)
    """How often both networks halve the resolution."""
    smoothness: float = Field(0.01, ge=0)
    """The weight of second-order smoothness at full resolution. It halves with each scale.

    At the paper's 0.5, depth stays constant, since we divide inverse range by its mean.
    """
    explainability: float = Field(0.2, gt=0)
    """The price of calling a pixel unexplained."""

    def depth_net_name(self) -> str:
        return "dispnet"


class SfMLearner(Baseline):
    settings_type = SfMLearnerSettings
    presets = presets(
        tiny={"channels": 8, "levels": 4},
        quick={"channels": 16, "levels": 5},
        paper={"train": {"batch_size": 4, "learning_rate": 2e-4}},
    )
    for_drives = drive_presets(paper_size=(416, 128))

    def __init__(self, settings: SfMLearnerSettings) -> None:
        super().__init__(settings)
        self.settings, half = settings, settings.channels // 2
        widths = [settings.channels * min(2**level, 16) for level in range(settings.levels)]
        self.depth_net = UNet(PlainEncoder(3, widths, convolutions=2), SkipDecoder(widths, half, 1, feedback=True))
        self.pose_net = PoseRegressor(pose_cnn(half, settings.levels), [], self.camera)
        self.mask_net = SkipDecoder(self.pose_net.encoder.channels[:MASK_LEVELS], half, outputs=2)
        if self.camera.wraps:
            wrap_across_seam(self)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Each scale rebuilds the images at its own size."""
        seen, scales = self.triplets(batch), []
        for range_, logits in zip(seen.ranges, self.mask_net(seen.pose_features[:MASK_LEVELS]), strict=True):
            frames = seen.frames.resized(range_.shape[-1])
            scales.append(self.losses_at_scale(frames, range_, seen.T_source_target, at_target(logits) + TRUSTED))
        return {name: torch.stack([terms[name] for terms in scales]).mean(0) for name in scales[0]}

    def losses_at_scale(self, frames: Frames, range_: Tensor, T: Tensor, logits: Tensor) -> dict[str, Tensor]:
        camera, (error, unexplained) = frames.camera, frames.explained(range_, T, logits)
        return {
            "photometric": 2 * error,  # the weights are for intensities in [-1, 1]
            "explainability": self.settings.explainability * unexplained,
            "smoothness": self.settings.smoothness * camera.width / self.camera.width * curvature_loss(range_, camera),
        }
