"""Which frames an export takes."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from panopose.geometry.camera import Pinhole
from panopose.geometry.pose import pose_from
from panopose_storage.exports import Scene
from panopose_storage.exports.dataset import choose_frames, covering_frames
from tests.true_walk import PANORAMA, TrueDense, tracked_poses

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

PINHOLE = Pinhole(320, 200, 230.0, 250.0, 150.0, 110.0)


def chosen(positions, most, yaws=0.0, camera=PANORAMA, sharpness=None):
    """Along a line, where the scene is 1 away."""
    turns = Rotation.from_rotvec(np.outer(np.broadcast_to(yaws, len(positions)), [0, 1, 0]))
    tracked = tracked_poses(pose_from(turns.as_matrix(), np.outer(positions, [0, 0, 1])), camera, sharpness=sharpness)
    return choose_frames(Scene(None, tracked, most, dense=TrueDense(camera)))


def test_a_long_stop_and_the_way_back_use_up_no_frames():
    rng = np.random.default_rng(0)
    positions = np.r_[
        np.linspace(0, 5, 500), rng.normal(5, 0.002, 5000), np.linspace(5, 10, 100), np.linspace(10, 0, 500)
    ]
    gaps = np.diff(np.sort(positions[chosen(positions, 50, sharpness=rng.uniform(0.9, 1, len(positions)))]))
    assert 45 <= len(gaps) < 50
    assert 0.1 < gaps.min() < gaps.max() < 0.35


@pytest.mark.parametrize("most", [20, 300])
def test_blurred_frames_are_passed_over(most):
    sharpness = np.linspace(1, 5, 200) * np.where(np.arange(200) % 3 == 1, 0.3, 1)
    places = chosen(np.linspace(0, 4, 200), most, sharpness=sharpness)
    assert len(places) >= min(0.8 * most, 133)
    assert not (places % 3 == 1).any()


def test_one_view_gives_one_frame_and_a_turn_counts_for_less_in_a_panorama():
    assert chosen(np.zeros(30), 300, sharpness=np.r_[np.ones(20), 2, np.ones(9)]).tolist() == [20]
    turn = np.radians(np.arange(90))
    assert 2 < len(chosen(np.zeros(90), 300, turn)) < 20 < len(chosen(np.zeros(90), 300, turn, PINHOLE))
    assert len(chosen(np.arange(5), 1)) == 1


@pytest.mark.parametrize(("length", "least", "most"), [(1, 20, 26), (20, 100, 145), (70, 240, 330), (140, 400, 537)])
def test_a_clouds_frames_cover_a_walk_of_any_length(length, least, most):
    positions = np.linspace(0, length, 1000)
    tracked = tracked_poses(pose_from(np.stack([np.eye(3)] * len(positions)), np.outer(positions, [0, 0, 1])))
    places = covering_frames(Scene(None, tracked, 1, dense=TrueDense()))
    assert least <= len(places) <= most
    assert (places[0], places[-1]) == (0, 999)
    assert np.diff(positions[places]).max() < np.radians(30)


def test_no_photo_is_taken_for_blurred_beside_a_clips_frames():
    T_world_camera = np.stack([np.eye(4)] * 8)
    T_world_camera[:, 0, 3] = 0.02 * np.arange(8)
    tracked = tracked_poses(T_world_camera, sharpness=[1] * 6 + [0, 0], photos=(6, 7))
    assert choose_frames(Scene(None, tracked, 8, dense=TrueDense())).tolist() == list(range(8))
