"""What the commands do around their flow: plan, start the servers, and end with a verdict.

Each imports what it needs once Prefect's server is on its way, since both take seconds.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING, Any

from panopose_flows.request import Request
from panopose_flows.runtime.prefect_server import Starting, prefect_server, starting_prefect
from panopose_flows.runtime.terminal import chatter_to, conclude, console, temporary_log
from panopose_storage.files import Location, shown, to_path
from panopose_storage.remote.locks import locked
from panopose_storage.runs.folder import LOG, output_path

if TYPE_CHECKING:
    from panopose_flows.plan import Outcome
    from panopose_storage.store import Split, Store


def run(request: Request) -> Outcome:
    with starting_prefect() as prefect:
        from panopose_flows.plan import PUBLISHED, plan_run

        plan, footage = plan_run(request)
        path, config, workers = plan.folder.path, plan.start.config, plan.workers
        with plan.folder.claim():
            if outcome := plan.begin():
                console.print(f"{path} is finished already. Pass --overwrite to train again.")
            else:
                where = f"{workers.count} {'GPU' if workers.gpu else 'CPU'} worker{'s' * (workers.count > 1)}"
                console.print(f"Training {config.method} with the {config.preset} preset on {where}.")
                with _servers(prefect, path / LOG) as flows:
                    outcome = _outcome_of(flows.run_as, flows.train, request, flows.run_training, plan, footage)
    conclude(outcome.verdict, [path / name for name in PUBLISHED])
    return outcome


def evaluate(request: Request) -> Outcome:
    from panopose_flows.rescoring import command

    plan = command.plan_scoring(request)
    with plan.folder.claim(), chatter_to(plan.folder.path / LOG):
        outcome = command.score_and_publish(plan)
    conclude(outcome.verdict, [plan.folder.path / name for name in command.FILE_NAMES])
    return outcome


def train_base(request: Request, places: int | None) -> None:
    with starting_prefect() as prefect:
        from panopose_flows.stages.base import plan_base

        plan, rendered = plan_base(request, places)
        with plan.folder.claim(), _servers(prefect, plan.folder.path / LOG) as flows:
            file = flows.run_as(flows.train_base, request, flows.run_base, plan, rendered)
    conclude(f"The base model has learned from {rendered.count} rendered places.", [file])


def preprocess(request: Request) -> None:
    with starting_prefect() as prefect:
        from panopose_flows.plan import plan_store
        from panopose_storage.store import update

        settings, footage = plan_store(request, request.out)
        path = to_path(output_path(request.out))
        with update.writing(path):
            if not update.check_usable(path):
                with locked(output_path(request.out)):
                    update.open_or_create(path)
        with temporary_log() as log, _servers(prefect, log) as flows:
            store = flows.run_as(flows.preprocess, request, flows.run_preprocessing, settings, footage, request.out)
    from panopose_flows.stages.people import people_caveat

    conclude(_describe(store) + people_caveat(store, settings), [shown(store.path)])


def ablate(request: Request) -> Outcome:
    with starting_prefect() as prefect:
        from panopose_flows.aggregate.files import FILE_NAMES
        from panopose_flows.studies.plan import plan_study

        plan, footage = plan_study(request)
        with plan.folder.claim():
            console.print(f"The study {plan.name} has {len(plan.trials)} trials.")
            with _servers(prefect, plan.folder.path / LOG) as flows:
                outcome = _outcome_of(flows.run_as, flows.ablate, request, flows.run_study, plan, footage)
    conclude(outcome.verdict, [plan.folder.path / name for name in FILE_NAMES])
    return outcome


def report(request: Request) -> None:
    with starting_prefect() as prefect:
        from panopose_flows.aggregate.files import FILE_NAMES
        from panopose_flows.aggregate.reading import plan_report

        folder, found = plan_report(request.sources, request.out, request.overwrite)
        with folder.claim(), chatter_to(folder.path / LOG), prefect_server(prefect):
            from panopose_flows import flows

            outcome = flows.run_as(flows.aggregate, request, flows.run_report, folder, found)
    conclude(outcome.verdict, [folder.path / name for name in FILE_NAMES])


@contextmanager
def _servers(prefect: Starting, log: Location) -> Iterator[ModuleType]:
    """Yields the flows."""
    console.print(f"Starting Prefect and Ray. Their log is {log}")
    with chatter_to(log), prefect_server(prefect):
        from panopose_flows.runtime.compat import import_ahead
        from panopose_flows.runtime.ray_cluster import ray_cluster

        with ray_cluster():
            import_ahead("panopose_flows.stages.preprocess", processes=2)
            from panopose_flows import flows

            yield flows


def _outcome_of(flow: Callable[..., Outcome], *arguments: Any) -> Outcome:
    from panopose_flows.plan import Outcome, Unsuccessful

    try:
        return flow(*arguments)
    except Unsuccessful as failure:
        return Outcome(str(failure), failed=True)


def _describe(store: Store) -> str:
    def frames(split: Split) -> int:
        return sum(span.stop - span.start for span in store.spans(split))

    sequences, skipped = len(store.sequences), len(store.skipped)
    return (
        f"The store holds {sequences} sequence{'s' * (sequences > 1)}: {frames('train')} frames to train on, "
        f"{frames('validation')} to validate and {frames('test')} to test."
    ) + (f" Clips skipped: {skipped}." if skipped else "")
