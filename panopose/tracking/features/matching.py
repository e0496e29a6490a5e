"""SIFT matches, for frames that are too far apart to follow patches between them, and samples of a clip's motion."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache

import cv2
import numpy as np

from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera
from panopose.geometry.rays import lengths
from panopose.geometry.reframing import look_up
from panopose.geometry.two_view import TwoView, fit_two_view, five_point
from panopose.sync.graph import connected_parts
from panopose.tracking.features.patches import usable_pixels
from panopose.tracking.observations import Observations
from panopose.tracking.options import DEFAULTS, TrackerOptions

WIDTH = 2048
"""Features are found at this width, at most. SIFT itself starts by doubling it."""

FIRST_GAP, _GAP_FACTOR, _MAX_GAP = 6, 3, 162
"""These and the rest are of `sample_motions`."""
_MAX_FRAMES = 14
_MIN_MATCHES, _MIN_AGREEING_SHARE = 25, 0.6
_MAX_STILL_SHARE = 0.4
"""With more matches than this in place, the camera may be standing while something passes it."""
_MIN_PARALLAX_PIXELS = 1.5


@dataclass(frozen=True)
class Features:
    rays: np.ndarray
    colours: np.ndarray
    descriptors: np.ndarray
    """RootSIFT, (k, 128)."""
    places: np.ndarray
    """The ray of each descriptor. A corner with two main directions has two."""


def detect(picture: Picture, camera: Camera, options: TrackerOptions = DEFAULTS) -> Features:
    small = camera.resized(min(camera.width, WIDTH))
    image = cv2.resize(picture.image, (small.width, small.height), interpolation=cv2.INTER_AREA)
    margin = small.width // 32 * camera.wraps
    grey = cv2.copyMakeBorder(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), 0, 0, margin, margin, cv2.BORDER_WRAP)
    usable = usable_pixels(camera, picture.mask).astype(np.uint8)
    usable = np.pad(cv2.resize(usable, (small.width, small.height)), ((0, 0), (margin, margin)))
    sift = cv2.SIFT.create(options.max_features, contrastThreshold=0.015, enable_precise_upscale=True)
    keypoints, descriptors = sift.detectAndCompute(grey, usable)
    descriptors = np.zeros((0, 128), np.float32) if descriptors is None else descriptors
    pixels = np.reshape([keypoint.pt for keypoint in keypoints], (-1, 2)) + np.array([0.5 - margin, 0.5])
    pixels, places = np.unique(pixels, axis=0, return_inverse=True)
    roots = np.sqrt(descriptors / (descriptors.sum(axis=1, keepdims=True) + 1e-6))
    return Features(small.unproject(pixels), look_up(image, pixels), roots, places)


def _match(first: Features, second: Features, options: TrackerOptions) -> np.ndarray:
    """Rows (n, 2) of their rays that are each other's nearest, and clearly so."""
    if min(len(first.places), len(second.places)) < 2:
        return np.zeros((0, 2), int)
    similarity = first.descriptors @ second.descriptors.T
    rows, columns = np.arange(len(similarity)), similarity.argmax(axis=1)
    best = similarity[rows, columns]
    mutual = best == similarity.max(axis=0)[columns]
    similarity[rows, columns] = 0
    clear = mutual & (1 - best < options.max_ratio**2 * (1 - similarity.max(axis=1)))
    return np.unique(np.stack([first.places[rows[clear]], second.places[columns[clear]]], axis=1), axis=0)


def five_point_baseline(first: Features, second: Features, camera: Camera) -> TwoView | None:
    """The plain five-point method: a unit translation, also for a camera that only turns."""
    pairs = _match(first, second, DEFAULTS)
    return five_point(first.rays[pairs[:, 0]], second.rays[pairs[:, 1]], _threshold(camera, DEFAULTS))


def _threshold(camera: Camera, options: TrackerOptions) -> float:
    return options.max_match_error * camera.resized(min(camera.width, WIDTH)).pixel_angle


