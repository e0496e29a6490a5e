"""Feature-metric alignment of two frames: damped, robust, differentiable Gauss-Newton steps.

The unknowns are the pose and, for each small cell of pixels, a correction to the log range that the depth-net gave.
The corrections soak up errors along the epipolar lines, so wrong depth does not bend the rotation or the direction of
travel. A prior holds them near zero, and so the length of the translation is in the depth-net's unit."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import roma
import torch
from jaxtyping import Float
from scipy.spatial.transform import Rotation
from torch import Tensor

from panopose.compile import kernel
from panopose.geometry.camera import Camera, pixel_rays, ray_steps
from panopose.geometry.image import area_grid, gradients, ray_grid, resize, sample
from panopose.geometry.warp import moved_rays

RANGE_DEVIATION = 0.2
IMAGE_WEIGHT = 8
"""Of the images against the prior on range. Much less, and wrong depth bends the direction of travel."""
DAMPING = 1e-4
MAX_CORRECTION_STEP = 0.7
MAX_TILT_DEG = 45
TILT_STEP_DEG = 9
YAWS = 128
"""The grid of the search for a rotation to start from."""


@dataclass(frozen=True)
class Level:
    """Two frames at one resolution."""

    camera: Camera
    target: Float[Tensor, "b c h w"]
    source: Float[Tensor, "b c h w"]
    confidence: Float[Tensor, "b 1 h w"]
    """How much each of the target's pixels counts; 0 where it is masked."""
    source_mask: Float[Tensor, "b 1 h w"]
    log_range: Float[Tensor, "b 1 h w"]
    range_deviation: float = RANGE_DEVIATION
    """The scale of the Cauchy prior on a correction of log range."""

    @property
    def cells(self) -> Camera:
        return self.camera.resized(self.camera.width // (4 if self.camera.width >= 128 else 2))

    def repeated(self, times: int) -> Level:
        maps = {name: one for name, one in vars(self).items() if isinstance(one, Tensor)}
        repeated: dict[str, Any] = {name: one.repeat_interleave(times, dim=0) for name, one in maps.items()}
        return replace(self, **repeated)


@dataclass(frozen=True)
class Alignment:
    T_source_target: Float[Tensor, "b 4 4"]
    correction: Float[Tensor, "b 1 y x"]
    """To add to the target's log range."""
    certainty: Float[Tensor, "b 1 y x"]
    """From 0, where the images say nothing about the correction, to 1."""
    cost: Float[Tensor, " b"]
    """The robust mean of the residuals before the last step."""

    @classmethod
    def at(cls, T_source_target: Tensor, level: Level) -> Alignment:
        zeros = torch.zeros_like(resize(level.log_range, level.cells.width, level.camera.wraps))
        return cls(T_source_target, zeros, zeros, zeros[:, 0, 0, 0])

    def __getitem__(self, index: Tensor) -> Alignment:
        return Alignment(self.T_source_target[index], self.correction[index], self.certainty[index], self.cost[index])


@lru_cache(maxsize=32)
def _flow_bases(camera: Camera, cells: Camera, device: torch.device) -> tuple[Tensor, Tensor]:
    """Pixels of flow at each cell's centre for a unit turn, and for a unit step at unit range, (cells, 2, 3) each."""
    per_step = np.linalg.pinv(ray_steps(cells)).mT * (camera.width / cells.width)
    per_turn = np.cross(pixel_rays(cells)[..., None, :], per_step)
    bases = torch.tensor(np.stack([per_turn, per_step]), dtype=torch.float32, device=device).flatten(1, 2)
    return bases[0], bases[1]


def _measure(
    level: Level, log_range: Tensor, T_source_target: Tensor, rays: Tensor, areas: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Each cell's normal equations for the flow that is left: information (b, cells, 2, 2), and gradient. And cost."""
    camera = level.camera
    source = torch.cat([level.source, level.source_mask], dim=1)
    pixels, visible = camera.project(moved_rays(rays, log_range[:, 0].exp(), T_source_target))
    warped = sample(source, pixels, camera.wraps)
    residual = warped[:, :-1] - level.target
    # The mean of both images' gradients converges to second order (Benhimane and Malis 2004).
    dx, dy = gradients(level.target + residual / 2, camera.wraps)
    weight = level.confidence[:, 0] * (warped[:, -1].detach() * visible * areas)
    with torch.no_grad():
        squares = residual.square().mean(1) + 1e-4
        cost = ((squares.log() * weight).sum((1, 2)) / weight.sum((1, 2)).clamp(min=1e-6)).exp()
        cauchy = 1 / (cost[:, None, None] + squares / 4)
    products = [(a * b).mean(1) for a, b in [(dx, dx), (dx, dy), (dy, dy), (dx, residual), (dy, residual)]]
    moments = torch.stack(products, dim=1) * (IMAGE_WEIGHT * weight * cauchy)[:, None]
    sums = resize(moments, level.cells.width, camera.wraps).flatten(2).mT * (camera.width // level.cells.width) ** 2
    return torch.stack([sums[..., :2], sums[..., 1:3]], dim=-2), sums[..., 3:], cost


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices * vectors[..., None, :]).sum(-1)


def gauss_newton_step(level: Level, state: Alignment) -> Alignment:
    """One step. Gradients reach this step's features and confidences; the point that it starts from is constant."""
    camera, cells, T = level.camera, level.cells, state.T_source_target.detach()
    correction = resize(state.correction.detach(), cells.width, camera.wraps).contiguous()
    grids = ray_grid(camera, T.device), area_grid(camera, T.device), *_flow_bases(camera, cells, T.device)
    return Alignment(*_solve(level, T, correction, *grids))


def _moved(T: Float[Tensor, "b 4 4"], step: Float[Tensor, "b 6"]) -> Tensor:
    """`T`, after a turn and a shift. The rows of its rotation turn the other way, by Rodrigues' formula."""
    rows, turn = T[..., :3], step[:, None, :3]
    half = (turn.square().sum(-1, keepdim=True) + 1e-12).sqrt() / 2
    turn = turn * (half.sin() / half)
    across = torch.linalg.cross(rows, turn)
    turned = rows + half.cos() * across + torch.linalg.cross(across, turn) / 2
    return torch.cat([turned, T[..., 3:] + _times(rows, step[:, 3:])[..., None]], dim=-1)


@kernel
def _solve(
    level: Level, T: Tensor, correction: Tensor, rays: Tensor, areas: Tensor, per_turn: Tensor, per_step: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The fields of the next `Alignment`."""
    camera, cells = level.camera, level.cells
    log_range = level.log_range + resize(correction, camera.width, camera.wraps)
    information, gradient, cost = _measure(level, log_range, T, rays, areas)

    per_step = per_step * resize(torch.exp(-log_range), cells.width, camera.wraps).view(len(T), -1, 1, 1)
    J_pose = torch.cat([per_turn.expand_as(per_step), per_step], dim=-1)
    J_range = -_times(per_step, _times(T[:, :3, :3].mT, T[:, :3, 3])[:, None])

    # Each correction touches one cell, so the Schur complement eliminates them all at once.
    offsets = correction.flatten(1)
    prior = 1 / (level.range_deviation**2 + offsets.square())
    pull = _times(information, J_range)
    H_range = (pull * J_range).sum(-1) + prior
    g_range = (gradient * J_range).sum(-1) + prior * offsets
    H_both = _times(J_pose.mT, pull)
    weighted = information[..., :1] * J_pose[..., :1, :] + information[..., 1:] * J_pose[..., 1:, :]
    H_pose = J_pose.flatten(1, 2).mT @ weighted.flatten(1, 2)
    damping = torch.diag_embed(DAMPING * H_pose.diagonal(dim1=1, dim2=2) + 1e-2)
    H = H_pose + damping - H_both.mT @ (H_both / H_range[..., None])
    g = _times(J_pose.flatten(1, 2).mT, gradient.flatten(1)) - _times(H_both.mT, g_range / H_range)

    step = -torch.linalg.solve_ex(H, g).result
    change = (-(g_range + _times(H_both, step)) / H_range).clamp(-MAX_CORRECTION_STEP, MAX_CORRECTION_STEP)
    return _moved(T, step), correction + change.view_as(correction), (1 - prior / H_range).view_as(correction), cost


def align(levels: list[Level], starts: Float[Tensor, "b k 4 4"], steps: int) -> Alignment:
    """Refine every start on the two coarsest levels, then the best one of each pair from coarse to fine."""
    batch, count = starts.shape[:2]
    with torch.no_grad():
        state = Alignment.at(starts.flatten(0, 1), levels[0].repeated(count))
        for level in (level.repeated(count) for level in levels[:2]):
            for _ in range(steps + 1):
                state = gauss_newton_step(level, state)
        best = state.cost.nan_to_num(torch.inf).view(batch, count).argmin(1)
        state = state[torch.arange(batch, device=best.device) * count + best]
        for level in [level for level in levels[2:] for _ in range(steps)][:-1]:
            state = gauss_newton_step(level, state)
    # At a fixed point, the last step's gradient is that of the whole iteration.
    return gauss_newton_step(levels[-1], state)


@lru_cache(maxsize=8)
def _tilts(camera: Camera, device: torch.device) -> tuple[Float[Tensor, "k 3 3"], Float[Tensor, "1 k*h w 2"]]:
    """A grid of rotations about horizontal axes, and where each takes every pixel."""
    steps = range(-MAX_TILT_DEG, MAX_TILT_DEG + 1, TILT_STEP_DEG)
    vectors = [(x, 0, z) for x in steps for z in steps if math.hypot(x, z) <= MAX_TILT_DEG]
    vectors.sort(key=lambda vector: math.hypot(*vector))  # blank frames tie, and the first is taken
    tilts = Rotation.from_rotvec(vectors, degrees=True).as_matrix()
    pixels, _ = camera.project(np.einsum("kij,hwj->khwi", tilts, pixel_rays(camera)))
    return torch.tensor(tilts).float().to(device), torch.tensor(pixels).float().flatten(0, 1)[None].to(device)


def search_rotation(
    target: Float[Tensor, "b c h w"], source: Float[Tensor, "b c h w"], camera: Camera
) -> Float[Tensor, "b 3 3"]:
    """The `R_source_target` under which zero-mean features correlate best, to about half a pixel.

    A yaw only shifts a panorama, so for each tilt one Fourier transform scores every yaw.
    """
    tilts, pixels = _tilts(camera, target.device)
    tilted = sample(source, pixels.expand(len(source), -1, -1, -1), wraps=True).unflatten(2, (len(tilts), -1))
    spectrum = torch.fft.rfft(target * area_grid(camera, target.device)).conj()
    scores = torch.fft.irfft((torch.fft.rfft(tilted) * spectrum[:, :, None]).sum((1, 3)), n=YAWS)
    best = scores.flatten(1).argmax(1)
    yaw = (best % YAWS) * (2 * math.pi / YAWS)
    return tilts[best // YAWS] @ roma.euler_to_rotmat("y", [yaw])
