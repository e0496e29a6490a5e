"""GPS fixes give a model metres and north, and hold its drift. Footage with none imports no more than this.

`timing` finds the time offset, `upright` levels a drive, `fit` lays a `deformation` of the path over the fixes, and
`placing` judges the result. Panoramas are level already, and GPS does not tilt them. The drifts and the accuracy of
the camera's height were set on KITTI 03, with made-up logs.
"""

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
