"""SIFT matches, for frames that are too far apart to follow patches between them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from panopose.geometry.camera import Camera
from panopose.tracking.corners import look_up, usable_pixels
from panopose.tracking.observations import Observations
from panopose.tracking.two_view import TwoView, fit_two_view, five_point
from panopose.tracking.views import Picture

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
        _, sighting, counts = np.unique(frame << 32 | track, return_inverse=True, return_counts=True)
        alone = counts[sighting] == 1
        observations = Observations.of(frame[alone], first_track + track[alone], rays[rows][alone])
        return observations, colours[rows][np.unique(track, return_index=True)[1]]
