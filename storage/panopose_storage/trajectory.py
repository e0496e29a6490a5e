"""Trajectory files, with a camera-to-world pose in each row, and which rows of two belong together.

TUM's row is `time x y z qx qy qz qw`. KITTI's is the 3×4 matrix `[R c]`, which some tools put after the frame's index.
"""

from dataclasses import dataclass, replace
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
TOLERANCE_S = 0.01
TOLERANCE_SHARE = 0.25
"""Two times are one if they differ by less than the seconds above, or this share of the time between frames."""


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


@dataclass(frozen=True)
class Matched:
    T_true: np.ndarray
    """In the order of time."""
    T_estimated: np.ndarray
    """A pose for each true one, NaN where the estimate has none."""
    by: str
    """`time`, `index` or `order`."""
    unmatched: int
    """Estimated poses that have no true one."""
    true_rows_without_pose: int
    estimated_rows_without_pose: int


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
        values[posed] = tum_values(_poses(table.values[posed]))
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
    return _text(np.column_stack([times, tum_values(T_world_camera)]))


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
    """Matrices stay as they were rounded, since published errors are computed from them as they are."""
    if values.shape[1] == 12:
        matrices = values.reshape(-1, 3, 4)
        return pose_from(matrices[:, :, :3], matrices[:, :, 3])
    from scipy.spatial.transform import Rotation  # 0.4 s, which opening a source should not cost

    posed, R = ~np.isnan(values[:, 0]), np.full((len(values), 3, 3), np.nan)
    R[posed] = Rotation.from_quat(values[posed, 3:]).as_matrix()
    return pose_from(R, values[:, :3])


def tum_values(T_world_camera: np.ndarray) -> np.ndarray:
    from scipy.spatial.transform import Rotation

    quaternions = Rotation.from_matrix(T_world_camera[:, :3, :3]).as_quat(canonical=True)
    return np.column_stack([T_world_camera[:, :3, 3], quaternions])


def match(truth: Trajectory, estimate: Trajectory) -> Matched:
    """By time if both files have times, by index if both have frame indices, and else by order."""
    truth, estimate = _in_order(truth), _in_order(estimate)
    lacking = [int((~_posed(one)).sum()) for one in (truth, estimate)]
    by = _key(_stamped(truth), _stamped(estimate))
    if by == "order":
        truth, estimate = _of_one_length(truth, estimate)
        rows = np.arange(len(truth.stamps))
    else:
        truth, estimate = _stamped(truth), _stamped(estimate)
        rows = _nearest(truth.stamps, estimate.stamps, by)
    found = (rows >= 0) & _posed(estimate) & _posed(truth)[rows]
    if found.sum() < 2:
        raise PanoPoseError(
            f"{estimate.name}: fewer than two of its poses have a true one. It runs from {_span(estimate)}, and "
            f"{truth.name} from {_span(truth)}. Give both files the same times or frame indices."
        )
    T_estimated = np.full_like(truth.T_world_camera, np.nan)
    T_estimated[rows[found]] = estimate.T_world_camera[found]
    known, unmatched = _posed(truth), int((_posed(estimate) & ~found).sum())
    return Matched(truth.T_world_camera[known], T_estimated[known], by, unmatched, *lacking)


def _posed(trajectory: Trajectory) -> np.ndarray:
    return ~np.isnan(trajectory.T_world_camera[:, 0, 0])


def _rows(trajectory: Trajectory, rows: np.ndarray | slice) -> Trajectory:
    return replace(trajectory, stamps=trajectory.stamps[rows], T_world_camera=trajectory.T_world_camera[rows])


def _stamped(trajectory: Trajectory) -> Trajectory:
    return _rows(trajectory, ~np.isnan(trajectory.stamps))


def _in_order(trajectory: Trajectory) -> Trajectory:
    """A row without a stamp keeps its place."""
    order, stamped = np.arange(len(trajectory.stamps)), ~np.isnan(trajectory.stamps)
    order[stamped] = order[stamped][np.argsort(trajectory.stamps[stamped])]
    stamps = trajectory.stamps[order[stamped]]
    for stamp in stamps[1:][np.diff(stamps) == 0]:
        raise PanoPoseError(
            f"{trajectory.name}: two poses have the time or index {stamp:.15g}. "
            "Keep one, or write the times with more digits."
        )
    return _rows(trajectory, order)


def _key(truth: Trajectory, estimate: Trajectory) -> str:
    counted = _counts_frames(truth), _counts_frames(estimate)
    if truth.layout == estimate.layout == "tum" and (counted[0] == counted[1] or _share_times(truth, estimate)):
        return "time"
    # A KITTI file without indices says nothing of frames that it lacks. As the truth it is taken to lack none.
    beyond_the_truth = truth.layout == "kitti" and estimate.stamps[-1] > truth.stamps[-1]
    if all(counted) and estimate.layout != "kitti" and not beyond_the_truth:
        return "index"
    return "order"


def _of_one_length(truth: Trajectory, estimate: Trajectory) -> tuple[Trajectory, Trajectory]:
    """Empty rows beyond the other file's end pair with nothing, and spreadsheets leave such rows."""
    count = min(len(truth.stamps), len(estimate.stamps))
    if not any(_posed(one)[count:].any() for one in (truth, estimate)):
        return _rows(truth, slice(count)), _rows(estimate, slice(count))
    stamp = "index, from 0" if _counts_frames(_stamped(truth)) else "time in the truth, in a TUM file"
    raise PanoPoseError(
        f"{estimate.name}: its {len(estimate.stamps)} poses cannot be paired with the {len(truth.stamps)} of "
        f"{truth.name} by time or by index. Give a pose for each true one, or start each row with its frame's {stamp}."
    )


def _counts_frames(trajectory: Trajectory) -> bool:
    """Whole numbers, and too small to be a clock's seconds or nanoseconds."""
    stamps = trajectory.stamps
    return bool((stamps == stamps.round()).all() and stamps[0] >= 0 and stamps[-1] < 1e8)


def _share_times(truth: Trajectory, estimate: Trajectory) -> bool:
    """Whether the whole numbers of one file are seconds too: the other has more poses, and one at each of them."""
    whole, other = sorted((truth, estimate), key=_counts_frames, reverse=True)
    return len(whole.stamps) < len(other.stamps) and bool((_nearest(other.stamps, whole.stamps, "time") >= 0).all())


def _nearest(true: np.ndarray, estimated: np.ndarray, by: str) -> np.ndarray:
    """For each estimated stamp, the row of the true one that is nearest to it and it to that, else −1."""
    intervals = [np.median(np.diff(stamps)) for stamps in (true, estimated) if len(stamps) > 1]
    tolerance = 0.0 if by == "index" else max(TOLERANCE_S, TOLERANCE_SHARE * min(intervals, default=0.0))
    rows = _closest(true, estimated)
    mutual = _closest(estimated, true)[rows] == np.arange(len(estimated))
    return np.where(mutual & (np.abs(true[rows] - estimated) <= tolerance), rows, -1)


def _closest(stamps: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return np.searchsorted(stamps[:-1] + np.diff(stamps) / 2, wanted)


def _span(trajectory: Trajectory) -> str:
    return f"{np.nanmin(trajectory.stamps):.12g} to {np.nanmax(trajectory.stamps):.12g}"
