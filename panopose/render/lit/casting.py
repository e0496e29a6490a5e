"""Find what a ray meets first, through a bounding volume hierarchy with eight children to a node."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from panopose.jit import routine
from panopose.render.lit.surfaces import beyond_core
from panopose.vectors import Triple, dot, plus, times, triple, turned

WIDE = 8
FAR = 1e9
NOTHING = -1
NODE = np.dtype([("bounds", "f4", (2, 3, WIDE)), ("children", "i4", WIDE)], align=True)
"""A child is a node's index, or the complement (`~`) of a solid's."""
STACK = np.dtype([("entries", "f4", WIDE), ("ranges", "f4", 512), ("children", "i4", 512)], align=True)
"""A thread's working memory."""


def hierarchy(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The nodes over boxes with these corners (n, 3). The root is the first."""
    corners = np.hstack([-low, high]).astype(np.float32) + np.float32(1e-4)
    keys = np.vstack([(low + high).T, _areas(corners)])  # by size too, which sets walls apart from furniture
    nodes = np.zeros(len(low) + 1, NODE)
    nodes["bounds"] = FAR
    members = [np.arange(len(low))]
    for index, solids in enumerate(members):
        groups = [solids] if len(solids) > WIDE else list(solids[:, None])
        while len(groups) < WIDE and len(groups[-1]) > WIDE:
            groups = sorted([*groups[:-1], *_halves(groups[-1], corners, keys)], key=len)
        bounds, children = nodes["bounds"][index].reshape(6, WIDE), nodes["children"][index]
        for slot, group in enumerate(groups):
            if len(group) == 1:
                bounds[:, slot], children[slot] = corners[group[0]], ~group[0]
            else:
                bounds[:, slot], children[slot] = corners[group].max(axis=0), len(members)
                members.append(group)
        bounds[:3] *= -1
        bounds[:3, len(groups) :] = FAR
    return nodes[: len(members)].copy()


def _areas(corners: np.ndarray) -> np.ndarray:
    size = corners[..., :3] + corners[..., 3:]
    return size[..., 0] * (size[..., 1] + size[..., 2]) + size[..., 1] * size[..., 2]


def _halves(solids: np.ndarray, corners: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
    """The split that the surface area heuristic likes best."""
    orders = solids[keys[:, solids].argsort(axis=1, kind="stable")]
    areas = _areas(np.maximum.accumulate(corners[np.vstack([orders, orders[:, ::-1]])], axis=1))
    costs = areas[:, :-1] * np.arange(1, len(solids)) ** 1.001  # so that equal boxes are split evenly
    key, cut = divmod(int((costs[:4] + costs[4:, ::-1]).argmin()), len(solids) - 1)
    return [orders[key, : cut + 1], orders[key, cut + 1 :]]


@intrinsic
def _enter(context: Any, node: Any, stack: Any, origin: Any, inverse: Any, reach: Any) -> Any:
    """A bit for each child whose box the ray meets, with the ranges in `stack.entries`.

    Numba does not vectorise so short a loop, and most of a picture's time goes here.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        node, stack, origin, inverse, reach = arguments
        lanes, index = ir.VectorType(ir.FloatType(), WIDE), ir.IntType(32)

        def spread(value: Any) -> Any:
            first = builder.insert_element(lanes(None), builder.fptrunc(value, ir.FloatType()), index(0))
            return builder.shuffle_vector(first, first, ir.VectorType(index, WIDE)(None))

        def pick(comparison: str, a: Any, b: Any) -> Any:
            return builder.select(builder.fcmp_ordered(comparison, a, b), a, b)

        rows, near, far = builder.bitcast(node, lanes.as_pointer()), lanes(None), spread(reach)
        for axis in range(3):
            start, scale = (spread(builder.extract_value(vector, axis)) for vector in (origin, inverse))
            planes = (builder.load(builder.gep(rows, [index(row)]), align=4) for row in (axis, axis + 3))
            a, b = (builder.fmul(builder.fsub(plane, start), scale) for plane in planes)
            near, far = pick(">", near, pick("<", a, b)), pick("<", far, pick(">", a, b))
        builder.store(near, builder.bitcast(stack, lanes.as_pointer()), align=4)
        return builder.zext(builder.bitcast(builder.fcmp_ordered("<=", near, far), ir.IntType(WIDE)), ir.IntType(64))

    return types.int64(node, stack, origin, inverse, reach), generate


@intrinsic
def _lowest_bit(context: Any, bits: Any) -> Any:
    return bits(bits), lambda context, builder, signature, arguments: builder.cttz(arguments[0], ir.IntType(1)(1))


@routine
def cast(
    nodes: np.ndarray, solids: np.ndarray, stack: Any, origin: Triple, ray: Triple, reach: float
) -> tuple[int, float]:
    """The first solid along a ray and its range, which is 0 from inside it.

    With a `reach` below `FAR` this asks for a shadow, which any solid casts that does not glow.
    """
    inverse = 1 / (ray[0] + 1e-20), 1 / (ray[1] + 1e-20), 1 / (ray[2] + 1e-20)
    is_shadow, nearest, top = reach < FAR, NOTHING, 1
    reach = min(reach, FAR / 2)
    stack.children[0], stack.ranges[0] = 0, 0
    while top:
        top -= 1
        child = stack.children[np.uint64(top)]
        if stack.ranges[np.uint64(top)] > reach:
            continue
        if child < 0:
            solid = solids[np.uint64(~child)]
            met = _range(solid, origin, ray)
            if met < reach and not (is_shadow and solid.glow > 0):
                nearest, reach = ~child, met
                if is_shadow:
                    break
            continue
        node, bottom = nodes[np.uint64(child)], top
        bits: int = _enter(node, stack, origin, inverse, reach)  # type: ignore[call-arg]  # numba gives the context
        while bits:
            slot = np.uint64(_lowest_bit(bits))
            bits &= bits - 1
            entry, place = stack.entries[slot], top
            while not is_shadow and place > bottom and stack.ranges[np.uint64(place - 1)] < entry:
                stack.ranges[np.uint64(place)] = stack.ranges[np.uint64(place - 1)]
                stack.children[np.uint64(place)] = stack.children[np.uint64(place - 1)]
                place -= 1
            stack.ranges[np.uint64(place)], stack.children[np.uint64(place)] = entry, node.children[slot]
            top += 1
    return nearest, reach


@routine
def _range(solid: Any, origin: Triple, ray: Triple) -> float:
    """In its own frame, a solid is the unit ball, cylinder or cube."""
    start, along = turned(solid.to_unit, plus(origin, triple(solid.centre), -1.0)), turned(solid.to_unit, ray)
    entering, leaving = _slab(start[2], along[2], 0.0, FAR)
    if solid.curved:
        z = 1.0 if solid.curved == 3 else 0.0
        a = along[0] * along[0] + along[1] * along[1] + z * along[2] * along[2] + 1e-30
        b = start[0] * along[0] + start[1] * along[1] + z * start[2] * along[2]
        square = b * b - a * (start[0] * start[0] + start[1] * start[1] + z * start[2] * start[2] - 1)
        if square < 0:
            return FAR
        near, far = (-b - math.sqrt(square)) / a, (-b + math.sqrt(square)) / a
        if solid.leafy and solid.curved == 3:
            if near > 0 and _is_leaf(plus(start, along, near)):
                return near
            return far if far > 0 and _is_leaf(plus(start, along, far)) else FAR
        entering, leaving = max(entering, near), min(leaving, far)
    else:
        entering, leaving = _slab(start[0], along[0], entering, leaving)
        entering, leaving = _slab(start[1], along[1], entering, leaving)
        if solid.rounding > 0 and entering <= leaving:
            return _range_of_rounded(solid, start, along, entering)
    return entering if entering <= leaving else FAR


@routine
def _range_of_rounded(solid: Any, start: Triple, along: Triple, entering: float) -> float:
    """By Newton's method, which cannot overshoot since the distance to a convex solid is convex."""
    for _ in range(12):
        offset = beyond_core(solid, plus(start, along, entering))
        distance = math.sqrt(dot(offset, offset))
        if distance < solid.rounding + 1e-5:
            return entering
        closing = -dot(offset, times(along, triple(solid.half))) / distance
        if closing <= 0:
            break
        entering += (distance - solid.rounding) / closing
    return FAR


@routine
def _is_leaf(local: Triple) -> bool:
    """About half of a skewed grid's cells, and fewer in clumps."""
    x, y, z = local
    i, j, k = int(99 + 7 * x + 4 * y), int(99 + 7 * y - 4 * z), int(99 + 7 * z + 4 * x)
    fine, coarse = (i * 7919 + j * 104729 + k * 1299709) ** 2, (i // 3 * 6007 + j // 3 * 90001 + k // 3 * 700001) ** 2
    return (fine >> 9 & 255) + (coarse >> 9 & 255) < 265


@routine
def _slab(start: float, along: float, entering: float, leaving: float) -> tuple[float, float]:
    inverse = 1 / (along + 1e-20)
    a, b = (-1 - start) * inverse, (1 - start) * inverse
    return max(entering, min(a, b)), min(leaving, max(a, b))
