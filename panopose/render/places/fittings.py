"""What is built into kitchens, bathrooms and stairwells, and the furniture of offices, shops and halls."""

import math

import numpy as np

from panopose.render.places.furniture import cabinet, chair, clutter, dining, legs, piece, screen, shelves
from panopose.render.places.pen import Material, Pen, Point, parts, spread


def _worktop(pen: Pen, x: float, d: float) -> None:
    pen.box("black", x - 0.01, 0.1, d - 0.07)
    cabinet(pen, pen.paint("units"), x, (0.1, 0.87), d, (0.55, pen.pick(0.3, 1, 1)))
    pen.box("worktop", x + 0.01, (0.87, 0.91), d + 0.03, 0.01)
    clutter(pen, x, 0.91, d)


def _tap(pen: Pen, up: float) -> None:
    pen.post("metal", 0, (up, up + 0.25), 0.1, 0.014)
    pen.rod("metal", (0, up + 0.25, 0.1), (0, up + 0.21, 0.27), 0.012)


@piece((0.4, 1.2), (0.92, 0.92), (0.6, 0.6))
def counter(pen: Pen, x: float, h: float, d: float) -> None:
    _worktop(pen, x, d)


@piece((1.2, 3), (0.92, 0.92), (0.6, 0.6), access=0.7)
def sink(pen: Pen, x: float, h: float, d: float) -> None:
    _worktop(pen, x, d)
    pen.box("metal", 0.35, (0.91, 0.915), (0.14, 0.54))
    _tap(pen, 0.91)


@piece((1.6, 4.4), (2.1, 2.3), (0.6, 0.6), access=0.7)
def kitchen(pen: Pen, x: float, h: float, d: float) -> None:
    _worktop(pen, x, d)
    pen.box("tiles", x, (0.91, 1.45), 0.01)
    hob = pen.any(-1, 1) * max(0, x - 0.7)
    cooker = pen.at(hob)
    cooker.box("metal", 0.3, (0.1, 0.915), d + 0.035)
    cooker.box("black", 0.26, (0.25, 0.7), d + 0.04)
    cooker.box("black", 0.28, (0.915, 0.925), (0.06, d - 0.03))
    cooker.box("metal", 0.3, (1.55, 1.68), 0.48)
    cooker.box(pen.pick("metal", "units"), pen.pick(0.14, 0.3), (1.68, h), 0.3)
    for left, right in ((-x, hob - 0.3), (hob + 0.3, x)):
        cabinet(pen.at((left + right) / 2), pen.paint("units"), (right - left) / 2, (1.42, h), 0.35)


@piece((1.2, 2.6), (0.92, 0.92), (1.1, 1.4), free=0.9, access=0.4)
def island(pen: Pen, x: float, h: float, d: float) -> None:
    _worktop(pen.at(z=0.45), x, d - 0.45)
    seat = pen.paint("wood", "leather", "black")
    for a in spread(-x, x, 0.65):
        pen.post(seat, a, (0.64, 0.7), 0.2, 0.18)
        legs(pen.at(a, 0, 0.03), seat, 0.17, 0.64, 0.34, 0.012)


@piece((0.6, 0.95), (1.6, 2), (0.65, 0.72), access=0.6)
def fridge(pen: Pen, x: float, h: float, d: float) -> None:
    cabinet(pen, pen.paint("metal", "metal", "white"), x, (0.02, h), d, (0.6, 1))


@piece((0.6, 0.65), (0.85, 0.95), (0.6, 0.65), access=0.5)
def washer(pen: Pen, x: float, h: float, d: float) -> None:
    pen.box("white", x, h, d, 0.02)
    pen.ball("black", (0, h / 2, d), (0.2, 0.2, 0.04))
    clutter(pen, x, h, d)


@piece((1.4, 1.8), (0.5, 0.6), (0.7, 0.85))
def bath(pen: Pen, x: float, h: float, d: float) -> None:
    white = pen.paint("white")
    pen.box(white, x - 0.01, 0.15, d - 0.01)
    for z in ((0, 0.08), (d - 0.08, d)):
        pen.box(white, x, h, z, 0.035)
    for side in (-1, 1):
        pen.box(white, (side * (x - 0.1), side * (x - 0.002)), h - 0.002, (0.04, d - 0.04), 0.035)
    _tap(pen, h)


@piece((0.8, 1.1), (2, 2.1), (0.8, 0.95))
def shower(pen: Pen, x: float, h: float, d: float) -> None:
    pen.box("white", x, 0.08, d, 0.02)
    pen.box("tiles", x, h, 0.02)
    pen.post("metal", 0, (1, h), 0.05, 0.012)
    pen.post("metal", 0, (h - 0.02, h), 0.16, 0.1)
    pen.box(pen.pick("tiles", "white"), (-x, 0.04 - x), h, d)
    pen.rod("metal", (-x, h, d), (x, h, d), 0.015)
    cloth = pen.paint("white", "fabric")
    for a in spread(-x, pen.any(-0.5, 0.5) * x, 0.08):
        pen.post(cloth, a, (0.15, h), d - pen.any(0.03, 0.06), 0.05)


