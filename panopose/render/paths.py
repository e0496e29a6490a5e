"""The poses of a camera that is carried by hand, and of a car that drives down a street."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from panopose.geometry.pose import pose_from
from panopose.render.scene import EYE_HEIGHT, Box, Scene, street

CAR_HEIGHT = 1.65


def walk(scene: Scene, frames: int) -> np.ndarray:
    """`T_world_camera` (frames, 4, 4) along the scene's route, 5 to 9 cm and a few degrees apart.

    A shorter walk is the start of a longer one, and a long one goes round again.
    """
    rng = np.random.default_rng([scene.seed, 1])
    time = np.arange(frames)
    distance = np.cumsum(0.07 + 0.02 * sway(rng, time, periods=(9, 40)))
    height = EYE_HEIGHT + 0.025 * sway(rng, time, periods=(9, 14))
    centres = np.insert(scene.route.position(distance), 1, -height, axis=1)
    yaw = scene.route.heading(distance) + np.radians(25) * sway(rng, time, periods=(50, 120))
    shake = np.radians(5) * np.stack([sway(rng, time, periods=(5, 16)) for _ in range(3)], axis=-1)
    rotations = Rotation.from_rotvec(yaw[:, None] * [0, 1, 0]) * Rotation.from_rotvec(shake)
    return pose_from(rotations.as_matrix(), centres)


def sway(rng: np.random.Generator, time: np.ndarray, periods: tuple[float, float]) -> np.ndarray:
    """A smooth, irregular signal within ±1."""
    return np.sin(2 * np.pi * (time[:, None] / rng.uniform(*periods, 3) + rng.uniform(0, 1, 3))).mean(axis=1)


def avenue() -> Scene:
    """A straight street of houses, free for 80 m along +z."""
    houses = [Box((side * (7 + k % 3), -4, 7 * k - 10), (5, 8, 5.5), 0.1 * k) for side in (-1, 1) for k in range(14)]
    return replace(street(0), boxes=(Box((0, 0.5, 40), (200, 1, 200)), *houses))


def drive(steps_m: np.ndarray | list[float], height: float = CAR_HEIGHT) -> np.ndarray:
    """`T_world_camera` of a car that sways a little, after steps of so many metres."""
    along = np.r_[0, np.cumsum(steps_m)]
    centres = np.stack([0.3 * np.sin(along / 8), np.full_like(along, -height), along], axis=1)
    sway = np.stack([0.2 * np.sin(along), 2.1 * np.cos(along / 8), 0.2 * np.cos(along)], axis=1)
    return pose_from(Rotation.from_rotvec(sway, degrees=True).as_matrix(), centres)
