"""A small network that matches cells of two frames, judges each match, and solves for the nine parameters."""

import math

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor, nn

from panopose.geometry.camera import Pinhole
from panopose.geometry.ground_relative import to_changes
from panopose.geometry.image import box_blur, gradients, ray_grid, resize, sample
from panopose.networks.ground.fitting import Fit, Matches, improved, inverse
from panopose.networks.pose import local_contrast

CELL = 8
"""Pixels along a cell's side."""
ROUNDS = ((4, (16, 3)), (4, (4, 2)), (4, (2, 2)), (2, (2, 2)), (2, None), (1, None))
"""Each one's reduction of the frames, and how far it searches along x and y. Without a search it follows gradients."""
STEPS = 2
"""Of Gauss-Newton in a round."""
_SPREADS = (0.02, 0.02, 0.3, 5.0, 0.03, 0.05, 0.05, 0.3)
_EXCESS_SPREAD = 0.02
"""Per metre. Like the `_SPREADS` of the changes, it is where learning starts."""
_SHARPNESS = 12.0
_CHANNELS, _CUES, _HIDDEN = 4, 9, 24


class SolverNet(nn.Module):
    """Each round warps the first frame by the fit so far, and measures the flow that is left in each cell."""

    def __init__(self, camera: Pinhole) -> None:
        super().__init__()
        self.camera, self.cells = camera, camera.resized(camera.width // CELL)
        self.describe = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, _CHANNELS, 3, padding=1))
        self.judges = nn.ModuleList(_judge() for _ in ROUNDS)
        self.log_sharpness = nn.Parameter(torch.full([len(ROUNDS)], math.log(_SHARPNESS)))
        self.log_spreads = nn.Parameter(torch.tensor(_SPREADS).log().repeat(len(ROUNDS), 1))

    def features(self, images: Float[Tensor, "b 3 h w"], masks: Bool[Tensor, "b h w"]) -> Float[Tensor, "b 2 h w"]:
        """Grey and the mask. Descriptors come after the warp, since the road's look changes much with its range."""
        return torch.stack([images.mean(1), masks.to(images.dtype)], dim=1)

    def forward(
        self,
        first: Float[Tensor, "b 2 h w"],
        second: Float[Tensor, "b 2 h w"],
        start: Float[Tensor, "b 9"] | None = None,
    ) -> Float[Tensor, "rounds b 9"]:
        """With parameters to `start` from, the rounds that search are left out."""
        expected = first.new_zeros(len(first), 8) if start is None else to_changes(start)[:, 1:]
        fit, found = Fit(expected, first.new_zeros(len(first), self.cells.width * self.cells.height)), []
        for index in (k for k, (_, reach) in enumerate(ROUNDS) if start is None or not reach):
            matches = self._matches(first, second, fit.detach(), index)
            for _ in range(STEPS):
                fit = improved(fit, matches, expected, self.log_spreads[index].exp(), self.camera)
            found.append(fit.parameters)
        return torch.stack(found)

    def _matches(self, first: Tensor, second: Tensor, fit: Fit, index: int) -> Matches:
        (reduction, reach), cells = ROUNDS[index], self.cells
        small, rays = self.camera.resized(self.camera.width // reduction), _rays(cells, first.device)
        first, second = (resize(one, small.width, wraps=False) for one in (first, second))
        excess = resize(fit.excess.clamp(-0.5, 0.5).view(-1, 1, cells.height, cells.width), small.width, wraps=False)
        pixels = Fit(fit.changes, excess.flatten(1)).landings(_rays(small, first.device), small)
        pixels = pixels.view(-1, small.height, small.width, 2)
        moved = sample(first, pixels, wraps=False)
        x, y = pixels[:, None].unbind(-1)
        inside = (x > 0) & (x < small.width) & (y > 0) & (y < small.height)
        shown = (inside & (moved[:, 1:] > 0.99) & (second[:, 1:] > 0.99)).to(first.dtype)
        contrast = local_contrast(torch.cat([moved[:, :1], second[:, :1]]), shown.repeat(2, 1, 1, 1), False)
        described = self.describe(contrast.contiguous(memory_format=torch.channels_last)).contiguous() + contrast / 2
        a, b = (described.unflatten(0, (2, -1)) * shown).unbind()
        if reach:
            flow, covariance, likeness = _searched(a, b, cells.width, reach, self.log_sharpness[index].exp())
        else:
            flow, covariance, likeness = _followed(a, b, shown, cells.width)
        flow, covariance = reduction * flow, reduction**2 * covariance
        warp = Fit(fit.changes, _by_cell(excess, cells.width)[..., 0])
        centres = self.camera.project(rays)[0]
        pixels = warp.landings(self.camera.unproject(centres + flow), self.camera)
        with torch.no_grad():
            on_road = Fit(fit.changes, torch.zeros_like(fit.excess)).landings(rays, self.camera)
            sizes = [flow.norm(dim=-1), (pixels - on_road).norm(dim=-1), (on_road - centres).norm(dim=-1)]
            sizes += covariance.diagonal(dim1=-2, dim2=-1).sqrt().unbind(-1)
            across, down = rays[:, 0].abs() / rays[:, 2], rays[:, 1] / rays[:, 2]
            place = [4 * across - 1.5, 8 * down, (across / down.clamp(min=0.01)).clamp(max=6) / 2 - 2]
            each = [*((size + 0.1).log() for size in sizes), 3 * likeness - 2, *place]
            cues = torch.stack(torch.broadcast_tensors(*each), dim=1).unflatten(2, (cells.height, cells.width))
        doubt, freedom, trust = (6 * torch.tanh(self.judges[index](cues).flatten(2) / 3)).unbind(1)
        return Matches(
            rays,
            pixels,
            covariance * doubt.exp()[..., None, None],
            (_EXCESS_SPREAD * freedom.exp()).square(),
            _by_cell(shown, cells.width)[..., 0].square() * trust.sigmoid(),
        )


def _judge() -> nn.Module:
    """From a cell's cues and its neighbours': how unsure its match is, how far off the road, and what it counts."""
    last = nn.Conv2d(_HIDDEN, 3, 1)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.get_parameter("bias"))
    return nn.Sequential(
        *(nn.Conv2d(_CUES, _HIDDEN, 3, padding=1), nn.ReLU(), nn.Conv2d(_HIDDEN, _HIDDEN, 1), nn.ReLU(), last)
    )


