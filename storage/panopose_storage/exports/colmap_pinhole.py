"""A COLMAP project of pinhole views that are cut from each panorama, for trainers that read no panoramas."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from panopose.geometry.camera import Camera, Pinhole, pixel_rays
from panopose.geometry.pose import pose_from
from panopose.tracking.observations import Observations
from panopose_storage.exports.colmap import export_colmap, write_project
from panopose_storage.exports.dataset import Dataset, choose_datasets
from panopose_storage.exports.images import Cut
from panopose_storage.exports.scene import Scene, Show

YAWS_DEG = {-35: (0, 90, 180, -90), 0: (0, 90, 180, -90), 35: (45, 135, -135, -45)}
"""To the right, for each pitch upward. These are the views of COLMAP's own rig, each 90° wide and high."""
VIEWS = [(pitch, yaw) for pitch, yaws in YAWS_DEG.items() for yaw in yaws]


def export_colmap_pinhole(scene: Scene, folder: Path, show: Show) -> None:
    if isinstance(scene.sequence.camera, Pinhole):
        export_colmap(scene, folder, show)
        return
    views = list(map(_views, choose_datasets(scene)))
    write_project(scene, views, folder, show, _cutter(scene.sequence.camera, views[0].camera))


def _views(panoramas: Dataset) -> Dataset:
    side = panoramas.camera.width // 4
    camera = Pinhole(side, side, side / 2, side / 2, side / 2, side / 2)
    R_panorama_view = np.stack([_rotation(pitch, yaw) for pitch, yaw in VIEWS])
    T_panorama_view = pose_from(R_panorama_view, np.zeros((len(VIEWS), 3)))
    views = replace(
        panoramas,
        camera=camera,
        frames=[frame for frame in panoramas.frames for _ in VIEWS],
        stems=[f"{stem}_{view:02d}" for stem in panoramas.stems for view in range(len(VIEWS))],
        T_world_camera=(panoramas.T_world_camera[:, None] @ T_panorama_view).reshape(-1, 4, 4),
    )
    return views.keeping(Observations.joined(_seen_in_views(panoramas.observations, R_panorama_view, camera)))


def _rotation(pitch_deg: float, yaw_deg: float) -> np.ndarray:
    return cv2.Rodrigues(np.radians([0, yaw_deg, 0]))[0] @ cv2.Rodrigues(np.radians([pitch_deg, 0, 0]))[0]


def _seen_in_views(seen: Observations, R_panorama_view: np.ndarray, camera: Camera) -> Iterator[Observations]:
    for view, R in enumerate(R_panorama_view):
        rays = seen.ray @ R
        inside = camera.project(rays)[1]
        yield Observations.of(seen.frame[inside] * len(VIEWS) + view, seen.track[inside], rays[inside])


def _cutter(panorama: Camera, view: Camera) -> Cut:
    """A yaw only shifts the columns that are looked up, so three maps serve all twelve views."""
    rays = pixel_rays(view).astype(np.float32)
    # OpenCV has pixel centres at whole numbers.
    maps = {pitch: panorama.project(rays @ _rotation(pitch, 0).T.astype(np.float32))[0] - 0.5 for pitch in YAWS_DEG}

    def cut(image: np.ndarray) -> Iterator[np.ndarray]:
        for pitch, yaw in VIEWS:
            columns, rows = maps[pitch][..., 0] + panorama.width * yaw / 360, maps[pitch][..., 1]
            columns[columns < -0.5] += panorama.width
            columns[columns > panorama.width - 0.5] -= panorama.width
            yield cv2.remap(image, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)

    return cut
