"""The sizes and budgets of the method `panopose`."""

from typing import Any

from panopose.methods.method import TINY_TRAINING

ON_DINOV2 = {"depth_net": "dinov2", "pose_backbone": "dinov2"}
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
            "photometric_steps": 10,
            "fitted_steps": 250,
        },
        "train": {"batch_size": 4, "learning_rate": 1e-3, "checkpoint_every": 80, "validation_windows": 8},
    },
    "paper": {"model": ON_DINOV2},
}
