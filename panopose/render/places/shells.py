"""A room's floor, walls, doors, windows, ceiling and light."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from panopose.render.places.pen import Material, Pen, parts, spread
from panopose.render.places.plans import SKIN, Opening, Room, Wall

DAYLIGHT = np.array([0.9, 0.97, 1.1])


@dataclass(frozen=True)
class Style:
    """What a building's rooms have in common."""

    trim: Material
    door: Material
    ceiling: Material
    skirting: float
    casing: float
    cornice: float
    pane: float
    """The width between a window's bars."""
    light: np.ndarray
    is_plain: bool = False
    is_public: bool = False


def any_style(pen: Pen, is_plain: bool = False, is_public: bool = False) -> Style:
    trim, warmth = pen.paint("white", "white", "wood"), pen.any(-0.05, 0.3) * (not is_plain)
    return Style(
        trim=trim,
        door=pen.paint(trim, trim, "wood", "plastic" if is_public else "white"),
        ceiling=pen.paint("white" if is_plain else "ceiling", "ceiling" if is_public else "white"),
        skirting=pen.pick(0, 0.07, 0.1, 0.1, 0.16),
        casing=pen.any(0.04, 0.11),
        cornice=pen.pick(0, 0, pen.any(0.04, 0.12)) * (not is_plain),
        pane=pen.pick(0.4, 0.6, 0.9, 1.4),
        light=np.array([1 + warmth / 2, 1, 1 - warmth]),
        is_plain=is_plain,
        is_public=is_public,
    )


def draw_shell(room: Room, style: Style) -> None:
    pen, x, z = room.pen, room.half_x + SKIN, room.half_z + SKIN
    top = room.height + _ceiling(room, style)
    pen.box(style.ceiling, x, (top, top + 0.1), (-z, z))
    dado = pen.paint("wood", "white", "tiles") if not style.is_plain and pen.chance(0.12) else None
    for wall in room.walls:
        is_accent = not style.is_plain and pen.chance(0.08)
        _wall(wall, pen.paint("wall" if is_accent else room.wall_paint), dado, top, style)
        if style.cornice:
            wall.pen.box(style.trim, wall.half, (room.height - style.cornice, room.height), style.cornice * 0.7)
        for opening in wall.openings:
            _dress(wall.pen.at(opening.x), opening, room, style)
        if windows := [opening for opening in wall.openings if opening.kind == "window"]:
            for window in windows[:: math.ceil(len(windows) / 2)]:
                strength = min(2, 0.9 * window.half * (window.high - window.low)) * math.ceil(len(windows) / 2)
                centre = window.x, (window.low + window.high) / 2, 0.25
                wall.pen.lamp(centre, DAYLIGHT * strength, min(window.half, 0.6), is_window=True)
    _lights(room, style)


def draw_floor(pen: Pen, room: Room) -> None:
    """`pen` is in the place's frame."""
    left, right, back, front = room.area
    slabs = [room.area]
    if room.well:
        a, b, c, d = room.well
        slabs = [(left, a, back, front), (b, right, back, front), (a, b, back, c), (a, b, d, front)]
    for slab in slabs:
        pen.box(room.floor_paint, slab[:2], (-0.2, 0), slab[2:])


def _wall(wall: Wall, paint: Material, dado: Material | None, top: float, style: Style) -> None:
    pen, start = wall.pen, -wall.half - SKIN

    def pier(left: float, right: float, high: float) -> None:
        pen.box(paint, (left, right), high, -SKIN)
        left, right = max(left, -wall.half), min(right, wall.half)
        if right - left > 0.02:
            pen.box(style.trim, (left, right), min(style.skirting, high), 0.018)
            if dado is not None:
                pen.box(dado, (left, right), min(1.0, high), 0.012)

    for opening in sorted(wall.openings, key=lambda opening: opening.x):
        left, right = opening.x - opening.half, opening.x + opening.half
        pier(start, left, top)
        pier(left, right, opening.low)
        pen.box(paint, (left, right), (opening.high, top), -SKIN)
        if opening.kind == "arch":
            rise = min(opening.half, 0.4)
            for a, b in pairwise(np.linspace(0, np.pi / 2, 14)):
                low = opening.high - rise * (1 - math.sin((a + b) / 2))
                for side in (-opening.half, opening.half):
                    x = opening.x + side * math.cos(a), opening.x + side * math.cos(b)
                    pen.box(paint, x, (low, opening.high), -SKIN)
        start = right
    pier(start, wall.half + SKIN, top)


