"""What a receiver recorded for one source, and what is known of the footage's clock."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Fixes:
    """Either each belongs to a photo, by `names`, or they are a log that `times` must pair with the frames.

    Times are seconds since 1970 in UTC. A clock that names no time zone is read as UTC.
    """

    source: str
    """The footage's name, for people."""
    geodetic: np.ndarray
    """Latitude and longitude in degrees, and altitude in metres or NaN, (n, 3)."""
    times: np.ndarray | None = None
    """Of a log, strictly ascending, (n,)."""
    names: tuple[str, ...] = ()
    """The frame that each belongs to."""
    taken: Mapping[str, float] = field(default_factory=dict)
    """By a frame's name, what the camera's clock read. If there are any, the frames' own times are not used."""
    clock: float | None = None
    """What the camera's clock read at `start`."""
    start: float = 0.0
    """The time of the source's first frame, whether or not that was tracked."""
    is_timed: bool = True
    """False if the frames' own times are only their indices."""
    offset: float | None = None
    """The user's: what to add to the clock to get the log's time. With no clock, where in the log `start` lies."""
