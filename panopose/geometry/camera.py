"""Camera models: pixels to unit rays, and points to pixels. They take NumPy arrays and torch tensors alike."""

from __future__ import annotations

import math
import sys
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from functools import lru_cache
from typing import Any, ClassVar, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy array or a torch tensor. A function returns the kind that it is given."""


def library_of(array: Array) -> Any:
    """The two agree on all that is used of them. `torch.compile` can see through this, and NumPy needs no torch."""
    return np if isinstance(array, (np.ndarray, np.generic)) else sys.modules["torch"]


@dataclass(frozen=True)
class Equirectangular:
    """A full panorama whose centre looks along +z."""

    width: int
    height: int

    model: ClassVar[str] = "equirectangular"
    wraps: ClassVar[bool] = True
    """Whether the left and right edges of the image are neighbours."""

    @property
    def pixel_angle(self) -> float:
        """Radians per pixel at the centre of the image."""
        return 2 * math.pi / self.width

    def resized(self, width: int, height: int | None = None) -> Equirectangular:
        return Equirectangular(width, height or width // 2)

    def unproject(self, pixels: Array) -> Array:
        """Unit rays (..., 3) through `pixels` (..., 2)."""
        xp = library_of(pixels)
        lon = 2 * math.pi * (pixels[..., 0] / self.width - 0.5)
        lat = math.pi * (0.5 - pixels[..., 1] / self.height)
        return xp.stack([xp.cos(lat) * xp.sin(lon), -xp.sin(lat), xp.cos(lat) * xp.cos(lon)], axis=-1)

    def project(self, points: Array) -> tuple[Array, Array]:
        """Pixels (..., 2) of `points` (..., 3), and whether the camera sees each."""
        xp = library_of(points)
        x, y, z = points[..., 0], points[..., 1], points[..., 2]
        z = z + 1e-12  # longitude has no gradient on the polar axis itself
        lon = xp.atan2(x, z)
        down = xp.atan2(y, xp.sqrt(x * x + z * z))
        pixels = xp.stack([(lon / (2 * math.pi) + 0.5) * self.width, (down / math.pi + 0.5) * self.height], axis=-1)
        return pixels, xp.isfinite(down)


@dataclass(frozen=True)
class Pinhole:
    """A perspective camera, through an ideal lens or one of OpenCV's two models."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()
    """OpenCV's k1, k2, p1, p2, k3, k4, k5, k6, or a fisheye's k1 to k4. Zeros at the end are dropped."""
    is_fisheye: bool = False

    model: ClassVar[str] = "pinhole"
    wraps: ClassVar[bool] = False

    def __post_init__(self) -> None:
        terms = () if self.distortion is None else tuple(map(float, np.ravel(self.distortion)))
        while terms and not terms[-1]:
            terms = terms[:-1]
        for name, value in ("distortion", terms), ("width", round(self.width)), ("height", round(self.height)):
            object.__setattr__(self, name, value)

    @property
    def is_ideal(self) -> bool:
        """Whether straight lines stay straight."""
        return not (self.distortion or self.is_fisheye)

    @property
    def coefficients(self) -> dict[str, float]:
        """By OpenCV's names, with the zeros. The rational model's k4 to k6 are there only if they are used."""
        names = "k1 k2 k3 k4" if self.is_fisheye else "k1 k2 p1 p2 k3" + " k4 k5 k6" * (len(self.distortion) > 5)
        return dict(zip(names.split(), self.distortion + (0.0,) * 8, strict=False))

    @property
    def reach(self) -> float:
        """Radians from the axis within which the coefficients hold, and other programs project as this does."""
        return math.pi / 2 if self.is_ideal else min(_lens(self.distortion, self.is_fisheye).reach, math.pi / 2)

    @property
    def pixel_angle(self) -> float:
        return 1 / self.fx

    def resized(self, width: int, height: int | None = None) -> Pinhole:
        height = height or round(self.height * width / self.width)
        sx, sy = width / self.width, height / self.height
        return replace(
            self, width=width, height=height, fx=self.fx * sx, fy=self.fy * sy, cx=self.cx * sx, cy=self.cy * sy
        )

    def unproject(self, pixels: Array) -> Array:
        xp = library_of(pixels)
        x, y = (pixels[..., 0] - self.cx) / self.fx, (pixels[..., 1] - self.cy) / self.fy
        if not self.is_ideal:
            return xp.stack(_lens(self.distortion, self.is_fisheye).ray(x, y), axis=-1)
        return xp.stack([x, y, xp.ones_like(x)], axis=-1) / xp.sqrt(x * x + y * y + 1)[..., None]

    def project(self, points: Array) -> tuple[Array, Array]:
        xp = library_of(points)
        x, y, z = points[..., 0], points[..., 1], points[..., 2]
        if self.is_ideal:
            ahead = z > 1e-6
            z = xp.where(ahead, z, xp.ones_like(z))
            u, v = self.fx * x / z + self.cx, self.fy * y / z + self.cy
        else:
            x, y, ahead = _lens(self.distortion, self.is_fisheye).image(x, y, z)
            u, v = self.fx * x + self.cx, self.fy * y + self.cy
        return xp.stack([u, v], axis=-1), ahead & (u >= 0) & (u <= self.width) & (v >= 0) & (v <= self.height)


