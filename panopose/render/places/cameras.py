"""Where cameras go in a place: a hand-held walk, a tour of tripod photos, or a few views that overlap."""

from itertools import pairwise, takewhile

import cv2
import numpy as np
from scipy import ndimage, sparse
from scipy.spatial.transform import Rotation

from panopose.geometry.pose import pose_from
from panopose.render.paths import sway
from panopose.render.places.pen import Place
from panopose.render.scene import EYE_HEIGHT, Route

CELL = 0.05
STEP = 0.12
HEADROOM = 0.33
"""Nothing at a camera's height is nearer to it than this."""
LEGROOM = 0.14
TOUR_STEPS = 1.7, 4.0
"""A tour's photos are no nearer to each other than the first, and each has another in sight within the second."""
CORNERS = np.array([[x, y, z] for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)])


class Floor:
    """A place from above, in cells of `CELL` whose indices are (x, z)."""

    def __init__(self, place: Place) -> None:
        areas, solids = np.array(place.areas), place.world.solids
        self.origin = areas[:, ::2].min(axis=0) - 1
        self.shape = tuple(self.cells(areas[:, 1::2].max(axis=0) + 1))
        self.rooms = np.full(self.shape, -1)
        for index, area in enumerate(areas):
            (left, back), (right, front) = self.cells(area[::2]), self.cells(area[1::2])
            self.rooms[left:right, back:front] = index
        R_world_solid = np.array([solid.R_world_solid for solid in solids])
        corners = (CORNERS * np.array([solid.half for solid in solids])[:, None]) @ R_world_solid.mT
        corners += np.array([solid.centre for solid in solids])[:, None]
        self.lows, self.highs = -corners[..., 1].max(axis=1), -corners[..., 1].min(axis=1)
        self.outlines = np.ascontiguousarray(self.cells(corners[..., ::2])[..., ::-1], np.int32)

    def cells(self, xz: np.ndarray) -> np.ndarray:
        return np.rint((xz - self.origin) / CELL).astype(int)

    def clearance(self, low: float, high: float) -> np.ndarray:
        """The metres from each cell to the nearest solid between two heights."""
        is_free = np.ones(self.shape, np.uint8)
        for outline in self.outlines[(self.highs > low) & (self.lows < high)]:
            cv2.fillConvexPoly(is_free, cv2.convexHull(outline), 0)
        return CELL * cv2.distanceTransform(is_free, cv2.DIST_L2, cv2.DIST_MASK_5).clip(max=1e3)


def views_of(place: Place, count: int, rng: np.random.Generator) -> np.ndarray:
    """`T_world_camera` (count, 4, 4) at one height, each 0.1 to 3 m from the one before and in sight of it."""
    floor = Floor(place)
    for height in (rng.uniform(1.2, 1.8) if rng.random() < 0.88 else rng.uniform(0.8, 2.6), EYE_HEIGHT):
        around = floor.clearance(0.98 * height - 0.2, 1.02 * height + 0.2)
        below = floor.clearance(0.15, height)
        can_stand = (around > HEADROOM) & (below > LEGROOM) & (floor.rooms >= 0)
        if can_stand.any():
            break
    free = np.argwhere(can_stand)
    rooms = floor.rooms[can_stand]
    # Small rooms get more views than their size would give them, and so do spots by furniture but away from walls.
    weights = (around.clip(max=2) ** 0.7 * (1 + 2 * (below < (around - 0.2).clip(max=0.6))))[can_stand]
    weights *= np.bincount(rooms)[rooms] ** 0.5 / np.bincount(rooms, weights)[rooms]
    cells = [free[rng.choice(len(free), p=weights / weights.sum())]]
    while len(cells) < count:
        cells.append(_next_cell(cells[-1], free, around, rng))
    heights = height * rng.uniform(0.98, 1.02, count)
    centres = np.insert(floor.origin + CELL * np.array(cells), 1, -heights, axis=1)
    return _at_any_yaw(centres, rng.choice([2, 10, 25], p=[0.7, 0.24, 0.06]), rng)


def tour_of(place: Place, most: int) -> np.ndarray:
    """`T_world_camera` of up to `most` photos from a tripod, spread from the first room on, and in no order."""
    floor, rng = Floor(place), np.random.default_rng([place.world.seed, 4])
    height, (least, furthest) = rng.uniform(1.35, 1.65), TOUR_STEPS
    around = floor.clearance(height - 0.2, height + 0.2)
    can_stand = (around > 1.5 * HEADROOM) & (floor.clearance(0.15, height) > 2 * LEGROOM) & (floor.rooms >= 0)
    free = rng.permutation(np.argwhere(can_stand))[:3000]
    cells = [free[np.argmax(floor.rooms[*free.T] == 0)]]
    nearest, nearest_in_sight = np.full((2, len(free)), np.inf)
    while len(cells) < most:
        distances = CELL * np.linalg.norm(free - cells[-1], axis=1)
        nearest = np.minimum(nearest, distances)
        nearest_in_sight = np.minimum(nearest_in_sight, np.where(_in_sight(cells[-1], free, around), distances, np.inf))
        if not (is_open := (nearest > least) & (nearest_in_sight < furthest)).any():
            break
        cells.append(free[is_open.argmax()])
    centres = np.insert(floor.origin + CELL * rng.permutation(cells), 1, -height, axis=1)
    return _at_any_yaw(centres, 2, rng)


