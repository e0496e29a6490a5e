"""Metres for a tracked drive, from the road ahead and the camera's height.

The tracker gives each step's rotation and direction. What is left of the road's homography is the step's length in
camera heights, and the road's roll. Those are fitted to the images' brightness. Single steps are noisy and the
tracker's scale drifts slowly, so the ratio of the two is smoothed along the drive.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

import cv2
import numpy as np
from scipy.linalg import solveh_banded

from panopose.frames.picture import Picture
from panopose.geometry.camera import Pinhole, pixel_rays
from panopose.geometry.pose import invert, pose_from
from panopose.geometry.rays import lengths, normalised
from panopose.geometry.reframing import reframed, reframed_mask
from panopose.ground.road import road_ahead
from panopose.tracking.result import Segment

FOCAL_PIXELS = 360
LANE_HALF_WIDTH, LANE_REACH = 1.0, 8
"""In camera heights: the lane that the car is about to drive on."""
STEPS = np.arange(0.06, 3.6, 0.06)
"""The lengths that are tried, in camera heights."""
MIN_SCENE_RANGE = 2.5
"""In camera heights: most of what a car's camera sees is further away."""
MIN_CORRELATION = 0.6
MIN_PIXELS, _SEARCHED_PIXELS = 300, 1000
_NOISE_LEVELS = 2
_SURE_STEPS, _SURE_SHARE = 3, 0.15
DRIFT, NOISE = 0.002, 0.02
"""As shares: how far the tracker's scale wanders with each keyframe, and how far one measurement of the road is off."""


@dataclass(frozen=True)
class _Frame:
    fine: np.ndarray
    """Local contrast with its gradients, and 1 where it is not masked, (h, w, 4)."""
    coarse: np.ndarray


def scaled_by_road(
    segment: Segment, keyframes: np.ndarray, picture: Callable[[int], Picture], camera: Pinhole, camera_height: float
) -> Segment | None:
    """None if the road shows in no step."""
    small = camera.resized(min(camera.width, round(camera.width * FOCAL_PIXELS / camera.fx)))
    frame = lru_cache(maxsize=2)(lambda key: _prepared(picture(key), camera, small))
    T, rays = segment.T_world_camera[np.searchsorted(segment.frames, keyframes)], pixel_rays(small).astype(np.float32)
    steps = invert(T[:-1]) @ T[1:]
    found = [
        _step_in_heights(frame(a), frame(b), step, _least_step(segment, b, step), small, rays)
        for (a, b), step in zip(pairwise(keyframes), steps, strict=True)
    ]
    heights, weights = np.transpose(found)
    if not weights.any():
        return None
    ratios = np.log(camera_height * heights / lengths(steps[:, :3, 3]).clip(min=1e-12))
    factors = np.exp(_smoothed(ratios, weights, np.isin(keyframes[1:-1], segment.guessed_scale)))
    by_step = factors[np.searchsorted(keyframes, segment.frames, side="right").clip(1, len(factors)) - 1]
    agreeing = int(np.sum((weights > 0) & (np.abs(ratios - np.log(factors)) < 3 * NOISE)))
    is_unsure = agreeing < max(min(_SURE_STEPS, len(steps)), np.count_nonzero(weights) / 2, _SURE_SHARE * len(steps))
    return replace(_rescaled(segment, by_step), camera_height=camera_height, unsure_metres=bool(is_unsure))


def _least_step(segment: Segment, frame: int, step: np.ndarray) -> float:
    """In camera heights. A lorry ahead or the car's own shadow hardly moves in the image, and fits a shorter one."""
    centre = segment.T_world_camera[np.searchsorted(segment.frames, frame), :3, 3]
    ranges = lengths(segment.points[segment.observations.in_frame(frame).track] - centre)
    return float(MIN_SCENE_RANGE * lengths(step[:3, 3]) / np.median(ranges)) if len(ranges) else STEPS[0]


