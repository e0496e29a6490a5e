"""All that we use of what is private in Ray and Prefect, each with its reason.

tests/flows/test_compat.py fails when a library changes one of these, or no longer gives the reason.
"""

import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from importlib import import_module
from pathlib import Path
from time import monotonic, sleep
from typing import Any
from uuid import uuid4

import psutil
import ray
import torch.distributed
from ray._private import ray_constants
from ray._private.node import Node
from ray._private.utils import get_num_cpus
from ray.data._internal.cluster_autoscaler import get_or_create_autoscaling_coordinator
from ray.data._internal.execution.execution_callback import ExecutionCallback
from ray.data._internal.stats import get_or_create_stats_actor
from ray.train.torch.config import TorchConfig, _TorchBackend
from ray.train.v2._internal.callbacks import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.execution.callback import ControllerCallback
from ray.train.v2._internal.execution.controller import state
from ray.train.v2._internal.execution.worker_group.poll import _is_preempted_actor
from ray.train.v2.torch.torch_trainer import TorchTrainer

_REST_S = 0.03
"""For each block that is ready."""


def init_on_loopback() -> None:
    """Start Ray so that nothing reaches it from outside, and it asks nothing there."""
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # despite its name, this holds on every system
    ray_constants.ENABLE_RAY_CLUSTER = False  # this process read that when it imported Ray
    cpus = int(get_num_cpus())  # Ray counts a container's quota, but not the cores that this process is pinned to
    if hasattr(os, "sched_getaffinity"):
        cpus = min(cpus, len(os.sched_getaffinity(0)))
    # Without the dashboard, Ray's API server has one job left: it asks the cloud metadata services where it runs,
    # even with usage statistics off. No setting prevents that, so the server is not started.
    # Nor is the autoscaler's monitor, which has no nodes to add.
    with _replaced(Node, "start_api_server", _nothing), _replaced(Node, "start_monitor", _nothing):
        ray.init("local", num_cpus=cpus, include_dashboard=False)


def _nothing(*arguments: object, **options: object) -> None:
    pass


def standing_in(handler: object, stand_in: Callable[[int, Any], None]) -> AbstractContextManager[None]:
    """Prefect takes a SIGTERM for a cancellation, and not for a crash, only while the handler is the one it names."""
    engine, name = sys.modules.get("prefect.utilities.engine"), "_prefect_sigterm_handler"
    return _replaced(engine, name, stand_in) if getattr(engine, name, "") is handler else nullcontext()


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def start_shared_actors() -> None:
    """Ray Train and Ray Data would each start theirs at its first use, and wait for it. This returns at once.

    That of the statistics stays on the node that first asks for it, and the autoscaler keeps a node that has an actor.
    """
    if ray.is_initialized():  # stages that find their work done need no Ray
        get_or_create_stats_actor()
        get_or_create_autoscaling_coordinator()


def import_ahead(module: str, processes: int = 1) -> None:
    """Have Ray's idle workers import it now, so that the first tasks need not wait for that. This returns at once."""

    @ray.remote(num_cpus=0)
    def imported() -> None:  # local, so that it does not bring this module and torch along
        import_module(module)

    for _ in range(processes):
        imported.remote()


def rest_data_scheduler() -> None:
    """With its buffer full, Ray Data's scheduler spins, and holds the interpreter lock that a training step needs."""

    class Rest(ExecutionCallback):
        """Local, so that it is pickled whole. Else every reader would import this module, and torch with it."""

        def on_execution_step(self, executor: Any) -> None:
            *_, last = executor._topology.values()
            sleep(_REST_S * last.output_queue.num_blocks)  # with none at hand, the consumer is waiting

    ray.data.DataContext.get_current().custom_execution_callback_classes = [Rest]


class InterruptibleTrainer(TorchTrainer):
    backend_config: "Rendezvous"

    def _register_sigint_handler(self, controller: object) -> None:
        """Leave Ctrl-C alone: Ray Train's handler would turn it into a successful exit."""

    def _create_default_callbacks(self) -> list[Any]:
        """Two start a process for nothing. One shards `datasets`, whereas each of our workers has its own stream.

        The other tidies a cluster that outlives its jobs, through the API server that the one on loopback lacks.
        """
        idle = (DatasetsCallback, PlacementGroupCleanerCallback) if self.backend_config.folder else DatasetsCallback
        return [one for one in super()._create_default_callbacks() if not isinstance(one, idle)]


class WaitForWorkers(ControllerCallback):
    """Ends a job with `error` once it has had no workers for `limit_s`. Ray Train would wait for ever."""

    def __init__(self, limit_s: float, error: Exception) -> None:
        self._limit_s, self._error = limit_s, error
        self._since: float | None = None

    def after_controller_state_update(self, previous_state: object, current_state: object) -> None:
        waiting = (state.InitializingState, state.RestartingState, state.ReschedulingState)
        if self._since is None or isinstance(previous_state, state.RunningState | state.PreemptingState):
            self._since = monotonic()
        elif isinstance(current_state, waiting) and monotonic() > self._since + self._limit_s:
            raise self._error


def was_preempted(error: Exception) -> bool:
    """Whether a worker went with its reclaimed node. Ray Train tells a callback of that at every poll, not once."""
    return _is_preempted_actor(error)


@dataclass
class Rendezvous(TorchConfig):
    """How the workers find each other. Torch's TCP store listens on every interface, and Ray Train offers no other."""

    folder: Path | None = None
    """On loopback, they meet in a file there instead."""

    @property
    def backend_cls(self) -> type[_TorchBackend]:
        return _Backend


class _Backend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Rendezvous) -> None:  # type: ignore[override]
        # From each worker, so that the stream's first reader starts on its node, while it builds its networks.
        worker_group.execute(import_ahead, module="panopose_storage.store.training.stream")
        if backend_config.folder:
            # A new file for each attempt: one that killed workers left would hand their addresses to the new ones.
            worker_group.execute(_join_on_loopback, config=backend_config, store=backend_config.folder / uuid4().hex)
        else:
            worker_group.execute(_use_rays_interface)
            super().on_start(worker_group, backend_config)


def _join_on_loopback(config: TorchConfig, store: Path) -> None:
    interface = socket.if_indextoname(1)  # "lo" on Linux, "lo0" on macOS
    os.environ.update(GLOO_SOCKET_IFNAME=interface, NCCL_SOCKET_IFNAME=interface)
    context, timeout = ray.train.get_context(), timedelta(seconds=config.timeout_s)
    torch.distributed.init_process_group(
        config.backend, store.as_uri(), timeout, context.get_world_size(), context.get_world_rank()
    )


def _use_rays_interface() -> None:
    """Gloo would listen wherever the host's name leads, which on Debian and Ubuntu is loopback."""
    for interface, addresses in psutil.net_if_addrs().items():
        if any(one.address == ray.util.get_node_ip_address() for one in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