def _at_any_yaw(centres: np.ndarray, most_deg: float, rng: np.random.Generator) -> np.ndarray:
    count = len(centres)
    azimuths, tilts = rng.uniform(0, 2 * np.pi, count), np.radians(most_deg) * rng.random(count)
    tilt = Rotation.from_rotvec(tilts[:, None] * np.stack([np.cos(azimuths), 0 * azimuths, np.sin(azimuths)], axis=1))
    return pose_from(
        (Rotation.from_rotvec(rng.uniform(0, 2 * np.pi, (count, 1)) * [0, 1, 0]) * tilt).as_matrix(), centres
    )


def _next_cell(cell: np.ndarray, free: np.ndarray, around: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    distances = CELL * np.linalg.norm(free - cell, axis=1)
    near = np.flatnonzero((distances >= 0.1) & (distances <= 2.95))
    if len(near):
        weights = distances[near] ** -1.5  # between even in the distance, and even in its logarithm
        for other in free[rng.choice(near, 40, p=weights / weights.sum())]:
            if _in_sight(cell, other[None], around)[0]:
                return other
    return cell + np.array([2, 0])  # a nook with space for one: this stays within its headroom


def _in_sight(cell: np.ndarray, others: np.ndarray, around: np.ndarray) -> np.ndarray:
    return around[*np.rint(np.linspace(cell, others, 60)).astype(int).T].min(axis=1) > 0.15


def walk_through(place: Place, frames: int) -> np.ndarray:
    """`T_world_camera` (frames, 4, 4) of a hand-held lap through several rooms, about 12 cm apart.

    A longer walk takes in more rooms, and goes round again when its lap is done.
    """
    rng, route, time = np.random.default_rng([place.world.seed, 1]), _lap(place, STEP * frames), np.arange(frames)
    distance = np.cumsum(STEP + 0.02 * sway(rng, time, periods=(9, 40)))
    height = EYE_HEIGHT + 0.025 * sway(rng, time, periods=(9, 14))
    centres = np.insert(route.position(distance), 1, -height, axis=1)
    along = np.arange(0, distance[-1] + 5, CELL)
    heading = ndimage.gaussian_filter1d(np.unwrap(route.heading(along)), 0.9 / CELL)
    yaw = np.interp(distance, along, heading) + np.radians(20) * sway(rng, time, periods=(50, 120))
    shake = np.radians(4) * np.stack([sway(rng, time, periods=(5, 16)) for _ in range(3)], axis=-1)
    return pose_from(
        (Rotation.from_rotvec(yaw[:, None] * [0, 1, 0]) * Rotation.from_rotvec(shake)).as_matrix(), centres
    )


def _lap(place: Place, length: float) -> Route:
    """Around the most open spots of the first room and the two nearest, and of as many more as `length` allows."""
    floor = Floor(place)
    around, below = floor.clearance(EYE_HEIGHT - 0.3, EYE_HEIGHT + 0.3), floor.clearance(0.15, EYE_HEIGHT)
    parts = ndimage.label((around > 0.24) & (below > LEGROOM) & (floor.rooms >= 0))[0]
    is_free = parts == np.bincount(parts[parts > 0]).argmax()
    free, space, rooms = np.argwhere(is_free), np.minimum(around, below + 0.2)[is_free], floor.rooms[is_free]
    roomy = np.flatnonzero(np.bincount(rooms) * CELL**2 > 3)
    stops = [int(np.argmax(space * (rooms == room))) for room in roomy] or [int(space.argmax())]
    stops = [stops[k] for k in np.argsort(np.linalg.norm(free[stops] - free[stops[0]], axis=1))]
    while len(stops) < 3:
        apart = np.linalg.norm(free[:, None] - free[stops], axis=-1).min(axis=1)
        stops.append(int(np.argmax(apart.clip(max=6 / CELL) * space.clip(max=1))))
    laps = (_tour(floor, is_free, space, stops[:count]) for count in range(3, len(stops) + 1))
    return [next(laps), *takewhile(lambda lap: lap.length <= length, laps)][-1]


def _tour(floor: Floor, is_free: np.ndarray, space: np.ndarray, stops: list[int]) -> Route:
    """The cheapest closed way by `stops`, where it costs to pass near things or to turn back.

    `space` and `stops` count the free cells only.
    """
    free = np.argwhere(is_free)
    order = np.argsort(np.arctan2(*(free[stops] - free[stops].mean(axis=0)).T))
    stops = [stops[k] for k in np.roll(order, -order.argmin())]
    index = np.full(floor.shape, -1)
    index[is_free] = np.arange(len(free))
    moves = np.array([[0, 1], [1, 0], [1, 1], [1, -1]])
    neighbours = index[*(free[:, None] + moves).transpose(2, 0, 1)]
    starts, ways = np.nonzero(neighbours >= 0)
    costs, path, trodden = 1 + (0.7 / space) ** 3, [], np.ones(floor.shape, np.uint8)
    for start, end in pairwise([*stops, stops[0]]):
        is_near_path = cv2.distanceTransform(trodden, cv2.DIST_L2, cv2.DIST_MASK_5)[is_free] < 0.5 / CELL
        weights = (costs + 4 * is_near_path)[starts] * np.linalg.norm(moves, axis=1)[ways]
        graph = sparse.csr_matrix((weights, (starts, neighbours[starts, ways])), (len(free), len(free)))
        toward_end = sparse.csgraph.dijkstra(graph, directed=False, indices=end, return_predecessors=True)[1]
        while start != end:
            path.append(free[start])
            trodden[*free[start]] = 0
            start = toward_end[start]
    points = floor.origin + CELL * ndimage.gaussian_filter1d(np.array(path, float), 4, axis=0, mode="wrap")
    return Route(np.vstack([points, points[:1]]))
