"""Rendered footage with the troubles of real footage, and how far a tracked path is from its truth."""

from dataclasses import dataclass, replace
from functools import cache

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from panopose.frames.picture import Picture
from panopose.geometry.camera import Equirectangular, pixel_rays
from panopose.geometry.pose import invert, pose_from
from panopose.metrics.poses import absolute_pose_metrics, relative_pose_metrics
from panopose.render import Box, hall, render_frame, walk
from panopose.tracking.result import FrameRecord
from panopose.tracking.tracker import track_frames

CAMERA = Equirectangular(512, 256)
HALL = hall(1)


def film(poses, scene=HALL, camera=CAMERA):
    return [render_frame(scene, T, camera)[0] for T in poses]


@cache
def plain_walk():
    poses = walk(HALL, 16)
    return film(poses), poses


def turns(rotvecs_deg):
    rotations = Rotation.from_rotvec(rotvecs_deg, degrees=True).as_matrix()
    return pose_from(rotations, np.zeros(rotations.shape[:-1]))


def noisy(images, deviation=2):
    rng = np.random.default_rng(0)
    return [(image + rng.normal(0, deviation, image.shape)).clip(0, 255).astype(np.uint8) for image in images]


def film_with_passers_by(poses, scene=HALL, camera=CAMERA):
    """Three people who walk past the first camera at arm's length, each their own way."""
    start = poses[0, :3, 3] * [1, 0, 1] - [0, 0.9, 0]
    people = [([0.9, 0, -0.5], [0, 0, 0.05]), ([-1, 0, 0.6], [0.01, 0, -0.04]), ([-0.6, 0, -1.1], [0.05, 0, 0])]

    def crowd(time):
        boxes = [Box(tuple(start + np.add(at, np.multiply(time, pace))), (0.5, 1.8, 0.5)) for at, pace in people]
        return replace(scene, boxes=(*scene.boxes, *boxes))

    return [render_frame(crowd(time), T, camera)[0] for time, T in enumerate(poses)]


def with_operator(images, rotvecs_deg):
    """A richly textured body that covers a fifth of the view, and is turned by so much in each frame."""
    camera = Equirectangular(*images[0].shape[1::-1])
    cloth = cv2.resize(np.random.default_rng(1).integers(0, 255, (64, 128, 3), np.uint8), images[0].shape[1::-1])
    painted = []
    for image, T in zip(images, turns(rotvecs_deg), strict=True):
        rays = pixel_rays(camera) @ T[:3, :3]
        body = cv2.remap(cloth, camera.project(rays)[0].astype(np.float32) - 0.5, None, cv2.INTER_LINEAR)
        painted.append(np.where((rays @ [0.6, 0.8, 0] > 0.6)[..., None], body, image))
    return painted


def tracked(images, camera=CAMERA, mask=None, **options):
    frames = ((FrameRecord(k, k, f"{k}.jpg"), Picture(image, mask)) for k, image in enumerate(images))
    return track_frames(frames, camera, **options)


@dataclass(frozen=True)
class Errors:
    rre_deg: float
    rse: float
    ate_share: float


def errors(result, poses):
    """Over the first segment: the median of the steps, and the mean position error as a share of the path."""
    segment = result.segments[0]
    true, found = poses[segment.frames], segment.T_world_camera
    steps = relative_pose_metrics(invert(true[:-1]) @ true[1:], invert(found[:-1]) @ found[1:])
    path = np.linalg.norm(np.diff(true[:, :3, 3], axis=0), axis=1).sum()
    ate = absolute_pose_metrics([(true, found)], "sim3").ate.mean
    return Errors(steps.rre_deg.median, steps.rse.median, ate / path if path else 0)
