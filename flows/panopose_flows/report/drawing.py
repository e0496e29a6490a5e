"""What the track report draws of a walk: its points, the strokes over them, and both from above.

The page's world has the path along x and z up, with the part worth seeing centred.
"""

import base64
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
from scipy.spatial import KDTree

from panopose.stereo.fusion import Cloud
from panopose.tracking.result import Segment, Tracked

MAX_TRACKED, MAX_FUSED = 100_000, 300_000
FRAMING_POINTS, FRAMING_CAMERAS = 2000, 100
NEAR = 2.5
"""Times the points' median distance from the path. Those beyond are drawn, but have no say in the framing."""
BRIGHTER = np.round(255 * np.linspace(0, 1, 256) ** 0.7).astype(np.uint8)
"""For each level of a colour, so that a street in the shade stands out from the dark page."""
LIGHT = np.array([0.48, -0.36, 0.8])
CEILING_SHARE = 0.05
"""Of the points. Fewer that face down from above the camera are eaves and branches."""
AZIMUTHS = (20, -20, 160, 200)
"""In degrees clockwise from -y. From each the path runs across the page."""
WIDTH, LOWEST, HIGHEST = 1000, 360, 640
"""Of the view from above, in pixels."""
WEDGE, WEDGE_GAP, WEDGE_TURN = 16, 26, 0.5
"""A wedge's length, and how far the camera goes before the next, in those pixels; or how far it turns, in radians."""
SOURCES = ("#5aa2ff", "#c084fc", "#2dd4bf", "#f1f5f9", "#a3e635", "#fda4af", "#ea580c", "#818cf8")
"""The colour of each source's path or photos. Beyond so many they repeat, and the legend names no more."""


@dataclass(frozen=True)
class Points:
    positions: np.ndarray
    colours: np.ndarray
    normals: np.ndarray | None = None
    """Towards the side from which a surface was seen. Tracked points have none."""
    radii: np.ndarray | None = None
    """Of the discs that close the surfaces. Tracked points form none."""


@dataclass(frozen=True)
class Stroke:
    label: str
    colour: str
    width: float
    """In the screen's pixels."""
    lines: list[np.ndarray]
    """Each (n, 3). One of a single point is a dot."""


class Drawing:
    def __init__(self, tracked: Tracked, cloud: Cloud | None) -> None:
        walk, T_world_camera = tracked.segments[0], tracked.T_world_camera
        R_page_world = _along_path(walk.T_world_camera[:, :3, 3])
        points = _points(walk, cloud, R_page_world)
        centres, forwards = T_world_camera[:, :3, 3] @ R_page_world.T, T_world_camera[:, :3, 2] @ R_page_world.T
        low, high = _bounds(centres[walk.frames], points.positions)
        middle, self.extent = (low + high) / 2, (high - low) / 2
        self.centres = centres - middle
        self.points = replace(points, positions=points.positions - middle)
        self.cut = _under_ceiling(self.points, self.centres[walk.frames])
        self.height = int(np.clip(WIDTH * self.extent[1] / self.extent[0], LOWEST, HIGHEST))
        self.scale = float(0.47 * min([WIDTH, self.height] / self.extent[:2]))
        """Pixels per unit, in the view from above."""
        self.square = _round_length(130 / self.scale)
        self.grid = Stroke("", "#2a3445", 1, _grid(self.extent, self.square))
        self.strokes = _strokes(tracked, self.centres, forwards, 1 / self.scale)

    def for_script(self) -> dict[str, Any]:
        points = self.points
        largest = 0.0 if points.radii is None else float(points.radii.max()) or 1.0
        return {
            "centres": packed(self.centres),
            "points": packed(points.positions),
            "colours": packed(points.colours, "u1"),
            "normals": None if points.normals is None else packed(np.round(127 * points.normals), "i1"),
            "radii": None if points.radii is None else packed(np.round(255 * points.radii / largest), "u1"),
            "largest": largest,
            "extent": self.extent.tolist(),
            "cut": self.cut,
            "azimuth": _best_side(points.normals),
            "scale": self.scale / WIDTH,
            "strokes": [
                {"colour": stroke.colour, "width": stroke.width, "lines": list(map(packed, stroke.lines))}
                for stroke in (self.grid, *self.strokes)
            ],
        }

    def svg_path(self, stroke: Stroke) -> str:
        """The stroke from above. SVG draws a dot for a line of no length."""
        lines = (" ".join(f"{x:.1f},{y:.1f}" for x, y in self._pixels(line).tolist()) for line in stroke.lines)
        return "".join(f"M{line}h0" for line in lines)

    def points_from_above(self) -> str:
        """A picture without the ceiling, which needs no WebGL."""
        points = self.points
        pixels = np.floor(self._pixels(points.positions))
        visible = ((pixels >= 0) & (pixels < [WIDTH, self.height])).all(axis=1)
        if points.normals is not None:
            visible &= points.normals[:, 2] > -0.5
        if self.cut is not None:
            visible &= points.positions[:, 2] <= self.cut
        upwards = np.flatnonzero(visible)[np.argsort(points.positions[visible, 2])]
        x, y = pixels[upwards].astype(int).T
        sides = np.full(len(upwards), 2 if len(upwards) > 2000 else 3)
        if points.radii is not None:
            sides = np.clip(np.ceil(1.7 * self.scale * points.radii[upwards]), 2, 32).astype(int)
        # Each pixel takes the highest point whose square covers it. Rank 0 is none.
        ranks = np.zeros((self.height, WIDTH), np.float32)
        for side in np.unique(sides):
            rows, centres = np.flatnonzero(sides == side), np.zeros_like(ranks)
            np.maximum.at(centres, (y[rows], x[rows]), rows.astype(np.float32) + 1)
            ranks = np.maximum(ranks, cv2.dilate(centres, np.ones((side, side), np.uint8)))
        palette = np.zeros((len(upwards) + 1, 4), np.uint8)
        palette[1:, :3], palette[1:, 3] = points.colours[upwards, ::-1], 255
        return "data:image/png;base64," + packed(cv2.imencode(".png", palette[ranks.astype(int)])[1], "u1")

    def _pixels(self, positions: np.ndarray) -> np.ndarray:
        return positions[:, :2] * [self.scale, -self.scale] + [WIDTH / 2, self.height / 2]


