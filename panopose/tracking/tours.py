"""What stereo, training and evaluation take from a joined tour: its verified pairs, and some of its photos alone."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from panopose.tracking.observations import Observations
from panopose.tracking.result import Segment, Tracked


def verified_pairs(site: Tracked) -> list[tuple[int, int]]:
    return sorted(pair for segment in site.segments for pair in segment.pairs)


def partners_of(pairs: Iterable[tuple[int, int]], photos: Iterable[int]) -> dict[int, list[int]]:
    """Among `photos`, for each that has any. All are ascending."""
    found = {photo: list[int]() for photo in sorted(photos)}
    for first, second in pairs:
        if first in found and second in found:
            found[first].append(second)
            found[second].append(first)
    return {photo: sorted(own) for photo, own in found.items() if own}


def picked(site: Tracked, photos: Sequence[int]) -> Tracked:
    """With those photos only, numbered in that order."""
    number, rows = {photo: place for place, photo in enumerate(photos)}, list(photos)

    def part(segment: Segment) -> Segment:
        own = sorted((photo for photo in segment.frames.tolist() if photo in number), key=number.__getitem__)
        seen = ((number[photo], segment.observations.in_frame(photo)) for photo in own)
        pairs = ((number[a], number[b]) for a, b in segment.pairs if a in number and b in number)
        return replace(
            segment,
            frames=np.array([number[photo] for photo in own], int),
            T_world_camera=segment.T_world_camera[np.searchsorted(segment.frames, own)],
            observations=Observations.joined(Observations.of(place, one.track, one.ray) for place, one in seen),
            photos=tuple(number[photo] for photo in own),
            pairs=tuple(sorted((min(pair), max(pair)) for pair in pairs)),
        )

    return replace(
        site,
        frames=[site.frames[row] for row in rows],
        status=[site.status[row] for row in rows],
        inliers=site.inliers[rows],
        error_deg=site.error_deg[rows],
        segments=[one for one in map(part, site.segments) if len(one.frames)],
    )
