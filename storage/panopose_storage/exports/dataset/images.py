"""The images and masks of the exports that have them, at the source's resolution. Each is encoded once for them all."""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path

import cv2
import numpy as np
import simplejpeg

from panopose.frames.picture import both
from panopose.geometry.camera import Camera
from panopose.geometry.reframing import reframed
from panopose.prefetch import mapped_ahead
from panopose_storage.exports.dataset import Choice, Dataset
from panopose_storage.exports.dense import PEOPLE
from panopose_storage.exports.dense.pipeline import thread_count
from panopose_storage.exports.ply import wanted_for_cloud
from panopose_storage.exports.scene import Scene, Show, phases
from panopose_storage.exports.together import Feed, Wanted, Writing
from panopose_storage.sources.record import Frame, resize_image, resize_mask

IMAGES, MASKS = "images", "masks"
JPEG_QUALITY = 95
NERFSTUDIO_SIDE = 1600
"""nerfstudio looks for halved images until their longer side is at most this."""
MAX_THREADS = 4
"""Each holds a frame at the source's resolution."""


@dataclass(frozen=True)
class Views:
    """The images that stand for a frame."""

    camera: Camera
    endings: tuple[str, ...] = ("",)
    """What each adds to the frame's stem."""
    cut: Callable[[np.ndarray], Iterable[np.ndarray]] | None = field(default=None, compare=False)
    """Makes them of a frame, or of its mask. Without it there is one: the frame as `camera` sees it."""


@dataclass(frozen=True)
class _Target:
    folder: Path
    mask_endings: Sequence[str]
    halvings: int


def write_images(
    scene: Scene,
    views: Views,
    folder: Path,
    show: Show,
    mask_endings: Sequence[str],
    reduced: bool = False,
    seeded: bool = True,
) -> Writing[list[Dataset]]:
    """Write `images/`, and `masks/` for all of them or for none. Returns each part's data set, in the scene's camera.

    If `reduced`, large ones are also halved into `images_2/`, `masks_2/`, `images_4/` and so on.
    """
    choice = scene.shared(Choice, lambda: Choice.of(scene))
    writer = scene.shared(views, lambda: _Writer(scene, choice.stems, views))
    halvings = max(0, math.ceil(math.log2(max(views.camera.width, views.camera.height) / NERFSTUDIO_SIDE))) * reduced
    wanted = Wanted(labels=writer.feed.places, feeds=frozenset([writer.feed]))
    for part, places in zip(scene.parts, choice.places, strict=False):
        if seeded or not any(len(part.segment.observations.in_frame(place)) for place in places):
            wanted |= wanted_for_cloud(part)
    writer.targets.append(target := _Target(folder, mask_endings, halvings))
    try:
        yield wanted
        choosing, masking = phases(show, 2)
        datasets = scene.shared((Dataset, seeded), lambda: choice.datasets(scene, choosing, seeded))
        writer.write_masks(masking)
        return datasets
    finally:
        writer.targets.remove(target)  # if it failed, its folder goes
        scene.forget(views)  # an export that begins later needs a pass of its own


