"""What an evaluation is given, and how much of it is used."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, pairwise
from typing import Protocol, TypeVar

import numpy as np

from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera
from panopose.geometry.pose import invert
from panopose.tracking.result import Tracked

MAX_FRAMES = 1000
"""By default no more frames than this are evaluated, over all test sets together."""
MAX_DRIVING_FRAMES = 10_000
"""KITTI's metrics need whole sequences."""
STRETCH_FRAMES = 100
WIDE_GAP = 8
"""A wide pair's frames are so many apart."""
TRACKED_FRAMES = 12
"""A shorter stretch is tracked with the frames around it, since stereo needs neighbours and witnesses."""
STEREO_FRAMES = 24
"""Of the frames of a test set that have true depth, stereo is scored on so many."""
PICTURED_FRAMES, _NEARBY_FRAMES = 3, 20

T = TypeVar("T")


class Frames(Protocol):
    """What an evaluation needs of a store's sequence."""

    @property
    def camera(self) -> Camera: ...
    def each(self, read: Callable[[int], T], indices: Iterable[int]) -> Iterator[T]: ...
    def names(self) -> list[str]: ...
    def image(self, index: int, camera: Camera) -> np.ndarray: ...
    def mask(self, index: int, camera: Camera) -> np.ndarray | None: ...
    def true_range(self, index: int, width: int) -> np.ndarray | None: ...
    def true_depth(self, index: int) -> np.ndarray: ...
    @property
    def has_benchmark_depth(self) -> bool: ...


@dataclass(frozen=True)
class View:
    index: int
    """In its sequence."""
    name: str
    image: np.ndarray
    """RGB, uint8, (h, w, 3)."""
    mask: np.ndarray
    """True where a pixel shows the scene, (h, w)."""
    true_range: np.ndarray | None = None
    """0 where unknown, (h, w)."""


@dataclass(frozen=True)
class Stretch:
    """Two or more consecutive frames of a sequence. Frames are named by their index in it, and are read afresh."""

    sequence: Frames
    frames: range
    unbroken: range
    """These frames and all around them, of any split, as far as the next cuts."""
    camera: Camera
    """At the width at which it is scored."""
    T_world_camera: np.ndarray | None = None
    """The truth, (length, 4, 4)."""
    is_pictured: bool = False
    """Whether its first pair is shown, and on a drive the road."""
    pictured: tuple[int, ...] = ()
    """The frames whose range is shown."""
    site: Tracked | None = None
    """Of a tour, all its photos as they were joined. Only neighbours in the stretch are known to show one place."""
    depth_frames: tuple[int, ...] = ()
    """Of a drive, those that are scored against true z."""
    stereo_frames: tuple[int, ...] = ()
    """Those of them on which stereo is too."""

    @property
    def length(self) -> int:
        return len(self.frames)

    @property
    def firsts(self) -> range:
        """The first frame of each pair. Range is scored on these."""
        return self.frames[:-1]

    @property
    def tracked(self) -> range:
        if self.site:
            return range(len(self.site.frames))
        more = max(0, TRACKED_FRAMES - self.length)
        return range(
            max(self.frames.start - more, self.unbroken.start), min(self.frames.stop + more, self.unbroken.stop)
        )

    @property
    def true_steps(self) -> np.ndarray | None:
        return None if self.T_world_camera is None else steps_of(self.T_world_camera)

    def has_range(self, index: int) -> bool:
        return self.sequence.true_range(index, self.camera.width) is not None

    def with_range(self, frames: Sequence[int]) -> list[int]:
        return list(compress(frames, self.sequence.each(self.has_range, frames)))

    def views(self, frames: Sequence[int] | None = None, camera: Camera | None = None) -> Iterator[View]:
        camera, names = camera or self.camera, self.sequence.names()

        def view(index: int) -> View:
            picture = self.picture(index, camera)
            mask = np.ones(picture.image.shape[:2], bool) if picture.mask is None else picture.mask
            return View(index, names[index], picture.image, mask, self.sequence.true_range(index, camera.width))

        return self.sequence.each(view, self.frames if frames is None else frames)

    def picture(self, index: int, camera: Camera | None = None) -> Picture:
        """Without truth, and by default at the store's width."""
        camera = camera or self.sequence.camera
        return Picture(self.sequence.image(index, camera), self.sequence.mask(index, camera))

    def pictures(self) -> Iterator[Picture]:
        return self.sequence.each(self.picture, self.frames)

    def reach(self, firsts: range) -> range:
        """The frames of the pairs, consecutive and wide, that start at `firsts`."""
        return range(firsts.start, min(firsts.stop + WIDE_GAP, self.frames.stop))


