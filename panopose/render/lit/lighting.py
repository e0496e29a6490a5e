"""The light of a whole world, solved once on coarse patches (radiosity), and the exposure that suits it.

Irradiance is over π, so a matt surface's radiance is its albedo times it. Once exposed, a typical irradiance is 1.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from panopose.jit import kernel, routine
from panopose.render.lit.casting import FAR, STACK, cast, hierarchy
from panopose.render.lit.sky import any_sky, sky_along
from panopose.render.lit.surfaces import across, locate, patch_at, point_on, tabulated
from panopose.render.lit.world import Lamp, World
from panopose.vectors import ZERO, Triple, around, dot, plus, put, scaled, triple

LIFT = 5e-4
"""How far above a surface its rays start."""
SUN_RANGE = 1e4
_BOUNCES = 5
_REBOUND = 0.8
"""Real rooms hold more that swallows light than drawn ones."""
_FEWEST_SAMPLES, _MOST_SAMPLES = 2, 12
_X, _FACING, _RADIUS, _POWER, _COLOUR = 0, 3, 6, 7, 8
"""The rows of the lamps' table."""
_PATCH = np.dtype(
    [(name, "f8", 3) for name in ("lamps", "day", "albedo", "point")]
    + [(name, "f8") for name in ("area", "samples", "open")]
    + [("sources", "i4", _MOST_SAMPLES)]
)


class LitWorld(NamedTuple):
    nodes: np.ndarray
    solids: np.ndarray
    texels: np.ndarray
    lamps: np.ndarray
    sky: np.ndarray
    to_sun: Triple
    sunlight: Triple
    irradiance: np.ndarray
    """Of each patch."""


def _spiral(count: int) -> np.ndarray:
    """Directions about +z, as dense as their cosine. Their x and y cover the unit disc evenly."""
    share, angle = (np.arange(count) + 0.5) / count, np.arange(count) * np.pi * (3 - np.sqrt(5))
    return np.stack([np.sqrt(share) * np.cos(angle), np.sqrt(share) * np.sin(angle), np.sqrt(1 - share)], axis=1)


DIRECTIONS = _spiral(192)


def lit(world: World) -> LitWorld:
    rng = np.random.default_rng([world.seed, 7])
    solids, texels = tabulated(world.solids)
    reach = (np.abs(solids["R"]) @ solids["half"][..., None])[..., 0]
    nodes, sky = hierarchy(solids["centre"] - reach, solids["centre"] + reach), any_sky(rng)
    to_sun, sunlight = tuple(sky.to_sun), tuple(sky.sunlight * (0.4 if world.is_indoors else 1))
    unlit = LitWorld(
        nodes, solids, texels, _lamp_table(world.lamps, rng), sky.radiance, to_sun, sunlight, np.zeros((0, 3))
    )
    patches = np.zeros(solids["first_patch"][-1, 5] + solids["patches"][-1, :2].prod(), _PATCH)
    _survey(unlit, patches, np.zeros(1, STACK), np.zeros((2, len(world.lamps)), np.float32))
    from_lamps, from_day = _bounced(patches)

    is_outside = patches["open"] > 0.1 * patches["samples"]
    is_metered = ~is_outside & patches["lamps"].any(axis=1) if world.is_indoors else is_outside
    weights = patches["area"].clip(max=1) * patches["samples"] * (is_metered + 1e-6) * (patches["point"][:, 1] < 0.3)
    day = world.daylight
    if world.is_indoors:  # the outdoors is a few times as bright as the rooms, as in a camera's HDR picture
        day *= (_typical(from_lamps, weights) or 1) * 3 * 5 ** rng.random()
    irradiance = from_lamps + day * from_day
    mean = weights @ (irradiance / (irradiance.mean(axis=1, keepdims=True) + 1e-9)) + 1e-30
    balance = (mean.mean() / mean) ** rng.uniform(0.35, 0.9)
    exposure = balance * (0.8 if world.is_indoors else 1.9) / (_typical(irradiance, weights) or 1)
    unlit.lamps[_COLOUR:] *= exposure[:, None]
    fill = rng.uniform(0.03, 0.15) if world.is_indoors else 0.25  # no room is black
    return unlit._replace(
        sky=sky.radiance * (day * exposure).astype(np.float32),
        sunlight=tuple(day * exposure * sunlight),
        irradiance=np.where(patches["samples"][:, None] > 0, irradiance * exposure, 0.4) + fill,
    )


