"""Floor plans: rectangular rooms, and the openings between them and to the outside."""

import math
from dataclasses import dataclass, field
from itertools import combinations

from scipy.cluster.hierarchy import DisjointSet

from panopose.render.places.pen import Material, Pen, Rectangle, Span, parts

SKIN = 0.07
"""Each room has its own half of a wall, so that the two faces can differ."""
WINDOWS = {"closet": 0, "kitchen": 0.6, "bathroom": 0.6, "shop": 0.4, "church": 1.5}
"""How much likelier than in other rooms they are."""


@dataclass(frozen=True)
class Opening:
    kind: str
    """door, shut, gap, arch, hatch, open (no wall at all), glazing or window."""
    x: float
    half: float
    low: float
    high: float
    is_first: bool = True
    """Of the two rooms that share it, the first draws what they share."""


@dataclass
class Wall:
    pen: Pen
    """At the middle of its foot, on the face that the room sees."""
    half: float
    openings: list[Opening] = field(default_factory=list)
    shared: list[Span] = field(default_factory=list)

    def along(self, x: float, z: float) -> float:
        return (x - self.pen.origin[0]) * self.pen.cos - (z - self.pen.origin[2]) * self.pen.sin

    def outer_spans(self) -> list[Span]:
        ends = [-self.half, *(end for span in sorted(self.shared) for end in span), self.half]
        return [(a, b) for a, b in zip(ends[::2], ends[1::2], strict=True) if b - a > 1.3]


class Room:
    def __init__(self, pen: Pen, area: Rectangle, kind: str, height: float) -> None:
        self.area, self.kind, self.height = area, kind, height
        self.wall_paint: Material = "white"
        self.floor_paint: Material = "floor"
        self.well: Rectangle | None = None
        """A hole in the floor, where stairs lead down."""
        left, right, back, front = area
        self.half_x, self.half_z = (right - left) / 2 - SKIN, (front - back) / 2 - SKIN
        self.pen = pen.at((left + right) / 2, 0, (back + front) / 2)
        halves = self.half_x, self.half_z
        self.walls = [Wall(self.pen.at(yaw=k * math.pi / 2).at(z=-halves[1 - k % 2]), halves[k % 2]) for k in range(4)]

    @property
    def square_metres(self) -> float:
        return 4 * self.half_x * self.half_z


def size_of(area: Rectangle) -> float:
    return (area[1] - area[0]) * (area[3] - area[2])


def divided(pen: Pen, area: Rectangle, largest: Span, narrowest: float = 1.6) -> list[Rectangle]:
    """Cut `area` in two until each part is under a size that is drawn from `largest`, in square metres."""
    left, right, back, front = area
    width, depth = right - left, front - back
    is_wide = width * pen.any(0.85, 1.18) > depth
    length = width if is_wide else depth
    if length < 2 * narrowest or (width * depth < pen.any(*largest) and length < 2.3 * min(width, depth)):
        return [area]
    cut = pen.any(max(narrowest, 0.22 * length), min(length - narrowest, 0.78 * length))
    if is_wide:
        halves = (left, left + cut, back, front), (left + cut, right, back, front)
    else:
        halves = (left, right, back, back + cut), (left, right, back + cut, front)
    return [part for half in halves for part in divided(pen, half, largest, narrowest)]


@dataclass(frozen=True)
class Border:
    """Where two rooms touch."""

    rooms: tuple[Room, Room]
    walls: tuple[Wall, Wall]
    span: Span
    """Along the first wall."""

    def pierce(self, kind: str, x: float, half: float, low: float, high: float) -> None:
        first, second = self.walls
        first.openings.append(Opening(kind, x, half, low, high))
        second.openings.append(Opening(kind, second.along(*first.pen.outside(x, 0, 0)[::2]), half, low, high, False))


