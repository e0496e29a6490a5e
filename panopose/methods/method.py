"""What a method is: its networks, its training stages with their losses, and `predict`."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from jaxtyping import Bool, Float
from pydantic import Field
from torch import Tensor, nn

from panopose.geometry.camera import Camera
from panopose.settings import Settings
from panopose.training.stage import Prediction, Stage


class MethodSettings(Settings):
    architecture: ClassVar[set[str]] = {"width"}
    """The settings that shape the networks. A run that goes on from an earlier one inherits them."""
    continuing: ClassVar[dict[str, Any]] = {}
    """What changes when training goes on from an earlier run."""
    fixed: ClassVar[set[str]] = set()
    """The settings that may not change. What a study sets for all its trials passes over them."""

    width: int = Field(1024, ge=64, le=4096, multiple_of=64)
    """The width at which the networks see a frame."""

    def depth_net_name(self) -> str | None:
        """For tables of results. None for a method without one."""
        return None

    def chosen_camera_model(self) -> str | None:
        """The kind of footage, for a method that can learn from more than one."""
        return None


class Method(nn.Module, ABC):
    """Built from its settings alone, with random weights and no download."""

    settings_type: ClassVar[type[MethodSettings]]
    camera_model: ClassVar[str]
    """The kind of footage that it learns from, unless its settings choose another."""
    camera: Camera
    """What its networks see."""
    presets: ClassVar[dict[str, dict[str, Any]]]
    """For each preset, the parts of the config that differ from the defaults."""
    rate_factors: ClassVar[dict[str, float]] = {}
    """Multiplies the learning rate of the parameters whose names start so."""
    heavy: ClassVar[str] = r"depth_net\.encoder"
    """A pattern for the names of the modules that may train in bfloat16. They hold no geometry."""
    fused: ClassVar[str] = "(?!)"
    """A pattern for the names of the modules that a long stage may compile. By default there are none."""

    def __init__(self, settings: MethodSettings) -> None:
        super().__init__()

    @classmethod
    def preset(cls, name: str, camera_model: str | None) -> dict[str, Any]:
        """The preset for footage of that kind."""
        return cls.presets[name]

    @abstractmethod
    def load_pretrained(self) -> None:
        """Load the weights that training starts from, downloading those that are not cached."""

    @abstractmethod
    def stages(self) -> list[Stage]: ...

    @abstractmethod
    def predict(
        self,
        images: Float[Tensor, "b 2 3 h w"],
        masks: Bool[Tensor, "b 2 h w"],
        camera: Camera,
    ) -> Prediction:
        """Relate each pair of RGB images in [0, 1]: the target first, then the source."""

    def predict_pose(self, images: Float[Tensor, "b 2 3 h w"]) -> Float[Tensor, "b 4 4"]:
        """`T_source_target` alone, from unmasked images as its own camera sees them."""
        return self.predict(images, images.new_ones(images[:, :, 0].shape).bool(), self.camera).T_source_target

    @abstractmethod
    def predict_range(self, images: Float[Tensor, "b 3 h w"], camera: Camera) -> Float[Tensor, "b h w"]: ...
