"""`--set KEY=VALUE`, applied to any settings."""

import difflib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import ValidationError

from panopose.camera_height import check_camera_height
from panopose.errors import PanoPoseError
from panopose.settings import DataSettings, Settings

S = TypeVar("S", bound=Settings)


def overridden(kind: type[S], values: dict[str, Any], overrides: list[str]) -> S:
    """`values` holds every setting, as plain data."""
    for override in overrides:
        _assign(values, override)
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        raise PanoPoseError(f"--set {'.'.join(map(str, first['loc']))}: {first['msg']}") from error


def with_camera(
    overrides: list[str] | None,
    intrinsics: str | None,
    camera_height: float | None,
    projection: str | None = None,
    mask: str | None = None,
) -> list[str]:
    """With the settings that have options of their own."""
    given = {"intrinsics": intrinsics, "camera_height": camera_height, "projection": projection, "mask": mask}
    return [*(overrides or []), *(f"data.{key}={value}" for key, value in given.items() if value is not None)]


def parse_intrinsics(text: str | None) -> tuple[float, float, float, float] | None:
    try:
        return DataSettings.model_validate({"intrinsics": text}).intrinsics
    except ValidationError:
        raise PanoPoseError(f"--intrinsics {text}: write FX,FY,CX,CY in pixels, with positive focal lengths.") from None


def keys_of(values: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in values.items():
        yield from keys_of(value, f"{prefix}{key}.") if isinstance(value, dict) else [prefix + key]


def _assign(values: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    if not equals:
        raise PanoPoseError(f"--set {override}: there is no value. Write KEY=VALUE")
    if key not in (known := list(keys_of(values))):
        closest = [k for k in known if k.endswith(f".{key}")] or difflib.get_close_matches(key, known, n=1, cutoff=0)
        raise PanoPoseError(f"--set {key}: there is no such setting. Did you mean {closest[0]}?")
    if key in ("method", "preset"):
        raise PanoPoseError(f"--set {override}: it has an option of its own. Write --{key} {text}")
    *parents, leaf = key.split(".")
    if leaf == "camera_height":
        with suppress(ValueError):  # what is not a number is named with the other settings
            check_camera_height(float(text))
    for parent in parents:
        values = values[parent]
    # Pydantic reads numbers and truth values from text; only lists need splitting.
    is_list = isinstance(values[leaf], list)
    values[leaf] = text.strip("[]()").split(",") if is_list else None if text == "null" else text