def borders_of(rooms: list[Room]) -> list[Border]:
    """Those that are long enough for a door. The walls note all of them."""
    borders = []
    for first, second in combinations(rooms, 2):
        a, b = first.area, second.area
        for side, gap in enumerate((a[2] - b[3], a[0] - b[1], a[3] - b[2], a[1] - b[0])):
            k = 2 * (side % 2)
            low, high = max(a[k], b[k]), min(a[k + 1], b[k + 1])
            if abs(gap) < 1e-6 and high > low:
                walls = first.walls[side], second.walls[(side + 2) % 4]
                for wall in walls:
                    start, end = sorted((wall.along(low, low), wall.along(high, high)))
                    wall.shared.append((start, end))
                if high - low > 1.04:
                    borders.append(Border((first, second), walls, walls[0].shared[-1]))
    return borders


def connect(pen: Pen, rooms: list[Room], loops: float, shut: float, openness: float, doors: float = 0.4) -> None:
    """Join all rooms, by corridors where there are any, and pierce a share `loops` of the other borders too."""
    joined, door_height = DisjointSet(range(len(rooms))), pen.any(1.98, 2.15)
    private = {"bathroom", "closet", "bedroom", "office"}

    def privacy(border: Border) -> float:
        return sum((room.kind in private) - 2 * (room.kind == "corridor") for room in border.rooms) + pen.any(0, 1)

    for border in sorted(borders_of(rooms), key=privacy):
        first, second = border.rooms
        is_public = not private & {first.kind, second.kind}
        if not joined.merge(rooms.index(first), rooms.index(second)) and not pen.chance(loops + 0.4 * is_public):
            continue
        start, end = border.span
        middle, room_for, ceiling = (start + end) / 2, (end - start) / 2 - SKIN, min(first.height, second.height)
        if pen.chance(openness if is_public else openness / 8):
            border.pierce("open", middle, room_for + 0.001, 0, ceiling - pen.pick(0, 0, pen.any(0.1, 0.25)) - 0.001)
            second.wall_paint, second.floor_paint = first.wall_paint, pen.pick(first.floor_paint, second.floor_paint)
            continue
        kind, half, high = "shut" if pen.chance(shut) else "door", pen.any(0.39, 0.48), door_height
        if is_public and not pen.chance(doors):
            kind, half = pen.pick("gap", "gap", "arch", "door"), pen.any(0.45, 1.2)
            high = min(ceiling - 0.1, pen.any(2.05, 2.6) + 0.25 * (kind == "arch"))
        half = min(half, room_for - 0.06)
        slack = room_for - half - 0.06
        x = middle + slack * pen.pick(-0.95, 0.95, pen.any(-1, 1))
        border.pierce(kind, x, half, 0, high)
        low, high = max((start, x - half), (x + half, end), key=lambda span: span[1] - span[0])
        if high - low > 1.5 and pen.chance(openness / 3) and (is_public or "office" in (first.kind, second.kind)):
            kind, sill = ("hatch", 1.0) if "kitchen" in (first.kind, second.kind) else ("glazing", pen.pick(0.1, 0.9))
            border.pierce(kind, (low + high) / 2, (high - low) / 2 - 0.3, sill, door_height)


def add_windows(pen: Pen, rooms: list[Room], share: float) -> None:
    """Windows of one style, and a few shut doors, in about `share` of the outer walls."""
    sill, drop, width, spacing = pen.any(0.5, 1.1), pen.any(0.15, 0.6), pen.any(0.4, 1.0), pen.any(2.2, 4)
    for room in rooms:
        for wall in room.walls:
            for span in wall.outer_spans():
                is_lit, is_glazed = pen.chance(share * WINDOWS.get(room.kind, 1)), pen.chance(0.15)
                for start, end in parts(*span, spacing * max(1, room.height / 4)):
                    x, most = (start + end) / 2, (end - start) / 2 - 0.25
                    top = min(room.height - drop, max(2.2, 0.8 * room.height))
                    if not is_lit:
                        if pen.chance(0.2):
                            wall.openings.append(Opening("shut", x, min(0.45, most), 0, 2.05))
                    elif room.kind == "bathroom":
                        wall.openings.append(Opening("window", x, min(0.4, most), 1.25, max(top, 1.9)))
                    elif is_glazed:
                        wall.openings.append(Opening("window", x, most, 0.08, max(top, 2.1)))
                    else:
                        wall.openings.append(Opening("window", x, min(width * pen.any(1, 1.3), most), sill, top))
