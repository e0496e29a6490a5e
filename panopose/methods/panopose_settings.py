"""The settings of the method `panopose`: its presets, and what follows from other settings or from the footage."""

import math
from contextlib import suppress
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, TypeAdapter, ValidationError, field_validator, model_validator

from panopose.methods.method import DRIVE_DATA, TINY_TRAINING, File, MethodSettings
from panopose.networks.croco import StackSettings
from panopose.networks.depth_nets import DEPTH_NETS
from panopose.training.labels import CAR_HEIGHT

ON_DINOV2 = {"depth_net": "dinov2", "pose_backbone": "dinov2"}
CROCO_SIZES = {"encoder": {"width": 768, "depth": 12, "heads": 12}, "decoder": {"width": 512, "depth": 8, "heads": 16}}
BASE_NETWORKS = ON_DINOV2 | {
    "width": 512,
    "encoder": {"width": 64, "depth": 1, "heads": 2},
    "decoder": {"width": 64, "depth": 1, "heads": 2},
    "depth_channels": 16,
    "solver_channels": 8,
}

PRESETS: dict[str, dict[str, Any]] = {
    "tiny": {
        "data": {"width": 128},
        "model": {
            "width": 64,
            "encoder": {"width": 16, "depth": 1, "heads": 1},
            "decoder": {"width": 16, "depth": 1, "heads": 1},
            "pretrained": False,
            "depth_channels": 8,
            "solver_channels": 4,
            "rotation_steps": 2,
            "photometric_steps": 6,
            "fitted_steps": 2,
        },
        "train": TINY_TRAINING,
    },
    "quick": {
        "model": BASE_NETWORKS
        | {
            "aligned_width": 256,
            "frozen_layers": 2,
            "solver_steps": 2,
            "rotation_steps": 20,
            "photometric_steps": 160,
            "fitted_steps": 240,
        },
        "train": {"batch_size": 2, "learning_rate": 2e-3, "checkpoint_every": 80, "validation_windows": 8},
    },
    "standard": {
        "data": {"min_motion_deg": 1.5, "evaluated_frames": 400},
        "model": BASE_NETWORKS
        | {"frozen_layers": 2, "rotation_steps": 200, "photometric_steps": 600, "fitted_steps": 2000},
        "train": {"batch_size": 16, "learning_rate": 1e-3, "checkpoint_every": 500, "validation_windows": 32},
    },
    "paper": {"model": ON_DINOV2},
}
"""Their steps and rates are for networks that start from nothing, as in a study. A run's follow from `budget`."""

_ON_A_DRIVE = {"camera": "pinhole", "rotation_steps": 0}
FOR_DRIVES: dict[str, dict[str, Any]] = {
    "tiny": {"data": DRIVE_DATA["tiny"], "model": _ON_A_DRIVE | {"photometric_steps": 2, "fitted_steps": 6}},
    "quick": {
        # Each test frame costs a pass of DINOv2. Labels leave people out, by the kept features.
        "data": DRIVE_DATA["quick"] | {"test_share": 0.08, "segmented_frames": 0},
        "model": _ON_A_DRIVE | {"photometric_steps": 20, "fitted_steps": 380},
    },
    "standard": {"data": {"width": 640, "min_motion_deg": 0.5}, "model": _ON_A_DRIVE},
    "paper": {
        "data": DRIVE_DATA["paper"],
        "model": _ON_A_DRIVE | {"photometric_steps": 20_000, "fitted_steps": 100_000},
    },
}

RELEASED_PRESETS: dict[str, dict[str, Any]] = {
    "quick": {
        "model": {
            "width": 256,
            "encoder": {"width": 64, "depth": 1, "heads": 2},
            "decoder": {"width": 64, "depth": 1, "heads": 2},
            "frozen_layers": 2,
            "depth_channels": 16,
            "solver_channels": 8,
            "solver_steps": 2,
            "rotation_steps": 20,
            "photometric_steps": 160,
            "fitted_steps": 240,
        },
        "train": {"batch_size": 2, "learning_rate": 2e-3, "checkpoint_every": 80, "validation_windows": 8},
    },
    "paper": {"model": {}},
}
"""A record of 0.1.0, never to be tuned."""

