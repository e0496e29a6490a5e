"""One step of the optimiser. The host waits for the device once, when the step is over."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from itertools import pairwise
from typing import Any

import torch
import torch.distributed as distributed
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_map_only

from panopose.compile import Path, can_compile, kernel, taking
from panopose.settings import TrainSettings
from panopose.training.batch import Batch
from panopose.training.stage import Stage, Trainable

# JOINED: The optimiser of a stage.


SGD_MOMENTUM = 0.9


def new_optimiser(method: Trainable, settings: TrainSettings, fused: bool) -> torch.optim.Optimizer:
    groups: dict[float, list[nn.Parameter]] = {}
    for name, parameter in method.named_parameters():
        factor = next((f for prefix, f in method.rate_factors.items() if name.startswith(prefix)), 1.0)
        groups.setdefault(factor, []).append(parameter)
    kind = partial(torch.optim.SGD, momentum=SGD_MOMENTUM) if settings.optimiser == "sgd" else torch.optim.AdamW
    optimiser = kind(
        [{"params": parameters, "factor": factor} for factor, parameters in groups.items()],
        weight_decay=settings.weight_decay,
        fused=fused or None,
    )
    if settings.optimiser == "sgd":  # or a first step that is skipped would leave them unwritten
        learning = (one for one in method.parameters() if one.requires_grad)
        optimiser.state.update({one: {"momentum_buffer": torch.zeros_like(one)} for one in learning})
    return optimiser


# JOINED: Faster forward passes for the parts of a method's networks.


Forward = Callable[..., Any]
Forwards = dict[nn.Module, Forward]


def forwards_for(method: Trainable, device: torch.device, may_halve: bool) -> Forwards:
    """On a CPU, a convolutional network gains nothing from the compiler."""
    forwards = fused(method)
    if device.type == "cpu":
        return {
            part: one for part, one in forwards.items() if not any(isinstance(m, nn.Conv2d) for m in part.modules())
        }
    if may_halve and device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return forwards | halved(method, device, forwards)
    return forwards


@contextmanager
def using(forwards: Forwards) -> Iterator[None]:
    for part, forward in forwards.items():
        part.forward = forward
    try:
        yield
    finally:
        for part in forwards:
            del part.forward


def fused(method: Trainable) -> Forwards:
    """Each fused part as a kernel. A transformer's blocks share theirs."""
    return {part: partial(_kernel_of(type(part).forward), part) for part in _named(method, method.fused)}


def halved(method: Trainable, device: torch.device, inner: Forwards) -> Forwards:
    """Each heavy part computes in bfloat16 and returns float32, so that geometry never leaves it."""
    return {part: partial(_halved, inner.get(part, part.forward), device) for part in _named(method, method.heavy)}


def _named(method: Trainable, pattern: str) -> list[nn.Module]:
    return [part for name, part in method.named_modules() if re.fullmatch(pattern, name)]


@cache
def _kernel_of(forward: Forward) -> Forward:
    return kernel(forward)


def _halved(forward: Forward, device: torch.device, *args: Any) -> Any:
    with torch.autocast(device.type, torch.bfloat16):
        return tree_map_only(Tensor, Tensor.float, forward(*args))


# JOINED: One step of the optimiser. The host waits for the device once, when the step is over.


COMPILED_FROM_PIXELS = {"cpu": 3e8, "cuda": 2e10}
"""A stage that sees fewer, over all its steps, would lose more time to the compiler than it gains."""


class StageLoss(nn.Module):
    """A stage's losses as a module's `forward`, which is what DDP hooks into."""

    def __init__(self, method: Trainable, stage: Stage) -> None:
        super().__init__()
        self.method = method
        self.stage = stage

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        terms = {name: values.sum() for name, values in self.stage.losses(batch).items()}
        return {"loss": torch.stack(list(terms.values())).sum(), **terms}


def chosen_path(settings: TrainSettings, stage: Stage, method: Trainable, device: torch.device) -> Path:
    """By the whole stage and not by what is left of it, so that a resumed run rounds as an unbroken one does."""
    pixels = stage.steps * settings.batch_size * method.camera.width * method.camera.height
    pays = pixels >= COMPILED_FROM_PIXELS.get(device.type, torch.inf)
    return "compiled" if (pays if settings.compile is None else settings.compile) and can_compile(device) else "eager"


class Step:
    def __init__(
        self, method: Trainable, stage: Stage, optimiser: torch.optim.Optimizer, settings: TrainSettings, path: Path
    ) -> None:
        self._method, self._optimiser, self._settings, self._path = method, optimiser, settings, path
        self._parameters = list(method.parameters())
        self._device = self._parameters[0].device
        self._ranks = distributed.get_world_size() if distributed.is_initialized() else 1
        self._forwards = {} if path == "plain" else forwards_for(method, self._device, settings.bfloat16)
        self._losses: nn.Module = StageLoss(method, stage)
        if self._ranks > 1:  # a stage may leave a whole network unused
            self._losses = DistributedDataParallel(self._losses, find_unused_parameters=True)

    def __call__(self, batch: Batch, rate: float) -> dict[str, float]:
        self._method.train()
        self._optimiser.zero_grad()
        with taking(self._path), using(self._forwards):
            names, means = self._accumulate(batch)
        norm = self._update(rate)
        if self._ranks > 1:
            distributed.all_reduce(means)
        *values, gradient_norm = torch.cat([means, norm[None]]).tolist()
        terms = {f"train/{name}": value for name, value in zip(names, values, strict=True)}
        return terms | {"gradient_norm": gradient_norm, "learning_rate": rate}

    def _accumulate(self, batch: Batch) -> tuple[list[str], Tensor]:
        """Every rank takes as many passes, since batch norm may reach across them."""
        size, count = self._settings.batch_size, len(batch.generators)
        passes, sums = min(self._settings.accumulation, size // self._ranks), []
        for start, stop in pairwise(count * k // passes for k in range(passes + 1)):
            is_held_back = isinstance(self._losses, DistributedDataParallel) and stop < count
            with self._losses.no_sync() if is_held_back else nullcontext():  # type: ignore[operator]
                terms = self._losses(batch[start:stop])
                # DDP averages over ranks. Scaling sums, not means, weighs every window alike when slices differ.
                (terms["loss"] * (self._ranks / size)).backward()
            sums.append(torch.stack(list(terms.values())).detach())
        return list(terms), torch.stack(sums).sum(0) / size

    def _update(self, rate: float) -> Tensor:
        """Leaves the weights as they are if the gradient is not finite. Returns its norm."""
        for group in self._optimiser.param_groups:
            group["lr"] = rate * group["factor"]
        limit = self._settings.max_gradient_norm
        if self._path == "plain":
            if (norm := nn.utils.clip_grad_norm_(self._parameters, limit)).isfinite():
                self._optimiser.step()
            return norm
        norm = nn.utils.get_total_norm([one.grad for one in self._parameters if one.grad is not None])
        # The fused optimisers take these from a GradScaler: they clip and skip within their one pass, on the device.
        scale, skip = (norm / limit).clamp(min=1), (~norm.isfinite()).float()
        vars(self._optimiser).update(grad_scale=scale, found_inf=skip)
        self._optimiser.step()
        return norm
