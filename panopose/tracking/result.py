"""What tracking finds. A frame is named by its place among the frames that were tracked, from 0."""

from bisect import bisect_right
from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np

from panopose.geometry.camera import Calibration, Camera, Pinhole
from panopose.tracking.observations import Observations

LOOSE_DEG, LOOSE_PIXELS, LOOSE_FACTOR = 0.15, 0.6, 2.5
"""A frame's points fit loosely if they miss by more than each: the last is a multiple of the clip's median."""
SURE_FOCAL, SHOWN_FOCAL = 0.025, 0.15


class Status(StrEnum):
    """Where a frame's pose comes from, or why it has none."""

    KEYFRAME = "keyframe"
    RESECTED = "resected"
    """From the points that the keyframes gave."""
    NETWORK = "network"
    """From the network alone."""
    BLANK = "blank"
    """No pose: the frame shows next to nothing."""
    EDIT = "title or fade"
    """No pose: the frame is a title card or a still picture, or part of a fade or a dissolve."""
    LOST = "lost"
    """No pose: the frame has too little in common with the others."""
    UNPLACED = "unplaced"
    """No pose: it is a photo of a tour, and no other confirms a place for it."""


@dataclass(frozen=True)
class FrameRecord:
    index: int
    """Its place in the source, which differs from its place here when the footage was cut to a start."""
    time: float
    name: str
    sharpness: float = 0.0
    """Higher is sharper. Comparable between frames of the same view."""


@dataclass(frozen=True)
class Segment:
    """Frames that are connected, in a world of their own: y points down, and the first camera is at the origin."""

    frames: np.ndarray
    """Ascending, (n,)."""
    T_world_camera: np.ndarray
    """(n, 4, 4)."""
    points: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))
    """Those with a well-known place, (p, 3). There are none if the camera only turns."""
    colours: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.uint8))
    """RGB, (p, 3)."""
    observations: Observations = field(default_factory=lambda: Observations.joined([]))
    """The inliers, in all of its frames. `track` is a row of `points`."""
    camera_height: float | None = None
    """Above the ground plane, if one was found."""
    is_level: bool = True
    """False if the scene does not show where down is, so that y is only a guess at it."""
    unsure_metres: bool = False
    """Whether the ground showed in few steps, or its heights disagree."""
    loops: tuple[tuple[int, int], ...] = ()
    """Pairs of frames at which the walk came back to a place."""
    guessed_scale: tuple[int, ...] = ()
    """Frames across which no points carry the scale, so that it may jump there."""
    unexplained: tuple[int, ...] = ()
    """Where the poses are the network's, the frames whose step the images do not confirm."""
    torn: tuple[int, ...] = ()
    """Frames in which two large bodies move apart, so that the poses may follow the one that is not the world."""
    costs: tuple[float, ...] = ()
    """The keyframes' median reprojection error in pixels, before bundle adjustment and after each of its rounds."""
    photos: tuple[int, ...] = ()
    """The frames that are photos of a tour. Their order says nothing, and no path leads through them."""
    pairs: tuple[tuple[int, int], ...] = ()
    """Frames that were found by appearance and verified: two photos, or two visits to a place. Each is ascending."""
    origin: tuple[float, float, float] | None = None
    """Where GPS puts the world's origin: latitude, longitude and altitude. Lengths are then metres, and z is north."""

    @property
    def moves(self) -> bool:
        return bool(np.ptp(self.T_world_camera[:, :3, 3], axis=0).max() > 1e-6)

    def shifted(self, by: int) -> "Segment":
        """With so many more frames before it."""
        singles = {name: getattr(self, name) for name in ("guessed_scale", "unexplained", "torn", "photos")}
        return replace(
            self,
            frames=self.frames + by,
            observations=replace(self.observations, frame=self.observations.frame + np.int32(by)),
            loops=tuple((first + by, second + by) for first, second in self.loops),
            pairs=tuple((first + by, second + by) for first, second in self.pairs),
            **{name: tuple(one + by for one in frames) for name, frames in singles.items()},  # type: ignore[arg-type]
        )


def largest_first(segments: list[Segment]) -> list[Segment]:
    """In the order of `Tracked.segments`."""
    return sorted(segments, key=lambda segment: (not segment.moves, -len(segment.frames), segment.frames[0]))


@dataclass(frozen=True)
class LensFit:
    """What the footage says of a pinhole camera whose intrinsics were given or guessed."""

    camera: Pinhole
    """The one to use."""
    prior: Pinhole
    calibration: Calibration
    focal_deviation: float
    """How well the footage shows the focal length, as a share of it. Straight ahead, lengths are off by as much."""

    @property
    def is_corrected(self) -> bool:
        return self.camera != self.prior

    @property
    def is_sure(self) -> bool:
        return self.focal_deviation < SURE_FOCAL

    @property
    def is_shown(self) -> bool:
        """Whether the footage says anything of the focal length."""
        return self.focal_deviation < SHOWN_FOCAL

    @property
    def is_doubtful(self) -> bool:
        """Whether lengths rest on a focal length that neither the user nor the footage vouches for."""
        return not self.is_sure and (self.is_corrected or self.calibration == Calibration.GUESSED)

    def unchanged(self) -> "LensFit":
        return replace(self, camera=self.prior)


@dataclass(frozen=True)
class Source:
    """One of several clips and tours whose frames follow each other in a result."""

    name: str
    """No other source has it, and a file can."""
    places: range
    camera: Camera
    """At the width at which it was tracked."""
    ego_mask: np.ndarray | None = None
    is_tour: bool = False
    lens: LensFit | None = None


