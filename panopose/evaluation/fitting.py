"""The rows of an evaluation that fit geometry. They see frames at the store's width, not the network's."""

from collections.abc import Iterator
from itertools import pairwise

import cv2
import numpy as np

from panopose.evaluation.footage import HeldOutSet, Stretch
from panopose.evaluation.results import FITTED, FIVE_POINT, SystemResult
from panopose.evaluation.systems import FAILED, score_estimates, score_range
from panopose.geometry.pose import invert
from panopose.inference.model import Model
from panopose.metrics.depth import DepthErrors
from panopose.tracking.features.matching import detect, five_point_baseline
from panopose.tracking.guide import Guide, dense_ranges
from panopose.tracking.result import FrameRecord, Tracked
from panopose.tracking.tracker import track_frames


def score_fitted(model: Model, footage: HeldOutSet) -> SystemResult:
    """What `panopose track --model` gives."""
    guide, paths, depth = Guide(model, footage.stored_camera), [], list[DepthErrors | None]()
    for stretch in footage.stretches:
        frames = ((FrameRecord(k, k, str(k)), picture) for k, picture in enumerate(stretch.pictures()))
        tracked = track_frames(frames, footage.stored_camera, guide=guide, auto_mask=False)
        paths.append(tracked.T_world_camera)
        depth += _depth_errors(tracked, guide, stretch)
    steps = [_in_the_truths_unit(invert(T[:-1]) @ T[1:], one) for T, one in zip(paths, footage.stretches, strict=True)]
    return score_estimates(FITTED, footage, np.concatenate(steps), depth, paths)


def score_five_point(footage: HeldOutSet) -> SystemResult:
    camera, steps = footage.stored_camera, []
    for stretch in footage.stretches:
        for first, second in pairwise(detect(picture, camera) for picture in stretch.pictures()):
            steps.append(fit.T_first_second if (fit := five_point_baseline(first, second, camera)) else FAILED)
    return score_estimates(FIVE_POINT, footage, np.stack(steps), [])


def _in_the_truths_unit(steps: np.ndarray, stretch: Stretch) -> np.ndarray:
    """Each stretch is tracked in a unit of its own, so it gets its own scale for RSE."""
    lengths, scaled = np.nan_to_num(np.linalg.norm(steps[:, :3, 3], axis=1)), steps.copy()
    if (true := stretch.true_steps) is not None and lengths.any():
        scaled[:, :3, 3] *= lengths @ np.linalg.norm(true[:, :3, 3], axis=1) / (lengths @ lengths)
    return scaled


def _depth_errors(tracked: Tracked, guide: Guide, stretch: Stretch) -> Iterator[DepthErrors | None]:
    """Of the posed frames among those that the network is scored on."""
    posed = np.isfinite(tracked.T_world_camera[:, 0, 0])
    views = {k: view for k, view in enumerate(stretch.views()) if view.true_range is not None and posed[k]}
    if views:
        pictures = ((k, picture) for k, picture in enumerate(stretch.pictures()) if posed[k])
        for k, _, range_ in dense_ranges(pictures, tracked, guide):
            if k in views and k < stretch.length - 1:
                size = views[k].mask.shape[::-1]
                yield from score_range(views[k], cv2.resize(range_, size, interpolation=cv2.INTER_NEAREST_EXACT))
