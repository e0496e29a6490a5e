"""Stereo and the masks of people as an export makes them, beside the bare library calls, and how their cost grows."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import cv2
import numpy as np
import torch

from panopose.bench.rows import Row, interleaved
from panopose.errors import PanoPoseError
from panopose.memory import keep_freed_memory
from panopose.prefetch import in_threads
from panopose.segmentation.segmenter import Segmenter, as_batch, backbone_view
from panopose.settings import TrackSettings
from panopose.stereo.stereo import Stereo
from panopose_flows.bench.colmap import open_footage, render_walk
from panopose_flows.bench.footage import write_walks
from panopose_flows.bench.scaling import PANOPOSE, WIDTH, cost_of, measured
from panopose_flows.runtime.terminal import console
from panopose_storage.exports.dense import Dense
from panopose_storage.exports.dense.pipeline import thread_count
from panopose_storage.sources.picking import tracked_frames
from panopose_storage.tracked import TRACKED, load_tracked

TIMED_FRAMES, SCALED_FRAMES, ROUNDS = 60, 20, 3
DISPARITIES, BLOCK = 64, 5


def dense(source: str | None) -> list[Row]:
    keep_freed_memory()
    segmenter = Segmenter()
    with TemporaryDirectory(prefix="panopose-bench-") as folder:
        work = Path(folder)
        source = render_walk(work / "walk") if source is None else source
        return [*speeds(source, work, segmenter), *_scaling(work)]


def speeds(source: str, work: Path, segmenter: Segmenter, rounds: int = ROUNDS) -> Iterator[Row]:
    """Ours decode the frames and keep their results. The baselines are given frames in memory, and keep nothing."""
    cost_of("panopose track", *PANOPOSE, "track", source, "--out", work / "track")
    tracked = load_tracked(work / "track" / TRACKED)
    assert tracked
    if not (segment := tracked.segments[0]).moves:
        raise PanoPoseError(f"{source}: the camera only turns, so there is no range. Give footage in which it moves.")
    if len(segment.frames) > TIMED_FRAMES:
        segment = replace(
            segment, frames=segment.frames[:TIMED_FRAMES], T_world_camera=segment.T_world_camera[:TIMED_FRAMES]
        )
    places = segment.frames.tolist()
    part = Dense(open_footage(source), replace(tracked, segments=[segment]), TrackSettings().depth_width, work)
    frames = tracked_frames(part.sequence, tracked, part.camera.width, places)
    images = {place: frame.image for place, frame in zip(places, frames, strict=True)}
    stereo, view = Stereo(segment, part.camera), backbone_view(part.camera)

    def anew(masking: Segmenter | None = None) -> Dense:
        return replace(part, folder=Path(mkdtemp(dir=work)), segmenter=lambda: masking)

    def match(place: int) -> None:
        for other in stereo.neighbours(place):
            _sgbm(images[place], images[other])

    @torch.no_grad()
    def embed(place: int) -> None:
        segmenter.backbone(as_batch(cv2.resize(images[place], (view.width, view.height))), view.wraps)

    def timed(results: Callable[[], Iterable[object]]) -> Callable[[], float]:
        def seconds_a_frame() -> float:
            start = time.perf_counter()
            deque(results(), maxlen=0)
            return (time.perf_counter() - start) / len(places)

        return seconds_a_frame

    deque(anew().maps(places[:1]), maxlen=0)  # it is compiled once on a machine
    sides = {
        "stereo": (lambda: anew().maps(places), lambda: in_threads(match, places, thread_count())),
        "masks": (lambda: anew(segmenter).labels(places), lambda: map(embed, places)),
    }
    for name, (ours, baseline) in sides.items():
        console.print(f"Measuring {name}.")
        yield Row(f"dense/{name}", *interleaved(timed(ours), timed(baseline), rounds), "s/frame")


def _sgbm(first: np.ndarray, second: np.ndarray) -> None:
    """The pair is not rectified, which would only add to its time."""
    matcher = cv2.StereoSGBM.create(0, DISPARITIES, BLOCK, P1=8 * BLOCK**2, P2=32 * BLOCK**2)
    matcher.compute(cv2.cvtColor(first, cv2.COLOR_RGB2GRAY), cv2.cvtColor(second, cv2.COLOR_RGB2GRAY))


def _scaling(work: Path) -> Iterator[Row]:
    """Of a whole process that exports from poses that are there."""
    for frames in SCALED_FRAMES, 10 * SCALED_FRAMES:
        write_walks(walks := work / f"walks-{frames}", WIDTH, 1, frames)
        command = (*PANOPOSE, "track", walks / "0", "--out", f"{walks}-out")
        cost_of("panopose track", *command)
        yield from measured(f"dense/{frames}", *command, "--export", "depth,ply")
