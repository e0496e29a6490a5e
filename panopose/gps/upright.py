"""Which way is down in a drive, whose world is its first camera."""

import numpy as np
from scipy.spatial.transform import Rotation

from panopose.geometry.rays import lengths, normalised
from panopose.gps.fit import WANDER, whitening

ROLL, PITCH, SLOPE = np.radians([2, 10, 5])
"""How far from level a camera's x and z axes and its travel are, on average over a drive."""
_MEMORY = 60


def upright(T_world_camera: np.ndarray) -> np.ndarray:
    """The rotation to a world that is level as far as the cameras tell."""
    down = np.linalg.eigh(_information(T_world_camera))[1][:, 0]
    underside = (T_world_camera[:, :3, 1] + T_world_camera[:, :3, 2] / 10).mean(axis=0)
    return _levelling(down * np.copysign(1, down @ underside))


def tilt_by_altitudes(T_world_camera: np.ndarray, rows: np.ndarray, y: np.ndarray, pauses: np.ndarray) -> np.ndarray:
    """The further rotation that the fixes' `y` ask of upright cameras in metres.

    Altitudes are poor, so they count only along a path that is long against their noise. Across a straight one, the
    cameras decide.
    """
    centres = T_world_camera[rows, :3, 3]
    A, b = np.column_stack([centres[:, ::2], np.ones(len(y))]), y - centres[:, 1]
    prior = np.pad(_information(T_world_camera)[::2, ::2], (0, 1))
    misfits = b - A @ np.linalg.lstsq(A, b)[0]
    for _ in range(3):
        spread = max(1.5 * np.median(np.abs(misfits - np.median(misfits))), 1.5 * WANDER)
        kept = np.abs(misfits - np.median(misfits)) < 4 * spread
        weights = whitening(pauses[kept], _MEMORY) / spread
        J = weights @ A[kept]
        found = np.linalg.solve(J.T @ J + prior, J.T @ (weights @ b[kept]))
        misfits = b - A @ found
    return _levelling(np.array([found[0], 1, found[1]]))


def _information(T_world_camera: np.ndarray) -> np.ndarray:
    """`down @ information @ down` is the cost of a direction as down."""
    T = T_world_camera[:: 1 + len(T_world_camera) // 1000]
    steps = np.diff(T[:, :3, 3], axis=0)
    travel = steps.T @ (steps / lengths(steps).clip(min=1e-12)[:, None]) / max(lengths(steps).sum(), 1e-12)
    right, ahead = T[:, :3, 0] / ROLL, T[:, :3, 2] / PITCH
    return (right.T @ right + ahead.T @ ahead) / len(T) + travel / SLOPE**2


def _levelling(down: np.ndarray) -> np.ndarray:
    return Rotation.align_vectors([0, 1, 0], normalised(down))[0].as_matrix()
