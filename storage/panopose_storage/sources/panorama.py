"""The sizes that a panorama may have."""

from upath import UPath

from panopose.errors import PanoPoseError
from panopose_storage.files import shown

MAX_WIDTH, MAX_HEIGHT = 16384, 8192
MIN_WIDTH = 64
EXPORT_REMEDY = "Export it as equirectangular (2:1) footage with the camera's own software."
PINHOLE_REMEDY = "For a dash camera, give --intrinsics FX,FY,CX,CY."
TOO_LARGE = f"is past the limit of {MAX_WIDTH}×{MAX_HEIGHT} pixels. Reduce it first."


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
