"""`run` and `track` on a dash camera's folder."""

import json
import os

import av
import numpy as np
import pytest
import ray

import panopose
from panopose.errors import PanoPoseError
from panopose.geometry.pose import invert
from panopose.render.paths import drive
from panopose_flows.track import track
from panopose_storage.trajectory import read_tum, write_tum
from tests.clips import write_folder
from tests.drives import CAMERA, HEIGHT, INTRINSICS, film
from tests.flows.planning import plan_run
from tests.flows.running import PANOPOSE, PUBLISHED, TINY, names, succeed, traced

POSES = drive([0.3] * 29)
DASH = {"intrinsics": INTRINSICS, "camera_height": HEIGHT}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = write_folder(tmp_path_factory.mktemp("dash") / "drive", film(POSES))
    write_tum(folder / "poses.txt", np.arange(len(POSES)), POSES)
    return str(folder)


@pytest.fixture(scope="module")
def run(ray_cluster, source, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    cluster = os.environ | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}
    options = [*TINY, "--workers", "2", "--intrinsics", INTRINSICS, "--camera-height", HEIGHT]
    succeed(PANOPOSE, "run", source, "--out", out, *options, env=cluster)
    return out


def test_a_drive_is_trained_as_ground_and_needs_a_height(source, walk, tmp_path):
    lens = [f"data.intrinsics={INTRINSICS}"]
    assert (
        plan_run([source], str(tmp_path), preset="tiny", overrides=[*lens, "data.camera_height=1"]).start.config.method
        == "ground"
    )
    with pytest.raises(PanoPoseError, match="Give --camera-height"):
        plan_run([source], str(tmp_path), preset="tiny", overrides=lens)
    with pytest.raises(PanoPoseError, match="ground cannot learn from equirectangular frames"):
        plan_run([walk], str(tmp_path), method="ground", preset="tiny")


def test_track_needs_no_model_and_films_its_compositions(source, tmp_path):
    options = ["--intrinsics", INTRINSICS, "--camera-height", HEIGHT, "--end", 12, "--export", "video,kitti"]
    assert not traced("track", source, "--out", tmp_path, *options)[1] & {"torch", "numba"}
    assert read_tum(tmp_path / "trajectory.txt")[1][-1, 2, 3] == pytest.approx(3.3, rel=0.03)
    with av.open(tmp_path / "video" / "compositions.mp4") as film_:
        assert [(frame.width, frame.height) for frame in film_.decode(video=0)] == [(416, 384)] * 12


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "--projection pinhole"),
        ({"intrinsics": "1,2,3"}, "FX,FY,CX,CY"),
        ({"variant": "hem-test", **DASH}, "--model"),
        ({"network_only": True, "run": "run", "exports": ["depth"], **DASH}, "needs tracked points"),
        ({"variant": "hem", "run": "run", **DASH}, "no such variant"),
        ({"variant": "hem-test", "run": "run", "intrinsics": INTRINSICS}, "--camera-height"),
    ],
)
def test_a_bad_option_is_one_line(source, tmp_path, options, words):
    with pytest.raises(PanoPoseError, match=words):
        track(source, str(tmp_path / "out"), **options)


@pytest.mark.slow
def test_a_run_has_both_stages_and_reports_every_variant(run):
    assert names(run) >= {*PUBLISHED, "pre-trained.safetensors"}
    metrics = json.loads((run / "metrics.json").read_text())
    rows = {row["system"]: row for row in metrics["results"]}
    assert list(rows) == [
        "pre-trained",
        "trained",
        "hem-test",
        "hem-train-test",
        "fitted",
        "untrained",
        "constant-motion",
    ]
    assert all(np.isfinite([row["rre_median_deg"], row["translation_median_m"]]).all() for row in rows.values())
    assert rows["hem-train-test"]["translation_median_m"] < 0.03 < rows["trained"]["translation_median_m"]
    assert {row["gap"] for row in metrics["by_gap"]} == set(range(1, 11))
    assert "Warp compositions" in (run / "report.html").read_text()


@pytest.mark.slow
def test_each_variant_tracks_with_its_own_networks(run, source, walk, tmp_path):
    def step(variant):
        result = track(source, str(tmp_path / variant), run=str(run), variant=variant, end="2", **DASH)
        return invert(result.T_world_camera[0]) @ result.T_world_camera[1]

    for variant, file in [("pre-trained", "pre-trained.safetensors"), ("hem-train", "model.safetensors")]:
        expected = panopose.load(run / file).predict(*film(POSES[:2]), camera=CAMERA).T_first_second
        np.testing.assert_allclose(step(variant), expected, atol=1e-4)
    for variant in ("hem-test", "hem-train-test"):
        np.testing.assert_allclose(step(variant), invert(POSES[0]) @ POSES[1], atol=0.03)
    with pytest.raises(PanoPoseError, match="this model is for pinhole frames"):
        track(walk, str(tmp_path / "panoramas"), run=str(run))
