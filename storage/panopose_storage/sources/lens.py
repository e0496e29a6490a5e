"""Which camera took frames of a given size: a panoramic one, or a pinhole one whose intrinsics are known."""

import math
from statistics import median_low
from typing import TypeAlias

from upath import UPath

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Camera, Equirectangular, Pinhole
from panopose.settings import Projection
from panopose_storage.files import shown

MAX_WIDTH, MAX_HEIGHT = 16384, 8192
MIN_WIDTH = 64
EXPORT_REMEDY = "Export it as equirectangular (2:1) footage with the camera's own software."
PINHOLE_REMEDY = "For a dash camera, give --intrinsics FX,FY,CX,CY."
TOO_LARGE = f"is past the limit of {MAX_WIDTH}×{MAX_HEIGHT} pixels. Reduce it first."
Intrinsics: TypeAlias = tuple[float, float, float, float]
"""fx, fy, cx, cy in the source's own pixels, with pixel centres at integers, as OpenCV and KITTI have them."""

_MIN_HEIGHT = 32
_FIELD_DEG = (5, 160)
_OFF_CENTRE = 0.23
"""The share of the width by which cx may miss the middle. Mixing up 720p, 1080p and 4K puts it further off."""
_REMEDY = "Give --intrinsics as FX,FY,CX,CY in pixels of this footage, upright."


class NotTwoToOne(Equirectangular):
    """Pictures that are not 2:1, at their stored size. A reader fills a 2:1 frame with each, for `sphere` to place."""

    def resized(self, width: int, height: int | None = None) -> "NotTwoToOne":
        return NotTwoToOne(width, height or width // 2)


def check_projection(projection: Projection | None, intrinsics: Intrinsics | None) -> None:
    if projection == Pinhole.model and intrinsics is None:
        raise PanoPoseError(f"--projection pinhole: the camera's focal length is needed too. {_REMEDY}")
    if projection == Equirectangular.model and intrinsics is not None:
        raise PanoPoseError("--projection equirectangular: --intrinsics describes a pinhole camera. Leave one out.")


def camera_of(path: UPath, size: tuple[int, int], intrinsics: Intrinsics | None) -> Camera:
    if intrinsics is not None:
        return checked_pinhole(path, size, intrinsics, _REMEDY)
    return panoramic_camera({path: size})


def panoramic_camera(sizes: dict[UPath, tuple[int, int]]) -> Equirectangular:
    """For frames of mixed sizes, the median."""
    for path, size in sizes.items():
        check_size(path, *size, any_shape=True)
    if all(is_two_to_one(*size) for size in sizes.values()):
        height = median_low(width for width, _ in sizes.values()) // 2
        return Equirectangular(2 * height, height)
    return NotTwoToOne(*median_low(sizes.values()))


def pinhole(size: tuple[int, int], intrinsics: Intrinsics) -> Pinhole:
    fx, fy, cx, cy = map(float, intrinsics)
    return Pinhole(*size, fx, fy, cx + 0.5, cy + 0.5)


def checked_pinhole(path: UPath, size: tuple[int, int], intrinsics: Intrinsics, remedy: str) -> Pinhole:
    width, height = size
    check_not_too_large(path, width, height)
    if width < MIN_WIDTH or height < _MIN_HEIGHT:
        raise PanoPoseError(
            f"{shown(path)}: {width}×{height} is too small. Give frames of at least {MIN_WIDTH}×{_MIN_HEIGHT} pixels."
        )
    if problem := _problem(width, height, *intrinsics):
        raise PanoPoseError(f"{shown(path)}: the intrinsics do not fit frames of {width}×{height}: {problem}. {remedy}")
    return pinhole(size, intrinsics)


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


def _problem(width: int, height: int, fx: float, fy: float, cx: float, cy: float) -> str | None:
    if not (0 < fx < math.inf and 0.5 <= fy / fx <= 2):
        return f"the focal lengths {fx:g} and {fy:g} are not positive and alike"
    if not _FIELD_DEG[0] <= (field := 2 * math.degrees(math.atan(width / 2 / fx))) <= _FIELD_DEG[1]:
        return f"a focal length of {fx:g} pixels makes the view {field:.0f}° wide"
    if not (abs(cx / width - 0.5) <= _OFF_CENTRE and 0 <= cy <= height):  # the sky is often cropped away
        return f"the principal point ({cx:g}, {cy:g}) is far from their centre"
    return None
