"""Solids as a table for compiled code, and the normal and colour at a point on one.

A face is `2 axis + side` of the solid's own axes. Textures hold the square root of the albedo, which is near sRGB.
"""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from panopose.jit import routine
from panopose.render.solids import Paint, Solid
from panopose.vectors import ZERO, Triple, dot, plus, scaled, times, triple, turned, unit

PATCH_METRES = 0.7
MOST_PATCHES = 20
"""Along one side of a face."""
PAINT = np.dtype(
    [(name, "f8") for name in ("metres", "gloss", "glow")]
    + [("albedo", "f8", 3), ("fitted", "i2"), ("leafy", "i2"), ("levels", "i4"), ("first_texel", "i8")]
)
SOLID = np.dtype(
    [
        *[("centre", "f8", 3), ("to_unit", "f8", (3, 3)), ("curved", "i8"), *PAINT.descr],
        *[("R", "f8", (3, 3)), ("half", "f8", 3), ("anchor", "f8", 3), ("rounding", "f8")],
        *[("patches", "i4", 3), ("first_patch", "i4", 6)],
    ],
    align=True,
)
"""Faces are cut into patches that hold the light. The `anchor` lets a pattern run on from one solid to the next."""


def tabulated(solids: Sequence[Solid]) -> tuple[np.ndarray, np.ndarray]:
    """A `SOLID` for each, and all their textures' mipmaps as one list of RGBA texels."""
    table = np.zeros(len(solids), SOLID)
    table["centre"], table["R"] = [solid.centre for solid in solids], [solid.R_world_solid for solid in solids]
    table["curved"], table["rounding"] = [solid.shape for solid in solids], [solid.rounding for solid in solids]
    table["half"] = half = np.abs([solid.half for solid in solids]).clip(min=1e-4)
    table["rounding"] = np.minimum(table["rounding"], half.min(axis=1))
    table["to_unit"] = table["R"].swapaxes(1, 2) / half[..., None]
    table["anchor"] = np.einsum("nij,ni->nj", table["R"], table["centre"])
    table["patches"] = np.where(table["curved"][:, None], 1, np.ceil(2 * half / PATCH_METRES).clip(1, MOST_PATCHES))
    counts = (table["patches"].prod(axis=1, keepdims=True) // table["patches"]).repeat(2, axis=1)
    table["first_patch"] = counts.cumsum().reshape(-1, 6) - counts

    paints = {id(solid.paint): solid.paint for solid in solids}
    rows, texels, first = {}, [], 0
    for key, paint in paints.items():
        levels = _mipmaps(paint)
        albedo = (levels[-1][0, :3] / 255) ** 2
        rows[key] = (paint.metres, paint.gloss, paint.glow, albedo, paint.fitted, paint.leafy, len(levels) - 1, first)
        texels += levels
        first += sum(map(len, levels))
    table[list(PAINT.names or ())] = np.array([rows[id(solid.paint)] for solid in solids], PAINT)
    return table, np.concatenate(texels).view(np.uint32).ravel()


def _mipmaps(paint: Paint) -> list[np.ndarray]:
    side = 1 << min(9, math.ceil(math.log2(max(paint.texture.shape[:2]))))
    image = cv2.cvtColor(cv2.convertScaleAbs(np.maximum(paint.texture, 0)), cv2.COLOR_RGB2RGBA)
    levels = []
    while side:
        image = cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA)
        levels.append(image.reshape(-1, 4))
        side //= 2
    return levels


@routine
def locate(solid: Any, point: Triple) -> tuple[Triple, int]:
    """A point of its surface on the unit solid, and the face there."""
    local = turned(solid.to_unit, plus(point, triple(solid.centre), -1.0))
    x, y, z = abs(local[0]), abs(local[1]), abs(local[2])
    if solid.curved == 2 and z < 0.99999:
        z = 0.0
    if z >= x and z >= y:
        return local, 4 + (local[2] > 0)
    return local, (2 + (local[1] > 0) if y >= x else 0 + (local[0] > 0))


@routine
def across(face: int) -> tuple[int, int]:
    """The axes of a texture's columns and rows."""
    return (2 if face < 2 else 0), (2 if face >> 1 == 1 else 1)


@routine
def normal_at(solid: Any, local: Triple, face: int) -> Triple:
    axis, half = face >> 1, triple(solid.half)
    if axis < solid.curved:
        normal = local[0] / half[0], local[1] / half[1], local[2] / half[2] * (solid.curved == 3)
    elif solid.rounding > 0 and not solid.curved:
        normal = beyond_core(solid, local)
    else:
        normal = local[0] * (axis == 0), local[1] * (axis == 1), local[2] * (axis == 2)
    return unit(turned(solid.R, normal))


