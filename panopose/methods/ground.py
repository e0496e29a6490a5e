"""Ground-relative pose with homography fitting (Muller and Smith, WACV 2023)."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from jaxtyping import Float
from pydantic import Field, field_validator, model_validator
from torch import Tensor

from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera, Pinhole
from panopose.geometry.ground_relative import HEIGHT, cameras, from_pose, plane_vector, relative_pose
from panopose.geometry.image import ray_grid, resize
from panopose.geometry.pose import invert, pose_from
from panopose.geometry.reframing import reframed
from panopose.geometry.warp import warp
from panopose.ground.hem import AHEAD, MASKS, Flow, HomographyFitter, Road, dis_flow
from panopose.ground.odometry import estimate_pairs, trajectory
from panopose.ground.road import Segmenter, composition, flow_picture, over_level_road
from panopose.methods.method import (
    DRIVE_DATA,
    TINY_TRAINING,
    File,
    Method,
    MethodSettings,
    Odometry,
    Prediction,
    Stage,
    Variant,
    absolute,
    drive_view,
)
from panopose.networks.ground import GroundNet, Perception
from panopose.networks.pretrained import load_hub_weights
from panopose.tracking.result import FrameRecord
from panopose.training.augment import Changes, jitter_colours, shaken
from panopose.training.batch import Batch, image_tensor
from panopose.training.windows import WindowSpec

MAX_GAP = 5
LABEL = np.dtype([("index", np.int64), ("known", bool, MAX_GAP), ("parameters", float, (MAX_GAP, 9))])
"""A frame's fits with each of the next five."""
WIDE_PAIRS_EVERY = 4
"""Pairs that are wider than a trajectory needs start at every fourth frame only."""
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
    raft: File | None = None
    """A file of torchvision's RAFT weights, in place of DIS flow."""

    @field_validator("road")
    @classmethod
    def _from_any_folder(cls, value: str) -> str:
        return value if value in (AHEAD, MASKS) else absolute(value)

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
            "data": DRIVE_DATA["tiny"],
            "model": {
                **{"width": 96, "height": 48, "backbone": "resnet18", "layers": 1, "pretrained": False},
                **{"reach": 2, "both_ways": True, "hidden": 16, "perceptual_steps": 4, "hem_steps": 4},
            },
            "train": TINY_TRAINING,
        },
        "quick": {
            "data": DRIVE_DATA["quick"],
            "model": {
                **{"width": 224, "height": 96, "backbone": "resnet18", "layers": 2, "frozen": True, "both_ways": True},
                **{"reach": 6, "hidden": 256, "perceptual_reduction": 2, "perceptual_steps": 200, "hem_steps": 1600},
            },
            "train": {"batch_size": 8, "learning_rate": 1e-3, "checkpoint_every": 200, "validation_windows": 48},
        },
        "paper": {
            "data": DRIVE_DATA["paper"],
            "train": {"batch_size": 16, "optimiser": "sgd", "max_gradient_norm": 100},
        },
    }
    variants: ClassVar[dict[str, Variant]] = {
        "pre-trained": Variant("pre-trained", fine_tuned=False),
        "trained": Variant("hem-train"),
        "hem-test": Variant("hem-test", fine_tuned=False, fits=True),
        "hem-train-test": Variant("hem-train-test", fits=True),
        "spectral-sync": Variant(None, fits=True, sync="spectral"),
        "chained": Variant(None, fits=True, sync="chain", max_gap=1),
        **{f"gaps-to-{gap}": Variant(None, fits=True, max_gap=gap) for gap in range(2, MAX_GAP)},
    }

    def __init__(self, settings: GroundSettings) -> None:
        super().__init__(settings)
        self.settings, size = settings, (settings.height, settings.width)
        self.network = GroundNet(
            settings.backbone, settings.layers, size, settings.reach, settings.hidden, settings.both_ways
        )
        self.network.backbone.requires_grad_(not settings.frozen)
        self.perception = Perception()
        self.camera: Pinhole = drive_view(settings.width, settings.height)

    def load_pretrained(self) -> None:
        self.load_files()  # a bad file is named before stage 1
        if self.settings.pretrained:
            load_hub_weights(self.network.backbone, f"{self.settings.backbone}.tv_in1k")
            load_hub_weights(self.perception, Perception.NAME)

    def load_files(self) -> None:
        self._fitter(self.camera)

    def stages(self) -> list[Stage]:
        own = self.camera
        x, y = round(_MARGIN_SHARE * own.width), round(_MARGIN_SHARE * own.height)
        wide = Pinhole(own.width + 2 * x, own.height + 2 * y, own.fx, own.fy, own.cx + x, own.cy + y)
        pairs = WindowSpec(2, wide.width, gaps=(1, MAX_GAP), camera=wide)
        labelled = replace(pairs, labels=True)
        return [
            Stage("perceptual", self.settings.perceptual_steps, pairs, self._perceptual_losses),
            Stage("hem", self.settings.hem_steps, labelled, self._hem_losses, self.label, label_needs_model=True),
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

    def odometry(
        self, pictures: Iterable[Picture], camera: Camera, height: float, variants: Sequence[Variant], max_gap: int = 0
    ) -> list[Odometry]:
        """Each frame is paired with the next five, and the pairs are synchronised."""
        fitter, max_gap = self._fitter(camera) if any(one.fits for one in variants) else None, max(max_gap, MAX_GAP)
        pairs = list(estimate_pairs(self._predictions(pictures, camera, max_gap), fitter, max_gap))
        inliers = np.array([0, *(pair.inliers for pair in pairs if pair.second - pair.first == 1)])
        found = []
        for one in variants:
            near = [pair for pair in pairs if pair.second - pair.first <= (one.max_gap or MAX_GAP)]
            poses = {(pair.first, pair.second): pair.T_first_second(height, one.fits) for pair in pairs}
            found.append(Odometry(trajectory(near, height, one.sync, one.fits), poses, inliers * one.fits))
        return found

    def road_pictures(
        self, first: Picture, second: Picture, camera: Camera, height: float, T_true: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        fitter = self._fitter(camera)
        [pair] = estimate_pairs(self._predictions([first, second], camera, 1), fitter, 1)
        if not np.isfinite(pair.predicted).all():
            return {}
        poses = {"Network": pair.predicted, "After the HEM": pair.refined}
        poses |= {} if T_true is None else {"True pose": over_level_road(T_true, height)}
        images = {title: composition(first.image, second.image, one, fitter.source) for title, one in poses.items()}
        flow, road = fitter.road_flow(fitter.prepare(first), after := fitter.prepare(second), pair.predicted)
        return images | {"Flow on the road after the network's warp": flow_picture(after.image, flow, road)}

    def label(self, frames: Iterable[tuple[FrameRecord, Picture]], camera: Camera) -> np.ndarray:
        """The HEM's fits, as a `LABEL` for each frame."""
        predictions = self._predictions((picture for _, picture in frames), camera, MAX_GAP)
        pairs = list(estimate_pairs(predictions, self._fitter(camera), MAX_GAP, from_parts=True))
        labels = np.zeros(pairs[-1].second + 1 if pairs else 1, LABEL)
        labels["index"] = np.arange(len(labels))
        for pair in pairs:
            place = pair.first, pair.second - pair.first - 1
            labels["known"][place], labels["parameters"][place] = pair.inliers, pair.refined
        return labels

    @torch.no_grad()
    def _predictions(
        self, pictures: Iterable[Picture], camera: Camera, max_gap: int
    ) -> Iterator[tuple[Picture, dict[int, np.ndarray]]]:
        """Each frame, with the parameters of its pairs with earlier frames by their gap."""
        network, device, earlier = self.eval().network, next(self.parameters()).device, deque[Tensor](maxlen=max_gap)
        for index, picture in enumerate(pictures):
            features = network.features(image_tensor(reframed(picture.image, camera, self.camera)[None], device))
            gaps = [
                gap for gap in range(1, len(earlier) + 1) if gap <= MAX_GAP or (index - gap) % WIDE_PAIRS_EVERY == 0
            ]
            by_gap = {}
            if gaps:
                firsts = torch.cat([earlier[-gap] for gap in gaps])
                by_gap = dict(
                    zip(gaps, network(firsts, features.expand_as(firsts)).cpu().double().numpy(), strict=True)
                )
            yield picture, by_gap
            earlier.append(features)

    def _fitter(self, camera: Camera) -> HomographyFitter:
        assert isinstance(camera, Pinhole)
        return HomographyFitter(camera, *self._flow_and_road)

    @cached_property
    def _flow_and_road(self) -> tuple[Flow, Road]:
        road = self.settings.road if self.settings.road in (AHEAD, MASKS) else Segmenter(self.settings.road)
        if self.settings.raft is None:
            return dis_flow, road
        from panopose.networks.raft import load_raft  # nothing else needs torchvision, which is slow to import

        return load_raft(self.settings.raft), road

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
