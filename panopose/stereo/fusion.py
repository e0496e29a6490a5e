"""One cloud from many range maps, by point-based fusion (Keller et al., 3DV 2013).

Each view votes on the surfels so far. One that it measures again moves to the weighted mean of its measurements, which
makes surfaces thin. One that it sees through, or just behind a surface, gains a conflict, which removes floaters and
second layers. Where the view meets no surfel, it adds some.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from panopose.geometry.camera import Camera, pixel_rays
from panopose.stereo.ranges import RangeMap

MAX_POINTS = 2_000_000
TOLERANCE = 0.03
"""Ranges that differ by less than this share are of one surface."""
LAYER = 5
"""Tolerances. A surface this close behind another that faces the same way is the same one, measured wrongly."""
MAJORITY = 2
"""How many times a point's support must outweigh its conflicts."""
SPACING = 1.5
"""Between new surfels, in pixels, until there are too many."""
REACH = 3
"""A view has no say on a surfel that another saw from this many times nearer."""
RECENT = 4
"""So many earlier views vote on a new surfel."""
GRAZING = np.radians(5)
"""A surface that seems to be seen at a smaller angle is the smear across a depth edge."""
SPECK = 12
"""A point is a speck unless a cube of so many spacings holds as many points."""
_CHUNK, _BUCKETS = 1 << 16, 2_000_003

# Surfels, and the pixels that become them, are the columns of a float32 array with these rows.
_POINT, _NORMAL, _COLOUR, _MEANS = slice(0, 3), slice(3, 6), slice(6, 9), slice(3, 9)
_SUPPORT, _RANGE, _CONFLICT, _VIEWS, _ROWS = range(9, 14)


@dataclass(frozen=True)
class Cloud:
    points: np.ndarray
    """In the world, float32 (n, 3)."""
    normals: np.ndarray
    """Unit, on the side that the cameras saw, float32 (n, 3)."""
    colours: np.ndarray
    """RGB, uint8 (n, 3)."""

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: np.ndarray | slice) -> "Cloud":
        return Cloud(self.points[rows], self.normals[rows], self.colours[rows])

    def thinned(self, most: int) -> "Cloud":
        """At most so many points, spread evenly over the surfaces."""
        if len(self) <= most:
            return self
        pool = self[np.random.default_rng(0).choice(len(self), min(len(self), 6 * most), replace=False)]
        size = float(np.subtract(*np.percentile(pool.points, [75, 25], axis=0)).max()) / np.sqrt(most) or 1.0
        for _ in range(10):
            rows = _one_per_cell(_cells(pool.points.T, np.float32(size)))
            if most <= len(rows) <= 1.1 * most:
                break
            size *= np.sqrt(len(rows) / (1.05 * most))
        return pool[np.sort(rows)[:most]]


def fuse(
    views: Iterable[tuple[np.ndarray, np.ndarray, RangeMap]],
    camera: Camera,
    tolerance: float = TOLERANCE,
    min_views: int = 2,
) -> Cloud:
    """From each view's `T_world_camera`, RGB image and map, best in the order of the walk.

    Pixels without confidence are left out, and so are points on which fewer than `min_views` agree.
    """
    rays = np.ascontiguousarray(pixel_rays(camera).transpose(2, 0, 1), np.float32)
    surfels, recent = _Surfels(camera), deque[_View](maxlen=RECENT)
    for T_world_camera, image, range_map in views:
        if (known := (range_map.confidence > 0) & (range_map.range > 0) & np.isfinite(range_map.range)).any():
            range_ = np.where(known, range_map.range, 0).astype(np.float32)
            view = _View(camera, rays, T_world_camera, image, RangeMap(range_, range_map.confidence), tolerance)
            new = surfels.missing(view)
            for earlier in recent:
                earlier.vote(new)
            surfels.add(new)
            recent.append(view)
    return surfels.cloud(min_views)


