"""Match a frame with its neighbours: sweep spheres at half size, aggregate semi-globally, and refine at full size.

All is in inverse range, in which disparity is linear and a plane is a dot product with the ray.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from panopose.stereo.sphere import Sphere, kernel, turned

STEPS = 64
RADIUS = 2
NOISE = 1.0
"""Grey levels of a camera's noise and compression that are left in a reduced frame."""
SHADE, SHADE_SHARE = 12.0, 0.3
"""A difference in grey counts up to this, for this share of the cost. It tells bare surfaces apart."""
UNSEEN = 0.55
"""The cost in a view that does not see a pixel. A match costs 0, and a mismatch 1."""
FULL = 250
_STEP_PENALTY, _JUMP_PENALTY, _EDGE_GREY = 30, 400, 12.0
_ROUNDS = 2


@dataclass(frozen=True)
class Neighbour:
    grey: np.ndarray
    """At the frame's exposure, and NaN where it is masked."""
    R: np.ndarray
    """From the frame's axes to the neighbour's."""
    origin: np.ndarray
    """The frame's centre, as the neighbour sees it."""


@dataclass(frozen=True)
class Steps:
    """The inverse ranges that are tried, from 0. They are closest together far away, where the wide pairs match."""

    first: float
    growth: float

    @classmethod
    def up_to(cls, highest: float, finest: float) -> "Steps":
        last = STEPS - 1
        first = min(finest, 0.5 * highest / last)
        return cls(first, (highest - first * last) / last**2)

    def at(self, step: np.ndarray) -> np.ndarray:
        return (step * (self.first + self.growth * step)).astype(np.float32)

    def of(self, inverse: np.ndarray) -> np.ndarray:
        return 2 * inverse / (self.first + np.sqrt(self.first**2 + 4 * self.growth * inverse))


@dataclass(frozen=True)
class Sweep:
    sphere: Sphere
    steps: Steps
    costs: np.ndarray
    """uint8, (h, w, steps)."""
    inverse: np.ndarray


@dataclass(frozen=True)
class Match:
    inverse: np.ndarray
    deviation: np.ndarray
    """Of `inverse`, as the image's gradient along the epipolar lines allows."""
    own_information: np.ndarray
    """The inverse variance that the pixel gives without its window."""
    likeness: np.ndarray
    """1 where the best neighbours look the same, and 0 where they tell nothing."""


def reduced(image: np.ndarray, sphere: Sphere) -> np.ndarray:
    return cv2.resize(image, (sphere.camera.width, sphere.camera.height), interpolation=cv2.INTER_AREA)


def sweep(grey: np.ndarray, neighbours: list[Neighbour], steps: Steps, planes: np.ndarray, half: Sphere) -> Sweep:
    """A sphere's window faces the camera, so it fails on the ground between frames far apart. `planes` mend that."""
    small = reduced(grey, half)
    frame, rays = half.padded(small, RADIUS), np.stack([half.padded(axis, RADIUS) for axis in half.rays])
    mean = np.ascontiguousarray(half.mean(small, RADIUS))
    variance = half.mean(small * small, RADIUS) - mean * mean
    views = [(half.mapped(reduced(one.grey, half)), turned(one.R, rays), one.origin) for one in neighbours]
    each = np.empty((len(views), *small.shape), np.float32)

    def cost_at(inverse: np.ndarray) -> np.ndarray:
        for view, cost in zip(views, each, strict=True):
            _compare(frame, mean, variance, half.look(*view, inverse), cost)
        return _combine(each.reshape(len(views), -1))

    costs = np.stack([cost_at(np.full(frame.shape, inverse)) for inverse in steps.at(np.arange(STEPS))])
    costs = cv2.transpose(costs).reshape(*small.shape, STEPS)
    best = _aggregate(costs, np.nan_to_num(small), half.camera.wraps)
    inverse = half.median(steps.at(best), 1)
    lowest = half.mean(np.take_along_axis(costs, best.round().astype(int)[..., None], -1)[..., 0].astype(np.float32), 4)
    for plane in planes:
        padded = turned(plane, rays)
        own, cost = padded[RADIUS:-RADIUS, RADIUS:-RADIUS], cost_at(padded).reshape(small.shape)
        around = half.mean(cost.astype(np.float32), 4)
        y, x = np.nonzero((around < np.minimum(lowest - 0.02 * FULL, 0.5 * FULL)) & (own > 0))
        inverse[y, x], lowest[y, x] = own[y, x], around[y, x]
        step = steps.of(own[y, x]).astype(int).clip(0, STEPS - 2)
        for near in (step, step + 1):
            costs[y, x, near] = np.minimum(costs[y, x, near], cost[y, x])
    return Sweep(half, steps, costs, inverse)


