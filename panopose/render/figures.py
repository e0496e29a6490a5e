"""Random people, whatever may carry a camera, and the furniture and rooms that must not be taken for either.

The camera is at the origin, y points down, and the floor lies `height` metres below.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from panopose.geometry.rays import normalised
from panopose.render.solids import (
    Paint,
    Shape,
    Solid,
    about_y,
    any_colour,
    ball,
    cube,
    patchy,
    patterned,
    plain,
    rod,
    terrazzo,
)

Random = np.random.Generator
DOWN = np.array([0.0, 1, 0])
STATURE = 1.72


def person(rng: Random, crown: np.ndarray, yaw: float, grip: np.ndarray | None = None) -> list[Solid]:
    """Someone with the top of their head at `crown`, who faces +z at a `yaw` of 0. One hand closes around `grip`."""
    tone = rng.uniform(0.3, 1)
    skin = plain(rng, 240 * tone * np.array([1, 0.62 + 0.16 * tone, 0.45 + 0.22 * tone]), 0.05, 0.3, 0.08)
    hair = plain(rng, rng.uniform(0.1, 1) ** 2 * np.array([150, 115, 85]) + 8, 0.25, 0.1)
    shirt, trousers, shoes, hat = (_cloth(rng) for _ in range(4))
    girth, stride, R = rng.uniform(0.9, 1.3), rng.uniform(-0.3, 0.3), about_y(yaw)
    parts = [
        ball((0, 0.125, 0.01), (0.074, 0.11, 0.09), skin),
        ball((0, 0.085, -0.012), (0.083, rng.uniform(0.085, 0.11), 0.098), hair if rng.random() < 0.7 else hat),
        ball((0, 0.14, 0.097), (0.015, 0.025, 0.018), skin),
        rod((0, 0.18, 0), (0, 0.32, -0.01), 0.05, skin),
        ball((0, 0.35, -0.01), (0.22 * girth, 0.08, 0.1 * girth), shirt),
        ball((0, 0.56, 0), (0.19 * girth, 0.31, 0.125 * girth), shirt),
        ball((0, 0.83, 0), (0.175 * girth, 0.17, 0.12 * girth), trousers),
    ]
    extras = [
        cube((0, 0.53, -0.19), (0.14, 0.2, 0.08), _cloth(rng)),
        ball((0, 0.08, 0.1), (0.08, 0.01, 0.09), hat),
        ball((0, 0.22, -0.05), (0.1, 0.18, 0.07), hair),
    ]
    parts += [extra for extra in extras if rng.random() < 0.25]
    forearm = skin if rng.random() < 0.5 else shirt
    holding = rng.choice([-1, 1]) if grip is not None else 0
    for side in (-1, 1):
        hip, foot = np.array([0.09 * side, 0.85, 0]), np.array([0.11 * side, STATURE - 0.06, side * stride])
        knee = (hip + foot) / 2 + [0, 0, rng.uniform(0, 0.12)]
        shoulder = np.array([0.19 * girth * side, 0.35, 0])
        hand = shoulder + np.array([0.05 * side, 0.52, 0.05 - side * stride]) + rng.normal(0, 0.07, 3)
        if grip is not None and side == holding:
            held = (grip - crown) @ R
            hand = held + 0.05 * normalised(shoulder - held)
            parts += _fingers(rng, held, hand, skin)
        elbow = (shoulder + hand) / 2 + [0.06 * side, 0.08, -0.03]
        parts += _limb(hip, knee, 0.08 * girth, trousers) + _limb(knee, foot, 0.055 * girth, trousers)
        parts += _limb(shoulder, elbow, 0.05 * girth, shirt) + _limb(elbow, hand, 0.034, forearm)
        parts += [ball(foot + np.array([0, 0.02, 0.05]), (0.05, 0.045, 0.13), shoes), ball(hand, 0.042, skin)]
        parts += [ball((0.03 * side, 0.11, 0.088), (0.016, 0.008, 0.008), hair)]
    return [part.moved(R, crown) for part in parts]


def _limb(start: np.ndarray, end: np.ndarray, radius: float, paint: Paint) -> list[Solid]:
    beyond = 0.2 * (end - start)
    muscle = rod(start - beyond, end + beyond / 2, 1.15 * radius, paint, Shape.BALL)
    return [muscle, rod(start, end, 0.8 * radius, paint), ball(start, radius, paint)]


def _fingers(rng: Random, grip: np.ndarray, palm: np.ndarray, skin: Paint) -> list[Solid]:
    """Three that curl around the grip one way, and a thumb that goes the other."""
    outward = normalised((palm - grip) * [1, 0, 1])
    bones = []
    for level, curl in enumerate([-0.9, 1.1, 1.2, 1.2]):
        joints = [grip + 0.03 * about_y(curl * k) @ outward + 0.018 * (level - 2) * DOWN for k in range(4)]
        for start, end in pairwise(joints + rng.normal(0, 0.003, (4, 3))):
            bones += [rod(start, end, 0.01, skin), ball(end, 0.0105, skin)]
    return bones


def _cloth(rng: Random) -> Paint:
    if rng.random() < 0.3:
        return (patterned if rng.random() < 0.65 else patchy)(rng, rng.uniform(0.1, 0.5))
    return plain(rng, any_colour(rng), rng.uniform(0.05, 0.2), 0.5)


def _gear(rng: Random) -> Paint:
    colour = rng.uniform(2, 40) * np.ones(3) if rng.random() < 0.65 else any_colour(rng)
    return plain(rng, colour, 0.05, 0.2, rng.choice([0, 0.1, 0.4]))


def _clutter(rng: Random, count: int, centre: np.ndarray, spread: np.ndarray, size: float) -> list[Solid]:
    """Knobs, clamps, tubes and boxes."""
    paints = [_gear(rng) for _ in range(3)]
    parts = []
    for start in centre + spread * rng.uniform(-1, 1, (count, 3)):
        end = start + size * rng.normal(0, 2, 3) * [1, 0.2, 1]
        shape = list(Shape)[rng.integers(3)]
        parts.append(rod(start, end, size * rng.uniform(0.1, 0.9), paints[rng.integers(3)], shape))
    return parts


def _stick(rng: Random, end: np.ndarray) -> list[Solid]:
    """Stitching hides most sticks, and leaves a little of some cameras."""
    top = normalised(end) * rng.uniform(0.05, 0.12)
    return [rod(top, 1.2 * end, rng.uniform(0.004, 0.018), _gear(rng))] * (rng.random() < 0.6)


def in_hand(rng: Random, height: float) -> list[Solid]:
    grip = DOWN * rng.uniform(0.07, 0.22) + rng.normal(0, 0.01, 3)
    crown = np.array([rng.normal(0, 0.15), rng.uniform(-0.25, 0.3), -rng.uniform(0.28, 0.6)])
    return person(rng, crown, rng.normal(0, 0.4), grip) + _stick(rng, grip)


def on_stick(rng: Random, height: float) -> list[Solid]:
    crown = np.array([rng.normal(0, 0.15), rng.uniform(-0.2, 0.7), -rng.uniform(0.25, 1.1)])
    grip = crown + np.array([rng.normal(0, 0.1), rng.uniform(0.35, 0.65), rng.uniform(0.25, 0.4)])
    return person(rng, crown, rng.normal(0, 0.4), grip) + _stick(rng, grip)


def on_head(rng: Random, height: float) -> list[Solid]:
    """On a helmet, or on a pole from a rucksack."""
    crown = np.array([0, rng.uniform(0.08, 0.45), rng.choice([0, 0.25]) + rng.normal(0, 0.03)])
    shell = plain(rng, any_colour(rng), gloss=0.3)
    helmet = [ball(crown + 0.09 * DOWN, (0.115, 0.11, 0.14), shell)]
    helmet += _clutter(rng, int(rng.integers(8)), crown, np.array([0.06, 0.01, 0.07]), 0.012)
    return person(rng, crown, 0) + helmet * (rng.random() < 0.6) + _stick(rng, crown[1] * DOWN)


def on_tripod(rng: Random, height: float) -> list[Solid]:
    head, paint = DOWN * rng.uniform(0.08, 0.3), _gear(rng)
    hub, spread = head + DOWN * rng.uniform(0.1, height - 0.5), rng.uniform(0.2, 0.6)
    parts = [rod(head, hub, 0.015, paint), rod(head, head + 0.02 * DOWN, rng.uniform(0.01, 0.05), paint)]
    for leg in range(3):
        foot = about_y(2.094 * leg) @ [0, height, spread]
        parts += [rod(hub, foot, 0.011, paint), rod(hub, (hub + foot) / 2, 0.017, paint), ball(foot, 0.025, paint)]
    lever = np.array([rng.uniform(0.08, 0.25), rng.uniform(0, 0.1), 0])
    parts += _limb(head + 0.5 * lever, head + lever, 0.011, paint) * (rng.random() < 0.5)
    return parts + _clutter(rng, int(rng.integers(8)), head + 0.03 * DOWN, np.array([0.035, 0.015, 0.035]), 0.018)


def on_car(rng: Random, height: float) -> list[Solid]:
    lacquer = plain(rng, any_colour(rng), 0.01, gloss=rng.uniform(0.2, 0.8))
    glass, trim = plain(rng, (15, 20, 22), gloss=0.5), _gear(rng)
    roof = np.array([rng.normal(0, 0.1), rng.uniform(0.2, 0.9), rng.normal(0, 0.4)])
    parts = [
        ball(roof + 0.1 * DOWN, (0.7, 0.12, 1.25), lacquer),
        cube(roof + 0.12 * DOWN, (0.55, 0.06, 0.95), lacquer),
        ball(roof + 0.45 * DOWN, (0.85, 0.42, 1.75), glass),
        ball(roof + 0.75 * DOWN, (0.98, 0.35, 2.5), lacquer),
    ]
    for side in (-1, 1):
        rail, bar = np.array([0.5 * side, 0.02, 0]), np.array([0, -0.03, 0.35 * side])
        parts += [rod(roof + rail - [0, 0, 0.8], roof + rail + [0, 0, 0.8], 0.02, trim)] * (rng.random() < 0.5)
        parts += [rod(roof + bar - [0.6, 0, 0], roof + bar + [0.6, 0, 0], 0.025, trim)] * (rng.random() < 0.3)
    mount = _clutter(rng, int(rng.integers(6)), roof[1] * DOWN, np.array([0.12, 0.02, 0.12]), 0.04)
    return parts + mount + _stick(rng, roof[1] * DOWN)


def bonnet(rng: Random) -> list[Solid]:
    """Before a dash camera."""
    lacquer = plain(rng, any_colour(rng), 0.01, gloss=rng.uniform(0.2, 0.8))
    return [ball((rng.normal(0, 0.2), rng.uniform(0.55, 0.75), 0), (rng.uniform(1.5, 4), 0.35, 2), lacquer)]


def on_cart(rng: Random, height: float) -> list[Solid]:
    """A robot, a trolley, a buggy or a bicycle."""
    deck = np.array([rng.uniform(0.05, 0.5), 0.08, rng.uniform(0.3, 0.9)])
    centre = np.array([0, rng.uniform(0.5, 1.3), rng.uniform(-0.4, 0.4)])
    tyre = plain(rng, rng.uniform(15, 60) * np.ones(3), 0.2, 0.2)
    parts = [cube(centre + 0.1 * DOWN, deck, _gear(rng)), *_clutter(rng, int(rng.integers(10, 40)), centre, deck, 0.09)]
    for corner in np.array([[1, 3, 1], [-1, 3, 1], [1, 3, -1], [-1, 3, -1]]) * deck:
        parts.append(rod(centre + corner, centre + corner * [1.35, 1, 1], 0.22, tyre))
    rider = person(rng, np.array([0, centre[1] - 0.35, rng.choice([-0.4, 0.4])]), 0) if rng.random() < 0.5 else []
    return parts + rider + _stick(rng, centre[1] * DOWN)


def as_dummy(rng: Random, height: float) -> list[Solid]:
    """The ball or pillar that stands for an operator in synthetic footage."""
    paint = patchy(rng, 0.25 * 5 ** rng.random()) if rng.random() < 0.8 else _cloth(rng)
    radius = rng.uniform(0.15, 0.4)
    top = np.array([0, rng.uniform(0.05, 0.5), -rng.uniform(0, 0.25) - radius * rng.uniform(0.3, 1.1)])
    half = np.array([radius * rng.uniform(1, 1.4), radius * rng.uniform(1, 3), radius])
    trunk = ball(top + half[1] * DOWN, half, paint) if rng.random() < 0.8 else rod(top, top + DOWN, radius, paint)
    return [trunk] + [ball(top - 0.05 * DOWN, 0.11, paint)] * bool(rng.random() < 0.25 and top[2] < -0.2)


CARRIERS: dict[Callable[[Random, float], list[Solid]], float] = {
    in_hand: 0.22,
    on_stick: 0.18,
    on_head: 0.15,
    on_tripod: 0.16,
    on_car: 0.11,
    on_cart: 0.13,
    as_dummy: 0.05,
}
"""With the share of each."""


def any_paint(rng: Random, photos: list[np.ndarray], metres: float) -> Paint:
    kind = rng.integers(4)
    if kind == 0:
        return Paint(photos[rng.integers(len(photos))], metres)
    return (
        (patchy, patterned)[kind - 1](rng, metres * rng.choice([1, 3]))
        if kind < 3
        else plain(rng, any_colour(rng), 0.08, metres)
    )


def furniture(rng: Random, height: float, photos: list[np.ndarray]) -> list[Solid]:
    """A rug, a crate, a post, a table or a bed, somewhere on the floor. Or a parked car."""
    paint, kind = any_paint(rng, photos, rng.uniform(0.5, 3)), rng.integers(6)
    if kind == 5:
        return traffic(rng, height)
    half = rng.uniform([0.2, 0.2, 0.2], [0.9, 0.6, 0.6])
    if kind == 0:
        parts = [cube((0, 0, 0), half * [2, 0.02, 2], paint)]
    elif kind == 1:
        parts = [cube(-half[1] * DOWN, half, paint)]
    elif kind == 2:
        parts = [rod((0, 0, 0), -rng.uniform(0.4, 3) * DOWN, half[0] / 4, paint)]
    elif kind == 3:
        feet = np.array([[1, 0, 1], [-1, 0, 1], [1, 0, -1], [-1, 0, -1]]) * half * 0.9
        parts = [
            cube(-0.75 * DOWN, half * [1, 0.05, 1], paint),
            *(rod(at, at - 0.75 * DOWN, 0.025, paint) for at in feet),
        ]
    else:
        pillows = [ball((x * half[0], -0.5, half[2] / 2), (0.25, 0.1, 0.18), _cloth(rng)) for x in (-0.5, 0.5)]
        parts = [cube(-0.22 * DOWN, (half[0], 0.22, half[2]), paint), *pillows]
    spot = about_y(rng.uniform(0, 7)) @ [0, height, (kind > 0) * half[::2].max() + rng.uniform(0.5, 3)]
    R = about_y(rng.uniform(0, 7))
    return [part.moved(R, spot) for part in parts]


def floor(rng: Random, height: float) -> list[Solid]:
    """As clean and as glossy as a car's roof, so that those alone do not mark a carrier."""
    metres = rng.uniform(3, 16)
    paints = [terrazzo(rng, metres), patterned(rng, metres), plain(rng, any_colour(rng), metres=metres)]
    paint = replace(paints[rng.choice(3, p=[0.6, 0.25, 0.15])], gloss=rng.choice([0, 0, 0.25]))
    return [cube((0, height + 1, 0), (60, 1, 60), paint, rng.uniform(0, 7))]


