import itertools
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from panopose.config import build_method, resolve_config
from panopose.errors import PanoPoseError
from panopose.geometry.camera import Equirectangular, Pinhole
from panopose.geometry.image import ray_grid
from panopose.geometry.pose import invert
from panopose.inference.model import Model
from panopose.losses import curvature_loss, local_contrast
from panopose.methods.baseline import Frames, Triplets, at_target
from panopose.networks.baselines.bifuse import to_cube, to_panorama
from panopose.networks.baselines.dpt import NonLocal
from panopose.render import hall, render_frame, walk
from panopose.training.batch import Batch, image_tensor
from panopose.training.loop import Trainer
from panopose.training.windows import Windows

RIVALS = ["sfmlearner", "monodepth2", "nonlocal-dpt", "bifuse++"]
CAMERA = Equirectangular(64, 32)


@cache
def footage():
    scene = hall(0)
    poses = walk(scene, 8)[::2]
    images, ranges = map(np.stack, zip(*(render_frame(scene, T, CAMERA) for T in poses), strict=True))
    return images, torch.tensor(ranges).float(), poses


def windows(method, starts=(0, 1)):
    images = footage()[0][np.array(starts)[:, None] + np.arange(method.window_length)]
    return Windows(images, np.ones(images.shape[:-1], bool), np.array(starts))


def truth(order=(1, 0, 2)):
    """One window, the range of its target, and `T_source_target`."""
    images, ranges, poses = (part[list(order)] for part in footage())
    frames = Frames(image_tensor(images[None], "cpu"), torch.ones_like(ranges[None], dtype=torch.bool), CAMERA)
    return frames, ranges[:1], torch.tensor(invert(poses[1:]) @ poses[0]).float()[None]


@cache
def untrained(name):
    return build_method(resolve_config(name, "tiny", []))


@cache
def trained(name):
    config = resolve_config(name, "tiny", ["train.weight_decay=0"])
    run = Trainer(build_method(config), config, "cpu")
    batch = windows(run.method)
    return run, [update.scalars for update in run.run(lambda *_: itertools.repeat(batch), lambda _: [batch])]


@pytest.mark.parametrize("name", RIVALS)
def test_the_loss_falls_and_every_weight_is_trained(name):
    (run, steps), start = trained(name), dict(untrained(name).named_parameters())
    assert steps[-1]["train/loss"] < steps[0]["train/loss"]
    assert steps[-1]["train/photometric"] < steps[0]["train/photometric"]
    assert [key for key, value in run.method.named_parameters() if torch.equal(value, start[key])] == []
    assert (run.state.stage, run.state.done, run.state.collapse) == ("photometric", 10, None)


@pytest.mark.parametrize("name", RIVALS)
def test_a_windows_losses_depend_on_neither_its_batch_nor_torchs_generator(name):
    method, state = trained(name)[0].method.train(), torch.get_rng_state()
    both, alone = (method.losses(Batch.from_windows(windows(method, starts), "cpu")) for starts in [(0, 1), (1,)])
    torch.testing.assert_close({term: values[1:] for term, values in both.items()}, alone, atol=1e-5, rtol=1e-3)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("name", RIVALS)
def test_a_saved_baseline_predicts_the_same(name, tmp_path):
    run, (first, second) = trained(name)[0], footage()[0][:2]
    model = Model(run.method.eval(), run.config)
    model.save(tmp_path / "model.safetensors")
    loaded = Model.load(tmp_path)
    before, after = model.predict(first, second), loaded.predict(first, second)
    assert loaded.config == run.config and loaded.config.model.depth_net_name()
    np.testing.assert_array_equal(after.range_first, before.range_first)
    np.testing.assert_array_equal(loaded.pose(first, second), before.T_first_second)


@pytest.mark.parametrize("name", RIVALS)
def test_range_has_no_seam(name):
    method, image = trained(name)[0].method, truth()[0].images[:, 0]
    if name == "nonlocal-dpt":  # its tokens know their places, so those turn too
        method = build_method(resolve_config(name, "tiny", []))
        method.depth_net.positions.data.zero_()
    turned = method.predict_range(image.roll(32, -1), CAMERA).roll(32, -1)
    # A half turn shows BiFuse++ the floor and the ceiling upside down.
    difference = (turned / method.predict_range(image, CAMERA)).log().abs()
    assert difference[..., [0, -1]].mean() < 2 * difference.mean() + 1e-5


def test_the_pose_net_tells_ahead_from_behind():
    method, pair = trained("sfmlearner")[0].method, truth((0, 1))[0].images
    assert (method.predict_pose(pair) - method.predict_pose(pair.roll(32, -1)))[0, :3, 3].norm() > 1e-4


def test_masks_belong_to_the_middle_frame():
    frame_of_each_map = torch.tensor([[0, 1], [1, 2], [10, 11], [11, 12]])[..., None, None]
    assert at_target(frame_of_each_map).flatten().tolist() == [1, 1, 11, 11]


def test_explainability_gives_up_only_what_cannot_be_rebuilt():
    frames, range_, T = truth()
    images = frames.images.clone()
    images[:, 1:, :, :, 24:40] = 1 - images[:, 1:, :, :, 24:40].round()
    logits = torch.full((1, 2, 32, 64), 1.0, requires_grad=True)
    losses = untrained("sfmlearner").losses_at_scale(replace(frames, images=images), range_, T, logits)
    sum(losses.values()).backward()
    assert logits.grad[..., 8:24, 28:36].mean() > 0 > logits.grad[..., 8:24, :16].mean()


