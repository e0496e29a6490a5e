"""Planes through a frame's matched points. A plane `n` has the inverse range `n · ray` along a ray."""

from dataclasses import dataclass, fields
from functools import cached_property

import cv2
import numpy as np

from panopose.geometry.rays import lengths, normalised
from panopose.geometry.reframing import look_up
from panopose.jit import kernel
from panopose.stereo.refinement import Match
from panopose.stereo.sphere import Sphere

TOLERANCE = 0.015
"""The share of its range by which a sharply matched point may miss its plane."""
MAX_PLANES = 63
BARE = (1.0, 2.5)
"""A region is bare if its gradient stays below one of these. The lower parts two walls, and the higher spans noise."""
PLUMB_DEG, PLUMB_PRIOR_DEG = 4.0, 0.5
"""A plane this near to level or upright is drawn there, by a prior of this deviation."""
BEYOND = 0.005
"""A plane grows less sure by this share of the range with each standard deviation away from its points."""
_TILES, _MIN_AREA = 6, 0.006
"""Across the frame, and the least share of a tile that a bare region must cover."""
_TRIES, _SAMPLE, _PER_REGION, _MIN_VOTES = 192, 256, 3, 6.0
_CORRELATED = 30
"""About so many neighbouring points share one error."""


@dataclass(frozen=True)
class Points:
    """The pixels that carry a match: those on a gradient, not those that a window took along."""

    pixel: np.ndarray
    """Flat indices."""
    ray: np.ndarray
    inverse: np.ndarray
    tolerance: np.ndarray
    """In inverse range."""
    vote: np.ndarray
    """From 0 to 1."""

    @classmethod
    def tracked(cls, points: np.ndarray, sphere: Sphere) -> "Points":
        """From (n, 3) in the camera's frame."""
        (pixels, seen), shape = sphere.camera.project(points), sphere.rays.shape[1:]
        points, pixel = points[seen].astype(np.float32), look_up(np.arange(np.prod(shape)).reshape(shape), pixels[seen])
        inverse = 1 / lengths(points)
        return cls(pixel, points * inverse[:, None], inverse, TOLERANCE * inverse, np.ones_like(inverse))

    @classmethod
    def matched(cls, match: Match, tracked: "Points", sphere: Sphere) -> "Points":
        """Every second one, and the tracked points where the match has failed."""
        sharpness = match.own_information * np.square(0.15 * match.inverse)
        vote = match.likeness * sharpness / (1 + sharpness)
        vote[::2, ::2] = vote[1::2, 1::2] = 0
        pixel = np.flatnonzero(vote > 0.2)
        inverse, rays = match.inverse.take(pixel), np.stack([axis.take(pixel) for axis in sphere.rays], axis=1)
        tolerance = np.sqrt(np.square(TOLERANCE * inverse) + np.square(match.deviation.take(pixel) / 2))
        added = tracked[match.likeness.take(tracked.pixel) < 0.3]
        own = pixel, rays, inverse, tolerance, vote.take(pixel)
        return cls(*map(np.concatenate, zip(own, added._columns(), strict=True)))

    def __getitem__(self, rows: np.ndarray) -> "Points":
        return Points(*(column[rows] for column in self._columns()))

    def _columns(self) -> list[np.ndarray]:
        return [getattr(self, field.name) for field in fields(self)]

    @cached_property
    def scaled(self) -> np.ndarray:
        """(n, 4). Times a plane and −1, it is the miss in tolerances."""
        return np.c_[self.ray, self.inverse] / self.tolerance[:, None]

    def beside(self, labels: np.ndarray, reach: int) -> tuple[np.ndarray, np.ndarray]:
        """Each point's row, once for each label at the corners of a square about it, and that label."""
        padded, (y, x) = np.pad(labels, reach, "edge"), np.divmod(self.pixel, labels.shape[1])
        width = padded.shape[1]
        a, b, c, d = found = padded.take(y * width + x + 2 * reach * np.array([[0], [1], [width], [width + 1]]))
        at = np.flatnonzero([a == a, b != a, (c != a) & (c != b), (d != a) & (d != b) & (d != c)])
        return at % max(len(y), 1), found.take(at)


def through_tracked(tracked: Points, down: np.ndarray) -> np.ndarray:
    """The largest planes (k, 3) of all the points, and of those below the camera."""
    groups = [np.arange(len(tracked.pixel)), np.flatnonzero(tracked.ray @ down > 0.25)]
    return _distinct(_ransac(tracked, groups, down)[0].reshape(-1, 3))


