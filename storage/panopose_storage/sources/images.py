"""Single image files: frames, masks and ranges."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageOps
from upath import UPath

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Camera
from panopose_storage.files import Entry, of_each, peeking, reading, shown
from panopose_storage.sources.lens import TOO_LARGE, check_not_too_large, check_shape
from panopose_storage.sources.record import resize_image, resize_mask, resize_range

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".avif")
IMAGE_KINDS = "JPEG, PNG, TIFF, WebP or AVIF"

_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "AVIF")
_END_MARKS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
# What libjpeg says about whole files that some cameras write.
_HARMLESS = re.compile(r"\b\d extraneous bytes|Invalid SOS parameters|unknown JFIF|subsampling")
_LOSSY_NOISE = 8
_MAX_GREY_SHARE = 0.25

# Pillow's own limit is lower than ours, which is applied before any decoding.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Header(NamedTuple):
    size: tuple[int, int]
    """Upright."""
    xmp: str


def is_image(entry: Entry) -> bool:
    return entry.suffix in IMAGE_SUFFIXES and not entry.is_folder


def read_header(path: UPath) -> Header:
    """Checks what can be known without decoding: the format, the size, and that the file has its end."""
    with peeking(path) as file, _opened(path, file) as image:
        if not _has_end(file, _END_MARKS.get(image.format or "", b"")):
            raise OSError("it ends early")
        xmp = image.info.get("xmp", "")
        text = xmp.decode(errors="replace") if isinstance(xmp, bytes) else str(xmp)
        return Header(_upright_size(image), text)


def image_sizes(images: list[Entry]) -> dict[UPath, tuple[int, int]]:
    paths = [image.path for image in images]
    return {path: header.size for path, header in zip(paths, of_each(read_header, paths), strict=True)}


def check_range_file(path: UPath, camera: Camera) -> None:
    with peeking(path) as file, _opened(path, file, camera) as image:
        if not image.mode.startswith("I"):
            raise PanoPoseError(f"{shown(path)}: depth is not 16-bit grey. Save it so, in units of 1/256 m.")


def time_taken(path: UPath) -> str:
    """By EXIF, as a text that sorts. Empty if it has none."""
    with peeking(path) as file, _opened(path, file) as image:
        exif = image.getexif().get_ifd(ExifTags.IFD.Exif) if "exif" in image.info else {}
        return str(exif.get(ExifTags.Base.DateTimeOriginal, ""))


def read_picture(path: UPath, camera: Camera) -> tuple[np.ndarray, np.ndarray | None]:
    """Upright 8-bit RGB at the camera's size, and where it is opaque, if it is so only in part."""
    data = _bytes(path)
    with _opened(path, io.BytesIO(data), camera) as image:
        is_plain_jpeg = image.format in ("JPEG", "MPO") and image.mode != "CMYK" and _orientation(image) == 1
        if is_plain_jpeg and (pixels := _decode_jpeg(data, image.size, camera.width)) is not None:
            return resize_image(pixels, camera), None
        upright = ImageOps.exif_transpose(image)
        opaque = _opaque(upright)
        return resize_image(_rgb(upright), camera), None if opaque is None else resize_mask(opaque, camera)


def is_partly_transparent(path: UPath) -> bool:
    if not has_alpha(path):
        return False
    with _opened(path, io.BytesIO(_bytes(path))) as image:
        return _opaque(image) is not None


def has_alpha(path: UPath) -> bool:
    with peeking(path) as file, _opened(path, file) as image:
        return image.has_transparency_data


def read_alpha(path: UPath, camera: Camera) -> np.ndarray | None:
    """Where the image is opaque, if it is so only in part."""
    with _opened(path, io.BytesIO(_bytes(path))) as image:
        if (opaque := _opaque(ImageOps.exif_transpose(image))) is None:
            return None
        check_shape(path, _upright_size(image), camera)
        return resize_mask(opaque, camera)


def read_mask(path: UPath, camera: Camera) -> np.ndarray:
    """False where the image is black or transparent."""
    with _opened(path, io.BytesIO(_bytes(path)), camera) as image:
        upright = ImageOps.exif_transpose(image)
        is_grey = len(upright.getbands()) == 1 and upright.mode != "P"
        levels = np.asarray(upright) if is_grey else _rgb(upright).max(axis=-1)
        lit, opaque = _lit(levels, is_lossy=image.format not in ("PNG", "TIFF")), _opaque(upright)
        if opaque is not None and not lit.any():
            raise PanoPoseError(
                f"{shown(path)}: it is all black or transparent, and either could be what to ignore. "
                "Make it white where the scene shows."
            )
        # Black strokes on a clear layer leave the scene transparent.
        return resize_mask(lit if opaque is None or not (lit & opaque).any() else lit & opaque, camera)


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
    except (OSError, ValueError, SyntaxError, RuntimeError) as error:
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


def _rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I"):  # `convert` would clip 16-bit grey instead of scaling it
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.array((image.convert("RGBA") if image.mode == "P" else image).convert("RGB"))


def _opaque(image: Image.Image) -> np.ndarray | None:
    """None if that is all of it or nothing: renderers leave alpha at 0."""
    if not image.has_transparency_data:
        return None
    opaque = np.asarray(image.convert("RGBA").getchannel("A")) >= 128
    return opaque if opaque.any() and not opaque.all() else None


def _lit(levels: np.ndarray, *, is_lossy: bool) -> np.ndarray:
    """Black and white are parted halfway, past noise and soft edges. In labels or a painted frame, only 0 is black."""
    white, sample = int(levels.max()), levels[::3, ::3]
    black = min(int(sample.min()), white // 8)
    is_two_toned = ((sample > black + white // 64) & (sample < 0.85 * white)).mean() < _MAX_GREY_SHARE
    return levels > (white // 2 if white >= 32 and is_two_toned else _LOSSY_NOISE * is_lossy)
