"""`panopose serve`: run the deployments on this machine until it is stopped."""

import asyncio
import os
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from panopose.errors import PanoPoseError
from panopose_flows.runtime.prefect_server import configured_url, lasting_server, served_profile
from panopose_flows.runtime.servers import private_folder
from panopose_flows.runtime.terminal import chatter_to, console
from panopose_storage.files import shown, to_path
from panopose_storage.runs.finished import runs_root

if TYPE_CHECKING:
    from prefect.deployments.runner import RunnerDeployment

POLL_S = 2
_LOG_IN = "Its password is the PREFECT_API_AUTH_STRING that this prints: prefect config view --show-secrets\n"


def serve(cron: str | None, nightly_test: list[str]) -> None:
    os.environ.update(DO_NOT_TRACK="1", PANOPOSE_RUNS=str(to_path(runs_root())))  # before Prefect is imported
    from prefect.client.schemas.schedules import CronSchedule
    from prefect.settings import PREFECT_HOME, PREFECT_UI_URL, temporary_settings

    try:
        cron = cron and CronSchedule(cron=cron).cron
    except ValueError:
        raise PanoPoseError(f"--nightly {cron}: this is no cron schedule. Write five fields, as '0 2 * * *'.") from None
    log = Path(PREFECT_HOME.value()) / "panopose-serve.log"
    with chatter_to(log), ExitStack() as stack:
        if is_ours := not configured_url():
            server = stack.enter_context(lasting_server())
            stack.enter_context(served_profile(server.client_settings()))
            stack.enter_context(temporary_settings(server.client_settings() | {PREFECT_UI_URL: server.url}))
        from panopose_flows.deployments import NIGHTLY_CRON, deployments

        served = deployments(cron or NIGHTLY_CRON, [str(to_path(source)) for source in nightly_test])
        news = (
            f"Prefect is at {shown(PREFECT_UI_URL.value())}, runs go to {shown(runs_root())}, and the log is {log}\n"
            f"{_LOG_IN * is_ours}"
            f"The nightly evaluation runs at '{cron or NIGHTLY_CRON}', in UTC. Try: prefect deployment run train/pano"
        )
        _run(served, news, stack.enter_context(private_folder()))


def runs_at_once() -> int:
    """A run takes every GPU, so where there are any, runs queue. One that fails its probe now may only be full."""
    import torch
    from prefect.settings import get_current_settings

    from panopose_flows.runtime.workers import count_gpus

    settings = get_current_settings().runner
    with suppress(PanoPoseError):  # the cluster may come up later
        if "process_limit" not in settings.model_fields_set and (torch.cuda.device_count() or count_gpus()):
            return 1
    return settings.process_limit


def _run(served: list["RunnerDeployment"], news: str, scratch: Path) -> None:
    from httpx import HTTPError
    from prefect.runner import Runner
    from prefect.settings import PREFECT_API_URL

    tempfile.tempdir = str(scratch)  # the runner's folder there has a fixed name, and belongs to the first who serves
    # Schedules pause when this ends, so that missed nights do not pile up. Starting again resumes them.
    runner = Runner("panopose", query_seconds=POLL_S, prefetch_seconds=0, limit=runs_at_once())
    try:
        for deployment in served:
            runner.add_deployment(deployment)
    except HTTPError as error:
        raise PanoPoseError(
            f"{shown(PREFECT_API_URL.value())}: Prefect does not answer there ({type(error).__name__}). "
            "Start that server, or unset PREFECT_API_URL to have one started."
        ) from error
    console.print(f"Serving {', '.join(one.full_name for one in served)}.\n{news}")
    asyncio.run(runner.start())
