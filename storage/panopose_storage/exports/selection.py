"""Which frames are exported: sharp ones whose views differ, however long the camera stayed anywhere."""

from dataclasses import dataclass, replace

import numpy as np

from panopose_storage.exports.scene import Scene

MIN_GAP = np.radians(0.5)
"""Views that differ by less are duplicates."""
SIMILAR = np.radians(10)
"""Views that differ by less have a sharpness that can be compared."""
NEIGHBOURS = 4
BLURRED = 0.8
"""Of the median sharpness of a frame's neighbours."""
PANORAMA_TURN = 0.1
"""How much a panorama's turn counts. It only uncovers what the operator and the poles hid."""
BISECTIONS = 16
MIN_SHARE = 2


@dataclass(frozen=True)
class Viewpoints:
    centres: np.ndarray
    headings: np.ndarray
    """The optical axes, shortened by how much a turn counts."""
    distances: np.ndarray
    """From each camera to what it typically sees."""

    def gaps(self, rows: np.ndarray | int, others: np.ndarray) -> np.ndarray:
        """About how many radians the scene shifts between views: parallax plus turn."""
        parallax = np.linalg.norm(self.centres[others] - self.centres[rows], axis=-1) / self.distances[rows]
        return parallax + np.linalg.norm(self.headings[others] - self.headings[rows], axis=-1)


def share_frames(scene: Scene) -> list[np.ndarray]:
    """`choose_frames` for each part, with `max_frames` shared by their lengths. The last parts may get no share.

    None has more than the main part, which a trainer may know only by its size.
    """
    parts = scene.parts[: max(1, scene.max_frames // MIN_SHARE)]
    lengths = np.array([len(part.segment.frames) * part.segment.moves for part in parts])
    shares = MIN_SHARE + (scene.max_frames - MIN_SHARE * len(parts)) * lengths // max(1, lengths.sum())
    main = choose_frames(replace(scene, max_frames=scene.max_frames - shares[1:].sum()))
    others = zip(parts[1:], np.minimum(shares[1:], len(main)), strict=True)
    return [main, *(choose_frames(replace(part, max_frames=share)) for part, share in others)]


def choose_frames(scene: Scene) -> np.ndarray:
    """Ascending places in `tracked.frames`, at most `max_frames` of them."""
    places, T_world_camera = scene.segment.frames, scene.segment.T_world_camera
    turn = PANORAMA_TURN if scene.tracked.camera.wraps else 1
    views = Viewpoints(T_world_camera[:, :3, 3], turn * T_world_camera[:, :3, 2], _distances(scene))
    sharpness = _relative_sharpness(views, np.array([scene.tracked.frames[place].sharpness for place in places]))
    order = np.argsort(-sharpness, kind="stable")
    return places[np.sort(_densest(views, order[sharpness[order] >= BLURRED], scene.max_frames))]


def _distances(scene: Scene) -> np.ndarray:
    """The median range in each frame. It makes the spacing closer indoors than outdoors, in any unit."""
    segment, known = scene.segment, {}
    for place, T_world_camera in zip(segment.frames, segment.T_world_camera, strict=True):
        if len(seen := segment.points[segment.observations.in_frame(place).track]):
            known[place] = np.median(np.linalg.norm(seen - T_world_camera[:3, 3], axis=1))
    if not known and scene.ranges:
        first = scene.ranges(segment.frames[:1].tolist())
        known = {place: np.median(range_[range_ > 0]) for place, _, range_ in first if (range_ > 0).any()}
    return np.interp(segment.frames, list(known), list(known.values())) if known else np.ones(len(segment.frames))


def _relative_sharpness(views: Viewpoints, sharpness: np.ndarray) -> np.ndarray:
    rows = np.arange(len(sharpness))[:, None]
    neighbours = rows + np.arange(-NEIGHBOURS, NEIGHBOURS + 1)
    inside = neighbours.clip(0, len(rows) - 1)
    comparable = (inside == neighbours) & (views.gaps(rows, inside) < SIMILAR)
    usual = np.nanmedian(np.where(comparable, sharpness[inside], np.nan), axis=1)
    return np.divide(sharpness, usual, out=np.ones(len(rows)), where=usual > 0)


def _densest(views: Viewpoints, order: np.ndarray, most: int) -> list[int]:
    """The frames at the smallest gap that leaves no more than `most`."""
    if len(chosen := _spaced(views, order, MIN_GAP, most)) <= most:
        return chosen
    low, high, best = MIN_GAP, 2 * views.gaps(order[0], order).max(), [int(order[0])]
    for _ in range(BISECTIONS):
        gap = np.sqrt(low * high)
        if len(chosen := _spaced(views, order, gap, most)) > most:
            low = gap
        else:
            high, best = gap, max(chosen, best, key=len)
    return best


def _spaced(views: Viewpoints, order: np.ndarray, gap: float, most: int) -> list[int]:
    """Take frames in `order`, each ruling out those within `gap` of it. Stops on passing `most`."""
    chosen: list[int] = []
    while len(order) and len(chosen) <= most:
        chosen.append(int(order[0]))
        order = order[views.gaps(order[0], order) >= gap]
    return chosen
