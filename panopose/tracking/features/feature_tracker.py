"""Follows patches from each frame to the next."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np

from panopose.frames.motion import MotionMeter
from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera, pixel_rays
from panopose.geometry.rays import fit_rotation, lengths, normalised
from panopose.geometry.reframing import interpolate, look_up
from panopose.geometry.two_view import fit_two_view
from panopose.tracking.features.patches import Patches, find_corners, spread_out, usable_pixels, vacant
from panopose.tracking.guide import Guide
from panopose.tracking.observations import Observations
from panopose.tracking.options import TrackerOptions
from panopose.tracking.views import View

_SURE_CORRELATION, _SURE_AGREEMENT = 0.87, 0.7
_AGED_STRETCH, _AGED_CORRELATION = 1.7, 0.9
"""Past either, a template is cut anew."""
_BLURRED_SHARE, _SHARPNESS_MEMORY = 0.85, 0.98
_MAX_TILT_DEG = 6
"""Optical flow copes with this much turning of the image. Beyond it, the turn is undone first."""
_WINDOW, _PANORAMA_WINDOW = (13, 13), (16, 11)
"""A panorama is stretched sideways. OpenCV takes eight columns at a time, so its window is nearly twice as quick."""
_STANDING_AGE = 1 / 8
"""What a keyframe counts while the camera stays in place, since only old tracks carry the scale across a stop."""


@dataclass(frozen=True)
class _Found:
    kept: np.ndarray
    patches: Patches
    correlation: np.ndarray
    R: np.ndarray


class FeatureTracker:
    """`tracks` and `rays` are those of the latest frame that it was shown, with the oldest tracks first."""

    def __init__(
        self, camera: Camera, view: View, seen: Observations, guide: Guide | None, options: TrackerOptions
    ) -> None:
        """It starts with the tracks that are `seen` in `view`, if any."""
        self.camera, self.view, self._guide, self._options = camera, view, guide, options
        self.ego_mask: np.ndarray | None = None
        self.tracks, self.colours = seen.track, [np.zeros((0, 3), np.uint8)]
        self._patches = Patches.cut(view.grey, seen.ray, camera)
        count = len(seen)
        self._parallax, self._correlation, self._ages = np.zeros((count, 3)), np.ones(count), np.zeros(count)
        self._R, self._count, self._proven = np.eye(3), 0, 0
        self._sharpest = view.sharpness
        self._meter, self._coarse = MotionMeter(camera), camera.resized(*view.coarse.shape[::-1])

    @property
    def rays(self) -> np.ndarray:
        return self._patches.rays

    @property
    def is_blurred(self) -> bool:
        """Compared with the frames just before."""
        return self.view.sharpness < _BLURRED_SHARE * self._sharpest

    def follow(self, view: View) -> float:
        """Move on to `view`. Returns the share of the tracks that were found in it."""
        # New tracks may be noise in the sky, so they count only while there are few others.
        counted = self.tracks < self._proven
        counted |= counted.sum() < 50
        best, share = None, 0.0
        for R, rays in self._guesses(view) if len(self.tracks) else ():
            found = self._search(view, R, rays)
            if found.kept[counted].mean() > share:
                best, share = found, found.kept[counted].mean()
            if share > self._options.good_share:
                break
        if best and share < self._options.hard_share:
            best = self._verified(best)
        if best:
            self._parallax = best.patches.rays - self.rays @ best.R.T
            self._patches, self._correlation = best.patches, best.correlation
        self._keep(best.kept if best else np.zeros(len(self.tracks), bool))
        self._R, self.view, self._proven = best.R if best else np.eye(3), view, self._count
        self._sharpest = max(view.sharpness, _SHARPNESS_MEMORY * self._sharpest)
        return share

    def replenish(self, has_moved: bool) -> None:
        """Thin out crowded tracks, renew the templates that have aged, and start tracks where there are none."""
        grey, camera, options = self.view.grey, self.camera, self._options
        self._ages += 1 if has_moved else _STANDING_AGE
        # Lives differ, so that the first keyframe's tracks do not all end at once.
        self._keep(self._ages < options.track_life.start + self.tracks % len(options.track_life))
        pixels = camera.project(self.rays)[0]
        corners = vacant(find_corners(self.view.coarse, camera, options.min_gradient), self._usable(self.view), pixels)
        kept, started = spread_out(pixels, corners, camera, options.max_tracks)
        corners = corners[started]
        self._keep(kept)
        aged = (self._patches.stretch(camera) > _AGED_STRETCH) | (self._correlation < _AGED_CORRELATION)
        aged &= not self.is_blurred
        fresh = Patches.cut(grey, np.concatenate([self.rays[aged], camera.unproject(corners)]), camera)
        rows = np.where(aged, len(aged) + aged.cumsum() - 1, np.arange(len(aged)))
        self._parallax = np.concatenate([self._parallax, self._parallax_near(camera.unproject(corners))])
        self._patches = (self._patches + fresh)[np.r_[rows, len(aged) + aged.sum() + np.arange(len(corners))]]
        self._correlation, self._ages = np.ones(len(self._patches)), np.r_[self._ages, np.zeros(len(corners))]
        self.tracks = np.r_[self.tracks, self._count + np.arange(len(corners))]
        self.colours.append(look_up(self.view.picture.image, corners))
        self._count += len(corners)

    def _parallax_near(self, rays: np.ndarray) -> np.ndarray:
        return self._parallax[(rays @ self.rays.T).argmax(axis=1)] if len(self.tracks) else np.zeros_like(rays)

    def _keep(self, rows: np.ndarray) -> None:
        if rows.all():
            return
        self.tracks, self._patches = self.tracks[rows], self._patches[rows]
        self._parallax, self._correlation, self._ages = self._parallax[rows], self._correlation[rows], self._ages[rows]

    def _picture(self, view: View) -> Picture:
        return view.picture.masked(self.ego_mask)

    def _usable(self, view: View) -> np.ndarray:
        return usable_pixels(self.camera, self._picture(view).mask)

    def _guesses(self, view: View) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The turn and the rays that `view` may have, the cheapest first: as before, by a search, by the network."""
        yield self._R, normalised((self.rays + self._parallax) @ self._R.T)
        first, second = self._picture(self.view), self._picture(view)
        before, after = (self._meter.view(one.image, one.mask) for one in (first, second))
        yield self._meter.carry(before, after, self.rays)
        if self._guide and (relation := self._guide.relate(first, second)):
            yield relation.carry(self.rays)

    def _verified(self, found: _Found) -> _Found | None:
        """Only the close matches, and only if nearly all of them agree on one motion."""
        sure = found.kept & (found.correlation > _SURE_CORRELATION)
        fit = fit_two_view(self.rays[sure], found.patches.rays[sure], self.camera.pixel_angle)
        if fit is None or fit.inliers.mean() < _SURE_AGREEMENT:
            return None
        sure[sure] = fit.inliers
        return replace(found, kept=sure)

    def _search(self, view: View, R: np.ndarray, guessed: np.ndarray) -> _Found:
        camera, coarse, before, rays = self.camera, self._coarse, self.view.detail, self.rays
        if camera.wraps and R[1, 1] < math.cos(math.radians(_MAX_TILT_DEG)):
            sources = coarse.project(_pixel_rays(coarse) @ R.astype(np.float32))[0]
            before, rays = interpolate(before, sources, wraps=True), rays @ R.T
        flowed, converged = _flow(before, view.detail, coarse.project(rays)[0], coarse.project(guessed)[0], coarse)
        flowed = coarse.unproject(flowed)
        R = fit_rotation(self.rays, flowed, converged + 1e-9)
        patches, correlation = self._patches.aligned(view.grey, flowed, R, camera)
        kept = converged & (correlation > self._options.min_patch_correlation)
        kept &= lengths(patches.rays - flowed) < 2 * coarse.pixel_angle
        kept &= look_up(self._usable(view), camera.project(patches.rays)[0]) & (patches.stretch(camera) < 2.5)
        return _Found(kept, patches, correlation, R)


@lru_cache(maxsize=1)
def _pixel_rays(camera: Camera) -> np.ndarray:
    return pixel_rays(camera).astype(np.float32)


def _flow(
    before: np.ndarray, after: np.ndarray, pixels: np.ndarray, guesses: np.ndarray, camera: Camera
) -> tuple[np.ndarray, np.ndarray]:
    """Pyramidal Lucas-Kanade, across the seam."""
    margin = camera.width // 16 * camera.wraps
    images = [cv2.copyMakeBorder(image, 0, 0, margin, margin, cv2.BORDER_WRAP) for image in (before, after)]
    offset = np.array([margin - 0.5, -0.5])
    found, converged, _ = cv2.calcOpticalFlowPyrLK(
        *images,
        *((points + offset).astype(np.float32) for points in (pixels, guesses)),
        winSize=_PANORAMA_WINDOW if camera.wraps else _WINDOW,
        maxLevel=max(1, round(math.log2(camera.width / 128))),
        criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.05),
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        minEigThreshold=1e-6,
    )  # type: ignore[call-overload]
    return found - offset, converged.ravel() > 0
