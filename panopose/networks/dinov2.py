"""DINOv2-S (Oquab et al., 2023; Apache-2.0), frozen: features of an image's patches, for small heads to read."""

import hashlib
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from panopose.geometry.image import wrap
from panopose.networks.pretrained import hub_model, normalise

NAME = "vit_small_patch14_dinov2.lvd142m"
PATCH = 14
CHANNELS = 384
SEAM_PATCHES = 2
"""How much of a panorama is repeated on each side, so that a patch at the seam is seen with its neighbours."""
BLOCKS, COLUMNS = (9, 12), 32
"""What a method's networks read of a panorama. Earlier blocks fit rendered scenes better, and real ones worse."""
FEATURE_CHANNELS = CHANNELS * len(BLOCKS)
REMEMBERED_FRAMES = 100


class Dinov2(nn.Module):
    """Gives the tokens after each of `blocks`, which count from 1 to 12. Later blocks are not run."""

    def __init__(self, blocks: tuple[int, ...] = (12,)) -> None:
        super().__init__()
        self.blocks = blocks
        remedy = "With a connection, run `panopose fetch-weights`."
        self.transformer = hub_model(NAME, remedy, dynamic_img_size=True, weight_init="skip")
        self.requires_grad_(False).eval()

    @torch.no_grad()
    def forward(self, images: Float[Tensor, "b 3 h w"], wraps: bool) -> Float[Tensor, "b c rows columns"]:
        """`images` are RGB in [0, 1], with sides of whole patches. Each block brings `CHANNELS` channels."""
        assert images.shape[-2] % PATCH == images.shape[-1] % PATCH == 0
        tokens = self.transformer.forward_intermediates(  # type: ignore[operator]
            normalise(wrap(images, SEAM_PATCHES * PATCH) if wraps else images),
            indices=[block - 1 for block in self.blocks],
            norm=True,
            stop_early=True,
            intermediates_only=True,
        )
        features = torch.cat(tokens, dim=1)
        return features[..., SEAM_PATCHES:-SEAM_PATCHES] if wraps else features


@dataclass(unsafe_hash=True)
class Backbone:
    """The features of frames. It is no part of a method's weights, and loads its own when they are first needed."""

    wraps: bool = True
    """False for a drive, whose view has the shape of a panorama but no seam."""
    _network: Dinov2 | None = field(default=None, compare=False, repr=False)

    def load(self) -> Dinov2:
        """From then on, a pickled copy holds the weights."""
        self._network = self._network or _shared_network()
        return self._network

    @cached_property
    def digest(self) -> str:
        summary = hashlib.sha256(repr((BLOCKS, COLUMNS, SEAM_PATCHES * self.wraps)).encode())
        for weights in self.load().state_dict().values():
            summary.update(weights.cpu().numpy())
        return summary.hexdigest()[:16]

    @torch.no_grad()
    def __call__(self, images: Float[Tensor, "b 3 h w"]) -> Float[Tensor, "b c rows columns"]:
        """In float16, as they are kept. A frame is mostly asked for again soon, so on a CPU the last are remembered."""
        seen = F.interpolate(images, (COLUMNS * PATCH // 2, COLUMNS * PATCH), mode="bilinear", antialias=True)
        seen = (255 * seen).round().byte()
        if not images.is_cpu:
            return self._features(seen)
        return torch.cat([_remembered(self, image.numpy().tobytes()) for image in seen])

    def _features(self, images: Tensor) -> Tensor:
        return self.load().to(images.device)(images / 255, self.wraps).half()

    def __deepcopy__(self, _: Any) -> "Backbone":
        return self


@cache
def _shared_network() -> Dinov2:
    return Dinov2(BLOCKS)


@lru_cache(maxsize=REMEMBERED_FRAMES)
def _remembered(backbone: Backbone, image: bytes) -> Tensor:
    return backbone._features(torch.frombuffer(bytearray(image), dtype=torch.uint8).view(1, 3, -1, COLUMNS * PATCH))
