"""What stands in each kind of room, and where there is space for it."""

import math
from collections.abc import Sequence
from itertools import product

from panopose.render.places import fittings as built
from panopose.render.places import furniture as loose
from panopose.render.places.furniture import Piece
from panopose.render.places.pen import Pen, Span, parts, spread
from panopose.render.places.plans import Room, Wall

Bounds = tuple[float, float, float, float, float, float]
"""The least and the greatest x, z and height."""

TRIES = 14
ROWS_BUDGET = 2200
"""Rows and lines of furniture stop once a place has this many solids."""

_ORNAMENTS = {loose.pictures: 0.4, loose.picture: 2.5, loose.mirror: 0.2, loose.wall_fitting: 2.5}
_ORNAMENTS |= {loose.plant: 0.6, loose.oddment: 1.6, loose.leaning: 0.3, loose.radiator: 0.4}
_STORAGE = {loose.shelves: 1.2, loose.wardrobe: 0.5, loose.dresser: 0.6}
_SEATING = {loose.armchair: 1.3, loose.table: 1, loose.floor_lamp: 0.7}
_PUBLIC = {built.board: 1, loose.spare_chair: 1, **_ORNAMENTS}
CONTENTS: dict[str, tuple[list[Piece], dict[Piece, float]]] = {
    "living": (
        [loose.lounge, loose.television],
        {loose.sofa: 0.9, loose.fireplace: 0.4, loose.dining: 0.3, **_SEATING, **_STORAGE, **_ORNAMENTS},
    ),
    "bedroom": (
        [loose.bed, loose.dresser],
        {
            loose.wardrobe: 1,
            built.desk: 0.4,
            loose.armchair: 0.6,
            loose.wall_shelf: 0.5,
            loose.shelves: 0.4,
            **_ORNAMENTS,
        },
    ),
    "kitchen": (
        [],
        {built.island: 1.2, loose.dining: 0.6, loose.wall_shelf: 1, **_ORNAMENTS},
    ),
    "dining": ([loose.dining], {loose.dresser: 1.2, loose.shelves: 0.5, loose.spare_chair: 0.6, **_ORNAMENTS}),
    "study": ([built.desk, loose.shelves], {loose.sofa: 0.4, loose.wall_shelf: 0.7, **_STORAGE, **_ORNAMENTS}),
    "bathroom": (
        [built.vanity, built.toilet],
        {
            built.bath: 1.5,
            built.shower: 1.2,
            built.towel: 3,
            loose.picture: 0.6,
            loose.oddment: 0.6,
            loose.wall_fitting: 1,
        },
    ),
    "closet": ([], {loose.coats: 1.5, loose.shelves: 1.5, built.washer: 0.6, loose.oddment: 2}),
    "corridor": ([], {loose.table: 0.5, loose.coats: 0.2, built.board: 0.1, **_ORNAMENTS}),
    "entrance": ([], {loose.table: 1, loose.coats: 0.5, loose.spare_chair: 0.7, loose.dresser: 0.5, **_ORNAMENTS}),
    "office": (
        [built.desk, built.desk],
        {built.desk: 1.5, loose.wall_shelf: 1.2, built.cubicle: 0.3, **_STORAGE, **_PUBLIC},
    ),
    "meeting": ([built.meeting, built.board], {loose.television: 0.4, loose.dresser: 0.4, **_PUBLIC}),
    "lobby": ([], {loose.lounge: 0.8, built.sink: 0.3, built.seats: 0.4, **_SEATING, **_PUBLIC}),
    "open office": ([], {**_STORAGE, **_PUBLIC}),
    "classroom": ([built.board, built.board], {loose.wardrobe: 0.4, **_PUBLIC}),
    "shop": ([built.sink], {loose.shelves: 4, loose.coats: 1, loose.picture: 1}),
    "restaurant": ([built.kitchen], {loose.sofa: 0.5, **_ORNAMENTS}),
    "church": ([], {built.statue: 0.6, loose.picture: 1.5, loose.table: 0.3}),
    "hall": ([], {built.statue: 0.4, built.bench: 0.3, loose.sofa: 0.4, **_ORNAMENTS}),
    "auditorium": ([built.board], {loose.wall_fitting: 2}),
    "warehouse": ([], {built.crates: 2.5, loose.shelves: 1, loose.table: 0.7, loose.oddment: 2, built.board: 0.3}),
    "plain": ([], {loose.block: 2.5, loose.picture: 2}),
}
"""The pieces that make the room what it is, and how many of the others a room of 20 m² has."""
WITH_RUGS = ("living", "bedroom", "dining", "study", "entrance", "corridor")
LINED = {
    "office": (0.35, (built.desk, loose.shelves, loose.dresser)),
    "open office": (0.3, (built.desk, loose.shelves, loose.wardrobe)),
    "study": (0.25, (loose.shelves, loose.dresser)),
    "closet": (0.5, (loose.coats, loose.shelves)),
    "shop": (0.7, (loose.shelves, loose.coats)),
    "warehouse": (0.4, (built.crates, loose.shelves, loose.table)),
    "living": (0.07, (loose.shelves, loose.dresser)),
    "bedroom": (0.08, (loose.wardrobe, loose.dresser)),
}
"""The share of a room's walls that are lined, and with what."""
ROWS = {
    "open office": (built.desk, built.cubicle),
    "classroom": (built.school_desk,),
    "shop": (built.gondola,),
    "restaurant": (loose.dining,),
    "church": (built.bench,),
    "auditorium": (built.seats,),
}


