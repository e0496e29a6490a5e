"""Footage for the benchmarks: a few rendered views, walked back and forth, with a camera's noise."""

import os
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


def write_walks(folder: Path, width: int, walks: int, frames: int) -> list[Path]:
    """Returns the JPEGs of all walks. Files repeat as hard links, and each walk starts at another view."""
    (views := folder.with_name(f"{folder.name}-views")).mkdir()
    rendered = _views()

    def write_view(index: int) -> None:
        image = cv2.resize(rendered[index], (width, width // 2))
        noise = NOISE_LEVELS * np.random.default_rng(index).standard_normal((*image.shape[:2], 1), np.float32)
        noisy = (image[..., ::-1] + noise).clip(0, 255).astype(np.uint8)
        cv2.imwrite(str(views / f"{index}.jpg"), noisy, [cv2.IMWRITE_JPEG_QUALITY, QUALITY])

    in_threads(write_view, range(VIEWS), 2)
    files = []
    for number, index in np.ndindex(walks, frames):
        files.append(file := folder / str(number) / f"{index:06d}.jpg")
        file.parent.mkdir(parents=True, exist_ok=True)
        os.link(views / f"{abs((number + index) % (2 * VIEWS - 2) - VIEWS + 1)}.jpg", file)
    return files


@cache
def _views() -> list[np.ndarray]:
    scene = hall(0)
    return in_threads(lambda T: render_frame(scene, T, RENDERED)[0], walk(scene, VIEWS), 2)
