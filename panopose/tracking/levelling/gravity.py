"""Finds which way is down from the scene, whatever the camera's attitude.

No one cue can be trusted: lines fit a room's three axes alike, a ceiling is as flat as a floor, and at night the ground
is brighter than the sky. So each cue gives log odds to a few directions. The one that wins is then made exact.
The cues' weights are rounded from a fit to rendered walks and real panoramas.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from panopose.frames.picture import Picture
from panopose.geometry.camera import Equirectangular, pixel_areas, pixel_rays
from panopose.geometry.pose import angle_between
from panopose.geometry.rays import cross, dot, lengths, normalised, tangents
from panopose.tracking.levelling.ground_plane import Ground, Surroundings, find_ground, is_mirrored, view_shares
from panopose.tracking.levelling.vanishing import Lines
from panopose.tracking.options import TrackerOptions

LEVELLED_SWAY_DEG = 0.5
"""Cameras that sway less than this may have been levelled by a gyroscope, which knows better than a sloping floor."""
_MIRROR_ODDS = 4
"""Log odds that a mirror is the floor. They make up for the points in it, which lie far and open as a sky does."""
MIN_UPRIGHT_SHARE, MAX_UNCERTAINTY_DEG = 0.045, 1.5
"""Of the lines that point at the vertical, and of where they point."""
_FAR_DEG, _AGREE_DEG, _SLOPE_DEG = 35, 1.5, 5
_AZIMUTHS = np.radians(np.arange(0, 360, 15))
_TILTS = np.kron(
    np.tan(np.radians([[6], [9], [12], [16], [20], [25], [30]])), np.c_[np.cos(_AZIMUTHS), np.sin(_AZIMUTHS)]
)
"""Steps in the tangent plane of a direction, to rings around it."""
_LINE_CAMERA, _LIGHT_CAMERA = Equirectangular(512, 256), Equirectangular(64, 32)
_LIGHT_RAYS, _LIGHT_AREAS = pixel_rays(_LIGHT_CAMERA), pixel_areas(_LIGHT_CAMERA)
_POINTS, _MIN_POINTS, _MIN_LINES = 600, 50, 10
_FAINT_TINT = 8
"""Grey levels."""


@dataclass(frozen=True)
class Gravity:
    down: np.ndarray
    is_level: bool
    """False if `down` is only a guess."""
    ground: Ground | None
    """None as well if it might be a wall or the ceiling."""


@dataclass(frozen=True)
class _Cues:
    R_world_camera: np.ndarray
    around: Surroundings
    lines: Lines | None
    light: np.ndarray

    @property
    def camera_down(self) -> np.ndarray:
        """The cameras' mean y axis."""
        return normalised(self.R_world_camera[:, :, 1].sum(axis=0) + 1e-9 * self.R_world_camera[0, :, 1])

    @property
    def is_stabilised(self) -> bool:
        return bool(np.median(_degrees(self.R_world_camera[:, :, 1], self.camera_down)) < LEVELLED_SWAY_DEG)


def find_gravity(
    R_world_camera: np.ndarray,
    around: Surroundings,
    panoramas: Iterable[tuple[np.ndarray, Picture]],
    options: TrackerOptions,
) -> Gravity:
    """`panoramas` are a few of the frames, each with its rotation."""
    cues = _Cues(R_world_camera, around, *_looks(panoramas))
    downs, odds = _scored_candidates(cues, options.upright_odds)
    winner = (odds + 0.5 * (_degrees(downs, cues.camera_down) < _FAR_DEG)).argmax()  # a toss-up leaves it as it is
    rough_down, is_near, behind = downs[winner], _degrees(downs, downs[winner]) < _FAR_DEG, odds[winner] - odds
    contenders, is_sure = downs[is_near & (behind < 1)], bool(behind[~is_near].min() > options.sure_odds)
    ground = find_ground(around, rough_down, options.max_ground_tilt_deg)
    down, is_exact = _refined(rough_down, contenders, ground, cues)
    return Gravity(down, is_sure and is_exact, ground if is_sure else None)


def _scored_candidates(cues: _Cues, upright_odds: float) -> tuple[np.ndarray, np.ndarray]:
    """The directions that may be down, and their log odds."""
    around, lines, offsets = cues.around, cues.lines, cues.around.pooled(_POINTS)
    has_points, shares = len(offsets) >= _MIN_POINTS, view_shares(offsets)
    planes = _plane_normals(offsets, shares) if has_points else []
    axes = np.array([cues.camera_down, *_travel_normal(around.centres), *planes])
    axes = np.concatenate([_vanishing_points(lines, axes), axes]) if lines else axes
    downs = np.concatenate([axes, -axes])
    tilts = _degrees(downs, cues.camera_down)

    odds = np.interp(tilts, [25, 75], [upright_odds, 0]) - downs @ cues.light
    odds += _path_odds(downs, around.centres, cues.R_world_camera) + (_line_odds(downs, lines) if lines else 0)
    if has_points:
        odds += _point_odds(downs, offsets, shares, upright_odds)
        down_if_upright = downs[np.where(tilts < 60, odds, -np.inf).argmax()]
        if is_mirrored(around, down_if_upright):
            odds += _MIRROR_ODDS * (_degrees(downs, down_if_upright) < _FAR_DEG)
    return downs, odds


