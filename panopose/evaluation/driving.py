"""What an evaluation adds for drives: the paper's variants, errors in metres, and pictures of the road."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice, pairwise

import numpy as np

from panopose.evaluation.footage import HeldOutSet, Stretch
from panopose.evaluation.results import (
    CONSTANT_MOTION,
    FITTED,
    TRAINED,
    UNTRAINED,
    RoadPicture,
    SetResult,
    SystemResult,
)
from panopose.evaluation.systems import mean_step, score_estimates
from panopose.geometry.camera import Pinhole
from panopose.geometry.pose import chain, invert, pose_from
from panopose.ground.road import composition, flow_picture, over_level_road
from panopose.inference.model import Model
from panopose.inference.odometry import PairEstimate, estimate_pairs, fitter_for, trajectory
from panopose.methods.ground import MAX_GAP as PAIRED_GAPS
from panopose.methods.ground import Ground
from panopose.metrics.driving import MAX_GAP, Drive, driving_metrics
from panopose.metrics.poses import relative_pose_metrics
from panopose.tracking.result import FrameRecord
from panopose.tracking.tracker import track_frames

WIDE_PAIRS_EVERY = 4
"""Pairs that are wider than the trajectory needs start at every fourth frame only."""
PICTURES = 3
SYNCHRONISED = {
    "spectral-sync": ("spectral", PAIRED_GAPS),
    "chained": ("chain", 1),
    **{f"gaps-to-{gap}": ("default", gap) for gap in range(2, PAIRED_GAPS)},
}
"""Rows for studies: the pairs of `hem-train-test`, joined by another method or up to a smaller gap."""
GROUND_SYSTEMS = ("pre-trained", TRAINED, "hem-test", "hem-train-test", *SYNCHRONISED)


def with_driving(
    result: SetResult,
    footage: HeldOutSet,
    model: Model,
    untrained: Model,
    pre_trained: Model | None,
    asked: Collection[str] = (),
) -> SetResult:
    """`result` has the rows that every method gets. Those of `SYNCHRONISED` are added if they are `asked` for."""
    systems = dict(result.systems)
    rows = [(model, TRAINED, "hem-train-test"), (pre_trained, "pre-trained", "hem-test"), (untrained, UNTRAINED, None)]
    is_ground = isinstance(model.method, Ground)
    for network, alone, fitted in rows if footage.true_steps is not None else ():
        if network and not is_ground:
            systems[alone] = _scaled_to_truth(network, footage, systems[alone])
        elif network:
            for row in _variants(network, footage, alone, fitted, asked if network is model else ()):
                earlier = systems.get(row.system, row)
                systems[row.system] = replace(row, checks=earlier.checks, picture=earlier.picture)
    if (true := footage.true_steps) is not None:
        guesses = [chain(np.tile(mean_step(true), (stretch.length - 1, 1, 1))) for stretch in footage.stretches]
        systems[FITTED] = _scored(FITTED, footage, [_tracked(stretch, footage) for stretch in footage.stretches])
        systems[CONSTANT_MOTION] = _scored(CONSTANT_MOTION, footage, guesses)
    order = [*GROUND_SYSTEMS, FITTED, UNTRAINED, CONSTANT_MOTION]
    pictures = list(_pictures(model, footage)) if is_ground and systems[TRAINED].picture else []
    return replace(result, systems={name: systems[name] for name in order if name in systems}, road_pictures=pictures)


def _camera(footage: HeldOutSet) -> tuple[Pinhole, float]:
    assert isinstance(footage.stored_camera, Pinhole) and footage.camera_height
    return footage.stored_camera, footage.camera_height


def _variants(
    model: Model, footage: HeldOutSet, alone: str, fitted: str | None, asked: Collection[str]
) -> Iterator[SystemResult]:
    """The network's row, and the row of the HEM on top of it."""

    def wanted(first: int, second: int) -> bool:
        return second - first <= PAIRED_GAPS or first % WIDE_PAIRS_EVERY == 0

    camera, height = _camera(footage)
    fitter = fitter_for(model, camera) if fitted else None
    found = [list(estimate_pairs(model, one.pictures(), camera, fitter, MAX_GAP, wanted)) for one in footage.stretches]
    rows = [(alone, False, "default", PAIRED_GAPS), (fitted, True, "default", PAIRED_GAPS)]
    for name, refined, sync, gap in rows + [(name, True, *how) for name, how in SYNCHRONISED.items() if name in asked]:
        if name:
            paths = [trajectory(pairs, height, sync, refined, gap) for pairs in found]
            yield _scored(name, footage, paths, [_by_pair(pairs, height, refined) for pairs in found])


