"""A nerfstudio data set. Its cameras have y up and z back, and its world has z up."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from panopose.geometry.camera import Camera, Pinhole
from panopose.geometry.pose import transform
from panopose_storage.exports.dataset import Dataset, without_distortion
from panopose_storage.exports.dataset.images import IMAGES, MASKS, Views, write_images
from panopose_storage.exports.ply import write_ply
from panopose_storage.exports.scene import Scene, Show, part_name
from panopose_storage.exports.together import Writing

T_UPRIGHT_WORLD = np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
T_CAMERA_OPENGL = np.diag([1.0, -1, -1, 1])


def export_nerfstudio(scene: Scene, folder: Path, show: Show) -> Writing[None]:
    camera = without_distortion(scene.camera, only_rational=True)
    datasets = yield from write_images(scene, Views(camera), folder, show, [".png"], reduced=True)
    for part, dataset in enumerate(datasets):
        _write_part(dataset.seen_by(camera), part, folder, has_masks=(folder / MASKS).exists())


def _write_part(dataset: Dataset, part: int, folder: Path, has_masks: bool) -> None:
    T_upright_opengl = T_UPRIGHT_WORLD @ dataset.T_world_camera @ T_CAMERA_OPENGL
    frames = [
        {"file_path": f"{IMAGES}/{name}", "transform_matrix": T.tolist()}
        | ({"mask_path": f"{MASKS}/{stem}.png"} if has_masks else {})
        for name, stem, T in zip(dataset.names, dataset.stems, T_upright_opengl, strict=True)
    ]
    document = {**_intrinsics(dataset.camera), "applied_transform": T_UPRIGHT_WORLD[:3].tolist()}
    if len(dataset.points):
        document["ply_file_path"] = cloud = f"{part_name('sparse_pc', part)}.ply"
        write_ply(folder / cloud, transform(T_UPRIGHT_WORLD, dataset.points), dataset.colours)
    text = json.dumps({**document, "frames": frames}, indent=2)
    (folder / f"{part_name('transforms', part)}.json").write_text(text + "\n")


def _intrinsics(camera: Camera) -> dict[str, Any]:
    w, h, lens = camera.width, camera.height, {}
    if isinstance(camera, Pinhole):
        model, lens = (
            "OPENCV_FISHEYE" if camera.is_fisheye else "OPENCV",
            {} if camera.is_ideal else camera.coefficients,
        )
        fx, fy, cx, cy = camera.fx, camera.fy, camera.cx, camera.cy
    else:
        model, fx, fy, cx, cy = "EQUIRECTANGULAR", w / 2, h, w / 2, h / 2
    return {"camera_model": model, "fl_x": float(fx), "fl_y": float(fy), "cx": cx, "cy": cy, "w": w, "h": h} | lens
