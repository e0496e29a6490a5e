"""What `panopose run` publishes: its metrics, and a report that says in plain words what they mean."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from panopose.config import Config
from panopose.evaluation.results import FITTED, TRAINED, UNTRAINED, Evaluation, SetResult
from panopose_flows.report import pictures
from panopose_flows.report.metrics_files import SCHEMA, flattened, metric_rows, metrics_json, parquet_bytes
from panopose_flows.report.page import REPORT, number, publish, render_page
from panopose_flows.report.tables import Cell, Table, ranks, sign
from panopose_storage.files import Location


@dataclass(frozen=True)
class _Layout:
    title: str
    explanation: str
    metrics: dict[str, tuple[str, str]]
    """The two lines of each one's heading."""
    counts: dict[str, str]


def _median_and_mean(metric: str, title: str, unit: str) -> dict[str, tuple[str, str]]:
    return {metric.format(kind): (title, f"{kind}{unit}") for kind in ("median", "mean")}


def _wide(name: str) -> dict[str, tuple[str, str]]:
    columns = {"rre_median_deg": "median rotation, °", "rtae_median_deg": "median direction, °", "right": "share right"}
    return {f"{name}_{metric}": ("Wide pairs", heading) for metric, heading in columns.items()}


def _kitti(name: str) -> dict[str, tuple[str, str]]:
    errors = {"abs_rel": "AbsRel", "sq_rel": "SqRel, m", "rmse": "RMSE, m", "rmse_log": "RMSE log"}
    shares = {"delta1": "δ < 1.25", "delta2": "δ < 1.25²", "delta3": "δ < 1.25³"}
    groups = {"Error": errors, "Accuracy": shares}
    return {f"{name}_{one}": (group, heading) for group, own in groups.items() for one, heading in own.items()}


