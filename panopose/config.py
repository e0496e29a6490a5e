"""A run's whole configuration, resolved from a preset and the user's overrides."""

from typing import Any

import torch
from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator

from panopose.errors import PanoPoseError
from panopose.methods import DEFAULT_METHODS, method_type
from panopose.methods.method import Method, MethodSettings
from panopose.settings import DataSettings, Settings, TrainSettings, overridden

SEGMENTED_FRAMES = {"tiny": 0, "quick": 500}
"""For every method. `tiny` downloads nothing, and `quick` takes minutes on two cores, however long the footage."""


class Config(Settings):
    method: str
    preset: str
    seed: int = Field(0, ge=0, lt=2**32)
    """Decides the first weights, the order of the data and its augmentation."""
    data: DataSettings = DataSettings()
    model: SerializeAsAny[MethodSettings]
    train: TrainSettings = TrainSettings()

    @field_validator("model", mode="before")
    @classmethod
    def _settings_of_the_method(cls, value: Any, info: ValidationInfo) -> MethodSettings:
        return method_type(info.data["method"]).settings_type.model_validate(value)

    @property
    def camera_model(self) -> str:
        """The kind of footage that this run can learn from."""
        return self.model.chosen_camera_model() or method_type(self.method).camera_model


def resolve_config(
    method: str | None, preset: str, overrides: list[str], base: Config | None = None, camera_model: str | None = None
) -> Config:
    """Apply `KEY=VALUE` overrides to a preset. To go on from the run `base`, keep its method and its networks.

    A method that can learn from either kind of footage is set up for `camera_model`. The others ignore it.
    """
    if base and method not in (None, base.method):
        raise PanoPoseError(f"--model was trained as {base.method}, not {method}. Leave out --method")
    method = base.method if base else method or DEFAULT_METHODS["equirectangular"]
    presets = method_type(method).presets
    if preset not in presets:
        raise PanoPoseError(f"{preset!r} is not a preset. Choose from {', '.join(presets)}")
    changes = method_type(method).preset(preset, base.camera_model if base else camera_model)
    data = {"segmented_frames": SEGMENTED_FRAMES.get(preset), **changes.get("data", {})}
    config = Config.model_validate({"method": method, "preset": preset, "model": {}, **changes, "data": data})
    values = config.model_dump(mode="json")
    if base:
        values["model"] |= base.model.model_dump(mode="json", include=base.model.architecture) | base.model.continuing
    config = overridden(Config, values, overrides)
    if base and (
        changed := [k for k in sorted(base.model.architecture) if getattr(base.model, k) != getattr(config.model, k)]
    ):
        raise PanoPoseError(f"model.{changed[0]} cannot differ from the networks of --model. Leave it out of --set")
    return config


def build_method(config: Config) -> Method:
    """The networks of `config`, with random weights that its seed decides."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        return method_type(config.method)(config.model)
