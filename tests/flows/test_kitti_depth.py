"""Depth on a rendered drive in KITTI's raw layout, from its files to the verdict."""

import json
from dataclasses import astuple
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from panopose.config import build_method, resolve_config
from panopose.errors import PanoPoseError
from panopose.evaluation.drives.depth import measure_depth
from panopose.geometry.camera import pixel_rays
from panopose.inference.model import Model
from panopose.metrics.kitti_depth import frame_errors, kitti_metrics, scored_pixels
from panopose.render import render_frame
from panopose.settings import DataSettings
from panopose_flows import commands
from panopose_flows.aggregate.files import markdown
from panopose_flows.aggregate.reading import read_results
from panopose_flows.nightly.history import read_history
from panopose_flows.nightly.judging import Rule
from panopose_flows.nightly.scoring import find_footage, score_models, shortfalls, store_test_footage
from panopose_flows.request import Request
from panopose_flows.rescoring.command import plan_scoring
from panopose_flows.rescoring.footage import learned_from
from panopose_flows.stages.evaluate import store_sets
from panopose_storage.files import to_path
from panopose_storage.runs.finished import finished_runs
from panopose_storage.store.intake import take_in
from tests.drives import CAMERA, HEIGHT, STREET, plain_drive
from tests.flows.planted import plant_run
from tests.kitti_trees import line, write_numbered, write_odometry, write_raw, write_scan
from tests.stores import store_here

DRIVE, WITH_DEPTH = "2011_09_26/2011_09_26_drive_0001_sync", (5, 8)


def true_range(index):
    return render_frame(STREET, plain_drive()[1][index], CAMERA)[1]


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    root = tmp_path_factory.mktemp("raw")
    write_numbered(root / DRIVE / "image_02/data", plain_drive()[0], 10)
    P = [[CAMERA.fx, 0, CAMERA.cx - 0.5, 0], [0, CAMERA.fy, CAMERA.cy - 0.5, 0], [0, 0, 1, 0]]
    calibration = line("S_rect_02", [CAMERA.width, CAMERA.height]) + line("P_rect_02", P)
    (root / "2011_09_26/calib_cam_to_cam.txt").write_text(calibration)
    (maps := root / DRIVE / "proj_depth/groundtruth/image_02").mkdir(parents=True)
    for index in WITH_DEPTH:
        z = true_range(index) * pixel_rays(CAMERA)[..., 2]
        cv2.imwrite(maps / f"{index:010d}.png", (256 * z.clip(max=255)).round().astype(np.uint16))
    (root / "eigen.txt").write_text(f"{DRIVE} 8 l\n{DRIVE} 9 l\n")
    return root


def planted(folder, sources=()):
    config = resolve_config("monodepth2", "tiny", [], camera_model="pinhole")
    plant_run(folder, sources=sources, weights=False, method="monodepth2")
    record = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(record | config.model_dump(mode="json")))
    Model(build_method(config), config).save(folder / "model.safetensors")
    return str(folder)


def test_the_seven_metrics_with_and_without_median_scaling():
    found = frame_errors(np.array([10.0, 20, 50]), np.array([24.0, 40, 200]), is_metric=True)
    rmse_log = np.sqrt((np.log(1.2) ** 2 + np.log(1.6) ** 2) / 3)  # 100 m counts as 80
    assert astuple(found.scaled) == pytest.approx((0.8 / 3, 18.4 / 3, np.sqrt(904 / 3), rmse_log, 2 / 3, 2 / 3, 1))
    assert found.unscaled.abs_rel == pytest.approx(1)
    metrics = kitti_metrics([found, frame_errors(np.ones(2), np.array([1, np.nan]), True)])
    assert (metrics.scaled, metrics.frames, metrics.failed) == (found.scaled, 1, 1)


def test_gargs_crop_and_the_cap():
    scored = np.argwhere(scored_pixels(np.full((375, 1242), 79.0)))
    assert [*scored.min(axis=0), *scored.max(axis=0)] == [153, 44, 370, 1196]
    assert not scored_pixels(np.full((375, 1242), 80.0)).any()


def test_true_range_scores_no_error_in_the_metres_of_the_footages_camera(raw, tmp_path):
    store = store_here(take_in([str(raw)]), tmp_path, DataSettings()).all_held_out()
    (stretch,) = store_sets(store, 384, 100)[0].stretches
    exact = SimpleNamespace(
        depth=lambda *_: true_range(8).clip(min=0.1) * 2 / HEIGHT,
        method=SimpleNamespace(camera_height=2),
        config=resolve_config("monodepth2", "tiny", []),
    )
    rows = measure_depth({"exact": exact}, ["constant-motion"], stretch, (8,), HEIGHT)
    assert stretch.depth_frames == WITH_DEPTH and rows["exact"].depths[0].unscaled.abs_rel < 1e-3
    assert rows["constant-motion"].depths[0].scaled.abs_rel > 0.2 and not rows["constant-motion"].depths[0].unscaled