def traffic(rng: Random, height: float) -> list[Solid]:
    """Someone else's car, ahead."""
    lacquer, glass = plain(rng, any_colour(rng), 0.01, gloss=0.3), plain(rng, (15, 20, 22), gloss=0.3)
    tyre, lamp, tall = plain(rng, (22, 22, 22)), plain(rng, (170, 30, 25)), rng.uniform(1.35, 1.9)
    parts = [
        cube((0, -0.52, 0), (0.82, 0.27, 1.95), lacquer),
        ball((0, -0.7, 0), (0.92, 0.38, 2.25), lacquer),
        ball((0, -0.9, -0.2), (0.82, tall - 0.9, 1.7), glass),
        ball((0, 0.1 - tall, -0.2), (0.62, 0.13, 1.15), lacquer),
        cube((0, -0.5, -1.96), (0.25, 0.06, 0.01), plain(rng, (230, 230, 225))),
    ]
    for x in (-1, 1):
        parts.append(cube((0.65 * x, -0.72, -1.95), (0.15, 0.06, 0.03), lamp))
        for z in (-1, 1):
            parts.append(rod((0.62 * x, -0.32, 1.3 * z), (0.88 * x, -0.32, 1.3 * z), 0.32, tyre))
            parts.append(rod((0.8 * x, -0.32, 1.3 * z), (0.89 * x, -0.32, 1.3 * z), 0.18, lacquer))
            parts.append(rod((0.8 * x, -0.9, 1.1 * z - 0.2), (0.5 * x, 0.1 - tall, 0.7 * z - 0.2), 0.06, lacquer))
    spot, R = about_y(rng.uniform(-1, 1)) @ [0, height, rng.uniform(3.5, 12)], about_y(rng.normal(0, 0.7))
    return [part.moved(R, spot) for part in parts]


