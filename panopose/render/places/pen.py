"""A pen that draws solids and lamps in a frame of its own, with the few paints of one place."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from panopose.render.lit import paints
from panopose.render.lit.world import Lamp, World
from panopose.render.solids import Paint, Shape, Solid, any_colour, patchy, plain

T = TypeVar("T")
Span = tuple[float, float]
Point = tuple[float, float, float]
"""Across, up from the floor, and ahead."""
Rectangle = tuple[float, float, float, float]
"""The least and the greatest x, then z."""
Material = Paint | str
"""A name stands for any of the place's paints of that kind."""

UPRIGHT = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])
VARIANTS = {"wall": 4, "wood": 3, "fabric": 5, "picture": 6, "anything": 6, "facade": 5, "car_paint": 4, "box": 12}
VARIANTS |= {
    "plastic": 3,
    "floor": 2,
    "tiles": 2,
    "rug": 2,
    "books": 2,
    "foliage": 2,
    "metal": 2,
    "white": 2,
    "pastel": 5,
}


@dataclass(frozen=True)
class Place:
    world: World
    areas: Sequence[Rectangle]
    """The rooms, or the parts of the ground, where a camera may stand if nothing else does."""
    panes: Sequence[Solid] = ()
    """The glass of its windows, which the picture does not show."""


@dataclass
class Drawing:
    rng: np.random.Generator
    solids: list[Solid] = field(default_factory=list)
    lamps: list[Lamp] = field(default_factory=list)
    panes: list[Solid] = field(default_factory=list)
    palette: dict[tuple[str, int], Paint] = field(default_factory=dict)

    def paint(self, name: str) -> Paint:
        key = name, int(self.rng.integers(VARIANTS.get(name, 1)))
        if key not in self.palette:
            self.palette[key] = _mixed(name, self.rng.spawn(1)[0])
        return self.palette[key]


def _mixed(name: str, rng: np.random.Generator) -> Paint:
    match name:
        case "white":
            return plain(rng, rng.uniform(215, 245) * np.array([1, 0.99, rng.uniform(0.92, 1)]), 0.005, gloss=0.05)
        case "black":
            return plain(rng, np.full(3, rng.uniform(15, 45)), gloss=0.1)
        case "pastel":
            return plain(rng, rng.uniform(185, 240, 3), 0.003)
        case "light" | "shade" | "glare":
            colour = np.array([250, 250, 255] if name == "glare" else [255, 240, rng.uniform(190, 240)])
            return Paint(plain(rng, colour, 0).texture, glow={"light": 6, "shade": 1.2, "glare": 3}[name])
        case "mirror":
            return plain(rng, (170, 180, 180), 0, gloss=0.9)
        case "units":
            return _mixed(rng.choice(["wood", "wood", "white", "plastic"]), rng)
        case "worktop":
            return _mixed(rng.choice(["stone", "stone", "wood", "white", "black"]), rng)
        case "box":
            flat = plain(rng, rng.uniform(30, 230, 3) if rng.random() < 0.6 else any_colour(rng), 0.003)
            return (flat, flat, patchy(rng, rng.uniform(1, 4)), paints.picture(rng))[rng.integers(4)]
    paint: Paint = getattr(paints, name)(rng)
    return paint


