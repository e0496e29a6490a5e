"""Evaluate a trained model on a store's held-out frames."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from panopose.evaluation.driving import with_driving
from panopose.evaluation.fitting import score_fitted, score_five_point
from panopose.evaluation.footage import MAX_DRIVING_FRAMES, MAX_FRAMES, HeldOutSet, Stretch, View, choose_stretches
from panopose.evaluation.results import (
    FITTED,
    FIVE_POINT,
    TRAINED,
    UNTRAINED,
    Evaluation,
    SetResult,
    SkippedClip,
    SplitPart,
)
from panopose.evaluation.systems import PICTURED_SETS, System, evaluate_set, evaluate_sets
from panopose.evaluation.verdict import find_collapse, write_verdict
from panopose.frames.picture import Picture
from panopose.inference.model import PRE_TRAINED, Model
from panopose.training.checkpoint import BEST
from panopose_flows.plan import Plan
from panopose_flows.runtime.models import load_model, state_of
from panopose_flows.runtime.terminal import console
from panopose_storage.files import Location, digest
from panopose_storage.store import Span, Split, Store, StoredSequence

DRIVE_WIDTH = 384
"""At which a drive's checks without truth are made."""
SPLITS: tuple[Split, ...] = ("test", "validation", "train")
"""The first that holds frames is evaluated. A store always has some to train on."""


def evaluate(
    model: Model,
    untrained: Model,
    store: Store,
    collapse: str | None,
    pre_trained: Model | None = None,
    extras: Collection[str] = (FITTED, FIVE_POINT),
) -> Evaluation:
    """Score `model` beside `untrained`. `collapse` is what training found, if it stopped for that.

    `extras` names the optional systems to score too.
    """
    split = evaluated_split(store)
    spans = store.spans(split)
    for network in (model, untrained):
        network.method.eval()
    score = _panoramas if model.camera.wraps else partial(_drives, pre_trained=pre_trained)
    test_sets = [one for group in store.span_groups(split) for one in score(model, untrained, group, extras)]
    collapse = collapse or find_collapse(test_sets)
    return Evaluation(
        verdict=write_verdict(test_sets, collapse, split, sum(span.stop - span.start for span in spans)),
        collapsed=collapse is not None,
        evaluated_on=split,
        test_sets=test_sets,
        split=[SplitPart(name, s.sequence.name, s.start, s.stop) for name in SPLITS[::-1] for s in store.spans(name)],
        skipped=[SkippedClip(name, reason) for name, reason in store.skipped],
    )


def evaluated_split(store: Store) -> Split:
    return next(split for split in SPLITS if store.spans(split))


def _panoramas(model: Model, untrained: Model, spans: list[Span], extras: Collection[str]) -> list[SetResult]:
    networks = {TRAINED: model.predict, UNTRAINED: untrained.predict}
    optional: dict[str, System] = {FITTED: partial(score_fitted, model), FIVE_POINT: score_five_point}
    others = [system for name, system in optional.items() if name in extras]
    return evaluate_sets(networks, held_out_sets(spans, model.camera.width, model.config.data.evaluated_frames), others)


def _drives(
    model: Model, untrained: Model, spans: list[Span], extras: Collection[str], pre_trained: Model | None
) -> list[SetResult]:
    results = []
    for index, footage in enumerate(held_out_sets(spans, DRIVE_WIDTH, MAX_DRIVING_FRAMES)):
        networks = {TRAINED: model, UNTRAINED: untrained}
        predictors = {name: partial(network.predict, camera=footage.camera) for name, network in networks.items()}
        result = evaluate_set(predictors, (), footage, pictured=index < PICTURED_SETS)
        results.append(with_driving(result, footage, model, untrained, pre_trained, extras))
    return results


def held_out_sets(spans: list[Span], width: int, most: int = MAX_FRAMES) -> list[HeldOutSet]:
    """A test set for each sequence that is evaluated, or each pool of them, with frames `width` pixels wide."""
    chosen: dict[StoredSequence, list[range]] = {}
    for index, frames in choose_stretches([range(span.start, span.stop) for span in spans], most):
        chosen.setdefault(spans[index].sequence, []).append(frames)
    pools: dict[object, list[HeldOutSet]] = {}
    for sequence, parts in chosen.items():
        pool, own = sequence.summary.pool, _held_out_set(sequence, parts, width)
        key = (pool, sequence.camera, sequence.summary.has_poses) if pool else sequence
        pools.setdefault(key, []).append(replace(own, name=pool or own.name))
    return [_pooled(sets) if len(sets) > 1 else sets[0] for sets in pools.values()]


def _pooled(sets: list[HeldOutSet]) -> HeldOutSet:
    stretches = [stretch for one in sets for stretch in one.stretches]
    return replace(sets[0], fingerprint=digest(sorted(one.fingerprint for one in sets)), stretches=stretches)


def _held_out_set(sequence: StoredSequence, parts: list[range], width: int) -> HeldOutSet:
    truth = sequence.true_poses()
    return HeldOutSet(
        name=sequence.name,
        fingerprint=digest(sequence.fingerprint(), [(part.start, part.stop) for part in parts]),
        camera=sequence.camera.resized(width),
        camera_height=sequence.camera_height,
        stored_camera=sequence.camera,
        stretches=[
            Stretch(
                len(part),
                partial(_views, sequence, part, width),
                partial(_pictures, sequence, part),
                None if truth is None else truth[part],
            )
            for part in parts
        ],
    )


def _views(sequence: StoredSequence, part: range, width: int) -> Iterator[View]:
    for frame in sequence.frames(width, part.start, part.stop):
        mask = np.ones(frame.image.shape[:2], bool) if frame.mask is None else frame.mask
        yield View(frame.name, frame.image, mask, sequence.true_range(frame.index, width))


def _pictures(sequence: StoredSequence, part: range) -> Iterator[Picture]:
    return (Picture(one.image, one.mask) for one in sequence.frames(sequence.camera.width, part.start, part.stop))


def score(plan: Plan, checkpoint: Location, store: Store, extras: Collection[str] = (FITTED, FIVE_POINT)) -> Evaluation:
    console.print("Evaluating.")
    earlier = plan.folder.path / PRE_TRAINED
    pre_trained = load_model(earlier) if earlier.exists() else None
    collapse = state_of(checkpoint).collapse
    return evaluate(load_model(checkpoint / BEST), plan.start, store, collapse, pre_trained, extras)
