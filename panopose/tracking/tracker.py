"""The whole of tracking, from frames to a `Tracked`."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera
from panopose.tracking.features.edits import is_card
from panopose.tracking.features.front_end import follow_footage
from panopose.tracking.guide import Guide
from panopose.tracking.levelling.world import in_its_world
from panopose.tracking.mapping.keyframe_graph import KeyframeGraph, Layout
from panopose.tracking.mapping.segments import Quality, map_segment, torn_frames
from panopose.tracking.result import FrameRecord, Segment, Status, Tracked
from panopose.tracking.views import KeyframeCache

Show = Callable[[int, int, str], None]
"""Is told how much is done, how much there is, and of what."""


def track_frames(
    frames: Iterable[tuple[FrameRecord, Picture]],
    camera: Camera,
    *,
    guide: Guide | None = None,
    auto_mask: bool = True,
    camera_height: float | None = None,
    show: Show = lambda *_: None,
) -> Tracked:
    """Pose frames at the size of `camera`. They are read once, in order, and are not held in memory."""
    records: list[FrameRecord] = []

    def pictures() -> Iterator[Picture]:
        for record, picture in frames:
            records.append(record)
            yield picture

    # The products of matrices are small, and idle BLAS threads would spin on the core that decodes.
    with threadpool_limits(1, "blas"), tempfile.TemporaryFile(prefix="panopose-") as file:
        followed = follow_footage(pictures(), camera, KeyframeCache(file), guide, auto_mask)
        graph = KeyframeGraph(followed, camera, guide, lambda done, total: show(done, total, "hard steps"))
        graph.connect()
        mapped = [_map(graph, layout, camera, followed.edited, show) for layout in graph.layouts()]
        if any(segment.moves for segment, _ in mapped):  # beside footage, a still picture is a card
            still = (segment.frames for segment, _ in mapped if not segment.moves)
            cards = {
                k for frames in still if is_card([followed.thumbnails[k] for k in frames]) for k in frames.tolist()
            }
            followed.edited |= cards
            mapped = [(segment, found) for segment, found in mapped if segment.frames[0] not in cards]
        segments = [
            in_its_world(
                segment, np.intersect1d(graph.keyframes, segment.frames), followed.keyframe, camera, camera_height
            )
            for segment, _ in mapped
        ]
        segments = [replace(segment, torn=torn_frames(segment, followed, camera)) for segment in segments]
    qualities = dict.fromkeys(range(len(records)), Quality(Status.LOST, 0, np.nan))
    qualities |= dict.fromkeys(followed.edited, Quality(Status.EDIT, 0, np.nan))
    qualities |= dict.fromkeys(followed.blank, Quality(Status.BLANK, 0, np.nan))
    for segment, found in mapped:
        qualities |= zip(segment.frames.tolist(), found, strict=True)
    segments.sort(key=lambda segment: (not segment.moves, -len(segment.frames)))
    return Tracked(
        camera=camera,
        frames=[replace(one, sharpness=value) for one, value in zip(records, followed.sharpness, strict=True)],
        status=[quality.status for quality in qualities.values()],
        inliers=np.array([quality.inliers for quality in qualities.values()]),
        error_deg=np.array([quality.error_deg for quality in qualities.values()]),
        segments=segments,
        # Around a camera that stays in place, it is the scene that keeps its place in the image.
        ego_mask=followed.ego_mask if any(segment.moves for segment in segments) else None,
        is_metric=bool(camera_height and segments and segments[0].camera_height),
    )


def _map(
    graph: KeyframeGraph, layout: Layout, camera: Camera, left_out: set[int], show: Show
) -> tuple[Segment, list[Quality]]:
    show(0, 2, "closing loops")
    if layout.moves and graph.close_loops(layout):
        layout = graph.lay_out(layout.keyframes)
    show(1, 2, "adjusting")
    return map_segment(graph, layout, camera, left_out)
