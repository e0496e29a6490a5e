"""The range of every posed frame, and how sure it is, at the size at which frames were tracked."""

import io
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

from panopose.geometry.camera import Camera
from panopose.prefetch import mapped_ahead
from panopose.stereo.ranges import RangeMap
from panopose_storage.exports.dense.kept import confidence_levels
from panopose_storage.exports.dense.pipeline import thread_count
from panopose_storage.exports.scene import Scene, Show, part_name
from panopose_storage.exports.together import Wanted, Writing
from panopose_storage.sources.record import resize_range

MEASURED = ".measured.png"
"""Not plain `.png`, which in a folder named `depth` is true range."""
BEND = 0.03
"""Inverse range runs straight across a plane, however slanted. Where it bends by this share, there is an edge."""


def export_depth(scene: Scene, folder: Path, show: Show) -> Writing[None]:
    def write(stem: Path, found: RangeMap) -> None:
        file = io.BytesIO()  # NumPy's own writing does not say that a disk is full
        np.save(file, enlarged(found.range, scene.tracked.camera))
        stem.with_suffix(".npy").write_bytes(file.getbuffer())
        if scene.dense.model:
            _write_png(stem.with_suffix(MEASURED), (_levels(found, scene.tracked.camera) > 0) * np.uint8(255))

    return _for_each_frame(write, scene, folder, show)


def export_confidence(scene: Scene, folder: Path, show: Show) -> Writing[None]:
    def write(stem: Path, found: RangeMap) -> None:
        _write_png(stem.with_suffix(".png"), _levels(found, scene.tracked.camera))

    return _for_each_frame(write, scene, folder, show)


def _for_each_frame(write: Callable[[Path, RangeMap], None], scene: Scene, folder: Path, show: Show) -> Writing[None]:
    places = frozenset(place for part in scene.parts for place in part.segment.frames.tolist())
    yield Wanted(ranges=places)
    for done, _ in enumerate(mapped_ahead(lambda one: write(*one), _frames(scene, folder), thread_count()), 1):
        show(done, len(places))


def _frames(scene: Scene, folder: Path) -> Iterator[tuple[Path, RangeMap]]:
    """Each posed frame's path without an ending, and its map. Of several sources, each has a folder."""
    for number, part in enumerate(scene.parts):
        own, places = folder / part_name("part", number) if number else folder, part.segment.frames.tolist()
        for name in scene.tracked.by_source(part.segment.frames):
            (own / name).mkdir(parents=True, exist_ok=True)
        for place, found in zip(places, part.dense.maps(places), strict=True):
            source = scene.tracked.source_of(place)
            yield own / (source.name if source else "") / f"{scene.tracked.frames[place].index:06d}", found


def _levels(found: RangeMap, camera: Camera) -> np.ndarray:
    return resize_range(confidence_levels(found.confidence), camera) * _is_known(found.range, camera)


def _write_png(path: Path, image: np.ndarray) -> None:
    path.write_bytes(cv2.imencode(".png", image)[1].tobytes())


def enlarged(range_: np.ndarray, camera: Camera) -> np.ndarray:
    """Interpolated within a surface. Beside an edge or a hole it is the nearest value, since a mean lies on nothing."""
    if range_.shape == (camera.height, camera.width):
        return range_
    inverse, bend = _reciprocal(range_), np.zeros_like(range_)
    for line in np.eye(3), np.eye(3)[::-1], np.ones((1, 3)), np.ones((3, 1)):
        kernel = line.astype(np.float32)
        kernel.flat[kernel.size // 2] = -2
        bend = np.maximum(bend, np.abs(cv2.filter2D(inverse, -1, kernel, borderType=cv2.BORDER_REPLICATE)))
    is_inside = cv2.erode((range_ > 0).view(np.uint8), np.ones((3, 3), np.uint8)) & (bend < BEND * inverse)
    smooth = _reciprocal(cv2.resize(inverse, (camera.width, camera.height)))
    return cv2.copyTo(smooth, resize_range(is_inside, camera), resize_range(range_, camera) * _is_known(range_, camera))


def _reciprocal(values: np.ndarray) -> np.ndarray:
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)


def _is_known(range_: np.ndarray, camera: Camera) -> np.ndarray:
    """The camera's pixels that overlap no unknown one, so that none of them is masked."""
    for axis, size in (1, camera.width), (0, camera.height):
        edges = np.arange(size + 1) * range_.shape[axis]
        known = range_ > 0
        range_ = known.take(edges[:-1] // size, axis) & known.take((edges[1:] - 1) // size, axis)
    return range_
