"""What the tracer draws. The y axis points down, the floor is y = 0, and lengths are metres."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from panopose.render.solids import Solid


@dataclass(frozen=True)
class Lamp:
    """It is not drawn: a solid with a glowing paint shows it, and such solids cast no shadow."""

    position: np.ndarray
    colour: np.ndarray
    """Linear RGB. At 1 it lights a wall 2 m away well."""
    radius: float = 0.1
    facing: np.ndarray | None = None
    """The way it shines, if not all ways. A window is a large lamp that faces inward."""


@dataclass(frozen=True)
class World:
    solids: Sequence[Solid]
    lamps: Sequence[Lamp]
    seed: int
    """Of the sky and the sun."""
    daylight: float = 1.0
    """The strength of the sky and the sun: 0 is night."""
    is_indoors: bool = True
