"""A photo or a keyframe as it is compared with others: level, with range, and with corners that have a surface.

Down, range and a surface's normal fix a corner's whole frame. So it is described as if seen from straight ahead,
upright and at a set size, however far and aslant the camera saw it.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from panopose.frames.picture import Picture
from panopose.geometry.camera import Equirectangular, pixel_areas, pixel_rays
from panopose.geometry.rays import cross, dot, normalised
from panopose.geometry.reframing import interpolate, look_up, turned
from panopose.site.views.axes import DOWN, KNOWN_TILT, down_of, lines_of, wall_azimuth
from panopose.site.views.cube import cube_of, face_rays, levels, pixel_angle, read_patches
from panopose.tracking.guide import SiteNetwork

MAPS = Equirectangular(256, 128)
LOOK_CAMERA = Equirectangular(512, 256)
CORNERS = (450, 350, 200, 80)
"""At most so many on each level of the cube."""
MIN_GRADIENTS = (0.9, 0.6, 0.45, 0.4)
"""In grey levels per pixel, along the direction in which a corner is weakest."""
SIZE, MIN_DEG = 0.2, 3.5
"""A described patch is this many camera heights wide, doubled until it spans this angle. A second is twice as wide."""
MIN_FACING = 0.35
"""The cosine of the greatest slant that is undone."""
_SAMPLES, _CELLS, _CELL_DEG = 16, 4, 9
_SNAP_DEG = 25
_ABOVE_TRIPOD = pixel_rays(LOOK_CAMERA)[..., 1] < np.sin(np.radians(66))
"""Below, every photo of a tour may show the same tripod or logo."""
_RAYS, _AREAS = pixel_rays(MAPS).astype(np.float32), pixel_areas(MAPS).astype(np.float32)
SURFACES = 1200
_SPREAD = MAPS.unproject(  # Fibonacci's lattice
    np.c_[np.arange(SURFACES) * 0.618034 % 1, np.arccos(np.linspace(-0.999, 0.999, SURFACES)) / np.pi]
    * [MAPS.width, MAPS.height]
)


@dataclass(frozen=True)
class Corners:
    rays: np.ndarray
    ranges: np.ndarray
    normals: np.ndarray
    """Level or vertical, and pointing away from the camera."""
    pixels: np.ndarray
    """The angle of a pixel, on the level where each was found."""

    def __len__(self) -> int:
        return len(self.rays)

    def __getitem__(self, rows: np.ndarray) -> "Corners":
        return Corners(*(column[rows] for column in vars(self).values()))


@dataclass(frozen=True)
class View:
    """Its axes are level, and its lengths are the network's. Only the cube keeps the camera's own axes."""

    R_level_camera: np.ndarray
    tilt: float
    """About how far its down is off, in radians."""
    azimuth: float
    """Of its walls, up to quarter turns. NaN if it shows none."""
    cube: np.ndarray
    tints: np.ndarray
    """Blurred RGB at the size of `MAPS`, which the next two have as well."""
    range: np.ndarray
    is_scene: np.ndarray
    patches: np.ndarray
    """The network's descriptors, (rows, columns, c). 0 where a patch does not show the scene."""
    surfaces: Corners
    """Points that are spread evenly over the scene in view."""
    corners: Corners
    descriptors: np.ndarray
    """Of the corners, at two sizes, (2, n, 128)."""
    colours: np.ndarray

    @cached_property
    def surface_patches(self) -> np.ndarray:
        return patches_at(self, self.surfaces.rays)

    @property
    def pixel_angle(self) -> float:
        return pixel_angle(self.cube)


