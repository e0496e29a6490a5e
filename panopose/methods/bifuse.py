"""BiFuse++ (Wang et al., TPAMI 2023): two projections fused, and a loss that trusts pixels by their contrast.

Unlike the paper's, its fusions and decoder have group norm, and the contrast weights are divided by their sum.
"""

from collections.abc import Mapping
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from panopose.geometry.image import resize
from panopose.losses import local_contrast, smoothness_loss
from panopose.methods.baseline import TRUSTED, Baseline, Frames, TwoResNetsSettings, at_target, presets
from panopose.networks.baselines.bifuse import BiFuseNet
from panopose.networks.baselines.convolutional import Backbone, PairResNet, PoseRegressor, output_layer
from panopose.networks.layers import wrap_across_seam
from panopose.training.batch import Batch


class BiFuseSettings(TwoResNetsSettings):
    architecture: ClassVar[set[str]] = TwoResNetsSettings.architecture | {"pose_backbone"}

    backbone: Backbone = "resnet34"
    """Of both of the depth-net's encoders."""
    pose_backbone: Backbone = "resnet18"
    channels: int = Field(32, ge=2, multiple_of=2)
    """Of the decoder at half resolution."""
    smoothness: float = Field(0.002, ge=0)
    """The weight of smoothness."""
    occlusion: float = Field(0.1, gt=0)
    """The price of calling a pixel occluded."""

    def depth_net_name(self) -> str:
        return "bifuse++"


class BiFuse(Baseline):
    settings_type = BiFuseSettings
    presets = presets(
        tiny={"backbone": "miniature", "pose_backbone": "miniature", "pretrained": False, "channels": 4},
        quick={"backbone": "resnet18", "frozen_layers": 2, "channels": 8, "pose_layers": 2, "pose_reduction": 2},
        paper={"train": {"learning_rate": 3e-4}},
    )
    rate_factors: Mapping[str, float] = {"depth_net.encoder": 0.2}

    def __init__(self, settings: BiFuseSettings) -> None:
        super().__init__(settings)
        self.settings, encoder = settings, PairResNet(settings.pose_backbone, settings.pose_layers)
        self.depth_net = BiFuseNet(settings.backbone, settings.frozen_layers, settings.channels)
        pose_net = PoseRegressor(encoder, [encoder.channels[-1] // 2], self.camera, settings.pose_reduction)
        self.pose_net = wrap_across_seam(pose_net)
        self.mask_net = wrap_across_seam(output_layer(encoder.channels[1], 2))
        self.to(memory_format=torch.channels_last)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        seen = self.triplets(batch)
        logits = resize(at_target(self.mask_net(seen.pose_features[1])), self.camera.width, wraps=True)
        return self.losses_of(seen.frames, seen.ranges[0], seen.T_source_target, logits + TRUSTED)

    def losses_of(self, frames: Frames, range_: Tensor, T: Tensor, logits: Tensor) -> dict[str, Tensor]:
        camera, target = frames.camera, frames.images[:, 0]
        error, occluded = frames.explained(range_, T, logits, local_contrast(target))
        return {
            "photometric": error,
            "occlusion": self.settings.occlusion * occluded,
            # With a blank image it heeds no edges.
            "smoothness": self.settings.smoothness * smoothness_loss(range_, torch.zeros_like(target), camera),
        }
