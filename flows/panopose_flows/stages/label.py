"""Fit a stage's labels to a store's training footage."""

from dataclasses import replace
from functools import partial

import numpy as np

from panopose.inference.model import PRE_TRAINED
from panopose.training.checkpoint import BEST
from panopose.training.stage import Labeller, Stage
from panopose_flows.runtime.models import load_model
from panopose_flows.stages.fan_out import Piece, fan_out
from panopose_flows.stages.fit import Job
from panopose_storage.files import copy_file
from panopose_storage.sources.picking import pictured
from panopose_storage.store import Span
from panopose_storage.store.labels import write_labels


def label(job: Job, stage: Stage) -> None:
    """Fit those that are missing. If they need the model, the job must have been trained as far as `stage`."""
    labels, methods = job.labels(stage), []
    if stage.label_needs_model:
        if not (kept := job.folder / PRE_TRAINED).exists():
            checkpoint = job.checkpoints.latest()
            assert checkpoint
            copy_file(checkpoint / BEST, kept)
        methods = [load_model(kept).method]
        stage = next(one for one in methods[0].stages() if one.name == stage.name)
    assert stage.label
    spans = labels.missing()
    pieces = [Piece(span.stop - span.start, partial(_labels_of, span, stage.label)) for span in spans]
    # Fitting is geometry, and takes every core. The few actors that fit on a GPU would be slower.
    for index, fitted in fan_out("Fitting labels", pieces, methods, gpus=0):
        write_labels(labels.file(spans[index]), fitted)


def _labels_of(span: Span, labeller: Labeller) -> np.ndarray:
    sequence, camera = span.sequence, span.sequence.camera
    frames = sequence.frames(camera.width, span.start, span.stop)
    return labeller((pictured(replace(one, mask=sequence.training_mask(one.index, camera))) for one in frames), camera)
