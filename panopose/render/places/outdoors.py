"""Streets, squares, parks and yards."""

import math

from panopose.render.places import fittings, furniture
from panopose.render.places.pen import Pen, Rectangle, parts, spread

KERB = 0.12
GROUND = 150


def tree(pen: Pen, height: float, clumps: int = 24) -> None:
    leaves, crown, fork = pen.paint("foliage"), height * pen.any(0.22, 0.45), height * pen.any(0.15, 0.45)
    pen.rod("bark", (0, -0.2, 0), (pen.any(-0.2, 0.2), 0.8 * height, pen.any(-0.2, 0.2)), height * pen.any(0.012, 0.03))
    for k in range(clumps):
        branch, share = pen.at(yaw=pen.any(0, 6.3)), pen.any(0.15, 1)
        end = 0, fork + share * (height - fork), crown * pen.any(0.3, 1) * (1.2 - share**2)
        size = crown * pen.any(0.5, 1.1) * clumps**-0.33
        branch.ball(leaves, end, (size, size * pen.any(0.6, 1.1), size))
        if k % 5 == 0:
            branch.rod("bark", (0, fork, 0), end, height * 0.007)


def bush(pen: Pen, size: float) -> None:
    leaves = pen.paint("foliage", "foliage", "foliage", "stone")
    for _ in range(5):
        pen.ball(leaves, (pen.any(-size, size), size * pen.any(0, 0.7), pen.any(-size, size)), size * pen.any(0.4, 0.8))


def car(pen: Pen) -> None:
    """It lies along x."""
    paint, is_van = pen.paint("car_paint"), pen.chance(0.2)
    x, waist, roof = (
        (pen.any(2.4, 2.9), 1.25, pen.any(1.9, 2.4)) if is_van else (pen.any(1.9, 2.4), 0.92, pen.any(1.4, 1.65))
    )
    back, front = -x * (0.98 if is_van else pen.any(0.55, 0.9)), x * (0.65 if is_van else 0.3)
    pen.box(paint, x, (0.22, waist), (-0.88, 0.88), 0.2)
    pen.box("black", (back, front), (waist - 0.05, roof - 0.04), (-0.78, 0.78), 0.12)
    pen.box(paint, (back, front), (roof - 0.06, roof), (-0.79, 0.79), 0.03)
    pen.plank("black", (front + 0.5, waist - 0.12, 0), (front - 0.08, roof - 0.17, 0), 0.76, 0.12)
    for a in (back + 0.05, (back + front) / 2):
        pen.box(paint, (a - 0.06, a + (1 if is_van else 0.06)), (waist, roof - 0.05), (-0.79, 0.79))
    for a in (-0.62 * x, 0.62 * x):
        pen.rod("black", (a, 0.32, -0.89), (a, 0.32, 0.89), 0.32)
        pen.rod("metal", (a, 0.32, -0.9), (a, 0.32, 0.9), 0.19)


def building(pen: Pen, x: float, storeys: int, is_near: bool = True) -> None:
    """Its front is at the pen, and faces ahead."""
    height, depth, has_windows = 3.1 * storeys + 0.5, pen.any(7, 12), is_near and pen.chance(0.55)
    paint = pen.paint("brick", "stone", "concrete", "pastel", "white") if has_windows else pen.paint("facade")
    pen.box(paint, x, (-0.3, height), -depth)
    if storeys < 4 and pen.chance(0.7):
        roof, ridge = pen.paint("brick", "asphalt", "paving"), height + pen.any(1.5, 3.5)
        for eave in (0.4, -depth - 0.4):
            pen.plank(roof, (0, height - 0.1, eave), (0, ridge, -depth / 2), x + 0.2, 0.1)
    if not is_near:
        return
    trim = pen.paint("white", "stone", "concrete")
    pen.box(trim, x - 0.01, (height - 0.3, height + 0.02), 0.3)
    pen.box("stone", x - 0.01, (-0.2, pen.any(0.3, 0.8)), 0.05)
    pen.at(pen.any(-0.7, 0.7) * x).box(pen.pick("wood", "black", "plastic"), 0.55, 2.2, 0.09)
    if pen.chance(0.3):
        pen.plank("fabric", (0, 3.1, 0), (0, 2.7, 1.4), x * pen.any(0.4, 0.9), 0.03)
    half, has_balconies = pen.any(0.45, 0.9), pen.chance(0.25)
    for a in spread(-x, x, pen.any(2.5, 3.5)) if has_windows else []:
        for storey in range(min(storeys, 5)):
            window = pen.at(a, 3.1 * storey + 0.95)
            window.box(trim, half + 0.1, (-0.1, 1.7), 0.06)
            window.box("black", half, 1.6, 0.07)
            if storey and has_balconies:
                window.box(trim, half + 0.3, (-0.9, 0), 0.9)


