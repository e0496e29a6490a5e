"""KITTI's true depth: Velodyne scans, and the depth benchmark's PNGs."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from statistics import median_high

import numpy as np
from upath import UPath

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Pinhole
from panopose.geometry.pose import transform
from panopose.settings import DepthKind
from panopose_storage.files import Entry, digest, list_folder, reading, shown
from panopose_storage.sources.images import read_levels
from panopose_storage.sources.record import DepthFiles

_HOLDERS = ("", "data_depth_annotated", "depth", "gt_depth", "kitti_depth")
"""What the benchmark's download is unpacked into."""
_LEAST_SHARE = 0.6
"""Of the size of a drive's median scan. A scan has no header, so only its size shows that it was cut."""


def scans_in(folder: UPath, numbers: range) -> dict[int, Entry]:
    return _numbered(folder, ".bin", numbers)


def of_scans(scans: dict[int, Entry], number: int, camera: Pinhole, T_camera_scanner: np.ndarray) -> DepthFiles:
    """For the camera of that `number`."""
    least = _LEAST_SHARE * median_high([one.size for one in scans.values() if one.size] or [1])
    read = partial(_projected, camera=camera, T_camera_scanner=T_camera_scanner, least_bytes=least)
    short = [index for index, one in scans.items() if one.size < least]  # so that no store goes on scoring them
    return _files("scans", scans, number, camera, read, T_camera_scanner.round(9).tolist(), *short)


def of_benchmark(drive: UPath, numbers: range, number: int, camera: Pinhole) -> DepthFiles | None:
    for place in _benchmark_places(drive):
        if maps := _numbered(place / "proj_depth" / "groundtruth" / f"image_0{number}", ".png", numbers):
            return _files("benchmark", maps, number, camera, partial(_read_map, camera=camera))
    return None


def _benchmark_places(drive: UPath) -> Iterator[UPath]:
    """The drive itself, and its namesakes in a download that lies beside the dates, or beside their folder."""
    yield drive
    root = drive.parent.parent
    for holder in filter(_is_folder, (above / name for above in (root, root.parent) for name in _HOLDERS)):
        yield from (holder / part / drive.name for part in ("", "train", "val", drive.parent.name))


def _is_folder(path: UPath) -> bool:
    with suppress(OSError):  # what lies above the footage need not be readable
        return path.is_dir()
    return False


def _numbered(folder: UPath, suffix: str, numbers: range) -> dict[int, Entry]:
    """By the place of their frames among `numbers`."""
    inside = list_folder(folder) if _is_folder(folder) else []
    files = {int(one.path.stem): one for one in inside if one.suffix == suffix and one.path.stem.isdecimal()}
    return {numbers.index(number): one for number, one in files.items() if number in numbers}


def _files(
    kind: DepthKind,
    files: dict[int, Entry],
    number: int,
    camera: Pinhole,
    read: Callable[[UPath], np.ndarray],
    *more: object,
) -> DepthFiles:
    stamp = digest(kind, [(index, one.stamp) for index, one in files.items()], *more)
    paths = {index: one.path for index, one in files.items()}
    return DepthFiles(kind, number, (camera.width, camera.height), paths, read, stamp)


def _projected(path: UPath, camera: Pinhole, T_camera_scanner: np.ndarray, least_bytes: float) -> np.ndarray:
    """Of the points in one pixel, the nearest hides the others."""
    with reading(path):
        data = path.read_bytes()
    if len(data) % 16 or len(data) < least_bytes:
        raise PanoPoseError(
            f"{shown(path)}: this scan is cut short. Copy it from KITTI's download again, or remove it."
        )
    points = np.frombuffer(data, "<f4").reshape(-1, 4)[:, :3].astype(float)
    points = transform(T_camera_scanner, points[np.isfinite(points).all(axis=1)])
    pixels, inside = camera.project(points)
    x, y = np.minimum(pixels[inside].astype(int), [camera.width - 1, camera.height - 1]).T
    z = np.full((camera.height, camera.width), np.inf, np.float32)
    np.minimum.at(z, (y, x), points[inside, 2].astype(np.float32))
    return np.where(np.isfinite(z), z, 0)


def _read_map(path: UPath, camera: Pinhole) -> np.ndarray:
    levels = read_levels(path, 16)
    if levels.shape != (camera.height, camera.width):
        raise PanoPoseError(
            f"{shown(path)}: it is {levels.shape[1]}×{levels.shape[0]}, and rectified frames are "
            f"{camera.width}×{camera.height}. Use the benchmark's uncropped maps, from data_depth_annotated."
        )
    return levels / 256
