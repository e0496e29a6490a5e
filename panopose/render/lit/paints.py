"""Seeded paints for buildings, furniture and streets. On an upright face, a texture's rows are level."""

from dataclasses import replace

import cv2
import numpy as np

from panopose.render.lit.patterns import (
    RAMP,
    SIDE,
    Random,
    bond,
    colour,
    dyed,
    earthy,
    figures,
    lines,
    noise,
    ornament,
    overlaid,
    shaded,
    tinted,
    whitish,
)
from panopose.render.solids import Paint

_GRAIN = (0.85, 1.05, 1.25)
"""Wood reddens as it darkens."""


def _bare(rng: Random, rgb: np.ndarray, mottle: float, metres: float, gloss: float = 0) -> Paint:
    return Paint(tinted(mottle * noise(rng, 1.5)[::4, ::4], rgb), metres, gloss)


def _timber(rng: Random) -> np.ndarray:
    value = rng.uniform(0.25, 0.85)
    saturation = rng.uniform(0.3, 0.62) + 0.25 * (0.6 - value) if rng.random() < 0.85 else 0.15
    return colour(rng, (12 + 22 * value, 20 + 24 * value), (saturation, saturation), (value, value))


def wall(rng: Random) -> Paint:
    kind = rng.random()
    if kind < 0.52:
        return Paint(tinted(rng.uniform(0.002, 0.012) * noise(rng, 1), whitish(rng)), rng.uniform(3, 6))
    if kind < 0.82:
        hue = (25, 55) if rng.random() < 0.65 else (0, 230)
        rgb = colour(rng, hue, (0.08, 0.35), (0.6, 0.9)) if rng.random() < 0.8 else dyed(rng)
        return Paint(tinted(rng.uniform(0.003, 0.018) * noise(rng, 1), rgb), rng.uniform(3, 6))
    if kind < 0.88:
        paper = whitish(rng)
        inks = [paper + rng.uniform(0.1, 0.6) * (dyed(rng) - paper) for _ in range(2)]
        if rng.random() < 0.6:
            return Paint(ornament(rng, [paper, *inks]), rng.uniform(0.3, 0.9))
        stripes = np.tile(lines(4, rng.uniform(4, 32)), (SIDE, 1))
        return Paint(overlaid(tinted(0.01 * noise(rng), paper), stripes, inks[0]), rng.uniform(0.3, 1))
    if kind < 0.93:
        boards = _planks(rng, _timber(rng) if rng.random() < 0.6 else whitish(rng), 1)
        return Paint(cv2.transpose(boards) if rng.random() < 0.7 else boards, rng.uniform(2, 3.5))
    return (brick, brick, concrete, stone)[rng.integers(4)](rng)


def ceiling(rng: Random) -> Paint:
    kind = rng.random()
    if kind < 0.8:
        return _bare(rng, whitish(rng).clip(min=215), rng.uniform(0.002, 0.008), 5)
    if kind < 0.94:
        values, joints = bond(rng, 4, rng.choice([2, 4]), 0, rng.uniform(1.5, 3))
        shade = 0.012 * values + 0.02 * noise(rng, 0) - rng.uniform(0.1, 0.35) * joints
        return Paint(tinted(shade, whitish(rng)), 2.4)
    return Paint(_planks(rng, _timber(rng), 1), 2.5) if kind < 0.98 else concrete(rng)


