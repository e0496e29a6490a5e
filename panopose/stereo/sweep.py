"""Match a frame with its neighbours: sweep spheres around it, and aggregate the costs semi-globally.

All is in inverse range, in which disparity is linear and a plane is a dot product with the ray.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from panopose.jit import kernel
from panopose.stereo.sphere import Sphere, sphere_of, turned

STEPS = 64
RADIUS = 2
NOISE = 1.0
"""Grey levels of a camera's noise and compression that are left in a reduced frame."""
SHADE, SHADE_SHARE = 12.0, 0.3
"""A difference in grey counts up to this, for this share of the cost. It tells bare surfaces apart."""
UNSEEN = 0.75
"""The cost of a point that no neighbour sees. A match costs 0, and a mismatch 1."""
WIDE = 0.35
"""Where the nearest neighbour is further off than this share of the range, it shows only a plane's coarse pattern."""
FULL = 250
_STEP_PENALTY, _JUMP_PENALTY, _EDGE_GREY = 30, 400, 12.0


@dataclass(frozen=True)
class Neighbour:
    grey: np.ndarray
    """At the frame's exposure, and NaN where it is masked."""
    R: np.ndarray
    """From the frame's axes to the neighbour's."""
    origin: np.ndarray
    """The frame's centre, as the neighbour sees it."""

    @property
    def baseline(self) -> float:
        return float(np.linalg.norm(self.origin))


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
        return 2 * inverse / (self.first + np.sqrt(self.first**2 + 4 * self.growth * np.abs(inverse)))


def reduced(image: np.ndarray, sphere: Sphere) -> np.ndarray:
    return cv2.resize(image, (sphere.camera.width, sphere.camera.height), interpolation=cv2.INTER_AREA)


class _Comparison:
    """A frame at one size, to be compared with what its neighbours show of it. Their images come with a margin."""

    def __init__(self, grey: np.ndarray, sphere: Sphere) -> None:
        small = reduced(grey, sphere)
        self.grey, self._padded, self._mean = small, sphere.padded(small, RADIUS), sphere.mean(small, RADIUS).copy()
        self._variance = sphere.mean(small * small, RADIUS) - self._mean**2

    def cost(self, images: list[np.ndarray]) -> np.ndarray:
        each = np.empty((len(images), *self.grey.shape), np.float32)
        for image, cost in zip(images, each, strict=True):
            _compare(self._padded, self._mean, self._variance, image, cost)
        return _combine(each.reshape(len(images), -1)).reshape(self.grey.shape)


