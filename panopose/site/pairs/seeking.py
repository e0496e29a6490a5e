"""Seeks one view's corners in another, along their epipolar lines, as the pose and their surfaces would show them."""

import math
from dataclasses import dataclass

import numpy as np

from panopose.geometry.rays import cross, dot, lengths, normalised
from panopose.geometry.reframing import look_up
from panopose.jit import kernel, routine
from panopose.site.pairs.fitting import solve_in_place
from panopose.site.views import MAPS, Corners, View
from panopose.site.views.cube import read_line, read_patch
from panopose.vectors import plus, put, scaled, triple, unit

RADIUS = 6
SIDE = 2 * RADIUS + 1
RANGE_SLACK = 1.7
"""A corner is sought from so many times nearer than the network's range to so many times further."""
_STEPS, _ACROSS = 60, 1
"""At most so many samples to each side, along the epipolar line and across it."""
_MIN_CONTRAST = 1.2
_WINDOW = np.exp(-np.square(np.linspace(-1, 1, SIDE)) * 0.8)
_WINDOW = (np.outer(_WINDOW, _WINDOW) / _WINDOW.sum() ** 2).astype(np.float32)


@dataclass(frozen=True)
class Sought:
    """The corners of one view that should show in another, and what is most like each there."""

    rows: np.ndarray
    corners: Corners
    rays: np.ndarray
    """In the other view."""
    correlation: np.ndarray
    lead: np.ndarray
    """Over the next best place on the epipolar line."""
    offset: np.ndarray
    """From that line, in samples."""
    plainness: np.ndarray
    """From 0 to 1: how sure one can be that it shows. It may be hidden, faint, aslant or much smaller."""


def ramp(values: np.ndarray | float, zero: float, one: float) -> np.ndarray:
    return np.clip((values - zero) / (one - zero), 0, 1)


def seek(view: View, other: View, T_view_other: np.ndarray, coarseness: float, most: int | None) -> Sought:
    """Samples are at least `coarseness` pixels apart, which forgives a pose that is off by about as much."""
    R, t, corners = T_view_other[:3, :3], T_view_other[:3, 3], view.corners
    offsets = corners.rays * corners.ranges[:, None] - t
    distances, toward = lengths(offsets), normalised(offsets)
    at = MAPS.project(toward @ R)[0]
    depth = np.log(look_up(other.range, at) / (distances + 1e-9))
    facing = dot(corners.normals, toward)
    rows = np.flatnonzero(look_up(other.is_scene, at) & (depth > -0.5) & (facing > 0.12) & (distances > 0.15))
    rows = rows[np.sort(np.random.default_rng(0).permutation(len(rows))[:most])]

    corners, b, zoom = corners[rows], toward[rows], corners.ranges[rows] / distances[rows]
    a, n = corners.rays, corners.normals
    across = normalised(cross(a, t + 1e-9))
    along_a, along_b, slant = cross(across, a), cross(across, b), np.maximum(dot(n, a), 0.2)
    stretch = (np.maximum(facing[rows], 0.2) / slant).clip(1 / 3, 3)
    shear = (dot(a, along_b) * dot(n, across) / slant / stretch).clip(-1.2, 1.2)
    step_a = np.maximum(corners.pixels * 0.7, coarseness * np.maximum(view.pixel_angle, other.pixel_angle / zoom))
    step_b, root = step_a * zoom, np.sqrt(stretch)
    down_a = (across + shear[:, None] * along_a) * step_a[:, None]
    templates = np.stack([a, along_a * (step_a / root)[:, None], down_a], axis=1) @ view.R_level_camera
    lines = np.stack([b, along_b, across], axis=1) @ R @ other.R_level_camera
    ends = (
        a * (corners.ranges * factor)[:, None] - t
        for factor in (1 / RANGE_SLACK, RANGE_SLACK * (1 + corners.ranges / 8))
    )
    reach = np.sort([np.arctan2(dot(end, along_b), dot(end, b)) / (step_b * root) for end in ends], axis=0)
    spans = np.c_[step_b * root, step_b, (reach.T + np.array([-2, 2])).clip(-_STEPS, _STEPS).round()]
    found = _search(view.cube, other.cube, templates, lines, spans)
    rays, (correlation, lead, contrast) = found[:, :3] @ other.R_level_camera.T, found[:, 3:].T
    plainness = ramp(depth[rows], -0.3, -0.05) * ramp(contrast, 2, 8)
    plainness *= ramp(np.abs(np.log2(stretch)), 1.8, 0.5) * ramp(np.abs(np.log2(zoom)), 2.5, 0.7)
    columns = rows, corners, rays, correlation, lead, np.abs(dot(across @ R, rays)) / step_b, plainness
    return Sought(*(column[contrast > _MIN_CONTRAST] for column in columns))  # type: ignore[arg-type]


@routine
def _standardise(patch: np.ndarray, border: int) -> float:
    """To mean 0 and variance 1 within its border. Returns the contrast that it had."""
    mean = square = 0.0
    for y in range(SIDE):
        for x in range(SIDE):
            value = patch[y + border, x + border]
            mean, square = mean + _WINDOW[y, x] * value, square + _WINDOW[y, x] * value * value
    contrast = math.sqrt(max(square - mean * mean, 0.0) + 0.05)
    for y in range(len(patch)):
        for x in range(len(patch)):
            patch[y, x] = (patch[y, x] - mean) / contrast
    return contrast


