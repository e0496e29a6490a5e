"""The Prefect flows. Their parameters are plain data, as a deployment's must be."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from prefect import flow, get_run_logger
from prefect.artifacts import create_markdown_artifact

from panopose.config import resolve_config
from panopose.methods import DEFAULT_METHODS
from panopose.settings import Projection, with_camera
from panopose_flows.aggregate import files
from panopose_flows.aggregate.reading import find_results, plan_report
from panopose_flows.aggregate.schema import RESULTS
from panopose_flows.plan import (
    CAMERA_MODELS,
    STORE,
    Kind,
    Outcome,
    Unsuccessful,
    camera_model_of,
    demo_footage,
    plan_run,
    remember_start,
    starting_run,
)
from panopose_flows.report.page import publish as publish_files
from panopose_flows.report.page import publishing
from panopose_flows.runtime.ray_cluster import check_shared, ray_cluster
from panopose_flows.runtime.tasks import dated_folder, listed, reported, staged
from panopose_flows.runtime.workers import count_gpus, default_preset
from panopose_flows.stages.evaluate import score
from panopose_flows.stages.preprocess import store_footage
from panopose_flows.stages.run import fit, publish
from panopose_flows.stages.worker import Job
from panopose_flows.studies.plan import gather_rows, plan_study, study_outcome
from panopose_flows.studies.search import label_trials, run_trials
from panopose_storage.files import shown
from panopose_storage.runs.finished import runs_root
from panopose_storage.runs.folder import OutputFolder, output_path
from panopose_storage.store import Store
from panopose_storage.store.intake import take_in

Texts = list[str] | str | None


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
    folder = dated_folder()
    out, test = out or f"{folder}/{STORE}", listed(test)
    with reported(out):
        changes = with_camera(listed(overrides), intrinsics, camera_height, projection, mask)
        settings = resolve_config(DEFAULT_METHODS[CAMERA_MODELS[kind]], preset, changes).data
        sources = listed(sources) or [demo_footage(folder, preset, kind)]
        intake = take_in(sources, test, singles, *settings.reading)
        with _on_ray(out, sources, test, singles):
            store = staged(store_footage)(intake, out, settings)
    get_run_logger().info(f"The store is {shown(store.path)}")
    return store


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
) -> Outcome:
    """Learn depth and pose from unlabelled footage, and report how well it went. `kind` picks the demo footage."""
    out, test, overrides = (
        out or dated_folder(),
        listed(test),
        with_camera(listed(overrides), intrinsics, camera_height, projection, mask),
    )
    with reported(out):
        sources = listed(sources) or [demo_footage(out, preset or default_preset(count_gpus(int(gpu))), kind, method)]
        model = starting_run(model, out, camera_model_of(sources, overrides), method, overwrite)
        plan = plan_run(sources, out, method, preset, overrides, model, test, singles, workers, gpu, overwrite)
        with plan.folder.claim():
            remember_start(out, model)
            if (outcome := plan.finished()) is None:
                plan.check_room()
                with _on_ray(out, sources, test, singles):
                    data = plan.start.config.data
                    intake = take_in(sources, test, singles, *data.reading)
                    store = staged(store_footage)(intake, str(plan.folder.path / STORE), data)
                    checkpoint = fit(plan, Job(store, plan.folder.path), staged)
                    evaluation = staged(score)(plan, checkpoint, store)
                    staged(publish)(plan, checkpoint, evaluation)
                outcome = Outcome(evaluation.verdict, evaluation.collapsed)
        _show_tables(find_results([out]).rows)
    return _concluded(outcome, out)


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
) -> Outcome:
    """Run the trials of a study that are missing, and report on all of them."""
    out, test, overrides = (
        out or dated_folder(),
        listed(test),
        with_camera(listed(overrides), intrinsics, camera_height, projection, mask),
    )
    with reported(out):
        kind: Kind = "kitti" if study == "ground" else "pano"
        sources = listed(sources) or [demo_footage(out, preset or default_preset(count_gpus(int(gpu))), kind)]
        plan = plan_study(study, sources, out, preset, overrides, test, workers, gpu, overwrite)
        with plan.folder.claim(), _on_ray(out, sources, test, None):
            intake = take_in(sources, test, None, *plan.data.reading)
            store = staged(store_footage)(intake, str(plan.folder.path / STORE), plan.data)
            staged(label_trials)(plan, store)
            errors = staged(run_trials)(plan, store)
            rows = gather_rows(plan, store, errors)
            staged(publish_results)(plan.folder, rows)
    return _concluded(study_outcome(plan, errors, rows), out)


@flow(name="aggregate")
def aggregate(folders: Texts = None, out: str | None = None, overwrite: bool = False) -> str:
    """Gather runs and studies into one table and one report. By default, all those of the deployments."""
    out = out or (dated_folder() if folders else f"{runs_root().rstrip('/')}/report")
    with reported(out):
        folder, found = plan_report(listed(folders) or [runs_root()], out, overwrite)
        with folder.claim():
            staged(publish_results)(folder, found.rows, found.left_out)
    return _concluded(Outcome(files.verdict(found.rows), failed=False), out).verdict


def publish_results(folder: OutputFolder, rows: list[dict[str, Any]], left_out: Sequence[str] = ()) -> None:
    with publishing(folder.path, renewed_with=RESULTS) as partial:
        publish_files(partial, files.result_files(rows, left_out))
    _show_tables(rows)


def _show_tables(rows: list[dict[str, Any]]) -> None:
    create_markdown_artifact(files.markdown(rows), key="results")


@contextmanager
def _on_ray(out: str, sources: list[str], test: list[str], singles: str | None) -> Iterator[None]:
    with ray_cluster():
        check_shared(output_path(out), [*sources, *test, *filter(None, [singles])])
        yield


def _concluded(outcome: Outcome, out: str) -> Outcome:
    get_run_logger().info(f"{outcome.verdict} The results are in {shown(output_path(out))}")
    if outcome.failed:
        raise Unsuccessful(outcome.verdict)
    return outcome
