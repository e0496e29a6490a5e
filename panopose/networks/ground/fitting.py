"""The ground-relative parameters that explain where cells of the second frame lie in the first, by least squares.

Each cell may stand off the road by a deviation of its own. One that is free to do so still shows the rotation and the
direction of travel. Only those that are not show the step's length.
"""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from panopose.geometry.camera import Pinhole
from panopose.geometry.ground_relative import cameras, from_changes, plane_vector
from panopose.geometry.pose import invert

_NUDGE = 1e-3
_OUTLIER = 4.0
"""The squared residual, in deviations, at which a cell counts by half."""
_NEAREST_SHARE, _SHORTEST_M = 0.1, 0.05


@dataclass(frozen=True)
class Fit:
    changes: Float[Tensor, "*b 8"]
    """As `from_changes` takes them, without camera i's height."""
    excess: Float[Tensor, "*b n"]
    """Each ray's parallax beyond the plane's. Were it an inverse range, ever longer steps would shrink it."""

    @property
    def parameters(self) -> Float[Tensor, "*b 9"]:
        return from_changes(torch.cat([torch.zeros_like(self.changes[..., :1]), self.changes], dim=-1))

    @property
    def length(self) -> Float[Tensor, "*b 1"]:
        return (self.changes[..., 2:5].square().sum(-1, keepdim=True) + _SHORTEST_M**2).sqrt()

    def detach(self) -> "Fit":
        return Fit(self.changes.detach(), self.excess.detach())

    def landings(self, rays: Float[Tensor, "*b n 3"], camera: Pinhole) -> Float[Tensor, "*b n 2"]:
        """The first frame's pixels of the second frame's rays. Above the horizon the plane is at infinity."""
        T_i_ground, T_j_ground = cameras(self.parameters)
        T = T_i_ground @ invert(T_j_ground)
        inverse_range = (rays @ plane_vector(T_j_ground)[..., None]).clamp(min=0) + (self.excess / self.length)[
            ..., None
        ]
        points = rays @ T[..., :3, :3].mT + inverse_range * T[..., None, :3, 3]
        return camera.project(torch.cat([points[..., :2], points[..., 2:].clamp(min=_NEAREST_SHARE)], dim=-1))[0]


@dataclass(frozen=True)
class Matches:
    rays: Float[Tensor, "n 3"]
    pixels: Float[Tensor, "b n 2"]
    covariance: Float[Tensor, "b n 2 2"]
    excess_variance: Float[Tensor, "b n"]
    weight: Float[Tensor, "b n"]


def improved(
    fit: Fit, matches: Matches, expected: Float[Tensor, "b 8"], spreads: Float[Tensor, " 8"], camera: Pinhole
) -> Fit:
    """One robust Gauss-Newton step, drawn toward the `expected` changes by their `spreads`. `fit` gets no gradient."""
    fit = fit.detach()
    nudges = _NUDGE * torch.eye(10, device=spreads.device)[:, None]  # of each change, of the excess, and of nothing
    landings = Fit(fit.changes + nudges[..., :8], fit.excess + nudges[..., 8:9]).landings(matches.rays, camera)
    slopes = ((landings[:9] - landings[9]) / _NUDGE).movedim(0, -1)
    J, along = slopes[..., :8] * spreads, slopes[..., 8:]
    residual = (matches.pixels - landings[9])[..., None] + along * fit.excess[..., None, None]
    variance = (matches.excess_variance * fit.length.square())[..., None, None]
    information = inverse(matches.covariance + variance * along * along.mT)
    distance = (residual * information * residual.mT).sum((-2, -1))
    weighted = (J.mT @ information) * (matches.weight / (1 + distance / _OUTLIER))[..., None, None]
    weighted = weighted.transpose(1, 2).flatten(2)
    normal = weighted @ J.flatten(1, 2) + torch.eye(8, device=J.device)
    pull = ((expected - fit.changes) / spreads)[..., None]
    step = torch.linalg.solve_ex(normal, weighted @ residual.flatten(1, 2) + pull)[0]
    left = residual - (J.flatten(1, 2) @ step).view_as(residual)
    excess = (variance * along * information * left.mT).sum((-2, -1))
    return Fit(fit.changes + spreads * step[..., 0], excess)


def inverse(symmetric: Tensor) -> Tensor:
    a, b, _, d = symmetric.flatten(-2).unbind(-1)
    determinant = (a * d - b * b).maximum(1e-5 * a * d)  # rounding must not turn its sign
    return (torch.stack([d, -b, -b, a], dim=-1) / determinant[..., None]).view_as(symmetric)
