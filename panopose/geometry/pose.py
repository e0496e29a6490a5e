"""Rigid poses as (..., 4, 4) arrays or tensors, named destination first: `T_a_b @ T_b_c` is `T_a_c`."""

import numpy as np
from array_api_compat import array_namespace

from panopose.geometry.camera import Array, library_of


def pose_from(R: Array, t: Array) -> Array:
    """The pose that rotates by `R` (..., 3, 3) and then adds `t` (..., 3)."""
    xp = library_of(R)
    last_row = xp.concat([xp.zeros_like(t), xp.ones_like(t[..., :1])], axis=-1)
    return xp.concat([xp.concat([R, t[..., None]], axis=-1), last_row[..., None, :]], axis=-2)


def invert(T: Array) -> Array:
    R_inverse = T[..., :3, :3].mT
    return pose_from(R_inverse, -(R_inverse @ T[..., :3, 3:])[..., 0])


def transform(T_b_a: Array, points_a: Array) -> Array:
    """Move points (..., n, 3) from frame a to frame b."""
    return points_a @ T_b_a[..., :3, :3].mT + T_b_a[..., None, :3, 3]


def sine_vector(R: Array) -> Array:
    """The axis of `R` (..., 3, 3), times the sine of its angle."""
    xp = array_namespace(R)
    return xp.stack([R[..., i, j] - R[..., j, i] for i, j in ((2, 1), (0, 2), (1, 0))], axis=-1) / 2


def rotation_angle(R: Array) -> Array:
    """Radians turned by `R` (..., 3, 3). Unlike the arccosine of the trace, this is accurate near zero."""
    xp, cosine = array_namespace(R), (R[..., 0, 0] + R[..., 1, 1] + R[..., 2, 2] - 1) / 2
    return xp.atan2(xp.linalg.vector_norm(sine_vector(R), axis=-1), cosine)


def nearest_rotation(M: np.ndarray) -> np.ndarray:
    """To each matrix (..., 3, 3), in the Frobenius norm. It is never a reflection."""
    U, _, Vt = np.linalg.svd(M)
    U[..., 2] *= np.sign(np.linalg.det(U @ Vt))[..., None]
    return U @ Vt


def angle_between(a: Array, b: Array) -> Array:
    """Radians between vectors (..., 3) of any length."""
    xp = array_namespace(a, b)
    return xp.atan2(xp.linalg.vector_norm(xp.linalg.cross(a, b), axis=-1), xp.sum(a * b, axis=-1))


def chain(T_previous_next: np.ndarray) -> np.ndarray:
    """`T_world_camera` (n + 1, 4, 4) from n steps, with the first camera as the world."""
    T_world_camera = [np.eye(4)]
    for step in T_previous_next:
        T_world_camera.append(T_world_camera[-1] @ step)
    return np.stack(T_world_camera)
