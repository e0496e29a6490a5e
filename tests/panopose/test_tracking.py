"""Whole walks, with the troubles of real footage."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from panopose.geometry.camera import Equirectangular, Pinhole, pixel_rays
from panopose.geometry.pose import angle_between, invert, pose_from, rotation_angle, transform
from panopose.geometry.rays import lengths
from panopose.metrics.poses import relative_pose_metrics
from panopose.render import Box, hall, render_frame, street, walk
from panopose.tracking.features import matching
from panopose.tracking.options import DEFAULTS, TrackerOptions
from panopose.tracking.result import Status
from panopose.tracking.verdict import why_nothing, write_verdict
from panopose_storage.sources import open_sequence
from panopose_storage.tracked import load_tracked, save_tracked
from panopose_storage.trajectory import read_tum
from tests.walks import (
    CAMERA,
    HALL,
    errors,
    film,
    film_with_passers_by,
    noisy,
    plain_walk,
    tracked,
    turns,
    with_operator,
)

RNG_SEED = 0


def assert_right(result, poses, ate_share=3e-4):
    assert len(result.segments[0].frames) == len(poses)
    found = errors(result, poses)
    assert found.rre_deg < 0.02
    assert found.rse < 0.01
    assert found.ate_share < ate_share
    assert not result.segments[0].torn


def test_a_walk_is_posed_levelled_and_in_metres():
    images, poses = plain_walk()
    result = tracked(images, camera_height=1.5)
    segment, T = result.segments[0], result.T_world_camera
    assert_right(result, poses)
    assert set(result.status) == {Status.KEYFRAME, Status.RESECTED}
    assert np.degrees(angle_between(T[:, 1, :3], poses[:, 1, :3])).max() < 0.3
    assert lengths(T[-1, :3, 3]) == pytest.approx(lengths(poses[-1, :3, 3] - poses[0, :3, 3]), rel=0.02)
    assert write_verdict(result) == "All 16 frames are posed. Lengths are metres, going by the camera's height."

    seen = segment.observations.in_frame(7)
    assert len(seen) > 200
    assert np.median(angle_between(transform(invert(T[7]), segment.points[seen.track]), seen.ray)) < 0.002


def test_the_costs_of_bundle_adjustment_come_back_and_are_saved(tmp_path):
    save_tracked(tmp_path / "tracked.npz", result := tracked(plain_walk()[0][:8]))
    costs = result.segments[0].costs
    assert len(costs) == 1 + len(DEFAULTS.noise_floors) and 0 < costs[-1] < costs[0] < 1
    assert load_tracked(tmp_path / "tracked.npz").segments[0].costs == costs


def test_the_wider_keyframes_of_a_long_walk_are_as_right():
    images, poses = plain_walk()
    close, wide = (tracked(images, options=TrackerOptions(close_keyframes=count)) for count in (100, 1))
    assert wide.status.count(Status.KEYFRAME) < close.status.count(Status.KEYFRAME)
    assert_right(wide, poses)


def test_a_few_photos_gain_points_from_descriptors_and_more_do_without():
    poses = walk(HALL, 20)[::4]
    few, many = (tracked(film(poses), options=TrackerOptions(max_matched_photos=count)) for count in (5, 4))
    assert len(few.segments[0].points) > len(many.segments[0].points)
    assert_right(few, poses)
    assert_right(many, poses)


@pytest.mark.parametrize("change", [{"max_tracks": 10, "min_gradient": 3}, {"max_range_error": 0.002}], ids=str)
def test_stricter_options_give_fewer_points(change):
    usual, strict = (tracked(plain_walk()[0][:8], options=TrackerOptions(**given)) for given in ({}, change))
    assert 0 < len(strict.segments[0].points) < len(usual.segments[0].points)


def test_each_frame_may_have_any_yaw_and_a_tilt():
    rng = np.random.default_rng(RNG_SEED)
    poses = walk(HALL, 8) @ turns(rng.uniform(-180, 180, (8, 1)) * [0, 1, 0]) @ turns(rng.normal(0, 7, (8, 3)))
    assert_right(tracked(film(poses)), poses, ate_share=1e-3)


def test_photos_every_few_metres_are_matched():
    scene = street(1)
    poses = walk(scene, 250)[::50]
    result = tracked(film(poses, scene))
    assert result.status == [Status.KEYFRAME] * 5
    assert errors(result, poses).ate_share < 2e-3


def test_a_pinhole_camera_is_tracked_too():
    camera, poses = Pinhole(400, 240, 220, 220, 200, 120), walk(HALL, 24)[::2]
    assert_right(tracked(film(poses, camera=camera), camera), poses, ate_share=1e-3)


def test_scale_survives_a_stop_and_a_turn_on_the_spot():
    poses = walk(HALL, 13)
    turning = poses[6] @ turns(np.arange(8)[:, None] * [1, 20, 0])
    poses = np.concatenate([poses[:6], turning, poses[7:] @ turns([7, 140, 0])])
    result = tracked(noisy(film(poses)))
    assert_right(result, poses)
    assert result.segments[0].guessed_scale == ()


def test_passers_by_do_not_bend_the_path():
    poses = walk(HALL, 16)
    assert_right(tracked(film_with_passers_by(poses)), poses)


@pytest.mark.parametrize("pace_deg", [0, 0.1, 2])
def test_an_operator_who_drifts_around_a_stabilised_image_does_not_bend_it(pace_deg):
    poses = pose_from(np.tile(np.eye(3), (12, 1, 1)), walk(HALL, 12)[:, :3, 3])
    assert_right(tracked(with_operator(film(poses), np.arange(12)[:, None] * [0, pace_deg, pace_deg / 3])), poses)


def test_an_operator_with_half_of_the_tracks_does_not_bend_it_outdoors():
    scene = street(1)
    poses = walk(scene, 36)[::3]
    assert_right(tracked(with_operator(film(poses, scene), np.arange(12)[:, None] * [0, 1, 0])), poses, ate_share=1e-3)


def test_a_small_mask_of_the_users_does_not_unmask_the_operator():
    (images, poses), face = plain_walk(), np.ones((256, 512), bool)
    face[60:70, 100:110] = False
    result = tracked(with_operator(images, np.zeros((16, 3))), mask=face)
    assert_right(result, poses)
    assert 0.15 < 1 - result.ego_mask.mean() < 0.4


def test_near_ground_shows_a_walk_that_distant_scenery_does_not():
    poses = pose_from(np.tile(np.eye(3), (14, 1, 1)), np.arange(14)[:, None] * [0, 0, 0.15] - [0, 1.5, 0])
    pier = replace(HALL, boxes=(Box((0, 0.5, 1), (4, 1, 9)),))
    [distance], near = film(poses[:1]), (render_frame(pier, T, CAMERA) for T in poses)
    assert_right(tracked([np.where(ranges[..., None] > 0, image, distance) for image, ranges in near]), poses, 2e-3)


def test_a_loop_is_closed():
    poses = walk(HALL, 490)[::7]
    result = tracked(film(poses))
    assert_right(result, poses)
    assert result.segments[0].loops
    assert all(lengths(poses[a, :3, 3] - poses[b, :3, 3]) < 1 and b - a > 50 for a, b in result.segments[0].loops)


def test_pacing_up_and_down_keeps_tracks_short_and_closes_loops_without_descriptors(monkeypatch):
    """Here a corner could be followed for ever, and would tie every keyframe to every other."""
    monkeypatch.delattr(matching, "detect")
    images, poses = plain_walk()
    rows = np.abs(np.arange(0, 320, 4) % 24 - 12)
    result = tracked(images[row] for row in rows)
    assert_right(result, poses[rows])
    [segment], keyframes = result.segments, np.flatnonzero(np.array(result.status) == Status.KEYFRAME)
    seen = segment.observations[np.isin(segment.observations.frame, keyframes)]
    assert len(keyframes) > 70 and segment.loops
    assert np.bincount(seen.track).max() <= DEFAULTS.track_life.stop + 2 * len(segment.loops)
    assert len(np.unique(np.c_[seen.frame, seen.track], axis=0)) == len(seen)


def test_the_scale_survives_a_stop_of_many_keyframes():
    """In every second frame of the stop, something else hides half of the view."""
    (images, poses), rng = plain_walk(), np.random.default_rng(RNG_SEED)
    stop = [images[8].copy() for _ in range(3 * DEFAULTS.track_life.stop)]
    for image in stop[1::2]:
        image[:, 240:] = cv2.resize(rng.integers(0, 255, (64, 68, 3), np.uint8), (272, 256))
    rows = np.r_[np.arange(8), [8] * len(stop), np.arange(8, 16)]
    result = tracked([*images[:8], *stop, *images[8:]], auto_mask=False)
    assert result.status.count(Status.KEYFRAME) > 1.2 * DEFAULTS.track_life.stop
    assert not result.segments[0].guessed_scale
    assert errors(result, poses[rows]).ate_share < 2e-3


@pytest.mark.parametrize("camera", [Equirectangular(1602, 801), Pinhole(1601, 901, 900, 900, 800, 450)], ids=str)
def test_frames_that_are_followed_at_half_their_size(camera):
    images, poses = plain_walk()
    pixels = CAMERA.project(pixel_rays(camera))[0].astype(np.float32) - 0.5
    wide = (cv2.remap(image, pixels, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP) for image in images[:8])
    found = errors(result := tracked(wide, camera), poses)
    assert len(result.segments[0].frames) == 8 and found.rre_deg < 0.05 and found.ate_share < 0.01


@pytest.mark.parametrize("crowded", [False, True])
def test_a_camera_that_never_moves_stays_put(crowded):
    poses = walk(HALL, 1)[[0] * 12]
    result = tracked(noisy(film_with_passers_by(poses)) if crowded else film(poses[:1]) * 12)
    np.testing.assert_allclose(result.T_world_camera, result.T_world_camera[[0] * 12], atol=3e-4)
    assert (len(result.segments[0].points), result.ego_mask) == (0, None)
    assert "stays in one place" in write_verdict(result) and not result.segments[0].torn


def test_duplicate_frames_share_a_pose():
    images, poses = plain_walk()
    rows = np.repeat(np.arange(6), 2)
    result = tracked([images[row] for row in rows])
    assert_right(result, poses[rows])
    np.testing.assert_allclose(result.T_world_camera[::2], result.T_world_camera[1::2], atol=1e-3)


def test_two_frames_are_enough():
    images, poses = plain_walk()
    T, true = tracked(images[:2]).T_world_camera, invert(poses[0]) @ poses[1]
    step = invert(T[0]) @ T[1]
    assert np.degrees(rotation_angle(step[:3, :3].T @ true[:3, :3])) < 0.02
    assert np.degrees(angle_between(step[:3, 3], true[:3, 3])) < 0.3


def test_black_frames_are_named_and_bridged():
    images, poses = plain_walk()
    result = tracked([image * (k not in (0, 6, 7, 8, 15)) for k, image in enumerate(images)])
    assert np.flatnonzero(np.isnan(result.T_world_camera[:, 0, 0])).tolist() == [0, 6, 7, 8, 15]
    assert errors(result, poses).ate_share < 3e-4
    assert write_verdict(result).startswith("11 of 16 frames are posed.")
    assert "next to nothing: 0.jpg, 6.jpg to 8.jpg, 15.jpg." in write_verdict(result)


def test_a_cut_to_another_scene_is_a_part_of_its_own():
    (images, poses), other = plain_walk(), hall(5)
    result = tracked([*images[:6], *film(walk(other, 4), other), *images[10:]])
    assert [segment.frames.tolist() for segment in result.segments] == [[*range(6), *range(10, 16)], [6, 7, 8, 9]]
    assert errors(result, poses).ate_share < 5e-4
    assert "Part 2 is 6.jpg to 9.jpg." in write_verdict(result)


def test_footage_with_nothing_to_follow_has_no_poses():
    blank = tracked([np.zeros_like(plain_walk()[0][0])] * 3)
    unrelated = tracked([film(walk(scene, 1), scene)[0] for scene in (hall(1), street(2), hall(3))])
    assert blank.segments == unrelated.segments == []
    assert "blank" in why_nothing(blank)
    assert "in common" in why_nothing(unrelated)


@pytest.mark.parametrize("name", ["room", "street-hard"])
def test_the_rendered_walks_are_as_accurate_as_colmap(shared_data, name):
    sequence = open_sequence(shared_data / "rendered" / name)
    result = tracked((frame.image for frame in sequence.frames(1024)), sequence.camera)
    assert_right(result, sequence.true_poses())
    assert errors(result, sequence.true_poses()).rre_deg < 0.0064
    assert (result.ego_mask is not None) == (name == "street-hard")


@pytest.mark.slow
@pytest.mark.parametrize("gap", [1, 2])
def test_real_photos_agree_with_colmap(shared_data, gap):
    sequence, true = open_sequence(shared_data / "pano/flat"), read_tum(shared_data / "pano/flat/colmap-poses.txt")[1]
    shifts = np.random.default_rng(RNG_SEED).integers(2048, size=11) * (gap > 1)
    images = [np.roll(frame.image, shift, axis=1) for frame, shift in zip(sequence.frames(2048), shifts, strict=True)]
    T = tracked(images[::gap], sequence.camera).T_world_camera
    true = (true @ turns(shifts[:, None] * [0, -360 / 2048, 0]))[::gap]
    found = relative_pose_metrics(invert(true[:-1]) @ true[1:], invert(T[:-1]) @ T[1:])
    assert found.failed == 0
    assert found.rre_deg.median < 0.03
    assert found.rtae_deg.median < 0.15
    assert found.rse.median < 0.005


def test_a_drive_is_posed_in_spite_of_the_vehicle(shared_data):
    sequence = open_sequence(shared_data / "pano/campus-drive")
    camera = sequence.camera.resized(1024)
    T = tracked((frame.image for frame in sequence.frames(1024)), camera).T_world_camera
    first, second = np.diff(T[:, :3, 3], axis=0)
    assert np.degrees(angle_between(first, second)) < 3
    assert lengths(second) == pytest.approx(lengths(first), rel=0.1)
    assert abs(first[1]) < 0.05 * lengths(first)
