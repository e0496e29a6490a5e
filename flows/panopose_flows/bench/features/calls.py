"""The Python interface on images in memory, and its floors. Each function prepares, and returns the work to time."""

from collections.abc import Callable
from functools import cache
from itertools import count, pairwise
from pathlib import Path

import cv2
import numpy as np
import torch

import panopose
from panopose.frames.picture import Picture
from panopose.inference.model import Model
from panopose.networks.dinov2 import COLUMNS, PATCH, SEAM_PATCHES, Dinov2
from panopose.tracking import tracker
from panopose.tracking.result import FrameRecord
from panopose_flows.bench.footage import RENDERED

Work = Callable[[], object]
CORNERS = 1000
_turns = count(1)


def depth(folder: Path) -> Work:
    model, images = _model(), _unseen(folder)
    return lambda: [model.depth(image) for image in images]


def pose(folder: Path) -> Work:
    model, images = _model(), _unseen(folder)
    return lambda: [model.pose(*pair) for pair in pairwise([*images, images[0]])]


def predict(folder: Path) -> Work:
    model, images = _model(), _unseen(folder)
    return lambda: [model.predict(*pair) for pair in pairwise([*images, images[0]])]


def dinov2(folder: Path) -> Work:
    """The bare transformer, at the size at which the base model gives it a frame."""
    network, images = Dinov2().transformer, _unseen(folder)
    size = (COLUMNS + 2 * SEAM_PATCHES) * PATCH, COLUMNS // 2 * PATCH

    def embed(image: np.ndarray) -> torch.Tensor:
        return network(torch.from_numpy(cv2.resize(image, size)).permute(2, 0, 1)[None] / 255)

    embed(images[0])
    return lambda: list(map(embed, images))


def track_frames(folder: Path) -> Work:
    frames = [(FrameRecord(index, index, str(index)), Picture(image)) for index, image in enumerate(_unseen(folder))]
    return lambda: tracker.track_frames(frames, RENDERED)


def optical_flow(folder: Path) -> Work:
    """Corners in each frame, followed into the next by Lucas-Kanade."""
    images = _unseen(folder)

    def follow(first: np.ndarray, second: np.ndarray) -> object:
        corners = cv2.goodFeaturesToTrack(first, CORNERS, 0.01, 8)
        return cv2.calcOpticalFlowPyrLK(first, second, corners, corners.copy())

    return lambda: [follow(*pair) for pair in pairwise(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in images)]


@cache
def _model() -> Model:
    """Warm: `python/load` pays for the first call."""
    model = panopose.load()
    model.predict(*np.random.default_rng(0).integers(256, size=(2, RENDERED.height, RENDERED.width, 3), dtype=np.uint8))
    return model


def _unseen(folder: Path) -> list[np.ndarray]:
    """Turned by another angle each time, since a model remembers the features of recent frames."""
    turn, files = 100 * next(_turns), sorted(folder.iterdir())
    return [np.roll(cv2.imread(str(file), cv2.IMREAD_COLOR_RGB), turn, axis=1) for file in files]  # type: ignore[arg-type]