def floor(rng: Random) -> Paint:
    kind = rng.random()
    if kind < 0.45:
        boards = _planks(rng, _timber(rng), int(rng.integers(1, 4)))
        if rng.random() < 0.15:  # parquet, in squares that lie crosswise
            is_turned = (RAMP[:, None] * 4 // 1 + RAMP * 4 // 1) % 2 > 0
            boards = np.where(is_turned[..., None], cv2.transpose(boards), boards)
        return Paint(
            cv2.transpose(boards) if rng.random() < 0.5 else boards, rng.uniform(1.8, 3.2), rng.uniform(0.05, 0.35)
        )
    if kind < 0.68:
        return carpet(rng)
    if kind < 0.88:
        return _tiled(rng, earthy(rng) if rng.random() < 0.6 else whitish(rng), rng.uniform(0.28, 0.7))
    return replace((concrete, stone)[rng.integers(2)](rng), gloss=rng.uniform(0.05, 0.4))


def _planks(rng: Random, rgb: np.ndarray, lengths: int) -> np.ndarray:
    values, joints = bond(rng, rng.choice([12, 16, 16, 24, 32]), lengths, None, 0.7)
    grain = (
        noise(rng, 1, 12).ravel().take(np.arange(SIDE**2).reshape(SIDE, SIDE) + (values * 9e3).astype(int), mode="wrap")
    )
    natural = 0.25 if rgb.min() > 175 else 1
    shade = natural * (rng.uniform(0.02, 0.1) * values + rng.uniform(0.025, 0.08) * grain)
    return tinted(shade - rng.uniform(0.1, 0.6) * joints, rgb, _GRAIN)


def wood(rng: Random) -> Paint:
    rings = np.sin(rng.uniform(3, 9) * noise(rng, 2.5, 6))
    shade = rng.uniform(0.02, 0.08) * noise(rng, 1, 12) + rng.uniform(0, 0.05) * rings
    return Paint(tinted(cv2.transpose(shade), _timber(rng), _GRAIN), rng.uniform(0.7, 1.6), rng.choice([0, 0.1, 0.25]))


def tiles(rng: Random) -> Paint:
    rgb = (whitish, whitish, earthy, dyed)[rng.integers(4)](rng)
    return _tiled(rng, rgb, rng.choice([0.06, 0.11, 0.15, 0.2, 0.3, 0.45]))


def _tiled(rng: Random, rgb: np.ndarray, size: float) -> Paint:
    values, joints = bond(
        rng, 6, rng.choice([6, 6, 3]), rng.choice([0, 0, 0.5]), rng.uniform(0.2, 0.45) / size**0.8 + 0.2
    )
    image = tinted(rng.uniform(0.005, 0.05) * values + rng.uniform(0, 0.05) * noise(rng), rgb)
    if rng.random() < 0.08:
        chequer = (RAMP[:, None] * 6 // 1 + RAMP * 6 // 1) % 2
        image = overlaid(image, chequer, 0.6 * dyed(rng))
    return Paint(
        overlaid(image, joints, rgb.mean() * rng.uniform(0.4, 0.8) * np.ones(3)), 6 * size, rng.uniform(0.1, 0.4)
    )


def carpet(rng: Random) -> Paint:
    rgb = earthy(rng) if rng.random() < 0.75 else 0.6 * dyed(rng) + 0.3 * earthy(rng)
    shade = rng.uniform(0.02, 0.1) * noise(rng, 0) + rng.uniform(0.01, 0.04) * noise(rng, 1)
    if rng.random() < 0.25:
        shade += 0.03 * bond(rng, 4, 4, 0, 1)[0] + 0.05 * noise(rng, 0.5, 12)
    if rng.random() < 0.1:
        return Paint(shaded(ornament(rng, [rgb, 0.7 * rgb, dyed(rng)]), shade), rng.uniform(0.4, 1.2))
    return Paint(tinted(shade, rgb), rng.uniform(1.5, 2.5))


def rug(rng: Random) -> Paint:
    kind, colours = rng.random(), [dyed(rng), earthy(rng), dyed(rng), whitish(rng)]
    colours = [colours[0] + rng.uniform(0.3, 1) * (rgb - colours[0]) for rgb in colours]
    if kind < 0.3:
        return carpet(rng)
    if kind < 0.45:
        image = overlaid(tinted(0.05 * noise(rng), colours[0]), 0.5 + noise(rng, 1, rng.choice([1, 12])), colours[3])
    elif kind < 0.6:
        image = np.tile(cv2.pyrDown(ornament(rng, colours[::3])), (2, 2, 1))
    else:
        image = 0.6 * ornament(rng, colours) + 0.4 * np.tile(cv2.pyrDown(ornament(rng, colours)), (2, 2, 1))
        for inset in (2, 10, 26):
            rgb = colours[rng.integers(4)].tolist()
            cv2.rectangle(image, (inset, inset), (SIDE - 1 - inset,) * 2, rgb, int(rng.integers(2, 9)))
    return Paint(shaded(image, 0.06 * noise(rng, 0.5)), fitted=True)


def fabric(rng: Random) -> Paint:
    kind, rgb = rng.random(), dyed(rng)
    relief = np.abs(noise(rng, 3, rng.choice([1, 3])))
    creases = relief - np.roll(relief, 3, axis=0)
    shade = cv2.transpose(rng.uniform(0.01, 0.06) * creases / creases.std() + rng.uniform(0.01, 0.05) * noise(rng, 0))
    if kind < 0.7:
        return Paint(tinted(shade, rgb), rng.uniform(1, 2))
    if kind < 0.85:
        bands = lines(rng.choice([4, 8, 16]), rng.uniform(3, 12))
        cover = (bands + (bands[:, None] if rng.random() < 0.4 else np.tile(bands, (SIDE, 1)))) / 2
        return Paint(overlaid(tinted(shade, rgb), 0.8 * cover, dyed(rng)), rng.uniform(0.5, 1.2))
    return Paint(shaded(ornament(rng, [whitish(rng), rgb, dyed(rng)]), shade), rng.uniform(0.3, 0.9))


def leather(rng: Random) -> Paint:
    rgb = colour(rng, (8, 32), (0.05, 0.65), (0.12, 0.5)) if rng.random() < 0.8 else whitish(rng)
    return _bare(rng, rgb, 0.025, 0.8, rng.uniform(0.08, 0.2))


def metal(rng: Random) -> Paint:
    kind = rng.random()
    if kind < 0.3:
        return _bare(rng, colour(rng, (0, 60), (0, 0.15), (0.1, 0.25)), 0.03, 1, 0.2)
    rgb = (
        colour(rng, (30, 45), (0.4, 0.6), (0.5, 0.75)) if kind < 0.4 else colour(rng, (0, 240), (0, 0.04), (0.45, 0.7))
    )
    return Paint(tinted(0.04 * noise(rng, 2, 12).T[::4, ::4].copy(), rgb), 1.5, rng.uniform(0.35, 0.65))


def plastic(rng: Random) -> Paint:
    rgb = dyed(rng) if rng.random() < 0.85 else colour(rng, (-20, 230), (0.6, 0.9), (0.6, 0.9))
    return _bare(rng, rgb, 0.008, 1, rng.choice([0, 0.12, 0.25]))


def stone(rng: Random) -> Paint:
    """Marble, granite or masonry."""
    kind, rgb = rng.random(), earthy(rng) if rng.random() < 0.6 else whitish(rng)
    if kind < 0.35:
        veins = np.exp(-rng.uniform(4, 12) * np.abs(noise(rng, 2)))
        return Paint(tinted(0.03 * noise(rng) - rng.uniform(0.08, 0.3) * veins, rgb), rng.uniform(1.5, 3), 0.25)
    if kind < 0.65:
        return Paint(tinted(rng.uniform(0.05, 0.16) * noise(rng, 0.5), rgb), rng.uniform(0.8, 2), 0.2)
    values, joints = bond(rng, 8, int(rng.integers(3, 7)), None, rng.uniform(1, 3))
    return Paint(tinted(0.07 * values + 0.08 * noise(rng) - 0.4 * joints, 0.9 * rgb, _GRAIN), rng.uniform(1.5, 3))


def brick(rng: Random) -> Paint:
    values, joints = bond(rng, 24, 8, 0.5, 1.6)
    if rng.random() < 0.25:
        return Paint(tinted(0.015 * values + 0.02 * noise(rng) - 0.18 * joints, whitish(rng)), rng.uniform(1.8, 4))
    shade = rng.uniform(0.04, 0.14) * values + 0.07 * noise(rng)
    return Paint(overlaid(tinted(shade, colour(rng, (8, 32), (0.3, 0.6), (0.42, 0.72))), joints, earthy(rng)), 1.85)


def concrete(rng: Random) -> Paint:
    shade = rng.uniform(0.02, 0.07) * noise(rng) + 0.02 * noise(rng, 1.5, 6).T
    shade -= rng.choice([0, 0.25]) * bond(rng, 2, 2, 0, 0.8)[1]
    return Paint(tinted(shade, colour(rng, (25, 55), (0, 0.12), (0.48, 0.76))), rng.uniform(3, 6))


def picture(rng: Random) -> Paint:
    """A landscape, an abstract or a poster, often in a white mount."""
    kind, colours = rng.random(), [*(dyed(rng) for _ in range(4)), whitish(rng)]
    if kind < 0.4:
        image = tinted(0.08 * noise(rng, 1.5, 3), colour(rng, (190, 230), (0.05, 0.5), (0.7, 0.95)))
        for level in np.sort(rng.uniform(0.3, 0.85, 2)):
            ridge = (RAMP[:, None] - float(level) + 0.07 * noise(rng, 1.5)) * 30
            image = overlaid(image, ridge, colour(rng, (20, 130), (0.2, 0.6), (0.2, 0.7)))
    else:
        image = figures(rng, colours, int(rng.integers(6, 70)), rng.uniform(30, 90))
        if kind < 0.85:
            x, y = (SIDE * ramp + 9 * noise(rng, 2.2) for ramp in (RAMP, RAMP[:, None]))
            image = cv2.remap(image, x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)
    image = shaded(image, rng.uniform(0.03, 0.15) * noise(rng))
    if rng.random() < 0.2:
        image = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    if rng.random() < 0.45:
        cv2.rectangle(image, (0, 0), (SIDE, SIDE), (232, 230, 224), int(rng.integers(40, 110)))
    return Paint(image, gloss=rng.choice([0, 0.15]), fitted=True)


def books(rng: Random) -> Paint:
    """One row of spines, for a cube about a metre long."""
    image, left = np.full((64, SIDE, 3), 22, np.float32), 0
    colours = [dyed(rng) for _ in range(9)]
    while left < SIDE:
        width, top, label, shade = rng.integers([5, 0, 20, 0], [14, 18, 50, 9]).tolist()
        image[top:, left : left + width - 1] = colours[shade]
        image[label : label + top // 2, left + 1 : left + width - 2] = (colours[shade] + colours[shade - 1]) / 2 + 25
        left += width
    return Paint(image, fitted=True)


def screen(rng: Random) -> Paint:
    if rng.random() < 0.8:
        return _bare(rng, np.full(3, rng.uniform(10, 26)), 0.01, 1, rng.uniform(0.15, 0.3))
    return replace(picture(rng), glow=rng.uniform(0.3, 1.2))


def foliage(rng: Random) -> Paint:
    rgb = colour(rng, (65, 125) if rng.random() < 0.9 else (15, 60), (0.3, 0.62), (0.32, 0.55))
    shade = 0.5 * np.tanh(1.5 * noise(rng, 0.5)) + 0.18 * noise(rng, 1)
    return Paint(tinted(shade, rgb, (1.1, 1, 0.9)), rng.uniform(2, 5), leafy=True)


def bark(rng: Random) -> Paint:
    shade = 0.16 * cv2.transpose(noise(rng, 1, 6)) + 0.1 * noise(rng)
    return Paint(tinted(shade, colour(rng, (22, 45), (0.12, 0.4), (0.25, 0.5))), rng.uniform(0.8, 2))


def grass(rng: Random) -> Paint:
    image = tinted(0.06 * noise(rng), colour(rng, (58, 95), (0.3, 0.6), (0.35, 0.55)))
    image = overlaid(image, 0.4 * noise(rng) + rng.uniform(-0.5, 0.4), colour(rng, (32, 55), (0.3, 0.5), (0.4, 0.62)))
    return Paint(shaded(image, 0.14 * noise(rng, 0)), rng.uniform(3, 7))


def asphalt(rng: Random) -> Paint:
    cracks = rng.uniform(0, 0.3) * np.exp(-40 * np.abs(noise(rng, 2)))
    shade = 0.05 * noise(rng, 0) + 0.04 * noise(rng) + 0.03 * noise(rng, 1.5, 6) - cracks
    return Paint(tinted(shade, colour(rng, (20, 240), (0, 0.07), (0.3, 0.55))), rng.uniform(4, 8))


def paving(rng: Random) -> Paint:
    rows = rng.choice([4, 8, 16, 24])
    values, joints = bond(rng, rows, rows // rng.choice([1, 2]), rng.choice([0, 0.5]), rng.uniform(0.8, 2))
    shade = rng.uniform(0.02, 0.08) * values + 0.06 * noise(rng) - rng.uniform(0.2, 0.5) * joints
    return Paint(
        tinted(shade, colour(rng, (10, 45), (0, rng.choice([0.12, 0.35])), (0.45, 0.72))), rng.uniform(2.2, 3.5)
    )


def facade(rng: Random) -> Paint:
    """Storeys of about 3 m, the first of which begins at y = 0."""
    rgb = (whitish(rng), earthy(rng), colour(rng, (8, 45), (0.25, 0.55), (0.45, 0.8)))[rng.integers(3)]
    shade = 0.03 * noise(rng) + 0.025 * noise(rng, 1.5, 6).T + rng.normal(0, 0.15) * lines(4, 4)[:, None]
    image, columns, trim = tinted(shade, rgb), rng.choice([4, 4, 8]), dyed(rng) if rng.random() < 0.4 else whitish(rng)
    pitch, glass = SIDE // columns, colour(rng, (190, 225), (0.05, 0.4), (0.18, 0.45))
    margin, top, bottom = int(pitch * rng.uniform(0.03, 0.32)) + 1, int(rng.integers(6, 18)), int(rng.integers(44, 56))
    for y in range(0, SIDE, 64):
        for x in range(0, SIDE, pitch):
            window = image[y + top : y + bottom, x + margin : x + pitch - margin]
            window[:] = trim
            window[1:-2, 1:-1] = glass * rng.uniform(0.5, 1.4)
            window[1 : max(1, rng.integers(-30, 24)), 1:-1] = 170
            window[1:3, 1:-1] *= 0.5
            window[:, window.shape[1] // 2] = trim
    return Paint(image, rng.uniform(11.5, 14))


def car_paint(rng: Random) -> Paint:
    grey = colour(rng, (200, 230), (0, 0.06), (0.08, 0.95))
    rgb = (
        grey
        if rng.random() < 0.72
        else colour(rng, (-10, 5) if rng.random() < 0.5 else (200, 230), (0.6, 0.9), (0.3, 0.7))
    )
    return _bare(rng, rgb, 0.01, 2, rng.uniform(0.25, 0.4))


def anything(rng: Random) -> Paint:
    """For boxes, bottles and other clutter."""
    if rng.random() < 0.2:
        return Paint(figures(rng, [dyed(rng), dyed(rng), whitish(rng)], 14, 20, 64), rng.uniform(0.2, 0.6))
    return (plastic, plastic, plastic, fabric, wood, metal, leather)[rng.integers(7)](rng)
