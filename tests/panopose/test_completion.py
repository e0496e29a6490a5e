"""A network's range, fitted to stereo's. The network here is the truth with a smooth error."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from panopose.frames.picture import Picture
from panopose.geometry.camera import Equirectangular, pixel_rays
from panopose.geometry.pose import pose_from
from panopose.stereo import completion
from panopose.stereo.ranges import RangeMap
from panopose.stereo.stereo import FILLED
from tests.true_walk import rendered, tracked_poses, true_tracked

CAMERA = Equirectangular(256, 128)
X, Y, Z = np.moveaxis(pixel_rays(CAMERA), -1, 0)
ERROR = np.float32(7 * np.exp(0.25 * np.sin(3 * X + 1) + 0.2 * np.cos(2 * Y + 3 * Z)))
ROOM = np.float32(1 / np.max([np.abs(X) / 3, np.abs(Y) / 1.5, np.abs(Z) / 4], axis=0))


def completed(stereo, guess, camera, image=None):
    image = np.zeros((128, 256, 3), np.uint8) if image is None else image
    return completion.completed(stereo, np.zeros_like(guess), guess, image, camera)


def measured(range_, *holes, confidence=1.0):
    found = RangeMap(range_.copy(), np.full_like(range_, confidence))
    for hole in holes:
        found.range[hole] = found.confidence[hole] = 0
    return found


def test_a_hole_is_filled_without_a_step_and_what_was_measured_stays():
    stereo = measured(ROOM, hole := np.s_[45:85, 60:100])
    found = completed(stereo, ROOM * ERROR, CAMERA)
    assert np.array_equal(found.confidence, stereo.confidence)
    assert np.array_equal(found.range[stereo.range > 0], ROOM[stereo.range > 0])
    errors = np.abs(found.range / ROOM - 1)[hole]
    assert errors.mean() < 0.4 * np.abs(ERROR / np.median(ERROR) - 1)[hole].mean()
    assert max(errors[[0, -1]].max(), errors[:, [0, -1]].max()) < 0.015


def test_the_seam_is_like_any_other_column():
    def filled(turn):
        stereo = RangeMap(*np.roll(list(vars(measured(ROOM, np.s_[40:90, 100:140])).values()), turn, -1))
        return np.roll(completed(stereo, np.roll(ROOM * ERROR, turn, -1), CAMERA).range, -turn, -1)

    np.testing.assert_allclose(filled(-100), filled(0), rtol=1e-3)


def test_a_things_error_does_not_spread_to_the_wall_behind_it():
    true, thing, wall = ROOM.copy(), np.s_[50:80, 110:130], np.s_[50:80, 130:145]
    true[thing] = 1
    guess = true.copy()
    guess[thing] = 1.25
    np.testing.assert_allclose(completed(measured(true, wall), guess, CAMERA).range, true, rtol=0.01)


def test_a_doorway_that_the_network_missed_keeps_its_range_and_its_holes_follow_it():
    true, image, doorway = ROOM.copy(), np.zeros((128, 256, 3), np.uint8), np.s_[45:80, 110:130]
    true[doorway], image[doorway] = 2.5 * ROOM[doorway], 200
    stereo = measured(true, np.s_[55:70, 114:126], np.s_[50:75, 133:145], confidence=FILLED)
    np.testing.assert_allclose(completed(stereo, ROOM, CAMERA, image).range, true, rtol=0.05)


def test_an_unsure_measurement_gives_way_only_where_it_disagrees():
    stereo, wrong, right = measured(ROOM, np.s_[40:90, 60:120]), np.s_[50:60, 70:80], np.s_[70:80, 95:105]
    stereo.range[wrong], stereo.range[right] = 2 * ROOM[wrong], 1.02 * ROOM[right]
    stereo.confidence[wrong] = stereo.confidence[right] = 0.15
    found = completed(stereo, 7 * ROOM, CAMERA)
    np.testing.assert_allclose(found.range, ROOM, rtol=0.025)
    assert not found.confidence[wrong].any()
    assert np.array_equal(found.range[right], stereo.range[right])


@pytest.mark.parametrize("roll_deg", [40, 180])
def test_the_network_sees_a_tilted_or_hanging_cameras_frame_upright(roll_deg):
    R_world_camera = Rotation.from_euler("z", roll_deg, degrees=True).as_matrix()
    tracked = tracked_poses(np.stack([pose_from(R_world_camera, np.zeros(3))] * 3), CAMERA)
    tracked.segments[0] = replace(tracked.segments[0], is_level=True)
    image = np.dstack([127 + 127 * (pixel_rays(CAMERA) @ R_world_camera[1])] * 3).astype(np.uint8)
    shown, network = [], SimpleNamespace(depth=lambda image, _: shown.append(image) or np.float32(2 + Y))
    filler = completion.Completion(network, tracked, CAMERA, first=None)
    found = filler.complete(1, {1: Picture(image)}.get, RangeMap.unknown(CAMERA))
    np.testing.assert_allclose(shown[0][..., 0], 127 + 127 * Y, atol=2)
    np.testing.assert_allclose(found.range, 1 + image[..., 0] / 127, atol=0.02)


def test_a_network_that_fails_leaves_stereos_range():
    stereo = measured(ROOM, np.s_[50:70, 70:80], confidence=FILLED)
    for broken in np.nan, 0, np.inf:
        assert np.array_equal(completed(stereo, np.full_like(ROOM, broken), CAMERA).range, stereo.range)


@pytest.mark.parametrize("given", ["stereo", "points", "a turn"])
def test_the_network_sees_one_frame_once_and_what_is_masked_stays_unknown(given):
    _, images, ranges = rendered(CAMERA)
    asked, mask, tracked = [], np.ones((128, 256), bool), replace(true_tracked(CAMERA), camera=CAMERA)
    mask[:20] = False
    if given == "a turn":
        tracked = tracked_poses(np.stack([np.eye(4)] * 6), CAMERA)
    network = SimpleNamespace(depth=lambda *_: asked.append(1) or ranges[2] * ERROR)
    stereo = measured(ranges[2] * mask, np.s_[40:80, :50]) if given == "stereo" else RangeMap.unknown(CAMERA)
    filler = completion.Completion(network, tracked, CAMERA, first=None)
    found = filler.complete(2, {2: Picture(images[2], mask)}.get, stereo)
    assert (len(asked), filler.partners(2)) == (1, [])
    assert np.array_equal(found.range > 0, mask)
    assert np.abs(found.range / (ranges[2] * ERROR if given == "a turn" else ranges[2]) - 1)[mask].mean() < 0.06
