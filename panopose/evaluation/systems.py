"""The rows of an evaluation. A system is a function from a test set to its result."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice
from typing import TypeAlias

import numpy as np
import torch

from panopose.evaluation.footage import HeldOutSet, Stretch, View
from panopose.evaluation.results import CONSTANT_MOTION, Checks, Consistency, Picture, SetResult, SystemResult
from panopose.geometry.camera import Camera, pixel_areas
from panopose.geometry.pose import chain, invert, nearest_rotation, pose_from, rotation_angle
from panopose.geometry.warp import warp
from panopose.inference.model import Estimate
from panopose.losses import photometric_error
from panopose.metrics.alignment import align
from panopose.metrics.depth import DepthErrors, depth_errors, depth_metrics
from panopose.metrics.poses import absolute_pose_metrics, relative_pose_metrics, summarise

# JOINED: Run a system along a stretch, keeping a few numbers for each pair and at most three frames.


Predict: TypeAlias = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], Estimate]
"""Two images and their two masks, as `Model.predict` takes them."""

LOOP_EVERY = 4
"""Loops cost two more predictions, so only every fourth pair starts them."""
FAILED = np.full((4, 4), np.nan)


@dataclass(frozen=True)
class Appearance:
    photometric: float
    photometric_no_warp: float
    log_range_spread: float
    median_range: float


@dataclass(frozen=True)
class PairRecord:
    T_first_second: np.ndarray
    """All NaN if the pose or the range is not usable."""
    appearance: Appearance | None
    """None for a failed pair, and where the masks leave nothing to compare."""
    depth: list[DepthErrors | None]
    """One entry if the first frame has true range."""
    single_image_depth: list[DepthErrors | None]
    loops: list[np.ndarray]
    """Poses (legs, 4, 4) whose product should be the identity."""


def measure_pairs(predict: Predict, stretch: Stretch, camera: Camera) -> Iterator[tuple[PairRecord, Picture | None]]:
    def relate(first: View, second: View) -> Estimate:
        return predict(first.image, second.image, first.mask, second.mask)

    areas = pixel_areas(camera)
    views: deque[View] = deque(maxlen=3)
    T_previous = FAILED
    for index, view in enumerate(stretch.views()):
        views.append(view)
        if index == 0:
            continue
        first, estimate = views[-2], relate(views[-2], view)
        picture = _rebuild(first, view, estimate, camera) if _usable(estimate) else None
        T_first_second = estimate.T_first_second if picture else FAILED
        loops = []
        if index % LOOP_EVERY == 1:
            loops.append(np.stack([T_first_second, relate(view, first).T_first_second]))
        if index % LOOP_EVERY == 2:
            loops.append(np.stack([T_previous, T_first_second, invert(relate(views[0], view).T_first_second)]))
        appearance = _appearance(picture, estimate, areas) if picture else None
        depths = (score_range(first, range_) for range_ in (estimate.range_first, estimate.range_first_alone))
        yield PairRecord(T_first_second, appearance, next(depths), next(depths), loops), picture
        T_previous = T_first_second


def score_range(view: View, estimated: np.ndarray | None) -> list[DepthErrors | None]:
    """The errors on the pixels that have a true range and show the scene; no entry if there are none."""
    if estimated is None or view.true_range is None or not (true := view.true_range * view.mask).any():
        return []
    return [depth_errors(true, estimated)]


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
        median_range=float(np.median(ranges)),
    )


# JOINED: The rows of an evaluation. A system is a function from a test set to its result.


PICTURED_SETS = 3
"""Only so many test sets keep a picture, so that memory and the report stay small."""


System = Callable[[HeldOutSet], SystemResult]


def evaluate_sets(
    networks: Mapping[str, Predict], test_sets: Sequence[HeldOutSet], others: Sequence[System] = ()
) -> list[SetResult]:
    """Score each network. Where there is truth, score the `others` and the constant-motion guess beside them."""
    return [evaluate_set(networks, others, footage, index < PICTURED_SETS) for index, footage in enumerate(test_sets)]


def evaluate_set(
    networks: Mapping[str, Predict], others: Sequence[System], footage: HeldOutSet, pictured: bool
) -> SetResult:
    results = [score_network(name, predict, footage) for name, predict in networks.items()]
    results = results if pictured else [replace(result, picture=None) for result in results]
    if (guess := score_constant_motion(footage)).pose or guess.depth:
        results += [result for system in others if (result := system(footage)).pose or result.depth]
        results.append(guess)
    return SetResult(
        name=footage.name,
        fingerprint=footage.fingerprint,
        frames=sum(stretch.length for stretch in footage.stretches),
        true_path=footage.stretches[0].T_world_camera,
        systems={result.system: result for result in results},
    )


def score_network(system: str, predict: Predict, footage: HeldOutSet) -> SystemResult:
    records: list[PairRecord] = []
    shown: Picture | None = None
    for stretch in footage.stretches:
        for record, picture in measure_pairs(predict, stretch, footage.camera):
            records.append(record)
            # The first pair with true range, else the first of all: never one chosen for how well it went.
            if picture and (shown is None or (shown.true_range is None and picture.true_range is not None)):
                shown = picture
    steps = np.stack([record.T_first_second for record in records])
    result = score_estimates(system, footage, steps, [errors for record in records for errors in record.depth])
    alone = [errors for record in records for errors in record.single_image_depth]
    single_image_depth = depth_metrics(alone) if alone else None
    return replace(result, single_image_depth=single_image_depth, checks=_checks(records), picture=shown)


def score_constant_motion(footage: HeldOutSet) -> SystemResult:
    """A yardstick that sees no image: the test set's mean true step for every pair, and one range for every pixel."""
    sphere = np.ones((footage.camera.height, footage.camera.width))
    firsts = (view for stretch in footage.stretches for view in islice(stretch.views(), stretch.length - 1))
    depth = [errors for view in firsts for errors in score_range(view, sphere)]
    if (true := footage.true_steps) is None:
        return SystemResult(CONSTANT_MOTION, depth=depth_metrics(depth) if depth else None)
    return score_estimates(CONSTANT_MOTION, footage, np.broadcast_to(mean_step(true), true.shape), depth)


