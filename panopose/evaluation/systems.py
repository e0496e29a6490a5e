"""The systems that are evaluated, and the passes over footage that measure them and can run side by side.

Networks see frames at their own width, and geometry at the store's.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise

import numpy as np
from scipy.spatial.transform import Rotation

from panopose.evaluation import geometry
from panopose.evaluation.footage import HeldOutSet, Stretch
from panopose.evaluation.geometry import Tracks, nearest, range_errors
from panopose.evaluation.networks import measure_network, predictor
from panopose.evaluation.results import (
    CONSTANT_MOTION,
    EARLIER,
    FITTED,
    FIVE_POINT,
    PRIORS,
    STEREO,
    TRAINED,
    UNTRAINED,
    RangePicture,
    RoadPicture,
)
from panopose.evaluation.scoring import Measured
from panopose.geometry.pose import invert, pose_from
from panopose.inference.model import Model
from panopose.methods import variants_of
from panopose.metrics.driving import MAX_GAP
from panopose.stereo.ranges import RangeMap

PANORAMA_ROWS = (TRAINED, *PRIORS, FITTED, STEREO, FIVE_POINT, CONSTANT_MOTION)
PART_PAIRS = 48
"""All networks see so many pairs in one pass: few enough that the backbone remembers their frames for the next."""
REFERENCE_FRAMES = 16
"""Without true range, stereo stands in for it in at most so many frames of a pass."""
ROAD_PICTURES, PICTURED_GAP = 3, 5


@dataclass(frozen=True)
class Pass:
    frames: int
    """A measure of its work."""
    measure: Callable[[], dict[str, Measured]]
    """One system or more, by their names."""


def systems_of(method: str) -> list[str]:
    """Those that a study can ask of a method, in the order of a drive's rows."""
    return [*(variants_of(method) or [TRAINED]), FITTED, UNTRAINED, CONSTANT_MOTION]


def tracking(
    footage: HeldOutSet, models: Mapping[str, Model], systems: Collection[str]
) -> Callable[[Stretch], Tracks] | None:
    """How to track a stretch of panoramas once for all its passes, if a row or missing truth calls for that."""
    if not footage.camera.wraps:
        return None
    has_poses = footage.true_steps is not None
    if FITTED in systems and (has_poses or footage.has_range):
        return partial(geometry.track_stretch, model=models[TRAINED])
    is_needed = STEREO in systems or not has_poses or (models and not footage.has_range)
    return partial(geometry.track_stretch, model=None) if is_needed else None


def passes(
    footage: HeldOutSet, stretch: Stretch, models: Mapping[str, Model], systems: Collection[str], tracks: Tracks | None
) -> Iterator[Pass]:
    """Those of `models`, each by its system's name, and of the other `systems`. A system's come in their order."""
    if footage.camera.wraps:
        for firsts in (stretch.firsts[k : k + PART_PAIRS] for k in range(0, len(stretch.firsts), PART_PAIRS)):
            if models:
                work = partial(_panoramas, models, systems, stretch, firsts, tracks, footage.has_range)
                yield Pass(len(firsts) * len(models), work)
            if FIVE_POINT in systems:
                yield Pass(len(firsts), partial(_named, FIVE_POINT, geometry.five_point, stretch, firsts))
    else:
        for name, model in models.items():
            if name != EARLIER or (footage.has_metres and name in model.method.variants):
                yield Pass(stretch.length, partial(_drive, name, models, systems, footage, stretch))
        if FITTED in systems and footage.has_metres:
            yield Pass(stretch.length, partial(_named, FITTED, geometry.track_road, footage, stretch))
    if CONSTANT_MOTION in systems:
        yield Pass(0, partial(_named, CONSTANT_MOTION, constant_motion, footage, stretch))


def _named(system: str, measure: Callable[..., Measured], *given: object) -> dict[str, Measured]:
    return {system: measure(*given)}


