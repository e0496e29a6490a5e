"""Range in colour, on a scale that several pictures share. `track` imports this, so it stays light."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

UNKNOWN = "#141a24"
_COLOURS = cv2.applyColorMap(np.linspace(240, 25, 256).astype("u1")[None], cv2.COLORMAP_TURBO)[0, :, ::-1]
"""From near to far. Turbo's ends are left out, since they are as dark as `UNKNOWN`."""


@dataclass(frozen=True)
class ColourScale:
    """Logarithmic, so that a table and the end of a street both show their shape. `parts.html` draws it."""

    near: float
    far: float

    @classmethod
    def of(cls, ranges: Iterable[np.ndarray]) -> "ColourScale | None":
        """None if no range is known."""
        known = np.concatenate([np.zeros(0), *(range_[is_known(range_)] for range_ in ranges)])
        if not len(known):
            return None
        near, far = np.percentile(known, [0.5, 99.5]).tolist()
        return cls(near, max(far, 3 * near))

    @property
    def colours(self) -> list[str]:
        return ["#" + colour.tobytes().hex() for colour in _COLOURS[::15]]

    @property
    def ticks(self) -> list[tuple[float, float]]:
        """Round ranges, each with its place from 0 to 1."""
        near, far = self.near, self.far
        steps = next(steps for most, steps in ((150, (1, 2, 5)), (3000, (1, 3)), (np.inf, (1,))) if far / near < most)
        ticks = np.outer(10 ** np.arange(np.floor(np.log10(near)), np.log10(far)), steps).ravel()
        if len(ticks := ticks[(ticks >= near) & (ticks <= far)]) < 3:
            ticks = np.array([float(f"{tick:.2g}") for tick in np.geomspace(near, far, 9)[1::2]])
        return list(zip(ticks, self._along(ticks), strict=True))

    def coloured(self, range_: np.ndarray) -> np.ndarray:
        image, known = np.tile(rgb(UNKNOWN), (*range_.shape, 1)), is_known(range_)
        image[known] = _COLOURS[np.round(255 * self._along(range_[known])).astype(int)]
        return image

    def _along(self, range_: np.ndarray) -> np.ndarray:
        return np.log(np.clip(range_, self.near, self.far) / self.near) / np.log(self.far / self.near)


def is_known(range_: np.ndarray) -> np.ndarray:
    return np.isfinite(range_) & (range_ > 0)


def rgb(colour: str) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(colour[1:]), np.uint8)
