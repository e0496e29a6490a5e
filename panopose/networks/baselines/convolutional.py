"""The baselines' convolutional encoders, decoders and pose regressor."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import roma
import timm
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from panopose.geometry.camera import Camera
from panopose.geometry.image import area_grid, ray_grid, resize
from panopose.geometry.pose import pose_from
from panopose.networks.pretrained import load_hub_weights

SCALES = 4
_KERNELS = (7, 5)
"""Of the first two levels. The others' are 3."""
Backbone = Literal["miniature", "resnet18", "resnet34", "resnet50"]
"""`miniature` is for tests. It has no ImageNet weights."""
_MINIATURE: dict[str, Any] = {"layers": (1, 1, 1, 1), "channels": (16, 16, 24, 32)}
TURN_SCALE, STEP_SCALE = 0.01, 0.05
"""Radians, and units of range, for an output of 1. The papers' step of 0.01 goes with a range that starts at 0.2."""


def range_from(logits: Float[Tensor, "b 1 h w"]) -> Float[Tensor, "b h w"]:
    """Inverse range is 10 sigmoid + 0.01. The shift starts it at 1, so that it has room to move either way."""
    return 1 / (10 * torch.sigmoid(logits[:, 0].float() - 2.2) + 0.01)


def convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Conv2d:
    """Started so that a deep stack with no normalisation keeps the size of its signal."""
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    nn.init.zeros_(layer.get_parameter("bias"))
    return layer


def output_layer(inputs: int, outputs: int, kernel: int = 3) -> nn.Conv2d:
    """Starts near zero: random motion or range would put the warp outside its basin."""
    layer = convolution(inputs, outputs, kernel)
    nn.init.normal_(layer.weight, std=0.1 / (kernel * inputs**0.5))
    return layer


class PlainEncoder(nn.Module):
    """Each level halves the resolution, with so many `convolutions`."""

    def __init__(self, inputs: int, channels: Sequence[int], convolutions: int) -> None:
        super().__init__()
        self.channels, self.levels = list(channels), nn.ModuleList()
        for index, (before, after) in enumerate(zip([inputs, *channels], channels, strict=False)):
            kernel = _KERNELS[index] if index < len(_KERNELS) else 3
            layers = [convolution(before, after, kernel, stride=2)]
            layers += [convolution(after, after, kernel) for _ in range(convolutions - 1)]
            self.levels.append(nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU()))))

    def forward(self, features: Tensor) -> list[Tensor]:
        features = features.contiguous(memory_format=torch.channels_last)
        return [features := level(features) for level in self.levels]


class SkipDecoder(nn.Module):
    """Climbs an encoder's levels back to the image's size, with an output at each of the last four.

    `channels` are its own at full resolution and double with each level. With `feedback`, a level also sees the
    output of the one before.
    """

    def __init__(self, encoded: Sequence[int], channels: int, outputs: int, feedback: bool = False) -> None:
        super().__init__()
        self.feedback, widths = feedback, [channels * min(2**level, 32) for level in range(len(encoded))]
        joined = [skip + outputs * (feedback and level < SCALES - 1) for level, skip in enumerate([0, *encoded[:-1]])]
        self.reduce = nn.ModuleList(map(convolution, [*widths[1:], encoded[-1]], widths))
        self.mix = nn.ModuleList(convolution(width + more, width) for width, more in zip(widths, joined, strict=True))
        self.heads = nn.ModuleList(output_layer(width, outputs) for width in widths[:SCALES])

    def forward(self, encoded: list[Tensor]) -> list[Tensor]:
        """The finest first."""
        features, outputs = encoded[-1], list[Tensor]()
        for level in reversed(range(len(encoded))):
            skips = encoded[level - 1 : level] if level else []
            size = skips[0].shape[-2:] if skips else [2 * side for side in features.shape[-2:]]
            coarse = [F.elu(self.reduce[level](features)), *(outputs[:1] if self.feedback else [])]
            features = F.elu(self.mix[level](torch.cat([*(F.interpolate(one, size) for one in coarse), *skips], dim=1)))
            if level < SCALES:
                outputs.insert(0, self.heads[level](features))
        return outputs


class UNet(nn.Module):
    """Range at full, half, quarter and eighth resolution."""

    def __init__(self, encoder: nn.Module, decoder: SkipDecoder) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder

    def forward(self, images: Float[Tensor, "b 3 h w"]) -> list[Float[Tensor, "b y x"]]:
        return [range_from(logits) for logits in self.decoder(self.encoder(images))]


