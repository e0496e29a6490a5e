"""What `track` and `preprocess` do with the lens that a dash camera's footage shows."""

from dataclasses import replace

import numpy as np
import pycolmap
import pytest
from scipy.spatial.transform import Rotation

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Calibration, Pinhole
from panopose.geometry.pose import pose_from
from panopose.render import render_frame
from panopose.settings import DataSettings
from panopose.tracking import tracker
from panopose.tracking.result import LensFit
from panopose_flows.stages.preprocess import build_store
from panopose_flows.track import track
from panopose_storage import calibrating
from panopose_storage.calibrating import surest_lens
from panopose_storage.sources import open_sequence
from panopose_storage.store import Store
from tests.clips import write_folder
from tests.drives import HEIGHT, STREET

LENS = Pinhole(416, 160, 280, 280, 208, 80, (-0.25, 0.06))
GUESS = {"projection": "pinhole", "camera_height": HEIGHT, "overrides": ["auto_mask=false"]}
STEP = 0.6


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """A straight chapter, and the bend that follows it."""
    headings = np.radians(np.r_[np.full(12, -15), np.linspace(-15, 35, 20)])
    R = Rotation.from_rotvec(headings[:, None] * [0, 1, 0]).as_matrix()
    poses = pose_from(R, np.cumsum(STEP * R[:, :, 2], axis=0) + np.array([1, -HEIGHT, 0]))
    images, folder = [render_frame(STREET, T, LENS)[0] for T in poses], tmp_path_factory.mktemp("card")
    return [str(write_folder(folder / name, own)) for name, own in [("straight", images[:12]), ("bend", images[12:])]]


def is_true(camera):
    pixels = np.array([[20.0, 20], [120, 80], [400, 150]])
    return np.abs(camera.resized(LENS.width).unproject(pixels) - LENS.unproject(pixels)).max() < 0.02


@pytest.mark.slow
def test_a_chapter_with_a_bend_gives_its_lens_to_the_others_and_to_the_exports(clips, tmp_path, capsys):
    alone = track(clips[0], str(tmp_path), **GUESS)
    assert alone.lens.is_doubtful and not is_true(alone.camera)

    both = track(clips, str(tmp_path), exports=["colmap"], **GUESS)
    [segment] = both.segments
    assert is_true(both.camera) and {one.camera for one in both.sources} == {both.camera}
    length = np.linalg.norm(np.diff(segment.T_world_camera[:, :3, 3], axis=0), axis=1).sum()
    assert length == pytest.approx(31 * STEP, rel=0.05)
    model = pycolmap.Reconstruction(tmp_path / "colmap" / "sparse" / "0")
    model.update_point_3d_errors()
    assert model.cameras[1].focal_length_x == both.camera.fx and model.compute_mean_reprojection_error() < 0.5

    capsys.readouterr()
    again = track(clips, str(tmp_path), **GUESS)
    assert again.main_lens == both.main_lens and "Calibrating" not in "".join(capsys.readouterr())


@pytest.mark.slow
def test_a_store_has_the_lens_of_the_footage_and_finds_it_once(ray_cluster, clips, tmp_path, capsys):
    settings = DataSettings(width=208, projection="pinhole", camera_height=HEIGHT)
    with pytest.raises(PanoPoseError, match=r"straight: .*--intrinsics, or include a corner"):
        build_store(clips[:1], str(tmp_path), settings)
    build_store(clips[1:], str(tmp_path), settings)
    assert "Calibrating" in "".join(capsys.readouterr())
    build_store(clips, str(tmp_path), settings)
    said = "".join(capsys.readouterr())
    assert "Calibrating" not in said and "The footage shows a focal length of 2" in said
    first, second = Store.open(tmp_path).sequences
    assert first.camera == second.camera and first.camera.width == 208 and is_true(first.camera)


@pytest.mark.parametrize(
    ("calibration", "deviations", "read"),
    [
        (Calibration.GUESSED, [0.01], ["a0"]),
        (Calibration.GUESSED, [0.3, 0.05, 0.2, 0.01], ["a0", "b0", "a2", "b2"]),
        (Calibration.GIVEN, [0.1, 0.3], ["a0", "b0"]),
    ],
)
def test_footage_is_read_only_until_the_lens_is_known(tmp_path, monkeypatch, calibration, deviations, read):
    images, seen = np.zeros((6, 40, 64, 3), np.uint8), []
    folders = [open_sequence(write_folder(tmp_path / name, images), projection="pinhole") for name in "ab"]

    def calibrate(frames, camera, _):
        seen.append(next(frames)[0].index)
        return LensFit(camera, camera, calibration, deviations[len(seen) - 1])

    monkeypatch.setattr(tracker, "calibrate", calibrate)
    monkeypatch.setattr(calibrating, "MAX_FRAMES", 2)
    told, clips = [], [(replace(one, calibration=calibration), range(6)) for one in folders]
    assert surest_lens(clips, 64, [None], told.append).focal_deviation == min(deviations)
    assert [f"{line[-2]}{index}" for line, index in zip(told, seen, strict=True)] == read
