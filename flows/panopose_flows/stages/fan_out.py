"""Passes over pieces of footage, on Ray Data actors that hold the networks."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import cv2
import ray
import torch

from panopose.memory import keep_freed_memory
from panopose.methods.method import Method
from panopose_flows.runtime.ray_cluster import can_grow, ray_cluster
from panopose_flows.runtime.terminal import console, progress_bar
from panopose_flows.runtime.workers import gpu_wait_s

FRAMES_PER_ACTOR = 100
"""An actor takes seconds to import torch, which fewer frames would not pay for."""
ACTORS_PER_GPU = 4
"""A pass spends most of its time on the CPU: it decodes, tracks and compares."""
MAX_ACTORS = 64
ACTOR_BYTES = 2**30


class Network(Protocol):
    def to(self, device: str, /) -> object: ...


Networks: TypeAlias = Sequence[Network]


@dataclass(frozen=True)
class Piece:
    frames: int
    work: Callable[[], Any]


def fan_out(title: str, pieces: Sequence[Piece], networks: Networks, gpus: int) -> Iterator[tuple[int, Any]]:
    """Each piece's index and result, as it ends. `networks` are those that the pieces' work refers to.

    Work for a single CPU actor is done in this process, which has the networks loaded already.
    """
    if not pieces:
        return
    actors = max(1, min(len(pieces), sum(piece.frames for piece in pieces) // FRAMES_PER_ACTOR, MAX_ACTORS))
    gpus = gpus if networks else 0
    here = ((index, piece.work()) for index, piece in enumerate(pieces))
    with progress_bar(title) as show:
        show(0, len(pieces))
        for done, result in enumerate(_on_actors(pieces, networks, actors, gpus) if gpus or actors > 1 else here, 1):
            yield result
            show(done, len(pieces))


def _on_actors(pieces: Sequence[Piece], networks: Networks, actors: int, gpus: int) -> Iterator[tuple[int, Any]]:
    """Work begins with the first actor that finds room, and nothing else needs any. So pools never block each other."""
    for network in networks:
        if isinstance(network, Method):
            network.load_files()
    with ray_cluster():
        gpus = gpus if gpus and _gpu_comes_free() else 0
        if gpus:
            actors = min(actors, ACTORS_PER_GPU * gpus)
        elif not can_grow():
            room = ray.cluster_resources()
            actors = max(1, min(actors, int(room.get("CPU", 0)), int(room.get("memory", 0) / ACTOR_BYTES)))
        longest_first = sorted(range(len(pieces)), key=lambda index: -pieces[index].frames)
        rows = ray.data.from_items([{"index": index} for index in longest_first], override_num_blocks=len(pieces))
        rows.context.enable_progress_bars = False
        rows.context.raise_original_map_exception = True
        results = rows.map(
            _Actor,
            fn_constructor_args=[ray.put((pieces, networks))],  # as one object, so that they stay the same networks
            compute=ray.data.ActorPoolStrategy(size=actors, max_tasks_in_flight_per_actor=1),
            num_cpus=0 if gpus else 1,
            num_gpus=1 / ACTORS_PER_GPU if gpus else 0,
            # By default, a piece that kills its actor is tried for ever. Ray warns of this option, and has no other.
            max_task_retries=3,
        )
        batches: Iterable[Any] = results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
        for batch in batches:
            yield from ((row["index"], pickle.loads(row["result"])) for row in batch.to_pylist())


def _gpu_comes_free() -> bool:
    """Ray Data would wait for ever for one that another job holds, or that the autoscaler cannot get."""
    wait_s, share = gpu_wait_s(), ray.util.placement_group([{"GPU": 1 / ACTORS_PER_GPU}])
    try:
        if not (is_free := bool(ray.wait([share.ready()], timeout=wait_s)[0])):
            console.print(f"No GPU came free within {wait_s} s. Going on with the CPU.")
        return is_free
    finally:
        ray.util.remove_placement_group(share)


class _Actor:
    def __init__(self, sent: "ray.ObjectRef[tuple[Sequence[Piece], Networks]]") -> None:
        keep_freed_memory()
        self._pieces, networks = ray.get(sent)
        for network in networks:
            network.to("cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu")

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        cv2.setNumThreads(1)
        torch.set_num_threads(1)
        return row | {"result": pickle.dumps(self._pieces[row["index"]].work())}
