"""`panopose score`: compare a trajectory with the truth."""

import json
from typing import Any, cast, get_args

from panopose.errors import PanoPoseError
from panopose.metrics.alignment import Alignment
from panopose.metrics.trajectory import trajectory_metrics
from panopose_storage.trajectory import match, read_trajectory

_LINES = (
    ("ATE", "{ate_m} m RMSE, {ate_mean_m} m mean, {ate_median_m} m median"),
    ("", "{ate_pct} % of a path of {path_m} m"),
    ("ARE", "{are_mean_deg}° mean, {are_median_deg}° median"),
    ("RRE", "{rre_mean_deg}° mean, {rre_median_deg}° median, over {pairs} pairs"),
    ("RTAE", "{rtae_mean_deg}° mean, {rtae_median_deg}° median, without {pairs_without_translation} pairs that stand"),
    ("RSE", "{rse_mean} mean, {rse_median} median, at a scale of {rse_scale}"),
    ("RPE", "{rpe_m} m and {rpe_deg}° mean"),
    ("KITTI", "t_err {t_err_pct} %, r_err {r_err_deg_per_100m} °/100 m, over {segments} segments of 100 to 800 m"),
    ("Stretches", "ATE {stretch_ate_m} m, the mean over {stretches} stretches of 200 frames"),
    ("", "t_err {stretch_t_err_pct} %, r_err {stretch_r_err_deg_per_100m} °/100 m, over {stretch_segments} segments"),
)
_TOO_LITTLE = {
    "RTAE": "the true camera stays in place",
    "RSE": "the true or the estimated camera stays in place",
    "KITTI": "no segment of 100 m has both ends posed",
    "Stretches": "no stretch of 200 frames has half of them posed",
}


def score(truth: str, estimate: str, align: str, as_json: bool) -> None:
    if align not in get_args(Alignment):
        raise PanoPoseError(f"--align {align}: there is no such alignment. Choose {', '.join(get_args(Alignment))}.")
    matched = match(read_trajectory(truth), read_trajectory(estimate))
    metrics = trajectory_metrics(matched.T_true, matched.T_estimated, cast(Alignment, align))
    metrics |= {"matched_by": matched.by, "unmatched_estimates": matched.unmatched}
    metrics["true_rows_without_pose"] = matched.true_rows_without_pose
    metrics["estimated_rows_without_pose"] = matched.estimated_rows_without_pose
    print(json.dumps(metrics, indent=2, allow_nan=False) if as_json else _text(metrics))


def _text(metrics: dict[str, Any]) -> str:
    shown = {key: f"{value:#.5g}" if isinstance(value, float) else value for key, value in metrics.items()}
    measured = {key: value for key, value in shown.items() if value is not None}
    lines = []
    for title, template in _LINES:
        try:
            lines.append(f"{title:10}{template.format_map(measured)}")
        except KeyError:
            lines += [f"{title:10}none: {_TOO_LITTLE[title]}"] if title else []
    return "\n".join([*lines, _verdict(metrics)])


def _verdict(metrics: dict[str, Any]) -> str:
    verdict = "Scored {posed_frames} of {frames} true poses, matched by {matched_by}, with alignment {alignment}."
    if metrics["missing_frames"]:
        verdict += " The estimate lacks {missing_frames}."
    if metrics["unmatched_estimates"]:
        verdict += " The truth lacks {unmatched_estimates} of the estimate's."
    if metrics["true_rows_without_pose"] or metrics["estimated_rows_without_pose"]:
        verdict += " Rows without a pose: {true_rows_without_pose} true, {estimated_rows_without_pose} estimated."
    return verdict.format_map(metrics)
