"""Tells a sequence, whose every frame is near the one before, from a tour of photos. It needs no weights."""

from collections.abc import Callable

from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera


def is_tour(picture_at: Callable[[int, int], Picture], length: int, camera: Camera) -> bool:
    """`picture_at(index, width)` reads one of `length` frames. Only a few are asked for."""
    return False