def _dress(pen: Pen, opening: Opening, room: Room, style: Style) -> None:
    """`pen` is at the opening's middle."""
    kind, half, low, high = opening.kind, opening.half, opening.low, opening.high
    if kind in ("door", "shut", "window", "glazing"):
        for side in (-1, 1):
            pen.box(
                style.trim, (side * (half - 0.015), side * (half + style.casing)), (low, high - 0.015), (-SKIN, 0.022)
            )
        pen.box(style.trim, half + style.casing, (high - 0.015, high + style.casing), (-SKIN, 0.022))
    if kind in ("window", "hatch", "glazing"):
        pen.box(style.trim, half + 0.06, (low - 0.03, low + 0.01), (-SKIN, pen.any(0.03, 0.12)))
    if not opening.is_first:
        return
    if kind == "shut":
        _leaf(pen.at(-half, 0, -0.06), 2 * half, high, style)
    elif kind == "door" and half < 0.5 and not style.is_plain and pen.chance(0.75):
        side = 1 if opening.x > 0 else -1  # it opens toward the nearer corner
        angle = pen.any(1.45, 1.75) if pen.chance(0.85) else pen.any(0.5, 1.4)
        if room.kind != "corridor":
            _leaf(pen.at(side * half, 0, 0.03, -angle if side < 0 else math.pi + angle), 2 * half, high, style)
        else:
            _leaf(pen.at(side * half, 0, -0.17, angle if side < 0 else math.pi - angle), 2 * half, high, style)
    elif kind in ("window", "glazing"):
        for x, _ in parts(-half, half, style.pane * max(1, half / 1.5))[1:]:
            pen.box(style.trim, (x - 0.022, x + 0.022), (low, high), (-0.065, -0.02))
        for up, _ in parts(low, high, style.pane * max(1.3, (high - low) / 2))[1:]:
            pen.box(style.trim, half, (up - 0.018, up + 0.018), (-0.06, -0.025))
        if kind == "window":
            pen.pane(half, low, high, -0.05)
            _cover(pen, opening, room, style)


def _leaf(pen: Pen, width: float, height: float, style: Style) -> None:
    """A door, hinged at the pen."""
    pen.box(style.door, (0, width), (0.01, height), (-0.02, 0.02))
    if style.pane < 0.8:
        for up in ((0.2, 0.85), (1.05, height - 0.15)):
            pen.box(style.door, (0.12, width - 0.14), up, (-0.032, 0.032), 0.012)
    pen.box("metal", (width - 0.17, width - 0.05), (1.0, 1.025), (-0.06, 0.06))


def _cover(pen: Pen, window: Opening, room: Room, style: Style) -> None:
    """Curtains, blinds, or a pane that is too bright to see through."""
    half, low, high = window.half, window.low, window.high
    if pen.chance(0.25):
        pen.box("glare", half, (low, high), (-0.075, -0.068))
    if pen.chance(0.3):
        bottom = pen.any(low, high - 0.2)
        if pen.chance(0.5) and high - bottom < 1.5:
            for up in spread(bottom, high, 0.09):
                pen.box(style.trim, half - 0.02, (up - 0.028, up + 0.028), (-0.015, 0))
        else:
            pen.box(pen.pick("shade", "white", "fabric"), half - 0.02, (bottom, high), (-0.015, 0))
    elif not style.is_public and room.kind not in ("bathroom", "kitchen") and pen.chance(0.6):
        cloth, rail = pen.paint("fabric", "fabric", "white"), min(high + 0.15, room.height - 0.04)
        hem, drawn = pen.pick(0.03, 0.03, max(0.03, low - 0.15)), pen.pick(0.35, 0.5, 0.6, half + 0.2)
        pen.rod("metal", (-half - 0.22, rail, 0.12), (half + 0.22, rail, 0.12), 0.012)
        for side in (-1, 1):
            for x in spread(half + 0.2 - drawn, half + 0.2, max(0.07, drawn / 12)):
                pen.post(cloth, side * x, (hem, rail), pen.any(0.1, 0.14), max(0.045, drawn / 20))


