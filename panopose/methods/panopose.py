"""PanoPose (Tu et al., CVPR 2024): a depth-net and a pose-net that share one scale.

On panoramas it trains in three stages:

- `rotation` pairs a panorama with a copy under a known rotation.
- `photometric` rebuilds the middle frame of three from the other two. The solver's pose and corrected range teach the
  transformer and the depth-net.
- `fitted` learns from the tracker's poses and stereo's range, on pairs from neighbours to `wide_deg` apart. It is
  ours, after the second stage of Muller and Smith (WACV 2023).

On a drive, `fitted` comes first and alone teaches range. The supplement names no loss, so all of them are our choice.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from jaxtyping import Float
from torch import Tensor, nn

from panopose.geometry.alignment import Alignment
from panopose.geometry.camera import Camera, Equirectangular
from panopose.geometry.image import resize
from panopose.geometry.pose import invert, pose_from
from panopose.losses import (
    matching_loss,
    mean_reprojection_loss,
    range_disagreement,
    range_losses,
    reprojection_loss,
    robust_mean,
    smoothness_loss,
    sphere_mean,
    typical_range,
)
from panopose.methods.method import Method, Prediction, Stage
from panopose.methods.panopose_settings import FOR_DRIVES, PRESETS, RELEASED_PRESETS, PanoPoseSettings
from panopose.networks.depth import along_rays, elevations
from panopose.networks.depth_nets import DEPTH_NETS, CroCoDepthHead, DepthNetSize, Dinov2DepthHead
from panopose.networks.dinov2 import COLUMNS, Backbone
from panopose.networks.matching import matched_pose
from panopose.networks.pose import PoseNet, SolverHead
from panopose.networks.pretrained import load_hub_weights
from panopose.training.augment import crowd, drop_channels, jitter_colours, reorient, repaint, rotation_pairs, zoom
from panopose.training.batch import Batch, Fitted, picked
from panopose.training.labels import DRIVE_VIEW, LABEL_WIDTH, stereo_labels
from panopose.training.windows import WindowSpec

UNIT_SHARE, POSE_SHARE, MATCHING_SHARE = 0.5, 0.1, 0.1
"""Of the weight of fitted labels, what goes to their unit, to the regressed pose, and to the matcher."""
SCALE_ANCHOR = 1e-3
"""Nothing else fixes the unit of range, so this weight holds a typical range near 1."""
NEAR = 0.15
"""The step, over the typical range, at which a pair's photometric loss counts half. Wider ones hide too much."""
GROUND_FROM, OFF_GROUND = 0.3, 0.2
"""The sine of the angle below the horizon from which a ray counts more for a step's length, and what all rays count."""
RATE_FACTORS = {"depth_net.encoder": 0.1, "solver": 0.3, "log_height": 20}
BESIDE_A_MATCHER = {"pose_net.croco": 0.1, "pose_net.fusion": 0.1}
"""Appearance enters the tokens slowly, so that the head finds their flow first."""
WITHOUT_A_SOLVER = {"depth_net.encoder": 0.05, "depth_net": 0.25}
"""Range learns slowly, or it would make up for a pose that is still wrong."""
FRAMES_PER_STEP, MIN_FRAMES, PLENTY_FRAMES = 1.5, 100, 3500
"""Features and labels take time for each frame, so the steps set how many frames of long footage are drawn from.

Past plenty, there is one for every two steps.
"""
ZOOMS = (1.0, -1.5)
"""The views of a drive's frame that are learned from. A negative one is mirrored."""
DRIVE_GAPS = (1, 2)


@dataclass(frozen=True)
class Encoded:
    """Windows of frames, and what the encoders make of each frame."""

    images: Float[Tensor, "b n 3 h w"]
    features: Float[Tensor, "b n c rows columns"] | None
    layers: list[Float[Tensor, "b n tokens width"]]
    """The pose-net's tokens after each block."""


