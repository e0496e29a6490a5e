"""One pass over the footage for any number of exports.

An export that needs frames is a generator. It yields once, with what it wants, and goes on when the pass is over.
"""

from collections import deque
from collections.abc import Callable, Collection, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import reduce
from itertools import count
from operator import or_
from typing import TypeAlias, TypeVar

from panopose.errors import PanoPoseError
from panopose_storage.exports.dense.pipeline import Work, run
from panopose_storage.exports.scene import Scene, Show
from panopose_storage.sources.picking import frames_in_sizes
from panopose_storage.sources.record import Frame

T = TypeVar("T")


@dataclass(frozen=True)
class Feed:
    """Frames that are too many or too large to be held, and are used as the pass reaches them."""

    width: int
    places: frozenset[int]
    take: Callable[[int, Frame], None]
    threads: int = 1
    """With one, it takes them in order."""


@dataclass(frozen=True)
class Wanted:
    """Places in `tracked.frames`, of any parts. Afterwards, their `Dense` gives these without decoding."""

    ranges: frozenset[int] = frozenset()
    labels: frozenset[int] = frozenset()
    images: frozenset[int] = frozenset()
    """At the size of the range."""
    feeds: frozenset[Feed] = frozenset()

    def __or__(self, other: "Wanted") -> "Wanted":
        return Wanted(*map(or_, vars(self).values(), vars(other).values()))


Writing: TypeAlias = Generator[Wanted, None, T]


def together(
    scene: Scene, writings: list[Writing[T]], show: Show, also: Callable[[Wanted], Wanted] = lambda _: Wanted()
) -> list[T]:
    """What each returns. `also` adds to what they want, and `show` is told of the pass.

    If the pass fails, each that waits for it gets the error. If anything else does, all are closed.
    """
    results, waiting = dict[int, T](), dict[int, Wanted]()

    def resume(number: int, error: PanoPoseError | None = None) -> Wanted | None:
        try:
            return writings[number].throw(error) if error else next(writings[number])
        except StopIteration as end:
            results[number] = end.value
            return None

    with ExitStack() as stack:
        for number, writing in enumerate(writings):
            stack.enter_context(closing(writing))
            if wanted := resume(number):
                waiting[number] = wanted
        failure = None
        try:
            if waiting:
                wanted = reduce(or_, waiting.values())
                _pass(scene, wanted | also(wanted), show)
        except PanoPoseError as error:
            failure = error
        for number in waiting:
            again = resume(number, failure)
            assert again is None, "an export yields once"
    return [results[number] for number in range(len(writings))]


def _pass(scene: Scene, wanted: Wanted, show: Show) -> None:
    """Masks and range ask for their frames in order, and the feeds get theirs on the way."""
    works = list[Work]()
    for part in scene.parts:
        own = set(part.segment.frames.tolist())
        works.append(part.dense.work(wanted.ranges & own, wanted.labels & own, wanted.images & own))
    done, total = count(1), sum(len(work.jobs) for work in works) + sum(len(feed.places) for feed in wanted.feeds)

    def advance() -> None:
        show(next(done), total)

    with ExitStack() as stack:

        def decode(places: list[int]) -> Iterator[Frame]:
            return stack.enter_context(closing(_feeding(scene, wanted.feeds, places, advance)))

        run(works, decode, advance)


def _feeding(
    scene: Scene, feeds: Collection[Feed], places: list[int], advance: Callable[[], None]
) -> Generator[Frame, None, None]:
    """The frames at `places`, for masks and range. At its end, every feed has taken all of its own."""
    asked, sizes = set(places), {scene.dense.frame_width: set(places)}
    for feed in feeds:
        sizes.setdefault(feed.width, set()).update(feed.places)
    with ExitStack() as stack:
        pools = {feed: stack.enter_context(ThreadPoolExecutor(feed.threads)) for feed in feeds}
        taking = {feed: deque[Future[None]]() for feed in feeds}

        def wait(feed: Feed, most: int) -> None:
            while len(taking[feed]) > most:
                taking[feed].popleft().result()
                advance()

        for place, frames in frames_in_sizes(scene.sequence, scene.tracked, sizes):
            for feed in feeds:
                if place in feed.places:
                    taking[feed].append(pools[feed].submit(feed.take, place, frames[feed.width]))
                    wait(feed, feed.threads)
            if place in asked:
                yield frames[scene.dense.frame_width]
        for feed in feeds:
            wait(feed, 0)
