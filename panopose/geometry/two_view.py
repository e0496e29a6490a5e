"""The pose between two frames from pairs of unit rays, for any camera."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain

import cv2
import numpy as np
import poselib

from panopose.geometry.pose import pose_from
from panopose.geometry.rays import cross, dot, fit_rotation, gathered, lengths, median, normalised, tangents

MIN_INLIERS = 12
MOVING_SHARE = 0.3
"""A translation shows in more of the rays than this, or in most of the lowest. Anything less is a passer-by."""
_LOWEST_SHARE = 0.2
_BATCH, _MAX_SAMPLES, _SCORED_RAYS = 16, 1000, 250
_DIRECTIONS = 24


@dataclass(frozen=True)
class TwoView:
    T_first_second: np.ndarray
    """Its translation has length 1, or 0 for a pure rotation."""
    inliers: np.ndarray
    """bool, (n,)."""
    noise: float
    """The inliers' typical error, in radians."""

    @property
    def moves(self) -> bool:
        return bool(self.T_first_second[:3, 3].any())


def fit_two_view(first: np.ndarray, second: np.ndarray, threshold: float, least_share: float = 0) -> TwoView | None:
    """Relate rays (n, 3). An inlier is off by less than `threshold` radians. None if too few agree on any pose.

    A pose that has no more than `least_share` of the rays is not sought for long, nor returned.
    """
    if len(first) < MIN_INLIERS:
        return None
    first, second = first.astype(float, order="F"), second.astype(float, order="F")
    best = turn = _pure_rotation(first, second, threshold)
    if _shows_translation(first, ~turn.inliers) and (
        general := five_point(first, second, threshold, turn, least_share)
    ):
        agree = general.inliers
        best = (
            general
            if _shows_translation(first[agree], ~turn.inliers[agree]) and agree.sum() > turn.inliers.sum()
            else turn
        )
    return best if best.inliers.sum() >= MIN_INLIERS and best.inliers.mean() > least_share else None


def lowest(rays: np.ndarray) -> np.ndarray:
    """The rows of those that point furthest down. However far the scenery is, the ground under a camera is near."""
    return np.argsort(-rays[:, 1])[: max(MIN_INLIERS, round(_LOWEST_SHARE * len(rays)))]


def _shows_translation(rays: np.ndarray, has_parallax: np.ndarray) -> bool:
    return bool(len(rays) and (has_parallax.mean() > MOVING_SHARE or has_parallax[lowest(rays)].mean() > 0.5))


def five_point(
    first: np.ndarray, second: np.ndarray, threshold: float, turn: TwoView | None = None, least_share: float = 0
) -> TwoView | None:
    """Nistér's solver in RANSAC, then a robust refinement. It always finds a translation.

    Five distant points fix none, so translations on top of the best pure rotation `turn` are tried as well.
    """
    starts = _on_top_of(turn, first, second) if turn and turn.inliers.mean() > MOVING_SHARE else []
    if len(first) < MIN_INLIERS or (E := _best_essential(first, second, threshold, starts, least_share)) is None:
        return None
    agree = _sampson(first, second)(E[None])[0] < threshold**2
    *rotations, t = cv2.decomposeEssentialMat(E)
    poses = [pose_from(R, t[:, 0]) for R in rotations]
    votes = (np.array([_ahead(T, first, second, threshold) for T in poses]) & agree).sum(axis=2)
    which, is_reversed = divmod(int(votes.argmax()), 2)
    return _refined(rotations[which], (-1) ** is_reversed * t[:, 0], first, second, threshold)


