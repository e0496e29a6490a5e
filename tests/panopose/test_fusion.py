import cv2
import numpy as np
import pytest
from scipy.spatial import KDTree

from panopose.geometry.camera import Equirectangular, Pinhole, pixel_rays
from panopose.geometry.pose import pose_from, transform
from panopose.render import hall
from panopose.stereo import fusion
from panopose.stereo.fusion import Cloud, fuse
from panopose.stereo.ranges import RangeMap
from tests.true_walk import PANORAMA, rendered

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

PINHOLE = Pinhole(320, 200, 230.0, 250.0, 150.0, 110.0)
SMALL = Equirectangular(128, 64)


def sure(range_):
    return RangeMap(range_.astype(np.float32), np.ones(range_.shape, np.float32))


def like_stereo(range_, rng):
    """Smeared edges, 1% of smooth error, and a twentieth of the pixels in patches that are far off."""

    def field(width):
        return cv2.resize(rng.normal(size=(width // 2, width)), range_.shape[::-1], interpolation=cv2.INTER_CUBIC)

    return sure(cv2.blur(range_, (3, 3)) * np.exp(0.01 * field(32) + 0.3 * field(8) * (field(32) > 1.5)))


def off_surface(points):
    return np.min([box.distance(points) for box in hall(0).boxes], axis=0)


def seen_points(camera, T_world_camera, ranges):
    rays = pixel_rays(camera)
    return np.concatenate(
        [transform(T, (rays * r[..., None])[r > 0]) for T, r in zip(T_world_camera, ranges, strict=True)]
    )


def tunnel(steps, unit=1.0):
    """Views along a square tunnel that is 2 wide, the first 3 of it in sight."""
    range_ = 1 / np.abs(pixel_rays(SMALL)[..., :2]).max(axis=-1)
    image = np.full((64, 128, 3), 100, np.uint8)
    poses = (pose_from(np.eye(3), np.array([0, 0, 0.3 * step * unit])) for step in range(steps))
    return [(T, image, sure(unit * range_ * (range_ < 3))) for T in poses]


def off_tunnel(cloud):
    return np.abs(np.abs(cloud.points[:, :2]).max(axis=1) - 1)


@pytest.mark.parametrize("camera", [PANORAMA, PINHOLE], ids=lambda camera: camera.model)
def test_noisy_maps_become_thin_surfaces_with_their_colours(camera):
    (T_world_camera, images, ranges), rng = rendered(camera), np.random.default_rng(0)
    maps = [like_stereo(range_, rng) for range_ in ranges]
    cloud = fuse(zip(T_world_camera, images, maps, strict=True), camera)
    errors = off_surface(cloud.points[::5])
    unfused = off_surface(seen_points(camera, T_world_camera, [one.range for one in maps])[::50])
    gaps, nearest = KDTree(cloud.points).query(seen_points(camera, T_world_camera[2:3], ranges[2:3])[::20])
    colours = np.abs(cloud.colours[nearest].astype(int) - images[2].reshape(-1, 3)[::20])
    assert (errors < 0.05).mean() > 0.95 > (unfused < 0.05).mean()
    assert (errors > 0.3).mean() < 0.005 < 0.03 < (unfused > 0.3).mean()
    assert (gaps < 0.1).mean() > 0.8
    assert np.median(colours) < 6


def test_normals_face_the_cameras():
    cloud = fuse(tunnel(4), SMALL)
    walls = cloud[np.abs(cloud.points[:, :2]).min(axis=1) < 0.6]
    inward = -np.trunc(1.1 * walls.points) * [1, 1, 0]
    assert len(walls) > 1000
    assert np.percentile((walls.normals * inward).sum(axis=1), 1) > np.cos(np.radians(5))
    assert np.allclose(np.linalg.norm(cloud.normals, axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("wrong", [(0, 1), (8, 9)], ids=["first", "last"])
@pytest.mark.parametrize("factor", [0.5, 1.1], ids=["floater", "second layer"])
def test_what_two_views_see_and_the_others_deny_goes(wrong, factor):
    views = tunnel(10)
    views = [(pose_from(np.eye(3), T[:3, 3] / 10), image, found) for T, image, found in views]
    for step in wrong:
        views[step][2].range[24:40, 88:104] *= factor
    assert off_tunnel(fuse(views, SMALL)).max() < 0.03


def test_a_speck_goes_though_no_view_denies_it():
    T, image, found = tunnel(1)[0]
    found.range[30:34, 62:66] = 9
    assert off_tunnel(fuse(2 * [(T, image, found)], SMALL)).max() < 0.03


def test_both_sides_of_a_thin_wall_stay():
    range_ = np.divide(1, (x := pixel_rays(SMALL)[..., 0]), out=np.zeros_like(x), where=x > 0.5)
    image, sides = tunnel(1)[0][1], [(np.eye(3), -1.01), (np.diag([-1.0, 1, -1]), 1.01)]
    cloud = fuse([(pose_from(R, np.array([x, 0, 0])), image, sure(range_)) for R, x in 2 * sides], SMALL)
    assert (cloud.normals[:, 0] > 0).mean() == pytest.approx(0.5, abs=0.05)
    assert np.allclose(cloud.points[:, 0], 0.01 * cloud.normals[:, 0], atol=1e-3)


@pytest.mark.parametrize("unit", [1e-3, 700])
def test_the_unit_does_not_matter(unit):
    cloud, scaled = fuse(tunnel(4), SMALL), fuse(tunnel(4, unit), SMALL)
    assert len(scaled) == pytest.approx(len(cloud), rel=0.05)
    assert KDTree(cloud.points).query(scaled.points / unit)[0].max() < 0.2


def test_a_long_walk_is_coarsened_evenly_to_keep_the_cap(monkeypatch):
    monkeypatch.setattr(fusion, "MAX_POINTS", 10_000)
    cloud = fuse(tunnel(200), SMALL)
    counts = np.histogram(cloud.points[:, 2], 6, (0, 60))[0]
    assert 3000 < len(cloud) <= 10_000
    assert counts.max() < 1.6 * counts.min()
    assert off_tunnel(cloud).max() < 0.05


def test_a_second_pass_adds_next_to_nothing():
    assert len(fuse(5 * tunnel(10), SMALL)) < 1.05 * len(fuse(2 * tunnel(10), SMALL))


def test_what_was_not_measured_gives_no_points():
    T, image, found = tunnel(1)[0]
    maps = [RangeMap(found.range, 0 * found.confidence), *(sure(found.range + bad) for bad in (np.nan, np.inf, -9))]
    assert len(fuse([(T, image, one) for one in 2 * maps], SMALL)) == len(fuse([], SMALL).thinned(5)) == 0


@pytest.mark.parametrize("width", [1, 0.01], ids=["a square", "a street"])
def test_thinning_spreads_points_by_area(width):
    points = np.random.default_rng(0).random((40_000, 3), np.float32) * [1, width, 0]
    points[:10_000, 0] += 1
    thin = Cloud(points, points, points).thinned(2000)
    assert 1900 < len(thin) <= 2000
    assert (thin.points[:, 0] > 1).mean() == pytest.approx(0.5, abs=0.05)
