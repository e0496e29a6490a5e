"""The nine ground-relative parameters of two cameras, and the poses and homography that follow from them.

They are `[h_i, roll_i, pitch_i, x_j, y_j, h_j, roll_j, pitch_j, yaw_j]`, in metres and radians. The ground is z = 0,
with z up and y forward, and camera i stands over the origin with no yaw. A plane is given by its `normal`, the unit
vector from a camera down to it, and the camera's height.
"""

import cv2
import numpy as np
from array_api_compat import array_namespace

from panopose.geometry.camera import Array, Pinhole
from panopose.geometry.pose import angle_between, invert, nearest_rotation, pose_from
from panopose.geometry.rays import lengths, normalised, tangents

HEIGHT = 1.65
"""Of camera i. Images cannot tell a higher camera from a slower one, so another height scales the result."""
LENGTHS = [0, 3, 4, 5]
"""The parameters that are lengths."""
STANDING_SHARE = 0.05
"""Of the height. A shorter step leaves the road's normal open."""
MAX_NORMAL_CHANGE_DEG = 8


def cameras(parameters: Array) -> tuple[Array, Array]:
    """`T_i_ground` and `T_j_ground` (..., 4, 4), of NumPy arrays or tensors (..., 9)."""
    xp = array_namespace(parameters)
    h_i, roll_i, pitch_i, x_j, y_j, h_j, roll_j, pitch_j, yaw_j = (parameters[..., k] for k in range(9))
    zero = xp.zeros_like(h_i)
    R_i, R_j = _R_camera_ground(roll_i, pitch_i, zero), _R_camera_ground(roll_j, pitch_j, yaw_j)
    c_i, c_j = xp.stack([zero, zero, h_i], axis=-1), xp.stack([x_j, y_j, h_j], axis=-1)
    return invert(pose_from(R_i.mT, c_i)), invert(pose_from(R_j.mT, c_j))


def from_changes(changes: Array) -> Array:
    """The parameters, from camera i's as changes from a level one at `HEIGHT`, and camera j's as changes from those."""
    xp = array_namespace(changes)
    camera_i = xp.concat([changes[..., :1] + HEIGHT, changes[..., 1:3]], axis=-1)
    return xp.concat([camera_i, changes[..., 3:5], camera_i + changes[..., 5:8], changes[..., 8:]], axis=-1)


def to_changes(parameters: Array) -> Array:
    xp, camera_i = array_namespace(parameters), parameters[..., :3]
    camera_j = [parameters[..., 3:5], parameters[..., 5:8] - camera_i, parameters[..., 8:]]
    return xp.concat([camera_i[..., :1] - HEIGHT, camera_i[..., 1:], *camera_j], axis=-1)


def relative_pose(parameters: Array) -> Array:
    """`T_i_j`."""
    T_i_ground, T_j_ground = cameras(parameters)
    return T_i_ground @ invert(T_j_ground)


def plane_vector(T_camera_ground: Array) -> Array:
    """The m (..., 3) for which a ray meets the ground at the range 1 / (m · ray): the normal over the height."""
    return -T_camera_ground[..., :3, 2] / invert(T_camera_ground)[..., 2, 3:]


def homography(parameters: np.ndarray, camera: Pinhole) -> np.ndarray:
    """From pixels of the road in frame i to those in frame j."""
    H_i, H_j = (intrinsic_matrix(camera) @ T[..., :3, [0, 1, 3]] for T in cameras(parameters))
    return H_j @ np.linalg.inv(H_i)


def from_pose(T_i_j: np.ndarray, normal: np.ndarray, height: float = HEIGHT) -> np.ndarray:
    """The parameters of a relative pose (4, 4) over a plane that is given in camera i."""
    roll_i, pitch_i = _roll_and_pitch(normal)
    T_ground_j = invert(cameras(np.array([height, roll_i, pitch_i, *[0.0] * 6]))[0]) @ T_i_j
    roll_j, pitch_j = _roll_and_pitch(-T_ground_j[2, :3])
    forward = T_ground_j[:3, 2]
    return np.array([height, roll_i, pitch_i, *T_ground_j[:3, 3], roll_j, pitch_j, np.arctan2(-forward[0], forward[1])])


def joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The parameters of one step and then another, over the first one's plane."""
    return from_pose(relative_pose(first) @ relative_pose(second), -cameras(first)[0][:3, 2], first[0])


def from_homography(H: np.ndarray, camera: Pinhole, prior: np.ndarray) -> np.ndarray:
    """Decompose `H`, with the `prior`'s height, and of the solutions the one whose normal is nearest to its own.

    The prior's normal is kept if the camera stands, or if no solution's is near it.
    """
    K, height, expected = intrinsic_matrix(camera), prior[0], -cameras(prior)[0][:3, 2]
    G = np.linalg.inv(K) @ H @ K
    G = G / np.linalg.svd(G, compute_uv=False)[1] * np.sign(np.linalg.det(G))
    _, _, shifts, normals = cv2.decomposeHomographyMat(G, np.eye(3))
    change, shift, normal = min(
        (
            (angle_between(n[:, 0], expected), float(lengths(t[:, 0])), n[:, 0])
            for t, n in zip(shifts, normals, strict=True)
        ),
        key=lambda solution: solution[0],
    )
    if not (shift > STANDING_SHARE and change < np.radians(MAX_NORMAL_CHANGE_DEG)):
        normal = expected
    return from_pose(invert(_pose_over(G, normalised(normal), height)), normalised(normal), height)


def scaled(parameters: np.ndarray, factor: float) -> np.ndarray:
    return parameters * np.where(np.isin(np.arange(9), LENGTHS), factor, 1)


def intrinsic_matrix(camera: Pinhole) -> np.ndarray:
    return np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])


def _pose_over(G: np.ndarray, normal: np.ndarray, height: float) -> np.ndarray:
    """`T_j_i`. G is R + t nᵀ / h up to scale, so it turns directions within the plane as R does."""
    within = tangents(normal).T
    M = G @ within @ within.T
    R = nearest_rotation(M)
    return pose_from(R, height * (G / (np.vdot(R, M) / 2) - R) @ normal)


def _roll_and_pitch(normal: np.ndarray) -> tuple[float, float]:
    return np.arctan2(-normal[0], normal[1]), np.arctan2(normal[2], np.hypot(normal[0], normal[1]))


def _R_camera_ground(roll: Array, pitch: Array, yaw: Array) -> Array:
    xp = array_namespace(roll)
    zero, one = xp.zeros_like(roll), xp.ones_like(roll)

    def matrix(*entries: Array) -> Array:
        return xp.reshape(xp.stack(entries, axis=-1), (*roll.shape, 3, 3))

    (cr, sr), (cp, sp), (cy, sy) = ((xp.cos(angle), xp.sin(angle)) for angle in (roll, pitch, yaw))
    return (
        matrix(cr, -sr, zero, sr, cr, zero, zero, zero, one)
        @ matrix(one, zero, zero, zero, cp, -sp, zero, sp, cp)
        @ matrix(cy, zero, sy, zero, one, zero, -sy, zero, cy)
        @ matrix(one, zero, zero, zero, zero, -one, zero, one, zero)
    )
