import cv2
import numpy as np
import pytest

from panopose.geometry.camera import Equirectangular
from panopose.render import hall, render_frame, walk
from panopose_storage.rendered import DEMO_SEED, DEMO_SIZES, write_demo_footage
from panopose_storage.trajectory import read_tum


def test_demo_footage_holds_what_was_rendered(tmp_path):
    footage = write_demo_footage(tmp_path, "tiny")
    scene = hall(DEMO_SEED)
    T_world_camera = walk(scene, 16)
    image, ranges = render_frame(scene, T_world_camera[15], Equirectangular(128, 64))
    assert len(list(footage.glob("frames/*"))) == len(list(footage.glob("depth/*"))) == 16
    np.testing.assert_allclose(read_tum(footage / "poses.txt")[1], T_world_camera, atol=1e-8)
    np.testing.assert_allclose(cv2.imread(footage / "depth/000015.png", cv2.IMREAD_UNCHANGED) / 256, ranges, atol=0.002)
    assert np.abs(cv2.imread(footage / "frames/000015.jpg", cv2.IMREAD_COLOR_RGB) - image.astype(int)).mean() < 4


@pytest.mark.slow
def test_the_demo_walks_through_a_house_whose_floor_lies_below_the_camera(tmp_path, monkeypatch):
    monkeypatch.setitem(DEMO_SIZES, "quick", (4, 128))
    footage = write_demo_footage(tmp_path, "quick")
    assert footage.name == "house-quick" and len(list(footage.glob("frames/*"))) == 4
    ranges = cv2.imread(footage / "depth/000003.png", cv2.IMREAD_UNCHANGED) / 256
    assert np.median(ranges[-1]) == pytest.approx(-read_tum(footage / "poses.txt")[1][3, 1, 3], abs=0.03)


def test_finished_footage_is_reused(tmp_path):
    poses = write_demo_footage(tmp_path, "tiny") / "poses.txt"
    written = poses.stat().st_mtime_ns
    assert write_demo_footage(tmp_path, "tiny") == poses.parent
    assert poses.stat().st_mtime_ns == written


def test_interrupted_footage_is_never_taken_for_whole(tmp_path):
    obstacle = tmp_path / ".partial-hall-tiny/frames/000009.jpg"
    obstacle.mkdir(parents=True)
    with pytest.raises(IsADirectoryError):
        write_demo_footage(tmp_path, "tiny")
    assert not (tmp_path / "hall-tiny").exists()
    obstacle.rmdir()
    assert len(list(write_demo_footage(tmp_path, "tiny").glob("frames/*"))) == 16