@dataclass(frozen=True)
class Motion:
    """From the first frame of each window to the others. Translations are in units of its typical range."""

    T_source_target: Float[Tensor, "b n-1 4 4"]
    regressed: Float[Tensor, "b n-1 4 4"]
    alignment: Alignment | None


class PanoPose(Method):
    settings_type = PanoPoseSettings
    camera_model = Equirectangular.model
    presets, released_presets = PRESETS, RELEASED_PRESETS
    for_drives = FOR_DRIVES
    adaptive_presets: ClassVar[tuple[str, ...]] = ("quick", "standard")
    heavy = fused = r"depth_net\.encoder|pose_net\.croco\.(enc|dec)_blocks\.\d+"
    reoriented = staticmethod(reorient)
    repainted = staticmethod(repaint)

    def __init__(self, settings: PanoPoseSettings) -> None:
        super().__init__(settings)
        self.settings, self.camera = settings, Equirectangular(settings.width, settings.width // 2)
        if not (wraps := settings.camera == Equirectangular.model):
            self.camera, self.camera_height = DRIVE_VIEW.resized(settings.width), settings.camera_height
            self.zooms = ZOOMS
        size = DepthNetSize(settings.depth_channels, settings.frozen_layers, settings.encoder.width, wraps)
        self.depth_net = DEPTH_NETS[settings.depth_net].build(size)
        on_dinov2 = settings.pose_backbone == "dinov2"
        self.pose_net = PoseNet(None if on_dinov2 else settings.encoder, settings.decoder, settings.fusion)
        self.backbone = Backbone(wraps) if on_dinov2 or settings.depth_net == "dinov2" else None
        has_own_unit = wraps and not on_dinov2
        self.log_height = nn.Parameter(torch.tensor(-0.7 if has_own_unit else 0.0), requires_grad=has_own_unit)
        """The camera's height in the networks' unit. Fitted labels are in camera heights, which any frame shows."""
        self.rate_factors = RATE_FACTORS | (BESIDE_A_MATCHER if on_dinov2 else {})
        self.solver = None
        if settings.head == "solver":
            self.solver = SolverHead(settings.decoder.width, settings.solver_channels, settings.solver_steps, wraps)
        elif on_dinov2:
            self.rate_factors |= WITHOUT_A_SOLVER

    def load_pretrained(self) -> None:
        self.load_files()
        if self.settings.croco:
            self.pose_net.croco.load_checkpoint(self.settings.croco)
        if self.settings.pretrained and (weights := DEPTH_NETS[self.settings.depth_net].weights):
            load_hub_weights(self.depth_net.get_submodule("encoder"), weights)

    def stages(self) -> list[Stage]:
        settings = self.settings
        singles = WindowSpec(1, settings.width, singles=True)
        steps = settings.photometric_steps + settings.fitted_steps
        most = min(max(round(FRAMES_PER_STEP * steps), MIN_FRAMES), max(steps // 2, PLENTY_FRAMES))
        triplets = WindowSpec(3, settings.width, settings.parallax_deg)
        if self.backbone:
            triplets = replace(triplets, features=True, most_frames=most)
        spread = settings.parallax_deg[0], max(settings.wide_deg, settings.parallax_deg[1])
        pairs = replace(triplets, length=2, parallax_deg=spread, log_uniform=True, labels=True, most_frames=most)
        if not self.camera.wraps:  # labels come first, since only they can teach range where cars drive along
            seen = replace(triplets, camera=self.camera, gaps=(1, 1), zooms=ZOOMS, most_frames=most)
            pairs = replace(seen, length=2, gaps=DRIVE_GAPS, labels=True, strangers=2)
            return [
                Stage("fitted", settings.fitted_steps, pairs, self._fitted_drive_losses, stereo_labels),
                Stage("photometric", settings.photometric_steps, seen, self._photometric_drive_losses),
            ]
        return [
            Stage("rotation", settings.rotation_steps, singles, self._rotation_losses),
            Stage("photometric", settings.photometric_steps, triplets, self._photometric_losses),
            Stage("fitted", settings.fitted_steps, pairs, self._fitted_losses, stereo_labels),
        ]

    def predict(self, images: Tensor, masks: Tensor, camera: Camera) -> Prediction:
        encoded = self._encoded(images, camera)
        is_matched = self.solver is not None and self.pose_net.matcher is not None
        ranges = self._ranges(encoded, 1 + is_matched, camera)[0]
        unit = typical_range(ranges[:, 0], camera)
        motion = self._motion(encoded, masks, ranges / unit[:, None], camera, is_matched)
        T, alone = motion.T_source_target[:, 0], _resized(ranges[:, 0], camera)
        corrected = alone
        if (found := motion.alignment) and is_matched:
            unit = unit / _drift(found, camera).exp()[:, None, None]
        elif found:
            corrected = alone * _resized(found.correction[:, 0], camera).exp()
        metres = self.camera_height or 1
        T = pose_from(T[:, :3, :3], T[:, :3, 3] * unit[:, 0] * metres)
        return Prediction(T, corrected * metres, alone * metres)

    def predict_range(self, images: Tensor, camera: Camera) -> Tensor:
        encoded = self._encoded(images[:, None], camera, for_pose=False)
        return _resized(self._ranges(encoded, 1, camera)[0][:, 0], camera) * (self.camera_height or 1)

    def _encoded(
        self, images: Tensor, camera: Camera, features: Tensor | None = None, for_pose: bool = True
    ) -> Encoded:
        """`features` are those that were kept of the frames."""
        reads_features = isinstance(self.depth_net, Dinov2DepthHead) or (for_pose and self.pose_net.matcher)
        if features is None and self.backbone and reads_features:
            features = self.backbone(images.flatten(0, 1)).unflatten(0, images.shape[:2]).float()
        if self.pose_net.matcher:
            return Encoded(images, features, [] if features is None else [features.flatten(3).mT])
        reads_tokens = for_pose or isinstance(self.depth_net, CroCoDepthHead)
        return Encoded(images, features, self.pose_net.encode(images, camera) if reads_tokens else [])

    def _ranges(self, encoded: Encoded, count: int, camera: Camera) -> list[Float[Tensor, "b count y x"]]:
        """Of each window's first frames, finest first."""

        def first(windows: Tensor | None) -> Tensor:
            assert windows is not None
            return windows[:, :count].flatten(0, 1)

        if isinstance(self.depth_net, CroCoDepthHead):
            ranges = self.depth_net(list(map(first, encoded.layers)), camera)
        elif isinstance(self.depth_net, Dinov2DepthHead):
            ranges = self.depth_net(first(encoded.features), first(encoded.images), camera)
        else:
            small = self._aligned(camera)
            ranges = self.depth_net(resize(first(encoded.images), small.width, small.wraps), small)
        return [along_rays(range_, camera).unflatten(0, (-1, count)) for range_ in ranges]

    def _motion(
        self,
        encoded: Encoded,
        masks: Tensor,
        ranges: Float[Tensor, "b k y x"],
        camera: Camera,
        is_matched: bool = False,
    ) -> Motion:
        """If a pair `is_matched`, which takes the range of both frames, the solver starts from its matches' pose."""
        regressed = self.pose_net(encoded.layers[-1], ranges[:, 0].detach(), camera)
        if self.solver is None:
            return Motion(regressed.T_source_target, regressed.T_source_target, None)
        guess = regressed.T_source_target
        if is_matched:
            assert regressed.similarity is not None
            pairs = zip(regressed.similarity, ranges, masks, strict=True)
            guess = torch.stack([matched_pose(*pair, camera.resized(COLUMNS)) for pair in pairs])[:, None]
        small = camera if is_matched else self._aligned(camera)
        images, masks = _reduced(encoded.images, masks, small)
        alignment = self.solver(images, masks, ranges[:, 0], guess, regressed.tokens, small, is_matched)
        T = regressed.T_source_target
        return Motion(alignment.T_source_target.view_as(T), T, alignment)

    def _aligned(self, camera: Camera) -> Camera:
        return camera.resized(min(camera.width, self.settings.aligned_width or camera.width))

    def _augmented(self, batch: Batch, *frames: int, for_pose: bool = True) -> Encoded:
        """Those frames of each window. Kept features are of the frames' own colours."""
        features = drop_channels(batch) if self.training else batch.features
        images = picked(jitter_colours(self.repainted(batch)), *frames)
        return self._encoded(images, batch.camera, None if features is None else picked(features, *frames), for_pose)

    def _rotation_losses(self, batch: Batch) -> dict[str, Tensor]:
        """A pure rotation looks the same at any range, so the depth-net takes no part."""
        pairs, R_source_target = rotation_pairs(self.reoriented(batch))
        images, camera = jitter_colours(pairs), batch.camera
        motion = self._motion(self._encoded(images, camera), pairs.masks, torch.ones_like(images[:, :1, 0]), camera)
        known = pose_from(R_source_target, torch.zeros_like(R_source_target[..., 0]))[:, None]
        losses = {"regressed": _pose_distance(motion.regressed, known)}
        return losses | ({"solved": _pose_distance(motion.T_source_target, known)} if motion.alignment else {})

    def _photometric_losses(self, batch: Batch) -> dict[str, Tensor]:
        batch, camera = self.reoriented(batch), batch.camera
        images, masks = picked(batch.images, 1, 0, 2), picked(batch.masks, 1, 0, 2)
        encoded = self._augmented(batch, 1, 0, 2)
        # The target and one neighbour get a range: that ties their scales at two thirds of the cost of all three.
        ranges = self._ranges(encoded, 2 if self.settings.consistency else 1, camera)
        unit = typical_range(ranges[0][:, 0], camera)
        ranges = [r / unit[:, None] for r in ranges]
        motion = self._motion(encoded, masks, ranges[0][:, :1], camera)
        losses = self._image_losses(images, masks, self._rebuilding(ranges)[:3], motion.T_source_target, camera)
        if self.settings.consistency:
            losses["consistency"] = self._consistency_loss(ranges[0], masks[:, 0], motion, camera)
        losses["scale"] = SCALE_ANCHOR * unit.log().square().flatten()
        return losses | self._teaching_losses(ranges[0][:, 0], motion, camera)

    def _photometric_drive_losses(self, batch: Batch) -> dict[str, Tensor]:
        """They reach the pose-net alone. To match two frames, a car that drives along would have to be far away."""
        batch, camera = zoom(self.reoriented(batch), ZOOMS, among=1)[0], batch.camera
        images, masks = picked(batch.images, 1, 0, 2), picked(batch.masks, 1, 0, 2)
        encoded = self._augmented(batch, 1, 0, 2)
        with torch.no_grad():
            ranges = self._ranges(encoded, 1, camera)
            unit = typical_range(ranges[0][:, 0], camera)
        ranges = [r / unit[:, None] for r in ranges]
        motion = self._motion(encoded, masks, ranges[0], camera)
        losses = self._image_losses(images, masks, self._rebuilding(ranges)[:3], motion.T_source_target, camera)
        losses |= self._teaching_losses(ranges[0][:, 0], motion, camera)
        return {name: loss for name, loss in losses.items() if name in ("photometric", "taught_pose")}

    def _rebuilding(self, ranges: list[Tensor]) -> list[Tensor]:
        """The scales of the target's range at which frames are compared."""
        most = self._aligned(self.camera).width // 2
        fitting = [range_ for range_ in ranges if range_.shape[-1] <= most] or [
            resize(ranges[-1], most, self.camera.wraps)
        ]
        return [range_[:, 0] for range_ in fitting]

    def _fitted_losses(self, batch: Batch) -> dict[str, Tensor]:
        """The tracker has solved each pair already, so a step costs a fraction of one with the solver."""
        batch, camera = self.reoriented(batch), batch.camera
        assert batch.labels is not None
        fitted, encoded = Fitted.from_labels(batch.labels, batch.images.device), self._augmented(batch, 0, 1)
        ranges = self._ranges(encoded, 2, camera)
        losses, offsets = range_losses(ranges, fitted.ranges, fitted.confidence, camera.resized(LABEL_WIDTH))
        has_range = fitted.confidence.flatten(2).any(-1)
        is_posed = fitted.known & has_range.all(1)
        # Labels in camera heights give the unit. Others only say that both frames have the same.
        apart = (offsets[:, 0] - offsets[:, 1]).abs() * (is_posed & ~fitted.in_heights[:, 0])
        off_unit = ((offsets - self.log_height).abs() * (has_range & fitted.in_heights)).mean(1)
        unit = typical_range(ranges[0][:, 0], camera)
        T = invert(fitted.T_window_camera[:, 1:]) @ fitted.T_window_camera[:, :1]
        T_scaled = pose_from(T[..., :3, :3], T[..., :3, 3] * (offsets[:, :1, None].exp() / unit).detach())
        ranges = [r / unit[:, None] for r in ranges]
        posed = self._pose_losses(encoded.layers[-1], ranges[0][:, 0].detach(), fitted, T, T_scaled)
        losses["unit"] = UNIT_SHARE * (apart + off_unit)
        losses |= {name: loss * is_posed for name, loss in posed.items()}
        weight = is_posed / (1 + (T_scaled[:, 0, :3, 3].norm(dim=-1) / NEAR).square())
        rebuilt = self._image_losses(batch.images, batch.masks, self._rebuilding(ranges)[:1], T_scaled, camera)
        return (
            {f"fitted_{name}": self.settings.fitting * loss for name, loss in losses.items()}
            | {name: weight * loss for name, loss in rebuilt.items()}
            | {"scale": SCALE_ANCHOR * unit.log().square().flatten() * ~fitted.in_heights[:, 0]}
        )

    def _fitted_drive_losses(self, batch: Batch) -> dict[str, Tensor]:
        """The pose-net learns from the pair as it is, and the depth-net from its frames with the strangers in them."""
        camera, among = batch.camera, len(ZOOMS)
        pair, M_new_old = zoom(self.reoriented(batch.frames(slice(2))), ZOOMS, among)
        assert pair.labels is not None
        fitted = Fitted.from_labels(pair.labels, batch.images.device)
        crowded, wanted = crowd(pair, zoom(batch.frames(slice(2, None)), ZOOMS, among)[0])
        ranges = self._ranges(self._augmented(crowded, 0, 1, for_pose=False), 2, camera)
        losses, offsets = range_losses(ranges, wanted.ranges, wanted.confidence, camera.resized(LABEL_WIDTH))
        has_range = fitted.confidence.flatten(2).any(-1)
        losses["unit"] = UNIT_SHARE * (offsets.abs() * (has_range & fitted.in_heights)).mean(1)

        encoded, M = self._augmented(pair, 0, 1), M_new_old[:, None]
        T = M @ invert(fitted.T_window_camera[:, 1:]) @ fitted.T_window_camera[:, :1] @ torch.linalg.inv_ex(M).inverse
        with torch.no_grad():  # a matcher that starts the solver reads no range
            range_ = (ranges if self.solver and self.pose_net.matcher else self._ranges(encoded, 1, camera))[0][:, 0]
            unit = typical_range(range_, camera)
            T_scaled = pose_from(T[..., :3, :3], T[..., :3, 3] * offsets[:, :1, None].exp() / unit)
        posed = self._pose_losses(encoded.layers[-1], range_.detach() / unit, fitted, T, T_scaled)
        losses |= {name: loss * (fitted.known & has_range.all(1)) for name, loss in posed.items()}
        return {f"fitted_{name}": self.settings.fitting * loss for name, loss in losses.items()}

    def _pose_losses(
        self, tokens: Tensor, range_: Tensor, fitted: Fitted, T: Tensor, T_scaled: Tensor
    ) -> dict[str, Tensor]:
        """Of what gives the pose, or the solver its start. `T` is in the labels' unit, `T_scaled` in the pose-net's."""
        losses = {}
        if self.solver and self.pose_net.matcher:
            similarity = self.pose_net.matcher(tokens)
        else:
            regressed = self.pose_net(tokens, range_, self.camera)
            losses["pose"], similarity = (
                POSE_SHARE * _pose_distance(regressed.T_source_target, T_scaled),
                regressed.similarity,
            )
        if similarity is not None:
            missed = matching_loss(similarity, fitted.ranges, fitted.confidence, T[:, 0], self.camera.resized(COLUMNS))
            losses["matching"] = MATCHING_SHARE * missed
        return losses

    def _image_losses(
        self, images: Tensor, masks: Tensor, ranges: list[Tensor], T_source_target: Tensor, camera: Camera
    ) -> dict[str, Tensor]:
        """Each scale of range rebuilds the images at its own size."""
        photometric, smoothness = [], []
        rebuilding_loss = reprojection_loss if self.solver else mean_reprojection_loss
        for range_ in ranges:
            small = camera.resized(range_.shape[-1])
            images, masks = _reduced(images, masks, small)
            photometric.append(rebuilding_loss(images, masks, range_, T_source_target, small))
            smoothness.append(self.settings.smoothness * smoothness_loss(range_, images[:, 0], small))
        return {"photometric": torch.stack(photometric).mean(0), "smoothness": torch.stack(smoothness).mean(0)}

    def _consistency_loss(
        self, ranges: Float[Tensor, "b 2 y x"], mask: Tensor, motion: Motion, camera: Camera
    ) -> Tensor:
        small = camera.resized(ranges.shape[-1])
        disagreement = range_disagreement(ranges[:, 0], ranges[:, 1], motion.T_source_target[:, 0].detach(), small)
        return self.settings.consistency * sphere_mean(disagreement.abs(), _resized(mask.float(), small), small)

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


def _drift(found: Alignment, camera: Camera) -> Float[Tensor, " b"]:
    """What the corrections of log range have in common. Singly they are noisier than a network on DINOv2.

    The ground counts most, since a network whose unit is the camera's height knows that range best.
    """
    cells = camera.resized(found.correction.shape[-1])
    ground = (elevations(found.correction, camera)[0, 0] / GROUND_FROM - 1).clamp(0, 1)
    return robust_mean(found.correction[:, 0], found.certainty[:, 0].square() * (ground + OFF_GROUND), cells)


def _reduced(images: Tensor, masks: Tensor, camera: Camera) -> tuple[Tensor, Tensor]:
    if images.shape[-1] == camera.width:
        return images, masks
    frames = resize(images.flatten(0, 1), camera.width, camera.wraps).unflatten(0, images.shape[:2])
    return frames, resize(masks.float(), camera.width, camera.wraps) > 0.99


def _resized(maps: Float[Tensor, "b y x"], camera: Camera) -> Float[Tensor, "b h w"]:
    return resize(maps[:, None], camera.width, camera.wraps)[:, 0]


def _pose_distance(T_a: Float[Tensor, "b n 4 4"], T_b: Float[Tensor, "b n 4 4"]) -> Float[Tensor, " b"]:
    """The chordal distance, rounded off at zero, where it has no gradient."""
    return ((T_a - T_b).square().sum((-2, -1)) + 1e-8).sqrt().mean(1)