def _searched(
    first: Tensor, second: Tensor, width: int, reach: tuple[int, int], sharpness: Tensor
) -> tuple[Tensor, ...]:
    """The mean and covariance of the flow under a softmax of each cell's correlations, and the best of those."""
    (x, y), (rows, columns) = reach, second.shape[-2:]
    padded = F.pad(first, (x, x, y, y))
    shifted = padded.unfold(2, rows, 1).unfold(3, columns, 1)
    products = (shifted * second[:, :, None, None]).sum(1).flatten(1, 2)
    energies = F.pad(first.square().sum(1), (x, x, y, y)).unfold(1, rows, 1).unfold(2, columns, 1).flatten(1, 2)
    together, one, other = (
        box_blur(resize(maps.contiguous(), width, wraps=False), False)
        for maps in (products, energies.detach(), second.square().sum(1, keepdim=True))
    )
    likeness = (together / ((one + 0.02) * (other + 0.02)).sqrt()).flatten(2).mT
    shares = (sharpness * likeness).softmax(-1)
    shifts = torch.cartesian_prod(*(torch.arange(-k, k + 1.0, device=first.device) for k in (y, x))).flip(1)
    flow = shares @ shifts
    moments = (shares @ (shifts[:, :, None] * shifts[:, None]).flatten(1)).unflatten(-1, (2, 2))
    covariance = moments - flow[..., None] * flow[..., None, :] + torch.eye(2, device=first.device) / 12
    return flow, covariance, likeness.amax(-1)


def _followed(first: Tensor, second: Tensor, shown: Tensor, width: int) -> tuple[Tensor, ...]:
    """The same for flow of under a pixel, from the descriptors' gradients (Lucas and Kanade 1981)."""
    inner = box_blur(shown, False) > 0.99
    mean, difference = (first + second) / 2, (second - first) * inner
    dx, dy = (slope * inner for slope in gradients(mean, False))
    pairs = [(dx, dx), (dx, dy), (dy, dy), (dx, difference), (dy, difference), (difference, difference), (mean, mean)]
    xx, xy, yy, *pull, error, energy = _by_cell(torch.stack([(a * b).sum(1) for a, b in pairs], 1), width).unbind(-1)
    spread = inverse(torch.stack([xx + 1e-3, xy, xy, yy + 1e-3], dim=-1).unflatten(-1, (2, 2)))
    flow = (spread * torch.stack(pull, dim=-1)[..., None, :]).sum(-1)
    return flow, spread * (error + 0.01)[..., None, None] / 8, 1 - 2 * error / (4 * energy + error + 0.02)


def _by_cell(maps: Float[Tensor, "b c h w"], width: int) -> Float[Tensor, "b n c"]:
    return resize(maps, width, wraps=False).flatten(2).mT


def _rays(camera: Pinhole, device: torch.device) -> Float[Tensor, "n 3"]:
    return ray_grid(camera, device).flatten(1).T
