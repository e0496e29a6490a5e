"""Unit rays in NumPy: their tangent planes, and the rotation between two sets of them."""

import numpy as np

from panopose.geometry.pose import nearest_rotation


def lengths(vectors: np.ndarray) -> np.ndarray:
    """Along the last axis. For short vectors this is several times faster than `np.linalg.norm`."""
    return np.sqrt(dot(vectors, vectors))


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", a, b)


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b` for many tiny matrices. With the first axis contiguous, as `gathered` has it, that is far quicker."""
    return np.einsum("...ij,...jk->...ik", a, b, order="F")


def gathered(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]` in Fortran's order, in which NumPy's inner loops run along the rows and not along three numbers."""
    return array.T.take(rows, axis=-1).T


def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`np.cross` spends most of its time on checks."""
    normal = np.empty_like(a, np.result_type(a, b), shape=np.broadcast(a, b).shape)
    for x, y, z in (0, 1, 2), (1, 2, 0), (2, 0, 1):
        normal[..., x] = a[..., y] * b[..., z] - a[..., z] * b[..., y]
    return normal


def median(values: np.ndarray) -> float:
    """So does `np.median`. There is at least one value, and no NaN."""
    ordered = np.sort(values, axis=None)
    return float(ordered[(values.size - 1) // 2] + ordered[values.size // 2]) / 2


def normalised(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(lengths(vectors), 1e-30)[..., None]


def tangents(rays: np.ndarray) -> np.ndarray:
    """Rightward and downward unit vectors (..., 2, 3) whose cross product is the ray."""
    x, y, z = rays[..., 0], rays[..., 1], rays[..., 2] + 1e-12  # any pair will do on the polar axis
    level = np.maximum(np.sqrt(x * x + z * z), 1e-30)
    cos, sin, axes = z / level, x / level, np.zeros((*rays.shape[:-1], 2, 3), level.dtype)
    axes[..., 0, 0], axes[..., 0, 2] = cos, -sin
    axes[..., 1, 0], axes[..., 1, 1], axes[..., 1, 2] = -y * sin, level, -y * cos
    return axes


def fit_rotation(before: np.ndarray, after: np.ndarray, weights: np.ndarray | float = 1, rounds: int = 4) -> np.ndarray:
    """The R that turns `before` (n, 3) onto `after`: Kabsch's fit, reweighted toward the least sum of distances."""
    before, after = (np.ascontiguousarray(rays.T, float) for rays in (before, after))  # quicker along the long axis
    trust = weights
    for left in reversed(range(rounds)):
        R = nearest_rotation((after * trust) @ before.T)
        if left:
            trust = weights / (np.sqrt(np.square(after - R @ before).sum(axis=0)) + 1e-3)
    return R
