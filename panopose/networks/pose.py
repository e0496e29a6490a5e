"""The pose-net: CroCo's transformer, the fusion block, and the heads that regress or solve for a pose."""

import math
import re
from dataclasses import dataclass, replace

import roma
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from timm.layers import Mlp
from torch import Tensor, nn

from panopose.compile import kernel
from panopose.geometry.alignment import Alignment, Level, align, search_rotation
from panopose.geometry.camera import Camera
from panopose.geometry.image import area_grid, box_blur, ray_grid, resize
from panopose.geometry.pose import pose_from
from panopose.networks.croco import PATCH, CroCo, StackSettings
from panopose.networks.dinov2 import FEATURE_CHANNELS
from panopose.networks.layers import wrap_across_seam
from panopose.networks.matching import Matcher

STEP_SCALE = 0.1
"""A step is a small part of the range, and a head that starts with small outputs trains more steadily."""
COARSEST_WIDTH = 32
MATCHED_RANGE_DEVIATION = 0.08
"""Range that a pose can be fitted to is about this good."""
QUIET, DIRECTION_GAIN = 0.02, 5.0
"""Beside a matcher, they scale the first weights of what else a token holds, and of the head's view of a ray."""


class FusionBlock(nn.Module):
    """Gives each of the target's tokens the range of its own patch, so that parallax can become a translation."""

    SAMPLES = 4

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = nn.Conv2d(1, width, self.SAMPLES, stride=self.SAMPLES)
        self.norm = nn.LayerNorm(width)
        self.mix = Mlp(2 * width, width, width)

    def forward(self, tokens: Tensor, range_target: Float[Tensor, "b y x"], patches: Camera) -> Tensor:
        inverse_range = resize(1 / range_target[:, None], self.SAMPLES * patches.width, patches.wraps)
        return tokens + self.mix(torch.cat([self.norm(tokens), self.embed(inverse_range).flatten(2).mT], dim=-1))


