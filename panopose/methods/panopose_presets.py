"""The sizes and budgets of the method `panopose`, and the settings that follow from others or from the footage."""

import math
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from panopose.methods.method import TINY_TRAINING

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


def budget(preset: str, frames: int, is_trained: bool, encoder_width: int) -> dict[str, Any]:
    """The steps, the rate and the anchoring of a run. `encoder_width` is that of an encoder that learns, if any."""
    most = MOST_QUICK_STEPS if preset == "quick" else round(STANDARD_STEPS_PER_ROOT * math.sqrt(frames))
    steps, own = min(STEPS_PER_FRAME * frames, most), PRESETS[preset]["model"]
    if is_trained:
        found = (
            TUNING[preset]
            | TUNING_OPTIMISER
            | {"model.fitted_steps": steps, "train.anchoring": round(ANCHORING / math.sqrt(frames), 1)}
        )
    else:
        share = min(max(steps / own["fitted_steps"], LEAST_SHARE), 1)
        found = {f"model.{key}": round(share * own[key]) for key in ("photometric_steps", "fitted_steps")}
    return found | ({"train.learning_rate": WIDE_ENCODER_RATE} if encoder_width >= WIDE_ENCODER else {})


def implied(preset: str, given: dict[str, Any]) -> dict[str, Any]:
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


def _is_false(text: object) -> bool:
    with suppress(ValidationError):  # what is no truth value is named with the other settings
        return not TypeAdapter(bool).validate_python(text)
    return False
