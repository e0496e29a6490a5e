"""Each frame's masks and range maps under `--out`, so that a stopped export goes on and the next one reuses them."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from panopose.errors import PanoPoseError
from panopose.stereo.ranges import RangeMap
from panopose.tracking.result import Segment
from panopose_storage.files import Location, stamps, write_file

KEPT = ".dense"
_CODES, _PER_OCTAVE = 2**16, 2048
"""Range is kept as its logarithm, from 2⁻¹⁶ to 2¹⁶ and to 0.017%. Code 0 is unknown."""


@dataclass(frozen=True)
class KeptFrames:
    """An 8-bit grey PNG for each frame, written whole or not at all. The folder's name says what they came from."""

    folder: Location

    def among(self, places: Iterable[int]) -> set[int]:
        named = {_name(place): place for place in places}
        return {named[name] for name in stamps(self.folder, named)}

    def write(self, place: int, planes: np.ndarray) -> None:
        write_file(self.folder / _name(place), cv2.imencode(".png", planes)[1].tobytes())

    def read(self, place: int) -> np.ndarray:
        content = (file := self.folder / _name(place)).read_bytes()
        planes = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_GRAYSCALE) if content else None
        if planes is None:
            raise PanoPoseError(f"{file}: it is damaged. Remove it, and run the command again.")
        return planes


def _name(place: int) -> str:
    return f"{place:06d}.png"


def poses_digest(segment: Segment) -> str:
    return hashlib.sha256(segment.frames.tobytes() + segment.T_world_camera.tobytes()).hexdigest()[:16]


def packed(found: RangeMap) -> np.ndarray:
    """The range's high bytes, its low bytes and the confidence, below each other, uint8 (3h, w)."""
    known = np.isfinite(found.range) & (found.range > 0)
    octaves = np.log2(np.where(known, found.range, 1), dtype=np.float32)
    codes = (octaves * _PER_OCTAVE + _CODES // 2).round().clip(1, _CODES - 1).astype(np.uint16) * known
    return np.vstack([codes >> 8, codes & 255, confidence_levels(found.confidence) * known]).astype(np.uint8)


def unpacked(planes: np.ndarray) -> RangeMap:
    high, low, levels = np.split(planes, 3)
    return RangeMap(_ranges().take(high.astype(np.uint16) << 8 | low), levels / np.float32(255))


def confidence_levels(confidence: np.ndarray) -> np.ndarray:
    """From 0 to 255, and 0 only where the confidence is."""
    return np.maximum((255 * confidence).round().clip(0, 255).astype(np.uint8), confidence > 0)


@cache
def _ranges() -> np.ndarray:
    codes = np.arange(_CODES)
    return (2 ** ((codes - _CODES // 2) / _PER_OCTAVE) * (codes > 0)).astype(np.float32)
