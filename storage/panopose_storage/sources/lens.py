"""Which camera took frames of a given size: a panoramic one, or a pinhole one, as stated or guessed."""

import math
from dataclasses import replace
from statistics import median_low

import numpy as np
from upath import UPath

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Camera, Equirectangular, Pinhole
from panopose.intrinsics import Intrinsics
from panopose_storage.files import shown

MAX_WIDTH, MAX_HEIGHT = 16384, 8192
MIN_WIDTH = 64
EXPORT_REMEDY = "Export it as equirectangular (2:1) footage with the camera's own software."
PINHOLE_REMEDY = "For a dash camera, give --projection pinhole."
TOO_LARGE = f"is past the limit of {MAX_WIDTH}×{MAX_HEIGHT} pixels. Reduce it first."

_MIN_HEIGHT = 32
_FIELD_DEG = (5, 175)
_OFF_CENTRE = 0.23
"""The share of the width by which cx may miss the middle. Mixing up 720p, 1080p and 4K puts it further off."""
_LEAST_REACH = 0.5
"""Of the way from the middle to the side. A lens's polynomial that folds back sooner is not this camera's."""
_REMEDY = "Give --intrinsics in pixels of this footage, upright, or only --projection pinhole."


class NotTwoToOne(Equirectangular):
    """Pictures that are not 2:1, at their stored size. A reader fills a 2:1 frame with each, for `sphere` to place."""

    def resized(self, width: int, height: int | None = None) -> "NotTwoToOne":
        return NotTwoToOne(width, height or width // 2)


def camera_of(path: UPath, size: tuple[int, int], intrinsics: Intrinsics | None) -> Camera:
    if intrinsics is not None:
        return _checked(path, size, intrinsics, _REMEDY)
    return panoramic_camera({path: size})


def panoramic_camera(sizes: dict[UPath, tuple[int, int]]) -> Equirectangular:
    """For frames of mixed sizes, the median."""
    for path, size in sizes.items():
        check_size(path, *size, any_shape=True)
    if all(is_two_to_one(*size) for size in sizes.values()):
        height = median_low(width for width, _ in sizes.values()) // 2
        return Equirectangular(2 * height, height)
    return NotTwoToOne(*median_low(sizes.values()))


def pinhole(size: tuple[int, int], numbers: tuple[float, ...]) -> Pinhole:
    """From a data set's fx, fy, cx, cy."""
    return Intrinsics(numbers).camera(size)


def checked_pinhole(path: UPath, size: tuple[int, int], numbers: tuple[float, ...], remedy: str) -> Pinhole:
    return _checked(path, size, Intrinsics(numbers), remedy)


def _checked(path: UPath, size: tuple[int, int], intrinsics: Intrinsics, remedy: str) -> Pinhole:
    width, height = size
    check_not_too_large(path, width, height)
    if width < MIN_WIDTH or height < _MIN_HEIGHT:
        raise PanoPoseError(
            f"{shown(path)}: {width}×{height} is too small. Give frames of at least {MIN_WIDTH}×{_MIN_HEIGHT} pixels."
        )
    camera = intrinsics.camera(size)
    if intrinsics.size and not has_shape(intrinsics.size, camera):
        problem: str | None = "they were calibrated on {}×{}, which is another shape".format(*intrinsics.size)
    else:
        problem = _problem(camera) if intrinsics.numbers else None
    if problem:
        raise PanoPoseError(f"{shown(path)}: the intrinsics do not fit frames of {width}×{height}: {problem}. {remedy}")
    return camera


def check_not_too_large(path: UPath, width: int, height: int) -> None:
    if width * height > MAX_WIDTH * MAX_HEIGHT:
        raise PanoPoseError(f"{shown(path)}: {width}×{height} {TOO_LARGE}")


def is_two_to_one(width: int, height: int) -> bool:
    return abs(width - 2 * height) <= 2  # encoders round an odd height


def check_size(path: UPath, width: int, height: int, *, any_shape: bool = False) -> None:
    check_not_too_large(path, width, height)
    size = f"{shown(path)}: {width}×{height}"
    if not (any_shape or is_two_to_one(width, height)):
        raise PanoPoseError(f"{size} is not 2:1, so it is not a full panorama. {EXPORT_REMEDY} {PINHOLE_REMEDY}")
    if width < MIN_WIDTH:
        raise PanoPoseError(f"{size} is too small. Give panoramas that are at least {MIN_WIDTH} pixels wide.")


def has_shape(size: tuple[int, int], camera: Camera) -> bool:
    """Whether an image could be the camera's whole view at another scale. Either may have had its height rounded."""
    return abs(size[1] / size[0] - camera.height / camera.width) <= 1 / size[0] + 1 / camera.width


def check_shape(path: UPath, size: tuple[int, int], camera: Camera) -> None:
    """For an image that lies over frames whose camera is known, such as a mask or depth."""
    if not (isinstance(camera, NotTwoToOne) or (is_two_to_one(*size) if camera.wraps else has_shape(size, camera))):
        raise PanoPoseError(
            f"{shown(path)}: {size[0]}×{size[1]} is not the shape of the frames. Resize it to their size, or remove it."
        )


def _problem(camera: Pinhole) -> str | None:
    width, height, fx, fy, cx, cy = camera.width, camera.height, camera.fx, camera.fy, camera.cx - 0.5, camera.cy - 0.5
    if not (0 < fx < math.inf and 0.5 <= fy / fx <= 2):
        return f"the focal lengths {fx:g} and {fy:g} are not positive and alike"
    centred = replace(camera, cx=0, cy=0)
    if (
        centred.project(np.array([np.sin(camera.reach), 0, np.cos(camera.reach) + 1e-3]))[0][0]
        < _LEAST_REACH * width / 2
    ):
        return f"a focal length of {fx:g} pixels and this distortion leave most of the picture without a direction"
    field = 2 * math.degrees(math.acos(centred.unproject(np.array([width / 2, 0]))[2]))
    if not _FIELD_DEG[0] <= field <= _FIELD_DEG[1]:
        return f"a focal length of {fx:g} pixels makes the view {field:.0f}° wide"
    if not (abs(cx / width - 0.5) <= _OFF_CENTRE and 0 <= cy <= height):  # the sky is often cropped away
        return f"the principal point ({cx:g}, {cy:g}) is far from their centre"
    return None
