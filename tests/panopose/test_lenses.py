import cv2
import numpy as np
import pytest
import torch

from panopose.geometry.camera import CAMERAS, Pinhole, parameters, pixel_areas, pixel_centres, pixel_rays
from panopose.geometry.reframing import reframed, reframed_mask, undistorted

LENSES = {
    "barrel": Pinhole(160, 90, 130, 128, 81, 44, (-0.25,)),
    "pincushion": Pinhole(160, 90, 130, 128, 81, 44, (0.2, 0.05)),
    "plumb bob": Pinhole(160, 90, 110, 109, 81, 47, (-0.37, 0.2, 0.0013, 0.0006, -0.03)),
    "rational": Pinhole(160, 90, 88, 88, 79, 46, (0.9, 0.1, -0.001, 0.002, 0.001, 1.25, 0.32, 0.012)),
    "equidistant": Pinhole(160, 90, 54, 54, 80, 45, is_fisheye=True),
    "fisheye of 170°": Pinhole(160, 90, 58, 57, 80, 45, (-0.04, 0.006, -0.002, 0.0003), is_fisheye=True),
}
FOLDING = {
    "folding barrel": Pinhole(160, 90, 80, 80, 80, 45, (-0.25,)),
    "folding plumb bob": Pinhole(160, 90, 90, 90, 80, 45, (-0.37, 0.2, 0.0013, 0.0006, -0.07)),
    "flattening rational": Pinhole(160, 90, 66, 66, 79, 46, (0.9, 0.1, -0.001, 0.002, 0.001, 1.25, 0.32, 0.012)),
    "rational with a pole": Pinhole(160, 90, 70, 70, 80, 45, (-0.3, 0, 0, 0, 0, 0.1, -0.2)),
    "folding fisheye": Pinhole(160, 90, 70, 70, 80, 45, (0.1, -0.2), is_fisheye=True),
}
EVERY = pytest.mark.parametrize("camera", (LENSES | FOLDING).values(), ids=list(LENSES | FOLDING))


@pytest.mark.parametrize("camera", LENSES.values(), ids=list(LENSES))
def test_a_lens_projects_as_opencv_does(camera):
    rays = pixel_rays(camera).reshape(-1, 1, 3)
    points = 3 * rays[rays[:, 0, 2] > 0.01]  # OpenCV's fisheye sees only ahead
    K, D = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1.0]]), np.zeros(8)
    D[: len(camera.distortion)] = camera.distortion
    project, D = (cv2.fisheye.projectPoints, D[:4]) if camera.is_fisheye else (cv2.projectPoints, D)
    assert np.abs(camera.project(points)[0] - project(points, np.zeros(3), np.zeros(3), K, D)[0]).max() < 1e-6


@EVERY
@pytest.mark.parametrize("kind", [np.asarray, np.float32, lambda array: torch.tensor(array, dtype=torch.float32)])
def test_each_pixel_has_one_ray_and_comes_back_from_it(camera, kind):
    pixels = kind(np.r_[pixel_centres(camera).reshape(-1, 2), [[camera.cx, camera.cy]]])
    rays = camera.unproject(pixels)
    back, seen = camera.project(7 * rays)
    assert rays.dtype == back.dtype == pixels.dtype and seen.all()
    assert np.abs(np.linalg.norm(rays, axis=-1) - 1).max() < 1e-6 and abs(back - pixels).max() < 2e-3


@EVERY
def test_what_is_outside_the_view_does_not_fold_into_it(camera):
    rays = np.random.default_rng(0).normal(size=(4000, 3))
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    pixels, seen = camera.project(rays)
    assert seen.sum() > 100 and np.abs(camera.unproject(pixels[seen]) - rays[seen]).max() < 1e-4
    assert not camera.project(np.array([[0.0, 0, -1], [0, 0, 0], [np.nan, 0, 1]]))[1].any()
    assert (pixel_areas(camera) > 0).all()


@EVERY
def test_gradients_are_finite_everywhere_and_right_on_the_axis(camera):
    points = torch.tensor([[0.0, 0, 2], [0, 0, 0], [0, 0, -1], [1, 0, 0], [3, -2, -1], [1, 1, 2]], requires_grad=True)
    camera.project(points)[0].sum().backward()
    assert points.grad.isfinite().all()
    assert points.grad[0].tolist() == pytest.approx([camera.fx / 2, camera.fy / 2, 0], abs=1e-3)
    pixels = torch.tensor([[camera.cx, camera.cy], [0.0, 0], [30, 40]], requires_grad=True)
    camera.unproject(pixels).sum().backward()
    assert pixels.grad.isfinite().all()
    assert pixels.grad[0].tolist() == pytest.approx([1 / camera.fx, 1 / camera.fy], rel=1e-2)


@EVERY
def test_a_lens_takes_one_point_or_none_and_keeps_its_rays_when_resized(camera):
    ray = camera.unproject(np.array([20.0, 30]))
    assert np.allclose(camera.resized(320).project(ray)[0], [40, 60])
    assert camera.project(camera.unproject(np.zeros((0, 2))))[0].shape == (0, 2)
    assert np.isnan(camera.unproject(np.array([[np.nan, 1]]))).all()


@EVERY
def test_reframing_follows_the_lens(camera):
    ideal = Pinhole(120, 80, 50, 50, 60, 40)
    shown, seen = reframed(pixel_rays(camera).astype(np.float32), camera, ideal), reframed_mask(None, camera, ideal)
    assert seen.mean() > 0.1 and np.median(np.abs(shown - pixel_rays(ideal))[seen]) < 1e-3


@EVERY
def test_the_undistorted_view_is_full_and_wastes_little(camera):
    view = undistorted(camera)
    assert view.is_ideal and reframed_mask(None, camera, view).all()
    assert reframed_mask(None, view, camera).mean() > 0.5


def test_an_ideal_cameras_parameters_are_what_they_were_before_lenses():
    ideal = Pinhole(8, 6, 5, 5, 0, 3, (0, 0, 0, 0))
    assert ideal.is_ideal and parameters(ideal) == {"width": 8, "height": 6, "fx": 5, "fy": 5, "cx": 0, "cy": 3}
    assert all(CAMERAS["pinhole"](**parameters(camera)) == camera for camera in LENSES.values())
