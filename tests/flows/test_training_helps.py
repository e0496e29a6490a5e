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
    scene = hall(0)
    write_footage(tmp_path / "walk", scene, walk(scene, 30), Equirectangular(512, 256))
    cluster = os.environ | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}
    options = ["--preset", "quick", "--set", "data.segmented_frames=0", "--set", "model.fitted_steps=60"]
    result = succeed(PANOPOSE, "run", tmp_path / "walk", "--out", tmp_path / "run", *options, env=cluster, timeout=1500)
    rows = {row["system"]: row for row in json.loads((tmp_path / "run/metrics.json").read_text())["results"]}
    assert "Starting from the base model" in result.stderr
    assert rows["trained"]["single_image_depth_mre"] < 0.85 * rows["base"]["single_image_depth_mre"]
    assert result.stdout.startswith("Training cut the error of range from one image")
