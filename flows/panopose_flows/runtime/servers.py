"""Where the embedded servers listen, and their temporary folders."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from panopose_flows.runtime.failures import check_temporary_room, is_foreseen

HOST = "127.0.0.1"
# `read` returns when this process is gone, even by a kill. The pause lets its servers follow it.
_SWEEP = 'read _; sleep 3; rm -rf "$0"'


def bypass_proxy() -> None:
    """Keep requests to the embedded servers away from the user's HTTP proxy, here and in child processes."""
    others = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "localhost"
    if others != "*" and HOST not in others.split(","):
        os.environ.update(dict.fromkeys(["no_proxy", "NO_PROXY"], f"{others},{HOST}"))


@contextmanager
def private_folder(parent: str | None = None) -> Iterator[Path]:
    """No other user can enter it, and it goes however the command ends."""
    check_temporary_room(parent := parent or tempfile.gettempdir())
    folder = tempfile.TemporaryDirectory(prefix="panopose-", dir=parent, ignore_cleanup_errors=True)
    sweeper = subprocess.Popen(
        ["/bin/sh", "-c", _SWEEP, folder.name],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield Path(folder.name)
    except Exception as error:
        if not is_foreseen(error):
            check_temporary_room(parent)  # a server that has no room only stops answering
        raise
    finally:
        folder.cleanup()
        sweeper.kill()
        sweeper.communicate()
