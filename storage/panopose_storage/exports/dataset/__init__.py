"""What the exports with images have in common: chosen frames, their names, and the points that they see."""

import re
import unicodedata
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

import numpy as np

from panopose.geometry.camera import Camera, Pinhole
from panopose.geometry.pose import invert, transform
from panopose.geometry.reframing import undistorted
from panopose.tracking.observations import Observations
from panopose.tracking.result import FrameRecord, Tracked
from panopose_storage.exports.dense.seeds import starting_points
from panopose_storage.exports.scene import Scene, Show, phases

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
CLOUD_GAPS, CLOUD_FRAMES = np.radians([8, 15]), (24, 300)
"""A cloud's frames are the first gap apart if that gives a number in this span, and at most the second."""
MIN_SHARE = 2
FEW_POINTS = 500
MAX_STEM = 80


@dataclass(frozen=True)
class Dataset:
    camera: Camera
    """At the size of the exported images."""
    places: list[int]
    """In `tracked.frames`."""
    frames: list[FrameRecord]
    stems: list[str]
    """The images' file names without an ending."""
    T_world_camera: np.ndarray
    points: np.ndarray
    colours: np.ndarray
    observations: Observations
    """`frame` is a row of `frames`, and `track` a row of `points`."""

    @property
    def names(self) -> list[str]:
        return [f"{stem}.jpg" for stem in self.stems]

    def pixels(self) -> np.ndarray:
        """Of each observation, (m, 2)."""
        return self.camera.project(self.observations.ray.astype(float))[0]

    def errors(self) -> np.ndarray:
        """The pixels between each observation and its point's projection, (m,)."""
        seen = (self.points[self.observations.in_frame(row).track] for row in range(len(self.frames)))
        points_camera = np.concatenate(list(map(transform, invert(self.T_world_camera), seen)))
        return np.linalg.norm(self.camera.project(points_camera)[0] - self.pixels(), axis=1)

    def keeping(self, observations: Observations) -> "Dataset":
        """With only the shared ones of these observations, and their points."""
        observations = _shared(observations)
        rows, track = np.unique(observations.track, return_inverse=True)
        renumbered = replace(observations, track=track.astype(np.int32))
        return replace(self, points=self.points[rows], colours=self.colours[rows], observations=renumbered)

    def seen_by(self, camera: Camera) -> "Dataset":
        """Through the camera that `without_distortion` gives."""
        if camera == self.camera:
            return self
        return replace(self, camera=camera).keeping(self.observations[camera.project(self.observations.ray)[1]])


def without_distortion(camera: Camera, only_rational: bool = False) -> Camera:
    """For a program that knows no lens, or none with a denominator."""
    if not isinstance(camera, Pinhole) or (only_rational and "k6" not in camera.coefficients):
        return camera
    return undistorted(camera)


@dataclass(frozen=True)
class Choice:
    places: list[np.ndarray]
    """For each part that has a share."""
    stems: dict[int, str]
    """By place. No two are the same."""

    @classmethod
    def of(cls, scene: Scene) -> "Choice":
        places = share_frames(scene)
        return cls(places, _stems(scene.tracked, np.sort(np.concatenate(places))))

    def datasets(self, scene: Scene, show: Show, seeded: bool) -> list[Dataset]:
        parts = zip(scene.parts, self.places, phases(show, len(self.places)), strict=False)
        return [_dataset(part, places, self.stems, own, seeded) for part, places, own in parts]


def _dataset(scene: Scene, places: np.ndarray, stems: dict[int, str], show: Show, seeded: bool) -> Dataset:
    camera, frames = scene.camera, [scene.tracked.frames[place] for place in places]
    points, colours, seen = starting_points(scene, places, show, seeded)
    T_world_camera = scene.tracked.T_world_camera[places]
    own = [stems[place] for place in places]
    dataset = Dataset(camera, places.tolist(), frames, own, T_world_camera, points, colours, seen)
    # A point that projects just across the seam from its observation would seem to be a whole width off.
    is_near = dataset.errors() < camera.width / 2
    if isinstance(camera, Pinhole):
        is_near &= seen.ray[:, 2] > np.cos(camera.reach)
    return dataset.keeping(seen[is_near])


def _shared(seen: Observations) -> Observations:
    """Those of points that two images see, as a bundle adjuster expects, unless that leaves a trainer too few."""
    is_shared = np.bincount(seen.track) >= 2
    return seen[is_shared[seen.track]] if is_shared.sum() >= FEW_POINTS else seen


