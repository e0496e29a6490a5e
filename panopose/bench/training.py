"""The loss and the whole training step, each beside what a competent user of torch would write."""

import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from panopose.bench.rows import Row, interleaved
from panopose.compile import accelerated, can_compile, has_bfloat16, kernel
from panopose.config import Config, build_method, resolve_config
from panopose.geometry.camera import Camera, Equirectangular
from panopose.geometry.image import area_grid, pad, ray_grid, sample
from panopose.geometry.pose import invert, transform
from panopose.losses import reprojection_loss, smoothness_loss
from panopose.methods.panopose import PanoPose
from panopose.methods.panopose_settings import PanoPoseSettings
from panopose.render import hall, render_frame, walk
from panopose.training.batch import Batch
from panopose.training.loop import Trainer, Update
from panopose.training.step import parts_named
from panopose.training.windows import Windows

RENDER_WIDTH = 512
ONE_LONG_STAGE = ["model.rotation_steps=0", "model.fitted_steps=0", "model.photometric_steps=100000"]


def bench_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def bench_config(device: torch.device, *overrides: str) -> Config:
    """The preset that fills the device, as a long run of its photometric stage, with nothing to download."""
    steady = [*ONE_LONG_STAGE, "model.pretrained=false", "train.checkpoint_every=100000", *overrides]
    return resolve_config("panopose", "paper" if device.type == "cuda" else "quick", steady)


