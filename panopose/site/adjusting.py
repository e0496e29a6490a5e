"""One bundle adjustment for the photos and clips that a part of the site's graph links."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import bsr_array, csr_array, diags_array, eye_array, hstack, kron
from scipy.sparse.linalg import spsolve

from panopose.geometry.pose import invert, pose_from
from panopose.geometry.rays import lengths, normalised, tangents
from panopose.metrics.alignment import align
from panopose.site.graph import Ends, Link, Map
from panopose.site.pairs import shared_corners
from panopose.site.pieces import Piece, T_camera_level, carried
from panopose.site.views import View
from panopose.sync import PoseGraph, synchronise
from panopose.tracking.mapping.bundle import Adjusted, adjust, reprojection_errors
from panopose.tracking.mapping.segments import Quality
from panopose.tracking.observations import Observations
from panopose.tracking.options import DEFAULTS, TrackerOptions
from panopose.tracking.result import Segment, Status

_FROM_AFAR = replace(DEFAULTS, noise_floors=(30, 15, 8, 4, 2, 1, 0.5, *DEFAULTS.noise_floors[1:]))
"""A pair's length is rough, so at first its points miss by degrees."""
_TYPICAL_RANGE, _SETTLED, _MOST_PASSES = 2.0, 0.01, 5
_UNIT_DEVIATION = 0.3
_OF_A_PAIR, _OF_A_CLIP = (0.5, 0.1, 0.02), (0.1, 0.05, 0.002)
"""How far a step is off: in degrees, as a share of its length, and in camera heights."""


@dataclass(frozen=True)
class Part:
    """Views that are linked, numbered in the order of their frames."""

    frames: np.ndarray
    views: list[View]
    links: dict[Ends, Link]
    pieces: list[Piece]


def adjusted_part(part: Part, pixel_angle: float, in_threads: Map) -> tuple[Segment, dict[int, Quality]]:
    """In the network's unit, and with how well each photo fits. The views are adjusted first, and then all keyframes."""
    (seen, colours), (T, priors) = _tracks(part, in_threads), _averaged(part)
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


def _tracks(part: Part, in_threads: Map) -> tuple[Observations, np.ndarray]:
    """Each corner is a track, with its rays in the views that its own is linked to. They are in the cameras' axes."""
    views, firsts = part.views, np.cumsum([0, *(len(view.corners) for view in part.views)])
    found = in_threads(
        lambda ends: shared_corners(*(views[end] for end in ends), part.links[ends].T_first_second), list(part.links)
    )
    seen = [
        Observations.of(other, firsts[own] + rows, rays @ views[other].R_level_camera)
        for ends, both in zip(part.links, found, strict=True)
        for (own, other), (rows, rays) in zip((ends, ends[::-1]), both, strict=True)
    ]
    for k, view in enumerate(views):
        seen.append(Observations.of(k, np.arange(*firsts[k : k + 2]), view.corners.rays @ view.R_level_camera))
    joined = Observations.joined(seen)
    return joined[np.bincount(joined.track)[joined.track] > 1], np.concatenate([view.colours for view in views])


def _averaged(part: Part) -> tuple[np.ndarray, PoseGraph]:
    """The views' poses from their links alone, and those links with each clip's steps in the unit that fits best.

    A pair's direction is much surer than its length. And the network's unit is the camera's height, which may differ
    from clip to clip, so each but the longest has a scale of its own.
    """
    to_level, count = np.stack([T_camera_level(view) for view in part.views]), len(part.views)
    ends, links = np.array(list(part.links)), list(part.links.values())
    T = to_level[ends[:, 0]] @ np.stack([link.T_first_second for link in links]) @ invert(to_level[ends[:, 1]])
    graph = _graph(count, ends, T, is_step := np.isinf([link.odds for link in links]))
    R = synchronise(graph)[:, :3, :3]
    steps, others = graph.steps(R), sorted(part.pieces, key=lambda piece: -len(piece.views))[1:]
    in_piece = np.reshape([np.isin(part.frames[ends[:, 0]], one.frames) & is_step for one in others], (-1, len(T))).T
    along = normalised(steps + 1e-9)
    axes = np.concatenate([tangents(along), along[:, None]], axis=1)
    sureness = 1 / (graph.lengths()[:, None] * np.where(is_step[:, None], 0.02, [0.01, 0.01, 0.1]) + 0.005)
    whitening = bsr_array((axes * sureness[..., None], np.arange(len(T)), np.arange(len(T) + 1))).tocsr()
    between = kron(
        eye_array(count, format="csr")[ends[:, 1]] - eye_array(count, format="csr")[ends[:, 0]], eye_array(3)
    )
    A = whitening @ hstack([between, csr_array(np.repeat(in_piece, 3, axis=0) * -steps.reshape(-1, 1))]).tocsc()[:, 3:]
    b, trust = whitening @ steps.ravel(), np.ones(steps.size)
    holding = diags_array(np.r_[np.zeros(3 * count - 3), np.full(len(others), _UNIT_DEVIATION**-2)])
    for _ in range(4):
        solution = spsolve((A.T * trust @ A + holding).tocsc(), A.T @ (trust * b))
        trust = np.repeat(1 / np.hypot(1, lengths((A @ solution - b).reshape(-1, 3)) / 2), 3)
    centres, growth = np.split(np.r_[0, 0, 0, solution], [3 * count])
    T = pose_from(T[:, :3, :3], T[:, :3, 3] * (1 + in_piece @ growth.clip(-0.8))[:, None])
    return pose_from(R, centres.reshape(-1, 3)), _graph(count, ends, T, is_step)


def _keyframe_priors(part: Part, keyframes: np.ndarray, T_world_camera: np.ndarray) -> PoseGraph:
    """They hold what points do not: the clips' own steps, and the pairs as they are."""
    pairs = np.searchsorted(keyframes, _pairs(part))
    own = [np.searchsorted(keyframes, piece.segment.frames[piece.keyframes]) for piece in part.pieces]
    steps = [piece.keyframe_steps(T_world_camera[rows]) for piece, rows in zip(part.pieces, own, strict=True)]
    ends = np.concatenate([pairs, *(np.c_[rows[:-1], rows[1:]] for rows in own)])
    T = np.concatenate([invert(T_world_camera[pairs[:, 0]]) @ T_world_camera[pairs[:, 1]], *steps])
    return _graph(len(keyframes), ends, T, np.arange(len(ends)) >= len(pairs))


def _graph(count: int, ends: np.ndarray, T: np.ndarray, along_a_clip: np.ndarray) -> PoseGraph:
    degrees, share, least = np.where(along_a_clip[:, None], _OF_A_CLIP, _OF_A_PAIR).T
    return PoseGraph(count, *ends.T, T, 0.5 / np.radians(degrees) ** 2, (least + share * lengths(T[:, :3, 3])) ** -2)  # type: ignore[call-arg]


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
