"""Evaluate a trained model on a store's held-out frames."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from panopose.evaluation.footage import MAX_DRIVING_FRAMES, MAX_FRAMES, HeldOutSet, Stretch, View, choose_stretches
from panopose.evaluation.results import (
    CONSTANT_MOTION,
    EARLIER,
    FITTED,
    FIVE_POINT,
    TRAINED,
    UNTRAINED,
    Evaluation,
    SetResult,
    SkippedClip,
    SplitPart,
)
from panopose.evaluation.scoring import Measured, score_set
from panopose.evaluation.systems import passes, systems_of
from panopose.evaluation.verdict import find_collapse, write_verdict
from panopose.frames.picture import Picture
from panopose.inference.model import PRE_TRAINED, Model
from panopose.training.checkpoint import BEST
from panopose_flows.plan import Plan
from panopose_flows.runtime.models import load_model, state_of
from panopose_flows.stages.fan_out import Piece, fan_out
from panopose_flows.stages.people import people_caveat
from panopose_storage.files import Location, digest
from panopose_storage.store import Span, Split, Store, StoredSequence

DRIVE_WIDTH = 384
"""At which a drive's checks without truth are made."""
SPLITS: tuple[Split, ...] = ("test", "validation", "train")
"""The first that holds frames is evaluated. A store always has some to train on."""
EXTRAS = (FITTED, FIVE_POINT)
PICTURED_SETS = 3
"""Only so many test sets keep pictures, so that memory and the report stay small."""


def score(plan: Plan, checkpoint: Location, store: Store, extras: Collection[str]) -> Evaluation:
    earlier = plan.folder.path / PRE_TRAINED
    pre_trained = load_model(earlier) if earlier.exists() else None
    collapse, gpus = state_of(checkpoint).collapse, plan.workers.count * plan.workers.gpu
    return evaluate(load_model(checkpoint / BEST), plan.start, store, collapse, pre_trained, extras, gpus)


def evaluate(
    model: Model,
    untrained: Model,
    store: Store,
    collapse: str | None,
    pre_trained: Model | None = None,
    extras: Collection[str] = EXTRAS,
    gpus: int = 0,
) -> Evaluation:
    """Score `model` beside `untrained`. `collapse` is what training found, if it stopped for that.

    `extras` names the optional systems to score too.
    """
    models = {TRAINED: model, UNTRAINED: untrained} | ({EARLIER: pre_trained} if pre_trained else {})
    systems = {*extras, CONSTANT_MOTION, *(system for system, one in model.method.variants.items() if one.name)}
    footage = model_sets(store, model)
    for one in footage[:PICTURED_SETS]:
        one.stretches[0] = replace(one.stretches[0], is_pictured=True)
    test_sets = score_sets(models, footage, systems if model.camera.wraps else {*systems, FITTED}, gpus)
    spans = store.spans(split := evaluated_split(store))
    collapse = collapse or find_collapse(test_sets)
    verdict = write_verdict(test_sets, collapse, split, sum(span.stop - span.start for span in spans))
    return Evaluation(
        verdict=verdict + people_caveat(store, model.config.data),
        collapsed=collapse is not None,
        evaluated_on=split,
        test_sets=test_sets,
        split=[SplitPart(name, s.sequence.name, s.start, s.stop) for name in SPLITS[::-1] for s in store.spans(name)],
        skipped=[SkippedClip(name, reason) for name, reason in store.skipped],
    )


def score_sets(
    models: Mapping[str, Model], test_sets: list[HeldOutSet], systems: Collection[str] = (), gpus: int = 0
) -> list[SetResult]:
    """The rows of `models`, each by its system's name, and of the other `systems`."""
    jobs = [
        (place, Piece(stretch.length, partial(measure, footage, stretch)))
        for place, footage in enumerate(test_sets)
        for measure in passes(footage, models, systems)
        for stretch in footage.stretches
    ]
    methods = [model.method.eval() for model in models.values()]
    results = dict(fan_out("Evaluating", [piece for _, piece in jobs], methods, gpus))
    measured: list[dict[str, list[Measured]]] = [{} for _ in test_sets]
    for index, (place, _) in enumerate(jobs):
        for system, part in results[index].items():
            measured[place].setdefault(system, []).append(part)
    if models and not models[TRAINED].camera.wraps:
        order = systems_of(models[TRAINED].config.method)
        measured = [{system: rows[system] for system in order if system in rows} for rows in measured]
    return list(map(score_set, test_sets, measured))


def evaluated_split(store: Store) -> Split:
    return next(split for split in SPLITS if store.spans(split))


def model_sets(store: Store, model: Model) -> list[HeldOutSet]:
    """The store's test sets, as that model is evaluated on them."""
    panoramas = model.camera.width, model.config.data.evaluated_frames
    width, most = panoramas if model.camera.wraps else (DRIVE_WIDTH, MAX_DRIVING_FRAMES)
    return [one for spans in store.span_groups(evaluated_split(store)) for one in held_out_sets(spans, width, most)]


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
