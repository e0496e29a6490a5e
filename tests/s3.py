"""A real S3 server for tests: SeaweedFS, behind a relay that can be cut."""

import json
import math
import os
import secrets
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import botocore.session
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from panopose_storage.files import to_path
from panopose_storage.s3 import PatientS3

BUCKET = "panopose"
LOOPBACK = "127.0.0.1"
START_S = 90


class Relay:
    """Passes connections on to `target`. While it is down, it drops them all, old and new."""

    def __init__(self, host, target):
        self._listener, self._target = socket.create_server((host, 0)), target
        self._open, self._is_up, self._allowance = set(), True, None
        self.port = self._listener.getsockname()[1]
        self.dropped = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._is_up = False
        for connection in list(self._open):
            _hang_up(connection)

    def cut_after(self, size):
        """Go down in the middle of a transfer, once `size` more bytes have passed either way."""
        self._allowance = size

    def mend(self):
        self._is_up, self._allowance = True, None

    @contextmanager
    def outage(self, seconds=None):
        """Down from now, for `seconds` or to the end of the block."""
        self.cut()
        timer = threading.Timer(seconds or threading.TIMEOUT_MAX, self.mend)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            self.mend()

    def close(self):
        self.cut()
        _hang_up(self._listener)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, client):
        with client, suppress(OSError), socket.create_connection(self._target) as server:
            for one in (client, server):
                one.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._open.add(client)
            back = threading.Thread(target=self._pump, args=[server, client], daemon=True)
            back.start()
            self._pump(client, server)
            back.join()
        self._open.discard(client)

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(2**16):
                if (allowance := self._allowance) is not None:
                    self._allowance = allowance - len(data)
                    self._is_up &= allowance >= len(data)
                if not self._is_up:
                    self.dropped += 1
                    break
                sink.sendall(data)
        _hang_up(source)
        _hang_up(sink)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


@dataclass(frozen=True)
class S3Server:
    endpoint: str
    key: str
    secret: str
    relay: Relay

    @property
    def environment(self):
        """All that a client needs. It keeps the client from the user's own keys, and from asking for a role's."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def client(self):
        """Plain botocore, which shares no code with the product."""
        config = Config(retries={"total_max_attempts": 1}, proxies={})
        return botocore.session.Session().create_client(
            "s3",
            "us-east-1",
            endpoint_url=self.endpoint,
            aws_access_key_id=self.key,
            aws_secret_access_key=self.secret,
            config=config,
        )


def find_weed():
    own = Path(__file__).parents[1] / ".tools" / "bin" / "weed"
    return str(own) if own.exists() else shutil.which("weed") or pytest.skip("SeaweedFS (`weed`) is not installed")


@contextmanager
def s3_server(folder, host=LOOPBACK):
    """Serve the empty bucket `BUCKET` at the address `host`, with its data in `folder`."""
    weed, key, secret = find_weed(), secrets.token_hex(10).upper(), secrets.token_hex(20)
    identity = {"name": "test", "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "keys.json").write_text(json.dumps({"identities": [identity]}))
    ports = _free_ports(
        [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    )
    command = [weed, "server", "-s3", f"-dir={folder}", f"-s3.config={folder / 'keys.json'}", f"-ip={LOOPBACK}"]
    command += [f"-ip.bind={LOOPBACK}", "-master.telemetry=false", "-master.peers=none", "-s3.port.iceberg=0"]
    command += ["-master.volumeSizeLimitMB=256", "-volume.max=100", "-volume.minFreeSpace=0"]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    with ExitStack() as stack:
        for name, port in ports.items():  # a server that is killed leaves these
            stack.callback(Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink, missing_ok=True)
        log = stack.enter_context((folder / "weed.log").open("w"))
        process = stack.enter_context(subprocess.Popen(command, cwd=folder, env={}, stdout=log, stderr=log))
        stack.callback(process.kill)
        relay = Relay(host, (LOOPBACK, ports["s3.port"]))
        stack.callback(relay.close)
        server = S3Server(f"http://{host}:{relay.port}", key, secret, relay)
        _make_bucket(server, process, folder / "weed.log")
        yield server


@contextmanager
def prefix_on(server, name, monkeypatch):
    for variable in ("AWS_PROFILE", "AWS_SESSION_TOKEN"):
        monkeypatch.delenv(variable, raising=False)
    for variable, value in server.environment.items():
        monkeypatch.setenv(variable, value)
    monkeypatch.setattr(PatientS3, "_gave_up", -math.inf)  # a long outage of the test before
    try:
        yield to_path(f"s3://{BUCKET}/{name}")
    finally:
        server.relay.mend()


def _free_ports(names):
    with ExitStack() as stack:
        return {name: stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for name in names}


def _make_bucket(server, process, log):
    client, deadline = server.client(), time.monotonic() + START_S
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(BotoCoreError, ClientError):
            if not client.list_buckets().get("Buckets"):
                client.create_bucket(Bucket=BUCKET)
            for _ in range(2):  # a new server takes one write, and then holds up the next for 15 s
                client.put_object(Bucket=BUCKET, Key="ready", Body=b"ready")
            client.delete_object(Bucket=BUCKET, Key="ready")
            return
        time.sleep(0.1)
    pytest.fail(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")
