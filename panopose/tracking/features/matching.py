"""SIFT matches, for frames that are too far apart to follow patches between them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera
from panopose.geometry.rays import lengths
from panopose.geometry.reframing import look_up
from panopose.geometry.two_view import TwoView, fit_two_view, five_point
from panopose.tracking.features.patches import usable_pixels
from panopose.tracking.observations import Observations

# JOINED: SIFT matches, for frames that are too far apart to follow patches between them.


WIDTH = 2048
"""Features are found at this width, at most. SIFT itself starts by doubling it."""
MAX_FEATURES = 4000
RATIO = 0.8
MIN_MATCHES, MIN_AGREEING_SHARE = 20, 0.3
"""Unrelated frames stay below one of these."""
THRESHOLD_PIXELS = 1.5


@dataclass(frozen=True)
class Features:
    rays: np.ndarray
    colours: np.ndarray
    descriptors: np.ndarray
    """RootSIFT, (k, 128)."""
    places: np.ndarray
    """The ray of each descriptor. A corner with two main directions has two."""


def detect(picture: Picture, camera: Camera) -> Features:
    small = camera.resized(min(camera.width, WIDTH))
    image = cv2.resize(picture.image, (small.width, small.height), interpolation=cv2.INTER_AREA)
    margin = small.width // 32 * camera.wraps
    grey = cv2.copyMakeBorder(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), 0, 0, margin, margin, cv2.BORDER_WRAP)
    usable = usable_pixels(camera, picture.mask).astype(np.uint8)
    usable = np.pad(cv2.resize(usable, (small.width, small.height)), ((0, 0), (margin, margin)))
    sift = cv2.SIFT.create(MAX_FEATURES, contrastThreshold=0.015, enable_precise_upscale=True)
    keypoints, descriptors = sift.detectAndCompute(grey, usable)
    descriptors = np.zeros((0, 128), np.float32) if descriptors is None else descriptors
    pixels = np.reshape([keypoint.pt for keypoint in keypoints], (-1, 2)) + np.array([0.5 - margin, 0.5])
    pixels, places = np.unique(pixels, axis=0, return_inverse=True)
    roots = np.sqrt(descriptors / (descriptors.sum(axis=1, keepdims=True) + 1e-6))
    return Features(small.unproject(pixels), look_up(image, pixels), roots, places)


def match(first: Features, second: Features) -> np.ndarray:
    """Rows (n, 2) of their rays that are each other's nearest, and clearly so."""
    if min(len(first.places), len(second.places)) < 2:
        return np.zeros((0, 2), int)
    similarity = first.descriptors @ second.descriptors.T
    rows, columns = np.arange(len(similarity)), similarity.argmax(axis=1)
    best = similarity[rows, columns]
    mutual = best == similarity.max(axis=0)[columns]
    similarity[rows, columns] = 0
    clear = mutual & (1 - best < RATIO**2 * (1 - similarity.max(axis=1)))
    return np.unique(np.stack([first.places[rows[clear]], second.places[columns[clear]]], axis=1), axis=0)


def five_point_baseline(first: Features, second: Features, camera: Camera) -> TwoView | None:
    """The plain five-point method: a unit translation, also for a camera that only turns."""
    pairs = match(first, second)
    return five_point(first.rays[pairs[:, 0]], second.rays[pairs[:, 1]], _threshold(camera))


def _threshold(camera: Camera) -> float:
    return THRESHOLD_PIXELS * camera.resized(min(camera.width, WIDTH)).pixel_angle


class Matcher:
    """Collects verified matches between keyframes, and joins them into tracks."""

    def __init__(self, keyframe: Callable[[int], Picture], camera: Camera) -> None:
        self._camera = camera
        self._features = lru_cache(maxsize=12)(lambda frame: detect(keyframe(frame), camera))
        self._tried: set[tuple[int, int]] = set()
        self.pairs: dict[tuple[int, int], list[tuple[np.ndarray, np.ndarray, np.ndarray]]] = {}
        """For both frames of each: a key for each feature, its ray and its colour."""

    def add(self, first: int, second: int, plausible: Callable[[TwoView], bool] = lambda _: True) -> bool:
        """Returns whether the frames match."""
        if (first, second) in self._tried:
            return (first, second) in self.pairs
        self._tried.add((first, second))
        both = self._features(first), self._features(second)
        pairs = match(*both)
        fit = fit_two_view(both[0].rays[pairs[:, 0]], both[1].rays[pairs[:, 1]], _threshold(self._camera))
        if not fit or fit.inliers.sum() < max(MIN_MATCHES, MIN_AGREEING_SHARE * len(pairs)) or not plausible(fit):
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
        links = coo_array((np.ones(len(nodes) // 2), tuple(nodes.reshape(2, -1))), shape=(len(keys),) * 2)
        track, frame = connected_components(links, directed=False)[1], keys >> 32
        _, observation, counts = np.unique(frame << 32 | track, return_inverse=True, return_counts=True)
        alone = counts[observation] == 1
        observations = Observations.of(frame[alone], first_track + track[alone], rays[rows][alone])
        return observations, colours[rows][np.unique(track, return_index=True)[1]]


# JOINED: The motion between a few pairs of a sequence's frames, from the images alone.


FIRST_GAP, _GAP_FACTOR, _MAX_GAP = 6, 3, 162
_MAX_FRAMES = 14
_MIN_MATCHES, _MIN_AGREEING_SHARE = 25, 0.6
_MAX_STILL_SHARE = 0.4
"""With more matches than this in place, the camera may be standing while something passes it."""
_MIN_PARALLAX_PIXELS = 1.5


@dataclass(frozen=True)
class PairMotion:
    first: int
    second: int
    R_first_second: np.ndarray
    direction: np.ndarray | None
    """Of travel, in the first frame. None if there is too little parallax to tell."""


class _Standing:
    """The frames match, and show no motion to rely on."""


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


def _relate(
    first: int, second: int, features: Callable[[int], Features], camera: Camera
) -> PairMotion | _Standing | None:
    rows = match(features(first), features(second))
    if len(rows) < _MIN_MATCHES:
        return None
    rays_first, rays_second = features(first).rays[rows[:, 0]], features(second).rays[rows[:, 1]]
    moved = lengths(rays_first - rays_second) > camera.pixel_angle / 2  # the rest may be the rig
    if 1 - moved.mean() > _MAX_STILL_SHARE:
        return _Standing()
    rays_first, rays_second = rays_first[moved], rays_second[moved]
    fit = fit_two_view(rays_first, rays_second, THRESHOLD_PIXELS * camera.pixel_angle)
    if not fit or fit.inliers.sum() < max(_MIN_MATCHES, _MIN_AGREEING_SHARE * moved.sum()):
        return None
    R, t = fit.T_first_second[:3, :3], fit.T_first_second[:3, 3]
    parallax = np.median(lengths(rays_first - rays_second @ R.T)[fit.inliers]) / camera.pixel_angle
    return PairMotion(first, second, R, t if fit.moves and parallax > _MIN_PARALLAX_PIXELS else None)
