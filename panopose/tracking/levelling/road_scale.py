"""Metres for a tracked drive, from the road and the camera's height.

Single steps over the road are noisy or missing, and the tracker's scale drifts, so the ratio of the two is smoothed
along the drive.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.linalg import solveh_banded

from panopose.frames.picture import Picture
from panopose.geometry.camera import Pinhole
from panopose.geometry.pose import invert, pose_from, rotation_angle
from panopose.geometry.rays import lengths
from panopose.prefetch import prefetched
from panopose.tracking.levelling.road_surface import RoadView, step_in_heights
from panopose.tracking.result import Segment

MIN_SCENE_RANGE = 2.5
"""In camera heights: most of what a car's camera sees is further away."""
DRIFT, NOISE = 0.002, 0.02
"""As shares: how far the tracker's scale wanders with each keyframe, and how far a step is off that counts as one."""
TURN_DRIFT = 0.15
"""And with each radian of a turn, where a lens's error passes for parallax. 1% of focal length costs 9% a corner."""
_SURE_STEPS, _SURE_SHARE = 3, 0.15
_PATH_FRAMES = 600


def scaled_by_road(
    segment: Segment, keyframes: np.ndarray, picture: Callable[[int], Picture], camera: Pinhole, camera_height: float
) -> Segment | None:
    """None if the road shows in no step."""
    views = prefetched(RoadView.of(picture(frame), camera) for frame in keyframes)
    T, rows = segment.T_world_camera, np.searchsorted(segment.frames, keyframes)
    steps, found = invert(T[rows[:-1]]) @ T[rows[1:]], []
    for (a, b), (first, second), step in zip(pairwise(rows), pairwise(views), steps, strict=True):
        least = _least_step(segment, b, step)
        if step[2, 3] >= 0:
            found.append(step_in_heights(first, second, step, _path(T[b:]), least))
        else:
            found.append(step_in_heights(second, first, invert(step), _path(T[a::-1]), least))
    heights, deviations = np.transpose(found)
    if not (weights := (NOISE / deviations) ** 2).any():
        return None
    ratios = np.log(camera_height * heights / lengths(steps[:, :3, 3]).clip(min=1e-12))
    turns = rotation_angle(steps[:, :3, :3])
    drifts = np.hypot(DRIFT, TURN_DRIFT * (turns[:-1] + turns[1:]) / 2)
    drifts[np.isin(keyframes[1:-1], segment.guessed_scale)] = 1
    factors = np.exp(_smoothed(ratios, weights, drifts))
    by_step = factors[np.searchsorted(keyframes, segment.frames, side="right").clip(1, len(factors)) - 1]
    agreeing = int(np.sum((weights > 0) & (np.abs(ratios - np.log(factors)) < 3 * NOISE)))
    is_unsure = agreeing < max(min(_SURE_STEPS, len(steps)), np.count_nonzero(weights) / 2, _SURE_SHARE * len(steps))
    return replace(_rescaled(segment, by_step), camera_height=camera_height, unsure_metres=bool(is_unsure))


def _least_step(segment: Segment, row: int, step: np.ndarray) -> float:
    """In camera heights. A lorry ahead or the car's own shadow hardly moves in the image, and fits a shorter one."""
    points = segment.points[segment.observations.in_frame(segment.frames[row]).track]
    ranges = lengths(points - segment.T_world_camera[row, :3, 3])
    return float(MIN_SCENE_RANGE * lengths(step[:3, 3]) / np.median(ranges)) if len(ranges) else 0


def _path(T_world_camera: np.ndarray) -> np.ndarray:
    """The centres in the first camera's axes, each further ahead than all before it."""
    T = T_world_camera[:_PATH_FRAMES]
    centres = (T[:, :3, 3] - T[0, :3, 3]) @ T[0, :3, :3]
    return centres[np.diff(np.maximum.accumulate(centres[:, 2]), prepend=-1) > 0]


def _smoothed(values: np.ndarray, weights: np.ndarray, drifts: np.ndarray) -> np.ndarray:
    """A random walk through the values, robust to runs of wrong ones. It may move by `drifts` between them."""
    stiffness = (NOISE / drifts) ** 2
    bands = np.stack([np.r_[0, -stiffness], np.r_[0, stiffness] + np.r_[stiffness, 0]])[-min(2, len(values)) :]
    trust, diagonal = weights, bands[-1].copy()
    for scale in (None, None, None, 4, 4, 2, 2):
        bands[-1] = diagonal + trust
        smooth = solveh_banded(bands, trust * values)
        errors = (values - smooth) / NOISE
        trust = weights / (1 + (errors / scale) ** 2 if scale else np.hypot(1, errors))
    return smooth


def _rescaled(segment: Segment, factors: np.ndarray) -> Segment:
    """`factors` are for the step after each frame. A point keeps its place relative to the middle of its cameras."""
    before, seen = segment.T_world_camera[:, :3, 3], segment.observations
    after = np.cumulative_sum(np.diff(before, axis=0) * factors[:-1, None], axis=0, include_initial=True)
    observations = np.bincount(seen.track, minlength=len(segment.points)).clip(min=1)
    rows = np.bincount(seen.track, np.searchsorted(segment.frames, seen.frame), len(segment.points)) // observations
    rows = rows.astype(int)
    points = after[rows] + factors[rows, None] * (segment.points - before[rows])
    return replace(segment, T_world_camera=pose_from(segment.T_world_camera[:, :3, :3], after), points=points)
