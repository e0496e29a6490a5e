"""Sets a segment's world and unit, by which way is down and how high the camera is."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera, Pinhole
from panopose.geometry.pose import pose_from
from panopose.geometry.rays import lengths, normalised
from panopose.tracking.levelling.gravity import find_gravity
from panopose.tracking.levelling.ground_plane import Surroundings, find_ground
from panopose.tracking.levelling.road_scale import scaled_by_road
from panopose.tracking.options import DEFAULTS, TrackerOptions
from panopose.tracking.result import Segment


def in_its_world(
    segment: Segment,
    keyframes: np.ndarray,
    picture_of: Callable[[int], Picture],
    camera: Camera,
    camera_height: float | None,
    options: TrackerOptions = DEFAULTS,
) -> Segment:
    """A drive's metres come from the road if it shows, and all others from the ground's points."""
    if isinstance(camera, Pinhole) and camera_height and segment.moves:
        scaled = scaled_by_road(segment, keyframes, picture_of, camera, camera_height)
        return scaled or levelled(segment, {}, camera, camera_height, options)[0]
    pictures = {frame: picture_of(frame) for frame in looked_at(keyframes, segment.moves)} if camera.wraps else {}
    return levelled(segment, pictures, camera, camera_height, options)[0]


def looked_at(frames: np.ndarray, moves: bool) -> list[int]:
    """The few whose pictures `levelled` needs. From one place, more would only count the same lines again."""
    count = np.clip(len(frames) // 12, 3, 8) if moves else 1
    return np.unique(frames[((np.arange(count) + 0.5) / count * len(frames)).astype(int)]).tolist()


def levelled(
    segment: Segment,
    pictures: Mapping[int, Picture],
    camera: Camera,
    camera_height: float | None,
    options: TrackerOptions = DEFAULTS,
) -> tuple[Segment, float]:
    """With y down and z along the first camera's heading; a drive keeps its first camera as the world, as KITTI does.

    In metres if `camera_height` is given and there is a ground. Also returns the factor on lengths.
    """
    T, around = segment.T_world_camera, Surroundings.of(segment)
    if camera.wraps:
        panoramas = ((T[np.searchsorted(segment.frames, frame), :3, :3], one) for frame, one in pictures.items())
        gravity = find_gravity(T[:, :3, :3], around, panoramas, options)
        R, ground, is_level = _R_level_world(gravity.down, T[0, :3, :3]), gravity.ground, gravity.is_level
    else:
        ground = find_ground(around, normalised(T[:, :3, 1].sum(axis=0)), options.max_ground_tilt_deg)
        R, is_level = T[0, :3, :3].T, True
    height = ground.height(camera_height) if ground else None
    scale = camera_height / height if camera_height and height else 1 / _unit(segment, around, options)
    return replace(
        segment,
        T_world_camera=pose_from(R @ T[:, :3, :3], scale * (T[:, :3, 3] - T[0, :3, 3]) @ R.T),
        points=scale * (segment.points - T[0, :3, 3]) @ R.T,
        camera_height=height and scale * height,
        is_level=is_level,
        unsure_metres=bool(camera_height and height and ground and ground.is_rough),
    ), scale


def _R_level_world(down: np.ndarray, R_world_first: np.ndarray) -> np.ndarray:
    """A camera that looks straight up or down is headed where the top or bottom of its picture points."""
    _, below, ahead = R_world_first.T
    right = normalised(np.cross(down, ahead if abs(ahead @ down) < 0.99 else -below * (ahead @ down)))
    return np.stack([right, down, np.cross(right, down)])


def _unit(segment: Segment, around: Surroundings, options: TrackerOptions) -> float:
    """Trainers clip at 0.2, and a bare surface can be several times nearer than any point."""
    if not len(ranges := lengths(np.concatenate(around.offsets))):
        return 1.0
    seen = segment.observations[:: 1 + len(segment.observations) // 200_000]
    centres = segment.T_world_camera[np.searchsorted(segment.frames, seen.frame), :3, 3]
    nearest, median = np.quantile(lengths(segment.points[seen.track] - centres), 1e-4), np.median(ranges)
    return float(np.clip(nearest / options.nearest_range, *(median / bound for bound in options.median_range[::-1])))
