"""Down and metres come from the scene, whatever the camera's attitude."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial import KDTree

from panopose.errors import PanoPoseError
from panopose.frames.picture import Picture
from panopose.geometry.camera import Pinhole, pixel_rays
from panopose.geometry.pose import angle_between, invert, pose_from, transform
from panopose.geometry.rays import lengths, normalised
from panopose.render import Box, hall, render_frame, street, walk
from panopose.settings import DataSettings, overridden
from panopose.tracking.levelling.world import in_its_world, levelled
from panopose.tracking.observations import Observations
from panopose.tracking.result import Segment
from panopose.training.labels import pose_labels
from tests.true_walk import tracked_poses
from tests.walks import CAMERA, film, tracked, turns

STREET, HALL = street(1), hall(1)
SHRUNK = 0.37
DRIVE_CAMERA = Pinhole(200, 120, 110, 110, 100, 60)


def in_world(scene, poses, camera_height=1.5, camera=CAMERA):
    """From what a faultless tracker would find, in the first camera's frame and in a unit of its own."""
    rng, small, points = np.random.default_rng(0), camera.resized(96), []
    rays = pixel_rays(small)
    for T in poses:
        range_ = render_frame(scene, T, small)[1]
        is_seen = (range_ > 0) & (rng.random(range_.shape) < 0.2 * lengths(rays[..., ::2]))
        points.append(rays[is_seen] * range_[is_seen][:, None] * SHRUNK)
    T = invert(poses[0]) @ poses
    T[:, :3, 3] *= SHRUNK
    frames = np.repeat(np.arange(len(poses)), [len(one) for one in points])
    seen = Observations.of(frames, np.arange(len(frames)), normalised(np.concatenate(points)))
    segment = Segment(np.arange(len(T)), T, np.concatenate(list(map(transform, T, points))), observations=seen)
    return in_its_world(
        segment, segment.frames, lambda k: Picture(render_frame(scene, poses[k], camera)[0]), camera, camera_height
    )


def tilt_deg(segment, poses):
    return np.degrees(angle_between(segment.T_world_camera[:, 1, :3], poses[segment.frames, 1, :3])).max()


def scale(segment, poses):
    return lengths(segment.T_world_camera[-1, :3, 3]) / lengths(poses[-1, :3, 3] - poses[0, :3, 3])


def route(scene, count=10):
    return walk(scene, 3 * count)[::3]


def flight(heights):
    poses = route(STREET, len(heights)).copy()
    poses[:, 1, 3] = -np.array(heights)
    return poses


@pytest.mark.parametrize("attitude", [(0, 0, 0), (45, 0, 0), (0, 0, 90), (90, 0, 0), (0, 0, 180), (100, 20, -60)])
def test_the_world_is_level_and_in_metres_at_any_attitude(attitude):
    poses = route(STREET) @ turns(attitude)
    segment = in_world(STREET, poses)
    assert segment.is_level and tilt_deg(segment, poses) < 0.5
    assert scale(segment, poses) == pytest.approx(1, abs=0.03)


def test_a_hanging_camera_is_tracked_into_a_level_world():
    poses = route(STREET, 8) @ turns([0, 0, 180])
    result = tracked(film(poses, STREET), camera_height=1.5)
    assert result.is_metric and result.segments[0].is_level and tilt_deg(result.segments[0], poses) < 0.5


@pytest.mark.parametrize("seed", range(5))
def test_upright_footage_stays_upright_whatever_the_paint(seed):
    poses = route(scene := hall(seed))
    segment = in_world(scene, poses)
    assert segment.is_level and tilt_deg(segment, poses) < 0.2
    assert scale(segment, poses) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(("askew_deg", "most_deg"), [(0, 1e-3), (5, 0.5), (20, 0.5)])
