"""Self-calibration of a pinhole camera, and what a lens that stays wrong costs."""

import re
from dataclasses import replace
from functools import cache
from itertools import islice

import numpy as np
import pytest

from panopose.geometry.camera import Calibration, Pinhole, pixel_rays
from panopose.geometry.pose import invert, pose_from, rotation_angle
from panopose.geometry.rays import lengths
from panopose.geometry.reframing import reframed
from panopose.tracking.mapping.lens import Lens
from panopose.tracking.verdict import write_verdict
from panopose_storage.sources import open_sequence
from tests.clips import write_folder
from tests.drives import CAMERA, HEIGHT, film, plain_drive
from tests.walks import tracked, turns


def with_focal(camera, factor):
    return replace(camera, fx=factor * camera.fx, fy=factor * camera.fy)


def length_and_heading(result, poses):
    """The first as a share of the true one, and the error of the second in degrees."""
    T, true = result.T_world_camera, invert(poses[0]) @ poses
    found, wanted = (lengths(np.diff(one[:, :3, 3], axis=0)).sum() for one in (T, true))
    return found / wanted, np.degrees(rotation_angle(T[-1, :3, :3].T @ true[-1, :3, :3]))


@cache
def bend():
    R = turns(np.r_[np.full(3, -25), np.linspace(-25, 25, 11), np.full(3, 25)][:, None] * [0, 1, 0])[:, :3, :3]
    poses = pose_from(R, np.cumsum(0.7 * R[:, :, 2], axis=0) + np.array([1, -HEIGHT, 0]))
    return film(poses), poses


@pytest.mark.parametrize("distortion", [{}, {"distortion": (-0.25, 0.06)}, {"distortion": (0.02,), "is_fisheye": True}])
def test_a_lens_comes_back_as_the_camera_that_it_was_made_of(distortion):
    camera = Pinhole(1280, 720, 800, 810, 650, 350, **distortion)
    pixels = np.array([[30.0, 30], [640, 100], [1250, 700]])
    again = Lens.of(camera, pixels, (1,) * 5).camera
    np.testing.assert_allclose(again.unproject(pixels), camera.unproject(pixels), atol=4e-3)


@pytest.mark.parametrize(("factor", "words"), [(1, "are kept: the footage agrees"), (1.15, "are corrected")])
def test_given_intrinsics_are_kept_or_corrected(factor, words):
    images, poses = bend()
    result = tracked(images, with_focal(CAMERA, factor), camera_height=HEIGHT, calibration=Calibration.GIVEN)
    length, heading = length_and_heading(result, poses)
    assert result.camera.fx == pytest.approx(CAMERA.fx, rel=0.02) and (result.camera == CAMERA) == (factor == 1)
    assert length == pytest.approx(1, abs=0.03) and heading < 1
    assert words in write_verdict(result) and "Lengths are metres," in write_verdict(result)


def test_the_verdicts_options_give_the_lens_that_was_found(tmp_path):
    images, poses = bend()
    off_centre = replace(CAMERA, cx=CAMERA.cx + 25)
    result = tracked(images, off_centre, camera_height=HEIGHT, calibration=Calibration.GIVEN)
    assert length_and_heading(result, poses)[0] == pytest.approx(1, abs=0.03)
    projection, numbers = re.search(r"\(--projection (\w+) --intrinsics (\S+)\)", write_verdict(result)).groups()
    again = open_sequence(write_folder(tmp_path / "clip", images), numbers, projection=projection)
    np.testing.assert_allclose(pixel_rays(again.camera), pixel_rays(result.camera), atol=1e-3)


@pytest.mark.parametrize("calibration", [Calibration.GIVEN, Calibration.GUESSED])
def test_with_no_turn_metres_are_not_claimed(calibration):
    poses = pose_from(np.tile(np.eye(3), (6, 1, 1)), plain_drive()[1][:6, :3, 3] * [0, 1, 1])
    result = tracked(film(poses), with_focal(CAMERA, 1.15), camera_height=HEIGHT, calibration=calibration)
    assert result.is_metric and not result.lens.is_sure and "Lengths are metres" not in write_verdict(result)


@pytest.fixture(scope="module")
def corner(shared_data):
    """The first 150 frames of KITTI's sequence 03, which turn by 90°."""
    sequence = open_sequence(shared_data / "kitti-odometry/sequences/03")
    return [frame.image for frame in islice(sequence.frames(1242), 150)], sequence.true_poses()[:150], sequence.camera


@pytest.mark.slow
@pytest.mark.parametrize(
    ("factor", "k1", "calibration"),
    [(0.85, 0, Calibration.GIVEN), (1.15, 0, Calibration.GUESSED), (1, -0.25, Calibration.GIVEN)],
)
def test_a_real_corner_shows_the_lens(corner, factor, k1, calibration):
    images, poses, camera = corner
    lens = Pinhole(960, 290, camera.fx, camera.fy, 480, 140, (k1,)) if k1 else camera
    given = replace(with_focal(lens, factor), distortion=())
    result = tracked(
        (reframed(one, camera, lens) for one in images), given, camera_height=HEIGHT, calibration=calibration
    )
    length, heading = length_and_heading(result, poses)
    assert length == pytest.approx(1, abs=0.03) and heading < 2 and result.lens.is_sure


@pytest.mark.slow
def test_a_focal_length_that_stays_wrong_costs_no_more_than_its_error(corner):
    images, poses, camera = corner
    result = tracked(images, with_focal(camera, 1.05), camera_height=HEIGHT)
    assert length_and_heading(result, poses)[0] == pytest.approx(1, abs=0.055)