class Pen:
    """Its x axis runs along a wall, z points out of it, and heights count upward.

    A single number in place of a span means ±x, or from 0 to that height or z.
    """

    def __init__(self, drawing: Drawing, origin: Point = (0, 0, 0), yaw: float = 0) -> None:
        self.drawing, self.rng, self.origin, self.yaw = drawing, drawing.rng, origin, yaw
        self.cos, self.sin = math.cos(yaw), math.sin(yaw)
        self.R = np.array([[self.cos, 0, self.sin], [0, 1, 0], [-self.sin, 0, self.cos]])

    def any(self, low: float, high: float) -> float:
        return low + (high - low) * self.rng.random()

    def chance(self, share: float) -> bool:
        return self.rng.random() < share

    def pick(self, *choices: T) -> T:
        return choices[int(self.rng.random() * len(choices))]

    def paint(self, *materials: Material) -> Paint:
        material = self.pick(*materials) if len(materials) > 1 else materials[0]
        return self.drawing.paint(material) if isinstance(material, str) else material

    def outside(self, x: float, up: float, z: float) -> Point:
        """The same point in the place's frame."""
        left, floor, back = self.origin
        return left + self.cos * x + self.sin * z, floor + up, back - self.sin * x + self.cos * z

    def at(self, x: float = 0, up: float = 0, z: float = 0, yaw: float = 0) -> "Pen":
        return Pen(self.drawing, self.outside(x, up, z), self.yaw + yaw)

    def box(self, paint: Material, x: Span | float, up: Span | float, z: Span | float, rounding: float = 0) -> None:
        left, right = x if isinstance(x, tuple) else (-x, x)
        low, high = up if isinstance(up, tuple) else (0, up)
        back, front = z if isinstance(z, tuple) else (0, z)
        half = abs(right - left) / 2, abs(high - low) / 2, abs(front - back) / 2
        centre = (left + right) / 2, (low + high) / 2, (back + front) / 2
        self._add(Shape.CUBE, paint, centre, half, self.R, min(rounding, *half))

    def post(self, paint: Material, x: float, up: Span | float, z: float, radius: float) -> None:
        low, high = up if isinstance(up, tuple) else (0, up)
        self._add(Shape.CYLINDER, paint, (x, (low + high) / 2, z), (radius, radius, (high - low) / 2), UPRIGHT)

    def ball(self, paint: Material, centre: Point, half: Point | float) -> None:
        self._add(Shape.BALL, paint, centre, half if isinstance(half, tuple) else (half, half, half), self.R)

    def rod(self, paint: Material, start: Point, end: Point, radius: float) -> None:
        self.plank(paint, start, end, radius, radius, Shape.CYLINDER)

    def plank(
        self, paint: Material, start: Point, end: Point, wide: float, thick: float, shape: Shape = Shape.CUBE
    ) -> None:
        """`wide` and `thick` are halves, and `wide` is level."""
        x, up, z = (b - a for a, b in zip(start, end, strict=True))
        yaw, pitch = self.yaw + math.atan2(x, z), math.atan2(up, math.hypot(x, z))
        cy, sy, cp, sp = math.cos(yaw), math.sin(yaw), math.cos(pitch), math.sin(pitch)
        R = np.array([[cy, sy * sp, sy * cp], [0, cp, -sp], [-sy, cy * sp, cy * cp]])
        centre = start[0] + x / 2, start[1] + up / 2, start[2] + z / 2
        self._add(shape, paint, centre, (wide, thick, math.hypot(x, up, z) / 2), R)

    def pane(self, half: float, low: float, high: float, z: float) -> None:
        centre, size = self._in_world((0, (low + high) / 2, z)), np.array([half, (high - low) / 2, 0.002])
        self.drawing.panes.append(Solid(Shape.CUBE, centre, size, self.R, Paint(np.zeros((1, 1, 3)))))

    def lamp(self, centre: Point, colour: np.ndarray, radius: float = 0.15, is_window: bool = False) -> None:
        self.drawing.lamps.append(Lamp(self._in_world(centre), colour, radius, self.R[:, 2] if is_window else None))

    def _in_world(self, point: Point) -> np.ndarray:
        x, up, z = self.outside(*point)
        return np.array([x, -up, z])

    def _add(
        self, shape: Shape, paint: Material, centre: Point, half: Point, R: np.ndarray, rounding: float = 0
    ) -> None:
        if min(half) > 2e-4:
            solid = Solid(shape, self._in_world(centre), np.array(half), R, self.paint(paint), rounding=rounding)
            self.drawing.solids.append(solid)


def spread(low: float, high: float, spacing: float) -> list[float]:
    """The middles of equal parts, each about `spacing` long."""
    return [(a + b) / 2 for a, b in parts(low, high, spacing)]


def parts(low: float, high: float, spacing: float) -> list[Span]:
    count = max(1, round((high - low) / spacing))
    return [(low + (high - low) * k / count, low + (high - low) * (k + 1) / count) for k in range(count)]
