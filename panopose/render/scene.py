"""Scenes made of upright boxes, laid out around a closed route."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

CLEARANCE = 0.45
"""Nothing comes nearer than this to a camera that is carried along the route."""
EYE_HEIGHT = 1.5


@dataclass(frozen=True)
class Route:
    """The closed path that a scene keeps free and a walk follows."""

    points: np.ndarray
    """(x, z) on the floor, (n, 2). The last point is the first."""

    @property
    def distances(self) -> np.ndarray:
        """How far along the route each point lies."""
        return np.concatenate([[0], np.linalg.norm(np.diff(self.points, axis=0), axis=1).cumsum()])

    @property
    def length(self) -> float:
        return float(self.distances[-1])

    def position(self, distance: float | np.ndarray) -> np.ndarray:
        """(x, z) after `distance`, which may span several laps."""
        return np.stack([np.interp(distance % self.length, self.distances, axis) for axis in self.points.T], axis=-1)

    def heading(self, distance: float | np.ndarray) -> np.ndarray:
        """The yaw of the direction of travel: 0 along +z, a quarter turn along +x."""
        ahead = self.position(distance + 0.1) - self.position(distance - 0.1)
        return np.arctan2(ahead[..., 0], ahead[..., 1])

    def beside(self, distance: float, right: float) -> np.ndarray:
        """(x, z) at `right` metres to the right of the route."""
        yaw = self.heading(distance)
        return self.position(distance) + right * np.array([np.cos(yaw), -np.sin(yaw)])


@dataclass(frozen=True)
class Box:
    centre: tuple[float, float, float]
    size: tuple[float, float, float]
    yaw: float = 0.0

    @property
    def R_world_box(self) -> np.ndarray:
        cos, sin = np.cos(self.yaw), np.sin(self.yaw)
        return np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])

    def distance(self, points: np.ndarray) -> np.ndarray:
        """From each of `points` (..., 3) to the box; 0 inside it."""
        outside = np.abs((points - self.centre) @ self.R_world_box) - np.divide(self.size, 2)
        return np.linalg.norm(outside.clip(min=0), axis=-1)


@dataclass(frozen=True)
class Scene:
    """Rays that meet no box see the sky."""

    boxes: tuple[Box, ...]
    route: Route
    seed: int
    """Chooses textures and colours."""
    contrast: float = 1.0
    """How strongly textures show. At 0 every surface is bare."""


def hall(seed: int, contrast: float = 1.0) -> Scene:
    """A tall hall with crates and pillars, whose route leads through low, narrow gates and the open space between."""
    rng = np.random.default_rng(seed)
    route = _winding_loop(rng, radius=5.0)
    side, height = rng.uniform(17, 20), rng.uniform(4.5, 5.5)
    spots = rng.uniform(-side / 2, side / 2, (40, 2))
    pillars = [_upright(spot, 0.5, 0.5, 0, height, 0) for spot in spots[:10]]
    crates = [
        _upright(spot, rng.uniform(0.5, 1.5), rng.uniform(0.5, 1.5), 0, rng.uniform(0.4, 2), rng.uniform(0, 3))
        for spot in spots[10:36]
    ]
    ceilings = [_upright(at, rng.uniform(3, 6), rng.uniform(3, 6), rng.uniform(3, 4), height, 0) for at in spots[36:]]
    boxes = [*_shell(side, height), *ceilings, *_clear_of(route, _gates(rng, route), CLEARANCE)]
    return Scene((*boxes, *_clear_of(route, pillars + crates, 1.3)), route, seed, contrast)


def street(seed: int, contrast: float = 1.0) -> Scene:
    """A street between houses under an open sky, with vans and posts close to the route."""
    rng = np.random.default_rng(seed)
    route = _winding_loop(rng, radius=14.0)
    ground = _upright(np.zeros(2), 120, 120, -1, 0, 0)
    houses = _row(rng, route, spacing=8, right=(7, 11), size=((5, 7), (5, 8), (5, 14)))
    vans = _row(rng, route, spacing=6.5, right=(1.5, 3.5), size=((1.5, 1.9), (1.8, 3), (1.3, 2.8)))
    posts = _row(rng, route, spacing=11, right=(0.8, 2.5), size=((0.2, 0.4), (0.2, 0.4), (3, 5)))
    boxes = [*_clear_of(route, houses, 2), *_clear_of(route, vans, CLEARANCE), *_clear_of(route, posts, CLEARANCE)]
    return Scene((ground, *boxes), route, seed, contrast)


def _upright(xz: np.ndarray, width: float, length: float, bottom: float, top: float, yaw: float) -> Box:
    """A box from `bottom` to `top` metres above the floor."""
    return Box((xz[0], -(bottom + top) / 2, xz[1]), (width, top - bottom, length), yaw)


def _shell(side: float, height: float) -> Iterator[Box]:
    yield _upright(np.zeros(2), side + 2, side + 2, -1, 0, 0)
    yield _upright(np.zeros(2), side + 2, side + 2, height, height + 1, 0)
    for yaw in np.arange(4) * np.pi / 2:
        yield _upright((side + 1) / 2 * np.array([np.sin(yaw), np.cos(yaw)]), side + 2, 1, -1, height + 1, yaw)


def _gates(rng: np.random.Generator, route: Route) -> Iterator[Box]:
    """Two blocks under a low roof every few metres, so that the view's mean depth keeps changing along a walk."""
    for distance in np.linspace(0, route.length, round(route.length / 4.6), endpoint=False) + rng.uniform(0, 4):
        yaw, length, roof = float(route.heading(distance)), rng.uniform(0.9, 1.4), rng.uniform(2.05, 2.5)
        yield _upright(route.position(distance), 2.8, length + 0.3, roof, roof + 0.3, yaw)
        for side in (-1, 1):
            yield _upright(route.beside(distance, side * rng.uniform(0.9, 1.15)), 0.5, length, 0, roof, yaw)


def _row(
    rng: np.random.Generator,
    route: Route,
    spacing: float,
    right: tuple[float, float],
    size: tuple[tuple[float, float], ...],
) -> Iterator[Box]:
    """Boxes on both sides of the route. `size` holds the ranges of their width, length and height."""
    for side in (-1, 1):
        for distance in np.arange(0, route.length, spacing) + rng.uniform(0, spacing):
            width, length, height = (rng.uniform(*limits) for limits in size)
            spot = route.beside(distance, side * rng.uniform(*right))
            yield _upright(spot, width, length, 0, height, float(route.heading(distance)))


def _clear_of(route: Route, boxes: Iterable[Box], margin: float) -> list[Box]:
    eyes = np.insert(route.points, 1, -EYE_HEIGHT, axis=1)
    return [box for box in boxes if box.distance(eyes).min() > margin]


def _winding_loop(rng: np.random.Generator, radius: float) -> Route:
    """A loop around the origin that bends both ways."""
    angles = np.linspace(0, 2 * np.pi, 2001)
    bends = np.sin(np.outer(angles, [2, 3, 5]) + rng.uniform(0, 2 * np.pi, 3)) @ [0.12, 0.07, 0.05]
    angles = rng.choice([-1, 1]) * angles + rng.uniform(0, 2 * np.pi)
    return Route(radius * (1 + bends)[:, None] * np.stack([np.sin(angles), np.cos(angles)], axis=-1))
