"""How a flow and its stages show in Prefect's UI: as tasks with retries, progress and a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Any

from httpx import HTTPError
from prefect import State, Task, get_run_logger, task
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from rich.console import RenderHook
from rich.text import Text

from panopose_flows.runtime.failures import explain, plain_failures
from panopose_flows.runtime.terminal import console, watching_progress
from panopose_storage.runs.finished import runs_root

_PROGRESS_EVERY_S = 3


def _is_worth_retrying(stage: Task, run: object, state: State) -> bool:
    """A failure that names its remedy, such as a bad file or a full disk, would only come again."""
    return isinstance(state.data, Exception) and explain(state.data, ".") is None


staged = task(retries=1, retry_condition_fn=_is_worth_retrying, cache_policy=NO_CACHE)
"""Makes a stage a task. It knows from its own files what is done already, so a retry resumes and nothing is cached."""


@contextmanager
def reported(out: object) -> Iterator[None]:
    """News and progress go to the flow run too, and a foreseen failure becomes its one-line message."""
    console.push_render_hook(_ToLog(get_run_logger()))
    try:
        with plain_failures(out), watching_progress(_progress_artifact):
            yield
    finally:
        console.pop_render_hook()


class _ToLog(RenderHook):
    def __init__(self, logger: Any) -> None:
        self._logger, self._context = logger, copy_context()

    def process_renderables(self, renderables: list[Any]) -> list[Any]:
        for line in renderables:
            if isinstance(line, Text) and line.plain:
                # A bare thread lacks the flow's settings, and Prefect would start a server of its own for it.
                self._context.copy().run(self._logger.info, line.plain)
        return renderables


def _progress_artifact(title: str) -> Callable[[float], None]:
    """A bar on the task that is running. Hours of training must not end because the server missed an update."""
    context, artifact, due = copy_context(), None, 0.0

    def update(percent: float) -> None:
        nonlocal artifact, due
        if time.monotonic() >= due or percent >= 100:
            with suppress(HTTPError):
                if artifact:
                    context.copy().run(update_progress_artifact, artifact, percent)
                else:
                    artifact = context.copy().run(create_progress_artifact, percent, description=title)
            due = time.monotonic() + _PROGRESS_EVERY_S

    return update


def dated_folder() -> str:
    """Named for the flow run, so that a retry of it resumes there."""
    context = FlowRunContext.get()
    assert context and context.flow_run and context.flow_run.created
    return f"{runs_root().rstrip('/')}/{context.flow_run.created:%Y-%m-%d-%H%M%S}-{context.flow_run.id.hex[:6]}"
