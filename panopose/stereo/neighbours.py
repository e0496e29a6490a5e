"""Which frames a frame is compared with: those that see its surfaces from a useful angle."""

import numpy as np

from panopose.geometry.rays import lengths
from panopose.tracking.result import Segment
from panopose.tracking.tours import partners_of

NEIGHBOUR_DEG = (3.5, 11.0)
"""Triangulation angles at a frame's typical range. A narrow pair sees the same, and a wide one measures finely."""
WITNESS_DEG = (7.0, 18.0)
MIN_DEG, MAX_DEG = 0.5, 90.0
ANCHOR_DEG = 3.0
"""Neighbours and witnesses lie about this far apart, so that the frames of a slow video share them."""
_MIN_POINTS, _REACH = 8, 200


class Viewpoints:
    """Rows are those of the segment's frames."""

    def __init__(self, segment: Segment) -> None:
        self._segment, self._centres = segment, segment.T_world_camera[:, :3, 3]
        ranges = {row: found for row in range(len(segment.frames)) if len(found := self._summary(row))}
        self.has_parallax = bool(ranges) and segment.moves
        known = np.array(list(ranges.values()) or [np.ones(2)]).T
        self.near, self.typical = (np.interp(range(len(segment.frames)), list(ranges) or [0], one) for one in known)
        self._walked = np.cumsum([0, *lengths(np.diff(self._centres, axis=0)) / self.typical[1:]])
        self._stretch = np.searchsorted(np.sort(segment.guessed_scale), segment.frames, side="right")
        self._anchors = np.unique(self._walked // np.radians(ANCHOR_DEG), return_index=True)[1]
        self._partners = partners_of(segment.pairs, segment.frames.tolist()) if segment.photos else {}

    def neighbours(self, row: int) -> list[int]:
        return self._chosen(row, NEIGHBOUR_DEG)

    def witnesses(self, row: int) -> list[int]:
        return self._chosen(row, WITNESS_DEG)

    def _chosen(self, row: int, wanted_deg: tuple[float, ...]) -> list[int]:
        """From the anchors nearby, or from any frames of a clip that is too short to have enough.

        A photo has its verified partners, since a nearer one may be behind a wall.
        """
        if (frame := int(self._segment.frames[row])) in self._segment.photos:
            partners = np.searchsorted(self._segment.frames, self._partners.get(frame, []))
            return self._at_angles(row, partners, wanted_deg)
        at = int(np.searchsorted(self._anchors, row))
        chosen = self._at_angles(row, self._anchors[max(at - _REACH, 0) : at + _REACH], wanted_deg)
        is_short = len(chosen) < len(self._centres) - 1 and len(self._anchors) <= 2 * len(wanted_deg)
        return self._at_angles(row, np.arange(len(self._centres)), wanted_deg) if is_short else chosen

    def _summary(self, row: int) -> np.ndarray:
        segment = self._segment
        ranges = lengths(segment.points[segment.observations.in_frame(segment.frames[row]).track] - self._centres[row])
        return np.percentile(ranges, [2, 40]) if len(ranges) >= _MIN_POINTS else np.zeros(0)

    def _at_angles(self, row: int, rows: np.ndarray, wanted_deg: tuple[float, ...]) -> list[int]:
        """For each angle the nearest to it before and after, so that what hides in one shows in the other.

        The same pass is preferred: on another the light and the things may have changed, and the poses have drifted.
        """
        if not self.has_parallax:
            return []
        angles = np.degrees(lengths(self._centres[rows] - self._centres[row]) / self.typical[row])
        detours = np.degrees(np.abs(self._walked[rows] - self._walked[row])) - angles
        detours *= self._segment.frames[row] not in self._segment.photos
        usable = (angles > MIN_DEG) & (angles < MAX_DEG) & (self._stretch[rows] == self._stretch[row])
        chosen: list[int] = []
        for wanted in wanted_deg:
            for side in (rows < row, rows > row):
                misfit = np.abs(np.log(angles.clip(MIN_DEG) / wanted)) + detours / 60 + ~side
                if usable.any():
                    best = np.flatnonzero(usable)[misfit[usable].argmin()]
                    usable[best] = False
                    chosen.append(int(rows[best]))
        return chosen
