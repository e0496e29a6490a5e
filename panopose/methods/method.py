"""What a method is: its networks, its training stages with their labels and losses, and its predictions."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from jaxtyping import Bool, Float
from pydantic import AfterValidator, Field
from torch import Tensor, nn

from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera, Pinhole
from panopose.networks.dinov2 import Backbone
from panopose.settings import Settings
from panopose.training.stage import Prediction, Stage

TINY_TRAINING = {"batch_size": 2, "learning_rate": 1e-3, "checkpoint_every": 4, "validation_windows": 2}
DRIVE_DATA: dict[str, dict[str, Any]] = {
    "tiny": {"width": 320},
    "quick": {"width": 640, "test_share": 0.25},
    "paper": {"width": 1280},
}
"""Each preset's store of a drive, so that all methods are tested alike."""


def absolute(file: str) -> str:
    """So that a saved config names the same file from any folder."""
    return file and str(Path(os.path.expanduser(file)).absolute())  # noqa: PTH111 (Path's raises on ~x)


File = Annotated[str, AfterValidator(absolute)]


def drive_view(width: int, height: int) -> Pinhole:
    """What networks see of a drive: a little less than KITTI's field of view. Any camera is brought to it."""
    half_width, above, below = 0.78, 0.21, 0.24  # in focal lengths from the axis
    fy = height / (above + below)
    return Pinhole(width, height, width / (2 * half_width), fy, width / 2, fy * above)


class MethodSettings(Settings):
    architecture: ClassVar[set[str]] = {"width"}
    """The settings that shape the networks. A run that goes on from an earlier one inherits them."""
    resizable: ClassVar[set[str]] = set()
    """Those of `architecture` that no weight depends on, so that such a run may change them."""
    continuing: ClassVar[dict[str, Any]] = {}
    """What changes when training goes on from an earlier run."""
    fixed: ClassVar[set[str]] = set()
    """The settings that may not change. What a study sets for all its trials passes over them."""

    width: int = Field(1024, ge=64, le=4096, multiple_of=64)
    """The width at which the networks see a frame."""

    @classmethod
    def implied(cls, preset: str, given: dict[str, Any]) -> dict[str, Any]:
        """What the `given` settings need of the others, whatever the preset has. The user's are text, as typed."""
        return {}

    def budget(self, preset: str, frames: int, is_trained: bool) -> dict[str, Any]:
        """Settings by their dotted names, for so much footage and for networks that have learned before or not."""
        return {}

    def depth_net_name(self) -> str | None:
        """For tables of results. None for a method without one."""
        return None

    def chosen_camera_model(self) -> str | None:
        """The kind of footage, for a method that can learn from more than one."""
        return None


@dataclass(frozen=True)
class Variant:
    """One way in which a method finds the path of a drive, in metres and without the tracker."""

    name: str | None
    """For `track --variant`. One without a name is evaluated only in a study that asks for it."""
    fine_tuned: bool = True
    """False for the networks as they were before the stage whose labels need the model."""
    fits: bool = False
    """Whether geometry refines each prediction."""
    sync: str = "default"
    max_gap: int | None = None
    """Of the pairs that are synchronised, if less than the method's own."""


@dataclass(frozen=True)
class Odometry:
    T_world_camera: np.ndarray
    pairs: dict[tuple[int, int], np.ndarray]
    """`T_first_second`, as it was estimated for each pair of frames."""
    inliers: np.ndarray
    """Of each frame's fit with the one before. 0 where there is none."""

    @property
    def steps(self) -> np.ndarray:
        return np.stack([self.pairs[k, k + 1] for k in range(len(self.T_world_camera) - 1)])


class Method(nn.Module, ABC):
    """Built from its settings alone, with random weights and no download."""

    settings_type: ClassVar[type[MethodSettings]]
    camera_model: ClassVar[str]
    """The kind of footage that it learns from, unless its settings choose another."""
    camera: Camera
    """What its networks see."""
    camera_height: float | None = None
    """If its networks give metres: the height above the road of the camera for which they do."""
    zooms: tuple[float, ...] = ()
    """Those of its pinhole `camera` that its depth-net learns from, 1 first. With some, it reads any field of view."""
    backbone: Backbone | None = None
    """The frozen network whose features its own networks read, if there is one."""
    presets: ClassVar[dict[str, dict[str, Any]]]
    """For each preset, the parts of the config that differ from the defaults."""
    for_drives: ClassVar[dict[str, dict[str, Any]]] = {}
    """Changes to the presets, if it can learn from drives as well as from panoramas."""
    released_presets: ClassVar[dict[str, dict[str, Any]]] = {}
    """Those that 0.1.0 had otherwise. A run or a study that it began goes on with them."""
    adaptive_presets: ClassVar[tuple[str, ...]] = ()
    """In these a run starts from the base model, and takes its settings' `budget`."""
    rate_factors: Mapping[str, float] = {}
    """Multiplies the learning rate of the parameters whose names start so."""
    heavy: ClassVar[str] = r"depth_net\.encoder"
    """A pattern for the names of the modules that may train in bfloat16. They hold no geometry."""
    fused: ClassVar[str] = "(?!)"
    """A pattern for the names of the modules that a long stage may compile. By default there are none."""
    variants: ClassVar[dict[str, Variant]] = {}
    """By their system's name in metrics, `trained` among them. A method with variants implements `odometry`."""

    def __init__(self, settings: MethodSettings) -> None:
        super().__init__()

    @classmethod
    def preset(cls, name: str, camera_model: str | None) -> dict[str, Any]:
        """The preset for footage of that kind."""
        own, changes = cls.presets[name], cls.for_drives.get(name, {}) if camera_model == Pinhole.model else {}
        return own | {part: own.get(part, {}) | values for part, values in changes.items()}

    @abstractmethod
    def load_pretrained(self) -> None:
        """Load the weights that training starts from, downloading those that are not cached."""

    def load_files(self) -> None:
        """Read the files that its networks, labels and variants need, so that a copy of it works on any node."""
        if self.backbone:
            self.backbone.load()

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

    def odometry(
        self, pictures: Iterable[Picture], camera: Camera, height: float, variants: Sequence[Variant], max_gap: int = 0
    ) -> list[Odometry]:
        """For each variant, of a camera at that `height`. Some pairs up to `max_gap` apart are estimated too."""
        raise NotImplementedError

    def road_pictures(
        self, first: Picture, second: Picture, camera: Camera, height: float, T_true: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        """Images by their titles, which show in a report how its variants relate two frames of a drive."""
        return {}
