"""Refine an inverse range to a fraction of a pixel, and say how sure it is."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from panopose.jit import kernel
from panopose.stereo.sphere import Sphere, turned
from panopose.stereo.sweep import NOISE, Neighbour

RADIUS = 3
SLIP = 0.4
"""Pixels by which poses and stitching miss. So an edge that runs along the epipolar lines tells nothing."""


@dataclass(frozen=True)
class Match:
    inverse: np.ndarray
    deviation: np.ndarray
    """Of `inverse`, as a typical pixel of the window gives it. The whole window is several times surer."""
    own_information: np.ndarray
    """The inverse variance that the pixel gives without its window."""
    likeness: np.ndarray
    """1 where two neighbours show the same detail as the frame, and 0 where there is none or they show other."""

    @cached_property
    def confidence(self) -> np.ndarray:
        return self.likeness * np.maximum(1 - self.deviation / (0.6 * self.inverse + 1e-12), 0)

    def allows(self, inverse: np.ndarray) -> np.ndarray:
        """Where another inverse range is known, and this match does not clearly contradict it."""
        is_near = np.abs(inverse - self.inverse) < 0.02 * inverse + self.deviation
        return (inverse > 0) & (is_near | (self.likeness < 0.6))


class Refiner:
    """Gauss-Newton steps on each pixel's window. The neighbours are warped by the range so far, which slants it.

    Only the detail counts: a slope of brightness looks the same at any range once the exposure is free.
    """

    def __init__(self, grey: np.ndarray, neighbours: list[Neighbour], sphere: Sphere) -> None:
        self._grey, self._sphere, detail = grey, sphere, grey - sphere.mean(grey, RADIUS)
        gradient, angle = sphere.gradient(detail), sphere.camera.pixel_angle
        noise = NOISE**2 + np.einsum("jhw,jhw->hw", gradient, gradient) * (SLIP * angle) ** 2
        self._variances = np.stack([sphere.mean(detail * detail, RADIUS), noise])
        self._views = [(sphere.mapped(one.grey), turned(one.R, sphere.rays), one.origin) for one in neighbours]
        self._slopes = [(turned(n.origin @ n.R, gradient), turned(n.origin @ n.R, sphere.rays)) for n in neighbours]
        self._reach = np.float32(angle / min(one.baseline for one in neighbours))

    def step(self, inverse: np.ndarray, is_bare: np.ndarray) -> Match:
        """A pixel that `is_bare` has no match of its own, though its window may reach an edge."""
        sphere, reach, sums = self._sphere, self._reach, np.zeros((4, *inverse.shape), np.float32)
        for view, slopes in zip(self._views, self._slopes, strict=True):
            residual = self._grey - sphere.look(*view, inverse)
            residual -= sphere.mean(residual, RADIUS)
            _accumulate(
                sums, residual, sphere.mean(residual * residual, RADIUS).copy(), self._variances, *slopes, inverse
            )
        information, pull = sphere.mean(sums[0], RADIUS) + reach**-2 / 4, sphere.mean(sums[1], RADIUS)
        inverse = sphere.median(np.maximum(inverse + np.clip(pull / information, -reach, reach), 0), 2)
        return Match(inverse, 1 / np.sqrt(information), sums[0], sums[3 if len(self._views) > 1 else 2] * ~is_bare)


@kernel
def _accumulate(
    sums: np.ndarray,
    residual: np.ndarray,
    misfit: np.ndarray,
    variances: np.ndarray,
    slope: np.ndarray,
    ahead: np.ndarray,
    inverse: np.ndarray,
) -> None:
    """Add a view to the normal equations, by how well it fits, and keep the two highest likenesses."""
    zero, one = np.float32(0), np.float32(1)
    for y in range(len(residual)):
        for x in range(residual.shape[1]):
            detail, noise = variances[0, y, x], variances[1, y, x]
            likeness = (detail - np.float32(0.7) * misfit[y, x]) / (detail + np.float32(NOISE**2 / 8))
            likeness = likeness if likeness > zero else zero  # also for NaN
            jacobian = slope[y, x] / max(one + inverse[y, x] * ahead[y, x], np.float32(0.3))
            weighted = likeness * jacobian / (misfit[y, x] + noise)
            sums[0, y, x] += weighted * jacobian if likeness > zero else zero
            sums[1, y, x] += weighted * residual[y, x] if likeness > zero else zero
            sums[3, y, x] = max(sums[3, y, x], min(sums[2, y, x], likeness))
            sums[2, y, x] = max(sums[2, y, x], likeness)
