"""The verdict names what may be wrong, and nothing else."""

from dataclasses import replace

import numpy as np
import pytest

from panopose.geometry.camera import Pinhole, pixel_rays
from panopose.geometry.pose import pose_from
from panopose.render import Box, hall, render_frame, street, walk
from panopose.tracking.verdict import write_verdict
from panopose.training.labels import sure_parts
from panopose_storage.tracked import load_tracked, save_tracked
from tests.walks import CAMERA, errors, film, plain_walk, tracked

WINDOWS = np.abs(pixel_rays(CAMERA)[..., 1]) < 0.3


def at(z):
    return pose_from(np.eye(3), np.array([0, -1.5, z]))


def inside_a_car(images):
    [cabin] = film(walk(hall(5), 1), hall(5))
    return [np.where(WINDOWS[..., None], image, cabin) for image in images]


def beside_a_train(camera):
    """The train is filmed as a wall by a camera that walks along it, so that its texture moves with it."""
    ground, houses, wall = street(1).boxes[0], Box((-20, -5, 20), (30, 10, 60)), Box((2, -2, 0), (1, 3.6, 40))
    scenery = render_frame(replace(street(1), boxes=(ground, houses)), at(0), camera)[0]
    views = (render_frame(replace(street(1), boxes=(wall,)), at(0.2 * k), camera) for k in range(10))
    return [np.where(ranges[..., None] > 0, image, scenery) for image, ranges in views]


def assert_torn(result):
    verdict = write_verdict(result)
    assert "but the poses may be wrong. Two large things move apart" in verdict and "--mask" in verdict
    assert "stays in one place" not in verdict and result.is_doubtful
    assert not sure_parts(result)[list(result.segments[0].torn)].any()


def test_inside_a_car_it_asks_for_a_mask_which_gives_the_motion():
    images, poses = plain_walk()
    assert_torn(tracked(seen := inside_a_car(images[:10])))
    masked = tracked(seen, mask=WINDOWS)
    assert not masked.segments[0].torn and errors(masked, poses).ate_share < 5e-3


def test_a_windscreen_alone_is_enough_to_ask():
    [cabin], ahead = film(walk(hall(5), 1), hall(5)), WINDOWS & (pixel_rays(CAMERA)[..., 0] > 0.4)
    assert_torn(tracked([np.where(ahead[..., None], image, cabin) for image in plain_walk()[0][:8]]))


@pytest.mark.parametrize("camera", [CAMERA, Pinhole(400, 240, 120, 120, 200, 120)], ids=["panorama", "pinhole"])
def test_a_passing_train_does_not_move_the_camera_in_silence(camera):
    result = tracked(beside_a_train(camera), camera)
    if result.segments[0].moves:
        assert_torn(result)
    else:
        np.testing.assert_allclose(result.T_world_camera[-1], result.T_world_camera[0], atol=2e-3)


def test_drifting_clouds_are_no_second_body():
    (images, poses), sky = plain_walk(), pixel_rays(CAMERA)[..., 1:2] < -0.35
    clouds = film(pose_from(np.tile(np.eye(3), (8, 1, 1)), np.arange(8)[:, None] * [0.1, 0, 0] - [0, 1.5, 0]), hall(5))
    result = tracked([np.where(sky, cloud, image) for cloud, image in zip(clouds, images, strict=False)])
    assert not result.segments[0].torn and errors(result, poses).ate_share < 2e-3


def test_a_frame_is_less_sure_by_the_noise_of_its_own_clip():
    result = tracked(plain_walk()[0][:8])
    pixel_deg = np.degrees(CAMERA.pixel_angle)
    noisy_clip = replace(result, error_deg=pixel_deg * np.array([0.7, 0.6, 0.9, 1.1, 0.7, 0.8, 0.6, 1.0]))
    one_bad_frame = replace(result, error_deg=pixel_deg * np.array([0.2, 0.2, 0.3, 1.1, 0.2, 0.2, 0.3, 0.2]))
    assert "less sure" not in write_verdict(noisy_clip)
    assert "less sure, at 3.jpg." in write_verdict(one_bad_frame)


def test_doubts_are_kept_with_the_poses(tmp_path):
    result = tracked(plain_walk()[0][:3])
    result = replace(result, segments=[replace(result.segments[0], is_level=False, torn=(1, 2))])
    save_tracked(tmp_path / "tracked.npz", result)
    verdict = write_verdict(load_tracked(tmp_path / "tracked.npz"))
    assert verdict == write_verdict(result) and "may not be level" in verdict and "1.jpg to 2.jpg" in verdict
