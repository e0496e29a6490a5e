"""The furniture of homes. A piece is drawn from -x to x, from the floor to h, and from its back at z = 0 to d.

To add one, write a function under `@piece` and name it in `CONTENTS` in `rooms.py`. That changes the place that each
seed gives, the demo's house included.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from panopose.render.places.pen import Material, Pen, Span, parts, spread

Draw = Callable[[Pen, float, float, float], None]


@dataclass(frozen=True)
class Piece:
    draw: Draw
    width: Span
    height: Span
    depth: Span
    free: float
    """How often it stands away from the walls."""
    above: Span
    """How far above the floor it hangs."""
    access: float
    """The metres before it that stay clear."""


def piece(
    width: Span, height: Span, depth: Span, free: float = 0, above: Span = (0, 0), access: float = 0
) -> Callable[[Draw], Piece]:
    return lambda draw: Piece(draw, width, height, depth, free, above, access)


def clutter(pen: Pen, x: float, up: float, d: float, per_metre: float = 4) -> None:
    """Small things on a surface."""
    for _ in range(pen.rng.poisson(per_metre * 2 * x * pen.any(0, 1.4))):
        at = pen.at(pen.any(-x, x) * 0.85, up, d * pen.any(0.25, 0.7), pen.any(-0.6, 0.6))
        paint, size = pen.paint("anything", "anything", "plastic", "white", "metal"), pen.any(0.03, 0.12)
        match pen.pick("bottle", "vase", "box", "papers", "bowl", "plant"):
            case "bottle":
                at.post(paint, 0, pen.any(0.08, 0.28), 0, size / 2)
            case "vase":
                at.ball(paint, (0, 1.3 * size, 0), (size, 1.4 * size, size))
                at.post(paint, 0, 3.5 * size, 0, size / 2.5)
            case "box":
                at.box(paint, 1.3 * size, pen.any(0.06, 0.28), (-size, size * pen.any(-0.7, 1)), 0.01)
            case "papers":
                at.box(paint, 0.13, pen.any(0.01, 0.08), (-0.1, 0.1))
            case "bowl":
                at.post(paint, 0, 0.06, 0, 1.4 * size)
            case "plant":
                at.post(paint, 0, 0.1, 0, 0.05)
                at.ball("foliage", (0, 0.1 + size, 0), 1.3 * size)


def heap(pen: Pen, radius: float) -> None:
    """Crumpled cloth."""
    for cloth in [pen.paint("fabric"), pen.paint("fabric", "white")] * 3:
        half = radius * pen.any(0.4, 0.8), pen.any(0.04, 0.12), radius * pen.any(0.2, 0.5)
        pen.at(yaw=pen.any(0, 6.3)).ball(cloth, (0, 0.02, radius * pen.any(0, 0.6)), half)


def legs(pen: Pen, paint: Material, x: float, h: float, d: float, thick: float = 0.025) -> None:
    for a in (thick + 0.02 - x, x - thick - 0.02):
        for z in (thick + 0.02, d - thick - 0.02):
            pen.box(paint, (a - thick, a + thick), h, (z - thick, z + thick))


def cabinet(pen: Pen, paint: Material, x: float, up: Span, d: float, door: Span = (0.5, 3)) -> None:
    """A carcass with doors or drawers of about the size `door`."""
    pen.box(paint, x, up, d - 0.02)
    handle = pen.paint("metal", "black")
    for left, right in parts(-x, x, door[0]):
        for low, high in parts(*up, door[1]):
            pen.box(paint, (left + 0.008, right - 0.008), (low + 0.008, high - 0.008), (d - 0.02, d), 0.008)
            middle, level = (left + right) / 2, max((low + high) / 2, min(high - 0.08, 1.0))
            pen.box(handle, (middle - 0.05, middle + 0.05), (level - 0.008, level + 0.008), (d, d + 0.025))


def table_lamp(pen: Pen, height: float) -> None:
    paint = pen.paint("metal", "white", "black")
    pen.post(paint, 0, 0.04, 0, 0.08 + height / 25)
    pen.post(paint, 0, height - 0.2, 0, 0.015 if height > 1 else pen.any(0.015, 0.06))
    pen.post(pen.pick("shade", "shade", "white"), 0, (height - 0.22, height), 0, pen.any(0.11, 0.19))


def chair(pen: Pen, frame: Material, seat: Material, style: float) -> None:
    """It is centred on the pen, and faces ahead. `style` is from 0 to 1."""
    pen, top = pen.at(z=-0.22), 0.8 + 0.25 * style
    pen.box(seat, 0.22, (0.41, 0.47), 0.44, 0.025)
    legs(pen, frame, 0.22, 0.41, 0.44, 0.016)
    if style < 0.6:
        pen.plank(seat, (0, 0.45, 0.04), (0, top, -0.03), 0.21, 0.022)
    else:
        pen.box(frame, 0.21, (top - 0.12, top), 0.03)
        for x in (-0.19, 0, 0.19):
            pen.box(frame, (x - 0.02, x + 0.02), (0.45, top - 0.12), 0.03)


def _seat(pen: Pen, x: float, h: float, d: float) -> None:
    cloth, arm, foot = pen.paint("fabric", "fabric", "leather"), pen.any(0.1, 0.22), pen.pick(0.02, 0.12)
    legs(pen, "wood", x, foot, d)
    pen.box(cloth, x - 0.01, (foot, 0.3), d - 0.03, 0.03)
    pen.box(cloth, x - 0.02, (0.3, h - 0.05), 0.18, 0.06)
    for side in (-1, 1):
        pen.box(cloth, (side * (x - arm), side * x), (foot, 0.7 * h), (0.02, d - 0.02), 0.08)
    for left, right in parts(arm - x, x - arm, 0.7):
        pen.box(cloth, (left, right), (0.3, 0.46), (0.18, d), 0.07)
        pen.box(cloth, (left, right), (0.46, h), (0.12, 0.33), 0.09)
        if pen.chance(0.12):
            heap(pen.at((left + right) / 2, 0.46, 0.6), 0.35)
        if pen.chance(0.6):
            pen.at(pen.any(left + 0.15, right - 0.15), 0.62, 0.4, pen.any(-0.5, 0.5)).ball(
                "fabric", (0, 0, 0), (0.24, 0.21, 0.1)
            )


armchair = piece((0.75, 1), (0.75, 1.05), (0.75, 0.9), free=0.5, access=0.3)(_seat)
sofa = piece((1.5, 2.4), (0.75, 0.95), (0.85, 1), free=0.3, access=0.4)(_seat)


@piece((1.7, 3.1), (0.75, 0.95), (1.75, 2.2), free=0.35)
def lounge(pen: Pen, x: float, h: float, d: float) -> None:
    """A sofa with a low table, and at times a second one at right angles."""
    _seat(pen, x, h, 0.92)
    if x > 1.2 and pen.chance(0.5):
        _seat(pen.at(-x, 0, (d + 0.92) / 2, math.pi / 2), (d - 0.92) / 2, h, 0.85)
    table.draw(pen.at(0.2, 0, d - 0.6), pen.any(0.35, 0.6), pen.any(0.35, 0.48), 0.6)


@piece((0.45, 1.4), (0.5, 0.85), (0.35, 0.6), free=0.15)
def table(pen: Pen, x: float, h: float, d: float) -> None:
    paint = pen.paint("wood", "wood", "wood", "white", "black", "stone")
    if abs(2 * x - d) < 0.25:
        pen.post(paint, 0, (h - 0.04, h), d / 2, min(x, d / 2))
        pen.post(paint, 0, h - 0.04, d / 2, 0.05)
        pen.post(paint, 0, 0.03, d / 2, d / 4)
    else:
        pen.box(paint, x, (h - pen.any(0.03, 0.09), h), d, 0.01)
        legs(pen, pen.paint(paint, paint, "metal"), x, h - 0.03, d, pen.any(0.015, 0.04))
    clutter(pen, x * 0.8, h, d)


@piece((0.9, 2.5), (0.74, 0.78), (1.6, 2), free=0.8)
def dining(pen: Pen, x: float, h: float, d: float) -> None:
    table.draw(pen.at(z=0.4), x, h, d - 0.8)
    frame, style = pen.paint("wood", "wood", "black", "white", "metal"), pen.any(0, 1)
    seat = pen.paint(frame, "fabric", "leather")
    for a in spread(-x, x, 0.65):
        for z, yaw in ((pen.any(0.2, 0.4), 0), (d - pen.any(0.2, 0.4), math.pi)):
            chair(pen.at(a, 0, z, yaw + pen.any(-0.2, 0.2)), frame, seat, style)


@piece((0.5, 0.5), (1, 1), (0.55, 0.55), free=0.25)
def spare_chair(pen: Pen, x: float, h: float, d: float) -> None:
    chair(
        pen.at(0, 0, d / 2, pen.any(-0.4, 0.4)), pen.paint("wood", "metal"), pen.paint("fabric", "wood"), pen.any(0, 1)
    )


@piece((1.2, 3.2), (0.9, 1.45), (1.95, 2.2), access=0.35)
def bed(pen: Pen, x: float, h: float, d: float) -> None:
    """With its bedside tables."""
    frame, cover = pen.paint("wood", "fabric", "white"), pen.paint("fabric", "fabric", "white")
    half, top = x - 0.5 if x > 1.1 else min(x - 0.05, 0.8), pen.any(0.48, 0.7)
    pen.box(frame, half + 0.04, h, 0.07, 0.02)
    pen.box(frame, half, (pen.pick(0, 0.15), 0.32), (0.07, d - 0.02))
    pen.box("white", half - 0.01, (0.32, top - 0.02), (0.07, d - 0.04), 0.08)
    pen.box(cover, half + 0.03, (pen.any(0.1, 0.35), top + 0.02), (pen.any(0.4, 0.75), d), 0.12)
    if pen.chance(0.5):
        pen.box("fabric", half + 0.045, (0.25, top + 0.035), (d - 0.7, d - 0.15), 0.12)
    if pen.chance(0.25):
        pen.box(frame, half + 0.05, top + 0.15, (d - 0.03, d + 0.02))
    for row in range(pen.pick(1, 2, 2)):
        pillow = pen.paint("white", cover, "fabric")
        for a in spread(-half, half, 0.75):
            pen.plank(
                pillow, (a, top + 0.02, 0.42 + 0.18 * row), (a, top + 0.3, 0.14 + 0.2 * row), 0.31 - 0.07 * row, 0.06
            )
    if pen.chance(0.3):
        heap(pen.at(0, top, 0.6 * d), half)
    stand = pen.paint("wood", "white")
    for side in (-1, 1) if x - half > 0.4 else ():
        at = pen.at(side * (x - 0.21))
        cabinet(at, stand, 0.21, (0.03, 0.56), 0.4, (0.5, 0.25))
        table_lamp(at.at(0, 0.56, 0.2), pen.any(0.4, 0.65))


@piece((0.8, 2.4), (1.8, 2.25), (0.5, 0.65), access=0.5)
def wardrobe(pen: Pen, x: float, h: float, d: float) -> None:
    cabinet(pen, pen.paint("wood", "wood", "white", "plastic"), x, (0.02, h), d)
    clutter(pen, x, h, d, 1.5)


@piece((0.7, 1.9), (0.7, 1.2), (0.38, 0.52), access=0.4)
def dresser(pen: Pen, x: float, h: float, d: float) -> None:
    paint, foot = pen.paint("wood", "wood", "white", "black"), pen.pick(0.02, 0.15)
    legs(pen, paint, x, foot, d)
    cabinet(pen, paint, x, (foot, h), d, (0.7, pen.pick(0.27, 1)))
    clutter(pen, x, h, d)
    if pen.chance(0.3):
        table_lamp(pen.at(0.7 * x, h, d / 2), 0.55)


@piece((0.6, 2.4), (0.9, 2.2), (0.28, 0.42), access=0.4)
def shelves(pen: Pen, x: float, h: float, d: float) -> None:
    paint, has_books = pen.paint("wood", "wood", "white", "metal"), pen.chance(0.7)
    pen.box(paint, x, h, 0.015)
    pen.box(paint, x, (h, h + 0.02), d)
    clutter(pen, x, h + 0.02, d, 2)
    bays = parts(-x, x, max(0.8, x / 2))
    for a in [*(left for left, _ in bays), x]:
        pen.box(paint, (a - 0.012, a + 0.012), h, (0.015, d + 0.002))
    for low, high in parts(0.05, h, max(0.37, h / 6)):
        pen.box(paint, x, (low - 0.025, low), (0.015, d))
        for left, right in bays:
            if pen.chance(0.75):
                span = left + pen.pick(0.02, pen.any(0, 0.25)), right - pen.pick(0.02, pen.any(0, 0.25))
                up = low, low + (high - low) * pen.any(0.5, 0.85)
                pen.box("books" if has_books else "anything", span, up, (0.02, d * pen.any(0.65, 0.95)))
            else:
                clutter(pen.at((left + right) / 2), (right - left) / 2, low, d)


def screen(pen: Pen, x: float, up: float) -> None:
    pen.box("black", x, (up, up + 1.15 * x), 0.04)
    pen.box(pen.pick("screen", "black"), x - 0.015, (up + 0.015, up + 1.15 * x - 0.015), (0.04, 0.043))


@piece((1.1, 2.2), (1.4, 1.5), (0.38, 0.48), access=0.6)
def television(pen: Pen, x: float, h: float, d: float) -> None:
    top = pen.any(0.35, 0.65)
    cabinet(pen, pen.paint("wood", "white", "black"), x, (0.03, top), d)
    pen.box("black", 0.12, (top, top + 0.1), (0.12, 0.24))
    screen(pen.at(z=0.17), min(x, pen.any(0.45, 0.8)), top + 0.08)


@piece((1.2, 1.9), (2.3, 2.3), (0.3, 0.55), access=0.7)
def fireplace(pen: Pen, x: float, h: float, d: float) -> None:
    paint = pen.paint("stone", "brick", "white")
    for side in (-1, 1):
        pen.box(paint, (side * 0.4, side * x), 0.8, d)
    pen.box(paint, x, (0.8, pen.pick(1.2, h)), d)
    pen.box("black", 0.4, 0.8, 0.08)
    pen.box("stone", x + 0.02, 0.06, d + 0.3)
    pen.box(pen.pick("wood", "white"), x + 0.06, (1.15, 1.23), d + 0.12)
    clutter(pen.at(z=d - 0.05), x, 1.23, 0.15)


@piece((0.4, 0.8), (0.7, 1.9), (0.5, 0.7), free=0.1)
def plant(pen: Pen, x: float, h: float, d: float) -> None:
    pen, leaves, pot = pen.at(z=d / 2), pen.paint("foliage"), pen.any(0.2, 0.45)
    pen.post(pen.pick("white", "plastic", "stone"), 0, pot, 0, pen.any(0.12, 0.2))
    pen.post("bark", 0, 0.8 * h, 0, 0.015)
    for _ in range(14):
        leaf, up = pen.at(yaw=pen.any(0, 6.3)), pen.any(pot + 0.2 * (h - pot), h)
        leaf.ball(leaves, (0, up, x * pen.any(0.2, 0.6)), (pen.any(0.04, 0.12), pen.any(0.03, 0.14), x * 0.45))


@piece((0.4, 1.1), (0.6, 1.7), (0.3, 0.45))
def leaning(pen: Pen, x: float, h: float, d: float) -> None:
    """Boards, frames and brooms against a wall."""
    for _ in range(pen.pick(1, 2, 3)):
        a, half = pen.any(-0.5, 0.5) * x, pen.pick(0.015, x / 2)
        top = a + pen.any(-0.05, 0.05), h * pen.any(0.6, 1), 0.03
        pen.plank(pen.pick("wood", "anything"), (a, 0, d * pen.any(0.5, 1)), top, half, 0.015)


@piece((0.4, 0.4), (1.4, 1.8), (0.4, 0.4))
def floor_lamp(pen: Pen, x: float, h: float, d: float) -> None:
    table_lamp(pen.at(z=d / 2), h)


@piece((0.3, 0.7), (0.25, 0.7), (0.3, 0.6), free=0.2)
def oddment(pen: Pen, x: float, h: float, d: float) -> None:
    """A bin, a bag, a pouffe, cartons or a heap of clothes."""
    match pen.pick("bin", "bag", "pouffe", "carton", "heap", "stack"):
        case "bin":
            pen.post(pen.pick("plastic", "metal", "black"), 0, h, d / 2, min(x, d / 2))
        case "bag":
            pen.ball("fabric", (0, 0.35 * h, d / 2), (x, 0.5 * h, d / 2))
        case "pouffe":
            pen.box(pen.pick("fabric", "leather"), x, 0.42, d, 0.08)
        case "heap":
            heap(pen.at(z=d / 2), x)
        case "stack":
            for low, high in parts(0, 2 * h, 0.3):
                pen.at(yaw=pen.any(-0.2, 0.2)).box("anything", x * pen.any(0.6, 1), (low, high), d, 0.01)
        case "carton":
            pen.at(yaw=pen.any(-0.2, 0.2)).box("anything", x, h, d, 0.01)


@piece((0.35, 1.4), (0.4, 0.95), (0.04, 0.04), above=(1.05, 1.4))
def picture(pen: Pen, x: float, h: float, d: float) -> None:
    border = pen.pick(0, 0.02, 0.04)
    pen.box(pen.pick("black", "wood", "white"), x, h, 0.025)
    if pen.chance(0.4):
        pen.box("white", x - border, (border, h - border), (0.025, 0.027))
        border += 0.07
    pen.box("picture", x - border, (border, h - border), (0.025, 0.03))


@piece((1.2, 2.4), (0.7, 1.1), (0.04, 0.04), above=(1.05, 1.2))
def pictures(pen: Pen, x: float, h: float, d: float) -> None:
    for left, right in parts(-x, x, pen.any(0.4, 0.7)):
        for low, high in parts(0, h, 0.55):
            picture.draw(pen.at((left + right) / 2, low), (right - left) * pen.any(0.33, 0.45), 0.85 * (high - low), d)


@piece((0.5, 1.3), (0.8, 1.4), (0.04, 0.04), above=(0.6, 1))
def mirror(pen: Pen, x: float, h: float, d: float) -> None:
    pen.box(pen.pick("wood", "metal", "white"), x, h, 0.03)
    pen.box("mirror", x - 0.05, (0.05, h - 0.05), d)


@piece((0.5, 1.4), (0.4, 0.7), (0.22, 0.22), above=(1.2, 1.5))
def wall_shelf(pen: Pen, x: float, h: float, d: float) -> None:
    paint = pen.paint("wood", "white")
    for low, _ in parts(0, h, 0.35):
        pen.box(paint, x, (low, low + 0.03), d)
        clutter(pen, x, low + 0.03, d, 4)


@piece((0.1, 0.3), (0.12, 0.3), (0.03, 0.1), above=(0.3, 2))
def wall_fitting(pen: Pen, x: float, h: float, d: float) -> None:
    """A switch, a vent, a clock or a sconce."""
    if pen.chance(0.3):
        pen.ball(pen.pick("shade", "white", "black"), (0, x, 0), (x, x, d))
    else:
        pen.box(pen.pick("white", "white", "metal", "plastic"), x / 1.5, h / 1.5, d / 3, 0.005)


@piece((0.6, 1.4), (0.4, 0.6), (0.12, 0.12), above=(0.12, 0.15))
def radiator(pen: Pen, x: float, h: float, d: float) -> None:
    paint = pen.paint("white")
    for left, right in parts(-x, x, 0.12):
        pen.box(paint, (left + 0.01, right - 0.01), h, (0.03, d), 0.03)


@piece((0.6, 1.6), (1.8, 1.9), (0.3, 0.55))
def coats(pen: Pen, x: float, h: float, d: float) -> None:
    pen.box("wood", x, (h - 0.03, h), d)
    for a in spread(-x, x, 0.14):
        pen.box("fabric", (a - 0.06, a + 0.06), (pen.any(0.5, 1.1), h - 0.1), (0.02, d * pen.any(0.8, 1)), 0.06)
    clutter(pen, x, h, d)


@piece((0.4, 1.8), (0.4, 1.9), (0.4, 1.2), free=0.6)
def block(pen: Pen, x: float, h: float, d: float) -> None:
    """All that a plain house is furnished with."""
    pen.box("box", x, h * pen.any(0.6, 1), d)
