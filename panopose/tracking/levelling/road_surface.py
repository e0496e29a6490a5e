"""A step's length in camera heights, by stereo on the road that the car goes on to drive over.

The tracker gives the step's rotation and direction, and the path from there. The road lies one camera height under
that path, through its bends, dips and crests. That leaves two unknowns, the step's length and the road's roll, which
are fitted to the images' brightness.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np

from panopose.frames.picture import Picture
from panopose.geometry.camera import Pinhole, pixel_rays
from panopose.geometry.rays import dot, lengths, normalised
from panopose.geometry.reframing import interpolate, reframed, reframed_mask, without_lens

FOCAL_PIXELS = 730
TRACK, SIDES, LANE_REACH = (0, 0.6), (0.7, 1.5), 6
"""In camera heights from the path: the strip that the car drives over, and those beside a car ahead."""
STEPS = np.arange(0.06, 3.6, 0.06)
"""The lengths that are tried, in camera heights."""
MIN_CORRELATION = 0.5
MIN_PIXELS, _SEARCHED_PIXELS = 300, 1500
_NOISE_LEVELS = 2
_BLUR, _ROUNDS = 1.5, 5
ROUGHNESS, UNDRIVEN = {TRACK: 0.007, SIDES: 0.04}, 0.02
"""As shares: how far a step is off however well the images align, and where the path ends before the lane does."""
_OVERCONFIDENCE = 3
"""Neighbouring pixels' errors are alike, so a deviation is so many times what the fit makes it."""
NO_ROAD = 1.0, np.inf


@dataclass(frozen=True)
class RoadView:
    """A frame without its lens's distortion."""

    camera: Pinhole
    grey: np.ndarray
    """With a second channel that is 1 where it is not masked."""
    half: Pinhole
    coarse: np.ndarray
    """Local contrast, as `half` sees it."""

    @classmethod
    def of(cls, picture: Picture, camera: Pinhole) -> RoadView:
        ideal = without_lens(camera, FOCAL_PIXELS)
        half = without_lens(ideal, FOCAL_PIXELS / 2)
        grey = reframed(cv2.cvtColor(picture.image, cv2.COLOR_RGB2GRAY), camera, ideal).astype(np.float32)
        usable = reframed_mask(picture.mask, camera, ideal).astype(np.float32)
        return cls(ideal, cv2.merge([grey, usable]), half, _contrast(reframed(grey, ideal, half)))


def step_in_heights(
    first: RoadView, second: RoadView, T_first_second: np.ndarray, path: np.ndarray, least: float
) -> tuple[float, float]:
    """The step's length, which must be over `least`, and its deviation as a share of that.

    `second` is further along the road. `path` (n, 3) leads on from there, in its camera's axes.
    """
    R, travel = T_first_second[:3, :3], normalised(T_first_second[:3, 3] @ T_first_second[:3, :3])
    if travel[2] < 0.8:
        return NO_ROAD
    down = normalised(np.array([0, 1, 0]) - travel[1] * travel)
    axes = np.stack([np.cross(down, travel), down, travel], axis=1)
    lane = _Lane(axes.astype(np.float32), (R @ axes).astype(np.float32), path @ axes / lengths(T_first_second[:3, 3]))
    found = []
    for strip in (lane, replace(lane, strip=SIDES)):
        start = _searched(first, second, strip, least)
        if (fit := start and _aligned(first, second, strip, *start)) and fit[0] > max(least, STEPS[0]):
            found.append(fit)
            if fit[0] > 2 * least:  # a car ahead, with its shadow, fits too short a step
                break
    return max(found, key=lambda fit: np.log(fit[0]) - 3 * fit[1], default=NO_ROAD)


