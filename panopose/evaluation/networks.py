"""What a network makes of pairs of frames: a few numbers for each, so that no pass holds much."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import islice
from typing import TypeAlias

import numpy as np
import torch

from panopose.evaluation.footage import WIDE_GAP, Stretch, View
from panopose.evaluation.geometry import FAILED, range_errors, sure_range
from panopose.evaluation.results import Picture
from panopose.evaluation.scoring import Appearance, Measured
from panopose.geometry.camera import Camera, pixel_areas
from panopose.geometry.pose import invert, rotation_angle
from panopose.geometry.reframing import reframed
from panopose.geometry.warp import warp
from panopose.inference.model import Estimate, Model
from panopose.losses import photometric_error
from panopose.stereo.ranges import RangeMap

Predict: TypeAlias = Callable[[View, View], Estimate]

LOOP_EVERY = 4
"""Loops cost two more predictions, so only every fourth pair starts them."""


def predictor(model: Model, stretch: Stretch) -> Predict:
    """All networks are scored at one width, but one that sees more is shown more."""
    camera, seen = stretch.camera, model.camera

    def predict(first: View, second: View) -> Estimate:
        if not camera.wraps or seen.width <= camera.width:
            return model.predict(first.image, second.image, first.mask, second.mask, camera)
        a, b = (stretch.picture(view.index, seen) for view in (first, second))
        found = model.predict(a.image, b.image, a.mask, b.mask)
        ranges = (one for one in (found.range_first, found.range_first_alone) if one is not None)
        return Estimate(found.T_first_second, *(reframed(one, seen, camera) for one in ranges))

    return predict


def measure_network(predict: Predict, stretch: Stretch, firsts: range, stereo: Mapping[int, RangeMap]) -> Measured:
    """Of the pairs that start at `firsts`. `stereo` has the range of some of those frames."""
    found, steps, areas = Measured(), list[np.ndarray](), pixel_areas(stretch.camera)
    coming = stretch.views(stretch.reach(firsts))
    views = deque(islice(coming, WIDE_GAP + 1))
    for place in range(len(firsts)):
        first, second = views[0], views[1]
        estimate = predict(first, second)
        picture = _rebuild(first, second, estimate, stretch.camera) if _usable(estimate) else None
        steps.append(estimate.T_first_second if picture else FAILED)
        if place % LOOP_EVERY == 0:
            found.loops.append(np.stack([steps[-1], predict(second, first).T_first_second]))
            before = first
        if place % LOOP_EVERY == 1 and not stretch.site:
            found.loops.append(np.stack([*steps[-2:], invert(predict(before, second).T_first_second)]))
        if stretch.camera.wraps and len(views) > WIDE_GAP and not stretch.site:
            found.wide.append(predict(first, views[WIDE_GAP]).T_first_second)
        found.failed += picture is None
        found.appearances.append(_appearance(picture, estimate, areas) if picture else None)
        _score_range(found, first, estimate, stereo.get(first.index))
        found.picture = found.picture or (picture if stretch.is_pictured and stretch.frames[0] in firsts else None)
        views.popleft()
        views.extend(islice(coming, 1))
    return replace(found, steps=np.stack(steps))


def _score_range(found: Measured, view: View, estimate: Estimate, stereo: RangeMap | None) -> None:
    both, alone = estimate.range_first, estimate.range_first_alone
    if view.true_range is not None:
        true = view.true_range * view.mask
        found.ranges += range_errors("depth", true, both) + range_errors("single_image_depth", true, alone)
        found.ranges += range_errors("covered_depth", true * (stereo.range > 0), both) if stereo else []
    elif stereo:
        sure = sure_range(stereo) * view.mask
        found.ranges += range_errors("vs_stereo", sure, both) + range_errors("vs_stereo_single_image", sure, alone)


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
