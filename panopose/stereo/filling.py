"""Fill bare walls and floors: each superpixel takes the plane that the images and its neighbours favour, or none."""

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from panopose.jit import kernel
from panopose.stereo.planes import BARE, Points, plumb, refit
from panopose.stereo.refinement import Match
from panopose.stereo.sphere import Sphere
from panopose.stereo.sweep import FULL, STEPS, Sweep

ACROSS = 48
FLAT = 0.7
"""Grey levels a pixel. Beside a strong edge, a twentieth of its gradient is flat too."""
_COMPACTNESS = 4.0
"""The difference in colour that weighs as much as a patch's side. It is low, since two white walls differ by little."""
NO_PLANE, SLANTED = 0.04, 0.015
"""What a pixel pays, beside its matching cost of 0 to 1, on no plane and on one that is neither level nor upright."""
NO_PLANE_IF_BARE = 0.12
"""And this more where it is bare, since the sweep then follows any change of shading."""
MISS = 1.0
"""What a matched point pays for a plane that misses it."""
BORDER, EDGE = 2, 1.5
"""What a pixel of the border between two planes pays, and the gradient in grey levels at which that halves."""
CREASE, STEP = 0.1, 0.1
"""The share of it that two planes pay where they meet, and the share of the range by which they part for the whole."""
MAX_DEVIATION = 0.03
"""Of a plane's range, as a share of it."""
HELD, MEET = 0.35, 0.06
"""So much of a bare region's outline must lie on its plane, within this share of the range."""
_ROUNDS, _PASSES, _STRIDE = 3, 4, 2


class Superpixels:
    """Small patches of one colour, by SLIC (Achanta et al. 2012), and which of them touch."""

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


class Filling:
    """The planes, fitted again to the superpixels that chose them."""

    def __init__(
        self, planes: np.ndarray, patches: Superpixels, points: Points, swept: Sweep, down: np.ndarray
    ) -> None:
        self._patches, self._label = patches, _label(planes, patches, points, swept, down)
        self._planes, self._covariance = refit(planes, self._label.take(patches.of_pixel), points, down)

    @property
    def used(self) -> np.ndarray:
        return self._planes[np.unique(self._label[self._label < len(self._planes)])]

    def inverse(self, rays: np.ndarray) -> np.ndarray:
        """Of each pixel, and 0 where it has no plane or its plane is not sure."""
        inverse = np.zeros(rays.shape[1:], np.float32)
        _draw(inverse, self._planes, self._covariance, self._label.take(self._patches.of_pixel), rays)
        return inverse

    def drop_unheld(self, match: Match, mask: np.ndarray) -> None:
        """A wall is held by the edges that it shares with others. The sky between roofs is not.

        Something that stands in front says little either way.
        """
        patches, own = self._patches, self._label[self._patches.pairs]
        joined = patches.pairs[(own[:, 0] == own[:, 1]) & (patches.contrast < EDGE)].T
        graph = coo_array((np.ones(joined.shape[1]), tuple(joined)), (patches.count,) * 2)
        region = connected_components(graph, directed=False)[1]
        inverse = np.einsum("ej,esj->es", patches.ray, np.r_[self._planes, np.zeros((1, 3))][own])
        weight = match.confidence**2 + 1e-6
        matched = patches.along(match.inverse * weight) / patches.along(weight)
        holds = (np.abs(matched[:, None] - inverse) < MEET * inverse) & (patches.along(weight) > 0.1)[:, None]
        holds |= (np.abs(inverse[:, ::-1] - inverse) < MEET * inverse) & (patches.contrast > EDGE / 2)[:, None]
        sides = region[patches.pairs]
        outline = patches.length * (sides[:, 0] != sides[:, 1]) * (patches.along(mask) == 1)
        is_hidden = ~holds & (np.maximum(matched[:, None], inverse[:, ::-1]) > (1 + 3 * MEET) * inverse)
        votes = outline[:, None] * (holds - HELD) * np.where(is_hidden, 0.3, 1)
        surplus = np.bincount(sides.ravel(), votes.ravel(), patches.count)
        self._label[surplus[region] < 0] = len(self._planes)


