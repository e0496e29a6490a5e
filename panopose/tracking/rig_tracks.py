"""Tracks on an operator or a vehicle that no mask holds, as it drifts around a stabilised panorama.

A rig travels with the camera, so it shows no parallax and only ever turns. So does distant scenery, but a rig lies
below the camera, and the horizon does not turn with it.
"""

from itertools import pairwise

import numpy as np

from panopose.geometry.camera import Camera
from panopose.geometry.rays import cross, fit_rotation, lengths, normalised
from panopose.tracking.observations import Observations
from panopose.tracking.two_view import MIN_INLIERS

_LOW, _HIGH = np.sin(np.radians([30, 10]))
"""Below the horizon: a rig is sought beyond the first angle, and the horizon reaches to the second."""
_MIN_LOW_SHARE, _MAX_HIGH_SHARE = 0.25, 0.25
_THRESHOLD_PIXELS, _TRIALS = 0.4, 48


def is_on_rig(observations: Observations, keyframes: list[int], camera: Camera) -> np.ndarray:
    """For each sighting, whether its track moved with a rig in most of its steps between keyframes."""
    votes = np.zeros(observations.track.max(initial=-1) + 1, int)
    for a, b in pairwise(map(observations.in_frame, keyframes)) if camera.wraps else ():
        tracks, in_a, in_b = np.intersect1d(a.track, b.track, assume_unique=True, return_indices=True)
        if (rig := _rig(a.ray[in_a], b.ray[in_b], _THRESHOLD_PIXELS * camera.pixel_angle)) is not None:
            votes[tracks] += np.where(rig, 1, -1)
    return votes[observations.track] > 0


def _rig(first: np.ndarray, second: np.ndarray, threshold: float) -> np.ndarray | None:
    """None if a rig could not be told from the scene."""
    low, high = np.flatnonzero(first[:, 1] > _LOW), first[:, 1] < _HIGH
    if min(len(low), high.sum()) < MIN_INLIERS:
        return None
    samples = low[np.random.default_rng(0).integers(len(low), size=(2, _TRIALS))]
    turns = _frames(*second[samples]).mT @ _frames(*first[samples])
    agreeing = lengths(first[low] @ turns.mT - second[low]) < 2 * threshold
    members = low[agreeing[agreeing.sum(axis=1).argmax()]]
    if len(members) < MIN_INLIERS:
        return np.zeros(len(first), bool)
    rig = lengths(first @ fit_rotation(first[members], second[members]).T - second) < threshold
    if rig[high].mean() > _MAX_HIGH_SHARE:
        return None
    return rig & (rig[low].mean() > _MIN_LOW_SHARE)


def _frames(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Orthonormal rows (k, 3, 3) that turn as two rays do."""
    across = normalised(cross(a, b))
    return np.stack([a, across, cross(a, across)], axis=1)
