"""Pictures of a lit world, with their exact range.

Each pixel casts a few rays for light. Neighbours cast different ones, in a pattern that repeats, and a blur along
surfaces sums a whole pattern (Keller and Heidrich's interleaved sampling). So there is hardly any noise or flicker.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from panopose.geometry.camera import Camera, pixel_rays, ray_steps
from panopose.jit import kernel, routine
from panopose.render.lit.casting import FAR, STACK, cast
from panopose.render.lit.lighting import DIRECTIONS, LIFT, LitWorld, favour_lamps_in_sight, lamps_on, lit, sun_on
from panopose.render.lit.sky import sky_along
from panopose.render.lit.surfaces import albedo_at, between_patches, locate, normal_at, patch_at
from panopose.render.lit.world import World
from panopose.vectors import ZERO, Triple, around, dot, plus, put, scaled, times, triple, turned, unit

_BOUNCE_RAYS, _LAMP_RAYS = 3, 2
_BRIGHTEST_BOUNCE = 2.5
"""Brighter spots would show as blotches. Lamps stand for windows."""
_CONTACT_METRES = 0.5
_SATIN = 0.3
"""With less gloss, a reflection is so blurred that it needs the whole pattern's rays."""
_HAZE_METRES = 900.0
_PIXEL = np.dtype(
    [(name, "f4", 3) for name in ("point", "normal", "albedo", "irradiance", "colour")]
    + [("range", "f4"), ("gloss", "f4"), ("mirroring", "f4"), ("face", "i4")]
)
"""`face` is `6 solid + face`, or -1 for the sky."""
_BOUNCED, _OPEN, _LAMPS, _MIRRORED, _SUN, _CHANNELS = 0, 3, 4, 7, 10, 12
"""A pixel's light. `_OPEN` is the share of its rays that meet nothing nearby."""
_SUBPIXELS = np.array([[-1, -3], [3, -1], [1, 3], [-3, 1]]) / 8
_BAYER_4 = np.array([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]])
_BAYER_8 = np.block([[4 * _BAYER_4, 4 * _BAYER_4 + 2], [4 * _BAYER_4 + 3, 4 * _BAYER_4 + 1]])
_NEIGHBOURS = np.array([[0, 0], [0, 1], [0, -1], [1, 0], [-1, 0], [1, 1], [-1, -1], [1, -1], [-1, 1]])