class Furnisher:
    """Puts pieces where they touch no other, and leave doors and windows free."""

    def __init__(self, room: Room) -> None:
        self.room, self.pen = room, room.pen
        self.taken: list[Bounds] = []
        for wall in room.walls:
            for opening in wall.openings:
                at, up = wall.pen.at(opening.x), (opening.low, opening.high)
                self.taken.append(_bounds(at, opening.half + 0.1, up, (-0.1, 0)))  # nothing hangs there
                low = (
                    0 if opening.kind in ("door", "shut", "gap", "arch") else 1.1
                )  # a sofa may stand before the others
                self.taken.append(_bounds(at, opening.half + 0.06, (low, opening.high), (0, 0.2)))
                if opening.low == 0:
                    self.taken.append(_bounds(at, min(opening.half + 0.03, 0.55), up, (0, 0.85)))

    def claim(self, pen: Pen, x: float, up: Span, z: Span) -> bool:
        left, right, back, front, low, high = bounds = _bounds(pen, x, up, z)
        area = self.room.area
        if left < area[0] + 0.06 or right > area[1] - 0.06 or back < area[2] + 0.06 or front > area[3] - 0.06:
            return False
        for a, b, c, d, e, f in self.taken:
            if left < b and a < right and back < d and c < front and low < f and e < high:
                return False
        self.taken.append(bounds)
        return True

    def spot(self, x: float, up: Span, d: float, is_free: bool, access: float = 0) -> Pen | None:
        pen, room = self.pen, self.room
        if is_free:
            yaw = pen.pick(0, 1, 2, 3) * math.pi / 2 + (
                pen.any(-0.8, 0.8) if pen.chance(0.3 if x < 0.8 else 0.08) else 0
            )
            across, ahead = (pen.any(-0.75, 0.75) * max(0, half - min(x, d / 2)) for half in (room.half_x, room.half_z))
            at = pen.at(across, 0, ahead, yaw).at(z=-d / 2)
            return at if self.claim(at, x + 0.12, up, (-0.12, d + 0.12)) else None
        wall = pen.pick(*room.walls)
        slack = wall.half - x - 0.005
        at = wall.pen.at(
            slack * pen.pick(-1, 1, *[pen.any(-1, 1)] * (12 if up[0] else 3)), up[0], -0.002 if up[0] else 0.002
        )
        if slack < 0 or not self.claim(at, x, (up[0], min(up[1], 0.45)) if access else up, (0, d + access)):
            return None
        if access and not self.claim(at, x, (0.45, max(up[1], 0.5)), (0, d)):
            self.taken.pop()
            return None
        return at

    def add(self, piece: Piece, tries: int = TRIES) -> None:
        pen = self.pen
        for attempt in range(tries):
            shrunk = 1 - attempt / tries
            width, h, d = (
                low + (high - low) * pen.any(0.2, 1) * shrunk for low, high in (piece.width, piece.height, piece.depth)
            )
            low = pen.any(*piece.above)
            h = min(h, self.room.height - low - 0.03)
            if at := self.spot(width / 2, (low, low + h), d, pen.chance(piece.free), piece.access * shrunk):
                piece.draw(at, width / 2, h, d)
                return

    def line(self, wall: Wall, pieces: Sequence[Piece]) -> None:
        """Fill a wall from end to end. Where the first of `pieces` does not fit, the next may."""
        pen, start = self.pen, 0.005 - wall.half
        while start < wall.half and len(pen.drawing.solids) < ROWS_BUDGET:
            for piece, share in product(pieces, (pen.any(0.6, 1), 0.5, 0.25, 0)):
                x = (piece.width[0] + share * (piece.width[1] - piece.width[0])) / 2
                at, d = wall.pen.at(start + x, 0, 0.002), piece.depth[0]
                h = min(pen.any(*piece.height), self.room.height - 0.03)
                if self.claim(at, x, (0, h), (0, d)):
                    piece.draw(at, x, h, d)
                    start += 2 * x
                    break
            else:
                start += 0.1
            start += 0.005

    def add_rows(self, piece: Piece) -> None:
        pen, room = self.pen, self.room
        x, h, d = pen.any(*piece.width) / 2, pen.any(*piece.height), pen.any(*piece.depth)
        aisle, gap = pen.any(0.7, 1.4), pen.any(0.4, 0.6) if d < 0.7 else pen.any(0.4, 1.1)
        long, short = max(room.half_x, room.half_z), min(room.half_x, room.half_z)
        rows = pen.at(yaw=math.pi / 2 * (room.half_x > room.half_z))
        for z in spread(1 - long, long - 2, d + gap):
            for a in spread(0.3 - short, short - 0.3, 2 * x + aisle):
                at = rows.at(a, 0, z)
                if len(pen.drawing.solids) < ROWS_BUDGET and pen.chance(0.93) and self.claim(at, x, (0, h), (0, d)):
                    piece.draw(at, x, h, d)

    def add_stairs(self) -> None:
        h = min(self.room.height, 2.8)
        x, d = 0.66 * h + 0.25, self.pen.any(0.85, 1.2)
        for _ in range(2 * TRIES):
            if at := self.spot(x, (0, h + 1), d, is_free=False):
                built.stairs(at, x, h, d, self.pen.pick(-1, 1))
                return

    def add_stairwell(self) -> None:
        for attempt in range(2 * TRIES):
            x, d = self.pen.any(1.3, 1.9), self.pen.any(0.9, 2.2 if attempt < TRIES else 1)
            if at := self.spot(x, (0, 2), d, is_free=False):
                built.stairwell(at, x, 1.45 * x, d, self.room.wall_paint)
                self.room.well = _bounds(at, x, (0, 0), (0, d))[:4]
                return

    def add_pilasters(self) -> None:
        pen, room = self.pen, self.room
        paint, x, d = pen.paint(room.wall_paint, "white", "stone"), pen.any(0.15, 0.35), pen.any(0.1, 0.45)
        for wall in room.walls:
            wall.pen.box(paint, wall.half, (0.92 * room.height, 0.97 * room.height), d + 0.05)
            for a, _ in parts(-wall.half, wall.half, 0.6 * room.height)[1:]:
                if self.claim(at := wall.pen.at(a), x, (0, room.height), (0, d)):
                    at.box(paint, x, room.height, d)

    def add_pillars(self) -> None:
        pen, room = self.pen, self.room
        paint, is_round = pen.paint(room.wall_paint, "white", "concrete", "stone"), pen.chance(0.5)
        radius, top = pen.any(0.04, 0.08) * room.height, room.height + 0.01
        for x, _ in parts(-room.half_x, room.half_x, pen.any(3.5, 7))[1:]:
            for z, _ in parts(-room.half_z, room.half_z, max(4, room.half_z / 1.5))[1:]:
                if self.claim(at := pen.at(x, 0, z), radius, (0, top), (-radius, radius)):
                    if is_round:
                        at.post(paint, 0, top, 0, radius)
                    wide = radius * (1.2 if is_round else 1)
                    for up in ((0, 0.2), (top - 0.2, top)) if is_round else ((0, top),):
                        at.box(paint, wide, up, (-wide, wide))

    def add_gallery(self) -> None:
        pen, up, depth = self.pen, self.pen.any(2.6, 3), self.pen.any(1.1, 2.4)
        paint = pen.paint("white", "wood", "metal")
        for wall in self.room.walls[pen.pick(0, 1) :: pen.pick(2, 4)]:
            wall.pen.box("white", wall.half, (up, up + 0.25), depth)
            ends = (-wall.half, up + 0.25, depth - 0.05), (wall.half, up + 0.25, depth - 0.05)
            built.railing(wall.pen, paint, *ends, max(0.14, wall.half / 30))

    def add_jogs(self) -> None:
        """Chimney breasts, shafts and cut corners, for few real rooms are plain boxes."""
        pen, room = self.pen, self.room
        for _ in range(pen.pick(0, 0, 1, 1, 2)):
            x, d = pen.any(0.15, 0.8), pen.any(0.12, 0.6)
            if at := self.spot(x, (0, room.height), d, is_free=False):
                at.box(room.wall_paint, x, room.height, d)
        if pen.chance(0.15):
            wall, cut = pen.pick(*room.walls), pen.any(0.6, 1.3)
            if self.claim(wall.pen.at(wall.half - cut / 2), cut / 2 - 0.005, (0, room.height), (0.005, cut)):
                corner = wall.pen.at(wall.half - cut / 2, 0, cut / 2, -math.pi / 4)
                corner.box(room.wall_paint, cut / math.sqrt(2), room.height, -0.04)


