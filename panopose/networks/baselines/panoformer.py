"""PanoFormer (Shen et al., ECCV 2022): a U of transformer blocks that attend over patches tangent to the sphere.

We leave out stochastic depth, wrap the shifted samples across the seam, and read log range off every level on the way
up, since the loss needs several scales.
"""

import math
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from panopose.geometry.camera import Camera, pixel_rays
from panopose.geometry.image import sample
from panopose.networks.depth import accumulated_ranges
from panopose.networks.layers import wrap_across_seam
from panopose.networks.pretrained import normalise

LEVELS = 4
BLOCKS = 2
"""At each level, on the way down and on the way up."""
PATCH_TOKENS = 9
MAX_PATCH_STEP = math.pi / 5
"""A tangent plane cannot reach a coarse grid's neighbour at 90°. At 45° it would hit a pole, where x is undefined."""
RECOMPUTE_ABOVE = 2**22
"""A block with more inputs than this is run again in the backward pass, since it would keep some 30 copies of them."""


@lru_cache(maxsize=32)
def tangent_patches(camera: Camera, device: torch.device) -> Float[Tensor, "9 h w 2"]:
    """The pixels of a 3×3 grid, row by row, on the plane that touches the sphere at each pixel."""
    rays = pixel_rays(camera)
    east = np.cross([0, 1, 0], rays)
    east /= np.linalg.norm(east, axis=-1, keepdims=True)
    south = np.cross(rays, east)
    step = math.tan(min(camera.pixel_angle, MAX_PATCH_STEP))
    points = np.stack([rays + step * (x * east + y * south) for y in (-1, 0, 1) for x in (-1, 0, 1)])
    return torch.tensor(camera.project(points)[0], dtype=torch.float32, device=device)


class TangentAttention(nn.Module):
    """A token alone decides how to weigh the nine of its patch, and how far to shift each: the "token flow"."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.value, self.out = (nn.Linear(channels, channels) for _ in range(3))
        self.scores = nn.Linear(channels, heads * PATCH_TOKENS)
        self.flow = nn.Linear(channels, heads * PATCH_TOKENS * 2)
        for parameter in self.flow.parameters():
            nn.init.zeros_(parameter)

    def forward(self, tokens: Float[Tensor, "b h w c"], camera: Camera) -> Float[Tensor, "b h w c"]:
        query = self.query(tokens)
        weights = self._by_head(self.scores(query)).softmax(1)
        flow = self._by_head(self.flow(query)).unflatten(1, (PATCH_TOKENS, 2)).movedim(2, -1)
        x, y = (tangent_patches(camera, tokens.device) + flow).unbind(-1)
        pixels = torch.stack([x % camera.width, y], dim=-1).flatten(1, 2)
        patches = sample(self._by_head(self.value(tokens)), pixels, camera.wraps).unflatten(2, (PATCH_TOKENS, -1))
        attended = (patches * weights[:, None]).sum(2)
        return self.out(attended.unflatten(0, (-1, self.heads)).flatten(1, 2).movedim(1, -1))

    def _by_head(self, tokens: Float[Tensor, "b h w heads*c"]) -> Float[Tensor, "b*heads c h w"]:
        return tokens.movedim(-1, 1).unflatten(1, (self.heads, -1)).flatten(0, 1)


class LocalFeedForward(nn.Module):
    """The locally enhanced feed-forward network: a depthwise convolution between an MLP's two layers."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = 4 * channels
        self.widen = nn.Linear(channels, hidden)
        self.local = nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden)
        self.narrow = nn.Linear(hidden, channels)

    def forward(self, tokens: Float[Tensor, "b h w c"]) -> Float[Tensor, "b h w c"]:
        hidden = F.gelu(self.widen(tokens)).movedim(-1, 1)
        return self.narrow(F.gelu(self.local(hidden)).movedim(1, -1))


class Block(nn.Module):
    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.attention_norm, self.feed_forward_norm = nn.LayerNorm(channels), nn.LayerNorm(channels)
        self.attention = TangentAttention(channels, heads)
        self.feed_forward = LocalFeedForward(channels)

    def forward(self, tokens: Tensor, camera: Camera) -> Tensor:
        tokens = tokens + self.attention(self.attention_norm(tokens), camera)
        return tokens + self.feed_forward(self.feed_forward_norm(tokens))


class Level(nn.Module):
    """The blocks at one resolution."""

    def __init__(self, channels: int, head_channels: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(channels, channels // head_channels) for _ in range(BLOCKS))

    def forward(self, features: Float[Tensor, "b c h w"], camera: Camera) -> Float[Tensor, "b c h w"]:
        tokens, grid = features.movedim(1, -1), camera.resized(features.shape[-1])
        recompute = torch.is_grad_enabled() and tokens.numel() > RECOMPUTE_ABOVE
        for block in self.blocks:
            tokens = checkpoint(block, tokens, grid, use_reentrant=False) if recompute else block(tokens, grid)
        return tokens.movedim(-1, 1)


class PanoFormer(nn.Module):
    """`channels` is the width of the first level and of every attention head; the published network has 32."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        widths = [channels << level for level in range(LEVELS)]
        rising = widths[::-1]
        self.stem = nn.Conv2d(3, channels, 3, stride=2, padding=1)
        self.down = nn.ModuleList(Level(width, channels) for width in widths)
        self.halve = nn.ModuleList(nn.Conv2d(width, 2 * width, 4, stride=2, padding=1) for width in widths)
        self.bottom = Level(2 * widths[-1], channels)
        below = [2 * widths[-1], *(2 * width for width in rising[:-1])]
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(a, b, 2, stride=2) for a, b in zip(below, rising, strict=True))
        self.up = nn.ModuleList(Level(2 * width, channels) for width in rising)
        self.corrections = nn.ModuleList(_correction(2 * width) for width in rising)
        wrap_across_seam(self)

    def forward(self, images: Float[Tensor, "b 3 h w"], camera: Camera) -> list[Float[Tensor, "b y x"]]:
        """Range at 1/2, 1/4, 1/8 and 1/16 of the images' width."""
        features, skips, corrections = F.gelu(self.stem(normalise(images))), [], []
        for level, halve in zip(self.down, self.halve, strict=True):
            skips.append(level(features, camera))
            features = halve(skips[-1])
        features = self.bottom(features, camera)
        for enlarge, level, correction in zip(self.enlarge, self.up, self.corrections, strict=True):
            features = level(torch.cat([enlarge(features), skips.pop()], dim=1), camera)
            corrections.append(correction(features).float())
        return accumulated_ranges(corrections, camera)


def _correction(channels: int) -> nn.Module:
    """Starts at zero, on normalised features, so that the first steps cannot throw range to its limits."""
    output = nn.Conv2d(channels, 1, 1)
    for parameter in output.parameters():
        nn.init.zeros_(parameter)
    return nn.Sequential(nn.GroupNorm(1, channels), output)