def _ceiling(room: Room, style: Style) -> float:
    """Draw slopes, vaults, beams, ducts or a tray, and return how far the room rises above its walls' height."""
    is_long = room.half_x > room.half_z
    pen, height = room.pen.at(yaw=0 if is_long else math.pi / 2), room.height
    long, short = max(room.half_x, room.half_z), min(room.half_x, room.half_z)
    if style.is_plain or room.square_metres < 8:
        return 0
    beam = pen.paint("wood", "metal" if style.is_public else "wood", style.ceiling)
    if pen.chance({"church": 0.9, "hall": 0.4, "warehouse": 0.5}.get(room.kind, 0.03 if style.is_public else 0.13)):
        shape = pen.pick((0, 1, 0), (0, 1, 0), (0, 1, 1), (0, 1), np.sin(np.linspace(0, np.pi, 11)) ** 0.7)
        rise = short * pen.any(0.3, 0.8)
        line = zip(height + rise * np.array(shape), np.linspace(-short - 0.02, short + 0.02, len(shape)), strict=True)
        ribs = spread(-long, long, pen.any(0.25, 0.6) * short + 0.4) if pen.chance(0.55) else []
        for start, end in pairwise(line):
            pen.plank(style.ceiling, (0, *start), (0, *end), long + 0.02, 0.02)
            for x in ribs:
                pen.plank(beam, (x, *start), (x, *end), 0.05 + short / 80, 0.1)
        return rise + 0.03
    match pen.pick(*["flat"] * 5, "beams", "tray", "soffit", "ducts" if style.is_public else "flat"):
        case "beams" if height > 2.5:
            thick = pen.any(0.02, 0.04) * height
            for x in spread(-long, long, pen.any(0.25, 0.7) * height):
                pen.box(beam, (x - thick, x + thick), (height - 2 * thick, height), (-short, short))
            for z in spread(-short, short, 0.5 * height) if pen.chance(0.3) else []:
                pen.box(beam, long, (height - 1.9 * thick, height), (z - thick, z + thick))
        case "tray" | "soffit" as kind if height > 2.55:
            drop, depth = min(height - 2.3, pen.any(0.15, 0.4)), pen.any(0.3, 0.7)
            for k, wall in enumerate(room.walls if kind == "tray" else [pen.pick(*room.walls)]):
                wall.pen.box(style.ceiling, wall.half - k % 2 * depth, (height - drop, height), depth)
        case "ducts" if height > 2.8:
            for _ in range(4):
                z, radius = pen.any(-0.8, 0.8) * short, pen.pick(0.03, 0.05, 0.2)
                pen.rod("metal", (-long, height - 0.3, z), (long, height - 0.3, z), radius)
    return 0


def _lights(room: Room, style: Style) -> None:
    pen, x, z, height = room.pen, room.half_x, room.half_z, room.height
    spacing = max(4.5, 1.5 * height, math.sqrt(room.square_metres / 6))
    spots = [(a, b) for a in spread(-x, x, spacing) for b in spread(-z, z, spacing)]
    strength = pen.any(0.5, 1.2) * (0.25 + room.square_metres / len(spots) / 22)
    kind = pen.pick("panels", "panels", "tubes", "spots") if style.is_public else pen.pick("dome", "spots", "pendant")
    if room.kind in ("church", "hall") or (room.kind in ("living", "bedroom") and pen.chance(0.2)):
        kind = pen.pick("chandelier", "pendant" if style.is_public else "fan")
    drop = min(height - 2.1, pen.any(0.1, 0.3) * height)
    for a, b in spots:
        pen.lamp((a, height - drop - 0.45, b), style.light * strength, 0.25)
        if not style.is_plain:
            _fixture(pen.at(a, height, b, pen.any(0, 6)), kind, drop, height / 2.7)
    for _ in range(pen.pick(0, 1, 2) * (not style.is_plain)):  # vents and smoke alarms
        vent = pen.at(x * pen.any(-0.8, 0.8), height, z * pen.any(-0.8, 0.8))
        vent.box("white", pen.any(0.06, 0.25), -0.03, pen.any(0.12, 0.3), 0.02)
    if kind in ("panels", "tubes", "spots") and not style.is_plain:
        spacing = max(pen.any(1.8, 3), math.sqrt(room.square_metres / 40))
        long, wide = (pen.pick(0.3, 0.6), 0.3) if kind == "panels" else (0.65, 0.06)
        for a in spread(-x, x, spacing):
            for b in spread(-z, z, spacing):
                if kind == "spots":
                    pen.post("light", a, (height - 0.012, height), b, 0.06)
                else:
                    pen.box("light", (a - long, a + long), (height - 0.04, height), (b - wide, b + wide))


def _fixture(pen: Pen, kind: str, drop: float, size: float) -> None:
    """`pen` is on the ceiling."""
    if kind == "dome":
        pen.ball("light", (0, 0, 0), (0.18, 0.1, 0.18))
    elif kind in ("pendant", "chandelier", "fan"):
        paint, arms = pen.paint("metal", "black", "wood"), pen.pick(4, 5, 6)
        pen.post(paint, 0, (-drop, 0.5 * size), 0, 0.012 * size)
        if kind != "chandelier":
            radius = pen.any(0.1, 0.25) * size if kind == "pendant" else 0.1
            pen.post(pen.paint("shade", "shade", paint), 0, (-drop - 0.1, -drop + 0.08 * size), 0, radius)
        for k in range(arms * (kind != "pendant")):
            arm = pen.at(0, -drop, 0, 2 * math.pi * k / arms)
            if kind == "fan":
                arm.box(paint, 0.06, (0.09, 0.1), (0.1, 0.62))
            else:
                arm.rod(paint, (0, 0, 0), (0, 0.08, 0.3 * size), 0.01 * size)
                arm.ball("light", (0, 0.12, 0.3 * size), 0.05 * size)
