"""An OpenSfM project. Its image coordinates start at the centre and are divided by the longer side."""

import json
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from panopose.geometry.camera import Camera, Pinhole
from panopose.geometry.pose import invert
from panopose_storage.exports.dataset import Dataset, without_distortion
from panopose_storage.exports.dataset.images import Views, write_images
from panopose_storage.exports.scene import Scene, Show
from panopose_storage.exports.together import Writing

CAMERA_ID = "panopose"


def export_opensfm(scene: Scene, folder: Path, show: Show) -> Writing[None]:
    camera = without_distortion(scene.camera, only_rational=True)
    # It takes tracks for measurements, and has its own stereo.
    found = yield from write_images(scene, Views(camera), folder, show, [".jpg.png"], seeded=False)
    datasets = [one.seen_by(camera) for one in found]
    cameras = {CAMERA_ID: _camera(camera)}
    first_tracks = accumulate((len(dataset.points) for dataset in datasets), initial=0)
    parts = list(zip(datasets, first_tracks, strict=False))
    reconstructions = [
        {"cameras": cameras, "shots": _shots(one), "points": _points(one, first)} for one, first in parts
    ]
    (folder / "camera_models.json").write_text(json.dumps(cameras, indent=2) + "\n")
    (folder / "reconstruction.json").write_text(json.dumps(reconstructions) + "\n")
    with (folder / "tracks.csv").open("w") as file:
        file.write("OPENSFM_TRACKS_VERSION_v2\n")
        for dataset, first in parts:
            file.writelines(_tracks(dataset, first, scene.tracked.camera))


def _camera(camera: Camera) -> dict[str, Any]:
    size, side = {"width": camera.width, "height": camera.height}, max(camera.width, camera.height)
    if not isinstance(camera, Pinhole):
        return {"projection_type": "spherical", **size}
    # `perspective` has one focal length and no principal point.
    return {
        "projection_type": "fisheye_opencv" if camera.is_fisheye else "brown",
        **size,
        "focal_x": camera.fx / side,
        "focal_y": camera.fy / side,
        "c_x": (camera.cx - camera.width / 2) / side,
        "c_y": (camera.cy - camera.height / 2) / side,
        **camera.coefficients,
    }


def _shots(dataset: Dataset) -> dict[str, Any]:
    from scipy.spatial.transform import Rotation  # OpenCV's Rodrigues is inexact near half a turn

    return {
        name: {
            "camera": CAMERA_ID,
            "rotation": Rotation.from_matrix(T[:3, :3]).as_rotvec().tolist(),
            "translation": T[:3, 3].tolist(),
            "orientation": 1,
            "capture_time": float(frame.time),
        }
        for name, frame, T in zip(dataset.names, dataset.frames, invert(dataset.T_world_camera), strict=True)
    }


def _points(dataset: Dataset, first_track: int) -> dict[str, Any]:
    rows = enumerate(zip(dataset.points.tolist(), dataset.colours.tolist(), strict=True), first_track)
    return {str(row): {"coordinates": point, "color": colour} for row, (point, colour) in rows}


def _tracks(dataset: Dataset, first_track: int, tracked_camera: Camera) -> Iterator[str]:
    """Image, track, feature, x, y, scale, colour, and two labels that we lack. The scale is a tracked pixel."""
    seen, names, size = dataset.observations, dataset.names, np.array([dataset.camera.width, dataset.camera.height])
    scale = 1 / max(tracked_camera.width, tracked_camera.height)
    features = np.arange(len(seen)) - np.searchsorted(seen.frame, seen.frame)
    normalised = (dataset.pixels() - size / 2) / size.max()
    endings = [f"{scale:.7f}\t{red}\t{green}\t{blue}\t-1\t-1\n" for red, green, blue in dataset.colours.tolist()]
    columns = (one.tolist() for one in (seen.frame, seen.track, features, *normalised.T))
    for frame, track, feature, x, y in zip(*columns, strict=True):
        yield f"{names[frame]}\t{first_track + track}\t{feature}\t{x:.7f}\t{y:.7f}\t{endings[track]}"
