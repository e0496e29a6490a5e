"""Ray for the length of a command: the cluster that `RAY_ADDRESS` names, else a private one on loopback."""

import logging
import os
import re
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from ruamel.yaml import YAML

from panopose.errors import PanoPoseError
from panopose_flows.runtime.compat import init_on_loopback, standing_in
from panopose_flows.runtime.failures import is_foreseen
from panopose_flows.runtime.servers import HOST, bypass_proxy, private_folder
from panopose_storage.files import list_folder, shown, to_path

_LONGEST_TMPDIR = 20
"""Ray's sockets lie up to 87 bytes below it, and a socket's path may have 107."""
_COMPLAINT = re.compile(r"^\[[^]]* [WEC] \d|\t(WARNING|ERROR|CRITICAL) ")
_LAST_LINES = 20
_REMEDY = "Use an s3:// URL, or a folder that every node mounts at the same path."
_NETWORK_FILE_SYSTEMS = ("nfs", "lustre", "gpfs", "ceph", "smb", "cifs", "fuse", "beegfs", "fhgfs", "panfs", "wekafs")


@contextmanager
def ray_cluster() -> Iterator[None]:
    """Connect to Ray unless this process already is. A cluster that is started here also ends here."""
    on_sigterm = signal.getsignal(signal.SIGTERM)  # ray.init replaces it, and Prefect's cancellation needs it
    with ExitStack() as stack:
        if not ray.is_initialized():
            address = os.environ.get("RAY_ADDRESS")
            stack.enter_context(_connected(address) if address else _embedded())
        if threading.current_thread() is threading.main_thread():
            stack.enter_context(_past_ray(on_sigterm))
        yield


@contextmanager
def _connected(address: str) -> Iterator[None]:
    try:
        ray.init(address, logging_level=logging.ERROR)
    except ConnectionError as error:
        raise PanoPoseError(
            f"RAY_ADDRESS={address}: no Ray cluster answers there. Start one, or unset RAY_ADDRESS to run here."
        ) from error
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _embedded() -> Iterator[None]:
    bypass_proxy()
    os.environ.update(
        RAY_USAGE_STATS_ENABLED="0",
        RAY_COLOR_PREFIX="0",
        RAY_worker_niceness="0",  # or any other program on the machine starves the training
        RAY_TRAIN_ENABLE_PREEMPTION_WATCHER="0",  # one more process to start, with no spot machines to watch
        RAY_raylet_client_connect_timeout_milliseconds="20",  # a socket that is not there yet would cost a second
        RAY_raylet_client_num_connect_attempts="500",
        RAY_preload_python_modules="panopose_flows",  # it makes each worker's other imports quicker
        RAY_TRAIN_HEALTH_CHECK_INTERVAL_S="0.2",  # a worker's report, and the job's end, wait for the next check
        RAY_AUTH_TOKEN=os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),  # else Ray writes one to ~/.ray
    )
    os.environ.setdefault("GOMP_SPINCOUNT", "20000")  # threads that spin for long take the cores that Ray Data needs
    with _own_folder(), ExitStack() as stack:
        stack.callback(ray.shutdown, wait_for_processes=True)
        init_on_loopback()
        yield


@contextmanager
def _own_folder() -> Iterator[None]:
    """Ray opens the folder that it makes to all users, so that lies inside a private one."""
    is_short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TMPDIR
    with private_folder(None if is_short else "/tmp") as folder:
        before, os.environ["RAY_TMPDIR"] = os.environ.get("RAY_TMPDIR"), str(folder)
        try:
            yield
        except Exception as error:
            if not is_foreseen(error):
                _repeat_complaints(folder / "ray" / "session_latest" / "logs")
            raise
        finally:
            del os.environ["RAY_TMPDIR"]
            os.environ.update({"RAY_TMPDIR": before} if before else {})


