"""The systems that are evaluated, and the passes over footage that measure them and can run side by side.

Networks see frames at their own width, and geometry at the store's.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise

import numpy as np
from scipy.spatial.transform import Rotation

from panopose.evaluation import geometry
from panopose.evaluation.drives.depth import measure_depth, shown_truth
from panopose.evaluation.footage import HeldOutSet, Stretch
from panopose.evaluation.geometry import SceneFinder, Tracks, nearest, range_errors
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
from panopose.tracking.result import Tracked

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
    return [*(variants_of(method) or [TRAINED]), FITTED, STEREO, UNTRAINED, CONSTANT_MOTION]


def tracking(
    footage: HeldOutSet, models: Mapping[str, Model], systems: Collection[str]
) -> Callable[[Stretch], Tracks] | None:
    """How to track a stretch once for all its passes, if a row or missing truth calls for that."""
    has_poses = footage.true_steps is not None
    if not footage.camera.wraps:
        return None if has_poses or footage.is_listed else partial(geometry.track_drive, height=footage.camera_height)
    if FITTED in systems and (has_poses or footage.has_range):
        return partial(geometry.track_stretch, model=models[TRAINED])
    is_needed = STEREO in systems or not has_poses or (models and not footage.has_range)
    return partial(geometry.track_stretch, model=None) if is_needed else None


def passes(
    footage: HeldOutSet,
    stretch: Stretch,
    models: Mapping[str, Model],
    systems: Collection[str],
    tracks: Tracks | None,
    find_scene: SceneFinder | None,
) -> Iterator[Pass]:
    """Those of `models`, each by its system's name, and of the other `systems`. A system's come in their order."""
    if footage.camera.wraps:
        panoramas = _Panoramas(models, systems, stretch, footage.has_range, tracks, find_scene)
        for firsts in (stretch.firsts[k : k + PART_PAIRS] for k in range(0, len(stretch.firsts), PART_PAIRS)):
            if models:
                yield Pass(len(firsts) * len(models), partial(panoramas.measure, firsts))
            if FIVE_POINT in systems:
                yield Pass(len(firsts), partial(_named, FIVE_POINT, geometry.five_point, stretch, firsts))
    elif not footage.is_listed:
        for name, model in models.items():
            if name != EARLIER or (footage.has_metres and name in model.method.variants):
                yield Pass(stretch.length, partial(_drive, name, models, systems, footage, stretch))
        if FITTED in systems and footage.has_metres:
            yield Pass(stretch.length, partial(_named, FITTED, geometry.track_road, footage, stretch))
    if CONSTANT_MOTION in systems and not footage.is_listed:
        yield Pass(0, partial(_named, CONSTANT_MOTION, constant_motion, footage, stretch))
    networks = {name: model for name, model in models.items() if name != EARLIER}
    for frames in (stretch.depth_frames[k : k + PART_PAIRS] for k in range(0, len(stretch.depth_frames), PART_PAIRS)):
        yield Pass(len(frames), partial(measure_depth, networks, systems, stretch, frames, footage.camera_height))


def _named(system: str, measure: Callable[..., Measured], *given: object) -> dict[str, Measured]:
    return {system: measure(*given)}


@dataclass(frozen=True)
class _Panoramas:
    """The networks, stereo and both together. They share the backbone's features, and stereo's range."""

    models: Mapping[str, Model]
    systems: Collection[str]
    stretch: Stretch
    has_range: bool
    """Whether the test set has true range."""
    tracks: Tracks | None
    find_scene: SceneFinder | None

    def measure(self, firsts: range) -> dict[str, Measured]:
        stretch, tracks, every = self.stretch, self.tracks, -(-len(firsts) // REFERENCE_FRAMES)
        scored = stretch.with_range(firsts) if self.has_range else list(firsts[::every])
        shown = [index for index in stretch.pictured if min(index, stretch.firsts[-1]) in firsts]
        found = dict[int, RangeMap]()
        if tracks and (not self.has_range or STEREO in self.systems or FITTED in self.systems):
            found = geometry.stereo_ranges(stretch, tracks.plain, sorted({*scored, *shown}))
        # True range says by itself what is scene.
        scenes = {index: self._scene(index) for index in (shown if self.has_range else {*scored, *shown})}
        stereo = {index: self._scored(found[index], self.has_range or scenes[index]) for index in scored if found}

        networks = {name: predictor(model, stretch) for name, model in self.models.items() if name in PANORAMA_ROWS}
        rows = {name: measure_network(predict, stretch, firsts, stereo) for name, predict in networks.items()}
        ranges = {STEREO: {index: one.range for index, one in found.items()}} if found else {}
        if tracks and STEREO in self.systems:
            rows[STEREO] = self._poses(tracks.plain, firsts)
            self._score_stereo(rows[STEREO], stereo, scenes)
        if tracks and tracks.guided:
            rows[FITTED] = self._poses(tracks.guided, firsts)
        if tracks and tracks.guided and self.has_range:
            is_same = tracks.guided is tracks.plain
            guided = found if is_same else geometry.stereo_ranges(stretch, tracks.guided, list(found))
            ranges[FITTED] = geometry.completed_ranges(self.models[TRAINED], stretch, tracks.guided, guided)
            self._score_completed(rows, FITTED, ranges[FITTED], stereo)
            for name in _priors(self.models):
                whole = geometry.completed_ranges(self.models[name], stretch, tracks.plain, found)
                self._score_completed(rows, name, whole, stereo)
        for index, picture in zip(shown, _range_pictures(self.models, stretch, shown), strict=True):
            others = {name: own[index] * scenes[index] for name, own in ranges.items()}
            rows[TRAINED].range_pictures.append(replace(picture, ranges=picture.ranges | others))
        return rows

    def _scene(self, index: int) -> np.ndarray:
        camera = geometry.stereo_camera(self.stretch)
        return self.find_scene(self.stretch, index) if self.find_scene else np.ones((camera.height, camera.width), bool)

    def _scored(self, found: RangeMap, scene: np.ndarray | bool) -> RangeMap:
        """At the size at which it is scored."""
        return RangeMap(*(nearest(one * scene, self.stretch.camera) for one in (found.range, found.confidence)))

    def _poses(self, tracked: Tracked, firsts: range) -> Measured:
        """The first pass brings those of the whole stretch."""
        return geometry.tracked_poses(self.stretch, tracked) if self.stretch.frames[0] in firsts else Measured()

    def _score_stereo(self, row: Measured, stereo: Mapping[int, RangeMap], scenes: Mapping[int, np.ndarray]) -> None:
        """Its errors are of the pixels that it covers, so they stay out of the columns that are of every pixel."""
        for view in self.stretch.views(list(stereo)):
            range_, true = stereo[view.index].range, view.true_range
            scene = nearest(scenes[view.index].view(np.uint8), self.stretch.camera) if true is None else true
            if (wanted := view.mask & (scene > 0)).any():
                row.cover.append(float(np.mean(range_[wanted] > 0)))
            if true is not None:
                row.ranges += range_errors("covered_depth", true * view.mask * (range_ > 0), range_)

    def _score_completed(
        self, rows: dict[str, Measured], name: str, whole: Mapping[int, np.ndarray], stereo: Mapping[int, RangeMap]
    ) -> None:
        for view in self.stretch.views(list(stereo)):
            assert view.true_range is not None
            true, range_ = view.true_range * view.mask, nearest(whole[view.index], self.stretch.camera)
            rows[name].ranges += (errors := range_errors("completed_depth", true, range_))
            if name == FITTED:  # this is its own range
                rows[name].ranges += [("depth", one) for _, one in errors]
                rows[name].ranges += range_errors("covered_depth", true * (stereo[view.index].range > 0), range_)


def _priors(models: Mapping[str, Model]) -> list[str]:
    """The networks that a user would turn to without this run. Nobody prefers untrained ones."""
    found = [name for name in PRIORS if name in models]
    return [name for name in found if name != UNTRAINED] or found


def _range_pictures(models: Mapping[str, Model], stretch: Stretch, frames: Sequence[int]) -> Iterator[RangePicture]:
    camera = geometry.stereo_camera(stretch)
    for view in stretch.views(frames, camera):
        ranges = {name: models[name].depth(view.image, camera) for name in (TRAINED, *_priors(models))}
        true = shown_truth(stretch, view.index, camera) if view.index in stretch.depth_frames else view.true_range
        yield RangePicture(view.name, view.image, view.mask, ranges, true)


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
        own.range_pictures = list(_range_pictures(models, stretch, stretch.pictured))
    if not footage.has_metres:
        return {name: _in_metres(own, model, footage)}
    if not variants:
        steps = [model.pose(first.image, second.image, camera) for first, second in pairwise(stretch.pictures())]
        return {name: _in_metres(replace(own, steps=np.stack(steps)), model, footage)}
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


def _in_metres(own: Measured, model: Model, footage: HeldOutSet) -> Measured:
    """For the footage's camera height, if the network knows metres."""
    if own.steps is None or not (footage.camera_height and (usual := model.method.camera_height)):
        return replace(own, needs_scale=True)
    return replace(own, steps=pose_from(own.steps[:, :3, :3], own.steps[:, :3, 3] * footage.camera_height / usual))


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
        for view in stretch.views(stretch.with_range(stretch.firsts)):
            assert view.true_range is not None
            found.ranges += range_errors("depth", view.true_range * view.mask, sphere)
    return found
