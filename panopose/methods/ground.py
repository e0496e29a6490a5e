"""Ground-relative pose with homography fitting (Muller and Smith, WACV 2023)."""

import os
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from jaxtyping import Float
from pydantic import Field, field_validator, model_validator
from torch import Tensor

from panopose.geometry.camera import Camera, Pinhole
from panopose.geometry.ground_relative import HEIGHT, cameras, from_pose, plane_vector, relative_pose
from panopose.geometry.image import ray_grid, resize
from panopose.geometry.pose import invert, pose_from
from panopose.geometry.warp import warp
from panopose.ground.hem import AHEAD, MASKS, HomographyFitter
from panopose.methods.method import Method, MethodSettings, Prediction, Stage
from panopose.networks.ground import GroundNet, Perception
from panopose.networks.pretrained import load_hub_weights
from panopose.training.augment import Changes, jitter_colours, shaken
from panopose.training.batch import Batch
from panopose.training.windows import WindowSpec

MAX_GAP = 5
LABEL = np.dtype([("index", np.int64), ("known", bool, MAX_GAP), ("parameters", float, (MAX_GAP, 9))])
"""A frame's fits with each of the next five."""
HALF_WIDTH, ABOVE, BELOW = 0.78, 0.21, 0.24
"""The network's view, in focal lengths from the axis: a little less than KITTI's. Any camera is brought to it."""
_MARGIN_SHARE = 1 / 16
"""Training frames are delivered wider by this on each side, so that they can be turned."""
FAR_M = 1000
PRIOR_WEIGHT = 100
_TURN_WEIGHT, _PLANE_WEIGHT = 30, 2
"""Metres for a radian of the relative rotation, and of the plane's tilt."""


class GroundSettings(MethodSettings):
    architecture: ClassVar[set[str]] = {"width", "height", "backbone", "layers", "reach", "hidden", "both_ways"}

    width: int = Field(240, ge=48, le=1024, multiple_of=16)
    height: int = Field(240, ge=48, le=1024, multiple_of=16)
    backbone: Literal["resnet18", "resnet50", "resnet101"] = "resnet101"
    layers: int = Field(3, ge=1, le=3)
    """How many of the ResNet's layers are used."""
    pretrained: bool = True
    """Start the backbone and VGG-16 from ImageNet weights."""
    frozen: bool = False
    """Whether the backbone keeps its weights."""
    reach: int = Field(0, ge=0)
    """0 correlates every cell with every other, as in the paper. Otherwise only those within so many cells."""
    hidden: int = Field(5000, ge=1)
    """The width of the fully connected layers."""
    both_ways: bool = False
    """Regress each pair in both orders and take the difference. A small network's rotation is twice as good for it."""
    perceptual_reduction: int = Field(1, ge=1, le=2)
    """The perceptual loss sees frames reduced by this, and by twice this."""
    perceptual_steps: int = Field(100_000, ge=1)
    hem_steps: int = Field(50_000, ge=0)
    """Steps of fine-tuning on the HEM's fits."""
    road: str = AHEAD
    """Where the HEM looks: `ahead` on the plane, in the footage's own `masks`, or as a Cityscapes ONNX file says."""
    raft: str | None = None
    """A file of torchvision's RAFT weights, in place of DIS flow."""

    @field_validator("road", "raft")
    @classmethod
    def _from_any_folder(cls, value: str | None) -> str | None:
        if value is None or value in (AHEAD, MASKS):
            return value
        return str(Path(os.path.expanduser(value)).absolute())  # noqa: PTH111 (Path's raises on ~x)

    @model_validator(mode="after")
    def _fits_the_convolutions(self) -> Self:
        if min(self.width, self.height) <= 10 * 2 ** (self.layers + 1):
            raise ValueError(f"with {self.layers} layers, width and height must be over {10 * 2 ** (self.layers + 1)}")
        return self


