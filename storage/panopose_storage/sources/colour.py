"""A video frame as 8-bit RGB with sRGB's primaries, whatever its tags say it is."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

import cv2
import numpy as np

if TYPE_CHECKING:
    from av import VideoFrame
    from av.video.reformatter import VideoReformatter

# The codes of ITU-T H.273.
_BT709, _UNSPECIFIED, _BT2020 = 1, 2, 9
_LINEAR, _PQ, _HLG = 8, 16, 18
_WIDE_PRIMARIES = {
    _BT2020: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
    12: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),  # Display P3
}

_SRGB_PRIMARIES = ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06))
_D65 = (0.3127, 0.3290)
_GAMMA = 2.4
"""BT.1886's. Ordinary video is shown as it is, so HDR is brought to the signal that ordinary video would have."""
_WHITE_NITS = 203
"""BT.2408's reference white."""
_KNEE = 0.85
"""The signal above which HDR's highlights are rolled off."""
_BRIGHTEST = 8
"""Times white. The roll-off has reached 255 by then."""
_LEVELS = 2**16
_STRIP_PIXELS = 2**16


def needs_mapping(frame: VideoFrame) -> bool:
    """Whether its RGB is not yet what an ordinary display shows."""
    return frame.color_trc in (_PQ, _HLG, _LINEAR) or frame.color_primaries in _WIDE_PRIMARIES


def is_untagged_hd(frame: VideoFrame) -> bool:
    """Players take it for BT.709, and anything smaller for BT.601."""
    short, long = sorted((frame.width, frame.height))
    return frame.colorspace == _UNSPECIFIED and (long >= 1280 or short > 576)


def to_rgb(frame: VideoFrame, size: tuple[int, int], reformatter: VideoReformatter) -> np.ndarray:
    transfer, primaries = frame.color_trc, frame.color_primaries
    is_hdr = transfer in (_PQ, _HLG)
    if is_hdr and primaries == _UNSPECIFIED:
        primaries = _BT2020
    if frame.colorspace == _UNSPECIFIED and primaries == _BT2020:
        frame.colorspace = _BT2020
    elif is_untagged_hd(frame):
        frame.colorspace = _BT709
    if not needs_mapping(frame):
        return reformatter.reformat(frame, *size, "rgb24", interpolation="AREA").to_ndarray()
    signal: np.ndarray = reformatter.reformat(frame, *size, "rgb48le", interpolation="AREA").to_ndarray()
    image, rows = np.empty(signal.shape, np.uint8), max(1, _STRIP_PIXELS // size[0])
    for top in range(0, len(image), rows):  # a strip stays in the processor's cache
        light = cv2.transform(_light(transfer).take(signal[top : top + rows]), _to_srgb(primaries))
        root = cv2.sqrt(light.clip(0, _BRIGHTEST, out=light)) * ((_LEVELS - 1) / _BRIGHTEST**0.5)
        _encoded(is_hdr).take(root.astype(np.uint16), out=image[top : top + rows], mode="clip")
    return image


@cache
def _light(transfer: int) -> np.ndarray:
    """What a display shows for each 16-bit signal, with white at 1 (BT.2100, tables 4 and 5)."""
    signal = np.linspace(0, 1, _LEVELS)
    if transfer == _PQ:
        power = signal ** (1 / 78.84375)
        light = (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (16384 / 2610)
        light *= 10_000 / _WHITE_NITS
    elif transfer == _HLG:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        # A 1,000-nit display's system gamma. It is applied to each channel, not to luminance, which undoes
        # FFmpeg's conversion to HLG and keeps the saturation of ordinary video.
        light = scene**1.2 * 1000 / _WHITE_NITS
    else:
        light = signal if transfer == _LINEAR else signal**_GAMMA
    return light.astype(np.float32)


@cache
def _encoded(is_hdr: bool) -> np.ndarray:
    """By the square root of light, which keeps the shadows' steps apart."""
    signal = (np.linspace(0, 1, _LEVELS) ** 2 * _BRIGHTEST) ** (1 / _GAMMA)
    if is_hdr:
        signal = np.where(signal < _KNEE, signal, 1 - (1 - _KNEE) * np.exp((_KNEE - signal) / (1 - _KNEE)))
    return (255 * signal.clip(max=1)).round().astype(np.uint8)


@cache
def _to_srgb(primaries: int) -> np.ndarray:
    return np.linalg.solve(_to_xyz(_SRGB_PRIMARIES), _to_xyz(_WIDE_PRIMARIES.get(primaries, _SRGB_PRIMARIES)))


def _to_xyz(primaries: tuple[tuple[float, float], ...]) -> np.ndarray:
    columns = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*primaries, _D65)]).T
    return columns[:, :3] * np.linalg.solve(columns[:, :3], columns[:, 3])
