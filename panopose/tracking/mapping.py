"""From synchronised keyframes to the poses of all frames, and the points."""

from dataclasses import dataclass

import numpy as np

from panopose.geometry.camera import Camera
from panopose.geometry.pose import invert, transform
from panopose.tracking.bundle import Adjusted, adjust
from panopose.tracking.keyframe_graph import KeyframeGraph, Layout
from panopose.tracking.observations import Observations
from panopose.tracking.resection import MIN_POINTS, reprojection_errors, resect
from panopose.tracking.result import Segment, Status

MAX_ERROR_PIXELS = 2
"""Of an inlier."""
MAX_RANGE_ERROR = 0.05
"""Of a point that is given out, as a share of its range."""


@dataclass(frozen=True)
class Quality:
    status: Status
    inliers: int
    error_deg: float


def map_segment(
    graph: KeyframeGraph, layout: Layout, camera: Camera, left_out: set[int]
) -> tuple[Segment, list[Quality]]:
    """The first camera is the world. Frames `left_out` get no pose, except that two keyframes must."""
    if len(set(layout.keyframes) - left_out) < 2:
        left_out = left_out - set(layout.keyframes)
    adjusted = _adjusted_keyframes(graph.observations, layout, camera)
    is_point = np.isfinite(adjusted.deviation) & (adjusted.range_error < MAX_RANGE_ERROR) & layout.moves
    point_rows, limit = np.cumsum(is_point) - 1, MAX_ERROR_PIXELS * camera.pixel_angle
    frames, poses, qualities, sightings = [], [], [], []
    for frame, place in _frames_with_their_keyframes(graph, layout):
        if frame in left_out:
            continue
        seen, rows = _sound_tracks(graph.observations.in_frame(frame), adjusted)
        T, is_key = adjusted.T_world_camera[place], frame == layout.keyframes[place]
        if not is_key and len(seen) >= MIN_POINTS:
            reach = layout.ranges[place] * (1 if layout.moves else 1e-9)
            T = resect(T[:3, 3], seen.ray.astype(float), adjusted.landmarks[rows], adjusted.deviation[rows], reach)
        errors = reprojection_errors(T, seen.ray, adjusted.landmarks[rows])
        inliers = errors < limit
        if not is_key and inliers.sum() < max(MIN_POINTS, len(seen) / 2):
            continue
        frames.append(frame)
        poses.append(T)
        qualities.append(_quality(errors[inliers], is_key, frame in graph.predicted_frames))
        inliers &= is_point[rows]
        sightings.append(Observations.of(frame, point_rows[rows[inliers]], seen.ray[inliers]))
    T_first_world = invert(poses[0])
    segment = Segment(
        frames=np.array(frames),
        T_world_camera=T_first_world @ np.stack(poses),
        points=transform(T_first_world, adjusted.landmarks[is_point].positions),
        colours=graph.colours[adjusted.tracks[is_point]],
        observations=Observations.joined(sightings),
        loops=tuple(loop for loop in sorted(graph.loops) if loop[0] in layout.keyframes),
        guessed_scale=layout.guessed_scale,
    )
    return segment, qualities


def _adjusted_keyframes(observations: Observations, layout: Layout, camera: Camera) -> Adjusted:
    seen = observations[np.isin(observations.frame, layout.keyframes)]
    seen = seen[np.bincount(seen.track)[seen.track] > 1]
    by_place = Observations(np.searchsorted(layout.keyframes, seen.frame), seen.track, seen.ray)
    return adjust(layout.T_world_camera, by_place, layout.priors, float(np.median(layout.ranges)), camera.pixel_angle)


def _frames_with_their_keyframes(graph: KeyframeGraph, layout: Layout) -> list[tuple[int, int]]:
    """Each keyframe, and the frames from it to the next one of any part, with its place in the layout."""
    following = dict(zip(graph.keyframes, [*graph.keyframes[1:], graph.keyframes[-1] + 1], strict=True))
    return [(frame, place) for place, key in enumerate(layout.keyframes) for frame in range(key, following[key])]


def _sound_tracks(seen: Observations, adjusted: Adjusted) -> tuple[Observations, np.ndarray]:
    """The sightings whose tracks are inliers, and their rows in `adjusted`."""
    rows = np.searchsorted(adjusted.tracks, seen.track)
    sound = rows < len(adjusted.tracks)
    sound[sound] = (adjusted.tracks[rows[sound]] == seen.track[sound]) & np.isfinite(adjusted.deviation[rows[sound]])
    return seen[sound], rows[sound]


def _quality(errors: np.ndarray, is_key: bool, is_predicted: bool) -> Quality:
    status = Status.KEYFRAME if is_key else Status.RESECTED
    return Quality(
        Status.NETWORK if is_predicted and len(errors) < MIN_POINTS else status,
        len(errors),
        float(np.degrees(np.median(errors))) if len(errors) else np.nan,
    )
