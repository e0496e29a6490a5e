"""One trajectory, as other tools write it."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

from panopose.errors import PanoPoseError
from panopose.geometry.pose import pose_from
from panopose_storage.trajectory import match, read_trajectory, read_tum, read_tum_rows

RNG = np.random.default_rng(0)
ROTATIONS, CENTRES = Rotation.random(6, rng=RNG), RNG.normal(0, 5, (6, 3))
POSES, TIMES = pose_from(ROTATIONS.as_matrix(), CENTRES), 1403636579.75 + np.arange(6) / 4
TUM, W_FIRST = "time x y z qx qy qz qw", "time x y z qw qx qy qz"
MATRIX = " ".join(f"m{row}{column}" for row in range(4) for column in range(4))
KITTI = MATRIX[: 12 * 4 - 1]
EUROC = "ns x y z qw qx qy qz" + " extra" * 9
EUROC_HEADING = (
    "#timestamp, p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m], q_RS_w [], q_RS_x [], q_RS_y [], q_RS_z [], "
    "v_RS_R_x [m s^-1], v_RS_R_y [m s^-1], v_RS_R_z [m s^-1], b_w_RS_S_x [rad s^-1], b_w_RS_S_y [rad s^-1], "
    "b_w_RS_S_z [rad s^-1], b_a_RS_S_x [m s^-2], b_a_RS_S_y [m s^-2], b_a_RS_S_z [m s^-2]"
)
ROS_HEADING = "%time,field.header.seq,field.header.stamp,field.header.frame_id," + ",".join(
    [*(f"field.pose.position.{axis}" for axis in "xyz"), *(f"field.pose.orientation.{axis}" for axis in "xyzw")]
)
TABLE = pd.DataFrame(
    np.c_[TIMES, CENTRES, ROTATIONS.as_quat(), POSES.reshape(6, 16)], columns=f"{TUM} {MATRIX}".split()
)
TABLE = TABLE.assign(frame=range(6), extra=0.25, text="café #2, a.jpg", ns=(TIMES * 4).astype(int) * 250_000_000)
TABLE = TABLE.assign(sec=TIMES.astype(int), nsec=TABLE.ns % 10**9, **{f"{a}_mm": 1000 * TABLE[a] for a in "xyz"})


def rows(order, separator=" ", table=TABLE, **options):
    return table[order.split()].to_csv(sep=separator, **{"header": False, "index": False} | options)


def four_lines(poses, between=""):
    text = io.StringIO()
    for pose in poses:
        np.savetxt(text, pose)
        text.write(between)
    return text.getvalue()


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (path := tmp_path / f"{len(list(tmp_path.iterdir()))}.txt").write_text(text)
        return path

    return save


TIMED = [
    "time,x,y,z,qw,qx,qy,qz\n" + rows(W_FIRST, ","),
    "# ground truth\n# timestamp tx ty tz qw qx qy qz\n# 6 poses\n" + rows(W_FIRST),
    "# timestamp, tx, ty, tz, qw, qx, qy, qz\n" + rows(W_FIRST),
    "# Format: time x y z qw qx qy qz (camera to world)\n" + rows(W_FIRST),
    "# each line has a time, a position (x, y, z) and a quaternion (w, x, y, z)\n" + rows(W_FIRST),
    "# time, xyz, quaternion wxyz\n" + rows(W_FIRST),
    "# time [s] x [m] y [m] z [m] q_w q_x q_y q_z\n" + rows(W_FIRST),
    "# position x y z, and a quaternion\n" + rows(TUM),
    "t x y z x y z w\n" + rows(TUM),
    "Run 3 of the hall\n\nQW\tQX\tQY\tQZ\tp_x\tp_y\tp_z\tTime (s)\n" + rows("qw qx qy qz x y z time", "\t"),
    "Zeit;posX;posY;posZ;rotW;rotX;rotY;rotZ\ns;m;m;m;-;-;-;-\n" + rows(W_FIRST, ";", decimal=","),
    "time,x_mm,y_mm,z_mm,qx,qy,qz,qw\n" + rows("time x_mm y_mm z_mm qx qy qz qw", ","),
    "# time x y z [mm] qx qy qz qw\n" + rows("time x_mm y_mm z_mm qx qy qz qw"),
    "time,x_mm,y_mm,z_m,qx,qy,qz,qw\n" + rows("time x_mm y_mm z qx qy qz qw", ","),
    *(
        f"time,r11,r12,r13,r21,r22,r23,r31,r32,r33,{position}\n"
        + rows("time m00 m01 m02 m10 m11 m12 m20 m21 m22 x_mm y_mm z_mm", ",")
        for position in ("x_mm,y_mm,z_mm", "t1 [mm],t2 [mm],t3 [mm]")
    ),
    "time,m00,m01,m02,m03_mm,m10,m11,m12,m13_mm,m20,m21,m22,m23_mm,m30,m31,m32,m33\n"
    + rows("time m00 m01 m02 x_mm m10 m11 m12 y_mm m20 m21 m22 z_mm m30 m31 m32 m33", ","),
    "#sec,nsec,x,y,z,qx,qy,qz,qw\n" + rows("sec nsec x y z qx qy qz qw", ","),
    "source,frame,name,time,part,x,y,z,qx,qy,qz,qw\n" + rows("text frame text time extra x y z qx qy qz qw", ","),
    f"{ROS_HEADING}\n" + rows("extra frame ns text x y z qx qy qz qw", ","),
    f"{EUROC_HEADING}\n" + rows(EUROC, ","),
    rows(EUROC, ","),
    rows(TUM, ";", decimal=","),
    rows(W_FIRST, ",", header=True, index=True),
    rows(W_FIRST, " ", header=True, index=True),
    rows(W_FIRST, ",", header=True, index=True, index_label="Unnamed: 0"),
    rows(TUM, ",", index=True),
    rows(TUM, ",", header=list(map(str, range(8))), index=True),
    rows(TUM, ",", header=list(map(str, range(8)))),
    rows(f"time {MATRIX}"),
    rows(f"time {KITTI}", ",", header=True),
]
UNTIMED = [
    rows(MATRIX),
    rows(MATRIX, ",", header=True, index=True),
    rows(KITTI, ",", header=list(map(str, range(12))), index=True),
    rows(KITTI, ",", header=list("abcdefghijkl")),
    "r11 r12 r13 r21 r22 r23 r31 r32 r33 tx ty tz\n" + rows("m00 m01 m02 m10 m11 m12 m20 m21 m22 x y z"),
    rows("x y z qw qx qy qz extra", ",", header=True),
    four_lines(POSES),
    four_lines(POSES, "\n"),
    four_lines(POSES.mT),
]


@pytest.mark.parametrize("text", TIMED + UNTIMED, ids=lambda text: text[:40])
def test_every_form_gives_the_same_poses(saved, text):
    trajectory, stamps = read_trajectory(saved(text)), TIMES if text in TIMED else np.arange(6)
    assert trajectory.layout == ("tum" if text in TIMED else "kitti")
    for times, poses in [(trajectory.stamps, trajectory.T_world_camera), read_tum(saved(text))]:
        np.testing.assert_allclose(times, stamps, rtol=0, atol=1e-6)
        np.testing.assert_allclose(poses, POSES, atol=1e-9)


def test_eurocs_clock_may_start_at_zero(saved):
    early = rows(EUROC, ",", TABLE.assign(ns=TABLE.ns - TABLE.ns[0]))
    for text in (early, f"{EUROC_HEADING}\n{early}"):
        assert read_trajectory(saved(text)).stamps.tolist() == (TIMES - TIMES[0]).tolist()


def lacking(columns):
    table = TABLE.copy()
    table.loc[[0, 3], columns.split()] = np.nan
    return table


@pytest.mark.parametrize(
    "text",
    [
        rows(TUM, " ", lacking(TUM[5:]), na_rep="nan"),
        rows(TUM, " ", lacking(TUM[5:])),
        rows(TUM, " ", lacking(TUM), na_rep="NaN"),
        rows(TUM, " ", lacking("x y z"), na_rep="-nan"),
        rows(TUM, ",", lacking(TUM[5:])),
        rows(TUM, ",", lacking(TUM[5:]), na_rep="#N/A"),
        rows(f"text frame text {W_FIRST}", ",", lacking(TUM[5:]), header=[*"abc", *W_FIRST.split()]),
        rows(KITTI, " ", lacking(KITTI), na_rep="nan"),
        rows(KITTI, ",", lacking(KITTI), header=True),
        rows(KITTI, ",", lacking(KITTI)),
        rows(MATRIX, " ", lacking(KITTI), na_rep="nan"),
        rows(f"time {MATRIX}", " ", lacking(MATRIX), na_rep="nan"),
        rows(EUROC, ",", lacking(TUM[5:])),
        four_lines(lacking(MATRIX)[MATRIX.split()].fillna(-np.inf).to_numpy().reshape(6, 4, 4)),
    ],
    ids=lambda text: text[:40],
)
@pytest.mark.parametrize("other", [TUM, KITTI])
def test_rows_without_a_pose_keep_their_place_and_are_counted(saved, text, other):
    partial, whole = read_trajectory(saved(text)), read_trajectory(saved(rows(other)))
    assert np.isnan(read_tum_rows(saved(text))[:, 1]).tolist() == [True, False, False, True, False, False]
    matched = match(whole, partial)
    assert (matched.estimated_rows_without_pose, matched.unmatched) == (2, 0)
    assert np.isnan(matched.T_estimated[[0, 3], 0, 3]).all()
    np.testing.assert_allclose(matched.T_estimated[[1, 2, 4, 5]], POSES[[1, 2, 4, 5]], atol=1e-9)
    matched = match(partial, whole)
    assert (matched.true_rows_without_pose, matched.unmatched) == (2, 2)
    np.testing.assert_allclose([matched.T_true, matched.T_estimated], [POSES[[1, 2, 4, 5]]] * 2, atol=1e-9)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("time,x,y,z,q0,q1,q2,q3\n" + rows(W_FIRST, ","), "line 1: the heading has no column for qx, qy, qz, qw"),
        ("# time x y z q0 q1 q2 q3\n" + rows(W_FIRST), "no column for qx"),
        ("a,b,c,d,e,f,g,h\n" + rows(W_FIRST, ","), "no column for x"),
        ("# the quaternions are wxyz\n" + rows(W_FIRST), "no column for x, y, z"),
        ("time,x,y,z,qx,qy,qz,qw,tx\n" + rows(f"{TUM} x", ","), "both x and tx"),
        ("time,x,y,z,qw,qx,qy,qz\n" + rows(f"{W_FIRST} extra extra", ","), "names 8 columns, and the rows have 10"),
        ("a,b,x,y,z,qx,qy,qz,qw\n" + rows(f"extra {TUM}", ","), "which column is the time"),
        ("# IMAGE_ID, QW, QX, QY, QZ, TX, TY, TZ, CAMERA_ID, NAME\n1 1 0 0 0 0 0 0 1 a.jpg", "world to camera"),
        (rows(TUM) + "nan 0 0 0 0 0 0 1", "line 7: the pose has no time"),
        (rows(TUM, decimal=","), "the decimal mark is a point"),
        (rows("time x y z"), "not 4×4 matrices"),
        (four_lines(2 * POSES), "not 4×4 matrices"),
    ],
    ids=lambda text: text[:40],
)
def test_what_is_unclear_is_named(saved, text, cause):
    with pytest.raises(PanoPoseError, match=cause):
        read_trajectory(saved(text))
