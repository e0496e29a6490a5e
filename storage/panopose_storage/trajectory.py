"""Trajectory files, with a camera-to-world pose in each row.

TUM's row is `time x y z qx qy qz qw`. KITTI's is the 3×4 matrix `[R c]`, which some tools put after the frame's index.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from upath import UPath

from panopose.errors import PanoPoseError
from panopose.geometry.pose import pose_from
from panopose_storage.files import shown, to_path
from panopose_storage.pose_tables import KITTI_ROW, TUM_ROW, PoseTable, read_pose_table
from panopose_storage.tables import read_table

_ROUGHLY = 0.02
"""How far a rotation may be from a true one, since people round to a few digits."""


@dataclass(frozen=True)
class Trajectory:
    name: str
    """The file, for messages."""
    stamps: np.ndarray
    """TUM's times, or KITTI's frame indices."""
    T_world_camera: np.ndarray
    """NaN for a frame without a pose, whose stamp may be NaN too."""
    layout: Literal["tum", "kitti", "indexed-kitti"]
    """Whether the rows have times, no stamps or indices, whatever form their poses have."""


def read_trajectory(path: str | Path | UPath) -> Trajectory:
    """A file in any of the forms that `read_pose_table` knows."""
    table = _checked_table(path)
    poses = _poses(table.values)
    if table.stamps is None:
        return Trajectory(shown(path), np.arange(len(poses), dtype=float), poses, "kitti")
    return Trajectory(shown(path), table.stamps, poses, "tum" if table.is_timed else "indexed-kitti")


def read_tum_rows(path: str | Path | UPath) -> np.ndarray:
    """Any such file as TUM's rows, (n, 8). The pose of a frame that has none is NaN."""
    table = _checked_table(path)
    values = table.values
    if values.shape[1] == 12:
        posed, values = ~np.isnan(values[:, 0]), np.full((len(values), 7), np.nan)
        values[posed] = _tum_values(_poses(table.values[posed]))
    return np.column_stack([np.arange(len(values)) if table.stamps is None else table.stamps, values])


def read_tum(path: str | Path | UPath) -> tuple[np.ndarray, np.ndarray]:
    """Times (n,) and `T_world_camera` (n, 4, 4) of a file that has a pose in every row."""
    rows = read_tum_rows(path)
    if len(lacking := np.flatnonzero(np.isnan(rows[:, 1]))):
        raise PanoPoseError(
            f"{shown(path)}: {len(lacking)} of its {len(rows)} rows have no pose, first row {lacking[0] + 1}. "
            "Give every frame a pose, or remove the file."
        )
    return rows[:, 0], _poses(rows[:, 1:])


def read_kitti(path: str | Path | UPath) -> tuple[np.ndarray, np.ndarray]:
    """Frame indices (n,) and `T_world_camera` (n, 4, 4) of a file as KITTI publishes it."""
    rows = read_table(to_path(path), (12, 13), KITTI_ROW)
    indices = rows[:, 0] if rows.shape[1] == 13 else np.arange(len(rows), dtype=float)
    _check_indices(path, indices)
    _check_rotations(path, rows[:, -12:])
    return indices, _poses(rows[:, -12:])


def poses_of(path: UPath, centres: np.ndarray, xyzw: np.ndarray, remedy: str) -> np.ndarray:
    """From the positions (n, 3) and quaternions (n, 4) of a file with a layout of its own."""
    _check_quaternions(path, xyzw, remedy)
    return _poses(np.column_stack([centres, xyzw]))


def tum_text(times: np.ndarray, T_world_camera: np.ndarray) -> str:
    return _text(np.column_stack([times, _tum_values(T_world_camera)]))


def write_tum(path: str | Path | UPath, times: np.ndarray, T_world_camera: np.ndarray) -> None:
    to_path(path).write_text(tum_text(times, T_world_camera))


def write_kitti(path: str | Path | UPath, T_world_camera: np.ndarray) -> None:
    """Readers pair lines by position, so `T_world_camera` must hold every frame."""
    to_path(path).write_text(_text(T_world_camera[:, :3].reshape(-1, 12)))


def _text(rows: np.ndarray) -> str:
    return "".join(" ".join(f"{value:.9f}" for value in row) + "\n" for row in rows.tolist())


def _checked_table(path: str | Path | UPath) -> PoseTable:
    table = read_pose_table(to_path(path))
    if table.values.shape[1] == 7:
        _check_quaternions(path, table.values[:, 3:], f"Write each row as `{TUM_ROW}`, or name the columns so.")
    else:
        if table.stamps is not None and not table.is_timed:
            _check_indices(path, table.stamps)
        _check_rotations(path, table.values)
    return table


def _check_quaternions(path: str | Path | UPath, xyzw: np.ndarray, remedy: str) -> None:
    lengths = np.linalg.norm(xyzw, axis=1)
    for row in np.flatnonzero(np.abs(lengths - 1) > _ROUGHLY):
        raise PanoPoseError(
            f"{shown(path)}: the quaternion of pose {row + 1} has length {lengths[row]:.3g}, not 1. {remedy}"
        )


def _check_indices(path: str | Path | UPath, indices: np.ndarray) -> None:
    for row in np.flatnonzero((indices < 0) | (indices % 1 > 0)):
        raise PanoPoseError(
            f"{shown(path)}: pose {row + 1} starts with {indices[row]:g}, and the first of 13 columns is a frame's "
            "index. Number the frames from 0, or remove the column."
        )


def _check_rotations(path: str | Path | UPath, values: np.ndarray) -> None:
    R = np.nan_to_num(values.reshape(-1, 3, 4)[:, :, :3])
    is_wrong = (np.abs(R @ R.mT - np.eye(3)).max(axis=(1, 2)) > _ROUGHLY) | (np.linalg.det(R) < 0)
    for row in np.flatnonzero(is_wrong & ~np.isnan(values[:, 0])):
        raise PanoPoseError(
            f"{shown(path)}: the matrix of pose {row + 1} is not a rotation. Write each row as `{KITTI_ROW}`."
        )


def _poses(values: np.ndarray) -> np.ndarray:
    """Matrices stay as they were rounded, since published figures are computed from them as they are."""
    if values.shape[1] == 12:
        matrices = values.reshape(-1, 3, 4)
        return pose_from(matrices[:, :, :3], matrices[:, :, 3])
    from scipy.spatial.transform import Rotation  # 0.4 s, which opening a source should not cost

    posed, R = ~np.isnan(values[:, 0]), np.full((len(values), 3, 3), np.nan)
    R[posed] = Rotation.from_quat(values[posed, 3:]).as_matrix()
    return pose_from(R, values[:, :3])


def _tum_values(T_world_camera: np.ndarray) -> np.ndarray:
    from scipy.spatial.transform import Rotation

    quaternions = Rotation.from_matrix(T_world_camera[:, :3, :3]).as_quat(canonical=True)
    return np.column_stack([T_world_camera[:, :3, 3], quaternions])
