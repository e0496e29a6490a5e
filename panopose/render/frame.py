"""Cast a camera's rays into a textured scene. Rays are (3, n) float32 here, which NumPy handles fastest."""

from functools import lru_cache

import cv2
import numpy as np

from panopose.geometry.camera import Camera, pixel_centres
from panopose.render.scene import Box, Scene

SKY = -1
_SUBPIXELS = np.array([[-1, -3], [3, -1], [1, 3], [-3, 1]]) / 8
"""A rotated grid, which resolves near-upright and near-level edges in four steps."""

PATTERNS = 4
TEXELS = 1024
LEVELS = 9
TILE_METRES = 10.0

_SIDES = TEXELS >> np.arange(LEVELS)
_LEFT_EDGES = np.cumsum(_SIDES + 2) - _SIDES - 1


def render_frame(scene: Scene, T_world_camera: np.ndarray, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """An RGB uint8 image (h, w, 3), and the range (h, w) through each pixel's centre, 0 for the sky."""
    R, origin = T_world_camera[:3, :3].astype(np.float32), T_world_camera[:3, 3]
    centre_rays, subpixel_rays = _rays(camera)
    colours, ranges, faces = _trace(scene, origin, R @ centre_rays, camera.pixel_angle)
    shape = (camera.height, camera.width)
    edges = _edge_pixels(faces.reshape(shape))
    if len(edges):  # mipmaps smooth what lies within a face, but not its outline
        subpixel_colours = _trace(scene, origin, R @ subpixel_rays[edges].reshape(-1, 3).T, camera.pixel_angle)[0]
        colours[edges] = subpixel_colours.reshape(len(edges), -1, 3).mean(axis=1)
    return colours.clip(0, 255).round().astype(np.uint8).reshape(*shape, 3), ranges.reshape(shape)


@lru_cache(maxsize=2)
def _rays(camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    pixels = pixel_centres(camera).reshape(-1, 2)
    centre_rays = np.ascontiguousarray(camera.unproject(pixels).T, np.float32)
    return centre_rays, camera.unproject(pixels[:, None] + _SUBPIXELS).astype(np.float32)


def _edge_pixels(faces: np.ndarray) -> np.ndarray:
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    wrapped = np.pad(faces.astype(np.float32), ((0, 0), (1, 1)), mode="wrap")
    return np.flatnonzero(cv2.morphologyEx(wrapped, cv2.MORPH_GRADIENT, cross)[:, 1:-1])


def _trace(
    scene: Scene, origin: np.ndarray, rays: np.ndarray, pixel_angle: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The colour (n, 3), range and face of each ray. Box `i` has the faces `3 i + axis`."""
    ranges, faces = _nearest_faces(scene, origin, rays)
    sky = np.flatnonzero(faces == SKY)
    ranges[sky] = 0
    colours = _surface_colours(scene, origin, rays, ranges, faces, pixel_angle)
    colours[sky] = [205, 220, 238] + rays[1, sky, None].clip(max=0) * [115, 80, 15]
    return colours, ranges, faces


def _nearest_faces(scene: Scene, origin: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ranges = np.full(rays.shape[1], np.inf, np.float32)
    faces = np.full(rays.shape[1], SKY)
    for index, box in enumerate(scene.boxes):
        candidates = _rays_towards(box, origin, rays, ranges)
        entries, leaving = _slabs(box, origin, rays.take(candidates, axis=1))
        entering = entries.max(axis=0)
        hits = np.flatnonzero((entering > 0) & (entering <= leaving) & (entering < ranges[candidates]))
        axis = (entries[1] == entering) + np.uint8(2) * ((entries[2] == entering) & (entries[1] != entering))
        ranges[candidates[hits]], faces[candidates[hits]] = entering[hits], 3 * index + axis[hits].astype(int)
    return ranges, faces


def _rays_towards(box: Box, origin: np.ndarray, rays: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """The rays that may meet `box` before what they have met so far: a cheap test that spares most the exact one."""
    offset = box.centre - origin
    tangent_squared = offset @ offset - np.square(box.size).sum() / 4
    if tangent_squared > 0:  # outside the box's bounding sphere
        return np.flatnonzero(offset.astype(np.float32) @ rays > np.float32(np.sqrt(tangent_squared)))
    half = np.divide(box.size, 2)
    local = -offset @ box.R_world_box
    nearest = box.R_world_box @ (local.clip(-half, half) - local)  # all of the box lies beyond this point's plane
    with np.errstate(invalid="ignore"):
        return np.flatnonzero((nearest.astype(np.float32) @ rays) * ranges > np.float32(0.999 * nearest @ nearest))


def _slabs(box: Box, origin: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where rays pass the nearer plane of each pair of faces (3, n), and where they first pass a farther one."""
    R_box_world = box.R_world_box.T
    centre = (R_box_world @ (box.centre - origin)).astype(np.float32)[:, None]
    inverse = 1 / (R_box_world.astype(np.float32) @ rays + np.float32(1e-20))
    middle, reach = centre * inverse, np.array(box.size, np.float32)[:, None] / 2 * np.abs(inverse)
    return middle - reach, (middle + reach).min(axis=0)


def _surface_colours(
    scene: Scene, origin: np.ndarray, rays: np.ndarray, ranges: np.ndarray, faces: np.ndarray, pixel_angle: float
) -> np.ndarray:
    axes, offsets, patterns, tints = _materials(scene)
    uv_origin = (axes[:, :2] @ origin + offsets).T.astype(np.float32)
    along = np.einsum("ijn,jn->in", axes.transpose(1, 2, 0).astype(np.float32).take(faces, axis=2), rays)
    uv = uv_origin.take(faces, axis=1) + ranges * along[:2]
    # A slanted surface stretches a pixel's footprint one way. Two taps along it keep the other way sharp.
    width, slant = ranges * pixel_angle, 1 / np.abs(along[2]).clip(min=0.02)
    step, footprint = along[:2] * (width * slant / 4), width * np.maximum(1, slant / 2)
    textures, pattern = _atlas(scene.seed), patterns[faces]
    taps = [_sample(textures, pattern, uv + side * step, footprint) for side in (-1, 1)]
    detail = np.add(*taps, dtype=np.float32) * (scene.contrast / 2) + 128 * (1 - scene.contrast)
    return detail * tints.take(faces, axis=0)


def _materials(scene: Scene) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For each face: its u, v and normal as rows, its place in the texture, its pattern and its lit colour."""
    rng = np.random.default_rng([scene.seed, 3])
    count = len(scene.boxes)
    axes = np.concatenate([box.R_world_box.T[[[2, 1, 0], [0, 2, 1], [0, 1, 2]]] for box in scene.boxes])
    offsets = rng.uniform(0, TILE_METRES, (3 * count, 2))
    patterns = rng.integers(PATTERNS, size=3 * count).astype(np.float32)
    light = 0.7 + 0.45 * np.abs(axes[:, 2] @ [0.25, 0.75, 0.6])
    paints = rng.uniform(0.92, 1.1, (count, 3)) + rng.uniform(-0.16, 0.24, (count, 1)) * [1, 0.15, -1]
    tints = paints.repeat(3, axis=0) * light[:, None]
    return axes, offsets, patterns, tints.astype(np.float32)


@lru_cache(maxsize=2)
def _atlas(seed: int) -> np.ndarray:
    """Tiling textures: a row for each pattern, with its mipmap levels side by side, each in a border of one texel."""
    rng = np.random.default_rng([seed, 2])
    return np.vstack([_mipmaps(patchwork(rng)) for _ in range(PATTERNS)])


def _sample(textures: np.ndarray, pattern: np.ndarray, uv: np.ndarray, footprint: np.ndarray) -> np.ndarray:
    """Colours (n, 3) from 0 to 255 at `uv` (2, n), averaged over `footprint` (n,). Both are in metres."""
    level = np.log2(footprint * (TEXELS / TILE_METRES) + 1e-6).clip(0, LEVELS - 1.001)
    finer = np.floor(level)
    tiles = uv / TILE_METRES
    tiles -= np.floor(tiles)
    fine, coarse = (_bilinear(textures, pattern, tiles, finer.astype(np.intp) + step) for step in (0, 1))
    blended = cv2.blendLinear(fine, coarse, _as_image(1 + finer - level), _as_image(level - finer))
    return blended.reshape(-1, 3)[: len(level)]


def _bilinear(textures: np.ndarray, pattern: np.ndarray, tiles: np.ndarray, level: np.ndarray) -> np.ndarray:
    texels = tiles * _SIDES.astype(np.float32)[level] - 0.5
    x = texels[0] + _LEFT_EDGES.astype(np.float32)[level]
    y = texels[1] + (pattern * (TEXELS + 2) + 1)
    return cv2.remap(textures, _as_image(x), _as_image(y), cv2.INTER_LINEAR)


def _as_image(values: np.ndarray) -> np.ndarray:
    """Fold a list into rows, since OpenCV remaps no image with a side above 32,767."""
    return np.concatenate([values, np.zeros(-len(values) % 1024)], dtype=np.float32).reshape(-1, 1024)


def patchwork(rng: np.random.Generator) -> np.ndarray:
    """Patches with sharp edges, from a metre to a few centimetres, under cloudy noise."""
    canvas = np.full((TEXELS, TEXELS, 3), 128, np.uint8)
    for radius, count in ((64, 60), (28, 220), (12, 700), (5, 1800)):
        _scatter_patches(rng, canvas, radius, count)
    noise = np.zeros((2, 2, 3), np.float32)
    while len(noise) < TEXELS // 2:
        noise = _doubled(noise)
        noise += 9 * rng.standard_normal((*noise.shape[:2], 1), np.float32)
    return (canvas + _doubled(noise)).clip(0, 255).astype(np.uint8)


def _scatter_patches(rng: np.random.Generator, canvas: np.ndarray, radius: int, count: int) -> None:
    centres = rng.integers(0, TEXELS, (count, 2))
    halves = rng.integers(radius // 3, radius + 1, (count, 2))
    colours = rng.uniform(50, 205, (count, 1)) + rng.normal(0, 12, (count, 3))
    for index, (centre, half, colour) in enumerate(zip(centres, halves, colours.tolist(), strict=True)):
        if index % 3:
            cv2.rectangle(canvas, (centre - half).tolist(), (centre + half).tolist(), colour, cv2.FILLED)
        else:
            cv2.circle(canvas, centre.tolist(), int(half[0]), colour, cv2.FILLED, cv2.LINE_AA)


def _doubled(tile: np.ndarray) -> np.ndarray:
    return cv2.pyrUp(cv2.copyMakeBorder(tile, 2, 2, 2, 2, cv2.BORDER_WRAP))[4:-4, 4:-4]


def _mipmaps(image: np.ndarray) -> np.ndarray:
    levels = [cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA) for side in _SIDES.tolist()]
    bordered = [cv2.copyMakeBorder(level, 1, 1, 1, 1, cv2.BORDER_WRAP) for level in levels]
    return np.hstack([np.pad(level, ((0, TEXELS + 2 - len(level)), (0, 0), (0, 0))) for level in bordered])