def refine(grey: np.ndarray, neighbours: list[Neighbour], coarse: np.ndarray, sphere: Sphere) -> Match:
    """Gauss-Newton steps on each pixel's window. The neighbours are warped by the range so far, which slants it."""
    size, radius = grey.shape[::-1], RADIUS + 1
    inverse, nearest = cv2.resize(coarse, size), cv2.resize(coarse, size, interpolation=cv2.INTER_NEAREST_EXACT)
    inverse = np.where(np.abs(inverse - nearest) < 0.03 * nearest, inverse, nearest)
    detail = grey - sphere.mean(grey, radius)
    gradient, variance = sphere.gradient(detail), sphere.mean(detail * detail, radius).copy()
    views = []
    for one in neighbours:
        R, origin = one.R, one.origin
        slope, ahead = turned(origin @ R, gradient), turned(origin @ R, sphere.rays)
        views.append((sphere.mapped(one.grey), turned(R, sphere.rays), origin, slope, ahead))
    reach = np.float32(sphere.camera.pixel_angle / min(np.linalg.norm(view[2]) for view in views))
    for _ in range(_ROUNDS):
        sums = np.zeros((4, *grey.shape), np.float32)
        for texels, rays, origin, slope, ahead in views:
            residual = grey - sphere.look(texels, rays, origin, inverse)
            residual -= sphere.mean(residual, radius)
            _accumulate(
                residual, sphere.mean(residual * residual, radius).copy(), variance, slope, ahead, inverse, sums
            )
        information, pull = sphere.mean(sums[0], radius) + reach**-2 / 4, sphere.mean(sums[1], radius)
        inverse = sphere.median(np.maximum(inverse + np.clip(pull / information, -reach, reach), 0), 2)
    return Match(inverse, information**-0.5, sums[0], sums[3] if len(views) > 1 else sums[2])


@kernel
def _compare(frame: np.ndarray, mean: np.ndarray, variance: np.ndarray, seen: np.ndarray, cost: np.ndarray) -> None:
    """Zero-mean correlation, which counts for less as the contrast nears the noise, and the difference in grey."""
    height, width = cost.shape
    share, one, noise = np.float32(1 / (2 * RADIUS + 1) ** 2), np.float32(1), np.float32(2 * NOISE**2)
    sums, squares, products = np.empty((3, frame.shape[1]), np.float32)
    for y in range(height):
        for x in range(frame.shape[1]):
            a = b = c = np.float32(0)
            for k in range(2 * RADIUS + 1):
                value = seen[y + k, x]
                a, b, c = a + value, b + value * value, c + value * frame[y + k, x]
            sums[x], squares[x], products[x] = a, b, c
        for x in range(width):
            a = b = c = np.float32(0)
            for k in range(2 * RADIUS + 1):
                a, b, c = a + sums[x + k], b + squares[x + k], c + products[x + k]
            a, b, c = a * share, b * share, c * share
            spread = (variance[y, x] + noise) * (b - a * a + noise)
            unlike = one - (c - a * mean[y, x] + noise) / np.sqrt(spread)
            shade = abs(seen[y + RADIUS, x + RADIUS] - frame[y + RADIUS, x + RADIUS]) * np.float32(1 / SHADE)
            both = np.float32(1 - SHADE_SHARE) * (one if unlike > one else unlike)
            both += np.float32(SHADE_SHARE) * (one if shade > one else shade)
            cost[y, x] = both if both > -one else np.float32(UNSEEN)


