"""Trained networks with their config: images in, a pose and range out."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open

from panopose.config import Config, build_method
from panopose.errors import PanoPoseError, check_version
from panopose.geometry.camera import Camera, Equirectangular, Pinhole
from panopose.geometry.pose import invert, nearest_rotation, pose_from
from panopose.geometry.reframing import reframed, reframed_mask
from panopose.inference.views import whole_range
from panopose.methods.method import Method
from panopose.networks.matching import Matcher
from panopose.segmentation.segmenter import Head, load_head, segments_of_features
from panopose.settings import check_camera_height
from panopose.tracking.guide import Look
from panopose.training.batch import image_tensor
from panopose.training.checkpoint import MODEL_FORMAT_VERSION, save_model

FILE_NAME = "model.safetensors"
PRE_TRAINED = "pre-trained.safetensors"
"""The networks before they learned from their own fits, for a method that does so."""
BASE = "base"
BASE_FILE = Path(__file__).with_name("base.safetensors")
"""The base model, which ships in the package."""
_LEAST_FOCAL = 0.02
"""In widths of the image. That is a view of 175°."""


def names_base(run: object) -> bool:
    """The word means the base model, unless the working folder has a model of that name. A `Path` is never a word."""
    return run == BASE and not (Path(BASE).is_file() or Path(BASE, FILE_NAME).is_file())


@dataclass(frozen=True)
class Estimate:
    T_first_second: np.ndarray
    """The second camera's pose in the first camera's frame, (4, 4)."""
    range_first: np.ndarray
    """Distance along each ray of the first image, at its size, in the unit of the pose's translation."""
    range_first_alone: np.ndarray | None = None
    """The same before the second image corrected it: what `Model.depth` gives, but for a drive's further views."""


