"""The recipes, and the Prefect flows that plan and run them. A deployment's parameters must be flat, plain data."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, TypeVar

from prefect import Flow, flow, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.utilities.annotations import quote

from panopose.settings import DataSettings, Projection
from panopose_flows.aggregate import files
from panopose_flows.aggregate.reading import Found, find_results, plan_report
from panopose_flows.aggregate.schema import RESULTS
from panopose_flows.plan import STORE, Outcome, Plan, Unsuccessful, plan_run, plan_store
from panopose_flows.report.page import publish as publish_files
from panopose_flows.report.page import publishing
from panopose_flows.request import Kind, Request, Texts, listed
from panopose_flows.runtime.ray_cluster import check_shared, ray_cluster
from panopose_flows.runtime.tasks import dated_folder, reported, staged
from panopose_flows.runtime.workers import count_gpus
from panopose_flows.stages.base import build_base, plan_base
from panopose_flows.stages.fit import Job
from panopose_flows.stages.forecast import announce_run, announce_trials
from panopose_flows.stages.people import choose_masks, mask_people
from panopose_flows.stages.preprocess import store_footage
from panopose_flows.stages.run import train_and_publish
from panopose_flows.studies.plan import StudyPlan, gather_rows, plan_study, study_outcome
from panopose_flows.studies.search import label_trials, run_trials
from panopose_storage.files import Location, shown, to_path
from panopose_storage.places import Places
from panopose_storage.runs.finished import runs_root
from panopose_storage.runs.folder import OutputFolder, output_path
from panopose_storage.store import Store
from panopose_storage.store.intake import Intake

T = TypeVar("T")


def run_training(plan: Plan, footage: Intake) -> Outcome:
    """The caller holds the folder, and has asked `plan.begin`. Each stage resumes from what it finds there."""
    out, gpus = plan.folder.path, plan.workers.count * plan.workers.gpu
    with _on_ray(out, footage):
        announce_run(plan, footage)
        store = _training_store(footage, out, plan.start.config.data, gpus)
        evaluation = train_and_publish(plan, Job(store, out), staged)
    return _run_concluded(Outcome(evaluation.verdict, evaluation.collapsed), out)


def run_study(plan: StudyPlan, footage: Intake) -> Outcome:
    with _on_ray(plan.folder.path, footage):
        announce_trials([one.config for one in plan.missing() if one.config], plan.workers)
        store = _training_store(footage, plan.folder.path, plan.data, count_gpus(1) if plan.workers.gpu else 0)
        staged(label_trials)(plan, store)
        errors = staged(run_trials)(plan, store)
        rows = gather_rows(plan, store, errors)
        staged(publish_results)(plan.folder, rows)
    return _concluded(study_outcome(plan, store, errors, rows), plan.folder.path)


def run_preprocessing(settings: DataSettings, footage: Intake, out: str) -> Store:
    with _on_ray(output_path(out), footage):
        store = _preprocess(footage, out, settings)
        if store.path == to_path(out):  # or it is a source that lies elsewhere
            store = staged(mask_people)(store, settings, count_gpus())
    get_run_logger().info(f"The store is {shown(store.path)}")
    return store


def run_base(plan: Plan, places: Places) -> Location:
    with ray_cluster():
        check_shared(plan.folder.path, [])
        return build_base(plan, places, staged)


def run_report(folder: OutputFolder, found: Found) -> Outcome:
    staged(publish_results)(folder, found.rows, found.left_out)
    return _concluded(Outcome(files.verdict(found.rows), failed=False), folder.path)


@flow(name="preprocess")
def preprocess(
    sources: Texts = None,
    out: str | None = None,
    preset: str = "quick",
    overrides: Texts = None,
    test: Texts = None,
    singles: str | None = None,
    intrinsics: str | None = None,
    camera_height: float | None = None,
    kind: Kind = "pano",
    projection: Projection | None = None,
    mask: str | None = None,
) -> Store:
    """Add footage to the store at `out`, with the data settings for that kind of footage."""
    with _requested(locals(), default_out=f"{dated_folder()}/{STORE}") as request:
        return run_preprocessing(*plan_store(request, dated_folder()), request.out)


@flow(name="train")
def train(
    sources: Texts = None,
    out: str | None = None,
    method: str | None = None,
    preset: str | None = None,
    overrides: Texts = None,
    model: str | None = None,
    test: Texts = None,
    singles: str | None = None,
    intrinsics: str | None = None,
    camera_height: float | None = None,
    workers: int | None = None,
    gpu: bool = False,
    overwrite: bool = False,
    kind: Kind | None = None,
    projection: Projection | None = None,
    mask: str | None = None,
    cpu: bool = False,
) -> Outcome:
    """Learn depth and pose from unlabelled footage, and report how well it went. `kind` picks the demo footage."""
    with _requested(locals(), default_out=dated_folder()) as request:
        plan, footage = plan_run(request)
        with plan.folder.claim():
            outcome = plan.begin()
            return _run_concluded(outcome, plan.folder.path) if outcome else run_training(plan, footage)


@flow(name="train-base")
def train_base(out: str, places: int | None = None, overrides: Texts = None, overwrite: bool = False) -> str:
    """Render places, and train the base model on their exact range and poses."""
    with reported(out):
        plan, rendered = plan_base(Request([], out, overrides=listed(overrides), overwrite=overwrite), places)
        with plan.folder.claim():
            return shown(run_base(plan, rendered))


@flow(name="ablate")
def ablate(
    study: str = "methods",
    sources: Texts = None,
    out: str | None = None,
    preset: str | None = None,
    overrides: Texts = None,
    test: Texts = None,
    intrinsics: str | None = None,
    camera_height: float | None = None,
    workers: int | None = None,
    gpu: bool = False,
    overwrite: bool = False,
    projection: Projection | None = None,
    mask: str | None = None,
    cpu: bool = False,
) -> Outcome:
    """Run the trials of a study that are missing, and report on all of them."""
    with _requested(locals(), default_out=dated_folder()) as request:
        plan, footage = plan_study(request)
        with plan.folder.claim():
            return run_study(plan, footage)


@flow(name="aggregate")
def aggregate(folders: Texts = None, out: str | None = None, overwrite: bool = False) -> str:
    """Gather runs and studies into one table and one report. By default, all those of the deployments."""
    out = out or (dated_folder() if folders else f"{runs_root().rstrip('/')}/report")
    with reported(out):
        folder, found = plan_report(listed(folders) or [runs_root()], out, overwrite)
        with folder.claim():
            return run_report(folder, found).verdict


def run_as(served: Flow, request: Request, recipe: Callable[..., T], *plan: object) -> T:
    """A run of that flow, for a command that has planned it before the servers started."""

    @flow(name=served.name, description=served.description)
    def planned(parameters: dict[str, Any]) -> T:
        with reported(request.out):
            return recipe(*plan)

    return planned(asdict(request))


@contextmanager
def _requested(parameters: dict[str, Any], default_out: str) -> Iterator[Request]:
    request = Request.of(**parameters | {"out": parameters["out"] or default_out})
    with reported(request.out):
        yield request


def _preprocess(footage: Intake, store: object, settings: DataSettings) -> Store:
    """Quoted, or Prefect would search every file's record for futures."""
    return staged(store_footage)(quote(footage), str(store), settings)  # type: ignore[call-overload]


def _training_store(footage: Intake, out: Location, settings: DataSettings, gpus: int) -> Store:
    store = _preprocess(footage, out / STORE, settings)
    return staged(choose_masks)(store, out, settings, gpus, is_own=not footage.lone_store)


def publish_results(folder: OutputFolder, rows: list[dict[str, Any]], left_out: Sequence[str] = ()) -> None:
    with publishing(folder.path, renewed_with=RESULTS) as partial:
        publish_files(partial, files.result_files(rows, left_out))
    _show_tables(rows)


def _show_tables(rows: list[dict[str, Any]]) -> None:
    create_markdown_artifact(files.markdown(rows), key="results")


@contextmanager
def _on_ray(out: Location, footage: Intake) -> Iterator[None]:
    with ray_cluster():
        check_shared(out, footage.inputs)
        yield


def _run_concluded(outcome: Outcome, out: Location) -> Outcome:
    _show_tables(find_results([str(out)]).rows)
    return _concluded(outcome, out)


def _concluded(outcome: Outcome, out: Location) -> Outcome:
    get_run_logger().info(f"{outcome.verdict} The results are in {shown(out)}")
    if outcome.failed:
        raise Unsuccessful(outcome.verdict)
    return outcome