def _frontage(pen: Pen, half: float, storeys: int, gaps: float) -> None:
    for left, right in parts(-half, half, pen.any(8, 15)):
        if not pen.chance(gaps):
            at = pen.at((left + right) / 2, 0, -pen.pick(0, 0.1, pen.any(0, 2.5)))
            building(
                at,
                (right - left) / 2 - 8 * gaps * pen.any(0, 0.6),
                max(1, storeys + pen.pick(-1, 0, 0, 1, 2)),
                abs(left + right) < 50,
            )


def _street_thing(pen: Pen) -> None:
    match pen.pick("lamp", "lamp", "sign", "bollard", "bin", "bench", "plant", "person"):
        case "lamp":
            height = pen.any(3.5, 8)
            pen.post("metal", 0, height, 0, 0.06)
            pen.box("metal", 0.1, (height, height + 0.12), (-0.1, pen.any(0.2, 1.5)))
        case "sign":
            pen.post("metal", 0, 2.8, 0, 0.03)
            pen.box("picture", 0.3, (2.2, 2.8), (0.03, 0.05))
        case "bollard":
            for x in (-1.5, 0, 1.5):
                pen.post("black", x, 0.9, 0, 0.06)
        case "bin":
            pen.box("plastic", 0.3, 1.05, 0.6, 0.05)
        case "bench":
            fittings.bench.draw(pen, 0.9, 0.85, 0.5)
        case "plant":
            furniture.plant.draw(pen, 0.5, 1.6, 0.8)
        case "person":
            for x in (-0.09, 0.09):
                pen.post("black", x, 0.9, 0, 0.08)
            pen.box("fabric", 0.24, (0.82, 1.48), (-0.12, 0.12), 0.11)
            pen.ball("leather", (0, 1.61, 0), (0.09, 0.12, 0.1))


def _around(pen: Pen, near: float, far: float) -> Pen:
    """Somewhere in a ring, facing its middle."""
    return pen.at(yaw=pen.any(0, 6.3)).at(z=-math.sqrt(pen.any(near**2, far**2)))


def surround(pen: Pen, radius: float) -> None:
    """The ground, trees and houses around what lies within `radius` of the pen."""
    pen.box(pen.pick("grass", "grass", "paving"), GROUND, (-1, -0.02), (-GROUND, GROUND))
    fence, height = pen.paint("foliage", "foliage", "wood", "brick"), pen.any(1.5, 3)
    for k in range(pen.pick(0, 2, 4, 4)):
        pen.at(yaw=k * math.pi / 2).box(fence, radius + 3, height, (radius + 2, radius + 3), 0.3)
    for _ in range(pen.pick(5, 10, 14)):
        tree(_around(pen, radius + 4, radius + 18), pen.any(4, 10), 6)
    for _ in range(pen.pick(2, 5, 8)):
        building(_around(pen, radius + 6, radius + 25), pen.any(4, 8), pen.pick(1, 2, 2, 4), is_near=False)


def street(pen: Pen) -> list[Rectangle]:
    road, pavement, storeys = pen.any(1.8, 7), pen.any(1.2, 4), pen.pick(1, 2, 3, 4, 6)
    is_on_road, garden = pen.chance(0.5), pen.pick(0, 0, pen.any(2, 7))
    pen = pen.at(up=0 if is_on_road else -KERB)  # a camera's height counts from what it stands on
    pen.box(pen.pick("asphalt", "asphalt", "paving"), GROUND, (-1, 0), (-GROUND, GROUND))
    for x in spread(-50, 50, 6) if road > 3 else []:
        pen.box("white", (x, x + 2.5), 0.003, (-0.06, 0.06))
    for yaw in (0, math.pi):
        side = pen.at(yaw=yaw).at(0, KERB, -road)
        side.box("paving", 70, -0.3, (-pavement, -0.15))
        side.box("concrete", 70, -0.3, -0.15)
        side.box("grass" if garden else "paving", 70, -0.3, (-40, -pavement))
        _frontage(side.at(z=-pavement - garden), 55, storeys, gaps=0.25 if garden else 0.05)
        building(pen.at(yaw=yaw + math.pi / 2).at(z=-pen.any(35, 70)), 20, storeys + 1, is_near=False)
        parked, planted = pen.pick(0, 0.4, 0.8) * (road > 2.8), pen.pick(0, 0.3, 0.8)
        for x in spread(-33, 33, 6):
            if pen.chance(parked):
                car(side.at(x + pen.any(-0.3, 0.3), -KERB, 1.05))
            if pen.chance(planted):
                tree(side.at(x + 2, 0, -0.6 - garden * pen.any(0, 0.8)), pen.any(5, 11))
            if pen.chance(0.7):
                _street_thing(side.at(x + pen.any(-2, 1), 0, -pen.any(0.4, 0.8)))
            if garden and pen.chance(0.7):
                fence = side.at(x, 0, -pavement)
                fence.box(pen.pick("foliage", "brick", "wood"), 2.5, pen.any(0.5, 1.7), -0.4, 0.1)
    return [(-15, 15, -road, road)] if is_on_road else [(-15, 15, road, road + pavement)]