def _refined(
    rough_down: np.ndarray, contenders: np.ndarray, ground: Ground | None, cues: _Cues
) -> tuple[np.ndarray, bool]:
    """The most exact down near the rough one, and whether anything in the scene bears it out."""
    floor = ground.normal if ground else _floor_of_travel(cues.around.centres, rough_down)
    is_upright = _degrees(rough_down, cues.camera_down) < _FAR_DEG
    gyroscope = cues.camera_down if cues.is_stabilised else None
    if vertical := cues.lines and _vertical(cues.lines, contenders):
        return _most_exact(*vertical, gyroscope, floor), True
    if gyroscope is not None and is_upright:  # a hill and a horizon that is locked askew look the same
        is_on_level_floor = floor is not None and bool(_degrees(gyroscope, floor) < _SLOPE_DEG)
        return gyroscope, is_on_level_floor or _looks_upright(cues)
    if floor is not None:
        return floor, True
    return (cues.camera_down, _looks_upright(cues)) if is_upright else (rough_down, False)


def _looks_upright(cues: _Cues) -> bool:
    """Whether the light is above, and no tilt fits the lines as well. Lines too few to find down can confirm it."""
    down, lines = cues.camera_down, cues.lines
    if not lines or cues.light @ down >= 0:
        return False
    tilted = normalised(down + _TILTS @ tangents(down[None])[0])
    fits = lines.upright_or_on_horizon(np.concatenate([down[None], tilted]))
    return bool(fits[0] > fits[1:].max() + 0.01)


def _floor_of_travel(centres: np.ndarray, down: np.ndarray) -> np.ndarray | None:
    """The downward normal of the path's plane, if it has one that is roughly level."""
    return next((one * np.sign(one @ down) for one in _travel_normal(centres) if abs(one @ down) > 0.85), None)


