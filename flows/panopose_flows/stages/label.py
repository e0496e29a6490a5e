"""Fit a stage's labels to a store's training footage."""

from functools import partial

import numpy as np

from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera
from panopose.inference.model import PRE_TRAINED
from panopose.networks.dinov2 import FEATURE_CHANNELS
from panopose.segmentation.segmenter import load_head, segments_of_features
from panopose.tracking.result import FrameRecord
from panopose.tracking.tours import picked
from panopose.training.checkpoint import BEST
from panopose.training.labels import LABEL_WIDTH, stereo_labels, tour_labels
from panopose.training.stage import Labeller, Stage
from panopose.training.windows import WindowSpec
from panopose_flows.runtime.models import load_model
from panopose_flows.stages.fan_out import Piece, fan_out
from panopose_flows.stages.features import backbone_of
from panopose_flows.stages.fit import Job
from panopose_storage.files import copy_file
from panopose_storage.sources.record import resize_mask
from panopose_storage.store.training.features import Features
from panopose_storage.store.training.labels import write_labels
from panopose_storage.store.training.sampling import in_view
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
    missing, spec = labels.missing(), stage.windows
    features = job.features(backbone_of(spec), spec.width, spec.zooms) if labels.hides_sky else None
    pieces = [Piece(len(one.indices), partial(_labels_of, one, stage.label, features, spec)) for one in missing]
    # Fitting is geometry, and takes every core. The few actors that fit on a GPU would be slower.
    for index, fitted in fan_out("Fitting labels", pieces, methods, gpus=0):
        write_labels(labels.file(missing[index]), fitted)


def _labels_of(piece: Excerpt, labeller: Labeller, features: Features | None, spec: WindowSpec) -> np.ndarray:
    sequence, camera = piece.sequence, piece.sequence.camera
    times, names = sequence.times(), sequence.names()

    def frame(index: int) -> tuple[FrameRecord, Picture]:
        picture = Picture(sequence.stored_image(index), sequence.training_mask(index, camera))
        return FrameRecord(index, float(times[index]), names[index]), picture

    frames = map(frame, piece.indices)
    if sequence.is_tour:
        labels = tour_labels(picked(sequence.site(), piece.indices), (picture for _, picture in frames), camera)
    elif labeller is stereo_labels and not camera.wraps:  # the road is measured between frames that are close
        labels = stereo_labels(map(frame, range(piece.start, piece.stop)), camera, piece.indices)
    else:
        labels = labeller(frames, camera)
    if features:
        _hide_sky(labels, piece, features, spec.camera or camera)
    return labels


def _hide_sky(labels: np.ndarray, piece: Excerpt, features: Features, view: Camera) -> None:
    """Stereo gives a rim of sky the range of the roofs. Masked before stereo, it would cost the narrow buildings too.

    People are hidden with it if the store sought them in only some of its frames, and always on a drive, where
    stereo would fill them in with the road behind.
    """
    sequence, head = piece.sequence, load_head()
    hides_people = not view.wraps or (sequence.people and sequence.people.every > 1)
    for row, index in enumerate(piece.indices):
        unzoomed = features.read(sequence, [index])[0, :FEATURE_CHANNELS]
        found = segments_of_features(head, unzoomed, in_view(sequence, index, view)[0], view.wraps)
        shown = resize_mask(~(found.sky | found.people if hides_people else found.sky), view.resized(LABEL_WIDTH))
        labels["confidence"][row] *= shown
        labels["range"][row] *= shown
