"""The systems that are evaluated. Each makes a pass over one stretch of footage, so that passes can run side by side.

A pass keeps a few numbers for each pair of frames. Networks see frames at their own width, geometry at the store's.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import compress, islice, pairwise
from typing import TypeAlias

import cv2
import numpy as np
import torch
from scipy.spatial.transform import Rotation

from panopose.evaluation.footage import HeldOutSet, Stretch, View, steps_of
from panopose.evaluation.results import (
    CONSTANT_MOTION,
    EARLIER,
    FITTED,
    FIVE_POINT,
    TRAINED,
    UNTRAINED,
    Picture,
    RoadPicture,
)
from panopose.evaluation.scoring import Appearance, Measured
from panopose.geometry.camera import Camera, pixel_areas
from panopose.geometry.pose import invert, pose_from, rotation_angle
from panopose.geometry.warp import warp
from panopose.inference.model import Estimate, Model
from panopose.losses import photometric_error
from panopose.methods import variants_of
from panopose.metrics.depth import DepthErrors, depth_errors
from panopose.metrics.driving import MAX_GAP
from panopose.tracking.features.matching import detect, five_point_baseline
from panopose.tracking.guide import Guide, dense_ranges
from panopose.tracking.result import FrameRecord, Tracked
from panopose.tracking.tracker import track_frames

Pass: TypeAlias = Callable[[HeldOutSet, Stretch], dict[str, Measured]]
"""Measures one system or more, by their names."""
Predict: TypeAlias = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], Estimate]
"""Two images and their two masks, as `Model.predict` takes them."""

LOOP_EVERY = 4
"""Loops cost two more predictions, so only every fourth pair starts them."""
ROAD_PICTURES, PICTURED_GAP = 3, 5
FAILED = np.full((4, 4), np.nan)


def systems_of(method: str) -> list[str]:
    """Those that a study can ask of a method, in the order of a drive's rows."""
    return [*(variants_of(method) or [TRAINED]), FITTED, UNTRAINED, CONSTANT_MOTION]


def passes(footage: HeldOutSet, models: Mapping[str, Model], systems: Collection[str]) -> list[Pass]:
    """Those of `models`, each by its system's name, and of the other `systems` that the footage's truth can score."""
    chosen: list[Pass] = [
        partial(_network, name, model, systems)
        for name, model in models.items()
        if name != EARLIER or (footage.has_metres and name in model.method.variants)
    ]
    if FITTED in systems and (footage.camera.wraps or footage.has_metres):
        chosen.append(partial(_guided_tracker, models[TRAINED]) if footage.camera.wraps else _road_tracker)
    if FIVE_POINT in systems and footage.camera.wraps and footage.true_steps is not None:
        chosen.append(_five_point)
    return [*chosen, constant_motion] if CONSTANT_MOTION in systems else chosen


def _network(
    name: str, model: Model, systems: Collection[str], footage: HeldOutSet, stretch: Stretch
) -> dict[str, Measured]:
    camera, variants, own = footage.stored_camera, model.method.variants, Measured()
    if name != EARLIER:
        own = measure_network(partial(model.predict, camera=footage.camera), footage, stretch)
    if name == TRAINED and variants and own.picture:
        own.road_pictures = list(_road_pictures(model, footage, stretch))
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
    rows = {name: replace(own, depth=[], single_image_depth=[])}  # its range is only that of the road's plane
    return {
        key: replace(rows.get(key, Measured()), steps=one.steps, path=one.T_world_camera, pairs=one.pairs)
        for key, one in zip(wanted, found, strict=True)
    }