@dataclass(frozen=True)
class Tracked:
    camera: Camera
    """At the width at which frames were tracked. Of several sources, the widest."""
    frames: list[FrameRecord]
    status: list[Status]
    inliers: np.ndarray
    """How many tracks support each frame's pose, (N,)."""
    error_deg: np.ndarray
    """Their median reprojection error, NaN where there are none, (N,)."""
    segments: list[Segment]
    """Those that move first, and among them the one with the most frames."""
    ego_mask: np.ndarray | None = None
    """The automatic mask, True where a pixel shows the scene. None if nothing was masked automatically."""
    is_metric: bool = False
    network_unit: float | None = None
    """The length of the network's unit, in a chain of its poses."""
    variant: str | None = None
    """The ground-relative paper's variant that gave the poses."""
    sources: tuple[Source, ...] = ()
    """If there are several. Each then has its own ego mask and lens."""
    lens: LensFit | None = None
    """None for a panorama, and for a data set's own intrinsics."""

    @classmethod
    def of_photos(cls, camera: Camera, frames: list[FrameRecord]) -> "Tracked":
        """A tour, before any of it is placed."""
        count = len(frames)
        return cls(camera, frames, [Status.UNPLACED] * count, np.zeros(count, int), np.full(count, np.nan), [])

    @classmethod
    def concatenated(cls, clips: dict[str, "Tracked"]) -> "Tracked":
        """The results of sources with these names, each part still in its own world."""
        sources, segments, metric = list[Source](), list[Segment](), list[int]()
        for name, clip in clips.items():
            start = sources[-1].places.stop if sources else 0
            places = range(start, start + len(clip.frames))
            sources.append(Source(name, places, clip.camera, clip.ego_mask, Status.UNPLACED in clip.status, clip.lens))
            segments += [segment.shifted(start) for segment in clip.segments]
            metric += [start + clip.segments[0].frames[0]] if clip.is_metric else []
        segments = largest_first(segments)
        return cls(
            camera=max((one.camera for one in sources), key=lambda camera: camera.width),
            frames=[frame for clip in clips.values() for frame in clip.frames],
            status=[status for clip in clips.values() for status in clip.status],
            inliers=np.concatenate([clip.inliers for clip in clips.values()]),
            error_deg=np.concatenate([clip.error_deg for clip in clips.values()]),
            segments=segments,
            is_metric=bool(segments) and segments[0].frames[0] in metric,
            sources=tuple(sources),
        )

    @classmethod
    def by_network(cls, camera: Camera, frames: list[FrameRecord], segment: Segment) -> "Tracked":
        """With no points. The frames outside `segment` are blank."""
        count, posed = len(frames), set(segment.frames.tolist())
        status = [Status.NETWORK if frame in posed else Status.BLANK for frame in range(count)]
        return cls(camera, frames, status, np.zeros(count, int), np.full(count, np.nan), [segment], network_unit=1.0)

    def source_of(self, place: int) -> Source | None:
        """None unless there are several."""
        if not self.sources:
            return None
        return self.sources[bisect_right(self.sources, place, key=lambda source: source.places.start) - 1]

    def ego_mask_of(self, place: int) -> np.ndarray | None:
        return source.ego_mask if (source := self.source_of(place)) else self.ego_mask

    @property
    def main_lens(self) -> LensFit | None:
        """That of the first segment's first frame."""
        source = self.source_of(self.segments[0].frames[0])
        return source.lens if source else self.lens

    def name_of(self, place: int) -> str:
        """With that of its source, if there are several."""
        source = self.source_of(place)
        return f"{source.name}/{self.frames[place].name}" if source else self.frames[place].name

    def by_source(self, places: np.ndarray) -> dict[str, np.ndarray]:
        """Ascending places by the name of their source, which is empty unless there are several."""
        spans = {one.name: one.places for one in self.sources} or {"": range(len(self.frames))}
        groups = {name: places[(places >= span.start) & (places < span.stop)] for name, span in spans.items()}
        return {name: own for name, own in groups.items() if len(own)}

    @property
    def is_photo(self) -> np.ndarray:
        """Which frames are a tour's, with a pose or without, (N,)."""
        found = np.array([status == Status.UNPLACED for status in self.status], bool)
        found[[photo for segment in self.segments for photo in segment.photos]] = True
        return found

    @property
    def loose(self) -> np.ndarray:
        """Which frames' points miss by so much that their pose may be wrong, (N,)."""

        def among(errors: np.ndarray, camera: Camera) -> np.ndarray:
            usual = np.median(known) if len(known := errors[np.isfinite(errors)]) else 0
            return errors > max(LOOSE_DEG, LOOSE_PIXELS * np.degrees(camera.pixel_angle), LOOSE_FACTOR * usual)

        each = [among(self.error_deg[one.places], one.camera) for one in self.sources]
        return np.concatenate(each) if each else among(self.error_deg, self.camera)

    @property
    def is_doubtful(self) -> bool:
        """Whether anything is missing from the first segment, or unsure in it."""
        if not self.segments or len((segment := self.segments[0]).frames) < len(self.frames):
            return True
        doubts = segment.guessed_scale, segment.unexplained, segment.torn, segment.unsure_metres, self.loose.any()
        return any(doubts) or not segment.is_level or bool(self.main_lens and self.main_lens.is_doubtful)

    @property
    def T_world_camera(self) -> np.ndarray:
        """(N, 4, 4) in the first segment's world, NaN for the frames outside it."""
        T = np.full((len(self.frames), 4, 4), np.nan)
        for segment in self.segments[:1]:
            T[segment.frames] = segment.T_world_camera
        return T
