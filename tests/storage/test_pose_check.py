import re
import shlex
from functools import cache

import numpy as np
import pytest
from pydantic import ValidationError
from scipy.spatial.transform import Rotation

from panopose.errors import PanoPoseError
from panopose.evaluation.pose_check import check_poses, judge
from panopose.frames.picture import Picture
from panopose.geometry.camera import Equirectangular
from panopose.geometry.conventions import Convention, all_conventions, convention_at, parse_convention
from panopose.geometry.pose import invert, pose_from
from panopose.render import walk
from panopose.settings import DataSettings
from panopose.tracking.features.matching import sample_motions
from panopose_storage.sources import open_source
from panopose_storage.store import truth
from panopose_storage.store.intake import take_in
from panopose_storage.trajectory import write_tum
from tests.clips import write_folder
from tests.walks import HALL, film, noisy, turns, with_operator

CAMERA = Equirectangular(256, 128)
WALK = walk(HALL, 20)[::2]
SWAY = turns(np.random.default_rng(0).normal(0, 0.7, (10, 3)))
STRAIGHT = WALK[0] @ pose_from(SWAY[:, :3, :3], np.arange(10)[:, None] * [0, 0, 0.1])


def in_axes(T, *columns):
    """The poses of a camera with these axes. If they are left-handed, the world's x is mirrored too."""
    axes = pose_from(np.column_stack(columns).astype(float), np.zeros(3))
    return np.diag([np.linalg.det(axes), 1, 1, 1]) @ T @ axes


def w_first(T):
    x, y, z, w = Rotation.from_matrix(T[:, :3, :3]).as_quat().T
    return pose_from(Rotation.from_quat(np.column_stack([w, x, y, z])).as_matrix(), T[:, :3, 3])


RIGHT, DOWN, FORWARD = np.eye(3)
WRITTEN_AS = {
    "inverted": np.linalg.inv,
    "inverted-rotation": lambda T: pose_from(T[:, :3, :3].mT, T[:, :3, 3]),
    "opengl": lambda T: in_axes(T, RIGHT, -DOWN, -FORWARD),
    "ros": lambda T: in_axes(T, FORWARD, -RIGHT, -DOWN),
    "unity": lambda T: in_axes(T, RIGHT, -DOWN, FORWARD),
    "dlf": lambda T: in_axes(T, DOWN, -RIGHT, FORWARD),
    "wxyz": w_first,
    "inverted+opengl+wxyz": lambda T: w_first(np.linalg.inv(in_axes(T, RIGHT, -DOWN, -FORWARD))),
}


@cache
def filmed(is_straight=False):
    return film(STRAIGHT if is_straight else WALK, camera=CAMERA)


@cache
def motions(is_straight):
    return sample_motions(lambda index: Picture(filmed(is_straight)[index], None), CAMERA, 10, list(range(5)))


def checked(images, poses):
    camera = Equirectangular(*images[0].shape[1::-1])
    return check_poses(lambda index: Picture(images[index], None), camera, poses, Convention())


def message(*sources, setting="standard"):
    """Of the refusal, or None."""
    intake = take_in(list(map(str, sources)), [], None)
    try:
        truth.check_rules(intake, setting)
        findings = {location: truth.examine(one, setting) for location, one in intake.sequences.items()}
        return truth.stop_on_mismatch(findings, intake, setting)
    except PanoPoseError as error:
        return str(error)


def offered(text):
    return shlex.split(re.search("--set (.*) to (read|drop)", text.partition(", or with")[0])[1])[0].partition("=")[2]


def write_walk(folder, poses):
    write_tum(write_folder(folder, filmed()) / "poses.txt", np.arange(10), poses)
    return folder


