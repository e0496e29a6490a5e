"""One step of the optimiser, in as many passes as the device's memory asks for. The host waits for the device once.

A worker tries a pass before a stage's first step, with room left for the optimiser. The number of passes changes a
result only by rounding, except with `ground`, whose batch norm sees one pass at a time.
"""

import copy
import logging
import math
import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import pairwise

import torch
import torch.distributed as distributed
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from panopose.compile import accelerated, can_compile, has_bfloat16
from panopose.errors import PanoPoseError
from panopose.settings import TrainSettings
from panopose.training.batch import Batch
from panopose.training.stage import Stage, Trainable

COMPILED_FROM_PIXELS = {"cpu": 3e8, "cuda": 2e10}
"""A stage that sees fewer, over all its steps, would lose more time to the compiler than it gains."""


def is_compiled(method: Trainable, stage: Stage, settings: TrainSettings, device: torch.device) -> bool:
    """By the whole stage and not by what is left of it, so that a resumed run rounds as an unbroken one does."""
    pixels = stage.steps * settings.batch_size * method.camera.width * method.camera.height
    pays = pixels >= COMPILED_FROM_PIXELS.get(device.type, math.inf)
    return (pays if settings.compile is None else settings.compile) and can_compile(device)


def parts_named(networks: nn.Module, pattern: str) -> list[nn.Module]:
    return [part for name, part in networks.named_modules() if re.fullmatch(pattern, name)]


def spare_bytes(device: torch.device) -> int | None:
    """To leave for the next batch, the compiler and fragmentation. None where running out would end the process."""
    return torch.cuda.mem_get_info(device)[1] // 10 if device.type == "cuda" else None


class StageLoss(nn.Module):
    """A stage's losses as a module's `forward`, which is what DDP hooks into."""

    def __init__(self, method: nn.Module, stage: Stage) -> None:
        super().__init__()
        self.method, self.stage = method, stage

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        terms = {name: values.sum() for name, values in self.stage.losses(batch).items()}
        return {"loss": torch.stack(list(terms.values())).sum(), **terms}


class Step:
    """Unless the settings fix the number of passes, the first call doubles `passes` until one fits into memory."""

    def __init__(
        self,
        method: Trainable,
        stage: Stage,
        optimiser: torch.optim.Optimizer,
        settings: TrainSettings,
        passes: int,
        anchors: Sequence[Tensor] = (),
    ) -> None:
        """`anchors` are what `settings.anchoring` pulls each parameter toward."""
        assert isinstance(method, nn.Module)
        self._optimiser, self._settings = optimiser, settings
        self._anchored = list(zip(method.parameters(), anchors, strict=True)) if anchors else []
        self._learning = [one for one in method.parameters() if one.requires_grad]
        self._device = device = self._learning[0].device
        self.ranks = distributed.get_world_size() if distributed.is_initialized() else 1
        self._most_passes = settings.batch_size // self.ranks  # all ranks take as many: batch norm reaches across them
        self.passes = min(settings.accumulation or passes, self._most_passes)
        self._spare = None if settings.accumulation else spare_bytes(device)
        self._compiled, self._fused = is_compiled(method, stage, settings, device), parts_named(method, method.fused)
        if device.type == "cpu":  # there, a convolutional network gains nothing from the compiler
            self._fused = [part for part in self._fused if not any(type(one) is nn.Conv2d for one in part.modules())]
        self._heavy = parts_named(method, method.heavy) if settings.bfloat16 and has_bfloat16(device) else []
        self.losses = StageLoss(method, stage)
        # A stage may leave a whole network unused.
        self._ddp = DistributedDataParallel(self.losses, find_unused_parameters=True) if self.ranks > 1 else None

    @property
    def pass_size(self) -> int:
        """The most windows that any rank takes at once."""
        return math.ceil(self._settings.batch_size / (self.ranks * self.passes))

    def __call__(self, batch: Batch, rate: float) -> dict[str, float]:
        """Leaves the weights as they are if the gradient is not finite."""
        self._optimiser.zero_grad()
        if self._spare is not None:
            self._choose_passes(batch, self._spare)
            self._spare = None
        self.losses.train()
        with accelerated(self._compiled, self._fused, self._heavy):
            names, means = self._accumulate(batch)
        norm = nn.utils.clip_grad_norm_(self._learning, self._settings.max_gradient_norm)
        if self._ddp:
            distributed.all_reduce(means)
        *values, gradient_norm = torch.cat([means, norm[None]]).tolist()
        if math.isfinite(gradient_norm):
            for group in self._optimiser.param_groups:
                group["lr"] = rate * group["factor"]
            self._optimiser.step()
            for parameter, anchor in self._anchored:
                parameter.detach().lerp_(anchor, min(1, rate * self._settings.anchoring))
        terms = {f"train/{name}": value for name, value in zip(names, values, strict=True)}
        return terms | {"gradient_norm": gradient_norm, "learning_rate": rate}

    def _accumulate(self, batch: Batch) -> tuple[list[str], Tensor]:
        size, count, sums = self._settings.batch_size, len(batch.generators), []
        for start, stop in pairwise(count * k // self.passes for k in range(self.passes + 1)):
            with self._ddp.no_sync() if self._ddp and stop < count else nullcontext():
                terms = (self._ddp or self.losses)(batch[start:stop])
                # DDP averages over ranks. Scaling sums, not means, weighs every window alike when slices differ.
                (terms["loss"] * (self.ranks / size)).backward()
            sums.append(torch.stack(list(terms.values())).detach())
        return list(terms), torch.stack(sums).sum(0) / size

    def _choose_passes(self, batch: Batch, spare: int) -> None:
        while not self._fits_every_rank(batch, spare if self.passes < self._most_passes else 0):
            if self.passes == self._most_passes:
                raise PanoPoseError(
                    f"The GPU has too little free memory to train on {self.pass_size} window(s) at a time. "
                    "Free some of it, or take --preset quick or a lower --set model.width."
                )
            self.passes = min(2 * self.passes, self._most_passes)
        if self.passes > 1:
            logging.getLogger(__name__).warning("To fit into the GPU's memory, a step takes %d passes.", self.passes)

    def _fits_every_rank(self, batch: Batch, spare: int) -> bool:
        try:
            self._try_a_pass(batch[: self.pass_size], spare)
            failures = 0
        except RuntimeError as error:  # cuBLAS and cuDNN have statuses of their own
            if not (isinstance(error, torch.OutOfMemoryError) or "ALLOC_FAILED" in str(error)):
                raise
            failures = 1
        torch.cuda.empty_cache()  # NCCL cannot take memory from torch's cache
        if self._ddp:
            distributed.all_reduce(total := torch.tensor(failures, device=self._device))
            failures = int(total)
        return not failures

    def _try_a_pass(self, batch: Batch, spare: int) -> None:
        """In eval mode and outside DDP, it changes no state and waits for no other rank, so it may fail anywhere."""
        moments = sum(one.nbytes for state in self._optimiser.state.values() for one in state.values())
        to_come = 3 * sum(one.nbytes for one in self._learning) - moments  # earlier passes' gradient, and two moments
        ballast = torch.empty(to_come + spare, dtype=torch.uint8, device=self._device)
        with accelerated(False, heavy=self._heavy):
            loss = self.losses.eval()(replace(batch, generators=copy.deepcopy(batch.generators)))["loss"]
        torch.autograd.grad(loss, self._learning, allow_unused=True)
        del ballast