def packed(values: np.ndarray, dtype: str = "<f4") -> str:
    """A third of JSON's size, and it can hold NaN."""
    return base64.b64encode(values.astype(dtype).tobytes()).decode()


def _along_path(centres: np.ndarray) -> np.ndarray:
    """`R_page_world`."""
    x, z = 1.0, 0.0
    if len(centres) > 1:
        flat = centres[:, ::2] - centres[:, ::2].mean(axis=0)
        longest = np.linalg.eigh(flat.T @ flat)[1][:, -1]
        x, z = longest if (flat[-1] - flat[0]) @ longest >= 0 else -longest
    return np.array([[x, 0, z], [-z, 0, x], [0, -1, 0]])


def _points(walk: Segment, cloud: Cloud | None, R_page_world: np.ndarray) -> Points:
    if not cloud:
        rows = _some(len(walk.points), MAX_TRACKED)
        return Points(walk.points[rows] @ R_page_world.T, BRIGHTER[walk.colours[rows]])
    cloud = cloud.thinned(MAX_FUSED)
    positions, normals = cloud.points @ R_page_world.T, cloud.normals @ R_page_world.T
    # Without shading, bare walls of one colour run into each other.
    shade = 0.72 + 0.28 * np.abs(normals @ LIGHT)
    colours = (BRIGHTER[cloud.colours] * shade[:, None]).astype(np.uint8)
    return Points(positions, colours, normals, _radii(positions))


def _some(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).astype(int)


def _radii(positions: np.ndarray) -> np.ndarray:
    """From the distance to the fourth nearest point, but not so large that a stray point hides anything."""
    fourth = KDTree(positions, balanced_tree=False).query(positions, k=[min(5, len(positions))])[0][:, 0]
    return 0.75 * np.minimum(fourth, 1.2 * np.percentile(fourth, 95))


