"""What stereo finds for a frame."""

from dataclasses import dataclass

import numpy as np

from panopose.geometry.camera import Camera

FAR = 8
"""Times a frame's median range."""


@dataclass(frozen=True)
class RangeMap:
    range: np.ndarray
    """Along each pixel's ray, in the trajectory's unit, float32 (h, w). 0 where it is unknown."""
    confidence: np.ndarray
    """From 0 to 1, float32 (h, w). 0 where nothing was measured."""

    @classmethod
    def unknown(cls, camera: Camera) -> "RangeMap":
        return cls(*np.zeros((2, camera.height, camera.width), np.float32))

    @classmethod
    def guessed(cls, range_: np.ndarray) -> "RangeMap":
        """A network's, trusted as far as it had parallax to learn from."""
        range_ = np.where(np.isfinite(range_) & (range_ > 0), range_, 0).astype(np.float32)
        far = FAR * np.median(range_[range_ > 0]) if range_.any() else 0
        return cls(range_, ((range_ > 0) & (range_ < far)).astype(np.float32))
