"""Fill bare walls and floors: each superpixel takes the plane that the images and its neighbours favour, or none."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from panopose.jit import kernel
from panopose.stereo.planes import BARE, Points, plumb, refit
from panopose.stereo.refinement import Match
from panopose.stereo.superpixels import Superpixels
from panopose.stereo.sweep import FULL, STEPS, Sweep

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
_PASSES, _STRIDE = 4, 2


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
