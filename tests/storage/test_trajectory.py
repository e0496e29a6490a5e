import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from panopose.errors import PanoPoseError
from panopose.geometry.pose import pose_from
from panopose_storage.trajectory import read_tum, write_tum


def test_poses_survive_a_round_trip(tmp_path):
    rng = np.random.default_rng(0)
    poses = pose_from(Rotation.random(20, rng=rng).as_matrix(), rng.normal(0, 100, (20, 3)))
    times = 1.7e9 + np.arange(20) / 30
    write_tum(tmp_path / "a.txt", times, poses)
    read_times, read_poses = read_tum(tmp_path / "a.txt")
    np.testing.assert_allclose(read_times, times, rtol=0, atol=1e-6)
    np.testing.assert_allclose(read_poses, poses, atol=1e-8)
    assert all(len(line.split(" ")) == 8 for line in (tmp_path / "a.txt").read_text().splitlines())


@pytest.mark.parametrize(
    "text",
    [
        "2 1 0 0 0 0.6 0 0.8",
        "\ufeff# caméra\r\n\r\n2\t1\t0\t0\t0\t.6\t0\t8e-1  # first\r\n",
        'time,x,y,z,qx,qy,qz,qw\n"2", 1, 0, 0, 0, 0.6, 0, 0.8,\n,,,,\n',
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    (tmp_path / "a.txt").write_bytes(text.encode())
    times, poses = read_tum(tmp_path / "a.txt")
    assert times.tolist() == [2]
    np.testing.assert_allclose(poses[0, :3], [[0.28, 0, 0.96, 1], [0, 1, 0, 0], [-0.96, 0, 0.28, 0]], atol=1e-12)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"# nothing", "no rows"),
        (b"0 0 0 0 0 0 0 1\n1 0 0 0 0 0 1", "line 2: 7 numbers instead of 8"),
        (b"O 0 0 0 0 0 0 1", "line 1: 'O' is not a finite number"),
        (b"0 nan 0 0 0 0 0 1", "no row has a whole pose"),
        (b"0 nan 0 0 0 0 0 1\n1 0 0 0 0 0 0 1", "1 of its 2 rows have no pose"),
        (b"0 0,5 0 0 0 0 0 1", "the decimal mark is a point"),
        (b"0 0 0 0 0 0 0 0", "quaternion of pose 1"),
        ("0 0 0 0 0 0 0 1".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_bad_files_name_the_cause(tmp_path, data, cause):
    (tmp_path / "a.txt").write_bytes(data)
    with pytest.raises(PanoPoseError, match=cause):
        read_tum(tmp_path / "a.txt")
