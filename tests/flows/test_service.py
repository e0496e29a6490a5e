"""`panopose serve`, driven by the real `prefect` command as a user with no Prefect settings would."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest
from ruamel.yaml import YAML

from tests.clips import write_video
from tests.flows.planted import plant_run
from tests.flows.running import (
    MANY_STEPS,
    PANOPOSE,
    PUBLISHED,
    call,
    descendants,
    living_processes,
    names,
    succeed,
    wait_for,
)
from tests.walks import plain_walk

PREFECT = PANOPOSE.with_name("prefect")
ROOT = Path(__file__).parents[2]
ALL = ["preprocess/pano", "preprocess/kitti", "train/pano", "train/kitti"]
ALL += ["track/pano", "ablate/study", "aggregate/metrics", "evaluate/nightly"]


class Patient(httpx.HTTPTransport):
    """Prefect answers 503 while its database is locked, and its own client then asks again."""

    def handle_request(self, request):
        for _ in range(10):
            if (response := super().handle_request(request)).status_code != 503:
                return response
            response.close()
            time.sleep(1)
        return super().handle_request(request)


@dataclass
class Service:
    process: subprocess.Popen
    folder: Path
    environment: dict
    password: str
    api: httpx.Client

    def prefect(self, *words, cwd=None, **more):
        return call(PREFECT, *words, env=self.environment | more, cwd=cwd or self.folder)

    def find(self, what, **filters):
        return self.api.post(f"/{what}/filter", json=filters).raise_for_status().json()

    def deployment(self, name):
        return self.api.get(f"/deployments/name/{name}").raise_for_status().json()

    def start(self, name, **parameters):
        path = f"/deployments/{self.deployment(name)['id']}/create_flow_run"
        return self.api.post(path, json={"parameters": parameters}).raise_for_status().json()["id"]

    def state(self, run):
        return self.api.get(f"/flow_runs/{run}").json()["state"]

    def ending(self, run):
        wait_for(lambda: self.state(run)["type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED"), pause_s=1)
        return self.state(run)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PREFECT_", "RAY_ADD"))}
    environment |= {"PREFECT_HOME": str(folder / "prefect"), "DO_NOT_TRACK": "1"}
    environment |= {"PREFECT_SERVER_ANALYTICS_ENABLED": "false"}
    (folder / "prefect").mkdir()
    (folder / "prefect" / "profiles.toml").touch(0o644)
    with (
        subprocess.Popen(
            [PANOPOSE, "serve"],
            env=environment | {"PREFECT_SERVER_API_PORT": str(port)},
            cwd=folder,
            stderr=subprocess.PIPE,
            text=True,
        ) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}/api", timeout=120, trust_env=False, transport=Patient()) as api,
    ):
        try:
            assert process.stderr.readline() == f"Serving {', '.join(ALL)}.\n"
            shown = succeed(PREFECT, "config", "view", "--show-secrets", env=environment, cwd=folder).stdout
            [password] = re.findall(r"PREFECT_API_AUTH_STRING='(.+)'", shown)
            api.auth = tuple(password.split(":"))
            yield Service(process, folder, environment, password, api)
            started = descendants(process.pid, living_processes())
            process.send_signal(signal.SIGTERM)
            process.wait(120)
            wait_for(lambda: not started & living_processes().keys(), 30)
            assert "served" not in (folder / "prefect" / "profiles.toml").read_text()
        finally:
            process.kill()


def test_prefect_yaml_has_what_is_served(monkeypatch):
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    from panopose_flows.deployments import deployments

    served, pool = deployments(), {"name": "panopose", "job_variables": {"working_dir": "{{ $PWD }}"}}
    assert [one.full_name for one in served] == ALL
    for one, listed in zip(served, YAML(typ="safe").load(ROOT / "prefect.yaml")["deployments"], strict=True):
        schedules = [{"cron": each.schedule.cron, "slug": each.slug} for each in one.schedules or []]
        wanted = {"parameters": one.parameters, "schedules": schedules, "concurrency_limit": one.concurrency_limit}
        wanted |= {"name": one.name, "entrypoint": one.entrypoint, "work_pool": pool}
        assert listed == {key: value for key, value in wanted.items() if value}


def test_train_takes_every_option_of_run(monkeypatch):
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    from panopose_flows import cli, flows

    assert cli.run.__annotations__.keys() - {"return"} <= flows.train.parameters.properties.keys()


@pytest.mark.parametrize(("gpus", "limit", "expected"), [(0, None, 5), (1, None, 1), (8, None, 1), (1, 3, 3)])
def test_runs_queue_where_there_are_gpus(monkeypatch, gpus, limit, expected):
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    from prefect.settings import PREFECT_RUNNER_PROCESS_LIMIT, temporary_settings

    from panopose_flows.serve import runs_at_once

    monkeypatch.setattr("panopose_flows.runtime.workers.count_gpus", lambda: gpus)
    with temporary_settings({PREFECT_RUNNER_PROCESS_LIMIT: limit} if limit else {}):
        assert runs_at_once() == expected


@pytest.mark.slow
def test_the_literal_command_trains_on_the_demo_footage_into_a_dated_folder(service):
    result = service.prefect("deployment", "run", "train/pano", "-p", "preset=tiny", "--watch")
    assert result.returncode == 0, result.stdout + result.stderr
    [out] = (service.folder / "runs").glob("20*")
    assert re.fullmatch(r"\d{4}-\d\d-\d\d-\d{6}-\w{6}", out.name)
    assert names(out) >= PUBLISHED

    [run] = service.find("flow_runs", flows={"name": {"any_": ["train"]}})
    own = {"flow_run_id": {"any_": [run["id"]]}}
    stages = {"store_footage", "choose_masks", "label", "train_networks", "score", "publish"}
    wait_for(lambda: {one["name"].split("-")[0] for one in service.find("task_runs", task_runs=own)} == stages, 60)
    assert any(line["message"].startswith("Training 10/10") for line in service.find("logs", logs=own))
    artifacts = service.find("artifacts", artifacts=own)
    bars = {one["description"]: one for one in artifacts if one["type"] == "progress"}
    assert [(bars[title]["data"], bool(bars[title]["task_run_id"])) for title in ("Storing frames", "Training")] == [
        (100, True)
    ] * 2
    [table] = [one for one in artifacts if one["key"] == "results"]
    assert "Med RRE" in table["data"]


@pytest.mark.slow
def test_a_drive_is_stored_and_trained_on_and_runs_are_gathered(service):
    store, runs = str(service.folder / "drive-store"), service.folder / "runs"
    for name, parameters in {
        "preprocess/kitti": {"out": store, "preset": "tiny"},
        "train/kitti": {"sources": store, "preset": "tiny", "overrides": "model.hem_steps=0"},
        "aggregate/metrics": {},
    }.items():
        state = service.ending(service.start(name, **parameters))
        assert state["type"] == "COMPLETED", state
    assert "ground" in (runs / "report" / "tables.md").read_text()


@pytest.mark.slow
def test_cancelling_a_run_ends_its_training(service, walk):
    out, idle = service.folder / "runs" / "endless", descendants(service.process.pid, living_processes())
    plant_run(out.with_name("earlier"))
    run = service.start("train/pano", sources=walk, out=str(out), preset="tiny", model="latest", overrides=MANY_STEPS)
    wait_for(lambda: any(out.glob("checkpoints/step-*")) or service.state(run)["type"] == "FAILED")
    assert json.loads((out / "config.json").read_text())["inputs"]["model"], service.state(run)
    started = descendants(service.process.pid, living_processes()) - idle
    service.api.post(f"/flow_runs/{run}/set_state", json={"state": {"type": "CANCELLING"}}).raise_for_status()
    assert service.ending(run)["type"] == "CANCELLED"
    assert len(started) > 5
    wait_for(lambda: not started & living_processes().keys(), 60)


@pytest.mark.slow
def test_the_schedule_starts_the_nightly_flow_which_fails_on_a_regression(service, walk):
    runs, nightly = service.folder / "planted", service.deployment("evaluate/nightly")
    plant_run(runs / "good")
    plant_run(runs / "bad", worse=True)
    [schedule] = nightly["schedules"]
    every_minute = {"schedule": {"cron": "* * * * *"}, "parameters": {"runs": str(runs), "test": [walk]}}
    path = f"/deployments/{nightly['id']}/schedules/{schedule['id']}"
    service.api.patch(path, json=every_minute).raise_for_status()
    begun = {"flows": {"name": {"any_": ["evaluate"]}}, "flow_runs": {"start_time": {"is_null_": False}}}
    wait_for(lambda: service.find("flow_runs", **begun), pause_s=1)
    service.api.patch(path, json={"active": False}).raise_for_status()
    [run] = service.find("flow_runs", **begun)
    state = service.ending(run["id"])
    assert (run["auto_scheduled"], state["type"]) == (True, "FAILED")
    assert "bad (panopose) regressed" in state["message"]
    assert (runs / "nightly" / "history.parquet").exists()


@pytest.mark.slow
def test_no_other_web_page_may_call_the_server(service):
    asked = {"Origin": "https://other.example", "Access-Control-Request-Method": "POST"}
    assert "access-control-allow-origin" not in service.api.options("/deployments/", headers=asked).headers


@pytest.mark.slow
def test_the_server_takes_no_order_without_its_password(service):
    path = f"/deployments/{service.deployment('train/pano')['id']}/create_flow_run"
    for auth in (None, ("panopose", "wrong")):
        assert service.api.post(path, json={}, auth=auth).status_code == 401


@pytest.mark.slow
def test_only_its_user_can_read_the_password(service):
    files = [path for path in service.folder.rglob("*") if path.is_file()]
    [file] = [path for path in files if service.password.encode() in path.read_bytes()]
    assert (file.name, file.stat().st_mode & 0o777) == ("profiles.toml", 0o600)
    assert service.password not in succeed("ps", "-eww", "-o", "args").stdout


@pytest.mark.slow
def test_prefect_yaml_deploys_to_a_work_pool(service):
    service.api.post("/work_pools/", json={"name": "panopose", "type": "process"}).raise_for_status()
    succeed(PREFECT, "--no-prompt", "deploy", "--all", env=service.environment | {"PWD": str(ROOT)}, cwd=ROOT)
    assert [service.deployment(name)["work_pool_name"] for name in ALL] == ["panopose"] * len(ALL)
    assert service.deployment("train/pano")["job_variables"]["working_dir"] == str(ROOT)


@pytest.mark.slow
def test_clips_that_are_tracked_as_ray_tasks_get_the_poses_of_one_machine(service, tmp_path, bucket):
    images = plain_walk()[0]
    clips = [write_video(tmp_path / f"{k}.mp4", images[8 * k : 8 * k + 8]) for k in (0, 1)]
    clips.insert(1, write_video(tmp_path / "black.mp4", [0 * images[0]] * 3))
    sources = json.dumps(list(map(str, clips)))
    result = service.prefect("deployment", "run", "track/pano", "-p", f"sources={sources}", "-p", "out=site", "--watch")
    [run] = service.find("flow_runs", flows={"name": {"any_": ["track"]}})
    assert run["state"]["type"] == "FAILED", result.stdout + result.stderr
    assert "black.mp4: the frames are blank" in run["state"]["message"]
    assert call(PANOPOSE, "track", *clips, "--out", tmp_path / "out").stdout.startswith("All 16 frames are posed.")
    assert (service.folder / "site/poses.csv").read_text() == (tmp_path / "out/poses.csv").read_text()

    program = "import sys; from panopose_flows.track.flow import track; track(sys.argv[2:], sys.argv[1], 'kitti')"
    keys = {name: value for name, value in os.environ.items() if name.startswith(("AWS_", "FSSPEC_"))}
    succeed(sys.executable, "-c", program, bucket / "site", clips[0], clips[2], env=service.environment | keys)
    assert (bucket / "site/poses.csv").read_text() == (tmp_path / "out/poses.csv").read_text()
    assert (bucket / "site/kitti/1.mp4.txt").is_file()
