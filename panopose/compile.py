"""The hot functions of a step, which `torch.compile` fuses where a run is long enough to pay for that."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, Literal, ParamSpec, TypeVar

import torch
from torch import Tensor

# JOINED: The hot functions of a step, which `torch.compile` fuses where a run is long enough to pay for that.


Path = Literal["plain", "eager", "compiled"]
"""`plain` is the reference, for tests and benchmarks."""
P = ParamSpec("P")
R = TypeVar("R")
_path = ContextVar[Path]("path", default="eager")


@contextmanager
def taking(path: Path) -> Iterator[None]:
    if path == "compiled":  # torch keeps these for each thread
        torch._dynamo.config.recompile_limit = 64  # each scale of a pyramid has a graph of its own
        torch._dynamo.config.optimize_ddp = False  # the graphs are small, and need no splitting
        torch._functorch.config.backward_pass_autocast = "off"
    token = _path.set(path)
    try:
        yield
    finally:
        _path.reset(token)


def is_plain() -> bool:
    return _path.get() == "plain"


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """`function` takes its grids as arguments, since the compiler would trace into their caches."""

    compiled = cache(lambda: torch.compile(function, dynamic=False))

    @wraps(function)
    def chosen(*args: P.args, **kwargs: P.kwargs) -> R:
        is_due = not torch.compiler.is_compiling() and _path.get() == "compiled"
        return (compiled() if is_due else function)(*args, **kwargs)

    return chosen


@cache
def can_compile(device: torch.device) -> bool:
    """It takes a C++ compiler and Python's headers, and Triton for a GPU."""
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.ones(8, device=device))
    except Exception as error:  # each missing part has an error of its own
        logging.getLogger(__name__).warning("Training without torch.compile: %s", str(error).partition("\n")[0])
        return False
    return True


# JOINED: Bilinear lookup that the compiler leaves whole. On a CPU, it would turn torch's vector code into a scalar loop.


_BILINEAR, _BORDER = 0, 1


@torch.library.custom_op("panopose::looked_up", mutates_args=())
def looked_up(image: Tensor, grid: Tensor) -> Tensor:
    """`grid_sample`, with the border continued and the corners not aligned."""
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