@pytest.mark.parametrize(
    ("given", "message"), [({}, "No footage was given"), ({"sources": "x", "overrides": "train.seed=1"}, "only data")]
)
def test_evaluate_refuses(tmp_path, given, message):
    with pytest.raises(PanoPoseError, match=message):
        plan_scoring(Request.of(model="base", out=str(tmp_path), **given))


@pytest.mark.parametrize("has_store", [True, False])
def test_a_run_on_odometry_has_learned_from_the_raw_drive_that_it_was_cut_from(tmp_path, has_store):
    settings, odometry, run = DataSettings(auto_mask=False), tmp_path / "odometry", to_path(tmp_path / "run")
    write_odometry(odometry, 3)
    write_raw(tmp_path / "raw").rename(tmp_path / "raw" / DRIVE.replace("0001", "0067"))
    write_raw(tmp_path / "raw", 5)
    trained, tested = take_in([str(odometry)]), store_here(take_in([str(tmp_path / "raw")]), tmp_path / "s", settings)
    if has_store:
        store_here(trained, run / "store", settings)
    seen = learned_from(run, {"inputs": {"footage": trained.record()}}, tested.sequences)
    assert [one.name for one in seen] == [DRIVE.replace("0001", "0067")]


def test_a_night_takes_a_list_from_a_store_of_scans_and_says_what_it_cannot_score(tmp_path):
    drive = write_raw(tmp_path / "raw")
    write_odometry(tmp_path / "raw", 4)
    (maps := drive / "proj_depth/groundtruth/image_02").mkdir(parents=True)
    (maps / "0000000001.png").touch()
    write_scan(drive, 1, [[0, 1, 10]])
    empty = write_scan(drive, 2, np.zeros((0, 3)))
    store_here(take_in([str(tmp_path / "raw")]), tmp_path / "s", DataSettings(auto_mask=False, true_depth="scans"))
    sources = [str(tmp_path / "s"), str(listed := tmp_path / "eigen.txt")]
    listed.write_text(f"{DRIVE} 1 l\n{DRIVE} 2 l")
    stores = store_test_footage(find_footage(sources), to_path(tmp_path))
    assert [one.summary.true_depth.kind for one in stores["pinhole"][0].sequences] == ["scans"]
    some, bad = shortfalls(stores)
    assert some.startswith("Only 1 of the 2 frames of eigen.txt") and str(empty) in bad
    listed.write_text(f"{DRIVE} 1 r")
    with pytest.raises(PanoPoseError, match="none of its frames can be scored"):
        find_footage(sources)


@pytest.mark.slow
def test_evaluate_scores_a_run_beside_stereo_and_tells_what_it_learned_from(raw, tmp_path, ray_cluster):
    def evaluated(run, *sources):
        out = tmp_path / "out"
        overrides = [f"data.width={CAMERA.width}"]
        commands.evaluate(Request(list(map(str, sources)), str(out), model=run, overrides=overrides, overwrite=True))
        metrics = json.loads((out / "metrics.json").read_text())
        return metrics, {row["system"]: row for row in metrics["results"] if row["kitti_covered_frames"]}

    metrics, rows = evaluated(planted(tmp_path / "other"), raw)
    assert metrics["held_out"] and "the depth benchmark's PNGs of 2 frames" in metrics["verdict"]
    assert rows["stereo"]["kitti_covered_unscaled_abs_rel"] < 0.1 < rows["trained"]["kitti_covered_abs_rel"]
    assert rows["trained"]["kitti_frames"] == 2 and rows["trained"]["kitti_unscaled_abs_rel"] is None
    assert "KITTI depth beside stereo" in (tmp_path / "out/report.html").read_text()
    assert "KITTI depth beside stereo" in markdown(read_results([str(tmp_path / "out")]))

    metrics, rows = evaluated(planted(tmp_path / "same", [raw]), raw, raw / "eigen.txt")
    assert not metrics["held_out"] and "Only 1 of the 2 frames of eigen.txt" in metrics["verdict"]
    assert (rows["trained"]["test_set"], rows["trained"]["kitti_frames"]) == ("eigen.txt", 1)


@pytest.mark.slow
def test_a_night_judges_the_depth_of_listed_frames(raw, tmp_path, ray_cluster):
    planted(tmp_path / "runs/a")
    (out := to_path(tmp_path / "nightly")).mkdir()
    stores = store_test_footage(find_footage([str(raw), str(raw / "eigen.txt")]), out)
    assert not score_models(finished_runs(tmp_path / "runs"), stores, out)
    listed = read_history(out).query("test_set == 'eigen.txt'")
    assert listed.kitti_frames.tolist() == [1] and Rule(0.1).metrics_of(listed) == ["kitti_abs_rel"]
