"""The commands, from and to a real S3 server."""

import io
import json
import subprocess

import numpy as np
import pyarrow.parquet as pq
import pytest

from panopose.errors import PanoPoseError
from panopose_flows.aggregate.files import result_files
from panopose_flows.aggregate.reading import plan_report
from panopose_flows.report.page import publish
from panopose_flows.sync import sync
from panopose_storage.files import matching
from panopose_storage.trajectory import read_tum
from tests.flows.running import PANOPOSE, PUBLISHED, TIMEOUT_S, TINY, names, succeed, wait_for

pytestmark = pytest.mark.slow

INFORMATION = " ".join(map(str, np.eye(6)[np.triu_indices(6)]))


def test_sync(bucket):
    (bucket / "a.g2o").write_text(f"EDGE_SE3:QUAT 0 1 2 0 0 0 0 0 1 {INFORMATION}\n")
    (out := bucket / "poses.txt").write_text("mine")
    with pytest.raises(PanoPoseError, match="--overwrite"):
        sync(str(bucket / "a.g2o"), str(out), "default", overwrite=False)
    sync(str(bucket / "a.g2o"), str(out), "default", overwrite=True)
    assert read_tum(out)[1][:, 0, 3].tolist() == [0, 2]


def test_a_run_outlasts_an_outage_keeps_the_secret_and_its_model_tracks(bucket, s3, walk):
    source, run, tracked = bucket / "walk", bucket / "run", bucket / "tracked"
    bucket.fs.put(walk, source.path, recursive=True)
    command = [PANOPOSE, "run", str(source), "--out", str(run), *TINY]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for(lambda: process.poll() is not None or list(run.glob("checkpoints/step-*")))
            with s3.relay.outage():
                wait_for(lambda dropped=s3.relay.dropped: process.poll() is not None or s3.relay.dropped > dropped + 4)
            said, news = process.communicate(timeout=TIMEOUT_S)
        finally:
            process.kill()
    assert process.returncode == 0, news
    assert said.splitlines()[-1].strip() == str(run / "model.safetensors")
    assert names(run) >= {*PUBLISHED, "panopose.log", "store"}
    assert [path.stat().st_size > 500 for path in (run / "tensorboard").iterdir()] == [True]
    [checkpoint] = matching(run, ["checkpoints/step-*"])  # `glob` also finds folders that were just emptied
    assert json.loads((checkpoint / "state.json").read_text())["finished"]

    report, found = plan_report([str(bucket)], str(bucket / "report"), overwrite=False)
    with report.claim():
        publish(report.path, result_files(found.rows, found.left_out))
    assert set(pq.read_table(io.BytesIO((report.path / "results.parquet").read_bytes()))["method"].to_pylist()) == {
        "panopose"
    }

    result = succeed(PANOPOSE, "track", source, "--out", tracked, "--model", run, "--network-only", "--export", "depth")
    assert len(read_tum(tracked / "trajectory.txt")[0]) == len(matching(tracked, ["depth/*.npy"])) == 16
    assert len(matching(tracked, ["depth/*.measured.png"])) == 16

    written = [bucket.fs.cat_file(key) for key in bucket.fs.find(bucket.path)]
    for content in [(said + news + result.stdout + result.stderr).encode(), *written]:
        assert s3.secret.encode() not in content and s3.key.encode() not in content
    assert not list(bucket.glob("**/.lock"))