@routine
def _slide(template: np.ndarray, strip: np.ndarray, count: int, sums: np.ndarray, scores: np.ndarray) -> None:
    """The best correlation at each of `count` places along the strip, and in which row."""
    for k in range(count):
        scores[0, k] = -1
    for row in range(2 * _ACROSS + 1):
        products, means, squares = sums[0], sums[1], sums[2]
        for k in range(count):
            products[k] = means[k] = squares[k] = 0
        for y in range(SIDE):
            for x in range(SIDE):
                weight, line = _WINDOW[y, x], strip[row + y, x:]
                weighted = weight * template[y + 1, x + 1]
                for k in range(count):
                    products[k] += weighted * line[k]
                    means[k] += weight * line[k]
                    squares[k] += weight * line[k] * line[k]
        for k in range(count):
            score = products[k] / math.sqrt(max(squares[k] - means[k] ** 2, 0.0) + 0.5)
            if score > scores[0, k]:
                scores[0, k], scores[1, k] = score, row - _ACROSS


@kernel
def _search(ours: np.ndarray, theirs: np.ndarray, axes: np.ndarray, lines: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """For each template: the ray of its best place on its line, the correlation there, its lead, and the contrast.

    That place is refined by inverse compositional alignment: a shift, a slope of the surface each way, and a size.
    """
    found, length = np.zeros((len(axes), 6)), 2 * _STEPS + SIDE
    template, seen = np.zeros((SIDE + 2, SIDE + 2), np.float32), np.zeros((SIDE, SIDE), np.float32)
    strip, column = np.zeros((SIDE + 2 * _ACROSS, length), np.float32), np.zeros(SIDE + 2 * _ACROSS, np.float32)
    sums, scores = np.zeros((3, length), np.float32), np.zeros((2, length), np.float32)
    slopes, normal, system = np.zeros((SIDE, SIDE, 5)), np.zeros((5, 5)), np.zeros((5, 6))
    for n in range(len(axes)):
        read_patch(ours, triple(axes[n, 0]), triple(axes[n, 1]), triple(axes[n, 2]), template)
        found[n, 5] = _standardise(template, 1)
        if found[n, 5] <= _MIN_CONTRAST:
            continue
        middle, along, down = triple(lines[n, 0]), triple(lines[n, 1]), scaled(triple(lines[n, 2]), spans[n, 1])
        step, first, count = spans[n, 0], spans[n, 2], int(spans[n, 3] - spans[n, 2]) + 1
        for k in range(count + SIDE - 1):
            angle = (first + k - RADIUS) * step
            centre = plus(scaled(middle, math.cos(angle)), along, math.sin(angle))
            read_line(theirs, plus(centre, down, -RADIUS - _ACROSS), down, scaled(along, step), column)
            for y in range(len(column)):
                strip[y, k] = column[y]
        _slide(template, strip, count, sums, scores)
        best, rival = 0, -1.0
        for k in range(count):
            best = k if scores[0, k] > scores[0, best] else best
        for k in range(count):
            rival = max(rival, scores[0, k]) if abs(k - best) > 3 else rival
        cos, sin = math.cos((first + best) * step), math.sin((first + best) * step)
        centre = unit(plus(plus(scaled(middle, cos), along, sin), down, scores[1, best]))
        right, correlation = plus(scaled(along, cos * step), middle, -sin * step), float(scores[0, best])
        found[n, 4] = correlation - rival
        if correlation > 0.5:
            normal.fill(0)
            for y in range(SIDE):
                for x in range(SIDE):
                    dx = (template[y + 1, x + 2] - template[y + 1, x]) / 2
                    dy = (template[y + 2, x + 1] - template[y, x + 1]) / 2
                    u, v, slope = x / RADIUS - 1, y / RADIUS - 1, slopes[y, x]
                    slope[0], slope[1], slope[2], slope[3], slope[4] = dx, dy, dx * u, dx * v, dy * v
                    for i in range(5):
                        for j in range(5):
                            normal[i, j] += _WINDOW[y, x] * slope[i] * slope[j]
            for left in range(4, -1, -1):
                read_patch(theirs, centre, right, down, seen)
                _standardise(seen, 0)
                correlation = 0.0
                for i in range(5):
                    for j in range(5):
                        system[i, j] = normal[i, j]
                    system[i, i] += (0.01 if i > 1 else 0.001) * (normal[0, 0] + normal[1, 1])
                    system[i, 5] = 0
                for y in range(SIDE):
                    for x in range(SIDE):
                        correlation += _WINDOW[y, x] * seen[y, x] * template[y + 1, x + 1]
                        for i in range(5):
                            system[i, 5] += _WINDOW[y, x] * slopes[y, x, i] * (seen[y, x] - template[y + 1, x + 1])
                if left:
                    solve_in_place(system)
                    for i in range(5):
                        system[i, 5] = min(1.0, max(-1.0, system[i, 5]))
                    centre = unit(plus(plus(centre, right, -system[0, 5]), down, -system[1, 5]))
                    down = plus(scaled(down, 1 - system[4, 5] / RADIUS), right, -system[3, 5] / RADIUS)
                    right = scaled(right, 1 - system[2, 5] / RADIUS)
        put(found[n], centre)
        found[n, 3] = correlation
    return found
