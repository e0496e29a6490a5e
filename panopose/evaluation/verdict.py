"""Say in plain words how a run went. With several test sets, every metric here is the median over them."""

from collections.abc import Iterable, Iterator
from statistics import median

from panopose.evaluation.metrics import counts, metric_values
from panopose.evaluation.results import TRAINED, UNTRAINED, SetResult
from panopose.training.collapse import MIN_LOG_RANGE_SPREAD, MIN_MOTION

MAX_FAILED_SHARE = 0.1
MIN_IMAGE_CHANGE = 0.03
"""Below this photometric error without a warp, consecutive frames count as the same picture."""
MARGIN = 0.02
"""A metric is better or worse when it differs from the untrained network's by more than this share."""

WITH_TRUTH = {
    "rre_median_deg": "median rotation error {:.3g}°",
    "rtae_median_deg": "direction error {:.3g}°",
    "translation_median_m": "position error {:.3g} m",
    "rse_median": "scale error {:.3g}",
    "depth_mre": "mean depth error {:.3g}",
}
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


def write_verdict(test_sets: list[SetResult], collapse: str | None, evaluated_on: str, available_frames: int) -> str:
    trained, untrained = _typical_metrics(test_sets, TRAINED), _typical_metrics(test_sets, UNTRAINED)
    has_truth = trained.keys() & WITH_TRUTH.keys()
    shown = {name: text for name, text in (WITH_TRUTH if has_truth else WITHOUT_TRUTH).items() if name in trained}
    comparable = [(trained[name], untrained[name]) for name in shown if name in untrained]
    sentences = [
        f"The run collapsed: {collapse}. Do not use this model." if collapse else _judgement(comparable),
        NOT_HELD_OUT.get(evaluated_on, ""),
        _metrics_sentence(test_sets, shown, trained, untrained, evaluated_on),
        *_caveats(test_sets, trained, available_frames),
    ]
    return " ".join(filter(None, sentences))


def _typical(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


def _below(limit: float, values: Iterable[float | None]) -> bool:
    return (typical := _typical(values)) is not None and typical < limit


def _typical_metrics(test_sets: list[SetResult], system: str) -> dict[str, float]:
    rows = [metric_values(test_set.systems[system]) for test_set in test_sets]
    return {name: value for name in rows[0] if (value := _typical(row[name] for row in rows)) is not None}


def _judgement(errors: list[tuple[float, float]]) -> str:
    """From the (trained, untrained) values of errors."""
    better = sum(after < (1 - MARGIN) * before for after, before in errors)
    worse = sum(after > (1 + MARGIN) * before for after, before in errors)
    if not errors:
        return "The trained network could not be compared with the untrained one."
    if better <= worse:
        return "The trained network is no better than the untrained one."
    if better < len(errors):
        return f"Training helped in part: the network beats the untrained one on {better} of {len(errors)} metrics."
    return "Training helped: the network beats the untrained one."


def _metrics_sentence(
    test_sets: list[SetResult],
    shown: dict[str, str],
    trained: dict[str, float],
    untrained: dict[str, float],
    split: str,
) -> str:
    parts = [
        text.format(trained[name]) + (f" (untrained {untrained[name]:.3g})" if name in untrained else "")
        for name, text in shown.items()
    ]
    pairs = _total(test_sets, "pairs")
    where = f"{pairs} {'held-out' if split == 'test' else split} pair{'s' * (pairs != 1)}"
    where += f", as the median of {len(test_sets)} sequences" if len(test_sets) > 1 else ""
    return f"On {where}: {', '.join(parts)}." if parts else ""


def _caveats(test_sets: list[SetResult], trained: dict[str, float], available_frames: int) -> Iterator[str]:
    if "photometric_mean" in trained:
        warped, unwarped = trained["photometric_mean"], trained["photometric_no_warp_mean"]
        if unwarped < MIN_IMAGE_CHANGE:
            yield "The frames hardly change, so they say little about the network."
        elif warped >= unwarped:
            yield "Its pose and depth rebuild a frame no better than leaving the next frame as it is."
    if all(test_set.true_path is None for test_set in test_sets):
        yield "The footage has no true poses, so their accuracy was not measured."
    if failed := _total(test_sets, "failed_pairs"):
        yield f"Failed pairs, which are in no metric: {failed}."
    if (frames := sum(test_set.frames for test_set in test_sets)) < available_frames:
        yield f"{frames} of the {available_frames} frames were evaluated."


def _total(test_sets: list[SetResult], count: str) -> int:
    return sum(counts(test_set.systems[TRAINED])[count] for test_set in test_sets)
