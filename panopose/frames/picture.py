"""A frame with its mask."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from panopose.geometry.camera import Camera


def both(mask: np.ndarray | None, other: np.ndarray | None) -> np.ndarray | None:
    return other if mask is None else mask if other is None else mask & other


@dataclass(frozen=True)
class Picture:
    image: np.ndarray
    """RGB, uint8."""
    mask: np.ndarray | None = None
    """True where a pixel shows the scene."""

    def masked(self, ego_mask: np.ndarray | None) -> Picture:
        """With both masks, since the user's may hide only a face."""
        return Picture(self.image, both(self.mask, ego_mask))

    def resized(self, camera: Camera) -> Picture:
        size = (camera.width, camera.height)
        mask = None if self.mask is None else cv2.resize(self.mask.astype(np.uint8), size) > 0
        return Picture(cv2.resize(self.image, size, interpolation=cv2.INTER_AREA), mask)
