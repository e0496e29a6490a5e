"""Seeded homes, offices, halls and streets for the lit renderer, and cameras in them.

Rooms are rectangles on one storey, and things are boxes, cylinders and balls. A mirror's range is that of its surface.
A walk's range goes on through windows; that of `rendered_views` ends at the glass.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from panopose.geometry.camera import Camera, pixel_rays
from panopose.render.lit.lens import photographed
from panopose.render.lit.tracer import Tracer
from panopose.render.lit.world import World
from panopose.render.places import buildings, outdoors
from panopose.render.places.cameras import tour_of, views_of, walk_through
from panopose.render.places.pen import Drawing, Pen, Place, Rectangle
from panopose.render.solids import nearest_solids

__all__ = [
    "Place",
    "View",
    "any_place",
    "house",
    "plain_house",
    "rendered_views",
    "tour_of",
    "views_of",
    "walk_through",
]

Builder = Callable[[Pen], list[Rectangle]]
INDOORS: dict[Builder, float] = {
    buildings.home: 0.52,
    buildings.plain_home: 0.09,
    buildings.offices: 0.1,
    buildings.hall: 0.1,
}
OUTDOORS: dict[Builder, float] = {
    outdoors.street: 0.08,
    outdoors.square: 0.04,
    outdoors.park: 0.04,
    outdoors.yard: 0.03,
}
"""The share of each kind of place."""


@dataclass(frozen=True)
class View:
    image: np.ndarray
    range: np.ndarray
    """In metres. 0 on the sky, and where the picture does not show the scene."""
    is_sky: np.ndarray
    T_world_camera: np.ndarray
    height: float
    """The camera's, above the floor."""


def house(seed: int) -> Place:
    """A furnished home with no shut door between its rooms."""
    return _drawn(partial(buildings.home, is_for_walk=True), seed)


def plain_house(seed: int) -> Place:
    """Rooms with bare walls and a few boxes."""
    return _drawn(buildings.plain_home, seed)


def any_place(seed: int) -> Place:
    shares = INDOORS | OUTDOORS
    return _drawn(list(shares)[np.random.default_rng([seed, 2]).choice(len(shares), p=list(shares.values()))], seed)


def rendered_views(seed: int, count: int, camera: Camera) -> list[View]:
    """Overlapping views of `any_place(seed)`, with a real camera's faults."""
    place, rng = any_place(seed), np.random.default_rng([seed, 3])
    tracer, views = Tracer(place.world), []
    for T_world_camera in views_of(place, count, rng):
        image, exact = tracer.render(T_world_camera, camera)
        exact = _glazed(exact, place, T_world_camera, camera)
        image, ranges = photographed(image, exact, rng)
        views.append(View(image, ranges, exact == 0, T_world_camera, float(-T_world_camera[1, 3])))
    return views


def _glazed(ranges: np.ndarray, place: Place, T_world_camera: np.ndarray, camera: Camera) -> np.ndarray:
    """A room ends at its windows, as it does for a scanner."""
    rays = (pixel_rays(camera).reshape(-1, 3) @ T_world_camera[:3, :3].T).astype(np.float32)
    panes = [pane.moved(np.eye(3), -T_world_camera[:3, 3]) for pane in place.panes]
    glass = nearest_solids(panes, rays)[0].reshape(ranges.shape)
    return np.where(glass < np.where(ranges > 0, ranges, np.inf), glass, ranges)


def _drawn(build: Builder, seed: int) -> Place:
    drawing = Drawing(np.random.default_rng(seed))
    areas = build(Pen(drawing))
    return Place(World(drawing.solids, drawing.lamps, seed, is_indoors=build not in OUTDOORS), areas, drawing.panes)