def _degrees(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.degrees(angle_between(a, b))


def _vertical(lines: Lines, directions: np.ndarray) -> tuple[np.ndarray, float] | None:
    """The one of `directions` that most lines point at, with its uncertainty."""
    shares, uncertainty = lines.support(directions), lines.uncertainty_deg(directions)
    row = (shares := shares * (uncertainty < MAX_UNCERTAINTY_DEG)).argmax()
    return (directions[row], uncertainty[row]) if shares[row] > MIN_UPRIGHT_SHARE else None


def _most_exact(
    vertical: np.ndarray, uncertainty: float, gyroscope: np.ndarray | None, floor: np.ndarray | None
) -> np.ndarray:
    """A gyroscope and a flat floor are more exact than lines, if the lines bear them out. Trees lean by degrees."""
    down, leeway = vertical, np.clip(6 * uncertainty**2, _AGREE_DEG, 10)
    if floor is not None and _degrees(floor, vertical) < max(1, 2 * uncertainty):
        down, leeway = floor, _AGREE_DEG
    return gyroscope if gyroscope is not None and _degrees(gyroscope, down) < leeway else down


def _looks(panoramas: Iterable[tuple[np.ndarray, Picture]]) -> tuple[Lines | None, np.ndarray]:
    """Their straight lines, and where their light comes from."""
    parts, lights = [], []
    for R, picture in panoramas:
        small = picture.resized(_LINE_CAMERA)
        grey = cv2.cvtColor(small.image, cv2.COLOR_RGB2GRAY)
        mask = np.ones_like(grey) if small.mask is None else small.mask.astype(np.uint8)
        parts.append(Lines.of(grey, cv2.erode(mask, np.ones((7, 7), np.uint8)) > 0, R))
        lights.append(R @ _light(small.resized(_LIGHT_CAMERA)) * _trust_in_light(grey))
    return Lines.longest(parts) if sum(map(len, parts)) >= _MIN_LINES else None, np.mean(lights, axis=0)


def _light(picture: Picture) -> np.ndarray:
    """Toward what is bluer, as the sky is and floors are not, and toward the lamps. Its length is log odds."""
    seen = np.ones(picture.image.shape[:2], bool) if picture.mask is None else picture.mask
    if not seen.any():
        return np.zeros(3)
    rays, areas, colours = _LIGHT_RAYS[seen], _LIGHT_AREAS[seen], picture.image[seen]
    grey, blue, areas = colours.mean(axis=1), colours @ [-1.0, 0, 1], areas / areas.sum()
    blue, lamps = blue - blue @ areas, areas * (grey >= np.quantile(grey, 0.97))
    correlation = (blue * areas) @ rays * np.sqrt(3 / (blue**2 @ areas + _FAINT_TINT**2))
    return 2 * correlation + 2.3 * lamps @ rays / lamps.sum()


def _trust_in_light(grey: np.ndarray) -> float:
    """Where no surface is bare, brightness and colour tell more of the paint than of the light."""
    contrasts = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))[len(grey) // 8 : -len(grey) // 8]
    return float(np.interp(np.mean(contrasts < 6), [0.04, 0.15], [0.2, 1]))


def _travel_normal(centres: np.ndarray) -> list[np.ndarray]:
    """Of the plane that holds the path, if it is flat and not a line."""
    spreads, axes = np.linalg.eigh(np.cov(centres.T, bias=True))
    is_plane = len(centres) > 4 and spreads[1] > max(0.1**2 * spreads[2], 10**2 * spreads[0], 1e-12)
    return [axes[:, 0]] * int(is_plane)


def _plane_normals(offsets: np.ndarray, shares: np.ndarray) -> list[np.ndarray]:
    """Of the three largest planes that keep their distance from the camera, as the ground does."""
    rng, rays = np.random.default_rng(0), normalised(offsets)
    first, others = rng.choice(len(rays), 300, p=shares / shares.sum()), rng.integers(len(rays), size=(2, 300, 6))
    nearest = dot(rays[others], rays[first, None]).argmax(axis=-1)
    a, (b, c) = offsets[first], offsets[np.take_along_axis(others, nearest[..., None], -1)[..., 0]]
    normals = normalised(cross(b - a, c - a))
    distances, left, found = dot(normals, a)[:, None], shares.copy(), []
    on = np.abs(normals @ offsets.T - distances) < 0.04 * np.abs(distances)
    for _ in range(3):
        inliers = on[(on @ left).argmax()]
        if np.count_nonzero(left[inliers]) >= 10:
            found.append(normalised(np.linalg.lstsq(rays[inliers], 1 / lengths(offsets[inliers]))[0]))
        left[inliers] = 0
    return found


def _vanishing_points(lines: Lines, guesses: np.ndarray) -> np.ndarray:
    """The strongest, what is square to two of them, and those near the `guesses`."""
    peaks = lines.vanishing_points()
    corners = cross(peaks[0], peaks[1:])
    return lines.refined(np.concatenate([peaks, normalised(corners[lengths(corners) > 0.7]), guesses]), 6, 4, 3, 2, 2)


def _line_odds(downs: np.ndarray, lines: Lines) -> np.ndarray:
    """Built things are upright or level, and crowd around the horizon."""
    strengths = np.tanh(lines.support(downs) / 0.08)
    upright = strengths * (lines.uncertainty_deg(downs) < 2 * MAX_UNCERTAINTY_DEG)
    level = ((np.abs(downs @ downs.T) < np.radians(3)) * strengths).max(axis=1)
    return 1.5 * upright + 0.5 * level - 20 * np.abs(downs @ lines.rays.T).sum(axis=1) / (len(lines) + 30)


def _path_odds(downs: np.ndarray, centres: np.ndarray, R_world_camera: np.ndarray) -> np.ndarray:
    """Paths seldom climb steeply, and cameras turn about the vertical, so that it keeps its place in the image."""
    steps = np.diff(centres, axis=0)
    climb = np.abs(downs @ steps.T).sum(axis=1) / (lengths(steps).sum() + 1e-6)
    wander = np.sqrt((1 - np.square(downs @ R_world_camera.mean(axis=0)).sum(axis=1)).clip(min=0))
    return np.interp(climb, [0.05, 0.5], [1, 0]) - 1.2 * np.log(wander + 0.05)


def _point_odds(downs: np.ndarray, offsets: np.ndarray, shares: np.ndarray, upright_odds: float) -> np.ndarray:
    """What is near stands on the ground. The scene lies flat, on a large plane, and is open above."""
    ranges, shares, odds = lengths(offsets), shares / shares.sum(), []
    all_depths = downs @ offsets.T
    for depths, top, bottom in zip(all_depths, *np.quantile(all_depths, [0.02, 0.98], axis=1), strict=True):
        extent, lowest = bottom - top + 1e-9, depths > (0.8 * bottom if bottom > 0 else np.inf)
        layers = np.bincount((np.log(depths[lowest] / (0.8 * bottom)) / 0.025).astype(int), shares[lowest], 1)
        plane, overhead = np.convolve(layers, np.ones(3)).max(), (depths < -0.6 * ranges) @ shares
        lowness = 2 * (depths - top) / extent - 1
        between = np.abs(lowness) < 0.85
        near = lowness[between][np.argsort((ranges**2 - depths**2)[between])[: between.sum() // 2]]
        standing = 3 * np.clip(near.sum() / (len(near) + 10), -0.35, 0.35)
        odds.append([standing, 1.5 * np.log(plane + 0.05) - 10 * overhead - 1.3 * np.log(extent)])
    standing, lying = np.transpose(odds)
    # A tiled ceiling over a plain floor has all the points, as has a long wall. They alone may not turn a world over.
    return standing + (lying - lying.max()).clip(min=-upright_odds)
