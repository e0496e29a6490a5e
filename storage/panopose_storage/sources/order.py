"""The order in which a folder's images were taken, where the natural order of their names is not it."""

import os
import re
from collections import defaultdict

import numpy as np

from panopose_storage.files import Entry, natural_key
from panopose_storage.sources.images import time_taken

_NUMBER = re.compile(r"(\d+(?:\.\d+)*)", re.ASCII)
_COUNTER = re.compile(r"\d{3,}", re.ASCII)
_NEAR_ROLLOVER = 1 / 200
"""The share of a counter's range that may be missing where it rolls over."""


def in_order(images: list[Entry]) -> list[Entry]:
    """`images` come in natural order."""
    return _rolled(_by_decimals(images))


def _by_decimals(images: list[Entry]) -> list[Entry]:
    """`7.25` comes before `7.5`, unless the place at which they stand in the names holds two counters."""
    pieces = [_NUMBER.split(image.path.stem) for image in images]
    places = defaultdict(list)
    for name in pieces:
        for place in range(1, len(name), 2):
            places[place].append(name[place])
    widths = {place: width for place, numbers in places.items() if (width := _decimal_places(numbers))}
    if not widths:
        return images
    for name in pieces:
        for place in widths.keys() & range(len(name)):
            whole, _, fraction = name[place].partition(".")
            name[place] = whole + fraction.ljust(widths[place], "0")
    ranked = sorted(zip(pieces, images, strict=True), key=lambda pair: natural_key("".join(pair[0])))
    return [image for _, image in ranked]


def _decimal_places(numbers: list[str]) -> int:
    """The most that any has, if these are decimals of several lengths. Else 0."""
    pairs = {number.partition(".")[::2] for number in numbers}
    fractions = {fraction for _, fraction in pairs}
    lengths = set(map(len, fractions))
    # A date or a time of day has more points, and a decimal that is written short does not end in 0.
    if len(lengths) == 1 or any("." in one or (len(one) > 1 and one.endswith("0")) for one in fractions):
        return 0
    width = max(lengths)
    as_counters = _unevenness([(int(whole), int(fraction or 0)) for whole, fraction in pairs])
    as_decimals = _unevenness([(int(whole), int(fraction.ljust(width, "0"))) for whole, fraction in pairs])
    return 0 if as_counters < as_decimals / 2 else width


def _unevenness(pairs: list[tuple[int, int]]) -> float:
    """Of the steps in the second number, where the first stays the same."""
    steps = np.diff(np.array(sorted(pairs), float), axis=0)
    steps = steps[steps[:, 0] == 0, 1]
    return float(steps.std() / steps.mean()) if steps.any() else 0


def _rolled(images: list[Entry]) -> list[Entry]:
    """A camera's counter goes on from 9999 to 0001, which leaves the first images last, after a wide gap.

    The counter is the first number in which the names differ, whatever follows it.
    """
    stems = [image.path.stem for image in images]
    start = len(os.path.commonprefix(stems).rstrip("0123456789"))  # noqa: RUF071 (these are no paths)
    counters = [match[0] for stem in stems if (match := _COUNTER.match(stem, start))]
    if len(counters) < max(2, len(images)) or len(set(map(len, counters))) > 1:
        return images
    counts = list(map(int, counters))
    period = next(10**digits for digits in range(3, 256) if counts[0] // 10**digits == counts[-1] // 10**digits)
    steps, across = np.diff(np.array(counts, object)), counts[0] + period - counts[-1]
    first = int(steps.argmax()) + 1
    if period > 10**5 or across > period / 10 or across >= steps[first - 1]:
        return images
    times = [time_taken(images[k].path) for k in (first, -1, 0, first - 1)]
    if all(times) and len(set(times)) > 1:
        has_rolled = times == sorted(times)
    else:
        has_rolled = across <= period * _NEAR_ROLLOVER and steps[first - 1] > period / 2
    return images[first:] + images[:first] if has_rolled else images
