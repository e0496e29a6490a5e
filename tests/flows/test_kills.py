"""A run that is killed again and again, and then loses its worker, ends as an unbroken one does."""

import os
import re
import signal
import subprocess
import time
from contextlib import suppress

import pytest
import torch
from safetensors.torch import load_file

from panopose_storage.runs.checkpoints import Checkpoints
from tests.flows.running import PANOPOSE, TIMEOUT_S, TINY, descendants, living_processes, succeed, wait_for

pytestmark = pytest.mark.slow

STEPS = {"rotation": 4, "photometric": 6, "fitted": 8}
OPTIONS = [*TINY, "--set=train.checkpoint_every=2", *(f"--set=model.{name}_steps={n}" for name, n in STEPS.items())]
WORKER = "ray::RayTrainWorker"


def step(out):
    latest = Checkpoints(out / "checkpoints").latest()
    return int(latest.name.removeprefix("step-")) if latest else 0


def start(walk, out):
    return subprocess.Popen([PANOPOSE, "run", walk, "--out", out, *OPTIONS], stderr=subprocess.PIPE, text=True)


def wait_in(command, moment, pause_s=0.002):
    def has_come():
        assert command.poll() is None, command.stderr.read()
        with suppress(FileNotFoundError):  # files come and go
            return moment()

    wait_for(has_come, pause_s=pause_s)


def named(command, title):
    rows = succeed("ps", "-eo", "pid=,args=").stdout.splitlines()
    found = {int(row.split()[0]) for row in rows if re.search(title, row)}
    return sorted(found & descendants(command.pid, living_processes()))


def freeze_at(command, pids, moment):
    """A moment may pass between its being seen and the signal. They then go on to the next such."""
    while True:
        wait_in(command, moment)
        send(pids, signal.SIGSTOP)
        time.sleep(0.2)  # a call to the system that is under way still ends
        if moment():
            return
        send(pids, signal.SIGCONT)


def send(pids, number):
    for pid in pids:
        os.kill(pid, number)


def killed(walk, out, moment, trains=True):
    """The command and its workers are killed at that moment. All else ends with it, but for Ray's idle agents."""
    with start(walk, out) as command:
        wait_in(command, lambda: not trains or named(command, WORKER), pause_s=0.5)
        frozen = [command.pid, *named(command, WORKER)]
        freeze_at(command, frozen, moment)
        started = descendants(command.pid, living_processes()) - set(named(command, r"ray::\w+Agent"))
        send(frozen, signal.SIGKILL)
        wait_for(lambda: not started & living_processes().keys(), 60)
        return command.stderr.read()


def test_a_run_that_is_killed_anywhere_ends_with_the_same_weights(walk, tmp_path):
    out = tmp_path / "broken"
    partial = out / "checkpoints" / ".partial"
    killed(walk, out, lambda: any(out.glob("store/sequences/*/zarr.json")), trains=False)
    assert not (out / "checkpoints").exists()
    killed(walk, out, lambda: step(out) >= 2)
    said = [killed(walk, out, lambda: step(out) >= 6 and (partial / "latest.safetensors").exists())]
    assert partial.exists()
    said.append(killed(walk, out, lambda: step(out) >= 12))
    with start(walk, out) as command:
        before = step(out)
        wait_in(command, lambda: step(out) > before)
        os.kill(named(command, WORKER)[-1], signal.SIGKILL)
        said.append(command.communicate(timeout=TIMEOUT_S)[1])
    assert command.returncode == 0, said[-1]
    assert [re.search(r"Resuming from step \d+, in the (\w+) stage", text)[1] for text in said] == list(STEPS)
    assert "[FailurePolicy] RETRY" in (out / "panopose.log").read_text()

    succeed(PANOPOSE, "run", walk, "--out", tmp_path / "unbroken", *OPTIONS)
    for name in ("model", *(f"checkpoints/step-00000018/{file}" for file in ("latest", "optimiser"))):
        broken, unbroken = (load_file(run / f"{name}.safetensors") for run in (out, tmp_path / "unbroken"))
        torch.testing.assert_close(broken, unbroken, rtol=0, atol=0)
    assert [path.name for path in out.glob("checkpoints/step-*")] == ["step-00000018"]
