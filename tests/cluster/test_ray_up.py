"""An operator's day with cluster/ssh_cluster.yaml. The tests share one cluster and run in order: one kills a node."""

import os
import re
import socket
import socketserver
import subprocess
import threading

import pytest

from tests.cluster.hosts import BRIDGE, HOME, TIMEOUT_S, make_bridge, wait_for
from tests.cluster.ssh_cluster import ADDRESSES, FILE, Cluster, python, ray, ray_exec
from tests.flows.network_watch import Recorder, requests
from tests.flows.running import PUBLISHED
from tests.s3 import BUCKET, s3_server

pytestmark = pytest.mark.cluster

WALK = f"s3://{BUCKET}/footage/hall-tiny"
RUN = "runs/two-nodes"
LONG_ENOUGH = "--preset tiny --set model.photometric_steps=25 --set train.checkpoint_every=5"
RENDER = """
from panopose_storage.files import to_path
from panopose_storage.rendered import write_demo_footage
for folder in ("s3://{bucket}/footage", "{home}/footage"):
    write_demo_footage(to_path(folder), "tiny")
"""
INSTALLED = """
import ray, panopose
@ray.remote(num_cpus=0)
def look():
    import panopose
    return f"{ray.util.get_node_ip_address()} has {panopose.__file__}, changed: {hasattr(panopose, 'CHANGED')}"
ray.init()
for address in (node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]):
    print(ray.get(look.options(resources={f"node:{address}": 0.001}).remote()))
"""


