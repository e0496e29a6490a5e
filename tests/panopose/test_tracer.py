from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from panopose.geometry.camera import Equirectangular, Pinhole, pixel_rays
from panopose.render import solids
from panopose.render.lit import paints
from panopose.render.lit.lens import photographed
from panopose.render.lit.tracer import Tracer
from panopose.render.lit.world import Lamp, World
from panopose.render.solids import Paint, Shape, Solid, cube

GREY = Paint(np.full((4, 4, 3), 180.0))
PANORAMA = Equirectangular(256, 128)
ROOM = [
    cube(np.array([0, -1.25, 0]) + side * np.eye(3)[axis] * [3.1, 1.35, 3.1], np.where(np.eye(3)[axis], 0.1, 4), GREY)
    for axis in range(3)
    for side in (-1, 1)
]
LAMP = Lamp(np.array([0, -2.0, 0]), np.ones(3))


def at(x, y, z, yaw=0):
    T = np.eye(4)
    T[:3, :3], T[:3, 3] = solids.about_y(yaw), (x, y, z)
    return T


def brightness(image, T, points):
    x, y = PANORAMA.project((np.array(points, float) - T[:3, 3]) @ T[:3, :3])[0].astype(int).T
    return image[y, x % PANORAMA.width].mean(axis=-1)


@pytest.mark.parametrize("camera", [Equirectangular(96, 48), Pinhole(61, 37, 40, 40, 30, 20)])
def test_range_is_that_of_testing_every_solid(camera):
    rng = np.random.default_rng(0)
    R = Rotation.random(300, rng).as_matrix()
    clutter = [
        Solid(list(Shape)[k % 3], R[k - 1, 0] * rng.uniform(2, 9), rng.uniform(0.02, 0.7, 3), R[k], GREY)
        for k in range(300)
    ]
    T = at(1, -2, 3, yaw=0.7)
    ranges = Tracer(World([solid.moved(T[:3, :3], T[:3, 3]) for solid in clutter], [], 0)).render(T, camera)[1]
    rays = pixel_rays(camera).reshape(-1, 3)
    nearest = np.min([solids._ranges(solid, rays) for solid in clutter], axis=0)
    assert 0.1 < (ranges > 0).mean() < 0.9
    np.testing.assert_allclose(ranges.ravel(), np.nan_to_num(nearest, posinf=0), rtol=2e-3)


def test_a_table_shades_the_floor_but_bounced_light_reaches_it():
    T = at(0, -0.5, -1)
    image = Tracer(World([*ROOM, cube((1, -0.8, 0), (0.5, 0.02, 0.5), GREY)], [LAMP], 0)).render(T, PANORAMA)[0]
    shaded, lit = brightness(image, T, [(1.5, 0, 0), (-1.5, 0, 0)])
    assert 0.3 * lit < shaded < 0.85 * lit


def test_light_repeats_and_does_not_flicker_as_the_camera_moves():
    world = World(ROOM, [LAMP], 0)
    tracer, poses = Tracer(world), [at(0, -1.5, 0), at(0.4, -1.4, 0.3, yaw=1)]
    images = [tracer.render(T, PANORAMA)[0] for T in poses]
    assert (images[0] == Tracer(world).render(poses[0], PANORAMA)[0]).all()
    points = [point for u in np.linspace(-2.4, 2.4, 20) for point in ((u, 0, 1), (3, -1.2, u))]
    first, second = (brightness(image, T, points) for image, T in zip(images, poses, strict=True))
    assert np.abs(first - second).max() < 4


def test_a_fitted_picture_hangs_upright():
    picture = Paint(np.repeat([250.0, 20], 8)[:, None, None] * np.ones((16, 16, 3)), fitted=True)
    T = at(0, -1.3, 0)
    image = Tracer(World([*ROOM, cube((0, -1.3, 2), (0.5, 0.5, 0.01), picture)], [LAMP], 0)).render(T, PANORAMA)[0]
    top, bottom = brightness(image, T, [(0, -1.6, 2), (0, -1, 2)])
    assert top > 3 * bottom


def test_a_mirror_shows_what_is_behind_the_camera():
    mirror = cube((0, -1.3, 1), (0.5, 0.5, 0.01), replace(GREY, gloss=1))
    red = cube((0, -1.3, -1), (1, 1, 0.01), Paint(np.full((2, 2, 3), [220, 20, 20])))
    image = Tracer(World([*ROOM, mirror, red], [LAMP], 0)).render(at(0, -1.3, 0), PANORAMA)[0]
    assert image[64, 128, 0] > 1.5 * image[64, 128, 1]


def test_every_paint_is_seeded_and_finite():
    makers = [maker for name, maker in vars(paints).items() if getattr(maker, "__module__", "") == paints.__name__]
    for maker in (maker for maker in makers if not maker.__name__.startswith("_")):
        textures = [maker(np.random.default_rng(seed)).texture for seed in [0, *range(12)]]
        assert (textures[0] == textures[1]).all()
        assert all(texture.shape[2] == 3 and 0 < texture.mean() < 255 for texture in textures), maker


def test_range_is_unknown_wherever_a_fault_hides_the_scene():
    image, ranges, hidden = np.full((64, 128, 3), 150, np.uint8), np.ones((64, 128), np.float32), []
    for seed in range(40):
        picture, known = photographed(image, ranges, np.random.default_rng(seed))
        assert picture.shape == image.shape and picture.dtype == np.uint8
        assert picture[known > 0].min() > 30
        hidden.append((known == 0).any())
    assert ranges.all() and 0.2 < np.mean(hidden) < 0.7


def test_a_cube_that_is_rounded_all_the_way_is_a_ball():
    shapes = [solids.ball((0.2, 0, 1), 0.5, GREY), replace(cube((0.2, 0, 1), (0.5,) * 3, GREY, yaw=0.4), rounding=0.5)]
    ball, rounded = (Tracer(World([shape], [], 0)).render(np.eye(4), PANORAMA)[1] for shape in shapes)
    assert ball.any()
    np.testing.assert_allclose(rounded, ball, atol=1e-3)


def test_the_sky_shows_through_leaves():
    trees = [World([solids.ball((0, 0, 1), 0.7, replace(GREY, leafy=leafy))], [], 0) for leafy in (False, True)]
    solid, leafy = (np.count_nonzero(Tracer(tree).render(np.eye(4), PANORAMA)[1]) for tree in trees)
    assert 0.5 * solid < leafy < 0.9 * solid
