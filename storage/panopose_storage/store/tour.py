"""A tour of photos on its way into a store: in walks along its verified pairs, so that neighbours are such pairs.

Photos keep their names, and their times count them. One that joins no other is drawn only by the rotation stage.
A folder that a store already holds as a sequence stays one.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from panopose.errors import PanoPoseError
from panopose.tracking.result import Tracked
from panopose.tracking.tours import partners_of, picked, verified_pairs
from panopose_storage.sources.folder import ImageFolder
from panopose_storage.sources.picking import is_a_tour
from panopose_storage.sources.record import Frame, Sequence, Wrapper, unwrapped

JOINED_WIDTHS = (512, 2048)
"""Photos are joined at their own width, up to the second. Those narrower than the first cannot be."""
_TRIED_STARTS = 32


@dataclass(frozen=True)
class Tour(Wrapper):
    order: list[int]
    """Each photo's index in `inner`."""
    site: Tracked
    """In this order."""

    def times(self) -> np.ndarray:
        return np.arange(len(self.order), dtype=float)

    def names(self) -> list[str]:
        names = self.inner.names()
        return [names[index] for index in self.order]

    def frames(self, width: int, start: int = 0, stop: int | None = None) -> Iterator[Frame]:
        for place, index in list(enumerate(self.order))[start:stop]:
            yield from (replace(one, index=place, time=place) for one in self.inner.frames(width, index, index + 1))

    def true_poses(self) -> np.ndarray | None:
        return None if (poses := self.inner.true_poses()) is None else poses[self.order]

    def true_range(self, index: int, width: int) -> np.ndarray | None:
        return self.inner.true_range(self.order[index], width)


def joined_width(sequence: Sequence) -> int:
    return min(sequence.camera.width, JOINED_WIDTHS[1])


def needs_joining(sequence: Sequence) -> bool:
    """A data set's frames are in its own order, and a store's in that which it gave them."""
    folder = unwrapped(sequence)
    if not isinstance(folder, ImageFolder) or folder.listing or sequence.camera.width < JOINED_WIDTHS[0]:
        return False
    try:
        return is_a_tour(sequence, sequence.camera.resized(joined_width(sequence)), range(sequence.length))
    except PanoPoseError:  # a damaged file is reported when the sequence is written
        return False


def in_walks(sequence: Sequence, site: Tracked) -> Sequence:
    """`site` is of its photos in their own order."""
    if not (pairs := verified_pairs(site)):
        raise PanoPoseError(
            f"{sequence.location}: its frames do not follow each other, and as photos of a tour no two could be "
            "joined. Give photos that are closer together; unrelated panoramas go in --singles."
        )
    order = [photo for walk in walks(sequence.length, pairs) for photo in walk]
    return cast(Sequence, Tour(sequence, order, picked(site, order)))


def walks(count: int, pairs: Iterable[tuple[int, int]]) -> list[list[int]]:
    """Each photo once. The longest walk is last, since the split holds out a sequence's end."""
    left, found = {photo: set[int]() for photo in range(count)}, []
    left |= {photo: set(own) for photo, own in partners_of(pairs, range(count)).items()}

    def walk_from(photo: int) -> list[int]:
        """On to the photo with the fewest ways left, which would else be cut off. A dead end is taken last."""
        walk, seen = [photo], {photo}
        while ways := left[walk[-1]] - seen:
            walk.append(min(ways, key=lambda one: (len(left[one] - seen) or count, one)))
            seen.add(walk[-1])
        return walk

    while left:
        starts = sorted(left, key=lambda one: (len(left[one]) or count, one))[:_TRIED_STARTS]
        found.append(walk := max(map(walk_from, starts), key=len))
        left = {photo: own.difference(walk) for photo, own in left.items() if photo not in walk}
    return sorted(found, key=len)