@pytest.fixture(scope="module")
def network():
    if os.geteuid() or [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("needs root, and the namespaces of `make test-cluster`")
    make_bridge()


@pytest.fixture(scope="module")
def s3(network, tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3"), BRIDGE) as server:
        yield server


@pytest.fixture(scope="module")
def proxy(network):
    """With no route outside, a request that a node should not make would fail unseen."""
    with socketserver.ThreadingTCPServer((BRIDGE, 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://{BRIDGE}:{server.server_address[1]}"
        inside = ["localhost", "127.0.0.1", BRIDGE, *ADDRESSES.values()]
        yield {"http_proxy": url, "https_proxy": url, "no_proxy": ",".join(inside)}
        server.shutdown()


@pytest.fixture(scope="module")
def cluster(s3, proxy, tmp_path_factory):
    environment = s3.environment | proxy
    del environment["AWS_EC2_METADATA_DISABLED"]  # that is for the cluster file to set
    cluster = Cluster(tmp_path_factory.mktemp("hosts"), BUCKET, environment)
    try:
        cluster.up()
        cluster.succeed_on_head(python(RENDER.format(bucket=BUCKET, home=HOME)))
        yield cluster
    finally:
        cluster.end()


def objects(s3, prefix):
    listing = s3.client().list_objects_v2(Bucket=BUCKET, Prefix=f"{prefix}/")
    return {one["Key"].removeprefix(f"{prefix}/") for one in listing.get("Contents", [])}


def last_checkpoint(s3):
    found = [re.fullmatch(r"step-(\d+)/whole", name) for name in objects(s3, f"{RUN}/checkpoints")]
    return max((int(match[1]) for match in found if match), default=0)


def ranks_started_on(host):
    """Each with the number of workers in its job."""
    logs = "".join(log.read_text() for log in host.tmp.glob("ray/session_2*/logs/worker-*.out"))
    return set(re.findall(r"^Rank (\d+) trains .* workers: (\d+)", logs, re.MULTILINE))


def test_the_next_ray_up_installs_a_changed_checkout_on_every_node(cluster):
    def installed():
        return sorted(
            re.findall(r"([\d.]+) has (\S+)/lib/\S+, changed: (\w+)", cluster.succeed_on_head(python(INSTALLED)))
        )

    assert installed() == [(node.address, f"{HOME}/.panopose/venv", "False") for node in cluster.nodes]
    with (cluster.checkout / "panopose" / "__init__.py").open("a") as file:
        file.write("CHANGED = True\n")
    cluster.up()
    assert installed() == [(node.address, f"{HOME}/.panopose/venv", "True") for node in cluster.nodes]


def test_only_a_client_with_the_token_is_served(cluster):
    status = f".venv/bin/ray status --address {cluster.head.address}:6379"
    cluster.laptop.succeed(f"cd checkout && RAY_AUTH_MODE=token {status}")
    code, output = cluster.laptop.run(f"cd checkout && HOME=$(mktemp -d) RAY_AUTH_MODE=disabled {status}")
    assert code != 0
    assert "token" in output


@pytest.mark.parametrize("local", ["source", "out"])
def test_storage_that_the_worker_does_not_share_is_refused(cluster, s3, local):
    places = {"source": WALK, "out": f"s3://{BUCKET}/refused"}
    places[local] = {"source": f"{HOME}/footage/hall-tiny", "out": f"{HOME}/refused"}[local]
    code, output = cluster.on_head("panopose run {source} --out {out} --preset tiny".format(**places))
    assert code != 0
    assert f"{places[local]}: the node {cluster.worker.address} does not see" in output
    written = objects(s3, "refused") | {path.name for path in cluster.head.home.glob("refused/*")}
    assert not [name for name in written if name.startswith(("store", "checkpoints"))]


def test_training_on_two_nodes_goes_on_with_one_worker_after_the_other_node_is_lost(cluster, s3):
    log, steps = cluster.laptop.folder / "run.log", []

    def has_ended():
        steps.append(last_checkpoint(s3))
        return run.poll() is not None

    with log.open("w") as file:
        command = ray_exec(f"panopose run {WALK} --out s3://{BUCKET}/{RUN} --workers 2 {LONG_ENOUGH}")
        run = cluster.laptop.start(command, stdout=file, stderr=file)
    wait_for("a checkpoint past the first stage", lambda: has_ended() or steps[-1] > 5)
    assert run.poll() is None, log.read_text()
    before = [ranks_started_on(node) for node in cluster.nodes]
    assert sorted(map(list, before)) == [[("0", "2")], [("1", "2")]]

    cluster.worker.pull_the_plug()
    killed_at = steps[-1]
    wait_for("the run to end", has_ended)

    assert run.returncode == 0, log.read_text()
    assert ranks_started_on(cluster.head) == before[0] | {("0", "1")}
    saved = [step for step in steps if step]
    assert saved == sorted(saved), "training started again from the beginning"
    assert saved[-1] > killed_at + 5
    assert objects(s3, RUN) >= PUBLISHED
    kept = {name.partition("/")[0] for name in objects(s3, f"{RUN}/checkpoints")}
    assert kept == {"start.safetensors", f"step-{saved[-1]:08d}"}


def test_the_head_serves_deployments_and_keeps_its_dashboards_to_itself(cluster, s3):
    serve = cluster.laptop.start(ray_exec("panopose serve"), stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert any("Serving" in line for line in serve.stdout)
    cluster.succeed_on_head(f"prefect deployment run aggregate/metrics --watch --watch-timeout {TIMEOUT_S}")
    table = s3.client().get_object(Bucket=BUCKET, Key="runs/report/report.html")["Body"].read().decode()
    assert "two-nodes" in table
    listeners = {line.split()[3] for line in cluster.head.succeed("ss -Hltn").splitlines()}
    assert {one for one in listeners if one.endswith((":8265", ":4200"))} == {"127.0.0.1:8265", "127.0.0.1:4200"}


def test_ray_down_ends_ray(cluster):
    cluster.head.succeed("pgrep -x gcs_server")
    cluster.laptop.succeed(ray(f"down --yes {FILE}"))
    assert cluster.head.run("pgrep -x gcs_server || pgrep -x raylet") == (1, "")


def test_nothing_asked_for_the_outside(cluster):
    cluster.head.run(f"{HOME}/.panopose/venv/bin/" + python("import requests; requests.get('http://control.invalid/')"))
    assert requests == ["GET http://control.invalid/ HTTP/1.1"]
