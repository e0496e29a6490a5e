"""PanoPose without our additions, so that a table never credits them to the paper.

It has the sizes, the optimiser and the total steps of `panopose`. The supplement names no loss, so it takes the usual
photometric and smoothness losses, and keeps `scale`, since nothing else would fix the unit.
"""

from typing import Any, ClassVar, Literal

from pydantic import Field, ValidationInfo, field_validator

from panopose.methods.method import Stage
from panopose.methods.panopose import PanoPose
from panopose.methods.panopose_settings import PanoPoseSettings
from panopose.training.augment import mirror

OURS = {
    "head": "the solver head",
    "solver_channels": "the solver head",
    "solver_steps": "the solver head",
    "teaching": "teaching by the solver",
    "fitted_steps": "the fitted stage",
    "wide_deg": "the fitted stage",
    "fitting": "the fitted stage",
    "consistency": "the consistency loss",
}
"""The settings that this method holds at its defaults, and the addition that each belongs to."""


def _all_photometric(model: dict[str, Any]) -> dict[str, Any]:
    """The `model` of one of our presets, with the fitted stage's steps given to the photometric stage."""
    ours = PanoPoseSettings.model_validate(model)
    kept = {key: value for key, value in model.items() if key not in OURS}
    kept["depth_net"] = "resnet18"
    return kept | {"photometric_steps": ours.photometric_steps + ours.fitted_steps}


def _ours_left_out(presets: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """`standard` too: it is sized for the base model."""
    return {
        name: one | {"model": _all_photometric(one["model"])} for name, one in presets.items() if name != "standard"
    }


class PaperSettings(PanoPoseSettings):
    fixed: ClassVar[set[str]] = set(OURS)

    head: Literal["solver", "regression"] = "regression"
    photometric_steps: int = Field(_all_photometric({})["photometric_steps"], ge=1)
    fitted_steps: int = 0
    consistency: float = 0
    teaching: float = 0
    fitting: float = 0

    @field_validator(*OURS)
    @classmethod
    def _is_the_papers(cls, value: Any, info: ValidationInfo) -> Any:
        assert info.field_name
        if value != cls.model_fields[info.field_name].default:
            raise ValueError(f"{OURS[info.field_name]} is not in the paper. Leave this out, or use --method panopose")
        return value


class PaperPanoPose(PanoPose):
    settings_type = PaperSettings
    presets, released_presets = _ours_left_out(PanoPose.presets), _ours_left_out(PanoPose.released_presets)
    presets["quick"]["model"]["smoothness"] = 0.01  # few steps leave bare walls to it
    for_drives: ClassVar[dict[str, dict[str, Any]]] = {}
    adaptive_presets = ()
    reoriented = staticmethod(mirror)
    repainted = staticmethod(lambda batch: batch)

    def __init__(self, settings: PaperSettings) -> None:
        super().__init__(settings)
        del self.log_height  # only fitted labels would train it

    def stages(self) -> list[Stage]:
        return [stage for stage in super().stages() if not stage.label]