_LAYOUTS = (
    _Layout(
        "KITTI depth",
        "As papers score it: z up to 80 m in Garg's crop, as the mean over frames, after scaling each so that its "
        "median is the true one. The truth is the depth benchmark's PNGs for so many frames as the last column says, "
        "and Velodyne scans for the others.",
        _kitti("kitti"),
        {"kitti_frames": "frames", "kitti_failed_frames": "failed", "kitti_benchmark_frames": "from PNGs"},
    ),
    _Layout(
        "KITTI depth in metres",
        "The same with no scaling, for a network that gives metres.",
        _kitti("kitti_unscaled"),
        {"kitti_frames": "frames"},
    ),
    _Layout(
        "KITTI depth beside stereo",
        "Stereo leaves out what it cannot measure, so its error cannot stand in the tables above. Here every system is "
        "scored on the true points that stereo covers. Its metres come from the camera's height.",
        {
            "kitti_cover": ("Stereo's points", "share"),
            "kitti_covered_abs_rel": ("AbsRel", "median scaling"),
            "kitti_covered_unscaled_abs_rel": ("AbsRel", "in metres"),
        },
        {"kitti_covered_frames": "frames"},
    ),
    _Layout(
        "Driving, in metres",
        "For ground and panopose, nothing is aligned: the camera's height alone gives the scale. The other methods "
        "know no metres, so their networks' lengths get one scale for each test set, from the truth. "
        "Pre-trained is the network after the first "
        "stage, and trained after the second (the paper's HEM train). Hem-test and hem-train-test refine those two "
        "with the road's homography. Fitted is the tracker, which needs no model. A step is one frame long. "
        "KITTI's drift is over segments of 100 to 800 m of the synchronised path, and within stretches of 200 frames.",
        {
            **_median_and_mean("translation_{}_m", "Step", ", m"),
            "t_err_pct": ("KITTI drift", "t_err, %"),
            "r_err_deg_per_100m": ("KITTI drift", "r_err, °/100 m"),
            "stretch_t_err_pct": ("In 200 frames", "t_err"),
            "stretch_r_err_deg_per_100m": ("In 200 frames", "r_err"),
            "ate_unaligned_m": ("ATE", "RMSE, m"),
        },
        {"segments": "segments", "stretch_segments": "in 200"},
    ),
    _Layout(
        "Motion between consecutive frames",
        "How far the estimated turn (RRE), direction of travel (RTAE) and step length (RSE, where 0.05 is 5%) are "
        "from the truth. Step lengths share one fitted scale per sequence. Still pairs count for rotation only. "
        "A failed pair is in none of these.",
        {
            **_median_and_mean("rre_{}_deg", "Rotation, RRE", ", °"),
            **_median_and_mean("rtae_{}_deg", "Direction, RTAE", ", °"),
            **_median_and_mean("rse_{}", "Scale, RSE", ""),
        },
        {"pairs": "pairs", "pairs_without_translation": "still", "failed_pairs": "failed"},
    ),
    _Layout(
        "Wide pairs",
        "Frames eight apart, related with none of those between. A pair is right within 2° of rotation and 5° of "
        "direction, so there higher is better. A failed pair is a miss, and wrong by 180°.",
        _wide("wide"),
        {"wide_pairs": "pairs", "wide_failed_pairs": "failed"},
    ),
    _Layout(
        "Depth",
        "Distance along each pixel's ray, after scaling each frame so that its median is the true one. MRE is the "
        "mean relative error. δ is the share of pixels within a factor of the truth, so there higher is better. "
        "The network sees a frame and the next one, except in the last column. One on DINOv2 takes no range from "
        "the next frame, so its two MREs are equal.",
        {
            "depth_mre": ("Error", "MRE"),
            "depth_rmse": ("Error", "RMSE, m"),
            "depth_rmse_log": ("Error", "RMSE log"),
            "depth_delta1": ("Accuracy", "δ < 1.25"),
            "depth_delta2": ("Accuracy", "δ < 1.25²"),
            "depth_delta3": ("Accuracy", "δ < 1.25³"),
            "single_image_depth_mre": ("From one image", "MRE"),
        },
        {"depth_frames": "frames", "depth_failed_frames": "failed"},
    ),
    _Layout(
        "Depth beside stereo",
        "Stereo leaves out what it cannot measure, which is the hardest part, so its error cannot stand in the table "
        "above. Here every system is scored on the pixels that stereo covers. The last figure is over all pixels, once "
        "that network has completed stereo's range; for the trained one, that is the row fitted.",
        {
            "depth_cover": ("Stereo's pixels", "share"),
            "covered_depth_mre": ("Stereo's pixels", "MRE"),
            "completed_depth_mre": ("Completing stereo", "MRE"),
        },
        {"covered_depth_frames": "frames"},
    ),
    _Layout(
        "Agreement with stereo's range",
        "There is no true range, so these are not true errors. They are mean relative differences from stereo, on the "
        "pixels that it matched and other frames confirm. Those are mostly textured ones, so bare walls go unchecked. "
        "A network on DINOv2 takes no range from the next frame.",
        {
            "vs_stereo_single_image_mre": ("Difference, MRE", "from one image"),
            "vs_stereo_mre": ("Difference, MRE", "with the next frame"),
            "depth_cover": ("Stereo's pixels", "share"),
        },
        {"vs_stereo_frames": "frames"},
    ),
    _Layout(
        "Agreement with the tracker's poses",
        "There are no true poses, so these are not true errors. They are median differences from the tracker, where it "
        "is sure. Wide pairs are frames eight apart, and right within 2° of rotation and 5° of direction.",
        {
            "vs_tracker_rre_median_deg": ("Consecutive frames", "rotation, °"),
            "vs_tracker_rtae_median_deg": ("Consecutive frames", "direction, °"),
            "vs_tracker_rse_median": ("Consecutive frames", "scale"),
            "vs_tracker_translation_median_m": ("Consecutive frames", "step, m"),
            **_wide("vs_tracker_wide"),
        },
        {"vs_tracker_pairs": "pairs", "vs_tracker_wide_pairs": "wide"},
    ),
    _Layout(
        "Trajectory",
        "The steps joined end to end, or the fitted path, turned, moved and scaled onto the truth. ATE is in "
        "the unit of the true poses. A short, nearly straight path hardly fixes the roll, which adds to ARE.",
        _median_and_mean("are_{}_deg", "Orientation, ARE", ", °") | _median_and_mean("ate_{}", "Position, ATE", ""),
        {"trajectory_frames": "frames", "trajectory_failed_frames": "failed"},
    ),
    _Layout(
        "Checks that need no truth",
        "Photometric error compares a frame with the next one warped onto it, and should be well below that with no "
        "warp. The loops, from a frame to the next and back or round three frames, should end where they began; "
        "shown are their median turn, and shift as a share of one leg. Predicting no motion would close every loop.",
        {
            "photometric_mean": ("Photometric", "warped"),
            "photometric_no_warp_mean": ("Photometric", "no warp"),
            "forward_backward_rotation_median_deg": ("There and back", "turn, °"),
            "forward_backward_translation_median": ("There and back", "shift"),
            "three_frame_rotation_median_deg": ("Three frames", "turn, °"),
            "three_frame_translation_median": ("Three frames", "shift"),
        },
        {
            "pairs": "pairs",
            "failed_pairs": "failed",
            "forward_backward_loops": "loops of 2",
            "three_frame_loops": "of 3",
        },
    ),
)


