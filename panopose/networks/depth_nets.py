"""The table of depth-nets: those that PanoPose's supplement compares in its table 4, and a head on DINOv2."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from panopose.geometry.camera import Camera
from panopose.geometry.image import pad, resize
from panopose.networks.baselines.panoformer import PanoFormer
from panopose.networks.croco import PATCH
from panopose.networks.depth import DecoderLevel, DepthNet, decoded_ranges, elevations, limited
from panopose.networks.dinov2 import COLUMNS, FEATURE_CHANNELS
from panopose.networks.layers import wrap_across_seam

CELLS = (8, 4, 2, 1)
"""Cells along a patch's side, from the finest map to the coarsest."""
RELIEF = 0.1
"""Scales what a pixel adds to the log range that it takes from cells, so that it learns slowly and adds no noise."""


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
    """As in DPT (Ranftl et al. 2021), on the pose-net's encoder. Range feeds only its decoder, so there is no cycle.

    The supplement does not describe its head. Rotary positions do not wrap, so range depends on where the seam lies.
    """

    def __init__(self, token_width: int, channels: int, wraps: bool = True) -> None:
        super().__init__()
        widths = [channels, 2 * channels, 3 * channels, 4 * channels]
        self.reassemble = nn.ModuleList(Reassemble(token_width, *size) for size in zip(widths, CELLS, strict=True))
        rising = widths[::-1]
        self.decoder = nn.ModuleList(map(DecoderLevel, [rising[0], *rising], rising, rising))
        wrap_across_seam(self, wraps)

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
    """The features say what a patch is and how far. The image says where within it the edges lie.

    It convolves cells of half a patch's side. Each pixel then takes the range of those around it that look like it.
    """

    DILATIONS = (1, 2, 4, 1)
    PIXELS = 4
    """Along a cell's side."""

    def __init__(self, channels: int, wraps: bool = True) -> None:
        super().__init__()
        width, fine, pixels = 6 * channels, 3 * channels, self.PIXELS
        self.embed, self.elevation = nn.Conv2d(FEATURE_CHANNELS, width, 1), nn.Conv2d(3, width, 1)
        self.context = nn.Sequential(*(ContextBlock(width, dilation) for dilation in self.DILATIONS))
        self.norm = nn.GroupNorm(4, width)
        self.coarse, self.spread = nn.Conv2d(width, 1, 1), nn.Conv2d(width, 4 * fine, 1)
        self.edges = nn.Sequential(nn.Conv2d(3 * pixels**2, fine, 1), nn.GELU(), nn.Conv2d(fine, fine, 1))
        self.refine = nn.ModuleList(nn.Conv2d(fine, fine, 3, padding=1) for _ in range(2))
        self.outputs = nn.Conv2d(fine, 1 + 10 * pixels**2, 1)
        self.log_likeness = nn.Parameter(torch.zeros(()))
        for parameter in (*self.coarse.parameters(), *self.outputs.parameters()):
            nn.init.zeros_(parameter)
        wrap_across_seam(self, wraps).to(memory_format=torch.channels_last)

    def forward(
        self, features: Float[Tensor, "b c rows columns"], images: Float[Tensor, "b 3 h w"], camera: Camera
    ) -> list[Float[Tensor, "b y x"]]:
        """Range at 8, 4, 2 and 1 pixels along a patch's side."""
        features, wraps, pixels = features.contiguous(memory_format=torch.channels_last), camera.wraps, self.PIXELS
        maps = self.norm(self.context(self.embed(features) + self.elevation(elevations(features, camera))))
        colours = F.pixel_unshuffle((resize(images, 2 * pixels * COLUMNS, wraps) + 0.1).log(), pixels)
        colours = colours.unflatten(1, (3, -1))
        means = colours.mean(2)
        detail = (4 * (colours - means[:, :, None])).flatten(1, 2).contiguous(memory_format=torch.channels_last)
        cells = F.pixel_shuffle(self.spread(maps), 2) + self.edges(detail)
        for layer in self.refine:
            cells = cells + layer(F.gelu(cells))
        own, relief, logits = self.outputs(F.gelu(cells)).contiguous().split([1, pixels**2, 9 * pixels**2], dim=1)
        log_range = resize(self.coarse(maps), 2 * COLUMNS, wraps) + own
        unlike = (colours[:, :, None] - neighbours(means, wraps)[:, :, :, None]).abs().sum(1)
        logits = logits.unflatten(1, (9, -1)) + _nearness(pixels, images.device) - self.log_likeness.exp() * unlike
        taken = (logits.softmax(1) * neighbours(log_range, wraps)[:, 0, :, None]).sum(1)
        finest = limited(F.pixel_shuffle(taken + RELIEF * relief, pixels))
        return [resize(finest, finest.shape[-1] >> halvings, wraps)[:, 0].exp() for halvings in range(4)]


def neighbours(maps: Float[Tensor, "b c h w"], wraps: bool) -> Float[Tensor, "b c 9 h w"]:
    padded, (height, width) = pad(maps, wraps), maps.shape[-2:]
    return torch.stack([padded[..., y : y + height, x : x + width] for y in range(3) for x in range(3)], dim=2)


@cache
def _nearness(pixels: int, device: torch.device) -> Float[Tensor, "9 pixels*pixels 1 1"]:
    """Logits with which the cells around a pixel interpolate smoothly."""
    cells, places = torch.arange(3.0) - 1, (torch.arange(pixels) + 0.5) / pixels - 0.5
    distances = torch.cdist(torch.cartesian_prod(cells, cells), torch.cartesian_prod(places, places))
    return (-2 * distances.square())[..., None, None].to(device)


@dataclass(frozen=True)
class DepthNetSize:
    channels: int
    frozen_layers: int
    token_width: int
    """Of the pose-net's encoder."""
    wraps: bool = True


@dataclass(frozen=True)
class DepthNetKind:
    build: Callable[[DepthNetSize], nn.Module]
    weights: str | None = None
    """The name in timm of ImageNet weights for its `encoder`."""


def _resnet(weights: str) -> DepthNetKind:
    return DepthNetKind(lambda size: DepthNet(weights, size.channels, size.frozen_layers, size.wraps), weights)


DEPTH_NETS = {
    "dinov2": DepthNetKind(lambda size: Dinov2DepthHead(size.channels, size.wraps)),
    "resnet18": _resnet("resnet18.tv_in1k"),
    "resnet34": _resnet("resnet34.tv_in1k"),
    "resnet50": _resnet("resnet50.a1_in1k"),
    "resnet101": _resnet("resnet101.tv_in1k"),
    "panoformer": DepthNetKind(lambda size: PanoFormer(size.channels)),
    "croco": DepthNetKind(lambda size: CroCoDepthHead(size.token_width, size.channels, size.wraps)),
}
