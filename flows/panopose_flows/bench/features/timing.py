"""Run the table's lines, each once, and make what they name."""

import os
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from string import Formatter

from panopose.errors import PanoPoseError
from panopose_flows.bench.features.inputs import INPUTS, copies
from panopose_flows.bench.features.table import EARLIER, RUN
from panopose_flows.bench.s3 import BUCKET, Server
from panopose_flows.bench.scaling import PANOPOSE, python_process
from panopose_flows.runtime.servers import HOST

RUN_FRAMES = 16
PROGRAMS = {"panopose": PANOPOSE, "python": (), "floor": (Path(__file__).with_name("floors.py"),)}


@dataclass(frozen=True)
class Job:
    line: str
    count: int
    is_on_s3: bool = False


@dataclass
class Timer:
    """Features share their inputs and floors, and some go on from another's output."""

    folder: Path
    s3: Server | None
    stack: ExitStack
    _done: dict[Job, tuple[float, str]] = field(default_factory=dict)
    _made: dict[tuple[str, int, bool], str] = field(default_factory=dict)
    _service: dict[str, str] = field(default_factory=dict)

    def seconds(self, job: Job) -> float:
        return self._run(job)[0]

    def _run(self, job: Job) -> tuple[float, str]:
        """Its seconds and its `{out}`."""
        names = {name for _, name, _, _ in Formatter().parse(job.line) if name}
        job = job if names else Job(job.line, 0)
        if job not in self._done:
            out = self._placed(Path(tempfile.mkdtemp(dir=self.folder), "out"), job.is_on_s3)
            values = {name: self._input(name, job) for name in names - {"out", "count"}}
            words = [word.format(out=out, count=job.count, **values) for word in shlex.split(job.line)]
            work, start = self._work(*words), time.perf_counter()
            work()
            self._done[job] = time.perf_counter() - start, out
        return self._done[job]

    def _work(self, program: str, *words: str) -> Callable[[], object]:
        if program == "call":
            return resolve_name(f"{__package__}.calls:{words[0]}")(Path(words[1]))
        if program == "serve":
            return self._serve
        if program == "deployment":
            self.seconds(Job("serve", 0))
            command = ["-m", "prefect", "deployment", "run", words[0], "--watch", *(f"--param={w}" for w in words[1:])]
            return partial(_finish, words[0], *command, environment=self._service)
        return partial(_finish, f"{program} {words[0]}", *PROGRAMS[program], *words, environment=self._environment())

    def _environment(self) -> dict[str, str]:
        return self.s3.for_a_command() if self.s3 else dict(os.environ)

    def _input(self, name: str, job: Job) -> str:
        if name in EARLIER:
            return self._run(replace(job, line=EARLIER[name]))[1]
        if (key := (name, job.count, job.is_on_s3)) not in self._made:
            if job.is_on_s3:
                self._made[key] = self._uploaded(Path(self._input(name, Job("", job.count))))
            elif name == "run":
                self._made[key] = self._run(Job(RUN, RUN_FRAMES))[1]
            else:
                make = partial(copies, Path(self._input("run", job))) if name == "runs" else INPUTS[name]
                self._made[key] = str(make(Path(tempfile.mkdtemp(dir=self.folder)), job.count))
        return self._made[key]

    def _placed(self, path: Path, is_on_s3: bool) -> str:
        return f"s3://{BUCKET}/{path.relative_to(self.folder)}" if is_on_s3 else str(path)

    def _uploaded(self, path: Path) -> str:
        """With all else in its own folder, as a drive's poses are."""
        assert self.s3
        own = path.relative_to(self.folder).parts[0]
        self.s3.upload(self.folder / own, own)
        return self._placed(path, True)

    def _serve(self) -> None:
        """On a database and a port of its own, so that the user's Prefect is left alone."""
        with socket.create_server((HOST, 0)) as free:
            port = free.getsockname()[1]
        kept = {name: value for name, value in self._environment().items() if not name.startswith("PREFECT_")}
        self._service = kept | {
            "PREFECT_HOME": str(self.folder / "prefect"),
            "PREFECT_SERVER_API_PORT": str(port),
            "PANOPOSE_RUNS": str(self.folder / "served"),
            "DO_NOT_TRACK": "1",
        }
        command = [sys.executable, "-P", *PANOPOSE, "serve"]
        service = subprocess.Popen(command, env=self._service, cwd=self.folder, stderr=subprocess.PIPE, text=True)
        self.stack.enter_context(service)
        self.stack.callback(service.terminate)
        assert service.stderr
        if not (line := service.stderr.readline()).startswith("Serving"):
            raise PanoPoseError(f"panopose serve did not start, so there is no result. {line}")


def _finish(title: str, *arguments: object, environment: dict[str, str]) -> None:
    with python_process(title, *arguments, environment=environment):
        pass
