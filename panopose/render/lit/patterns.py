"""Seeded noise, bonds and figures that tile, as float32 images (side, side), and the colours to lay on them."""

import colorsys
from functools import cache

import cv2
import numpy as np

Random = np.random.Generator
SIDE = 256
RAMP = (np.arange(SIDE, dtype=np.float32) + 0.5) / SIDE


@cache
def _field(slope: float, stretch: float, variant: int) -> np.ndarray:
    rows, columns = np.fft.fftfreq(SIDE, 1 / SIDE)[:, None], np.fft.rfftfreq(SIDE, 1 / SIDE)
    spectrum = np.fft.rfft2(np.random.default_rng(variant).standard_normal((SIDE, SIDE)))
    spectrum[0, 0] = 0
    field = np.fft.irfft2(spectrum * (4 * stretch + rows**2 + (stretch * columns) ** 2) ** (-slope / 2))
    return np.tile((field / field.std()).astype(np.float32), (2, 2))


def noise(rng: Random, slope: float = 1, stretch: float = 1) -> np.ndarray:
    """Of unit deviation: grit at a `slope` of 0, natural at 1, smooth at 3. It streaks along the rows by `stretch`."""
    top, left, variant = rng.integers(SIDE, size=3)
    return _field(slope, stretch, int(variant % 4))[top : top + SIDE, left : left + SIDE]


def colour(
    rng: Random, hue: tuple[float, float], saturation: tuple[float, float], value: tuple[float, float]
) -> np.ndarray:
    """RGB from 0 to 255, drawn from these spans. Hue is in degrees."""
    hsv = rng.uniform(*hue) / 360 % 1, rng.uniform(*saturation), 255 * rng.uniform(*value)
    return np.array(colorsys.hsv_to_rgb(*hsv), np.float32)


def whitish(rng: Random) -> np.ndarray:
    return colour(rng, (25, 55) if rng.random() < 0.85 else (180, 230), (0, rng.choice([0.04, 0.13])), (0.8, 0.95))


def earthy(rng: Random) -> np.ndarray:
    """Greys, beiges and browns."""
    return colour(rng, (20, 45), (0, rng.choice([0.08, 0.38])), (0.3, 0.85))


def dyed(rng: Random) -> np.ndarray:
    """As furnishings are: mostly neutral, and when not, mostly red or blue."""
    kind = rng.random()
    if kind < 0.58:
        return (
            whitish(rng)
            if kind < 0.18
            else earthy(rng)
            if kind < 0.46
            else colour(rng, (0, 360), (0, 0.15), (0.1, 0.3))
        )
    hue = [(-12, 20), (20, 55), (70, 170), (190, 230), (0, 360)][rng.choice(5, p=[0.28, 0.17, 0.13, 0.32, 0.1])]
    return colour(rng, hue, (0.12, rng.choice([0.45, 0.75])), (0.25, 0.75))


def tinted(shade: np.ndarray, rgb: np.ndarray, power: tuple[float, float, float] = (1, 1, 1)) -> np.ndarray:
    """`rgb` times `1 + shade`, by more in the channels with more `power`."""
    return cv2.merge([shade * float(value * k) + float(value) for value, k in zip(rgb, power, strict=True)])


def overlaid(image: np.ndarray, cover: np.ndarray, rgb: np.ndarray) -> np.ndarray:
    cover = cover.clip(0, 1)
    return cv2.merge(
        [plane + cover * (float(value) - plane) for plane, value in zip(cv2.split(image), rgb, strict=True)]
    )


def lines(count: int, width: float, ramp: np.ndarray = RAMP) -> np.ndarray:
    """How much of each texel `count` lines cover that are `width` texels wide."""
    distance = np.abs((ramp * count + 0.5) % 1 - 0.5) * (SIDE / count)
    return (width / 2 + 0.5 - distance).clip(0, min(width, 1))


def bond(rng: Random, rows: int, columns: int, shift: float | None, joint: float) -> tuple[np.ndarray, np.ndarray]:
    """A normal deviate for each brick, plank or tile, and the joints. Rows `shift` by a share of one, or at random."""
    shifts = rng.random(rows) if shift is None else np.arange(rows) * shift / columns
    along = (RAMP + shifts[:, None].astype(np.float32)) % 1
    values = np.take_along_axis(
        rng.standard_normal((rows, columns), np.float32), (along * columns).astype(int) % columns, 1
    )
    row = (RAMP * rows).astype(int)
    return values[row], np.maximum(lines(columns, joint, along)[row], lines(rows, joint)[:, None])


def figures(rng: Random, colours: list[np.ndarray], count: int, radius: float, side: int = SIDE) -> np.ndarray:
    """Blobs, strokes and boxes of many sizes on the first colour, (side, side, 3)."""
    canvas, shades = np.empty((side, side, 3), np.uint8), [rgb.tolist() for rgb in colours]
    cv2.rectangle(canvas, (0, 0), (side, side), shades[0], cv2.FILLED)
    kinds = rng.choice(4, count, p=rng.dirichlet(np.full(4, 0.5)))
    sizes = (np.sort(rng.random(count) ** 2)[::-1, None] * radius * rng.uniform(0.3, 1, (count, 2)) + 1.5).astype(int)
    draws = np.column_stack([kinds, rng.integers(side, size=(count, 3)), sizes]).tolist()
    for kind, x, y, turn, a, b in draws:
        shade = shades[turn % len(shades)]
        if kind < 2:
            cv2.ellipse(canvas, (x, y), (a, b), turn * 7, 0, 360, shade, cv2.FILLED if kind else 2)
        elif kind == 2:
            cv2.rectangle(canvas, (x - a, y - b), (x + a, y + b), shade, cv2.FILLED)
        else:
            cv2.line(canvas, (x, y), (x + 3 * (a - b), y + 2 * b), shade, 1 + b // 4)
    return canvas.astype(np.float32)


def ornament(rng: Random, colours: list[np.ndarray]) -> np.ndarray:
    """Figures in mirror symmetry, as on wallpaper, rugs and cloth."""
    corner = figures(rng, colours, int(rng.integers(25, 90)), rng.uniform(6, 24), SIDE // 2)
    return cv2.copyMakeBorder(corner, 0, SIDE // 2, 0, SIDE // 2, cv2.BORDER_REFLECT)


def shaded(image: np.ndarray, shade: np.ndarray) -> np.ndarray:
    return image * cv2.cvtColor(1 + shade, cv2.COLOR_GRAY2RGB)
