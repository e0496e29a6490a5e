"""Errors of a drive: drift as KITTI measures it (Geiger, Lenz and Urtasun 2012), and metres with no alignment.

Trajectories are `T_world_camera` (n, 4, 4). An estimate that is not finite is missing.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from panopose.geometry.pose import invert
from panopose.metrics.alignment import Alignment, align, is_posed
from panopose.metrics.poses import Summary, absolute_pose_metrics, rotation_errors_deg, summarise

SEGMENT_LENGTHS_M = range(100, 900, 100)
SEGMENT_STRIDE = 10
STRETCH_FRAMES = 200
MAX_GAP = 10


@dataclass(frozen=True)
class Drift:
    """With a value for each segment. The benchmark's metrics are the means."""

    t_err_pct: Summary
    r_err_deg_per_100m: Summary


@dataclass(frozen=True)
class StretchMetrics:
    drift: Drift
    """Of the segments that lie within a stretch."""
    ate: Summary
    """With a value for each stretch: its RMSE."""


def drift(T_true: np.ndarray, T_aligned: np.ndarray) -> Drift:
    return Drift(*map(summarise, _segment_errors(T_true, T_aligned)))


def step_errors(T_true: np.ndarray, T_aligned: np.ndarray) -> tuple[Summary, Summary]:
    """RPE between consecutive posed frames: the distance, and the angle in degrees."""
    posed = np.flatnonzero(is_posed(T_aligned))
    distances, angles = _errors(T_true, T_aligned, posed[:-1], posed[1:])
    return summarise(distances), summarise(angles)


def stretch_metrics(T_true: np.ndarray, T_estimated: np.ndarray, alignment: Alignment) -> StretchMetrics:
    """Over whole stretches of 200 frames, one after the other, each started and aligned anew."""
    segments, ates = [np.empty((2, 0))], []
    for start in range(0, len(T_true) - STRETCH_FRAMES + 1, STRETCH_FRAMES):
        true, estimated = T_true[start : start + STRETCH_FRAMES], T_estimated[start : start + STRETCH_FRAMES]
        posed = np.flatnonzero(is_posed(estimated))
        if 2 * len(posed) >= STRETCH_FRAMES:
            joined = true[posed[0]] @ np.linalg.inv(estimated[posed[0]]) @ estimated
            segments.append(_segment_errors(true, align(true, joined, alignment)))
            ates.append(absolute_pose_metrics([(true, joined)], alignment).ate.rms)
    return StretchMetrics(Drift(*map(summarise, np.hstack(segments))), summarise(np.array(ates)))


def travelled(T_world_camera: np.ndarray) -> np.ndarray:
    """The length of the path up to each frame."""
    return np.cumulative_sum(np.linalg.norm(np.diff(T_world_camera[:, :3, 3], axis=0), axis=1), include_initial=True)


def _segment_errors(T_true: np.ndarray, T_aligned: np.ndarray) -> np.ndarray:
    """Per 100 m, (2, segments). A segment ends at the first frame beyond its length, and needs both ends posed."""
    way, posed = travelled(T_true), np.append(is_posed(T_aligned), False)
    starts, lengths = np.reshape(np.meshgrid(np.arange(0, len(way), SEGMENT_STRIDE), SEGMENT_LENGTHS_M), (2, -1))
    ends = np.searchsorted(way, way[starts] + lengths, side="right")
    whole = posed[starts] & posed[ends]
    return 100 * _errors(T_aligned, T_true, starts[whole], ends[whole]) / lengths[whole]


def _errors(T_one: np.ndarray, T_other: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The distances and degrees (2, n) by which two trajectories' motions differ.

    KITTI's matrices are rounded, and published values depend in their third digit on treating them just so:
    a general inverse, the arccosine of the trace, and each metric's own order of truth and estimate.
    """
    one, other = (np.linalg.inv(T[starts]) @ T[ends] for T in (T_one, T_other))
    error = np.linalg.inv(one) @ other
    cosines = (np.trace(error[:, :3, :3], axis1=1, axis2=2) - 1) / 2
    return np.stack([np.linalg.norm(error[:, :3, 3], axis=1), np.degrees(np.arccos(np.clip(cosines, -1, 1)))])


@dataclass(frozen=True)
class GapErrors:
    rotation_deg: Summary
    translation_m: Summary


@dataclass(frozen=True)
class Mean:
    """Over the segments of several paths."""

    mean: float | None
    count: int

    @classmethod
    def of(cls, summaries: Sequence[Summary]) -> "Mean":
        count = sum(one.count for one in summaries)
        return cls(sum(one.count * (one.mean or 0) for one in summaries) / count if count else None, count)


@dataclass(frozen=True)
class DrivingMetrics:
    """Nothing is aligned: the camera's height is all that gives the scale."""

    by_gap: dict[int, GapErrors]
    t_err_pct: Mean
    r_err_deg_per_100m: Mean
    stretch_t_err_pct: Mean
    stretch_r_err_deg_per_100m: Mean
    ate: Summary
    """With the first poses joined."""

    @property
    def translation_m(self) -> Summary:
        return self.by_gap[1].translation_m


@dataclass(frozen=True)
class Drive:
    """One unbroken stretch."""

    T_true: np.ndarray
    T_estimated: np.ndarray
    """`T_world_camera`, NaN where there is none."""
    pairs: dict[tuple[int, int], np.ndarray] | None = None
    """`T_first_second` as it was estimated for each pair. By default it follows from the path."""

    def joined(self) -> np.ndarray:
        """The estimate, moved so that its first pose is the true one."""
        first = is_posed(self.T_estimated).argmax()
        return self.T_true[first] @ invert(self.T_estimated[first]) @ self.T_estimated

    def at_gap(self, gap: int) -> tuple[np.ndarray, np.ndarray]:
        """The true and the estimated poses of the pairs so far apart."""
        true, estimated = (invert(T[:-gap]) @ T[gap:] for T in (self.T_true, self.T_estimated))
        if self.pairs is not None:
            missing = np.full((4, 4), np.nan)
            estimated = np.reshape([self.pairs.get((k, k + gap), missing) for k in range(len(true))], true.shape)
        return true[is_posed(estimated)], estimated[is_posed(estimated)]


def driving_metrics(drives: Sequence[Drive]) -> DrivingMetrics:
    whole = [drift(drive.T_true, drive.T_estimated) for drive in drives]
    short = [stretch_metrics(drive.T_true, drive.T_estimated, "none").drift for drive in drives]
    distances = np.concatenate([np.linalg.norm((one.joined() - one.T_true)[:, :3, 3], axis=1) for one in drives])
    return DrivingMetrics(
        by_gap={gap: _gap_errors(drives, gap) for gap in range(1, MAX_GAP + 1)},
        t_err_pct=Mean.of([one.t_err_pct for one in whole]),
        r_err_deg_per_100m=Mean.of([one.r_err_deg_per_100m for one in whole]),
        stretch_t_err_pct=Mean.of([one.t_err_pct for one in short]),
        stretch_r_err_deg_per_100m=Mean.of([one.r_err_deg_per_100m for one in short]),
        ate=summarise(distances[np.isfinite(distances)]),
    )


def _gap_errors(drives: Sequence[Drive], gap: int) -> GapErrors:
    true, estimated = map(np.concatenate, zip(*(drive.at_gap(gap) for drive in drives), strict=True))
    distances = np.linalg.norm((true - estimated)[:, :3, 3], axis=1)
    return GapErrors(summarise(rotation_errors_deg(true, estimated)), summarise(distances))
