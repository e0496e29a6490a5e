"""Lay an estimated trajectory over the true one."""

from typing import Literal, TypeAlias

import numpy as np
from scipy.spatial.transform import Rotation

from panopose.geometry.pose import invert, nearest_rotation, pose_from, sine_vector

Alignment: TypeAlias = Literal["none", "scale", "se3", "sim3"]

STRAIGHT = 1e-4
"""A path is straight when it varies sideways by less than this share of its variance: about 1% of its extent."""


def is_posed(T: np.ndarray) -> np.ndarray:
    return np.isfinite(T).all(axis=(1, 2))


def align(T_true: np.ndarray, T_estimated: np.ndarray, alignment: Alignment) -> np.ndarray:
    """The estimated `T_world_camera` (n, 4, 4) in the true world. Poses that are not finite take no part.

    `scale` joins the first poses and fits a scale. `se3` and `sim3` fit the positions by least squares (Umeyama 1991).
    """
    posed = is_posed(T_estimated)
    if alignment == "none" or not posed.any():
        return T_estimated
    true, estimated = T_true[posed], T_estimated[posed]
    anchors = slice(0, 1) if alignment == "scale" else slice(None)
    true_anchor, estimated_anchor = true[anchors, :3, 3].mean(axis=0), estimated[anchors, :3, 3].mean(axis=0)
    targets, sources = true[:, :3, 3] - true_anchor, estimated[:, :3, 3] - estimated_anchor
    if alignment == "scale":
        R = (true[0] @ invert(estimated[0]))[:3, :3]
    else:
        R = _best_rotation(targets.T @ sources, np.sum(true[:, :3, :3] @ estimated[:, :3, :3].mT, axis=0))
    scale = 1.0 if alignment == "se3" else _best_scale(targets, sources @ R.T)
    return pose_from(R @ T_estimated[:, :3, :3], scale * (T_estimated[:, :3, 3] - estimated_anchor) @ R.T + true_anchor)


def _best_scale(targets: np.ndarray, sources: np.ndarray) -> float:
    """Never negative, which would turn a path that runs backwards into a good one."""
    energy = np.sum(sources**2)
    return max(0.0, float(np.sum(targets * sources) / energy)) if energy > 0 else 1.0


def _best_rotation(positions: np.ndarray, orientations: np.ndarray) -> np.ndarray:
    """From two 3×3 correlations of truth and estimate. Orientations settle only what positions leave open."""
    axes, spread, _ = np.linalg.svd(positions)
    if spread[0] < 1e-18:
        return nearest_rotation(orientations)
    R = nearest_rotation(positions)
    if spread[1] < STRAIGHT * spread[0]:
        return _best_roll(axes[:, 0], orientations @ R.T) @ R
    return R


def _best_roll(axis: np.ndarray, M: np.ndarray) -> np.ndarray:
    """The rotation about `axis` that is nearest to `M`."""
    return Rotation.from_rotvec(axis * np.arctan2(2 * axis @ sine_vector(M), np.trace(M) - axis @ M @ axis)).as_matrix()
