"""BiFuse++'s depth-net: an encoder for the panorama and one for its cube map, fused after every layer."""

import math
from functools import lru_cache

import numpy as np
import torch
from jaxtyping import Float
from scipy.spatial.transform import Rotation
from torch import Tensor, nn

from panopose.geometry.camera import Equirectangular, Pinhole, pixel_rays
from panopose.geometry.image import resize, sample
from panopose.networks.baselines.convolutional import Backbone, ResNet, convolution, output_layer, range_from
from panopose.networks.layers import wrap_across_seam

_QUARTER_TURNS = np.array([[0, 0, 0], [0, 1, 0], [0, 2, 0], [0, -1, 0], [1, 0, 0], [-1, 0, 0]])
_R_PANORAMA_FACE = Rotation.from_rotvec(90 * _QUARTER_TURNS, degrees=True).as_matrix()
"""Front, right, back, left, up and down."""
HEAD_GAIN = 4
"""The head's few inputs are normalised. Without a gain, a short run could hardly move range from its start."""


def to_cube(panoramas: Float[Tensor, "b c h w"]) -> Float[Tensor, "b*6 c s s"]:
    """Six faces, each a quarter as wide."""
    strip = sample(
        panoramas, _lookups(panoramas.shape[-1], panoramas.device)[0].expand(len(panoramas), -1, -1, -1), True
    )
    return strip.unflatten(2, (6, -1)).movedim(2, 1).flatten(0, 1)


def to_panorama(faces: Float[Tensor, "b*6 c s s"], width: int) -> Float[Tensor, "b c h w"]:
    strip = faces.unflatten(0, (-1, 6)).movedim(1, 2).flatten(2, 3)
    return sample(strip, _lookups(width, faces.device)[1].expand(len(strip), -1, -1, -1), False)


@lru_cache(maxsize=32)
def _lookups(width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Where the pixels of the faces, stacked downward, lie in the panorama, and where the panorama's lie in them."""
    side, panorama = math.ceil(width / 4), Equirectangular(width, width // 2)
    face = Pinhole(side, side, *(side / 2,) * 4)
    in_panorama, _ = panorama.project(np.einsum("fij,hwj->fhwi", _R_PANORAMA_FACE, pixel_rays(face)))
    rays = np.einsum("fji,hwj->fhwi", _R_PANORAMA_FACE, pixel_rays(panorama))
    nearest = rays[..., 2].argmax(0)
    in_face, _ = face.project(np.take_along_axis(rays, nearest[None, ..., None], axis=0)[0])
    in_strip = in_face.clip(0.5, side - 0.5) + nearest[..., None] * [0, side]  # so that no face bleeds into the next
    there, back = (torch.tensor(one, dtype=torch.float32, device=device) for one in (in_panorama, in_strip))
    return there.flatten(0, 1), back


def _block(inputs: int, outputs: int, kernel: int, gain: float = 1) -> nn.Sequential:
    norm = nn.GroupNorm(4, outputs)
    nn.init.constant_(norm.weight, gain)
    return nn.Sequential(convolution(inputs, outputs, kernel), norm, nn.ReLU())


class Fusion(nn.Module):
    """From both projections: a correction to each, and the features that the decoder gets."""

    def __init__(self, channels: int, decoded: int, is_last: bool) -> None:
        super().__init__()
        self.for_decoder = _block(2 * channels, decoded, 1)
        # Corrections start small, so that ImageNet's layers get the features that they were trained on.
        self.corrections = None if is_last else _block(2 * channels, 2 * channels, 1, gain=0.05)

    def forward(self, panorama: Tensor, faces: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        both = torch.cat([panorama, to_panorama(faces, panorama.shape[-1])], dim=1)
        if self.corrections:
            for_panorama, for_faces = self.corrections(both).chunk(2, dim=1)
            panorama, faces = panorama + for_panorama, faces + to_cube(for_faces)
        return panorama, faces, self.for_decoder(both)


class BiFuseNet(nn.Module):
    """`channels` are the decoder's at half resolution."""

    def __init__(self, backbone: Backbone, frozen_layers: int, channels: int) -> None:
        super().__init__()
        self.encoder = wrap_across_seam(ResNet(backbone, frozen_layers=frozen_layers))
        self.encoder_of_faces = ResNet(backbone, frozen_layers=frozen_layers)
        widths = [channels * 2**level for level in range(5)]
        self.fusions = nn.ModuleList(Fusion(self.encoder.channels[k], widths[k], is_last=k == 4) for k in range(1, 5))
        self.decoder = nn.ModuleList(
            nn.Sequential(_block(widths[k] * (1 if k == 4 else 2), 4 * widths[k - 1], 3), nn.PixelShuffle(2))
            for k in range(4, 0, -1)
        )
        self.head = output_layer(channels, 1, kernel=1)
        wrap_across_seam(self.decoder)

    def forward(self, images: Float[Tensor, "b 3 h w"]) -> list[Float[Tensor, "b h w"]]:
        panorama, faces, fused = self.encoder.level(0, images), self.encoder_of_faces.level(0, to_cube(images)), []
        for k, fusion in enumerate(self.fusions, start=1):
            panorama, faces, both = fusion(self.encoder.level(k, panorama), self.encoder_of_faces.level(k, faces))
            fused.append(both)
        path = list[Tensor]()
        for level, skip in zip(self.decoder, reversed(fused), strict=True):
            path = [level(torch.cat([*path, skip], dim=1))]
        return [range_from(resize(HEAD_GAIN * self.head(path[0]), images.shape[-1], wraps=True))]
