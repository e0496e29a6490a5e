"""Run the installed command as a user would."""

import subprocess
import sys
import time
from pathlib import Path

PANOPOSE = Path(sys.executable).with_name("panopose")
TINY = ["--preset", "tiny"]
MANY_STEPS = "model.photometric_steps=20000"  # too few to be compiled
ENDLESS = [*TINY, "--set", MANY_STEPS]
PUBLISHED = {"config.json", "model.safetensors", "metrics.json", "metrics.parquet", "report.html"}
TIMEOUT_S = 600


def call(*command, timeout=TIMEOUT_S, **options):
    return subprocess.run([str(word) for word in command], capture_output=True, text=True, timeout=timeout, **options)


def succeed(*command, **options):
    result = call(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def traced(*arguments):
    """The command's result, and the modules that it imported."""
    result = succeed(sys.executable, "-X", "importtime", PANOPOSE, *arguments)
    return result, {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def refusal(result):
    """The one line with which a command failed."""
    assert result.returncode != 0
    assert result.stdout == ""
    [line] = result.stderr.splitlines()
    return line


def names(folder):
    return {path.name for path in folder.iterdir()}


def living_processes():
    """Each one's parent, by id."""
    rows = map(str.split, succeed("ps", "-eo", "pid=,ppid=,stat=").stdout.splitlines())
    return {int(pid): int(parent) for pid, parent, state in rows if not state.startswith("Z")}


def descendants(pid, parents):
    return {one for child in parents if parents[child] == pid for one in {child, *descendants(child, parents)}}


def wait_for(condition, timeout_s=TIMEOUT_S, pause_s=0.2):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(pause_s)
