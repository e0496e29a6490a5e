"""The loss and the whole training step, each beside its plain eager version."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import cv2
import numpy as np
import torch

from panopose.bench.rows import Row
from panopose.bench.timing import interleaved, timer
from panopose.compile import Path, can_compile, taking
from panopose.config import Config, build_method, resolve_config
from panopose.geometry.camera import Equirectangular
from panopose.geometry.pose import invert
from panopose.losses import reprojection_loss
from panopose.render import hall, render_frame, walk
from panopose.training.batch import Batch
from panopose.training.loop import Trainer, Update
from panopose.training.windows import Windows

RENDER_WIDTH = 512
ONE_LONG_STAGE = ["model.rotation_steps=0", "model.fitted_steps=0", "model.photometric_steps=100000"]


def bench_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def bench_config(device: torch.device, *overrides: str) -> Config:
    """The device's default preset, as a long run of its photometric stage, with nothing to download."""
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

    def forward_and_backward(path: Path) -> None:
        with taking(path):
            torch.autograd.grad(
                reprojection_loss(batch.images, batch.masks, range_, T, batch.camera).sum(), [range_, T]
            )

    tuned: Path = "compiled" if can_compile(device) else "eager"
    sides = [timer(partial(forward_and_backward, path), device) for path in (tuned, "plain")]
    return [Row("loss", *interleaved(sides[0], sides[1], rounds), "ms")]


def step(rounds: int = 15) -> list[Row]:
    device = bench_device()
    config = bench_config(device)
    windows, *_ = rendered_windows(config.train.batch_size, config.model.width)
    sides = [timer(partial(next, steps(config, device, windows, plain)), device) for plain in (False, True)]
    return [Row("step", *interleaved(sides[0], sides[1], rounds), "ms")]


def steps(config: Config, device: torch.device, windows: Windows, plain: bool = False) -> Iterator[Update]:
    """The bare loop, on a batch in memory."""
    trainer = Trainer(build_method(config), config, device, plain)
    return trainer.run(lambda *_: itertools.repeat(windows), lambda _: [windows])


BENCHMARKS: dict[str, Callable[[], list[Row]]] = {"loss": loss, "step": step}
