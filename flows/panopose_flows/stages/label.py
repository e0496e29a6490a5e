"""Fit labels to a store's training footage, in parallel on Ray."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import ray
import torch

from panopose.geometry.camera import Pinhole
from panopose.ground.hem import AHEAD, MASKS
from panopose.inference.model import Model
from panopose.inference.odometry import homography_labels
from panopose.methods.ground import Ground
from panopose.tracking.result import labels_of
from panopose.tracking.tracker import track_frames
from panopose.training.checkpoint import BEST
from panopose_flows.runtime.models import load_model
from panopose_flows.runtime.terminal import progress_bar
from panopose_storage.files import Location, copy_file, scratch
from panopose_storage.sources.picking import pictured
from panopose_storage.store import Span
from panopose_storage.store.labels import Labels, write_labels

Files = dict[str, tuple[str, "ray.ObjectRef[bytes]"]]
"""The suffix and content of the file that a setting names."""


def fit_tracks(labels: Labels, show: Callable[[int, int], None]) -> None:
    """Those that are missing. They need no network, so one Ray Train job can run every stage."""
    tasks = [_fit.remote(piece, labels.file(piece)) for piece in labels.missing()]
    total = len(tasks)
    try:
        while tasks:
            done, tasks = ray.wait(tasks)
            ray.get(done)
            show(total - len(tasks), total)
    finally:
        for task in tasks:
            ray.cancel(task)


@ray.remote
def _fit(piece: Span, file: Location) -> None:
    cv2.setNumThreads(1)
    camera = piece.sequence.camera
    frames = map(pictured, piece.sequence.frames(camera.width, piece.start, piece.stop))
    write_labels(file, labels_of(track_frames(frames, camera, auto_mask=False)))  # the store has masked them


def fit_homographies(labels: Labels, model: Location, show: Callable[[int, int], None]) -> None:
    """Those that are missing, starting from the predictions of the `model` file. A row of the dataset is a piece."""
    if pieces := labels.missing():
        rows = ray.data.range(len(pieces), override_num_blocks=len(pieces))
        rows.context.enable_progress_bars = False
        jobs = [(piece, labels.file(piece)) for piece in pieces]
        fit = partial(_fit_homographies, jobs=jobs, model=model, files=_sent_files(load_model(model)))
        for done, _ in enumerate(rows.map(fit).iter_rows(), start=1):
            show(done, len(pieces))


def _sent_files(model: Model) -> Files:
    """The user's flow and road networks need only lie on the driver."""
    named = {name: getattr(model.method.settings, name) for name in ("raft", "road")}
    paths = {name: Path(value) for name, value in named.items() if value not in (None, AHEAD, MASKS)}
    return {name: (path.suffix, ray.put(path.read_bytes())) for name, path in paths.items()}


@contextmanager
def _with_files(model: Model, files: Files) -> Iterator[Model]:
    with scratch() as folder:
        copies = {name: folder / f"{name}{suffix}" for name, (suffix, _) in files.items()}
        for name, (_, content) in files.items():
            copies[name].write_bytes(ray.get(content))
        assert isinstance(model.method, Ground)
        settings = model.method.settings
        model.method.settings = settings.model_copy(update={name: str(path) for name, path in copies.items()})
        yield model


def _fit_homographies(
    row: dict[str, Any], jobs: list[tuple[Span, Location]], model: Location, files: Files
) -> dict[str, Any]:
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    piece, file = jobs[row["id"]]
    camera = piece.sequence.camera
    assert isinstance(camera, Pinhole)
    pictures = (pictured(frame)[1] for frame in piece.sequence.frames(camera.width, piece.start, piece.stop))
    with _with_files(load_model(model), files) as loaded:
        write_labels(file, homography_labels(loaded, pictures, piece.stop - piece.start, camera))
    return row


def label_tracks(labels: Labels) -> None:
    with progress_bar("Fitting labels") as show:
        fit_tracks(labels, show)


def label_homographies(labels: Labels, checkpoint: Location, model: Location) -> None:
    """`model` keeps the networks as they were before they learned from these labels."""
    if not model.exists():
        copy_file(checkpoint / BEST, model)
    with progress_bar("Fitting labels") as show:
        fit_homographies(labels, model, show)
