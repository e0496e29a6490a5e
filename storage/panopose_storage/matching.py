"""Decide which pose of an estimate belongs to which pose of the truth."""

from dataclasses import dataclass, replace

import numpy as np

from panopose.errors import PanoPoseError
from panopose_storage.trajectory import Trajectory

TOLERANCE_S = 0.01
TOLERANCE_SHARE = 0.25
"""Two times are one if they differ by less than the seconds above, or this share of the time between frames."""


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