@piece((0.55, 0.6), (0.8, 0.8), (0.68, 0.72), access=0.3)
def toilet(pen: Pen, x: float, h: float, d: float) -> None:
    white = pen.paint("white")
    pen.box(white, 0.2, (0.38, h), 0.19, 0.04)
    pen.box(white, 0.12, 0.36, (0.05, 0.52), 0.08)
    pen.ball(white, (0, 0.3, 0.43), (0.18, 0.13, 0.25))
    pen.ball(white, (0, 0.41, 0.43), (0.2, 0.035, 0.26))


@piece((0.55, 1.6), (1.9, 2.05), (0.45, 0.55), access=0.5)
def vanity(pen: Pen, x: float, h: float, d: float) -> None:
    cabinet(pen, pen.paint("units", "white"), x, (pen.pick(0.03, 0.35), 0.82), d)
    pen.box(pen.pick("worktop", "white"), x + 0.01, (0.82, 0.86), d + 0.02)
    pen.ball("white", (0, 0.87, 0.3), (0.24, 0.06, 0.17))
    _tap(pen, 0.82)
    pen.box(pen.pick("wood", "metal", "white"), x - 0.03, (1.08, h), 0.025)
    pen.box("mirror", x - 0.06, (1.11, h - 0.03), 0.03)
    clutter(pen, x, 0.86, d / 2)


@piece((0.4, 0.7), (0.5, 0.8), (0.09, 0.09), above=(0.6, 1))
def towel(pen: Pen, x: float, h: float, d: float) -> None:
    pen.rod("metal", (-x, h - 0.02, 0.06), (x, h - 0.02, 0.06), 0.01)
    pen.box(pen.pick("fabric", "white"), 0.75 * x, h, (0.035, d), 0.02)


def railing(pen: Pen, paint: Material, start: Point, end: Point, spacing: float = 0.14) -> None:
    """`start` and `end` are at its foot."""
    pen.plank(paint, (start[0], start[1] + 0.92, start[2]), (end[0], end[1] + 0.92, end[2]), 0.03, 0.025)
    for share in spread(0, 1, spacing / math.dist(start, end)):
        x, up, z = (a + share * (b - a) for a, b in zip(start, end, strict=True))
        pen.post(paint, x, (up - 0.08, up + 0.91), z, 0.015)


def stairs(pen: Pen, x: float, h: float, d: float, way: int) -> None:
    """A flight along the wall, up to a landing at `way` × `x`."""
    tread, side = pen.paint("wood", "wood", "carpet", "stone"), pen.paint("white", "white", "wood")
    steps, is_open = round(h / 0.18), pen.chance(0.3)
    run = (2 * x - 0.5) / steps
    for k in range(steps):
        left, up = k * run - x, (k + 1) * h / steps
        right = left + run if k < steps - 1 else x
        pen.box(tread, (way * (left - 0.025), way * right), (up - 0.04, up), d + 0.02)
        if not is_open:
            pen.box(side, (way * left, way * right), up - 0.04, d)
    if is_open:
        pen.plank(side, (-way * x, -0.05, d - 0.04), (way * (x - 0.5), h - 0.1, d - 0.04), 0.025, 0.1)
    railing(pen, pen.paint(side, "black", "wood"), (-way * x, 0.1, d - 0.04), (way * (x - 0.5), h + 0.1, d - 0.04))


def stairwell(pen: Pen, x: float, h: float, d: float, wall: Material) -> None:
    """Stairs that lead down, and the railing around their hole."""
    way, below, paint = pen.pick(-1, 1), pen.at(up=-h), pen.paint("white", "wood", "black")
    stairs(below, x, h - 0.01, min(d, 1.05), way)
    below.box("floor", x, -0.1, d)
    for z in ((-0.1, 0.005), (d - 0.005, d + 0.1)):
        below.box(wall, x, h - 0.02, z)
    for side in (-1, 1):
        below.box(wall, (side * (x - 0.005), side * (x + 0.1)), h - 0.02, d)
    railing(pen, paint, (-x, 0, d), (x, 0, d))
    railing(pen, paint, (-way * x, 0, 0), (-way * x, 0, d))
    pen.lamp((0, -0.6, d / 2), np.full(3, 0.15))


def _swivel_chair(pen: Pen) -> None:
    cloth = pen.paint("black", "black", "fabric")
    pen.post("black", 0, 0.45, 0, 0.03)
    for yaw in (0.3, 1.35, 2.4):
        pen.at(yaw=yaw).box("black", 0.3, (0.04, 0.08), (-0.02, 0.02))
    pen.box(cloth, 0.24, (0.43, 0.51), (-0.23, 0.24), 0.04)
    pen.box(cloth, 0.22, (0.55, pen.any(0.9, 1.15)), (-0.29, -0.22), 0.035)
    for x in (-0.27, 0.27):
        pen.box("black", (x - 0.025, x + 0.025), (0.65, 0.68), (-0.24, 0.1))


