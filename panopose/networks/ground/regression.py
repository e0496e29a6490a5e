"""The network that regresses ground-relative parameters from a correlation volume (after Rocco et al. 2017)."""

from itertools import pairwise
from typing import Self

import timm
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor, nn

from panopose.geometry.ground_relative import from_changes
from panopose.networks.layers import SharedBatchNorm
from panopose.networks.pretrained import normalise

_SPREADS = (0.02, 0.01, 0.01, 0.2, 2.0, 0.05, 0.01, 0.015, 0.06)
"""About how much each output varies. Camera j's height, roll and pitch are output as changes from camera i's."""


class GroundNet(nn.Module):
    """`reach` keeps only the matches within so many cells along x, and half as many along y, listed by displacement."""

    def __init__(
        self, backbone: str, layers: int, size: tuple[int, int], reach: int, hidden: int, both_ways: bool
    ) -> None:
        super().__init__()
        self.both_ways = both_ways
        self.backbone = timm.create_model(backbone, features_only=True, out_indices=[layers])
        self.backbone.to(memory_format=torch.channels_last)
        rows, columns = (-(-side // 2 ** (layers + 1)) for side in size)
        matches = _nearby(rows, columns, reach) if reach else torch.arange(rows * columns).expand(rows * columns, -1)
        self.matches: Tensor
        self.register_buffer("matches", matches.contiguous(), persistent=False)
        self.regressor = nn.Sequential(
            *(nn.Conv2d(matches.shape[1], 128, 7, bias=False), SharedBatchNorm(128), nn.ReLU()),
            *(nn.Conv2d(128, 64, 5, bias=False), SharedBatchNorm(64), nn.ReLU(), nn.Flatten()),
            *(nn.Linear(64 * (rows - 10) * (columns - 10), hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU()),
            nn.Linear(hidden, 9),
        )

    def train(self, mode: bool = True) -> Self:
        """The backbone's batch norm keeps its stored statistics."""
        super().train(mode)
        self.backbone.eval()
        return self

    def features(self, images: Float[Tensor, "b 3 h w"], masks: Bool[Tensor, "b h w"]) -> Float[Tensor, "b c y x"]:
        """As in the paper, masks are not looked at."""
        return F.normalize(self.backbone(normalise(images).contiguous(memory_format=torch.channels_last))[0], dim=1)

    def forward(self, first: Float[Tensor, "b c y x"], second: Float[Tensor, "b c y x"]) -> Float[Tensor, "1 b 9"]:
        outputs = self._both_ways(first, second) if self.both_ways else self._outputs(first, second)
        return from_changes(outputs)[None]

    def _outputs(self, first: Tensor, second: Tensor) -> Tensor:
        similarity = F.pad(second.flatten(2).mT @ first.flatten(2), (0, 1))  # the last is for cells outside the image
        volume = F.normalize(F.relu(similarity.gather(2, self.matches.expand(len(first), -1, -1))), dim=2)
        return self.regressor(volume.mT.unflatten(2, first.shape[2:])) * first.new_tensor(_SPREADS)

    def _both_ways(self, first: Tensor, second: Tensor) -> Tensor:
        """Motion changes its sign with the frames' order and what the scene adds does not, so that cancels."""
        there, back = self._outputs(torch.cat([first, second]), torch.cat([second, first])).chunk(2)
        motion = (there - back)[:, 3:]
        # Only halfway through the turn is a step the same both ways.
        x, y, cos, sin = motion[:, :1], motion[:, 1:2], (motion[:, -1:] / 2).cos(), (motion[:, -1:] / 2).sin()
        return torch.cat([there[:, :3], cos * x - sin * y, sin * x + cos * y, motion[:, 2:]], dim=1)


def _nearby(rows: int, columns: int, reach: int) -> Tensor:
    """For each cell, the numbers of the cells around it."""
    numbers = torch.arange(rows * columns).view(rows, columns)
    padded = F.pad(numbers, (reach, reach, reach // 2, reach // 2), value=rows * columns)
    return padded.unfold(0, reach // 2 * 2 + 1, 1).unfold(1, 2 * reach + 1, 1).reshape(rows * columns, -1)


class Perception(nn.Module):
    """VGG-16 up to relu3_3, frozen."""

    NAME = "vgg16.tv_in1k"

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for widths in [(3, 64, 64), (64, 128, 128), (128, 256, 256, 256)]:
            layers += [nn.MaxPool2d(2)] if layers else []
            layers += [one for pair in pairwise(widths) for one in (_convolution(*pair), nn.ReLU())]
        self.features = nn.Sequential(*layers).requires_grad_(False).to(memory_format=torch.channels_last)

    def forward(self, images: Float[Tensor, "b 3 h w"]) -> Float[Tensor, "b 256 y x"]:
        return self.features(normalise(images).contiguous(memory_format=torch.channels_last))


def _convolution(inputs: int, outputs: int) -> nn.Conv2d:
    """Its random weights keep the features' size, so that the loss also works without pretrained ones."""
    layer = nn.Conv2d(inputs, outputs, 3, padding=1)
    nn.init.kaiming_normal_(layer.weight)
    return layer
