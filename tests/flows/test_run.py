"""One `tiny` run from end to end, and what can be done with its folder."""

import json
import os

import pytest
import ray
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import panopose
from panopose.errors import PanoPoseError
from panopose_flows import commands
from panopose_flows.request import Request
from tests.flows.running import PANOPOSE, PUBLISHED, TINY, names, succeed


@pytest.fixture(scope="module")
def finished(ray_cluster, walk, tmp_path_factory):
    """On the tests' Ray, as on any cluster that is up already. The slow tests let the command start its own."""
    out = tmp_path_factory.mktemp("run")
    cluster = os.environ | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}
    return out, succeed(PANOPOSE, "run", walk, "--out", out, *TINY, env=cluster)


@pytest.fixture
def run(finished):
    return finished[0]


def test_a_run_leaves_its_results_and_one_checkpoint(run):
    assert names(run) >= PUBLISHED
    assert [path.name for path in run.glob("checkpoints/step-*")] == ["step-00000010"]
    assert json.loads((run / "config.json").read_text())["model"] == panopose.load(run).config.model.model_dump(
        mode="json"
    )
    board = EventAccumulator(str(run / "tensorboard")).Reload()
    assert [event.step for event in board.Scalars("photometric/train/loss")] == list(range(3, 9))
    assert [event.step for event in board.Scalars("fitted/train/fitted_range")] == [9, 10]


def test_the_verdict_comes_last_and_the_chatter_is_in_the_log(finished):
    run, result = finished
    verdict, *paths = result.stdout.splitlines()
    assert verdict == json.loads((run / "metrics.json").read_text())["verdict"]
    assert str(run / "report.html") in map(str.strip, paths)
    assert result.stderr.index("Expected time: roughly") < result.stderr.index("Training 10/10")
    assert "% waiting for data" in (run / "panopose.log").read_text()
    for chatter in ("Flow run", "RayTrainWorker"):
        assert chatter in (run / "panopose.log").read_text()
        assert chatter not in result.stderr


def test_a_lone_worker_gets_every_core(run):
    assert f"threads: {ray.cluster_resources()['CPU']:.0f}" in (run / "panopose.log").read_text()


def test_a_finished_run_is_reused_only_with_the_same_settings(run, walk):
    before = (run / "report.html").stat().st_mtime_ns
    assert not commands.run(Request([walk], str(run), "tiny")).failed
    with pytest.raises(PanoPoseError, match="seed was 0 and is now 1"):
        commands.run(Request([walk], str(run), "tiny", ["seed=1"]))
    assert (run / "report.html").stat().st_mtime_ns == before