def publish_run_report(out: Location, config: Config, evaluation: Evaluation, history: list[dict[str, Any]]) -> None:
    """Write `metrics.json`, `metrics.parquet` and, last, `report.html`."""
    rows = pa.Table.from_pylist(metric_rows(config, evaluation), SCHEMA)
    footage = [(one.sequence, one.split, one.start, one.stop - 1, one.stop - one.start) for one in evaluation.split]
    page = render_page(
        "run.html",
        evaluation.verdict,
        alarm=evaluation.collapsed,
        config=config,
        evaluation=evaluation,
        systems={system for test_set in evaluation.test_sets for system in test_set.systems},
        tables=[(layout, table) for layout in _LAYOUTS if (table := _table(layout, rows.to_pandas()))],
        examples=[example for test_set in evaluation.test_sets if (example := _example(test_set))],
        curves=pictures.loss_curves(history),
        footage=Table.of(footage, ["sequence", "used for", "first frame", "last frame", "frames"], texts=2),
        skipped=Table.of([(clip.name, clip.reason) for clip in evaluation.skipped], ["clip", "reason"], texts=2),
        settings=flattened(config.model_dump(mode="json")),
    )
    files = {"metrics.json": metrics_json(config, evaluation), "metrics.parquet": parquet_bytes(rows), REPORT: page}
    publish(out, files)


def _table(layout: _Layout, rows: pd.DataFrame) -> Table | None:
    """The systems for which something was measured or failed, with the best of each test set in bold."""
    measured = [metric for metric in layout.metrics if rows[metric].notna().any()]
    if measured in ([], ["depth_cover"]):  # which goes with the errors on those pixels
        return None
    test_set = [rows["test_set"], rows["test_fingerprint"]]
    has_several = rows.groupby(test_set).ngroups > 1
    columns = {("", "sequence"): rows["test_set"]} if has_several else {}
    columns["", "system"] = [Cell(system, system) for system in rows["system"]]
    for metric in measured:
        styles = ranks(sign(metric) * rows[metric], test_set).map({1: "best"}).fillna("")
        columns[layout.metrics[metric]] = list(map(Cell, map(number, rows[metric]), styles))
    columns |= {("Count", heading): rows[count] for count, heading in layout.counts.items()}
    has_failed = rows[list(layout.counts)].filter(like="failed").any(axis=1)
    is_shown = rows[list(layout.metrics)].notna().any(axis=1) | has_failed
    return Table(pd.DataFrame(columns)[is_shown], keys=int(has_several))


def _example(test_set: SetResult) -> dict[str, Any] | None:
    trained, untrained = test_set.systems[TRAINED], test_set.systems[UNTRAINED]
    if trained.picture is None:
        return None
    if test_set.road_pictures:
        return _drive_example(test_set)
    paths = {TRAINED: trained.path}
    if test_set.true_path is not None:  # without truth, the networks' paths have no scale in common
        paths = {"truth": test_set.true_path, UNTRAINED: untrained.path, **paths}
    return {
        "test_set": test_set.name,
        "range": pictures.range_panels(test_set.range_pictures),
        "warp": pictures.warp_panels(trained.picture),
        "view": pictures.top_view({name: path for name, path in paths.items() if path is not None}),
        "aligned": test_set.true_path is not None,
    }


def _drive_example(test_set: SetResult) -> dict[str, Any]:
    drawn = [name for name in (TRAINED, "hem-train-test", FITTED) if name in test_set.systems]
    paths = {"truth": test_set.true_path} | {name: test_set.systems[name].path for name in drawn}
    errors = {
        name: one.driving for name, one in test_set.systems.items() if one.driving and name in pictures.SYSTEM_COLOURS
    }
    return {
        "test_set": test_set.name,
        "range": None,
        "road": [(picture, pictures.road_panels(picture)) for picture in test_set.road_pictures],
        "gaps": pictures.gap_curves(errors) if errors else None,
        "view": pictures.top_view({name: path for name, path in paths.items() if path is not None}),
    }