def test_a_locked_horizon_is_kept_only_if_the_scene_agrees(askew_deg, most_deg):
    poses = pose_from(np.tile(turns([0, 0, askew_deg])[:3, :3], (10, 1, 1)), route(HALL)[:, :3, 3])
    segment = in_world(HALL, poses)
    assert segment.is_level and tilt_deg(segment, poses) < most_deg


def test_a_gyroscope_is_not_overruled_by_a_bare_hill():
    hill = replace(STREET, boxes=STREET.boxes[:1])
    poses = pose_from(np.tile(turns([12, 0, 0])[:3, :3], (10, 1, 1)), route(STREET)[:, :3, 3])
    segment = in_world(hill, poses)
    assert not segment.is_level and segment.camera_height == pytest.approx(1.5)
    assert np.allclose(segment.T_world_camera[:, 1, :3], [0, 1, 0], atol=1e-6)


def test_a_standing_camera_is_levelled_by_lines():
    poses = np.tile(route(STREET)[0] @ turns([15, 0, 25]), (3, 1, 1))
    picture = Picture(render_frame(STREET, poses[0], CAMERA)[0])
    standing = Segment(np.arange(3), np.tile(np.eye(4), (3, 1, 1)))
    segment = in_its_world(standing, standing.frames, lambda _: picture, CAMERA, 1.5)
    assert segment.is_level and segment.camera_height is None and tilt_deg(segment, poses) < 1


@pytest.mark.parametrize("is_masked", [False, True])
def test_without_evidence_down_is_the_cameras_own_and_is_called_a_guess(is_masked):
    distances, _ = KDTree(normalised(np.random.default_rng(0).normal(size=(1500, 3)))).query(pixel_rays(CAMERA))
    spots = cv2.cvtColor((3000 * distances).clip(0, 150).astype(np.uint8), cv2.COLOR_GRAY2RGB)
    picture = Picture(spots, np.zeros((256, 512), bool) if is_masked else None)
    standing = Segment(np.arange(2), np.tile(np.eye(4), (2, 1, 1)))
    segment = in_its_world(standing, standing.frames, lambda _: picture, CAMERA, 1.5)
    assert not segment.is_level and segment.camera_height is None
    assert np.allclose(segment.T_world_camera, np.eye(4), atol=1e-6)


@pytest.mark.parametrize(
    ("attitude", "is_level"), [((0, 0, 0), True), ((0, 0, 8), False), ((20, 0, 0), False), ((0, 0, 180), False)]
)
def test_a_bare_horizon_confirms_only_an_upright_camera(attitude, is_level):
    rays = pixel_rays(CAMERA) @ turns(attitude)[:3, :3].T
    sky = (0.5 - rays[..., 1:2] / (2 * CAMERA.pixel_angle)).clip(0, 1)
    gaps = np.abs(np.sin(8 * np.arctan2(rays[..., 0], rays[..., 2]))) < 0.1  # they cut the horizon into lines
    picture = Picture((90 + sky * [20, 30, 50] * (1 - rays[..., 1:2])).astype(np.uint8), ~gaps)
    standing = Segment(np.arange(2), np.tile(np.eye(4), (2, 1, 1)))
    segment = in_its_world(standing, standing.frames, lambda _: picture, CAMERA, None)
    assert segment.is_level == is_level


def over_a_faint_floor(lagging_share, camera_height=1.5):
    """Some of the floor's tracks lag and jitter, so that their points lie up to 40% too far. Steps are 0.1 m."""
    rng, count, frames = np.random.default_rng(0), 600, np.arange(10)
    T = pose_from(np.tile(np.eye(3), (10, 1, 1)), np.outer(frames, [0, 0, 0.1]))
    lags = rng.random(count) < lagging_share
    points = np.c_[rng.uniform(-2, 2, count), np.full(count, 1.5), rng.uniform(0, 3, count)]
    points *= 1 + lags[:, None] * rng.triangular(0, 0.15, 0.4, (count, 1))
    jitter = rng.normal(size=(10, count, 3)) * np.where(lags, 3e-3, 3e-4)[:, None]
    rays = normalised(normalised(points - T[:, None, :3, 3]) + jitter).reshape(-1, 3)
    seen = Observations.of(np.repeat(frames, count), np.tile(np.arange(count), 10), rays)
    segment, _ = levelled(Segment(frames, T, points, observations=seen), {}, DRIVE_CAMERA, camera_height)
    return segment, scale(segment, T)