class Model:
    def __init__(self, method: Method, config: Config) -> None:
        self.method = method
        self.config = config
        self.camera = method.camera

    @classmethod
    def load(cls, run: str | Path, device: str = "cpu") -> Model:
        path = BASE_FILE if names_base(run) else Path(run) / FILE_NAME if Path(run).is_dir() else Path(run)
        try:
            with safe_open(path, "pt") as file:
                header, weights = file.metadata() or {}, {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            version = int(header["panopose_format"])
        except (OSError, SafetensorError, KeyError) as error:
            raise PanoPoseError(f"{path}: no PanoPose model is there. Name the folder of a finished run") from error
        check_version(path, version, MODEL_FORMAT_VERSION)
        config = Config.model_validate_json(header["config"])
        method = build_method(config)
        method.load_state_dict(weights)
        return cls(method.to(device).eval(), config)

    def save(self, path: str | Path) -> None:
        save_model(self.method, self.config, Path(path))

    def digest(self) -> str:
        """Stands for the networks and their weights. Settings that are newer than its file do not change it."""
        summary = hashlib.sha256(self.config.model.model_dump_json(exclude_unset=True).encode())
        for weights in self.method.state_dict().values():
            summary.update(weights.cpu().numpy().tobytes())
        return summary.hexdigest()[:16]

    @torch.no_grad()
    def predict(
        self,
        first: np.ndarray,
        second: np.ndarray,
        first_mask: np.ndarray | None = None,
        second_mask: np.ndarray | None = None,
        camera: Camera | None = None,
    ) -> Estimate:
        """Relate two RGB images, uint8 (h, w, 3). A mask is False on what moves with the camera.

        Panoramas need no `camera`.
        """
        camera, other = self._camera_of(first, camera), self._camera_of(second, camera)
        if any(mask is not None and np.ndim(mask) != 2 for mask in (first_mask, second_mask)):
            raise PanoPoseError("A mask must have one channel. Pass an array (h, w) that is False on what to leave out")
        images = torch.stack([self._image(first, camera), self._image(second, other)], dim=1)
        masks = np.stack([reframed_mask(*pair, self.camera) for pair in [(first_mask, camera), (second_mask, other)]])
        prediction = self.method.predict(images, torch.tensor(masks[None], device=images.device), self.camera)
        ranges = (self._enlarged(range_, camera) for range_ in (prediction.range_target, prediction.range_target_alone))
        return Estimate(_inverted(prediction.T_source_target[0]), *ranges)

    @torch.no_grad()
    def pose(self, first: np.ndarray, second: np.ndarray, camera: Camera | None = None) -> np.ndarray:
        """`T_first_second` alone, which costs some methods much less than `predict`."""
        images = torch.stack([self._image(one, self._camera_of(one, camera)) for one in (first, second)], dim=1)
        return _inverted(self.method.predict_pose(images)[0])

    @torch.no_grad()
    def depth(self, image: np.ndarray, camera: Camera | None = None, camera_height: float | None = None) -> np.ndarray:
        """Distance along each ray of one image, at its size.

        A model that gives metres takes the camera to be as high above the road as its own was, or at `camera_height`.
        """
        camera, own, usual = self._camera_of(image, camera), self.camera, self.method.camera_height
        check_camera_height(camera_height)
        if camera_height and not usual:
            raise PanoPoseError("camera_height: this model's range is not in metres. Leave it out")
        if self.method.zooms and isinstance(camera, Pinhole) and isinstance(own, Pinhole):
            found = whole_range(partial(self._range, camera=own), image, camera, own, self.method.zooms)
        else:
            found = self._range(image, camera)
        return found * (camera_height / usual) if camera_height and usual else found

    @torch.no_grad()
    def look(self, image: np.ndarray) -> Look:
        """All that joining a site asks of an upright panorama, from one pass of DINOv2. Only for a `site_network`."""
        images, backbone, matcher = (
            self._image(image, self._camera_of(image, None)),
            self.method.backbone,
            self._matcher,
        )
        assert backbone and matcher
        features = backbone(images)[0].float()
        descriptors = matcher.describe(features.flatten(1).T).unflatten(0, features.shape[1:])
        found = segments_of_features(self._mask_head, features.cpu().numpy(), image)
        range_ = self.method.predict_range(images, self.camera)[0]
        return Look(range_.cpu().numpy(), descriptors.cpu().numpy(), ~(found.people | found.sky))

    @property
    def _matcher(self) -> Matcher | None:
        return next((one for one in self.method.modules() if isinstance(one, Matcher)), None)

    @cached_property
    def _mask_head(self) -> Head:
        return load_head()

    def _camera_of(self, image: np.ndarray, camera: Camera | None) -> Camera:
        if not isinstance(image, np.ndarray) or not image.size:
            raise PanoPoseError(f"An image is empty, or no array but {type(image).__name__}. Pass RGB, uint8 (h, w, 3)")
        is_rgb, found = image.dtype == np.uint8 and image.shape[2:] == (3,), f"An image is {image.dtype} {image.shape}"
        if self.camera.wraps:
            if not is_rgb or abs(image.shape[1] / image.shape[0] - 2) > 0.02:
                raise PanoPoseError(f"{found}. Pass an RGB panorama, uint8 (h, 2h, 3)")
            return Equirectangular(*image.shape[1::-1])
        if not is_rgb or not isinstance(camera, Pinhole) or image.shape[:2] != (camera.height, camera.width):
            raise PanoPoseError(f"{found}. Pass RGB, uint8 (h, w, 3), and as `camera` a Pinhole of its size")
        numbers = camera.fx, camera.fy, camera.cx, camera.cy, *camera.distortion
        if not (np.isfinite(numbers).all() and min(numbers[:2]) > _LEAST_FOCAL * camera.width):
            raise PanoPoseError(f"{camera} is no real lens. Give fx, fy, cx and cy in pixels of this image")
        return camera

    def _range(self, image: np.ndarray, camera: Camera) -> np.ndarray:
        return self._enlarged(self.method.predict_range(self._image(image, camera), self.camera), camera)

    def _image(self, image: np.ndarray, camera: Camera) -> torch.Tensor:
        return image_tensor(reframed(image, camera, self.camera)[None], next(self.method.parameters()).device)

    def _enlarged(self, ranges: torch.Tensor, camera: Camera) -> np.ndarray:
        return reframed(ranges[0].cpu().numpy(), self.camera, camera)


def site_network(model: Model | None, device: str = "cpu") -> Model:
    """What joins photos and clips: `model` if it matches DINOv2's patches, and else the base model."""
    return model if model and model._matcher else Model.load(BASE_FILE, device)


def _inverted(T: torch.Tensor) -> np.ndarray:
    """Rounding in float32 would pile up along a chain of thousands of poses, so the rotation is made exact."""
    R, t = np.split(T[:3].cpu().double().numpy(), [3], axis=1)
    return invert(pose_from(nearest_rotation(R) if np.isfinite(R).all() else R, t[:, 0]))
