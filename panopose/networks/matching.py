"""Match the patches of two panoramas, and fit a pose to the matches. It needs no corners, and no small step."""

import math
from functools import lru_cache

import roma
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor, nn

from panopose.geometry.camera import Camera
from panopose.geometry.image import area_grid, ray_grid, resize
from panopose.geometry.pose import pose_from, transform

DESCRIPTOR = 96
SHARPNESS = 20.0
"""Of the softmax over cosines, before training."""
FLOW_GAIN = 10.0
"""Flow is a small part of a radian, and tokens are of size 1."""
SEEDS, HYPOTHESES, REFINED = 96, 384, 8
RANGE_DEVIATION = 0.2
UNMATCHED = 0.004
"""The likelihood of a patch that the source does not show."""


class Matcher(nn.Module):
    """Starts as a random projection, which keeps the similarity of the features."""

    def __init__(self, channels: int, token_width: int) -> None:
        super().__init__()
        self.project = nn.Linear(channels, 2 * DESCRIPTOR, bias=False)
        self.correct = nn.Linear(DESCRIPTOR, DESCRIPTOR)
        self.log_sharpness = nn.Parameter(torch.tensor(math.log(SHARPNESS)))
        self.embed = nn.Linear(7, token_width)

    def forward(self, encoded: Float[Tensor, "b n tokens c"]) -> Float[Tensor, "b*(n-1) tokens tokens"]:
        """Logits from the first image to each other, with a row for each of its patches."""
        descriptors = self.describe(encoded)
        return ((self.log_sharpness.exp() * descriptors[:, :1]) @ descriptors[:, 1:].mT).flatten(0, 1)

    def describe(self, encoded: Float[Tensor, "*b tokens c"]) -> Float[Tensor, "*b tokens d"]:
        projected = self.project(encoded)
        plain, hidden = (projected - projected.mean(-2, keepdim=True)).chunk(2, dim=-1)
        return F.normalize(plain + self.correct(F.gelu(hidden)), dim=-1)

    def flow(self, similarity: Tensor, patches: Camera) -> Float[Tensor, "b tokens width"]:
        """Where each patch went, as a token."""
        rays = _rays(patches, similarity.device)
        found = similarity.softmax(-1) @ rays
        along = (found * rays).sum(-1, keepdim=True)
        flow = FLOW_GAIN * torch.cat([found - along * rays, torch.linalg.cross(rays[None], found)], dim=-1)
        return self.embed(torch.cat([flow, along], dim=-1))


@torch.no_grad()
def matched_pose(
    similarity: Float[Tensor, "tokens tokens"],
    ranges: Float[Tensor, "2 y x"],
    masks: Bool[Tensor, "2 h w"],
    patches: Camera,
) -> Float[Tensor, "4 4"]:
    """The likeliest `T_source_target`. Range makes each patch a point, so that any three matches give a pose."""
    rays, areas = _rays(patches, ranges.device), area_grid(patches, ranges.device).flatten()
    distances = 1 / resize(1 / ranges[:, None], patches.width, patches.wraps).flatten(1)
    shown = resize(masks[:, None].float(), patches.width, patches.wraps).flatten(1) > 0.5
    points, weights = rays * distances[..., None], areas * shown[0]
    likelihood = (similarity.softmax(0) * similarity.softmax(1)).sqrt().nan_to_num() * shown[1]
    scores, partners = likelihood.max(1)
    seeds = (scores * weights).topk(SEEDS).indices[_triples(ranges.device)]
    T = _registered(points[0, seeds], points[1, partners[seeds]], distances[0, seeds] ** -2)

    def evidence(T: Tensor) -> Tensor:
        moved = transform(T, points[0])
        x, y = patches.project(moved)[0].nan_to_num().long().unbind(-1)
        landed = y.clamp(0, patches.height - 1) * patches.width + x % patches.width
        agreement = _agreement(moved.norm(dim=-1), distances[1, landed])
        return (likelihood.gather(1, landed.T).T * agreement + UNMATCHED).log() @ weights

    T = T[evidence(T).nan_to_num(-torch.inf).topk(REFINED).indices]
    for reach in (1.5, 1.0, 0.8, 0.8):
        moved = transform(T, points[0])
        lengths = moved.norm(dim=-1, keepdim=True)
        near = likelihood * ((moved / lengths @ rays.T - 1) / (reach * patches.pixel_angle) ** 2).exp()
        mass, found = near.sum(-1), near @ torch.cat([rays, distances[1, :, None]], dim=1)
        seen = found[..., 3] / (mass + 1e-12)
        trust = weights * mass / (mass + 10 * UNMATCHED) * _agreement(lengths[..., 0], seen) / distances[0].square()
        # Along its ray a point moves only part of the way, since range is less sure than direction.
        aims = F.normalize(found[..., :3], dim=-1) * (0.7 * lengths + 0.3 * seen[..., None])
        T = _registered(points[0].expand_as(aims), aims, trust)
    return T[evidence(T).nan_to_num(-torch.inf).argmax(0, keepdim=True)][0]


def _agreement(a: Tensor, b: Tensor) -> Tensor:
    return 1 / (1 + ((a / b).log() / RANGE_DEVIATION).square()).square()


def _registered(first: Tensor, second: Tensor, weights: Tensor) -> Tensor:
    weights = weights.nan_to_num() + 1e-9
    return pose_from(*roma.rigid_points_registration(first.nan_to_num(), second.nan_to_num(), weights))


def _rays(patches: Camera, device: torch.device) -> Float[Tensor, "tokens 3"]:
    return ray_grid(patches, device).flatten(1).T


@lru_cache(maxsize=4)
def _triples(device: torch.device) -> Tensor:
    """Always the same, so that a prediction is a function of its images."""
    return torch.rand(HYPOTHESES, SEEDS, generator=torch.Generator().manual_seed(0)).topk(3).indices.to(device)