class Tracer:
    """Threads may share one."""

    def __init__(self, world: World) -> None:
        self._world = lit(world)
        self._gain = np.random.default_rng([world.seed, 8]).uniform(0.7, 1.1)

    def render(self, T_world_camera: np.ndarray, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
        """An RGB uint8 image (h, w, 3), and the range (h, w) through each pixel's centre, 0 for the sky."""
        world, (rays, steps), T = self._world, _rays(camera), np.array(T_world_camera, float, order="C")
        pixels, light = np.zeros(rays.shape[:2], _PIXEL), np.zeros((*rays.shape[:2], _CHANNELS), np.float32)
        stacks, shares = np.zeros(1, STACK), np.zeros((2, world.lamps.shape[1]), np.float32)
        _look(world, stacks, shares, T, rays, camera.pixel_angle, pixels, light)
        sharp, soft, between = (np.empty_like(light) for _ in range(3))
        for source, blurred, stride in ((light, sharp, 1), (sharp, soft, 2), (soft, light, 4)):
            _blur(pixels, source, between, stride, 0, camera.wraps)
            _blur(pixels, between, blurred, 0, stride, camera.wraps)
        _shade(pixels, sharp, soft, light, world.sunlight, self._gain)
        image = np.empty(rays.shape, np.uint8)
        _smooth_edges(world, stacks, T, rays, steps, pixels, self._gain, image)
        return image, pixels["range"].copy()


@lru_cache(maxsize=2)
def _rays(camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    return pixel_rays(camera), ray_steps(camera).astype(np.float32)


@kernel
def _look(
    world: LitWorld,
    stacks: np.ndarray,
    shares: np.ndarray,
    T: np.ndarray,
    rays: np.ndarray,
    pixel_angle: float,
    pixels: np.ndarray,
    light: np.ndarray,
) -> None:
    eye = T[0, 3], T[1, 3], T[2, 3]
    favour_lamps_in_sight(world, stacks[0], shares, eye)
    # Pixels at one place in the pattern cast parallel rays, which are quicker one after the other.
    for y in range(rays.shape[0]):
        for phase in range(8):
            _look_along_row(world, stacks[0], shares, T, rays, pixel_angle, pixels, light, y, phase)


@routine
def _look_along_row(
    world: LitWorld,
    stack: Any,
    shares: np.ndarray,
    T: np.ndarray,
    rays: np.ndarray,
    pixel_angle: float,
    pixels: np.ndarray,
    light: np.ndarray,
    y: int,
    phase: int,
) -> None:
    eye, turn = (T[0, 3], T[1, 3], T[2, 3]), _BAYER_4[y % 4, phase % 4]
    spot = triple(DIRECTIONS[1 + 12 * turn + turn % 5])
    to_sun = unit(around(world.to_sun, (0.01 * spot[0], 0.01 * spot[1], 1.0)))
    for x in range(phase, rays.shape[1], 8):
        pixel, ray = pixels[y, x], turned(T, triple(rays[y, x]))
        met, distance = cast(world.nodes, world.solids, stack, eye, ray, FAR)
        if met < 0:
            pixel.face = -1
            put(pixel.colour, sky_along(world.sky, ray))
            continue
        solid, point = world.solids[met], plus(eye, ray, distance)
        local, face = locate(solid, point)
        normal = normal_at(solid, local, face)
        normal = scaled(normal, -math.copysign(1.0, dot(normal, ray)))  # leaves are seen from behind too
        albedo = albedo_at(solid, world.texels, local, face, ray, distance * pixel_angle)
        pixel.face, pixel.range, clear = 6 * met + face, distance, 1 / (1 + distance / _HAZE_METRES)
        put(pixel.point, scaled(ray, distance))
        put(pixel.normal, normal)
        put(
            pixel.colour,
            plus(scaled(albedo, solid.glow), sky_along(world.sky, (1.0, 0.0, 0.0)), (1 - clear) * (distance > 15)),
        )
        point = plus(point, normal, LIFT)
        bounced, is_open = _bounced(world, stack, point, normal, _BAYER_8[y % 8, phase])
        lamps = lamps_on(world, stack, shares, point, normal, (turn + 0.5) / 16, np.int64(_LAMP_RAYS))
        mirrored = ZERO
        if solid.gloss > 0:
            facing = min(abs(dot(normal, ray)), 1.0)
            head_on = 0.02 + 0.85 * min(solid.gloss, 1.0) ** 2
            pixel.mirroring = head_on + (1 - head_on) * min(0.7, 2 * solid.gloss) * (1 - facing) ** 4
            pixel.gloss, rough = solid.gloss, 0.16 * (1 - min(solid.gloss, 1.0)) ** 3
            tilt = spot if pixel.gloss > _SATIN else triple(DIRECTIONS[2 * _BAYER_8[y % 8, phase]])
            facet = unit(around(normal, (rough * tilt[0], rough * tilt[1], 1.0)))
            onward = plus(ray, facet, -2 * dot(facet, ray))
            onward = plus(onward, normal, -2 * min(dot(onward, normal), 0.0))
            met, farther = cast(world.nodes, world.solids, stack, point, onward, FAR)
            mirrored = _radiance(world, met, plus(point, onward, farther), onward, (distance + farther) * pixel_angle)
        put(pixel.albedo, scaled(albedo, clear * (1 - pixel.mirroring)))
        for c in range(3):
            light[y, x, _BOUNCED + c], light[y, x, _LAMPS + c] = bounced[c], lamps[c]
            light[y, x, _MIRRORED + c] = min(mirrored[c], 12.0)
        light[y, x, _OPEN], light[y, x, _SUN] = is_open, sun_on(world, stack, point, normal, to_sun)


@routine
def _bounced(world: LitWorld, stack: Any, point: Triple, normal: Triple, turn: int) -> tuple[Triple, float]:
    """The irradiance from the sky and from other surfaces, and how open the surroundings are."""
    total, is_open = ZERO, 0.0
    for draw in range(_BOUNCE_RAYS):
        ray = around(normal, triple(DIRECTIONS[_BOUNCE_RAYS * turn + draw]))
        met, distance = cast(world.nodes, world.solids, stack, point, ray, FAR)
        if met < 0:
            radiance = scaled(sky_along(world.sky, ray), 1.0 if ray[1] < 0 else 0.3)
        else:
            solid = world.solids[met]
            local, face = locate(solid, plus(point, ray, distance))
            irradiance = triple(world.irradiance[patch_at(solid, local, face)])
            radiance = times(triple(solid.albedo), plus(irradiance, (1.0, 1.0, 1.0), solid.glow))
        nearby = min(distance / _CONTACT_METRES, 1.0)
        total = plus(total, radiance, (0.35 + 0.65 * nearby) / max(1.0, radiance[1] / _BRIGHTEST_BOUNCE))
        is_open += nearby
    return scaled(total, 1 / _BOUNCE_RAYS), is_open / _BOUNCE_RAYS


@routine
def _radiance(world: LitWorld, met: int, point: Triple, ray: Triple, width: float) -> Triple:
    """By the patches' light alone."""
    if met < 0:
        return sky_along(world.sky, ray)
    solid = world.solids[met]
    local, face = locate(solid, point)
    irradiance = plus(between_patches(solid, world.irradiance, local, face), (1.0, 1.0, 1.0), solid.glow)
    return times(albedo_at(solid, world.texels, local, face, ray, width), irradiance)


@kernel
def _blur(pixels: np.ndarray, light: np.ndarray, out: np.ndarray, dx: int, dy: int, wraps: bool) -> None:
    """By 1, 2, 1, as far as the neighbours lie in the same plane."""
    height, width = pixels.shape
    for y in range(height):
        for x in range(width):
            y0, y1 = y - dy if y >= dy else min(y + dy, height - 1), y + dy if y + dy < height else max(y - dy, 0)
            x0, x1 = x - dx, x + dx
            if x0 < 0:
                x0 = x0 % width if wraps else min(x + dx, width - 1)
            if x1 >= width:
                x1 = x1 % width if wraps else max(x - dx, 0)
            a, b = _likeness(pixels[y, x], pixels[y0, x0]), _likeness(pixels[y, x], pixels[y1, x1])
            # At a surface's edge the one neighbour counts twice, which keeps the pattern's sum whole.
            a, b = a * (2 - b), b * (2 - a)
            if a + b < 0.25:  # a sliver, which would stay noisy, borrows from what lies beside it
                a, b = a + 0.25 * (pixels[y0, x0].face >= 0), b + 0.25 * (pixels[y1, x1].face >= 0)
            share = 1 / (2 + a + b)
            own, first, second = np.float32(2 * share), np.float32(a * share), np.float32(b * share)
            for c in range(_CHANNELS):
                out[y, x, c] = own * light[y, x, c] + first * light[y0, x0, c] + second * light[y1, x1, c]


@routine
def _likeness(pixel: Any, other: Any) -> float:
    normal = triple(pixel.normal)
    off_plane = abs(dot(normal, plus(triple(other.point), triple(pixel.point), -1.0))) / (0.04 + 0.02 * pixel.range)
    return min(max(2.5 * dot(normal, triple(other.normal)) - 1.3, 0.0), 1.0) * min(max(2 - 2 * off_plane, 0.0), 1.0)


@kernel
def _shade(
    pixels: np.ndarray, sharp: np.ndarray, soft: np.ndarray, wide: np.ndarray, sunlight: Triple, gain: float
) -> None:
    for y in range(pixels.shape[0]):
        for x in range(pixels.shape[1]):
            pixel = pixels[y, x]
            contact = (soft[y, x, _OPEN] + 0.1) / (wide[y, x, _OPEN] + 0.1)
            mirror = sharp if pixel.gloss > 0.75 else soft if pixel.gloss > _SATIN else wide
            for c in range(3):
                irradiance = (
                    contact * wide[y, x, _BOUNCED + c] + soft[y, x, _LAMPS + c] + sharp[y, x, _SUN] * sunlight[c]
                )
                radiance = (
                    pixel.colour[c] + pixel.albedo[c] * irradiance + pixel.mirroring * mirror[y, x, _MIRRORED + c]
                )
                pixel.irradiance[c], pixel.colour[c] = irradiance, _toned(gain * radiance)


@routine
def _toned(radiance: float) -> float:
    """From 0 to 255, with a film's long shoulder (Reinhard et al., 2002, equation 4) and its toe."""
    level = math.sqrt(min(max(radiance, 0.0) * (1 + radiance / 36) / (1 + radiance), 1.0))
    return 255 * level * (1 + 0.6 * (1 - level) * (2 * level - 1.1))


@kernel
def _smooth_edges(
    world: LitWorld,
    stacks: np.ndarray,
    T: np.ndarray,
    rays: np.ndarray,
    steps: np.ndarray,
    pixels: np.ndarray,
    gain: float,
    image: np.ndarray,
) -> None:
    """Where faces meet, four more rays tell how much of the pixel each covers."""
    height, width = pixels.shape
    eye = T[0, 3], T[1, 3], T[2, 3]
    for y in range(height):
        for x in range(width):
            own, colour = pixels[y, x].face, triple(pixels[y, x].colour)
            is_edge = pixels[max(y - 1, 0), x].face != own or pixels[min(y + 1, height - 1), x].face != own
            if is_edge or pixels[y, x - 1].face != own or pixels[y, x + 1 - width].face != own:
                colour = ZERO
                for k in range(len(_SUBPIXELS)):
                    ray = plus(triple(rays[y, x]), triple(steps[y, x, 0]), _SUBPIXELS[k, 0])
                    ray = turned(T, unit(plus(ray, triple(steps[y, x, 1]), _SUBPIXELS[k, 1])))
                    colour = plus(
                        colour, _subpixel(world, stacks[0], eye, ray, pixels, y, x, gain), 1 / len(_SUBPIXELS)
                    )
            for c in range(3):
                image[y, x, c] = colour[c] + 0.5


@routine
def _subpixel(
    world: LitWorld, stack: Any, eye: Triple, ray: Triple, pixels: np.ndarray, y: int, x: int, gain: float
) -> Triple:
    """The colour of the nearest pixel that shows the same face, if there is one."""
    met, distance = cast(world.nodes, world.solids, stack, eye, ray, FAR)
    point = plus(eye, ray, distance)
    face = 6 * met + locate(world.solids[met], point)[1] if met >= 0 else -1
    for k in range(len(_NEIGHBOURS)):
        row, column = y + _NEIGHBOURS[k, 0], x + _NEIGHBOURS[k, 1]
        if 0 <= row < pixels.shape[0] and 0 <= column < pixels.shape[1] and pixels[row, column].face == face:
            return triple(pixels[row, column].colour)
    if met >= 0 and pixels[y, x].face >= 0:
        irradiance = plus(triple(pixels[y, x].irradiance), (1.0, 1.0, 1.0), world.solids[met].glow)
        radiance = scaled(times(triple(world.solids[met].albedo), irradiance), gain)
    else:
        radiance = scaled(_radiance(world, met, point, ray, distance * 0.01), gain)
    return _toned(radiance[0]), _toned(radiance[1]), _toned(radiance[2])
