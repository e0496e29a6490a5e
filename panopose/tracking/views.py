"""A frame as the tracker uses it, and a place to keep keyframes that is not memory."""

from __future__ import annotations

import os
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO

import cv2
import numpy as np

from panopose.frames.picture import Picture

HALF_SIZE_FROM_WIDTH = 1600
"""In so wide a frame, corners and flow are found at half the size. Patches are aligned at the full one."""
THUMBNAIL = (64, 32)
_SMOOTHING = cv2.getGaussianKernel(5, 0.7)


@dataclass(frozen=True)
class View:
    picture: Picture
    grey: np.ndarray
    """float32, a little smoothed."""
    coarse: np.ndarray
    """The same, or at half its size."""
    detail: np.ndarray
    """uint8, at the size of `coarse`: the image less its surroundings, at a fixed contrast, whatever the exposure."""
    thumbnail: np.ndarray
    """Grey, uint8."""
    sharpness: float
    is_blank: bool

    @classmethod
    def of(cls, picture: Picture) -> View:
        sharp = cv2.cvtColor(picture.image, cv2.COLOR_RGB2GRAY)
        grey = coarse = cv2.sepFilter2D(sharp, cv2.CV_32F, _SMOOTHING, _SMOOTHING)
        edges = cv2.norm(cv2.Laplacian(sharp, cv2.CV_16S), cv2.NORM_L1) / sharp.size
        if sharp.shape[1] >= HALF_SIZE_FROM_WIDTH:
            half = (sharp.shape[1] // 2, sharp.shape[0] // 2)
            sharp, coarse = (cv2.resize(one, half) for one in (sharp, grey))
        side = sharp.shape[1] // 48 * 2 + 1
        surroundings = cv2.blur(sharp, (side, side))
        differences = cv2.absdiff(sharp, surroundings)
        contrast = cv2.mean(differences)[0] + 0.5
        detail = cv2.addWeighted(sharp, 20 / contrast, surroundings, -20 / contrast, 128)
        thumbnail = cv2.resize(sharp, THUMBNAIL, interpolation=cv2.INTER_AREA)
        is_blank = bool((differences[::4, ::4] > 3).mean() < 0.002)
        return cls(picture, grey, coarse, detail, thumbnail, edges / contrast, is_blank)


def append_to(file: IO[bytes], content: bytes) -> int:
    """Of a temporary file. Returns where the content starts."""
    start = file.seek(0, os.SEEK_END)
    try:
        file.write(content)
        file.flush()
    except OSError as error:  # the file has no name, and the user must learn which disk is full
        raise OSError(error.errno, error.strerror, tempfile.gettempdir()) from None
    return start


class KeyframeCache:
    """Pictures by frame, compressed in a temporary file. The latest is written while the caller goes on."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._writer = file, ThreadPoolExecutor(1)
        self._places: dict[int, Future[tuple[int, int, int]]] = {}
        self._latest: Future[tuple[int, int, int]] | None = None

    def __len__(self) -> int:
        return len(self._places)

    @property
    def frames(self) -> list[int]:
        return sorted(self._places)

    def add(self, frame: int, picture: Picture) -> None:
        if frame not in self._places:
            self._wait()
            self._places[frame] = self._latest = self._writer.submit(self._write, picture)

    def _write(self, picture: Picture) -> tuple[int, int, int]:
        image = cv2.imencode(".jpg", picture.image, [cv2.IMWRITE_JPEG_QUALITY, 95])[1].tobytes()
        mask = b"" if picture.mask is None else cv2.imencode(".png", picture.mask.astype(np.uint8))[1].tobytes()
        return append_to(self._file, image + mask), len(image), len(mask)

    def _wait(self) -> None:
        if self._latest:
            self._latest.result()

    def remove(self, frame: int) -> None:
        del self._places[frame]

    def __getitem__(self, frame: int) -> Picture:
        self._wait()
        start, *sizes = self._places[frame].result()
        self._file.seek(start)
        parts = [np.frombuffer(self._file.read(size), np.uint8) for size in sizes if size]
        image, *mask = (np.asarray(cv2.imdecode(part, cv2.IMREAD_UNCHANGED)) for part in parts)
        return Picture(image, mask[0] > 0 if mask else None)
