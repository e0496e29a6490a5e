"""How networks that know metres are judged on a drive, with true poses and without."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from panopose.config import build_method, resolve_config
from panopose.errors import PanoPoseError
from panopose.evaluation.drives.depth import shown_truth
from panopose.evaluation.footage import steps_of
from panopose.evaluation.geometry import sure_poses
from panopose.evaluation.metrics import metric_values
from panopose.evaluation.scoring import Measured, score_set
from panopose.evaluation.systems import passes, tracking
from panopose.evaluation.verdict import write_verdict
from panopose.geometry.camera import Pinhole
from panopose.geometry.pose import pose_from
from panopose.inference.model import Model
from panopose_flows.request import Request
from panopose_flows.rescoring.command import _start, plan_scoring
from panopose_flows.stages.evaluate import store_sets
from panopose_storage.runs.checkpoints import START_FILE
from tests.drives import CAMERA, plain_drive
from tests.flows.test_baselines_on_drives import kitti, store  # noqa: F401
from tests.flows.test_kitti_depth import planted

# ruff: noqa: F811


@pytest.fixture(scope="module")
def model():
    config = resolve_config("panopose", "tiny", ["model.camera_height=1.1"], camera_model="pinhole")
    return Model(build_method(config).eval(), config)


def shortened(steps, factor):
    return pose_from(steps[:, :3, :3], factor * steps[:, :3, 3])


def test_without_true_poses_the_tracker_tells_steps_that_are_too_short(store):
    posed = store_sets(store, 64, 100)[-1]
    true, stretch = posed.true_steps, replace(posed.stretches[0], T_world_camera=None)
    footage = replace(posed, stretches=[stretch])
    sure = sure_poses(stretch, tracking(footage, {}, ())(stretch).plain)
    rows = {"trained": [Measured(true)], "untrained": [Measured(shortened(true, 0.5))]}
    result = score_set(footage, rows | {"unitless": [Measured(true, needs_scale=True)]}, [sure])
    right, short, unitless = (metric_values(one)["vs_tracker_translation_median_m"] for one in result.systems.values())
    step = np.linalg.norm(true[0, :3, 3])
    assert right < 0.05 * step and short == pytest.approx(step / 2, rel=0.1) and unitless is None
    verdict = write_verdict([result], None, "test", 0)
    assert verdict.startswith("Training helped") and "against the tracker's poses" in verdict


@pytest.mark.slow
def test_the_truth_does_not_scale_a_network_that_knows_metres(store, model, monkeypatch):
    footage = store_sets(store, 64, 100)[-1]
    true = steps_of(plain_drive()[1])[-1:]
    half_in_its_unit = shortened(true, 0.5 * 1.1 / footage.camera_height)[0]
    monkeypatch.setattr(model, "pose", lambda *_: half_in_its_unit)
    [own] = passes(footage, footage.stretches[0], {"trained": model}, (), None, None)
    found = metric_values(score_set(footage, {"trained": [own.measure()["trained"]]}).systems["trained"])
    assert found["translation_median_m"] == pytest.approx(np.linalg.norm(true[0, :3, 3]) / 2, rel=0.02)


def test_evaluate_compares_with_the_networks_that_the_run_started_from(model, kitti, tmp_path):
    run = planted(tmp_path / "run")
    (start := tmp_path / "run" / START_FILE).parent.mkdir()
    model.save(start)
    plan = plan_scoring(Request([str(kitti)], str(tmp_path / "out"), model=run))
    assert _start(plan).digest() == Model.load(start).digest()


def test_a_scan_is_pictured_as_range_with_its_points_grown():
    z = np.zeros((CAMERA.height, CAMERA.width), np.float32)
    z[50, 20] = 8
    shown = shown_truth(SimpleNamespace(sequence=SimpleNamespace(true_depth=lambda _: z)), 0, CAMERA)
    assert np.count_nonzero(shown) == 25
    assert shown[50, 20] == pytest.approx(8 / CAMERA.unproject(np.array([20.5, 50.5]))[2])


def test_a_camera_is_taken_as_opencv_gives_it():
    plain = Pinhole(640, 360, 500, 500, 320, 180, (-0.2, 0.1))
    assert Pinhole(640.0, 360.0, 500, 500, 320, 180, np.array([[-0.2, 0.1, 0, 0, 0]])) == plain
    assert type(replace(plain, width=640.0).width) is int and replace(plain, distortion=None).is_ideal


@pytest.mark.parametrize(
    "camera", [np.eye(3), (1, 2, 3, 4), replace(CAMERA, fx=0), replace(CAMERA, cx=np.nan), replace(CAMERA, fx=0.58)]
)
def test_what_is_no_camera_is_refused(model, camera):
    with pytest.raises(PanoPoseError, match="Pinhole"):
        model.depth(plain_drive()[0][0], camera)
