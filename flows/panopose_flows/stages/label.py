"""Fit a stage's labels to a store's training footage."""

from functools import partial

import numpy as np

from panopose.frames.picture import Picture
from panopose.inference.model import PRE_TRAINED
from panopose.networks.dinov2 import Backbone
from panopose.segmentation.segmenter import load_head, segments_of_features
from panopose.tracking.result import FrameRecord
from panopose.tracking.tours import picked
from panopose.training.checkpoint import BEST
from panopose.training.labels import LABEL_WIDTH, tour_labels
from panopose.training.stage import Labeller, Stage
from panopose_flows.runtime.models import load_model
from panopose_flows.stages.fan_out import Piece, fan_out
from panopose_flows.stages.fit import Job
from panopose_storage.files import copy_file
from panopose_storage.sources.record import resize_mask
from panopose_storage.store.training.features import Features
from panopose_storage.store.training.labels import write_labels
from panopose_storage.store.training.thinning import Excerpt


def label(job: Job, stage: Stage) -> None:
    """Fit those that are missing. The job must have the stage's features, and the model before it if they need that."""
    labels, methods = job.labels(stage), []
    if stage.label_needs_model:
        if not (kept := job.folder / PRE_TRAINED).exists():
            checkpoint = job.checkpoints.latest()
            assert checkpoint
            copy_file(checkpoint / BEST, kept)
        methods = [load_model(kept).method]
        stage = next(one for one in methods[0].stages() if one.name == stage.name)
    assert stage.label
    missing = labels.missing()
    features = job.features(Backbone(), stage.windows.width) if labels.hides_sky else None
    pieces = [Piece(len(one.indices), partial(_labels_of, one, stage.label, features)) for one in missing]
    # Fitting is geometry, and takes every core. The few actors that fit on a GPU would be slower.
    for index, fitted in fan_out("Fitting labels", pieces, methods, gpus=0):
        write_labels(labels.file(missing[index]), fitted)


def _labels_of(piece: Excerpt, labeller: Labeller, features: Features | None) -> np.ndarray:
    sequence, camera = piece.sequence, piece.sequence.camera
    times, names = sequence.times(), sequence.names()

    def frame(index: int) -> tuple[FrameRecord, Picture]:
        picture = Picture(sequence.stored_image(index), sequence.training_mask(index, camera))
        return FrameRecord(index, float(times[index]), names[index]), picture

    frames = map(frame, piece.indices)
    if sequence.is_tour:
        labels = tour_labels(picked(sequence.site(), piece.indices), (picture for _, picture in frames), camera)
    else:
        labels = labeller(frames, camera)
    if features:
        _hide_sky(labels, piece, features)
    return labels


def _hide_sky(labels: np.ndarray, piece: Excerpt, features: Features) -> None:
    """Stereo gives a rim of sky the range of the roofs. Masked before stereo, it would cost the narrow buildings too.

    People are hidden with it if the store sought them in only some of its frames.
    """
    sequence, head = piece.sequence, load_head()
    for row, index in enumerate(piece.indices):
        found = segments_of_features(head, features.read(sequence, [index])[0], sequence.stored_image(index))
        hidden = found.sky | found.people if sequence.people and sequence.people.every > 1 else found.sky
        shown = resize_mask(~hidden, sequence.camera.resized(LABEL_WIDTH))
        labels["confidence"][row] *= shown
        labels["range"][row] *= shown
