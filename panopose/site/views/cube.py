"""A panorama as a pyramid of grey cube maps, from which a patch of any size and slant is read without trigonometry."""

import math
from collections.abc import Iterator
from functools import lru_cache

import cv2
import numpy as np

from panopose.geometry.camera import Equirectangular
from panopose.geometry.rays import normalised
from panopose.geometry.reframing import interpolate
from panopose.jit import kernel, routine
from panopose.vectors import Triple, cross, dot, plus, triple

LEVELS = 5
FOCAL_SHARE = 9 / 19
"""Of a face's side. A face reaches a little beyond 90°, so that corners are found along its edges too."""
WIDTH = 2048
"""Of the panorama that the finest cube stands for."""
_SIDE, _GRAIN = 608, 2 ** (LEVELS - 1)


def cube_of(image: np.ndarray) -> np.ndarray:
    """From an RGB panorama. Its rows are those of six faces, each level to the right of the one before, uint8."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    if grey.shape[1] > WIDTH:
        grey = cv2.resize(grey, (WIDTH, WIDTH // 2), interpolation=cv2.INTER_AREA)
    side = _GRAIN * math.ceil(_SIDE * max(grey.shape[1] / WIDTH, 1 / 4) / _GRAIN)
    cube, faces = np.zeros((6 * side, 3 * side // 2), np.uint8), interpolate(grey, _map(side, *grey.shape), wraps=True)
    for level in levels(cube):
        if level.shape != faces.shape:
            faces = cv2.resize(cv2.GaussianBlur(faces, (3, 3), 0.7), level.shape[::-1], interpolation=cv2.INTER_AREA)
        level[:] = faces
    return cube


def levels(cube: np.ndarray) -> Iterator[np.ndarray]:
    """Each one's six faces, below each other."""
    for level in range(LEVELS):
        side, top, left = _place(len(cube) // 6, level)
        yield cube[top : top + 6 * side, left : left + side]


def pixel_angle(cube: np.ndarray) -> float:
    """At the centre of a face of the finest level."""
    return 6 / (FOCAL_SHARE * len(cube))


def face_rays(rows: np.ndarray, columns: np.ndarray, side: int) -> np.ndarray:
    """Through pixels of a level. The component along a face's axis is ±1."""
    face, y = np.divmod(rows, side)
    u, v = ((one + 0.5 - side / 2) / (FOCAL_SHARE * side) for one in (columns, y))
    rays = np.stack([1 - 2 * (face % 2), u, v], axis=-1)
    return np.take_along_axis(rays, (np.arange(3) - face[..., None] // 2) % 3, axis=-1)


@lru_cache(maxsize=2)
def _map(side: int, height: int, width: int) -> np.ndarray:
    rows, columns = np.indices((6 * side, side))
    rays = face_rays(rows, columns, side).astype(np.float32)
    pixels = Equirectangular(width, height).project(normalised(rays))[0]
    pixels[..., 1] = pixels[..., 1].clip(0.5, height - 0.5)
    return pixels


@routine
def _place(finest: int, level: int) -> tuple[int, int, int]:
    """A level's side, and its first row and column."""
    side = finest >> level
    return (side, 6 * (finest - 2 * side), finest) if level else (side, 0, 0)


@routine
def read_line(cube: np.ndarray, start: Triple, along: Triple, across: Triple, out: np.ndarray) -> None:
    """Fill `out` from `start` in steps of `along`, at the level that suits these and the steps `across`."""
    area = cross(along, across)
    pixels = math.sqrt(math.sqrt(dot(area, area))) * FOCAL_SHARE * len(cube) / 6
    side, top, left = _place(len(cube) // 6, min(max(int(math.log2(pixels + 1e-9) + 0.35), 0), LEVELS - 1))
    focal, middle, last = FOCAL_SHARE * side, side / 2 - 0.5, side - 1.001
    for k in range(len(out)):
        x, y, z = plus(start, along, k)
        face, depth, u, v = 0, x, y, z
        if abs(y) > abs(depth):
            face, depth, u, v = 2, y, z, x
        if abs(z) > abs(depth):
            face, depth, u, v = 4, z, x, y
        zoom = focal / (abs(depth) + 1e-30)
        u, v = min(last, max(0.0, u * zoom + middle)), min(last, max(0.0, v * zoom + middle))
        row, column = top + (face + (depth < 0)) * side + int(v), left + int(u)
        u, v = u - int(u), v - int(v)
        upper = (1 - u) * cube[row, column] + u * cube[row, column + 1]
        out[k] = (1 - v) * upper + v * ((1 - u) * cube[row + 1, column] + u * cube[row + 1, column + 1])


@routine
def read_patch(cube: np.ndarray, centre: Triple, right: Triple, down: Triple, out: np.ndarray) -> None:
    """`centre` is a unit ray, and a step of one sample adds `right` or `down` to it."""
    half = (len(out) - 1) / 2
    for row in range(len(out)):
        read_line(cube, plus(plus(centre, down, row - half), right, -half), right, down, out[row])


@kernel
def read_patches(cube: np.ndarray, axes: np.ndarray, out: np.ndarray) -> None:
    """`axes` (n, 3, 3) are each one's centre, right and down."""
    for k in range(len(axes)):
        read_patch(cube, triple(axes[k, 0]), triple(axes[k, 1]), triple(axes[k, 2]), out[k])
