"""Which tables each kind of study has, and which metrics each table shows."""

from dataclasses import dataclass

CROSS_DATASET = "cross-dataset"
IN_METRES = {"translation_mean_m", "translation_median_m", "t_err_pct", "stretch_t_err_pct", "ate_unaligned_m"}
"""Metrics of drives, which depend on a scale that nothing has aligned."""
PLOTTED = {
    *("rre_median_deg", "rtae_median_deg", "rse_median", "are_median_deg", "ate_median"),
    *("depth_mre", "depth_rmse", "depth_delta1"),
    *("translation_median_m", "t_err_pct", "r_err_deg_per_100m", "ate_unaligned_m"),
    *("wide_rre_median_deg", "wide_rtae_median_deg", "wide_right", "covered_depth_mre", "completed_depth_mre"),
    *("vs_stereo_single_image_mre", "vs_tracker_rre_median_deg", "vs_tracker_rtae_median_deg", "vs_tracker_rse_median"),
    *("kitti_abs_rel", "kitti_delta1", "kitti_unscaled_abs_rel"),
    *("photometric_mean", "forward_backward_rotation_median_deg", "forward_backward_translation_median"),
}


@dataclass(frozen=True, eq=False)
class Layout:
    title: str
    explanation: str
    headings: dict[str, str]
    """By metric."""
    subject: str = "Method"


def _mean_and_median(metric: str, title: str) -> dict[str, str]:
    return {metric.format("mean"): f"Mean {title}", metric.format("median"): f"Med {title}"}


_ANGLES = _mean_and_median("rre_{}_deg", "RRE") | _mean_and_median("rtae_{}_deg", "RTAE")
_POSE = _ANGLES | _mean_and_median("rse_{}", "RSE")
_POSE_UNITS = "RRE (rotation) and RTAE (direction of travel) are in degrees, and RSE (step length) is a ratio."
_MRE, _ONE_IMAGE = {"depth_mre": "MRE"}, {"single_image_depth_mre": "One-image MRE"}
_DELTAS = {"depth_delta1": "δ < 1.25", "depth_delta2": "δ < 1.25²", "depth_delta3": "δ < 1.25³"}
_ONE_IMAGE_NOTE = "One-image MRE is that of the depth-net alone, as in the paper."
_BOTH = f"MRE is the mean relative error of depth. {_POSE_UNITS} {_ONE_IMAGE_NOTE}"

