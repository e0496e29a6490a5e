"""Where the road is, and how its plane warps one frame onto another."""

import re
from pathlib import Path

import cv2
import numpy as np

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Pinhole
from panopose.geometry.ground_relative import cameras, from_pose, homography
from panopose.geometry.rays import lengths, normalised

FULL_FLOW_PIXELS = 4
"""The flow that is drawn in full colour."""
_HALF_PIXEL = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
_DOWN = np.array([0.0, 1, 0])
_ROAD = 0
_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
_STRIDE = 32
_FIXED_INPUT = re.compile(r"<Input> \w+ \[\w+ x 3 x (\d+) x (\d+)\]")
"""OpenCV tells an input's shape only in its description of the network."""
_REMEDY = "Give a Cityscapes segmenter in ONNX that takes (1, 3, h, w) and returns each class's scores, or labels."


def road_ahead(rays: np.ndarray, normal: np.ndarray, half_width: float, reach: float) -> np.ndarray:
    """Which `rays` meet the plane in a lane straight ahead. Its half width and its reach are in camera heights."""
    right = normalised(np.cross(normal, [0, 0, 1]))
    down = rays @ normal
    return (np.abs(rays @ right) < half_width * down) & (rays @ np.cross(right, normal) < reach * down)


def warped(image: np.ndarray, H: np.ndarray, camera: Pinhole) -> np.ndarray:
    """`image` moved by a homography of our pixels. Beyond it, its edge is repeated."""
    H_opencv = np.linalg.inv(_HALF_PIXEL) @ H @ _HALF_PIXEL
    return cv2.warpPerspective(image, H_opencv, (camera.width, camera.height), borderMode=cv2.BORDER_REPLICATE)


def mapped(pixels: np.ndarray, H: np.ndarray) -> np.ndarray:
    """Pixels (..., 2) moved by a homography that keeps the sign of depth. NaN for those that end up behind."""
    moved = pixels @ H[:, :2].T + H[:, 2]
    return moved[..., :2] / np.where(moved[..., 2:] > 1e-9, moved[..., 2:], np.nan)


class Segmenter:
    """A Cityscapes segmenter in ONNX, which OpenCV runs. A pickled one brings its file along."""

    def __init__(self, path: str, content: bytes | None = None) -> None:
        if content is None and not Path(path).is_file():
            raise PanoPoseError(f"{path}: no such file. {_REMEDY}")
        self._path, self._content = path, content or Path(path).read_bytes()
        try:
            self._network = cv2.dnn.readNetFromONNX(np.frombuffer(self._content, np.uint8))
            fixed = _FIXED_INPUT.search(self._network.dump())
        except cv2.error:
            raise PanoPoseError(f"{path}: not an ONNX model that OpenCV can read. {_REMEDY}") from None
        self._size = (int(fixed[2]), int(fixed[1])) if fixed else None
        self(np.zeros((4 * _STRIDE, 4 * _STRIDE, 3), np.uint8))  # so that an unfit model is refused before any work

    def __reduce__(self) -> tuple[type, tuple[str, bytes]]:
        return Segmenter, (self._path, self._content)

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """From an RGB uint8 image to a mask of its size, True on the road."""
        height, width = image.shape[:2]
        size = self._size or (_rounded(width), _rounded(height))
        pixels = cv2.resize(image, size, interpolation=cv2.INTER_AREA if size[0] < width else cv2.INTER_LINEAR)
        output = self._run(((pixels / np.float32(255) - _MEAN) / _DEVIATION).transpose(2, 0, 1)[None])
        return cv2.resize(self._lead(output).astype(np.float32), (width, height)) > 0

    def _run(self, batch: np.ndarray) -> np.ndarray:
        try:
            self._network.setInput(np.ascontiguousarray(batch))
            return self._network.forward().copy()
        except cv2.error as error:
            cause = " ".join(error.err.split())[:80]
            raise PanoPoseError(f"{self._path}: OpenCV cannot run it on an image ({cause}). {_REMEDY}") from None

    def _lead(self, output: np.ndarray) -> np.ndarray:
        """By how much the road leads the other classes. Unlike labels, this can be enlarged smoothly."""
        if output.ndim not in (3, 4) or len(output) != 1 or output.shape[-2:] == (1, 1):
            raise PanoPoseError(f"{self._path}: its output has the shape {output.shape}. {_REMEDY}")
        maps = output.reshape(-1, *output.shape[-2:])
        if len(maps) == 1:
            return (maps[0] == _ROAD) - 0.5
        return maps[_ROAD] - np.delete(maps, _ROAD, axis=0).max(axis=0)


def _rounded(length: int) -> int:
    return _STRIDE * max(1, round(length / _STRIDE))


def over_level_road(T_i_j: np.ndarray, height: float) -> np.ndarray:
    """The parameters of a pose that comes without a plane. A moving car is taken to move parallel to the road."""
    travel = normalised(T_i_j[:3, 3])
    moves = lengths(T_i_j[:3, 3]) > height / 2 and abs(travel[2]) > 0.8
    return from_pose(T_i_j, normalised(_DOWN - moves * travel[1] * travel), height)


def composition(first: np.ndarray, second: np.ndarray, parameters: np.ndarray, camera: Pinhole) -> np.ndarray:
    """The second frame in green, and the first one's ground warped onto it in magenta. What aligns is grey."""
    H, greys = homography(parameters, camera), [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (first, second)]
    # A pixel is covered if it comes from within the first frame and its ray meets the ground: five half-planes.
    (u, v, w), (nx, ny, nz) = np.linalg.inv(H), cameras(parameters)[1][:3, 2]
    horizon = -nx / camera.fx, -ny / camera.fy, nx * camera.cx / camera.fx + ny * camera.cy / camera.fy - nz
    x, y = np.arange(camera.width) + 0.5, np.arange(camera.height)[:, None] + 0.5
    lines = u, v, camera.width * w - u, camera.height * w - v, horizon
    covered = np.logical_and.reduce([a * x > -(b * y + c) for a, b, c in lines])
    magenta = np.where(covered, warped(greys[0], H, camera), greys[1])
    return cv2.merge([magenta, greys[1], magenta])


def flow_picture(image: np.ndarray, flow: np.ndarray, road: np.ndarray) -> np.ndarray:
    """On the road, hue is the flow's direction and white is none. The rest is the image, darkened."""
    hue = np.degrees(np.arctan2(flow[..., 1], flow[..., 0])) % 360
    hsv = np.stack([hue, (lengths(flow) / FULL_FLOW_PIXELS).clip(max=1), np.ones_like(hue)], axis=-1)
    coloured = 255 * cv2.cvtColor(hsv.astype(np.float32), cv2.COLOR_HSV2RGB)
    return np.where(road[..., None], coloured, image / 2).astype(np.uint8)
