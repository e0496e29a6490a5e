"""Self-calibration: the focal length and radial distortion of a pinhole camera, from where its footage turns most."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from panopose.geometry.camera import Calibration, Pinhole
from panopose.geometry.pose import rotation_angle
from panopose.geometry.rays import fit_rotation
from panopose.geometry.two_view import MIN_INLIERS
from panopose.tracking.features.front_end import FeatureTracks
from panopose.tracking.mapping.keyframe_graph import KeyframeGraph
from panopose.tracking.mapping.lens import Lens
from panopose.tracking.mapping.segments import adjust_keyframes
from panopose.tracking.result import LensFit

_KEYFRAMES, _MAX_PASSES, _SETTLED = 48, 8, 0.01
_PRIOR = 0.4, 0.5, 0.2, 0.04, 0.04
"""The deviations of a `Lens`'s values, as shares of f. A given principal point is often just the image's centre."""
_BIAS = np.array([0.007, 0.015, 0.01, 0.01, 0.015])
"""By so much they are off however much footage there is: patches slide as they come nearer."""
_CLEARLY = 15, 5
"""The squared distances, in deviations, beyond which the footage contradicts the given values, or f alone."""


def fit_lens(tracks: FeatureTracks, calibration: Calibration) -> LensFit:
    """A wrong lens bends the path too far for bundle adjustment to undo, so each pass lays the keyframes out anew."""
    given, keyframes = tracks.camera, _most_turning(tracks)
    assert isinstance(given, Pinhole)
    options = replace(tracks.options, pair_gaps=(1, 2), noise_floors=(1, 1, 0.3, 0.1, 0.01))
    tracks = replace(tracks, options=options, observations=tracks.observations.in_frames(keyframes))
    if len(tracks.observations) < MIN_INLIERS:
        return LensFit(given, given, calibration, 1.0)
    lens = Lens.of(given, given.project(tracks.observations.ray)[0], _PRIOR)
    for _ in range(_MAX_PASSES):
        graph = KeyframeGraph(tracks.seen_through(lens.camera), None, keyframes)
        graph.connect(lambda *_: None)
        if not (layouts := graph.layouts()):
            break
        layout = max(layouts, key=lambda layout: len(layout.keyframes))
        before, lens = lens, adjust_keyframes(graph, layout, options, lens).lens or lens
        if (change := np.abs(lens.values - before.values).max() / lens.values[0]) < _SETTLED:
            return _judged(lens, calibration, change)
    return _judged(lens, calibration, change if layouts else np.inf)


def _judged(lens: Lens, calibration: Calibration, change: float) -> LensFit:
    """`change` is that of the last pass, as a share of the focal length."""
    covariance = lens.covariance + np.diag(np.hypot(_BIAS, min(change, 1)) * lens.values[0]) ** 2
    difference = lens.values - lens.expected
    distances = difference @ np.linalg.solve(covariance, difference), difference[0] ** 2 / covariance[0, 0]
    is_corrected = np.greater(distances, _CLEARLY).any()
    fit = LensFit(lens.camera, lens.given, calibration, float(np.sqrt(covariance[0, 0]) / lens.values[0]))
    return fit if is_corrected or (calibration == Calibration.GUESSED and fit.is_shown) else fit.unchanged()


def _most_turning(tracks: FeatureTracks) -> list[int]:
    """Keyframes in a row. Parallax passes for a slight turn here, so a sharp one counts for more."""
    keyframes = tracks.cache.frames
    if len(keyframes) <= _KEYFRAMES:
        return keyframes
    steps = (tracks.observations.shared(*step)[1:] for step in pairwise(keyframes))
    turns = [rotation_angle(fit_rotation(a, b)) if len(a) >= MIN_INLIERS else 0 for a, b in steps]
    start = np.convolve(np.square(turns), np.ones(_KEYFRAMES - 1), "valid").argmax()
    return keyframes[start : start + _KEYFRAMES]
