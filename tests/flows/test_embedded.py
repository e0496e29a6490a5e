"""The command with its own Ray and Prefect: what it touches, and how it ends."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import av
import pytest

from panopose_storage.runs.checkpoints import Checkpoints
from panopose_storage.sources import open_sequence
from tests.flows.running import (
    ENDLESS,
    PANOPOSE,
    PUBLISHED,
    TIMEOUT_S,
    TINY,
    call,
    descendants,
    living_processes,
    names,
    succeed,
    wait_for,
)

pytestmark = pytest.mark.slow

UNSHARE = ["unshare", "--map-root-user"]
QUIETENING = re.compile(r"RAY_|PREFECT_|AWS_|HF_|GLOO_|XDG_|DO_NOT_TRACK|CI$|.*_proxy$", re.IGNORECASE)


@pytest.fixture(scope="module")
def namespaces():
    if not all(map(shutil.which, ["unshare", "ip", "ss"])) or call(*UNSHARE, "--net", "--mount", "true").returncode:
        pytest.skip("needs Linux namespaces and iproute2")


def write_video(path, folder):
    with av.open(path, "w") as container:
        stream = container.add_stream("h264", rate=10, width=128, height=64, options={"crf": "10"})
        for frame in open_sequence(folder).frames(128):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.image, "rgb24")))
        container.mux(stream.encode())


@pytest.fixture(scope="module")
def watched(namespaces, walk, tmp_path_factory):
    """Two workers train on an MP4, with nothing in the environment to keep Ray and Prefect quiet."""
    folder, home = tmp_path_factory.mktemp("watched"), tmp_path_factory.mktemp("home")
    write_video(folder / "walk.mp4", walk)
    environment = {name: value for name, value in os.environ.items() if not QUIETENING.match(name)}
    watch = [*UNSHARE, "--net", "--uts", sys.executable, Path(__file__).with_name("network_watch.py")]
    run = [PANOPOSE, "run", "walk.mp4", "--out", "run", *TINY, "--workers", "2"]
    result = succeed(*watch, *run, cwd=folder, env=environment | {"HOME": str(home)})
    seen = json.loads(result.stdout)
    assert seen["status"] == 0, result.stderr
    return seen, folder / "run", home


def test_two_workers_train_on_a_video(watched):
    _, run, _ = watched
    assert names(run) >= PUBLISHED
    assert "Rank 1 trains" in (run / "panopose.log").read_text()


def test_everything_listens_on_loopback(watched):
    listeners = watched[0]["listeners"]
    for owner in ("gcs_server", "raylet", "ray::RayTrainWo"):
        assert owner in str(listeners), str(listeners)
    loopback = ("127.0.0.1:", "[::ffff:127.0.0.1]:", "[::1]:")
    assert {address: owners for address, owners in listeners.items() if not address.startswith(loopback)} == {}


def test_nothing_is_sent_outside(watched):
    assert watched[0]["requests"] == ["GET http://control.invalid/ HTTP/1.1"]
    assert watched[0]["packets"] == 0


def test_the_home_folder_is_left_alone(watched):
    files = [path for path in watched[2].rglob("*") if path.is_file()]
    assert [path for path in files if path.parent.name != "matplotlib"] == []  # its list of fonts


def interrupt(walk, out, stop):
    """Train until there is a new checkpoint, call `stop(pid)`, and see every process and Ray's folder go."""
    checkpoints = Checkpoints(out / "checkpoints")
    before = checkpoints.latest()
    with subprocess.Popen(
        [PANOPOSE, "run", walk, "--out", out, *ENDLESS], stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as command:
        try:
            wait_for(lambda: checkpoints.latest() != before or command.poll() is not None, TIMEOUT_S)
            started = descendants(command.pid, living_processes())
            rays = succeed("ps", "-ww", "-o", "args=", "-p", ",".join(map(str, started))).stdout
            [folder] = map(Path, set(re.findall(r"[= ](/[^ =]+)/ray/session_", rays)))
            assert folder.stat().st_mode & 0o777 == 0o700
            stop(command.pid)
            lines = command.communicate(timeout=60)[1].splitlines()
        finally:
            command.kill()
    assert len(started) > 5, lines
    wait_for(lambda: not started & living_processes().keys(), 20)
    assert not folder.exists()
    return command.returncode, lines


def test_ctrl_c_and_sigterm_end_everything_and_the_run_resumes(walk, tmp_path):
    status, lines = interrupt(walk, tmp_path, lambda pid: os.killpg(pid, signal.SIGINT))
    assert (status, lines[-1]) == (130, "panopose: Interrupted. Run the command again to resume.")
    step = int(Checkpoints(tmp_path / "checkpoints").latest().name.removeprefix("step-"))

    status, more = interrupt(walk, tmp_path, lambda pid: os.kill(pid, signal.SIGTERM))
    assert (status, more[-1]) == (143, "panopose: Terminated. Run the command again to resume.")
    assert any(line.startswith(f"Resuming from step {step},") for line in more)
    assert not any("Traceback" in line for line in lines + more)


def on_small_disk(disk, size, script, *arguments):
    """`script` runs in the disk, and has the command as "$@"."""
    mounted = f'mount -t tmpfs -o size={size} tmpfs "$0" && cd "$0" || exit 99\n{script}'
    return call(*UNSHARE, "--mount", "bash", "-c", mounted, disk, PANOPOSE, *arguments)


def test_a_disk_without_room_for_checkpoints_is_refused_at_once(namespaces, walk, tmp_path):
    result = on_small_disk(tmp_path, "20m", '"$@"', "run", walk, "--out", "run", *TINY)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    assert f"{tmp_path}/run: the disk is too full" in line


def test_a_full_temporary_folder_is_not_blamed_on_out(namespaces, walk, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    result = on_small_disk(disk, "4k", 'TMPDIR=$PWD "$@"', "track", walk, "--out", tmp_path / "out")
    assert result.stderr.splitlines()[-1].startswith(f"panopose: {disk}: the temporary folder is full.")
    assert "Traceback" not in result.stderr


def test_a_private_folder_goes_after_a_kill(tmp_path):
    script = f"""
import os
from panopose_flows.runtime.servers import private_folder
with private_folder({str(tmp_path)!r}) as folder:
    (folder / "log").touch()
    os.kill(os.getpid(), 9)
"""
    assert call(sys.executable, "-c", script).returncode == -signal.SIGKILL
    wait_for(lambda: not names(tmp_path), 60)


@pytest.mark.slow
def test_a_disk_that_fills_during_training_is_one_line_and_keeps_the_checkpoint(namespaces, walk, tmp_path):
    script = """
        "$@" &
        until compgen -G 'run/checkpoints/step-*' >/dev/null || ! kill -0 $!; do sleep 0.2; done
        while kill -0 $! 2>/dev/null; do cat /dev/zero >>filler 2>/dev/null; sleep 0.1; done
        wait $!; echo $?; ls "$(ls -d run/checkpoints/step-* | tail -1)"
    """
    result = on_small_disk(tmp_path, "700m", script, "run", walk, "--out", "run", *ENDLESS)
    status, *files = result.stdout.split()
    assert status == "1"
    assert files == ["best.safetensors", "latest.safetensors", "optimiser.safetensors", "state.json"]
    assert result.stderr.splitlines()[-1].startswith(f"panopose: {tmp_path}/run: the disk is full.")
    assert "Traceback" not in result.stderr
