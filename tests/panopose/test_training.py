import itertools

import numpy as np
import pytest
import torch

from panopose.config import build_method, resolve_config
from panopose.geometry.camera import Equirectangular
from panopose.render import hall, render_frame, walk
from panopose.training.batch import Batch
from panopose.training.labels import LABEL
from panopose.training.loop import Trainer
from panopose.training.windows import Windows


def rendered(width, count):
    scene = hall(0)
    return np.stack(
        [render_frame(scene, T, Equirectangular(width, width // 2))[0] for T in walk(scene, count * 3)[::3]]
    )


@pytest.fixture(scope="module")
def frames():
    return rendered(64, 8)


def windows(frames, stage, step, size=2):
    starts = (step * size + np.arange(size)) % (len(frames) - 2)
    images = frames[starts[:, None] + np.arange(stage.windows.length)]
    fitted = made_up_labels(images.shape[:2]) if stage.windows.labels else None
    return Windows(images, np.ones(images.shape[:-1], bool), starts, fitted)


def made_up_labels(shape):
    labels = np.zeros(shape, LABEL)
    labels["part"], labels["in_heights"], labels["T_world_camera"] = 1, True, np.eye(4)
    labels["range"], labels["confidence"] = 2, 255
    return labels


def trainer(*overrides, preset="tiny"):
    config = resolve_config(None, preset, list(overrides))
    return Trainer(build_method(config), config, "cpu")


def updates(trainer, frames):
    size = trainer.config.train.batch_size
    return trainer.run(
        lambda stage, steps: (windows(frames, stage, step, size) for step in steps),
        lambda stage: [windows(frames, stage, 0, size)],
    )


@pytest.mark.parametrize("head", ["solver", "regression"])
def test_losses_fall_and_every_weight_is_trained(frames, head):
    run = trainer(f"model.head={head}", "model.rotation_steps=8", "model.photometric_steps=12", "train.weight_decay=0")
    start = {name: value.clone() for name, value in run.method.named_parameters()}
    losses = {}
    for update in updates(run, frames[:4]):
        losses.setdefault(update.stage, []).append(update.scalars["train/loss"])
    assert losses["rotation"][-1] < losses["rotation"][0]
    assert losses["photometric"][-1] < losses["photometric"][0]
    assert [name for name, value in run.method.named_parameters() if torch.equal(value, start[name])] == []
    assert (run.state.finished, run.state.collapse) == (True, None)


def test_a_windows_losses_do_not_depend_on_its_batch(frames):
    method = trainer().method.train()
    for stage in method.stages():
        together = stage.losses(Batch.from_windows(windows(frames, stage, 0), "cpu"))
        alone = stage.losses(Batch.from_windows(windows(frames, stage, 1, size=1), "cpu"))
        assert all(torch.allclose(together[name][1], alone[name][0], atol=1e-4) for name in together)


@pytest.mark.parametrize("stop", [2, 6], ids=["between stages", "within a stage"])
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(frames, tmp_path, stop):
    unbroken, resumed = trainer(), trainer()
    for update in updates(unbroken, frames):
        if update.done == stop:
            assert update.checkpoint
            unbroken.save(tmp_path)
    resumed.load(tmp_path)
    assert [update.done for update in updates(resumed, frames)] == list(range(stop + 1, 11))
    assert resumed.state == unbroken.state
    torch.testing.assert_close(resumed.method.state_dict(), unbroken.method.state_dict(), rtol=0, atol=0)


def test_the_best_model_outlives_a_divergence(frames):
    run = trainer("model.rotation_steps=0", "model.photometric_steps=20")
    steps = updates(run, frames)
    *_, validated = itertools.islice(steps, 4)
    healthy = {name: value.clone() for name, value in run.method.state_dict().items()}
    run.method.depth_net.encoder.conv1.weight.data.fill_(torch.nan)
    *_, last = steps
    assert validated.checkpoint and last.checkpoint
    assert last.done < 20
    assert "NaN" in run.state.collapse
    torch.testing.assert_close(run.best.state_dict(), healthy)


def test_constant_depth_stops_training_early(frames):
    run = trainer("model.rotation_steps=0", "model.photometric_steps=16", "train.learning_rate=1e-12")
    assert [update.done for update in updates(run, frames)] == [1, 2, 3, 4]
    assert run.state.collapse == "the depth is constant"


@pytest.mark.slow
def test_the_paper_preset_takes_a_step_at_its_full_size():
    """Of the photometric stage, which runs all that the others do. `test_devices` checks their shapes."""
    run = trainer("model.rotation_steps=0", "train.batch_size=1", "train.compile=false", preset="paper")
    step = next(updates(run, rendered(1024, 3)))
    assert step.stage == "photometric" and 0 < step.scalars["gradient_norm"] < np.inf
    # These start at zero, so the first step of a long warm-up shows in them, and not yet in the layers before them.
    assert run.method.depth_net.outputs.weight.any()
    assert run.method.solver.features_and_confidence.weight.any()
