"""S3 for the benchmarks: SeaweedFS on this machine, behind a proxy that delays every request as a network would."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from multiprocessing import get_context
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path
from typing import Any

import botocore.session
import psutil
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from upath import UPath

from panopose.errors import PanoPoseError
from panopose_flows.runtime.servers import HOST, bypass_proxy
from panopose_storage.files import to_path

BUCKET = "panopose"
LATENCY_S = 0.03
NO_SERVER = "S3 is not measured: SeaweedFS (`weed`) is not on the PATH. conda-forge has it, as `seaweedfs`."
_REGION = "us-east-1"
_START_S = 90
_BUFFER_BYTES = 2**20


@dataclass(frozen=True)
class Server:
    """It has the bucket `BUCKET`."""

    host: str
    port: int
    key: str
    secret: str
    processes: tuple[int, ...]

    @property
    def endpoint(self) -> str:
        return f"http://{self.host}:{self.port}"

    @property
    def environment(self) -> dict[str, str]:
        """All that a client needs. It keeps the client from the user's own keys, and from asking for a role's."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_DEFAULT_REGION": _REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def for_a_command(self) -> dict[str, str]:
        """This process's environment, with `environment` in place of its own AWS settings."""
        return {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | self.environment

    def path(self, name: str) -> UPath:
        """In the bucket. It carries the endpoint and the keys, so it needs no `environment`."""
        options: dict[str, Any] = {"endpoint_url": self.endpoint, "key": self.key, "secret": self.secret}
        return to_path(UPath(f"s3://{BUCKET}/{name}", client_kwargs={"region_name": _REGION}, **options))

    def upload(self, local: Path, name: str) -> UPath:
        """A file or a folder."""
        path = self.path(name)
        path.fs.put(str(local), path.path, recursive=local.is_dir(), batch_size=4)
        return path

    def client(self) -> Any:
        """Plain botocore, without retries."""
        return botocore.session.Session().create_client(
            "s3",
            _REGION,
            endpoint_url=self.endpoint,
            aws_access_key_id=self.key,
            aws_secret_access_key=self.secret,
            config=Config(retries={"total_max_attempts": 1}, proxies={}),
        )

    def cpu_seconds(self) -> float:
        """So far. A real server would take none of them from its clients."""
        return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in self.processes)


@dataclass(frozen=True)
class DistantServer(Server):
    round_trips: "Synchronized[int]"
    """Its `value` counts the delays so far."""


def find_weed() -> str | None:
    """In a checkout, `make .tools` installs it."""
    return shutil.which("weed", path=Path(__file__).parents[3] / ".tools" / "bin") or shutil.which("weed")


@contextmanager
def distant_s3(folder: Path, latency_s: float = LATENCY_S) -> Iterator[DistantServer]:
    """An empty server with its data in `folder`, whose every answer takes `latency_s` longer."""
    bypass_proxy()
    context = get_context("spawn")
    with seaweed(folder) as server, socket.create_server((HOST, 0), backlog=1024) as listener:
        round_trips = context.Value("q", 0)
        proxy = context.Process(target=_proxy, args=(listener, server.port, latency_s, round_trips), daemon=True)
        proxy.start()
        try:
            near = replace(server, port=listener.getsockname()[1], processes=(*server.processes, proxy.pid or 0))
            near.client().head_bucket(Bucket=BUCKET)  # the proxy is up
            yield DistantServer(**vars(near), round_trips=round_trips)
        finally:
            proxy.kill()
            proxy.join()


@contextmanager
def seaweed(folder: Path) -> Iterator[Server]:
    """An empty server on loopback, with its data in `folder`."""
    if not (weed := find_weed()):
        raise PanoPoseError(NO_SERVER)
    key, secret = secrets.token_hex(10).upper(), secrets.token_hex(20)
    identity = {"name": "owner", "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "keys.json").write_text(json.dumps({"identities": [identity]}))
    ports = _free_ports(
        [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    )
    command = [weed, "server", "-s3", f"-dir={folder}", f"-s3.config={folder / 'keys.json'}", f"-ip={HOST}"]
    command += [f"-ip.bind={HOST}", "-master.telemetry=false", "-master.peers=none", "-s3.port.iceberg=0"]
    command += ["-master.volumeSizeLimitMB=256", "-volume.max=100", "-volume.minFreeSpace=0"]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    with ExitStack() as stack:
        for name, port in ports.items():  # a server that is killed leaves these
            stack.callback(Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink, missing_ok=True)
        log = stack.enter_context((folder / "weed.log").open("w"))
        process = stack.enter_context(subprocess.Popen(command, cwd=folder, env={}, stdout=log, stderr=log))
        stack.callback(process.kill)
        _make_bucket(server := Server(HOST, ports["s3.port"], key, secret, (process.pid,)), process, folder)
        yield server


def _free_ports(names: list[str]) -> dict[str, int]:
    with ExitStack() as stack:
        return {name: stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for name in names}


def _make_bucket(server: Server, process: subprocess.Popen[bytes], folder: Path) -> None:
    client, deadline = server.client(), time.monotonic() + _START_S
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(BotoCoreError, ClientError):
            if not client.list_buckets().get("Buckets"):
                client.create_bucket(Bucket=BUCKET)
            for _ in range(2):  # a new server takes one write, and then holds up the next for 15 s
                client.put_object(Bucket=BUCKET, Key="ready", Body=b"ready")
            client.delete_object(Bucket=BUCKET, Key="ready")
            return
        time.sleep(0.1)
    last_words = (folder / "weed.log").read_text(errors="replace").strip().rpartition("\n")[2]
    raise PanoPoseError(f"SeaweedFS did not start, so there is no result. {last_words}")


def _proxy(listener: socket.socket, port: int, latency_s: float, round_trips: "Synchronized[int]") -> None:
    def serve(client: socket.socket) -> None:
        has_answered = threading.Event()
        has_answered.set()

        def requests() -> None:
            for data in _received(client, server):
                if has_answered.is_set():  # so these bytes begin a request
                    has_answered.clear()
                    with round_trips.get_lock():
                        round_trips.value += 1
                    time.sleep(latency_s)
                with suppress(OSError):
                    server.sendall(data)

        with client, suppress(OSError), socket.create_connection((HOST, port)) as server:
            threading.Thread(target=requests, daemon=True).start()
            for data in _received(server, client):
                has_answered.set()
                client.sendall(data)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # its parent ends it
    while True:
        threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()


def _received(source: socket.socket, sink: socket.socket) -> Iterator[memoryview]:
    """Until `source` hangs up, which is passed on."""
    buffer = memoryview(bytearray(_BUFFER_BYTES))
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while size := source.recv_into(buffer):
            yield buffer[:size]
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
