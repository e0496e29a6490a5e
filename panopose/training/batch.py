"""Windows of frames and their labels, as tensors on the training device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from panopose.geometry.camera import Camera, Equirectangular
from panopose.geometry.pose import invert
from panopose.training.windows import Windows


@dataclass(frozen=True)
class Batch:
    images: Float[Tensor, "b n 3 h w"]
    """RGB in [0, 1]."""
    masks: Bool[Tensor, "b n h w"]
    camera: Camera
    generators: list[np.random.Generator]
    """One for each window. Augmentation draws only from these, so it does not depend on the number of workers."""
    labels: np.ndarray | None = None
    features: Float[Tensor, "b n c rows columns"] | None = None

    @classmethod
    def from_windows(cls, windows: Windows, device: torch.device) -> Batch:
        masks, (height, width) = windows.masks, windows.masks.shape[-2:]
        is_uniform = masks.size and not any(masks.strides)  # as the stream gives them for footage without masks
        return cls(
            image_tensor(windows.images, device),
            torch.full(masks.shape, masks.item(0), device=device) if is_uniform else on_device(masks, device),
            windows.camera or Equirectangular(width, height),
            [np.random.default_rng(seed) for seed in windows.seeds.astype(np.uint64)],
            windows.labels,
            None if windows.features is None else on_device(windows.features, device).float(),
        )

    def __getitem__(self, rows: slice) -> Batch:
        labels = None if self.labels is None else self.labels[rows]
        features = None if self.features is None else self.features[rows]
        return Batch(self.images[rows], self.masks[rows], self.camera, self.generators[rows], labels, features)

    def frames(self, columns: slice) -> Batch:
        labels = None if self.labels is None else self.labels[:, columns]
        features = None if self.features is None else self.features[:, columns]
        return Batch(self.images[:, columns], self.masks[:, columns], self.camera, self.generators, labels, features)

    def drawn(self, draw: Callable[[np.random.Generator], np.ndarray]) -> Tensor:
        """One draw for each window, on the images' device."""
        return on_device(np.stack(list(map(draw, self.generators))), self.images.device, torch.float32)


def on_device(array: np.ndarray, device: torch.device | str, dtype: torch.dtype | None = None) -> Tensor:
    """A copy that the host does not wait for. From pageable memory, CUDA would first finish all that is queued."""
    is_cuda = torch.device(device).type == "cuda"
    dtype = dtype or torch.from_numpy(np.empty(0, array.dtype)).dtype
    staged = torch.empty(array.shape, dtype=dtype, pin_memory=is_cuda)
    staged.numpy()[...] = array
    return staged.to(device, non_blocking=is_cuda)


def picked(windows: Tensor, *frames: int) -> Tensor:
    """Those frames of each window. Indexing with a list would wait for the device to receive it."""
    return torch.stack([windows[:, frame] for frame in frames], dim=1)


def image_tensor(images: np.ndarray, device: torch.device) -> Tensor:
    """uint8 (..., h, w, 3) as floats in [0, 1], (..., 3, h, w). The bytes cross to the device, not the floats."""
    return on_device(images, device).movedim(-1, -3).contiguous() / 255


@dataclass(frozen=True)
class Fitted:
    """The tracker's and stereo's labels for a batch."""

    known: Bool[Tensor, " b"]
    """Whether all of a window's frames have poses, in one world and unit. The others' poses are arbitrary."""
    in_heights: Bool[Tensor, "b n"]
    """Whether a frame's unit is the camera's height."""
    T_window_camera: Float[Tensor, "b n 4 4"]
    ranges: Float[Tensor, "b n y x"]
    """1 where there is none."""
    confidence: Float[Tensor, "b n y x"]
    """From 0 to 1."""

    @classmethod
    def from_labels(cls, labels: np.ndarray, device: torch.device) -> Fitted:
        """From `panopose.training.labels.LABEL` records (b, n)."""
        known = (labels["part"] == labels["part"][:, :1]).all(axis=1) & (labels["part"][:, 0] > 0)
        T = np.where(known[:, None, None, None], labels["T_world_camera"], np.eye(4))
        poses = (invert(T[:, :1]) @ T).astype(np.float32)  # far from the world's origin, float32 would not do
        arrays = (known, labels["in_heights"], poses, labels["range"], labels["confidence"])
        *others, ranges, confidence = (on_device(array.copy(), device) for array in arrays)
        is_known = (confidence > 0) & (ranges > 0) & ranges.isfinite()
        return cls(*others, ranges.float().where(is_known, 1), confidence * is_known / 255)  # type: ignore[call-arg]
