"""The solver network of the method `ground`."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from panopose.config import build_method, resolve_config
from panopose.frames.picture import Picture
from panopose.geometry.ground_relative import from_changes, to_changes
from panopose.geometry.pose import invert
from panopose.geometry.reframing import reframed
from panopose.networks.ground.fitting import Fit, Matches, improved
from panopose.render import render_frame
from panopose.render.paths import drive
from panopose.training.loop import Trainer
from panopose.training.windows import Windows
from tests.drives import CAMERA, HEIGHT, STREET, film, plain_drive


@cache
def untrained():
    return build_method(resolve_config("ground", "quick", []))


def odometry(method, pictures, camera=CAMERA):
    return method.odometry(pictures, camera, HEIGHT, [method.variants["trained"]])[0]


def test_exact_matches_give_their_parameters_whatever_stands_off_the_road():
    camera, changes = untrained().camera, torch.tensor([[0.01, -0.02, 0.1, 1.2, 0.01, 0.005, 0.01, 0.04]])
    generator = torch.Generator().manual_seed(0)
    rays = camera.unproject(torch.rand(400, 2, generator=generator) * torch.tensor([camera.width, camera.height]))
    is_road = (rays[None, :, 1] > 0.05) & (rays[None, :, 0].abs() < 0.4)
    true = Fit(changes, 0.1 * torch.rand(1, 400, generator=generator) * ~is_road)
    sure, fit = 1e-2 * torch.eye(2).expand(1, 400, 2, 2), Fit(0.8 * changes, torch.zeros(1, 400))
    matches = Matches(rays, true.landings(rays, camera), sure, 0.01 * ~is_road, torch.ones(1, 400))
    for _ in range(20):
        fit = improved(fit, matches, torch.zeros(1, 8), torch.ones(8), camera)
    torch.testing.assert_close(fit.changes, changes, atol=2e-3, rtol=0)
    torch.testing.assert_close(from_changes(to_changes(true.parameters)), true.parameters)


def test_a_lens_gives_the_step_that_an_ideal_camera_does():
    poses, lens = drive([0.7]), replace(CAMERA, distortion=(-0.25, 0.05))
    ideal, bent = ([Picture(render_frame(STREET, T, one)[0]) for T in poses] for one in (CAMERA, lens))
    steps = [odometry(untrained(), *case).steps[0, :3, 3] for case in [(ideal, CAMERA), (bent, lens), (bent, CAMERA)]]
    known, ignored = np.linalg.norm(steps[1:] - steps[0], axis=1)
    assert known < min(0.03, ignored / 2)


def test_a_standing_car_and_wholly_masked_frames_stand_still_and_blank_ones_get_a_pose():
    images = plain_drive()[0][:3]
    hidden = [Picture(image, np.zeros(image.shape[:2], bool)) for image in images]
    for pictures in hidden, [Picture(images[0])] * 3:
        np.testing.assert_allclose(odometry(untrained(), pictures).T_world_camera[:, :3, 3], 0, atol=0.02)
    assert np.isfinite(odometry(untrained(), [Picture(0 * image) for image in images]).T_world_camera).all()


def test_quick_keeps_the_papers_network_for_whoever_asks_for_it_or_has_one():
    released = resolve_config("ground", "quick", [], as_released=True)
    assert resolve_config("ground", "quick", ["model.head=regression"]) == released
    assert resolve_config("ground", "quick", ["model.reach=6"]) == released
    assert resolve_config(None, "quick", [], base=released) == released
    assert resolve_config(None, "quick", [], base=(ours := resolve_config("ground", "quick", []))) == ours
    assert (ours.model.head, resolve_config("ground", "paper", []).model.head) == ("solver", "regression")


@pytest.mark.slow
def test_stage_1_beats_the_untrained_network_and_the_mean_motion_on_a_later_stretch():
    config = resolve_config("ground", "quick", ["model.perceptual_steps=50", "train.batch_size=4"])
    trainer, generator = Trainer(build_method(config), config, "cpu"), np.random.default_rng(0)
    poses = drive([0.7] * 15 + [0.3, 0.5, 0.8, 1.1, 1.2, 0.9, 0.4])
    images, true = film(poses), (invert(poses[15:-1]) @ poses[16:])[:, :3, 3]
    camera = trainer.method.stages()[0].windows.camera
    frames = np.array([reframed(image, CAMERA, camera) for image in images[:15]])

    def pairs():
        chosen = frames[generator.integers(12, size=(4, 1)) + generator.integers(1, 4, (4, 1)) * [0, 1]]
        return Windows(chosen, np.ones(chosen.shape[:-1], bool), generator.integers(2**32, size=4), None, camera)

    list(trainer.run(lambda _, steps: (pairs() for _ in steps), lambda _: [pairs()], until="hem"))
    found = [odometry(one, map(Picture, images[15:])).steps[:, :3, 3] for one in (trainer.method, untrained())]
    after, before, constant = (np.linalg.norm(one - true, axis=1).mean() for one in [*found, true.mean(axis=0)])
    assert after < min(before / 2, constant / 3)
