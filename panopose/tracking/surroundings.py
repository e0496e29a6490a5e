"""The points around a path, as cameras spread along it see them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from panopose.geometry.rays import dot, lengths, normalised
from panopose.tracking.result import Segment

_CAMERAS, _CROWD_DEG = (20, 40), 8
_START = 0.002, 0.008
"""Shares of the path at which there are cameras too, since a drone soon leaves the ground."""


@dataclass(frozen=True)
class Surroundings:
    """In the segment's world."""

    centres: np.ndarray
    """Of the cameras, from the first on, (n, 3)."""
    offsets: list[np.ndarray]
    """From each camera to the points that it sees."""
    range_errors: list[np.ndarray]
    """How far each offset's length may be off, as a share of it."""
    points: KDTree
    """Those points, each once."""

    @classmethod
    def of(cls, segment: Segment) -> Surroundings:
        centres = segment.T_world_camera[:, :3, 3]
        seeing = np.flatnonzero(np.isin(segment.frames, segment.observations.frame, kind="table"))
        rows = seeing if len(seeing) else np.arange(len(centres))
        walked = np.r_[0, np.cumsum(lengths(np.diff(centres[rows], axis=0)))]
        shares = np.r_[_START, np.linspace(0, 1, np.clip(len(rows) // 2, *_CAMERAS))]
        rows = rows[np.unique(np.searchsorted(walked, shares * walked[-1]))]
        tracks = [segment.observations.in_frame(frame).track for frame in segment.frames[rows]]
        offsets = [segment.points[one] - centre for one, centre in zip(tracks, centres[rows], strict=True)]
        points = KDTree(segment.points[np.unique(np.concatenate(tracks))], balanced_tree=False)
        errors = _range_errors(segment)
        return cls(centres[rows], offsets, [errors[one] for one in tracks], points)

    def pooled(self, count: int) -> np.ndarray:
        """At most so many of all the offsets."""
        offsets = np.concatenate(self.offsets)
        return offsets[np.random.default_rng(0).choice(len(offsets), min(count, len(offsets)), replace=False)]


def view_shares(offsets: np.ndarray) -> np.ndarray:
    """The solid angle that each point stands for, up to a factor. By count, a patterned bed outvotes a plain floor."""
    rays = normalised(offsets).astype(np.float32)
    return 1 / np.count_nonzero(rays @ rays.T > np.float32(np.cos(np.radians(_CROWD_DEG))), axis=1)


def _range_errors(segment: Segment) -> np.ndarray:
    """Each point's reprojection error over its parallax. More frames do not lessen it, since a track drifts."""
    sums = np.zeros((len(segment.points), 5))
    for frame, T in zip(segment.frames, segment.T_world_camera, strict=True):
        seen = segment.observations.in_frame(frame)
        rays = normalised(segment.points[seen.track] - T[:3, 3])
        misses = rays - seen.ray @ T[:3, :3].T
        sums[seen.track] += np.column_stack([np.ones(len(seen)), dot(misses, misses), rays])
    counts, squares = sums[:, 0].clip(min=1), sums[:, 1]
    freedom, mean_rays = (2 * counts - 3).clip(min=1), sums[:, 2:] / counts[:, None]
    usual = np.median(squares / freedom) if len(squares) else 0  # a short track may fit by luck
    return np.sqrt((squares + 2 * usual) / (freedom + 2) / (1 - dot(mean_rays, mean_rays)).clip(min=1e-9))
