"""What tracking finds. A frame is named by its place among the frames that were tracked, from 0."""

from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from panopose.geometry.camera import Camera
from panopose.tracking.observations import Observations

LOOSE_DEG, LOOSE_PIXELS, LOOSE_FACTOR = 0.15, 0.6, 2.5
"""A frame's points fit loosely if they miss by more than each: the last is a multiple of the clip's median."""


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


@dataclass(frozen=True)
class Tracked:
    camera: Camera
    """At the width at which frames were tracked."""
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

    @classmethod
    def by_network(cls, camera: Camera, frames: list[FrameRecord], segment: Segment) -> "Tracked":
        """With no points. The frames outside `segment` are blank."""
        count, posed = len(frames), set(segment.frames.tolist())
        status = [Status.NETWORK if frame in posed else Status.BLANK for frame in range(count)]
        return cls(camera, frames, status, np.zeros(count, int), np.full(count, np.nan), [segment], network_unit=1.0)

    @property
    def loose(self) -> np.ndarray:
        """Which frames' points miss by so much that their pose may be wrong, (N,)."""
        usual = np.median(known) if len(known := self.error_deg[np.isfinite(self.error_deg)]) else 0
        return self.error_deg > max(LOOSE_DEG, LOOSE_PIXELS * np.degrees(self.camera.pixel_angle), LOOSE_FACTOR * usual)

    @property
    def is_doubtful(self) -> bool:
        """Whether anything is missing from the first segment, or unsure in it."""
        if not self.segments or len((segment := self.segments[0]).frames) < len(self.frames):
            return True
        doubts = segment.guessed_scale, segment.unexplained, segment.torn, segment.unsure_metres, self.loose.any()
        return any(doubts) or not segment.is_level

    @property
    def T_world_camera(self) -> np.ndarray:
        """(N, 4, 4) in the first segment's world, NaN for the frames outside it."""
        T = np.full((len(self.frames), 4, 4), np.nan)
        for segment in self.segments[:1]:
            T[segment.frames] = segment.T_world_camera
        return T
