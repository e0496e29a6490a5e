"""Where to start tracks, and their small patches, which are aligned with new frames under an affine warp.

A patch lies on its ray's tangent plane. It is compared with how it first looked, not with the frame before, so errors
do not add up along a track. The alignment is inverse compositional (Baker and Matthews 2004), and blind to exposure.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, fields, replace

import cv2
import numpy as np

from panopose.geometry.camera import Camera
from panopose.geometry.rays import dot, normalised, tangents

RADIUS = 6
"""In pixels at the image's centre."""
_MOST_IN_A_CELL = 6
_CELLS = 1000
"""In the image, if it were not stretched. A panorama has about 0.6 times as many."""
MAX_LATITUDE_DEG = 72
"""Nearer to a panorama's poles, optical flow fails on the stretched image."""


def _grid(steps: np.ndarray) -> np.ndarray:
    return np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2).astype(np.float32)


def _interpolation(radius: int) -> np.ndarray:
    """From 3×3 control points to every pixel of a patch, by parabolas. Projecting each pixel would take far longer."""
    x = np.arange(-radius, radius + 1) / RADIUS
    weights = np.stack([x * (x - 1) / 2, 1 - x * x, x * (x + 1) / 2])
    return np.kron(weights, weights).astype(np.float32)


_CONTROLS, _OFFSETS = _grid(np.array([-RADIUS, 0, RADIUS])), _grid(np.arange(-RADIUS, RADIUS + 1))
_TO_PATCH, _TO_BORDERED_PATCH = _interpolation(RADIUS), _interpolation(RADIUS + 1)
_WEIGHTS = np.exp(-np.square(_OFFSETS / RADIUS).sum(axis=1))
_WEIGHTS /= _WEIGHTS.sum()
_SHAPE_DAMPING = 0.02
"""A lone corner looks the same at any size, so changes of shape are held back."""


