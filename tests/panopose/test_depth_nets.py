import itertools
import math

import numpy as np
import pytest
import timm
import torch

from panopose.config import build_method, resolve_config
from panopose.errors import PanoPoseError
from panopose.geometry.camera import Equirectangular, pixel_centres, pixel_rays
from panopose.inference.model import Model
from panopose.networks.baselines import panoformer
from panopose.networks.baselines.panoformer import PanoFormer, TangentAttention, tangent_patches
from panopose.networks.depth_nets import DEPTH_NETS, CroCoDepthHead
from panopose.render import hall, render_frame, walk
from panopose.training.batch import Batch
from panopose.training.collapse import diagnose
from panopose.training.labels import LABEL
from panopose.training.loop import Trainer
from panopose.training.windows import Windows

CAMERA = Equirectangular(64, 32)
CPU = torch.device("cpu")
SWITCHES = ["model.rotation_steps=0", "model.fusion=false", "model.head=regression", "model.fitted_steps=0"]
SLOWER = {"resnet18": pytest.mark.slow, "resnet50": pytest.mark.slow} | dict.fromkeys(
    ["resnet34", "resnet101"], pytest.mark.long
)
EVERY_DEPTH_NET = [pytest.param(name, marks=SLOWER.get(name, ())) for name in DEPTH_NETS if name != "dinov2"]
"""The ResNets take most of the time, and other fast tests cover resnet18. `test_dinov2` has the one on features."""


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def frames():
    scene = hall(0)
    return np.stack([render_frame(scene, T, CAMERA)[0] for T in walk(scene, 12)[::3]])


def windows(frames, stage, starts=(0,)):
    starts = np.array(starts)
    images, labels = frames[starts[:, None] + np.arange(stage.windows.length)], None
    if stage.windows.labels:
        labels = np.zeros(images.shape[:2], LABEL)
        labels["part"], labels["in_heights"], labels["T_world_camera"] = 1, True, np.eye(4)
        labels["range"], labels["confidence"] = 2, 255
    return Windows(images, np.ones(images.shape[:-1], bool), starts, labels)


def batch(frames, stage, starts=(0,)):
    return Batch.from_windows(windows(frames, stage, starts), CPU)


def tiny(*overrides, method="panopose"):
    config = resolve_config(method, "tiny", ["train.batch_size=1", *overrides])
    return build_method(config), config


def updates(trainer, frames):
    return trainer.run(
        lambda stage, steps: (windows(frames, stage) for _ in steps), lambda stage: [windows(frames, stage)]
    )


def awaken(network):
    """Outputs and flows start at zero, where any network would be equivariant."""
    for parameter in network.parameters():
        if not parameter.any():
            torch.nn.init.normal_(parameter, std=0.05)
    return network


def check_that_it_learns(method, config, frames, folder):
    """Train through the stages on one window, then save and load."""
    trainer, reached, losses, rng = Trainer(method, config, CPU), set(), [], torch.get_rng_state()
    for update in updates(trainer, frames):
        reached |= {name for name, p in method.named_parameters() if p.grad is not None and p.grad.any()}
        losses += [update.scalars["train/loss"]] if update.stage == "photometric" else []
    assert torch.equal(torch.get_rng_state(), rng)
    assert losses[-1] < losses[0]
    assert {name for name, _ in method.named_parameters()} - reached == set()
    assert (trainer.state.finished, trainer.state.collapse) == (True, None)
    assert diagnose(method, batch(frames, method.stages()[1])) is None

    model = Model(method.eval(), config)
    model.save(folder / "model.safetensors")
    loaded = Model.load(folder)
    before, after = model.predict(*frames[:2]), loaded.predict(*frames[:2])
    assert loaded.config == config
    np.testing.assert_array_equal(after.T_first_second, before.T_first_second)
    np.testing.assert_array_equal(after.range_first, before.range_first)
    np.testing.assert_allclose(loaded.depth(frames[0]), before.range_first_alone, rtol=1e-4)


@pytest.mark.parametrize("name", EVERY_DEPTH_NET)
@pytest.mark.parametrize("head", ["solver", pytest.param("regression", marks=pytest.mark.slow)])
def test_a_depth_net_learns_in_all_its_parts_and_is_saved_whole(frames, tmp_path, name, head):
    method, config = tiny(f"model.depth_net={name}", f"model.head={head}")
    assert config.model.depth_net_name() == name
    check_that_it_learns(method, config, frames, tmp_path)


def test_the_papers_method_learns_in_all_its_parts_and_is_saved_whole(frames, tmp_path):
    check_that_it_learns(*tiny(method="panopose-paper"), frames, tmp_path)


