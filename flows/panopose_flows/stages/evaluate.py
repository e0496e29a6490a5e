"""Evaluate a trained model on a store's held-out frames."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise

from panopose.config import build_method
from panopose.errors import MissingWeights
from panopose.evaluation.footage import (
    MAX_DRIVING_FRAMES,
    MAX_FRAMES,
    HeldOutSet,
    Stretch,
    choose_stretches,
    with_pictures,
    with_stereo,
)
from panopose.evaluation.geometry import SceneFinder, Tracks, sure_poses
from panopose.evaluation.results import (
    BASE,
    CONSTANT_MOTION,
    EARLIER,
    FITTED,
    FIVE_POINT,
    START,
    STEREO,
    TRAINED,
    UNTRAINED,
    Evaluation,
    SetResult,
    SkippedClip,
    SplitPart,
)
from panopose.evaluation.scoring import Measured, score_set
from panopose.evaluation.systems import PANORAMA_ROWS, passes, systems_of, tracking
from panopose.evaluation.verdict import find_collapse, write_verdict
from panopose.inference.model import BASE_FILE, PRE_TRAINED, Model
from panopose.training.checkpoint import BEST
from panopose_flows.plan import Plan
from panopose_flows.runtime.models import load_model, state_of
from panopose_flows.runtime.terminal import console
from panopose_flows.stages.fan_out import Piece, fan_out
from panopose_flows.stages.people import people_caveat
from panopose_storage.files import Location, digest
from panopose_storage.store import Span, Split, Store, StoredSequence
from panopose_storage.store.listed import Listed

DRIVE_WIDTH = 384
"""At which a drive's checks without truth are made."""
SPLITS: tuple[Split, ...] = ("test", "validation", "train")
"""The first that holds frames is evaluated. A store always has some to train on."""
EXTRAS = (BASE, FITTED, STEREO, FIVE_POINT)
PICTURED_SETS = 3
"""Only so many test sets keep pictures, so that memory and the report stay small."""


def score(plan: Plan, checkpoint: Location, store: Store, extras: Collection[str]) -> Evaluation:
    earlier = plan.folder.path / PRE_TRAINED
    pre_trained = load_model(earlier) if earlier.exists() else None
    collapse, gpus = state_of(checkpoint).collapse, plan.workers.count * plan.workers.gpu
    untrained, priors = without_training(plan, extras)
    model, origin = load_model(checkpoint / BEST), BASE if plan.from_base else START if START in priors else UNTRAINED
    return evaluate(model, untrained, store, collapse, pre_trained, extras, gpus, priors, origin)


def without_training(plan: Plan, extras: Collection[str]) -> tuple[Model, dict[str, Model]]:
    """The untrained networks, and by their systems' names the trained ones that the user had before the run."""
    start, config = plan.start, plan.start.config
    if not start.camera.wraps:
        return start, {}
    priors = {START: start} if plan.base and not plan.from_base else {}
    untrained = Model(build_method(config), config) if plan.base or plan.from_base else start
    if plan.from_base or (BASE in extras and _may_download(start)):
        try:
            (base := Model.load(BASE_FILE)).method.load_files()
            priors[BASE] = base
        except MissingWeights as error:
            console.print(f"The base model is left out of the report. {error}")
    return untrained, priors