def mean_step(steps: np.ndarray) -> np.ndarray:
    return pose_from(nearest_rotation(steps[:, :3, :3].sum(axis=0)), steps[:, :3, 3].mean(axis=0))


def score_estimates(
    system: str,
    footage: HeldOutSet,
    steps: np.ndarray,
    depth: list[DepthErrors | None],
    paths: list[np.ndarray] | None = None,
) -> SystemResult:
    """Compare with the truth the poses of all consecutive pairs, and each stretch's path: by default, their chain."""
    ends = np.cumsum([stretch.length - 1 for stretch in footage.stretches])
    paths = paths or [chain(part) for part in np.split(steps, ends[:-1])]
    result = SystemResult(system, depth=depth_metrics(depth) if depth else None, path=paths[0])
    if (true_steps := footage.true_steps) is None:
        return result
    true_paths = [stretch.T_world_camera for stretch in footage.stretches if stretch.T_world_camera is not None]
    # A similarity lays any two positions exactly on two others, which would read as a perfect score.
    compared = [
        (true, path) for true, path in zip(true_paths, paths, strict=True) if np.isfinite(path[:, 0, 0]).sum() > 2
    ]
    return replace(
        result,
        pose=relative_pose_metrics(true_steps, steps),
        trajectory=absolute_pose_metrics(compared, "sim3") if compared else None,
        path=align(true_paths[0], paths[0], "sim3"),
    )


def _checks(records: list[PairRecord]) -> Checks:
    seen = [(record.T_first_second, record.appearance) for record in records if record.appearance]
    loops = [loop for record in records for loop in record.loops if np.isfinite(loop).all()]
    return Checks(
        pairs=len(records),
        failed=sum(not np.isfinite(record.T_first_second).all() for record in records),
        photometric=summarise([look.photometric for _, look in seen]),
        photometric_no_warp=summarise([look.photometric_no_warp for _, look in seen]),
        forward_backward=_consistency([loop for loop in loops if len(loop) == 2]),
        three_frame=_consistency([loop for loop in loops if len(loop) == 3]),
        log_range_spread=summarise([look.log_range_spread for _, look in seen]),
        turn=summarise([rotation_angle(T[:3, :3]) for T, _ in seen]),
        parallax=summarise([np.linalg.norm(T[:3, 3]) / look.median_range for T, look in seen]),
    )


def _consistency(loops: list[np.ndarray]) -> Consistency:
    ends = [reduce(np.matmul, loop) for loop in loops]
    legs = [np.linalg.norm(loop[:, :3, 3], axis=1).mean() for loop in loops]
    return Consistency(
        rotation_deg=summarise([np.degrees(rotation_angle(end[:3, :3])) for end in ends]),
        translation=summarise([np.linalg.norm(end[:3, 3]) / (leg or 1) for end, leg in zip(ends, legs, strict=True)]),
    )
