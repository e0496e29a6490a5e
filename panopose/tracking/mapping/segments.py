"""From synchronised keyframes to the poses of all frames, and the points."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from panopose.geometry.pose import invert, transform
from panopose.tracking.mapping.bundle import MIN_POINTS, Adjusted, adjust, reprojection_errors, resect
from panopose.tracking.mapping.keyframe_graph import KeyframeGraph, Layout
from panopose.tracking.mapping.lens import Lens
from panopose.tracking.observations import Observations
from panopose.tracking.options import TrackerOptions
from panopose.tracking.result import Segment, Status


class Quality(NamedTuple):
    status: Status
    inliers: int = 0
    error_deg: float = np.nan

    @classmethod
    def of(cls, status: Status, errors: np.ndarray) -> "Quality":
        """From the inliers' errors in radians."""
        return cls(status, len(errors), float(np.degrees(np.median(errors)))) if len(errors) else cls(status)


def map_segment(graph: KeyframeGraph, layout: Layout) -> tuple[Segment, dict[int, Quality]]:
    """Adjust the keyframes, and resect the other frames. Edits get no pose, except that two keyframes must."""
    camera, options, left_out = graph.tracks.camera, graph.tracks.options, graph.tracks.edited
    if len(set(layout.keyframes) - left_out) < 2:
        left_out = left_out - set(layout.keyframes)
    adjusted = adjust_keyframes(graph, layout, options)
    is_point = np.isfinite(adjusted.deviation) & (adjusted.range_error < options.max_range_error) & layout.moves
    point_rows, limit = np.cumsum(is_point) - 1, options.max_reprojection_error * camera.pixel_angle
    poses, qualities, observations = [], {}, []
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
        poses.append(T)
        qualities[frame] = _quality(errors[inliers], is_key, frame in graph.predicted_frames)
        inliers &= is_point[rows]
        observations.append(Observations.of(frame, point_rows[rows[inliers]], seen.ray[inliers]))
    T_first_world = invert(poses[0])
    segment = Segment(
        frames=np.array(list(qualities)),
        T_world_camera=T_first_world @ np.stack(poses),
        points=transform(T_first_world, adjusted.landmarks[is_point].positions),
        colours=graph.colours[adjusted.tracks[is_point]],
        observations=Observations.joined(observations),
        loops=tuple(loop for loop in sorted(graph.loops) if loop[0] in layout.keyframes),
        guessed_scale=layout.guessed_scale,
        costs=adjusted.costs,
    )
    return segment, qualities


def adjust_keyframes(
    graph: KeyframeGraph, layout: Layout, options: TrackerOptions, lens: Lens | None = None
) -> Adjusted:
    seen = graph.observations.in_frames(layout.keyframes)
    seen = seen[np.bincount(seen.track)[seen.track] > 1]
    seen, typical = replace(seen, frame=np.searchsorted(layout.keyframes, seen.frame)), float(np.median(layout.ranges))
    return adjust(layout.T_world_camera, seen, layout.priors, typical, graph.tracks.camera.pixel_angle, options, lens)


def _frames_with_their_keyframes(graph: KeyframeGraph, layout: Layout) -> list[tuple[int, int]]:
    """Each keyframe, and the frames from it to the next one of any part, with its place in the layout."""
    following = dict(zip(graph.keyframes, [*graph.keyframes[1:], graph.keyframes[-1] + 1], strict=True))
    return [(frame, place) for place, key in enumerate(layout.keyframes) for frame in range(key, following[key])]


def _sound_tracks(seen: Observations, adjusted: Adjusted) -> tuple[Observations, np.ndarray]:
    """The observations whose tracks are inliers, and their rows in `adjusted`."""
    rows = np.searchsorted(adjusted.tracks, seen.track)
    sound = rows < len(adjusted.tracks)
    sound[sound] = (adjusted.tracks[rows[sound]] == seen.track[sound]) & np.isfinite(adjusted.deviation[rows[sound]])
    return seen[sound], rows[sound]


def _quality(errors: np.ndarray, is_key: bool, is_predicted: bool) -> Quality:
    status = Status.KEYFRAME if is_key else Status.RESECTED
    return Quality.of(Status.NETWORK if is_predicted and len(errors) < MIN_POINTS else status, errors)
