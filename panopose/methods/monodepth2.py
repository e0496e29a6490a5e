"""MonoDepth2 (Godard et al., ICCV 2019): minimum reprojection and auto-masking, all at full resolution."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from panopose.geometry.image import resize
from panopose.losses import reprojection_loss, smoothness_loss
from panopose.methods.baseline import AnyCameraSettings, Baseline, Triplets, TwoResNetsSettings, drive_presets, presets
from panopose.networks.baselines.convolutional import PairResNet, PoseRegressor, ResNet, SkipDecoder, UNet
from panopose.networks.layers import wrap_across_seam
from panopose.training.batch import Batch


class MonoDepth2Settings(AnyCameraSettings, TwoResNetsSettings):
    architecture: ClassVar[set[str]] = AnyCameraSettings.architecture | TwoResNetsSettings.architecture

    channels: int = Field(16, ge=1)
    """Of the depth decoder at full resolution. The pose decoder has 16 times as many."""
    smoothness: float = Field(1e-3, ge=0)
    """The weight of edge-aware smoothness at full resolution. It halves with each scale."""

    def depth_net_name(self) -> str:
        return self.backbone


class MonoDepth2(Baseline):
    settings_type = MonoDepth2Settings
    presets = presets(
        tiny={"backbone": "miniature", "pretrained": False, "channels": 4, "pose_layers": 2},
        quick={"channels": 8, "frozen_layers": 2, "pose_layers": 2, "pose_reduction": 2},
        paper={"train": {"batch_size": 12}},
    )
    for_drives = drive_presets(paper_size=(640, 192))
    rate_factors: Mapping[str, float] = {"depth_net.encoder": 0.2}

    def __init__(self, settings: MonoDepth2Settings) -> None:
        super().__init__(settings)
        self.settings, encoder = settings, ResNet(settings.backbone, frozen_layers=settings.frozen_layers)
        self.depth_net = UNet(encoder, SkipDecoder(encoder.channels, settings.channels, 1))
        pose_encoder, hidden = PairResNet(settings.backbone, settings.pose_layers), [16 * settings.channels] * 3
        self.pose_net = PoseRegressor(pose_encoder, hidden, self.camera, settings.pose_reduction)
        if self.camera.wraps:
            wrap_across_seam(self)
        self.to(memory_format=torch.channels_last)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return self.losses_of(self.triplets(batch))

    def losses_of(self, seen: Triplets) -> dict[str, Tensor]:
        frames, camera, photometric, smoothness = seen.frames, seen.frames.camera, [], []
        for scale, range_ in enumerate(seen.ranges):
            enlarged = 1 / resize(1 / range_[:, None], camera.width, camera.wraps)[:, 0]
            photometric.append(reprojection_loss(frames.images, frames.masks, enlarged, seen.T_source_target, camera))
            image = resize(frames.images[:, 0], range_.shape[-1], camera.wraps)
            smoothness.append(smoothness_loss(range_, image, camera.resized(range_.shape[-1])) / 2**scale)
        return {
            "photometric": torch.stack(photometric).mean(0),
            "smoothness": self.settings.smoothness * torch.stack(smoothness).mean(0),
        }