class _View:
    """A frame's pixels as surfels. Those that show no surface have range 0."""

    def __init__(
        self,
        camera: Camera,
        rays: np.ndarray,
        T_world_camera: np.ndarray,
        image: np.ndarray,
        range_map: RangeMap,
        tolerance: float,
    ) -> None:
        self.camera, self.tolerance, range_ = camera, tolerance, range_map.range
        self.R, self.centre = T_world_camera[:3, :3].astype(np.float32), T_world_camera[:3, 3:].astype(np.float32)
        self.size = np.array([camera.width, camera.height], np.float32)
        self.median = float(np.median(range_[range_ > 0]))
        is_surface = is_smooth(range_, camera)
        self.pixels = pixels = np.empty((_RANGE + 1, range_.size), np.float32)
        pixels[_POINT] = self.R @ (rays * range_).reshape(3, -1) + self.centre
        pixels[_NORMAL] = self.R @ _normals(range_, is_surface, rays, camera).reshape(3, -1)
        pixels[_COLOUR] = image.reshape(-1, 3).T
        # Stereo chooses its neighbours by angle, so its error grows with range. This is the inverse variance.
        pixels[_SUPPORT] = (range_map.confidence / np.where(is_surface, range_, np.inf) ** 2).ravel()
        pixels[_RANGE] = (range_ * is_surface).ravel()

    def vote(self, surfels: np.ndarray) -> np.ndarray:
        """Change `surfels` by what this view measured. Returns the pixels that agree with one."""
        offsets = surfels[_POINT] - self.centre
        distance = np.sqrt(_dot(offsets, offsets))
        rows = np.flatnonzero((distance > 0) & (distance < REACH * surfels[_RANGE]))
        xy, inside = self.camera.project((self.R.T @ offsets.take(rows, axis=1)).T)
        x, y = xy.clip(0, self.size - 1).astype(np.int32).T
        at = y * self.camera.width + x
        distance, measured = distance[rows], self.pixels[_RANGE].take(at)
        hidden = distance - measured > LAYER * self.tolerance * np.maximum(distance, surfels[_RANGE].take(rows))
        seen = np.flatnonzero(inside & (measured > 0) & ~hidden)
        rows, at, distance = rows[seen], at[seen], distance[seen]
        own, pixel = surfels.take(rows, axis=1), self.pixels.take(at, axis=1)

        height = _dot(own[_POINT] - pixel[_POINT], pixel[_NORMAL])  # above the measured surface
        beyond = np.abs(distance - pixel[_RANGE])
        margin = self.tolerance * distance
        is_near = (beyond < margin) | ((beyond < 3 * margin) & (np.abs(height) < margin / 3))
        same_side = _dot(own[_NORMAL], pixel[_NORMAL]) > 0
        agrees = is_near & same_side
        weight = pixel[_SUPPORT] * (pixel[_RANGE] / distance) ** 2  # or a floater would outweigh the wall behind it
        own[_CONFLICT] += weight * (~is_near & (same_side | (distance < pixel[_RANGE])))
        own[_SUPPORT] += weight * agrees
        own[_POINT] -= (share := weight * agrees / own[_SUPPORT]) * height * pixel[_NORMAL]
        own[_MEANS] += share * (pixel[_MEANS] - own[_MEANS])
        own[_RANGE] = np.where(agrees, np.minimum(own[_RANGE], np.maximum(distance, self.median)), own[_RANGE])
        own[_VIEWS] += agrees
        for row, values in zip(surfels, own, strict=True):
            row[rows] = values
        return at[agrees]