def _stems(tracked: Tracked, places: np.ndarray) -> dict[int, str]:
    """By place. With several sources each starts with its source's name, and with its number if those are alike."""
    groups, stems = tracked.by_source(places), dict[int, str]()
    for is_numbered in False, True:
        for number, (name, own) in enumerate(groups.items(), 1):
            start = f"{number}_" * is_numbered + f"{_plain(name)}_" * bool(_plain(name))
            named = zip(own.tolist(), _own_stems([tracked.frames[place] for place in own]), strict=True)
            stems |= {place: start + stem for place, stem in named}
        if len({stem.lower() for stem in stems.values()}) == len(stems):
            break
    return stems


def _own_stems(frames: list[FrameRecord]) -> list[str]:
    """The source's own where they can stay. COLMAP's text form ends a name at a space, and some trainers at a dot."""
    stems = [_plain(PurePosixPath(frame.name).stem) for frame in frames]
    if all(stems) and len({stem.lower() for stem in stems}) == len(stems):
        return stems
    return [f"{frame.index:06d}_{stem}".rstrip("_") for frame, stem in zip(frames, stems, strict=True)]


def _plain(text: str) -> str:
    unaccented = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^\w-]+", "_", unaccented).strip("_-")[-MAX_STEM:]


@dataclass(frozen=True)
class _Viewpoints:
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
    """At most `max_frames` ascending places in `tracked.frames`: sharp frames whose views differ."""
    return scene.segment.frames[np.sort(_densest(*_sharpest_first(scene), scene.max_frames))]


def covering_frames(scene: Scene) -> np.ndarray:
    """As `choose_frames`, but as many as it takes to see each surface a few times, however long the walk is."""
    views, order = _sharpest_first(scene)
    fewest, many = CLOUD_FRAMES
    gap, widest = CLOUD_GAPS
    rows = _spaced(views, order, gap, len(order))
    if len(rows) < fewest:
        rows = _densest(views, order, fewest)
    elif len(rows) > many:
        rows = _spaced(views, order, min(gap * len(rows) / many, widest), len(order))
    ends = [0, len(views.centres) - 1] * scene.segment.moves  # what lies beyond them, few other frames see
    return np.union1d(scene.segment.frames[[*rows, *ends]], np.array(scene.segment.photos, int))


def _sharpest_first(scene: Scene) -> tuple[_Viewpoints, np.ndarray]:
    """The posed frames, and the rows of those that are not blurred."""
    places, T_world_camera = scene.segment.frames, scene.segment.T_world_camera
    turn = PANORAMA_TURN if scene.tracked.camera.wraps else 1
    views = _Viewpoints(T_world_camera[:, :3, 3], turn * T_world_camera[:, :3, 2], _distances(scene))
    sharpness = np.array([scene.tracked.frames[place].sharpness for place in places])
    clips = np.searchsorted([source.places.stop for source in scene.tracked.sources], places, side="right")
    # A photo has no neighbours in time to be compared with. It is taken from a tripod, so it goes first.
    sharpness = np.where(np.isin(places, scene.segment.photos), np.inf, _relative_sharpness(views, sharpness, clips))
    order = np.argsort(-sharpness, kind="stable")
    return views, order[sharpness[order] >= BLURRED]


def _distances(scene: Scene) -> np.ndarray:
    """The median range in each frame. It makes the spacing closer indoors than outdoors, in any unit."""
    segment, known = scene.segment, {}
    for place, T_world_camera in zip(segment.frames, segment.T_world_camera, strict=True):
        if len(seen := segment.points[segment.observations.in_frame(place).track]):
            known[place] = np.median(np.linalg.norm(seen - T_world_camera[:3, 3], axis=1))
    if not known:
        [first] = scene.dense.maps(segment.frames[:1].tolist())
        known = {segment.frames[0]: np.median(first.range[first.range > 0])} if (first.range > 0).any() else {}
    return np.interp(segment.frames, list(known), list(known.values())) if known else np.ones(len(segment.frames))


def _relative_sharpness(views: _Viewpoints, sharpness: np.ndarray, clips: np.ndarray) -> np.ndarray:
    rows = np.arange(len(sharpness))[:, None]
    neighbours = rows + np.arange(-NEIGHBOURS, NEIGHBOURS + 1)
    inside = neighbours.clip(0, len(rows) - 1)
    comparable = (inside == neighbours) & (clips[inside] == clips[rows]) & (views.gaps(rows, inside) < SIMILAR)
    usual = np.nanmedian(np.where(comparable, sharpness[inside], np.nan), axis=1)
    return np.divide(sharpness, usual, out=np.ones(len(rows)), where=usual > 0)


def _densest(views: _Viewpoints, order: np.ndarray, most: int) -> list[int]:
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


def _spaced(views: _Viewpoints, order: np.ndarray, gap: float, most: int) -> list[int]:
    """Take frames in `order`, each ruling out those within `gap` of it. Stops on passing `most`."""
    chosen: list[int] = []
    while len(order) and len(chosen) <= most:
        chosen.append(int(order[0]))
        order = order[views.gaps(order[0], order) >= gap]
    return chosen
