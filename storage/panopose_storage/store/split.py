"""Decides which frames are trained on and which are held out, and keeps to what it decided before."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal, NamedTuple, TypeAlias

from panopose.settings import DataSettings
from panopose_storage.files import natural_key

Split: TypeAlias = Literal["train", "validation", "test"]

MIN_FRAMES: dict[Split, int] = {"train": 3, "validation": 2, "test": 3}
_WHOLE_UP_TO = 1.75
"""A whole sequence is held out if it is at most this many times the number of frames still wanted."""
_ENOUGH = 2 / 3
"""Nothing more is held out once a side has this much of its share."""


class Claim(NamedTuple):
    """The side of the frames whose names sort from `first` to `last`. Names outlast changes to a sequence."""

    first: str
    last: str
    split: Split


class Part(NamedTuple):
    start: int
    stop: int
    split: Split


@dataclass(frozen=True)
class Footage:
    names: list[str]
    """Of its frames, in their order."""
    claims: list[Claim]
    """What was decided before. The first claim that covers a frame holds."""
    end_only: bool = False
    """Whether it must keep some frames to train on, and so gives up its end at most."""


@dataclass(frozen=True)
class _Stretch:
    footage: int
    start: int
    stop: int
    is_whole: bool

    def __len__(self) -> int:
        return self.stop - self.start


def decide(
    footage: list[Footage], settings: DataSettings, *, test_is_named: bool, validation_is_named: bool = False
) -> list[Footage]:
    """The same footage, with claims added so that every frame has a side."""
    sides = [sides_of(one) for one in footage]
    counts = Counter(side for frames in sides for side in frames)
    free = [
        _Stretch(index, start, stop, stop - start == len(frames) and not footage[index].end_only)
        for index, frames in enumerate(sides)
        for start, stop, side in _runs(frames)
        if side is None
    ]
    total = counts.total() - (counts["test"] if test_is_named else 0)
    shares: dict[Split, float] = {"test": settings.test_share, "validation": settings.validation_share}
    chosen: list[tuple[_Stretch, Split]] = []
    if test_is_named:
        del shares["test"]
    if validation_is_named and counts["validation"]:
        del shares["validation"]
    for split in shares:
        target = max(MIN_FRAMES[split], round(shares[split] * total))
        held = _hold_out(free, target, counts[split], counts["train"], MIN_FRAMES[split])
        chosen += [(stretch, split) for stretch in held]
    claims = [list(one.claims) for one in footage]
    chosen += [(stretch, "train") for stretch in free]
    for stretch, split in chosen:
        claims[stretch.footage] += claims_of(footage[stretch.footage].names, Part(stretch.start, stretch.stop, split))
    return [replace(one, claims=own) for one, own in zip(footage, claims, strict=True)]


def claims_of(names: list[str], part: Part) -> list[Claim]:
    """It takes several where the frames' order is not their names', as when a counter rolls over."""
    places = sorted(range(len(names)), key=lambda place: natural_key(names[place]))
    runs = _runs([part.split if part.start <= place < part.stop else None for place in places])
    return [Claim(names[places[start]], names[places[stop - 1]], side) for start, stop, side in runs if side]


def sides_of(footage: Footage) -> list[Split | None]:
    bounds = [(natural_key(first), natural_key(last), split) for first, last, split in footage.claims]
    keys = map(natural_key, footage.names)
    return [next((split for first, last, split in bounds if first <= key <= last), None) for key in keys]


def parts_of(footage: Footage) -> list[Part]:
    return [Part(start, stop, side) for start, stop, side in _runs(sides_of(footage)) if side]


def _runs(sides: list[Split | None]) -> Iterator[tuple[int, int, Split | None]]:
    start = 0
    for side, run in groupby(sides):
        stop = start + len(list(run))
        yield start, stop, side
        start = stop


def _hold_out(free: list[_Stretch], target: int, held: int, trained: int, least: int) -> list[_Stretch]:
    """Take stretches out of `free` until about `target` frames are held out, or no more can be spared."""
    taken: list[_Stretch] = []
    while held < max(least, _ENOUGH * target) and free:
        wanted = max(least, target - held)
        spare = trained + sum(map(len, free)) - MIN_FRAMES["train"]
        wholes = [s for s in reversed(free) if s.is_whole and least <= len(s) <= min(spare, _WHOLE_UP_TO * wanted)]
        if wholes:
            stretch = min(wholes, key=lambda whole: abs(len(whole) - wanted))
            free.remove(stretch)
        else:
            longest = max(reversed(free), key=len)
            boundary = longest.stop - min(wanted, len(longest) - MIN_FRAMES["train"])
            if longest.stop - boundary < least:
                break
            free[free.index(longest)] = replace(longest, stop=boundary, is_whole=False)
            stretch = replace(longest, start=boundary, is_whole=False)
        taken.append(stretch)
        held += len(stretch)
    return taken
