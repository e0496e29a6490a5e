"""How well a pose rebuilds each of two views from the other.

A count of matches cannot tell one door from its twin. The rest of the view can: by both views' range, these other
corners are in plain sight too, and they are not there. The weights are rounded from a fit to rendered tours.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from panopose.geometry.pose import invert
from panopose.geometry.rays import dot, lengths, normalised
from panopose.geometry.reframing import look_up
from panopose.site.pairs.seeking import Sought, ramp
from panopose.site.views import MAPS, SURFACES, View, crowding, patches_at


@dataclass(frozen=True)
class Overlap:
    """Of two views' surfaces, by range alone. Areas are in hundredths of both spheres; floors count for less."""

    shared: float
    intruding: float
    """What stands where the other view sees free space."""
    likeness: float
    """The mean cosine of the network's descriptors, on what is shared."""

    @property
    def intrusion(self) -> float:
        return float(np.log(self.intruding / (self.shared + 1) + 0.01))

    def promise(self, support: float) -> float:
        """Rough log odds of a pose with that support of matches, before any corner is sought."""
        return 3.4 * np.log1p(support) - 1.3 * self.intrusion + 3 * self.likeness - 2.5 * np.log1p(self.shared) - 6


def overlap_of(first: View, second: View, T_first_second: np.ndarray) -> Overlap:
    sums = _overlap(first, second, T_first_second) + _overlap(second, first, invert(T_first_second))
    return Overlap(sums[0], sums[1], sums[2] / (sums[0] + 0.1))


def _overlap(view: View, other: View, T: np.ndarray) -> np.ndarray:
    surfaces = view.surfaces
    offsets = surfaces.rays * surfaces.ranges[:, None] - T[:3, 3]
    distances, toward = lengths(offsets) + 1e-9, normalised(offsets)
    at = MAPS.project(rays := toward @ T[:3, :3])[0]
    areas = np.minimum(surfaces.ranges / distances, 1) * np.where(np.abs(surfaces.rays[:, 1]) < 0.6, 1, 0.3)
    areas *= look_up(other.is_scene, at) * (50 / SURFACES)
    shared = (
        areas * ramp(np.log(look_up(other.range, at) / distances), -0.3, -0.1) * (dot(surfaces.normals, toward) > 0.15)
    )
    beyond = np.log(look_up(cv2.erode(other.range, np.ones((5, 5), np.uint8)), at) / distances)
    rows = shared > 0
    likeness = dot(patches_at(view, surfaces.rays[rows]), patches_at(other, rays[rows]))
    return np.array([shared.sum(), areas @ ramp(beyond, 0.25, 0.55), shared[rows] @ likeness])


def odds_of(first: View, second: View, both: tuple[Sought, Sought], overlap: Overlap) -> float:
    """The log odds that the pose is right, from each view's corners as they were sought in the other.

    Floors and ceilings repeat from room to room, so what stands upright counts twice.
    """
    found, found_upright, unlike, missed_upright = np.log1p(
        _tally(first, second, both[0]) + _tally(second, first, both[1])
    )
    against = 1.7 * unlike + 0.8 * missed_upright + 1.8 * np.log1p(overlap.shared) + 0.3 * overlap.intrusion
    return float(2.2 * found + 1.7 * found_upright - against - 0.3)


def _tally(view: View, other: View, sought: Sought) -> np.ndarray:
    """Corners that crowd count as one."""
    rays, is_upright = sought.corners.rays, np.abs(sought.corners.normals[:, 1]) < 0.5
    weights = (crowding(rays, 8) * crowding(sought.rays, 8)) ** -0.5
    found = weights * ramp(sought.correlation, 0.72, 0.9) * ramp(sought.offset, 1, 0.5)
    missed = weights * ramp(sought.correlation, 0.8, 0.5) * sought.plainness
    unlike = ramp(dot(patches_at(view, rays), patches_at(other, sought.rays)), 0.7, 0.3)
    return np.array([found.sum(), found @ is_upright, missed @ unlike, missed @ is_upright])
