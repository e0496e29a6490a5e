"""Dense labels from footage alone: the tracker's poses, and stereo's range with its confidence."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera, Pinhole
from panopose.geometry.rays import lengths
from panopose.geometry.reframing import reframed_nearest
from panopose.stereo.ranges import RangeMap
from panopose.tracking.result import FrameRecord, Segment, Tracked
from panopose.tracking.tracker import track_frames

LABEL_WIDTH = 256
_SHAPE = (LABEL_WIDTH // 2, LABEL_WIDTH)
LABEL = np.dtype(
    [
        ("part", np.int32),
        ("in_heights", bool),
        ("T_world_camera", np.float64, (4, 4)),
        ("range", np.float16, _SHAPE),
        ("confidence", np.uint8, _SHAPE),
    ]
)
"""One frame's label. `part` is 0 if it has no pose; frames of one part share a world and a unit.

The unit is the camera's height if `in_heights`, and else a typical range. `confidence` is 0 where the range is unknown
or masked, and 255 where it is sure.
"""
STEREO_WIDTH, DRIVE_STEREO_WIDTH = 512, 640
DRIVE_VIEW = Pinhole(LABEL_WIDTH, LABEL_WIDTH // 2, fx=147.0, fy=232.0, cx=LABEL_WIDTH / 2, cy=61.0)
"""What labels and networks hold of a drive: all that KITTI's camera sees, 82° by 31°, in the shape of a panorama."""
CAR_HEIGHT = 1.65
"""Of a camera, in metres, where none is known."""
_MIN_INLIERS, _MIN_PHOTO_INLIERS = 50, 10
"""A tour's photo was accepted by more than its points."""
_ONE_SURFACE = 0.03
"""Ranges whose logarithms deviate by less are averaged."""
_MAX_THREADS = 8


def stereo_labels(
    frames: Iterable[tuple[FrameRecord, Picture]], camera: Camera, wanted: Sequence[int] | None = None
) -> np.ndarray:
    """A `Labeller`. It holds about 1 MB for each frame, so long footage comes in pieces.

    Frames whose index is not `wanted` are only tracked, and get no label.
    """
    small = camera.resized(min(STEREO_WIDTH if camera.wraps else DRIVE_STEREO_WIDTH, camera.width))
    pictures = dict[int, Picture]()

    def keeping() -> Iterator[tuple[FrameRecord, Picture]]:
        for place, (record, picture) in enumerate(frames):
            if wanted is None or record.index in wanted:
                pictures[place] = picture.resized(small)
            yield record, picture

    # The store has masked them. Labels are in camera heights, so any height will do to have the road measured.
    tracked = track_frames(keeping(), camera, auto_mask=False, camera_height=None if camera.wraps else CAR_HEIGHT)
    return _labels(tracked, pictures, small)


def tour_labels(site: Tracked, pictures: Iterable[Picture], camera: Camera) -> np.ndarray:
    """The same for photos that are joined already."""
    small = camera.resized(min(STEREO_WIDTH, camera.width))
    return _labels(site, dict(enumerate(one.resized(small) for one in pictures)), small)


def _labels(tracked: Tracked, pictures: Mapping[int, Picture], small: Camera) -> np.ndarray:
    labels, units = pose_labels(tracked)
    for segment in tracked.segments:
        sure = (labels["part"][segment.frames] > 0) & np.isin(segment.frames, list(pictures))
        segment = replace(segment, frames=segment.frames[sure], T_world_camera=segment.T_world_camera[sure])
        for frame, found in _ranges(segment, pictures, units, small) if sure.any() else ():
            labels["range"][frame], labels["confidence"][frame] = reduced(_in_view(found, small))
    return labels[list(pictures)]


def _in_view(found: RangeMap, camera: Camera) -> RangeMap:
    if not isinstance(camera, Pinhole):
        return found
    view = DRIVE_VIEW.resized(2 * LABEL_WIDTH)
    return RangeMap(*(reframed_nearest(one, camera, view) for one in (found.range, found.confidence)))