TUNING: dict[str, dict[str, Any]] = {
    "quick": {"train.batch_size": 4, "model.photometric_steps": 5},
    "standard": {"model.photometric_steps": 20},
}
TUNING_OPTIMISER = {"train.optimiser": "muon", "train.learning_rate": 8e-4}
"""For networks that have learned before."""
STEPS_PER_FRAME = 4
MOST_QUICK_STEPS = 200
STANDARD_STEPS_PER_ROOT = 20
"""Times the square root of the frames, since longer footage mostly shows more of the same. Ten minutes get 2,700."""
ANCHORING = 400
"""Over the square root of the frames. Without it, 150 frames of one house double the error in other places."""
LEAST_SHARE = 0.4
"""Of the preset's steps, what networks that start from nothing take on the shortest footage."""
WIDE_ENCODER, WIDE_ENCODER_RATE = 512, 1e-4
"""A transformer of CroCo's size takes the rate of `paper` in any preset."""


class PanoPoseSettings(MethodSettings):
    architecture: ClassVar[set[str]] = {
        "width",
        "head",
        "fusion",
        "pose_backbone",
        "encoder",
        "decoder",
        "depth_net",
        "depth_channels",
        "solver_channels",
    }
    resizable: ClassVar[set[str]] = {"width"}
    continuing: ClassVar[dict[str, Any]] = {"rotation_steps": 0}
    added: ClassVar[set[str]] = {"pose_backbone", "aligned_width", "wide_deg", "camera", "camera_height"}

    camera: Literal["equirectangular", "pinhole"] = "equirectangular"
    """It follows from the footage."""
    camera_height: float = Field(CAR_HEIGHT, gt=0)
    """On a drive, the networks' metres are for a camera so high above the road. A run takes its footage's."""
    head: Literal["solver", "regression"] = "solver"
    """`regression` reads the pose off the transformer, as in the paper. `solver` goes on to align the frames."""
    fusion: bool = True
    """Whether the transformer sees the depth-net's range."""
    pose_backbone: Literal["croco", "dinov2"] = "croco"
    """`dinov2` is frozen and pretrained, and stands in for the `encoder`."""
    encoder: StackSettings = StackSettings(width=768, depth=12, heads=12)
    decoder: StackSettings = StackSettings(width=512, depth=8, heads=16)
    croco: File | None = None
    """A CroCo v2 checkpoint to start the transformer from. Its weights are for non-commercial use only."""
    depth_net: str = "resnet18"
    """One of `DEPTH_NETS`."""
    pretrained: bool = True
    """Start a ResNet depth-net's encoder from ImageNet weights."""
    frozen_layers: int = Field(0, ge=0, le=4)
    """So many of a ResNet's four layers, and its stem with them, keep their weights. One walk overfits them."""
    depth_channels: int = Field(32, ge=8, multiple_of=8)
    """Channels of the depth decoder at half resolution."""
    solver_channels: int = Field(32, ge=1)
    """Hidden channels of the solver's feature network."""
    aligned_width: int | None = Field(None, ge=64, multiple_of=64)
    """The widest that the photometric loss, a depth-net with its own encoder, and a solver without matches see."""
    solver_steps: int = Field(3, ge=1)
    """Gauss-Newton steps at each resolution."""
    rotation_steps: int = Field(20_000, ge=0)
    """Steps of rotation-only pre-training."""
    photometric_steps: int = Field(100_000, ge=0)
    """Steps of photometric fine-tuning."""
    fitted_steps: int = Field(20_000, ge=0)
    """Steps of fine-tuning with the tracker's poses and stereo's range of the training footage."""
    parallax_deg: tuple[float, float] = (1.5, 5.0)
    """The parallax between a training frame and its neighbours."""
    wide_deg: float = Field(45, ge=0)
    """The most parallax in a pair of the fitted stage. In a room, 45° is two or three metres."""
    smoothness: float = Field(1e-3, ge=0)
    """The weight of edge-aware smoothness."""
    consistency: float = Field(0.1, ge=0)
    """The weight of agreement between the ranges of neighbouring frames, which gives them one scale."""
    teaching: float = Field(0.2, ge=0)
    """The weight with which the solver's pose and corrected range teach the transformer and the depth-net."""
    fitting: float = Field(0.5, ge=0)
    """The weight of the tracker's poses and stereo's range."""

    @classmethod
    def implied(cls, preset: str, given: dict[str, Any]) -> dict[str, Any]:
        """A setting of a network that the preset does not have brings that network with it."""
        found: dict[str, Any] = {}
        has_checkpoint = given.get("croco", "null") not in ("null", "")
        if _is_false(given.get("pretrained")):
            found |= {"depth_net": "resnet18", "pose_backbone": "croco"}
        if "frozen_layers" in given:
            found["depth_net"] = "resnet18"
        if has_checkpoint or "encoder" in given or given.get("depth_net") == "croco":
            found["pose_backbone"] = "croco"
        if has_checkpoint and preset == "standard":
            found |= CROCO_SIZES
        if preset == "quick" and (found | given).get("pose_backbone") == "croco":
            found |= {"width": 256, "aligned_width": None}  # the encoder's cost grows with the width, unlike DINOv2's
        if "dinov2" in (given.get("depth_net"), given.get("pose_backbone")):
            found["pretrained"] = True
        return found

    def budget(self, preset: str, frames: int, is_trained: bool) -> dict[str, Any]:
        """The steps, the rate and the anchoring of a run."""
        most = MOST_QUICK_STEPS if preset == "quick" else round(STANDARD_STEPS_PER_ROOT * math.sqrt(frames))
        steps, own = min(STEPS_PER_FRAME * frames, most), PRESETS[preset]["model"]
        if is_trained:
            found = TUNING[preset] | TUNING_OPTIMISER | {"train.anchoring": round(ANCHORING / math.sqrt(frames), 1)}
            found[f"model.{'fitted' if self.fitted_steps else 'photometric'}_steps"] = steps
        else:
            share = min(max(steps / own["fitted_steps"], LEAST_SHARE), 1)
            found = {f"model.{key}": round(share * own[key]) for key in ("photometric_steps", "fitted_steps")}
        is_wide = self.pose_backbone == "croco" and self.encoder.width >= WIDE_ENCODER
        return found | ({"train.learning_rate": WIDE_ENCODER_RATE} if is_wide else {})

    def chosen_camera_model(self) -> str:
        return self.camera

    def depth_net_name(self) -> str:
        return self.depth_net

    @field_validator("depth_net")
    @classmethod
    def _is_a_depth_net(cls, value: str) -> str:
        if value not in DEPTH_NETS:
            raise ValueError(f"{value!r} is not a depth-net. Choose from {', '.join(DEPTH_NETS)}")
        return value

    @field_validator("parallax_deg")
    @classmethod
    def _is_a_range(cls, value: tuple[float, float]) -> tuple[float, float]:
        if not 0 <= value[0] <= value[1]:
            raise ValueError("give two angles that are not negative, the smaller first")
        return value

    @model_validator(mode="after")
    def _backbones_agree(self) -> Self:
        if not self.pretrained and "dinov2" in (self.depth_net, self.pose_backbone):
            raise ValueError("DINOv2 is frozen, and of no use without its weights. Leave model.pretrained as it is")
        if self.pose_backbone != "croco" and (self.croco or self.depth_net == "croco"):
            raise ValueError("model.croco and the depth-net croco need model.pose_backbone=croco")
        if not self.photometric_steps + self.fitted_steps:
            raise ValueError("model.photometric_steps and model.fitted_steps cannot both be 0")
        return self

    @model_validator(mode="after")
    def _suits_a_drive(self) -> Self:
        if self.camera == "pinhole" and (self.rotation_steps or self.depth_net == "panoformer"):
            raise ValueError("model.rotation_steps and the depth-net panoformer are for panoramas. Leave them out")
        if self.camera == "pinhole" and not (self.fitted_steps and self.fitting):
            raise ValueError("on a drive, range is learned in the fitted stage. Leave it on")
        return self


def _is_false(text: object) -> bool:
    with suppress(ValidationError):  # what is no truth value is named with the other settings
        return not TypeAdapter(bool).validate_python(text)
    return False
