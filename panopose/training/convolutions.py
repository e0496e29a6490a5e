"""A 3×3 convolution by Winograd's minimal filtering (Lavin and Gray 2016), with under half the multiplications."""

from functools import cache
from typing import Any, TypeGuard

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

# JOINED: A 3×3 convolution by Winograd's minimal filtering (Lavin and Gray 2016), with under half the multiplications.


_ROWS = 2
"""Of a tile. Four are slower, since the transformed weights grow."""
_POINTS: dict[int, list[float]] = {2: [0, 1, -1], 4: [0, 1, -1, 0.5, -2]}
"""For each length of a tile, where the polynomials are evaluated, beside infinity."""


def winograd(padded: Float[Tensor, "b h w c"], weights: Float[Tensor, "out 3 3 c"], columns: int) -> Tensor:
    """In tiles of 2 × `columns` outputs, which must cover the result exactly. Its channels come last too."""
    to_output, from_weights, from_input = _transforms(_ROWS, columns)
    tiles = _Tiles.apply(padded, columns)
    batch, down, across, channels = tiles.shape[2:]
    inputs = (from_input @ tiles.view(len(from_input), -1)).view(len(from_input), -1, channels)
    outputs = to_output @ _Products.apply(inputs, weights.flatten(1, 2), from_weights).flatten(1)
    pixels = outputs.view(_ROWS, columns, batch, down, across, -1).permute(2, 3, 0, 4, 1, 5)
    return pixels.reshape(batch, down * _ROWS, across * columns, -1)


@cache
def _transforms(*tile: int) -> list[Tensor]:
    """Toom-Cook's product of two polynomials, transposed, along both axes."""

    def along(length: int) -> list[np.ndarray]:
        sizes = length, 3, length + 2
        outputs, taps, inputs = (np.vstack([np.vander(_POINTS[length], n, True), np.eye(n)[-1]]) for n in sizes)
        return [outputs.T, taps, np.linalg.inv(inputs).T]

    return [torch.tensor(np.kron(*both), dtype=torch.float32) for both in zip(*map(along, tile), strict=True)]


def _tiled(maps: Tensor, columns: int) -> Tensor:
    return maps.unfold(1, _ROWS + 2, _ROWS).unfold(2, columns + 2, columns).permute(4, 5, 0, 1, 2, 3)


class _Tiles(torch.autograd.Function):
    """The backward pass of `unfold` is slow. Tiles overlap, so the gradient is added in four parts that do not."""

    @staticmethod
    def forward(context: Any, maps: Tensor, columns: int) -> Tensor:
        context.shape, context.columns = maps.shape, columns
        return _tiled(maps, columns).contiguous()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        columns, found = context.columns, gradient.new_zeros(context.shape)
        tiles = _tiled(found, columns)
        for y in slice(_ROWS), slice(_ROWS, None):
            for x in slice(columns), slice(columns, None):
                tiles[y, x].add_(gradient[y, x])
        return found, None


class _Products(torch.autograd.Function):
    """Autograd would copy the transformed weights and their gradient, which are the largest arrays of a step."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weights: Tensor, transform: Tensor) -> Tensor:
        filters = torch.bmm(transform.expand(len(weights), -1, -1), weights).transpose(0, 1)
        context.save_for_backward(inputs, filters, transform)
        return torch.bmm(inputs, filters.mT)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        inputs, filters, transform = context.saved_tensors
        of_inputs = torch.bmm(gradient, filters)
        if not context.needs_input_grad[1]:
            return of_inputs, None, None
        of_filters = torch.bmm(gradient.mT, inputs).transpose(0, 1)
        return of_inputs, torch.bmm(transform.T.expand(len(of_filters), -1, -1), of_filters), None


# JOINED: Convolutions as matrix products, for the shapes at which a CPU's own routines are slow.


WINOGRAD_FROM_CHANNELS = 256
"""With fewer, its transforms cost more than it saves."""


def has_a_product(layer: nn.Module) -> TypeGuard[nn.Conv2d]:
    if type(layer) is not nn.Conv2d or (layer.groups, layer.dilation, layer.padding_mode) != (1, (1, 1), "zeros"):
        return False
    return layer.kernel_size in ((1, 1), (3, 3)) and set(layer.padding) <= {0, layer.kernel_size[0] // 2}


def convolved(layer: nn.Conv2d, maps: Tensor) -> Tensor:
    (rows, columns), (down, across) = map(int, layer.padding), layer.stride
    if layer.kernel_size == (1, 1):
        return _pointwise(layer, maps if down == across == 1 else maps[..., ::down, ::across])
    height, width = maps.shape[2] + 2 * rows - 2, maps.shape[3] + 2 * columns - 2
    if layer.out_channels == down == across == 1:
        return _to_one_channel(layer, maps).narrow(2, 2 - rows, height).narrow(3, 2 - columns, width)
    # With more channels than pixels, the usual routine spends most of its time on rearranging the weights.
    is_small = maps.numel() < layer.in_channels * layer.out_channels * down * across
    is_wide = min(layer.in_channels, layer.out_channels) >= WINOGRAD_FROM_CHANNELS
    is_tiled = is_wide and down == across == 1 and height % 2 == width % 2 == 0
    if not (is_small or is_tiled):
        return nn.Conv2d.forward(layer, maps)
    padded, weights = F.pad(maps.movedim(1, -1), (0, 0, columns, columns, rows, rows)), layer.weight.movedim(1, -1)
    if is_tiled:
        found = winograd(padded, weights, 2 if is_small or width % 4 else 4)
        return (found if layer.bias is None else found + layer.bias).movedim(-1, 1)
    taps = [padded[:, y : y + height : down, x : x + width : across] for y in range(3) for x in range(3)]
    return F.linear(torch.cat(taps, dim=-1), weights.flatten(1), layer.bias).movedim(-1, 1)


def _pointwise(layer: nn.Conv2d, maps: Tensor) -> Tensor:
    if not maps.is_contiguous():
        return F.linear(maps.movedim(1, -1), layer.weight.flatten(1), layer.bias).movedim(-1, 1)
    found = torch.bmm(layer.weight.flatten(1).expand(len(maps), -1, -1), maps.flatten(2))
    return (found if layer.bias is None else found + layer.bias[:, None]).unflatten(2, maps.shape[2:])


def _to_one_channel(layer: nn.Conv2d, maps: Tensor) -> Tensor:
    """As if padded by 2. The usual routine would leave all but one lane of its vectors idle."""
    taps = layer.weight[0].flip(1, 2).flatten(1).T
    planes = torch.bmm(taps.expand(len(maps), -1, -1), maps.flatten(2))
    found = F.fold(planes, (maps.shape[2] + 2, maps.shape[3] + 2), 3)
    return found if layer.bias is None else found + layer.bias
