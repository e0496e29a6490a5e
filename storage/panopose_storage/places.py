"""A few views of each of many rendered places, with exact labels: all that the base model learns from."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING

import cv2
import numpy as np

from panopose.errors import PanoPoseError
from panopose.frames.motion import Motion
from panopose.geometry.camera import Calibration, Equirectangular
from panopose.settings import DataSettings
from panopose.stereo.ranges import RangeMap
from panopose.training.labels import LABEL, reduced
from panopose_storage.files import Location, digest, fetched, shown, stamps, to_path, write_file
from panopose_storage.sources.record import Frame
from panopose_storage.store import Store, update
from panopose_storage.store.draft import Draft
from panopose_storage.store.manifest import Manifest, write_attributes
from panopose_storage.store.split import Part

if TYPE_CHECKING:
    from panopose.render.places import View

VIEWS = 3
"""Of each place. More places teach more than more views."""
FIRST_SEED = 1_000_000
"""Lower seeds are left to the demo and to tests, whose places the base model must not have seen."""
VALIDATION_SHARE = 0.02
FARTHEST = 40
"""In camera heights. The sky is put there, and all that is further."""
SKY_CONFIDENCE, SKY_RIM = 64, 3
"""So many pixels of a label beside anything else are unknown, since the sky's step would outweigh the edge's place."""
LOCATION = "rendered places"
_STEP = Motion(rotation_deg=0, parallax_deg=30, change_deg=30, is_cut=False)
"""Nothing is measured. So wide a step keeps every view, and keeps neighbours together."""
_CUT = Motion(rotation_deg=0, parallax_deg=0, change_deg=np.inf, is_cut=True)


@dataclass(frozen=True)
class Places:
    """A `Sequence` of the places' views in turn. It shows no truth: labels are read apart, and reach no store."""

    folder: Location
    """It has a file for each place, of `images` and `labels`."""
    count: int

    name = location = LOCATION
    camera = Equirectangular(512, 256)
    camera_height = None
    is_video = has_sparse_range = is_unbroken = False
    calibration = Calibration.FIXED

    @property
    def length(self) -> int:
        return VIEWS * self.count

    def missing(self) -> list[int]:
        there = self._stamps()
        return [place for place in range(self.count) if _name(place) not in there]

    def render(self, place: int) -> None:
        from panopose.render.places import rendered_views  # the other flows need not wait for its compiler

        views = rendered_views(FIRST_SEED + place, VIEWS, self.camera)
        np.savez(content := io.BytesIO(), images=[one.image for one in views], labels=exact_labels(views, place + 1))
        write_file(self.folder / _name(place), content.getvalue())

    def labels(self, indices: list[int]) -> np.ndarray:
        return np.array(list(self._rows("labels", indices)), LABEL)

    def fingerprint(self) -> str:
        return digest(sorted(self._stamps().items()))

    def times(self) -> np.ndarray:
        return np.arange(self.length, dtype=float)

    def names(self) -> list[str]:
        return [f"{FIRST_SEED + index // VIEWS}-{index % VIEWS}" for index in range(self.length)]

    def frames(self, width: int, start: int = 0, stop: int | None = None) -> Iterator[Frame]:
        assert width == self.camera.width
        indices, names = list(range(self.length)[start:stop]), self.names()
        for index, image in zip(indices, self._rows("images", indices), strict=True):
            yield Frame(index, float(index), names[index], image)

    def true_poses(self) -> None:
        return None

    def true_range(self, index: int, width: int) -> None:
        return None

    def _stamps(self) -> dict[str, str]:
        return stamps(self.folder, list(map(_name, range(self.count))))

    def _rows(self, kind: str, indices: list[int]) -> Iterator[np.ndarray]:
        for place, own in groupby(indices, key=lambda index: index // VIEWS):
            with fetched(self.folder / _name(place)) as file, np.load(file) as arrays:
                yield from arrays[kind][[index % VIEWS for index in own]]


def exact_labels(views: list["View"], part: int) -> np.ndarray:
    """Of one place, in its camera's height."""
    labels, height = np.zeros(len(views), LABEL), np.mean([view.height for view in views])
    labels["part"], labels["in_heights"] = part, True
    labels["T_world_camera"] = [view.T_world_camera for view in views]
    labels["T_world_camera"][:, :3, 3] /= height
    for row, view in enumerate(views):
        range_, confidence = reduced(RangeMap(np.minimum(view.range / height, FARTHEST), (view.range > 0).astype("f4")))
        is_other = cv2.resize((~view.is_sky).astype("f4"), range_.shape[::-1], interpolation=cv2.INTER_AREA) > 0
        wrapped = np.pad(is_other, ((0, 0), (SKY_RIM, SKY_RIM)), "wrap").view(np.uint8)
        is_sky = cv2.dilate(wrapped, np.ones((2 * SKY_RIM + 1,) * 2, np.uint8))[:, SKY_RIM:-SKY_RIM] == 0
        labels["range"][row] = np.where(is_sky, FARTHEST, range_)
        labels["confidence"][row] = np.where(is_sky, SKY_CONFIDENCE, confidence)
    return labels


def _name(place: int) -> str:
    return f"{FIRST_SEED + place}.npz"


def check_holds_only_places(store: Location) -> None:
    if update.check_usable(to_path(store)):
        manifest = Store.open(store).manifest
        if manifest.singles or any(one.location != LOCATION for one in manifest.sequences):
            raise PanoPoseError(
                f"{shown(store)}: it holds footage, which is no part of the base. Choose another --out."
            )


def store_places(places: Places, path: Location) -> Store:
    """As one sequence with a cut between places. The last few validate, and none is tested on."""
    with update.writing(to_path(path)):
        store = update.open_or_create(to_path(path))
        draft = Draft(store.path, places, DataSettings(width=places.camera.width, auto_mask=False))
        if not (summary := draft.sealed()):
            draft.create()
            motions = [_STEP if index % VIEWS else _CUT for index in range(1, places.length)]
            summary = draft.seal([draft.write_frames(0, None, lambda _: None)], "none", motions)
        trained = places.length - VIEWS * max(round(VALIDATION_SHARE * places.count), 1)
        parts = [Part(0, trained, "train"), Part(trained, places.length, "validation")]
        write_attributes(store.path, manifest := Manifest(sequences=[summary], parts={summary.group: parts}))
        update.prune(store := Store(store.path, manifest), keep=set())
    return store