class Matcher:
    """Collects verified matches between keyframes, and joins them into tracks."""

    def __init__(self, keyframe: Callable[[int], Picture], camera: Camera, options: TrackerOptions) -> None:
        self._threshold, self._options = _threshold(camera, options), options
        self._features = lru_cache(maxsize=12)(lambda frame: detect(keyframe(frame), camera, options))
        self._tried: set[tuple[int, int]] = set()
        self.pairs: dict[tuple[int, int], list[tuple[np.ndarray, np.ndarray, np.ndarray]]] = {}
        """For both frames of each: a key for each feature, its ray and its colour."""

    def add(self, first: int, second: int, plausible: Callable[[TwoView], bool] = lambda _: True) -> bool:
        """Returns whether the frames match."""
        if (first, second) in self._tried:
            return (first, second) in self.pairs
        self._tried.add((first, second))
        both = self._features(first), self._features(second)
        pairs = _match(*both, self._options)
        fit = fit_two_view(both[0].rays[pairs[:, 0]], both[1].rays[pairs[:, 1]], self._threshold)
        least = max(self._options.min_matches, self._options.min_match_share * len(pairs))
        if not fit or fit.inliers.sum() < least or not plausible(fit):
            return False
        self.pairs[first, second] = [
            (frame << 32 | rows, features.rays[rows], features.colours[rows])
            for frame, features, rows in zip((first, second), both, pairs[fit.inliers].T, strict=True)
        ]
        return True

    def tracks(self, first_track: int) -> tuple[Observations, np.ndarray]:
        """With their colours. Where a track holds two features of one frame, both are left out."""
        if not self.pairs:
            return Observations.joined([]), np.zeros((0, 3), np.uint8)
        firsts, seconds = zip(*self.pairs.values(), strict=True)
        keys, rays, colours = map(np.concatenate, zip(*firsts, *seconds, strict=True))
        keys, rows, nodes = np.unique(keys, return_index=True, return_inverse=True)
        track, frame = connected_parts(len(keys), nodes.reshape(2, -1).T), keys >> 32
        _, observation, counts = np.unique(frame << 32 | track, return_inverse=True, return_counts=True)
        alone = counts[observation] == 1
        observations = Observations.of(frame[alone], first_track + track[alone], rays[rows][alone])
        return observations, colours[rows][np.unique(track, return_index=True)[1]]


@dataclass(frozen=True)
class PairMotion:
    first: int
    second: int
    R_first_second: np.ndarray
    direction: np.ndarray | None
    """Of travel, in the first frame. None if there is too little parallax to tell."""


def sample_motions(
    picture: Callable[[int], Picture], camera: Camera, length: int, starts: list[int]
) -> list[PairMotion]:
    """At most one pair near each of `starts`. The gap grows until there is parallax, and shrinks until frames match."""
    features = cache(lambda index: detect(picture(index), camera))
    widest = min(_MAX_GAP, max(1, length - len(starts)))
    found: dict[tuple[int, int], PairMotion] = {}
    gap = min(FIRST_GAP, widest)
    for start in starts:
        tried: set[int] = set()
        best = None
        while gap not in tried and features.cache_info().currsize < _MAX_FRAMES:
            tried.add(gap)
            first = max(0, min(start, length - 1 - gap - sum(other > start for other in starts)))
            motion = _relate(first, first + gap, features, camera)
            best = motion if isinstance(motion, PairMotion) else best
            if best and best.direction is not None:
                break
            gap = min(gap * _GAP_FACTOR, widest) if motion else max(gap // _GAP_FACTOR, 1)
        if best:
            found[best.first, best.second] = best
    return list(found.values())


def _relate(first: int, second: int, features: Callable[[int], Features], camera: Camera) -> PairMotion | bool:
    """Without a motion to rely on, whether the frames match."""
    rows = _match(features(first), features(second), DEFAULTS)
    if len(rows) < _MIN_MATCHES:
        return False
    rays_first, rays_second = features(first).rays[rows[:, 0]], features(second).rays[rows[:, 1]]
    moved = lengths(rays_first - rays_second) > camera.pixel_angle / 2  # the rest may be the ego body
    if 1 - moved.mean() > _MAX_STILL_SHARE:
        return True
    rays_first, rays_second = rays_first[moved], rays_second[moved]
    fit = fit_two_view(rays_first, rays_second, DEFAULTS.max_match_error * camera.pixel_angle)
    if not fit or fit.inliers.sum() < max(_MIN_MATCHES, _MIN_AGREEING_SHARE * moved.sum()):
        return False
    R, t = fit.T_first_second[:3, :3], fit.T_first_second[:3, 3]
    parallax = np.median(lengths(rays_first - rays_second @ R.T)[fit.inliers]) / camera.pixel_angle
    return PairMotion(first, second, R, t if fit.moves and parallax > _MIN_PARALLAX_PIXELS else None)
