import numpy as np
import pytest

from panopose.errors import PanoPoseError
from panopose.geometry.pose import pose_from
from panopose_storage.trajectory import Trajectory, match, read_kitti, read_trajectory, write_kitti
from tests.graphs import drive

SECONDS = [0, 0.5, 1, 1.5]
INDICES = [0, 1, 2, 3]


def trajectory(layout, stamps):
    """Row k lies at x = k."""
    centres = np.arange(len(stamps))[:, None] * np.array([1.0, 0, 0])
    poses = pose_from(np.tile(np.eye(3), (len(stamps), 1, 1)), centres)
    return Trajectory("a.txt", np.array(stamps, dtype=float), poses, layout)


@pytest.mark.parametrize(
    ("truth", "estimate", "by", "rows", "unmatched"),
    [
        (("tum", SECONDS), ("tum", [1.503, 0.498, 7.5]), "time", [None, 1, None, 0], 1),
        (("tum", SECONDS), ("tum", [0, 0.05, 0.25, 1.5]), "time", [0, None, None, 3], 2),
        (("tum", SECONDS), ("tum", [0, 1]), "time", [0, None, 1, None], 0),
        (("tum", SECONDS), ("tum", INDICES), "order", INDICES, 0),
        (("tum", SECONDS), ("kitti", INDICES), "order", INDICES, 0),
        (("tum", INDICES), ("tum", SECONDS), "order", INDICES, 0),
        (("tum", INDICES), ("indexed-kitti", [2, 3, 4]), "index", [None, None, 0, 1], 1),
        (("kitti", INDICES), ("tum", [1, 3]), "index", [None, 0, None, 1], 0),
        (("kitti", INDICES), ("tum", SECONDS), "order", INDICES, 0),
        (("kitti", INDICES), ("tum", [1, 2, 3, 4]), "order", INDICES, 0),
        (("kitti", INDICES), ("kitti", INDICES), "order", INDICES, 0),
    ],
)
def test_poses_find_their_truth(truth, estimate, by, rows, unmatched):
    matched = match(trajectory(*truth), trajectory(*estimate))
    assert (matched.by, matched.unmatched) == (by, unmatched)
    np.testing.assert_array_equal(matched.T_estimated[:, 0, 3], np.array(rows, dtype=float))


@pytest.mark.parametrize(
    ("truth", "estimate", "cause"),
    [
        (("kitti", INDICES), ("kitti", [0, 1, 2]), "3 poses cannot be paired with the 4"),
        (("kitti", INDICES), ("tum", [0, 0.5, 1.5]), "frame's index"),
        (("kitti", INDICES), ("tum", [2, 3, 4]), "cannot be paired"),
        (("tum", SECONDS), ("tum", [0, 1, 3]), "frame's time"),
        (("tum", SECONDS), ("tum", [10.5, 11]), "runs from 10.5 to 11"),
        (("tum", SECONDS), ("tum", [0.5]), "fewer than two"),
        (("tum", SECONDS), ("tum", [0.5, 0.5]), "two poses have the time or index 0.5"),
    ],
)
def test_what_is_ambiguous_is_refused(truth, estimate, cause):
    with pytest.raises(PanoPoseError, match=cause):
        match(trajectory(*truth), trajectory(*estimate))


def test_kitti_poses_survive_a_round_trip(tmp_path):
    write_kitti(tmp_path / "a.txt", drive(5))
    indices, poses = read_kitti(tmp_path / "a.txt")
    assert indices.tolist() == [0, 1, 2, 3, 4] and read_trajectory(tmp_path / "a.txt").layout == "kitti"
    np.testing.assert_allclose(poses, drive(5), atol=1e-8)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0.5 1 0 0 0 0 1 0 0 0 0 1 0", "frame's index"),
        ("1 0 0 0 1 0 0 0 1 0 0 0", "not a rotation"),
        ("1 0 0 0 0 1 0 0 0 0 -1 0", "not a rotation"),
        ("1 2 3", "3 numbers instead of 8 or 12 or 13"),
    ],
)
def test_bad_kitti_files_name_the_cause(tmp_path, text, cause):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(PanoPoseError, match=cause):
        read_trajectory(tmp_path / "a.txt")
