"""The optimisers. Each group of parameters has a `factor` on the learning rate."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from panopose.settings import TrainSettings
from panopose.training.stage import Trainable

MOMENTUM = 0.9
MIN_RANK = 16
NEWTON_SCHULZ, NEWTON_SCHULZ_STEPS = (3.4445, -4.775, 2.0315), 5
ADAM_STEP = 0.2
"""The usual size of an element of AdamW's update. Muon's is scaled to it, so one rate serves both (Liu et al. 2025)."""


def new_optimiser(method: Trainable, settings: TrainSettings) -> torch.optim.Optimizer:
    assert isinstance(method, nn.Module)
    kinds: dict[tuple[float, bool], list[nn.Parameter]] = {}
    for name, parameter in method.named_parameters():
        factor = next((f for prefix, f in method.rate_factors.items() if name.startswith(prefix)), 1.0)
        kinds.setdefault((factor, settings.optimiser == "muon" and _is_hidden(name, parameter)), []).append(parameter)
    groups = [{"params": own, "factor": factor, "hidden": hidden} for (factor, hidden), own in kinds.items()]
    if settings.optimiser == "sgd":
        return torch.optim.SGD(groups, momentum=MOMENTUM, weight_decay=settings.weight_decay)
    kind = Muon if settings.optimiser == "muon" else torch.optim.AdamW
    return kind(groups, weight_decay=settings.weight_decay, fused=True)


class Muon(torch.optim.AdamW):
    """Hidden layers step along their orthogonalised momentum (Jordan et al. 2024), and the rest as in AdamW.

    Torch's own takes no convolution, and works in bfloat16, which most CPUs only emulate.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in (group for group in self.param_groups if group["hidden"]):
            for weights in (one for one in group["params"] if one.grad is not None):
                if not (state := self.state[weights]):
                    state |= {"step": torch.zeros(()), "momentum": torch.zeros_like(weights)}  # AdamW loads a `step`
                ahead = weights.grad.lerp(state["momentum"].lerp_(weights.grad, 1 - MOMENTUM), MOMENTUM).flatten(1)
                length = group["lr"] * ADAM_STEP * math.sqrt(max(ahead.shape))
                weights.mul_(1 - group["lr"] * group["weight_decay"])
                weights.sub_(orthogonalised(ahead).reshape_as(weights), alpha=length)
                weights.grad = None  # so that AdamW passes over it
        return super().step(closure)


def orthogonalised(matrix: Tensor) -> Tensor:
    """With its singular vectors, and singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix, (a, b, c) = matrix / (matrix.norm() + 1e-9), NEWTON_SCHULZ
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


def _is_hidden(name: str, weights: Tensor) -> bool:
    return weights.ndim > 1 and min(len(weights), weights[0].numel()) >= MIN_RANK and ".outputs." not in name
