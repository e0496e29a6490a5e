"""Shuffled windows of frames for training, in an order that can be resumed at any step."""

import math
import pickle
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import ray
from ray.data import DataContext, Datasource, ExecutionResources, ReadTask
from ray.data.block import BlockMetadata
from ray.exceptions import RayTaskError

from panopose.errors import PanoPoseError
from panopose.training.windows import Windows, WindowSpec
from panopose_storage.store import Split, Store
from panopose_storage.store.training.features import FRAME_BYTES, Features
from panopose_storage.store.training.labels import Labels
from panopose_storage.store.training.sampling import Batches, Sampler, unmasked

_TASK_BYTES = 16 * 2**20
_MAX_TASK_STEPS = 64
_MAX_TASKS = 512
"""Ray Data plans all of a dataset's tasks at its start, so a long stage is a chain of datasets."""
_MAX_READERS = 8
_LABEL_BYTES = 100_000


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
    features: Features | None = None,
    on_ray: bool = True,
    with_copies: bool = True,
) -> Iterator[Windows]:
    """This rank's slice of the global batch for each of `steps`, read ahead by Ray Data.

    What comes from S3 is copied to this node's disk while the stream lasts, unless that would take more bytes.
    """

    def batches_from(located: Callable[[Any], Any] = lambda path: path) -> Batches:
        sampler = Sampler(replace(store, path=located(store.path)), split, spec, seed, stage)
        own_labels = replace(labels, folder=located(labels.folder)) if labels and spec.labels else None
        own_features = replace(features, folder=located(features.folder)) if features and spec.features else None
        return Batches(sampler, batch_size, rank, world_size, own_labels, own_features)

    def copied() -> Iterator[Windows]:
        from panopose_storage.remote.copies import copying  # s3fs is slow to import

        with copying() as with_copy:
            yield from _read_ahead(batches_from(with_copy), steps, is_copied=True)

    batches = batches_from()
    if not on_ray:
        return (batches.read(step) for step in steps)
    reads = len(steps) * batches.shape[0] * batches.shape[1]
    is_reread = reads >= sum(span.stop - span.start for span in store.spans(split))
    return copied() if with_copies and batches.is_remote and is_reread else _read_ahead(batches, steps)


read_windows = partial(stream_windows, on_ray=False)
"""The same windows, read in this process."""


class WindowDatasource(Datasource):
    """A row is one step, and a read task is a run of steps."""

    def __init__(self, batches: Batches, steps: range, is_copied: bool) -> None:
        super().__init__()
        self._batches = ray.put(batches)  # sent once, however many tasks there are
        self._steps, self._step_bytes, self._task_steps = steps, _step_bytes(batches), _task_steps(batches)
        self._is_copied = is_copied

    @property
    def supports_distributed_reads(self) -> bool:
        """The copies are on the disk of the node that trains."""
        return not self._is_copied

    def estimate_inmemory_data_size(self) -> int:
        return len(self._steps) * self._step_bytes

    def get_read_tasks(self, parallelism: int, *args: Any, **kwargs: Any) -> list[ReadTask]:
        """Tasks are sized by their bytes, whatever `parallelism` Ray suggests."""
        return [
            ReadTask(
                partial(_read_block, self._batches, steps),
                BlockMetadata(len(steps), len(steps) * self._step_bytes, exec_stats=None, input_files=None),
            )
            for steps in _pieces(self._steps, self._task_steps)
        ]


def _read_ahead(batches: Batches, steps: range, is_copied: bool = False) -> Iterator[Windows]:
    try:
        for piece in _pieces(steps, _MAX_TASKS * _task_steps(batches)):
            for block in _dataset(batches, piece, is_copied).iter_batches(batch_size=None, batch_format="pyarrow"):
                yield from (_unpacked(block, row, batches.shape) for row in range(len(block)))
    except RayTaskError as error:
        raise (error.cause if isinstance(error.cause, PanoPoseError) else error) from None


def _dataset(batches: Batches, steps: range, is_copied: bool) -> ray.data.Dataset:
    cpus = ray.cluster_resources().get("CPU", 0)
    readers = min(max(int(cpus / batches.world_size), 1), _MAX_READERS)
    dataset = ray.data.read_datasource(
        WindowDatasource(batches, steps, is_copied),
        num_cpus=0,  # training workers may hold every CPU, and would then wait for ever
        concurrency=readers,
        override_num_blocks=math.ceil(len(steps) / _task_steps(batches)),
    )
    context: DataContext = dataset.context
    context.enable_progress_bars = False
    context.execution_options.preserve_order = True
    ahead = 4 * (readers + 1) * _task_steps(batches) * _step_bytes(batches)
    context.execution_options.resource_limits = ExecutionResources.for_limits(object_store_memory=ahead)
    return dataset


def _step_bytes(batches: Batches) -> int:
    windows, length, height, width = batches.shape
    views = (len(batches.sampler.spec.zooms) or 1) * bool(batches.features)
    frame = 3 * height * width + _LABEL_BYTES * bool(batches.labels) + FRAME_BYTES * views
    return max(windows * length * frame, 1)


def _task_steps(batches: Batches) -> int:
    return min(max(_TASK_BYTES // _step_bytes(batches), 1), _MAX_TASK_STEPS)


def _pieces(steps: range, size: int) -> Iterator[range]:
    return (steps[start : start + size] for start in range(0, len(steps), size))


def _read_block(batches: "ray.ObjectRef[Batches]", steps: range) -> list[pa.Table]:
    windows = list(map(ray.get(batches).read, steps))
    has_masks = any(any(one.masks.strides) for one in windows)
    columns = {
        "images": [one.images for one in windows],
        "masks": [np.packbits(one.masks) if has_masks else np.zeros(0, np.uint8) for one in windows],
        "seeds": [one.seeds for one in windows],
    }
    rest = pa.array([pickle.dumps((one.labels, one.camera, one.features)) for one in windows], pa.large_binary())
    return [pa.table({name: _as_rows(arrays) for name, arrays in columns.items()} | {"rest": rest})]


def _as_rows(arrays: list[np.ndarray]) -> pa.Array:
    """Arrays of one size, each as a row of bytes. A lone one is not copied."""
    joined = arrays[0] if len(arrays) == 1 else np.stack(arrays)
    offsets = arrays[0].nbytes * np.arange(len(arrays) + 1, dtype=np.int64)
    return pa.Array.from_buffers(pa.large_binary(), len(arrays), [None, pa.py_buffer(offsets), pa.py_buffer(joined)])


def _bytes_of(cell: pa.ChunkedArray) -> np.ndarray:
    """Going through a scalar would copy them."""
    [chunk] = filter(len, cell.chunks)
    _, offsets, values = chunk.buffers()
    start, stop = np.frombuffer(offsets, np.int64)[chunk.offset : chunk.offset + 2]
    return np.frombuffer(values or b"", np.uint8)[start:stop]


def _unpacked(block: pa.Table, row: int, shape: tuple[int, ...]) -> Windows:
    """The images stay in Ray's shared memory, which is read-only and is freed once nothing points into it."""
    images, masks, seeds, rest = (_bytes_of(column.slice(row, 1)) for column in block.columns)
    labels, camera, features = pickle.loads(rest.data)
    return Windows(
        images=images.reshape(*shape, 3),
        masks=np.unpackbits(masks, count=math.prod(shape)).view(bool).reshape(shape) if len(masks) else unmasked(shape),
        seeds=seeds.view(np.int64).copy(),
        labels=labels,
        camera=camera,
        features=features,
    )
