"""What stereo finds for a frame."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class RangeMap:
    range: np.ndarray
    """Along each pixel's ray, in the trajectory's unit, float32 (h, w). 0 where it is unknown."""
    confidence: np.ndarray
    """From 0 to 1, float32 (h, w). 0 where nothing was measured."""
