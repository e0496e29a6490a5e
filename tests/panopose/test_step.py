"""The loss and the step, eager, compiled and in bfloat16, give the values and gradients of the textbook's."""

import json
import os
import subprocess
import sys

import pytest
import roma
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from panopose.bench import training as bench
from panopose.bench.rows import interleaved
from panopose.bench.training import rendered_windows, steps, textbook_loss, textbook_steps
from panopose.compile import accelerated, can_compile
from panopose.config import build_method, resolve_config
from panopose.geometry.alignment import _moved
from panopose.geometry.camera import Equirectangular, Pinhole
from panopose.geometry.image import resize, wrap
from panopose.geometry.pose import pose_from
from panopose.losses import reprojection_loss
from panopose.training.batch import Batch
from panopose.training.loop import Trainer
from panopose.training.step import is_compiled, parts_named

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def rendered():
    return rendered_windows(3, 64)


@pytest.fixture
def compiler():
    if not can_compile(CPU):
        pytest.skip("needs a C++ compiler")


def assert_alike(found, wanted, share):
    for one, other in zip(found, wanted, strict=True):
        assert other.norm() > 0 and (one - other).norm() < share * other.norm()


@pytest.mark.parametrize("camera", [Equirectangular(64, 32), Pinhole(64, 32, 30, 30, 32, 16)], ids=lambda c: c.model)
def test_the_loss_is_the_textbooks(rendered, camera):
    windows, *truth = rendered
    batch = Batch.from_windows(windows, CPU)
    batch.masks[:, :, 20:, :9] = False
    range_, T = (torch.tensor(one, dtype=torch.float32, requires_grad=True) for one in truth)
    both = (loss(batch.images, batch.masks, 1.2 * range_, T, camera) for loss in (reprojection_loss, textbook_loss))
    assert_alike(*([one, *torch.autograd.grad(one.sum(), [range_, T])] for one in both), 2e-3)


def test_torch_still_has_the_private_settings_that_we_change():
    with accelerated(True):  # torch refuses to set one that it does not know
        assert torch._dynamo.config.recompile_limit == 64
        assert (torch._dynamo.config.optimize_ddp, torch._functorch.config.backward_pass_autocast) == (False, "off")