class _Writer:
    """Images are written in the pass. Masks follow it, once the people are known."""

    def __init__(self, scene: Scene, stems: dict[int, str], views: Views) -> None:
        self._scene, self._stems, self._views, self._camera = scene, stems, views, scene.camera
        self._own_masks: dict[int, bytes] = {}
        """The user's, compressed."""
        self.targets, self._has_masks = list[_Target](), False
        self.feed = Feed(self._camera.width, frozenset(stems), self._take, min(thread_count(), MAX_THREADS))

    def _take(self, place: int, frame: Frame) -> None:
        if frame.mask is not None:
            self._own_masks[place] = zlib.compress(np.packbits(frame.mask).data, 1)
        for ending, image in zip(self._views.endings, self._cut(frame.image), strict=True):
            sizes = list(map(_jpeg, _pyramid(image, self._halvings)))
            for target in self.targets:
                _write(target, IMAGES, [f"{self._stems[place]}{ending}.jpg"], sizes)

    def write_masks(self, show: Show) -> None:
        """Into every target, for the first that asks."""
        if not self._has_masks:
            self._write_masks(show)
            self._has_masks = True
        show(1, 1)

    def _write_masks(self, show: Show) -> None:
        tracked, camera = self._scene.tracked, self._camera
        ego_masks = {one.name: one.ego_mask for one in tracked.sources} or {"": tracked.ego_mask}

        @lru_cache(maxsize=2)
        def fixed(source: str, own: bytes | None) -> np.ndarray | None:
            return both(None if own is None else _unpacked(own, camera), ego_mask(source))

        @lru_cache(maxsize=2)
        def ego_mask(source: str) -> np.ndarray | None:
            return None if (mask := ego_masks[source]) is None else resize_mask(mask, camera)

        @lru_cache(maxsize=2)
        def without_people(source: str, own: bytes | None) -> list[list[bytes]]:
            """A source's frames mostly share it."""
            return [] if (mask := fixed(source, own)) is None else self._encoded(mask)

        @cache
        def white() -> list[list[bytes]]:
            shape = self._views.camera.height, self._views.camera.width
            return [_pngs(np.full(shape, 255, np.uint8), self._halvings)] * len(self._views.endings)

        def write(labelled: tuple[int, np.ndarray | None]) -> tuple[int, bool]:
            place, labels = labelled
            key = source.name if (source := tracked.source_of(place)) else "", self._own_masks.get(place)
            if labels is not None and (people := labels == PEOPLE).any():
                mask = both(fixed(*key), resize_image(people * np.uint8(255), camera) == 0)
                assert mask is not None
                pngs = self._encoded(mask)
            else:
                pngs = without_people(*key)
            if pngs:
                self._write_mask(place, pngs)
            return place, bool(pngs)

        unmasked = list[int]()
        for done, (place, is_masked) in enumerate(mapped_ahead(write, self._labelled(), self.feed.threads), 1):
            unmasked += [place] * (not is_masked)
            show(done, len(self._stems))
        for place in unmasked if len(unmasked) < len(self._stems) else ():
            self._write_mask(place, white())

    def _labelled(self) -> Iterator[tuple[int, np.ndarray | None]]:
        for part in self._scene.parts:
            places = [place for place in part.segment.frames.tolist() if place in self._stems]
            yield from zip(places, part.dense.labels(places), strict=True)

    def _write_mask(self, place: int, pngs: list[list[bytes]]) -> None:
        for ending, sizes in zip(self._views.endings, pngs, strict=True):
            for target in self.targets:
                _write(target, MASKS, [self._stems[place] + ending + one for one in target.mask_endings], sizes)

    def _encoded(self, mask: np.ndarray) -> list[list[bytes]]:
        """For each view, at each size."""
        return [_pngs(view, self._halvings) for view in self._cut(mask * np.uint8(255))]

    def _cut(self, image: np.ndarray) -> Iterable[np.ndarray]:
        if self._views.cut:
            return self._views.cut(image)
        return [image if self._views.camera == self._camera else reframed(image, self._camera, self._views.camera)]

    @property
    def _halvings(self) -> int:
        return max(target.halvings for target in self.targets)


def _write(target: _Target, kind: str, names: list[str], sizes: list[bytes]) -> None:
    for halving, content in enumerate(sizes[: target.halvings + 1]):
        (folder := target.folder / (f"{kind}_{2**halving}" if halving else kind)).mkdir(exist_ok=True)
        for name in names:
            (folder / name).write_bytes(content)


def _unpacked(mask: bytes, camera: Camera) -> np.ndarray:
    bits = np.unpackbits(np.frombuffer(zlib.decompress(mask), np.uint8), count=camera.height * camera.width)
    return bits.view(bool).reshape(camera.height, camera.width)


def _pyramid(image: np.ndarray, halvings: int) -> Iterator[np.ndarray]:
    """An odd last row or column is dropped, since nerfstudio halves the intrinsics exactly and rounds sizes down."""
    yield image
    for _ in range(halvings):
        height, width = image.shape[0] // 2, image.shape[1] // 2
        yield (image := cv2.resize(image[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA))


def _pngs(mask: np.ndarray, halvings: int) -> list[bytes]:
    """A pixel is white only if all that it was made from is."""
    return [cv2.imencode(".png", _only_white(one))[1].tobytes() for one in _pyramid(_only_white(mask), halvings)]


def _only_white(mask: np.ndarray) -> np.ndarray:
    return cv2.threshold(mask, 254, 255, cv2.THRESH_BINARY)[1]


def _jpeg(image: np.ndarray) -> bytes:
    return simplejpeg.encode_jpeg(np.ascontiguousarray(image), JPEG_QUALITY, colorsubsampling="444", fastdct=False)
