"""A COLMAP project. Its model is binary, the form that every trainer reads, and has no rigs, which few do."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import astuple, replace
from pathlib import Path

import cv2
import numpy as np

from panopose.geometry.camera import Camera, Pinhole, pixel_rays
from panopose.geometry.pose import invert, pose_from
from panopose.tracking.observations import Observations
from panopose_storage.exports.dataset import Dataset, without_distortion
from panopose_storage.exports.dataset.images import Views, write_images
from panopose_storage.exports.scene import Scene, Show
from panopose_storage.exports.together import Writing

MASK_ENDINGS = (".jpg.png", ".png")
"""COLMAP's, and that of most trainers."""
PINHOLE, OPENCV, OPENCV_FISHEYE, FULL_OPENCV, EQUIRECTANGULAR = 1, 4, 5, 6, 17
CAMERA_ID = 1
"""Images and points count from 1 too."""
_POINT = np.dtype([("id", "<u8"), ("xyz", "<f8", 3), ("rgb", "u1", 3), ("error", "<f8"), ("length", "<u8")])
YAWS_DEG = {-35: (0, 90, 180, -90), 0: (0, 90, 180, -90), 35: (45, 135, -135, -45)}
"""To the right, for each pitch upward. These are the views of COLMAP's own rig, each 90° wide and high."""
VIEWS = [(pitch, yaw) for pitch, yaws in YAWS_DEG.items() for yaw in yaws]
VIEW_ENDINGS = tuple(f"_{view:02d}" for view in range(len(VIEWS)))


def export_colmap(scene: Scene, folder: Path, show: Show) -> Writing[None]:
    return _write_project(scene, Views(scene.camera), folder, show)


def export_colmap_pinhole(scene: Scene, folder: Path, show: Show) -> Writing[None]:
    """For trainers that read only ideal pinholes: views that are cut from each panorama, or undistorted frames."""
    if isinstance(scene.camera, Pinhole):
        return _write_project(scene, Views(without_distortion(scene.camera)), folder, show)
    side = scene.camera.width // 4
    camera = Pinhole(side, side, side / 2, side / 2, side / 2, side / 2)
    return _write_project(scene, Views(camera, VIEW_ENDINGS, _cutter(scene.camera, camera)), folder, show)


def _write_project(scene: Scene, views: Views, folder: Path, show: Show) -> Writing[None]:
    for_nerfstudio = isinstance(views.camera, Pinhole)  # it reads no panoramas from a COLMAP project
    datasets = yield from write_images(scene, views, folder, show, MASK_ENDINGS, reduced=for_nerfstudio)
    for part, own in enumerate(datasets):
        dataset = _views(own, views.camera) if views.cut else own.seen_by(views.camera)
        _write_model(dataset, folder / "sparse" / str(part))


def _write_model(dataset: Dataset, model: Path) -> None:
    model.mkdir(parents=True)
    files = {
        "cameras": (1, [_camera(dataset.camera)]),
        "images": (len(dataset.frames), _images(dataset)),
        "points3D": (len(dataset.points), [_points(dataset)]),
    }
    for name, (count, records) in files.items():
        (model / f"{name}.bin").write_bytes(b"".join([struct.pack("<Q", count), *records]))


def _camera(camera: Camera) -> bytes:
    model, parameters = _model(camera) if isinstance(camera, Pinhole) else (EQUIRECTANGULAR, astuple(camera))
    return struct.pack(f"<IiQQ{len(parameters)}d", CAMERA_ID, model, camera.width, camera.height, *parameters)


def _model(camera: Pinhole) -> tuple[int, tuple[float, ...]]:
    """COLMAP has the coefficients in OpenCV's order."""
    radial = (FULL_OPENCV, 8) if len(camera.distortion) > 4 else (OPENCV, 4) if camera.distortion else (PINHOLE, 0)
    model, count = (OPENCV_FISHEYE, 4) if camera.is_fisheye else radial
    return model, (camera.fx, camera.fy, camera.cx, camera.cy, *(camera.distortion + (0.0,) * count)[:count])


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


def _points(dataset: Dataset) -> bytes:
    """Each point is followed by its track."""
    seen = dataset.observations
    keypoint = np.arange(len(seen)) - np.searchsorted(seen.frame, seen.frame)
    tracks = np.column_stack([seen.frame + 1, keypoint]).astype("<u4")[np.argsort(seen.track, kind="stable")]
    lengths = np.bincount(seen.track)
    points = np.empty(len(lengths), _POINT)
    points["id"], points["xyz"], points["rgb"] = np.arange(len(points)) + 1, dataset.points, dataset.colours
    points["error"], points["length"] = np.bincount(seen.track, dataset.errors()) / lengths, lengths
    sizes = np.column_stack([np.full(len(points), points.itemsize), 8 * lengths])
    is_point = np.repeat(np.tile([True, False], len(points)), sizes.ravel())
    content = np.empty(len(is_point), np.uint8)
    content[is_point], content[~is_point] = points.view(np.uint8), np.ascontiguousarray(tracks).view(np.uint8).ravel()
    return content.tobytes()


def _views(panoramas: Dataset, camera: Camera) -> Dataset:
    R_panorama_view = np.stack([_rotation(pitch, yaw) for pitch, yaw in VIEWS])
    T_panorama_view = pose_from(R_panorama_view, np.zeros((len(VIEWS), 3)))
    views = replace(
        panoramas,
        camera=camera,
        places=[place for place in panoramas.places for _ in VIEWS],
        frames=[frame for frame in panoramas.frames for _ in VIEWS],
        stems=[stem + ending for stem in panoramas.stems for ending in VIEW_ENDINGS],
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


def _cutter(panorama: Camera, view: Camera) -> Callable[[np.ndarray], Iterator[np.ndarray]]:
    """A yaw only shifts the columns that are looked up, so the views of one pitch share their rows."""
    rays, maps = pixel_rays(view).astype(np.float32), []
    for pitch, yaws in YAWS_DEG.items():
        # OpenCV has pixel centres at whole numbers.
        ahead, rows = cv2.split(panorama.project(rays @ _rotation(pitch, 0).T.astype(np.float32))[0] - 0.5)
        for yaw in yaws:
            columns = ahead + panorama.width * yaw / 360
            columns[columns < -0.5] += panorama.width
            columns[columns > panorama.width - 0.5] -= panorama.width
            maps.append((columns, rows))
    return lambda image: (cv2.remap(image, *one, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP) for one in maps)