def view_of(picture: Picture, network: SiteNetwork, down: np.ndarray | None) -> View:
    """Without a `down` in the camera's axes it is a photo, whose down is found and whose tripod is left out."""
    small, lines, tilt = picture.resized(LOOK_CAMERA), lines_of(picture), KNOWN_TILT
    if down is None:
        (down, tilt), small = down_of(small, lines, network), small.masked(_ABOVE_TRIPOD)
    R_level_camera = Rotation.align_vectors([DOWN], [down])[0].as_matrix()
    mask = None if small.mask is None else turned(small.mask.astype(np.float32), R_level_camera.T) > 0.99
    look = network.look(image := turned(small.image, R_level_camera.T))
    cube, small = cube_of(picture.image), Picture(image, mask).masked(look.is_scene).resized(MAPS)
    assert small.mask is not None
    is_scene = cv2.erode(small.mask.view(np.uint8), np.ones((3, 3), np.uint8)) > 0
    range_ = cv2.resize(look.range, (MAPS.width, MAPS.height), interpolation=cv2.INTER_AREA)
    rays, pixels = _find_corners(cube, R_level_camera, is_scene)
    at = MAPS.project(rays)[0]
    nearest = cv2.erode(look.range, np.ones((3, 3), np.uint8))  # a corner on an outline is the nearer thing's
    ranges = look_up(nearest, at * look.range.shape[1] / MAPS.width).astype(float)
    normals, spread = _normals(range_).astype(float), _SPREAD[look_up(is_scene, MAPS.project(_SPREAD)[0])]
    corners = Corners(rays, ranges, _facing(look_up(normals, at), rays), pixels)
    at = MAPS.project(spread)[0]
    surfaces = Corners(spread, look_up(range_, at), _facing(look_up(normals, at), spread), np.zeros(len(spread)))
    colours = look_up(image, LOOK_CAMERA.project(rays)[0])
    shown = cv2.resize(is_scene.astype(np.float32), look.descriptors.shape[1::-1], interpolation=cv2.INTER_AREA) > 0.5
    patches, descriptors = look.descriptors * shown[..., None], _describe(cube, corners, R_level_camera)
    azimuth, tints = wall_azimuth(lines, R_level_camera), cv2.blur(small.image, (3, 3))
    return View(
        R_level_camera, tilt, azimuth, cube, tints, range_, is_scene, patches, surfaces, corners, descriptors, colours
    )


def patches_at(view: View, rays: np.ndarray) -> np.ndarray:
    """The network's descriptors between the patches' centres."""
    camera = MAPS.resized(view.patches.shape[1])
    pixels = camera.project(rays)[0].clip([0, 0.5], [camera.width, camera.height - 0.5])
    return normalised(interpolate(view.patches, pixels[None], wraps=True)[0]) if len(rays) else view.patches[0, :0]


def crowding(rays: np.ndarray, within_deg: float) -> np.ndarray:
    """How many of the rays lie near each, itself included."""
    rays = rays.astype(np.float32)
    return np.count_nonzero(rays @ rays.T > np.float32(np.cos(np.radians(within_deg))), axis=1)


