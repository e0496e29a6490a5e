"""A pinhole camera's intrinsics, in the form in which bundle adjustment refines them.

The ray of a pixel at (u, v) from the principal point is (u, v, f + a r² + b r⁴), in half diagonals of the image. That
fits ideal lenses, barrel distortion and fisheyes alike, and unlike OpenCV's polynomials it does not fold on the way.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from panopose.geometry.camera import Pinhole, pixel_centres
from panopose.geometry.rays import dot, lengths, normalised

_OVERCONFIDENCE = 7
"""A track's errors are alike from frame to frame, so deviations are so many times what bundle adjustment makes them."""
_LONGEST_STEP = 0.15
"""As a share of the focal length."""
_FITTING_PIXELS = 0.3
"""OpenCV's radial model is taken if it misses by less, and else its fisheye model if that is closer."""


@dataclass(frozen=True)
class Lens:
    given: Pinhole
    grid: np.ndarray
    """The pixels at which it stands for an OpenCV model. Those often fold in a black corner."""
    values: np.ndarray
    """f, a, b, and the principal point's shift from the given one."""
    expected: np.ndarray
    """The given camera's values."""
    stiffness: np.ndarray
    """The inverse of the prior's covariance, (5, 5)."""
    information: np.ndarray = field(default_factory=lambda: np.zeros((5, 5)))
    """What the footage adds to that, as of the latest step."""

    @classmethod
    def of(cls, camera: Pinhole, seen: np.ndarray, deviations: tuple[float, ...]) -> Lens:
        """It is fitted as far out as the pixels `seen` lie. `deviations` are the prior's, as shares of f."""
        pixels = _grid(camera)
        pixels = pixels[lengths(_centred(camera, pixels)) <= np.quantile(lengths(_centred(camera, seen)), 0.99)]
        rays, radii = camera.unproject(pixels), lengths(_centred(camera, pixels))
        terms = np.linalg.lstsq(lengths(rays[:, :2])[:, None] * radii[:, None] ** [0, 2, 4], rays[:, 2] * radii)[0]
        values = np.r_[terms, 0, 0]
        return cls(camera, pixels, values, values, np.diag(np.multiply(deviations, terms[0]) ** -2))

    @property
    def covariance(self) -> np.ndarray:
        return np.linalg.inv(self.information + self.stiffness)

    @property
    def camera(self) -> Pinhole:
        """In one of OpenCV's models."""
        given, pixels, size = self.given, self.grid, _half_diagonal(self.given)
        rays, radii = self.rays(pixels), size * lengths(self._offsets(pixels))
        angles, fits = np.arctan2(lengths(rays[:, :2]), rays[:, 2]), []
        for is_fisheye, ideal, count in (False, np.tan(angles), 3), (True, angles, 5):
            powers = ideal[:, None] ** (2 * np.arange(count) + 1)
            terms = np.linalg.lstsq(powers, radii)[0]
            fits.append((max(np.std(powers @ terms - radii), _FITTING_PIXELS), is_fisheye, terms.tolist()))
        _, is_fisheye, (f, *scaled) = min(fits)
        aspect, (right, down) = given.fy / given.fx, (size * self.values[3:]).tolist()
        cx, cy, distortion = given.cx + right, given.cy + down * aspect, tuple(term / f for term in scaled)
        return Pinhole(given.width, given.height, f, f * aspect, cx, cy, distortion, is_fisheye)

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        return normalised(self._toward(self._offsets(pixels))[0])

    def slopes(self, pixels: np.ndarray, tangents: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Of the `errors` (m, 2) along the `tangents` (m, 2, 3) of the pixels' rays, in `values`: (m, 2, 5).

        They are taken where the points should show, not where they were seen. Otherwise a longer focal length would
        seem to shrink the noise.
        """
        offsets = self._offsets(pixels)
        to_points = np.linalg.solve(self._slopes(offsets, tangents)[..., 3:], errors.clip(-0.02, 0.02)[..., None])
        return self._slopes(offsets + to_points[..., 0], tangents)

    def stepped(self, information: np.ndarray, gradient: np.ndarray) -> Lens:
        """After a Gauss-Newton step, with the poses and points eliminated."""
        lens = replace(self, information=information / _OVERCONFIDENCE**2)
        step = -lens.covariance @ (gradient / _OVERCONFIDENCE**2 + self.stiffness @ (self.values - self.expected))
        return replace(lens, values=self.values + step / max(1, np.abs(step).max() / (_LONGEST_STEP * self.values[0])))

    def _offsets(self, pixels: np.ndarray) -> np.ndarray:
        return _centred(self.given, pixels) - self.values[3:]

    def _toward(self, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (f, a, b), squares = self.values[:3], dot(offsets, offsets)[:, None]
        return np.hstack([offsets, f + (a + b * squares) * squares]), squares

    def _slopes(self, offsets: np.ndarray, tangents: np.ndarray) -> np.ndarray:
        (toward, squares), (_, a, b), slopes = self._toward(offsets), self.values[:3], np.zeros((len(offsets), 3, 5))
        slopes[:, 2] = np.hstack([np.ones_like(squares), squares, squares**2, -2 * (a + 2 * b * squares) * offsets])
        slopes[:, 0, 3] = slopes[:, 1, 4] = -1
        length = lengths(toward)[:, None, None]
        unit = toward[:, None] / length
        return (dot(tangents, unit)[..., None] * unit - tangents) @ slopes / length


def _half_diagonal(camera: Pinhole) -> float:
    return float(np.hypot(camera.width, camera.height) / 2)


def _centred(camera: Pinhole, pixels: np.ndarray) -> np.ndarray:
    return (pixels - [camera.cx, camera.cy]) * [1, camera.fx / camera.fy] / _half_diagonal(camera)


def _grid(camera: Pinhole) -> np.ndarray:
    return pixel_centres(camera.resized(32, 16)).reshape(-1, 2) * [camera.width / 32, camera.height / 16]
