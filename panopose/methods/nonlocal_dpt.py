"""NonLocal-DPT (Yun et al., AAAI 2022), by the self-supervised half of its training.

The paper assumes level video, and here motion has six degrees of freedom. The consistency weights are ours. It starts
from ImageNet's ResNet-50 and the blocks of timm's hybrid ViT-B, and has no class token.
"""

from collections.abc import Mapping
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from panopose.geometry.pose import invert
from panopose.losses import photometric_error, range_disagreement, sphere_mean
from panopose.methods.baseline import Baseline, Frames, ResNetSettings, augmented, presets
from panopose.networks.baselines.convolutional import Backbone, PoseRegressor, ResNet, pose_cnn
from panopose.networks.baselines.dpt import NonLocalDPTNet
from panopose.networks.croco import StackSettings
from panopose.networks.layers import wrap_across_seam
from panopose.networks.pretrained import load_hub_weights
from panopose.training.batch import Batch

VIT_BASE, VIT_WEIGHTS = StackSettings(width=768, depth=12, heads=12), "vit_base_r50_s16_384.orig_in21k_ft_in1k"


class NonLocalDPTSettings(ResNetSettings):
    architecture: ClassVar[set[str]] = {"width", "backbone", "transformer", "channels", "pose_channels", "pose_levels"}

    backbone: Backbone = "resnet50"
    """What makes the transformer's tokens."""
    transformer: StackSettings = VIT_BASE
    """Only at this size are there ImageNet weights for it."""
    channels: int = Field(256, ge=2, multiple_of=2)
    """Of the fusion blocks."""
    pose_channels: int = Field(16, ge=1)
    """Of the pose CNN's first level."""
    pose_levels: int = Field(7, ge=4, le=7)
    depth_consistency: float = Field(0.1, ge=0)
    """The weight of agreement between the two frames' ranges."""
    pose_consistency: float = Field(0.05, ge=0)
    """The weight of agreement between the poses of a pair and of its reverse."""

    def depth_net_name(self) -> str:
        return "nonlocal-dpt"


class NonLocalDPT(Baseline):
    settings_type = NonLocalDPTSettings
    presets = presets(
        tiny={
            **{"backbone": "miniature", "pretrained": False, "transformer": {"width": 16, "depth": 2, "heads": 1}},
            **{"channels": 8, "pose_channels": 4, "pose_levels": 4},
        },
        quick={
            **{"backbone": "resnet18", "frozen_layers": 2, "transformer": {"width": 96, "depth": 4, "heads": 3}},
            **{"channels": 32, "pose_levels": 5},
        },
        paper={},
    )
    window_length = 2
    rate_factors: Mapping[str, float] = {"depth_net.encoder": 0.2}
    depth_net: NonLocalDPTNet

    def __init__(self, settings: NonLocalDPTSettings) -> None:
        super().__init__(settings)
        self.settings, encoder = settings, ResNet(settings.backbone, 4, settings.frozen_layers)
        self.depth_net = NonLocalDPTNet(encoder, settings.transformer, settings.channels, self.camera)
        self.pose_net = PoseRegressor(pose_cnn(settings.pose_channels, settings.pose_levels), [], self.camera)
        wrap_across_seam(self)

    def load_pretrained(self) -> None:
        super().load_pretrained()
        if self.pretrained and self.settings.transformer == VIT_BASE:
            load_hub_weights(self.depth_net.transformer, VIT_WEIGHTS)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        frames, inputs = augmented(batch)
        ranges = self.depth_net(inputs.flatten(0, 1))[0].unflatten(0, (-1, 2))
        T_second_first, T_reversed = self.pose_net(torch.cat([inputs, inputs.flip(1)]))[0].chunk(2)
        return self.losses_of(frames, ranges, T_second_first, T_reversed)

    def losses_of(
        self, frames: Frames, ranges: Tensor, T_second_first: Tensor, T_reversed: Tensor
    ) -> dict[str, Tensor]:
        """Each frame of a pair rebuilds the other. The pose of the reversed pair only has to undo the first."""
        swapped = Frames(frames.images.flip(1), frames.masks.flip(1), frames.camera)
        there = _one_way(frames, ranges, T_second_first)
        image, depth = (there + _one_way(swapped, ranges.flip(1), invert(T_second_first))) / 2
        loop = T_reversed @ T_second_first - torch.eye(4, device=ranges.device)
        return {
            "photometric": image,
            "depth_consistency": self.settings.depth_consistency * depth,
            "pose_consistency": self.settings.pose_consistency * loop.abs().sum((-2, -1)) / 3,
        }


def _one_way(frames: Frames, ranges: Tensor, T_source_target: Tensor) -> Tensor:
    """The errors of the image and of range, (2, b)."""
    camera, (rebuilt, valid) = frames.camera, frames.rebuilt(1, ranges[:, 0], T_source_target)
    disagreement = range_disagreement(ranges[:, 0], ranges[:, 1], T_source_target.detach(), camera)
    errors = photometric_error(rebuilt, frames.images[:, 0], camera), disagreement.abs()
    return torch.stack([sphere_mean(error, valid, camera) for error in errors])
