"""A real S3 server for tests: SeaweedFS, behind a relay that can be cut."""

import math
import socket
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

import pytest

from panopose_flows.bench.s3 import BUCKET, Server, find_weed, seaweed
from panopose_flows.runtime.servers import HOST
from panopose_storage.files import to_path
from panopose_storage.s3 import PatientS3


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
class S3Server(Server):
    relay: Relay


def need_weed():
    if not find_weed():
        pytest.skip("SeaweedFS (`weed`) is not installed")


@contextmanager
def s3_server(folder, host=HOST):
    """Serve the empty bucket `BUCKET` at the address `host`, with its data in `folder`."""
    need_weed()
    with seaweed(folder) as server, closing(Relay(host, (server.host, server.port))) as relay:
        yield S3Server(host, relay.port, server.key, server.secret, server.processes, relay)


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