def _label(planes: np.ndarray, patches: Superpixels, points: Points, swept: Sweep, down: np.ndarray) -> np.ndarray:
    """Each superpixel's plane, or `len(planes)` for none."""
    columns, (height, width) = planes.T.copy(), swept.inverse.shape
    y, x = (axis.ravel() for axis in np.mgrid[:height:_STRIDE, :width:_STRIDE])
    at = (2 * y).clip(max=len(patches.of_pixel) - 1), 2 * x
    patch, pixel = patches.of_pixel[at], y * width + x
    inverse = np.c_[np.einsum("jn,jk->nk", swept.sphere.rays[:, y, x], columns), swept.inverse.take(pixel)]
    costs = (
        np.bincount(patch, minlength=patches.count)[:, None]
        * np.r_[SLANTED * ~np.any(plumb(planes, down), axis=0), NO_PLANE]
    )
    costs = costs.astype(np.float32)
    costs[:, -1] += NO_PLANE_IF_BARE * np.bincount(patch, patches.edges[at] < BARE[-1], patches.count)
    _add_matching(costs, patch, swept.costs.reshape(STEPS, -1), pixel, swept.steps.of(inverse))
    costs *= (2 * _STRIDE) ** 2
    _add_misses(costs, patches.of_pixel.take(points.pixel), columns, points.scaled, MISS * points.vote)

    weights = (BORDER * patches.length * (0.03 + 1 / (1 + (patches.contrast / EDGE) ** 2))).astype(np.float32)
    heights = np.log(np.einsum("ej,jk->ek", patches.ray.astype(np.float32), columns).clip(1e-9)) / STEP
    _propagate(costs, np.zeros((2, len(weights), len(planes) + 1), np.float32), patches.pairs, weights, heights)
    return costs.argmin(axis=1).astype(np.int32)


@kernel
def _add_matching(
    costs: np.ndarray, patch: np.ndarray, volume: np.ndarray, pixel: np.ndarray, steps: np.ndarray
) -> None:
    for i in range(len(patch)):
        for k in range(costs.shape[1]):
            step, cost = steps[i, k], np.float32(0.8 * FULL)  # behind the camera, or too near
            if 0 <= step < STEPS - 1:
                below = np.uint32(step)
                low, high = np.float32(volume[below, pixel[i]]), np.float32(volume[below + np.uint32(1), pixel[i]])
                cost = low + (step - np.float32(below)) * (high - low)
            costs[patch[i], k] += cost * np.float32(1 / FULL)


@kernel
def _add_misses(costs: np.ndarray, patch: np.ndarray, planes: np.ndarray, scaled: np.ndarray, most: np.ndarray) -> None:
    for i in range(len(patch)):
        own, x, y, z, inverse, price = costs[patch[i]], scaled[i, 0], scaled[i, 1], scaled[i, 2], scaled[i, 3], most[i]
        for k in range(planes.shape[1]):
            miss = planes[0, k] * x + planes[1, k] * y + planes[2, k] * z - inverse
            own[k] += price * min(miss * miss * np.float32(0.16), np.float32(1))
        own[-1] += price * np.float32(0.5)


@kernel
def _propagate(
    beliefs: np.ndarray, messages: np.ndarray, pairs: np.ndarray, weights: np.ndarray, heights: np.ndarray
) -> None:
    """Tree-reweighted min-sum, forwards and backwards over the pairs. `heights` place the planes at each border."""
    count, labels = len(pairs), beliefs.shape[1]
    own, new = np.empty(labels, np.float32), np.empty(labels, np.float32)
    for turn in range(2 * _PASSES * count):
        back = turn // count % 2
        pair = count - 1 - turn % count if back else turn % count
        source, target = beliefs[pairs[pair, back]], beliefs[pairs[pair, 1 - back]]
        sent, received = messages[back, pair], messages[1 - back, pair]
        weight, height, least = weights[pair], heights[pair], np.float32(1e30)
        for k in range(labels):
            own[k] = np.float32(0.5) * source[k] - received[k]
            least = min(least, own[k])
        for k in range(labels):
            new[k] = min(own[k] - least, weight)
        for j in range(labels - 1):
            base, there = own[j] - least + weight * np.float32(CREASE), height[j]
            if base < weight:
                for k in range(labels - 1):
                    new[k] = min(new[k], base + weight * abs(height[k] - there))
        for k in range(labels):
            target[k] += new[k] - sent[k]
            sent[k] = new[k]


@kernel
def _draw(inverse: np.ndarray, planes: np.ndarray, covariance: np.ndarray, label: np.ndarray, rays: np.ndarray) -> None:
    for y in range(len(label)):
        for x in range(label.shape[1]):
            k = label[y, x]
            if k < len(planes):
                value = variance = 0.0
                for a in range(3):
                    value += planes[k, a] * rays[a, y, x]
                    for b in range(3):
                        variance += rays[a, y, x] * covariance[k, a, b] * rays[b, y, x]
                inverse[y, x] = value if value > 0 and variance < (MAX_DEVIATION * value) ** 2 else 0