def _panoramas(
    models: Mapping[str, Model],
    systems: Collection[str],
    stretch: Stretch,
    firsts: range,
    tracks: Tracks | None,
    has_range: bool,
) -> dict[str, Measured]:
    """The networks, stereo and both together. They share the backbone's features, and stereo's range."""
    scored = [k for k in stretch.ranged if k in firsts] if has_range else firsts[:: -(-len(firsts) // REFERENCE_FRAMES)]
    shown = [index for index in stretch.pictured if min(index, stretch.firsts[-1]) in firsts]
    frames, stereo = sorted({*scored, *shown}), dict[int, RangeMap]()
    if tracks and (not has_range or STEREO in systems or FITTED in systems):
        stereo = geometry.stereo_ranges(stretch, tracks.plain, frames)
    small = {
        index: RangeMap(nearest(one.range, stretch.camera), nearest(one.confidence, stretch.camera))
        for index, one in stereo.items()
        if index in scored
    }
    networks = {name: model for name, model in models.items() if name in PANORAMA_ROWS}
    rows = {name: measure_network(predictor(one, stretch), stretch, firsts, small) for name, one in networks.items()}
    others = {STEREO: {index: stereo[index].range for index in shown}} if stereo else {}
    is_first = stretch.frames[0] in firsts
    if tracks and STEREO in systems:
        rows[STEREO] = geometry.tracked_poses(stretch, tracks.plain) if is_first else Measured()
        _score_stereo(rows[STEREO], stretch, small)
    if tracks and tracks.guided:
        rows[FITTED] = geometry.tracked_poses(stretch, tracks.guided) if is_first else Measured()
    if tracks and tracks.guided and has_range:
        guided = stereo if tracks.guided is tracks.plain else geometry.stereo_ranges(stretch, tracks.guided, frames)
        whole = dict(geometry.completed_ranges(models[TRAINED], stretch, tracks.guided, guided))
        _score_completed(rows[FITTED], stretch, whole, small, is_its_range=True)
        others[FITTED] = {index: whole[index] for index in shown}
        for name in _priors(models):
            whole = dict(geometry.completed_ranges(models[name], stretch, tracks.plain, stereo))
            _score_completed(rows[name], stretch, whole, small, is_its_range=False)
    rows[TRAINED].range_pictures = list(_range_pictures(models, stretch, shown, others))
    return rows


def _priors(models: Mapping[str, Model]) -> list[str]:
    """The networks that a user would turn to without this run. Nobody prefers untrained ones."""
    found = [name for name in PRIORS if name in models]
    return [name for name in found if name != UNTRAINED] or found


def _score_stereo(found: Measured, stretch: Stretch, stereo: Mapping[int, RangeMap]) -> None:
    """Its errors are of the pixels that it covers, so they stay out of the columns that are of every pixel."""
    for view in stretch.views(list(stereo)):
        range_ = stereo[view.index].range
        if (scene := view.mask if view.true_range is None else view.mask & (view.true_range > 0)).any():
            found.cover.append(float(np.mean(range_[scene] > 0)))
        if view.true_range is not None:
            found.ranges += range_errors("covered_depth", view.true_range * view.mask * (range_ > 0), range_)


def _score_completed(
    found: Measured,
    stretch: Stretch,
    whole: Mapping[int, np.ndarray],
    stereo: Mapping[int, RangeMap],
    is_its_range: bool,
) -> None:
    for view in stretch.views(list(stereo)):
        assert view.true_range is not None
        true, range_ = view.true_range * view.mask, nearest(whole[view.index], stretch.camera)
        found.ranges += (errors := range_errors("completed_depth", true, range_))
        if is_its_range:
            found.ranges += [("depth", one) for _, one in errors]
            found.ranges += range_errors("covered_depth", true * (stereo[view.index].range > 0), range_)


def _range_pictures(
    models: Mapping[str, Model], stretch: Stretch, frames: list[int], others: Mapping[str, Mapping[int, np.ndarray]]
) -> Iterator[RangePicture]:
    camera = geometry.stereo_camera(stretch)
    for view in stretch.views(frames, camera):
        ranges = {name: models[name].depth(view.image, camera) for name in (TRAINED, *_priors(models))}
        ranges |= {name: found[view.index] for name, found in others.items()}
        yield RangePicture(view.name, view.image, view.mask, ranges, view.true_range)


def _drive(
    name: str, models: Mapping[str, Model], systems: Collection[str], footage: HeldOutSet, stretch: Stretch
) -> dict[str, Measured]:
    model = models[name]
    camera, variants, own = footage.stored_camera, model.method.variants, Measured()
    if name != EARLIER:
        own = measure_network(predictor(model, stretch), stretch, stretch.firsts, {})
    if name == TRAINED and variants and own.picture:
        own.road_pictures = list(_road_pictures(model, footage, stretch))
    if name == TRAINED and not variants:
        own.range_pictures = list(_range_pictures(models, stretch, list(stretch.pictured), {}))
    if not footage.has_metres:
        return {name: own}
    if not variants:
        steps = [model.pose(first.image, second.image, camera) for first, second in pairwise(stretch.pictures())]
        return {name: replace(own, steps=np.stack(steps), needs_scale=True)}
    wanted = {name: variants.get(name, variants[TRAINED])}
    if name != UNTRAINED:
        wanted |= {key: one for key, one in variants.items() if key in systems and one.fine_tuned == (name == TRAINED)}
    assert footage.camera_height
    found = model.method.odometry(stretch.pictures(), camera, footage.camera_height, list(wanted.values()), MAX_GAP)
    rows = {name: replace(own, ranges=[])}  # its range is only that of the road's plane
    return {
        key: replace(rows.get(key, Measured()), steps=one.steps, path=one.T_world_camera, pairs=one.pairs)
        for key, one in zip(wanted, found, strict=True)
    }


def _road_pictures(model: Model, footage: HeldOutSet, stretch: Stretch) -> Iterator[RoadPicture]:
    """Of pairs that are evenly spread, and never chosen for how well they went."""
    assert footage.camera_height
    gap, true = min(PICTURED_GAP, stretch.length - 1), stretch.T_world_camera
    for start in np.unique(np.linspace(0, stretch.length - 1 - gap, ROAD_PICTURES + 2)[1:-1].astype(int)).tolist():
        first, second = islice(stretch.pictures(), start, start + gap + 1, gap)
        T_true = None if true is None else invert(true[start]) @ true[start + gap]
        if images := model.method.road_pictures(first, second, footage.stored_camera, footage.camera_height, T_true):
            yield RoadPicture(start, start + gap, images)


def constant_motion(footage: HeldOutSet, stretch: Stretch) -> Measured:
    """A baseline that sees no image: the test set's mean true step for every pair, and one range for every pixel."""
    found, sphere = Measured(), np.ones((footage.camera.height, footage.camera.width))
    if (true := footage.true_steps) is not None:
        step = pose_from(Rotation.from_matrix(true[:, :3, :3]).mean().as_matrix(), true[:, :3, 3].mean(axis=0))
        found.steps = np.tile(step, (stretch.length - 1, 1, 1))
    if not footage.has_metres:
        for view in stretch.views(stretch.ranged):
            assert view.true_range is not None
            found.ranges += range_errors("depth", view.true_range * view.mask, sphere)
    return found
