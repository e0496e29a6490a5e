"""The default run on a CPU, on a place unlike any that the base model saw, must improve on that model."""

import json
import os

import pytest
import ray

from panopose.geometry.camera import Equirectangular
from panopose.render import hall, walk
from panopose_storage.rendered import write_footage
from tests.flows.running import PANOPOSE, succeed


@pytest.mark.slow
def test_a_quick_run_cuts_the_base_models_error_on_held_out_frames(ray_cluster, tmp_path):
    scene, camera = hall(0), Equirectangular(512, 256)
    write_footage(tmp_path / "walk", scene, walk(scene, 30), camera)
    lower = walk(scene, 20)[::-2].copy()  # a second walk there: back, and 20 cm lower
    lower[:, 1, 3] += 0.2
    write_footage(tmp_path / "back", scene, lower, camera)
    cluster = os.environ | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}
    options = ["--test", tmp_path / "back", "--preset", "quick"]
    options += ["--set", "data.segmented_frames=0", "--set", "model.fitted_steps=60"]
    result = succeed(PANOPOSE, "run", tmp_path / "walk", "--out", tmp_path / "run", *options, env=cluster, timeout=1500)
    rows = {row["system"]: row for row in json.loads((tmp_path / "run/metrics.json").read_text())["results"]}
    assert "Starting from the base model" in result.stderr
    assert rows["trained"]["single_image_depth_mre"] < 0.85 * rows["base"]["single_image_depth_mre"]
    assert result.stdout.startswith("Training cut the error of range from one image")