def measure_network(predict: Predict, footage: HeldOutSet, stretch: Stretch) -> Measured:
    def relate(first: View, second: View) -> Estimate:
        return predict(first.image, second.image, first.mask, second.mask)

    found, steps, views, areas = Measured(), list[np.ndarray](), deque[View](maxlen=3), pixel_areas(footage.camera)
    for index, view in enumerate(stretch.views()):
        views.append(view)
        if index == 0:
            continue
        first, estimate = views[-2], relate(views[-2], view)
        picture = _rebuild(first, view, estimate, footage.camera) if _usable(estimate) else None
        steps.append(estimate.T_first_second if picture else FAILED)
        if index % LOOP_EVERY == 1:
            found.loops.append(np.stack([steps[-1], relate(view, first).T_first_second]))
        if index % LOOP_EVERY == 2:
            found.loops.append(np.stack([*steps[-2:], invert(relate(views[0], view).T_first_second)]))
        found.failed += picture is None
        found.appearances.append(_appearance(picture, estimate, areas) if picture else None)
        found.depth += _range_errors(first, estimate.range_first)
        found.single_image_depth += _range_errors(first, estimate.range_first_alone)
        # The first pair with true range, else the first of all: never one chosen for how well it went.
        is_first = not found.picture or (found.picture.true_range is None and first.true_range is not None)
        if stretch.is_pictured and picture and is_first:
            found.picture = picture
    return replace(found, steps=np.stack(steps))


def _usable(estimate: Estimate) -> bool:
    range_ = estimate.range_first
    return bool(np.isfinite(estimate.T_first_second).all() and np.isfinite(range_).all() and (range_ > 0).all())


def _rebuild(first: View, second: View, estimate: Estimate, camera: Camera) -> Picture:
    target = _batch(first.image.transpose(2, 0, 1) / 255)
    source = _batch(np.concatenate([second.image.transpose(2, 0, 1) / 255, second.mask[None]]))
    warped, visible = warp(source, _batch(estimate.range_first), _batch(invert(estimate.T_first_second)), camera)
    return Picture(
        name=first.name,
        first=first.image,
        rebuilt=(warped[0, :3] * 255).round().byte().permute(1, 2, 0).numpy(),
        mask=first.mask & second.mask & (visible & (warped[:, 3] > 0.99))[0].numpy(),
        error=photometric_error(warped[:, :3], target, camera)[0].numpy(),
        error_no_warp=photometric_error(source[:, :3], target, camera)[0].numpy(),
        range_first=estimate.range_first,
        true_range=first.true_range,
    )


def _batch(array: np.ndarray) -> torch.Tensor:
    return torch.tensor(array[None], dtype=torch.float32)


def _appearance(picture: Picture, estimate: Estimate, areas: np.ndarray) -> Appearance | None:
    if not picture.mask.any():
        return None
    # The solver's corrections would hide a depth-net that has collapsed.
    ranges = estimate.range_first if estimate.range_first_alone is None else estimate.range_first_alone
    weights, ranges = areas * picture.mask, ranges[picture.mask].astype(np.float64)
    return Appearance(
        photometric=float(np.average(picture.error, weights=weights)),
        photometric_no_warp=float(np.average(picture.error_no_warp, weights=weights)),
        log_range_spread=float(np.log(ranges).std()),
        turn=float(rotation_angle(estimate.T_first_second[:3, :3])),
        parallax=float(np.linalg.norm(estimate.T_first_second[:3, 3]) / np.median(ranges)),
    )


def _range_errors(view: View, estimated: np.ndarray | None) -> list[DepthErrors | None]:
    """On the pixels that have a true range and show the scene; no entry if there are none."""
    if estimated is None or view.true_range is None or not (true := view.true_range * view.mask).any():
        return []
    return [depth_errors(true, estimated)]


def _road_pictures(model: Model, footage: HeldOutSet, stretch: Stretch) -> Iterator[RoadPicture]:
    """Of pairs that are evenly spread, and never chosen for how well they went."""
    assert footage.camera_height
    gap, true = min(PICTURED_GAP, stretch.length - 1), stretch.T_world_camera
    for start in np.unique(np.linspace(0, stretch.length - 1 - gap, ROAD_PICTURES + 2)[1:-1].astype(int)).tolist():
        first, second = islice(stretch.pictures(), start, start + gap + 1, gap)
        T_true = None if true is None else invert(true[start]) @ true[start + gap]
        if images := model.method.road_pictures(first, second, footage.stored_camera, footage.camera_height, T_true):
            yield RoadPicture(start, start + gap, images)


