"""Where the files that a release wrote are kept, and where they must lie to be opened."""

import fcntl
import os
import shutil
import tarfile
from contextlib import contextmanager
from pathlib import Path

ROOT = Path("/tmp/panopose-released")
"""A run knows its footage by path, size and time of change, so the files are written and opened at this one path."""
SETTINGS = ["model.depth_net=croco", "model.photometric_steps=12"]
"""With the `tiny` preset. That depth-net is the smallest."""
RUN_OPTIONS = ["--preset", "tiny", *(word for setting in SETTINGS for word in ("--set", setting))]


def archive_of(commit):
    return Path(__file__).with_name(f"{commit}.tar.xz")


@contextmanager
def empty_root():
    """Other processes wait for their turn."""
    with os.fdopen(os.open(ROOT.with_suffix(".lock"), os.O_RDONLY | os.O_CREAT, 0o644)) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(ROOT, ignore_errors=True)
        ROOT.mkdir()
        try:
            yield ROOT
        finally:
            shutil.rmtree(ROOT)


@contextmanager
def unpacked(commit):
    with empty_root() as root:
        with tarfile.open(archive_of(commit)) as archive:
            archive.extractall(root, filter="data")
        yield root