POSE = Layout("Relative pose", _POSE_UNITS, _POSE)
GENERALISATION = Layout("Generalisation across data sets", _POSE_UNITS, _POSE)
DEPTH = Layout(
    "Depth",
    f"After each frame is scaled to the true median. RMSE is in metres. {_ONE_IMAGE_NOTE}",
    _MRE | {"depth_rmse": "RMSE", "depth_rmse_log": "RMSE log"} | _DELTAS | _ONE_IMAGE,
)
WIDE = Layout(
    "Wide pairs",
    "Frames eight apart, in degrees. Right is the share within 2° of rotation and 5° of direction. "
    "A failed pair is a miss.",
    {"wide_rre_median_deg": "Med RRE", "wide_rtae_median_deg": "Med RTAE", "wide_right": "Right"},
)
BESIDE_STEREO = Layout(
    "Depth beside stereo",
    "Stereo covers a share of the pixels. Covered MRE is every system's on those alone. Completed MRE is on all "
    "pixels, once that network has completed stereo's range.",
    {"depth_cover": "Cover", "covered_depth_mre": "Covered MRE", "completed_depth_mre": "Completed MRE"},
)
AGREEMENT = Layout(
    "Agreement with stereo and the tracker",
    "Truth is missing, so these are not true errors. MRE is against stereo's sure pixels. RRE, RTAE, RSE and the "
    "share of wide pairs that are right are against the tracker's sure poses.",
    {
        "vs_stereo_single_image_mre": "One-image MRE vs stereo",
        "vs_stereo_mre": "MRE vs stereo",
        "depth_cover": "Cover",
        "vs_tracker_rre_median_deg": "Med RRE vs tracker",
        "vs_tracker_rtae_median_deg": "Med RTAE vs tracker",
        "vs_tracker_rse_median": "Med RSE vs tracker",
        "vs_tracker_translation_median_m": "Med step vs tracker, m",
        "vs_tracker_wide_right": "Wide pairs vs tracker",
    },
)
BACKBONES = Layout("Depth-nets", _BOTH, _MRE | _POSE | _ONE_IMAGE, "Backbone")
COMPONENTS = Layout("Components", _BOTH, _MRE | _POSE | _ONE_IMAGE, "Variant")
PAIRS = Layout(
    "Errors of each pair",
    "Between consecutive frames. RRE and RTAE are in degrees, and the step's error is in metres.",
    _ANGLES | _mean_and_median("translation_{}_m", "step"),
)
DRIFT = Layout(
    "Drift",
    "KITTI's t_err in % and r_err in degrees per 100 m, over whole drives and within stretches of 200 frames. "
    "ATE is an RMSE in metres, with only the first poses joined.",
    {
        "t_err_pct": "t_err",
        "r_err_deg_per_100m": "r_err",
        "stretch_t_err_pct": "t_err in 200",
        "stretch_r_err_deg_per_100m": "r_err in 200",
        "ate_unaligned_m": "ATE",
    },
)
_KITTI = {"abs_rel": "AbsRel", "sq_rel": "SqRel", "rmse": "RMSE", "rmse_log": "RMSE log"} | {
    name.removeprefix("depth_"): heading for name, heading in _DELTAS.items()
}
_KITTI_NOTE = "z up to 80 m in Garg's crop, as the mean over frames"
KITTI_DEPTH = [
    Layout(
        "KITTI depth",
        f"{_KITTI_NOTE}, after each is scaled to the true median.",
        {f"kitti_{name}": heading for name, heading in _KITTI.items()},
    ),
    Layout(
        "KITTI depth in metres",
        f"{_KITTI_NOTE}, with no scaling.",
        {f"kitti_unscaled_{name}": heading for name, heading in _KITTI.items()},
    ),
    Layout(
        "KITTI depth beside stereo",
        "Stereo covers a share of the true points. AbsRel is every system's on those alone.",
        {"kitti_cover": "Cover", "kitti_covered_abs_rel": "AbsRel", "kitti_covered_unscaled_abs_rel": "In metres"},
    ),
]
TRAJECTORY = Layout(
    "Trajectory",
    "After the path is turned, moved and scaled onto the truth. ARE is in degrees, and ATE in the truth's unit.",
    _mean_and_median("are_{}_deg", "ARE") | _mean_and_median("ate_{}", "ATE"),
)
CHECKS = Layout(
    "Checks that need no truth",
    "These test sets have no true poses or depth. A loop's turn is in degrees, and its shift is a share of one leg. "
    "Predicting no motion would close every loop, so read them beside the photometric error.",
    {
        "photometric_mean": "Photometric",
        "forward_backward_rotation_median_deg": "Two-frame turn",
        "forward_backward_translation_median": "Two-frame shift",
        "three_frame_rotation_median_deg": "Three-frame turn",
        "three_frame_translation_median": "Three-frame shift",
    },
)

LAYOUTS = {
    "methods": [POSE, DEPTH, WIDE],
    CROSS_DATASET: [GENERALISATION],
    "depth-backbones": [BACKBONES],
    "components": [COMPONENTS],
    "ground": [PAIRS, DRIFT],
}


def layouts_for(name: str | None, measured: set[str]) -> list[Layout]:
    """Only tables for which something was measured. Without truth that leaves agreement and the checks."""
    plain = [PAIRS, DRIFT] if measured & IN_METRES else [POSE, DEPTH, BESIDE_STEREO, WIDE, TRAJECTORY]
    wanted = [*(LAYOUTS.get(name or "") or plain), *KITTI_DEPTH]
    measured = measured - {"depth_cover"}  # it goes with other metrics

    def filled(*layouts: Layout) -> list[Layout]:
        return [layout for layout in layouts if measured & layout.headings.keys()]

    return (filled(*wanted, AGREEMENT) if filled(*wanted) else filled(AGREEMENT, CHECKS)) or wanted[:1]
