"""SfMLearner and MonoDepth2 on a KITTI tree with two cameras, from the plan to the metrics, without Ray."""

import numpy as np
import pytest

from panopose.errors import PanoPoseError
from panopose.evaluation.metrics import metric_values
from panopose.geometry.camera import Pinhole
from panopose.geometry.reframing import reframed
from panopose.inference.model import Model
from panopose.training.loop import Trainer
from panopose_flows.stages.evaluate import evaluate
from panopose_flows.track import track
from panopose_storage.files import to_path
from panopose_storage.store.intake import take_in
from panopose_storage.store.training.stream import read_windows
from panopose_storage.trajectory import write_kitti
from tests.drives import CAMERA, plain_drive
from tests.flows.planning import plan_run
from tests.kitti_trees import line, write_numbered
from tests.stores import store_here

CAMERAS = {"00": CAMERA, "01": Pinhole(300, 100, 190, 195, 153, 46), "09": CAMERA}


@pytest.fixture(scope="module")
def kitti(tmp_path_factory):
    root, (images, poses) = tmp_path_factory.mktemp("kitti"), plain_drive()
    (root / "poses").mkdir()
    for (name, camera), part in zip(CAMERAS.items(), [slice(0, 10), slice(0, 10), slice(10, 16)], strict=True):
        folder = root / "sequences" / name
        write_numbered(folder / "image_0", [reframed(one, CAMERA, camera) for one in images[part]], 6)
        P = [[camera.fx, 0, camera.cx - 0.5, 0], [0, camera.fy, camera.cy - 0.5, 0], [0, 0, 1, 0]]
        (folder / "calib.txt").write_text("".join(line(f"P{k}", P) for k in range(4)))
        np.savetxt(folder / "times.txt", 0.1 * np.arange(len(poses[part])))
        write_kitti(root / "poses" / f"{name}.txt", poses[part])
    return root


@pytest.fixture(scope="module")
def store(kitti, tmp_path_factory):
    path, intake = to_path(str(tmp_path_factory.mktemp("store"))), take_in([str(kitti)], [], None, None)
    settings = plan_run([str(kitti)], str(path), "monodepth2", "tiny").start.config.data
    return store_here(intake, path, settings)


@pytest.mark.parametrize("name", [pytest.param("sfmlearner", marks=pytest.mark.slow), "monodepth2"])
def test_a_baseline_learns_from_two_cameras_and_gets_the_driving_metrics(name, kitti, store, tmp_path):
    def read(stage, steps=range(1)):
        return read_windows(store, "train", stage.windows, seed=0, stage=stage.name, batch_size=2, steps=steps)

    start, untrained = (plan_run([str(kitti)], str(tmp_path), name, "tiny").start for _ in range(2))
    assert len({span.sequence.camera for span in store.spans("train")}) == 2
    run = Trainer(start.method, start.config, "cpu")
    checked = [update.scalars["validation/loss"] for update in run.run(read, read) if update.checkpoint]
    assert checked[-1] < checked[0] and run.state.collapse is None
    Model(run.best, run.config).save(tmp_path / "model.safetensors")
    model = Model.load(tmp_path)
    assert model.config.camera_model == "pinhole"

    systems = evaluate(model, untrained, store, None).test_sets[-1].systems
    assert list(systems) == ["trained", "fitted", "untrained", "constant-motion"]
    found = metric_values(systems["trained"])
    assert np.isfinite([found[key] for key in ("translation_median_m", "ate_unaligned_m", "photometric_mean")]).all()
    assert systems["trained"].pose.scale == pytest.approx(1)  # its steps are metres already


def test_a_baseline_guides_the_tracker_but_has_no_variants(kitti, tmp_path):
    plan_run([str(kitti)], str(tmp_path), "sfmlearner", "tiny").start.save(tmp_path / "model.safetensors")
    source, run = str(kitti / "sequences" / "09"), str(tmp_path)
    with pytest.raises(PanoPoseError, match="need a run of ground, and this is sfmlearner"):
        track(source, str(tmp_path / "out"), run=run, network_only=True)
    path = track(source, str(tmp_path / "out"), run=run).T_world_camera
    assert np.linalg.norm(path[-1, :3, 3]) == pytest.approx(3.5, rel=0.05)


@pytest.mark.parametrize("name", ["nonlocal-dpt", "bifuse++"])
def test_the_other_two_refuse_a_drive(name, kitti, tmp_path):
    with pytest.raises(PanoPoseError, match="cannot learn from pinhole frames"):
        plan_run([str(kitti)], str(tmp_path), name, "tiny")
