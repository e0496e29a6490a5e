"""A seeded sky and sun. The sky is a stereographic map of the upper half, whose mean brightness is about 1."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from panopose.jit import routine
from panopose.render.solids import cloudy
from panopose.vectors import ZERO, Triple, plus, triple

_SIDE = 256


class Sky(NamedTuple):
    radiance: np.ndarray
    to_sun: np.ndarray
    sunlight: np.ndarray
    """The irradiance, over π as everywhere here, of a surface that faces the sun."""


def any_sky(rng: np.random.Generator) -> Sky:
    """Clear, cloudy, overcast or at dusk."""
    is_dusk = rng.random() < 0.12
    cover = rng.choice([-3, rng.uniform(-1.2, 0.8), 3], p=[0.25, 0.47, 0.28])
    elevation, azimuth = rng.uniform(0.04, 0.2) if is_dusk else rng.uniform(0.3, 1.2), rng.uniform(0, 2 * np.pi)
    to_sun = np.array([np.cos(elevation) * np.sin(azimuth), -np.sin(elevation), np.cos(elevation) * np.cos(azimuth)])
    tint = np.array([1, 0.62, 0.35] if is_dusk else [1, 0.94, 0.83], np.float32)

    u, v = np.meshgrid(*[np.linspace(-1, 1, _SIDE, dtype=np.float32)] * 2)
    scale = 2 / (1 + u * u + v * v)
    x, z, up = u * scale, v * scale, (scale - 1).clip(0)
    from_sun = 1 - (x * float(to_sun[0]) - up * float(to_sun[1]) + z * float(to_sun[2])).clip(max=1)
    low = np.exp(-rng.uniform(3, 8) * up)[..., None]
    zenith = np.array([0.22, 0.48, 1.1]) + rng.uniform(-0.08, 0.25) * np.array([1, 0.9, 0.2])
    horizon = np.array([1.6, 1.1, 0.8] if is_dusk else [1.15, 1.3, 1.5])
    radiance = zenith.astype(np.float32) * (1 - low) + horizon.astype(np.float32) * low

    noise = np.sum([cloudy(rng, 6 << k, 6 << k, (_SIDE, _SIDE)) * 0.58**k for k in range(6)], axis=0)
    spread = _SIDE * rng.uniform(0.06, 0.12) / (up + 0.2)  # a level layer, in perspective
    layer = cv2.remap(noise, x * spread + _SIDE / 2, z * spread + _SIDE / 2, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)
    depth = layer[..., None] * (1 - low / 2) + float(cover)
    shade = 1.9 - 0.9 * np.tanh(rng.uniform(0.15, 0.5) * depth)
    radiance += (shade * tint**0.5 * np.array([0.94, 1, 1.14], np.float32) - radiance) * (depth * 0.8).clip(0, 1)
    sunshine = 0.0 if cover > 2 else rng.uniform(0.3, 1)
    halo = 0.5 * np.exp(-6 * from_sun) + sunshine * (1.5 * np.exp(-60 * from_sun) + 12 * np.exp(-1200 * from_sun))
    radiance += halo[..., None] * tint
    return Sky(radiance, to_sun, 4.0 * sunshine * tint.astype(float))


@routine
def sky_along(radiance: np.ndarray, ray: Triple) -> Triple:
    """Below the horizon it is the horizon's."""
    scale = (_SIDE - 1.001) / 2 / (1 - ray[1] if ray[1] < 0 else math.sqrt(1 + 1e-6 - ray[1] * ray[1]))
    x, y, colour = (_SIDE - 1) / 2 + ray[0] * scale, (_SIDE - 1) / 2 + ray[2] * scale, ZERO
    x, y = min(max(x, 0.0), _SIDE - 1.001), min(max(y, 0.0), _SIDE - 1.001)
    for corner in range(4):
        column, row = int(x) + (corner & 1), int(y) + (corner >> 1)
        colour = plus(colour, triple(radiance[row, column]), (1 - abs(x - column)) * (1 - abs(y - row)))
    return colour
