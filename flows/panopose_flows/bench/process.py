"""The time and memory of a new Python process, from its start to its end."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

from panopose.errors import PanoPoseError
from panopose_flows.runtime.terminal import console

PANOPOSE = ("-c", "from panopose_flows.cli import main; main()")


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int
    """Of it and all that it starts, sampled four times a second. On Linux, shared pages count once."""


def cost_of(title: str, *arguments: object) -> Cost:
    console.print(f"Running {title}")
    command, peak, start = [sys.executable, "-P", *map(str, arguments)], 0, time.perf_counter()
    with tempfile.TemporaryFile("w+", errors="replace") as errors, console.status(""):
        with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=errors) as process:
            while process.returncode is None:
                with suppress(psutil.Error):  # processes come and go
                    peak = max(peak, sum(map(_bytes_of, [process, *process.children(recursive=True)])))
                with suppress(psutil.TimeoutExpired):
                    process.wait(0.25)
        errors.seek(0)
        last_words = errors.read().strip().rpartition("\n")[2].removeprefix("panopose: ")
    if process.returncode:
        raise PanoPoseError(f"{title} ended with status {process.returncode}, so there is no figure. {last_words}")
    return Cost(time.perf_counter() - start, peak)


def _bytes_of(process: psutil.Process) -> int:
    return process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss
