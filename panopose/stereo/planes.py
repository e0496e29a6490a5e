"""Planes through a frame's matched points. A plane `n` has the inverse range `n · ray` along a ray."""

from dataclasses import dataclass

import cv2
import numpy as np

from panopose.geometry.rays import lengths
from panopose.geometry.reframing import look_up
from panopose.stereo.sphere import Sphere, kernel
from panopose.stereo.sweep import Match

TOLERANCE = 0.015
"""The share of its range by which a sharply matched point may miss its plane."""
MAX_PLANES = 63
BARE = (1.0, 2.5)
"""A region is bare if its gradient stays below one of these. The lower parts two walls, and the higher spans noise."""
PLUMB_DEG, PLUMB_PRIOR_DEG = 4.0, 0.5
"""A plane this near to level or upright is drawn there, by a prior of this deviation."""
BEYOND = 0.005
"""A plane grows less sure by this share of the range with each standard deviation away from its points."""
_TRIES, _SAMPLE, _PER_REGION, _MIN_VOTES = 90, 256, 3, 6.0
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

    @classmethod
    def of(cls, match: Match, tracked: np.ndarray, sphere: Sphere) -> "Points":
        """With the `tracked` points (n, 3) where the match has failed."""
        sharpness = match.own_information * (0.15 * match.inverse) ** 2
        vote = match.likeness * sharpness / (1 + sharpness)
        vote[::2, ::2] = vote[1::2, 1::2] = 0
        pixel = np.flatnonzero((vote > 0.2) & (match.inverse > 0))
        inverse, deviation = match.inverse.reshape(-1)[pixel], match.deviation.reshape(-1)[pixel]
        tolerance = np.hypot(TOLERANCE * inverse, 0.5 * deviation)
        matched = pixel, sphere.rays.reshape(3, -1).T[pixel], inverse, tolerance, vote.reshape(-1)[pixel]

        pixels, seen = sphere.camera.project(tracked)
        own = look_up(np.arange(vote.size).reshape(vote.shape), pixels)
        seen &= match.likeness.reshape(-1)[own] < 0.3
        inverse = 1 / lengths(tracked[seen])
        added = own[seen], tracked[seen] * inverse[:, None], inverse, TOLERANCE * inverse, np.ones_like(inverse)
        return cls(*(np.concatenate([a, b.astype(a.dtype)]) for a, b in zip(matched, added, strict=True)))

    def around(self, image: np.ndarray, reach: int) -> np.ndarray:
        """The values at the four corners of a square about each point, (4, n)."""
        padded, (y, x) = np.pad(image, reach, "edge"), np.divmod(self.pixel, image.shape[1])
        corners = np.array([0, 1, padded.shape[1], padded.shape[1] + 1]) * 2 * reach
        return padded.reshape(-1)[y * padded.shape[1] + x + corners[:, None]]


