"""The method `ground`: its network, its stages, and the path of a drive from its pairs.

After Muller and Smith (WACV 2023). Theirs are the regression network, stage 1 (VGG-16's features at two scales, priors
on height, roll and pitch, gaps of 1 to 5), the HEM, stage 2 with a prior on the first camera's height alone, and SGD's
rate and batch. Ours are the solver network, the one view for all cameras, the scaling of the outputs, comparing only
the lower half of a frame, the augmentation, the loss of stage 2, and the momentum, schedule and numbers of steps.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera, Pinhole
from panopose.geometry.ground_relative import HEIGHT, cameras, joined
from panopose.geometry.pose import invert
from panopose.geometry.reframing import reframed, reframed_mask
from panopose.ground.hem import AHEAD, MASKS, Flow, HomographyFitter, Road, dis_flow
from panopose.ground.odometry import estimate_pairs, trajectory
from panopose.ground.road import Segmenter, composition, flow_picture, over_level_road
from panopose.methods.ground.labels import MAX_GAP, changed_labels, labels_of
from panopose.methods.ground.losses import ground_range, hem_losses, lane_losses, perceptual_losses
from panopose.methods.ground.settings import PRESETS, RELEASED_PRESETS, GroundSettings
from panopose.methods.method import (
    Method,
    Odometry,
    Prediction,
    Stage,
    Variant,
    drive_view,
)
from panopose.networks.ground.regression import GroundNet, Perception
from panopose.networks.ground.solver import SolverNet
from panopose.networks.pretrained import load_hub_weights
from panopose.tracking.result import FrameRecord
from panopose.training.augment import jitter_colours, shaken
from panopose.training.batch import Batch, image_tensor, on_device
from panopose.training.windows import WindowSpec

WIDE_PAIRS_EVERY = 4
"""Pairs that are wider than a trajectory needs start at every fourth frame only."""
_MARGIN_SHARE = 1 / 16
"""Training frames are delivered wider by this on each side, so that they can be turned."""
_SOLVER_RATE = 8
"""Its few weights, none of them pretrained, take a rate so many times the preset's."""