def test_second_order_smoothness_lets_a_slope_be():
    camera, slope = Pinhole(16, 8, 8, 8, 8, 4), 1 + torch.arange(16.0) + torch.arange(8.0)[:, None]
    assert curvature_loss(1 / slope[None], camera) < 1e-5 < 0.01 < curvature_loss(1 / (1 + slope[None] % 4), camera)


def test_monodepth2_needs_one_good_neighbour_and_ignores_a_standing_camera():
    def photometric(images, range_):
        ranges = [range_, torch.nn.functional.avg_pool2d(range_, 2)]
        return untrained("monodepth2").losses_of(Triplets(replace(frames, images=images), ranges, T, []))["photometric"]

    frames, range_, T = truth()
    hidden = torch.cat([frames.images[:, :2], torch.zeros_like(frames.images[:, :1])], dim=1)
    assert photometric(hidden, range_) < 1.6 * photometric(frames.images, range_)
    assert photometric(frames.images, range_) < photometric(frames.images, range_ / 4)
    photometric(frames.images[:, [0, 0, 0]], range_.requires_grad_()).backward()
    assert range_.grad.abs().max() == 0


def test_a_non_local_block_reaches_across_the_image():
    features = torch.rand(1, 8, 8, 16, generator=torch.Generator().manual_seed(0), requires_grad=True)
    NonLocal(8)(features)[0, :, 0, 0].sum().backward()
    assert features.grad[..., 4:, 6:10].abs().sum() > 0


def test_non_local_dpts_consistencies_are_least_at_the_truth():
    (frames, _, T), ranges, method = truth((0, 1)), footage()[1][None, :2], untrained("nonlocal-dpt")
    right = method.losses_of(frames, ranges, T[:, 0], invert(T[:, 0]))
    wrong = method.losses_of(frames, ranges * torch.tensor([1, 0.3])[:, None, None], T[:, 0], T[:, 0])
    assert right["pose_consistency"] < 1e-6 < 1e-3 < wrong["pose_consistency"]
    assert right["depth_consistency"] < wrong["depth_consistency"] / 5
    assert right["photometric"] < wrong["photometric"]


def test_the_cube_has_six_faces_and_gives_the_panorama_back():
    rays = ray_grid(CAMERA, torch.device("cpu"))[None]
    both = torch.cat([rays, -rays])
    axes = torch.nn.functional.normalize(to_cube(rays).mean((-2, -1)))
    assert axes.round().tolist() == [[0, 0, 1], [1, 0, 0], [0, 0, -1], [-1, 0, 0], [0, -1, 0], [0, 1, 0]]
    torch.testing.assert_close(to_panorama(to_cube(both), 64), both, atol=0.04, rtol=0)


def test_bifuse_passes_each_projection_to_the_other():
    fusion = untrained("bifuse++").depth_net.fusions[0]
    panorama, faces = (torch.randn(shape, requires_grad=True) for shape in [(1, 16, 8, 16), (6, 16, 4, 4)])
    new_panorama, new_faces, _ = fusion(panorama, faces)
    assert torch.autograd.grad(new_panorama.sum(), faces, retain_graph=True)[0].abs().sum() > 0
    assert torch.autograd.grad(new_faces.sum(), panorama)[0].abs().sum() > 0


def test_bifuse_ignores_errors_where_the_target_has_no_contrast():
    def photometric(columns):
        changed = images.clone()
        changed[:, 1:, ..., columns] += 0.5
        standing, logits = torch.eye(4).expand(1, 2, 4, 4), torch.zeros(1, 2, 32, 64)
        return untrained("bifuse++").losses_of(replace(frames, images=changed), range_, standing, logits)["photometric"]

    frames, range_, _ = truth()
    images = frames.images[:, [0, 0, 0]].clone()
    images[..., :32] = 0.25
    assert photometric(slice(8, 24)) < photometric(slice(40, 56)) / 50
    torch.testing.assert_close(local_contrast(images[:, 0].roll(9, -1)), local_contrast(images[:, 0]).roll(9, -1))


@pytest.mark.parametrize("preset", ["tiny", "quick", "paper"])
def test_only_the_first_two_follow_the_footages_camera(preset):
    kinds = [resolve_config(name, preset, [], camera_model="pinhole").camera_model for name in RIVALS]
    assert kinds == ["pinhole", "pinhole", "equirectangular", "equirectangular"]
    base = resolve_config("monodepth2", "tiny", [], camera_model="pinhole")
    assert resolve_config(None, preset, ["model.pretrained=false"], base).model.view() == base.model.view()


@pytest.mark.parametrize(("override", "words"), [("model.pretrained=true", "ImageNet"), ("model.width=96", "of 64")])
def test_a_bad_setting_is_one_line(override, words):
    with pytest.raises(PanoPoseError, match=words):
        resolve_config("monodepth2", "tiny", [override])


@pytest.mark.slow
@pytest.mark.parametrize("name", RIVALS)
def test_the_papers_networks_have_a_gradient(name):
    method = build_method(resolve_config(name, "paper", ["model.width=64"]))
    sum(method.losses(Batch.from_windows(windows(method, (0,)), "cpu")).values()).backward()
    assert all(weight.grad.isfinite().all() for weight in method.parameters())
