"""PanoPose (Tu et al., CVPR 2024): a depth-net and a pose-net that share one scale."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from jaxtyping import Float
from pydantic import Field, field_validator
from torch import Tensor, nn

from panopose.frames.picture import Picture
from panopose.geometry.alignment import Alignment
from panopose.geometry.camera import Camera, Equirectangular
from panopose.geometry.image import resize
from panopose.geometry.pose import invert, pose_from
from panopose.losses import range_disagreement, range_errors_at, reprojection_loss, smoothness_loss, sphere_mean
from panopose.methods.method import TINY_TRAINING, File, Method, MethodSettings, Prediction, Stage
from panopose.networks.croco import StackSettings
from panopose.networks.depth_nets import DEPTH_NETS, CroCoDepthHead, DepthNetSize
from panopose.networks.pose import PoseNet, SolverHead
from panopose.networks.pretrained import load_hub_weights
from panopose.tracking.result import FrameRecord, labels_of
from panopose.tracking.tracker import track_frames
from panopose.training.augment import jitter_colours, reorient, repaint, rotation_pairs
from panopose.training.batch import Batch, Fitted, picked
from panopose.training.windows import WindowSpec

UNIT_SHARE = 0.3
"""Of the weight of fitted labels, what goes to their unit."""
SCALE_ANCHOR = 1e-3
"""Nothing else fixes the unit of range, so this weight holds a typical range near 1."""


class PanoPoseSettings(MethodSettings):
    architecture: ClassVar[set[str]] = {
        "width",
        "head",
        "fusion",
        "encoder",
        "decoder",
        "depth_net",
        "depth_channels",
        "solver_channels",
    }
    continuing: ClassVar[dict[str, Any]] = {"rotation_steps": 0}

    head: Literal["solver", "regression"] = "solver"
    """`regression` reads the pose off the transformer, as in the paper. `solver` goes on to align the frames."""
    fusion: bool = True
    """Whether the transformer sees the depth-net's range."""
    encoder: StackSettings = StackSettings(width=768, depth=12, heads=12)
    decoder: StackSettings = StackSettings(width=512, depth=8, heads=16)
    croco: File | None = None
    """A CroCo v2 checkpoint to start the transformer from. Its weights are for non-commercial use only."""
    depth_net: str = "resnet18"
    """One of `DEPTH_NETS`."""
    pretrained: bool = True
    """Start a ResNet depth-net's encoder from ImageNet weights."""
    frozen_layers: int = Field(0, ge=0, le=4)
    """So many of a ResNet's four layers, and its stem with them, keep their weights. One walk overfits them."""
    depth_channels: int = Field(32, ge=8, multiple_of=8)
    """Channels of the depth decoder at half resolution."""
    solver_channels: int = Field(32, ge=1)
    """Hidden channels of the solver's feature network."""
    solver_steps: int = Field(3, ge=1)
    """Gauss-Newton steps at each resolution."""
    rotation_steps: int = Field(20_000, ge=0)
    """Steps of rotation-only pre-training."""
    photometric_steps: int = Field(100_000, ge=1)
    """Steps of photometric fine-tuning."""
    fitted_steps: int = Field(20_000, ge=0)
    """Steps of fine-tuning with the poses and points that the tracker fits to the training footage."""
    parallax_deg: tuple[float, float] = (1.5, 5.0)
    """The parallax between a training frame and its neighbours."""
    smoothness: float = Field(1e-3, ge=0)
    """The weight of edge-aware smoothness."""
    consistency: float = Field(0.1, ge=0)
    """The weight of agreement between the ranges of neighbouring frames, which gives them one scale."""
    teaching: float = Field(0.2, ge=0)
    """The weight with which the solver's pose and corrected range teach the transformer and the depth-net."""
    fitting: float = Field(0.5, ge=0)
    """The weight of the tracker's poses and points."""

    def depth_net_name(self) -> str:
        return self.depth_net

    @field_validator("depth_net")
    @classmethod
    def _is_a_depth_net(cls, value: str) -> str:
        if value not in DEPTH_NETS:
            raise ValueError(f"{value!r} is not a depth-net. Choose from {', '.join(DEPTH_NETS)}")
        return value

    @field_validator("parallax_deg")
    @classmethod
    def _is_a_range(cls, value: tuple[float, float]) -> tuple[float, float]:
        if not 0 <= value[0] <= value[1]:
            raise ValueError("give two angles that are not negative, the smaller first")
        return value


