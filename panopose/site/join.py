"""Joins the parts and photos of a site into as few models as their images confirm."""

import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from typing import IO

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from panopose.geometry.pose import pose_from
from panopose.site.adjusting import adjusted_part
from panopose.site.averaging import Part
from panopose.site.chapters import Pictures
from panopose.site.graph import Ends, SiteGraph
from panopose.site.pieces import Piece, unit_of, walked
from panopose.site.views import View, view_of
from panopose.site.views.axes import DOWN
from panopose.tracking.guide import SiteNetwork
from panopose.tracking.levelling.ground_plane import Surroundings, find_ground
from panopose.tracking.levelling.world import levelled, looked_at
from panopose.tracking.mapping.segments import Quality
from panopose.tracking.options import DEFAULTS
from panopose.tracking.result import Segment, Status, Tracked, largest_first
from panopose.tracking.tracker import Show
from panopose.tracking.views import append_to

_MAX_THREADS = 8
_GROUND_DOUBT = 0.2
"""A ground that is this much nearer or further than the network's floor is a bed or a table."""


def join_site(
    tracked: Tracked,
    pictures: Pictures,
    network: SiteNetwork,
    camera_height: float | None,
    show: Show = lambda *_: None,
) -> Tracked:
    """`tracked` has a segment for each part of each clip, and its photos are `Status.UNPLACED`."""
    pieces = [Piece.of(segment, tracked) for segment in tracked.segments]
    photos = [frame for frame, status in enumerate(tracked.status) if status == Status.UNPLACED]
    downs = dict.fromkeys(photos) | {frame: piece.down(frame) for piece in pieces for frame in piece.frames}
    if len(frames := sorted(downs)) < 2:
        return tracked
    number, threads = {frame: k for k, frame in enumerate(frames)}, min(max(cv2.getNumThreads(), 1), _MAX_THREADS)
    with (
        threadpool_limits(1, "blas"),
        ThreadPoolExecutor(threads) as pool,
        tempfile.TemporaryFile(prefix="panopose-") as file,
    ):
        jobs = (
            pool.submit(view_of, one, network, downs[frame])
            for frame, one in zip(frames, pictures(frames), strict=True)
        )
        views = _kept_in(file, _in_order(jobs, 2 * threads), lambda done: show(done, len(frames), "looking"))
        steps = dict[Ends, np.ndarray]()
        for piece in pieces:
            own = [number[frame] for frame in piece.frames]
            steps.update(zip(pairwise(own), piece.steps([views[k] for k in own]), strict=True))
        graph = SiteGraph(views, steps, pool.map)
        graph.connect(list(pairwise(range(len(views)))), lambda done, total: show(done, total, "pairing"))

        parts = list(_parts(graph, np.array(frames), views, pieces))
        for done, part in enumerate(parts):
            show(done, len(parts), "adjusting")
            segment, qualities = adjusted_part(part, tracked.camera.pixel_angle, pool.map)
            others = [one for one in tracked.segments if not any(one is piece.segment for piece in part.pieces)]
            segment = _in_its_world(segment, part, tracked, pictures, camera_height)
            tracked = _with(tracked, largest_first([*others, segment]), qualities)
    return replace(tracked, is_metric=bool(camera_height and tracked.segments[0].camera_height)) if parts else tracked


def _with(tracked: Tracked, segments: list[Segment], photos: dict[int, Quality]) -> Tracked:
    status, inliers, error_deg = list(tracked.status), tracked.inliers.copy(), tracked.error_deg.copy()
    for frame, quality in photos.items():
        status[frame], inliers[frame], error_deg[frame] = quality
    return replace(tracked, segments=segments, status=status, inliers=inliers, error_deg=error_deg)


def _kept_in(file: IO[bytes], views: Iterator[View], show: Callable[[int], None]) -> list[View]:
    """Their cubes are most of them, and are read from the file as they are needed."""
    kept = []
    for view in views:
        kept.append((append_to(file, view.cube.tobytes()), view.cube.shape, replace(view, cube=view.cube[:0].copy())))
        show(len(kept))
    cubes = np.asarray(np.memmap(file, mode="c"))
    return [
        replace(view, cube=cubes[start : start + rows * columns].reshape(rows, columns))
        for start, (rows, columns), view in kept
    ]


def _in_order(jobs: Iterator[Future[View]], ahead: int) -> Iterator[View]:
    """Only so many pictures wait in memory."""
    waiting = deque[Future[View]]()
    for job in jobs:
        waiting.append(job)
        if len(waiting) > ahead:
            yield waiting.popleft().result()
    yield from (job.result() for job in waiting)


def _parts(graph: SiteGraph, frames: np.ndarray, views: list[View], pieces: list[Piece]) -> Iterator[Part]:
    """Those in which anything was joined."""
    labels = graph.parts()
    for label in sorted({labels[first] for (first, _), link in graph.links.items() if np.isfinite(link.odds)}):
        number = {view: k for k, view in enumerate(np.flatnonzero(labels == label).tolist())}
        links = {(number[a], number[b]): link for (a, b), link in sorted(graph.links.items()) if a in number}
        own = frames[list(number)]
        yield Part(own, [views[k] for k in number], links, [piece for piece in pieces if piece.frames[0] in own])


def _in_its_world(
    segment: Segment, part: Part, tracked: Tracked, pictures: Pictures, camera_height: float | None
) -> Segment:
    """Clips may have been filmed at several heights, and the first is the one that was given."""
    frames = looked_at(part.frames, segment.moves)
    level = levelled(segment, dict(zip(frames, pictures(frames), strict=True)), tracked.camera, None)[0]
    height, is_rough = _first_height(level, part, tracked)
    factor = camera_height / height if camera_height and height else 1.0
    return replace(
        level,
        T_world_camera=pose_from(level.T_world_camera[:, :3, :3], factor * level.T_world_camera[:, :3, 3]),
        points=factor * level.points,
        camera_height=height and factor * height,
        unsure_metres=bool(camera_height) and is_rough,
    )


def _first_height(level: Segment, part: Part, tracked: Tracked) -> tuple[float | None, bool]:
    """That of the first source, and whether it is rough. It is its tracker's, its own ground's, or the network's."""
    first = next((piece.segment for piece in part.pieces if piece.segment.frames[0] == level.frames[0]), None)
    if first and first.camera_height and first.moves:
        T = level.T_world_camera[np.searchsorted(level.frames, first.frames)]
        return first.camera_height * walked(T) / walked(first.T_world_camera), first.unsure_metres
    source = tracked.source_of(level.frames[0])
    count = int(np.searchsorted(level.frames, source.places.stop)) if source else len(level.frames)
    own = replace(level, frames=level.frames[:count], T_world_camera=level.T_world_camera[:count])
    views = ((frame, view) for frame, view in zip(part.frames, part.views, strict=True) if frame <= own.frames[-1])
    units = [unit_of(level, int(np.searchsorted(level.frames, frame)), view) for frame, view in views]
    if not np.isfinite(units).any():
        return None, False
    ground, unit = find_ground(Surroundings.of(own), DOWN, DEFAULTS.max_ground_tilt_deg), float(np.nanmedian(units))
    if ground and (height := ground.height(None)) and abs(np.log(height / unit)) < _GROUND_DOUBT:
        return height, ground.is_rough or len(part.views) < 3
    return unit, True