def _prepared(picture: Picture, camera: Pinhole, small: Pinhole) -> _Frame:
    grey = reframed(cv2.cvtColor(picture.image, cv2.COLOR_RGB2GRAY), camera, small).astype(np.float32)
    usable = reframed_mask(picture.mask, camera, small).astype(np.float32)

    def contrast(blur: float) -> np.ndarray:
        detail = cv2.GaussianBlur(grey, (0, 0), blur) - cv2.GaussianBlur(grey, (0, 0), 4 * blur)
        return detail / np.sqrt(cv2.blur(detail**2, (21, 11)) + _NOISE_LEVELS**2)

    fine = contrast(0.8)
    slopes = [cv2.Sobel(fine, -1, x, 1 - x, ksize=1, scale=0.5) for x in (1, 0)]
    return _Frame(cv2.merge([fine, *slopes, usable]), contrast(1.5))


def _step_in_heights(
    first: _Frame, second: _Frame, T_first_second: np.ndarray, least: float, camera: Pinhole, rays: np.ndarray
) -> tuple[float, float]:
    """The step's length, and how much it counts, from 0 to 1."""
    if T_first_second[2, 3] < 0:  # the road is taken from the frame that is further along it
        first, second, T_first_second = second, first, invert(T_first_second)
    R, direction = T_first_second[:3, :3], normalised(T_first_second[:3, 3])
    travel = R.T @ direction
    if travel[2] < 0.8:
        return 1.0, 0.0
    normal = normalised(np.array([0, 1, 0]) - travel[1] * travel)  # a car moves parallel to the road
    lane = road_ahead(rays, normal, LANE_HALF_WIDTH, LANE_REACH) & (second.fine[..., 3] > 0)
    if (count := int(lane.sum())) < MIN_PIXELS:
        return 1.0, 0.0
    turned, basis = rays[lane] @ R.T, rays[lane] @ np.stack([normal, np.cross(normal, travel)], axis=1)

    some = slice(None, None, 1 + count // _SEARCHED_PIXELS)
    tried, _ = _sampled(first.coarse, turned[some] + (STEPS[:, None] * basis[some, 0])[..., None] * direction, camera)
    scores = _correlation(tried, second.coarse[lane][some])
    plane, target = np.zeros(2), second.fine[lane][:, 0]
    plane[0] = STEPS[np.where(least < STEPS, scores, -1).argmax()]
    for _ in range(6):
        points = turned + (basis @ plane)[:, None] * direction
        [seen], [inside] = _sampled(first.fine, points[None], camera)
        errors, inside = seen[:, 0] - target, inside & (seen[:, 3] > 0.99)
        flow = (direction[:2] - points[:, :2] / points[:, 2:] * direction[2]) / points[:, 2:] * [camera.fx, camera.fy]
        J = (seen[:, 1:3] * flow).sum(axis=1, keepdims=True) * basis
        weighted = J.T * (inside / (1 + (errors / 0.5) ** 2))
        # Noise in the gradients makes a plain step fall short.
        plane -= 1.3 * np.linalg.solve(weighted @ J + 1e-3 * np.eye(2), weighted @ errors)
    match = float(_correlation(seen[:, 0] * inside, target))
    is_road = match > MIN_CORRELATION and plane[0] > max(least, STEPS[0]) and abs(plane[1]) < 0.2 * plane[0]
    return (float(lengths(plane)), match**2) if is_road else (1.0, 0.0)


def _sampled(image: np.ndarray, points: np.ndarray, camera: Pinhole) -> tuple[np.ndarray, np.ndarray]:
    pixels, inside = camera.project(points.astype(np.float32))
    rows = -(-inside.size // 1024)  # OpenCV's sides are short
    flat = np.resize(pixels.reshape(-1, 2) - np.float32(0.5), (rows, 1024, 2))
    values = cv2.remap(image, flat, None, cv2.INTER_LINEAR).reshape(-1, *image.shape[2:])[: inside.size]
    return values.reshape(*inside.shape, *image.shape[2:]), inside


def _correlation(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a @ b / (np.sqrt(np.square(a).sum(axis=-1) * (b @ b)) + 1e-6)


def _smoothed(values: np.ndarray, weights: np.ndarray, breaks: np.ndarray) -> np.ndarray:
    """A random walk through the values, robust to runs of wrong ones. It may jump where there are `breaks`."""
    stiffness = np.where(breaks, 1, (NOISE / DRIFT) ** 2)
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
