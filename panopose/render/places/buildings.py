"""Homes, offices and halls: their plans, their paints, and what is seen from their windows."""

import math

from panopose.render.places.outdoors import surround
from panopose.render.places.pen import Material, Pen, Rectangle
from panopose.render.places.plans import Room, add_windows, connect, divided, size_of
from panopose.render.places.rooms import furnish
from panopose.render.places.shells import Style, any_style, draw_floor, draw_shell

HALLS = {
    "classroom": ((6, 12), (2.8, 3.8)),
    "open office": ((8, 18), (2.6, 3.6)),
    "shop": ((6, 18), (2.8, 4.5)),
    "restaurant": ((6, 14), (2.7, 4.5)),
    "auditorium": ((9, 18), (3.5, 7)),
    "lobby": ((7, 18), (2.8, 6)),
    "church": ((8, 24), (4.5, 9)),
    "hall": ((8, 28), (3.5, 9)),
    "warehouse": ((8, 30), (3, 8)),
}
"""The ranges of their sides and heights."""


def home(pen: Pen, is_for_walk: bool = False) -> list[Rectangle]:
    """For a walk it is fully furnished, and all of its rooms can be entered."""
    scale = pen.any(0.95, 1.1) if is_for_walk else 0.72 + 0.55 * pen.any(0, 1) ** 1.5
    height = 2.3 + 1.2 * pen.any(0, 1) ** 1.7
    width, depth, hallway = pen.any(3.6, 6.2) * scale, pen.any(6.2, 9.5) * scale, pen.any(1.06, 1.6)
    length, middle = pen.any(3.5, 8) * scale, depth * pen.any(0.38, 0.5)
    by_day = sorted(divided(pen, (-width, 0, 0, depth), (16 * scale, 45 * scale), 2.4), key=size_of, reverse=True)
    kinds = ["living", "kitchen", *(pen.pick("dining", "entrance", "study") for _ in by_day)]
    rooms = [Room(pen, area, kind, height) for area, kind in zip(by_day, kinds, strict=False)]
    wings: list[Rectangle] = [(0, length, 0, depth * pen.pick(1, 1, 0.7))]
    if pen.chance(0.7):
        wings = [(0, length, 0, middle), (0, length * pen.pick(1, pen.any(0.6, 1)), middle + hallway, depth + 0.5)]
        rooms.append(Room(pen, (0, length, middle, middle + hallway), "corridor", height))
    for area in (area for wing in wings for area in divided(pen, wing, (8 * scale, 24 * scale))):
        kind = pen.pick("bedroom", "bedroom", "bedroom", "bedroom", "study", "dining", "entrance")
        if size_of(area) < 7 or min(area[1] - area[0], area[3] - area[2]) < 2.25:
            kind = pen.pick("bathroom", "bathroom", "bathroom", "closet")
        rooms.append(Room(pen, area, kind, height))
    wall, floor = pen.paint("wall", "wall", "white"), pen.paint("floor")
    for room in rooms:
        room.wall_paint = pen.paint(wall, "wall")
        room.floor_paint = pen.paint(floor, floor, floor, "carpet" if room.kind == "bedroom" else "floor")
        if room.kind == "bathroom" or (room.kind == "kitchen" and pen.chance(0.4)):
            room.floor_paint = pen.paint("tiles")
        if room.kind == "bathroom" and pen.chance(0.5):
            room.wall_paint = pen.paint("tiles")
        if pen.chance({"living": 0.15, "entrance": 0.5}.get(room.kind, 0)):
            room.height = height * pen.any(1.2, 2.1)
    connect(pen, rooms, loops=0.6 if is_for_walk else 0.1, shut=0 if is_for_walk else 0.25, openness=0.45)
    add_windows(pen, rooms, 0.55)
    fullness = 1.8 if is_for_walk else pen.pick(0.1, 0.6, 1, 1, 1.3, 1.3, 1.6, 1.6, 2, 2.5, 3, 3.5)
    return _built(pen, rooms, any_style(pen), fullness, is_upstairs=not is_for_walk and pen.chance(0.4))


