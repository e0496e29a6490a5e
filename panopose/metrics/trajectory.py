"""Every metric of one trajectory, as a flat record. `docs/metrics.md` defines each."""

from typing import Any

import numpy as np

from panopose.geometry.pose import invert
from panopose.metrics.alignment import Alignment, align, is_posed
from panopose.metrics.driving import drift, step_errors, stretch_metrics, travelled
from panopose.metrics.poses import absolute_pose_metrics, relative_pose_metrics


def trajectory_metrics(T_true: np.ndarray, T_estimated: np.ndarray, alignment: Alignment) -> dict[str, Any]:
    """Of `T_world_camera` (n, 4, 4), where an estimate that is not finite is missing. None is not measurable."""
    posed = is_posed(T_estimated)
    T_aligned = align(T_true, T_estimated, alignment)
    return {
        "alignment": alignment,
        "frames": len(posed),
        "posed_frames": int(posed.sum()),
        "missing_frames": int((~posed).sum()),
        **_absolute(T_true[posed], T_aligned[posed], _path_length(T_true, posed)),
        **_relative(T_true[posed], T_estimated[posed]),
        **_kitti(T_true, T_aligned),
        **_stretches(T_true, T_estimated, alignment),
    }


def _path_length(T_true: np.ndarray, posed: np.ndarray) -> float:
    """From the first posed frame to the last, so that an estimate gains nothing from what it left out at the ends."""
    way = travelled(T_true)[posed]
    return float(way[-1] - way[0]) if len(way) else 0.0


def _absolute(T_true: np.ndarray, T_aligned: np.ndarray, path: float) -> dict[str, Any]:
    metrics = absolute_pose_metrics([(T_true, T_aligned)], "none")
    ate, are = metrics.ate, metrics.are_deg
    return {
        "path_m": path,
        "ate_m": ate.rms,
        "ate_mean_m": ate.mean,
        "ate_median_m": ate.median,
        "ate_pct": 100 * ate.rms / path if path and ate.rms is not None else None,
        "are_mean_deg": are.mean,
        "are_median_deg": are.median,
    }


def _relative(T_true: np.ndarray, T_estimated: np.ndarray) -> dict[str, Any]:
    metrics = relative_pose_metrics(*(invert(T[:-1]) @ T[1:] for T in (T_true, T_estimated)))
    return {
        "pairs": metrics.pairs,
        "pairs_without_translation": metrics.without_translation,
        "rre_mean_deg": metrics.rre_deg.mean,
        "rre_median_deg": metrics.rre_deg.median,
        "rtae_mean_deg": metrics.rtae_deg.mean,
        "rtae_median_deg": metrics.rtae_deg.median,
        "rse_mean": metrics.rse.mean,
        "rse_median": metrics.rse.median,
        "rse_scale": metrics.scale,
    }


def _kitti(T_true: np.ndarray, T_aligned: np.ndarray) -> dict[str, Any]:
    (distances, angles), segments = step_errors(T_true, T_aligned), drift(T_true, T_aligned)
    return {
        "rpe_m": distances.mean,
        "rpe_deg": angles.mean,
        "segments": segments.t_err_pct.count,
        "t_err_pct": segments.t_err_pct.mean,
        "r_err_deg_per_100m": segments.r_err_deg_per_100m.mean,
    }


def _stretches(T_true: np.ndarray, T_estimated: np.ndarray, alignment: Alignment) -> dict[str, Any]:
    metrics = stretch_metrics(T_true, T_estimated, alignment)
    return {
        "stretches": metrics.ate.count,
        "stretch_ate_m": metrics.ate.mean,
        "stretch_segments": metrics.drift.t_err_pct.count,
        "stretch_t_err_pct": metrics.drift.t_err_pct.mean,
        "stretch_r_err_deg_per_100m": metrics.drift.r_err_deg_per_100m.mean,
    }