class Sweep:
    """The cost of each step at each pixel of `sphere`, uint8 (steps, h, w), and the best inverse range so far."""

    def __init__(self, grey: np.ndarray, neighbours: list[Neighbour], steps: Steps, sphere: Sphere) -> None:
        self.steps, self.sphere, self._baseline = steps, sphere, min(one.baseline for one in neighbours)
        self._rays = np.stack([sphere.padded(axis, RADIUS) for axis in sphere.rays])
        self._views = [(sphere.mapped(reduced(n.grey, sphere)), turned(n.R, self._rays), n.origin) for n in neighbours]
        self._small = sphere_of(sphere.camera.resized(max(sphere.camera.width // 4, 16)))
        self._fine, self._coarse = _Comparison(grey, sphere), _Comparison(grey, self._small)

        layers = [self._fine.cost(self._seen(np.full_like(self._rays[0], at))) for at in steps.at(np.arange(STEPS))]
        self.costs = np.stack(layers)
        best = _aggregate(self.costs, np.nan_to_num(self._fine.grey), sphere.camera.wraps)
        self.inverse = sphere.median(steps.at(best), 1)
        self._lowest = self._around(_at(self.costs, best.round().astype(int)))

    def try_plane(self, plane: np.ndarray) -> None:
        """A sphere's window faces the camera, so it fails on a slanted surface between frames that are far apart."""
        padded, inner = turned(plane, self._rays), np.s_[RADIUS:-RADIUS, RADIUS:-RADIUS]
        own, images = padded[inner], self._seen(padded)
        cost, is_wide = self._fine.cost(images), own * self._baseline > WIDE
        if is_wide.any():
            coarse = self._coarse.cost([self._small.padded(reduced(one[inner], self._small), RADIUS) for one in images])
            cost = np.where(is_wide, np.minimum(cost, cv2.resize(coarse, cost.shape[::-1])), cost)
        around = self._around(cost)
        y, x = np.nonzero((around < np.minimum(self._lowest - 0.02 * FULL, 0.6 * FULL)) & (own > 0))
        self.inverse[y, x], self._lowest[y, x] = own[y, x], around[y, x]
        step = self.steps.of(own[y, x]).astype(int).clip(0, STEPS - 2)
        for near in (step, step + 1):
            self.costs[near, y, x] = np.minimum(self.costs[near, y, x], cost[y, x])

    def enlarged(self, size: tuple[int, ...]) -> np.ndarray:
        """`inverse`, smooth within a surface and sharp between two."""
        smooth, sharp = (
            cv2.resize(self.inverse, size[::-1], interpolation=way)
            for way in (cv2.INTER_LINEAR, cv2.INTER_NEAREST_EXACT)
        )
        return np.where(np.abs(smooth - sharp) < 0.03 * sharp, smooth, sharp)

    def _seen(self, inverse: np.ndarray) -> list[np.ndarray]:
        return [self.sphere.look(*view, inverse) for view in self._views]

    def _around(self, cost: np.ndarray) -> np.ndarray:
        return self.sphere.mean(cost.astype(np.float32), 2 * RADIUS)


@kernel
def _compare(frame: np.ndarray, mean: np.ndarray, variance: np.ndarray, seen: np.ndarray, cost: np.ndarray) -> None:
    """Zero-mean correlation, which counts for less as the contrast nears the noise, and the difference in grey."""
    height, width = cost.shape
    share, one, noise = np.float32(1 / (2 * RADIUS + 1) ** 2), np.float32(1), np.float32(2 * NOISE**2)
    rows = np.empty((3, frame.shape[1]), np.float32)
    sums, squares, products = rows[0], rows[1], rows[2]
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
            cost[y, x] = both if both > -one else np.float32(2)


@kernel
def _combine(each: np.ndarray) -> np.ndarray:
    """The two best views count most, since the others may see something in front. One that sees nothing has a 2."""
    zero, one, unseen, size = np.float32(0), np.float32(1), np.float32(UNSEEN), each.shape[1]
    best, second = np.empty(size, np.float32), np.empty(size, np.float32)
    total, count = np.empty(size, np.float32), np.empty(size, np.float32)
    cost = np.empty(size, np.uint8)
    for i in range(size):
        best[i], second[i], total[i], count[i] = 2, 2, unseen / 4, one / 4
    for view in range(len(each)):
        own = each[view]
        for i in range(size):
            value, lowest, runner_up = own[i], best[i], second[i]
            other = value if value > lowest else lowest
            second[i], best[i] = other if other < runner_up else runner_up, value if value < lowest else lowest
        for i in range(size):
            seen = one if own[i] < np.float32(1.5) else zero
            total[i] += seen * own[i]
            count[i] += seen
    for i in range(size):
        mean = total[i] / count[i]
        both = (min(best[i], mean) + (second[i] if second[i] < np.float32(1.5) else mean)) * np.float32(0.3)
        cost[i] = np.int32(max(both + mean * np.float32(0.4), zero) * np.float32(FULL))
    return cost


def _aggregate(costs: np.ndarray, grey: np.ndarray, wraps: bool) -> np.ndarray:
    """Hirschmüller's semi-global matching along columns and rows. Returns the best step, with its fraction."""
    totals, across = np.zeros(costs.shape, np.int16), np.zeros(costs.swapaxes(1, 2).shape, np.int16)
    _add_paths(totals, costs, grey, 0)
    _add_paths(across, np.stack(list(map(cv2.transpose, costs))), cv2.transpose(grey), wraps * grey.shape[1] // 8)
    best, lowest = np.zeros(grey.shape, np.uint8), np.full(grey.shape, 2**15 - 1, np.int16)
    for step, total in enumerate(totals):
        total += cv2.transpose(across[step])
        np.maximum(best, (total < lowest) * np.uint8(step), out=best)
        np.minimum(lowest, total, out=lowest)
    before, after = (_at(totals, np.clip(best.astype(int) + side, 0, STEPS - 1)) - lowest for side in (-1, 1))
    return best + (before - after) / (2 * np.maximum(before, after) + np.float32(1e-3)) * (best % (STEPS - 1) > 0)


def _at(volume: np.ndarray, step: np.ndarray) -> np.ndarray:
    return volume.take(step * step.size + np.arange(step.size).reshape(step.shape))


@kernel
def _add_paths(totals: np.ndarray, costs: np.ndarray, grey: np.ndarray, lead: int) -> None:
    """Down and up all columns at once, from `lead` rows before the first. A jump costs less at an edge."""
    steps, height, width = costs.shape
    paths, lowest = np.empty((2, steps, width), np.int16), np.empty((2, width), np.int16)
    jump, slide = np.empty(width, np.int16), np.int16(_STEP_PENALTY)
    for sign in range(-1, 2, 2):
        paths[:], lowest[:] = 0, 0
        for k in range(-lead, height):
            y, last = (sign * k + min(sign, 0)) % height, (sign * (k - 1) + min(sign, 0)) % height
            before, after, floor, least = paths[k % 2], paths[1 - k % 2], lowest[k % 2], lowest[1 - k % 2]
            for x in range(width):
                edge = abs(grey[y, x] - grey[last, x]) / _EDGE_GREY
                jump[x], least[x] = floor[x] + 2 * slide + _JUMP_PENALTY / (1 + edge), 10_000
            for d in range(steps):
                nearer, same, further = before[min(d + 1, steps - 1)], before[d], before[max(d - 1, 0)]
                cost, total, path = costs[d, y], totals[d, y], after[d]
                for x in range(width):
                    best = min(min(same[x], jump[x]), np.int16(min(nearer[x], further[x]) + slide))
                    path[x] = cost[x] + best - floor[x]
                for x in range(width):
                    least[x] = min(least[x], path[x])
                for x in range(width * (k >= 0)):
                    total[x] += path[x]
