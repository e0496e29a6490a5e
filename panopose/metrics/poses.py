"""Errors of relative poses and of trajectories: equations 1 to 5 of PanoPose's supplement."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from panopose.geometry.pose import angle_between, rotation_angle
from panopose.metrics.alignment import Alignment, align, is_posed

STILL_SHARE = 1e-3
"""A true step below this share of the mean step is no translation. A share, since truth may have any unit."""
ROUNDING = 1e-9
RIGHT_ROTATION_DEG, RIGHT_DIRECTION_DEG = 2, 5


@dataclass(frozen=True)
class Summary:
    """Of no values, every statistic is None."""

    count: int
    mean: float | None = None
    median: float | None = None
    rms: float | None = None


def summarise(errors: ArrayLike) -> Summary:
    values = np.asarray(errors, dtype=np.float64)
    assert np.isfinite(values).all(), "failures are counted by the caller, never averaged"
    if not values.size:
        return Summary(0)
    return Summary(values.size, float(values.mean()), float(np.median(values)), float(np.sqrt(np.mean(values**2))))


@dataclass(frozen=True)
class RelativePoseMetrics:
    """Of true steps (R, t) and their estimates."""

    rre_deg: Summary
    """The angle of R̂ Rᵀ."""
    rtae_deg: Summary
    """The angle between t̂ and t."""
    rse: Summary
    """|s‖t̂‖ − ‖t‖| / ‖t‖. The supplement prints the signed error."""
    scale: float | None
    """The s that minimises Σ (s‖t̂‖ − ‖t‖)²."""
    pairs: int
    failed: int
    """Pairs whose estimate is not finite. They are in no metric."""
    without_translation: int
    """Of the other pairs, those whose true camera stays in place. They have an RRE only."""


def relative_pose_metrics(T_true: np.ndarray, T_estimated: np.ndarray) -> RelativePoseMetrics:
    """Score the relative poses (n, 4, 4) of one test set, which share one scale."""
    assert T_true.shape == T_estimated.shape
    solved = is_posed(T_estimated)
    scored = solved & translates(T_true)
    t_true, t_estimated = T_true[scored, :3, 3], T_estimated[scored, :3, 3]
    scale, scale_errors = _scale_errors(np.linalg.norm(t_true, axis=1), np.linalg.norm(t_estimated, axis=1))
    return RelativePoseMetrics(
        rre_deg=summarise(rotation_errors_deg(T_true[solved], T_estimated[solved])),
        rtae_deg=summarise(_direction_errors_deg(t_true, t_estimated)),
        rse=summarise(scale_errors),
        scale=scale,
        pairs=len(T_true),
        failed=int((~solved).sum()),
        without_translation=int((solved & ~scored).sum()),
    )


@dataclass(frozen=True)
class WidePairMetrics:
    """A failed pair is a miss, and wrong by 180°: otherwise a system would gain by giving up on the hard ones."""

    rre_deg: Summary
    rtae_deg: Summary
    """Of the pairs whose true camera moves. The others are right by their rotation alone."""
    right: float
    """The share within `RIGHT_ROTATION_DEG` and `RIGHT_DIRECTION_DEG`."""
    pairs: int
    failed: int


def wide_pair_metrics(T_true: np.ndarray, T_estimated: np.ndarray) -> WidePairMetrics:
    solved, moves = is_posed(T_estimated), translates(T_true)
    rotation, direction = np.full((2, len(T_true)), 180.0)
    rotation[solved] = rotation_errors_deg(T_true[solved], T_estimated[solved])
    direction[solved] = _direction_errors_deg(T_true[solved, :3, 3], T_estimated[solved, :3, 3])
    right = (rotation <= RIGHT_ROTATION_DEG) & ((direction <= RIGHT_DIRECTION_DEG) | ~moves)
    counts = len(T_true), int((~solved).sum())
    return WidePairMetrics(summarise(rotation), summarise(direction[moves]), float(right.mean()), *counts)


def rotation_errors_deg(T_true: np.ndarray, T_estimated: np.ndarray) -> np.ndarray:
    return np.degrees(rotation_angle(T_estimated[:, :3, :3] @ T_true[:, :3, :3].mT))


def translates(T_relative: np.ndarray) -> np.ndarray:
    """Which of the steps (n, 4, 4) move the camera."""
    lengths = np.linalg.norm(T_relative[:, :3, 3], axis=1)
    return lengths > max(ROUNDING, STILL_SHARE * lengths.sum() / max(len(lengths), 1))


def _direction_errors_deg(t_true: np.ndarray, t_estimated: np.ndarray) -> np.ndarray:
    """An estimate of no translation has no direction, and scores what a random one does on average."""
    return np.where(t_estimated.any(axis=1), np.degrees(angle_between(t_true, t_estimated)), 90.0)


def _scale_errors(true: np.ndarray, estimated: np.ndarray) -> tuple[float | None, np.ndarray]:
    energy = estimated @ estimated
    if energy == 0:
        return None, np.ones_like(true)
    scale = float(estimated @ true / energy)
    return scale, np.abs(scale * estimated - true) / true


@dataclass(frozen=True)
class AbsolutePoseMetrics:
    are_deg: Summary
    ate: Summary
    """Distances in the truth's unit. The supplement prints their square."""
    alignment: Alignment
    frames: int
    failed: int
    """Frames whose estimate is not finite. They are in no metric."""


def absolute_pose_metrics(
    trajectories: Sequence[tuple[np.ndarray, np.ndarray]], alignment: Alignment
) -> AbsolutePoseMetrics:
    """Pool the errors of (true, estimated) trajectories, each `T_world_camera` (n, 4, 4) and aligned by itself."""
    T_true = np.concatenate([true for true, _ in trajectories])
    T_aligned = np.concatenate([align(true, estimated, alignment) for true, estimated in trajectories])
    posed = is_posed(T_aligned)
    return AbsolutePoseMetrics(
        are_deg=summarise(rotation_errors_deg(T_true[posed], T_aligned[posed])),
        ate=summarise(np.linalg.norm(T_aligned[posed, :3, 3] - T_true[posed, :3, 3], axis=1)),
        alignment=alignment,
        frames=len(posed),
        failed=int((~posed).sum()),
    )
