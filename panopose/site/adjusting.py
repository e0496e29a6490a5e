"""One bundle adjustment for the photos and clips that a part of the site's graph links."""

from dataclasses import replace

import numpy as np

from panopose.geometry.pose import invert
from panopose.geometry.rays import lengths
from panopose.metrics.alignment import align
from panopose.site.averaging import ALONG_A_CLIP, BY_RANGE, Part, averaged, weighted
from panopose.site.graph import Map
from panopose.site.pairs import Shared, floor_depth, shared_corners
from panopose.site.pieces import Piece, carried
from panopose.sync import PoseGraph
from panopose.tracking.mapping.bundle import Adjusted, adjust, reprojection_errors
from panopose.tracking.mapping.segments import Quality
from panopose.tracking.observations import Observations
from panopose.tracking.options import DEFAULTS, TrackerOptions
from panopose.tracking.result import Segment, Status

_FROM_AFAR = replace(DEFAULTS, noise_floors=(30, 15, 8, 4, 2, 1, 0.5, *DEFAULTS.noise_floors[1:]))
"""A pair's length is rough, so at first its points miss by degrees."""
_TYPICAL_RANGE, _SETTLED, _MOST_PASSES = 2.0, 0.01, 5


def adjusted_part(part: Part, pixel_angle: float, in_threads: Map) -> tuple[Segment, dict[int, Quality]]:
    """In camera heights, with how well each photo fits. The views are adjusted first, and then all keyframes."""
    pairs = [
        (part.views[first], part.views[second], link.T_first_second) for (first, second), link in part.links.items()
    ]
    found = list(in_threads(lambda pair: shared_corners(*pair), pairs))
    T, priors = averaged(part, [floor_depth(*pair, both) for pair, both in zip(pairs, found, strict=True)])
    seen, colours = _tracks(part, found)
    adjusted = _settled(T, seen, priors, pixel_angle, _FROM_AFAR)
    seen, keyframes = replace(seen, frame=part.frames[seen.frame].astype(np.int32)), part.frames
    poses = dict(zip(part.frames.tolist(), adjusted.T_world_camera, strict=True))
    if part.pieces:
        for piece in part.pieces:
            own = piece.segment.observations
            seen = Observations.joined([seen, replace(own, track=own.track + len(colours))])
            colours = np.concatenate([colours, piece.segment.colours])
            poses |= _followers(piece, piece.views, piece.keyframes, poses)
        keyframes = np.array(sorted(poses))
        T, of_keys = np.stack([poses[frame] for frame in keyframes]), seen[np.isin(seen.frame, keyframes)]
        of_keys = of_keys[np.bincount(of_keys.track)[of_keys.track] > 1]
        of_keys = replace(of_keys, frame=np.searchsorted(keyframes, of_keys.frame))
        adjusted = _settled(T, of_keys, _keyframe_priors(part, keyframes, T), pixel_angle, DEFAULTS)
        poses = dict(zip(keyframes.tolist(), adjusted.T_world_camera, strict=True))
        for piece in part.pieces:
            poses |= _followers(piece, piece.keyframes, np.arange(len(piece.segment.frames)), poses)
    return _segment(part, poses, seen, colours, adjusted, pixel_angle)


def _settled(
    T: np.ndarray, seen: Observations, priors: PoseGraph, pixel_angle: float, options: TrackerOptions
) -> Adjusted:
    """A path whose scale must change along it gives way slowly, so it is adjusted until it stays."""
    for _ in range(_MOST_PASSES):
        adjusted = adjust(T, seen, priors, _TYPICAL_RANGE, pixel_angle, options)
        before, T, options = T, adjusted.T_world_camera, DEFAULTS
        if lengths(align(T, before, "sim3")[:, :3, 3] - T[:, :3, 3]).max() < _SETTLED:
            break
    return adjusted


