"""The points that a trainer starts from: the tracked ones, and seeds from the fused cloud.

A seed gets a track too, since COLMAP's tools remove points without one.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from panopose.geometry.camera import Camera
from panopose.stereo.fusion import Cloud
from panopose.tracking.observations import Observations
from panopose_storage.exports.dense import PEOPLE
from panopose_storage.exports.scene import Scene, Show, phases

SEEDS, SEEDS_PER_FRAME = 100_000, 1000
"""The larger of the two counts."""
BIN = np.radians(3)
HIDDEN = 1.5
"""A seed is hidden if it is this many times as far as the nearest in its bin of directions."""


def starting_points(
    scene: Scene, places: np.ndarray, show: Show, seeded: bool
) -> tuple[np.ndarray, np.ndarray, Observations]:
    """Points, their colours, and their observations, whose `frame` is a row of `places`.

    Unless `seeded`, there are seeds only where no point was tracked.
    """
    masking, fusing = phases(show, 2)
    segment, seen = scene.segment, _tracked(scene, places, masking)
    if len(seen) and not seeded:
        return segment.points, segment.colours, seen
    seeds = scene.cloud(fusing).thinned(max(SEEDS, SEEDS_PER_FRAME * len(places)))
    T_world_camera = scene.tracked.T_world_camera[places]
    theirs = _nearest_observations(seeds, scene.tracked.camera, T_world_camera, _masks(scene, places))
    seen = Observations.joined([seen, replace(theirs, track=theirs.track + len(segment.points))])
    return np.vstack([segment.points, seeds.points]), np.vstack([segment.colours, seeds.colours]), seen


def _masks(scene: Scene, places: np.ndarray) -> Iterator[list[np.ndarray]]:
    """For each frame, its ego mask and that of its people, if it has them. Their sizes differ."""
    for place, labels in zip(places, scene.dense.labels(places.tolist()), strict=True):
        masks = scene.tracked.ego_mask_of(place), None if labels is None else labels != PEOPLE
        yield [mask for mask in masks if mask is not None]


def _tracked(scene: Scene, places: np.ndarray, show: Show) -> Observations:
    """Those that lie on no person, of points that mostly do not."""
    camera, frames, shown = scene.tracked.camera, [], []
    for row, (place, masks) in enumerate(zip(places, _masks(scene, places), strict=True)):
        own = scene.segment.observations.in_frame(place)
        frames.append(Observations.of(row, own.track, own.ray))
        shown.append(_is_shown(camera.project(own.ray)[0], camera, masks))
        show(row + 1, len(places))
    seen, is_shown = Observations.joined(frames), np.concatenate(shown)
    is_scene = np.bincount(seen.track, is_shown) > np.bincount(seen.track) / 2
    return seen[is_shown & is_scene[seen.track]]


def _nearest_observations(
    seeds: Cloud, camera: Camera, T_world_camera: np.ndarray, masks: Iterable[list[np.ndarray]]
) -> Observations:
    """Of each seed, in the two nearest frames that see it."""
    nearest, frames = np.full((2, len(seeds)), np.inf), np.zeros((2, len(seeds)), int)
    for frame, (T, own) in enumerate(zip(T_world_camera.astype(np.float32), masks, strict=True)):
        rows, distance = _visible(seeds, camera, T, own)
        slots = nearest[:, rows].argmax(axis=0)
        nearer = distance < nearest[slots, rows]
        at = slots[nearer], rows[nearer]
        nearest[at], frames[at] = distance[nearer], frame
    found = np.isfinite(nearest)
    frames, rows = frames[found], np.nonzero(found)[1]
    offsets = seeds.points[rows] - T_world_camera[frames, :3, 3]
    rays = np.einsum("ni,nij->nj", offsets / np.linalg.norm(offsets, axis=1)[:, None], T_world_camera[frames, :3, :3])
    return Observations.of(frames, rows, rays)


def _visible(
    seeds: Cloud, camera: Camera, T_world_camera: np.ndarray, masks: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of those that face the camera and that nothing hides, with their distances."""
    offsets = seeds.points - T_world_camera[:3, 3]
    pixels, inside = camera.project(offsets @ T_world_camera[:3, :3])
    distance = np.where(inside, np.sqrt(np.einsum("ni,ni->n", offsets, offsets)), np.inf)
    bins = np.ceil(np.array([camera.height, camera.width]) * camera.pixel_angle / BIN).astype(int)
    front, at = np.full(bins.prod(), np.inf, distance.dtype), _flat(pixels, camera, *bins)
    np.minimum.at(front, at, distance)
    rows = np.flatnonzero((distance < HIDDEN * front[at]) & (np.einsum("ni,ni->n", offsets, seeds.normals) < 0))
    rows = rows[_is_shown(pixels[rows], camera, masks)]
    return rows, distance[rows]


def _is_shown(pixels: np.ndarray, camera: Camera, masks: list[np.ndarray]) -> np.ndarray:
    return np.all([np.ones(len(pixels), bool), *(one.take(_flat(pixels, camera, *one.shape)) for one in masks)], axis=0)


def _flat(pixels: np.ndarray, camera: Camera, height: int, width: int) -> np.ndarray:
    """Where they lie in a flattened image of another size."""
    x, y = (pixels[:, 0] * (width / camera.width)), (pixels[:, 1] * (height / camera.height))
    return y.clip(0, height - 1).astype(int) * width + x.clip(0, width - 1).astype(int)
