"""The depth-net: a ResNet encoder, and a decoder that refines log range from coarse to fine."""

from typing import Self

import timm
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from panopose.geometry.camera import Camera
from panopose.geometry.image import ray_grid, resize
from panopose.networks.layers import wrap_across_seam
from panopose.networks.pretrained import normalise

LOG_RANGE_LIMIT = 6.0
"""Range stays within e^±6 of the network's unit."""
MAGNIFICATION = 3.5
"""A drive's narrow view is taken for a panorama's scene that is so many times as deep, so one network suits both."""


def limited(log_range: Tensor) -> Tensor:
    return LOG_RANGE_LIMIT * torch.tanh(log_range / LOG_RANGE_LIMIT)


def elevations(maps: Tensor, camera: Camera) -> Float[Tensor, "1 3 y 1"]:
    """Convolutions cannot tell how high in the image they are, yet that alone gives the range of level ground."""
    rays = ray_grid(camera.resized(maps.shape[-1]), maps.device)[None, :, :, :1]
    down = rays[:, 1:2] if camera.wraps else MAGNIFICATION * rays[:, 1:2] / rays[:, 2:]
    return torch.cat([down, down.abs(), (down.abs() + 0.1).log()], dim=1)


def along_rays(output: Float[Tensor, "b y x"], camera: Camera) -> Float[Tensor, "b y x"]:
    """A depth-net's output as range. Through a pinhole it gives depth, on which alone a thing's size there depends."""
    if camera.wraps:
        return output
    return MAGNIFICATION * output / ray_grid(camera.resized(output.shape[-1]), output.device)[2]


class DecoderLevel(nn.Module):
    """Doubles the resolution, takes in the encoder's features, and corrects log range."""

    def __init__(self, coarse_channels: int, skip_channels: int, channels: int) -> None:
        super().__init__()
        self.reduce = nn.Conv2d(coarse_channels, channels, 1)
        self.skip = nn.Conv2d(skip_channels, channels, 1)
        self.elevation = nn.Conv2d(3, channels, 1)
        self.norm = nn.GroupNorm(4, channels)
        self.mix = nn.Conv2d(channels, channels, 3, padding=1)
        self.correction = nn.Conv2d(channels, 1, 3, padding=1)
        for parameter in self.correction.parameters():
            nn.init.zeros_(parameter)

    def forward(self, coarse: Tensor, skip: Tensor, camera: Camera) -> tuple[Tensor, Tensor]:
        merged = resize(self.reduce(coarse), skip.shape[-1], camera.wraps) + self.skip(skip)
        features = F.elu_(self.mix(F.elu_(self.norm(merged) + self.elevation(elevations(skip, camera)))))
        return features, self.correction(features).float()


class DepthNet(nn.Module):
    def __init__(self, backbone: str, channels: int, frozen_layers: int, wraps: bool = True) -> None:
        super().__init__()
        self.encoder = timm.create_model(backbone, features_only=True)
        if frozen_layers:
            for name, part in self.encoder.named_children():
                part.requires_grad_(name.startswith("layer") and int(name.removeprefix("layer")) > frozen_layers)
        *skips, deepest = self.encoder.feature_info.channels()  # type: ignore[operator, union-attr]
        widths = [deepest, 4 * channels, 3 * channels, 2 * channels, channels]
        self.decoder = nn.ModuleList(map(DecoderLevel, widths, reversed(skips), widths[1:]))
        wrap_across_seam(self, wraps).to(memory_format=torch.channels_last)

    def train(self, mode: bool = True) -> Self:
        """Batch norm keeps its stored statistics, so a frame's range never depends on the rest of the batch."""
        super().train(mode)
        self.encoder.eval()
        return self

    def forward(self, images: Float[Tensor, "b 3 h w"], camera: Camera) -> list[Float[Tensor, "b y x"]]:
        """Range at 1/2, 1/4, 1/8 and 1/16 of the images' width."""
        *skips, features = self.encoder(normalise(images))
        return decoded_ranges(self.decoder, features, skips, camera)


def decoded_ranges(decoder: nn.ModuleList, features: Tensor, skips: list[Tensor], camera: Camera) -> list[Tensor]:
    """Take `features` up through a decoder's levels. The skips and the ranges are both finest first."""
    corrections = []
    for level, skip in zip(decoder, reversed(skips), strict=True):
        features, correction = level(features, skip, camera)
        corrections.append(correction)
    return accumulated_ranges(corrections, camera)


def accumulated_ranges(corrections: list[Float[Tensor, "b 1 y x"]], camera: Camera) -> list[Float[Tensor, "b y x"]]:
    """Sum corrections of log range, given coarsest first, into a range at each one's size, finest first."""
    log_range, ranges = torch.zeros_like(corrections[0]), []
    for correction in corrections:
        log_range = resize(log_range, correction.shape[-1], camera.wraps) + correction
        ranges.append(limited(log_range[:, 0]).exp())
    return ranges[::-1]