@pytest.mark.parametrize("name", [name for name in EVERY_DEPTH_NET if name.values != ("croco",)])
def test_a_depth_net_has_no_seam(name):
    network, images = awaken(tiny(f"model.depth_net={name}")[0].depth_net), torch.rand(1, 3, 64, 128)
    with torch.no_grad():
        ranges, turned = (network(x, CAMERA.resized(128)) for x in (images, images.roll(32, -1)))
    assert [range_.shape[-1] for range_ in ranges] == [64, 32, 16, 8]
    assert ranges[0].log().std() > 0.01
    torch.testing.assert_close(turned[0], ranges[0].roll(16, -1), rtol=1e-3, atol=0)


def test_the_croco_head_has_no_seam_and_reads_four_blocks():
    head, layers = awaken(CroCoDepthHead(16, 8)), [torch.randn(1, 2, 4, 16, requires_grad=True) for _ in range(12)]
    ranges, turned = (head([x.roll(shift, 2).flatten(1, 2) for x in layers], CAMERA)[0] for shift in (0, 1))
    assert ranges.log().std() > 0.01
    torch.testing.assert_close(turned, ranges.roll(8, -1), rtol=1e-3, atol=0)
    ranges.sum().backward()
    assert [index for index, tokens in enumerate(layers) if tokens.grad is not None] == [2, 5, 8, 11]


@pytest.mark.parametrize("name", ["panoformer", "croco"])
def test_a_windows_losses_do_not_depend_on_its_batch(frames, name):
    method = awaken(tiny(f"model.depth_net={name}")[0]).train()
    stage = method.stages()[1]
    with torch.no_grad():
        together, alone = stage.losses(batch(frames, stage, (0, 1))), stage.losses(batch(frames, stage, (1,)))
    torch.testing.assert_close({key: loss[1:] for key, loss in together.items()}, alone, rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", [pytest.param("panoformer", marks=pytest.mark.slow), "croco"])
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(frames, tmp_path, name):
    unbroken, resumed = (Trainer(*tiny(f"model.depth_net={name}"), CPU) for _ in range(2))
    for update in updates(unbroken, frames):
        if update.done == 6:
            unbroken.save(tmp_path)
    resumed.load(tmp_path)
    assert len(list(updates(resumed, frames))) == 4
    torch.testing.assert_close(resumed.method.state_dict(), unbroken.method.state_dict(), rtol=0, atol=0)


def test_a_tangent_patch_has_the_same_shape_on_the_sphere_everywhere():
    rays = CAMERA.unproject(tangent_patches(CAMERA, CPU).double().numpy())
    np.testing.assert_allclose(rays[4], pixel_rays(CAMERA), atol=1e-5)
    plane = np.array([[x, y, 1 / math.tan(CAMERA.pixel_angle)] for y in (-1, 0, 1) for x in (-1, 0, 1)])
    plane /= np.linalg.norm(plane, axis=1, keepdims=True)
    cosines = np.einsum("ihwc,jhwc->hwij", rays, rays)
    np.testing.assert_allclose(cosines, np.broadcast_to(plane @ plane.T, cosines.shape), atol=1e-5)


def test_a_tangent_patch_is_square_at_the_equator_and_reaches_over_the_seam_and_the_pole():
    patches, centres = tangent_patches(CAMERA, CPU).numpy(), pixel_centres(CAMERA)
    square = [[x, y] for y in (-1, 0, 1) for x in (-1, 0, 1)]
    np.testing.assert_allclose(patches[:, 16, 10] - centres[16, 10], square, atol=0.03)
    np.testing.assert_allclose(patches[3, 16, 0], centres[16, 63], atol=0.03)
    np.testing.assert_allclose(patches[1, 0, 10], centres[0, 42], atol=1e-3)


def test_token_flow_moves_attention_across_the_seam():
    attention, tokens = TangentAttention(8, 2), torch.randn(1, 32, 64, 8)
    with torch.no_grad():
        attention.scores.weight.zero_()
        still = attention(tokens, CAMERA)
        attention.flow.bias.view(-1, 2)[:, 0] = 5
        torch.testing.assert_close(attention(tokens, CAMERA), still.roll(-5, 2), rtol=0, atol=1e-4)


def test_recomputing_blocks_leaves_the_gradient_as_it_is(monkeypatch):
    network, images = awaken(PanoFormer(8)), torch.rand(1, 3, 32, 64)
    kept = torch.autograd.grad(network(images, CAMERA)[0].sum(), network.stem.weight)
    monkeypatch.setattr(panoformer, "RECOMPUTE_ABOVE", 0)
    torch.testing.assert_close(torch.autograd.grad(network(images, CAMERA)[0].sum(), network.stem.weight), kept)


def test_croco_reads_range_off_the_pose_nets_encoder_which_runs_once(frames):
    method, passes = awaken(tiny("model.depth_net=croco")[0]), []
    method.predict_range(torch.rand(1, 3, 32, 64), CAMERA).sum().backward()
    reached = {name.split(".")[1] for name, p in method.pose_net.named_parameters() if p.grad is not None}
    assert reached == {"patch_embed", "enc_blocks"}
    method.pose_net.croco.enc_blocks[0].register_forward_hook(lambda _, inputs, tokens: passes.append(len(tokens)))
    stage = method.stages()[1]
    stage.losses(batch(frames, stage))
    assert passes == [3]


def test_weights_that_cannot_be_had_are_named_and_only_resnets_ask_for_any(monkeypatch):
    methods = {name: tiny(f"model.depth_net={name}", "model.pretrained=true")[0] for name in ("resnet34", "croco")}

    def offline(*_, **__):
        raise OSError

    monkeypatch.setattr(timm, "create_model", offline)
    methods["croco"].load_pretrained()
    with pytest.raises(PanoPoseError, match=r"timm/resnet34.*model\.pretrained=false"):
        methods["resnet34"].load_pretrained()


def test_a_depth_net_is_one_of_the_table_and_stays_with_its_run():
    with pytest.raises(PanoPoseError, match=r"model\.depth_net.*Choose from dinov2, resnet18, .*croco"):
        resolve_config(None, "tiny", ["model.depth_net=resnet19"])
    base = resolve_config(None, "tiny", ["model.depth_net=croco"])
    assert resolve_config(None, "quick", [], base).model.depth_net == "croco"
    with pytest.raises(PanoPoseError, match=r"model\.depth_net cannot differ"):
        resolve_config(None, "tiny", ["model.depth_net=resnet18"], base)


@pytest.mark.parametrize("preset", ["tiny", "quick", "paper"])
def test_the_papers_method_has_our_budget(preset):
    paper, ours = (resolve_config(method, preset, []) for method in ("panopose-paper", "panopose"))
    assert (paper.train, paper.data, paper.model.rotation_steps) == (ours.train, ours.data, ours.model.rotation_steps)
    assert paper.model.photometric_steps == ours.model.photometric_steps + ours.model.fitted_steps


def test_the_papers_method_has_none_of_our_losses_or_augmentations(frames):
    method, seen = tiny(method="panopose-paper")[0], []
    names = {stage.name: set(stage.losses(batch(frames, stage))) for stage in method.stages()}
    assert names == {"rotation": {"regressed"}, "photometric": {"photometric", "smoothness", "scale"}}
    stage = method.stages()[1]
    many = batch(frames, stage, (0,) * 8)
    many.generators[:] = map(np.random.default_rng, range(8))
    method.depth_net.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0]))
    stage.losses(many)
    middle = many.images[0, 1]
    likeness = torch.tensor([[correlation(image, x) for x in (middle, middle.flip(-1))] for image in seen])
    assert likeness.max(1).values.min() > 0.99
    assert set(likeness.argmax(1).tolist()) == {0, 1}