class _Lens:
    """Between rays and the image, in focal lengths from the principal point.

    A fitted polynomial often folds back just outside the picture, or in its corners. From where it flattens, the radius
    goes on in proportion to the angle, so that each pixel has one ray and each ray one pixel.
    """

    _SAMPLES, _LEAST_SLOPE = 4096, 0.2

    def __init__(self, distortion: tuple[float, ...], is_fisheye: bool) -> None:
        k = distortion + (0.0,) * 8
        self.is_fisheye, self.tangential = is_fisheye, (0.0, 0.0) if is_fisheye else k[2:4]
        self.above = k[:4] if is_fisheye else (k[0], k[1], k[4])
        self.below = () if is_fisheye else k[5:8]
        angles = np.linspace(0, np.radians(120 if is_fisheye else 85), 8 * self._SAMPLES)
        radii = self._radius(angles)
        decentring = 3 * math.hypot(*self.tangential) * np.tan(angles) ** 2  # at most; `ray` needs it to grow slower
        rises = np.diff(radii) > np.maximum(self._LEAST_SLOPE * angles[1], 3 * np.diff(decentring))
        count = int(np.argmin(np.r_[rises, False] & (radii < 16))) + 1
        self.reach, self.rim = float(angles[count - 1]), float(radii[count - 1])
        self.angles = np.interp(np.linspace(0, self.rim, 4 * self._SAMPLES + 1), radii[:count], angles[:count])

    def image(self, x: Array, y: Array, z: Array) -> tuple[Array, Array, Array]:
        """Also whether the point is other than straight behind, or at the camera."""
        xp = library_of(x)
        across = xp.sqrt(x * x + y * y + 1e-24)
        angle = xp.atan2(across, z)
        within, x, y = angle.clip(max=self.reach), x / across, y / across
        radius, (dx, dy) = self._radius(within) + angle - within, self._decentring(within, x, y)
        return radius * x + dx, radius * y + dy, (z > 1e-6) | (across > 1e-6)

    def ray(self, u: Array, v: Array) -> tuple[Array, Array, Array]:
        xp, dx, dy = library_of(u), 0, 0
        table = xp.asarray(self.angles, dtype=u.dtype, device=u.device)
        for _ in range(8 if any(self.tangential) else 1):
            radius = xp.sqrt((u - dx) ** 2 + (v - dy) ** 2 + 1e-24)
            x, y, place = (u - dx) / radius, (v - dy) / radius, (radius / self.rim).clip(max=1) * (len(table) - 1)
            below = xp.floor(xp.nan_to_num(place).clip(max=len(table) - 2))
            row = below.astype(int) if xp is np else below.long()
            within = table[row] + (place - below) * (table[row + 1] - table[row])
            dx, dy = self._decentring(within, x, y)
        angle = within + (radius - self.rim).clip(min=0)
        return xp.sin(angle) * x, xp.sin(angle) * y, xp.cos(angle)

    def _radius(self, angle: Array) -> Array:
        ideal = angle if self.is_fisheye else library_of(angle).tan(angle)
        above, below = (
            1 + sum(k * ideal ** (2 * power + 2) for power, k in enumerate(terms) if k)
            for terms in (self.above, self.below)
        )
        return ideal * above / below

    def _decentring(self, angle: Array, x: Array, y: Array) -> tuple[Array, Array]:
        """At `angle` from the axis, toward the unit vector (x, y)."""
        if not any(self.tangential):
            return 0, 0
        (p1, p2), square = self.tangential, library_of(angle).tan(angle) ** 2
        return square * (2 * p1 * x * y + p2 * (1 + 2 * x * x)), square * (p1 * (1 + 2 * y * y) + 2 * p2 * x * y)


_lens = lru_cache(maxsize=16)(_Lens)


class Calibration(StrEnum):
    """Where a pinhole camera's intrinsics come from, which decides how far tracking may change them."""

    FIXED = "fixed"
    """A data set's own."""
    GIVEN = "given"
    GUESSED = "guessed"


Camera: TypeAlias = Equirectangular | Pinhole

CAMERAS: dict[str, type[Camera]] = {camera.model: camera for camera in (Equirectangular, Pinhole)}


def parameters(camera: Camera) -> dict[str, Any]:
    """What `CAMERAS[camera.model]` is called with to make it again. An ideal lens has no entries."""
    return {name: value for name, value in asdict(camera).items() if value or name not in ("distortion", "is_fisheye")}


def pixel_centres(camera: Camera) -> np.ndarray:
    """The (x, y) of every pixel, (h, w, 2)."""
    return np.stack(np.meshgrid(np.arange(camera.width) + 0.5, np.arange(camera.height) + 0.5), axis=-1)


def pixel_rays(camera: Camera) -> np.ndarray:
    """The unit ray of every pixel, (h, w, 3)."""
    return camera.unproject(pixel_centres(camera))


def ray_steps(camera: Camera) -> np.ndarray:
    """How each pixel's ray changes over one pixel to the right and one pixel down, (h, w, 2, 3)."""
    centres = pixel_centres(camera)
    steps = [camera.unproject(centres + half) - camera.unproject(centres - half) for half in np.eye(2) / 2]
    return np.stack(steps, axis=-2)


def pixel_areas(camera: Camera) -> np.ndarray:
    """Each pixel's solid angle relative to the mean, (h, w). In a panorama it goes with cos(latitude)."""
    steps = ray_steps(camera)
    areas = np.linalg.norm(np.cross(steps[..., 0, :], steps[..., 1, :]), axis=-1)
    return areas / areas.mean()
