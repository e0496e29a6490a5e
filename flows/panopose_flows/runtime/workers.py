"""How many workers train, and on what."""

import os
from dataclasses import dataclass
from typing import Any

import torch

from panopose.errors import PanoPoseError


@dataclass(frozen=True)
class Workers:
    count: int
    gpu: bool
    callbacks: tuple[Any, ...] = ()
    """Ray Train's, which hear what the workers report."""


def count_gpus(asked: int = 0) -> int:
    """This machine's, or those that the cluster of `RAY_ADDRESS` has or can start.

    A cluster that shows none is taken to be scaled to zero, if some are `asked` for.
    """
    if not os.environ.get("RAY_ADDRESS"):
        return torch.cuda.device_count()
    import ray  # seconds that a run on this machine would wait for the news of a bad setting

    from panopose_flows.runtime.ray_cluster import promised_gpus, ray_cluster

    with ray_cluster():
        return max(int(ray.cluster_resources().get("GPU", 0)), promised_gpus()) or asked


def choose_workers(count: int | None, gpu: bool, gpus: int, batch_size: int) -> Workers:
    """A worker for each of the `gpus`, else one on the CPU, unless the user gave a `count`."""
    if gpu and not gpus:
        raise PanoPoseError("--gpu: there is no GPU here. Leave it out to train on the CPU.")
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
        raise PanoPoseError(f"--workers {count}: each needs a GPU, and there are {gpus}. Ask for fewer.")
    return Workers(count, gpus > 0)


def default_preset(gpus: int) -> str:
    return "paper" if gpus else "quick"