class ResNet(nn.Module):
    """Level 0 is the stem, at half the resolution. Each further one halves it again."""

    def __init__(self, backbone: Backbone, levels: int = 5, frozen_layers: int = 0) -> None:
        super().__init__()
        name, changes = ("resnet18", _MINIATURE) if backbone == "miniature" else (backbone, {})
        body: Any = timm.create_model(name, features_only=True, out_indices=tuple(range(levels)), **changes)
        self.body: Any = body
        self.backbone, self.channels = backbone, list[int](body.feature_info.channels())
        if frozen_layers:
            for name, part in self.body.named_children():
                part.requires_grad_(name.startswith("layer") and int(name.removeprefix("layer")) > frozen_layers)

    def load_pretrained(self) -> None:
        load_hub_weights(self.body, f"{self.backbone}.tv_in1k")

    def train(self, mode: bool = True) -> Self:
        """Batch norm keeps its stored statistics, so that a window's loss does not depend on its batch."""
        return super().train(False)

    def level(self, index: int, features: Tensor) -> Tensor:
        body = self.body
        if index == 0:
            return body.act1(body.bn1(body.conv1(features.contiguous(memory_format=torch.channels_last))))
        return body[f"layer{index}"](body.maxpool(features) if index == 1 else features)

    def forward(self, features: Tensor) -> list[Tensor]:
        return [features := self.level(index, features) for index in range(len(self.channels))]


class PairResNet(ResNet):
    """Takes the mean and the difference of two images.

    ImageNet's filters see the mean, and others of them the difference. Copying the same filters to both images, as
    the papers do, starts blind to the order of the two, which takes thousands of steps to undo.
    """

    def __init__(self, backbone: Backbone, layers: int) -> None:
        super().__init__(backbone, layers + 1)
        self.body.conv1 = nn.Conv2d(6, self.channels[0], 7, stride=2, padding=3, bias=False)

    def load_pretrained(self) -> None:
        single = ResNet(self.backbone, len(self.channels))
        single.load_pretrained()
        weights = single.state_dict()
        filters = weights["body.conv1.weight"]
        self.load_state_dict(weights | {"body.conv1.weight": torch.cat([filters, filters.roll(1, 0)], dim=1)})


def pose_cnn(channels: int, levels: int) -> PlainEncoder:
    """SfMLearner's: one strided convolution a level."""
    return PlainEncoder(6, [channels * min(2**level, 16) for level in range(levels)], convolutions=1)


class PoseRegressor(nn.Module):
    """`hidden` are the channels of the convolutions between the encoder and the votes. Frames are reduced first."""

    def __init__(
        self, encoder: PlainEncoder | PairResNet, hidden: list[int], camera: Camera, reduction: int = 1
    ) -> None:
        super().__init__()
        self.encoder, self.camera, self.reduction = encoder, camera, reduction
        widths = [encoder.channels[-1], *hidden]
        layers = [convolution(widths[k], widths[k + 1], kernel=3 if k else 1) for k in range(len(hidden))]
        self.hidden = nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU())))
        self.votes = output_layer(widths[-1], 4 * 6, kernel=1)

    def forward(self, pairs: Float[Tensor, "b 2 3 h w"]) -> tuple[Float[Tensor, "b 4 4"], list[Tensor]]:
        """`T_second_first`, and the encoder's features."""
        stacked = torch.cat([pairs.mean(1), pairs[:, 1] - pairs[:, 0]], dim=1)
        features = self.encoder(resize(stacked, self.camera.width // self.reduction, self.camera.wraps))
        motion = self._pooled(self.votes(self.hidden(features[-1])).float())
        return pose_from(roma.rotvec_to_rotmat(TURN_SCALE * motion[:, :3]), STEP_SCALE * motion[:, 3:]), features

    def _pooled(self, votes: Float[Tensor, "b 24 y x"]) -> Float[Tensor, "b 6"]:
        """A vote may depend on its cell's ray. Once convolutions wrap, a plain mean cannot tell ahead from behind."""
        rays, areas = ray_grid(self.camera, votes.device), area_grid(self.camera, votes.device)
        weights = F.adaptive_avg_pool2d(torch.cat([areas[None], 3 * rays * areas]), (votes.shape[2], votes.shape[3]))
        return (votes.unflatten(1, (6, 4)) * weights).sum(2).mean((-2, -1))