def evaluate(
    model: Model,
    untrained: Model,
    store: Store,
    collapse: str | None,
    pre_trained: Model | None = None,
    extras: Collection[str] = EXTRAS,
    gpus: int = 0,
    priors: Mapping[str, Model] | None = None,
    origin: str = UNTRAINED,
) -> Evaluation:
    """Score `model` beside `untrained`. `collapse` is what training found, if it stopped for that.

    `extras` names the optional systems to score too, and `priors` are further networks by their systems' names.
    Training started from the system `origin`.
    """
    models = {TRAINED: model, **(priors or {}), UNTRAINED: untrained} | ({EARLIER: pre_trained} if pre_trained else {})
    systems = {*extras, CONSTANT_MOTION, *(system for system, one in model.method.variants.items() if one.name)}
    footage = model_sets(store, model)
    footage[:PICTURED_SETS] = map(with_pictures, footage[:PICTURED_SETS])
    test_sets = score_sets(models, footage, systems if model.camera.wraps else {*systems, FITTED, STEREO}, gpus)
    spans = store.spans(split := evaluated_split(store))
    collapse = collapse or find_collapse(test_sets)
    has_solver = getattr(model.method, "solver", None) is not None
    verdict = write_verdict(
        test_sets, collapse, split, sum(span.stop - span.start for span in spans), has_solver, origin
    )
    return Evaluation(
        verdict=verdict + _of_tours(store, spans) + _of_true_depth(store) + people_caveat(store, model.config.data),
        collapsed=collapse is not None,
        evaluated_on=split,
        test_sets=test_sets,
        split=[SplitPart(name, s.sequence.name, s.start, s.stop) for name in SPLITS[::-1] for s in store.spans(name)],
        skipped=[SkippedClip(name, reason) for name, reason in store.unused],
    )


def _of_tours(store: Store, scored: list[Span]) -> str:
    """To follow a verdict. It starts with a space."""
    said = ""
    if any(span.sequence.is_tour for span in scored):
        said += (
            " Of a tour, only verified pairs are scored. The tracker's poses there are those of all its photos joined "
            "with the base model's help, so these are pairs that the base model could relate."
        )
    if count := len(store.left_out):
        said += f" {count} photo{'s' * (count > 1)} could be joined to no other; the report says which."
    return said


def _of_true_depth(store: Store) -> str:
    said = " Some true depth cannot be used; the report names the files." if store.bad_depth else ""
    return said + "".join(f" {one.shortfall('report')}" for one in store.listed() if one.missing)


def score_sets(
    models: Mapping[str, Model], test_sets: list[HeldOutSet], systems: Collection[str] = (), gpus: int = 0
) -> list[SetResult]:
    """The rows of `models`, each by its system's name, and of the other `systems`."""
    methods = [model.method.eval() for model in models.values()]
    tracks, find_scene = _track(models, test_sets, systems, gpus), _scene_finder(models.get(TRAINED), test_sets)
    jobs = [
        ((place, row), Piece(one.frames, one.measure))
        for place, footage in enumerate(test_sets)
        for row, stretch in enumerate(footage.stretches)
        for one in passes(footage, stretch, models, systems, tracks.get((place, row)), find_scene)
    ]
    results = dict(fan_out("Evaluating", [piece for _, piece in jobs], methods, gpus))
    measured: list[dict[str, dict[int, Measured]]] = [{} for _ in test_sets]
    for index, ((place, row), _) in enumerate(jobs):
        for system, part in results[index].items():
            own = measured[place].setdefault(system, {})
            own[row] = own[row].then(part) if row in own else part
    scored = []
    for place, (footage, rows) in enumerate(zip(test_sets, measured, strict=True)):
        order = PANORAMA_ROWS if footage.camera.wraps else systems_of(models[TRAINED].config.method)
        stretches = enumerate(footage.stretches) if footage.true_steps is None and not footage.is_listed else ()
        sure = [sure_poses(stretch, tracks[place, row].plain) for row, stretch in stretches]
        scored.append(score_set(footage, {name: list(rows[name].values()) for name in order if name in rows}, sure))
    return scored


def _scene_finder(model: Model | None, test_sets: list[HeldOutSet]) -> SceneFinder | None:
    """For pictures, and for footage without true range. It is the same for every method, so that their rows compare."""
    if model is None or not model.camera.wraps or not _may_download(model):
        return None
    with suppress(MissingWeights):
        return (
            SceneFinder(model) if any(one.stretches[0].is_pictured or not one.has_range for one in test_sets) else None
        )
    return None


def _may_download(model: Model) -> bool:
    return model.config.preset != "tiny"


def _track(
    models: Mapping[str, Model], test_sets: list[HeldOutSet], systems: Collection[str], gpus: int
) -> dict[tuple[int, int], Tracks]:
    """By the place of a test set, and of a stretch in it."""
    pieces = {
        (place, row): Piece(len(stretch.tracked), partial(track, stretch))
        for place, footage in enumerate(test_sets)
        if (track := tracking(footage, models, systems))
        for row, stretch in enumerate(footage.stretches)
    }
    guides, keys = [models[TRAINED].method] if FITTED in systems else [], list(pieces)
    return {keys[index]: found for index, found in fan_out("Tracking test frames", [*pieces.values()], guides, gpus)}


