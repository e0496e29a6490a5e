"""The one table of metrics. Metrics files, the verdict and the report all take their names from it."""

from dataclasses import dataclass
from typing import Any

from panopose.evaluation.results import SystemResult


@dataclass(frozen=True)
class Metric:
    field: str
    """Where it lies in a `SystemResult`."""
    unit: str
    alignment: str
    count: str
    """The entry of `COUNTS` that says how many values it sums up."""


TRUTH_UNIT = "unit of the truth"
_PER_SET, _PER_STRETCH, _PER_FRAME = "one scale per test set", "sim3 per stretch", "median per frame"


def _mean_and_median(name: str, field: str, unit: str, alignment: str, count: str) -> dict[str, Metric]:
    return {name.format(kind): Metric(f"{field}.{kind}", unit, alignment, count) for kind in ("mean", "median")}


def _wide(name: str) -> dict[str, Metric]:
    return {
        f"{name}_rre_median_deg": Metric(f"{name}.rre_deg.median", "degrees", "none", f"{name}_pairs"),
        f"{name}_rtae_median_deg": Metric(f"{name}.rtae_deg.median", "degrees", "none", f"{name}_pairs"),
        f"{name}_right": Metric(f"{name}.right", "share", "none", f"{name}_pairs"),
    }


def _loop(name: str) -> dict[str, Metric]:
    return {
        f"{name}_rotation_median_deg": Metric(f"checks.{name}.rotation_deg.median", "degrees", "none", f"{name}_loops"),
        f"{name}_translation_median": Metric(f"checks.{name}.translation.median", "ratio", "none", f"{name}_loops"),
    }


def _kitti(name: str, field: str, alignment: str) -> dict[str, Metric]:
    units = {"abs_rel": "ratio", "sq_rel": "metres", "rmse": "metres", "rmse_log": "natural log"}
    units |= {f"delta{k}": "share" for k in (1, 2, 3)}
    return {f"{name}_{one}": Metric(f"{field}.{one}", unit, alignment, "kitti_frames") for one, unit in units.items()}


METRICS: dict[str, Metric] = {
    **_mean_and_median("rre_{}_deg", "pose.rre_deg", "degrees", "none", "rre_pairs"),
    **_mean_and_median("rtae_{}_deg", "pose.rtae_deg", "degrees", "none", "translation_pairs"),
    **_mean_and_median("rse_{}", "pose.rse", "ratio", _PER_SET, "translation_pairs"),
    "rse_scale": Metric("pose.scale", f"{TRUTH_UNIT} per estimated unit", _PER_SET, "translation_pairs"),
    **_mean_and_median("are_{}_deg", "trajectory.are_deg", "degrees", _PER_STRETCH, "trajectory_frames"),
    **_mean_and_median("ate_{}", "trajectory.ate", TRUTH_UNIT, _PER_STRETCH, "trajectory_frames"),
    **_mean_and_median("translation_{}_m", "driving.translation_m", "metres", "none", "rre_pairs"),
    "t_err_pct": Metric("driving.t_err_pct.mean", "%", "none", "segments"),
    "r_err_deg_per_100m": Metric("driving.r_err_deg_per_100m.mean", "degrees per 100 m", "none", "segments"),
    "stretch_t_err_pct": Metric("driving.stretch_t_err_pct.mean", "%", "none", "stretch_segments"),
    "stretch_r_err_deg_per_100m": Metric(
        "driving.stretch_r_err_deg_per_100m.mean", "degrees per 100 m", "none", "stretch_segments"
    ),
    "ate_unaligned_m": Metric("driving.ate.rms", "metres", "first poses joined", "trajectory_frames"),
    "depth_mre": Metric("depth.mean.mre", "ratio", _PER_FRAME, "depth_frames"),
    "depth_rmse": Metric("depth.mean.rmse", "metres", _PER_FRAME, "depth_frames"),
    "depth_rmse_log": Metric("depth.mean.rmse_log", "natural log", _PER_FRAME, "depth_frames"),
    **{f"depth_delta{k}": Metric(f"depth.mean.delta{k}", "share", _PER_FRAME, "depth_frames") for k in (1, 2, 3)},
    "single_image_depth_mre": Metric("single_image_depth.mean.mre", "ratio", _PER_FRAME, "depth_frames"),
    "photometric_mean": Metric("checks.photometric.mean", "0 to 1", "none", "photometric_pairs"),
    "photometric_no_warp_mean": Metric("checks.photometric_no_warp.mean", "0 to 1", "none", "photometric_pairs"),
    **_loop("forward_backward"),
    **_loop("three_frame"),
    **_wide("wide"),
    "depth_cover": Metric("cover.mean", "share", "none", "cover_frames"),
    "covered_depth_mre": Metric("covered_depth.mean.mre", "ratio", _PER_FRAME, "covered_depth_frames"),
    "completed_depth_mre": Metric("completed_depth.mean.mre", "ratio", _PER_FRAME, "completed_depth_frames"),
    "vs_stereo_single_image_mre": Metric("vs_stereo_single_image.mean.mre", "ratio", _PER_FRAME, "vs_stereo_frames"),
    "vs_stereo_mre": Metric("vs_stereo.mean.mre", "ratio", _PER_FRAME, "vs_stereo_frames"),
    "vs_tracker_rre_median_deg": Metric("vs_tracker.rre_deg.median", "degrees", "none", "vs_tracker_pairs"),
    "vs_tracker_rtae_median_deg": Metric("vs_tracker.rtae_deg.median", "degrees", "none", "vs_tracker_pairs"),
    "vs_tracker_rse_median": Metric("vs_tracker.rse.median", "ratio", "one scale per stretch", "vs_tracker_pairs"),
    **_wide("vs_tracker_wide"),
    **_kitti("kitti", "kitti.scaled", _PER_FRAME),
    **_kitti("kitti_unscaled", "kitti.unscaled", "none"),
    "kitti_cover": Metric("kitti_cover.mean", "share", "none", "kitti_cover_frames"),
    "kitti_covered_abs_rel": Metric("kitti_covered.scaled.abs_rel", "ratio", _PER_FRAME, "kitti_covered_frames"),
    "kitti_covered_unscaled_abs_rel": Metric("kitti_covered.unscaled.abs_rel", "ratio", "none", "kitti_covered_frames"),
    "vs_tracker_translation_median_m": Metric("vs_tracker_translation.median", "metres", "none", "vs_tracker_pairs"),
}

