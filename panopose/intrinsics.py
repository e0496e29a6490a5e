"""What the user says of a dash camera's lens: numbers, a calibration file of OpenCV or ROS, or only its kind."""

import io
import math
import re
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias
from xml.etree import ElementTree

import numpy as np

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Calibration, Pinhole

GUESSED_FIELD_DEG, GUESSED_FISHEYE_FIELD_DEG = 85, 130
"""Across the longer side."""
_FORM = "write FX,FY,CX,CY in pixels, then any of OpenCV's distortion coefficients, or name a calibration file"
_MAX_BYTES = 2**24
_MAX_SKEW = 0.005
_MATRIX = re.compile(r"k|mtx|(cam(era)?|intrinsics?)(mat(rix)?|mtx)|intrinsics?")
_DISTORTION = re.compile(r"d|(cam(era)?)?dist(ortions?)?((co|param|mat|vec)\w*)?")
_MODEL = re.compile(r"(dist(ortion)?|camera|lens)?(model|type)")
_IS_FISHEYE = re.compile(r"(is|use)?fisheye(model)?")
_SIZE = re.compile(r"(image|img|frame|camera)?(size|resolution|dim)")
_FISHEYES = {"fisheye", "opencvfisheye", "equidistant", "equi", "kannalabrandt"}
_RADIALS = {"plumbbob", "rationalpolynomial", "radtan", "radialtangential", "brown", "brownconrady", "opencv", "none"}


@dataclass(frozen=True)
class Intrinsics:
    numbers: tuple[float, ...] = ()
    """fx, fy, cx, cy with pixel centres at integers, as OpenCV has them, then its distortion. Empty if not known."""
    is_fisheye: bool = False
    size: tuple[int, int] | None = None
    """That of the images which were calibrated, if it is known."""

    @property
    def calibration(self) -> Calibration:
        return Calibration.GIVEN if self.numbers else Calibration.GUESSED

    def camera(self, size: tuple[int, int]) -> Pinhole:
        """For frames of this size."""
        if self.numbers:
            fx, fy, cx, cy, *distortion = map(float, self.numbers)
            own = Pinhole(*(self.size or size), fx, fy, cx + 0.5, cy + 0.5, tuple(distortion), self.is_fisheye)
            return own.resized(*size)
        half = math.radians(GUESSED_FISHEYE_FIELD_DEG if self.is_fisheye else GUESSED_FIELD_DEG) / 2
        focal = max(size) / 2 / (half if self.is_fisheye else math.tan(half))
        return Pinhole(*size, focal, focal, size[0] / 2, size[1] / 2, is_fisheye=self.is_fisheye)

    def stamp(self, size: tuple[int, int]) -> list[Any]:
        """Changes with the camera for frames of this size. Of an ideal lens, it is the four numbers."""
        numbers: list[Any] = [*map(float, self.numbers[:4]), *self.camera(size).distortion]
        return (numbers or ["guessed"]) + ["fisheye"] * self.is_fisheye + [self.size] * (self.size not in (None, size))


Stated: TypeAlias = Intrinsics | Iterable[float] | str | PathLike[str] | None
"""Numbers, the same as text, or the path of a calibration file."""


def read_intrinsics(stated: Stated, projection: str | None = None) -> Intrinsics | None:
    """None if nothing says that the footage is a dash camera's."""
    is_fisheye = {"fisheye": True, "pinhole": False}.get(projection or "")
    if stated is None:
        return None if is_fisheye is None else Intrinsics(is_fisheye=is_fisheye)
    if projection and is_fisheye is None:
        raise PanoPoseError(f"--projection {projection}: --intrinsics describes a pinhole camera. Leave one out.")
    if isinstance(stated, Intrinsics):
        return stated
    try:
        if isinstance(stated, PathLike) or (
            isinstance(stated, str) and not re.fullmatch(r"[-+.,eE\d\s\[\]()]*", stated)
        ):
            return _read_file(Path(stated).expanduser(), is_fisheye)
        return _checked(_numbers(stated), is_fisheye, None)
    except ValueError as error:
        raise PanoPoseError(f"--intrinsics {stated}: {error}.") from None