@pytest.mark.slow
def test_a_machine_without_a_compiler_still_trains(tmp_path):
    script = (
        "from panopose.bench.training import *; import panopose.config as c;"
        "config = c.resolve_config(None, 'tiny', ['train.compile=true', 'model.rotation_steps=0']);"
        "print(next(steps(config, torch.device('cpu'), rendered_windows(2, 64)[0])).scalars['gradient_norm'])"
    )
    bare = os.environ | {"CXX": "/no/compiler", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", script], env=bare, capture_output=True, text=True, check=True)
    assert "without torch.compile" in result.stderr
    assert json.loads(result.stdout) > 0


def first_step_config(*overrides):
    settings = ["model.rotation_steps=0", "train.batch_size=3", "train.max_gradient_norm=0.01", *overrides]
    return resolve_config(None, "tiny", settings)


def first_step(rendered, *overrides):
    """The loss, and the clipped gradient as Adam's first moments hold it."""
    trainer = Trainer(build_method(config := first_step_config(*overrides)), config, CPU)
    update = next(trainer.run(lambda *_: iter([rendered[0]]), list))
    assert update.scalars["gradient_norm"] > 0.01
    states = trainer.optimiser.state
    moments = [states[one]["exp_avg"].flatten() for one in trainer.method.parameters() if one in states]
    return torch.tensor(update.scalars["train/loss"]), torch.cat(moments) / (1 - 0.9)


@pytest.fixture(scope="module")
def by_hand(rendered):
    method = build_method(first_step_config()).train()
    (loss := sum(method.stages()[1].losses(Batch.from_windows(rendered[0], CPU)).values()).mean()).backward()
    gradient = torch.cat([one.grad.flatten() for one in method.parameters() if one.grad is not None])
    return loss, 0.01 * gradient / gradient.norm()


@pytest.mark.parametrize("passes", [1, 2, 9])
def test_a_step_follows_the_clipped_gradient_in_one_pass_or_several(rendered, by_hand, passes):
    assert_alike(first_step(rendered, f"train.accumulation={passes}"), by_hand, 5e-3)


@pytest.mark.slow
def test_a_compiled_step_is_the_eager_one(rendered, by_hand, compiler):
    with pytest.raises(RuntimeError, match="recompile"), torch.compiler.set_stance("fail_on_recompile"):
        first_step(rendered, "train.compile=true")  # so it does ask for the compiler
    assert_alike(first_step(rendered, "train.compile=true"), by_hand, 5e-3)


@pytest.mark.slow
def test_the_networks_that_a_gpu_compiles_in_bfloat16_are_compiled_once(rendered):
    """They are traced, forward and backward, but no code is generated: a GPU would not run a CPU's."""
    method, images = build_method(resolve_config(None, "tiny", [])).train(), Batch.from_windows(rendered[0], CPU).images

    def outputs():
        range_ = method.depth_net(images[:, 0], method.camera)[0]
        found = method.pose_net(method.pose_net.encode(images, method.camera)[-1], range_, method.camera)
        T, tokens = found.T_source_target, found.tokens
        first_layer = method.pose_net.croco.patch_embed.proj.weight
        return range_, T, tokens, *torch.autograd.grad(tokens[:, :, 0].sum(), first_layer)

    def traced(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    wanted, parts, graphs = outputs(), (parts_named(method, method.fused), parts_named(method, method.heavy)), []
    for _ in range(2):
        with accelerated(True, *parts), torch.compiler.set_stance(force_backend=traced):
            found = outputs()
        assert_alike(found, wanted, 0.05)
        assert len(graphs) == 3  # the ResNet, and one for each kind of block


@pytest.mark.parametrize("size", [(8, 16), (7, 16)], ids=str)
@pytest.mark.parametrize("width", [8, 4])
def test_a_reduced_image_is_the_pooled_one(size, width):
    image = torch.arange(6.0 * size[0] * size[1]).view(2, 3, *size).sin()
    wanted = torch.nn.functional.avg_pool2d(image, 16 // width)
    assert_alike([resize(image, width, True), resize(image.requires_grad_(), width, True)], [wanted] * 2, 1e-6)


@pytest.mark.parametrize("angle", [0, 1e-7, 1e-3, 2])
def test_a_solver_step_and_its_gradient_are_those_of_a_rotation_vector(angle):
    T = pose_from(roma.rotvec_to_rotmat(torch.tensor([[0.3, -1, 0.2]])), torch.ones(1, 3))
    step = torch.tensor([[0.6 * angle, 0, -0.8 * angle, 1, 2, 3]], requires_grad=True)
    both = _moved(T, step), T @ pose_from(roma.rotvec_to_rotmat(step[:, :3].double()).float(), step[:, 3:])
    weights = torch.arange(16.0).view(4, 4).cos()
    assert_alike(*([one, *torch.autograd.grad((one * weights).sum(), step)] for one in both), 1e-5)


def test_wrapping_keeps_the_layout_and_the_gradient():
    maps = torch.arange(120.0).view(2, 4, 5, 3).movedim(-1, 1).requires_grad_()
    found, wanted = wrap(maps, 2), torch.cat([maps[..., -2:], maps, maps[..., :2]], dim=-1)
    assert found.is_contiguous(memory_format=torch.channels_last)
    assert_alike(*([one, *torch.autograd.grad(one.square().sum(), maps)] for one in (found, wanted)), 1e-7)


@pytest.mark.parametrize("optimiser", ["adamw", "sgd"])
def test_a_first_step_without_a_finite_gradient_changes_nothing(rendered, optimiser):
    config = resolve_config(
        None, "tiny", ["model.rotation_steps=0", "train.batch_size=3", f"train.optimiser={optimiser}"]
    )
    trainer = Trainer(build_method(config), config, CPU)
    hook = trainer.method.pose_net.head.vote.weight.register_hook(lambda gradient: gradient * torch.nan)
    updates = trainer.run(lambda *_: iter([rendered[0]] * 2), list)
    next(updates)
    torch.testing.assert_close(trainer.method.state_dict(), trainer.best.state_dict(), rtol=0, atol=0)
    hook.remove()
    next(updates)
    assert all(weights.isfinite().all() for weights in trainer.method.parameters())


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.types = {}

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        self.types.setdefault(operation.__name__.partition(".")[0], set()).add(getattr(result, "dtype", None))
        return result


@pytest.mark.parametrize("stage", [0, 1], ids=["rotation", "photometric"])
def test_the_losses_never_ask_the_device_for_a_value(rendered, stage):
    losses = build_method(resolve_config(None, "tiny", [])).stages()[stage].losses
    losses(Batch.from_windows(rendered[0], CPU))  # fills the caches of grids
    with Operations() as seen:
        sum(losses(Batch.from_windows(rendered[0], CPU)).values()).sum().backward()
    assert "convolution" in seen.types
    assert not seen.types.keys() & {"_local_scalar_dense", "nonzero", "masked_select", "_linalg_check_errors", "equal"}


def test_geometry_stays_in_float32_beside_networks_in_bfloat16(rendered):
    method = build_method(resolve_config(None, "tiny", []))
    losses = method.stages()[1].losses
    wanted = sum(losses(Batch.from_windows(rendered[0], CPU)).values())
    with accelerated(False, heavy=parts_named(method, method.heavy)), Operations() as seen:
        found = sum(losses(Batch.from_windows(rendered[0], CPU)).values())
    assert torch.bfloat16 in seen.types["convolution"] & seen.types["addmm"]
    assert seen.types["atan2"] == seen.types["grid_sampler_2d"] == {torch.float32}
    assert_alike([found], [wanted], 0.02)
    assert torch.equal(sum(losses(Batch.from_windows(rendered[0], CPU)).values()), wanted)


def test_short_stages_are_not_compiled():
    config = resolve_config(None, "quick", [])
    with torch.device("meta"):
        method = build_method(config)
    assert not any(is_compiled(method, stage, config.train, CPU) for stage in method.stages())


def test_the_benchmarks_baseline_minimises_the_same_loss(rendered, monkeypatch):
    monkeypatch.setattr(bench, "can_compile", lambda device: False)
    given = first_step_config("model.fitted_steps=0"), CPU, rendered[0]
    assert next(textbook_steps(*given)) == pytest.approx(next(steps(*given)).scalars["train/loss"], rel=1e-3)


def test_interleaved_runs_take_turns_at_going_first():
    clock = iter(range(6))
    assert interleaved(lambda: next(clock), lambda: next(clock), 3) == (3, 2)
