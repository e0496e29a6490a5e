"""Whether true poses agree with the images' own motion, and under which conventions they would."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera
from panopose.geometry.conventions import Convention, all_conventions
from panopose.geometry.pose import angle_between, invert, rotation_angle
from panopose.tracking.features.matching import FIRST_GAP, PairMotion, sample_motions
from panopose.tracking.result import Tracked

PANORAMA_WIDTH, PINHOLE_WIDTH = 512, 576
PAIRS = 5
_MIN_WIDTH_TO_REFUTE = 256
"""Narrower frames can show that another convention fits, but not that none does."""
_ROTATION_SLACK_DEG, _ROTATION_SLACK_PIXELS, _DIRECTION_SLACK_DEG = 0.4, 0.75, 12
_LEAST_STEP = 0.05
"""In camera heights. Between photos that are closer, the direction is chance."""
_CLEARLY = 3
"""The factor by which another convention must be better, since one of hundreds is a little better by chance."""
_GROSS_ROTATION_DEG, _GROSS_DIRECTION_DEG = 10, 45


@dataclass(frozen=True)
class Finding:
    is_mismatch: bool = False
    pairs: int = 0
    """Those that showed a motion. With fewer than two, nothing is concluded."""
    fitting: tuple[Convention, ...] = ()
    """The conventions that fit best and cannot be told apart, the commonest first."""
    rotation_deg: float = 0
    """The mean disagreement under the convention that was checked, as is `direction_deg`."""
    direction_deg: float | None = None


def check_poses(picture: Callable[[int], Picture], camera: Camera, poses: np.ndarray, meant: Convention) -> Finding:
    """`poses` (n, 4, 4) are as they were read, and `picture` gives any of the n frames at the size of `camera`."""
    motions = sample_motions(picture, camera, len(poses), _starts(poses))
    return judge(motions, camera, poses, meant)


def site_motions(site: Tracked) -> list[PairMotion]:
    """Of a few of a tour's verified pairs. Photos that are so far apart cannot be matched by their corners alone."""
    pairs = [(segment, pair) for segment in site.segments for pair in segment.pairs]
    motions = []
    for segment, pair in pairs[:: max(1, len(pairs) // (2 * PAIRS))]:
        first, second = segment.T_world_camera[np.searchsorted(segment.frames, pair)]
        T = invert(first) @ second
        length = np.linalg.norm(T[:3, 3])
        motions.append(PairMotion(*pair, T[:3, :3], T[:3, 3] / length if length > _LEAST_STEP else None))
    return motions


def judge(motions: list[PairMotion], camera: Camera, poses: np.ndarray, meant: Convention) -> Finding:
    if len(motions) < 2:
        return Finding(pairs=len(motions))
    conventions = all_conventions()
    rotation, direction = _errors_deg(motions, poses, conventions)
    slack = max(_ROTATION_SLACK_DEG, _ROTATION_SLACK_PIXELS * math.degrees(camera.pixel_angle))
    errors = np.hypot(rotation / slack, np.nan_to_num(direction) / _DIRECTION_SLACK_DEG)
    gross = (rotation > _GROSS_ROTATION_DEG) | (direction > _GROSS_DIRECTION_DEG)
    costs, own = np.log1p(errors).mean(axis=1), conventions.index(meant)  # the logarithm bears one bad pair
    best = int(costs.argmin())
    best_fits = np.median(errors[best]) < _CLEARLY and gross[best].mean() < 0.25
    fitting = [one for one, cost in zip(conventions, costs, strict=True) if cost <= 1.15 * costs[best] + 0.02]
    travels = ~np.isnan(direction[own])
    is_refuted = camera.width >= _MIN_WIDTH_TO_REFUTE and gross[own, travels].sum() >= max(3, 0.75 * len(motions))
    is_beaten = best_fits and _is_clearly_better(errors[best], errors[own])
    return Finding(
        is_mismatch=bool(is_beaten or is_refuted),
        pairs=len(motions),
        fitting=tuple(fitting) if best_fits else (),
        rotation_deg=float(rotation[own].mean()),
        direction_deg=float(direction[own, travels].mean()) if travels.any() else None,
    )


def _starts(poses: np.ndarray) -> list[int]:
    """In each part of the sequence, where it turns much. Where it turns most may be a glitch in the truth."""
    gap = min(FIRST_GAP, max(1, len(poses) - PAIRS))
    turns = rotation_angle(poses[:-gap, :3, :3].mT @ poses[gap:, :3, :3])
    parts = np.array_split(np.arange(len(turns)), min(PAIRS, len(turns)))
    return [int(part[np.argsort(turns[part], kind="stable")[3 * (len(part) - 1) // 4]]) for part in parts]


def _errors_deg(
    motions: list[PairMotion], poses: np.ndarray, conventions: Sequence[Convention]
) -> tuple[np.ndarray, np.ndarray]:
    """Of rotation and direction, (conventions, pairs). A direction is NaN where either side has none."""
    ends = poses[[index for motion in motions for index in (motion.first, motion.second)]]
    T_world_camera = np.stack([convention.to_ours(ends) for convention in conventions])
    steps = invert(T_world_camera[:, ::2]) @ T_world_camera[:, 1::2]
    rotation = rotation_angle(np.stack([motion.R_first_second.T for motion in motions]) @ steps[..., :3, :3])
    seen = np.stack([np.full(3, np.nan) if motion.direction is None else motion.direction for motion in motions])
    travel = steps[..., :3, 3]
    direction = np.where(np.linalg.norm(travel, axis=-1) > 1e-7, angle_between(travel, seen[None]), np.nan)
    return np.degrees(rotation), np.degrees(direction)


def _is_clearly_better(errors: np.ndarray, own: np.ndarray) -> bool:
    """On two pairs or more and on the whole, with no pair to say the opposite."""
    wins, losses = own > np.maximum(1, _CLEARLY * errors), errors > np.maximum(1, _CLEARLY * own)
    typical = np.sort(errors)[: len(errors) - (len(errors) >= PAIRS)].mean()
    return bool(wins.sum() >= 2 and not losses.any() and own.mean() > _CLEARLY * typical)
