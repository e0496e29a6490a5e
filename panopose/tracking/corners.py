"""Where to start tracks: corners, spread evenly over the view."""

import math

import cv2
import numpy as np

from panopose.geometry.camera import Camera
from panopose.tracking.patches import RADIUS

TRACKS = 900
_MOST_IN_A_CELL = 6
_CELLS = 1000
"""In the image, if it were not stretched. A panorama has about 0.6 times as many."""
MAX_LATITUDE_DEG = 72
"""Nearer to a panorama's poles, optical flow fails on the stretched image."""
MIN_GRADIENT = 0.7
"""In grey levels per pixel, along the direction in which a corner is weakest."""


def usable_pixels(camera: Camera, mask: np.ndarray | None) -> np.ndarray:
    """Where a whole patch fits into the scene. `mask` is True where a pixel shows it."""
    usable: np.ndarray = np.ones((camera.height, camera.width), np.uint8) if mask is None else mask.astype(np.uint8)
    if mask is not None:
        usable = cv2.erode(usable, np.ones((2 * RADIUS + 1,) * 2, np.uint8))
    rows = max(RADIUS + 2, round(camera.height * (90 - MAX_LATITUDE_DEG) / 180) * camera.wraps)
    usable[:rows] = usable[-rows:] = 0
    if not camera.wraps:
        usable[:, : RADIUS + 2] = usable[:, -RADIUS - 2 :] = 0
    return usable.view(bool)


def look_up(image: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The value of the pixel that each of `pixels` (n, 2) lies in, or of the nearest at the border."""
    x, y = np.nan_to_num(pixels).clip(0, np.array(image.shape[1::-1]) - 1).astype(int).T
    return image[y, x]


def find_corners(grey: np.ndarray, usable: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """Pixels (n, 2) that are not close to any of the pixels `taken`, the best first. `grey` may be half-size."""
    (height, width), step = grey.shape, usable.shape[1] // grey.shape[1]
    # OpenCV sums Sobel gradients over the block, scaled so that a slope of 1 gives 4.
    # At half the size, fine texture weakens as much as smooth slopes steepen, so the threshold lies between the two.
    strength, least = cv2.cornerMinEigenVal(grey, 7 // step), 4 * step * MIN_GRADIENT**2
    near, around = (np.ones((2 * (radius // step) + 1,) * 2, np.uint8) for radius in (RADIUS, RADIUS - 2))
    occupied = np.zeros(grey.shape, np.uint8)
    occupied[(taken[:, 1].astype(int) // step).clip(max=height - 1), taken[:, 0].astype(int) // step % width] = 1
    peaks = (strength == cv2.dilate(strength, around)) & (strength > least) & usable[::step, ::step][:height, :width]
    y, x = np.divmod(np.flatnonzero(peaks & (cv2.dilate(occupied, near) == 0)), width)
    return step * np.stack([x, y], axis=1)[np.argsort(-strength[y, x], kind="stable")] + 0.5


def spread_out(old: np.ndarray, new: np.ndarray, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """Which of the old and the new pixels to keep: one in every cell, then more where there is room in the budget."""
    cells = _cells(np.concatenate([old, new]), camera)
    order, rank = np.argsort(cells, kind="stable"), np.empty(len(cells), int)
    rank[order] = np.arange(len(cells)) - np.searchsorted(cells[order], cells[order])
    kept = rank == 0
    lateness = np.where(kept, -1, rank + (np.arange(len(cells)) >= len(old)))
    kept[np.argsort(lateness, kind="stable")[:TRACKS]] = True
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
