"""DINOv2-S (Oquab et al., 2023; Apache-2.0), frozen: features of an image's patches, for small heads to read."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from panopose.geometry.image import wrap
from panopose.networks.pretrained import hub_model, normalise

NAME = "vit_small_patch14_dinov2.lvd142m"
PATCH = 14
CHANNELS = 384
SEAM_PATCHES = 2
"""How much of a panorama is repeated on each side, so that a patch at the seam is seen with its neighbours."""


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
