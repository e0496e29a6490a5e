import json
import sys

import numpy as np
import pandas as pd
import pytest

from panopose.geometry.pose import pose_from
from panopose_flows.score import score
from panopose_storage.trajectory import write_kitti, write_tum
from tests.flows.running import succeed
from tests.graphs import drive, noise


def figures(capsys, truth, estimate, align="sim3"):
    score(str(truth), str(estimate), align, as_json=True)
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("truth", "estimate", "align", "published"),
    [
        (
            "kitti-09-truth.txt",
            "kitti-09-estimate.txt",
            "sim3",
            {
                "t_err_pct": 2.884113,
                "r_err_deg_per_100m": 0.249056,
                "ate_m": 8.386619,
                "rpe_m": 0.343413,
                "rpe_deg": 0.063389,
            },
        ),
        (
            "kitti-00-truth.txt",
            "kitti-00-orb.txt",
            "se3",
            {"ate_m": 1.303450, "ate_mean_m": 1.156997, "ate_median_m": 1.065625},
        ),
    ],
)
def test_published_figures(shared_data, capsys, truth, estimate, align, published):
    ours = figures(capsys, shared_data / "trajectories" / truth, shared_data / "trajectories" / estimate, align)
    assert {key: ours[key] for key in published} == pytest.approx(published, rel=1e-5)


@pytest.mark.parametrize("align", ["none", "se3", "sim3"])
def test_evo_agrees(tmp_path, monkeypatch, capsys, align):
    monkeypatch.setenv("HOME", str(tmp_path))  # evo writes its settings there on import
    from evo.core import metrics, sync
    from evo.tools.file_interface import read_tum_trajectory_file

    rng, truth, times = np.random.default_rng(0), drive(80), 1.7e9 + np.arange(80) / 30
    estimate = noise(rng, 1, 50, 5) @ pose_from(truth[:, :3, :3], 0.7 * truth[:, :3, 3]) @ noise(rng, 80, 1, 0.1)
    kept = rng.random(80) < 0.8
    write_tum(tmp_path / "truth.txt", times, truth)
    write_tum(tmp_path / "estimate.txt", times[kept] + 0.002, estimate[kept])
    capsys.readouterr()
    ours = figures(capsys, tmp_path / "truth.txt", tmp_path / "estimate.txt", align)
    pair = sync.associate_trajectories(
        *(read_tum_trajectory_file(tmp_path / f"{n}.txt") for n in ("truth", "estimate"))
    )
    if align != "none":
        pair[1].align(pair[0], correct_scale=align == "sim3")
    distance, angle = metrics.PoseRelation.translation_part, metrics.PoseRelation.rotation_angle_deg
    for key, metric, statistic in [
        ("ate_m", metrics.APE(distance), "rmse"),
        ("are_median_deg", metrics.APE(angle), "median"),
        ("rpe_m", metrics.RPE(distance), "mean"),
        ("rpe_deg", metrics.RPE(angle), "mean"),
    ]:
        metric.process_data(pair)
        assert ours[key] == pytest.approx(metric.get_all_statistics()[statistic], rel=1e-6)
    assert ours["missing_frames"] == (~kept).sum()


def test_a_camera_that_never_moves(tmp_path, capsys):
    write_kitti(tmp_path / "a.txt", np.tile(np.eye(4), (3, 1, 1)))
    assert figures(capsys, tmp_path / "a.txt", tmp_path / "a.txt")["ate_pct"] is None
    score(str(tmp_path / "a.txt"), str(tmp_path / "a.txt"), "sim3", as_json=False)
    printed = capsys.readouterr().out
    assert "stays in place" in printed and printed.splitlines()[-1].startswith("Scored 3 of 3")


def test_the_command_prints_json_only_and_stays_light(tmp_path):
    write_kitti(tmp_path / "truth.txt", drive(120))
    write_tum(tmp_path / "estimate.txt", np.arange(120) / 10, drive(120))
    script = (
        "import atexit, sys, panopose_flows.sync, panopose_flows.bench; from panopose_flows.cli import main;"
        "atexit.register(lambda: print(*{'torch', 'ray', 'prefect'} & set(sys.modules))); main()"
    )
    result = succeed(sys.executable, "-c", script, "score", "truth.txt", "estimate.txt", "--json", cwd=tmp_path)
    ours = json.loads(result.stdout)
    assert ours["alignment"] == "sim3" and ours["t_err_pct"] < 1e-6


def test_a_data_frame_with_w_first_and_a_lost_frame(tmp_path, capsys):
    write_tum(truth := tmp_path / "truth.txt", np.arange(20) / 10, drive(20))
    table = pd.DataFrame(np.loadtxt(truth), columns=["time", "x", "y", "z", "qx", "qy", "qz", "qw"])
    table.iloc[5, 1:] = np.nan
    table[["time", "x", "y", "z", "qw", "qx", "qy", "qz"]].to_csv(estimate := tmp_path / "estimate.csv")
    ours = figures(capsys, truth, estimate, "none")
    assert (ours["posed_frames"], ours["missing_frames"], ours["estimated_rows_without_pose"]) == (19, 1, 1)
    assert max(ours["ate_m"], ours["are_mean_deg"], ours["rre_mean_deg"]) < 1e-6