def _lamp_table(lamps: Sequence[Lamp], rng: np.random.Generator) -> np.ndarray:
    table = np.zeros((_COLOUR + 3, len(lamps)), np.float32)
    for column, lamp in zip(table.T, lamps, strict=True):
        facing = ZERO if lamp.facing is None else lamp.facing / np.linalg.norm(lamp.facing)
        # No two bulbs are alike, and a window's light is bluer than theirs.
        colour = lamp.colour * np.exp(rng.normal(0.08 if lamp.facing is None else -0.08, 0.1) * np.array([1, 0, -1.3]))
        power = colour.mean() + 1e-9
        column[:] = [*lamp.position, *facing, lamp.radius, power, *(colour / power)]
    return table


def _bounced(patches: np.ndarray) -> list[np.ndarray]:
    """Each patch's irradiance from the lamps, and from the sky and sun."""
    samples = patches["samples"].clip(min=1)[:, None]
    is_source = patches["sources"] >= 0
    counts = is_source.sum(axis=1)
    shares = ((1 / samples).repeat(counts), patches["sources"][is_source], np.append(0, counts.cumsum()))
    seen = csr_array(shares, (len(patches), len(patches)))
    total = direct = np.hstack([patches["lamps"], patches["day"]]) / samples
    albedo = np.tile(patches["albedo"], 2) * _REBOUND
    for _ in range(_BOUNCES):
        total = direct + seen @ (albedo * total)
    return np.hsplit(total, 2)


def _typical(irradiance: np.ndarray, weights: np.ndarray) -> float:
    """Closed spaces between walls are dark, and do not count."""
    brightness = irradiance.mean(axis=1)
    weights = weights * (brightness > 1e-4)
    return float(np.quantile(brightness, 0.6, weights=weights, method="inverted_cdf")) if weights.any() else 0.0


