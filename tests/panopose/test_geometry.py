import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from panopose.geometry.camera import Equirectangular, Pinhole, pixel_areas, pixel_rays
from panopose.geometry.pose import angle_between, chain, invert, nearest_rotation, pose_from, rotation_angle, transform

CAMERAS = [Equirectangular(64, 32), Pinhole(80, 48, 60, 55, 41, 22)]
seeds = st.integers(0, 2**32 - 1)
sizes = st.sampled_from([1e-7, 1e-3, 1.0])
kinds = st.sampled_from([np.asarray, lambda array: torch.tensor(array, dtype=torch.float32)])


def random_poses(seed, size=1.0, count=5):
    rng = np.random.default_rng(seed)
    rotations = Rotation.from_rotvec(size * rng.normal(size=(count, 3)))
    return pose_from(rotations.as_matrix(), size * rng.normal(size=(count, 3)))


@given(seeds, st.sampled_from([(3, 2, 1), (3, 2, 0), (3, 2, -1)]))
def test_the_nearest_rotation_undoes_a_stretch_and_is_no_reflection(seed, stretch):
    R, axes = random_poses(seed)[:, :3, :3], random_poses(seed + 1)[:, :3, :3]
    stretched = R @ axes @ np.diag(stretch) @ axes.mT
    assert np.allclose(nearest_rotation(stretched), R) and np.allclose(nearest_rotation(stretched[0]), R[0])


@given(seeds, sizes, kinds)
def test_poses_form_a_group_that_acts_on_points(seed, size, kind):
    a, b = kind(random_poses(seed, size)), kind(random_poses(seed + 1))
    points = kind(np.random.default_rng(seed).normal(size=(5, 7, 3)))
    assert np.allclose(a @ invert(a), np.eye(4), atol=1e-5)
    assert np.allclose(invert(a @ b), invert(b) @ invert(a), atol=1e-5)
    assert np.allclose(transform(a @ b, points), transform(a, transform(b, points)), atol=1e-5)


@given(seeds, st.sampled_from([1e-9, 1e-4, 1.0, np.pi - 1e-6]))
def test_angles_are_accurate_at_every_size(seed, angle):
    axis, across, _ = Rotation.random(rng=seed).as_matrix()
    R = Rotation.from_rotvec(angle * axis).as_matrix()
    assert rotation_angle(R) == pytest.approx(angle, rel=1e-5)
    assert angle_between(3 * across, R @ across) == pytest.approx(angle, rel=1e-5)


@given(seeds)
def test_chaining_steps_gives_the_walk_back(seed):
    walk = random_poses(seed)
    assert np.allclose(chain(invert(walk[:-1]) @ walk[1:]), invert(walk[0]) @ walk)


@given(seeds, st.sampled_from(CAMERAS), kinds)
def test_a_point_on_a_pixels_ray_projects_to_that_pixel(seed, camera, kind):
    rng = np.random.default_rng(seed)
    pixels = rng.uniform(0.1, (camera.width - 0.1, camera.height - 0.1), (50, 2))
    rays = camera.unproject(kind(pixels))
    projected, visible = camera.project(rays * kind(rng.uniform(0.1, 100, (50, 1))))
    assert np.allclose(np.linalg.norm(rays, axis=-1), 1, atol=1e-6)
    assert np.allclose(projected, pixels, atol=1e-3)
    assert visible.all()


@given(seeds, st.sampled_from(CAMERAS))
def test_resizing_keeps_the_rays(seed, camera):
    pixels = np.random.default_rng(seed).uniform(0, 30, (9, 2))
    assert np.allclose(camera.resized(2 * camera.width).unproject(2 * pixels), camera.unproject(pixels))


def test_a_panorama_looks_along_z_with_x_right_and_y_down():
    rays = CAMERAS[0].unproject(np.array([[32.0, 16], [48, 16], [32, 32], [0, 16]]))
    assert np.allclose(rays, [[0, 0, 1], [1, 0, 0], [0, 1, 0], [0, 0, -1]])


def test_a_pinhole_sees_nothing_behind_or_beside_it():
    assert CAMERAS[1].project(np.array([[0.0, 0, 1], [0, 0, -1], [5, 0, 1]]))[1].tolist() == [True, False, False]


def test_a_panoramas_pixels_weigh_the_cosine_of_their_latitude():
    cosine = np.sqrt(1 - pixel_rays(CAMERAS[0])[..., 1] ** 2)
    assert np.allclose(pixel_areas(CAMERAS[0]), cosine / cosine.mean())


def test_projection_has_finite_gradients_at_the_poles():
    poles = torch.tensor([[0.0, 1, 0], [0, -1, 0]], requires_grad=True)
    CAMERAS[0].project(poles)[0].sum().backward()
    assert poles.grad.isfinite().all()
