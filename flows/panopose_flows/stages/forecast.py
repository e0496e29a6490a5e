"""How long a run will take, guessed from counts before it starts. `Pace` tells better once it takes steps."""

import time
from collections.abc import Sequence

import numpy as np
import ray
import torch
from threadpoolctl import threadpool_limits

from panopose.config import Config, build_method
from panopose.methods.method import Method
from panopose_flows.plan import Plan
from panopose_flows.runtime.models import state_of
from panopose_flows.runtime.terminal import console, in_words
from panopose_flows.runtime.workers import Workers
from panopose_flows.start import training_frames
from panopose_storage.runs.checkpoints import Checkpoints
from panopose_storage.store.intake import Intake

FLOP_PER_WEIGHT_AND_PIXEL = 6 / 16**2
"""Of a frame: forward and backward, with each weight multiplied and added once for 16×16 pixels."""
FLOP_PER_PIXEL = 1.5e4
"""What stands for the warps, the losses and the solver, which have few weights."""
CORE_FLOPS, GPU_FLOPS = 5e10, 6e13
"""What training reaches on a core of an AMD Zen 3, and an assumption for an RTX 4090."""
GPU_STEP_S = 0.15
"""An assumption: small networks wait for their kernels to be launched."""
STORING_S, NETWORK_S, LABELLING_S, SCORING_S = 0.05, 0.45, 0.3, 2
"""Roughly, for a frame on such a core. A GPU takes over the frozen network of masks and features."""
STARTING_S = 20
PROBE_S, PROBE_FLOPS = 0.1, 8e10
"""Matrices are multiplied for so long, and such a core does it about so fast."""


def announce_run(plan: Plan, footage: Intake) -> None:
    config, method, cores = plan.start.config, plan.start.method, _cores()
    latest = Checkpoints(plan.folder.path / "checkpoints").latest()
    steps = _steps(method) - (state_of(latest).done if latest else 0)
    training = steps * step_seconds(method, config, plan.workers, cores)
    passes = STARTING_S + pass_seconds(method, config, footage, plan.workers.gpu, is_resumed=bool(latest)) / cores
    console.print(
        f"Expected time: roughly {in_words(training + passes)}, with {in_words(training)} for {steps:,} steps of "
        "training. That is a guess from counts; their pace will tell better."
    )


def announce_trials(configs: Sequence[Config], workers: Workers) -> None:
    cores, seconds = _cores(), 0.0
    for config in configs:
        with torch.device("meta"):  # no weights are made
            method = build_method(config)
        seconds += STARTING_S + _steps(method) * step_seconds(method, config, workers, cores)
    if configs:
        console.print(f"Expected time: roughly {in_words(seconds)} for training, one trial after the other.")


def step_seconds(method: Method, config: Config, workers: Workers, cores: float) -> float:
    weights, pixels = sum(one.numel() for one in method.parameters()), method.camera.width * method.camera.height
    stages = method.stages()
    frames = np.average([one.windows.length for one in stages], weights=[one.steps for one in stages])
    flop = (FLOP_PER_WEIGHT_AND_PIXEL * weights + FLOP_PER_PIXEL) * pixels * frames.item() * config.train.batch_size
    return max(flop / (GPU_FLOPS * workers.count), GPU_STEP_S) if workers.gpu else flop / (CORE_FLOPS * cores)


def pass_seconds(method: Method, config: Config, footage: Intake, has_gpu: bool, is_resumed: bool) -> float:
    """On one core, for all but the training."""
    data, frames, trained = config.data, sum(one.length for one in footage.sequences.values()), training_frames(footage)
    scored = min(frames - trained or data.test_share * frames, data.evaluated_frames)
    if is_resumed:
        return SCORING_S * scored
    stages = [stage for stage in method.stages() if stage.steps]
    drawn = [(stage, min(trained, stage.windows.most_frames or trained)) for stage in stages]
    labelled = sum(count for stage, count in drawn if stage.label)
    featured = max((count for stage, count in drawn if stage.windows.features), default=0)
    stored = 0 if footage.lone_store else frames
    masked = min(stored, data.segmented_frames or stored) * data.masks_people
    encoded = 0 if has_gpu else masked + featured
    return STORING_S * stored + NETWORK_S * encoded + LABELLING_S * labelled + SCORING_S * scored


def _steps(method: Method) -> int:
    return sum(stage.steps for stage in method.stages())


def _cores() -> float:
    """What the cluster's are worth in cores of the constants above, by how this one does. None counts for more.

    The probe takes the CPU time, since servers are starting beside it.
    """
    with threadpool_limits(1):
        matrix, products, start = np.ones((256, 256), np.float32), 0, time.thread_time()
        while (took := time.thread_time() - start) < PROBE_S or not products:
            np.dot(matrix, matrix)
            products += 1
    speed = products * 2 * len(matrix) ** 3 / took / PROBE_FLOPS
    return max(1, ray.cluster_resources().get("CPU", 1)) * min(speed, 1)
