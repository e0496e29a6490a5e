"""Failures that the machine or a path causes end in one line, which names the right thing."""

import errno
import os
import re
import subprocess
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from panopose.config import resolve_config
from panopose.errors import PanoPoseError
from panopose.settings import TrackSettings, keys_of
from panopose_flows import cli
from panopose_flows.runtime import failures
from panopose_flows.runtime.failures import plain_failures
from panopose_flows.runtime.servers import private_folder
from panopose_flows.runtime.terminal import temporary_log
from panopose_storage.files import describe, to_path
from panopose_storage.s3 import PatientS3
from panopose_storage.trajectory import write_kitti
from tests.flows.running import PANOPOSE, TIMEOUT_S
from tests.graphs import drive

NO_ROOM = (errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_closed_pipe(tmp_path, closed_pipe, unbuffered):
    write_kitti(poses := tmp_path / "poses.txt", drive(10))
    result = subprocess.run(
        [PANOPOSE, "score", poses, poses],
        stdout=closed_pipe,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
        timeout=TIMEOUT_S,
    )
    [line] = result.stderr.splitlines()
    assert (result.returncode, b"pipe was closed" in line) == (141, True)


def test_the_work_is_finished_when_nobody_reads_of_it(tmp_path, walk, closed_pipe):
    command = [PANOPOSE, "track", walk, "--out", tmp_path]
    assert subprocess.run(command, stdout=closed_pipe, stderr=closed_pipe, timeout=TIMEOUT_S).returncode == 141
    assert len(np.loadtxt(tmp_path / "trajectory.txt")) == 16


def blame_a_file():
    try:
        bytearray(2**60)
    except MemoryError:
        raise PanoPoseError("a.png: it is damaged.") from None


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: np.empty(2**55),
        lambda: torch.empty(2**55),
        lambda: cv2.resize(np.zeros((2, 2)), (2**27, 2**27)),
        blame_a_file,
    ],
    ids=["numpy", "torch", "opencv", "reader"],
)
def test_running_out_of_memory(allocate):
    with pytest.raises(PanoPoseError, match=r"^Out of memory"), plain_failures("out"):
        allocate()


def test_running_out_of_gpu_memory():
    with pytest.raises(PanoPoseError, match=r"GPU is out of memory.*--cpu"), plain_failures("out"):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


def test_messages_advise_only_settings_that_their_commands_take():
    root = Path(__file__).parents[2]
    text = "".join(
        file.read_text() for name in ("panopose", "flows", "storage") for file in root.glob(f"{name}/**/*.py")
    )
    advised = set(re.findall(r"--set ((?:\w+\.)+[a-z_]+\b|[a-z_]+(?==| \(to track))", text))
    for_track = {key for key in advised if "." not in key}
    assert "width" in for_track and for_track <= set(TrackSettings.model_fields)
    assert advised - for_track <= set(keys_of(resolve_config(None, "tiny", []).model_dump()))


def test_a_files_name_is_not_taken_for_the_cause():
    with pytest.raises(IsADirectoryError), plain_failures("out"):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), "MemoryError")


@pytest.mark.parametrize(
    ("free", "file", "start"),
    [
        ({"/scratch": 0, "/out": 2**40}, None, "/scratch: the temporary folder is full"),
        ({"/scratch": 2**30, "/out": 0}, None, "/out: the disk is full."),
        ({"/scratch": 2**40, "/out": 2**30}, "/scratch", "/scratch: the temporary folder is full"),
        ({"/scratch": 2**30, "/out": 2**40}, "/out", "/out: the disk is full."),
        ({"/scratch": 2**30, "/out": 2**40}, None, "/out: the disk is full, or that of the temporary folder /scratch"),
    ],
)
def test_the_disk_that_is_full_is_named(monkeypatch, free, file, start):
    monkeypatch.setattr(tempfile, "tempdir", "/scratch")
    monkeypatch.setattr(failures, "_device", str)
    monkeypatch.setattr(failures, "_free", free.get)
    with pytest.raises(PanoPoseError) as failure, plain_failures("/out"):
        raise OSError(*NO_ROOM, file)
    assert str(failure.value).startswith(start)


@pytest.mark.parametrize("free", [[0], [2**30, 0]], ids=["before", "meanwhile"])
def test_a_server_without_room_names_its_folder(tmp_path, monkeypatch, free):
    left = iter(free)
    monkeypatch.setattr(failures, "_free", lambda _: next(left))
    with pytest.raises(PanoPoseError, match=f"{tmp_path}: the temporary folder"), private_folder(str(tmp_path)):
        raise RuntimeError("Failed to reach API")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("path", "words"), [("loop", "leads back to itself"), ("~no-such-user", "and no user")])
@pytest.mark.parametrize(
    "command",
    [
        "score PATH PATH",
        "track PATH --out out",
        "track WALK --out PATH",
        "track WALK --out out --mask PATH",
        "run PATH --out out --preset tiny",
        "run WALK --out PATH --preset tiny",
        "preprocess WALK --out PATH --preset tiny",
        "report PATH --out out",
        "sync PATH --out out",
    ],
)
def test_a_path_that_leads_nowhere(tmp_path, monkeypatch, walk, command, path, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(PanoPoseError, match=words):
        cli.app([word.replace("PATH", path).replace("WALK", walk) for word in command.split()])


def test_a_tilde_is_a_home_folder_or_a_file_that_is_there(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "~walk.mp4").touch()
    found = [str(to_path(name)) for name in ("~/a", "~walk.mp4", "./~new")]
    assert found == [str(tmp_path / name) for name in ("home/a", "~walk.mp4", "~new")]
    config = resolve_config(None, "paper", ["model.croco=~walk.pth"])
    assert config.model.croco == str(tmp_path / "~walk.pth")


@pytest.mark.parametrize("endpoint", ["127.0.0.1:9", "localhost:9", "http://127.0.0.1:port"])
def test_an_s3_endpoint_that_is_no_url(monkeypatch, endpoint):
    for name, value in {"ENDPOINT_URL": endpoint, "ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    PatientS3.clear_instance_cache()
    try:
        with pytest.raises(PanoPoseError, match="AWS_ENDPOINT_URL"), plain_failures("out"):
            describe(to_path("s3://bucket/walk.mp4"))
    finally:
        PatientS3.clear_instance_cache()


@pytest.mark.parametrize(("error", "stays"), [(PanoPoseError, False), (KeyboardInterrupt, False), (KeyError, True)])
def test_a_temporary_log_stays_only_for_what_nobody_foresaw(tmp_path, monkeypatch, error, stays):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(error), temporary_log() as log:
        raise error
    assert log.exists() == stays
