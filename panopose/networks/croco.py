"""A two-view transformer in the shape of CroCo v2 (Weinzaepfel et al. 2023), named so that its checkpoints load."""

from functools import lru_cache

import torch
import torch.nn.functional as F
from jaxtyping import Float
from pydantic import Field, model_validator
from timm.layers import Mlp
from torch import Tensor, nn

from panopose.errors import PanoPoseError
from panopose.networks.pretrained import UNREADABLE, normalise
from panopose.settings import Settings

PATCH = 16
ROPE_BASE = 100.0
Grid = tuple[int, int]
"""Rows and columns of patches."""


class StackSettings(Settings):
    width: int = Field(ge=8)
    """Channels of a token."""
    depth: int = Field(ge=1)
    """Transformer blocks."""
    heads: int = Field(ge=1)
    """Attention heads."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> "StackSettings":
        if self.width % (4 * self.heads):
            raise ValueError("width must be a multiple of four times heads")
        return self


@lru_cache(maxsize=16)
def _rope_factors(grid: Grid, head_width: int, device: torch.device) -> Float[Tensor, "2 tokens width"]:
    """Of each channel, and of its partner."""
    frequencies = ROPE_BASE ** -(torch.arange(head_width // 4, device=device) / (head_width // 4))
    positions = torch.cartesian_prod(*(torch.arange(size, device=device) for size in grid))
    angles = positions[..., None] * frequencies
    signed = torch.stack([-angles, angles], dim=-2).flatten(1)
    return torch.stack([signed.cos(), signed.sin()])


def rope(heads: Float[Tensor, "b heads tokens width"], grid: Grid) -> Tensor:
    """2-D rotary positions: the first half of a head carries y and the second x, each in rotate-half form."""
    factors = _rope_factors.__wrapped__ if torch.compiler.is_compiling() else _rope_factors
    cos, sin = factors(grid, heads.shape[-1], heads.device).to(heads.dtype)
    return torch.addcmul(heads * cos, heads.unflatten(-1, (2, 2, -1)).flip(-2).flatten(-3), sin)


def attend(query: Tensor, key: Tensor, value: Tensor, heads: int, grid: Grid) -> Tensor:
    query, key, value = (tokens.unflatten(-1, (heads, -1)).transpose(1, 2) for tokens in (query, key, value))
    return F.scaled_dot_product_attention(rope(query, grid), rope(key, grid), value).transpose(1, 2).flatten(-2)


class SelfAttention(nn.Module):
    def __init__(self, size: StackSettings) -> None:
        super().__init__()
        self.heads = size.heads
        self.qkv = nn.Linear(size.width, 3 * size.width)
        self.proj = nn.Linear(size.width, size.width)

    def forward(self, tokens: Tensor, grid: Grid) -> Tensor:
        query, key, value = self.qkv(tokens).chunk(3, dim=-1)
        return self.proj(attend(query, key, value, self.heads, grid))


class CrossAttention(nn.Module):
    def __init__(self, size: StackSettings) -> None:
        super().__init__()
        self.heads = size.heads
        self.projq, self.projk, self.projv, self.proj = (nn.Linear(size.width, size.width) for _ in range(4))

    def forward(self, tokens: Tensor, other: Tensor, grid: Grid) -> Tensor:
        return self.proj(attend(self.projq(tokens), self.projk(other), self.projv(other), self.heads, grid))


class EncoderBlock(nn.Module):
    def __init__(self, size: StackSettings) -> None:
        super().__init__()
        self.norm1, self.norm2 = (nn.LayerNorm(size.width, eps=1e-6) for _ in range(2))
        self.attn = SelfAttention(size)
        self.mlp = Mlp(size.width, 4 * size.width)

    def forward(self, tokens: Tensor, grid: Grid) -> Tensor:
        tokens = tokens + self.attn(self.norm1(tokens), grid)
        return tokens + self.mlp(self.norm2(tokens))


class DecoderBlock(nn.Module):
    def __init__(self, size: StackSettings) -> None:
        super().__init__()
        self.norm1, self.norm2, self.norm3, self.norm_y = (nn.LayerNorm(size.width, eps=1e-6) for _ in range(4))
        self.attn = SelfAttention(size)
        self.cross_attn = CrossAttention(size)
        self.mlp = Mlp(size.width, 4 * size.width)

    def forward(self, tokens: Tensor, other: Tensor, grid: Grid) -> Tensor:
        tokens = tokens + self.attn(self.norm1(tokens), grid)
        tokens = tokens + self.cross_attn(self.norm2(tokens), self.norm_y(other), grid)
        return tokens + self.mlp(self.norm3(tokens))


class CroCo(nn.Module):
    """In place of an encoder it takes the channels of another network's tokens."""

    def __init__(self, encoder: StackSettings | int, decoder: StackSettings) -> None:
        super().__init__()
        width = encoder if isinstance(encoder, int) else encoder.width
        if not isinstance(encoder, int):
            self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, width, PATCH, stride=PATCH)})
            self.enc_blocks = nn.ModuleList(EncoderBlock(encoder) for _ in range(encoder.depth))
            self.sizes = {"enc": encoder, "dec": decoder}
        self.enc_norm = nn.LayerNorm(width, eps=1e-6)
        self.decoder_embed = nn.Linear(width, decoder.width)
        self.dec_blocks = nn.ModuleList(DecoderBlock(decoder) for _ in range(decoder.depth))
        self.dec_norm = nn.LayerNorm(decoder.width, eps=1e-6)

    def encoder_layers(self, images: Float[Tensor, "b 3 h w"], grid: Grid) -> list[Float[Tensor, "b tokens width"]]:
        """The tokens after each block of the encoder."""
        layers = [self.patch_embed["proj"](normalise(images)).flatten(2).mT]
        for block in self.enc_blocks:
            layers.append(block(layers[-1], grid))
        return layers[1:]

    def for_decoder(self, tokens: Tensor) -> Tensor:
        return self.decoder_embed(self.enc_norm(tokens))

    def decode(self, tokens: Tensor, other: Tensor, grid: Grid) -> Float[Tensor, "b tokens width"]:
        """The tokens of one view, after they have looked at the other."""
        for block in self.dec_blocks:
            tokens = block(tokens, other, grid)
        return self.dec_norm(tokens)

    def load_checkpoint(self, path: str) -> None:
        """Load a CroCo v2 checkpoint, except for its mask token and its head that predicts pixels."""
        try:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
            weights, options = checkpoint["model"], checkpoint.get("croco_kwargs", {})
        except UNREADABLE as error:
            cause = type(error).__name__
            raise PanoPoseError(f"{path}: not a readable CroCo checkpoint ({cause}). Check model.croco") from error
        if options.get("pos_embed") != "RoPE100":
            raise PanoPoseError(f"{path}: it has no rotary positions, like CroCo v1. Use a CroCo v2 checkpoint")
        if overrides := self._size_overrides(options):
            raise PanoPoseError(f"{path}: its size is not the pose-net's. Add {' '.join(overrides)}")
        own = self.state_dict()
        if unfit := [key for key in own if key not in weights or weights[key].shape != own[key].shape]:
            raise PanoPoseError(f"{path}: {unfit[0]} is missing or has another shape. Use a CroCo v2 checkpoint")
        self.load_state_dict({key: weights[key] for key in own})

    def _size_overrides(self, options: dict[str, int]) -> list[str]:
        """The settings that would match a checkpoint, whose options leave out what equals CroCo's own defaults."""
        overrides = []
        for stack, name, defaults in [("enc", "encoder", (768, 12, 12)), ("dec", "decoder", (512, 8, 16))]:
            for (key, ours), theirs, default in zip(
                self.sizes[stack], ("embed_dim", "depth", "num_heads"), defaults, strict=True
            ):
                if (value := options.get(f"{stack}_{theirs}", default)) != ours:
                    overrides.append(f"--set model.{name}.{key}={value}")
        return overrides
