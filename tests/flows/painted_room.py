"""A room whose floor, walls and ceiling each have a colour, so that a picture tells which of them it shows."""

import numpy as np

from panopose.geometry.pose import pose_from
from panopose.stereo.fusion import Cloud
from tests.true_walk import tracked_poses

COLOURS = {"floor": (0, 220, 0), "walls": (0, 0, 220), "ceiling": (220, 0, 0)}
HALF = np.array([3, 1.25, 2])


def painted_room(names=None):
    """A straight walk of nine frames through its middle, and its cloud."""
    faces = []
    for axis, side in np.ndindex(3, 2):
        inwards = np.eye(3)[axis] * (1 - 2 * side)
        spans = [[-inwards[k] * half] if k == axis else np.arange(-half, half, 0.125) for k, half in enumerate(HALF)]
        points = np.stack(np.meshgrid(*spans), axis=-1).reshape(-1, 3)
        colour = COLOURS[("ceiling", "floor")[side] if axis == 1 else "walls"]
        faces.append(np.broadcast_arrays(points, inwards, np.array(colour, np.uint8)))
    cloud = Cloud(*map(np.concatenate, zip(*faces, strict=True)))
    T_world_camera = pose_from(np.tile(np.eye(3), (9, 1, 1)), np.linspace([-2.0, 0, 0], [2, 0, 0], 9))
    return tracked_poses(T_world_camera, names=names, points=cloud.points[::5], colours=cloud.colours[::5]), cloud


def colour_shares(image):
    """Of the pixels of an RGB image."""
    rgb = image[..., :3].astype(int)
    is_pure = (rgb.max(axis=-1) > 140) & (np.median(rgb, axis=-1) < 20)
    return {name: (is_pure & (rgb.argmax(axis=-1) == np.argmax(colour))).mean() for name, colour in COLOURS.items()}
