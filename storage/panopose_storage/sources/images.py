"""Single image files: frames, masks and ranges."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageOps
from upath import UPath

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Camera
from panopose_storage.files import Entry, reading, shown
from panopose_storage.resizing import resize_image, resize_mask, resize_range
from panopose_storage.sources.lens import check_shape
from panopose_storage.sources.panorama import TOO_LARGE, check_not_too_large, check_size

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".avif")
IMAGE_KINDS = "JPEG, PNG, TIFF, WebP or AVIF"

_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "AVIF")
_END_MARKS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
# What libjpeg says about whole files that some cameras write.
_HARMLESS = re.compile(r"\b\d extraneous bytes|Invalid SOS parameters|unknown JFIF|subsampling")

# Pillow's own limit is lower than ours, which is applied before any decoding.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def is_image(entry: Entry) -> bool:
    return entry.suffix in IMAGE_SUFFIXES and not entry.is_folder


def image_size(path: UPath) -> tuple[int, int]:
    """Checks what can be known without decoding: the format, the size, and that the file has its end."""
    with reading(path), path.open("rb") as file, _opened(path, file) as image:
        if not _has_end(file, _END_MARKS.get(image.format or "", b"")):
            raise OSError("it ends early")
        return _upright_size(image)


def panorama_width(path: UPath) -> int:
    width, height = image_size(path)
    check_size(path, width, height)
    return width


def check_range_file(path: UPath, camera: Camera) -> None:
    with reading(path), path.open("rb") as file, _opened(path, file, camera) as image:
        if not image.mode.startswith("I"):
            raise PanoPoseError(f"{shown(path)}: depth is not 16-bit grey. Save it so, in units of 1/256 m.")


def read_image(path: UPath, camera: Camera) -> np.ndarray:
    """Upright 8-bit RGB at the camera's size."""
    data = _bytes(path)
    with _opened(path, io.BytesIO(data), camera) as image:
        is_plain_jpeg = image.format in ("JPEG", "MPO") and image.mode != "CMYK" and _orientation(image) == 1
        pixels = _decode_jpeg(data, image.size, camera.width) if is_plain_jpeg else None
        return resize_image(_decode_any(image) if pixels is None else pixels, camera)


def read_mask(path: UPath, camera: Camera) -> np.ndarray:
    """False where the image is black."""
    with _opened(path, io.BytesIO(_bytes(path)), camera) as image:
        pixels = np.asarray(image if len(image.getbands()) == 1 and image.mode != "P" else image.convert("RGB"))
        return resize_mask(np.atleast_3d(pixels != 0).max(axis=-1), camera)


def read_range(path: UPath, camera: Camera) -> np.ndarray:
    with _opened(path, io.BytesIO(_bytes(path)), camera) as image:
        return resize_range(np.asarray(image, dtype=np.float32) / 256, camera)


def read_levels(path: UPath, bits: int, camera: Camera | None = None) -> np.ndarray:
    """The grey levels (h, w) of a depth image with 8 or 16 bits, at its own size."""
    with _opened(path, io.BytesIO(_bytes(path)), camera) as image:
        if image.mode.startswith("I") != (bits == 16):
            raise PanoPoseError(f"{shown(path)}: depth is not {bits}-bit grey. Copy it from the download again.")
        return np.asarray(image if bits == 16 else image.convert("L"), dtype=np.float32)


def _bytes(path: UPath) -> bytes:
    with reading(path):
        return path.read_bytes()


@contextmanager
def _opened(path: UPath, file: IO[bytes], camera: Camera | None = None) -> Iterator[Image.Image]:
    """The header of an image of an allowed size and shape. Decoding errors in the block are reported as the file's."""
    try:
        image = Image.open(file, formats=_FORMATS)
        check_not_too_large(path, *_upright_size(image))
        if camera:
            check_shape(path, _upright_size(image), camera)
        if image.mode == "F":
            raise PanoPoseError(f"{shown(path)}: its pixels are floating-point. Save it with 8 or 16 bits.")
        yield image
    except Image.DecompressionBombError:
        raise PanoPoseError(f"{shown(path)}: the image {TOO_LARGE}") from None
    except Image.UnidentifiedImageError:
        raise PanoPoseError(f"{shown(path)}: not a readable {IMAGE_KINDS} image. Replace or remove it.") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise PanoPoseError(f"{shown(path)}: the image is cut or corrupt ({error}). Replace or remove it.") from None


def _orientation(image: Image.Image) -> int:
    """Without the first test, Pillow decodes a whole PNG in search of EXIF. It turns a TIFF by itself."""
    return image.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in image.info else 1


def _upright_size(image: Image.Image) -> tuple[int, int]:
    return (image.height, image.width) if _orientation(image) in (5, 6, 7, 8) else image.size


def _has_end(file: IO[bytes], mark: bytes) -> bool:
    """Whether `mark` follows the header. It is last, except where a camera appends data of its own."""
    after_header = file.tell()
    file.seek(-len(mark), io.SEEK_END)
    if file.read() == mark:
        return True
    file.seek(after_header)
    return mark in file.read()


def _decode_jpeg(data: bytes, size: tuple[int, int], width: int) -> np.ndarray | None:
    """Decode at the least scale that covers `width`. Unlike OpenCV and Pillow, this raises on damaged data."""
    exact = [factor for factor in (2, 4, 8) if size[0] % factor == size[1] % factor == 0]
    factor = max((factor for factor in exact if size[0] // factor >= width), default=1)
    try:
        return simplejpeg.decode_jpeg(data, min_width=size[0] // factor, min_height=size[1] // factor, strict=True)
    except ValueError as error:
        if _HARMLESS.search(str(error)):
            return None
        raise


def _decode_any(image: Image.Image) -> np.ndarray:
    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith("I"):  # `convert` would clip 16-bit grey instead of scaling it
        upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
    return np.array(upright.convert("RGB"))