def square(pen: Pen) -> list[Rectangle]:
    x, z, storeys = pen.any(6, 24), pen.any(5, 18), pen.pick(2, 3, 4, 6)
    pen.box(pen.pick("paving", "paving", "asphalt", "concrete"), GROUND, (-1, 0), (-GROUND, GROUND))
    for k in range(4):
        _frontage(pen.at(yaw=k * math.pi / 2).at(z=-(z, x)[k % 2]), (x, z)[k % 2], storeys, gaps=0.12)
    is_car_park = pen.chance(0.3)
    for _ in range(round(pen.any(0.5, 1.6) * (x + z))):
        at = pen.at(pen.any(-x, x) * 0.9, 0, pen.any(-z, z) * 0.9, pen.pick(0, 1, 2, 3) * math.pi / 2)
        match pen.pick("thing", "thing", "tree", "car" if is_car_park else "table", "car" if is_car_park else "statue"):
            case "thing":
                _street_thing(at)
            case "tree":
                tree(at, pen.any(4, 10))
            case "car":
                car(at)
            case "table":
                furniture.dining.draw(at, 0.5, 0.75, 1.7)
            case "statue" if pen.chance(0.3):
                fittings.statue.draw(at, 0.8, pen.any(2, 5), 1.6)
    return [(-x, x, -z, z)]


def park(pen: Pen) -> list[Rectangle]:
    """From a meadow to a wood."""
    pen.box("grass", GROUND, (-1, 0), (-GROUND, GROUND))
    path = pen.any(0.6, 2)
    pen.box(pen.pick("paving", "asphalt", "concrete"), 80, 0.01, (-path, path))
    trees = pen.pick(8, 25, 45, 65)
    for _ in range(trees):
        at = _around(pen, 0, 26)
        if abs(at.origin[2]) > path + 0.5:
            tree(at, pen.any(5, 16))
            bush(_around(at, 1, 4), pen.any(0.2, 1.1))
    for _ in range(40):
        far = _around(pen, 28, 60)
        tree(far, pen.any(9, 18), 6)
        far.ball("foliage", (4, 0, 0), (pen.any(3, 8), pen.any(2, 6), 3))
    for _ in range(pen.pick(0, 2, 4)):
        _around(pen, 40, 60).ball("grass", (0, 0, 0), (40, pen.any(2, 14), 22))
    for _ in range(pen.pick(0, 3, 6)):
        _street_thing(pen.at(pen.any(-15, 15), 0, -path - 0.6))
        building(_around(pen, 25, 60), pen.any(4, 10), pen.pick(1, 2, 5), is_near=False)
    return [(-12, 12, -path, path), (-10, 10, -10, 10)]


def yard(pen: Pen) -> list[Rectangle]:
    """Behind a house, within a fence."""
    x, z, fence, height = pen.any(3, 9), pen.any(3, 8), pen.paint("wood", "brick", "foliage", "white"), pen.any(1, 2.4)
    surround(pen.at(up=0.02), math.hypot(x, z))
    house = pen.at(z=-z)
    building(house, x + 1, pen.pick(1, 2, 2, 3))
    house.box(pen.pick("paving", "wood", "tiles"), x, 0.015, terrace := pen.any(2.5, 5))
    if pen.chance(0.4):
        for a in spread(-x, x, pen.pick(0.5, 0.12 * x)):
            house.box("units", (a - 0.06, a + 0.06), (2.7, 2.85), terrace)
        for a in spread(-x, x, 3):
            house.box("units", (a - 0.08, a + 0.08), 2.7, (terrace - 0.2, terrace - 0.04))
    furniture.dining.draw(house.at(pen.any(0.2, 0.6) * x, 0, 0.7), 0.8, 0.75, 1.8)
    furniture.sofa.draw(house.at(-pen.any(0.3, 0.6) * x, 0, 0.2), 0.9, 0.8, 0.85)
    for k in (1, 2, 3):
        side, half = pen.at(yaw=k * math.pi / 2).at(z=-(z, x)[k % 2]), (x, z)[k % 2]
        side.box(fence, half, height, -0.15)
        for a in spread(-half, half, 2):
            if pen.chance(0.5):
                bush(side.at(a, 0, 0.5), pen.any(0.3, 0.7))
            elif pen.chance(0.3):
                tree(side.at(a, 0, 0.7), pen.any(3, 8))
    return [(-x, x, -z, z)]
