"""The cloud that stereo and fusion make of a rendered room, against the room."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from panopose.geometry.camera import pixel_rays
from panopose.geometry.pose import transform
from panopose.render import hall, walk
from panopose.render.scene import Box
from panopose_storage.exports import Scene
from panopose_storage.exports.dense import Dense
from panopose_storage.sources import open_sequence
from tests.clips import write_folder
from tests.true_walk import PANORAMA, rendered, true_tracked

NEAR = 0.05


def room(seed):
    """5 m square and 2.7 m high, faintly textured, with a crate, around the start of the hall's walk."""
    scene = hall(seed, contrast=0.3)
    x, _, z = walk(scene, 24)[10, :3, 3]
    boxes = [Box((x + dx, -1.35, z + dz), (5, 5, 5)) for dx, dz in [(-5, 0), (5, 0), (0, -5), (0, 5)]]
    boxes += [Box((x, y, z), (6, 1, 6)) for y in (0.5, -3.2)]
    return replace(scene, boxes=(*boxes, Box((x + 1.7, -0.4, z + 1.7), (0.8, 0.8, 0.8))))


def off_surface(box, points):
    depth = (np.divide(box.size, 2) - np.abs(points - box.centre)).min(axis=1)
    return np.maximum(box.distance(points), depth)


def test_nearly_every_point_is_on_a_surface_and_most_of_the_surface_has_one(tmp_path):
    T_world_camera, images, ranges = rendered(PANORAMA, room, 6)
    sequence = open_sequence(write_folder(tmp_path / "walk", images))
    tracked = replace(true_tracked(PANORAMA, room), camera=PANORAMA)
    cloud = Scene(sequence, tracked, dense=Dense(sequence, tracked, PANORAMA.width, tmp_path)).cloud(lambda *_: None)
    rays = pixel_rays(PANORAMA)[::2, ::2].reshape(-1, 3)
    seen = np.vstack(
        [transform(T, rays * r[::2, ::2].reshape(-1, 1)) for T, r in zip(T_world_camera, ranges, strict=True)]
    )
    by_area = seen[np.unique(seen // NEAR @ [1, 1e3, 1e6], return_index=True)[1]]
    precision = (np.min([off_surface(box, cloud.points) for box in room(0).boxes], axis=0) < NEAR).mean()
    recall = (KDTree(cloud.points).query(by_area)[0] < NEAR).mean()
    assert precision > 0.95
    assert recall > 0.8