def _checked(numbers: list[float], is_fisheye: bool | None, size: tuple[int, int] | None) -> Intrinsics:
    """`is_fisheye` is None if nothing says."""
    if len(numbers) < 4:
        raise ValueError(_FORM)
    if not all(map(math.isfinite, numbers[4:])):
        raise ValueError("a distortion coefficient is not a finite number. Calibrate the camera again")
    if len(numbers) == 8 and is_fisheye is None:
        raise ValueError(
            "it has four distortion coefficients and names no model. Add --projection fisheye if they come from "
            "cv2.fisheye, or --projection pinhole if they are k1, k2, p1, p2"
        )
    if is_fisheye and any(numbers[8:]):
        raise ValueError(f"a fisheye has four coefficients, and these are {len(numbers) - 4}")
    if any(numbers[12:]):
        raise ValueError("OpenCV's thin-prism and tilt terms are not read. Calibrate the camera without them")
    k3 = [0.0] * (len(numbers) == 8 and not is_fisheye)  # so that a config's numbers tell their model
    return Intrinsics((*numbers, *k3), bool(is_fisheye), size)


def _read_file(path: Path, is_fisheye: bool | None) -> Intrinsics:
    entries = {_plain(str(key)): value for key, value in _document(path).items()}

    def named(pattern: re.Pattern[str] | str) -> list[Any]:
        return [value for key, value in entries.items() if re.fullmatch(pattern, key)]

    if len(matrices := named(_MATRIX)) != 1 or len(K := _numbers(matrices[0])) != 9:
        raise ValueError("it needs one 3×3 matrix named camera_matrix, K or mtx")
    if K[6:] != [0, 0, 1] or K[3] or abs(K[1]) > _MAX_SKEW * abs(K[0]):
        raise ValueError("its camera matrix is not of the form [fx 0 cx; 0 fy cy; 0 0 1]")
    if len(distortions := named(_DISTORTION)) != 1:
        raise ValueError("it needs one list named distortion_coefficients, D or dist, of zeros if there is none")
    if len(distortion := _numbers(distortions[0])) not in (0, 1, 2, 4, 5, 8, 12, 14):
        raise ValueError(f"it has {len(distortion)} distortion coefficients, and OpenCV has 4, 5, 8, 12 or 14")
    size = _numbers(named("(image|img|frame)?width") + named("(image|img|frame)?height") or named(_SIZE))
    if size and not (len(size) == 2 and all(1 <= side < math.inf for side in size)):
        raise ValueError("its image size is not a width and a height in pixels")

    own = _is_fisheye([_plain(str(one)) for one in named(_MODEL)], [_plain(str(one)) for one in named(_IS_FISHEYE)])
    if is_fisheye and own is False:
        raise ValueError("it is not a fisheye's calibration. Leave out --projection fisheye")
    sides = (round(size[0]), round(size[1])) if size else None
    return _checked([K[0], K[4], K[2], K[5], *distortion], is_fisheye if own is None else own, sides)


def _is_fisheye(models: list[str], flags: list[str]) -> bool | None:
    """None if the file does not say. `pinhole` is said of both."""
    if unknown := set(models) - _FISHEYES - _RADIALS - {"pinhole", ""}:
        raise ValueError(f"the model {min(unknown)} is not read. Give plumb_bob, rational_polynomial or equidistant")
    if _FISHEYES & set(models) or {"1", "true", "yes"} & set(flags):
        return True
    return False if flags or _RADIALS & set(models) else None


def _document(path: Path) -> dict[Any, Any]:
    """Its values are text, or lists and mappings of text."""
    from ruamel.yaml import YAML, YAMLError

    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES)
    except OSError as error:
        raise ValueError(f"{(error.strerror or 'unreadable').lower()}; {_FORM} on this machine") from None
    try:
        if content.startswith(b"PK"):
            return {name: array.tolist() for name, array in np.load(io.BytesIO(content)).items()}
        text = content.decode("utf-8-sig", errors="replace").strip()
        if text.startswith("<"):
            document = _of_element(ElementTree.fromstring(text))
        else:  # JSON is YAML too, but OpenCV's first line is not
            documents = YAML(typ="base").load_all(re.sub(r"^%YAML[^\r\n]*", "", text.expandtabs(), flags=re.MULTILINE))
            document = next(filter(None, documents), None)
    except (YAMLError, ElementTree.ParseError, zipfile.BadZipFile, ValueError) as error:
        line = f", from line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise ValueError(f"it is not YAML, JSON or XML in UTF-8, nor NumPy's .npz{line}") from None
    return document if isinstance(document, dict) else {}


def _of_element(element: ElementTree.Element) -> Any:
    return {child.tag: _of_element(child) for child in element} if len(element) else element.text or ""


def _numbers(value: Any) -> list[float]:
    try:
        return list(map(float, _words(value)))
    except ValueError as error:
        raise ValueError(f"{str(error).partition(': ')[2][:40]} is not a number") from None


def _words(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from _words(value.get("data", list(value.values())))
    elif isinstance(value, Iterable) and not isinstance(value, str):
        yield from (word for one in value for word in _words(one))
    else:
        yield from re.findall(r"[^\s,\[\]()]+", str(value))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
