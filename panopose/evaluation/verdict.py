"""Say in plain words how a run went. With several test sets, every metric here is the median over them."""

from collections.abc import Iterable, Iterator
from statistics import median

from panopose.evaluation import gains
from panopose.evaluation.gains import MARGIN, MAX_FAILED_SHARE, Scores
from panopose.evaluation.metrics import COUNTS, METRICS, counts, metric_values
from panopose.evaluation.results import FITTED, FIVE_POINT, STEREO, TRAINED, UNTRAINED, SetResult
from panopose.training.collapse import MIN_LOG_RANGE_SPREAD, MIN_MOTION

MIN_IMAGE_CHANGE = 0.03
"""Below this photometric error without a warp, consecutive frames count as the same picture."""

WITH_TRUTH = {
    "rre_median_deg": "median rotation error {:.3g}°",
    "rtae_median_deg": "direction error {:.3g}°",
    "translation_median_m": "position error {:.3g} m",
    "rse_median": "scale error {:.3g}",
    "depth_mre": "mean depth error {:.3g}",
}
WITH_TRUE_Z = {"kitti_abs_rel": "{:.3g} with median scaling", "kitti_unscaled_abs_rel": "{:.3g} in metres"}
WITH_TRACKER = {
    "vs_tracker_rre_median_deg": WITH_TRUTH["rre_median_deg"],
    "vs_tracker_rtae_median_deg": WITH_TRUTH["rtae_median_deg"],
    "vs_tracker_translation_median_m": WITH_TRUTH["translation_median_m"],
    "vs_tracker_rse_median": WITH_TRUTH["rse_median"],
}
"""For a drive without true poses. Its photometric error misleads: over a road's plane, it favours short steps."""
WITHOUT_TRUTH = {"photometric_mean": "photometric error {:.3g}"}
NOT_HELD_OUT = {
    "validation": "These metrics are not held out: there are no test frames, and these frames chose the model.",
    "train": "These metrics are not held out: there are no test frames, and the networks trained on these.",
}


def find_collapse(test_sets: list[SetResult]) -> str | None:
    """How the trained network has stopped predicting anything, or None if it has not."""
    trained = [test_set.systems[TRAINED] for test_set in test_sets]
    checks = [result.checks for result in trained if result.checks]
    failed, pairs = sum(check.failed for check in checks), sum(check.pairs for check in checks)
    if failed > MAX_FAILED_SHARE * pairs:
        return f"the predictions are NaN on {failed} of {pairs} pairs"
    if _below(MIN_LOG_RANGE_SPREAD, (check.log_range_spread.median for check in checks)):
        return "the depth is constant"
    images_change = not _below(MIN_IMAGE_CHANGE, (check.photometric_no_warp.median for check in checks))
    if images_change and _below(MIN_MOTION, (check.parallax.median for check in checks)):
        if _below(MIN_MOTION, (check.turn.median for check in checks)):
            return "no motion is predicted although the images change"
        if any(result.pose and result.pose.rtae_deg.count > result.pose.without_translation for result in trained):
            return "no translation is predicted although the camera moves"
    return None


def write_verdict(
    test_sets: list[SetResult],
    collapse: str | None,
    evaluated_on: str,
    available_frames: int,
    has_solver: bool = False,
    origin: str = UNTRAINED,
) -> str:
    """The first sentence is the judgement.

    `has_solver` says whether untrained networks find poses by geometry. Training started from the system `origin`.
    """
    scores, is_drive = _scores(test_sets), test_sets[0].is_drive
    trained, untrained, where = scores[TRAINED], scores[UNTRAINED], _where(test_sets, scores, evaluated_on)
    has_truth = trained.keys() & WITH_TRUTH.keys()
    texts = WITH_TRUTH if has_truth else WITH_TRACKER if is_drive else WITHOUT_TRUTH
    shown = {name: text for name, text in texts.items() if name in trained}
    where += ", against the tracker's poses in place of truth" * (texts is WITH_TRACKER)
    details = [_metrics_sentence(shown, trained, untrained, where)]
    if is_drive:
        details += _of_true_z(scores)
        shown |= {name: text for name, text in WITH_TRUE_Z.items() if name in trained}
    if collapse:
        first = f"The run collapsed: {collapse}. Do not use this model."
    elif is_drive and (errors := [(trained[name], untrained[name]) for name in shown if name in untrained]):
        first = _judgement(errors)
    elif not is_drive and (comparisons := list(gains.compare(scores, has_solver, origin))):
        first = gains.sentence(comparisons)
        details = [f"That is on {where}.", *_of_geometry(scores, gains.stand_ins(comparisons))]
    else:
        why = "the other networks failed" if has_truth else "there is no truth, and geometry is sure of nothing here"
        first = f"There is nothing to compare training with: {why}."
    sentences = [first, NOT_HELD_OUT.get(evaluated_on, ""), *details, *_caveats(test_sets, trained, available_frames)]
    return " ".join(filter(None, sentences))


