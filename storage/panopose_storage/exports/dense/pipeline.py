"""Work on frames that needs other frames: on all cores, with the footage decoded once and in order.

A picture is made of each decoded frame, a step reads pictures, and a job reads pictures and steps. Whatever is still
needed waits in a temporary file, so memory does not grow with the footage, or with how far a neighbour is.
"""

import os
import sys
import tempfile
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterator, Sequence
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


@dataclass(frozen=True)
class Work:
    """On one part's frames, of which its jobs read no others."""

    jobs: dict[int, Job]
    """By the place that each is for."""
    places: Container[int] = ()
    picture: Callable[[int, Frame], np.ndarray] = lambda _, frame: frame.image
    step_of: Callable[[int], Step] = lambda place: Step([place], lambda of: of(place))


def run(
    works: list[Work], decode: Callable[[list[int]], Iterator[Frame]], advance: Callable[[], None] = lambda: None
) -> None:
    """All of them in one pass, which is read to its end. Parts may take turns in the footage."""

    def owner(place: int) -> Work:
        return next(work for work in works if place in work.places)

    jobs = [job for _, job in sorted((one for work in works for one in work.jobs.items()), key=lambda one: one[0])]
    results = pipelined(
        jobs,
        decode,
        lambda place, frame: owner(place).picture(place, frame),
        lambda place: owner(place).step_of(place),
        advance,
    )
    deque(results, maxlen=0)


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

    pictures, results = _Shelf(reads), _Shelf([job.steps for job in jobs])
    with _pool() as (pool, lag):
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
    deque(frames, maxlen=0)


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


class Slots:
    """Arrays of bytes, all of one shape, in a file that no crash leaves behind."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._turn, self._shape = threading.Lock(), tuple[int, ...]()

    def put(self, slot: int, array: np.ndarray) -> int:
        with self._turn:
            assert array.dtype == np.uint8 and self._shape in ((), array.shape)
            if not self._file:
                self._file, self._shape = tempfile.TemporaryFile(prefix="panopose-"), array.shape  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._file.seek(slot * array.size)
            self._file.write(np.ascontiguousarray(array).data)
        return slot

    def get(self, slot: int) -> np.ndarray:
        assert self._file
        array = np.empty(self._shape, np.uint8)
        with self._turn:
            self._file.seek(slot * array.size)
            self._file.readinto(array)  # type: ignore[attr-defined]
        return array


class _Shelf:
    """What the jobs read, by place. A slot is free after its last job."""

    def __init__(self, uses: Sequence[Sequence[int]]) -> None:
        self._arrays = Slots()
        self._slots: dict[int, Future[int]] = {}
        self._free: list[int] = []
        self._last_used = defaultdict[int, list[int]](list)
        for place, job in {place: job for job, places in enumerate(uses) for place in places}.items():
            self._last_used[job].append(place)

    def make(self, pool: ThreadPoolExecutor, place: int, how: Callable[..., np.ndarray], *given: Any) -> Future[int]:
        slot = self._free.pop() if self._free else len(self._slots)
        self._slots[place] = pool.submit(lambda: self._arrays.put(slot, how(*given)))
        return self._slots[place]

    def wait(self, places: Sequence[int]) -> None:
        for place in places:
            self._slots[place].result()

    def read(self, place: int) -> np.ndarray:
        return self._arrays.get(self._slots[place].result())

    def release(self, job: int) -> None:
        self._free += [self._slots.pop(place).result() for place in self._last_used.pop(job, [])]