class Ground(Method):
    settings_type = GroundSettings
    camera_model = Pinhole.model
    heavy = r"network\.backbone"
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "tiny": {
            "data": {"width": 320},
            "model": {
                **{"width": 96, "height": 48, "backbone": "resnet18", "layers": 1, "pretrained": False},
                **{"reach": 2, "both_ways": True, "hidden": 16, "perceptual_steps": 4, "hem_steps": 4},
            },
            "train": {"batch_size": 2, "learning_rate": 1e-3, "checkpoint_every": 4, "validation_windows": 2},
        },
        "quick": {
            "data": {"width": 640, "test_share": 0.25},
            "model": {
                **{"width": 224, "height": 96, "backbone": "resnet18", "layers": 2, "frozen": True, "both_ways": True},
                **{"reach": 6, "hidden": 256, "perceptual_reduction": 2, "perceptual_steps": 200, "hem_steps": 1600},
            },
            "train": {"batch_size": 8, "learning_rate": 1e-3, "checkpoint_every": 200, "validation_windows": 48},
        },
        "paper": {"data": {"width": 1280}, "train": {"batch_size": 16, "optimiser": "sgd", "max_gradient_norm": 100}},
    }

    def __init__(self, settings: GroundSettings) -> None:
        super().__init__(settings)
        self.settings, size = settings, (settings.height, settings.width)
        self.network = GroundNet(
            settings.backbone, settings.layers, size, settings.reach, settings.hidden, settings.both_ways
        )
        self.network.backbone.requires_grad_(not settings.frozen)
        self.perception = Perception()
        fx, fy = settings.width / (2 * HALF_WIDTH), settings.height / (ABOVE + BELOW)
        self.camera: Pinhole = Pinhole(settings.width, settings.height, fx, fy, settings.width / 2, fy * ABOVE)

    def load_pretrained(self) -> None:
        HomographyFitter(self.camera, self.settings.road, self.settings.raft)  # a bad file is named before stage 1
        if self.settings.pretrained:
            load_hub_weights(self.network.backbone, f"{self.settings.backbone}.tv_in1k")
            load_hub_weights(self.perception, Perception.NAME)

    def stages(self) -> list[Stage]:
        own = self.camera
        x, y = round(_MARGIN_SHARE * own.width), round(_MARGIN_SHARE * own.height)
        wide = Pinhole(own.width + 2 * x, own.height + 2 * y, own.fx, own.fy, own.cx + x, own.cy + y)
        pairs: dict[str, Any] = {"length": 2, "width": wide.width, "gaps": (1, MAX_GAP), "camera": wide}
        return [
            Stage("perceptual", self.settings.perceptual_steps, WindowSpec(**pairs), self._perceptual_losses),
            Stage("hem", self.settings.hem_steps, WindowSpec(**pairs, labels="homography"), self._hem_losses),
        ]

    def predict(self, images: Tensor, masks: Tensor, camera: Camera) -> Prediction:
        """Its range is that of the road's plane. Lengths are metres for a camera at `HEIGHT`."""
        if camera != self.camera:  # a training window, with its margin
            x, y = (camera.width - self.camera.width) // 2, (camera.height - self.camera.height) // 2
            images = images[..., y : y + self.camera.height, x : x + self.camera.width]
        T_i_ground, T_j_ground = cameras(self._parameters_of(images))
        range_ = _ground_range(T_i_ground, self.camera)
        return Prediction(T_j_ground @ invert(T_i_ground), range_, range_)

    def predict_range(self, images: Tensor, camera: Camera) -> Tensor:
        return self.predict(images[:, None].expand(-1, 2, -1, -1, -1), images, camera).range_target

    def _parameters_of(self, images: Float[Tensor, "b 2 3 h w"]) -> Float[Tensor, "b 9"]:
        return self.network(*self.network.features(images.flatten(0, 1)).unflatten(0, (-1, 2)).unbind(1))

    def _perceptual_losses(self, batch: Batch) -> dict[str, Tensor]:
        batch, _ = shaken(batch, self.camera)
        parameters = self._parameters_of(jitter_colours(batch))
        T_camera_ground = torch.stack(cameras(parameters), dim=1)
        reduction, level = self.settings.perceptual_reduction, parameters.new_tensor([HEIGHT, 0, 0] * 2)
        return {
            "perceptual": self.dissimilarity(batch, T_camera_ground, reduction),
            "perceptual_coarse": self.dissimilarity(batch, T_camera_ground, 2 * reduction),
            "priors": PRIOR_WEIGHT * (parameters[:, [0, 1, 2, 5, 6, 7]] - level).square().sum(1),
        }

    def dissimilarity(self, batch: Batch, T_camera_ground: Float[Tensor, "b 2 4 4"], reduction: int) -> Tensor:
        """Of each frame and the other one warped onto it, where both see the ground. Only the lower half can."""
        small = self.camera.resized(self.camera.width // reduction, self.camera.height // reduction)
        top = small.height // 2
        low = Pinhole(small.width, small.height - top, small.fx, small.fy, small.cx, small.cy - top)
        both = torch.cat([batch.images, batch.masks[:, :, None].float()], dim=2).flatten(0, 1)
        targets = resize(both, small.width, wraps=False)[..., top:, :]
        sources = targets.unflatten(0, (-1, 2)).flip(1).flatten(0, 1)
        range_ = _ground_range(T_camera_ground.flatten(0, 1), low)
        moved, visible = warp(sources, range_, (T_camera_ground.flip(1) @ invert(T_camera_ground)).flatten(0, 1), low)
        valid = (visible & (range_ < FAR_M / 2) & (moved[:, 3] > 0.99) & (targets[:, 3] > 0.99))[:, None]
        errors = (self.perception(moved[:, :3].where(valid, targets[:, :3])) - self.perception(targets[:, :3])).square()
        return (errors.mean((1, 2, 3)) / valid.float().mean((1, 2, 3)).clamp(min=0.05)).view(-1, 2).mean(1)

    def _hem_losses(self, batch: Batch) -> dict[str, Tensor]:
        batch, changes = shaken(batch, self.camera)
        assert batch.labels is not None
        parameters = self._parameters_of(jitter_colours(batch))
        known, wanted = map(parameters.new_tensor, changed_labels(batch.labels, changes))
        T, T_wanted = relative_pose(parameters), relative_pose(wanted)
        losses = {
            "translation": _distance(T[:, :3, 3], T_wanted[:, :3, 3]),
            "rotation": _TURN_WEIGHT * _distance(T[:, :3, :3].flatten(1), T_wanted[:, :3, :3].flatten(1)) / 2**0.5,
            "plane": _PLANE_WEIGHT * _distance(parameters[:, 1:3], wanted[:, 1:3]),
        }
        prior = PRIOR_WEIGHT * (parameters[:, 0] - HEIGHT).square()
        weight = known / (1 + T_wanted[:, :3, 3].norm(dim=1))  # a long step's label is less exact
        return {name: weight * loss for name, loss in losses.items()} | {"prior": prior}


def _ground_range(T_camera_ground: Float[Tensor, "b 4 4"], camera: Pinhole) -> Float[Tensor, "b h w"]:
    inverse_range = torch.einsum("bi,ihw->bhw", plane_vector(T_camera_ground), ray_grid(camera, T_camera_ground.device))
    return 1 / inverse_range.clamp(min=1 / FAR_M)


def _distance(a: Tensor, b: Tensor) -> Tensor:
    return ((a - b).square().sum(1) + 1e-8).sqrt()


def changed_labels(labels: np.ndarray, changes: Changes) -> tuple[np.ndarray, np.ndarray]:
    """Whether each augmented pair has a label, and its parameters."""
    known, wanted = np.zeros(len(labels), bool), np.tile(from_pose(np.eye(4), np.array([0.0, 1, 0])), (len(labels), 1))
    for row, ((first, second), frames, M) in enumerate(zip(labels, changes.frames, changes.M_old_new, strict=True)):
        gap = second["index"] - first["index"]
        if gap > 0 and first["known"][gap - 1]:
            T_i, T_j = pose_from(M.mT, np.zeros((2, 3))) @ np.stack(cameras(first["parameters"][gap - 1]))[frames]
            T_i_j = T_i @ np.linalg.inv(T_j)
            T_i_j[:3, 3] *= HEIGHT / invert(T_i)[2, 3]
            known[row], wanted[row] = True, from_pose(T_i_j, -T_i[:3, 2])
    return known, wanted