@pytest.mark.parametrize(("lagging_share", "is_rough"), [(0, False), (0.3, False), (0.85, True)])
def test_lagging_tracks_do_not_sink_the_ground(lagging_share, is_rough):
    segment, factor = over_a_faint_floor(lagging_share)
    assert factor == pytest.approx(1, abs=0.02) and segment.unsure_metres == is_rough


def test_only_metres_are_called_rough():
    assert not over_a_faint_floor(0.85, camera_height=None)[0].unsure_metres


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_reflection_is_not_the_ground(seed):
    scene = hall(seed)
    above = [box for box in scene.boxes if box.centre[1] < 0]
    images = [Box(tuple(np.multiply(box.centre, [1, -1, 1])), box.size, box.yaw) for box in above]
    segment = in_world(replace(scene, boxes=(*above, *images)), poses := route(scene))
    assert segment.camera_height is None and tilt_deg(segment, poses) < 2


@pytest.mark.parametrize(
    "heights",
    [np.geomspace(0.3, 12, 12), [0.3, 0.5, *[5] * 14], [1.5] * 7 + [2, 3, 4] + [6] * 8],
    ids=["climbs", "cruises", "skims"],
)
def test_a_drone_gets_metres_from_where_it_starts(heights):
    segment = in_world(STREET, poses := flight(heights), camera_height=heights[0])
    assert segment.camera_height and scale(segment, poses) == pytest.approx(1, abs=0.03)


def test_a_camera_that_is_lifted_a_little_has_its_usual_height():
    segment = in_world(STREET, poses := flight([0.9] + [1.8] * 15), camera_height=1.8)
    assert segment.camera_height and scale(segment, poses) == pytest.approx(1, abs=0.03)


def test_a_take_off_that_might_be_a_camera_picked_up_gives_no_metres():
    assert in_world(STREET, flight([0.2] + [1.8] * 15), camera_height=1.8).camera_height is None


@pytest.mark.parametrize("camera_height", [None, 1.5])
def test_a_drive_keeps_its_first_camera_as_the_world(camera_height):
    poses = route(STREET) @ turns([-6, 0, 4])
    segment = in_world(STREET, poses, camera_height, DRIVE_CAMERA)
    assert np.allclose(segment.T_world_camera[0], np.eye(4))


@pytest.mark.parametrize("scene", [HALL, STREET], ids=["hall", "street"])
def test_without_metres_a_near_plane_cuts_nothing(scene):
    segment = in_world(scene, poses := route(scene), camera_height=None)
    ranges = np.array([render_frame(scene, T, CAMERA.resized(128))[1] for T in poses])
    assert 1 < ranges[ranges > 0].min() * scale(segment, poses) < 8


def test_labels_do_not_depend_on_the_unit():
    segments = (in_world(HALL, route(HALL), camera_height) for camera_height in (None, 1.5))
    first, second = (pose_labels(replace(tracked_poses(one.T_world_camera), segments=[one]))[0] for one in segments)
    assert first["in_heights"].all() and np.allclose(first["T_world_camera"], second["T_world_camera"], atol=1e-4)


@pytest.mark.parametrize(("given", "words"), [(165, "centimetres.*--camera-height 1.65"), (1650, "millimetres")])
def test_a_height_that_is_not_in_metres_is_refused(given, words):
    with pytest.raises(PanoPoseError, match=words):
        overridden(DataSettings, DataSettings().model_dump(), [f"camera_height={given}"])
    assert overridden(DataSettings, DataSettings().model_dump(), ["camera_height=12"]).camera_height == 12
