"""Layers that torch lacks: convolutions across a panorama's seam, and batch norm across CPU workers."""

from functools import partial
from typing import TypeVar

import torch
import torch.distributed as distributed
from torch import Tensor, nn
from torch.distributed.nn.functional import all_reduce

from panopose.geometry.image import wrap

Network = TypeVar("Network", bound=nn.Module)


def wrap_across_seam(network: Network, has_seam: bool = True) -> Network:
    """Have every convolution and max pool pad its sides from across the seam instead of with zeros."""
    for layer in network.modules() if has_seam else ():
        if isinstance(layer, nn.Conv2d | nn.MaxPool2d):
            rows, columns = (layer.padding,) * 2 if isinstance(layer.padding, int) else map(int, layer.padding)
            if columns:
                layer.padding = (rows, 0)
                layer.register_forward_pre_hook(partial(_wrap_input, columns=columns))
    return network


def _wrap_input(_: nn.Module, inputs: tuple[Tensor], columns: int) -> Tensor:
    return wrap(inputs[0], columns)


class SharedBatchNorm(nn.BatchNorm2d):
    """Over the windows of all workers. Torch's own `SyncBatchNorm` runs on GPUs only."""

    def forward(self, features: Tensor) -> Tensor:
        if not (self.training and distributed.is_initialized() and distributed.get_world_size() > 1):
            return super().forward(features)
        assert self.running_mean is not None and self.running_var is not None and self.momentum
        sums = torch.stack([part.sum((0, 2, 3)) for part in (torch.ones_like(features), features, features.square())])
        count, total, squares = all_reduce(sums)
        mean = total / count
        variance = (squares / count - mean.square()).clamp(min=0)
        with torch.no_grad():
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance * count / (count - 1), self.momentum)
            self.get_buffer("num_batches_tracked").add_(1)
        gain = self.weight * (variance + self.eps).rsqrt()
        return features * gain[:, None, None] + (self.bias - mean * gain)[:, None, None]