def _tracks(part: Part, found: list[Shared]) -> tuple[Observations, np.ndarray]:
    """Each corner is a track, with its rays in the views that its own is linked to. They are in the cameras' axes."""
    views, firsts = part.views, np.cumsum([0, *(len(view.corners) for view in part.views)])
    seen = [
        Observations.of(other, firsts[own] + rows, rays @ views[other].R_level_camera)
        for ends, both in zip(part.links, found, strict=True)
        for (own, other), (rows, rays) in zip((ends, ends[::-1]), both, strict=True)
    ]
    for k, view in enumerate(views):
        seen.append(Observations.of(k, np.arange(*firsts[k : k + 2]), view.corners.rays @ view.R_level_camera))
    joined = Observations.joined(seen)
    return joined[np.bincount(joined.track)[joined.track] > 1], np.concatenate([view.colours for view in views])


def _keyframe_priors(part: Part, keyframes: np.ndarray, T_world_camera: np.ndarray) -> PoseGraph:
    """They hold what points do not: the clips' own steps, and the pairs as they are."""
    pairs = np.searchsorted(keyframes, _pairs(part))
    own = [np.searchsorted(keyframes, piece.segment.frames[piece.keyframes]) for piece in part.pieces]
    steps = [piece.keyframe_steps(T_world_camera[rows]) for piece, rows in zip(part.pieces, own, strict=True)]
    ends = np.concatenate([pairs, *(np.c_[rows[:-1], rows[1:]] for rows in own)])
    T = np.concatenate([invert(T_world_camera[pairs[:, 0]]) @ T_world_camera[pairs[:, 1]], *steps])
    errors = np.where(np.arange(len(ends))[:, None] < len(pairs), BY_RANGE, ALONG_A_CLIP)
    return weighted(len(keyframes), ends, T, errors)


def _pairs(part: Part) -> list[tuple[int, int]]:
    return sorted(
        tuple(part.frames[list(ends)].tolist()) for ends, link in part.links.items() if np.isfinite(link.odds)
    )


def _followers(
    piece: Piece, anchors: np.ndarray, rows: np.ndarray, poses: dict[int, np.ndarray]
) -> dict[int, np.ndarray]:
    frames = piece.segment.frames
    T = carried(piece.segment.T_world_camera, anchors, np.stack([poses[frame] for frame in frames[anchors]]))
    return dict(zip(frames[rows].tolist(), T[rows], strict=True))


def _segment(
    part: Part,
    poses: dict[int, np.ndarray],
    seen: Observations,
    colours: np.ndarray,
    adjusted: Adjusted,
    pixel_angle: float,
) -> tuple[Segment, dict[int, Quality]]:
    frames, segments = np.array(sorted(poses)), [piece.segment for piece in part.pieces]
    photos = sorted(set(part.frames.tolist()).difference(*(piece.frames for piece in part.pieces)))
    is_sound, rows = np.isfinite(adjusted.deviation), np.full(len(colours), -1)
    rows[adjusted.tracks[is_sound]] = np.flatnonzero(is_sound)
    is_point = is_sound & (adjusted.range_error < DEFAULTS.max_range_error)
    seen, point_rows, qualities, kept = seen[rows[seen.track] >= 0], np.cumsum(is_point) - 1, {}, []
    for frame in frames.tolist():
        own = seen.in_frame(frame)
        errors = reprojection_errors(poses[frame], own.ray, adjusted.landmarks[rows[own.track]])
        inliers = errors < DEFAULTS.max_reprojection_error * pixel_angle
        qualities[frame] = Quality.of(Status.KEYFRAME, errors[inliers])
        own = own[inliers & is_point[rows[own.track]]]
        kept.append(Observations.of(frame, point_rows[rows[own.track]], own.ray))

    def gathered(name: str) -> tuple:
        return tuple(sorted(one for segment in segments for one in getattr(segment, name)))

    segment = Segment(
        frames,
        np.stack([poses[frame] for frame in frames]),
        adjusted.landmarks[is_point].positions,
        colours[adjusted.tracks[is_point]],
        Observations.joined(kept),
        costs=adjusted.costs,
        photos=tuple(photos),
        pairs=tuple(sorted([*_pairs(part), *gathered("pairs")])),
        **{name: gathered(name) for name in ("loops", "guessed_scale", "unexplained", "torn")},  # type: ignore[arg-type]
    )
    return segment, {frame: qualities[frame] for frame in photos}