@kernel
def _combine(each: np.ndarray) -> np.ndarray:
    """The two best views count most, since the others may see something in front."""
    views, cost = len(each), np.empty(each.shape[1], np.uint8)
    best, second, total = each[0].copy(), np.ones(len(cost), np.float32), each[0].copy()
    for view in range(1, views):
        for i in range(len(cost)):
            value = each[view, i]
            second[i], best[i], total[i] = min(second[i], max(best[i], value)), min(best[i], value), total[i] + value
    for i in range(len(cost)):
        both = (best[i] + min(second[i], total[i])) * np.float32(0.3) + total[i] * np.float32(0.4 / views)
        cost[i] = np.int32(max(both, np.float32(0)) * np.float32(FULL))
    return cost


@kernel
def _aggregate(costs: np.ndarray, grey: np.ndarray, wraps: bool) -> np.ndarray:
    """Hirschmüller's semi-global matching along rows and columns. Returns the best step, with its fraction."""
    height, width, steps = costs.shape
    totals, lead = np.zeros(costs.shape, np.int16), width // 8 * wraps
    before, after = np.empty(steps + 2, np.int16), np.empty(steps + 2, np.int16)
    for path in range(2 * (height + width)):
        line, backwards = path // 2, path % 2
        is_row = line < height
        before[:], after[:] = 0, 0
        before[0] = before[-1] = after[0] = after[-1] = 10_000
        lowest, last = np.int16(0), np.float32(0)
        for k in range(-lead if is_row else 0, width if is_row else height):
            along = (-1 - k if backwards else k) % (width if is_row else height)
            y, x = (line, along) if is_row else (along, line - height)
            jump = np.int16(lowest + 2 * _STEP_PENALTY + _JUMP_PENALTY / (1 + abs(grey[y, x] - last) / _EDGE_GREY))
            cost, total, least, last = costs[y, x], totals[y, x], np.int16(10_000), grey[y, x]
            counts = np.int16(k >= 0)
            for d in range(steps):
                slide = np.int16(min(before[d], before[d + 2]) + _STEP_PENALTY)
                value = np.int16(cost[d] + min(min(before[d + 1], slide), jump) - lowest)
                after[d + 1], least = value, min(least, value)
                total[d] += np.int16(value * counts)
            before, after, lowest = after, before, least
    best = np.empty((height, width), np.float32)
    for y in range(height):
        for x in range(width):
            total, key = totals[y, x], np.int32(2**30)
            for d in range(steps):
                key = min(key, np.int32(total[d] * 256 + d))
            best[y, x] = d = key % 256
            if 0 < d < steps - 1:
                best[y, x] += (total[d - 1] - total[d + 1]) / (2 * (max(total[d - 1], total[d + 1]) - total[d]) + 1e-3)
    return best


@kernel
def _accumulate(
    residual: np.ndarray,
    misfit: np.ndarray,
    variance: np.ndarray,
    slope: np.ndarray,
    ahead: np.ndarray,
    inverse: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add a view to the normal equations, by how well it fits, and keep the two highest likenesses."""
    zero, one = np.float32(0), np.float32(1)
    for y in range(len(residual)):
        for x in range(residual.shape[1]):
            likeness = one - misfit[y, x] / (variance[y, x] + np.float32(NOISE**2 / 4))
            likeness = likeness if likeness > zero else zero
            jacobian = slope[y, x] / max(one + inverse[y, x] * ahead[y, x], np.float32(0.3))
            weighted = likeness * jacobian / (misfit[y, x] + np.float32(NOISE**2))
            if likeness > zero:
                sums[0, y, x] += weighted * jacobian
                sums[1, y, x] += weighted * residual[y, x]
            sums[3, y, x] = max(sums[3, y, x], min(sums[2, y, x], likeness))
            sums[2, y, x] = max(sums[2, y, x], likeness)
