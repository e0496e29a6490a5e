"""The part of a sequence that is tracked, at the width at which it is tracked."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from panopose.errors import PanoPoseError
from panopose.frames.ego_mask import SAMPLES, WIDTH, find_ego_mask
from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera
from panopose.geometry.pose import chain
from panopose.settings import TrackSettings
from panopose.tracking.guide import Guide, dense_ranges
from panopose.tracking.levelling.world import levelled, looked_at
from panopose.tracking.observations import Observations
from panopose.tracking.result import FrameRecord, Segment, Status, Tracked
from panopose.tracking.views import View
from panopose_flows.runtime.terminal import console
from panopose_storage.exports import Scene
from panopose_storage.exports.scene import Ranges, dense_samples
from panopose_storage.files import Location
from panopose_storage.remote.mirror import appending
from panopose_storage.sources import Frame, Sequence
from panopose_storage.sources.picking import frames_at, pictured

# JOINED: The part of a sequence that is tracked, at the width at which it is tracked.


@dataclass(frozen=True)
class Clip:
    sequence: Sequence
    settings: TrackSettings
    start: int = 0
    stop: int | None = None
    show: Callable[[int, int], None] = lambda *_: None

    @property
    def camera(self) -> Camera:
        return self.sequence.camera.resized(min(self.sequence.camera.width, self.settings.width))

    @property
    def auto_mask(self) -> bool:
        return self.settings.auto_mask

    @property
    def length(self) -> int:
        """A video's is an estimate."""
        return (self.stop or self.sequence.length) - self.start

    def frames(self, from_index: int = 0) -> Iterator[tuple[FrameRecord, Picture]]:
        """Those of a video that cannot be decoded are left out, so a frame's place does not tell its index."""
        for frame in self.sequence.frames(self.camera.width, max(self.start, from_index), self.stop):
            yield pictured(frame)
            done = frame.index + 1 - self.start
            self.show(done, max(done, self.length))

    def spread(self, count: int, width: int) -> Iterator[Frame]:
        indices = np.unique(np.linspace(self.start, self.start + self.length - 1, count).astype(int))
        return frames_at(self.sequence, width, indices.tolist())

    def ranges(self, tracked: Tracked, guide: Guide) -> Ranges:
        def of(places: Iterable[int]) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
            place_of = {tracked.frames[place].index: place for place in places}
            frames = frames_at(self.sequence, self.camera.width, list(place_of))
            return dense_ranges(((place_of[one.index], Picture(one.image, one.mask)) for one in frames), tracked, guide)

        return of


# JOINED: `track --network-only`: the network's poses, joined end to end.


STEPS = ".steps.jsonl"
"""The work so far, a line for each frame."""
_GROUND_FRAMES, _UNIT_FRAMES, _POINTS_PER_FRAME = 40, 8, 1000


class Step(BaseModel):
    frame: FrameRecord
    T_previous_frame: list[list[float]] | None = None
    """From the last frame that has one. None for a blank frame."""
    explained: bool = True


def chain_network(clip: Clip, guide: Guide, camera_height: float | None, out: Location) -> Tracked:
    ego_mask = _ego_mask(clip)
    with appending(out / STEPS) as path, path.open("a") as file:
        if steps := _earlier_steps(path):
            console.print(f"Resuming from frame {steps[-1].frame.name}.")
        for step in _steps(clip, guide, ego_mask, list(steps)):
            print(step.model_dump_json(), file=file, flush=True)
            steps.append(step)
    posed = np.flatnonzero([bool(step.T_previous_frame) for step in steps])
    T_world_camera = chain(np.reshape([steps[frame].T_previous_frame for frame in posed[1:]], (-1, 4, 4)))
    segment = Segment(posed, T_world_camera, unexplained=tuple(k for k, step in enumerate(steps) if not step.explained))
    tracked = Tracked(
        camera=clip.camera,
        frames=[step.frame for step in steps],
        status=[Status.NETWORK if step.T_previous_frame else Status.BLANK for step in steps],
        inliers=np.zeros(len(steps), int),
        error_deg=np.full(len(steps), np.nan),
        segments=[segment] if len(posed) > 1 else [],
        ego_mask=ego_mask,
        network_unit=1.0,
    )
    return _in_its_world(tracked, clip, guide, camera_height) if tracked.segments else tracked


def _ego_mask(clip: Clip) -> np.ndarray | None:
    if not clip.auto_mask:
        return None
    frames = list(clip.spread(SAMPLES, min(clip.camera.width, WIDTH)))
    mask = find_ego_mask((frame.image for frame in frames), clip.camera)
    return None if mask.all() else mask


def _earlier_steps(path: Path) -> list[Step]:
    """A last line without its end was cut short, and is taken back."""
    text = path.read_bytes() if path.exists() else b""
    with path.open("ab") as file:
        file.truncate(text.rfind(b"\n") + 1)
    return [Step.model_validate(json.loads(line)) for line in text.split(b"\n")[:-1]]


def _steps(clip: Clip, guide: Guide, ego_mask: np.ndarray | None, done: list[Step]) -> Iterator[Step]:
    start, before = max((k for k, step in enumerate(done) if step.T_previous_frame), default=0), None
    for place, (record, picture) in enumerate(clip.frames(done[start].frame.index if done else 0), start):
        after, step = picture.masked(ego_mask), Step(frame=record)
        if not View.of(after).is_blank:
            step, before = _step(record, before, after, guide, clip), after
        if place >= len(done):
            yield step


def _step(record: FrameRecord, before: Picture | None, after: Picture, guide: Guide, clip: Clip) -> Step:
    if before is None:
        return Step(frame=record, T_previous_frame=np.eye(4).tolist())
    relation = guide.predict(before, after)
    if not np.isfinite(relation.T_first_second).all():
        raise PanoPoseError(f"{clip.sequence.location}: the model gives NaN at {record.name}. Use another --model.")
    explained = guide.explains(relation, before, after)
    return Step(frame=record, T_previous_frame=relation.T_first_second.tolist(), explained=explained)


def _in_its_world(tracked: Tracked, clip: Clip, guide: Guide, camera_height: float | None) -> Tracked:
    """Points of the network's range stand in for tracked ones."""
    [segment] = tracked.segments
    spread = np.linspace(0, 1, _GROUND_FRAMES if camera_height else _UNIT_FRAMES)
    frames = np.unique(np.quantile(segment.frames, spread, method="lower"))
    scene = Scene(clip.sequence, tracked, ranges=clip.ranges(tracked, guide))
    samples = list(dense_samples(scene, frames, _POINTS_PER_FRAME * len(frames)))
    points, rays = np.concatenate([one.points for one in samples]), np.concatenate([one.rays for one in samples])
    seen = Observations.of(np.repeat(frames, [len(one.rays) for one in samples]), np.arange(len(rays)), rays)
    place_of = {tracked.frames[place].index: place for place in looked_at(segment.frames, segment.moves)}
    shown = frames_at(clip.sequence, clip.camera.width, list(place_of))
    pictures = {place_of[one.index]: Picture(one.image, one.mask).masked(tracked.ego_mask) for one in shown}
    world, scale = levelled(replace(segment, points=points, observations=seen), pictures, clip.camera, camera_height)
    height = world.camera_height if camera_height else None
    segment = replace(segment, T_world_camera=world.T_world_camera, camera_height=height)
    segment = replace(segment, is_level=world.is_level, unsure_metres=world.unsure_metres)
    return replace(tracked, segments=[segment], network_unit=scale, is_metric=height is not None)