@dataclass(frozen=True)
class Patches:
    rays: np.ndarray
    """Through their centres, (n, 3)."""
    axes: np.ndarray
    """What a step of one pixel along each side of the template adds to the ray, (n, 2, 3)."""
    templates: np.ndarray
    """With mean 0 and variance 1, (n, k)."""
    solvers: np.ndarray
    """From differences in brightness to a shift and a change of shape, (n, 6, k)."""

    @classmethod
    def cut(cls, grey: np.ndarray, rays: np.ndarray, camera: Camera) -> Patches:
        """From a float32 image."""
        rays, side = rays.astype(np.float32), 2 * RADIUS + 3
        axes = tangents(rays) * np.float32(camera.pixel_angle)
        bordered = _sample(grey, rays, axes, camera, _TO_BORDERED_PATCH).reshape(-1, side, side)
        inner, dx, dy = (
            part.reshape(len(rays), len(_OFFSETS))
            for part in (
                bordered[:, 1:-1, 1:-1],
                bordered[:, 1:-1, 2:] - bordered[:, 1:-1, :-2],
                bordered[:, 2:, 1:-1] - bordered[:, :-2, 1:-1],
            )
        )
        templates, contrast = _standardised(inner)
        u, v = _OFFSETS.T / RADIUS
        J = np.stack([dx, dy, dx * u, dy * u, dx * v, dy * v], axis=1) / (2 * contrast[:, None])
        J -= (J @ _WEIGHTS)[..., None] + (J @ (templates * _WEIGHTS)[..., None]) * templates[:, None]
        weighted = J * _WEIGHTS
        H = weighted @ J.mT
        damping = _SHAPE_DAMPING * (H[:, 0, 0] + H[:, 1, 1])[:, None] * np.array([0, 0, 1, 1, 1, 1], "f") / 8 + 1e-6
        return cls(rays, axes, templates, np.linalg.inv(H + damping[:, None] * np.eye(6, dtype="f")) @ weighted)

    def __len__(self) -> int:
        return len(self.rays)

    def __getitem__(self, rows: np.ndarray) -> Patches:
        return Patches(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __add__(self, other: Patches) -> Patches:
        return Patches(*(np.concatenate([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self)))

    def aligned(self, grey: np.ndarray, rays: np.ndarray, R: np.ndarray, camera: Camera) -> tuple[Patches, np.ndarray]:
        """Find the patches near `rays` in a frame that is turned by `R`. Also returns how well each correlates."""
        rays, axes = rays.astype(np.float32), self.axes @ R.T.astype(np.float32)
        for _ in range(3):
            axes = axes - dot(axes, rays[:, None])[..., None] * rays[:, None]
            seen, _ = _standardised(_sample(grey, rays, axes, camera, _TO_PATCH))
            step = (self.solvers @ (seen - self.templates)[..., None]).clip(-1.5, 1.5).reshape(-1, 3, 2) @ axes
            rays, axes = normalised(rays - step[:, 0]), axes - step[:, 1:] / RADIUS
        return replace(self, rays=rays, axes=axes), (seen * self.templates) @ _WEIGHTS

    def stretch(self, camera: Camera) -> np.ndarray:
        """The largest factor by which each has grown or shrunk along any direction."""
        gram = self.axes @ self.axes.mT / camera.pixel_angle**2
        mean, spread = (gram[:, 0, 0] + gram[:, 1, 1]) / 2, np.hypot((gram[:, 0, 0] - gram[:, 1, 1]) / 2, gram[:, 0, 1])
        return np.sqrt(np.maximum(mean + spread, 1 / np.maximum(mean - spread, 1e-6)))


def _sample(grey: np.ndarray, rays: np.ndarray, axes: np.ndarray, camera: Camera, spread: np.ndarray) -> np.ndarray:
    if not len(rays):
        return np.zeros((0, spread.shape[1]), np.float32)
    x, y = np.moveaxis(camera.project(rays[:, None] + _CONTROLS @ axes)[0].astype(np.float32) - 0.5, -1, 0)
    if camera.wraps:
        x = x - camera.width * np.round((x - x[:, 4:5]) / camera.width)
    x, y, across = x @ spread, y @ spread, ((x < 4) | (x > camera.width - 5)).any(axis=1)
    patches = cv2.remap(grey, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    if camera.wraps and across.any():  # this kind of border takes twice as long
        patches[across] = cv2.remap(grey, x[across], y[across], cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
    return patches


def _standardised(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centred = patches - (patches @ _WEIGHTS)[:, None]
    contrast = np.sqrt(np.square(centred) @ _WEIGHTS + 1e-4)[:, None]
    return centred / contrast, contrast


def usable_pixels(camera: Camera, mask: np.ndarray | None) -> np.ndarray:
    """Where a whole patch fits into the scene. `mask` is True where a pixel shows it."""
    usable: np.ndarray = np.ones((camera.height, camera.width), np.uint8) if mask is None else mask.astype(np.uint8)
    if mask is not None:
        usable = cv2.erode(usable, _square(RADIUS))
    rows = max(RADIUS + 2, round(camera.height * (90 - MAX_LATITUDE_DEG) / 180) * camera.wraps)
    usable[:rows] = usable[-rows:] = 0
    if not camera.wraps:
        usable[:, : RADIUS + 2] = usable[:, -RADIUS - 2 :] = 0
    return usable.view(bool)


def find_corners(grey: np.ndarray, camera: Camera, min_gradient: float) -> np.ndarray:
    """Pixels (n, 2), the best first. `grey` may be half-size."""
    step = camera.width // grey.shape[1]
    # OpenCV sums Sobel gradients over the block, scaled so that a slope of 1 gives 4.
    # At half the size, fine texture weakens as much as smooth slopes steepen, so the threshold lies between the two.
    strength, least = cv2.cornerMinEigenVal(grey, 7 // step), 4 * step * min_gradient**2
    peaks = (strength == cv2.dilate(strength, _square((RADIUS - 2) // step))) & (strength > least)
    y, x = np.divmod(np.flatnonzero(peaks), grey.shape[1])
    return step * np.stack([x, y], axis=1)[np.argsort(-strength[y, x], kind="stable")] + 0.5


def vacant(corners: np.ndarray, usable: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """The corners that are usable, and not close to any of the pixels `taken`."""
    occupied, (x, y) = np.zeros(usable.shape, np.uint8), taken.astype(int).T
    occupied[y.clip(max=len(usable) - 1), x % usable.shape[1]] = 1
    x, y = corners.astype(int).T
    return corners[usable[y, x] & (cv2.dilate(occupied, _square(RADIUS))[y, x] == 0)]


def _square(radius: int) -> np.ndarray:
    return np.ones((2 * radius + 1,) * 2, np.uint8)


def spread_out(old: np.ndarray, new: np.ndarray, camera: Camera, budget: int) -> tuple[np.ndarray, np.ndarray]:
    """Which of the old and the new pixels to keep: one in every cell, then more where there is room in the budget."""
    cells = _cells(np.concatenate([old, new]), camera)
    order, rank = np.argsort(cells, kind="stable"), np.empty(len(cells), int)
    rank[order] = np.arange(len(cells)) - np.searchsorted(cells[order], cells[order])
    kept = rank == 0
    lateness = np.where(kept, -1, rank + (np.arange(len(cells)) >= len(old)))
    kept[np.argsort(lateness, kind="stable")[:budget]] = True
    kept &= rank < _MOST_IN_A_CELL
    return kept[: len(old)], kept[len(old) :]


def areas(rays: np.ndarray, camera: Camera) -> np.ndarray:
    """How much of the view each ray stands for: 1 if no other is within 10° of a panorama, or as many pixels."""
    return 1 / (rays @ rays.T > np.cos(camera.width / 36 * camera.pixel_angle)).sum(axis=1)


def _cells(pixels: np.ndarray, camera: Camera) -> np.ndarray:
    side = max(RADIUS, math.sqrt(camera.width * camera.height / _CELLS))
    row = pixels[:, 1] // side
    shrink = np.sin(math.pi * (row + 0.5) * side / camera.height) if camera.wraps else 1
    return (row * camera.width + pixels[:, 0] * shrink // side).astype(int)