def _find_corners(cube: np.ndarray, R_level_camera: np.ndarray, is_scene: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their level rays, and the angles of their pixels. They are spread over the view."""
    found, angles = np.zeros((0, 3)), np.zeros(0)
    for level, (faces, most, least) in enumerate(zip(levels(cube), CORNERS, MIN_GRADIENTS, strict=False)):
        angle = pixel_angle(cube) * 2**level
        # OpenCV scales the gradients of bytes so that a slope of 1 gives 4 / 255².
        strength = cv2.cornerMinEigenVal(cv2.GaussianBlur(faces, (3, 3), 0.7), 5) * (255**2 / 4)
        peaks = (strength == cv2.dilate(strength, np.ones((7, 7), np.uint8))) & (strength > least**2)
        rows, columns = np.nonzero(peaks)
        strength, rays = strength[rows, columns], face_rays(rows, columns, faces.shape[1])
        on_face, rays = np.abs(rays).max(axis=1) <= 1, normalised(rays) @ R_level_camera.T
        at = MAPS.project(rays)[0]
        rows = np.flatnonzero(on_face & look_up(is_scene, at))
        rows = rows[np.argsort(-strength[rows], kind="stable")]
        cells = np.floor(rays[rows] / np.radians(_CELL_DEG)).astype(int) @ [1, 64, 4096]
        order, rank = np.argsort(cells, kind="stable"), np.empty(len(cells))
        rank[order] = np.arange(len(cells)) - np.searchsorted(cells[order], cells[order])
        rays = rays[rows[np.argsort(-(strength[rows] ** 0.5) / (1 + rank), kind="stable")[: 2 * most]]]
        rays = rays[(rays @ found.T).max(axis=1, initial=-1) < np.cos(2 * angle)][:most]
        found, angles = np.concatenate([found, rays]), np.r_[angles, np.full(len(rays), angle)]
    return found, angles


def _normals(range_: np.ndarray) -> np.ndarray:
    """Vertical on floors and ceilings, and else level. Walls that are nearly square to the others are made so."""
    points = np.pad(_RAYS * range_[..., None], ((0, 0), (12, 12), (0, 0)), "wrap")
    normals = normalised(cross(*(cv2.Sobel(points, -1, dx, 1 - dx) for dx in (1, 0))))
    facing = np.square(dot(normals, normalised(points)))  # an outline looks like a surface that is seen edge on
    normals = normalised(cv2.GaussianBlur(normals * np.minimum(facing, 0.25)[..., None], (0, 0), 2)[:, 12:-12])
    is_flat, azimuths = np.abs(normals[..., 1]) > 0.75, np.arctan2(normals[..., 0], normals[..., 2])
    square = np.average(np.exp(4j * azimuths), weights=_AREAS * ~is_flat + 1e-9)
    off = (azimuths - np.angle(square) / 4 + np.pi / 4) % (np.pi / 2) - np.pi / 4
    azimuths = azimuths - off * (np.abs(off) < np.radians(_SNAP_DEG)) * (abs(square) > 0.2)
    level = np.stack([np.sin(azimuths), 0 * azimuths, np.cos(azimuths)], axis=-1)
    return np.where(is_flat[..., None], np.sign(normals[..., 1:2]) * DOWN, level)


def _facing(normals: np.ndarray, rays: np.ndarray) -> np.ndarray:
    """Where a normal is not to be believed, the surface stands upright and faces the camera."""
    return np.where(dot(normals, rays)[:, None] > 0.15, normals, normalised(rays * [1, 0, 1] + 1e-9))


def _describe(cube: np.ndarray, corners: Corners, R_level_camera: np.ndarray) -> np.ndarray:
    rays, normals = corners.rays, corners.normals
    angles = SIZE / corners.ranges
    angles *= 2 ** np.ceil(np.log2(np.radians(MIN_DEG) / angles)).clip(min=0)
    is_flat = np.abs(normals[:, 1]) > 0.5
    right = normalised(cross(np.where(is_flat[:, None], rays * [1, 0, 1] + 1e-9, DOWN), normals))
    axes = np.stack([right, cross(normals, right)], axis=1)
    lacking = (MIN_FACING - dot(normals, rays)).clip(min=0)
    aside = normalised(normals - dot(normals, rays)[:, None] * rays)
    axes -= (lacking[:, None] * dot(axes, rays[:, None]))[..., None] * aside[:, None]

    def read(axes: np.ndarray, size: float) -> np.ndarray:
        steps = axes * (size * angles / _SAMPLES)[:, None, None]
        patches = np.empty((len(rays), _SAMPLES + 2, _SAMPLES + 2), np.float32)
        read_patches(cube, np.concatenate([rays[:, None], steps], axis=1) @ R_level_camera, patches)
        return patches

    # Nothing is upright on a floor, so there a patch is turned toward its bright side.
    offsets = np.linspace(-1, 1, _SAMPLES + 2)
    disc = np.maximum(1 - offsets**2 - offsets[:, None] ** 2, 0)
    moments = np.stack([(disc * offsets).ravel(), (disc * offsets[:, None]).ravel()], axis=1)
    x, y = np.where(is_flat[:, None], normalised(read(axes, 1).reshape(-1, len(moments)) @ moments), [1, 0]).T
    axes = np.stack([x, y, -y, x], axis=1).reshape(-1, 2, 2) @ axes
    return np.stack([_histograms(read(axes, size)) for size in (1, 2)], dtype=np.float16)


def _histograms(patches: np.ndarray) -> np.ndarray:
    """Of the gradients' eight directions in each cell, as in RootSIFT."""
    dx, dy = patches[:, 1:-1, 2:] - patches[:, 1:-1, :-2], patches[:, 2:, 1:-1] - patches[:, :-2, 1:-1]
    floor, half = 0.6 * np.sqrt(dx * dx + dy * dy), np.float32(0.5**0.5)
    centres = (np.arange(_SAMPLES) + 0.5) * _CELLS / _SAMPLES - 0.5
    pooling = np.maximum(1 - np.abs(centres[:, None] - np.arange(_CELLS)), 0)
    pooling = np.kron(*[pooling * np.exp(-np.square((centres[:, None] - 1.5) / 3))] * 2).astype(np.float32)
    along = (sign * one for one in (dx, dy, half * (dx + dy), half * (dx - dy)) for sign in (1, -1))
    sums = [np.maximum(one - floor, 0).reshape(-1, _SAMPLES**2) @ pooling for one in along]
    return normalised(np.sqrt(np.concatenate(sums, axis=1)))
