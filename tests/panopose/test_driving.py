"""The tracker on drives: metres from the road, whatever happens on it."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from panopose.geometry.pose import invert, pose_from
from panopose.geometry.rays import lengths
from panopose.gps import georeference
from panopose.metrics.alignment import align
from panopose.metrics.driving import Drive, driving_metrics
from panopose.metrics.trajectory import trajectory_metrics
from panopose.render import Box
from panopose.render.paths import drive
from panopose_storage.sources import open_sequence
from panopose_storage.sources.gps import read_fixes
from tests.drives import CAMERA, HEIGHT, film, plain_drive, with_shadow
from tests.receivers import gpx_of, log_of, logged
from tests.walks import noisy, tracked, turns


def assert_metric(images, poses, height=HEIGHT, within=0.03):
    """With no alignment at all: the first camera is the world."""
    result = tracked(images, CAMERA, camera_height=height)
    true = (invert(poses[0]) @ poses)[:, :3, 3]
    assert result.is_metric
    assert lengths(result.T_world_camera[:, :3, 3] - true).max() < within * lengths(true).max()
    return result


def test_the_cameras_height_gives_metres():
    poses = drive([0.7] * 10, height=1.2)
    assert not assert_metric(film(poses), poses, height=1.2, within=0.02).segments[0].unsure_metres


def test_standing_and_reversing():
    poses = drive([0.7] * 7 + [0.3, 0.1] + [0] * 6 + [-0.1] + [-0.4] * 8)
    assert_metric(noisy(film(poses)), poses)


def test_a_speed_bump():
    poses = drive([0.6] * 24)
    lift = np.exp(-(((poses[:, 2, 3] - 9) / 1.2) ** 2))
    poses = pose_from(poses[:, :3, :3], poses[:, :3, 3] - lift[:, None] * [0, 0.1, 0]) @ turns(
        np.gradient(lift)[:, None] * [6, 0, 0]
    )
    assert_metric(film(poses, lambda *_: [Box((0, -0.05, 9), (7, 0.1, 1.5))]), poses)


@pytest.mark.slow
def test_a_road_that_climbs_is_followed():
    """A plane along each step would lie under the slope ahead."""
    poses, slope = drive([0.7] * 20), np.radians(3)
    rise = (poses[:, 2, 3] - 7).clip(min=0)
    pitch = np.degrees(slope) * (rise > 0)[:, None] * [1, 0, 0]
    poses = pose_from(poses[:, :3, :3], poses[:, :3, 3] - np.tan(slope) * rise[:, None] * [0, 1, 0]) @ turns(pitch)
    stairs = [Box((0, 0, 7 + k / 4 + 20), (9, 2 * np.tan(slope) * (k + 0.5) / 4, 40)) for k in range(64)]
    assert_metric(film(poses, lambda *_: stairs), poses, within=0.02)


def test_a_moving_shadow():
    images, poses = plain_drive()
    assert_metric(with_shadow(images), poses)


@pytest.mark.parametrize("pace", [0.02, -0.05])
def test_a_lorry_that_hides_the_lane_for_most_of_the_way(pace):
    poses = drive([0.7] * 30)

    def lorry(frame, T):
        return [Box((max(0, 8 - frame) * 0.6, -1.6, T[2, 3] + 9 + pace * frame), (2.4, 3.2, 6))]

    assert_metric(film(poses, lorry), poses)


def test_metres_are_rough_if_the_road_shows_in_one_step():
    images, poses = plain_drive()
    bare = (np.where(np.arange(CAMERA.height)[:, None, None] < 90, image, 100) for image in images[4:])
    assert assert_metric([*images[:4], *bare], poses, within=0.06).segments[0].unsure_metres


def test_behind_a_car_the_road_beside_it_gives_the_metres():
    poses = drive([0.5] * 10)

    def car(frame, T):
        return [Box((0.1, -0.7, T[2, 3] + 8.5 - 0.15 * frame), (1.8, 1.4, 4))]

    assert_metric(film(poses, car), poses, within=0.05)


def test_a_car_that_never_moves_stays_put():
    result = tracked(noisy(plain_drive()[0][:1] * 5), CAMERA, camera_height=HEIGHT)
    np.testing.assert_allclose(result.T_world_camera, np.tile(np.eye(4), (5, 1, 1)), atol=1e-3)


def test_driving_metrics_by_hand():
    true = pose_from(np.tile(np.eye(3), (251, 1, 1)), np.arange(251)[:, None] * np.array([0, 0, 1.0]))
    found = driving_metrics([Drive(true, pose_from(true[:, :3, :3], 1.02 * true[:, :3, 3] + 5))])
    assert [found.by_gap[gap].translation_m.median for gap in (1, 10)] == pytest.approx([0.02, 0.2])
    # A segment ends at the first frame beyond its length: 15 of 100 m run 101 m, and 5 of 200 m run 201 m.
    assert (found.t_err_pct.count, found.t_err_pct.mean) == (20, pytest.approx((15 * 2.02 + 5 * 2.01) / 20))
    assert (found.stretch_t_err_pct.count, found.ate.median) == (10, pytest.approx(2.5))


@pytest.mark.slow
def test_a_narrow_view_that_turns_into_the_sun_is_no_dissolve(shared_data):
    sequence = open_sequence(next(shared_data.glob("kitti-raw/*/*_sync")))
    images = (frame.image[:, 288:954] for frame in islice(sequence.frames(1242), 80))
    result = tracked(images, replace(sequence.camera, width=666, cx=sequence.camera.cx - 288))
    assert len(result.segments[0].frames) == 80


@pytest.fixture(scope="module")
def kitti_03(shared_data):
    sequence = open_sequence(shared_data / "kitti-odometry/sequences/03")
    result = tracked((frame.image for frame in sequence.frames(1242)), sequence.camera, camera_height=1.65)
    frames = [replace(frame, time=time) for frame, time in zip(result.frames, sequence.times(), strict=True)]
    return sequence, replace(result, frames=frames)


@pytest.mark.slow
def test_kitti_03_in_metres_with_no_alignment(kitti_03):
    sequence, result = kitti_03
    found = trajectory_metrics(sequence.true_poses(), result.T_world_camera, "none")
    assert found["missing_frames"] == 0
    assert found["t_err_pct"] < 0.9
    assert found["r_err_deg_per_100m"] < 0.2


@pytest.mark.slow
def test_kitti_03_with_gps_beats_either_alone(kitti_03, tmp_path):
    """The tracker alone has the shape within 0.3 m, so fixes that are 3 m off only add to its scale, on average."""
    (sequence, result), rows = kitti_03, []
    true, times = sequence.true_poses(), sequence.times()

    def ate(T):
        errors = np.stack([align(true, T, alignment) - true for alignment in ("sim3", "se3")])
        return np.sqrt(np.square(errors[..., :3, 3]).sum(axis=2).mean(axis=1))

    for seed in range(30):
        ticks, points = logged(times[20:], true[20:, :3, 3], seed, memory=(5, 20, 60)[seed % 3])
        (gpx := tmp_path / f"{seed}.gpx").write_text(gpx_of(log_of(ticks, points)), encoding="utf-8")
        placed, said = georeference(result, [(range(len(times)), read_fixes(sequence, [str(gpx)], None))])
        assert float(said[-1].partition("--gps-offset ")[2].split()[0]) == pytest.approx(-2, abs=0.8)
        alone = pose_from(true[:, :3, :3], np.column_stack([np.interp(times, ticks, axis) for axis in points.T]))
        rows.append((ate(placed.T_world_camera), ate(alone)))
    (both, gps), (shape, rigid) = np.swapaxes(rows, 0, 1), ate(result.T_world_camera)
    assert (both < gps / 3).all() and both[:, 0].max() < 1.3 * shape and both[:, 1].mean() < rigid
