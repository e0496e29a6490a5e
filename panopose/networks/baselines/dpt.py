"""A hybrid dense-prediction transformer (Ranftl et al. 2021) whose fusion blocks are non-local (Yun et al. 2022)."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from panopose.geometry.camera import Camera
from panopose.geometry.image import resize
from panopose.networks.baselines.convolutional import ResNet, convolution, output_layer, range_from
from panopose.networks.croco import StackSettings

PATCH = 16


class NonLocal(nn.Module):
    """Adds to each cell what it gathers from the whole image: the embedded Gaussian of Wang et al. 2018."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query, self.value = nn.Conv2d(channels, channels // 2, 1), nn.Conv2d(channels, channels // 2, 1)
        self.key = nn.Conv2d(channels, channels // 2, 1, bias=False)
        self.out = output_layer(channels // 2, channels, kernel=1)

    def forward(self, features: Tensor) -> Tensor:
        pool = 2 if features.shape[-1] > 8 else 1
        pooled = (F.max_pool2d(layer(features), pool) for layer in (self.key, self.value))
        query, key, value = (one.flatten(2).mT[:, None].contiguous() for one in (self.query(features), *pooled))
        gathered = F.scaled_dot_product_attention(query, key, value)[:, 0]
        return features + self.out(gathered.mT.unflatten(2, features.shape[2:]))


class ResidualUnit(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.second(F.relu(self.first(F.relu(features))))


class NonLocalFusion(nn.Module):
    """Joins the coarser path with one level of the encoder, and doubles the resolution."""

    def __init__(self, channels: int, has_skip: bool) -> None:
        super().__init__()
        self.non_local, self.skip = NonLocal(channels), ResidualUnit(channels) if has_skip else None
        self.refine = nn.Sequential(ResidualUnit(channels), nn.Conv2d(channels, channels, 1))

    def forward(self, path: Tensor, skip: Tensor) -> Tensor:
        path = self.refine(self.non_local(path) + (self.skip(skip) if self.skip else 0))
        return resize(path, 2 * path.shape[-1], wraps=True)


class Transformer(nn.Module):
    """Its blocks have the names of timm's ViT, so that they can take its weights."""

    def __init__(self, stack: StackSettings) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(stack.width, stack.heads, qkv_bias=True) for _ in range(stack.depth))

    def forward(self, tokens: Tensor) -> list[Tensor]:
        """After three quarters of the blocks, and after all."""
        outputs = [tokens := block(tokens) for block in self.blocks]
        return [outputs[max(3 * len(outputs) // 4 - 1, 0)], tokens]


class NonLocalDPTNet(nn.Module):
    def __init__(self, encoder: ResNet, stack: StackSettings, channels: int, camera: Camera) -> None:
        super().__init__()
        self.encoder, self.transformer = encoder, Transformer(stack)
        self.embed = nn.Conv2d(encoder.channels[3], stack.width, 1)
        self.positions = nn.Parameter(0.02 * torch.randn(stack.width, camera.height // PATCH, camera.width // PATCH))
        self.norm = nn.LayerNorm(stack.width)
        widths, strides = [*encoder.channels[1:3], stack.width, stack.width], (1, 1, 1, 2)
        self.reassemble = nn.ModuleList(nn.Conv2d(w, channels, 3, s, 1) for w, s in zip(widths, strides, strict=True))
        self.fusions = nn.ModuleList(NonLocalFusion(channels, has_skip=level < 3) for level in range(4))
        self.head = nn.Sequential(convolution(channels, channels // 2), nn.ReLU(), output_layer(channels // 2, 1))

    def forward(self, images: Float[Tensor, "b 3 h w"]) -> list[Float[Tensor, "b h w"]]:
        _, quarter, eighth, patches = self.encoder(images)
        tokens = self.transformer((self.embed(patches) + self.positions).flatten(2).mT)
        maps = [quarter, eighth, *(self.norm(one).mT.unflatten(2, patches.shape[2:]) for one in tokens)]
        levels = [layer(one) for layer, one in zip(self.reassemble, maps, strict=True)]
        path = levels[-1]
        for level in reversed(range(4)):
            path = self.fusions[level](path, levels[level])
        return [range_from(resize(self.head(path), images.shape[-1], wraps=True))]
