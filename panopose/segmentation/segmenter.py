"""Find people and the sky in one image: DINOv2's patches, a small head, and edges taken from the image."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from safetensors.torch import load
from torch import Tensor, nn

from panopose.geometry.camera import Camera
from panopose.geometry.image import wrap
from panopose.geometry.reframing import as_if_level
from panopose.networks.dinov2 import CHANNELS, PATCH, Dinov2

WEIGHTS = Path(__file__).with_name("head.safetensors")
SCENE, PEOPLE, SKY = CLASSES = range(3)
BLOCKS = (9, 12)
PATCHES = 800
"""About how many the backbone sees. This sets the time that a frame takes."""
CELLS = 4
"""The head labels so many cells along each side of a patch."""
REACHES = (1, 2, 4, 1)
"""How many patches away each of the head's layers looks."""
LEAST_PEOPLE, LEAST_SKY = 0.45, 0.45
"""The probabilities from which a pixel is masked. A missed sleeve does more harm than a lost piece of floor."""
SURE_PEOPLE, SURE_SKY = 0.6, 0.7
"""What a region must reach somewhere to count at all."""
MARGIN = 2
"""Around people, in the backbone's pixels: 1.3° in a panorama."""


@dataclass(frozen=True)
class Segments:
    people: np.ndarray
    """True on people, the operator, and the tripod or vehicle that carries the camera."""
    sky: np.ndarray
    """True on the sky."""


class Head(nn.Module):
    """Scores for the `CLASSES`, from each patch, its neighbours, and the whole view, which tells a ceiling from sky."""

    def __init__(self, channels: int = CHANNELS * len(BLOCKS), width: int = 48) -> None:
        super().__init__()
        self.patch = nn.Conv2d(channels, width, 1)
        self.whole = nn.Conv2d(width, width, 1)
        self.neighbours = nn.ModuleList(nn.Conv2d(width, width, 3, dilation=reach) for reach in REACHES)
        self.cells = nn.Conv2d(width, len(CLASSES) * CELLS**2, 1)

    def forward(self, features: Float[Tensor, "b c rows columns"], wraps: bool) -> Float[Tensor, "b 3 y x"]:
        hidden = self.patch(features)
        hidden = hidden + self.whole(F.gelu(hidden).mean((2, 3), keepdim=True))
        for layer, reach in zip(self.neighbours, REACHES, strict=True):
            around = wrap(F.gelu(hidden), reach) if wraps else F.pad(F.gelu(hidden), (reach, reach))
            hidden = hidden + layer(F.pad(around, (0, 0, reach, reach)))
        return F.pixel_shuffle(self.cells(hidden), CELLS)


class Segmenter:
    """Raises `MissingWeights` if DINOv2 is neither cached nor can be downloaded. Threads may share one."""

    def __init__(self, device: str = "cpu") -> None:
        self.digest = hashlib.sha256(WEIGHTS.read_bytes()).hexdigest()[:16]
        with torch.random.fork_rng(devices=[]):  # a seeded caller draws the same numbers with masks as without
            self.backbone, self.head = Dinov2(BLOCKS), load_head()
        self.to(device)

    def to(self, device: str) -> None:
        self.device, self.backbone, self.head = device, self.backbone.to(device), self.head.to(device)

    def __call__(self, image: np.ndarray, camera: Camera, down: np.ndarray | None = None) -> Segments:
        """`image` is RGB uint8 of any size, as are the masks. `down` is gravity's direction in the camera's frame."""
        view = backbone_view(camera)
        small = cv2.resize(image, (view.width, view.height), interpolation=cv2.INTER_AREA)
        if view.wraps:
            shares = as_if_level(lambda level: self._shares(level, wraps=True), small, down)
        else:
            quarters = 0 if down is None else -round(math.atan2(down[0], down[1]) / (math.pi / 2))
            shares = np.rot90(self._shares(np.rot90(small, quarters).copy(), wraps=False), -quarters).copy()
        return segments(shares, small, image.shape[1::-1], view.wraps)

    def _shares(self, image: np.ndarray, wraps: bool) -> np.ndarray:
        return _shares(self.head, self.backbone(as_batch(image).to(self.device), wraps), wraps)


def load_head() -> Head:
    with torch.random.fork_rng(devices=[]):
        head = Head()
    head.load_state_dict(load(WEIGHTS.read_bytes()))
    return head


