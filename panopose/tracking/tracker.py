"""The whole of tracking, from frames to a `Tracked`."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from panopose.frames.picture import Picture
from panopose.geometry.camera import Calibration, Camera
from panopose.tracking.features.edits import still_pictures
from panopose.tracking.features.front_end import FeatureTracks, track_features
from panopose.tracking.guide import Guide
from panopose.tracking.levelling.world import in_its_world
from panopose.tracking.mapping.bodies import torn_frames
from panopose.tracking.mapping.calibration import fit_lens
from panopose.tracking.mapping.keyframe_graph import KeyframeGraph
from panopose.tracking.mapping.segments import Quality, map_segment
from panopose.tracking.options import DEFAULTS, TrackerOptions
from panopose.tracking.result import FrameRecord, LensFit, Segment, Status, Tracked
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
    calibration: Calibration = Calibration.FIXED,
    options: TrackerOptions = DEFAULTS,
    show: Show = lambda *_: None,
) -> Tracked:
    """Pose frames at the size of `camera`. They are read once, in order, and are not held in memory.

    Unless its `calibration` is fixed, a pinhole camera is refined first, and the result has the refined one.
    """
    with _followed(frames, camera, guide, auto_mask, options) as tracks:
        lens = None
        if calibration != Calibration.FIXED and not camera.wraps:
            show(0, 1, "calibrating")
            lens = fit_lens(tracks, calibration)
            tracks, camera = tracks.seen_through(lens.camera), lens.camera

        graph = KeyframeGraph(tracks, guide)
        graph.connect(lambda done, total: show(done, total, "hard steps"))
        parts, qualities = list[Segment](), dict[int, Quality]()
        for layout in graph.layouts():
            show(0, 2, "closing loops")
            layout = graph.with_loops(layout)
            show(1, 2, "adjusting")
            part, found = map_segment(graph, layout)
            parts.append(part)
            qualities |= found

        cards, segments = still_pictures(tracks.thumbnails, parts), []
        for part in (part for part in parts if part.frames[0] not in cards):
            keyframes = np.intersect1d(graph.keyframes, part.frames)
            part = in_its_world(part, keyframes, tracks.keyframe, camera, camera_height, options)
            segments.append(replace(part, torn=torn_frames(part, tracks)))
    tracked = _result(tracks, segments, qualities | dict.fromkeys(cards, Quality(Status.EDIT)), camera_height)
    return replace(tracked, lens=lens)


def calibrate(frames: Iterable[tuple[FrameRecord, Picture]], camera: Camera, calibration: Calibration) -> LensFit:
    """The lens alone, for a camera that is given or guessed."""
    with _followed(frames, camera, None, True, DEFAULTS) as tracks:
        return fit_lens(tracks, calibration)


@contextmanager
def _followed(
    frames: Iterable[tuple[FrameRecord, Picture]],
    camera: Camera,
    guide: Guide | None,
    auto_mask: bool,
    options: TrackerOptions,
) -> Iterator[FeatureTracks]:
    # The products of matrices are small, and idle BLAS threads would spin on the core that decodes.
    with threadpool_limits(1, "blas"), tempfile.TemporaryFile(prefix="panopose-") as file:
        tracks = FeatureTracks(camera, options, KeyframeCache(file))
        track_features(frames, tracks, guide, auto_mask)
        tracks.leave_out_edits()
        if auto_mask:
            tracks.set_ego_tracks_aside()
        yield tracks


def _result(
    tracks: FeatureTracks, segments: list[Segment], known: dict[int, Quality], camera_height: float | None
) -> Tracked:
    reasons = dict.fromkeys(tracks.edited, Status.EDIT) | dict.fromkeys(tracks.blank, Status.BLANK)
    qualities = [known.get(frame, Quality(reasons.get(frame, Status.LOST))) for frame in range(len(tracks.records))]
    segments = sorted(segments, key=lambda segment: (not segment.moves, -len(segment.frames)))
    return Tracked(
        camera=tracks.camera,
        frames=tracks.records,
        status=[quality.status for quality in qualities],
        inliers=np.array([quality.inliers for quality in qualities]),
        error_deg=np.array([quality.error_deg for quality in qualities]),
        segments=segments,
        # Around a camera that stays in place, it is the scene that keeps its place in the image.
        ego_mask=tracks.ego_mask if any(segment.moves for segment in segments) else None,
        is_metric=bool(camera_height and segments and segments[0].camera_height),
    )
