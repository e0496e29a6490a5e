"""Painted balls, cylinders and cubes of any shape and pose, seen from the origin."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from panopose.geometry.camera import Equirectangular
from panopose.geometry.rays import dot, normalised, tangents
from panopose.render.frame import patchwork

TEXELS = 128
Vector = np.ndarray | tuple[float, float, float]


class Shape(IntEnum):
    """The number of leading axes across which a solid is round."""

    CUBE = 0
    CYLINDER = 2
    BALL = 3


@dataclass(frozen=True)
class Paint:
    texture: np.ndarray
    """RGB from 0 to 255. It repeats every `metres`."""
    metres: float = 1.0
    gloss: float = 0.0
    """How much of the surroundings it mirrors."""
    glow: float = 0.0
    """The light that it gives off. At 1 it looks as a well-lit surface of its colour does."""
    fitted: bool = False
    """The texture is stretched once over each face, as on a picture, a screen or a rug."""
    leafy: bool = False
    """A ball of it is a shell full of gaps."""


@dataclass(frozen=True)
class Solid:
    shape: Shape
    centre: np.ndarray
    half: np.ndarray
    """Half its size along each of its axes."""
    R_world_solid: np.ndarray
    paint: Paint
    rounding: float = 0.0
    """The radius of a cube's edges, for the tracer."""

    def moved(self, R: np.ndarray, offset: Vector) -> "Solid":
        return replace(self, centre=R @ self.centre + offset, R_world_solid=R @ self.R_world_solid)


def about_y(angle: float) -> np.ndarray:
    return Rotation.from_rotvec([0, angle, 0]).as_matrix()


def cube(centre: Vector, half: Vector, paint: Paint, yaw: float = 0) -> Solid:
    return Solid(Shape.CUBE, np.asarray(centre), np.asarray(half), about_y(yaw), paint)


def ball(centre: Vector, half: Vector | float, paint: Paint) -> Solid:
    return Solid(Shape.BALL, np.asarray(centre), np.ones(3) * half, np.eye(3), paint)


def rod(start: Vector, end: Vector, radius: float, paint: Paint, shape: Shape = Shape.CYLINDER) -> Solid:
    along = np.subtract(end, start, dtype=float)
    R = np.vstack([tangents(normalised(along)), normalised(along)]).T
    return Solid(shape, start + along / 2, np.array([radius, radius, np.linalg.norm(along) / 2]), R, paint)


def cloudy(rng: np.random.Generator, rows: int, columns: int, shape: tuple[int, ...] = (TEXELS, TEXELS)) -> np.ndarray:
    """Smooth noise (h, w, 1) of about unit deviation, from a grid of `rows` × `columns`."""
    grid = rng.standard_normal((rows, columns), np.float32)
    return cv2.resize(grid, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)[..., None]


def any_colour(rng: np.random.Generator) -> np.ndarray:
    """As with clothes and furniture, most are nearly grey, and many are dark."""
    return (255 * rng.uniform(0.2, 1) ** 2 * np.exp(rng.normal(0, rng.choice([0.04, 0.2, 0.7]), 3))).clip(5, 250)


def plain(rng: np.random.Generator, colour: Vector, mottle: float = 0.03, metres: float = 1, gloss: float = 0) -> Paint:
    noise = cloudy(rng, 5, 5) + 0.6 * cloudy(rng, *rng.integers(6, 30, 2))
    return Paint((1 + mottle * noise) * np.asarray(colour, np.float32), metres, gloss)


def patterned(rng: np.random.Generator, metres: float) -> Paint:
    """Stripes, checks or planks."""
    counts = rng.choice([1, 2, 4, 8, 16], 2)
    cells = cv2.resize(rng.random(counts, np.float32), (TEXELS, TEXELS), interpolation=cv2.INTER_NEAREST)[..., None]
    first = any_colour(rng)
    second = any_colour(rng) if rng.random() < 0.4 else first * 0.7
    return Paint((first + cells * (second - first)) * (1 + 0.08 * cloudy(rng, 4, 60)), metres)


def patchy(rng: np.random.Generator, metres: float) -> Paint:
    """Like the surfaces of `render_frame`."""
    top, left = rng.integers(0, 512, 2)
    tint = rng.uniform(0.4, 1.1) * np.exp(rng.normal(0, 0.3, 3))
    return Paint(cv2.pyrDown(_patches()[top : top + 512, left : left + 512]) * tint, metres)


def terrazzo(rng: np.random.Generator, metres: float) -> Paint:
    """Flat chips of every size, in shades of one colour."""
    colour, side = any_colour(rng) + 40, 8 * TEXELS
    texture = np.full((side, side, 3), colour.clip(0, 255), np.uint8)
    for radius in np.sort(5 * rng.uniform(0.002, 1, 5000) ** -0.55)[::-1]:
        box = (rng.uniform(0, side, 2).tolist(), (radius * rng.uniform(1, 2, 2)).tolist(), 0)
        shade = (colour * np.exp(rng.normal(-0.2, 0.3) + rng.normal(0, 0.08, 3))).tolist()
        if rng.random() < 0.5:
            cv2.ellipse(texture, box, shade, cv2.FILLED)
        else:
            cv2.fillConvexPoly(texture, cv2.boxPoints(box).astype(np.int32), shade)
    return Paint(texture, metres)


