"""What every source reader returns, and how its images, masks and ranges are brought to a camera's size."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias

import cv2
import numpy as np
from upath import UPath

from panopose.geometry.camera import Calibration, Camera
from panopose.settings import DepthKind

Side: TypeAlias = Literal["train", "validation", "test", "unused"]


@dataclass(frozen=True)
class Listing:
    """Where a data set's own split puts a sequence."""

    data_set: str
    side: Side
    why_unused: str = ""
    is_pooled: bool = False
    """Whether the data set's sequences are scored together, as one test set."""


@dataclass(frozen=True)
class DepthFiles:
    """A drive's true z, for evaluation only. It keeps its own size, whatever the frames'."""

    kind: DepthKind
    camera: int
    """KITTI's number for the one that it is of."""
    size: tuple[int, int]
    paths: dict[int, UPath]
    """By the frame's index."""
    read: Callable[[UPath], np.ndarray]
    """Metres, 0 where unknown, float32 (h, w)."""
    stamp: str

    @property
    def frames(self) -> Collection[int]:
        return self.paths.keys()


@dataclass(frozen=True)
class Frame:
    index: int
    """Its place in the source, from 0."""
    time: float
    """The source's time in seconds, else the index."""
    name: str
    """The image's file name, or the six-digit index of a video frame."""
    image: np.ndarray
    """RGB, uint8, (h, w, 3)."""
    mask: np.ndarray | None = None
    """The user's mask, True where a pixel shows the scene, (h, w)."""


class Sequence(Protocol):
    """Frames of one camera in order. Opening one reads headers only, and it can be pickled."""

    @property
    def name(self) -> str:
        """For people: the path below the source that the user gave, or its last part."""

    @property
    def location(self) -> str:
        """The absolute path or URL, without credentials."""

    @property
    def camera(self) -> Camera:
        """At the source's own resolution."""

    @property
    def calibration(self) -> Calibration:
        """Where the intrinsics of `camera` come from."""

    @property
    def camera_height(self) -> float | None:
        """Metres above the road, where the source tells."""

    @property
    def length(self) -> int:
        """The number of frames. A video's is its header's estimate."""

    @property
    def is_video(self) -> bool: ...

    @property
    def has_sparse_range(self) -> bool:
        """Whether true range is known at scattered points, each of which a smaller image should keep."""

    @property
    def is_unbroken(self) -> bool:
        """Whether it is known to have no cut, however unlike neighbouring frames look."""

    def fingerprint(self) -> str:
        """Changes when any file that the sequence reads does."""

    def times(self) -> np.ndarray:
        """Of every frame, ascending."""

    def names(self) -> list[str]:
        """Of every frame."""

    def frames(self, width: int, start: int = 0, stop: int | None = None) -> Iterator[Frame]:
        """Decode frames `start` to `stop` one at a time, at the size of `camera.resized(width)`."""

    def true_poses(self) -> np.ndarray | None:
        """`T_world_camera` (n, 4, 4), for evaluation only."""

    def true_range(self, index: int, width: int) -> np.ndarray | None:
        """Metres along each ray of one frame, 0 where unknown, for evaluation only."""


@dataclass(frozen=True)
class Wrapper:
    """A `Sequence` that is `inner`, but for what a subclass changes."""

    inner: Sequence

    def __getattr__(self, name: str) -> Any:
        if name == "inner" or name.startswith("__"):  # pickle asks before there is an `inner`
            raise AttributeError(name)
        return getattr(self.inner, name)

    def through(self, read: Callable[[int], Iterator[Frame]], width: int) -> Iterator[Frame]:
        """Its frames at `width`, made of those of `inner`, which `read` gives at any width."""
        raise NotImplementedError

    def frames(self, width: int, start: int = 0, stop: int | None = None) -> Iterator[Frame]:
        return self.through(lambda width: self.inner.frames(width, start, stop), width)


def unwrapped(sequence: Sequence) -> Sequence:
    """As its reader made it, for what only one kind of source has."""
    return unwrapped(sequence.inner) if isinstance(sequence, Wrapper) else sequence


@dataclass(frozen=True)
class Found:
    sequences: list[Sequence] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)
    """The name of each clip that cannot be used, and why."""
    notes: list[str] = field(default_factory=list)
    """What the user should know about the footage."""

    def add(self, other: "Sequence | Found") -> None:
        more = other if isinstance(other, Found) else Found([other])
        self.sequences.extend(more.sequences)
        self.skipped.extend(more.skipped)
        self.notes.extend(note for note in more.notes if note not in self.notes)


def image_bytes(camera: Camera) -> int:
    return 3 * camera.width * camera.height


def resize_image(image: np.ndarray, camera: Camera) -> np.ndarray:
    if image.shape[:2] == (camera.height, camera.width):
        return image
    interpolation = cv2.INTER_AREA if camera.width < image.shape[1] else cv2.INTER_LINEAR
    return cv2.resize(image, (camera.width, camera.height), interpolation=interpolation)


def resize_mask(mask: np.ndarray, camera: Camera) -> np.ndarray:
    """A pixel shows the scene only if every pixel that goes into it does."""
    if mask.shape == (camera.height, camera.width):
        return mask
    return resize_image((~mask).astype(np.float32), camera) == 0


def resize_range(ranges: np.ndarray, camera: Camera) -> np.ndarray:
    """Takes the nearest value: a mean across an edge would be a surface that is not there."""
    return cv2.resize(ranges, (camera.width, camera.height), interpolation=cv2.INTER_NEAREST_EXACT)


def resize_sparse(ranges: np.ndarray, camera: Camera) -> np.ndarray:
    """For ranges that are known at scattered points, which resizing by the nearest pixel would mostly lose."""
    y, x = np.nonzero(ranges)
    scale = np.divide((camera.width, camera.height), ranges.shape[::-1])
    return scatter((np.column_stack([x, y]) + 0.5) * scale, ranges[y, x], camera)


def scatter(pixels: np.ndarray, ranges: np.ndarray, camera: Camera) -> np.ndarray:
    """An image (h, w) in which each pixel has the range of the point nearest its centre, or 0 if none lies in it."""
    cells = np.minimum(pixels.astype(int), [camera.width - 1, camera.height - 1])
    index, offsets = cells[:, 1] * camera.width + cells[:, 0], np.square(pixels - cells - 0.5).sum(axis=1)
    least, image = np.full(camera.height * camera.width, np.inf), np.zeros(camera.height * camera.width, np.float32)
    np.minimum.at(least, index, offsets.astype(float))
    nearest = offsets == least[index]
    image[index[nearest]] = ranges[nearest]
    return image.reshape(camera.height, camera.width)