def _typical(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


def _below(limit: float, values: Iterable[float | None]) -> bool:
    return (typical := _typical(values)) is not None and typical < limit


def _scores(test_sets: list[SetResult]) -> dict[str, dict[str, float]]:
    """For each system, the median of each metric that it has and the sum of each count."""
    scores = {}
    for system in dict.fromkeys(name for test_set in test_sets for name in test_set.systems):
        results = [one.systems[system] for one in test_sets if system in one.systems]
        rows, tallies = list(map(metric_values, results)), list(map(counts, results))
        typical = {name: value for name in METRICS if (value := _typical(row[name] for row in rows)) is not None}
        scores[system] = typical | {name: sum(tally[name] for tally in tallies) for name in COUNTS}
    return scores


def _judgement(errors: list[tuple[float, float]]) -> str:
    """Of a drive, from the (trained, untrained) values of errors."""
    better = sum(after < (1 - MARGIN) * before for after, before in errors)
    worse = sum(after > (1 + MARGIN) * before for after, before in errors)
    if better <= worse:
        return "The trained network is no better than the untrained one."
    if better < len(errors):
        return f"Training helped in part: the network beats the untrained one on {better} of {len(errors)} metrics."
    return "Training helped: the network beats the untrained one."


def _where(test_sets: list[SetResult], scores: Scores, split: str) -> str:
    pairs = scores[TRAINED]["pairs"]
    where = f"{pairs} {'held-out' if split == 'test' else split} pair{'s' * (pairs != 1)}"
    count = sum(not one.is_listed for one in test_sets)
    return where + (f", as the median of {count} sequences" if count > 1 else "")


def _metrics_sentence(shown: dict[str, str], trained: dict[str, float], untrained: dict[str, float], where: str) -> str:
    return f"On {where}: {', '.join(_figures(shown, trained, untrained))}." if shown else ""


def _figures(shown: dict[str, str], trained: dict[str, float], untrained: dict[str, float]) -> list[str]:
    return [
        text.format(trained[name]) + (f" (untrained {untrained[name]:.3g})" if name in untrained else "")
        for name, text in shown.items()
        if name in trained
    ]


def _of_true_z(scores: dict[str, dict[str, float]]) -> Iterator[str]:
    trained, stereo = scores[TRAINED], scores.get(STEREO, {})
    if figures := _figures(WITH_TRUE_Z, trained, scores[UNTRAINED]):
        frames, maps = trained["kitti_frames"] + trained["kitti_failed_frames"], trained["kitti_benchmark_frames"]
        counted = {"Velodyne scans": frames - maps, "the depth benchmark's PNGs": maps}
        truth = " and ".join(f"{kind} of {n} frame{'s' * (n != 1)}" for kind, n in counted.items() if n)
        yield f"Against {truth}, depth's AbsRel is {' and '.join(figures)}."
    elif "kitti_cover" in stereo and not trained["kitti_failed_frames"]:
        yield "This method has no depth-net to score."
    if failed := trained["kitti_failed_frames"]:
        yield f"Frames whose depth failed, which are in no metric: {failed}."
    covered = {name.replace("kitti", "kitti_covered"): text for name, text in WITH_TRUE_Z.items()}
    own, network = (" and ".join(_figures(covered, row, {})) for row in (stereo, trained))
    if own:
        beside = f"; on those the network has {network}" if network else ""
        yield f"Stereo covers {stereo['kitti_cover']:.0%} of the true points, with an AbsRel of {own}{beside}."


def _of_geometry(scores: Scores, stand_ins: list[str]) -> Iterator[str]:
    """What the comparison leaves unsaid of the systems that need no network."""
    stereo, fitted = scores.get(STEREO, {}), scores.get(FITTED, {})
    if stand_ins:
        given = " and ".join(stand_ins)
        yield f"Errors against {given} are agreement, not accuracy, and that reference needs no training."
    if "covered_depth_mre" in stereo:
        cover, error, whole = stereo["depth_cover"], stereo["covered_depth_mre"], fitted.get("depth_mre")
        completed = "" if whole is None else f"; completed by the network, the error over all of them is {whole:.3g}"
        yield f"Stereo alone covers {cover:.0%} of the pixels, with an error of {error:.3g}{completed}."
    for name, row in {"The tracker": stereo, "Five-point": scores.get(FIVE_POINT)}.items():
        if row and gains.loses_pairs(row):
            helped = f" ({fitted['failed_pairs']} with the network's help)" if row is stereo and fitted else ""
            yield f"{name} lost {row['failed_pairs']} of {row['pairs']} pairs{helped}, and so sets no best."


def _caveats(test_sets: list[SetResult], trained: dict[str, float], available_frames: int) -> Iterator[str]:
    if "photometric_mean" in trained:
        warped, unwarped = trained["photometric_mean"], trained["photometric_no_warp_mean"]
        if unwarped < MIN_IMAGE_CHANGE:
            yield "The frames hardly change, so they say little about the network."
        elif warped >= unwarped:
            yield "Its pose and depth rebuild a frame no better than leaving the next frame as it is."
    if all(test_set.true_path is None for test_set in test_sets):
        yield "The footage has no true poses, so their accuracy was not measured."
    if failed := trained["failed_pairs"]:
        yield f"Failed pairs, which are in no metric: {failed}."
    if (frames := sum(one.frames for one in test_sets if not one.is_listed)) < available_frames:
        yield f"{frames} of the {available_frames} frames were evaluated."