@cache
def _patches() -> np.ndarray:
    return patchwork(np.random.default_rng(0))


def render_solids(
    solids: list[Solid], rays: np.ndarray, light: np.ndarray, surroundings: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The colour (h, w, 3) of each of `rays` (h, w, 3), and whether it meets a solid.

    `light` points to the lamp, and its length is the depth of the shading. Gloss mirrors the panorama `surroundings`.
    """
    flat = rays.reshape(-1, 3).astype(np.float32)
    ranges, nearest = nearest_solids(solids, flat)
    colours = np.zeros_like(flat)
    for index in np.unique(nearest[nearest >= 0]):
        hits = np.flatnonzero(nearest == index)
        colours[hits] = _colours(solids[index], flat[hits], ranges[hits], light, surroundings)
    return colours.reshape(rays.shape), (nearest >= 0).reshape(rays.shape[:2])


def nearest_solids(solids: list[Solid], flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The range of the first that each ray (n, 3) meets, or infinity, and its index, or -1."""
    ranges, nearest = np.full(len(flat), np.inf, np.float32), np.full(len(flat), -1, np.int16)
    for index, solid in enumerate(solids):
        tangent_squared = solid.centre @ solid.centre - solid.half @ solid.half
        cone = np.sqrt(tangent_squared) if tangent_squared > 0 else -np.inf  # around its bounding sphere
        candidates = np.flatnonzero(flat @ solid.centre.astype(np.float32) > cone)
        met = _ranges(solid, flat[candidates])
        is_nearer = met < ranges[candidates]
        ranges[candidates[is_nearer]], nearest[candidates[is_nearer]] = met[is_nearer], index
    return ranges, nearest


def _ranges(solid: Solid, rays: np.ndarray) -> np.ndarray:
    """Infinite where a ray misses. In the solid's own frame, it is the unit ball, cylinder or cube."""
    to_unit = (solid.R_world_solid / solid.half).astype(np.float32)
    origin, along = (-solid.centre @ to_unit).astype(np.float32), to_unit.T @ rays.T + np.float32(1e-12)
    entering, leaving = np.zeros(len(rays), np.float32), np.full(len(rays), np.inf, np.float32)
    if curved := solid.shape.value:
        a, b = np.square(along[:curved]).sum(axis=0), origin[:curved] @ along[:curved]
        with np.errstate(invalid="ignore"):
            root = np.sqrt(b * b - a * (origin[:curved] @ origin[:curved] - 1))
        entering, leaving = (-b - root) / a, (-b + root) / a
    for axis in range(curved, 3):
        middle, reach = -origin[axis] / along[axis], 1 / np.abs(along[axis])
        entering, leaving = np.maximum(entering, middle - reach), np.minimum(leaving, middle + reach)
    return np.where((entering > 0) & (entering <= leaving), entering, np.inf)


def _colours(
    solid: Solid, rays: np.ndarray, ranges: np.ndarray, light: np.ndarray, surroundings: np.ndarray
) -> np.ndarray:
    points = (rays * ranges[:, None] - solid.centre) @ solid.R_world_solid
    unit, curved, paint = points / solid.half, solid.shape.value, solid.paint
    extent = np.abs(unit)
    extent[:, :curved] = np.linalg.norm(unit[:, :curved], axis=1, keepdims=True)
    normals = normalised(unit / solid.half * (extent == extent.max(axis=1, keepdims=True)))
    across = np.array([[2, 1], [0, 2], [0, 1]])[np.abs(normals).argmax(axis=1)]
    texels = ((np.take_along_axis(points, across, axis=1) / paint.metres + 0.5) * len(paint.texture)).astype(int)
    normals = normals @ solid.R_world_solid.T
    facing = -dot(normals, rays)[:, None]
    # Where a texel is far smaller than a pixel, the mean colour stands in for mipmaps.
    sharpness = (2 * facing * paint.metres / ranges[:, None]).clip(0, 1)
    mean = paint.texture.mean(axis=(0, 1))
    colours = paint.texture[texels[:, 1] % paint.texture.shape[0], texels[:, 0] % paint.texture.shape[1]]
    colours = (mean + sharpness * (colours - mean)) * (1 - np.linalg.norm(light) / 2 + normals @ light[:, None])
    if paint.gloss:
        x, y = Equirectangular(*surroundings.shape[1::-1]).project(rays + 2 * facing * normals)[0].astype(int).T
        mirrored = surroundings[y.clip(max=len(surroundings) - 1), x % surroundings.shape[1]]
        colours += (mirrored - colours) * (paint.gloss * (0.4 + 1.2 * (1 - facing) ** 3)).clip(max=1)
    return colours
