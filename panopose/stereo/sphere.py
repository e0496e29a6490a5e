"""A camera's pixels as directions, so that stereo's inner loops know no camera model.

An image is resampled once onto an octahedral map, where a direction's place takes one division to find.
"""

from functools import lru_cache

import cv2
import numpy as np

from panopose.geometry.camera import Camera, pixel_rays, ray_steps
from panopose.geometry.reframing import interpolate
from panopose.jit import kernel

_TEXELS_PER_PIXEL = 2.5
"""For a unit of the map, in a radian's pixels. Its coarsest texels are then about a pixel wide."""
_BLOCK = 1024


class Sphere:
    def __init__(self, camera: Camera) -> None:
        self.camera = camera
        self.rays = np.ascontiguousarray(np.moveaxis(pixel_rays(camera), -1, 0), np.float32)
        """(3, h, w)."""
        steps = ray_steps(camera)
        gram = steps @ steps.swapaxes(-1, -2)
        self._duals = np.ascontiguousarray(np.linalg.solve(gram, steps).transpose(2, 3, 0, 1), np.float32)
        scale = _TEXELS_PER_PIXEL / camera.pixel_angle
        x, y, z = self.rays / np.abs(self.rays).sum(axis=0)
        reach = np.array([np.abs(x).max(), np.abs(y).max()]) if z.min() > 0 else np.ones(2)
        half = np.ceil(reach * scale).astype(int) + 4
        u, v = np.meshgrid(*(np.arange(-side, side + 1) / scale for side in half))
        z = 1 - np.abs(u) - np.abs(v)
        fold = np.maximum(-z, 0)
        pixels, seen = camera.project(np.stack([u - np.copysign(fold, u), v - np.copysign(fold, v), z], axis=-1))
        pixels[..., 1] = pixels[..., 1].clip(0.5, camera.height - 0.5)
        self._pixels, self._unseen, self._scale = pixels.astype(np.float32), ~seen, np.float32(scale)

    def mapped(self, image: np.ndarray) -> np.ndarray:
        """A float32 image on the map, with NaN where the camera does not look."""
        texels = interpolate(image, self._pixels, self.camera.wraps)
        texels[self._unseen] = np.nan
        return texels

    def look(self, texels: np.ndarray, rays: np.ndarray, origin: np.ndarray, inverse: np.ndarray) -> np.ndarray:
        """What a map shows of the points at these inverse ranges along `rays` (3, h, w) from `origin`, in its axes."""
        seen = np.empty(rays.shape[1:], np.float32)
        _look(texels, self._scale, rays.reshape(3, -1), origin, inverse.reshape(-1), seen.reshape(-1))
        return seen

    def gradient(self, image: np.ndarray) -> np.ndarray:
        """The change per radian, as a vector on the sphere, (3, h, w)."""
        padded = self.padded(image, 1)
        across, down = padded[1:-1, 2:] - padded[1:-1, :-2], padded[2:, 1:-1] - padded[:-2, 1:-1]
        return self._duals[0] * (across / 2) + self._duals[1] * (down / 2)

    def padded(self, image: np.ndarray, margin: int) -> np.ndarray:
        sides = cv2.BORDER_WRAP if self.camera.wraps else cv2.BORDER_REPLICATE
        wide = cv2.copyMakeBorder(image, 0, 0, margin, margin, sides)
        return cv2.copyMakeBorder(wide, margin, margin, 0, 0, cv2.BORDER_REPLICATE)

    def mean(self, image: np.ndarray, radius: int) -> np.ndarray:
        """Over the square around each pixel. Unlike a running sum, it spreads a NaN no further than that."""
        taps = np.full(2 * radius + 1, 1 / (2 * radius + 1), np.float32)
        return cv2.sepFilter2D(self.padded(image, radius), -1, taps, taps)[radius:-radius, radius:-radius]

    def median(self, image: np.ndarray, radius: int) -> np.ndarray:
        return cv2.medianBlur(self.padded(image, radius), 2 * radius + 1)[radius:-radius, radius:-radius].copy()

    def greatest(self, image: np.ndarray, radius: int) -> np.ndarray:
        square = np.ones((2 * radius + 1,) * 2, np.uint8)
        return cv2.dilate(self.padded(image, radius), square)[radius:-radius, radius:-radius]


sphere_of = lru_cache(maxsize=4)(Sphere)


def turned(R: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """`R` (m, 3) or (3,) times each of `vectors` (3, h, w), without the threads of BLAS."""
    return np.einsum("...j,jhw->...hw", R.astype(np.float32), vectors)


@kernel
def _look(
    texels: np.ndarray, scale: np.float32, rays: np.ndarray, origin: np.ndarray, inverse: np.ndarray, seen: np.ndarray
) -> None:
    """Places are found for a block at a time, in a loop of their own, which the compiler can then vectorise."""
    height, width = texels.shape
    zero, flat, stride, one = np.float32(0), texels.reshape(-1), np.uint32(width), np.uint32(1)
    right, bottom = np.float32(width - 1.001), np.float32(height - 1.001)
    middle_u, middle_v = np.float32(width // 2), np.float32(height // 2)
    ox, oy, oz = np.float32(origin[0]), np.float32(origin[1]), np.float32(origin[2])
    places, across, down = np.empty(_BLOCK, np.uint32), np.empty(_BLOCK, np.float32), np.empty(_BLOCK, np.float32)
    for start in range(0, len(seen), _BLOCK):
        stop = start + _BLOCK
        xs, ys, zs, inverses = rays[0, start:stop], rays[1, start:stop], rays[2, start:stop], inverse[start:stop]
        out = seen[start:stop]
        for i in range(len(out)):
            x, y, z = xs[i] + ox * inverses[i], ys[i] + oy * inverses[i], zs[i] + oz * inverses[i]
            factor, fold = scale / (abs(x) + abs(y) + abs(z)), -z if z < zero else zero
            u = (x + fold if x > zero else x - fold) * factor + middle_u
            v = (y + fold if y > zero else y - fold) * factor + middle_v
            u, v = u if u > zero else zero, v if v > zero else zero  # also for NaN
            u, v = u if u < right else right, v if v < bottom else bottom
            column, row = np.int32(u), np.int32(v)
            places[i], across[i], down[i] = row * np.int32(width) + column, u - np.float32(column), v - np.float32(row)
        for i in range(len(out)):
            at = places[i]
            upper = flat[at] + across[i] * (flat[at + one] - flat[at])
            lower = flat[at + stride] + across[i] * (flat[at + stride + one] - flat[at + stride])
            out[i] = upper + down[i] * (lower - upper)
