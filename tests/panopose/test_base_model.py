"""The shipped model, on places and photographs that it has not seen."""

import cv2
import numpy as np
import pytest

import panopose
from panopose.frames.picture import Picture
from panopose.geometry.camera import Equirectangular
from panopose.geometry.pose import angle_between, invert, rotation_angle
from panopose.metrics.depth import depth_errors
from panopose.render.lit.tracer import Tracer
from panopose.render.places import plain_house, walk_through
from panopose.tracking.result import FrameRecord
from panopose.training.labels import stereo_labels

pytestmark = pytest.mark.slow
CAMERA = Equirectangular(512, 256)


@pytest.fixture(scope="module")
def model():
    return panopose.load()


def test_in_a_bare_house_it_gives_range_in_camera_heights_and_poses_over_a_metre(model):
    place = plain_house(1)
    poses, tracer = walk_through(place, 60)[::8], Tracer(place.world)
    images, ranges = zip(*(tracer.render(T, CAMERA) for T in poses), strict=True)
    found, right = list(map(model.depth, images)), []
    assert np.mean([depth_errors(*pair).mre for pair in zip(ranges, found, strict=True)]) < 0.12
    assert np.median(np.divide(ranges, found)) == pytest.approx(-poses[:, 1, 3].mean(), rel=0.1)
    for k, true in enumerate(invert(poses[:-1]) @ poses[1:]):
        T = model.pose(images[k], images[k + 1])
        turn, direction = np.degrees([rotation_angle(T[:3, :3].T @ true[:3, :3]), angle_between(T[:3, 3], true[:3, 3])])
        right.append(turn < 2 and direction < 5)
    assert np.mean(right) >= 0.8
    assert depth_errors(ranges[0], model.predict(*images[:2]).range_first).mre < 0.12


def test_its_steps_have_one_scale_from_room_to_room(model):
    place = plain_house(2)
    poses, tracer, ratios = walk_through(place, 90), Tracer(place.world), []
    for pair in (poses[k : k + 2] for k in range(0, 90, 10)):
        T = model.pose(*(tracer.render(one, CAMERA)[0] for one in pair))
        ratios.append(np.linalg.norm(T[:3, 3]) / np.linalg.norm(pair[1, :3, 3] - pair[0, :3, 3]))
    assert np.median(abs(ratios / np.median(ratios) - 1)) < 0.02


def test_in_a_real_flat_it_agrees_with_stereo(model, shared_data):
    files, camera = sorted((shared_data / "pano/flat/frames").iterdir())[:6], CAMERA.resized(1024)
    images = [
        cv2.resize(cv2.imread(file, cv2.IMREAD_COLOR_RGB), None, None, 0.5, 0.5, cv2.INTER_AREA) for file in files
    ]
    labels, errors = stereo_labels(((FrameRecord(k, k, ""), Picture(one)) for k, one in enumerate(images)), camera), []
    for image, label in zip(images, labels, strict=True):
        found = cv2.resize(model.depth(image), label["range"].shape[::-1], interpolation=cv2.INTER_AREA)
        sure = label["range"].astype(np.float32) * (label["confidence"] > 50)
        errors.append(depth_errors(sure[21:-21], found[21:-21]).mre)  # within 60° of the horizon
    assert np.mean(errors) < 0.14
