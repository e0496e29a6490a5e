"""Footage for the benchmarks: a few rendered views, walked back and forth, with a camera's noise."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from panopose.geometry.camera import Equirectangular
from panopose.prefetch import in_threads
from panopose.render import hall, render_frame, walk

VIEWS = 12
RENDERED = Equirectangular(1024, 512)
NOISE_LEVELS = 2
QUALITY = 92
TURN = 3
"""Pixels a frame."""


def write_walks(folder: Path, width: int, walks: int, frames: int) -> list[Path]:
    """Returns the JPEGs of all walks. Files repeat as hard links, and each walk starts at another view."""
    (views := folder.with_name(f"{folder.name}-views")).mkdir()
    rendered = _views()

    def write_view(index: int) -> None:
        write_jpeg(views / f"{index}.jpg", _noisy(cv2.resize(rendered[index], (width, width // 2)), index))

    in_threads(write_view, range(VIEWS), 2)
    files = []
    for number, index in np.ndindex(walks, frames):
        files.append(file := folder / str(number) / f"{index:06d}.jpg")
        file.parent.mkdir(parents=True, exist_ok=True)
        os.link(views / f"{_view_at(number + index)}.jpg", file)
    return files


def turning_walk(frames: int) -> Iterator[np.ndarray]:
    """RGB images of a camera that also turns, so that no cache has seen a frame before."""
    views = [_noisy(view, index) for index, view in enumerate(_views())]
    return (np.roll(views[_view_at(index)], TURN * index, axis=1) for index in range(frames))


def write_jpeg(file: Path, image: np.ndarray) -> None:
    cv2.imwrite(str(file), image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, QUALITY])


def _view_at(step: int) -> int:
    return abs(step % (2 * VIEWS - 2) - VIEWS + 1)


def _noisy(image: np.ndarray, seed: int) -> np.ndarray:
    noise = NOISE_LEVELS * np.random.default_rng(seed).standard_normal((*image.shape[:2], 1), np.float32)
    return (image + noise).clip(0, 255).astype(np.uint8)


@cache
def _views() -> list[np.ndarray]:
    scene = hall(0)
    return in_threads(lambda T: render_frame(scene, T, RENDERED)[0], walk(scene, VIEWS), 2)
