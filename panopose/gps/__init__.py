"""GPS fixes give a model metres and north, and hold its drift. Footage with none imports no more than this."""

import numpy as np

from panopose.gps.fixes import Fixes
from panopose.tracking.result import Segment, Tracked

__all__ = ["Fixes", "geodetic", "georeference"]


def georeference(tracked: Tracked, sources: list[tuple[range, Fixes | None]]) -> tuple[Tracked, list[str]]:
    """Place each part on Earth, and say in sentences how that went. A range is a source's places in the frames."""
    if not any(fixes for _, fixes in sources):
        return tracked, []
    from panopose.gps.placing import place_parts

    return place_parts(tracked, sources)


def geodetic(segment: Segment) -> np.ndarray:
    """Latitude, longitude and altitude of a placed segment's frames, (n, 3). Altitude is NaN if GPS gave none."""
    from panopose.gps.earth import to_geodetic

    assert segment.origin is not None
    return to_geodetic(segment.T_world_camera[:, :3, 3], np.array(segment.origin))