def rendered_windows(count: int, width: int) -> tuple[Windows, np.ndarray, np.ndarray]:
    """With each window's true range and `T_source_target`. Its target comes first."""
    scene, camera = hall(0), Equirectangular(RENDER_WIDTH, RENDER_WIDTH // 2)
    poses = walk(scene, 2 * count + 4)[::2]
    frames = [render_frame(scene, T, camera) for T in poses]
    images, ranges = (
        np.stack([cv2.resize(one, (width, width // 2)) for one in kind]) for kind in zip(*frames, strict=True)
    )
    rows = np.array([[first + 1, first, first + 2] for first in range(count)])
    windows = Windows(images[rows], np.ones(images[rows].shape[:-1], bool), np.arange(count))
    return windows, ranges[rows[:, 0]], invert(poses[rows[:, 1:]]) @ poses[rows[:, :1]]


def loss(rounds: int = 15) -> list[Row]:
    device = bench_device()
    windows, *truth = rendered_windows(*((8, 1024) if device.type == "cuda" else (2, 512)))
    batch = Batch.from_windows(windows, device)
    range_, T = (torch.tensor(one, dtype=torch.float32, device=device, requires_grad=True) for one in truth)

    def forward_and_backward(function: Callable[..., Tensor], images: Tensor) -> None:
        with accelerated(can_compile(device)):
            torch.autograd.grad(function(images, batch.masks, range_, T, batch.camera).sum(), [range_, T])

    ours = _timer(partial(forward_and_backward, reprojection_loss, batch.images), device)
    layouts = batch.images, batch.images.movedim(2, -1).contiguous().movedim(-1, 2)
    baselines = [_timer(partial(forward_and_backward, textbook_loss, images), device) for images in layouts]
    return [Row("loss", *interleaved(ours, lambda: min(one() for one in baselines), rounds), "ms")]


def step(rounds: int = 15) -> list[Row]:
    device = bench_device()
    config = bench_config(device, *["train.batch_size=2"] * (device.type == "cuda"))  # two models share its memory
    windows, *_ = rendered_windows(config.train.batch_size, config.model.width)
    ours, baseline = (_timer(partial(next, loop(config, device, windows)), device) for loop in (steps, textbook_steps))
    return [Row("step", *interleaved(ours, baseline, rounds), "ms")]


def steps(config: Config, device: torch.device, windows: Windows) -> Iterator[Update]:
    """The bare loop, on a batch in memory."""
    return Trainer(build_method(config), config, device).run(lambda *_: itertools.repeat(windows), lambda _: [windows])


def textbook_steps(config: Config, device: torch.device, windows: Windows) -> Iterator[float]:
    """The same channels-last networks and solver with the textbook's loss, all compiled, and a fused AdamW."""
    assert isinstance(config.model, PanoPoseSettings)
    method = _Textbook(config.model).to(device).train()
    method.load_state_dict(build_method(config).state_dict())
    [losses], parts = [one.losses for one in method.stages() if one.steps], parts_named(method, method.fused)
    optimiser = torch.optim.AdamW(method.parameters(), config.train.learning_rate / 100, fused=True)  # as in a warm-up
    while True:
        optimiser.zero_grad()
        with accelerated(can_compile(device), parts, parts if has_bfloat16(device) else []):
            total = torch.stack(list(losses(Batch.from_windows(windows, device)).values())).sum(0).mean()
            total.backward()
        torch.nn.utils.clip_grad_norm_(method.parameters(), config.train.max_gradient_norm)
        optimiser.step()
        yield total.item()


class _Textbook(PanoPose):
    def _image_losses(
        self, images: Tensor, masks: Tensor, ranges: list[Tensor], T_source_target: Tensor, camera: Camera
    ) -> dict[str, Tensor]:
        terms, shown = [], masks.float()
        for range_ in ranges[:3]:
            small, factor = camera.resized(range_.shape[-1]), images.shape[-1] // range_.shape[-1]
            images = F.avg_pool2d(images.flatten(0, 1), factor).unflatten(0, images.shape[:2])
            shown = F.avg_pool2d(shown, factor)
            smoothness = self.settings.smoothness * smoothness_loss(range_, images[:, 0], small)
            terms.append(textbook_loss(images, shown > 0.99, range_, T_source_target, small) + smoothness)
        return {"images": torch.stack(terms).mean(0)}


def textbook_loss(images: Tensor, masks: Tensor, range_: Tensor, T_source_target: Tensor, camera: Camera) -> Tensor:
    """The warp and photometric loss as MonoDepth2 writes them: the reference of `reprojection_loss`."""
    rays, areas = ray_grid(camera, images.device), area_grid(camera, images.device)
    return _textbook_mean(images, masks, rays.movedim(0, -1) * range_[..., None], T_source_target, areas, camera)


@kernel
def _textbook_mean(
    images: Tensor, masks: Tensor, points: Tensor, T_source_target: Tensor, areas: Tensor, camera: Camera
) -> Tensor:
    target, errors = images[:, 0], []
    for k in range(1, images.shape[1]):
        pixels, visible = camera.project(transform(T_source_target[:, k - 1], points.flatten(1, 2)).view_as(points))
        warped = sample(torch.cat([images[:, k], masks[:, k, None].float()], dim=1), pixels, camera.wraps)
        errors.append(_textbook_error(warped[:, :3], target, camera).where(visible & (warped[:, 3] > 0.99), 10))
        errors.append(_textbook_error(images[:, k], target, camera))
    weights = masks[:, 0] * areas
    return (torch.stack(errors, dim=1).min(1).values * weights).sum((1, 2)) / weights.sum((1, 2)).clamp(min=1e-6)


def _textbook_error(a: Tensor, b: Tensor, camera: Camera) -> Tensor:
    padded_a, padded_b = pad(a, camera.wraps), pad(b, camera.wraps)
    mean_a, mean_b = F.avg_pool2d(padded_a, 3, 1), F.avg_pool2d(padded_b, 3, 1)
    variance_a = F.avg_pool2d(padded_a * padded_a, 3, 1) - mean_a * mean_a
    variance_b = F.avg_pool2d(padded_b * padded_b, 3, 1) - mean_b * mean_b
    covariance = F.avg_pool2d(padded_a * padded_b, 3, 1) - mean_a * mean_b
    above = (2 * mean_a * mean_b + 0.01**2) * (2 * covariance + 0.03**2)
    below = (mean_a * mean_a + mean_b * mean_b + 0.01**2) * (variance_a + variance_b + 0.03**2)
    return 0.85 * (1 - (above / below).mean(1)) / 2 + 0.15 * (a - b).abs().mean(1)


def _timer(work: Callable[[], object], device: torch.device, warm_up: int = 3) -> Callable[[], float]:
    """Gives milliseconds, after `warm_up` calls that are not counted."""

    def milliseconds() -> float:
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return 1000 * (time.perf_counter() - start)

    for _ in range(warm_up):
        milliseconds()
    return milliseconds