def evaluated_split(store: Store) -> Split:
    return next(split for split in SPLITS if store.spans(split))


def model_sets(store: Store, model: Model) -> list[HeldOutSet]:
    """The store's test sets, as that model is evaluated on them."""
    panoramas = model.camera.width, model.config.data.evaluated_frames
    width, most = panoramas if model.camera.wraps else (DRIVE_WIDTH, MAX_DRIVING_FRAMES)
    return store_sets(store, width, most)


def store_sets(store: Store, width: int, most: int) -> list[HeldOutSet]:
    """Each list of frames is a test set, and then the only place where its drives' depth is scored."""
    lists = [one for one in store.listed() if one.found]
    listed, groups = {one for own in lists for one in own.found}, store.span_groups(evaluated_split(store))
    sets = [one for spans in groups for one in held_out_sets(spans, width, most, listed)]
    return [with_stereo(one) for one in (*sets, *(_listed_set(own, width) for own in lists))]


def _listed_set(listed: Listed, width: int) -> HeldOutSet:
    sets = [_held_out_set(one, _unbroken(one), width, frames) for one, frames in listed.found.items()]
    stretches = [replace(stretch, T_world_camera=None) for one in sets for stretch in one.stretches]
    fingerprint = digest(sorted(one.fingerprint for one in sets), "listed")
    return replace(sets[0], name=listed.name, fingerprint=fingerprint, stretches=stretches, is_listed=True)


def held_out_sets(
    spans: list[Span], width: int, most: int = MAX_FRAMES, listed: Collection[StoredSequence] = ()
) -> list[HeldOutSet]:
    """A test set for each sequence that is evaluated, or each pool of them, with frames `width` pixels wide."""
    chosen: dict[StoredSequence, list[range]] = {}
    for index, frames in choose_stretches([range(span.start, span.stop) for span in spans], most):
        chosen.setdefault(spans[index].sequence, []).append(frames)
    pools: dict[object, list[HeldOutSet]] = {}
    for sequence, parts in chosen.items():
        depth = None if sequence in listed else sequence.summary.true_depth
        pool, own = sequence.summary.pool, _held_out_set(sequence, parts, width, depth.frames if depth else [])
        key = (pool, sequence.camera, sequence.summary.has_poses) if pool else sequence
        pools.setdefault(key, []).append(replace(own, name=pool or own.name))
    return [_pooled(sets) if len(sets) > 1 else sets[0] for sets in pools.values()]


def _pooled(sets: list[HeldOutSet]) -> HeldOutSet:
    stretches = [stretch for one in sets for stretch in one.stretches]
    return replace(sets[0], fingerprint=digest(sorted(one.fingerprint for one in sets)), stretches=stretches)


def _unbroken(sequence: StoredSequence) -> list[range]:
    return [range(*ends) for ends in pairwise([0, *sequence.summary.cuts, sequence.length])]


def _held_out_set(sequence: StoredSequence, parts: list[range], width: int, with_depth: list[int]) -> HeldOutSet:
    truth, camera = sequence.true_poses(), sequence.camera.resized(width)
    site = sequence.site() if sequence.is_tour else None
    depth = [sequence.summary.true_depth.content, with_depth] if with_depth and sequence.summary.true_depth else []
    return HeldOutSet(
        name=sequence.name,
        fingerprint=digest(sequence.fingerprint(), [(part.start, part.stop) for part in parts], *depth),
        camera=camera,
        camera_height=sequence.camera_height,
        stored_camera=sequence.camera,
        stretches=[
            Stretch(
                sequence,
                part,
                around,
                camera,
                None if truth is None else truth[part],
                site=site,
                depth_frames=tuple(index for index in with_depth if index in part),
            )
            for part in parts
            for around in _unbroken(sequence)
            if part.start in around
        ],
    )
