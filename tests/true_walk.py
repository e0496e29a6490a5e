"""What a faultless tracker would find in rendered footage."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np

from panopose.geometry.camera import Equirectangular, pixel_rays
from panopose.geometry.pose import invert, transform
from panopose.render import hall, render_frame, walk
from panopose.stereo.ranges import RangeMap
from panopose.tracking.observations import Observations
from panopose.tracking.result import FrameRecord, Segment, Status, Tracked
from panopose_storage.exports.dense import PEOPLE
from panopose_storage.exports.dense.pipeline import Work

PANORAMA = Equirectangular(512, 256)


@cache
def rendered(camera=PANORAMA, place=hall, frames=6):
    """Poses a few decimetres apart, with their images and ranges."""
    scene = place(0)
    T_world_camera = walk(scene, 4 * frames)[::4]
    images, ranges = zip(*(render_frame(scene, T, camera) for T in T_world_camera), strict=True)
    return T_world_camera, images, ranges


def tracked_poses(T_world_camera, camera=PANORAMA, names=None, sharpness=None, start=0, **segment):
    count = len(T_world_camera)
    names = names or [f"{start + place}.png" for place in range(count)]
    sharpness = np.ones(count) if sharpness is None else sharpness
    frames = [FrameRecord(start + place, place / 25, names[place], sharpness[place]) for place in range(count)]
    segments = [Segment(np.arange(count), T_world_camera, **segment)]
    return Tracked(camera, frames, [Status.KEYFRAME] * count, np.full(count, 200), np.full(count, 0.05), segments)


def true_tracked(camera=PANORAMA, place=hall, frames=6, points_per_frame=200, **options):
    """Tracked at half the width of the footage."""
    T_world_camera, images, ranges = rendered(camera, place, frames)
    rng, rays, points, colours = np.random.default_rng(0), pixel_rays(camera), [], []
    for T, image, range_ in zip(T_world_camera, images, ranges, strict=True):
        at = np.unravel_index(rng.choice(np.flatnonzero(range_), points_per_frame, replace=False), range_.shape)
        points.append(transform(T, rays[at] * range_[at][:, None]))
        colours.append(image[at])
    points, colours = np.concatenate(points), np.concatenate(colours)
    seen = Observations.joined(_seen(points, camera, k, T_world_camera[k], ranges[k]) for k in range(frames))
    half = camera.resized(camera.width // 2)
    return tracked_poses(T_world_camera, half, points=points, colours=colours, observations=seen, **options)


def _seen(points, camera, frame, T_world_camera, range_):
    points_camera = transform(invert(T_world_camera), points)
    (pixels, inside), distances = camera.project(points_camera), np.linalg.norm(points_camera, axis=1)
    x, y = pixels.clip(0, [camera.width - 1, camera.height - 1]).astype(int).T
    tracks = np.flatnonzero(inside & (np.abs(range_[y, x] / distances - 1) < 0.02))
    return Observations.of(frame, tracks, points_camera[tracks] / distances[tracks, None])


@dataclass
class TrueDense:
    """Stands in for a scene's `Dense`: these ranges, or none at all, and no stereo to wait for."""

    camera: object = PANORAMA
    images: tuple | None = None
    true_ranges: tuple | None = None
    confidence: float = 1.0
    """0 is the network's."""
    people: dict = field(default_factory=dict)
    model, frame_width = None, 0

    def labels(self, places):
        return (self.people[place] * np.uint8(PEOPLE) if place in self.people else None for place in places)

    def work(self, *_):
        return Work({})

    def finished(self, after=()):
        return []

    def maps(self, places):
        for place in places:
            range_ = self.true_ranges[place] if self.true_ranges else np.zeros((self.camera.height, self.camera.width))
            yield RangeMap(np.float32(range_), np.float32(self.confidence * (range_ > 0)))

    def ranges(self, places):
        black = np.zeros((self.camera.height, self.camera.width, 3), np.uint8)
        return zip((self.images[place] if self.images else black for place in places), self.maps(places), strict=True)
