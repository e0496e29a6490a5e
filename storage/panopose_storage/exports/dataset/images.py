"""The images and masks of an export, at the source's resolution and one frame at a time."""

import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeAlias

import cv2
import numpy as np
import simplejpeg

from panopose.frames.picture import both
from panopose.geometry.camera import Camera
from panopose.geometry.reframing import reframed
from panopose_storage.exports.dataset import Dataset
from panopose_storage.exports.dense import PEOPLE
from panopose_storage.exports.scene import Scene, Show
from panopose_storage.sources.picking import tracked_frames
from panopose_storage.sources.record import Frame, resize_image, resize_mask

IMAGES, MASKS = "images", "masks"
JPEG_QUALITY = 95
NERFSTUDIO_SIDE = 1600
"""nerfstudio looks for halved images until their longer side is at most this."""

Cut: TypeAlias = Callable[[np.ndarray], Iterable[np.ndarray]]
"""Turns a frame, or its mask, into the images that stand for it."""


def _whole(own: Camera, exported: Camera) -> Cut:
    return lambda image: [image if exported == own else reframed(image, own, exported)]


def write_images(
    scene: Scene,
    datasets: list[Dataset],
    folder: Path,
    show: Show,
    mask_endings: Sequence[str],
    cut: Cut | None = None,
    reduced: bool = False,
) -> bool:
    """Write `images/`, and `masks/` for all of them or for none. Returns whether there are masks.

    If `reduced`, large ones are also halved into `images_2/`, `masks_2/`, `images_4/` and so on.
    """
    camera, stems = datasets[0].camera, dict[int, list[str]]()
    for dataset in datasets:
        for place, stem in zip(dataset.places, dataset.stems, strict=True):
            stems.setdefault(place, []).append(stem)
    halvings = max(0, math.ceil(math.log2(max(camera.width, camera.height) / NERFSTUDIO_SIDE))) * reduced
    cut = cut or _whole(scene.camera, camera)
    masks, unmasked = _Masks(scene, cut, halvings), list[str]()

    def write(kind: str, names: list[str], sizes: Iterable[bytes]) -> None:
        for halving, content in enumerate(sizes):
            (own := folder / (f"{kind}_{2**halving}" if halving else kind)).mkdir(exist_ok=True)
            for name in names:
                (own / name).write_bytes(content)

    def write_masks(of: list[str], pngs: list[list[bytes]]) -> None:
        for stem, sizes in zip(of, pngs, strict=True):
            write(MASKS, [stem + ending for ending in mask_endings], sizes)

    with ThreadPoolExecutor(1) as beside:
        for done, (place, frame, labels) in enumerate(_labelled_frames(scene, stems), 1):
            encoded = beside.submit(masks.files, place, frame, labels)
            for stem, image in zip(stems[place], cut(frame.image), strict=True):
                write(IMAGES, [f"{stem}.jpg"], map(_jpeg, _pyramid(image, halvings)))
            if pngs := encoded.result():
                write_masks(stems[place], pngs)
            else:
                unmasked += stems[place]
            show(done, len(stems))
    if (has_masks := (folder / MASKS).exists()) and unmasked:
        white = _pngs(np.full((camera.height, camera.width), 255, np.uint8), halvings)
        write_masks(unmasked, [white] * len(unmasked))
    return has_masks


def _labelled_frames(scene: Scene, chosen: Container[int]) -> Iterator[tuple[int, Frame, np.ndarray | None]]:
    """With their places. Part by part, at the source's resolution."""
    for part in scene.parts:
        places = [place for place in part.segment.frames.tolist() if place in chosen]
        frames = tracked_frames(scene.sequence, scene.tracked, scene.camera.width, places)
        yield from zip(places, frames, part.dense.labels(places), strict=True)


class _Masks:
    """A source's frames without people mostly share one mask, which is cut and encoded once."""

    def __init__(self, scene: Scene, cut: Cut, halvings: int) -> None:
        self.tracked, self.camera, self.cut, self.halvings = scene.tracked, scene.camera, cut, halvings
        self.ego_mask: np.ndarray | None = None
        self.resized: np.ndarray | None = None
        self.last = np.zeros(0, bool)
        self.pngs: list[list[bytes]] = []

    def files(self, place: int, frame: Frame, labels: np.ndarray | None) -> list[list[bytes]]:
        """For each of the frame's images, at each size."""
        if (ego_mask := self.tracked.ego_mask_of(place)) is not self.ego_mask:
            self.ego_mask, self.resized = ego_mask, None if ego_mask is None else resize_mask(ego_mask, self.camera)
        mask = both(frame.mask, self.resized)
        if labels is not None and (people := labels == PEOPLE).any():
            mask = both(mask, resize_image(people * np.uint8(255), self.camera) == 0)
        if mask is None:
            return []
        if mask is not self.last and not np.array_equal(mask, self.last):
            self.last, self.pngs = mask, [_pngs(view, self.halvings) for view in self.cut(mask * np.uint8(255))]
        return self.pngs


def _pyramid(image: np.ndarray, halvings: int) -> Iterator[np.ndarray]:
    """An odd last row or column is dropped, since nerfstudio halves the intrinsics exactly and rounds sizes down."""
    yield image
    for _ in range(halvings):
        height, width = image.shape[0] // 2, image.shape[1] // 2
        yield (image := cv2.resize(image[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA))


def _pngs(mask: np.ndarray, halvings: int) -> list[bytes]:
    """A pixel is white only if all that it was made from is."""
    return [_png(one == 255) for one in _pyramid((mask == 255) * np.uint8(255), halvings)]


def _jpeg(image: np.ndarray) -> bytes:
    return simplejpeg.encode_jpeg(np.ascontiguousarray(image), JPEG_QUALITY, colorsubsampling="444", fastdct=False)


def _png(mask: np.ndarray) -> bytes:
    return cv2.imencode(".png", mask * np.uint8(255))[1].tobytes()
