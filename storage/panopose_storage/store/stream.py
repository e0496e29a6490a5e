"""Shuffled windows of frames for training, in an order that can be resumed at any step."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from panopose.training.windows import Windows, WindowSpec
from panopose_storage.store import Split, Store
from panopose_storage.store.labels import Labels
from panopose_storage.store.sampling import Batches, Sampler


def stream_windows(
    store: Store,
    split: Split,
    spec: WindowSpec,
    *,
    seed: int,
    stage: str,
    batch_size: int,
    steps: range,
    rank: int = 0,
    world_size: int = 1,
    labels: Labels | None = None,
) -> Iterator[Windows]:
    """This rank's slice of the global batch for each of `steps`, read ahead by Ray Data."""
    from panopose_storage.store.datasource import read_ahead  # `read_windows` must not wait for Ray's import

    batches = Batches(Sampler(store, split, spec, seed, stage), batch_size, rank, world_size)
    return _completed(read_ahead(batches, steps), batches, steps, labels)


def read_windows(
    store: Store,
    split: Split,
    spec: WindowSpec,
    *,
    seed: int,
    stage: str,
    batch_size: int,
    steps: range,
    rank: int = 0,
    world_size: int = 1,
    labels: Labels | None = None,
) -> Iterator[Windows]:
    """The same windows as `stream_windows`, read in this process."""
    batches = Batches(Sampler(store, split, spec, seed, stage), batch_size, rank, world_size)
    return _completed(map(batches.read, steps), batches, steps, labels)


def _completed(stream: Iterator[Windows], batches: Batches, steps: range, labels: Labels | None) -> Iterator[Windows]:
    """With their camera and labels, which are too small to be worth reading ahead."""
    spec = batches.sampler.spec
    for windows, step in zip(stream, steps, strict=True):
        read = [labels.read(one.sequence, one.indices) for one in batches.draws(step)] if spec.labels and labels else []
        yield replace(windows, labels=np.stack(read) if read else None, camera=spec.camera)
