"""Camera pose and depth from 360° footage, learned without labels."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path

    from panopose.inference.model import Model


def load(run: str | Path | None = None, device: str = "cpu") -> Model:
    """Open the trained networks of a run folder, or of its `model.safetensors`. By default, the base model."""
    # torch takes seconds to import, and `panopose --help` must not wait for it.
    from panopose.inference.model import BASE_FILE, Model

    return Model.load(BASE_FILE if run is None else run, device)
