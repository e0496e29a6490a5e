"""Work in threads: on the next item while this one is used, or on many at once."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def prefetched(items: Iterator[T]) -> Iterator[T]:
    """The next item is made in a thread, while this one is used."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def in_threads(function: Callable[[T], R], items: Iterable[T], threads: int) -> list[R]:
    """The results in order. The first item to fail in that order raises, and those not yet begun are dropped."""
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


def mapped_ahead(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """As `map`, with the next results under way, one in each thread. So memory does not grow with the items."""
    pool, coming = ThreadPoolExecutor(threads), deque[Future[R]]()
    try:
        for item in items:
            coming.append(pool.submit(function, item))
            if len(coming) > threads:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
