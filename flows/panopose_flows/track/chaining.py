"""`track --network-only`: the network's poses, joined end to end."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from panopose.errors import PanoPoseError
from panopose.frames.ego_mask import SAMPLES, WIDTH, find_ego_mask
from panopose.frames.picture import Picture
from panopose.geometry.camera import pixel_areas, pixel_rays
from panopose.geometry.pose import chain, transform
from panopose.stereo.fusion import is_smooth
from panopose.stereo.ranges import RangeMap
from panopose.tracking.guide import Guide
from panopose.tracking.levelling.world import levelled, looked_at
from panopose.tracking.observations import Observations
from panopose.tracking.result import FrameRecord, Segment, Tracked
from panopose.tracking.views import View
from panopose_flows.runtime.terminal import console
from panopose_flows.track.clip import Clip
from panopose_storage.files import Location
from panopose_storage.remote.mirror import appending
from panopose_storage.sources.picking import frames_at

STEPS = ".steps.jsonl"
"""The work so far, a line for each frame."""
_GROUND_FRAMES, _UNIT_FRAMES, _POINTS_PER_FRAME = 40, 8, 1000


class _Step(BaseModel):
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
    tracked = replace(Tracked.by_network(clip.camera, [step.frame for step in steps], segment), ego_mask=ego_mask)
    return _in_its_world(tracked, clip, guide, camera_height) if len(posed) > 1 else replace(tracked, segments=[])


def _ego_mask(clip: Clip) -> np.ndarray | None:
    if not clip.settings.auto_mask:
        return None
    indices = np.unique(np.linspace(clip.start, clip.start + clip.length - 1, SAMPLES).astype(int))
    frames = frames_at(clip.sequence, min(clip.camera.width, WIDTH), indices.tolist())
    mask = find_ego_mask((frame.image for frame in frames), clip.camera)
    return None if mask.all() else mask


def _earlier_steps(path: Path) -> list[_Step]:
    """A last line without its end was cut short, and is taken back."""
    text = path.read_bytes() if path.exists() else b""
    with path.open("ab") as file:
        file.truncate(text.rfind(b"\n") + 1)
    return [_Step.model_validate(json.loads(line)) for line in text.split(b"\n")[:-1]]


def _steps(clip: Clip, guide: Guide, ego_mask: np.ndarray | None, done: list[_Step]) -> Iterator[_Step]:
    start, before = max((k for k, step in enumerate(done) if step.T_previous_frame), default=0), None
    for place, (record, picture) in enumerate(clip.frames(done[start].frame.index if done else 0), start):
        after, step = picture.masked(ego_mask), _Step(frame=record)
        if not View.of(after).is_blank:
            step, before = _step(record, before, after, guide, clip), after
        if place >= len(done):
            yield step


def _step(record: FrameRecord, before: Picture | None, after: Picture, guide: Guide, clip: Clip) -> _Step:
    if before is None:
        return _Step(frame=record, T_previous_frame=np.eye(4).tolist())
    relation = guide.predict(before, after)
    if not np.isfinite(relation.T_first_second).all():
        raise PanoPoseError(f"{clip.sequence.location}: the model gives NaN at {record.name}. Use another --model.")
    explained = guide.explains(relation, before, after)
    return _Step(frame=record, T_previous_frame=relation.T_first_second.tolist(), explained=explained)


def _in_its_world(tracked: Tracked, clip: Clip, guide: Guide, camera_height: float | None) -> Tracked:
    """Points of the network's range stand in for tracked ones."""
    [segment] = tracked.segments
    spread = np.linspace(0, 1, _GROUND_FRAMES if camera_height else _UNIT_FRAMES)
    frames = np.unique(np.quantile(segment.frames, spread, method="lower"))
    points, seen = _network_points(tracked, clip, guide, frames)
    shown = clip.pictures(tracked, looked_at(segment.frames, segment.moves))
    pictures = {place: picture.masked(tracked.ego_mask) for place, picture in shown}
    world, scale = levelled(replace(segment, points=points, observations=seen), pictures, clip.camera, camera_height)
    height = world.camera_height if camera_height else None
    segment = replace(segment, T_world_camera=world.T_world_camera, camera_height=height)
    segment = replace(segment, is_level=world.is_level, unsure_metres=world.unsure_metres)
    return replace(tracked, segments=[segment], network_unit=scale, is_metric=height is not None)


def _network_points(tracked: Tracked, clip: Clip, guide: Guide, frames: np.ndarray) -> tuple[np.ndarray, Observations]:
    """Spread evenly over each frame's directions."""
    all_rays, areas, rng = pixel_rays(clip.camera), pixel_areas(clip.camera), np.random.default_rng(0)
    T_world_camera, points, rays = tracked.T_world_camera, [], []
    for place, guess in _ranges(tracked, clip, guide, frames.tolist()):
        is_surface = is_smooth(guess.range, clip.camera) & (guess.confidence > 0)
        candidates = np.flatnonzero(is_surface & (rng.random(areas.shape) * areas.max() < areas))
        drawn = rng.choice(candidates, min(len(candidates), _POINTS_PER_FRAME), replace=False)
        at = np.unravel_index(np.sort(drawn), areas.shape)
        rays.append(all_rays[at])
        points.append(transform(T_world_camera[place], all_rays[at] * guess.range[at][:, None]))
    seen_in = np.repeat(frames, list(map(len, rays)))
    return np.concatenate(points), Observations.of(seen_in, np.arange(len(seen_in)), np.concatenate(rays))


def _ranges(tracked: Tracked, clip: Clip, guide: Guide, places: list[int]) -> Iterator[tuple[int, RangeMap]]:
    from panopose.stereo.completion import Completion  # plain `track` need not wait for its compiler

    def read(wanted: Iterable[int]) -> dict[int, Picture]:
        return {place: picture.masked(tracked.ego_mask) for place, picture in clip.pictures(tracked, sorted(wanted))}

    completion = Completion(guide.model, tracked, clip.camera, lambda: read(places[:1])[places[0]])
    pictures = read({one for place in places for one in (place, *completion.partners(place))})
    for place in places:
        found = completion.complete(place, pictures.__getitem__, RangeMap.unknown(clip.camera))
        yield place, RangeMap.guessed(found.range)