def segments_of_features(head: Head, features: np.ndarray, image: np.ndarray, wraps: bool = True) -> Segments:
    """For an image whose features after `BLOCKS` are at hand, (c, rows, columns)."""
    small = cv2.resize(image, (PATCH * features.shape[2], PATCH * features.shape[1]), interpolation=cv2.INTER_AREA)
    shares = _shares(head, torch.tensor(features[None]).float(), wraps)
    return segments(shares, small, image.shape[1::-1], wraps)


@torch.no_grad()
def _shares(head: Head, features: Float[Tensor, "1 c rows columns"], wraps: bool) -> np.ndarray:
    """The probabilities of people and of sky in each cell, (y, x, 2)."""
    return head(features, wraps)[0].softmax(dim=0)[PEOPLE:].permute(1, 2, 0).contiguous().cpu().numpy()


def backbone_view(camera: Camera) -> Camera:
    """The same view in about `PATCHES` whole patches."""
    aspect = 2 if camera.wraps else camera.width / camera.height
    rows = max(round(math.sqrt(PATCHES / aspect)), 1)
    return camera.resized(PATCH * max(round(PATCHES / rows), 1), PATCH * rows)


def as_batch(image: np.ndarray) -> Float[Tensor, "1 3 h w"]:
    return torch.tensor(image).permute(2, 0, 1)[None] / 255


def segments(shares: np.ndarray, image: np.ndarray, size: tuple[int, ...], wraps: bool) -> Segments:
    """Masks of `size` from the cells' `shares`, with the edges of the `image` that the backbone saw."""
    shares = np.dstack([_if_sure(shares[..., 0], SURE_PEOPLE, wraps), _if_sure(shares[..., 1], SURE_SKY, wraps)])
    if wraps:
        shares = np.pad(shares, ((0, 0), (CELLS, CELLS), (0, 0)), "wrap")
        image = np.pad(image, ((0, 0), (PATCH, PATCH), (0, 0)), "wrap")
    people, sky = cv2.split((_guided(shares, image).clip(0, 1) * 255).astype(np.uint8))
    sky = _over_burnt_out(sky, image)
    people = cv2.dilate(people, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * MARGIN + 1,) * 2))
    inner = slice(PATCH, -PATCH) if wraps else slice(None)
    is_people = cv2.resize(people[:, inner], size) > 255 * LEAST_PEOPLE
    return Segments(is_people, (cv2.resize(sky[:, inner], size) > 255 * LEAST_SKY) & ~is_people)


def _if_sure(shares: np.ndarray, sure: float, wraps: bool) -> np.ndarray:
    """Without the regions that are doubtful throughout."""
    width = shares.shape[1]
    tiled = np.tile(shares, 3) if wraps else shares
    regions = cv2.connectedComponents((tiled > 0.2).astype(np.uint8))[1]
    is_kept = np.isin(regions, [0, *np.unique(regions[tiled > sure])])
    return shares * (is_kept[:, width:-width] if wraps else is_kept)


def _over_burnt_out(sky: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Pure white has no features to judge by, so a white region that is sky in good part is sky throughout."""
    is_white = cv2.inRange(image, np.full(3, 250), np.full(3, 255))
    is_white[len(image) // 2 :] = 0  # against the sun, a road burns out too, and meets the sky
    regions = cv2.connectedComponents(is_white, connectivity=4)[1].astype(np.intp)
    totals, areas = np.bincount(regions.ravel(), sky.ravel()), np.bincount(regions.ravel())
    return np.where((totals > 255 * 0.25 * areas)[regions] & (regions > 0), np.uint8(255), sky)


def _guided(shares: np.ndarray, image: np.ndarray, window: int = 5, ridge: float = 1e-3) -> np.ndarray:
    """The fast guided filter (He and Sun, 2015): within each window of cells, shares are affine in the colour."""

    def mean(values: np.ndarray) -> np.ndarray:
        return cv2.blur(values.reshape(*values.shape[:2], -1), (window, window)).reshape(values.shape)

    colours = np.dstack([image / np.float32(255), np.ones(image.shape[:2], np.float32)])
    coarse = cv2.resize(colours, shares.shape[1::-1], interpolation=cv2.INTER_AREA)[..., None]
    moments = mean(coarse * coarse.mT) + np.diag(np.array([ridge, ridge, ridge, 0], np.float32))
    maps = mean(np.linalg.solve(moments, mean(coarse * shares[..., None, :])))
    maps = cv2.resize(maps.reshape(*maps.shape[:2], -1), image.shape[1::-1]).reshape(*colours.shape, -1)
    return np.einsum("yxc,yxck->yxk", colours, maps)
