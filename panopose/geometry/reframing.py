"""Show an image as another camera of the same kind sees it, from the same place, and read it at any pixel."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from panopose.geometry.camera import Camera, Equirectangular, Pinhole, pixel_rays

LEVEL_ENOUGH = np.cos(np.radians(15))
_WIDEST = np.tan(np.radians(60))


def reframed(image: np.ndarray, source: Camera, target: Camera) -> np.ndarray:
    """Beyond the source's view, its edge is repeated."""
    size = (target.width, target.height)
    if not (isinstance(source, Pinhole) and isinstance(target, Pinhole)):
        return cv2.resize(image, size, interpolation=cv2.INTER_AREA if size[0] < source.width else cv2.INTER_LINEAR)
    shrunk = source.resized(
        min(source.width, round(source.width * target.fx / source.fx)),
        min(source.height, round(source.height * target.fy / source.fy)),
    )
    image = cv2.resize(image, (shrunk.width, shrunk.height), interpolation=cv2.INTER_AREA)
    return interpolate(image, _sources(shrunk, target)[0], wraps=False)


def reframed_mask(mask: np.ndarray | None, source: Camera, target: Camera) -> np.ndarray:
    """True where the target sees nothing but scene: within the source's view, and its `mask` if it has one."""
    shape = (target.height, target.width)
    scene = np.ones(shape, bool) if mask is None else reframed((mask != 0).astype(np.float32), source, target) > 0.99
    if isinstance(source, Pinhole) and isinstance(target, Pinhole):
        scene &= _sources(source, target)[1]
    return scene


def reframed_nearest(values: np.ndarray, source: Pinhole, target: Pinhole) -> np.ndarray:
    """For a map whose values must not be mixed. It is 0 beyond the source's view."""
    pixels, inside = _sources(source, target)
    return look_up(values, pixels.reshape(-1, 2)).reshape(inside.shape) * inside


@lru_cache(maxsize=8)
def _sources(source: Pinhole, target: Pinhole) -> tuple[np.ndarray, np.ndarray]:
    """Where each of the target's pixels lies in the source, and whether within it."""
    pixels, inside = source.project(pixel_rays(target))
    return pixels.astype(np.float32), inside


def without_lens(camera: Pinhole, focal_pixels: float = np.inf) -> Pinhole:
    """The ideal camera with the same intrinsics, reduced to that focal length if its own is longer."""
    ideal = replace(camera, distortion=(), is_fisheye=False)
    return ideal.resized(round(min(camera.width, camera.width * focal_pixels / camera.fx)))


def undistorted(camera: Pinhole) -> Pinhole:
    """The largest ideal view with the same focal length that the camera fills, up to 120° each way."""
    if camera.is_ideal:
        return camera
    shares = np.linspace(0, 1, 65)
    reaches = []
    for axis, end in (0, 0), (1, 0), (0, 1), (1, 1):
        border = np.insert(shares[:, None], axis, end, axis=1) * [camera.width, camera.height]
        rays = camera.unproject(border)
        tangent = np.min((2 * end - 1) * rays[:, axis] / rays[:, 2].clip(min=1e-6))
        reaches.append(int(min(tangent, _WIDEST) * (camera.fx, camera.fy)[axis]))
    left, top, right, bottom = reaches
    return Pinhole(left + right, top + bottom, camera.fx, camera.fy, left, top)


def look_up(image: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The value of the pixel that each of `pixels` (n, 2) lies in, or of the nearest at the border."""
    x, y = np.nan_to_num(pixels).clip(0, np.array(image.shape[1::-1]) - 1).astype(int).T
    return image[y, x]


def interpolate(image: np.ndarray, pixels: np.ndarray, wraps: bool) -> np.ndarray:
    """Bilinearly, at a grid of `pixels` (h, w, 2). Beyond its border the image repeats if it `wraps`, else its edge."""
    border = cv2.BORDER_WRAP if wraps else cv2.BORDER_REPLICATE
    return cv2.remap(image, (pixels - 0.5).astype(np.float32, copy=False), None, cv2.INTER_LINEAR, borderMode=border)


def as_if_level(
    mapping: Callable[[np.ndarray], np.ndarray], panorama: np.ndarray, down: np.ndarray | None
) -> np.ndarray:
    """What `mapping` makes of the levelled panorama, turned back. `down` is gravity's direction in the camera."""
    if down is None or down[1] > LEVEL_ENOUGH * np.linalg.norm(down):
        return mapping(panorama)
    from scipy.spatial.transform import Rotation  # plain `track` need not wait for it

    R_camera_level = Rotation.align_vectors([down], [[0, 1, 0]])[0].as_matrix()
    return turned(mapping(turned(panorama, R_camera_level)), R_camera_level.T)


def turned(panorama: np.ndarray, R_old_new: np.ndarray) -> np.ndarray:
    camera, rays = _sphere(*panorama.shape[1::-1])
    pixels = camera.project(rays @ R_old_new.T.astype(np.float32))[0]
    pixels[..., 1] = pixels[..., 1].clip(0.5, camera.height - 0.5)
    return interpolate(panorama, pixels, wraps=True)


@lru_cache(maxsize=2)
def _sphere(width: int, height: int) -> tuple[Camera, np.ndarray]:
    camera = Equirectangular(width, height)
    return camera, pixel_rays(camera).astype(np.float32)
