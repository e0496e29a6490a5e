"""The pose between two frames from pairs of unit rays, for any camera."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import poselib

from panopose.geometry.pose import pose_from
from panopose.geometry.rays import cross, dot, fit_rotation, lengths, median, normalised, tangents

MIN_INLIERS = 12
MOVING_SHARE = 0.3
"""A translation shows in more of the rays than this, or in most of the lowest. Anything less is a passer-by."""
_LOWEST_SHARE = 0.2
_BATCH, _MAX_SAMPLES, _SCORED_RAYS = 8, 1000, 250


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


def fit_two_view(first: np.ndarray, second: np.ndarray, threshold: float) -> TwoView | None:
    """Relate rays (n, 3). An inlier is off by less than `threshold` radians. None if too few agree on any pose."""
    if len(first) < MIN_INLIERS:
        return None
    first, second = first.astype(float), second.astype(float)
    best = turn = _pure_rotation(first, second, threshold)
    if _shows_translation(first, ~turn.inliers) and (general := five_point(first, second, threshold, turn)):
        agree = general.inliers
        best = (
            general
            if _shows_translation(first[agree], ~turn.inliers[agree]) and agree.sum() > turn.inliers.sum()
            else turn
        )
    return best if best.inliers.sum() >= MIN_INLIERS else None


def lowest(rays: np.ndarray) -> np.ndarray:
    """The rows of those that point furthest down. However far the scenery is, the ground under a camera is near."""
    return np.argsort(-rays[:, 1])[: max(MIN_INLIERS, round(_LOWEST_SHARE * len(rays)))]


def _shows_translation(rays: np.ndarray, has_parallax: np.ndarray) -> bool:
    return bool(len(rays) and (has_parallax.mean() > MOVING_SHARE or has_parallax[lowest(rays)].mean() > 0.5))


def five_point(first: np.ndarray, second: np.ndarray, threshold: float, turn: TwoView | None = None) -> TwoView | None:
    """Nistér's solver in RANSAC, then a robust refinement. It always finds a translation.

    Five distant points fix none, so translations on top of the best pure rotation `turn` are tried as well.
    """
    starts = _on_top_of(turn, first, second) if turn and turn.inliers.mean() > MOVING_SHARE else []
    if len(first) < MIN_INLIERS or (E := _best_essential(first, second, threshold, starts)) is None:
        return None
    agree = _sampson(E[None], first, second)[0] < threshold**2
    R_a, R_b, t = cv2.decomposeEssentialMat(E)
    poses = [pose_from(R, sign * t[:, 0]) for R in (R_a, R_b) for sign in (1, -1)]
    T = max(poses, key=lambda T: _ahead(T, first[agree], second[agree], threshold).sum())
    return _refined(T, first, second, threshold)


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


def _sampson(E: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Squared angles (k, n) from the epipolar planes of k essential matrices, for which firstᵀ E second is 0."""

    def form(matrices: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return matrices.reshape(-1, 9) @ (left[:, :, None] * right[:, None]).reshape(-1, 9).T

    slopes = form(E.mT @ E, second, second) + form(E @ E.mT, first, first)
    return np.square(form(E, first, second)) / (np.abs(slopes) + 1e-18)


def _on_top_of(turn: TwoView, first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    """Essential matrices, each from two of the rays that the rotation does not explain."""
    R = turn.T_first_second[:3, :3]
    normals = cross(first[~turn.inliers], second[~turn.inliers] @ R.T)
    directions = normalised(cross(*np.random.default_rng(0).choice(normals, (2, 3 * _BATCH))))
    return list(cross(np.eye(3), directions[directions.any(axis=1), None]) @ R)


def _best_essential(
    first: np.ndarray, second: np.ndarray, threshold: float, starts: list[np.ndarray]
) -> np.ndarray | None:
    rng = np.random.default_rng(0)
    scored = rng.permutation(len(first))[:_SCORED_RAYS]
    best, least, drawn, needed = None, math.inf, 0, float(_MAX_SAMPLES)
    while drawn < needed:
        samples = rng.random((_BATCH, len(first))).argpartition(5)[:, :5]
        drawn += _BATCH
        found = [E for k in samples for E in poselib.essential_matrix_5pt(second[k], first[k]) if np.isfinite(E).all()]
        found, starts = found + starts, []
        if not found:
            continue
        errors = _sampson(np.stack(found), first[scored], second[scored]) / threshold**2
        # The root favours the pose that fits its inliers closely over one that barely takes in a moving object too.
        costs = np.sqrt(errors.clip(max=1)).sum(axis=1)
        if costs.min() < least:
            best, least = found[costs.argmin()], costs.min()
            clean = np.clip((errors[costs.argmin()] < 0.25).mean() ** 5, 1e-6, 0.35)
            needed = min(_MAX_SAMPLES, math.log(1e-3) / math.log(1 - clean))
    return best


def _refined(T: np.ndarray, first: np.ndarray, second: np.ndarray, threshold: float) -> TwoView:
    """Gauss-Newton on the Sampson error, with Cauchy weights at the inliers' own noise."""
    R, t = T[:3, :3], T[:3, 3]
    t_first = cross(t, first)
    for _ in range(8):
        turned, across = second @ R.T, tangents(t)
        slopes = np.sqrt(2 - (first @ t) ** 2 - (turned @ t) ** 2 + 1e-6)
        errors = -dot(t_first, turned) / slopes
        inliers = np.abs(errors) < threshold
        noise = 1.5 * median(np.abs(errors[inliers])) + 1e-7 if inliers.any() else threshold
        J = np.hstack([cross(t_first, turned), cross(turned, first) @ across.T]) / slopes[:, None]
        weighted = J.T / (1 + (errors / (2 * noise)) ** 2)
        step = -np.linalg.solve(weighted @ J + 1e-12 * np.eye(5), weighted @ errors)
        R, t = cv2.Rodrigues(step[:3])[0] @ R, normalised(t + step[3:] @ across)
        t_first = cross(t, first)
        if np.abs(step).max() < 1e-4:
            break
    T = pose_from(R, t)
    return TwoView(T, inliers & _ahead(T, first, second, threshold), noise)


def _ahead(T: np.ndarray, first: np.ndarray, second: np.ndarray, threshold: float) -> np.ndarray:
    """Which points lie in front of both cameras. One without parallax does, whatever sign its noise gives it."""
    is_distant = lengths(first - second @ T[:3, :3].T) < threshold
    return is_distant | (np.minimum(*inverse_ranges(T, first, second)) > 0)
