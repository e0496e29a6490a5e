"""Cut a frame into small patches of one colour, and find which of them touch."""

import cv2
import numpy as np

from panopose.jit import kernel
from panopose.stereo.sphere import Sphere

ACROSS = 48
FLAT = 0.7
"""Grey levels a pixel. Beside a strong edge, a twentieth of its gradient is flat too."""
_COMPACTNESS = 4.0
"""The difference in colour that weighs as much as a patch's side. It is low, since two white walls differ by little."""
_ROUNDS = 3


class Superpixels:
    """By SLIC (Achanta et al. 2012)."""

    def __init__(self, image: np.ndarray, sphere: Sphere) -> None:
        colours = cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb).astype(np.float32)
        smooth = cv2.GaussianBlur(sphere.padded(colours, 2), (3, 3), 0)
        across, down = smooth[2:-2, 3:-1] - smooth[2:-2, 1:-3], smooth[3:-1, 2:-2] - smooth[1:-3, 2:-2]
        self.edges = np.sqrt(cv2.transform(across * across + down * down, np.full((1, 3), 0.25)))
        """The colour's gradient, in grey levels a pixel."""
        is_flat = self.edges < np.maximum(FLAT, 0.05 * sphere.greatest(self.edges, 4))
        self.is_bare = sphere.greatest(1 - sphere.greatest((~is_flat).view(np.uint8), 2), 2) > 0
        """In a flat area of at least 5×5 pixels."""
        width = image.shape[1]
        self.of_pixel = labels = _cluster(np.moveaxis(smooth[2:-2, 2:-2], -1, 0).copy(), max(width // ACROSS, 6))
        self.count = count = int(labels.max()) + 1

        right = np.roll(labels, -1, axis=1) if sphere.camera.wraps else np.c_[labels[:, 1:], labels[:, -1:]]
        beside, above = np.flatnonzero(labels != right), np.flatnonzero(labels[:-1] != labels[1:])
        self._border = np.r_[beside, above]
        one, other = labels.take(self._border), np.r_[right.take(beside), labels.take(above + width)]
        keys = np.minimum(one, other) * count + np.maximum(one, other)
        keys, self._pair, self.length = np.unique(keys, return_inverse=True, return_counts=True)
        self.pairs = np.c_[keys // count, keys % count]
        """Those that touch, (e, 2), ascending. Each pair's border has a `length`, a `contrast` and a `ray`."""
        self.contrast, self.ray = self.along(self.edges), np.stack(list(map(self.along, sphere.rays)), axis=1)

    def along(self, image: np.ndarray) -> np.ndarray:
        """The mean on each pair's border."""
        return np.bincount(self._pair, image.take(self._border)) / self.length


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
