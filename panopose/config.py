"""A run's whole configuration, resolved from a preset and the user's overrides."""

import copy
from typing import Any

import torch
from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator

from panopose.errors import PanoPoseError
from panopose.methods import DEFAULT_METHODS, method_type
from panopose.methods.method import Method, MethodSettings
from panopose.settings import DataSettings, Settings, TrainSettings, overridden

SEGMENTED_FRAMES = {"tiny": 0, "quick": 500, "standard": 2000}
"""For every method. `tiny` downloads nothing, and the others keep to their time, however long the footage."""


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
    method: str | None,
    preset: str,
    overrides: list[str],
    base: Config | None = None,
    camera_model: str | None = None,
    as_released: bool = False,
) -> Config:
    """Apply `KEY=VALUE` overrides to a preset. To go on from the run `base`, keep its method and its networks.

    A method that can learn from either kind of footage is set up for `camera_model`. The others ignore it.
    `as_released` takes the preset as 0.1.0 had it.
    """
    if base and method not in (None, base.method):
        raise PanoPoseError(f"--model was trained as {base.method}, not {method}. Leave out --method")
    method = base.method if base else method or DEFAULT_METHODS["equirectangular"]
    if base and (camera_model is None or "camera" in base.model.architecture):
        camera_model = base.camera_model
    values = _preset_values(method, preset, camera_model, as_released)
    inherited = base.model.model_dump(mode="json", include=base.model.architecture) if base else {}
    typed = (one.removeprefix("model.").partition("=") for one in overrides if one.startswith("model."))
    given = inherited | {key.partition(".")[0]: text for key, _, text in typed}
    values["model"] |= copy.deepcopy(method_type(method).settings_type.implied(preset, given))  # overrides edit it
    if base:
        values["model"] |= inherited | base.model.continuing
    config = overridden(Config, values, overrides)
    if base and (changed := changed_networks(base, config)):
        raise PanoPoseError(f"model.{changed[0]} cannot differ from the networks of --model. Leave it out of --set")
    return config


def _preset_values(method: str, preset: str, camera_model: str | None, as_released: bool) -> dict[str, Any]:
    kind = method_type(method)
    if preset not in kind.presets:
        raise PanoPoseError(f"{preset!r} is not a preset of {method}. Choose from {', '.join(kind.presets)}")
    changes = kind.preset(preset, camera_model)
    changes = kind.released_presets.get(preset, changes) if as_released else changes
    data = {"segmented_frames": SEGMENTED_FRAMES.get(preset), **changes.get("data", {})}
    config = Config.model_validate({"method": method, "preset": preset, "model": {}, **changes, "data": data})
    return config.model_dump(mode="json")


def changed_networks(first: Config, second: Config) -> list[str]:
    """The settings for which the weights of one do not fit the other."""
    keys = sorted(first.model.architecture - first.model.resizable)
    return [key for key in keys if getattr(first.model, key) != getattr(second.model, key)]


def unsaved_settings(config: Config) -> dict[str, Any]:
    """What a setting was before it existed, and so is in a saved config that lacks it.

    The store's are the preset's: a run that has trained keeps its store and its masks, whatever they say.
    """
    return {
        "data": _preset_values(config.method, config.preset, config.camera_model, as_released=False)["data"],
        "model": type(config.model).model_construct().model_dump(mode="json"),
        "train": TrainSettings().model_dump(mode="json"),
    }


def build_method(config: Config) -> Method:
    """The networks of `config`, with random weights that its seed decides."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        return method_type(config.method)(config.model)
