"""GPS fixes, from GPX files or from the photos' own EXIF."""

import json
import math
import re
import struct
import warnings
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image
from upath import UPath

from panopose.errors import PanoPoseError
from panopose.gps.fixes import Fixes
from panopose_storage.files import describe, of_each, peeking, reading, shown, to_path
from panopose_storage.sources.folder import ImageFolder
from panopose_storage.sources.record import Sequence, unwrapped
from panopose_storage.sources.timeline import opened
from panopose_storage.sources.video import Video

MAX_GPX_BYTES = 100 * 2**20
_GLIMPSES = 24
"""So many photos are asked for EXIF before all are."""
_ALTITUDES = -500, 20_000
_TIME = re.compile(r"(?<=<time>)[^<]*")
_REMEDY = "Export the recorded track as GPX again."


class _Exif(NamedTuple):
    place: tuple[float, float, float] | None = None
    time: float | None = None


def check_gpx(paths: Iterable[str]) -> None:
    for path in paths:
        _read_gpx(path)


def read_fixes(sequence: Sequence, gpx: list[str], offset: float | None) -> Fixes | None:
    """Those of the GPX files if any are given, else those in the photos."""
    if offset is not None and not math.isfinite(offset):
        raise PanoPoseError(f"--gps-offset {offset}: this is not a time. Give seconds, as 2.5 or -3600.")
    inner = unwrapped(sequence)
    photos = _read_photos(inner, "time" if gpx else "place") if isinstance(inner, ImageFolder) else {}
    taken = {name: photo.time for name, photo in photos.items() if photo.time is not None}
    if not gpx:
        places = {name: photo.place for name, photo in photos.items() if photo.place}
        return Fixes(sequence.name, np.array([*places.values()]), names=tuple(places), taken=taken) if places else None
    rows = np.concatenate([_read_gpx(path) for path in gpx])
    times, firsts = np.unique(rows[:, 0], return_index=True)
    own = sequence.times()
    is_timed = not isinstance(inner, ImageFolder) or bool((own % 1).any()) or (inner.root / "poses.txt").exists()
    if len(set(taken.values())) < max(2, len(own) / 4):  # frames of a video may all have its time, or their export's
        taken = {}
    if not (is_timed or taken) and len(own) == len(times):  # a fix was written for each frame
        taken = dict(zip(sequence.names(), times.tolist(), strict=True))
    clock = _creation_time(inner) if isinstance(inner, Video) else min(taken.values(), default=None)
    start = min(taken.values(), default=float(own[0]))
    return Fixes(sequence.name, rows[firsts, 1:], times, (), taken, clock, start, is_timed, offset)


def _read_gpx(location: str) -> np.ndarray:
    """Rows of time, latitude, longitude and altitude."""
    if (entry := describe(to_path(location))).is_folder:
        raise PanoPoseError(f"{shown(entry.path)}: this is a folder. Give --gps once for each GPX file.")
    return _parsed(entry.path, entry.stamp)


@lru_cache(maxsize=32)
def _parsed(path: UPath, _stamp: str) -> np.ndarray:
    """The plan and every source ask for the same files."""
    import gpxpy.gpx

    try:
        gpx = gpxpy.parse(_text(path))
    except (gpxpy.gpx.GPXException, ValueError) as error:
        cause = " ".join(str(error).split())[:120]
        raise PanoPoseError(f"{shown(path)}: it is not GPX, or is cut or corrupt ({cause}). {_REMEDY}") from None
    if not (points := list(gpx.walk(only_points=True))):
        held = "only waypoints or a planned route, and no" if gpx.waypoints or gpx.routes else "no GPX"
        raise PanoPoseError(f"{shown(path)}: it has {held} track. {_REMEDY}")
    rows = [
        (_seconds(point.time), *place)
        for point in points
        if point.time and point.type_of_gpx_fix != "none"
        if (place := _place(point.latitude, point.longitude, point.elevation))
    ]
    if len({point.time and _seconds(point.time) for point in points} - {None}) < 2:
        raise PanoPoseError(
            f"{shown(path)}: its points have no times of their own, like 2024-05-17T09:30:00Z, "
            f"so they cannot be paired with frames. {_REMEDY}"
        )
    if not rows:
        raise PanoPoseError(f"{shown(path)}: none of its points has a valid latitude and longitude. {_REMEDY}")
    return np.array(rows)


