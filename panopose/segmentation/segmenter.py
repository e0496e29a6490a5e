"""Find people and the sky in one image: DINOv2's patches, a small head, and edges taken from the image."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from jaxtyping import Float
from safetensors.torch import load
from scipy.spatial.transform import Rotation
from torch import Tensor, nn

from panopose.geometry.camera import Camera, pixel_rays
from panopose.geometry.reframing import interpolate
from panopose.networks.dinov2 import CHANNELS, PATCH, Dinov2

WEIGHTS = Path(__file__).with_name("head.safetensors")
SCENE, PEOPLE, SKY = range(3)
BLOCKS = (9, 12)
PATCHES = 800
"""About how many the backbone sees. This sets the time that a frame takes."""
LEVEL_ENOUGH = math.cos(math.radians(15))


@dataclass(frozen=True)
class Segments:
    people: np.ndarray
    """True on people, the operator, and the tripod or vehicle that carries the camera."""
    sky: np.ndarray
    """True on the sky."""


class Segmenter:
    """Raises `MissingWeights` if DINOv2 is neither cached nor can be downloaded."""

    def __init__(self, device: str = "cpu") -> None:
        self.device = device
        self.backbone = Dinov2(BLOCKS).to(device)
        weights = WEIGHTS.read_bytes()
        self.digest = hashlib.sha256(weights).hexdigest()[:16]
        self.head = nn.Conv2d(CHANNELS * len(BLOCKS), 3, 1).to(device)
        self.head.load_state_dict(load(weights))

    def to(self, device: str) -> None:
        self.device, self.backbone, self.head = device, self.backbone.to(device), self.head.to(device)

    def __call__(self, image: np.ndarray, camera: Camera, down: np.ndarray | None = None) -> Segments:
        """`image` is RGB uint8 of any size, as are the masks. `down` is gravity's direction in the camera's frame."""
        view = backbone_view(camera)
        small = cv2.resize(image, (view.width, view.height), interpolation=cv2.INTER_AREA)
        if camera.wraps and down is not None and down[1] < LEVEL_ENOUGH * np.linalg.norm(down):
            R_camera_level = Rotation.align_vectors([down], [[0, 1, 0]])[0].as_matrix()
            shares = turned(self._shares(turned(small, view, R_camera_level), view), view, R_camera_level.T)
        else:
            shares = self._shares(small, view)
        shares = cv2.resize(shares, image.shape[1::-1])
        people = shares[..., PEOPLE] > 0.35
        return Segments(people, (shares[..., SKY] > 0.6) & ~people)

    @torch.inference_mode()
    def _shares(self, image: np.ndarray, view: Camera) -> np.ndarray:
        shares = self.head(self.backbone(as_batch(image).to(self.device), view.wraps))
        return cv2.resize(shares[0].permute(1, 2, 0).contiguous().cpu().numpy(), (view.width, view.height))


def backbone_view(camera: Camera) -> Camera:
    """The same view in about `PATCHES` whole patches."""
    aspect = 2 if camera.wraps else camera.width / camera.height
    rows = max(round(math.sqrt(PATCHES / aspect)), 1)
    return camera.resized(PATCH * max(round(PATCHES / rows), 1), PATCH * rows)


def as_batch(image: np.ndarray) -> Float[Tensor, "1 3 h w"]:
    return torch.tensor(image).permute(2, 0, 1)[None] / 255


def turned(panorama: np.ndarray, camera: Camera, R_old_new: np.ndarray) -> np.ndarray:
    pixels = camera.project(pixel_rays(camera) @ R_old_new.T)[0]
    pixels[..., 1] = pixels[..., 1].clip(0.5, camera.height - 0.5)
    return interpolate(panorama, pixels, wraps=True)
