"""Every metric of one trajectory, as the flat record that `panopose score --json` prints.

`_m` is the truth's unit, taken for metres. `ate_m` is an RMSE, and `ate_pct` that over `path_m`, the true path from the
first posed frame to the last. RRE, RTAE and RSE go from each posed frame to the next, and ignore the alignment; RPE is
of the same steps after it. `stretch_` metrics are ours, for the 200 frames that Muller and Smith (WACV 2023) draw.
"""

from typing import Any

import numpy as np

from panopose.geometry.pose import invert
from panopose.metrics.alignment import Alignment, align, is_posed
from panopose.metrics.driving import drift, step_errors, stretch_metrics, travelled
from panopose.metrics.poses import absolute_pose_metrics, relative_pose_metrics


def trajectory_metrics(T_true: np.ndarray, T_estimated: np.ndarray, alignment: Alignment) -> dict[str, Any]:
    """Of `T_world_camera` (n, 4, 4), where an estimate that is not finite is missing. None is not measurable."""
    posed, T_aligned = is_posed(T_estimated), align(T_true, T_estimated, alignment)
    way = travelled(T_true)[posed]
    path = float(way[-1] - way[0]) if len(way) else 0.0  # an estimate gains nothing from leaving out the ends
    absolute = absolute_pose_metrics([(T_true, T_aligned)], "none")
    relative = relative_pose_metrics(*(invert(T[:-1]) @ T[1:] for T in (T_true[posed], T_estimated[posed])))
    (distances, angles), segments = step_errors(T_true, T_aligned), drift(T_true, T_aligned)
    stretches, ate = stretch_metrics(T_true, T_estimated, alignment), absolute.ate
    return {
        "alignment": alignment,
        "frames": len(posed),
        "posed_frames": int(posed.sum()),
        "missing_frames": int((~posed).sum()),
        "path_m": path,
        "ate_m": ate.rms,
        "ate_mean_m": ate.mean,
        "ate_median_m": ate.median,
        "ate_pct": 100 * ate.rms / path if path and ate.rms is not None else None,
        "are_mean_deg": absolute.are_deg.mean,
        "are_median_deg": absolute.are_deg.median,
        "pairs": relative.pairs,
        "pairs_without_translation": relative.without_translation,
        "rre_mean_deg": relative.rre_deg.mean,
        "rre_median_deg": relative.rre_deg.median,
        "rtae_mean_deg": relative.rtae_deg.mean,
        "rtae_median_deg": relative.rtae_deg.median,
        "rse_mean": relative.rse.mean,
        "rse_median": relative.rse.median,
        "rse_scale": relative.scale,
        "rpe_m": distances.mean,
        "rpe_deg": angles.mean,
        "segments": segments.t_err_pct.count,
        "t_err_pct": segments.t_err_pct.mean,
        "r_err_deg_per_100m": segments.r_err_deg_per_100m.mean,
        "stretches": stretches.ate.count,
        "stretch_ate_m": stretches.ate.mean,
        "stretch_segments": stretches.drift.t_err_pct.count,
        "stretch_t_err_pct": stretches.drift.t_err_pct.mean,
        "stretch_r_err_deg_per_100m": stretches.drift.r_err_deg_per_100m.mean,
    }