def _guided_tracker(model: Model, footage: HeldOutSet, stretch: Stretch) -> dict[str, Measured]:
    """What `panopose track --model` gives. Each stretch has a unit of its own, so it gets its own scale for RSE."""
    if stretch.true_steps is None and all(view.true_range is None for view in stretch.views()):
        return {}
    guide = Guide(model, footage.stored_camera)
    tracked = _tracked(footage, stretch, guide)
    found = Measured(steps := steps_of(tracked.T_world_camera), tracked.T_world_camera)
    lengths = np.nan_to_num(np.linalg.norm(steps[:, :3, 3], axis=1))
    if (true := stretch.true_steps) is not None and lengths.any():
        steps[:, :3, 3] *= lengths @ np.linalg.norm(true[:, :3, 3], axis=1) / (lengths @ lengths)
    return {FITTED: replace(found, depth=list(_dense_errors(tracked, guide, stretch)))}


def _dense_errors(tracked: Tracked, guide: Guide, stretch: Stretch) -> Iterator[DepthErrors | None]:
    """Of the posed frames among those that the network is scored on."""
    posed = np.isfinite(tracked.T_world_camera[:, 0, 0])
    if any(view.true_range is not None for view in compress(stretch.views(), posed)):
        ranges = dense_ranges(compress(enumerate(stretch.pictures()), posed), tracked, guide)
        for view, (_, _, range_) in zip(compress(stretch.views(), posed[:-1]), ranges, strict=False):
            size = view.mask.shape[::-1]
            yield from _range_errors(view, cv2.resize(range_, size, interpolation=cv2.INTER_NEAREST_EXACT))


def _road_tracker(footage: HeldOutSet, stretch: Stretch) -> dict[str, Measured]:
    """What `panopose track` gives on a drive, with no model. A path that is not in metres has failed."""
    tracked = _tracked(footage, stretch, None)
    path = tracked.T_world_camera * (1 if tracked.is_metric else np.nan)
    return {FITTED: Measured(steps_of(path), path)}


def _tracked(footage: HeldOutSet, stretch: Stretch, guide: Guide | None) -> Tracked:
    frames = ((FrameRecord(k, k, str(k)), picture) for k, picture in enumerate(stretch.pictures()))
    height = None if footage.camera.wraps else footage.camera_height
    return track_frames(frames, footage.stored_camera, guide=guide, auto_mask=False, camera_height=height)


def _five_point(footage: HeldOutSet, stretch: Stretch) -> dict[str, Measured]:
    features = (detect(picture, footage.stored_camera) for picture in stretch.pictures())
    fits = (five_point_baseline(first, second, footage.stored_camera) for first, second in pairwise(features))
    return {FIVE_POINT: Measured(np.stack([fit.T_first_second if fit else FAILED for fit in fits]))}


def constant_motion(footage: HeldOutSet, stretch: Stretch) -> dict[str, Measured]:
    """A baseline that sees no image: the test set's mean true step for every pair, and one range for every pixel."""
    found, sphere = Measured(), np.ones((footage.camera.height, footage.camera.width))
    if (true := footage.true_steps) is not None:
        step = pose_from(Rotation.from_matrix(true[:, :3, :3]).mean().as_matrix(), true[:, :3, 3].mean(axis=0))
        found.steps = np.tile(step, (stretch.length - 1, 1, 1))
    if not footage.has_metres:
        for view in islice(stretch.views(), stretch.length - 1):
            found.depth += _range_errors(view, sphere)
    return {CONSTANT_MOTION: found}