@dataclass(frozen=True)
class HeldOutSet:
    """The test frames of one sequence, or of one data set. They share a camera, and their truth shares a unit."""

    name: str
    fingerprint: str
    camera: Camera
    stored_camera: Camera
    stretches: list[Stretch]
    camera_height: float | None = None
    is_listed: bool = False
    """Whether it is a list of frames, of any cameras. Then nothing is scored but its stretches' `depth_frames`."""

    @property
    def frames(self) -> int:
        return sum(len(one.depth_frames) if self.is_listed else one.length for one in self.stretches)

    @property
    def true_steps(self) -> np.ndarray | None:
        steps = [known for stretch in self.stretches if (known := stretch.true_steps) is not None]
        return np.concatenate(steps) if len(steps) == len(self.stretches) else None

    @cached_property
    def has_range(self) -> bool:
        return any(stretch.has_range(index) for stretch in self.stretches for index in stretch.firsts)

    @property
    def has_metres(self) -> bool:
        """Whether it is a drive with true poses, on which lengths are scored with no alignment."""
        return not self.camera.wraps and self.true_steps is not None


def steps_of(T_world_camera: np.ndarray, gap: int = 1) -> np.ndarray:
    """`T_first_second` of each pair of frames so many apart."""
    return invert(T_world_camera[:-gap]) @ T_world_camera[gap:]


def with_pictures(footage: HeldOutSet) -> HeldOutSet:
    """The frames that are shown are evenly spread. One without true range gives way to a frame nearby that has it."""
    frames = [(place, index) for place, stretch in enumerate(footage.stretches) for index in stretch.frames]
    chosen = set[tuple[int, int]]()
    for place, index in _spread(frames, min(PICTURED_FRAMES, len(frames))):
        stretch = footage.stretches[place]
        nearby = sorted(stretch.frames, key=lambda other: abs(other - index))[:_NEARBY_FRAMES]
        chosen.add(
            (place, next((one for one in nearby if one in stretch.depth_frames or stretch.has_range(one)), index))
        )
    shown = [
        replace(stretch, is_pictured=place == 0, pictured=tuple(sorted(index for at, index in chosen if at == place)))
        for place, stretch in enumerate(footage.stretches)
    ]
    return replace(footage, stretches=shown)


def with_stereo(footage: HeldOutSet) -> HeldOutSet:
    frames = [(place, index) for place, stretch in enumerate(footage.stretches) for index in stretch.depth_frames]
    chosen = _spread(frames, min(STEREO_FRAMES, len(frames)))
    stretches = [
        replace(stretch, stereo_frames=tuple(index for at, index in chosen if at == place))
        for place, stretch in enumerate(footage.stretches)
    ]
    return replace(footage, stretches=stretches)


def choose_stretches(spans: Sequence[range], most: int = MAX_FRAMES) -> list[tuple[int, range]]:
    """(index of a span, frames in it): every span that holds a pair, or evenly spread parts if those are too many."""
    whole = [(index, span) for index, span in enumerate(spans) if len(span) > 1]
    if _frames(whole) <= most:
        return whole
    parts = [(index, part) for index, span in whole for part in _cut(span)]
    choices = (_from_every_span(_spread(parts, count), parts) for count in range(min(len(parts), most // 2), 0, -1))
    return next(chosen for chosen in choices if _frames(chosen) <= most)


def _frames(parts: list[tuple[int, range]]) -> int:
    return sum(len(frames) for _, frames in parts)


def _cut(span: range) -> list[range]:
    count = -(-len(span) // STRETCH_FRAMES)
    return [span[start:stop] for start, stop in pairwise(len(span) * k // count for k in range(count + 1))]


def _from_every_span(chosen: list[tuple[int, range]], parts: list[tuple[int, range]]) -> list[tuple[int, range]]:
    """A short test sequence keeps its row, for as long as a longer one can spare a part."""
    counts, chosen = Counter(index for index, _ in chosen), list(chosen)
    for index, part in dict(reversed(parts)).items():
        fullest, count = counts.most_common(1)[0]
        if not counts[index] and count > 1:
            chosen.remove([one for one in chosen if one[0] == fullest][count // 2])
            chosen.append((index, part))
            counts.update({fullest: -1, index: 1})
    return sorted(chosen, key=lambda one: (one[0], one[1].start))


def _spread(parts: list[T], count: int) -> list[T]:
    return [parts[(2 * k + 1) * len(parts) // (2 * count)] for k in range(count)]