def walls(rng: Random, height: float, photos: list[np.ndarray], is_indoors: bool) -> list[Solid]:
    """A bare room with doors and pictures, or pale houses under an open sky, with the floor."""

    def pale() -> Paint:
        tint = rng.uniform(150, 255) * np.exp(rng.normal(0, rng.choice([0.01, 0.04, 0.12]), 3))
        return plain(rng, tint, rng.choice([0, 0.01, 0.03]), 8)

    parts = [cube((0, height + 1, 0), (60, 1, 60), any_paint(rng, photos, rng.uniform(1, 6)))]
    if is_indoors:
        parts.append(cube((0, -1 - rng.uniform(0.4, 2), 0), (20, 1, 20), pale()))
    paint = pale()
    for side in range(4 if is_indoors else 9):
        distance = rng.uniform(0.6, 4.5) if is_indoors else rng.uniform(3, 25)
        half = np.array([20, 6, 1]) if is_indoors else rng.uniform([1.5, 2, 2], [7, 12, 5])
        if rng.random() < 0.4:
            paint = pale() if is_indoors or rng.random() < 0.6 else any_paint(rng, photos, 8)
        wall = [cube((0, height, half[2]), half, paint), cube((0, height, 0), (half[0], 0.08, 0.01), pale())]
        for x in rng.uniform(-0.6, 0.6, rng.integers(4)) * min(half[0], 5):
            y, size = (height - 1, (0.45, 1, 0.02)) if rng.random() < 0.4 else (0, (*rng.uniform(0.2, 0.6, 2), 0.03))
            wall.append(cube((x, y, 0), np.array(size), any_paint(rng, photos, 1.2)))
        R = about_y(side * np.pi / 2 if is_indoors else rng.uniform(0, 7))
        parts += [part.moved(R, R @ [0, 0, distance]) for part in wall]
    return parts