def furnish(room: Room, fullness: float, is_upstairs: bool) -> None:
    """`fullness` is 0 for a bare room, 1 for a usual one and 2 for a crowded one."""
    furnisher, pen, size = Furnisher(room), room.pen, room.square_metres
    if room.kind != "plain":
        if is_upstairs and room.kind in ("entrance", "living", "dining", "lobby") and pen.chance(0.5):
            furnisher.add_stairwell()
        elif room.kind == "entrance" or (room.kind in ("living", "hall", "lobby") and pen.chance(0.25)):
            furnisher.add_stairs()
        if room.height > 4.8 and pen.chance(0.5):
            furnisher.add_gallery()
        if size > 60 and pen.chance(0.5):
            furnisher.add_pillars()
        if size > 40 and room.height > 3.2 and pen.chance(0.5):
            furnisher.add_pilasters()
    needed, usual = CONTENTS[room.kind]
    if room.kind == "kitchen":
        furnisher.add(built.kitchen, 5 * TRIES)
        furnisher.add(built.fridge, 5 * TRIES)
        for wall in sorted(room.walls, key=lambda wall: len(wall.openings))[: pen.pick(1, 2, 2, 3)]:
            furnisher.line(wall, (built.kitchen, built.sink, built.counter))
    for piece in needed if fullness > 0.2 or room.kind in ("kitchen", "bathroom") else []:
        furnisher.add(piece, 5 * TRIES)
    if size > 8 and room.kind not in ("corridor", "plain"):
        furnisher.add_jogs()
    if room.kind in ROWS and fullness > 0.2:
        furnisher.add_rows(pen.pick(*ROWS[room.kind]))
    for wall in room.walls if room.kind in LINED else []:
        share, pieces = LINED[room.kind]
        if pen.chance(share * fullness):
            furnisher.line(wall, (pen.pick(*pieces), *pieces))
    for piece, count in usual.items():
        for _ in range(int(count * fullness * max(size / 20, 0.6) ** 0.7 + pen.any(0, 1))):
            furnisher.add(piece)
    if room.kind in WITH_RUGS and not room.well and pen.chance(0.4 * fullness):
        x, z = (min(half * pen.any(0.45, 0.75), 2) for half in (room.half_x, room.half_z))
        pen.box("rug", x, 0.012, (-z, z))


def _bounds(pen: Pen, x: float, up: Span, z: Span) -> Bounds:
    across, _, ahead = pen.outside(0, 0, (z[0] + z[1]) / 2)
    cos, sin, half = abs(pen.cos), abs(pen.sin), (z[1] - z[0]) / 2
    wide, deep = cos * x + sin * half, sin * x + cos * half
    return across - wide, across + wide, ahead - deep, ahead + deep, *up
