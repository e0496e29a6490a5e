"""What a site is made of: photos, and the parts of clips, of which a few keyframes stand for the rest."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from panopose.geometry.pose import invert, nearest_rotation, pose_from
from panopose.geometry.rays import lengths
from panopose.geometry.reframing import look_up
from panopose.site.views import MAPS, View
from panopose.tracking.result import Segment, Status, Tracked

SPACING_DEG, MOST_VIEWS = 22, 400
"""A clip's views are so much parallax apart, or further if it would have more."""
_MIN_POINTS = 8


@dataclass(frozen=True)
class Piece:
    """A part of a clip. Its keyframes and views are rows of the segment's frames."""

    segment: Segment
    keyframes: np.ndarray
    views: np.ndarray

    @classmethod
    def of(cls, segment: Segment, tracked: Tracked) -> "Piece":
        is_key = [tracked.status[frame] != Status.RESECTED for frame in segment.frames]
        keyframes = np.flatnonzero(is_key if any(is_key) else np.ones(len(is_key)))
        ranges = np.array([_typical_range(segment, row) for row in keyframes.tolist()])
        if not segment.moves or not (known := np.isfinite(ranges)).any():
            return cls(segment, keyframes, keyframes[len(keyframes) // 2 :][:1])
        steps = lengths(np.diff(segment.T_world_camera[keyframes, :3, 3], axis=0))
        parallax = np.r_[0, np.cumsum(steps / np.interp(keyframes, keyframes[known], ranges[known])[1:])]
        count = np.clip(round(np.degrees(parallax[-1]) / SPACING_DEG) + 1, 2, MOST_VIEWS)
        nearest = np.interp(np.linspace(0, parallax[-1], count), parallax, range(len(parallax))).round().astype(int)
        return cls(segment, keyframes, keyframes[np.unique(nearest)])

    @property
    def frames(self) -> list[int]:
        """Those of its views."""
        return self.segment.frames[self.views].tolist()

    def down(self, frame: int) -> np.ndarray | None:
        """In the camera's axes."""
        row = np.searchsorted(self.segment.frames, frame)
        return self.segment.T_world_camera[row, 1, :3] if self.segment.is_level else None

    def steps(self, views: list[View]) -> np.ndarray:
        """From each of its level views to the next, in the network's unit."""
        units = np.array([unit_of(self.segment, row, view) for row, view in zip(self.views, views, strict=True)])
        T = self.segment.T_world_camera[self.views] @ np.stack([T_camera_level(view) for view in views])
        return _scaled(invert(T[:-1]) @ T[1:], 1 / np.nanmedian(units) if np.isfinite(units).any() else 0)

    def keyframe_steps(self, T_keyframes: np.ndarray) -> np.ndarray:
        """As they were tracked, but as long in all as those between these poses of its keyframes."""
        T = self.segment.T_world_camera[self.keyframes]
        return _scaled(invert(T[:-1]) @ T[1:], walked(T_keyframes) / (walked(T) + 1e-12))


def unit_of(segment: Segment, row: int, view: View) -> float:
    """The length of the network's unit in a segment, by the points that one of its frames sees. NaN if they are few."""
    rays, ranges = _seen(segment, row)
    guessed = look_up(view.range, MAPS.project(rays @ view.R_level_camera.T)[0])
    return float(np.median(ranges / guessed)) if len(rays) >= _MIN_POINTS else np.nan


def T_camera_level(view: View) -> np.ndarray:
    return pose_from(view.R_level_camera.T, np.zeros(3))


def walked(T_world_camera: np.ndarray) -> float:
    return float(lengths(np.diff(T_world_camera[:, :3, 3], axis=0)).sum())


def carried(T_world_camera: np.ndarray, anchors: np.ndarray, T_anchors: np.ndarray) -> np.ndarray:
    """A path's poses once those in the rows `anchors` have moved, also in scale. Between two, both pull."""
    old, new = (lengths(np.diff(T[:, :3, 3], axis=0)) for T in (T_world_camera[anchors], T_anchors))
    mean = (new.sum() + 1e-12) / (old.sum() + 1e-12)
    prior = 0.1 * old.mean() + 1e-12 if len(old) else 1
    old, new = (uniform_filter1d(np.r_[one, one[-1:]] if len(one) else np.zeros(1), 3) for one in (old, new))
    scales, rows = (new + mean * prior) / (old + prior), np.arange(len(T_world_camera))
    at = np.interp(rows, anchors, np.arange(len(anchors)))
    before, after = (
        T_anchors[k] @ _scaled(invert(T_world_camera[anchors[k]]) @ T_world_camera, scales[k, None])
        for k in (np.floor(at).astype(int), np.ceil(at).astype(int))
    )
    blend = before + (at % 1)[:, None, None] * (after - before)
    return pose_from(nearest_rotation(blend[:, :3, :3]), blend[:, :3, 3])


def _scaled(T: np.ndarray, factor: np.ndarray | float) -> np.ndarray:
    return pose_from(T[..., :3, :3], factor * T[..., :3, 3])


def _seen(segment: Segment, row: int) -> tuple[np.ndarray, np.ndarray]:
    seen = segment.observations.in_frame(segment.frames[row])
    return seen.ray, lengths(segment.points[seen.track] - segment.T_world_camera[row, :3, 3])


def _typical_range(segment: Segment, row: int) -> float:
    ranges = _seen(segment, row)[1]
    return float(np.median(ranges)) if len(ranges) >= _MIN_POINTS else np.nan