def _text(path: UPath) -> str:
    with reading(path):
        if path.stat().st_size > MAX_GPX_BYTES:
            raise PanoPoseError(
                f"{shown(path)}: it is larger than {MAX_GPX_BYTES // 2**20} MB. Cut it to the day of the footage."
            )
        data = path.read_bytes()
    text = data.decode(json.detect_encoding(data), errors="replace").strip()  # only its ASCII matters
    if not text:
        raise PanoPoseError(f"{shown(path)}: the file is empty. {_REMEDY}")
    if "<!ENTITY" in text:
        raise PanoPoseError(f"{shown(path)}: it declares XML entities, which GPX has no use for. {_REMEDY}")
    return _TIME.sub(lambda time: time[0].strip().upper(), text)  # or gpxpy takes it for no time


def _read_photos(folder: ImageFolder, wanted: str) -> dict[str, _Exif]:
    """By name. Empty if a few from all over the folder lack what is wanted."""
    some = np.unique(np.linspace(0, folder.length - 1, _GLIMPSES).round().astype(int))
    if not any(getattr(one, wanted) for one in of_each(_read_exif, (folder.root / folder.images[k] for k in some))):
        return {}
    return dict(zip(folder.names(), of_each(_read_exif, (folder.root / one for one in folder.images)), strict=True))


# Pillow warns of damaged EXIF, which counts as none. A filter cannot be set for a while in several threads.
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")


def _read_exif(path: UPath) -> _Exif:
    with peeking(path) as file:
        try:
            image = Image.open(file)
            if image.format == "PNG" and "exif" not in image.info:  # Pillow would decode it all in search of some
                return _Exif()
            exif = image.getexif()
            gps, rest = exif.get_ifd(ExifTags.IFD.GPSInfo), exif.get_ifd(ExifTags.IFD.Exif)
        except (OSError, ValueError, SyntaxError, TypeError, struct.error):
            return _Exif()
    return _Exif(_exif_place(gps), _exif_time(rest))


def _exif_place(gps: Mapping[int, Any]) -> tuple[float, float, float] | None:
    tag = ExifTags.GPS
    if _tag_text(gps, tag.GPSStatus) == "V":
        return None
    latitude, longitude, altitude = (_number(gps.get(k)) for k in (tag.GPSLatitude, tag.GPSLongitude, tag.GPSAltitude))
    return _place(
        -abs(latitude) if _tag_text(gps, tag.GPSLatitudeRef).startswith("S") else latitude,
        -abs(longitude) if _tag_text(gps, tag.GPSLongitudeRef).startswith("W") else longitude,
        -abs(altitude) if gps.get(tag.GPSAltitudeRef) in (1, b"\x01", 3, b"\x03", "1") else altitude,
    )


def _number(value: Any) -> float:
    """From one rational, or from degrees, minutes and seconds, of which the unused are written as 0/0."""
    try:
        whole, *parts = map(float, value if isinstance(value, tuple) else (value,))
    except (TypeError, ValueError):
        return math.nan
    return whole + math.copysign(sum(abs(one) / 60**k for k, one in enumerate(parts, 1) if math.isfinite(one)), whole)


def _exif_time(exif: Mapping[int, Any]) -> float | None:
    tag = ExifTags.Base
    text = _tag_text(exif, tag.DateTimeOriginal).replace(":", "-", 2)
    fraction = _tag_text(exif, tag.SubsecTimeOriginal)
    time = _iso_time(text + _tag_text(exif, tag.OffsetTimeOriginal)) or _iso_time(text)
    return time and time + (float(f"0.{fraction}") if fraction.isdecimal() else 0)


def _tag_text(tags: Mapping[int, Any], tag: int) -> str:
    value = tags.get(tag, "")
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip("\0 ").upper()


def _creation_time(video: Video) -> float | None:
    with opened(video.path) as container:
        tags = {key.lower(): value for key, value in container.metadata.items()}
    return _iso_time(tags.get("com.apple.quicktime.creationdate", "")) or _iso_time(tags.get("creation_time", ""))


def _iso_time(text: str) -> float | None:
    try:
        return _seconds(datetime.fromisoformat(text))
    except ValueError:
        return None


def _seconds(time: datetime) -> float:
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


def _place(latitude: float, longitude: float, altitude: float | None) -> tuple[float, float, float] | None:
    """A receiver with no fix writes 0, 0."""
    if not (abs(latitude) <= 90 and abs(longitude) <= 360) or latitude == longitude == 0:
        return None
    is_known = altitude is not None and _ALTITUDES[0] < altitude < _ALTITUDES[1]
    return latitude, longitude, altitude if altitude is not None and is_known else math.nan