def plain_home(pen: Pen) -> list[Rectangle]:
    """Bare walls, open doorways and boxes."""
    height, floor, largest = pen.any(2.4, 3.3), pen.paint("floor", "wood"), pen.any(22, 50)
    areas = divided(pen, (0, pen.any(9, 17), 0, pen.any(7, 12)), (0.7 * largest, largest), pen.any(2.2, 3.5))
    rooms = [Room(pen, area, "plain", height) for area in areas]
    for room in rooms:
        room.wall_paint, room.floor_paint = (
            pen.paint("pastel", "pastel", "pastel", "pastel", "pastel", "white", "white", "wall"),
            floor,
        )
    connect(pen, rooms, loops=0.4, shut=0, openness=0.05, doors=0.85)
    add_windows(pen, rooms, pen.pick(0, 0, 0.4))
    return _built(pen, rooms, any_style(pen, is_plain=True), pen.any(0.5, 1.5), is_upstairs=False)


def offices(pen: Pen) -> list[Rectangle]:
    """Rooms on both sides of a long corridor, which at times meets another."""
    length, hallway, height = pen.any(12, 26), pen.any(1.5, 3), pen.any(2.5, 3.4)
    back, front = -pen.any(3.5, 6), hallway + pen.any(3.5, 6)
    rooms = [Room(pen, (0, length, 0, hallway), "corridor", height)]
    if pen.chance(0.6):
        rooms.append(Room(pen, (-pen.any(1.6, 3), 0, back - pen.any(0, 8), front), "corridor", height))
    for wing in ((0, length, back, 0), (0, length * pen.any(0.5, 1), hallway, front)):
        for area in divided(pen, wing, (11, 44), 2.6):
            kinds = ("meeting", "lobby", "open office", "classroom") if size_of(area) > 27 else ("office",) * 4
            rooms.append(
                Room(pen, area, pen.pick(*kinds, "meeting", "closet" if size_of(area) < 13 else "office"), height)
            )
    return _public(pen, rooms, pen.paint("carpet", "carpet", "floor", "tiles", "concrete"), shut=0.45)


def hall(pen: Pen) -> list[Rectangle]:
    """One large room, with a few small ones at its end."""
    kind = pen.pick(*HALLS)
    (least, most), heights = HALLS[kind]
    length = pen.any(least, most)
    width = max(5, length * pen.any(0.45, 0.9))
    rooms = [Room(pen, (0, length, 0, width), kind, pen.any(*heights))]
    annex = divided(pen, (-pen.any(2.5, 5), 0, 0, min(width, 9)), (15, 40), 2.2)
    rooms += [Room(pen, area, pen.pick("lobby", "corridor", "office"), 2.6) for area in annex]
    floor = "concrete" if kind == "warehouse" else pen.pick("floor", "floor", "tiles", "stone", "carpet")
    areas = _public(pen, rooms, pen.paint(floor), shut=0.3)
    return areas[:1]


def _public(pen: Pen, rooms: list[Room], floor: Material, shut: float) -> list[Rectangle]:
    wall = pen.paint("white", "wall")
    for room in rooms:
        is_rough = room.kind in ("church", "warehouse", "hall") and pen.chance(0.5)
        room.wall_paint = pen.paint("stone", "brick", "concrete") if is_rough else pen.paint(wall, wall, wall, "wall")
        room.floor_paint = floor
    connect(pen, rooms, loops=0.05, shut=shut, openness=0.3)
    add_windows(pen, rooms, 0.55)
    fullness = pen.pick(0.15, 0.7, 1, 1, 1.4, 1.4, 2, 2.5)
    return _built(pen, rooms, any_style(pen, is_public=True), fullness, is_upstairs=pen.chance(0.4))


def _built(pen: Pen, rooms: list[Room], style: Style, fullness: float, is_upstairs: bool) -> list[Rectangle]:
    for room in rooms:
        draw_shell(room, style)
    for room in rooms:
        furnish(room, fullness * pen.any(0.7, 1.3), is_upstairs)
        draw_floor(pen, room)
    left, right, back, front = (pick(room.area[k] for room in rooms) for k, pick in enumerate((min, max, min, max)))
    ground = -pen.pick(3, 3, 6, 12) if is_upstairs else -0.15
    surround(pen.at((left + right) / 2, ground, (back + front) / 2), math.hypot(right - left, front - back) / 2)
    return [room.area for room in rooms]