def correlation(first, second):
    """Of the least alike colour channel. Colour jitter leaves it near 1."""
    return min(torch.corrcoef(torch.stack(pair).flatten(1))[0, 1] for pair in zip(first, second, strict=True))


@pytest.mark.parametrize("setting", ["head=solver", "fitted_steps=5", "consistency=0.1", "teaching=1", "fitting=1"])
def test_the_papers_method_refuses_our_additions(setting):
    with pytest.raises(PanoPoseError, match=f"model.{setting.split('=')[0]}.*not in the paper.*--method panopose"):
        resolve_config("panopose-paper", "tiny", [f"model.{setting}"])


@pytest.mark.parametrize(
    "switches",
    [
        pytest.param(
            chosen, id=" ".join(chosen), marks={1: pytest.mark.slow, len(SWITCHES): ()}.get(count, pytest.mark.long)
        )
        for count in range(1, len(SWITCHES) + 1)
        for chosen in itertools.combinations(SWITCHES, count)
    ],
)
def test_components_switch_off_singly_and_together(frames, switches):
    rotation, fusion, solver, fitted = (switch not in switches for switch in SWITCHES)
    method, config = tiny(*switches)
    trainer = Trainer(method, config, CPU)
    terms = {update.stage: set(update.scalars) for update in updates(trainer, frames)}
    assert list(terms) == ["rotation"] * rotation + ["photometric"] + ["fitted"] * fitted
    assert ("train/taught_pose" in terms["photometric"]) == solver
    assert any("fusion" in key for key in method.state_dict()) == fusion
    assert (trainer.state.finished, trainer.state.collapse) == (True, None)
    assert np.isfinite(Model(trainer.best.eval(), config).predict(*frames[:2]).T_first_second).all()
