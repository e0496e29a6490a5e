import numpy as np
import pytest

from panopose.geometry.camera import Equirectangular
from panopose.render import places
from panopose.render.places import any_place, house, plain_house, rendered_views, views_of, walk_through
from panopose.render.places.cameras import Floor
from panopose.render.places.pen import Drawing, Pen
from panopose.render.places.plans import Room, connect, divided, size_of


def gaps(place, points):
    """From each point to the box around the nearest solid."""
    solids = place.world.solids
    offsets = points[:, None] - np.array([solid.centre for solid in solids])
    local = np.einsum("pni,nij->pnj", offsets, np.array([solid.R_world_solid for solid in solids]))
    return np.linalg.norm((np.abs(local) - [solid.half for solid in solids]).clip(0), axis=-1).min(axis=1)


@pytest.mark.parametrize("build", places.INDOORS | places.OUTDOORS, ids=lambda build: build.__name__)
def test_views_stand_free_at_one_height_and_see_each_other(build):
    place = places._drawn(build, 1)
    centres = views_of(place, 6, np.random.default_rng(0))[:, :3, 3]
    steps = np.linalg.norm(np.diff(centres, axis=0), axis=1)
    assert gaps(place, centres).min() > 0.25
    assert steps.min() > 0.099 and steps.max() < 3
    assert np.ptp(centres[:, 1]) < 0.041 * -centres[:, 1].mean()
    assert gaps(place, np.linspace(centres[:-1], centres[1:], 20).reshape(-1, 3)).min() > 0.05


@pytest.mark.parametrize("build", [house, plain_house])
def test_a_walk_passes_through_rooms_and_touches_nothing(build):
    place = build(89)
    centres, floor = walk_through(place, 120)[:, :3, 3], Floor(place)
    assert len(set(floor.rooms[*floor.cells(centres[:, ::2]).T])) >= 3
    assert gaps(place, centres).min() > 0.25
    assert np.median(np.linalg.norm(np.diff(centres, axis=0), axis=1)) == pytest.approx(0.12, abs=0.01)


def test_a_seed_gives_one_place():
    first, again, other = ([solid.centre.tolist() for solid in any_place(seed).world.solids] for seed in (3, 3, 4))
    assert first == again != other


def test_rooms_fill_the_plan_and_each_has_a_way_in():
    pen = Pen(Drawing(np.random.default_rng(0)))
    rooms = [Room(pen, area, "bedroom", 2.5) for area in divided(pen, (0, 12, 0, 9), (8, 20))]
    connect(pen, rooms, loops=0, shut=0, openness=0)
    assert sum(size_of(room.area) for room in rooms) == pytest.approx(12 * 9)
    doors = [[wall.pen.outside(door.x, 0, -0.07) for wall in room.walls for door in wall.openings] for room in rooms]
    assert all(doors)
    both_sides = np.unique(np.concatenate(doors).round(6), axis=0, return_counts=True)[1]
    assert both_sides.tolist() == [2] * (len(rooms) - 1)


@pytest.mark.slow
def test_many_places_have_space_for_cameras():
    for seed in range(100):
        place = any_place(seed)
        assert gaps(place, views_of(place, 4, np.random.default_rng(seed))[:, :3, 3]).min() > 0.25, seed


@pytest.mark.slow
def test_rendered_views_give_their_height_above_the_floor():
    for view in rendered_views(4, 3, Equirectangular(128, 64)):
        assert view.image.shape == (64, 128, 3) and not view.range[view.is_sky].any()
        assert view.height == -view.T_world_camera[1, 3] and 0.25 < np.median(view.range[24:40]) < 15
