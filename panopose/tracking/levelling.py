"""Finds which way is down and how high the camera is, and sets a segment's world and unit by them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from panopose.camera_height import check_camera_height as check_camera_height
from panopose.geometry.camera import Camera, Pinhole
from panopose.geometry.pose import pose_from
from panopose.geometry.rays import dot, lengths, normalised
from panopose.ground.road_scale import scaled_by_road
from panopose.tracking.result import Segment
from panopose.tracking.views import Picture

MAX_TILT_DEG = 30
"""How far the ground may lie from square to the cameras' mean down axis."""
LEVELLED_SWAY_DEG = 0.5
"""Cameras that sway less than this were levelled by their gyroscope, which knows better than a sloping floor."""
_FRAMES, _TRIALS, _MIN_POINTS = 40, 300, 15
_CROWD_DEG = 8
_THICKNESS = 0.015
"""Of the ground, as a share of the camera's height."""


def in_its_world(
    segment: Segment,
    keyframes: np.ndarray,
    picture_of: Callable[[int], Picture],
    camera: Camera,
    camera_height: float | None,
) -> Segment:
    """A drive keeps its first camera as the world, as KITTI does. Anything else is levelled."""
    if isinstance(camera, Pinhole) and not segment.moves:
        return segment
    if isinstance(camera, Pinhole) and camera_height:
        return (
            scaled_by_road(segment, keyframes, picture_of, camera, camera_height) or levelled(segment, camera_height)[0]
        )
    return levelled(segment, camera_height)[0]


def levelled(segment: Segment, camera_height: float | None = None) -> tuple[Segment, float]:
    """With y down and z along the first camera's heading. In metres if `camera_height` is given and there is a ground.

    Otherwise the unit is the median distance at which points were seen. Also returns the factor on lengths.
    """
    T = segment.T_world_camera
    down = normalised(T[:, :3, 1].sum(axis=0) + 1e-9 * T[0, :3, 1])
    ground = _ground(segment, down)
    if ground is not None and np.median(lengths(T[:, :3, 1] - down)) > np.radians(LEVELLED_SWAY_DEG):
        down = normalised(ground)
    height = None if ground is None else float(lengths(ground))
    scale = camera_height / height if camera_height and height else 1 / _median_range(segment)
    right = normalised(np.cross(down, T[0, :3, 2] + 1e-6 * T[0, :3, 1]))
    R = np.stack([right, down, np.cross(right, down)])
    return replace(
        segment,
        T_world_camera=pose_from(R @ T[:, :3, :3], scale * (T[:, :3, 3] - T[0, :3, 3]) @ R.T),
        points=scale * (segment.points - T[0, :3, 3]) @ R.T,
        camera_height=height and scale * height,
    ), scale


def _offsets(segment: Segment) -> list[np.ndarray]:
    """For frames spread along the path, the vectors to the points that each sees."""
    centres = segment.T_world_camera[:, :3, 3]
    walked = np.r_[0, np.cumsum(lengths(np.diff(centres, axis=0)))]
    rows = np.unique(np.searchsorted(walked, np.linspace(0, walked[-1], _FRAMES)))
    return [segment.points[segment.observations.in_frame(segment.frames[row]).track] - centres[row] for row in rows]


def _median_range(segment: Segment) -> float:
    ranges = lengths(np.concatenate(_offsets(segment)))
    return float(np.median(ranges)) if len(ranges) else 1.0


def _ground(segment: Segment, down: np.ndarray) -> np.ndarray | None:
    """The vector from a camera to the ground. Each frame finds its own plane, so hills and stairs do no harm."""
    rng, frames = np.random.default_rng(0), _offsets(segment)
    feet = np.array([foot for offsets in frames if (foot := _plane_below(offsets, down, rng)) is not None])
    if not len(feet):
        return None
    heights = lengths(feet)
    agreeing = np.abs(heights / np.quantile(heights, 0.5, method="higher") - 1) < 0.15
    if agreeing.sum() < len(frames) / 3:
        return None
    return normalised(np.median(normalised(feet[agreeing]), axis=0)) * np.median(heights[agreeing])


def _plane_below(offsets: np.ndarray, down: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """The foot of the perpendicular on the plane with the most points on it and the fewest under it."""
    below = offsets[normalised(offsets) @ down > 0.15]
    if len(below) < _MIN_POINTS:
        return None
    a, b, c = below[rng.integers(len(below), size=(3, _TRIALS))]
    normals = normalised(np.cross(b - a, c - a))
    level = (np.abs(normals @ down) > np.cos(np.radians(MAX_TILT_DEG))) & (dot(normals, a) * (normals @ down) > 0)
    if not level.any():
        return None
    planes = normals[level] / dot(normals, a)[level, None]  # a plane holds the points p for which p · plane = 1
    depths = planes @ below.T - 1
    # Votes go by the share of the view, or a patterned bed would outvote a plain floor.
    rays = normalised(below)
    votes = 1 / (rays @ rays.T > np.cos(np.radians(_CROWD_DEG))).sum(axis=1)
    plane = planes[((np.abs(depths) < _THICKNESS) @ votes - (depths > 0.15) @ votes).argmax()]
    for _ in range(2):
        if (on := np.abs(below @ plane - 1) < _THICKNESS).sum() < _MIN_POINTS:
            return None
        weights = 1 / lengths(below[on])  # far points are less sure
        plane = np.linalg.lstsq(below[on] * weights[:, None], weights)[0]
    return plane / (plane @ plane)