def _scaled_to_truth(model: Model, footage: HeldOutSet, row: SystemResult) -> SystemResult:
    """A baseline's row. It knows no metres, so its chained steps get the one scale that fits the test set best."""
    camera, true = footage.stored_camera, footage.true_steps
    assert true is not None
    steps = [
        np.stack([model.pose(first.image, second.image, camera) for first, second in pairwise(stretch.pictures())])
        for stretch in footage.stretches
    ]
    scale = relative_pose_metrics(true, np.concatenate(steps)).scale or 1
    scored = _scored(row.system, footage, [chain(pose_from(T[:, :3, :3], scale * T[:, :3, 3])) for T in steps])
    return replace(row, pose=scored.pose, trajectory=scored.trajectory, driving=scored.driving, path=scored.path)


def _by_pair(pairs: list[PairEstimate], height: float, refined: bool) -> dict[tuple[int, int], np.ndarray]:
    return {(pair.first, pair.second): pair.T_first_second(height, refined) for pair in pairs}


def _tracked(stretch: Stretch, footage: HeldOutSet) -> np.ndarray:
    camera, height = _camera(footage)
    frames = ((FrameRecord(k, k, str(k)), picture) for k, picture in enumerate(stretch.pictures()))
    tracked = track_frames(frames, camera, auto_mask=False, camera_height=height)
    return tracked.T_world_camera * (1 if tracked.is_metric else np.nan)


def _scored(
    name: str,
    footage: HeldOutSet,
    paths: list[np.ndarray],
    pairs: list[dict[tuple[int, int], np.ndarray]] | None = None,
) -> SystemResult:
    truths = [stretch.T_world_camera for stretch in footage.stretches if stretch.T_world_camera is not None]
    drives = [
        Drive(true, path, pairs[k] if pairs else None) for k, (true, path) in enumerate(zip(truths, paths, strict=True))
    ]
    steps = [
        [drive.pairs[k, k + 1] for k in range(len(path) - 1)] if drive.pairs else invert(path[:-1]) @ path[1:]
        for drive, path in zip(drives, paths, strict=True)
    ]
    result = score_estimates(name, footage, np.concatenate(steps), [], paths)
    return replace(result, driving=driving_metrics(drives), path=drives[0].joined())


def _pictures(model: Model, footage: HeldOutSet) -> Iterator[RoadPicture]:
    """Of pairs that are evenly spread, and never chosen for how well they went."""
    (camera, height), stretch = _camera(footage), footage.stretches[0]
    fitter, gap, true = fitter_for(model, camera), min(PAIRED_GAPS, stretch.length - 1), stretch.T_world_camera
    for start in np.unique(np.linspace(0, stretch.length - 1 - gap, PICTURES + 2)[1:-1].astype(int)).tolist():
        first, second = islice(stretch.pictures(), start, start + gap + 1, gap)
        [pair] = estimate_pairs(model, [first, second], camera, fitter)
        if np.isfinite(pair.predicted).all():
            poses = {"Network": pair.predicted, "After the HEM": pair.refined}
            poses |= (
                {} if true is None else {"True pose": over_level_road(invert(true[start]) @ true[start + gap], height)}
            )
            images = {title: composition(first.image, second.image, one, camera) for title, one in poses.items()}
            seen = fitter.road_flow(fitter.prepare(first), after := fitter.prepare(second), pair.predicted)
            images["Flow on the road after the network's warp"] = flow_picture(after.image, seen.flow, seen.road)
            yield RoadPicture(start, start + gap, images)
