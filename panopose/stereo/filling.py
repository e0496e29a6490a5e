"""Fill bare walls and floors: each superpixel takes the plane that the images and its neighbours favour, or none."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from panopose.frames.picture import Picture
from panopose.stereo.planes import Points, propose, refit, through_tracked
from panopose.stereo.sphere import Sphere, kernel
from panopose.stereo.superpixels import Superpixels
from panopose.stereo.sweep import STEPS, Match, Refiner, Sweep

NO_PLANE = 0.04
"""What a pixel pays for lying on no plane, beside its matching cost of 0 to 1."""
MISS = 0.5
"""What a matched point pays for a plane that misses it."""
BORDER, EDGE = 2, 1.5
"""What a pixel of the border between two planes pays, and the gradient in grey levels at which that halves."""
CREASE, STEP = 0.1, 0.1
"""The share of it that two planes pay where they meet, and the share of the range by which they part for the whole."""
MAX_DEVIATION = 0.03
MEET, HELD = 0.06, 0.35
_PASSES = 4


_TRIED = 6


@dataclass(frozen=True)
class Filled:
    inverse: np.ndarray
    """0 where no plane is sure."""
    label: np.ndarray


def fill(
    picture: Picture, swept: Sweep, refiner: Refiner, tracked: np.ndarray, down: np.ndarray, sphere: Sphere
) -> tuple[Match, Filled]:
    """Match and fit planes in turn, since each gives the other a better start."""
    image = picture.image if picture.mask is None else picture.image * picture.mask[..., None]
    patches, known = Superpixels(image, sphere), through_tracked(tracked, down)
    for plane in known:
        swept.try_plane(plane)
    match = refiner.step(refiner.step(swept.enlarged(patches.edges.shape)).inverse)
    points = Points.of(match, tracked, sphere)
    planes = propose(points, patches.edges, known, down)
    for plane in planes[len(known) :][:_TRIED]:
        swept.try_plane(plane)
    label = _label(planes, patches, points, swept)
    planes, covariance = _refit(planes, label[patches.of_pixel], points, down)
    inverse = _draw(planes, covariance, label[patches.of_pixel], sphere.rays)
    match = refiner.step(np.where((inverse > 0) & ~match.contradicts(inverse), inverse, match.inverse))

    points, planes = Points.of(match, tracked, sphere), planes[np.unique(label[label < len(planes)])]
    label = _label(planes, patches, points, swept)
    planes, covariance = _refit(planes, label[patches.of_pixel], points, down)
    label = np.where(_is_held(planes, label, patches, match, picture.mask), label, len(planes))[patches.of_pixel]
    return match, Filled(_draw(planes, covariance, label, sphere.rays), label)


def _refit(planes: np.ndarray, label: np.ndarray, points: Points, down: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """To the points in and beside each plane's pixels."""
    around = np.sort(points.around(label, 2), axis=0)
    which, rows = np.nonzero((around < len(planes)) & (np.diff(around, axis=0, prepend=-1) > 0))
    return refit(planes, points, rows, around[which, rows], down)


def _is_held(
    planes: np.ndarray, label: np.ndarray, patches: Superpixels, match: Match, mask: np.ndarray | None
) -> np.ndarray:
    """Whether enough of the outline of each superpixel's region lies on its plane. The sky's does not."""
    own = label[patches.pairs]
    joined = patches.pairs[(own[:, 0] == own[:, 1]) & (patches.contrast < EDGE)].T
    graph = coo_array((np.ones(joined.shape[1]), tuple(joined)), (patches.count,) * 2)
    region = connected_components(graph, directed=False)[1]
    inverse = np.einsum("ej,esj->es", patches.ray, np.r_[planes, np.zeros((1, 3))][own])
    weight = match.confidence**2 + 1e-6
    matched = (patches.along(match.inverse * weight) / patches.along(weight))[:, None]
    on_edge = (np.abs(matched - inverse) < MEET * inverse) & (patches.along(weight) > 0.1)[:, None]
    holds = on_edge | (np.abs(inverse[:, ::-1] - inverse) < MEET * inverse) & (patches.contrast > EDGE / 2)[:, None]
    sides = region[patches.pairs]
    outline = patches.length * (sides[:, 0] != sides[:, 1]) * (1 if mask is None else patches.along(mask) == 1)
    return np.bincount(sides.ravel(), (outline[:, None] * (holds - HELD)).ravel(), patches.count)[region] >= 0


