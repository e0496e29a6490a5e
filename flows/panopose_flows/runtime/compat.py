"""What Ray and Prefect offer no public way to do."""

import math
import os
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any
from uuid import uuid4

import psutil
import ray
import torch.distributed
from pydantic import BaseModel, ConfigDict
from ray.experimental.internal_kv import _internal_kv_del, _internal_kv_get, _internal_kv_put
from ray.train.torch.config import TorchConfig, _TorchBackend
from ray.train.v2._internal.execution.failure_handling import DefaultFailurePolicy, FailureDecision
from ray.train.v2._internal.execution.scaling_policy import NoopDecision, ScalingDecision
from ray.train.v2._internal.execution.scaling_policy.elastic import ElasticScalingPolicy
from ray.train.v2.api.config import FailureConfig, ScalingConfig
from ray.train.v2.api.exceptions import TrainingFailedError, WorkerGroupError

from panopose.errors import PanoPoseError
from panopose_flows.runtime.failures import is_foreseen
from panopose_flows.runtime.ray_cluster import is_on_loopback

# JOINED: Where training stands, for the driver's progress bar. It lies in Ray's own key-value store, on no disk.


class Position(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    stage: str
    done: int
    total: int
    loss: float
    samples_per_second: float
    data_wait_share: float

    def __str__(self) -> str:
        pace = f"{self.samples_per_second:.3g} samples/s, {self.data_wait_share:.0%} waiting for data"
        return f"{self.stage}, loss {self.loss:.4f}, {pace}"


def write_position(key: str, position: Position) -> None:
    _internal_kv_put(key, position.model_dump_json())


def read_position(key: str) -> Position | None:
    return Position.model_validate_json(saved) if (saved := _internal_kv_get(key)) else None


def clear_position(key: str) -> None:
    _internal_kv_del(key)


# JOINED: What Ray Train's controller does when a worker is lost, or when none can be had.


RESTARTS = 3
"""From one checkpoint. A job that gets further between its losses restarts for ever."""
WAIT = "PANOPOSE_GPU_WAIT_S"
_START_S = 60
"""Ray Train gives workers so long to start, as when another job holds their GPUs, and then tries again."""


def wait_s() -> float:
    if not (text := os.environ.get(WAIT, "1800")).isdecimal():
        raise PanoPoseError(f"{WAIT}={text}: give the whole seconds for which a job waits for its workers.")
    return int(text)


def no_workers(gpu: bool, seconds: float) -> PanoPoseError:
    return PanoPoseError(
        f"No {'GPU' if gpu else 'worker'} came free within {seconds:.0f} s. "
        f"Check `ray status` and your quota, or raise {WAIT}. Running again resumes."
    )


class RestartFromCheckpoint(DefaultFailurePolicy):
    """The ranks that outlive a lost one fail in any way, so every error is retried but those that name their remedy."""

    def __init__(self, latest_checkpoint: Callable[[], object]) -> None:
        super().__init__(FailureConfig(max_failures=-1, controller_failure_limit=math.ceil(wait_s() / _START_S)))
        self._latest_checkpoint, self._failed_at = latest_checkpoint, list[object]()

    def make_decision(self, training_failed_error: TrainingFailedError) -> FailureDecision:
        if isinstance(training_failed_error, WorkerGroupError):
            if is_foreseen(training_failed_error):
                return FailureDecision.RAISE
            self._failed_at.append(self._latest_checkpoint())
            if self._failed_at.count(self._failed_at[-1]) > RESTARTS:
                return FailureDecision.RAISE
        return super().make_decision(training_failed_error)


class WaitForWorkers(ElasticScalingPolicy):
    """Ray Train would wait for the autoscaler for ever."""

    def __init__(self, scaling: ScalingConfig) -> None:
        super().__init__(scaling)
        self._limit_s = wait_s()
        self._since: float | None = None

    def make_decision_for_non_running_worker_group(self) -> ScalingDecision:
        decision = super().make_decision_for_non_running_worker_group()
        self._since = (self._since or time.monotonic()) if isinstance(decision, NoopDecision) else None
        if self._since and time.monotonic() > self._since + self._limit_s:
            raise no_workers(bool(self.scaling_config.use_gpu), self._limit_s)
        return decision


# JOINED: How Ray Train's workers find each other. Torch's TCP store listens on every interface, so one machine uses a file.


def torch_config(scratch: Path, gpu: bool) -> TorchConfig:
    """Keep torch on loopback if Ray is, in which case all workers share this machine's `scratch` folder."""
    if not is_on_loopback():
        return _ClusterConfig()
    return _LoopbackConfig(backend="nccl" if gpu else "gloo", init_method=(scratch / "rendezvous").as_uri())


@dataclass
class _ClusterConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[_TorchBackend]:
        return _ClusterBackend


class _ClusterBackend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:  # type: ignore[override]
        worker_group.execute(_use_rays_interface)
        super().on_start(worker_group, backend_config)


def _use_rays_interface() -> None:
    """Gloo would listen wherever the host's name leads, which on Debian and Ubuntu is loopback."""
    for interface, addresses in psutil.net_if_addrs().items():
        if any(one.address == ray.util.get_node_ip_address() for one in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)


@dataclass
class _LoopbackConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[_TorchBackend]:
        return _LoopbackBackend


class _LoopbackBackend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:  # type: ignore[override]
        # A new file for each attempt: one that killed workers left would hand their addresses to the new ones.
        worker_group.execute(_join, config=backend_config, store=f"{backend_config.init_method}-{uuid4()}")


def _join(config: TorchConfig, store: str) -> None:
    interface = socket.if_indextoname(1)  # "lo" on Linux, "lo0" on macOS
    os.environ.update(GLOO_SOCKET_IFNAME=interface, NCCL_SOCKET_IFNAME=interface)
    context = ray.train.get_context()
    torch.distributed.init_process_group(
        config.backend,
        store,
        timedelta(seconds=config.timeout_s),
        world_size=context.get_world_size(),
        rank=context.get_world_rank(),
    )
