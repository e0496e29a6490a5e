"""Relative poses between keyframes, each with the points that it places."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from panopose.geometry.camera import Camera
from panopose.geometry.pose import pose_from
from panopose.geometry.rays import lengths, median
from panopose.tracking.guide import Relation
from panopose.tracking.observations import Observations
from panopose.tracking.two_view import fit_two_view, inverse_ranges

THRESHOLD_PIXELS = 2
MIN_AGREEING_SHARE = 0.5
MIN_COMMON_POINTS = 4
NETWORK_DEVIATION_DEG = 0.1
"""About how far a network's rotation is off."""


@dataclass(frozen=True)
class Pair:
    first: int
    second: int
    T_first_second: np.ndarray
    """Its translation has length 1, or 0 for a pure rotation."""
    deviation: float
    """About how far its rotation is off, in radians."""
    inliers: int = 0
    tracks: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    """The inliers with enough parallax to have a range."""
    log_ranges: np.ndarray = field(default_factory=lambda: np.zeros((2, 0)))
    """Theirs from the first frame and from the second, in baselines."""
    network_length: float | None = None
    """The baseline in the network's unit, if the network gave this pose."""

    @property
    def moves(self) -> bool:
        return bool(self.T_first_second[:3, 3].any())

    def log_ranges_from(self, frame: int) -> np.ndarray:
        return self.log_ranges[int(frame == self.second)]

    @classmethod
    def from_network(cls, first: int, second: int, relation: Relation) -> Pair:
        T = relation.T_first_second
        length = float(lengths(T[:3, 3])) + 1e-12
        return cls(
            first,
            second,
            pose_from(T[:3, :3], T[:3, 3] / length),
            np.radians(NETWORK_DEVIATION_DEG),
            network_length=length,
        )


def baseline_ratio(a: Pair, a_frame: int, b: Pair, b_frame: int) -> tuple[float, float] | None:
    """The log of b's baseline over a's, and how many points give it. The two frames are at one place."""
    _, in_a, in_b = np.intersect1d(a.tracks, b.tracks, assume_unique=True, return_indices=True)
    if len(in_a) < MIN_COMMON_POINTS:
        return None
    return median(a.log_ranges_from(a_frame)[in_a] - b.log_ranges_from(b_frame)[in_b]), float(len(in_a))


def fit_pair(first: int, second: int, observations: Observations, camera: Camera) -> Pair | None:
    a, b = observations.in_frame(first), observations.in_frame(second)
    tracks, in_a, in_b = np.intersect1d(a.track, b.track, assume_unique=True, return_indices=True)
    rays_a, rays_b, threshold = (
        a.ray[in_a].astype(float),
        b.ray[in_b].astype(float),
        THRESHOLD_PIXELS * camera.pixel_angle,
    )
    fit = fit_two_view(rays_a, rays_b, threshold)
    if fit is None or fit.inliers.mean() < MIN_AGREEING_SHARE:
        return None
    T, count = fit.T_first_second, int(fit.inliers.sum())
    # A pure rotation may hide a translation whose parallax is under the threshold.
    deviation = max(4 * fit.noise, threshold / (20 if fit.moves else 2)) / np.sqrt(count)
    if not fit.moves:
        return Pair(first, second, T, deviation, count)
    nearness = np.stack(inverse_ranges(T, rays_a, rays_b))
    parallax = lengths(rays_a - rays_b @ T[:3, :3].T)
    placed = fit.inliers & (nearness > 0).all(axis=0) & (parallax > max(threshold / 2, 8 * fit.noise))
    return Pair(first, second, T, deviation, count, tracks[placed], -np.log(nearness[:, placed]))
