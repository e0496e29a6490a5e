"""The method `panopose` on a KITTI tree with two cameras, from the plan to `track`, without Ray."""

import numpy as np
import pytest

from panopose.errors import PanoPoseError
from panopose.evaluation.metrics import metric_values
from panopose.geometry.camera import pixel_rays
from panopose.inference.model import Model
from panopose.render import render_frame
from panopose.training.labels import DRIVE_VIEW
from panopose.training.loop import Trainer
from panopose_flows.stages import label
from panopose_flows.stages.evaluate import evaluate
from panopose_flows.stages.fit import Job
from panopose_flows.track import track
from panopose_storage.store.training.labels import write_labels
from panopose_storage.store.training.stream import read_windows
from tests.drives import CAMERA, HEIGHT, STREET, plain_drive
from tests.flows.planning import plan_run
from tests.flows.test_baselines_on_drives import kitti, store  # noqa: F401

# ruff: noqa: F811


def test_a_drive_starts_from_the_base_model_and_keeps_its_cameras_height(kitti, tmp_path):
    plan = plan_run([str(kitti)], str(tmp_path), "panopose", "quick", overrides=["data.camera_height=1.2"])
    assert plan.from_base and plan.start.config.camera_model == "pinhole"
    assert plan.start.method.camera_height == 1.2
    assert plan_run([str(kitti)], str(tmp_path), preset="tiny").start.config.method == "ground"


@pytest.mark.parametrize("setting", ["model.fitted_steps=0", "model.rotation_steps=5", "model.depth_net=panoformer"])
def test_settings_that_only_suit_panoramas_are_refused(setting, kitti, tmp_path):
    with pytest.raises(PanoPoseError, match=r"Leave (it on|them out)"):
        plan_run([str(kitti)], str(tmp_path), "panopose", "tiny", overrides=[setting])


@pytest.mark.slow
def test_it_learns_metres_from_stereo_and_guides_the_tracker(kitti, store, tmp_path):
    steps = ["model.fitted_steps=60", "train.checkpoint_every=60", "train.learning_rate=3e-3"]
    start, untrained = (plan_run([str(kitti)], str(tmp_path), "panopose", "tiny", overrides=steps).start for _ in "ab")
    fitted = start.method.stages()[0]
    labels = Job(store, tmp_path).labels(fitted)
    for piece in labels.missing():
        write_labels(labels.file(piece), label._labels_of(piece, fitted.label, None, fitted.windows))
    images, poses = plain_drive()
    found = labels.read(next(one for one in store.sequences if one.name.endswith("00")), [4])[0]
    true, known = render_frame(STREET, poses[4], DRIVE_VIEW)[1], found["confidence"] > 0
    assert found["in_heights"] and known.mean() > 0.3
    assert np.median(np.abs(true[known] / (HEIGHT * found["range"][known]) - 1)) < 0.06

    def read(stage, steps=range(1)):
        spec = stage.windows
        return read_windows(store, "train", spec, seed=0, stage=stage.name, batch_size=2, steps=steps, labels=labels)

    run = Trainer(start.method, start.config, "cpu")
    assert {update.stage for update in run.run(read, read)} == {"fitted", "photometric"} and not run.state.collapse
    Model(run.best, run.config).save(tmp_path / "model.safetensors")
    model, true = Model.load(tmp_path), render_frame(STREET, poses[13], CAMERA)[1]
    near = (true > 0) & (true < 40) & (pixel_rays(CAMERA)[..., 1] > 0)
    after, before = (np.abs(one.depth(images[13], CAMERA)[near] / true[near] - 1).mean() for one in (model, untrained))
    assert after < 0.25 and after < before / 2
    assert model.depth(images[13], CAMERA, 2 * HEIGHT) == pytest.approx(2 * model.depth(images[13], CAMERA))

    trained = metric_values(evaluate(model, untrained, store, None).test_sets[-1].systems["trained"])
    assert trained["rtae_median_deg"] < 10
    path = track(str(kitti / "sequences" / "09"), str(tmp_path / "out"), run=str(tmp_path), exports=["depth"])
    assert np.linalg.norm(path.T_world_camera[-1, :3, 3]) == pytest.approx(3.5, rel=0.05)