class Ground(Method):
    settings_type = GroundSettings
    camera_model, camera_height = Pinhole.model, HEIGHT
    heavy = r"network\.backbone"
    presets, released_presets = PRESETS, RELEASED_PRESETS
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
        self.camera: Pinhole = drive_view(settings.width, settings.height)
        self.network: GroundNet | SolverNet
        self.perception: Perception | None
        if settings.head == "solver":
            self.network, self.perception = SolverNet(self.camera), None
            self.rate_factors = {"network": _SOLVER_RATE}
        else:
            self.network = GroundNet(
                settings.backbone, settings.layers, size, settings.reach, settings.hidden, settings.both_ways
            )
            self.network.backbone.requires_grad_(not settings.frozen)
            self.perception = Perception()

    def load_pretrained(self) -> None:
        self.load_files()  # a bad file is named before stage 1
        if self.settings.pretrained and isinstance(self.network, GroundNet) and self.perception:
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
            Stage("perceptual", self.settings.perceptual_steps, pairs, self._stage_1_losses),
            Stage("hem", self.settings.hem_steps, labelled, self._stage_2_losses, self.label, label_needs_model=True),
        ]

    def predict(self, images: Tensor, masks: Tensor, camera: Camera) -> Prediction:
        """Its range is that of the road's plane. Lengths are metres for a camera at `HEIGHT`."""
        if camera != self.camera:  # a training window, with its margin
            x, y = (camera.width - self.camera.width) // 2, (camera.height - self.camera.height) // 2
            images, masks = (one[..., y : y + self.camera.height, x : x + self.camera.width] for one in (images, masks))
        T_i_ground, T_j_ground = cameras(self._estimates(images, masks)[-1])
        range_ = ground_range(T_i_ground, self.camera)
        return Prediction(T_j_ground @ invert(T_i_ground), range_, range_)

    def predict_range(self, images: Tensor, camera: Camera) -> Tensor:
        pairs = images[:, None].expand(-1, 2, -1, -1, -1)
        return self.predict(pairs, torch.ones_like(pairs[:, :, 0], dtype=torch.bool), camera).range_target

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
        views = [reframed(one.image, camera, fitter.ideal) for one in (first, second)]
        images = {title: composition(views[0], views[1], one, fitter.ideal) for title, one in poses.items()}
        flow, road = fitter.road_flow(fitter.prepare(first), after := fitter.prepare(second), pair.predicted)
        return images | {"Flow on the road after the network's warp": flow_picture(after.image, flow, road)}

    def label(self, frames: Iterable[tuple[FrameRecord, Picture]], camera: Camera) -> np.ndarray:
        """The HEM's fits, as a `LABEL` for each frame."""
        predictions = self._predictions((picture for _, picture in frames), camera, MAX_GAP)
        return labels_of(list(estimate_pairs(predictions, self._fitter(camera), MAX_GAP, from_parts=True)))

    @torch.no_grad()
    def _predictions(
        self, pictures: Iterable[Picture], camera: Camera, max_gap: int
    ) -> Iterator[tuple[Picture, dict[int, np.ndarray]]]:
        """Each frame, with the parameters of its pairs with earlier frames by their gap."""
        network, device, earlier = self.eval().network, next(self.parameters()).device, deque[Tensor](maxlen=max_gap)
        by_gap: dict[int, np.ndarray] = {}
        for index, picture in enumerate(pictures):
            image = image_tensor(reframed(picture.image, camera, self.camera)[None], device)
            mask = on_device(reframed_mask(picture.mask, camera, self.camera)[None], device)
            features = network.features(image, mask)
            gaps = [
                gap for gap in range(1, len(earlier) + 1) if gap <= MAX_GAP or (index - gap) % WIDE_PAIRS_EVERY == 0
            ]
            by_gap = self._pairs({gap: earlier[-gap] for gap in gaps}, features, by_gap) if gaps else {}
            yield picture, by_gap
            earlier.append(features)

    def _pairs(self, firsts: dict[int, Tensor], second: Tensor, before: dict[int, np.ndarray]) -> dict[int, np.ndarray]:
        """By their gap. The solver starts a wide pair from its parts: on a fast road, it is beyond its search."""

        def estimated(gaps: list[int], *start: Tensor) -> dict[int, np.ndarray]:
            first = torch.cat([firsts[gap] for gap in gaps])
            found = self.network(first, second.expand_as(first), *start)[-1]
            return dict(zip(gaps, found.cpu().double().numpy(), strict=True))

        _, *wide = firsts
        if not (wide and isinstance(self.network, SolverNet)):
            return estimated(list(firsts))
        step = estimated([1])
        return step | estimated(wide, second.new_tensor(np.stack([joined(before[gap - 1], step[1]) for gap in wide])))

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

    def _estimates(self, images: Float[Tensor, "b 2 3 h w"], masks: Tensor) -> Float[Tensor, "rounds b 9"]:
        """The last is the network's answer."""
        features = self.network.features(images.flatten(0, 1), masks.flatten(0, 1))
        return self.network(*features.unflatten(0, (-1, 2)).unbind(1))

    def _stage_1_losses(self, batch: Batch) -> dict[str, Tensor]:
        batch, _ = shaken(batch, self.camera)
        estimates = self._estimates(jitter_colours(batch), batch.masks)
        if self.perception is None:
            return lane_losses(batch, estimates)
        return perceptual_losses(batch, estimates[-1], self.perception, self.settings.perceptual_reduction)

    def _stage_2_losses(self, batch: Batch) -> dict[str, Tensor]:
        batch, changes = shaken(batch, self.camera)
        assert batch.labels is not None
        estimates = self._estimates(jitter_colours(batch), batch.masks)
        return hem_losses(estimates, *map(estimates.new_tensor, changed_labels(batch.labels, changes)))