@dataclass(frozen=True)
class _Lane:
    """In the road's axes: right, down, and along the step."""

    R_second_road: np.ndarray
    R_first_road: np.ndarray
    path: np.ndarray
    """In steps."""
    strip: tuple[float, float] = TRACK

    def surface(self, rays: np.ndarray, step: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """Which rays meet the lane after so long a step, and their parallax (..., 2) per unit of step and of roll."""
        x, y, z = np.moveaxis(rays, -1, 0)
        along = z / y.clip(min=1e-3) / step
        aside, sag = (step * np.interp(along, self.path[:, 2], self.path[:, axis]) for axis in (0, 1))
        across, below = x - aside * y, (1 + sag).clip(min=0.5)
        parallax = np.stack([y / below, across / below], axis=-1)
        inner, outer = (np.abs(across) < edge * y for edge in self.strip)
        return outer & ~inner & (z < LANE_REACH * y), parallax.astype(np.float32)

    def in_first(self, rays: np.ndarray, parallax: np.ndarray, camera: Pinhole) -> tuple[np.ndarray, np.ndarray]:
        return camera.project(rays @ self.R_first_road.T + parallax[..., None] * self.R_first_road[:, 2])


def _searched(first: RoadView, second: RoadView, lane: _Lane, least: float) -> tuple[float, tuple[slice, ...]] | None:
    """The likeliest of `STEPS`, and the box that holds its lane in the second frame."""
    rays = _rays(second.half) @ lane.R_second_road
    x, y, z = np.moveaxis(rays, -1, 0)
    ahead = (z < LANE_REACH * y) & (np.abs(x) < 2 * y) & (cv2.resize(second.grey, x.shape[::-1])[..., 1] > 0.99)
    steps, places = STEPS[:, None].astype(np.float32), np.argwhere(ahead)
    if len(places) < MIN_PIXELS:
        return None
    places = places[:: 1 + len(places) // _SEARCHED_PIXELS]
    rays, target = rays[*places.T], second.coarse[*places.T]
    within, parallax = lane.surface(rays, steps)
    pixels, inside = lane.in_first(rays, steps * parallax[..., 0], first.half)
    within &= inside
    scores = _correlation(interpolate(first.coarse, pixels, wraps=False) * within, target * within)
    scores *= np.sqrt(within.sum(axis=1))
    scores *= (least < STEPS) & (np.diff(scores, prepend=0) > 0)  # not on the flank of a shorter step's peak
    corners = places[within[best := scores.argmax()]] * second.camera.fx / second.half.fx
    if scores[best] <= 0:
        return None
    return float(steps[best, 0]), tuple(slice(int(along.min()), int(along.max()) + 2) for along in corners.T)


def _aligned(
    first: RoadView, second: RoadView, lane: _Lane, step: float, box: tuple[slice, ...]
) -> tuple[float, float] | None:
    """The first frame is warped before it is filtered. Filtered at its own scale, it makes steps 0.5% short."""
    camera, (grey, usable) = second.camera, cv2.split(second.grey[box])
    rays, target = _rays(camera)[box] @ lane.R_second_road, _contrast(grey)
    within, parallax = lane.surface(rays, step)
    if (within := within & (usable > 0)).sum() < MIN_PIXELS:
        return None
    own, travel = _rays(camera)[box][within], lane.R_second_road[:, 2]
    flow = (travel[:2] - own[:, :2] / own[:, 2:] * travel[2]) / own[:, 2:] * [camera.fx, camera.fy]
    slopes = np.stack([cv2.Sobel(target, -1, x, 1 - x, ksize=1, scale=0.5)[within] for x in (1, 0)], axis=1)
    J, target, plane = dot(slopes, flow)[:, None] * parallax[within], target[within], np.array([step, 0], np.float32)
    for _ in range(_ROUNDS):
        pixels, inside = lane.in_first(rays, parallax @ plane, camera)
        grey, usable = cv2.split(interpolate(first.grey, pixels, wraps=False))
        seen, inside = _contrast(grey)[within], (inside & (usable > 0.99))[within]
        weighted = J.T * (inside / (1 + ((seen - target) / 0.5) ** 2))
        covariance = np.linalg.inv(weighted @ J + 1e-3 * np.eye(2))
        plane -= 1.3 * covariance @ (weighted @ (seen - target))  # noise in the slopes makes a plain step fall short
    match = float(_correlation(seen * inside, target))
    if match < MIN_CORRELATION or abs(plane[1]) >= 0.2 * plane[0]:
        return None
    fit = _OVERCONFIDENCE * np.sqrt(covariance[0, 0] * (1 - match**2)) / (match * plane[0])
    undriven = UNDRIVEN * max(0, 1 - lane.path[-1, 2] * step / LANE_REACH)
    return float(lengths(plane)), math.hypot(ROUGHNESS[lane.strip], fit, undriven)


@lru_cache(maxsize=2)
def _rays(camera: Pinhole) -> np.ndarray:
    return pixel_rays(camera).astype(np.float32)


def _contrast(grey: np.ndarray) -> np.ndarray:
    detail = cv2.GaussianBlur(grey, (0, 0), _BLUR) - cv2.GaussianBlur(grey, (0, 0), 4 * _BLUR)
    return detail / np.sqrt(cv2.blur(detail**2, (21, 11)) + _NOISE_LEVELS**2)


def _correlation(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return dot(a, b) / (np.sqrt(dot(a, a) * dot(b, b)) + 1e-6)
