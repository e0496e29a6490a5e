"""The settings that every method shares, and `--set KEY=VALUE` applied to any settings."""

import difflib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, ClassVar, Literal, TypeAlias, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from panopose.errors import PanoPoseError
from panopose.intrinsics import Intrinsics, read_intrinsics

DEPTH_WIDTH = 768
MAX_METRES = 40
"""A mast or a low drone is lower. In centimetres, nearly every camera is higher."""


Projection: TypeAlias = Literal["equirectangular", "pinhole", "fisheye"]
DepthKind: TypeAlias = Literal["benchmark", "scans"]


class Settings(BaseModel):
    """Typed and frozen; unknown keys are refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)
    added: ClassVar[set[str]] = set()
    """The settings that 0.1.0 lacked. Their defaults mean what it did, so those are no part of a trial's name."""

    def added_at_default(self) -> set[str]:
        return {key for key in self.added if getattr(self, key) == type(self).model_fields[key].default}


class DataSettings(Settings):
    """How footage becomes a store."""

    added: ClassVar[set[str]] = {"projection", "calibrated_size", "mask", "true_depth"}

    width: int = Field(1024, ge=64, le=8192, multiple_of=2)
    """Frames wider than this are reduced to it in the store."""
    min_motion_deg: float = Field(0.5, ge=0)
    """A video frame is kept once the view has changed by this much since the last one kept. 0 keeps all."""
    auto_mask: bool = True
    """Mask people, and what moves with the camera, such as a tripod, beside what the footage's masks hide."""
    segmented_frames: int | None = Field(None, ge=0)
    """About the most frames in which people are sought. Those between take their neighbours' masks. None is all."""
    test_share: float = Field(0.2, gt=0, le=0.4)
    """The share of the footage that is held out for the final evaluation."""
    validation_share: float = Field(0.07, gt=0, le=0.4)
    """The share of the footage that is held out to choose the best model."""
    evaluated_frames: int = Field(1000, ge=100)
    """The most panoramas that an evaluation scores, in evenly spread stretches."""
    intrinsics: tuple[float, ...] | None = None
    """fx, fy, cx, cy of a dash camera and any distortion, as OpenCV gives them. A calibration file fills them in."""
    calibrated_size: tuple[PositiveInt, PositiveInt] | None = None
    """The width and height for which `intrinsics` hold, as a calibration file tells. By default, the footage's own."""
    projection: Projection | None = None
    """What the footage is. `equirectangular` overrules the check that it is a whole sphere."""
    mask: str | None = None
    """An image that is black where every frame is to be ignored, or a folder with one for each frame."""
    camera_height: PositiveFloat | None = None
    """Metres from the road up to the camera. It replaces a sequence's own, which is 1.65 for KITTI."""
    pose_convention: str = "standard"
    """How true poses are meant, such as `inverted+opengl`, or `ignore`. `FOLDER:CONVENTION,…` sets it by source."""
    true_depth: DepthKind = "benchmark"
    """What a KITTI drive is scored against if it has both the depth benchmark's PNGs and Velodyne scans."""

    @property
    def reading(self) -> tuple[Intrinsics | None, Projection | None, str | None]:
        """What the user says of the footage, without which it cannot be opened."""
        given = self.intrinsics and Intrinsics(self.intrinsics, self.projection == "fisheye", self.calibrated_size)
        return given or None, self.projection, self.mask

    @property
    def masks_people(self) -> bool:
        return self.auto_mask and self.segmented_frames != 0

    @field_validator("pose_convention")
    @classmethod
    def _known_conventions(cls, value: str) -> str:
        from panopose.geometry.conventions import parse_rules

        parse_rules(value)
        return value

    @field_validator("calibrated_size", mode="before")
    @classmethod
    def _two_sides(cls, value: Any) -> Any:
        return value.strip("[]()").split(",") if isinstance(value, str) else value

    @model_validator(mode="before")
    @classmethod
    def _lens_as_numbers(cls, values: Any) -> Any:
        """A config keeps what a calibration file says, so that it needs the file no more."""
        if not isinstance(values, dict) or values.get("intrinsics") is None:
            return values
        projection = values.get("projection")
        lens = read_intrinsics(values["intrinsics"], projection if projection in ("pinhole", "fisheye") else None)
        assert lens
        kind = {"projection": "fisheye"} if lens.is_fisheye and projection in (None, "pinhole") else {}
        return values | kind | {"intrinsics": lens.numbers} | ({"calibrated_size": lens.size} if lens.size else {})


class TrainSettings(Settings):
    """The optimiser and the loop."""

    added: ClassVar[set[str]] = {"anchoring"}

    batch_size: int = Field(8, ge=1)
    """Windows of frames in one step, over all workers together."""
    learning_rate: float = Field(1e-4, gt=0)
    """The peak rate, reached after a warm-up and followed by a cosine decay in each stage."""
    optimiser: Literal["adamw", "sgd", "muon"] = "adamw"
    max_gradient_norm: float = Field(1, gt=0)
    weight_decay: float = Field(0.01, ge=0)
    anchoring: float = Field(0, ge=0)
    """Like `weight_decay`, but toward the weights that training began with, so that little footage erases little."""
    accumulation: int | None = Field(None, ge=1)
    """Passes in which a worker takes its share of a batch. By default, as few as fit into the GPU's memory."""
    compile: bool | None = None
    """Whether `torch.compile` fuses the hot functions. By default it does in stages that are long enough to pay."""
    bfloat16: bool = True
    """Whether the large networks train in it, on a GPU that has it. Geometry stays in float32."""
    checkpoint_every: int = Field(1000, ge=1)
    """Steps between checkpoints. Each follows a validation."""
    validation_windows: int = Field(64, ge=1)
    """Held-out windows in one validation."""


class TrackSettings(Settings):
    """How `panopose track` sees footage."""

    width: int = Field(2048, ge=64, le=8192, multiple_of=2)
    """Frames wider than this are reduced to it."""
    auto_mask: bool = True
    """Mask what moves with the camera, and in exports also people, beside what the footage's own masks hide."""
    depth_width: int = Field(DEPTH_WIDTH, ge=64, le=8192, multiple_of=2)
    """Range is computed at this width, or at `width` if that is less."""
    sync: str = "default"
    """How a variant's pairs are synchronised. The paper's way is `spectral`."""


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


def check_camera_height(metres: float | None) -> None:
    if metres is None or 0 < metres <= MAX_METRES:
        return
    for unit, in_a_metre in ("centimetres", 100), ("millimetres", 1000):
        if MAX_METRES < metres < 10 * in_a_metre:
            raise PanoPoseError(
                f"--camera-height {metres:g}: that is probably {unit}. Give the camera's metres above the ground, "
                f"at most {MAX_METRES}: --camera-height {metres / in_a_metre:g}"
            )
    raise PanoPoseError(f"--camera-height {metres:g}: give the camera's metres above the ground, such as 1.7.")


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
    if leaf == "camera_height":  # here and not in the model, which must open saved configs with any height
        with suppress(ValueError):  # what is not a number is named with the other settings
            check_camera_height(float(text))
    for parent in parents:
        values = values[parent]
    # Pydantic reads numbers and truth values from text; only lists need splitting.
    is_list = isinstance(values[leaf], list)
    values[leaf] = text.strip("[]()").split(",") if is_list else None if text == "null" else text