def _label(planes: np.ndarray, patches: Superpixels, points: Points, swept: Sweep) -> np.ndarray:
    """Each superpixel's plane, or `len(planes)` for none."""
    costs, columns = np.zeros((patches.count, len(planes) + 1), np.float32), np.ascontiguousarray(planes.T)
    steps = swept.steps
    _add_matching(
        costs, columns, patches.of_pixel, swept.sphere.rays, swept.costs, swept.inverse, steps.first, steps.growth
    )
    _add_misses(
        costs,
        columns,
        patches.of_pixel.reshape(-1)[points.pixel],
        points.ray,
        points.inverse,
        points.tolerance,
        points.vote,
    )
    weights = BORDER * patches.length * (0.03 + 1 / (1 + (patches.contrast / EDGE) ** 2))
    at_borders = np.log(np.einsum("ej,kj->ek", patches.ray, planes).clip(1e-9)) / STEP
    return _propagate(costs, patches.pairs, weights.astype(np.float32), at_borders.astype(np.float32))


@kernel
def _add_matching(
    costs: np.ndarray,
    planes: np.ndarray,
    patch: np.ndarray,
    rays: np.ndarray,
    volume: np.ndarray,
    inverse: np.ndarray,
    first: float,
    growth: float,
) -> None:
    """From every fourth pixel of the sweep."""
    count, area = planes.shape[1], np.float32(16 / 250)
    step = np.empty(count + 1, np.float32)
    a, b, last = np.float32(first), np.float32(growth), np.float32(STEPS - 1.001)
    for y in range(0, len(volume), 2):
        for x in range(y // 2 % 2, volume.shape[1], 2):
            own, cost = costs[patch[min(2 * y, len(patch) - 1), 2 * x]], volume[y, x]
            for k in range(count):
                step[k] = planes[0, k] * rays[0, y, x] + planes[1, k] * rays[1, y, x] + planes[2, k] * rays[2, y, x]
            step[count] = inverse[y, x]
            for k in range(count + 1):
                step[k] = np.float32(2) * step[k] / (a + np.sqrt(a * a + np.float32(4) * b * abs(step[k])))
            for k in range(count + 1):
                if 0 <= step[k] <= last:
                    d = np.uint32(step[k])
                    low, high = np.float32(cost[d]), np.float32(cost[d + np.uint32(1)])
                    own[k] += area * (low + (step[k] - np.float32(d)) * (high - low))
                else:
                    own[k] += area * np.float32(200)
            own[count] += np.float32(16 * NO_PLANE)


@kernel
def _add_misses(
    costs: np.ndarray,
    planes: np.ndarray,
    patch: np.ndarray,
    ray: np.ndarray,
    inverse: np.ndarray,
    tolerance: np.ndarray,
    vote: np.ndarray,
) -> None:
    for i in range(len(patch)):
        own, most, scale = costs[patch[i]], np.float32(2 * MISS) * vote[i], np.float32(0.4) / tolerance[i]
        for k in range(planes.shape[1]):
            miss = (planes[0, k] * ray[i, 0] + planes[1, k] * ray[i, 1] + planes[2, k] * ray[i, 2] - inverse[i]) * scale
            own[k] += most * min(miss * miss, np.float32(1))
        own[-1] += most * np.float32(0.5)


@kernel
def _propagate(costs: np.ndarray, pairs: np.ndarray, weights: np.ndarray, at_borders: np.ndarray) -> np.ndarray:
    """Min-sum belief propagation, forwards and backwards over the pairs."""
    count, labels = len(pairs), costs.shape[1]
    beliefs, messages = costs.copy(), np.zeros((2, count, labels), np.float32)
    own, new = np.empty(labels, np.float32), np.empty(labels, np.float32)
    for turn in range(2 * _PASSES * count):
        back = turn // count % 2
        pair = count - 1 - turn % count if back else turn % count
        source, target, weight, at = (
            beliefs[pairs[pair, back]],
            beliefs[pairs[pair, 1 - back]],
            weights[pair],
            at_borders[pair],
        )
        sent, received, least = messages[back, pair], messages[1 - back, pair], np.float32(1e30)
        for k in range(labels):
            own[k] = np.float32(0.5) * source[k] - received[k]
            least = min(least, own[k])
        for k in range(labels):
            own[k] -= least
            new[k] = min(own[k], weight)
        for j in range(labels - 1):
            base = own[j] + weight * np.float32(CREASE)
            if base < weight:
                there = at[j]
                for k in range(labels - 1):
                    new[k] = min(new[k], base + weight * abs(at[k] - there))
        for k in range(labels):
            target[k] += new[k] - sent[k]
            sent[k] = new[k]
    return np.argmin(beliefs, axis=1)


@kernel
def _draw(planes: np.ndarray, covariance: np.ndarray, label: np.ndarray, rays: np.ndarray) -> np.ndarray:
    inverse = np.zeros(label.shape, np.float32)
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
    return inverse
