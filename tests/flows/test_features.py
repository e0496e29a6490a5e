"""The backbone's features: computed once, streamed with their frames, and read for the sky."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from panopose.errors import MissingWeights, PanoPoseError
from panopose.geometry.camera import Equirectangular
from panopose.networks.dinov2 import Backbone
from panopose.render import render_frame, street, walk
from panopose.settings import DataSettings
from panopose.training.batch import image_tensor
from panopose.training.labels import LABEL
from panopose.training.stage import Stage
from panopose.training.windows import WindowSpec
from panopose_flows.stages.features import features
from panopose_flows.stages.fit import Job
from panopose_flows.stages.label import label
from panopose_flows.stages.preprocess import build_store
from panopose_storage.files import stamps
from panopose_storage.rendered import write_footage
from panopose_storage.store.training.features import FRAME_BYTES, Features
from panopose_storage.store.training.stream import read_windows, stream_windows
from panopose_storage.store.training.thinning import excerpts

CAMERA, STREET = Equirectangular(256, 128), street(1)
POSES = walk(STREET, 8)


def sure_everywhere(frames, camera):
    labels = np.zeros(len(list(frames)), LABEL)
    labels["range"], labels["confidence"] = 1, 255
    return labels


STAGE = Stage("fitted", 1, WindowSpec(2, 256, (1, 5), labels=True, features=True), None, sure_everywhere)


@pytest.fixture(scope="module")
def store(ray_cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("street")
    write_footage(folder / "walk", STREET, POSES, CAMERA)
    return build_store([str(folder / "walk")], str(folder / "store"), DataSettings())


@pytest.fixture(scope="module")
def job(store, tmp_path_factory):
    try:
        features(job := Job(store, tmp_path_factory.mktemp("run")), [STAGE], gpus=0)
    except MissingWeights as error:
        pytest.skip(str(error))
    return job


def windows(reader, job, kept):
    return reader(job.store, "train", STAGE.windows, seed=0, stage="a", batch_size=2, steps=range(2), features=kept)


@pytest.mark.parametrize("reader", [read_windows, stream_windows])
def test_windows_come_with_the_features_of_their_own_frames(job, reader):
    for one in windows(reader, job, job.features(Backbone(), 256)):
        expected = Backbone()(image_tensor(one.images, torch.device("cpu")).flatten(0, 1)).numpy()
        np.testing.assert_array_equal(one.features, expected.reshape(2, 2, 768, 16, 32), strict=True)
        assert 0.95 * FRAME_BYTES < one.features[0, 0].nbytes < FRAME_BYTES


def test_only_what_is_missing_is_computed_by_any_trial_and_nothing_of_test_frames(job, tmp_path):
    files = sorted(job.folder.glob("features/*/*/*.npy"))
    assert 2 < len(files) <= job.store.spans("test")[0].start
    names = [str(file.relative_to(job.folder)) for file in files]
    files[0].unlink()
    before = stamps(job.folder, names)
    features(Job(job.store, tmp_path, shared=job.folder), [STAGE], gpus=0)
    assert files[0].exists() and stamps(job.folder, names[1:]) == before and not any(tmp_path.iterdir())


def test_a_disk_without_room_and_a_damaged_file_are_named(store, tmp_path):
    kept, [sequence] = Features(tmp_path / "features" / "a"), store.sequences
    with pytest.raises(PanoPoseError, match=r"the disk is too full: the features of .* frames need"):
        kept.check_room(2 * shutil.disk_usage(tmp_path).total // FRAME_BYTES)
    kept.write(sequence, 0, np.ones(1000))
    [file] = tmp_path.glob("features/*/*/*")
    file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(PanoPoseError, match=r"damaged or gone\. Remove it"):
        kept.read(sequence, [0])


def test_they_are_kept_on_s3_as_on_a_disk(store, bucket):
    kept, [sequence], drawn = Features(bucket / "features"), store.sequences, excerpts(store, "train", None)
    before = kept.missing(drawn)
    kept.write(sequence, 1, written := np.arange(24, dtype=np.float16).reshape(2, 3, 4))
    assert kept.missing(drawn) == [one for one in before if one[1] != 1] != before
    np.testing.assert_array_equal(kept.read(sequence, [1, 1]), np.stack([written] * 2), strict=True)


def test_the_sky_has_no_confidence_and_labels_with_it_are_not_reused(job):
    label(job, replace(STAGE, windows=replace(STAGE.windows, features=False)))
    label(job, STAGE)
    [found], ranges = job.labels(STAGE).read(job.store.sequences[0], [2]), render_frame(STREET, POSES[2], CAMERA)[1]
    assert (found["confidence"][ranges == 0] > 0).mean() < 0.03
    assert (found["confidence"][ranges > 0] == 255).mean() > 0.9


TRAIN_WITHOUT_A_CACHE = """
import os, sys
from panopose.networks.dinov2 import Backbone
from panopose_flows.runtime.models import state_of
from panopose_flows.runtime.ray_cluster import ray_cluster
from panopose_flows.stages import fan_out
from panopose_flows.stages.fit import Job
from panopose_flows.stages.run import fit
from panopose_storage.store import Store
from tests.flows.planning import plan_run

store, out = sys.argv[1:]
settings = ["model.pretrained=true", "model.depth_net=dinov2", "model.rotation_steps=1", "model.photometric_steps=1"]
plan = plan_run([store], out, preset="tiny", overrides=settings)
Backbone().load()
os.environ |= {"HF_HUB_CACHE": f"{out}/empty", "HF_HUB_OFFLINE": "1"}
fan_out.FRAMES_PER_ACTOR = 1
sys.modules["panopose_flows.stages.features"].BATCH_FRAMES = 3
with ray_cluster(), plan.folder.claim():
    print(state_of(fit(plan, Job(Store.open(store), plan.folder.path), lambda stage: stage)).done)
"""


@pytest.mark.slow
def test_actors_and_workers_get_the_weights_from_the_driver(job, tmp_path):
    command = [sys.executable, "-c", TRAIN_WITHOUT_A_CACHE, str(job.store.path), str(tmp_path / "run")]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.stdout.split()[-1:] == ["4"], result.stderr
    assert len(list(tmp_path.glob("run/features/*/*/*.npy"))) > 3
