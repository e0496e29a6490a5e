"""What the exports with images have in common: chosen frames, their names, and the points that they see."""

import re
import unicodedata
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

import numpy as np

from panopose.geometry.camera import Camera
from panopose.geometry.pose import invert, transform
from panopose.tracking.observations import Observations
from panopose.tracking.result import FrameRecord
from panopose_storage.exports.dense import dense_samples
from panopose_storage.exports.scene import Scene
from panopose_storage.exports.selection import share_frames

FEW_POINTS = 500
SEED_POINTS = 100_000
"""From the network's range, for a trainer to start from where none were tracked."""
MAX_STEM = 80


@dataclass(frozen=True)
class Dataset:
    camera: Camera
    """At the size of the exported images."""
    frames: list[FrameRecord]
    stems: list[str]
    """The images' file names without an ending."""
    T_world_camera: np.ndarray
    points: np.ndarray
    colours: np.ndarray
    observations: Observations
    """`frame` is a row of `frames`, and `track` a row of `points`."""

    @property
    def names(self) -> list[str]:
        return [f"{stem}.jpg" for stem in self.stems]

    def pixels(self) -> np.ndarray:
        """Of each observation, (m, 2)."""
        return self.camera.project(self.observations.ray.astype(float))[0]

    def errors(self) -> np.ndarray:
        """The pixels between each observation and its point's projection, (m,)."""
        seen = (self.points[self.observations.in_frame(row).track] for row in range(len(self.frames)))
        points_camera = np.concatenate(list(map(transform, invert(self.T_world_camera), seen)))
        return np.linalg.norm(self.camera.project(points_camera)[0] - self.pixels(), axis=1)

    def keeping(self, observations: Observations) -> "Dataset":
        """With only these observations and their points."""
        rows, track = np.unique(observations.track, return_inverse=True)
        renumbered = replace(observations, track=track.astype(np.int32))
        return replace(self, points=self.points[rows], colours=self.colours[rows], observations=renumbered)


def choose_datasets(scene: Scene) -> list[Dataset]:
    """One for each part. No two images have the same name."""
    chosen = share_frames(scene)
    frames = [scene.tracked.frames[place] for places in chosen for place in places]
    stems = dict(zip(frames, _stems(frames), strict=True))
    return [_dataset(part, places, stems) for part, places in zip(scene.parts, chosen, strict=False)]


def _dataset(scene: Scene, places: np.ndarray, stems: dict[FrameRecord, str]) -> Dataset:
    camera, frames = scene.sequence.camera, [scene.tracked.frames[place] for place in places]
    points, colours, seen = _points(scene, places)
    seen = replace(seen, frame=np.searchsorted(places, seen.frame).astype(np.int32))
    T_world_camera = scene.tracked.T_world_camera[places]
    dataset = Dataset(camera, frames, [stems[frame] for frame in frames], T_world_camera, points, colours, seen)
    # A point that projects just across the seam from its sighting would seem to be a whole width off.
    return dataset.keeping(_shared(seen[dataset.errors() < camera.width / 2]))


def _points(scene: Scene, places: np.ndarray) -> tuple[np.ndarray, np.ndarray, Observations]:
    segment = scene.segment
    seen = Observations.joined(segment.observations.in_frame(place) for place in places)
    if len(seen) or not scene.ranges:
        return segment.points, segment.colours, seen
    samples = list(dense_samples(scene, places, SEED_POINTS))
    frame = np.concatenate([np.full(len(sample.rays), sample.place) for sample in samples])
    rays, points, colours = map(np.concatenate, zip(*((s.rays, s.points, s.colours) for s in samples), strict=True))
    return points, colours, Observations.of(frame, np.arange(len(frame)), rays)


def _shared(seen: Observations) -> Observations:
    """Those of points that two images see, as a bundle adjuster expects, unless that leaves a trainer too few."""
    is_shared = np.bincount(seen.track) >= 2
    return seen[is_shared[seen.track]] if is_shared.sum() >= FEW_POINTS else seen


def _stems(frames: list[FrameRecord]) -> list[str]:
    """The source's own where they can stay. COLMAP's text form ends a name at a space, and some trainers at a dot."""
    stems = [_plain(PurePosixPath(frame.name).stem) for frame in frames]
    if all(stems) and len({stem.lower() for stem in stems}) == len(stems):
        return stems
    return [f"{frame.index:06d}_{stem}".rstrip("_") for frame, stem in zip(frames, stems, strict=True)]


def _plain(text: str) -> str:
    unaccented = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^\w-]+", "_", unaccented).strip("_-")[-MAX_STEM:]
