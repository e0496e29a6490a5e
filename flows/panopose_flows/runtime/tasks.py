"""What every flow does around its stages, so that a deployment's run reads well in Prefect's UI."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from rich.console import RenderHook
from rich.text import Text

from panopose_flows.runtime.failures import plain_failures
from panopose_flows.runtime.terminal import console
from panopose_storage.runs.finished import runs_root

staged = task(cache_policy=NO_CACHE)
"""Makes a stage a task. It knows from its own files what is done already."""


@contextmanager
def reported(out: object) -> Iterator[None]:
    """News goes to the flow run's log too, and a foreseen failure becomes its one-line message."""
    console.push_render_hook(_ToLog(get_run_logger()))
    try:
        with plain_failures(out):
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


def dated_folder() -> str:
    """Named for the flow run, so that a retry of it resumes there."""
    context = FlowRunContext.get()
    assert context and context.flow_run and context.flow_run.created
    return f"{runs_root().rstrip('/')}/{context.flow_run.created:%Y-%m-%d-%H%M%S}-{context.flow_run.id.hex[:6]}"


def listed(value: str | list[str] | None) -> list[str]:
    """`prefect deployment run -p sources=walk.mp4` passes a bare string."""
    return [value] if isinstance(value, str) else value or []
