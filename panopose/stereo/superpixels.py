"""Cut a frame into small patches of one colour, and find which of them touch."""

from dataclasses import dataclass

import cv2
import numpy as np

from panopose.stereo.sphere import Sphere, kernel

ACROSS = 48
_COMPACTNESS = 4.0
"""The difference in Lab that weighs as much as a patch's side. It is low, since two white walls differ by little."""
_ROUNDS = 3


@dataclass(frozen=True)
class Superpixels:
    of_pixel: np.ndarray
    """int32, (h, w)."""
    count: int
    pairs: np.ndarray
    """Those that touch, (e, 2), ascending."""
    length: np.ndarray
    """Of each pair's border, in pixels."""
    contrast: np.ndarray
    """The mean gradient along it."""
    ray: np.ndarray
    """Towards its middle, (e, 3)."""


def lab_and_edges(image: np.ndarray, sphere: Sphere) -> tuple[np.ndarray, np.ndarray]:
    """The smoothed colours (3, h, w), and the length of their gradient in grey levels a pixel."""
    colours = cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb).astype(np.float32)
    smooth = cv2.GaussianBlur(sphere.padded(colours, 2), (3, 3), 0)
    across, down = smooth[2:-2, 3:-1] - smooth[2:-2, 1:-3], smooth[3:-1, 2:-2] - smooth[1:-3, 2:-2]
    edges = np.sqrt(cv2.transform(across * across + down * down, np.full((1, 3), 0.25)))
    return np.ascontiguousarray(np.moveaxis(smooth[2:-2, 2:-2], -1, 0)), edges


def cut(colours: np.ndarray, edges: np.ndarray, sphere: Sphere) -> Superpixels:
    """By SLIC (Achanta et al. 2012)."""
    side = max(edges.shape[1] // ACROSS, 6)
    labels = _cluster(colours, side)
    count, width = int(labels.max()) + 1, labels.shape[1]
    right = np.roll(labels, -1, axis=1) if sphere.camera.wraps else np.c_[labels[:, 1:], labels[:, -1:]]
    beside, above = np.flatnonzero(labels != right), np.flatnonzero(labels[:-1] != labels[1:])
    at, other = np.r_[beside, above], np.r_[right.flat[beside], labels.flat[above + width]]
    one = labels.flat[at]
    keys, pair, length = np.unique(
        np.minimum(one, other) * count + np.maximum(one, other), return_inverse=True, return_counts=True
    )
    contrast, *ray = (np.bincount(pair, image.reshape(-1)[at]) / length for image in (edges, *sphere.rays))
    return Superpixels(labels, count, np.c_[keys // count, keys % count], length, contrast, np.stack(ray, axis=1))


@kernel
def _cluster(colours: np.ndarray, side: int) -> np.ndarray:
    _, height, width = colours.shape
    labels, columns = np.empty((height, width), np.int32), (width + side - 1) // side
    for y in range(height):
        for x in range(width):
            labels[y, x] = y // side * columns + x // side
    nearest, pull = np.empty((height, width), np.float32), np.float32((_COMPACTNESS / side) ** 2)
    for _ in range(_ROUNDS):
        sums = np.zeros(((height + side - 1) // side * columns, 6), np.float32)
        for y in range(0, height, 2):
            for x in range(y // 2 % 2, width, 2):
                row = sums[labels[y, x]]
                for k in range(3):
                    row[k] += colours[k, y, x]
                row[3] += y
                row[4] += x
                row[5] += 1
        nearest[:] = np.inf
        for label in range(len(sums)):
            size = sums[label, 5]
            if size == 0:
                continue
            c0, c1, c2 = sums[label, 0] / size, sums[label, 1] / size, sums[label, 2] / size
            cy, cx = sums[label, 3] / size, sums[label, 4] / size
            left, stop = max(int(cx) - side, 0), min(int(cx) + side, width)
            for y in range(max(int(cy) - side, 0), min(int(cy) + side, height)):
                a, b, c = colours[0, y, left:stop], colours[1, y, left:stop], colours[2, y, left:stop]
                best, own, dy, first = (
                    nearest[y, left:stop],
                    labels[y, left:stop],
                    np.float32(y - cy),
                    np.float32(left - cx),
                )
                for i in range(len(a)):
                    dx, d0, d1, d2 = first + np.float32(i), a[i] - c0, b[i] - c1, c[i] - c2
                    distance = d0 * d0 + d1 * d1 + d2 * d2 + pull * (dx * dx + dy * dy)
                    own[i] = np.int32(label) if distance < best[i] else own[i]
                    best[i] = min(best[i], distance)
    return labels
