"""What every export is made from: the tracked walk, and coloured points from the network's range."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import cv2
import numpy as np

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Camera, pixel_areas, pixel_rays
from panopose.geometry.pose import transform
from panopose.tracking.result import Segment, Tracked
from panopose_storage.sources.record import Sequence

MAX_FRAMES = 300

Show: TypeAlias = Callable[[int, int], None]
"""Is told how many steps are done, and of how many."""
Ranges: TypeAlias = Callable[[Iterable[int]], Iterator[tuple[int, np.ndarray, np.ndarray]]]
FAR = 8
"""Times a frame's median range. Beyond it there was too little parallax to learn from."""
GRAZING = np.radians(5)
"""A surface that seems to be seen at a smaller angle is the smear across a depth edge."""
SKY_BLUE, SKY_ROUGHNESS = 140, 8
"""Grey levels: the least in the sky's blue channel, and the most that it varies within 3×3 pixels."""
_SQUARE = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class Scene:
    """The first segment of `tracked`."""

    sequence: Sequence
    tracked: Tracked
    max_frames: int = MAX_FRAMES
    """The most frames that an export with images takes, from all parts together."""
    ranges: Ranges | None = None
    """Only with a model. For ascending places in `tracked.frames`, it yields the place, the RGB image and its range.

    Both have the size of `tracked.camera`. Range is in the trajectory's unit, and 0 where it is unknown or masked.
    """
    others: tuple["Scene", ...] = ()
    """The other parts of a walk that breaks, each in a world of its own."""

    def __post_init__(self) -> None:
        if self.max_frames < 1:
            raise PanoPoseError(f"--max-frames {self.max_frames}: an export needs a frame. Give 1 or more.")

    @property
    def segment(self) -> Segment:
        return self.tracked.segments[0]

    @property
    def parts(self) -> tuple["Scene", ...]:
        return self, *self.others


@dataclass(frozen=True)
class Sample:
    """The points of one frame."""

    place: int
    rays: np.ndarray
    points: np.ndarray
    """In the world."""
    colours: np.ndarray


def part_name(stem: str, part: int) -> str:
    """The main part is 0. In names the others count from 2, as their trajectories do."""
    return f"{stem}-{part + 1}" if part else stem


def dense_samples(scene: Scene, places: np.ndarray, most: int) -> Iterator[Sample]:
    """At most `most` points in all, spread evenly over the frames and over each one's directions."""
    assert scene.ranges
    camera, T_world_camera = scene.tracked.camera, scene.tracked.T_world_camera
    rays, areas = pixel_rays(camera), pixel_areas(camera)
    rng = np.random.default_rng(0)
    for place, image, range_ in scene.ranges(places.tolist()):
        above_horizon = rays @ T_world_camera[place, 1, :3] < 0
        usable = _is_surface(range_, camera) & ~_is_sky(image, above_horizon)
        candidates = np.flatnonzero(usable & (rng.random(areas.shape) * areas.max() < areas))
        drawn = rng.choice(candidates, min(len(candidates), most // len(places)), replace=False)
        at = np.unravel_index(np.sort(drawn), areas.shape)
        yield Sample(place, rays[at], transform(T_world_camera[place], rays[at] * range_[at][:, None]), image[at])


def _is_surface(range_: np.ndarray, camera: Camera) -> np.ndarray:
    known = np.isfinite(range_) & (range_ > 0)
    if not known.any():
        return known
    range_ = np.where(known, range_, 0).astype(np.float32)
    padded = np.pad(range_, ((0, 0), (1, 1)), mode="wrap" if camera.wraps else "edge")
    step = cv2.morphologyEx(padded, cv2.MORPH_GRADIENT, _SQUARE)[:, 1:-1]
    is_smooth = step < range_ * min(2 * camera.pixel_angle / np.tan(GRAZING), 0.5)
    return is_smooth & (range_ < FAR * np.median(range_[known]))


def _is_sky(image: np.ndarray, above_horizon: np.ndarray) -> np.ndarray:
    """Bare, bright, blue or grey, and open to the top. A network's range there is arbitrary, and need not be far."""
    red, blue = image[..., 0], np.ascontiguousarray(image[..., 2])
    is_bare = cv2.morphologyEx(blue, cv2.MORPH_GRADIENT, _SQUARE) <= SKY_ROUGHNESS
    like_sky = above_horizon & is_bare & (blue >= SKY_BLUE) & (blue >= red)
    regions = cv2.connectedComponents(like_sky.astype(np.uint8))[1]
    sky = like_sky & np.isin(regions, regions[0])
    return cv2.dilate(sky.astype(np.uint8), _SQUARE, iterations=2) > 0
