"""The report's tables: which figures each shows, and what they mean in plain words."""

from dataclasses import dataclass, replace

from panopose.evaluation.metrics import counts, metric_values
from panopose.evaluation.results import SetResult


@dataclass(frozen=True)
class Column:
    figure: str
    title: str
    detail: str
    higher_is_better: bool = False


@dataclass(frozen=True)
class Row:
    test_set: str
    system: str
    cells: list[tuple[float | None, bool]]
    """A value, and whether it is the best on its test set."""
    counts: list[int]


@dataclass(frozen=True)
class Table:
    title: str
    explanation: str
    columns: tuple[Column, ...]
    counts: dict[str, str]
    """The title of each count."""
    rows: tuple[Row, ...] = ()


def _median_and_mean(figure: str, title: str, unit: str) -> tuple[Column, ...]:
    return tuple(Column(figure.format(kind), title, f"{kind}{unit}") for kind in ("median", "mean"))


TABLES = (
    Table(
        "Driving, in metres",
        "For the method ground, nothing is aligned: the camera's height alone gives the scale. The other methods know "
        "no metres, so their networks' lengths get one scale for each test set, from the truth. "
        "Pre-trained is the network after the first "
        "stage, and trained after the second (the paper's HEM train). Hem-test and hem-train-test refine those two "
        "with the road's homography. Fitted is the tracker, which needs no model. A step is one frame long. "
        "KITTI's drift is over segments of 100 to 800 m of the synchronised path, and within stretches of 200 frames.",
        (
            *_median_and_mean("translation_{}_m", "Step", ", m"),
            Column("t_err_pct", "KITTI drift", "t_err, %"),
            Column("r_err_deg_per_100m", "KITTI drift", "r_err, °/100 m"),
            Column("stretch_t_err_pct", "In 200 frames", "t_err"),
            Column("stretch_r_err_deg_per_100m", "In 200 frames", "r_err"),
            Column("ate_unaligned_m", "ATE", "RMSE, m"),
        ),
        {"segments": "segments", "stretch_segments": "in 200"},
    ),
    Table(
        "Motion between consecutive frames",
        "How far the estimated turn (RRE), direction of travel (RTAE) and step length (RSE, where 0.05 is 5%) are "
        "from the truth. Step lengths share one fitted scale per sequence. Still pairs count for rotation only. "
        "Trained and untrained are the network alone, and fitted is the tracker. For panoramas, five-point "
        "is SIFT with the five-point method, which gives no step lengths.",
        (
            *_median_and_mean("rre_{}_deg", "Rotation, RRE", ", °"),
            *_median_and_mean("rtae_{}_deg", "Direction, RTAE", ", °"),
            *_median_and_mean("rse_{}", "Scale, RSE", ""),
        ),
        {"pairs": "pairs", "pairs_without_translation": "still", "failed_pairs": "failed"},
    ),
    Table(
        "Depth",
        "Distance along each pixel's ray, after scaling each frame so that its median is the true one. MRE is the "
        "mean relative error. δ is the share of pixels within a factor of the truth, so there higher is better. "
        "The network sees a frame and the next one, except in the last column.",
        (
            Column("depth_mre", "Error", "MRE"),
            Column("depth_rmse", "Error", "RMSE, m"),
            Column("depth_rmse_log", "Error", "RMSE log"),
            Column("depth_delta1", "Accuracy", "δ < 1.25", higher_is_better=True),
            Column("depth_delta2", "Accuracy", "δ < 1.25²", higher_is_better=True),
            Column("depth_delta3", "Accuracy", "δ < 1.25³", higher_is_better=True),
            Column("single_image_depth_mre", "From one image", "MRE"),
        ),
        {"depth_frames": "frames", "depth_failed_frames": "failed"},
    ),
    Table(
        "Trajectory",
        "The steps joined end to end, or the fitted path, turned, moved and scaled onto the truth. ATE is in "
        "the unit of the true poses. A short, nearly straight path hardly fixes the roll, which adds to ARE.",
        (*_median_and_mean("are_{}_deg", "Orientation, ARE", ", °"), *_median_and_mean("ate_{}", "Position, ATE", "")),
        {"trajectory_frames": "frames", "trajectory_failed_frames": "failed"},
    ),
    Table(
        "Checks that need no truth",
        "Photometric error compares a frame with the next one warped onto it, and should be well below that with no "
        "warp. The loops, from a frame to the next and back or round three frames, should end where they began; "
        "shown are their median turn, and shift as a share of one leg. Predicting no motion would close every loop.",
        (
            Column("photometric_mean", "Photometric", "warped"),
            Column("photometric_no_warp_mean", "Photometric", "no warp"),
            Column("forward_backward_rotation_median_deg", "There and back", "turn, °"),
            Column("forward_backward_translation_median", "There and back", "shift"),
            Column("three_frame_rotation_median_deg", "Three frames", "turn, °"),
            Column("three_frame_translation_median", "Three frames", "shift"),
        ),
        {
            "pairs": "pairs",
            "failed_pairs": "failed",
            "forward_backward_loops": "loops of 2",
            "three_frame_loops": "of 3",
        },
    ),
)


def filled_tables(test_sets: list[SetResult]) -> list[Table]:
    """The tables for which anything was measured."""
    tables = [replace(table, rows=tuple(row for one in test_sets for row in _rows(table, one))) for table in TABLES]
    return [table for table in tables if table.rows]


def _rows(table: Table, test_set: SetResult) -> list[Row]:
    values = {
        name: [metric_values(result)[c.figure] for c in table.columns] for name, result in test_set.systems.items()
    }
    best = [_best([row[k] for row in values.values()], column) for k, column in enumerate(table.columns)]
    rows = []
    for system, result in test_set.systems.items():
        cells = [(value, value is not None and value == top) for value, top in zip(values[system], best, strict=True)]
        tally = counts(result)
        if any(value is not None for value, _ in cells) or any(tally[n] for n in table.counts if "failed" in n):
            rows.append(Row(test_set.name, system, cells, [tally[name] for name in table.counts]))
    return rows


def _best(values: list[float | None], column: Column) -> float | None:
    """None where no system stands out."""
    known = {value for value in values if value is not None}
    return (max if column.higher_is_better else min)(known) if len(known) > 1 else None