@piece((1, 2.1), (0.74, 0.76), (1.2, 1.45), free=0.15)
def desk(pen: Pen, x: float, h: float, d: float) -> None:
    top = pen.paint("units")
    pen.box(top, x, (h - 0.035, h), d - 0.6)
    legs(pen, pen.paint("metal", top), x, h - 0.035, d - 0.6, 0.02)
    if pen.chance(0.5):
        cabinet(pen.at(x - 0.3), top, 0.21, (0.03, 0.65), d - 0.65, (0.5, 0.3))
    if pen.chance(0.8):
        monitor = pen.at(pen.any(-0.4, 0.4) * x, h, 0.2, pen.any(-0.3, 0.3))
        monitor.box("black", 0.05, 0.15, (-0.04, 0.02))
        screen(monitor, pen.any(0.22, 0.32), 0.12)
        monitor.box("black", 0.22, 0.02, (0.2, 0.34))
    clutter(pen, x, h, d - 0.6)
    _swivel_chair(pen.at(pen.any(-0.4, 0.1) * x, 0, d - pen.any(0.3, 0.5), math.pi + pen.any(-0.9, 0.9)))


@piece((1.5, 1.8), (1.1, 1.6), (1.4, 1.5))
def cubicle(pen: Pen, x: float, h: float, d: float) -> None:
    pen.box("carpet", x, h, 0.05)
    pen.box("carpet", (-x, 0.05 - x), h, (0.05, 0.9))
    desk.draw(pen.at(0.03, 0, 0.05), x - 0.03, 0.75, d - 0.05)


@piece((1.6, 4.5), (0.74, 0.76), (1.8, 2.4), free=0.9)
def meeting(pen: Pen, x: float, h: float, d: float) -> None:
    dining.draw(pen, x, h, d)


@piece((1.2, 3), (0.9, 1.2), (0.04, 0.04), above=(0.85, 1))
def board(pen: Pen, x: float, h: float, d: float) -> None:
    pen.box("metal", x, h, 0.02)
    pen.box(pen.pick("white", "white", "black", "carpet"), x - 0.025, (0.025, h - 0.025), 0.025)
    for k in range(pen.pick(0, 0, 3, 7)):
        sheet = pen.at(pen.any(0.15 - x, x - 0.15), pen.any(0.05, h - 0.35))
        sheet.box(pen.pick("white", "picture"), 0.105, 0.3, 0.026 + 0.001 * k)


@piece((1.2, 1.8), (0.73, 0.76), (1, 1.1))
def school_desk(pen: Pen, x: float, h: float, d: float) -> None:
    pen.box("units", x, (h - 0.03, h), (0.5, d))
    legs(pen.at(z=0.5), "black", x, h - 0.03, d - 0.5, 0.015)
    for a in spread(-x, x, 0.7):
        chair(pen.at(a, 0, pen.any(0.2, 0.4), pen.any(-0.2, 0.2)), "black", "worktop", 0.1)


@piece((2, 4), (0.85, 1), (0.5, 0.55))
def bench(pen: Pen, x: float, h: float, d: float) -> None:
    pen.box("units", x, (0.41, 0.46), (0.05, d))
    pen.plank("units", (0, 0.5, 0.08), (0, h, 0.02), x, 0.02)
    for side in (-1, 1):
        pen.box("units", (side * (x - 0.05), side * (x + 0.002)), 0.62, d)


@piece((2, 4), (0.9, 1), (0.55, 0.6))
def seats(pen: Pen, x: float, h: float, d: float) -> None:
    for left, right in parts(-x, x, 0.56):
        pen.box("carpet", (left + 0.03, right - 0.03), (0.35, 0.47), (0.08, d), 0.05)
        pen.box("carpet", (left + 0.03, right - 0.03), (0.4, h), 0.1, 0.05)
        pen.box("black", (left - 0.025, left + 0.025), 0.62, d - 0.1)


@piece((2, 4), (1.3, 2.3), (0.8, 1))
def gondola(pen: Pen, x: float, h: float, d: float) -> None:
    """A shop's shelves, back to back."""
    for yaw in (0, math.pi):
        shelves.draw(pen.at(0, 0, d / 2, yaw), x, h, d / 2)


@piece((1, 2.6), (0.6, 3), (0.9, 1.3), free=0.6)
def crates(pen: Pen, x: float, h: float, d: float) -> None:
    pen.box("wood", x, 0.12, d)
    for left, right in parts(-x, x, 0.9):
        for low, high in parts(0.12, h * pen.any(0.5, 1), 0.7):
            pen.box("anything", (left + pen.any(0, 0.1), right - 0.02), (low, high), (0.02, d - pen.any(0, 0.2)), 0.02)


@piece((0.5, 0.9), (1.4, 2.2), (0.5, 0.9), free=0.7)
def statue(pen: Pen, x: float, h: float, d: float) -> None:
    pen.box(pen.pick("white", "stone"), x, 0.45 * h, d)
    paint = pen.paint("stone", "metal", "white")
    for share in (0.55, 0.68, 0.8, 0.92):
        pen.ball(paint, (pen.any(-0.1, 0.1), share * h, d / 2), (x * pen.any(0.3, 0.7), 0.11 * h, d / 4))