def sure_parts(tracked: Tracked) -> np.ndarray:
    """0 for each frame whose pose is missing or unsure. The frames of any other number share a world and a unit."""
    least = np.where(tracked.is_photo, _MIN_PHOTO_INLIERS, _MIN_INLIERS)
    parts, sure = np.zeros(len(tracked.frames), int), ~tracked.loose & (tracked.inliers >= least)
    for segment in tracked.segments:
        sure[list(segment.torn)] = False
        sure[segment.frames] &= [len(segment.observations.in_frame(one)) >= least[one] for one in segment.frames]
        parts[segment.frames] = parts.max() + 1 + np.cumsum(np.isin(segment.frames, segment.guessed_scale))
    return parts * sure


def pose_labels(tracked: Tracked) -> tuple[np.ndarray, np.ndarray]:
    """Labels with no range yet, and the length of each one's unit."""
    labels, units = np.zeros(len(tracked.frames), LABEL), np.ones(len(tracked.frames))
    labels["part"] = sure_parts(tracked)
    for segment in tracked.segments:
        may_jump = segment.guessed_scale and tracked.camera.wraps  # a drive's road is measured at each step
        height, parts = None if may_jump else segment.camera_height, labels["part"][segment.frames]
        for part in np.unique(parts[parts > 0]):
            frames, T = segment.frames[parts == part], segment.T_world_camera[parts == part]
            seen = (segment.points[segment.observations.in_frame(frame).track] for frame in frames)
            typical = (np.median(lengths(points - centre)) for points, centre in zip(seen, T[:, :3, 3], strict=True))
            units[frames] = height or np.median(list(typical))
            labels["in_heights"][frames], labels["T_world_camera"][frames] = height is not None, T
    labels["T_world_camera"][:, :3, 3] /= units[:, None]
    return labels, units


def reduced(found: RangeMap) -> tuple[np.ndarray, np.ndarray]:
    """A label's range and confidence. A mean across an edge would be a surface that is not there."""

    def resized(values: np.ndarray, interpolation: int = cv2.INTER_AREA) -> np.ndarray:
        return cv2.resize(values.astype(np.float32), _SHAPE[::-1], interpolation=interpolation)

    known = (found.confidence > 0) & (found.range > 0) & (found.range < np.finfo(np.float16).max)
    log = np.log(np.where(known, found.range, 1))
    mean, is_whole = resized(log), resized(~known) == 0
    log = np.where(resized(log**2) - mean**2 < _ONE_SURFACE**2, mean, resized(log, cv2.INTER_NEAREST_EXACT))
    levels = np.ceil(255 * resized(found.confidence)).clip(0, 255)
    return (np.exp(log) * is_whole).astype(np.float16), (levels * is_whole).astype(np.uint8)


def _ranges(
    segment: Segment, pictures: Mapping[int, Picture], units: np.ndarray, camera: Camera
) -> Iterator[tuple[int, RangeMap]]:
    """Each frame's, in its unit. It takes as many threads as OpenCV may, which is one on an actor."""
    from panopose.stereo.stereo import Stereo  # loading a model need not wait for its compiler

    stereo, frames = Stereo(segment, camera), segment.frames.tolist()

    def measure(frame: int) -> np.ndarray:
        found = stereo.measure(frame, pictures.__getitem__)
        return np.stack([(found.range / units[frame]).clip(max=np.finfo(np.float16).max), found.confidence], dtype="f2")

    def measured_of(frame: int) -> RangeMap:
        range_, confidence = measured[frame].astype(np.float32)
        return RangeMap(range_ * np.float32(units[frame]), confidence)

    def check(frame: int) -> tuple[int, RangeMap]:
        found = stereo.check(frame, measured_of)
        return frame, RangeMap(found.range / units[frame], found.confidence)

    with threadpool_limits(1, "blas"), ThreadPoolExecutor(min(max(cv2.getNumThreads(), 1), _MAX_THREADS)) as pool:
        measured = dict(zip(frames, pool.map(measure, frames), strict=True))
        yield from pool.map(check, frames)
