"""Prefect for the length of a command: the server that the user configured, else one on loopback."""

import os
import secrets
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from panopose.errors import PanoPoseError
from panopose_flows.runtime.servers import HOST, bypass_proxy, private_folder

SUFFIX = "-served"
_LOG = "server.log"


def configured_url() -> str | None:
    """The server that the user chose. Ours does not count: it may have been killed, or may stop during a command."""
    from prefect.context import get_settings_context
    from prefect.settings import PREFECT_API_URL

    is_ours = get_settings_context().profile.name.endswith(SUFFIX) and not os.environ.get("PREFECT_API_URL")
    return None if is_ours else PREFECT_API_URL.value()


@contextmanager
def served_profile(client_settings: dict[Any, str]) -> Iterator[None]:
    """Point the user's `prefect` command at our server, or it starts its own and `--watch` waits there for ever.

    A copy of the active profile is active meanwhile. Its name says which to go back to, even after a kill.
    """
    from prefect.settings import PREFECT_PROFILES_PATH, Profile, load_profiles, save_profiles

    profiles = load_profiles()
    own = (profiles.active_name or "ephemeral").removesuffix(SUFFIX)
    settings = profiles[own].settings if own in profiles else {}
    profiles.profiles_by_name[own + SUFFIX] = Profile(name=own + SUFFIX, settings=settings | client_settings)
    profiles.set_active(own + SUFFIX)
    with suppress(FileNotFoundError):  # a file that Prefect makes is private, but one that is there may not be
        PREFECT_PROFILES_PATH.value().chmod(0o600)
    save_profiles(profiles)
    try:
        yield
    finally:
        profiles = load_profiles()
        if profiles.active_name == own + SUFFIX:
            profiles.set_active(own, check=False)
        profiles.profiles_by_name.pop(own + SUFFIX, None)
        save_profiles(profiles)


@dataclass(frozen=True)
class Server:
    """Every user of the machine reaches loopback, and whoever may call Prefect may run code. Hence the password."""

    url: str
    password: str = field(repr=False)
    process: "subprocess.Popen[bytes]"

    def client_settings(self) -> dict[Any, str]:
        from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL

        return {PREFECT_API_URL: f"{self.url}/api", PREFECT_API_AUTH_STRING: self.password}


@dataclass(frozen=True)
class Starting:
    """A temporary server that is on its way."""

    home: Path
    server: Server | None
    """None if the environment names the user's."""


@contextmanager
def starting_prefect() -> Iterator[Starting]:
    """It takes seconds on a core of its own, so a command begins with this, and imports and plans meanwhile."""
    with private_folder() as home, nullcontext() if os.environ.get("PREFECT_API_URL") else _embedded(home) as server:
        yield Starting(home, server)


@contextmanager
def prefect_server(starting: Starting | None = None) -> Iterator[None]:
    """Give flows a server. Enter this before importing Prefect, which reads its settings and reports home on import."""
    with nullcontext(starting) if starting else starting_prefect() as own:
        users_home = Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser()
        os.environ.setdefault("PREFECT_PROFILES_PATH", str(users_home / "profiles.toml"))
        os.environ.update(PREFECT_HOME=str(own.home), DO_NOT_TRACK="1")
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker
        from prefect.settings import temporary_settings

        if not own.server or configured_url():
            if own.server:
                own.server.process.kill()
            yield
            return
        with temporary_settings(own.server.client_settings()):
            try:
                yield
            finally:  # or Prefect sends its last records at exit, finds the server gone, and says so on the terminal
                APILogWorker.drain_all(timeout=5)
                EventsWorker.drain_all(timeout=5)
                with suppress(OSError):  # it began before the command had a log
                    sys.stderr.write((own.home / _LOG).read_text(errors="replace"))


def lasting_server() -> AbstractContextManager[Server]:
    """With a UI and schedules, on the user's own database. That is where a `prefect` command with no server looks."""
    from prefect.settings import PREFECT_SERVER_API_AUTH_STRING, PREFECT_SERVER_API_PORT

    try:
        listener = socket.create_server((HOST, port := PREFECT_SERVER_API_PORT.value()))
    except OSError as error:
        raise PanoPoseError(
            f"{HOST}:{port}: {os.strerror(error.errno or 0)}. If a Prefect server is there, set "
            f"PREFECT_API_URL=http://{HOST}:{port}/api. Otherwise choose another PREFECT_SERVER_API_PORT."
        ) from None
    # A password in the user's environment would overrule the profile's in their other shells.
    chosen = PREFECT_SERVER_API_AUTH_STRING.value() or os.environ.get("PREFECT_API_AUTH_STRING")
    return _server(listener, {"PREFECT_SERVER_UI_API_URL": "/api", **os.environ}, None, chosen)


def _embedded(home: Path) -> AbstractContextManager[Server]:
    """It runs in `home`, away from any prefect.toml or .env that names the user's database."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")} | {
        "PREFECT_HOME": str(home),
        "PREFECT__SERVER_EPHEMERAL": "1",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        "DO_NOT_TRACK": "1",
    }
    return _server(socket.create_server((HOST, 0)), environment, home)


@contextmanager
def _server(
    listener: socket.socket, environment: dict[str, str], folder: Path | None, password: str | None = None
) -> Iterator[Server]:
    """Return at once: requests queue on the socket until the server is up, and meanwhile Ray can start."""
    bypass_proxy()
    password = password or f"panopose:{secrets.token_hex(16)}"
    with listener, (folder / _LOG).open("wb") if folder else nullcontext() as log:
        url = f"http://{HOST}:{listener.getsockname()[1]}"
        guards = {
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_SERVER_API_AUTH_STRING": password,
            "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": url,  # by default, any web page that the user visits
        }
        server = subprocess.Popen(
            [sys.executable, "-m", __name__, str(listener.fileno())],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            cwd=folder,
            env=environment | guards,
            start_new_session=True,  # it must outlive Ctrl-C long enough to record the flow's end
        )
    try:
        yield Server(url, password, server)
    finally:
        server.kill()
        server.communicate()


def _serve(descriptor: int) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    import uvicorn
    from prefect.server.api.server import create_app

    config = uvicorn.Config(create_app(final=True), log_level="warning")
    uvicorn.Server(config).run([socket.socket(fileno=descriptor)])


def _end_with_parent() -> None:
    sys.stdin.read()  # returns when the parent's end of the pipe closes, even if the parent was killed
    os._exit(0)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
