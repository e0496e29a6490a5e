"""Work on frames that needs other frames: on all cores, with the footage decoded once and in order.

A picture is made of each decoded frame, a step reads pictures, and a job reads pictures and steps. Whatever is still
needed waits in a temporary file, so memory does not grow with the footage, or with how far a neighbour is.
"""

import os
import sys
import tempfile
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any, TypeAlias

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from panopose_storage.sources.record import Frame

MAX_THREADS = 16
"""Each holds a frame's cost volume, and more would mostly wait for the interpreter."""

Reader: TypeAlias = Callable[[int], np.ndarray]
"""Gives the picture, or the step's result, of a place."""


@dataclass(frozen=True)
class Step:
    pictures: list[int]
    run: Callable[[Reader], np.ndarray]


@dataclass(frozen=True)
class Job:
    pictures: list[int]
    run: Callable[[Reader, Reader], Any]
    steps: Sequence[int] = ()


def pipelined(
    jobs: list[Job],
    decode: Callable[[list[int]], Iterator[Frame]],
    picture: Callable[[int, Frame], np.ndarray],
    step_of: Callable[[int], Step] | None = None,
    advance: Callable[[], None] = lambda: None,
) -> Iterator[Any]:
    """The jobs' results in order. Each picture and step is made once, and only if a job needs it.

    `advance` is called once for each job, spread over all the work: after a long stop, one job needs many pictures.
    """
    steps: dict[int, Step] = {}
    new_steps, reads = list[list[int]](), list[list[int]]()
    for job in jobs:
        new_steps.append(new := sorted(set(job.steps) - steps.keys()))
        steps |= {place: step_of(place) for place in new if step_of}
        reads.append([*job.pictures, *(one for place in new for one in steps[place].pictures)])
    places = sorted({place for own in reads for place in own})
    frames, waiting = decode(places), deque(places)
    total = len(jobs) + len(places)
    advances = ((done + 1) * len(jobs) // total > done * len(jobs) // total for done in range(total))

    def count() -> None:
        if next(advances):
            advance()

    with _Shelf.of(reads) as pictures, _Shelf.of([job.steps for job in jobs]) as results, _pool() as (pool, lag):
        decoded, running = deque[Future[int]](), deque[Future[Any]]()

        def finish(number: int) -> Any:
            pictures.wait(reads[number])
            results.wait(jobs[number].steps)
            return jobs[number].run(pictures.read, results.read)

        # A task comes after all that it waits for, and `lag` jobs after, so that no thread waits long.
        for turn in range(len(jobs) + 3 * lag):
            while turn < len(jobs) and waiting and waiting[0] <= max(reads[turn], default=-1):
                place = waiting.popleft()
                decoded.append(pictures.make(pool, place, picture, place, next(frames)))
                if len(decoded) > 2 * lag:
                    decoded.popleft().result()
                count()
            for place in new_steps[turn - lag] if 0 <= turn - lag < len(jobs) else ():
                results.make(pool, place, steps.pop(place).run, pictures.read)
            if 0 <= turn - 2 * lag < len(jobs):
                running.append(pool.submit(finish, turn - 2 * lag))
            if (number := turn - 3 * lag) >= 0:
                result = running.popleft().result()
                pictures.release(number)
                results.release(number)
                count()
                yield result


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MAX_THREADS)


@contextmanager
def _pool() -> Iterator[tuple[ThreadPoolExecutor, int]]:
    """A thread for each core, so the libraries get none of their own meanwhile."""
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1, "blas"))
        stack.callback(cv2.setNumThreads, cv2.getNumThreads())
        cv2.setNumThreads(1)
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        pool = ThreadPoolExecutor(threads := thread_count())
        stack.callback(pool.shutdown, cancel_futures=True)
        yield pool, threads


class _Shelf:
    """Arrays of bytes, all of one shape, in a file that no crash leaves behind. A slot is free after its last job."""

    def __init__(self, file: IO[bytes], uses: Sequence[Sequence[int]]) -> None:
        self._file, self._turn = file, threading.Lock()
        self._slots: dict[int, Future[int]] = {}
        self._free: list[int] = []
        self._shape: tuple[int, ...] = ()
        self._last_used = defaultdict[int, list[int]](list)
        for place, job in {place: job for job, places in enumerate(uses) for place in places}.items():
            self._last_used[job].append(place)

    @classmethod
    @contextmanager
    def of(cls, uses: Sequence[Sequence[int]]) -> Iterator["_Shelf"]:
        with tempfile.TemporaryFile(prefix="panopose-") as file:
            yield cls(file, uses)

    def make(self, pool: ThreadPoolExecutor, place: int, how: Callable[..., np.ndarray], *given: Any) -> Future[int]:
        slot = self._free.pop() if self._free else len(self._slots)
        self._slots[place] = pool.submit(lambda: self._put(slot, how(*given)))
        return self._slots[place]

    def wait(self, places: Sequence[int]) -> None:
        for place in places:
            self._slots[place].result()

    def read(self, place: int) -> np.ndarray:
        slot = self._slots[place].result()
        array = np.empty(self._shape, np.uint8)
        with self._turn:
            self._file.seek(slot * array.size)
            self._file.readinto(array)  # type: ignore[attr-defined]
        return array

    def release(self, job: int) -> None:
        self._free += [self._slots.pop(place).result() for place in self._last_used.pop(job, [])]

    def _put(self, slot: int, array: np.ndarray) -> int:
        with self._turn:
            assert array.dtype == np.uint8 and self._shape in ((), array.shape)
            self._shape = array.shape
            self._file.seek(slot * array.size)
            self._file.write(np.ascontiguousarray(array).data)
        return slot