COUNTS: dict[str, tuple[str, ...]] = {
    "pairs": ("pose.pairs", "checks.pairs", "vs_tracker.pairs"),
    "failed_pairs": ("checks.failed", "pose.failed", "vs_tracker.failed"),
    "rre_pairs": ("pose.rre_deg.count",),
    "translation_pairs": ("pose.rtae_deg.count",),
    "pairs_without_translation": ("pose.without_translation",),
    "trajectory_frames": ("trajectory.ate.count",),
    "trajectory_failed_frames": ("trajectory.failed",),
    "segments": ("driving.t_err_pct.count",),
    "stretch_segments": ("driving.stretch_t_err_pct.count",),
    "depth_frames": ("depth.frames",),
    "depth_failed_frames": ("depth.failed",),
    "photometric_pairs": ("checks.photometric.count",),
    "forward_backward_loops": ("checks.forward_backward.rotation_deg.count",),
    "three_frame_loops": ("checks.three_frame.rotation_deg.count",),
    "wide_pairs": ("wide.pairs",),
    "wide_failed_pairs": ("wide.failed", "vs_tracker_wide.failed"),
    "cover_frames": ("cover.count",),
    "covered_depth_frames": ("covered_depth.frames",),
    "completed_depth_frames": ("completed_depth.frames",),
    "vs_stereo_frames": ("vs_stereo.frames",),
    "vs_tracker_pairs": ("vs_tracker.rre_deg.count",),
    "vs_tracker_wide_pairs": ("vs_tracker_wide.pairs",),
    "kitti_frames": ("kitti.frames",),
    "kitti_failed_frames": ("kitti.failed",),
    "kitti_benchmark_frames": ("benchmark_frames",),
    "kitti_cover_frames": ("kitti_cover.count",),
    "kitti_covered_frames": ("kitti_covered.frames",),
}
"""Each is read from the first of its fields that a result has."""


def metric_values(result: SystemResult) -> dict[str, float | None]:
    """Every metric by name, None where it was not measured."""
    return {name: _read(result, metric.field) for name, metric in METRICS.items()}


def counts(result: SystemResult) -> dict[str, int]:
    found = {name: [_read(result, field) for field in fields] for name, fields in COUNTS.items()}
    return {name: next((value for value in values if value is not None), 0) for name, values in found.items()}


def _read(record: Any, field: str) -> Any:
    for name in field.split("."):
        record = None if record is None else getattr(record, name)
    return record