def _repeat_complaints(logs: Path) -> None:
    """Into our own log, since Ray's are about to go. What the workers printed is there already."""
    for log in sorted(logs.glob("*.*")):
        if log.is_file() and not log.name.startswith("worker-"):
            with log.open(errors="replace") as lines:
                if last := deque(lines if log.suffix == ".err" else filter(_COMPLAINT.search, lines), _LAST_LINES):
                    print(f"From Ray's {log.name}:\n", *last, sep="", file=sys.stderr)


@contextmanager
def _past_ray(on_sigterm: Any) -> Iterator[None]:
    """While Ray waits, it swallows what a signal handler raises, except KeyboardInterrupt. So that carries it out."""
    raised: list[BaseException] = []

    def relay(number: int, frame: object) -> None:
        try:
            on_sigterm(number, frame)
        except BaseException as error:
            raised.append(error)
            raise KeyboardInterrupt from None

    signal.signal(signal.SIGTERM, relay if callable(on_sigterm) else on_sigterm)
    try:
        with standing_in(on_sigterm, relay):
            yield
    except KeyboardInterrupt:
        if raised:
            raise raised[0] from None
        raise
    finally:
        signal.signal(signal.SIGTERM, on_sigterm)


def is_on_loopback() -> bool:
    """Whether the cluster is this one machine, and cannot be reached from another."""
    return ray.util.get_node_ip_address() == HOST


def promised_gpus() -> int:
    """How many GPUs the autoscaler can start. Ray only knows those that are up."""
    if not (text := os.environ.get("PANOPOSE_GPUS") or "0").isdecimal():
        raise PanoPoseError(f"PANOPOSE_GPUS={text}: give the number of GPUs that the cluster can grow to.")
    return int(text)


def can_grow() -> bool:
    """Whether nodes may join later. `ray up` leaves its file on the head."""
    launched = Path("~/ray_bootstrap_config.yaml").expanduser()
    return promised_gpus() > 0 or (launched.exists() and YAML(typ="safe").load(launched).get("max_workers", 0) > 0)


def check_shared(out: object, inputs: Iterable[str]) -> None:
    """Refuse storage that a cluster's nodes do not share, before any work depends on it.

    `out` is None if only this node writes.
    """
    if is_on_loopback():
        return
    here = ray.get_runtime_context().get_node_id()
    others = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    for location in inputs if out is None else (str(out), *inputs):
        path = to_path(location)
        if others and location == str(out) and not path.protocol:  # a folder on another disk may hold the same names
            with tempfile.NamedTemporaryFile(dir=_nearest(str(path)), prefix=".probe-") as probe:
                _check_seen(str(path), probe.name, others)
        elif others:
            _check_seen(str(path), str(path), others)
        elif not path.protocol and can_grow() and not _is_on_the_network(str(path)):
            raise PanoPoseError(f"{path}: it is on this node's own disk, which new workers will not see. {_REMEDY}")


def _check_seen(location: str, mark: str, nodes: list[dict]) -> None:
    look = ray.remote(num_cpus=0)(_look)
    places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in nodes]  # a node may just have gone
    seen, expected = ray.get([look.options(scheduling_strategy=one).remote(mark) for one in places]), _look(mark)
    for node, found in zip(nodes, seen, strict=True):
        if found != expected:
            address, is_url = node["NodeManagerAddress"], to_path(location).protocol
            remedy = "Give every node the same credentials and endpoint." if is_url else _REMEDY
            raise PanoPoseError(f"{shown(location)}: the node {address} does not see what this one does. {remedy}")


def _look(location: str) -> object:
    """A file's size or a folder's names, which do not depend on how it is mounted."""
    try:
        path = to_path(location)
        return path.stat().st_size if path.is_file() else [entry.path.name for entry in list_folder(path)]
    except (OSError, PanoPoseError):
        return None


def _is_on_the_network(path: str) -> bool:
    kind = subprocess.run(["stat", "--file-system", "--format=%T", _nearest(path)], capture_output=True, text=True)
    return kind.stdout.startswith(_NETWORK_FILE_SYSTEMS)


def _nearest(path: str) -> Path:
    """The folder that holds `path`, or will."""
    return next(one for one in (Path(path), *Path(path).parents) if one.is_dir())
