"""How many workers train, and on what."""

import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from panopose.errors import PanoPoseError
from panopose_flows.runtime.terminal import console

WAIT = "PANOPOSE_GPU_WAIT_S"
_PROBE = """
import torch
for index in range(torch.cuda.device_count() or 1):
    image = torch.ones(1, 8, 16, 16, device=f"cuda:{index}", requires_grad=True)
    (torch.conv2d(image, image.new_ones(8, 8, 3, 3)).square() @ image.new_ones(14)).sum().backward()
    image.grad.sum().item()
"""
"""torch counts a GPU whose driver is too old, or for which it has no kernels. This uses its own, cuDNN and cuBLAS."""


@dataclass(frozen=True)
class Workers:
    count: int
    gpu: bool
    callbacks: tuple[Any, ...] = ()
    """Ray Train's, which hear what the workers report."""


@cache
def local_gpus() -> int:
    """This machine's, if they compute. Another process tries them, so that this one holds no memory there."""
    if not (count := torch.cuda.device_count()):
        return 0
    probe = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, text=True, errors="replace")
    if probe.returncode:
        errors = (line for line in reversed(probe.stderr.splitlines()) if "Error" in line.partition(":")[0])
        cause = next(errors, f"its test ended with status {probe.returncode}")
        console.print(f"No GPU is used, since one does not work ({cause}). CUDA_VISIBLE_DEVICES can leave it out.")
        return 0
    return count


def count_gpus(asked: int = 0) -> int:
    """This machine's, or those that the cluster of `RAY_ADDRESS` has or can start.

    A cluster that shows none is taken to be scaled to zero, if some are `asked` for.
    """
    if not os.environ.get("RAY_ADDRESS"):
        return local_gpus()
    import ray  # seconds that a run on this machine would wait for the news of a bad setting

    from panopose_flows.runtime.ray_cluster import promised_gpus, ray_cluster

    with ray_cluster():
        return max(int(ray.cluster_resources().get("GPU", 0)), promised_gpus()) or asked


def gpu_wait_s() -> int:
    if not (text := os.environ.get(WAIT, "1800")).isdecimal():
        raise PanoPoseError(f"{WAIT}={text}: give the whole seconds for which a job waits for its workers.")
    return int(text)


def gpus_to_use(workers: int | None = None, gpu: bool = False, cpu: bool = False) -> int:
    if gpu and cpu:
        raise PanoPoseError("--gpu and --cpu contradict each other. Give one.")
    gpus = 0 if cpu else count_gpus(gpu * (workers or 1))
    if gpu and not gpus:
        raise PanoPoseError("--gpu: there is no GPU here that works. Leave it out to train on the CPU.")
    return gpus


def choose_workers(count: int | None, gpus: int, batch_size: int) -> Workers:
    """A worker for each of the `gpus`, else one on the CPU, unless the user gave a `count`."""
    if count is None:
        count = min(gpus, batch_size) or 1
    if count < 1:
        raise PanoPoseError(f"--workers {count}: training needs a worker. Ask for 1 or more.")
    if count > batch_size:
        raise PanoPoseError(
            f"--workers {count}: a batch has only {batch_size} windows to share out. "
            f"Ask for fewer, or pass --set train.batch_size={count}."
        )
    if count > gpus > 0:
        raise PanoPoseError(f"--workers {count}: each needs a GPU, and there are {gpus}. Ask for fewer, or add --cpu.")
    return Workers(count, gpus > 0)


def default_presets(gpus: int) -> tuple[str, ...]:
    """The default is the first of them that the methods have."""
    return ("standard", "paper") if gpus else ("quick",)