@kernel
def _survey(world: LitWorld, patches: np.ndarray, stacks: np.ndarray, shares: np.ndarray) -> None:
    """Sum the direct light at a few points of each patch, and note which patch a ray from each point meets."""
    for index in range(6 * len(world.solids)):
        solid, face = world.solids[index // 6], index % 6
        i, j = across(face)
        columns, rows = solid.patches[i], solid.patches[j]
        for place in range(columns * rows):
            patch = patches[solid.first_patch[face] + place]
            patch.area = 4 * solid.half[i] * solid.half[j] / (columns * rows)
            put(patch.albedo, triple(solid.albedo))
            count = min(max(int(40 * patch.area), _FEWEST_SAMPLES), _MOST_SAMPLES)
            for sample in range(_MOST_SAMPLES):
                patch.sources[sample] = -1
                if sample < count:
                    serial = (index + 7 * place) * _MOST_SAMPLES + sample
                    u = 2 * (place % columns + (0.5 + 0.7548777 * serial) % 1) / columns - 1
                    v = 2 * (place // columns + (0.5 + 0.5698403 * serial) % 1) / rows - 1
                    point, normal = point_on(solid, face, u, v)
                    share = (sample + 0.618034 * serial % 1) / count
                    _sample(world, stacks[0], shares, patch, sample, plus(point, normal, LIFT), normal, share)


@routine
def _sample(
    world: LitWorld,
    stack: Any,
    shares: np.ndarray,
    patch: Any,
    sample: int,
    point: Triple,
    normal: Triple,
    share: float,
) -> None:
    ray = around(normal, triple(DIRECTIONS[int(share * len(DIRECTIONS))]))
    met, distance = cast(world.nodes, world.solids, stack, point, ray, FAR)
    if distance == 0:
        return
    patch.samples += 1
    put(patch.point, point)
    day = scaled(world.sunlight, sun_on(world, stack, point, normal, world.to_sun))
    if met < 0:
        patch.open += 1
        day = plus(day, sky_along(world.sky, ray), 1.0 if ray[1] < 0 else 0.3)
    else:
        local, face = locate(world.solids[met], plus(point, ray, distance))
        patch.sources[sample] = patch_at(world.solids[met], local, face)
    put(patch.day, plus(triple(patch.day), day, 1.0))
    put(patch.lamps, plus(triple(patch.lamps), lamps_on(world, stack, shares, point, normal, share, np.int64(1)), 1.0))


@routine
def sun_on(world: LitWorld, stack: Any, point: Triple, normal: Triple, to_sun: Triple) -> float:
    cosine = dot(normal, to_sun)
    if cosine <= 0 or world.sunlight[0] == 0:
        return 0.0
    return cosine * (cast(world.nodes, world.solids, stack, point, to_sun, SUN_RANGE)[0] < 0)


@routine
def lamps_on(
    world: LitWorld, stack: Any, shares: np.ndarray, point: Triple, normal: Triple, offset: float, rays: int
) -> Triple:
    """The irradiance from `rays` lamps, drawn evenly by their unshadowed light from an `offset` between 0 and 1.

    `shares` (2, lamps) is working memory, but for its second row: a lamp is drawn `1 + shares[1]` times as often.
    """
    lamps, one, total = world.lamps, np.float32(1), np.float32(0)
    px, py, pz = np.float32(point[0]), np.float32(point[1]), np.float32(point[2])
    nx, ny, nz = np.float32(normal[0]), np.float32(normal[1]), np.float32(normal[2])
    for k in range(lamps.shape[1]):
        x, y, z, radius = lamps[_X, k] - px, lamps[_X + 1, k] - py, lamps[_X + 2, k] - pz, lamps[_RADIUS, k]
        fx, fy, fz = lamps[_FACING, k], lamps[_FACING + 1, k], lamps[_FACING + 2, k]
        # A large lamp reaches a little past its horizon and the surface's, and is not blinding from nearby.
        soft, square = np.float32(0.25) * radius, x * x + y * y + z * z + radius * radius + np.float32(0.2)
        inverse = one / np.sqrt(square)
        leaving = one - (fx * fx + fy * fy + fz * fz) + (soft - x * fx - y * fy - z * fz) * inverse
        arriving = (x * nx + y * ny + z * nz + soft) * inverse
        light = max(leaving, one - one) * max(arriving, one - one) * lamps[_POWER, k] * inverse * inverse
        shares[0, k] = light * (one + shares[1, k])
        total += shares[0, k]
    if total <= 0:
        return ZERO
    irradiance, k, passed = ZERO, 0, np.float64(shares[0, 0])
    for draw in range(rays):
        drawn = (draw + offset) / rays
        while passed < drawn * total and k < lamps.shape[1] - 1:
            k += 1
            passed += shares[0, k]
        spot = triple(DIRECTIONS[int((offset * 16 * 0.618034 + draw * 0.37) % 1 * len(DIRECTIONS))])
        to_lamp, facing = plus(_column(lamps, _X, k), point, -1.0), _column(lamps, _FACING, k)
        if dot(facing, facing) == 0:
            facing = scaled(to_lamp, 1 / math.sqrt(dot(to_lamp, to_lamp) + 1e-12))
        to_lamp = plus(to_lamp, around(facing, (spot[0], spot[1], 0.0)), 0.8 * lamps[_RADIUS, k])
        distance = math.sqrt(dot(to_lamp, to_lamp) + 1e-12)
        if cast(world.nodes, world.solids, stack, point, scaled(to_lamp, 1 / distance), distance - 0.05)[0] < 0:
            irradiance = plus(irradiance, _column(lamps, _COLOUR, k), 4 * total / (rays * (1 + shares[1, k])))
    return irradiance


@routine
def favour_lamps_in_sight(world: LitWorld, stack: Any, shares: np.ndarray, eye: Triple) -> None:
    """Most of what a camera sees is lit by lamps that it sees, and rays to those behind walls are wasted."""
    for k in range(world.lamps.shape[1]):
        to_lamp = plus(_column(world.lamps, _X, k), eye, -1.0)
        distance = math.sqrt(dot(to_lamp, to_lamp) + 1e-12)
        met = cast(world.nodes, world.solids, stack, eye, scaled(to_lamp, 1 / distance), distance - 0.4)[0]
        shares[1, k] = 2.0 * (met < 0)


@routine
def _column(lamps: np.ndarray, row: int, k: int) -> Triple:
    return np.float64(lamps[row, k]), np.float64(lamps[row + 1, k]), np.float64(lamps[row + 2, k])
