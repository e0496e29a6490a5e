"""What the commands do around their flow: check first, start the servers, and end with a verdict."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from panopose.config import resolve_config
from panopose_flows.aggregate.files import FILE_NAMES
from panopose_flows.aggregate.reading import plan_report
from panopose_flows.plan import PUBLISHED, Outcome, Unsuccessful, camera_model_of, demo_footage, plan_run, starting_run
from panopose_flows.runtime.prefect_server import prefect_server
from panopose_flows.runtime.terminal import chatter_to, conclude, console, temporary_log
from panopose_flows.runtime.workers import count_gpus, default_preset
from panopose_flows.studies.plan import plan_study
from panopose_storage.files import Location, shown, to_path
from panopose_storage.remote.locks import locked
from panopose_storage.runs.folder import LOG, output_path
from panopose_storage.store import Split, Store, update
from panopose_storage.store.intake import take_in


def run(sources: list[str], out: str, overwrite: bool, **options: Any) -> Outcome:
    """`options` are the other parameters of the `train` flow."""
    kind = camera_model_of(sources, options.get("overrides") or [])
    options["model"] = starting_run(options.get("model"), out, kind, options.get("method"), overwrite)
    plan = plan_run(sources, out, overwrite=overwrite, **options)
    path, config, workers = plan.folder.path, plan.start.config, plan.workers
    with plan.folder.claim():
        outcome = plan.finished()
    if outcome:
        console.print(f"{path} is finished already. Pass --overwrite to train again.")
    else:
        plan.check_room()
        where = f"{workers.count} {'GPU' if workers.gpu else 'CPU'} worker{'s' * (workers.count > 1)}"
        console.print(f"Training {config.method} with the {config.preset} preset on {where}.")
        with _servers(path / LOG):
            from panopose_flows.flows import train

            outcome = _outcome_of(train, sources, out, **options)
    conclude(outcome.verdict, [path / name for name in PUBLISHED])
    return outcome


def demo(out: str, preset: str | None, method: str | None, overrides: list[str] | None, **options: Any) -> Outcome:
    preset = preset or default_preset(count_gpus())
    resolve_config(method, preset, overrides or [])
    return run(
        [demo_footage(out, preset, None, method)], out, preset=preset, method=method, overrides=overrides, **options
    )


def preprocess(
    sources: list[str], out: str, preset: str, overrides: list[str] | None, test: list[str] | None, singles: str | None
) -> None:
    take_in(sources, test or [], singles, *resolve_config(None, preset, overrides or []).data.reading)
    path = to_path(output_path(out))
    with update.writing(path):
        if not update.check_usable(path):
            with locked(output_path(out)):
                update.open_or_create(path)
    with temporary_log() as log, _servers(log):
        from panopose_flows import flows

        store = flows.preprocess(sources, out, preset, overrides, test, singles)
    conclude(_describe(store), [shown(store.path)])


def ablate(study: str, sources: list[str], out: str, overwrite: bool, **options: Any) -> Outcome:
    """`options` are the other parameters of the `ablate` flow."""
    plan = plan_study(study, sources, out, overwrite=overwrite, **options)
    with plan.folder.claim():
        console.print(f"The study {plan.name} has {len(plan.trials)} trials.")
    with _servers(plan.folder.path / LOG):
        from panopose_flows import flows

        outcome = _outcome_of(flows.ablate, study, sources, out, **options)
    conclude(outcome.verdict, [plan.folder.path / name for name in FILE_NAMES])
    return outcome


def report(folders: list[str], out: str, overwrite: bool) -> None:
    folder, _ = plan_report(folders, out, overwrite)
    with folder.claim():
        pass
    with chatter_to(folder.path / LOG), prefect_server():
        from panopose_flows import flows

        verdict = flows.aggregate(folders, out)
    conclude(verdict, [folder.path / name for name in FILE_NAMES])


@contextmanager
def _servers(log: Location) -> Iterator[None]:
    """Prefect's server starts in the background, while Ray does and the flows are imported."""
    console.print(f"Starting Prefect and Ray. Their log is {log}")
    with chatter_to(log), prefect_server():
        from panopose_flows.runtime.ray_cluster import ray_cluster

        with ray_cluster():
            yield


def _outcome_of(flow: Callable[..., Outcome], *arguments: Any, **options: Any) -> Outcome:
    try:
        return flow(*arguments, **options)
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