def propose(points: Points, edges: np.ndarray, known: np.ndarray, down: np.ndarray) -> np.ndarray:
    """`known`, then planes through the points of each tile and around each bare region, the most promising first."""
    side = -(-edges.shape[1] // _TILES)
    y, x = np.divmod(points.pixel, edges.shape[1])
    groups = list(_grouped(np.arange(len(y)), y // side * _TILES + x // side).values())
    worth = [0.25] * len(groups)
    for level in BARE:
        _, labels, stats, _ = cv2.connectedComponentsWithStats((edges < level).view(np.uint8), connectivity=4)
        area, (rows, region) = stats[:, cv2.CC_STAT_AREA] / side**2, points.beside(labels, 3)
        is_bare = (region > 0) & (area[region] > _MIN_AREA)
        for number, group in _grouped(rows[is_bare], region[is_bare]).items():
            groups.append(group)
            worth.append(area[number])
    planes, shares = _ransac(points, groups, down)
    return _distinct(np.r_[known, planes.reshape(-1, 3)[np.argsort(-shares * np.c_[worth], axis=None)]])


def refit(planes: np.ndarray, labels: np.ndarray, points: Points, down: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit each plane robustly to the points in and beside the pixels that it labels. Returns the covariances too."""
    rows, label = points.beside(labels, 2)
    along_down, scaled = np.outer(down, down), points.scaled
    for _ in range(3):
        size = lengths(planes)[:, None, None].astype(float)
        loose, is_upright, is_level = np.eye(3) / size**2, *(one[:, None, None] for one in plumb(planes, down))
        prior = (
            (along_down * is_upright + (np.eye(3) - along_down) * is_level) @ loose / np.radians(PLUMB_PRIOR_DEG) ** 2
        )
        sums = np.zeros((len(planes), 3, 4))
        _add_normal_equations(sums, planes, scaled, points.vote / _CORRELATED, rows, label)
        covariance = np.linalg.inv(sums[..., :3] + prior + loose)
        planes = (covariance @ (sums[..., 3:] + loose @ planes[..., None]))[..., 0].astype(np.float32)
    moments = sums[..., :3] + 1e-6 * loose
    return planes, covariance + BEYOND**2 * np.linalg.inv(moments) * (planes[:, None] @ moments @ planes[..., None])


def plumb(planes: np.ndarray, down: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which are upright, and which level."""
    sine = np.abs(normalised(planes) @ down)
    return sine < np.sin(np.radians(PLUMB_DEG)), sine > np.cos(np.radians(PLUMB_DEG))


def _grouped(rows: np.ndarray, keys: np.ndarray) -> dict[int, np.ndarray]:
    order = np.argsort(keys.astype(np.uint16), kind="stable")  # a radix sort
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    return dict(zip(keys[order[starts]].tolist(), np.split(rows[order], starts)[1:], strict=True))


def _ransac(points: Points, groups: list[np.ndarray], down: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best few planes of each group of rows (g, k, 3), or 0, and the share of the group's votes that each has.

    One point gives a level plane and two an upright one, so these are tried more often than any, and preferred.
    """
    planes, shares = np.zeros((len(groups), _PER_REGION, 3), np.float32), np.zeros((len(groups), _PER_REGION))
    samples = {k: rows[:: len(rows) // _SAMPLE + 1] for k, rows in enumerate(groups) if len(rows) >= _MIN_VOTES}
    if not samples:
        return planes, shares
    draws, kind = np.random.default_rng(0).random((3, _TRIES)), np.arange(_TRIES) % 8
    drawn = np.stack([rows[(draws * len(rows)).astype(int)] for rows in samples.values()], axis=1)
    first, second, third = points.ray[drawn] / points.inverse[drawn][..., None]
    normals = np.cross(second - first, np.where(kind[:, None] < 6, down, third - first))
    normals[:, kind == 0] = down
    offsets = np.sum(normals * first, axis=-1)
    is_edge_on = np.abs(offsets) <= 0.05 * lengths(normals) * lengths(first)
    tried, favour = normals / np.where(is_edge_on, np.inf, offsets)[..., None], np.where(kind < 6, 1.3, 1)
    for (k, rows), own in zip(samples.items(), tried, strict=True):
        _choose(own, favour, points.scaled[rows].T.copy(), points.vote[rows], planes[k], shares[k])
        shares[k] /= points.vote[rows].sum()
    return planes, shares


def _distinct(planes: np.ndarray) -> np.ndarray:
    planes, kept = planes[planes.any(axis=1)], list[int]()
    apart = lengths(planes[:, None] - planes) > 0.025 * lengths(planes)
    for row in range(len(planes)):
        if len(kept) < MAX_PLANES and apart[row, kept].all():
            kept.append(row)
    return planes[kept]


@kernel
def _choose(
    tried: np.ndarray, favour: np.ndarray, scaled: np.ndarray, votes: np.ndarray, best: np.ndarray, scores: np.ndarray
) -> None:
    """One plane after another, each using up the votes of its points."""
    zero, one, half = np.float32(0), np.float32(1), np.float32(0.5)
    for turn in range(len(best)):
        for k in range(len(tried)):
            x, y, z, score = tried[k, 0], tried[k, 1], tried[k, 2], zero
            for i in range(len(votes)):
                miss = x * scaled[0, i] + y * scaled[1, i] + z * scaled[2, i] - scaled[3, i]
                score += votes[i] * max(one - half * miss * miss, zero)
            if score * favour[k] > max(scores[turn], _MIN_VOTES):
                scores[turn], best[turn, 0], best[turn, 1], best[turn, 2] = score * favour[k], x, y, z
        x, y, z = best[turn, 0], best[turn, 1], best[turn, 2]
        for i in range(len(votes)):
            votes[i] *= abs(x * scaled[0, i] + y * scaled[1, i] + z * scaled[2, i] - scaled[3, i]) > 1.5


@kernel
def _add_normal_equations(
    sums: np.ndarray, planes: np.ndarray, scaled: np.ndarray, votes: np.ndarray, rows: np.ndarray, labels: np.ndarray
) -> None:
    """With Tukey's weights."""
    for n in range(len(rows)):
        i, k = rows[n], labels[n]
        if k < len(planes):
            miss = (
                planes[k, 0] * scaled[i, 0] + planes[k, 1] * scaled[i, 1] + planes[k, 2] * scaled[i, 2] - scaled[i, 3]
            )
            weight = votes[i] * max(1 - miss * miss / 6, 0) ** 2
            for a in range(3):
                for b in range(4):
                    sums[k, a, b] += weight * scaled[i, a] * scaled[i, b]
