import cv2
import numpy as np
import pytest

from panopose.frames.ego_mask import find_ego_mask
from panopose.geometry.camera import Pinhole, pixel_centres, pixel_rays
from panopose_storage.sources import open_sequence
from tests.clips import CAMERA, images
from tests.kitti_trees import frames as sliding

OPERATOR = pixel_rays(CAMERA) @ [0, 0.8, -0.6] > 0.8
"""Behind the camera and below it, across the seam."""


def with_operator(frames):
    return [np.where(OPERATOR[..., None], images(1, seed=1)[0], image) for image in frames]


def test_an_operator_is_masked_in_spite_of_exposure_drift_and_a_long_stop():
    frames = with_operator(images(1) * 20 + images(12))
    mask = find_ego_mask([(image * (1 - 0.01 * index)).astype(np.uint8) for index, image in enumerate(frames)], CAMERA)
    assert mask[OPERATOR].mean() < 0.01 and mask[:105][~OPERATOR[:105]].mean() > 0.95


def test_nothing_is_masked_without_an_operator():
    assert find_ego_mask(images(12), CAMERA).all()


def test_nothing_is_masked_if_the_camera_never_moves():
    noise = np.random.default_rng(0).normal(0, 2, (8, 128, 256, 3))
    assert find_ego_mask(np.clip(with_operator(images(1))[0] + noise, 0, 255).astype(np.uint8), CAMERA).all()


def test_the_ground_is_no_rig_while_something_large_passes_a_standing_camera():
    passing = (np.abs(pixel_rays(CAMERA)[..., 1:2]) < 0.8) & (pixel_rays(CAMERA)[..., :1] > 0.1)
    assert find_ego_mask([np.where(passing, image, images(1, seed=1)[0]) for image in images(12)], CAMERA).all()


@pytest.mark.parametrize(
    ("name", "ego", "share"),
    [
        ("rendered/room", [], (0, 0)),
        ("rendered/street-hard", [(0.02, 0.72), (0.9, 0.9)], (0.1, 0.13)),
        ("pano/flat", [(0.1, 0.97), (0.465, 0.79), (0.8, 0.93)], (0.1, 0.14)),
        ("pano/campus-drive", [(0.42, 0.76), (0.42, 0.85), (0.1, 0.95), (0.8, 0.95)], (0.12, 0.22)),
    ],
)
def test_shared_footage(shared_data, name, ego, share):
    sequence = open_sequence(str(shared_data / name))
    frames = [frame.image for frame in sequence.frames(512)]
    mask = find_ego_mask(frames[:: 1 + len(frames) // 16], sequence.camera.resized(512))
    assert not any(mask[int(y * 256), int(x * 512)] for x, y in ego)
    assert mask[:140].all() and share[0] <= 1 - mask.mean() <= share[1]


DASH = Pinhole(512, 192, 300, 300, 256, 90)
X, Y = np.moveaxis(pixel_centres(DASH), -1, 0)


def scenery(count=12):
    return [sliding(1, seed, (DASH.width, DASH.height))[0] for seed in range(count)]


def covered(frames, region, by=30):
    return [np.where(region[..., None], by, image).astype(np.uint8) for image in frames]


def test_a_bonnet_is_masked():
    edge = 155 + ((X - 256) / 50) ** 2
    mask = find_ego_mask(covered(scenery(), edge < Y), DASH)
    assert not mask[edge < Y].any() and mask[edge - 12 > Y].all()


def test_a_bonnet_that_mirrors_the_scene_is_masked_also_as_an_arch():
    edge, road = 160 + ((X - 256) / 25) ** 2, [cv2.GaussianBlur(one, (0, 0), 3) for one in scenery()]
    mask = find_ego_mask([np.where((edge < Y)[..., None], one[::-1] // 4 * 3, one) for one in road], DASH)
    assert not mask[edge < Y].any() and mask[edge - 12 > Y].all()


def stamped(frames, colour=(255, 255, 255)):
    """With the pixels that any frame has written on."""
    written = np.zeros((len(frames), DASH.height, DASH.width), np.uint8)
    for index, page in enumerate(written):
        cv2.putText(page, f"2026-03-14 15:{7 * index % 60:02d}:{37 * index % 60:02d}", (20, 20), 0, 0.45, 1)
    return list(np.where(written[..., None], np.uint8(colour), frames)), written.any(axis=0)


@pytest.mark.parametrize(
    ("sky", "colour"), [(Y < 0, (255, 255, 255)), (Y < 40, (255, 255, 0))], ids=["white", "yellow"]
)
def test_a_time_stamp_is_masked_with_its_changing_digits(sky, colour):
    frames, written = stamped(covered(scenery(), sky, 235), colour)
    mask = find_ego_mask(frames, DASH)
    assert not mask[written].any() and mask[30:].all() and mask[:, 240:].all()


def test_a_shops_sign_is_no_stamp_while_traffic_passes_a_standing_car():
    (street,), _ = stamped(scenery(1))
    passing = (abs(X - 256) < 110) & (Y > 30)
    assert find_ego_mask([np.where(passing[..., None], traffic, street) for traffic in scenery()], DASH).all()


def test_a_fisheyes_black_corners_are_masked():
    radius = np.hypot(X - 256, Y - 96)
    mask = find_ego_mask(covered(scenery(), radius > 240, 5), DASH)
    assert not mask[radius > 240].any() and mask[radius < 232].all()


@pytest.mark.parametrize(
    "region",
    [(abs(X - 256) < 90) & (Y < 170), (abs(X - 256) < 200) & (Y < 130), abs(abs(X - 256) - 1.3 * (Y - 90)) < 4],
    ids=["lorry", "near lorry", "lane markings"],
)
def test_what_keeps_its_place_on_a_road_is_no_bonnet(region):
    assert find_ego_mask(covered(scenery(), region), DASH).all()


def test_a_stop_line_is_no_bonnet_while_traffic_passes():
    (street,) = covered(scenery(1), abs(Y - 150) < 5, 240)
    assert find_ego_mask([np.where((Y < 125)[..., None], traffic, street) for traffic in scenery()], DASH).all()


@pytest.mark.parametrize(
    "name", ["kitti-odometry/sequences/03", "kitti-odometry/sequences/06", "kitti-raw", "kitti-lidar"]
)
def test_nothing_is_masked_in_kitti(shared_data, name):
    sequence = open_sequence(shared_data / name)
    for indices in (range(12), range(0, sequence.length, sequence.length // 12)):
        frames = [next(sequence.frames(512, index)).image for index in indices]
        assert find_ego_mask(frames, sequence.camera).all()


def test_floorboards_along_the_way_are_no_swaying_rig(shared_data):
    files = sorted((shared_data / "rendered/house-walk/frames").iterdir())[:16]
    assert find_ego_mask([cv2.imread(file, cv2.IMREAD_COLOR_RGB) for file in files], CAMERA).all()
