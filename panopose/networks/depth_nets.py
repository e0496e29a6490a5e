"""The table of depth-nets: those that PanoPose's supplement compares in its table 4, and a head on DINOv2."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from panopose.geometry.camera import Camera
from panopose.geometry.image import resize
from panopose.networks.baselines.panoformer import PanoFormer
from panopose.networks.croco import PATCH
from panopose.networks.depth import DecoderLevel, DepthNet, accumulated_ranges, decoded_ranges, elevations
from panopose.networks.dinov2 import COLUMNS, FEATURE_CHANNELS
from panopose.networks.layers import wrap_across_seam

CELLS = (8, 4, 2, 1)
"""Cells along a patch's side, from the finest map to the coarsest."""


class Reassemble(nn.Module):
    """Spreads each token over the cells of its patch."""

    def __init__(self, token_width: int, channels: int, cells: int) -> None:
        super().__init__()
        self.cells = cells
        self.norm = nn.LayerNorm(token_width)
        self.spread = nn.Linear(token_width, channels * cells**2)

    def forward(self, tokens: Float[Tensor, "b tokens width"], columns: int) -> Float[Tensor, "b c y x"]:
        return F.pixel_shuffle(self.spread(self.norm(tokens)).mT.unflatten(-1, (-1, columns)), self.cells)


class CroCoDepthHead(nn.Module):
    """As in DPT (Ranftl et al. 2021), on the pose-net's encoder. Range feeds only its decoder, so there is no cycle."""

    def __init__(self, token_width: int, channels: int) -> None:
        super().__init__()
        widths = [channels, 2 * channels, 3 * channels, 4 * channels]
        self.reassemble = nn.ModuleList(Reassemble(token_width, *size) for size in zip(widths, CELLS, strict=True))
        rising = widths[::-1]
        self.decoder = nn.ModuleList(map(DecoderLevel, [rising[0], *rising], rising, rising))
        wrap_across_seam(self)

    def forward(self, layers: list[Float[Tensor, "b tokens width"]], camera: Camera) -> list[Float[Tensor, "b y x"]]:
        """Range at 1/2 to 1/16 of the images' width, from four evenly spaced blocks. Later ones give coarser maps."""
        taps = [layers[math.ceil(len(layers) * (index + 1) / len(CELLS)) - 1] for index in range(len(CELLS))]
        maps = [part(tokens, camera.width // PATCH) for part, tokens in zip(self.reassemble, taps, strict=True)]
        return decoded_ranges(self.decoder, maps[-1], maps, camera)


class ContextBlock(nn.Module):
    """A residual block that also sees its row's mean and the panorama's: a room has one floor and one ceiling."""

    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(4, channels)
        self.near = nn.Conv2d(channels, channels, 3, padding=dilation, dilation=dilation)
        self.row, self.whole, self.mix = (nn.Conv2d(channels, channels, 1) for _ in range(3))

    def forward(self, maps: Tensor) -> Tensor:
        rows = (normed := self.norm(maps)).mean(-1, keepdim=True)
        return maps + self.mix(F.gelu(self.near(normed) + (self.row(rows) + self.whole(rows.mean(-2, keepdim=True)))))


class Dinov2DepthHead(nn.Module):
    """The features say what a patch is and how far. The image says only where within it the edges lie."""

    DILATIONS = (1, 2, 4, 1)

    def __init__(self, channels: int) -> None:
        super().__init__()
        width, widths, edges = 6 * channels, [3 * channels, 3 * channels // 2, channels // 2], channels // 2
        self.embed, self.elevation = nn.Conv2d(FEATURE_CHANNELS, width, 1), nn.Conv2d(3, width, 1)
        self.context = nn.Sequential(*(ContextBlock(width, dilation) for dilation in self.DILATIONS))
        self.coarsest = nn.Conv2d(width, 1, 1)
        nn.init.zeros_(self.coarsest.weight)
        self.spread = nn.ModuleList(nn.Conv2d(width, edges * cells**2, 1) for cells in (4, 2))
        self.edges = nn.ModuleList(
            nn.Conv2d(before, edges, 3 + halves, stride=1 + halves, padding=1)
            for before, halves in [(3, 0), (edges, 1), (edges, 1)]
        )
        self.decoder = nn.ModuleList(map(DecoderLevel, [width, *widths], [2 * edges, 2 * edges, edges], widths))
        wrap_across_seam(self).to(memory_format=torch.channels_last)

    def forward(
        self, features: Float[Tensor, "b c rows columns"], images: Float[Tensor, "b 3 h w"], camera: Camera
    ) -> list[Float[Tensor, "b y x"]]:
        """Range at 8, 4, 2 and 1 cells along a patch's side."""
        maps = self.context(self.embed(features) + self.elevation(elevations(features, camera)))
        edges = (4 * resize(images, 8 * COLUMNS, camera.wraps) - 2).contiguous(memory_format=torch.channels_last)
        skips = [edges := F.elu_(layer(edges)) for layer in self.edges]
        for place, (spread, cells) in enumerate(zip(self.spread, (4, 2), strict=True), 1):
            skips[place] = torch.cat([skips[place], F.pixel_shuffle(spread(maps), cells)], dim=1)
        corrections = [self.coarsest(maps).float()]
        for level, skip in zip(self.decoder, reversed(skips), strict=True):
            maps, correction = level(maps, skip, camera)
            corrections.append(correction)
        return accumulated_ranges(corrections, camera)


@dataclass(frozen=True)
class DepthNetSize:
    channels: int
    frozen_layers: int
    token_width: int
    """Of the pose-net's encoder."""


@dataclass(frozen=True)
class DepthNetKind:
    build: Callable[[DepthNetSize], nn.Module]
    weights: str | None = None
    """The name in timm of ImageNet weights for its `encoder`."""


def _resnet(weights: str) -> DepthNetKind:
    return DepthNetKind(lambda size: DepthNet(weights, size.channels, size.frozen_layers), weights)


DEPTH_NETS = {
    "dinov2": DepthNetKind(lambda size: Dinov2DepthHead(size.channels)),
    "resnet18": _resnet("resnet18.tv_in1k"),
    "resnet34": _resnet("resnet34.tv_in1k"),
    "resnet50": _resnet("resnet50.a1_in1k"),
    "resnet101": _resnet("resnet101.tv_in1k"),
    "panoformer": DepthNetKind(lambda size: PanoFormer(size.channels)),
    "croco": DepthNetKind(lambda size: CroCoDepthHead(size.token_width, size.channels)),
}
