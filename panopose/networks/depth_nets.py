"""The table of depth-nets: those that PanoPose's supplement compares in its table 4."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from panopose.geometry.camera import Camera
from panopose.networks.croco import PATCH
from panopose.networks.depth import DecoderLevel, DepthNet, decoded_ranges
from panopose.networks.layers import wrap_across_seam
from panopose.networks.panoformer import PanoFormer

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
    "resnet18": _resnet("resnet18.tv_in1k"),
    "resnet34": _resnet("resnet34.tv_in1k"),
    "resnet50": _resnet("resnet50.a1_in1k"),
    "resnet101": _resnet("resnet101.tv_in1k"),
    "panoformer": DepthNetKind(lambda size: PanoFormer(size.channels)),
    "croco": DepthNetKind(lambda size: CroCoDepthHead(size.token_width, size.channels)),
}