@dataclass(frozen=True)
class Motion:
    """From the first frame of each window to the others. Translations are in units of its typical range."""

    T_source_target: Float[Tensor, "b n-1 4 4"]
    regressed: Float[Tensor, "b n-1 4 4"]
    alignment: Alignment | None


class PanoPose(Method):
    settings_type = PanoPoseSettings
    camera_model = Equirectangular.model
    presets: ClassVar[dict[str, dict[str, Any]]] = {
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
            "model": {
                "width": 256,
                "encoder": {"width": 64, "depth": 1, "heads": 2},
                "decoder": {"width": 64, "depth": 1, "heads": 2},
                "frozen_layers": 2,
                "depth_channels": 16,
                "solver_channels": 8,
                "solver_steps": 2,
                "rotation_steps": 20,
                "photometric_steps": 160,
                "fitted_steps": 240,
            },
            "train": {"batch_size": 2, "learning_rate": 2e-3, "checkpoint_every": 80, "validation_windows": 8},
        },
        "paper": {},
    }
    rate_factors: ClassVar[dict[str, float]] = {"depth_net.encoder": 0.1, "solver": 0.3, "log_height": 20}
    heavy = fused = r"depth_net\.encoder|pose_net\.croco\.(enc|dec)_blocks\.\d+"
    reoriented = staticmethod(reorient)
    repainted = staticmethod(repaint)

    def __init__(self, settings: PanoPoseSettings) -> None:
        super().__init__(settings)
        self.settings, self.camera = settings, Equirectangular(settings.width, settings.width // 2)
        size = DepthNetSize(settings.depth_channels, settings.frozen_layers, settings.encoder.width)
        self.depth_net = DEPTH_NETS[settings.depth_net].build(size)
        self.pose_net = PoseNet(settings.encoder, settings.decoder, settings.fusion)
        self.log_height = nn.Parameter(torch.tensor(-0.7))
        """The camera's height in the networks' unit. Fitted labels are in camera heights, which any frame shows."""
        self.solver = None
        if settings.head == "solver":
            self.solver = SolverHead(settings.decoder.width, settings.solver_channels, settings.solver_steps)

    def load_pretrained(self) -> None:
        if self.settings.croco:
            self.pose_net.croco.load_checkpoint(self.settings.croco)
        if self.settings.pretrained and (weights := DEPTH_NETS[self.settings.depth_net].weights):
            load_hub_weights(self.depth_net.get_submodule("encoder"), weights)

    def stages(self) -> list[Stage]:
        settings = self.settings
        singles = WindowSpec(1, settings.width, singles=True)
        triplets = WindowSpec(3, settings.width, settings.parallax_deg)
        return [
            Stage("rotation", settings.rotation_steps, singles, self._rotation_losses),
            Stage("photometric", settings.photometric_steps, triplets, self._photometric_losses),
            Stage("fitted", settings.fitted_steps, replace(triplets, labels=True), self._photometric_losses, _tracked),
        ]

    def predict(self, images: Tensor, masks: Tensor, camera: Camera) -> Prediction:
        layers = self.pose_net.encode(images, camera)
        range_target = self._ranges(images[:, :1], camera, layers)[0][:, 0]
        unit = _typical_range(range_target, camera)
        motion = self._motion(images, masks, layers, range_target / unit, camera)
        T, alone = motion.T_source_target[:, 0], _resized(range_target, camera)
        correction = _resized(motion.alignment.correction[:, 0], camera).exp() if motion.alignment else 1
        return Prediction(pose_from(T[:, :3, :3], T[:, :3, 3] * unit[:, 0]), alone * correction, alone)

    def predict_range(self, images: Tensor, camera: Camera) -> Tensor:
        return _resized(self._ranges(images[:, None], camera)[0][:, 0], camera)

    def _ranges(
        self, images: Float[Tensor, "b n 3 h w"], camera: Camera, layers: list[Tensor] | None = None
    ) -> list[Float[Tensor, "b n y x"]]:
        """Finest first. `layers` is what the pose-net has encoded already, of windows that start with `images`."""
        if isinstance(self.depth_net, CroCoDepthHead):
            layers = layers or self.pose_net.encode(images, camera)
            ranges = self.depth_net([tokens[:, : images.shape[1]].flatten(0, 1) for tokens in layers], camera)
        else:
            ranges = self.depth_net(images.flatten(0, 1), camera)
        return [range_.unflatten(0, images.shape[:2]) for range_ in ranges]

    def _motion(
        self, images: Tensor, masks: Tensor, layers: list[Tensor], range_target: Tensor, camera: Camera
    ) -> Motion:
        regressed, tokens = self.pose_net.relate(layers[-1], range_target.detach(), camera)
        if self.solver is None:
            return Motion(regressed, regressed, None)
        alignment = self.solver(images, masks, range_target, regressed, tokens, camera)
        return Motion(alignment.T_source_target.view_as(regressed), regressed, alignment)

    def _rotation_losses(self, batch: Batch) -> dict[str, Tensor]:
        """A pure rotation looks the same at any range, so the depth-net takes no part."""
        pairs, R_source_target = rotation_pairs(self.reoriented(batch))
        images, camera = jitter_colours(pairs), batch.camera
        layers = self.pose_net.encode(images, camera)
        motion = self._motion(images, pairs.masks, layers, torch.ones_like(images[:, 0, 0]), camera)
        known = pose_from(R_source_target, torch.zeros_like(R_source_target[..., 0]))[:, None]
        losses = {"regressed": _pose_distance(motion.regressed, known)}
        return losses | ({"solved": _pose_distance(motion.T_source_target, known)} if motion.alignment else {})

    def _photometric_losses(self, batch: Batch) -> dict[str, Tensor]:
        batch, camera = self.reoriented(batch), batch.camera
        images, masks = picked(batch.images, 1, 0, 2), picked(batch.masks, 1, 0, 2)
        jittered = picked(jitter_colours(self.repainted(batch)), 1, 0, 2)
        layers = self.pose_net.encode(jittered, camera)
        # The target and one neighbour get a range: that ties their scales at two thirds of the cost of all three.
        with_range = 2 if self.settings.consistency or batch.labels is not None else 1
        ranges = self._ranges(jittered[:, :with_range], camera, layers)
        unit = _typical_range(ranges[0][:, 0], camera)
        ranges = [r / unit[:, None] for r in ranges]
        motion = self._motion(jittered, masks, layers, ranges[0][:, 0], camera)
        losses = self._image_losses(images, masks, [r[:, 0] for r in ranges], motion.T_source_target, camera)
        if self.settings.consistency:
            losses["consistency"] = self._consistency_loss(ranges[0], masks[:, 0], motion, camera)
        losses["scale"] = SCALE_ANCHOR * unit.log().square().flatten()
        if batch.labels is not None:
            fitted = Fitted.from_labels(batch.labels, images.device)
            losses |= self._fitted_losses(fitted, ranges[0], unit.flatten(), motion, camera)
        return losses | self._teaching_losses(ranges[0][:, 0], motion, camera)

    def _image_losses(
        self, images: Tensor, masks: Tensor, ranges: list[Tensor], T_source_target: Tensor, camera: Camera
    ) -> dict[str, Tensor]:
        """Each scale of range rebuilds the images at its own size."""
        photometric, smoothness, shown = [], [], masks.float()
        for range_ in ranges[:3]:
            small = camera.resized(range_.shape[-1])
            images = resize(images.flatten(0, 1), small.width, small.wraps).unflatten(0, images.shape[:2])
            shown = resize(shown, small.width, small.wraps)
            photometric.append(reprojection_loss(images, shown > 0.99, range_, T_source_target, small))
            smoothness.append(self.settings.smoothness * smoothness_loss(range_, images[:, 0], small))
        return {"photometric": torch.stack(photometric).mean(0), "smoothness": torch.stack(smoothness).mean(0)}

    def _consistency_loss(
        self, ranges: Float[Tensor, "b 2 y x"], mask: Tensor, motion: Motion, camera: Camera
    ) -> Tensor:
        small = camera.resized(ranges.shape[-1])
        disagreement = range_disagreement(ranges[:, 0], ranges[:, 1], motion.T_source_target[:, 0].detach(), small)
        return self.settings.consistency * sphere_mean(disagreement.abs(), _resized(mask.float(), small), small)

    def _fitted_losses(
        self, fitted: Fitted, ranges: Float[Tensor, "b 2 y x"], unit: Tensor, motion: Motion, camera: Camera
    ) -> dict[str, Tensor]:
        """`ranges` are those of each window's middle and first frame, over `unit`."""
        errors, placed = range_errors_at(picked(fitted.points, 1, 0), ranges, camera.resized(ranges.shape[-1]))
        share = placed / placed.sum(1, keepdim=True).clamp(min=1)
        offset = (errors * share).sum(1)
        T = invert(fitted.T_window_camera[:, ::2]) @ fitted.T_window_camera[:, 1:2]
        T = pose_from(T[..., :3, :3], T[..., :3, 3] * offset.detach().exp()[:, None, None])
        losses = {
            "fitted_range": ((errors - offset[:, None]).abs() * share).sum(1),
            "fitted_unit": (offset + unit.log() - self.log_height).abs() * fitted.in_heights * UNIT_SHARE,
            "fitted_pose": _pose_distance(motion.T_source_target, T),
        }
        return {name: self.settings.fitting * loss * fitted.known for name, loss in losses.items()}

    def _teaching_losses(self, range_target: Tensor, motion: Motion, camera: Camera) -> dict[str, Tensor]:
        if motion.alignment is None:
            return {}
        cells = camera.resized(motion.alignment.correction.shape[-1])
        log_range = -_resized(1 / range_target, cells).log().repeat_interleave(2, dim=0)
        error = (log_range + motion.alignment.correction[:, 0]).detach() - log_range
        taught = sphere_mean(error.abs(), motion.alignment.certainty[:, 0].detach(), cells).view(-1, 2).mean(1)
        return {
            "taught_range": self.settings.teaching * taught,
            "taught_pose": self.settings.teaching * _pose_distance(motion.regressed, motion.T_source_target.detach()),
        }


def _tracked(frames: Iterable[tuple[FrameRecord, Picture]], camera: Camera) -> np.ndarray:
    return labels_of(track_frames(frames, camera, auto_mask=False))  # the store has masked them


def _resized(maps: Float[Tensor, "b y x"], camera: Camera) -> Float[Tensor, "b h w"]:
    return resize(maps[:, None], camera.width, camera.wraps)[:, 0]


def _typical_range(range_: Float[Tensor, "b y x"], camera: Camera) -> Float[Tensor, "b 1 1"]:
    """The harmonic mean, which the sky cannot sway."""
    return 1 / sphere_mean(1 / range_, torch.ones_like(range_), camera.resized(range_.shape[-1]))[:, None, None]


def _pose_distance(T_a: Float[Tensor, "b n 4 4"], T_b: Float[Tensor, "b n 4 4"]) -> Float[Tensor, " b"]:
    """The chordal distance, rounded off at zero, where it has no gradient."""
    return ((T_a - T_b).square().sum((-2, -1)) + 1e-8).sqrt().mean(1)