def propose(points: Points, edges: np.ndarray, known: np.ndarray, down: np.ndarray) -> np.ndarray:
    """Planes (k, 3) through the points in and around each bare region, and through those of each tile."""
    height, width = edges.shape
    y, x = np.divmod(points.pixel, width)
    tile = width // 6
    members, regions, areas = [np.arange(len(y))], [y // tile * 7 + x // tile], [np.full(7 * (height // tile + 1), 1.0)]
    for level in BARE:
        _, region, stats, _ = cv2.connectedComponentsWithStats((edges < level).view(np.uint8), connectivity=4)
        area = stats[:, cv2.CC_STAT_AREA] / tile**2 * (np.arange(len(stats)) > 0)
        around = points.around(region, 3)
        for k, found in enumerate(around):
            is_new = (area[found] > 0.006) & np.all([found != earlier for earlier in around[:k]], axis=0)
            members.append(np.flatnonzero(is_new))
            regions.append(found[is_new] + sum(map(len, areas)))
        areas.append(area * 4)
    member, region, area = map(np.concatenate, (members, regions, areas))
    order = np.argsort(region, kind="stable")
    planes, worth = [], []
    for number, rows in zip(
        np.unique(region), np.split(member[order], np.flatnonzero(np.diff(region[order])) + 1), strict=False
    ):
        rows = rows[:: len(rows) // _SAMPLE + 1]
        for *plane, share in _ransac(
            points.ray[rows], points.inverse[rows], points.tolerance[rows], points.vote[rows], down
        ):
            planes.append(plane)
            worth.append(share * area[number])
    return _distinct(np.r_[known, np.reshape(planes, (-1, 3))[np.argsort(worth)[::-1]]]).astype(np.float32)


def through_tracked(points: np.ndarray, down: np.ndarray) -> np.ndarray:
    """The largest planes (k, 3) among tracked points in a camera's frame: of them all, and of those below it."""
    planes = []
    for chosen in (points, points[points @ down > 0.25 * lengths(points)]):
        chosen = chosen[:: len(chosen) // _SAMPLE + 1].astype(np.float32)
        inverse = 1 / lengths(chosen)
        planes.append(
            _ransac(chosen * inverse[:, None], inverse, TOLERANCE * inverse, np.ones_like(inverse), down)[:, :3]
        )
    return _distinct(np.concatenate(planes))


def _distinct(planes: np.ndarray) -> np.ndarray:
    apart = np.linalg.norm(planes[:, None] - planes, axis=-1) > 0.025 * np.linalg.norm(planes, axis=1)
    kept: list[int] = []
    for row in range(len(planes)):
        if len(kept) < MAX_PLANES and apart[row, kept].all():
            kept.append(row)
    return planes[kept]


def refit(
    planes: np.ndarray, points: Points, rows: np.ndarray, plane: np.ndarray, down: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit each plane robustly to its points: `rows[i]` belongs to `plane[i]`. Returns the covariances too."""
    upright = np.outer(down, down)
    for _ in range(3):
        size = np.linalg.norm(planes, axis=1)[:, None, None]
        tilt = np.degrees(np.arcsin((np.abs(planes @ down)[:, None, None] / size).clip(0, 1)))
        plumb = upright * (tilt < PLUMB_DEG) + (np.eye(3) - upright) * (tilt > 90 - PLUMB_DEG)
        loose = np.eye(3) / size**2
        normal = (
            _normal_equations(planes, points.ray, points.inverse, points.tolerance, points.vote, rows, plane)
            / _CORRELATED
        )
        covariance = np.linalg.inv(normal[..., :3] + plumb / (size * np.radians(PLUMB_PRIOR_DEG)) ** 2 + loose)
        planes = (covariance @ (normal[..., 3:] + loose @ planes[..., None]))[..., 0].astype(np.float32)
    moments = normal[..., :3] + 1e-6 * loose
    spread = np.linalg.inv(moments) * (planes[:, None] @ moments @ planes[..., None])
    return planes, covariance + BEYOND**2 * spread


@kernel
def _normal_equations(
    planes: np.ndarray,
    ray: np.ndarray,
    inverse: np.ndarray,
    tolerance: np.ndarray,
    vote: np.ndarray,
    rows: np.ndarray,
    plane: np.ndarray,
) -> np.ndarray:
    sums = np.zeros((len(planes), 3, 4))
    for k in range(len(rows)):
        i, n = rows[k], plane[k]
        miss = (
            planes[n, 0] * ray[i, 0] + planes[n, 1] * ray[i, 1] + planes[n, 2] * ray[i, 2] - inverse[i]
        ) / tolerance[i]
        weight = vote[i] * (max(1 - miss * miss / 6, 0) / tolerance[i]) ** 2
        for a in range(3):
            for b in range(3):
                sums[n, a, b] += weight * ray[i, a] * ray[i, b]
            sums[n, a, 3] += weight * ray[i, a] * inverse[i]
    return sums


@kernel
def _ransac(
    ray: np.ndarray, inverse: np.ndarray, tolerance: np.ndarray, vote: np.ndarray, down: np.ndarray
) -> np.ndarray:
    """One plane after another, each with its share of the votes. Level and upright ones need fewer points."""
    np.random.seed(0)
    found, total, left, count = np.zeros((_PER_REGION, 4)), vote.sum(), vote.copy(), 0
    x, y, z = ray[:, 0] / tolerance, ray[:, 1] / tolerance, ray[:, 2] / tolerance
    scaled, zero, one = inverse / tolerance, np.float32(0), np.float32(1)
    for count in range(_PER_REGION + 1):
        free = np.flatnonzero(left)
        if count == _PER_REGION or len(free) < _MIN_VOTES:
            break
        best = np.float32(0)
        for attempt in range(_TRIES):
            i, j, k = (
                free[np.random.randint(len(free))],
                free[np.random.randint(len(free))],
                free[np.random.randint(len(free))],
            )
            px, py, pz = ray[i, 0] / inverse[i], ray[i, 1] / inverse[i], ray[i, 2] / inverse[i]
            ax, ay, az = ray[j, 0] / inverse[j] - px, ray[j, 1] / inverse[j] - py, ray[j, 2] / inverse[j] - pz
            bx, by, bz = ray[k, 0] / inverse[k] - px, ray[k, 1] / inverse[k] - py, ray[k, 2] / inverse[k] - pz
            is_level, is_upright = attempt % 6 == 0, attempt % 2 == 1
            if is_upright:
                bx, by, bz = down[0], down[1], down[2]
            nx, ny, nz = (
                (down[0], down[1], down[2]) if is_level else (ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx)
            )
            offset = nx * px + ny * py + nz * pz
            if not abs(offset) * inverse[i] > 0.05 * np.sqrt(nx * nx + ny * ny + nz * nz):  # seen edge-on
                continue
            nx, ny, nz, score = nx / offset, ny / offset, nz / offset, zero
            for m in range(len(left)):
                miss = nx * x[m] + ny * y[m] + nz * z[m] - scaled[m]
                score += left[m] * max(one - miss * miss * np.float32(0.5), zero)
            score *= np.float32(1.3 if is_level or is_upright else 1)
            if score > best:
                best, found[count, 0], found[count, 1], found[count, 2], found[count, 3] = (
                    score,
                    nx,
                    ny,
                    nz,
                    score / total,
                )
        if best < _MIN_VOTES:
            break
        for m in range(len(left)):
            left[m] *= abs(found[count, 0] * x[m] + found[count, 1] * y[m] + found[count, 2] * z[m] - scaled[m]) > 1.5
    return found[:count]