@routine
def beyond_core(solid: Any, local: Triple) -> Triple:
    """A point's offset in metres from the smaller cube that a rounded one is drawn around."""
    return (
        math.copysign(max(0.0, (abs(local[0]) - 1) * solid.half[0] + solid.rounding), local[0]),
        math.copysign(max(0.0, (abs(local[1]) - 1) * solid.half[1] + solid.rounding), local[1]),
        math.copysign(max(0.0, (abs(local[2]) - 1) * solid.half[2] + solid.rounding), local[2]),
    )


@routine
def albedo_at(solid: Any, texels: np.ndarray, local: Triple, face: int, ray: Triple, width: float) -> Triple:
    """Averaged over the footprint of a ray that is `width` metres wide: taps along it keep the other way sharp."""
    i, j = across(face)
    along = times(turned(solid.to_unit, ray), triple(solid.half))
    if solid.fitted:
        scale_u, scale_v = 0.5 / solid.half[i], 0.5 / solid.half[j]
        u, v = 0.5 + 0.5 * local[i], 0.5 + 0.5 * local[j]
    else:
        scale_u = scale_v = 1 / solid.metres
        u = (local[i] * solid.half[i] + solid.anchor[i]) * scale_u
        v = (local[j] * solid.half[j] + solid.anchor[j]) * scale_v
    slant = 1 / max(abs(along[face >> 1]), 0.4 if solid.curved else 0.03)
    taps = min(int(slant + 0.6), 4)
    footprint = 0.65 * width * max(1.0, slant / taps) * math.sqrt(scale_u * scale_v)
    level = min(max(solid.levels + math.log2(footprint + 1e-12), 0.0), float(solid.levels))
    finer, colour = int(level), ZERO
    for tap in range(taps):
        offset = width * slant * ((tap + 0.5) / taps - 0.5)
        tap_u, tap_v = u + offset * along[i] * scale_u, v + offset * along[j] * scale_v
        for coarser in range(1 + (level > finer)):
            weight = level - finer if coarser else 1 + finer - level
            colour = plus(colour, _bilinear(solid, texels, finer + coarser, tap_u, tap_v), weight)
    colour = scaled(colour, 1 / (255 * taps))
    return times(colour, colour)


@routine
def _bilinear(solid: Any, texels: np.ndarray, level: int, u: float, v: float) -> Triple:
    side = 1 << (solid.levels - level)
    first = solid.first_texel + ((4 << 2 * solid.levels) - 4 * side * side) // 3
    x, y = u * side - 0.5, v * side - 0.5
    if solid.fitted:
        x, y = min(max(x, 0.0), side - 1.0), min(max(y, 0.0), side - 1.0)
    left, top, colour = math.floor(x), math.floor(y), ZERO
    for corner in range(4):
        right, down = corner & 1, corner >> 1
        texel = texels[np.uint64(first + ((top + down) & (side - 1)) * side + ((left + right) & (side - 1)))]
        weight = (x - left if right else 1 + left - x) * (y - top if down else 1 + top - y)
        colour = plus(colour, (float(texel & 255), float(texel >> 8 & 255), float(texel >> 16 & 255)), weight)
    return colour


@routine
def patch_at(solid: Any, local: Triple, face: int) -> int:
    i, j = across(face)
    column, row = int((local[i] * 0.49999 + 0.5) * solid.patches[i]), int((local[j] * 0.49999 + 0.5) * solid.patches[j])
    return solid.first_patch[face] + row * solid.patches[i] + column


@routine
def between_patches(solid: Any, values: np.ndarray, local: Triple, face: int) -> Triple:
    """The patches' `values` (n, 3), interpolated."""
    i, j = across(face)
    columns, rows, value = solid.patches[i], solid.patches[j], ZERO
    x, y = max((local[i] + 1) / 2 * columns - 0.5, 0.0), max((local[j] + 1) / 2 * rows - 0.5, 0.0)
    for corner in range(4):
        column, row = int(x) + (corner & 1), int(y) + (corner >> 1)
        patch = solid.first_patch[face] + min(row, rows - 1) * columns + min(column, columns - 1)
        value = plus(value, triple(values[patch]), (1 - abs(x - column)) * (1 - abs(y - row)))
    return value


@routine
def point_on(solid: Any, face: int, u: float, v: float) -> tuple[Triple, Triple]:
    """The point and the normal at `u` and `v`, from -1 to 1 across a face."""
    side = 2.0 * (face & 1) - 1
    local = (side, v, u) if face < 2 else (u, side, v) if face < 4 else (u, v, side)
    if solid.curved == 3:
        local = unit(local)
    elif solid.curved:
        shrink = max(abs(local[0]), abs(local[1])) / math.sqrt(dot(local, local) - local[2] ** 2 + 1e-12)
        local = local[0] * shrink, local[1] * shrink, local[2]
    point = plus(triple(solid.centre), turned(solid.R, times(local, triple(solid.half))), 1.0)
    return point, normal_at(solid, local, face)
