"""Fitted labels, from the tracker through the stream to the augmented batch."""

import numpy as np
import pytest
import torch

from panopose.config import build_method, resolve_config
from panopose.geometry.camera import pixel_rays
from panopose.geometry.image import sample
from panopose.geometry.pose import invert, transform
from panopose.render import render_frame
from panopose.settings import DataSettings
from panopose.training.augment import reorient
from panopose.training.batch import Batch, Fitted
from panopose.training.labels import LABEL_WIDTH
from panopose.training.windows import WindowSpec
from panopose_flows.stages.fit import Job
from panopose_flows.stages.label import label
from panopose_flows.stages.preprocess import build_store
from panopose_storage.rendered import write_footage
from panopose_storage.store.training.stream import stream_windows
from tests.walks import CAMERA, HALL, plain_walk

SMALL = CAMERA.resized(LABEL_WIDTH)


@pytest.fixture(scope="module")
def labelled(ray_cluster, tmp_path_factory):
    """The store's true poses are nonsense, so labels that leaned on them would be too."""
    folder = tmp_path_factory.mktemp("labelled")
    write_footage(folder / "walk", HALL, plain_walk()[1], CAMERA)
    (folder / "walk" / "poses.txt").write_text("".join(f"{k} 0 0 0 0 0 0 1\n" for k in range(16)))
    store = build_store([str(folder / "walk")], str(folder / "store"), DataSettings())
    job, stage = Job(store, folder), build_method(resolve_config(None, "tiny", [])).stages()[-1]
    label(job, stage)
    return store, job.labels(stage)


def test_labels_are_in_camera_heights_cached_and_never_of_test_frames(labelled):
    store, labels = labelled
    [train], [test], poses = store.spans("train"), store.spans("test"), plain_walk()[1]
    first, last = labels.read(train.sequence, [0, 9])["T_world_camera"]
    np.testing.assert_allclose(1.5 * (invert(first) @ last)[:3, 3], (invert(poses[0]) @ poses[9])[:3, 3], atol=0.02)
    assert labels.missing() == [] and labels.folder.name == "fitted"
    assert max(piece.stop for piece in labels.pieces[train.sequence.fingerprint()]) <= test.start


def test_their_range_is_the_scenes_in_validation_frames_too(labelled):
    store, labels = labelled
    [validation] = store.spans("validation")
    for index in (4, validation.stop - 1):
        [found] = labels.read(validation.sequence, [index])
        known, true = found["confidence"] > 0, render_frame(HALL, plain_walk()[1][index], SMALL)[1]
        assert found["in_heights"] and known.mean() > 0.6
        assert np.abs(1.5 * found["range"][known] / true[known] - 1).mean() < 0.04


def test_labels_stay_true_to_their_frames_through_the_stream_and_augmentation(labelled):
    store, labels = labelled
    spec = WindowSpec(3, 512, (3, 5), labels=True)
    [windows] = stream_windows(store, "train", spec, seed=0, stage="s", batch_size=8, steps=range(1), labels=labels)
    batch = reorient(Batch.from_windows(windows, "cpu"))
    fitted = Fitted.from_labels(batch.labels, "cpu")
    T, points = fitted.T_window_camera, torch.tensor(pixel_rays(SMALL)).float() * fitted.ranges[:, 0, ..., None]
    points, weights = points.flatten(1, 2), fitted.confidence[:, None, :1].flatten(3)

    def colours(frame, points):
        return sample(batch.images[:, frame], batch.camera.project(points[:, None])[0], wraps=True)

    moved = transform(invert(T[:, 2]) @ T[:, 0], points)
    right, unmoved = (
        (weights * (colours(0, points) - colours(2, one))).abs().mean((1, 2, 3)) for one in (moved, points)
    )
    assert fitted.known.all()
    assert torch.all(right < unmoved / 3)