def _bounds(centres: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The corners of a box around the whole path and most of the points near it."""
    corners = [*centres]
    if len(points):
        points, cameras = points[_some(len(points), FRAMING_POINTS)], centres[_some(len(centres), FRAMING_CAMERAS)]
        distances = np.linalg.norm(points[:, None] - cameras, axis=-1).min(axis=1)
        corners += [*np.percentile(points[distances <= NEAR * np.median(distances)], [1, 99], axis=0)]
    low, high = np.min(corners, axis=0), np.max(corners, axis=0)
    margin = 0.03 * (high - low).max() or 1
    return low - margin, high + margin


def _under_ceiling(points: Points, centres: np.ndarray) -> float | None:
    """A height between the highest camera and the ceiling above it. None outdoors."""
    if points.normals is None:
        return None
    heights, top = points.positions[:, 2], centres[:, 2].max()
    ceiling = heights[(points.normals[:, 2] < -0.8) & (heights > top)]
    return float(top + 0.4 * (np.median(ceiling) - top)) if len(ceiling) > CEILING_SHARE * len(heights) else None


def _best_side(normals: np.ndarray | None) -> int:
    """The azimuth to start from: the first that faces nearly as much of the walls as any."""
    if normals is None:
        return AZIMUTHS[0]
    angles = np.radians(AZIMUTHS)
    facing = np.maximum(normals[:, :2] @ -np.array([np.sin(angles), np.cos(angles)]), 0).sum(axis=0)
    return AZIMUTHS[np.argmax(facing >= 0.8 * facing.max())]


def _round_length(length: float) -> float:
    """The largest of 1, 2, 5, 10, … that does not exceed `length`."""
    decade = 10 ** np.floor(np.log10(length))
    return float(decade * next((step for step in (5, 2) if step * decade <= length), 1))


def _grid(extent: np.ndarray, square: float) -> list[np.ndarray]:
    xs, ys = (square * np.arange(-count, count + 1) for count in np.ceil(extent[:2] / square))
    corners = np.stack(np.meshgrid(xs, ys, [-extent[2]]), axis=-1)[:, :, 0]
    return [*corners, *corners.swapaxes(0, 1)]


def paths_of(tracked: Tracked) -> dict[str, np.ndarray]:
    """The places of the first segment that a path leads through, by source. None leads through photos."""
    walk = tracked.segments[0]
    return tracked.by_source(np.setdiff1d(walk.frames, walk.photos))


def _strokes(tracked: Tracked, centres: np.ndarray, forwards: np.ndarray, pixel: float) -> list[Stroke]:
    """From the lowest to the uppermost. `pixel` is the length of one, from above."""
    walk, paths = tracked.segments[0], paths_of(tracked)
    outlines, own = list[np.ndarray](), list[Stroke]()
    for number, (name, places) in enumerate(tracked.by_source(walk.frames).items()):
        colour, is_named = SOURCES[number % len(SOURCES)], number < len(SOURCES)
        if name not in paths:
            own.append(Stroke((name or "photo") * is_named, colour, 9, list(centres[places, None])))
            continue
        runs = [centres[run] for run in np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)]
        gaps = [(before[-1], after[0]) for before, after in pairwise(runs)]
        dots = [dot for a, b in gaps for dot in np.linspace([a], [b], 2 + int(np.linalg.norm(b - a) / (7 * pixel)))]
        outlines += runs
        own.append(Stroke((name or "path") * is_named, colour, 2.5, runs + dots))
    loops = [centres[list(pair)] for pair in walk.loops]
    strokes = [
        Stroke("verified pair", "#7c8aa0", 1, [centres[list(pair)] for pair in walk.pairs]),
        Stroke("", "#141a24", 5, outlines),
        *own[::-1],
        Stroke("where the camera faces", "#fbbf24", 1.3, _wedges(centres[walk.frames], forwards[walk.frames], pixel)),
        Stroke("scale guessed", "#f87171", 13, [centres[[place]] for place in walk.guessed_scale]),
        Stroke("loop closure", "#f472b6", 2, loops),
        Stroke("", "#f472b6", 6, [end[None] for loop in loops for end in loop]),
        Stroke("start", "#4ade80", 10, [centres[places[:1]] for places in paths.values()]),
    ]
    return [stroke for stroke in strokes if stroke.lines]


def _wedges(centres: np.ndarray, forwards: np.ndarray, pixel: float) -> list[np.ndarray]:
    """As many as there is room for."""
    wedges: list[np.ndarray] = []
    last = 0
    for k, (centre, forward) in enumerate(zip(centres, forwards, strict=True)):
        is_apart = np.linalg.norm(centre - centres[last]) > WEDGE_GAP * pixel
        if not wedges or is_apart or forward @ forwards[last] < np.cos(WEDGE_TURN):
            across, last = 0.3 * np.array([forward[1], -forward[0], 0]), k
            wedges.append(centre + WEDGE * pixel * np.array([forward, across, -across, forward]))
    return wedges