class _Surfels:
    """A surfel's range is that of its nearest view, but no less than the view's median. It sets its cell's size."""

    def __init__(self, camera: Camera) -> None:
        self.store = np.empty((_ROWS, MAX_POINTS + camera.width * camera.height), np.float32)  # unused pages are free
        self.count = self.tidy_count = 0
        self.angle = SPACING * camera.pixel_angle
        self.unit = 0.0

    def missing(self, view: _View) -> np.ndarray:
        """Let `view` vote. Returns a new surfel for each cell in which it agreed with none."""
        self.unit = self.unit or view.median
        hit = np.zeros(view.pixels.shape[1], np.uint8)
        for start in range(0, self.count, _CHUNK):
            hit[view.vote(self.store[:, start : min(start + _CHUNK, self.count)])] = 1
        met = cv2.dilate(hit.reshape(view.camera.height, -1), np.ones((2, 2), np.uint8)).ravel()
        at = np.flatnonzero(view.pixels[_RANGE])
        range_ = np.maximum(view.pixels[_RANGE].take(at), view.median)
        cells = self._cells(view.pixels[_POINT].take(at, axis=1), range_)
        free = np.flatnonzero(met[at] == 0)
        free = free[_one_per_cell(cells[free])]
        taken = np.append(np.sort(cells[met[at] > 0]), np.iinfo(np.int64).max)
        free = np.sort(free[taken[np.searchsorted(taken, cells[free])] != cells[free]])
        new = np.zeros((_ROWS, len(free)), np.float32)
        new[:_RANGE], new[_RANGE], new[_VIEWS] = view.pixels[:_RANGE].take(at[free], axis=1), range_[free], 1
        return new

    def add(self, new: np.ndarray) -> None:
        self.store[:, self.count : self.count + new.shape[1]] = new
        self.count += new.shape[1]
        if self.count > min(1.2 * self.tidy_count, MAX_POINTS):
            self._keep(np.flatnonzero(self.store[_SUPPORT, : self.count] > self.store[_CONFLICT, : self.count]))
            while self.count > 0.9 * MAX_POINTS:
                self._coarsen()
            self.tidy_count = self.count

    def cloud(self, min_views: int) -> Cloud:
        own = self.store[:, : self.count]
        self._keep(np.flatnonzero((own[_SUPPORT] > MAJORITY * own[_CONFLICT]) & (own[_VIEWS] >= min_views)))
        self._keep(np.flatnonzero(self._has_company(0) | self._has_company(1 / 3)))
        own = self.store[:, : self.count]
        own[_NORMAL] /= np.sqrt(_dot(own[_NORMAL], own[_NORMAL]))
        own[_COLOUR] += 0.5
        return Cloud(own[_POINT].T.copy(), own[_NORMAL].T.copy(), own[_COLOUR].T.astype(np.uint8, order="C"))

    def _has_company(self, shift: float) -> np.ndarray:
        """Whether each shares a large cell with enough others. A surface that grazes one fills a shifted one."""
        own = self.store[:, : self.count]
        cells = self._cells(own[_POINT], SPECK * own[_RANGE], shift) % _BUCKETS
        return np.bincount(cells)[cells] >= SPECK

    def _coarsen(self) -> None:
        self.angle *= np.sqrt(2)
        own = self.store[:, : self.count]
        self._keep(np.sort(_one_per_cell(self._cells(own[_POINT], own[_RANGE]))))

    def _keep(self, rows: np.ndarray) -> None:
        for row in self.store:
            row[: len(rows)] = row[rows]
        self.count = len(rows)

    def _cells(self, points: np.ndarray, range_: np.ndarray, shift: float = 0) -> np.ndarray:
        """Their size follows range in steps of √2."""
        level = np.rint(2 * np.log2(range_ / self.unit))
        return _cells(points, np.exp2(level / 2) * np.float32(self.angle * self.unit), shift) + level.astype(np.int64)


def _cells(points: np.ndarray, size: np.ndarray | np.float32, shift: float = 0) -> np.ndarray:
    """A number for the cube that each of `points` (3, n) is in. It repeats only half a million cubes further on."""
    cells = np.zeros(points.shape[1], np.int64)
    for coordinate, bits in zip(points, (6, 25, 44), strict=True):
        cells += np.floor(coordinate / size + shift).astype(np.int64) << bits
    return cells


def _one_per_cell(cells: np.ndarray) -> np.ndarray:
    order = np.argsort(cells)
    return order[np.flatnonzero(np.diff(cells[order], append=np.iinfo(np.int64).max))]


def is_smooth(range_: np.ndarray, camera: Camera) -> np.ndarray:
    """Known, and on no depth edge. The rim of a hole counts as one."""
    step = cv2.morphologyEx(_padded(range_, 1, camera), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))[:, 1:-1]
    return step < range_ * np.float32(np.clip(2 * camera.pixel_angle / np.tan(GRAZING), 2 * TOLERANCE, 0.5))


def _normals(range_: np.ndarray, is_surface: np.ndarray, rays: np.ndarray, camera: Camera) -> np.ndarray:
    """Towards the camera, (3, h, w). The steps to neighbouring points are averaged over about two degrees."""
    reach = max(2, round(np.radians(1) / camera.pixel_angle))
    counts = _padded(is_surface.astype(np.float32), reach + 1, camera)
    points = [_padded(ray * range_, reach + 1, camera) for ray in rays]

    def steps(dx: int, dy: int) -> list[np.ndarray]:
        each = (cv2.Sobel(one, cv2.CV_32F, dx, dy, ksize=1) * counts for one in points)
        return [cv2.blur(one, (2 * reach + 1,) * 2)[:, reach + 1 : -reach - 1] for one in each]

    down, right = steps(0, 1), steps(1, 0)
    normals = np.stack([down[k - 2] * right[k - 1] - down[k - 1] * right[k - 2] for k in range(3)])
    length = np.sqrt(_dot(normals, normals))
    return np.divide(normals, np.copysign(length, -_dot(normals, rays)), out=-rays, where=length > 0)


def _padded(image: np.ndarray, columns: int, camera: Camera) -> np.ndarray:
    return cv2.copyMakeBorder(image, 0, 0, columns, columns, cv2.BORDER_WRAP if camera.wraps else cv2.BORDER_REPLICATE)


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