def inverse_ranges(T_first_second: np.ndarray, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each point from the first camera and from the second. They pass smoothly through 0 for distant points."""
    a, b, t = first, second @ T_first_second[:3, :3].T, T_first_second[:3, 3]
    ab, at, bt, tt = dot(a, b), a @ t, b @ t, t @ t
    return (at - bt * ab) / (tt - bt**2 + 1e-12), (at * ab - bt) / (tt - at**2 + 1e-12)


def _pure_rotation(first: np.ndarray, second: np.ndarray, threshold: float) -> TwoView:
    R = fit_rotation(second, first, rounds=6)
    if (close := lengths(first - second @ R.T) < threshold).sum() >= MIN_INLIERS:
        R = fit_rotation(second[close], first[close])
    errors = lengths(first - second @ R.T)
    # Half the threshold, since these rays must show no parallax at all.
    inliers = errors < threshold / 2
    return TwoView(pose_from(R, np.zeros(3)), inliers, median(errors[inliers]) if inliers.any() else math.inf)


def _sampson(first: np.ndarray, second: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """From k essential matrices, for which firstᵀ E second is 0, to squared angles (k, n) from the epipolar planes."""
    a, b = first.T, second.T
    ab, aa, bb = ((left[:, None] * right).reshape(9, -1) for left, right in ((a, b), (a, a), (b, b)))

    def errors(E: np.ndarray) -> np.ndarray:
        slopes = (E.mT @ E).reshape(-1, 9) @ bb + (E @ E.mT).reshape(-1, 9) @ aa
        return np.square(E.reshape(-1, 9) @ ab) / (np.abs(slopes) + 1e-18)

    return errors


def _on_top_of(turn: TwoView, first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    """Essential matrices, each from two of the rays that the rotation does not explain."""
    R = turn.T_first_second[:3, :3]
    normals = cross(first[~turn.inliers], second[~turn.inliers] @ R.T)
    directions = normalised(cross(*np.random.default_rng(0).choice(normals, (2, _DIRECTIONS))))
    return list(cross(np.eye(3), directions[directions.any(axis=1), None]) @ R)


def _best_essential(
    first: np.ndarray, second: np.ndarray, threshold: float, starts: list[np.ndarray], least_share: float
) -> np.ndarray | None:
    rng = np.random.default_rng(0)
    scored = rng.permutation(len(first))[:_SCORED_RAYS]
    sampson = _sampson(gathered(first, scored), gathered(second, scored))
    best, least, drawn, needed = None, math.inf, 0, _samples_for(least_share)
    while drawn < needed:
        samples = scored[rng.random((_BATCH, len(scored))).argpartition(5)[:, :5]]
        drawn += _BATCH
        solved = chain(starts, *map(poselib.essential_matrix_5pt, second[samples], first[samples]))
        found, starts = np.reshape(list(solved), (-1, 3, 3)), []
        if not len(found := found[np.isfinite(found).all(axis=(1, 2))]):
            continue
        errors = sampson(found) / threshold**2
        # The root favours the pose that fits its inliers closely over one that barely takes in a moving object too.
        costs = np.sqrt(np.minimum(errors, 1)).sum(axis=1)
        if costs.min() < least:
            best, least = found[costs.argmin()], costs.min()
            needed = _samples_for(max((errors[costs.argmin()] < 0.25).mean(), least_share))
    return best


def _samples_for(share: float) -> float:
    """Of which, 999 times in 1,000, one holds only inliers."""
    return min(_MAX_SAMPLES, math.log(1e-3) / math.log(1 - min(max(share**5, 1e-6), 0.99)))


def _refined(R: np.ndarray, t: np.ndarray, first: np.ndarray, second: np.ndarray, threshold: float) -> TwoView:
    """Gauss-Newton on the Sampson error, with Cauchy weights at the inliers' own noise."""
    a, across, damping = first.T, tangents(t), 1e-12 * np.eye(5)
    for _ in range(8):
        b = R @ second.T
        normals, at, bt = cross(b.T, first).T, t @ a, t @ b
        slopes = np.sqrt(2 + 1e-6 - at**2 - bt**2)
        errors = t @ normals / slopes
        inliers = np.abs(errors) < threshold
        noise = 1.5 * median(np.abs(errors[inliers])) + 1e-7 if inliers.any() else threshold
        J = np.concatenate([a * bt - t[:, None] * dot(first, b.T), across @ normals]) / slopes
        weighted = J / (1 + (errors / (2 * noise)) ** 2)
        step = -np.linalg.solve(weighted @ J.T + damping, weighted @ errors)
        R, t = cv2.Rodrigues(step[:3])[0] @ R, normalised(t + step[3:] @ across)
        across -= (across @ t)[:, None] * t
        if np.abs(step).max() < 1e-4:
            break
    T = pose_from(R, t)
    return TwoView(T, inliers & _ahead(T, first, second, threshold)[0], noise)


def _ahead(T: np.ndarray, first: np.ndarray, second: np.ndarray, threshold: float) -> np.ndarray:
    """Which points lie in front of both cameras, and which would with the translation reversed: (2, n).

    One without parallax does, whatever sign its noise gives it.
    """
    is_distant = lengths(first - second @ T[:3, :3].T) < threshold
    from_first, from_second = inverse_ranges(T, first, second)
    return is_distant | np.array([np.minimum(from_first, from_second) > 0, np.maximum(from_first, from_second) < 0])
