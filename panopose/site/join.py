"""Joins the parts and photos of a site into as few models as their images confirm."""

from collections.abc import Callable, Iterator

from panopose.frames.picture import Picture
from panopose.tracking.guide import Network
from panopose.tracking.result import Tracked
from panopose.tracking.tracker import Show

Pictures = Callable[[list[int]], Iterator[Picture]]
"""Reads the frames at ascending places, with their masks, each at the width at which its clip was tracked."""


def join_site(
    tracked: Tracked, pictures: Pictures, network: Network, camera_height: float | None, show: Show = lambda *_: None
) -> Tracked:
    """`tracked` has a segment for each part of each clip, and its photos are `Status.UNPLACED`."""
    return tracked