class RegressionHead(nn.Module):
    """Pools the tokens into a rotation, in the 6-D form of Zhou et al. 2019, and a translation."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.vote = nn.Linear(width, width)
        self.direction = nn.Linear(3, width)
        self.mlp = Mlp(width, width, 9)
        nn.init.normal_(self.mlp.fc2.weight, std=1e-3)
        nn.init.zeros_(self.mlp.get_parameter("fc2.bias"))

    def forward(self, tokens: Float[Tensor, "b tokens width"], patches: Camera) -> Float[Tensor, "b 4 4"]:
        # Rotary positions are relative, but what a patch's motion says about the pose depends on where it looks.
        votes = F.gelu(self.vote(tokens)) * self.direction(ray_grid(patches, tokens.device).flatten(1).T)
        output = self.mlp((votes * area_grid(patches, tokens.device).view(-1, 1)).mean(1))
        axes = output[:, :6].view(-1, 3, 2) + torch.eye(3, 2, device=tokens.device)
        return pose_from(roma.special_gramschmidt(axes, epsilon=1e-8), STEP_SCALE * output[:, 6:])


@dataclass(frozen=True)
class Regressed:
    """From the first image of each window to the others."""

    T_source_target: Float[Tensor, "b n-1 4 4"]
    tokens: Float[Tensor, "b n-1 width rows columns"]
    """What the pose was read from."""
    similarity: Float[Tensor, "b*(n-1) tokens tokens"] | None
    """The matcher's logits, with a row for each of the target's patches."""


class PoseNet(nn.Module):
    """Without an `encoder`, DINOv2's features stand in for its tokens.

    CroCo's decoder was taught to find a patch in the other view. A new one is told where a matcher finds it.
    """

    def __init__(self, encoder: StackSettings | None, decoder: StackSettings, fusion: bool) -> None:
        super().__init__()
        self.croco = CroCo(encoder or FEATURE_CHANNELS, decoder)
        self.fusion = FusionBlock(decoder.width) if fusion else None
        self.head = RegressionHead(decoder.width)
        self.matcher = None if encoder else Matcher(FEATURE_CHANNELS, decoder.width)
        if self.matcher:
            self._start_from_flow()

    @torch.no_grad()
    def _start_from_flow(self) -> None:
        """At first a token is little but its flow. Else appearance drowns that, and the head never finds it."""
        for name, weights in self.named_parameters():
            if re.search(r"(decoder_embed|attn\.proj|mix\.fc2|\d\.mlp\.fc2)\.", name):
                weights.mul_(QUIET)
        self.head.direction.weight.mul_(DIRECTION_GAIN)
        for name in ("direction.bias", "mlp.fc1.bias"):
            self.head.get_parameter(name).zero_()

    def encode(self, images: Float[Tensor, "b n 3 h w"], camera: Camera) -> list[Float[Tensor, "b n tokens width"]]:
        """Each image's tokens after each block of the encoder. They depend on no other image, and not on range."""
        layers = self.croco.encoder_layers(images.flatten(0, 1), (camera.height // PATCH, camera.width // PATCH))
        return [tokens.unflatten(0, images.shape[:2]) for tokens in layers]

    def forward(
        self, encoded: Float[Tensor, "b n tokens width"], range_target: Float[Tensor, "b y x"], camera: Camera
    ) -> Regressed:
        batch, count, length = encoded.shape[:3]
        patches = camera.resized(round(math.sqrt(length * camera.width / camera.height)))
        grid, similarity = (patches.height, patches.width), None
        tokens = self.croco.for_decoder(encoded.flatten(0, 1)).unflatten(0, (batch, count))
        target = self.fusion(tokens[:, 0], range_target, patches) if self.fusion else tokens[:, 0]
        target = target.repeat_interleave(count - 1, dim=0)
        if self.matcher:
            similarity = self.matcher(encoded)
            target = target + self.matcher.flow(similarity, patches)
        decoded = self.croco.decode(target, tokens[:, 1:].flatten(0, 1), grid)
        T_source_target = self.head(decoded, patches).unflatten(0, (batch, -1))
        return Regressed(T_source_target, decoded.mT.reshape(batch, count - 1, -1, *grid), similarity)


@kernel
def local_contrast(images: Float[Tensor, "b 3 h w"], masks: Float[Tensor, "b 1 h w"], wraps: bool) -> Tensor:
    """Each pixel's difference from its surroundings, over their contrast: the same under any exposure."""

    def surroundings(values: Tensor) -> Tensor:
        blurred = box_blur(resize(torch.cat([values * masks, masks], dim=1), values.shape[-1] // 2, wraps), wraps)
        return resize(blurred[:, :-1] / (blurred[:, -1:] + 1e-4), values.shape[-1], wraps)

    detail = (images - surroundings(images)) * masks
    return detail / (surroundings(detail.square().mean(1, keepdim=True)) + 0.02**2).sqrt()


class SolverHead(nn.Module):
    """What is learned starts at zero, on top of features that already align well. All levels share the weights."""

    def __init__(self, token_width: int, channels: int, steps: int, wraps: bool = True) -> None:
        super().__init__()
        self.steps = steps
        self.hidden = nn.Sequential(wrap_across_seam(nn.Conv2d(3, channels, 3, padding=1), wraps), nn.ReLU(True))
        self.features_and_confidence = nn.Conv2d(channels, 4, 1, bias=False)
        self.patch_confidence = nn.Conv2d(token_width, 1, 1, bias=False)
        nn.init.zeros_(self.features_and_confidence.weight)
        nn.init.zeros_(self.patch_confidence.weight)

    def forward(
        self,
        images: Float[Tensor, "b n 3 h w"],
        masks: Bool[Tensor, "b n h w"],
        range_target: Float[Tensor, "b y x"],
        guess: Float[Tensor, "b n-1 4 4"],
        tokens: Float[Tensor, "b n-1 width rows columns"],
        camera: Camera,
        is_matched: bool = False,
    ) -> Alignment:
        """Align the first image with each of the others; the result's batch is b × (n − 1).

        It starts from the guess, and from a turn on the spot. In panoramas, that is sought unless `is_matched`.
        """
        patch_logits = self.patch_confidence(tokens.flatten(0, 1))
        halvings = min(int(math.log2(camera.width / COARSEST_WIDTH)), int(math.log2(camera.width & -camera.width)) - 2)
        frames, shown = images.flatten(0, 1), masks.flatten(0, 1)[:, None].float()
        levels: list[Level] = []
        for halving in range(halvings + 1):
            small = camera.resized(camera.width >> halving)
            frames, shown = resize(frames, small.width, small.wraps), resize(shown, small.width, small.wraps)
            with torch.set_grad_enabled(torch.is_grad_enabled() and halving == 0):
                level = self._level(frames, shown, range_target.detach(), patch_logits, small)
            levels.insert(0, replace(level, range_deviation=MATCHED_RANGE_DEVIATION) if is_matched else level)
        guess = guess.detach().flatten(0, 1)
        turn = guess[:, :3, :3] if is_matched or not camera.wraps else self._searched(levels[0])
        return align(levels, torch.stack([pose_from(turn, torch.zeros_like(turn[..., 0])), guess], dim=1), self.steps)

    def _level(self, frames: Tensor, shown: Tensor, range_: Tensor, patch_logits: Tensor, camera: Camera) -> Level:
        """`frames` are those of all windows in a row, and `shown` is the share of each pixel that is not masked."""
        batch, count = len(range_), len(frames) // len(range_)

        def sized(maps: Tensor) -> Tensor:
            return resize(maps, camera.width, camera.wraps)

        def for_target(maps: Tensor) -> Tensor:
            return maps[::count].repeat_interleave(count - 1, dim=0)

        def for_sources(maps: Tensor) -> Tensor:
            return maps.unflatten(0, (batch, count))[:, 1:].flatten(0, 1)

        scene = (shown > 0.99).float()
        contrast = local_contrast(frames, scene, camera.wraps)
        learned = self.features_and_confidence(self.hidden(contrast))
        features = contrast + learned[:, :3]
        confidence = 2 * torch.sigmoid(for_target(learned[:, 3:]) + sized(patch_logits)) * for_target(scene)
        log_range = -sized(1 / range_[:, None]).log().repeat_interleave(count - 1, dim=0)
        return Level(camera, for_target(features), for_sources(features), confidence, for_sources(scene), log_range)

    @staticmethod
    @torch.no_grad()
    def _searched(coarsest: Level) -> Float[Tensor, "b 3 3"]:
        target, source = coarsest.target * coarsest.confidence, coarsest.source * coarsest.source_mask
        return search_rotation(target, source, coarsest.camera)
