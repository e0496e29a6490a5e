"""`panopose run` on photos in no order."""

import json
import os

import cv2
import numpy as np
import pytest
import ray
from scipy.spatial.transform import Rotation

from panopose.errors import MissingWeights
from panopose.geometry.camera import Equirectangular
from panopose.networks.dinov2 import Backbone
from panopose.render import hall, walk
from panopose_storage.rendered import write_footage
from panopose_storage.store import Store
from panopose_storage.store.training.labels import Labels
from tests.flows.running import PANOPOSE, TINY, succeed


@pytest.mark.slow
def test_a_run_learns_from_a_tours_joined_photos_and_scores_its_pairs(ray_cluster, tmp_path):
    try:
        Backbone().load()
    except MissingWeights:
        pytest.skip("DINOv2's weights are missing")
    scene, rng, out = hall(0), np.random.default_rng(0), tmp_path / "run"
    poses = rng.permutation(walk(scene, 60)[::6])
    poses[:, :3, :3] = Rotation.from_euler("y", rng.uniform(0, 360, (len(poses), 1)), degrees=True).as_matrix()
    write_footage(tmp_path / "tour", scene, poses, Equirectangular(512, 256))
    stray = cv2.resize(rng.integers(0, 256, (32, 64, 3), np.uint8), (512, 256))
    cv2.imwrite(str(tmp_path / "tour/frames/000004.jpg"), stray)

    cluster = os.environ | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}
    options = [*TINY, "--set", "data.width=512", "--set", "model.fitted_steps=2", "--set", "model.photometric_steps=2"]
    result = succeed(PANOPOSE, "run", tmp_path / "tour", "--out", out, *options, env=cluster)
    assert " could be joined to no other; the report says which." in result.stdout
    assert "000004.jpg" in result.stderr and "tour/000004.jpg" in (out / "report.html").read_text()

    rows = {row["system"]: row for row in json.loads((out / "metrics.json").read_text())["results"]}
    assert rows["trained"]["pairs"] == 2
    assert rows["stereo"]["rre_median_deg"] < 0.2 and rows["stereo"]["covered_depth_mre"] < 0.1

    labels = Labels.of(Store.open(out / "store"), out / "fitted")
    [[piece]] = labels.pieces.values()
    for index, label in zip(piece.indices, np.load(labels.file(piece)), strict=True):
        known = label["confidence"] > 0
        ratio = label["range"][known] / piece.sequence.true_range(index, 256)[known]
        assert known.mean() > 0.3 and np.median(np.abs(ratio / np.median(ratio) - 1)) < 0.05
