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
from panopose.site.pairs.fitting import Prior, askew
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
    rays, shared, intruding = _surfaces_in(view, other, T)
    rows = shared > 0
    likeness = dot(view.surface_patches[rows], patches_at(other, rays[rows]))
    return np.array([shared.sum(), intruding.sum(), shared[rows] @ likeness])


def _surfaces_in(view: View, other: View, T: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of the view's surfaces: its ray in the other, the area that it shares, and that by which it intrudes."""
    surfaces = view.surfaces
    offsets = surfaces.rays * surfaces.ranges[:, None] - T[:3, 3]
    distances, toward = lengths(offsets) + 1e-9, normalised(offsets)
    at = MAPS.project(rays := toward @ T[:3, :3])[0]
    areas = np.minimum(surfaces.ranges / distances, 1) * np.where(np.abs(surfaces.rays[:, 1]) < 0.6, 1, 0.3)
    areas *= look_up(other.is_scene, at) * (50 / SURFACES)
    shows = ramp(np.log(look_up(other.range, at) / distances), -0.3, -0.1) * (dot(surfaces.normals, toward) > 0.15)
    beyond = np.log(look_up(cv2.erode(other.range, np.ones((5, 5), np.uint8)), at) / distances)
    return rays, areas * shows, areas * ramp(beyond, 0.25, 0.55)


def odds_of(first: View, second: View, T: np.ndarray, both: tuple[Sought, Sought]) -> float:
    """The log odds that `T_first_second` is right, given each view's corners as they were sought in the other."""
    overlap, tallies = overlap_of(first, second, T), _tally(first, second, both[0]) + _tally(second, first, both[1])
    found, found_upright, found_once, missed_and_unlike, missed_upright = np.log1p(tallies)
    stained = _stained(first, second, T, both[0]) + _stained(second, first, invert(T), both[1])
    # Floors and ceilings repeat from room to room, so what stands upright counts most.
    shows = 1.3 * found + 2.8 * found_upright + found_once - 3 * ramp(tallies[0], 10, 3)
    lacks = 3.3 * np.log1p(overlap.shared) + missed_and_unlike + 0.7 * missed_upright + 0.6 * np.log1p(stained)
    skew = ramp(abs(np.degrees(askew(T, Prior.of(first, second).yaw))), 1.5, 4)
    return float(shows - lacks - 0.4 * overlap.intrusion - 2.5 * skew)


def _stained(view: View, other: View, T: np.ndarray, sought: Sought) -> float:
    """The shared area that has another hue in the other view. The corners that were found give the white balance."""

    def hues(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        a, b = (look_up(one.tints, MAPS.project(rays)[0]) + 20.0 for one, rays in ((view, ours), (other, theirs)))
        return (change := np.log(a / b)) - change.mean(axis=1, keepdims=True)

    (rays, shared, _), is_found = _surfaces_in(view, other, T), sought.correlation > 0.85
    balance = np.median(np.r_[np.zeros((3, 3)), hues(sought.corners.rays[is_found], sought.rays[is_found])], axis=0)
    return float(shared @ ramp(lengths(hues(view.surfaces.rays, rays) - balance), 0.06, 0.18))


def _tally(view: View, other: View, sought: Sought) -> np.ndarray:
    """Of those found: all, upright ones, and those with one place only. Then of those missed. A crowd counts as one."""
    rays, is_upright = sought.corners.rays, np.abs(sought.corners.normals[:, 1]) < 0.5
    weights = (crowding(rays, 8) * crowding(sought.rays, 8)) ** -0.5
    found = weights * ramp(sought.correlation, 0.72, 0.9) * ramp(sought.offset, 1, 0.5)
    missed = weights * ramp(sought.correlation, 0.8, 0.5) * sought.plainness
    unlike = ramp(dot(patches_at(view, rays), patches_at(other, sought.rays)), 0.7, 0.3)
    return np.array(
        [found.sum(), found @ is_upright, found @ ramp(sought.lead, 0, 0.2), missed @ unlike, missed @ is_upright]
    )
