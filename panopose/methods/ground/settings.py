"""The settings and presets of the method `ground`."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from panopose.ground.hem import AHEAD, MASKS
from panopose.methods.method import (
    DRIVE_DATA,
    TINY_TRAINING,
    File,
    MethodSettings,
    absolute,
)

_OF_REGRESSION = {"backbone", "layers", "frozen", "reach", "hidden", "both_ways", "perceptual_reduction"}
_SMALL_REGRESSION = {
    **{"head": "regression", "width": 224, "height": 96, "backbone": "resnet18", "layers": 2, "frozen": True},
    **{"both_ways": True, "reach": 6, "hidden": 256, "perceptual_reduction": 2},
    **{"perceptual_steps": 200, "hem_steps": 1600},
}
PRESETS: dict[str, dict[str, Any]] = {
    "tiny": {
        "data": DRIVE_DATA["tiny"],
        "model": {
            **{"width": 96, "height": 48, "backbone": "resnet18", "layers": 1, "pretrained": False},
            **{"reach": 2, "both_ways": True, "hidden": 16, "perceptual_steps": 4, "hem_steps": 4},
        },
        "train": TINY_TRAINING,
    },
    "quick": {
        "data": DRIVE_DATA["quick"],
        "model": {"head": "solver", "width": 320, "height": 96, "perceptual_steps": 120, "hem_steps": 160},
        "train": {"batch_size": 8, "learning_rate": 1e-3, "checkpoint_every": 200, "validation_windows": 48},
    },
    "paper": {
        "data": DRIVE_DATA["paper"],
        "train": {"batch_size": 16, "optimiser": "sgd", "max_gradient_norm": 100},
    },
}
RELEASED_PRESETS = {"quick": PRESETS["quick"] | {"model": _SMALL_REGRESSION}}


class GroundSettings(MethodSettings):
    architecture: ClassVar[set[str]] = {"width", "height", "backbone", "layers", "reach", "hidden", "both_ways", "head"}
    added: ClassVar[set[str]] = {"head"}

    head: Literal["regression", "solver"] = "regression"
    """The paper's network, or ours, which has no backbone and needs no VGG-16."""
    width: int = Field(240, ge=48, le=1024, multiple_of=16)
    height: int = Field(240, ge=48, le=1024, multiple_of=16)
    backbone: Literal["resnet18", "resnet50", "resnet101"] = "resnet101"
    layers: int = Field(3, ge=1, le=3)
    """How many of the ResNet's layers are used."""
    pretrained: bool = True
    """Start the backbone and VGG-16 from ImageNet weights."""
    frozen: bool = False
    """Whether the backbone keeps its weights."""
    reach: int = Field(0, ge=0)
    """0 correlates every cell with every other, as in the paper. Otherwise only those within so many cells."""
    hidden: int = Field(5000, ge=1)
    """The width of the fully connected layers."""
    both_ways: bool = False
    """Regress each pair in both orders and take the difference. A small network's rotation is twice as good for it."""
    perceptual_reduction: int = Field(1, ge=1, le=2)
    """The perceptual loss sees frames reduced by this, and by twice this."""
    perceptual_steps: int = Field(100_000, ge=1)
    hem_steps: int = Field(50_000, ge=0)
    """Steps of fine-tuning on the HEM's fits."""
    road: str = AHEAD
    """Where the HEM looks: `ahead` on the plane, in the footage's own `masks`, or as a Cityscapes ONNX file says."""
    raft: File | None = None
    """A file of torchvision's RAFT weights, in place of DIS flow."""

    @classmethod
    def implied(cls, preset: str, given: dict[str, Any]) -> dict[str, Any]:
        """Asking for the paper's network, or for a part that only it has, brings the sizes and steps that suit it."""
        is_regression = given["head"] == "regression" if "head" in given else bool(_OF_REGRESSION & given.keys())
        return _SMALL_REGRESSION if preset == "quick" and is_regression else {}

    @field_validator("road")
    @classmethod
    def _from_any_folder(cls, value: str) -> str:
        return value if value in (AHEAD, MASKS) else absolute(value)

    @model_validator(mode="after")
    def _fits_the_convolutions(self) -> Self:
        if self.head == "regression" and min(self.width, self.height) <= 10 * 2 ** (self.layers + 1):
            raise ValueError(f"with {self.layers} layers, width and height must be over {10 * 2 ** (self.layers + 1)}")
        return self
