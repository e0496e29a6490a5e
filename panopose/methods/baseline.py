"""What the baselines share: a depth-net and a pose regressor that learn by rebuilding frames, in one stage."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from pydantic import Field, model_validator
from torch import Tensor, nn

from panopose.geometry.camera import Camera, Equirectangular, Pinhole
from panopose.geometry.image import resize
from panopose.geometry.pose import invert
from panopose.geometry.warp import warp
from panopose.losses import sphere_mean
from panopose.methods.method import DRIVE_DATA, TINY_TRAINING, Method, MethodSettings, Prediction, Stage, drive_view
from panopose.networks.baselines.convolutional import Backbone, PoseRegressor, ResNet
from panopose.networks.pretrained import normalise
from panopose.training.augment import jitter_colours, mirror
from panopose.training.batch import Batch, picked
from panopose.training.windows import WindowSpec

PARALLAX_DEG = (1.5, 3.0)
"""Between the frames of a window of panoramas. A drive's are consecutive."""
TRUSTED = 4.0
"""Added to a mask's logits. From an even start, early training would go into opening the masks and not into pose."""


class BaselineSettings(MethodSettings):
    photometric_steps: int = Field(140_000, ge=1)
    """Steps of its only stage."""

    def view(self) -> Camera:
        return Equirectangular(self.width, self.width // 2)


class AnyCameraSettings(BaselineSettings):
    architecture: ClassVar[set[str]] = {"width", "camera", "pinhole_height"}

    width: int = Field(1024, ge=64, le=4096, multiple_of=32)
    camera: Literal["equirectangular", "pinhole"] = "equirectangular"
    """It follows from the footage."""
    pinhole_height: int = Field(128, ge=32, le=2048, multiple_of=32)
    """The height at which the networks see a drive."""

    @model_validator(mode="after")
    def _halves_evenly(self) -> Self:
        if self.camera == Equirectangular.model and self.width % 64:
            raise ValueError("for panoramas, the width must be a multiple of 64")
        return self

    def chosen_camera_model(self) -> str:
        return self.camera

    def view(self) -> Camera:
        return drive_view(self.width, self.pinhole_height) if self.camera == Pinhole.model else super().view()


class ResNetSettings(BaselineSettings):
    backbone: Backbone = "resnet18"
    """The depth-net's encoder."""
    pretrained: bool = True
    """Start the encoders from ImageNet weights."""
    frozen_layers: int = Field(0, ge=0, le=4)
    """So many of the depth encoder's layers, and its stem with them, keep their weights."""

    @model_validator(mode="after")
    def _has_weights(self) -> Self:
        if self.pretrained and "miniature" in self.model_dump().values():
            raise ValueError("a miniature ResNet has no ImageNet weights, so set model.pretrained=false")
        return self


class TwoResNetsSettings(ResNetSettings):
    architecture: ClassVar[set[str]] = {"width", "backbone", "channels", "pose_layers", "pose_reduction"}

    pose_layers: int = Field(4, ge=1, le=4)
    """How many of its ResNet's layers the pose-net uses. A shallow one learns sooner."""
    pose_reduction: int = Field(1, ge=1, le=2)
    """The pose-net sees frames reduced by this."""


def presets(tiny: dict[str, Any], quick: dict[str, Any], paper: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """From the model's own settings in the two small presets. Their budgets are PanoPose's."""
    return {
        "tiny": {
            "data": {"width": 128},
            "model": {"width": 64, "photometric_steps": 10, **tiny},
            "train": TINY_TRAINING,
        },
        "quick": {
            "model": {"width": 256, "photometric_steps": 420, **quick},
            "train": {"batch_size": 2, "learning_rate": 5e-4, "checkpoint_every": 80, "validation_windows": 8},
        },
        "paper": paper,
    }


def drive_presets(paper_size: tuple[int, int]) -> dict[str, dict[str, Any]]:
    """What changes for a drive."""
    sizes = {"tiny": (96, 32), "quick": (320, 96), "paper": paper_size}
    return {
        name: {"data": DRIVE_DATA[name], "model": {"camera": Pinhole.model, "width": width, "pinhole_height": height}}
        for name, (width, height) in sizes.items()
    }


@dataclass(frozen=True)
class Frames:
    """Windows with their target first."""

    images: Float[Tensor, "b n 3 h w"]
    masks: Bool[Tensor, "b n h w"]
    camera: Camera

    def resized(self, width: int) -> "Frames":
        images = resize(self.images.flatten(0, 1), width, self.camera.wraps).unflatten(0, self.images.shape[:2])
        return Frames(images, resize(self.masks.float(), width, self.camera.wraps) > 0.99, self.camera.resized(width))

    def rebuilt(self, source: int, range_target: Tensor, T_source_target: Tensor) -> tuple[Tensor, Tensor]:
        """The target as that frame shows it, and the pixels where both show the scene."""
        both = torch.cat([self.images[:, source], self.masks[:, source, None].float()], dim=1)
        warped, visible = warp(both, range_target, T_source_target, self.camera)
        return warped[:, :3], visible & (warped[:, 3] > 0.99) & self.masks[:, 0]

    def explained(
        self, range_: Tensor, T: Tensor, logits: Tensor, weights: Tensor | bool = True
    ) -> tuple[Tensor, Tensor]:
        """The L1 error of rebuilding from each neighbour, as far as its learned mask trusts it, and the masks' cost."""
        errors = []
        for k in range(2):
            rebuilt, valid = self.rebuilt(k + 1, range_, T[:, k])
            error = logits[:, k].sigmoid() * (rebuilt - self.images[:, 0]).abs().mean(1)
            errors.append(sphere_mean(error, weights * valid, self.camera))
        return torch.stack(errors).mean(0), sphere_mean(F.softplus(-logits).mean(1), self.masks[:, 0], self.camera)


@dataclass(frozen=True)
class Triplets:
    """The middle frame of each window, and what the networks say of it and its two neighbours."""

    frames: Frames
    ranges: list[Float[Tensor, "b y x"]]
    """The finest first."""
    T_source_target: Float[Tensor, "b 2 4 4"]
    pose_features: list[Tensor]
    """Of each window's earlier pair and then its later one."""


def at_target(maps: Float[Tensor, "b*2 2 h w"]) -> Float[Tensor, "b 2 h w"]:
    """From a map for each frame of each pair of `Triplets`, those of the middle frame."""
    return torch.stack([maps[0::2, 1], maps[1::2, 0]], dim=1)


class Baseline(Method):
    camera_model = Equirectangular.model
    window_length: ClassVar[int] = 3
    depth_net: nn.Module
    """From normalised images to a list of ranges: at their size, and then perhaps at smaller ones."""
    pose_net: PoseRegressor

    def __init__(self, settings: BaselineSettings) -> None:
        super().__init__(settings)
        self.camera, self.steps = settings.view(), settings.photometric_steps
        self.pretrained = isinstance(settings, ResNetSettings) and settings.pretrained

    def load_pretrained(self) -> None:
        for module in self.modules():
            if self.pretrained and isinstance(module, ResNet):
                module.load_pretrained()

    def stages(self) -> list[Stage]:
        windows = WindowSpec(self.window_length, self.camera.width, PARALLAX_DEG)
        if not self.camera.wraps:
            windows = replace(windows, gaps=(1, 1), camera=self.camera)
        return [Stage("photometric", self.steps, windows, self.losses)]

    @abstractmethod
    def losses(self, batch: Batch) -> dict[str, Tensor]: ...

    def predict(self, images: Tensor, masks: Tensor, camera: Camera) -> Prediction:
        range_ = self.predict_range(images[:, 0], camera)
        return Prediction(self.predict_pose(images), range_, range_)

    def predict_pose(self, images: Tensor) -> Tensor:
        return self.pose_net(normalise(images))[0]

    def predict_range(self, images: Tensor, camera: Camera) -> Tensor:
        return self.depth_net(normalise(images))[0]

    def triplets(self, batch: Batch) -> Triplets:
        """The pose-net sees each pair in the order of time, as in the papers."""
        frames, inputs = augmented(batch)
        T, features = self.pose_net(torch.stack([inputs[:, :2], inputs[:, 1:]], dim=1).flatten(0, 1))
        middle_first = replace(frames, images=picked(frames.images, 1, 0, 2), masks=picked(frames.masks, 1, 0, 2))
        T_source_target = torch.stack([invert(T[0::2]), T[1::2]], dim=1)
        return Triplets(middle_first, self.depth_net(inputs[:, 1]), T_source_target, features)


def augmented(batch: Batch) -> tuple[Frames, Float[Tensor, "b n 3 h w"]]:
    """Windows mirrored half of the time, and the networks' input: the same with one change of colour for each.

    They are not turned or reversed as PanoPose's are. A regressor owes much to knowing which way is forward.
    """
    batch = mirror(batch)
    as_one_image = jitter_colours(replace(batch, images=batch.images.movedim(1, 2).flatten(2, 3)[:, None]))[:, 0]
    inputs = as_one_image.unflatten(2, (batch.images.shape[1], -1)).movedim(2, 1)
    return Frames(batch.images, batch.masks, batch.camera), normalise(inputs)
