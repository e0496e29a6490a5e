"""A COLMAP project. Its model is binary, the form that every trainer reads, and has no rigs, which few do."""

import struct
from collections.abc import Iterator
from dataclasses import astuple
from pathlib import Path

import numpy as np

from panopose.geometry.camera import Camera, Pinhole
from panopose.geometry.pose import invert
from panopose_storage.exports.dataset import Dataset, choose_datasets
from panopose_storage.exports.images import Cut, uncut, write_images
from panopose_storage.exports.scene import Scene, Show

MASK_ENDINGS = (".jpg.png", ".png")
"""COLMAP's, and that of most trainers."""
PINHOLE, EQUIRECTANGULAR = 1, 17
CAMERA_ID = 1
"""Images and points count from 1 too."""


def export_colmap(scene: Scene, folder: Path, show: Show) -> None:
    write_project(scene, choose_datasets(scene), folder, show)


def write_project(scene: Scene, datasets: list[Dataset], folder: Path, show: Show, cut: Cut = uncut) -> None:
    for_nerfstudio = isinstance(datasets[0].camera, Pinhole)  # it reads no panoramas from a COLMAP project
    write_images(scene, datasets, folder, show, MASK_ENDINGS, cut, reduced=for_nerfstudio)
    for part, dataset in enumerate(datasets):
        _write_model(dataset, folder / "sparse" / str(part))


def _write_model(dataset: Dataset, model: Path) -> None:
    model.mkdir(parents=True)
    files = {"cameras": [_camera(dataset.camera)], "images": list(_images(dataset)), "points3D": list(_points(dataset))}
    for name, records in files.items():
        (model / f"{name}.bin").write_bytes(b"".join([struct.pack("<Q", len(records)), *records]))


def _camera(camera: Camera) -> bytes:
    model, parameters = (
        (PINHOLE, astuple(camera)[2:]) if isinstance(camera, Pinhole) else (EQUIRECTANGULAR, astuple(camera))
    )
    return struct.pack(f"<IiQQ{len(parameters)}d", CAMERA_ID, model, camera.width, camera.height, *parameters)


def _images(dataset: Dataset) -> Iterator[bytes]:
    from scipy.spatial.transform import Rotation  # 0.4 s, which checking an export's name should not cost

    T_camera_world = invert(dataset.T_world_camera)
    wxyz = Rotation.from_matrix(T_camera_world[:, :3, :3]).as_quat(canonical=True, scalar_first=True)
    keypoints = np.empty(len(dataset.observations), [("pixel", "<f8", 2), ("point", "<u8")])
    keypoints["pixel"], keypoints["point"] = dataset.pixels(), dataset.observations.track + 1
    starts = np.searchsorted(dataset.observations.frame, np.arange(len(dataset.frames) + 1))
    for row, name in enumerate(dataset.names):
        own = keypoints[starts[row] : starts[row + 1]]
        pose = struct.pack("<I7dI", row + 1, *wxyz[row], *T_camera_world[row, :3, 3], CAMERA_ID)
        yield pose + name.encode() + b"\0" + struct.pack("<Q", len(own)) + own.tobytes()


def _points(dataset: Dataset) -> Iterator[bytes]:
    seen = dataset.observations
    keypoint = np.arange(len(seen)) - np.searchsorted(seen.frame, seen.frame)
    tracks = np.column_stack([seen.frame + 1, keypoint]).astype("<u4")[np.argsort(seen.track, kind="stable")]
    lengths = np.bincount(seen.track)
    errors, ends = np.bincount(seen.track, dataset.errors()) / lengths, np.cumsum(lengths)
    for row, (point, colour) in enumerate(zip(dataset.points.tolist(), dataset.colours.tolist(), strict=True)):
        track = tracks[ends[row] - lengths[row] : ends[row]]
        yield struct.pack("<Q3d3BdQ", row + 1, *point, *colour, errors[row], len(track)) + track.tobytes()
