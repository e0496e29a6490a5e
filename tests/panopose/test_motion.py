import math

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from panopose.frames.motion import MotionMeter
from panopose.geometry.camera import Pinhole, pixel_areas, pixel_rays
from panopose.geometry.pose import angle_between, invert, rotation_angle, transform
from panopose.render import hall, render_frame
from panopose_storage.sources import open_sequence
from tests.clips import CAMERA, images, view


def motion(first, second, camera=CAMERA, mask=None):
    meter = MotionMeter(camera)
    return meter.between(meter.view(first, mask), meter.view(second, mask))


@pytest.mark.parametrize("degrees", [(0, 0.4, 0), (0, 97, 0), (0, -179, 0), (12, 0, 0), (10, 120, -5)])
def test_a_rotation_is_no_parallax(degrees):
    rotation = Rotation.from_rotvec(degrees, degrees=True)
    pixels = CAMERA.project(pixel_rays(CAMERA) @ rotation.as_matrix())[0] - 0.5
    turned = cv2.remap(images(1)[0], pixels.astype(np.float32), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
    found = motion(images(1)[0], turned)
    assert found.rotation_deg == pytest.approx(math.degrees(rotation.magnitude()), abs=0.25)
    assert found.parallax_deg < 0.25 and not found.is_cut


@pytest.mark.parametrize(("gap", "shift"), [(1, 0), (2, 0), (2, 100)])
def test_parallax_is_that_of_the_true_geometry(gap, shift):
    (T_world_first, first, ranges), (T_world_second, second, _) = view(0, 3), view(0, 3 + gap)
    T, rays = invert(T_world_second) @ T_world_first, pixel_rays(CAMERA)
    angles = angle_between(transform(T, rays * ranges[..., None]), rays @ T[:3, :3].T)
    expected = np.degrees(np.quantile(angles, 0.5, weights=pixel_areas(CAMERA), method="inverted_cdf"))
    found = motion(first, np.roll(second, shift, axis=1))
    assert found.parallax_deg == pytest.approx(expected, rel=0.3)
    assert shift or found.rotation_deg == pytest.approx(np.degrees(rotation_angle(T[:3, :3])), abs=0.7)


def test_noise_is_no_motion():
    noisy = np.clip(images(1)[0] + np.random.default_rng(0).normal(0, 3, (128, 256, 3)), 0, 255).astype(np.uint8)
    assert motion(images(1)[0], noisy).change_deg < 0.2


def test_cuts():
    black = np.zeros_like(images(1)[0])
    found = [motion(images(1)[0], images(1, seed=1)[0]), motion(images(1)[0], black), motion(black, black)]
    assert [(one.is_cut, one.change_deg) for one in found] == [(True, math.inf), (True, math.inf), (True, 0)]


def test_a_large_rig_hides_neither_change_nor_masked_parallax():
    mask = np.ones((128, 256), bool)
    mask[60:] = False
    first, second = (np.where(mask[..., None], image, images(1, seed=1)[0]) for image in images(2))
    assert motion(first, second).change_deg > 1
    assert motion(first, second, mask=mask).parallax_deg == pytest.approx(motion(*images(2)).parallax_deg, rel=0.5)


def test_a_pinhole_camera():
    camera, turn = Pinhole(320, 160, 200, 200, 160, 80), np.eye(4)
    turn[:3, :3] = Rotation.from_euler("y", 2, degrees=True).as_matrix()
    found = motion(*(render_frame(hall(0), view(0, 0)[0] @ T, camera)[0] for T in (np.eye(4), turn)), camera)
    assert found.rotation_deg == pytest.approx(2, abs=0.1) and found.parallax_deg < 0.1


def test_a_fast_or_standing_car_makes_no_cuts(shared_data):
    sequence = open_sequence(shared_data / "kitti-odometry/sequences/06")
    meter = MotionMeter(sequence.camera)
    views = [meter.view(frame.image) for frame in sequence.frames(512, 0, 24)]
    assert not any(meter.between(first, second).is_cut for first, second in zip(views, views[2:], strict=False))
    standing = meter.between(views[0], views[0])
    assert not standing.is_cut and standing.parallax_deg < 0.01
