"""`torch.compile` and bfloat16, applied to plain networks from outside. Only this file uses torch's private names."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial, wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor, nn

P = ParamSpec("P")
R = TypeVar("R")
_is_compiled = ContextVar("is_compiled", default=False)
_BILINEAR, _BORDER = 0, 1


@contextmanager
def accelerated(compiled: bool, fused: Collection[nn.Module] = (), heavy: Collection[nn.Module] = ()) -> Iterator[None]:
    """Within it, every `kernel` and each `fused` part is `compiled` or not, and each `heavy` part is in bfloat16."""
    if compiled:  # torch keeps these for each thread, and has no public name for the last two
        torch.compiler.config.recompile_limit = 64  # each scale of a pyramid has a graph of its own
        torch._dynamo.config.optimize_ddp = False  # the graphs are small, and need no splitting
        torch._functorch.config.backward_pass_autocast = "off"  # the backward pass runs outside autocast
    for part in fused:  # a transformer's blocks share one kernel
        part.forward = partial(kernel(type(part).forward), part)
    for part in heavy:
        part.forward = partial(_in_bfloat16, part.forward)
    token = _is_compiled.set(compiled)
    try:
        yield
    finally:
        _is_compiled.reset(token)
        for part in {*fused, *heavy}:
            del part.forward


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a hot function. It takes its grids as arguments, since the compiler would trace into their caches."""

    @wraps(function)
    def chosen(*args: P.args, **kwargs: P.kwargs) -> R:
        is_due = not torch.compiler.is_compiling() and _is_compiled.get()
        return (_compiled(function) if is_due else function)(*args, **kwargs)

    return chosen


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=False)


def _in_bfloat16(forward: Callable[..., Any], inputs: Tensor, *rest: Any) -> Tensor | list[Tensor]:
    """Returns float32, so that geometry never leaves it."""
    with torch.autocast(inputs.device.type, torch.bfloat16):
        found = forward(inputs, *rest)
    return found.float() if isinstance(found, Tensor) else [one.float() for one in found]


def has_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


@cache
def can_compile(device: torch.device) -> bool:
    """It takes a C++ compiler and Python's headers, and Triton for a GPU."""
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.ones(8, device=device))
    except Exception as error:  # each missing part has an error of its own
        logging.getLogger(__name__).warning("Training without torch.compile: %s", str(error).partition("\n")[0])
        return False
    return True


@torch.library.custom_op("panopose::looked_up", mutates_args=())
def looked_up(image: Tensor, grid: Tensor) -> Tensor:
    """`grid_sample` with the border continued, left whole: on a CPU, the compiler would make it a scalar loop."""
    return torch.grid_sampler_2d(image, grid, _BILINEAR, _BORDER, False)


@looked_up.register_fake
def _empty(image: Tensor, grid: Tensor) -> Tensor:
    return image.new_empty(*image.shape[:2], *grid.shape[1:3])


def _keep(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
    return torch.ops.aten.grid_sampler_2d_backward(
        gradient, *context.saved_tensors, _BILINEAR, _BORDER, False, context.needs_input_grad
    )


looked_up.register_autograd(_backward, setup_context=_keep)