@pytest.mark.parametrize("is_straight", [False, True])
@pytest.mark.parametrize("name", WRITTEN_AS)
def test_a_wrong_convention_is_named_and_can_be_undone(name, is_straight):
    true = STRAIGHT if is_straight else WALK
    written = WRITTEN_AS[name](true)
    finding = judge(motions(is_straight), CAMERA, written, Convention())
    assert finding.is_mismatch and finding.fitting[0].name == name
    mended = parse_convention(name).to_ours(written)
    np.testing.assert_allclose(invert(mended[0]) @ mended, invert(true[0]) @ true, atol=1e-9)
    assert not judge(motions(is_straight), CAMERA, written, parse_convention(name)).is_mismatch


@pytest.mark.parametrize("is_straight", [False, True])
@pytest.mark.parametrize("degrees", [0, 0.3, 2])
def test_noisy_truth_passes(is_straight, degrees):
    rng = np.random.default_rng(0)
    for _ in range(5):
        noise = pose_from(turns(rng.normal(0, degrees, (10, 3)))[:, :3, :3], rng.normal(0, 0.03, (10, 3)))
        finding = judge(motions(is_straight), CAMERA, (STRAIGHT if is_straight else WALK) @ noise, Convention())
        assert finding.pairs == 5 and not finding.is_mismatch


def test_footage_that_tells_little_never_stops_right_poses():
    jitter = pose_from(np.tile(np.eye(3), (10, 1, 1)), np.random.default_rng(0).normal(0, 0.01, (10, 3)))
    turning = WALK[0] @ turns(np.arange(6)[:, None] * [0, 6, 0])
    cases = {
        "standing": (noisy(filmed()[:1] * 10), WALK[0] @ jitter),
        "turning": (film(turning, camera=CAMERA), turning @ jitter[:6]),
        "blank": ([np.full((128, 256, 3), 90, np.uint8)] * 10, WALK),
        "tiny": (film(WALK, camera=CAMERA.resized(64)), WALK),
        "small": (film(WALK, camera=CAMERA.resized(128)), WALK),
        "operator": (with_operator(filmed(), np.zeros((10, 3))), WALK),
        "two frames": (filmed()[:2], WALK[:2]),
    }
    assert [name for name, case in cases.items() if checked(*case).is_mismatch] == []


def test_the_offered_setting_mends_only_the_wrong_sequences(tmp_path):
    right, wrong = write_walk(tmp_path / "a/my walk", WALK), write_walk(tmp_path / "b/my walk", invert(WALK))
    assert offered(message(wrong)) == "inverted"
    text = message(tmp_path)
    assert text.startswith(f"{wrong}: ") and "world to camera" in text and "\n" not in text
    assert offered(text) == "b/my walk:inverted" and message(right, wrong, setting=offered(text)) is None
    assert offered(message(right, wrong, setting="inverted")) == "inverted,a/my walk:standard"
    assert "no footage lies in 'c'" in message(tmp_path, setting="c:inverted")


def test_poses_of_other_frames_can_be_dropped(tmp_path):
    folder = write_walk(tmp_path / "walk", WALK @ turns(np.random.default_rng(0).normal(0, 40, (10, 3))))
    text = message(folder)
    assert "No convention fits" in text and offered(text) == "ignore" and message(folder, setting="ignore") is None


def test_conventions_are_named_and_chosen_by_folder():
    assert all(parse_convention(convention.name) == convention for convention in all_conventions())
    setting = "seq[1-3]:ignore, OpenGL + inverted"
    assert [convention_at(setting, at) for at in ("/d/seq2", "/d/seq22")] == [None, Convention("inverted", "rub")]
    for wrong in ("", "invertd", "rrf", "opengl+ros", "ignore+wxyz"):
        with pytest.raises(ValidationError, match="is not a pose convention"):
            DataSettings(pose_convention=wrong)


def test_noisy_real_truth_passes(shared_data):
    (drive,) = open_source(shared_data / "kitti-raw").sequences
    finding = truth.examine(drive, "standard")
    assert finding.pairs >= 4 and not finding.is_mismatch and finding.fitting[0] == Convention()
