"""The stages of a run, as plain functions. A flow makes each a Prefect task; a study's trial calls them directly.

Each knows from its own files what is done already.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from itertools import takewhile
from typing import Any

from panopose.evaluation.results import FITTED, FIVE_POINT, Evaluation
from panopose.model import FILE_NAME as MODEL
from panopose.model import PRE_TRAINED
from panopose.settings import DataSettings
from panopose.training.checkpoint import BEST
from panopose_flows.evaluate import evaluate
from panopose_flows.labelling import fit_homographies, fit_tracks
from panopose_flows.models import load_model, state_of
from panopose_flows.plan import Plan
from panopose_flows.preprocess import build_store, is_lone_store
from panopose_flows.publishing import publishing
from panopose_flows.report import publish_run_report
from panopose_flows.terminal import console, progress_bar
from panopose_flows.train_job import run_job
from panopose_flows.train_worker import Job
from panopose_storage.files import Location, to_path
from panopose_storage.labels import Labels
from panopose_storage.locks import guard_of, locked
from panopose_storage.objects import copy_file, replacing
from panopose_storage.runs import output_path
from panopose_storage.store import Store, update

Staged = Callable[[Callable[..., Any]], Callable[..., Any]]
"""Wraps a stage before it is called."""


def store_footage(
    sources: list[str], out: str, settings: DataSettings, test: list[str] | None, singles: str | None
) -> Store:
    is_written = not is_lone_store(sources, test, singles)
    with _holding(out) if is_written else nullcontext(), progress_bar("Storing frames") as show:
        store = build_store(sources, out, settings, test, singles, show)
    for _, reason in store.skipped:
        console.print(f"Skipped {reason}")
    return store


@contextmanager
def _holding(store: str) -> Iterator[None]:
    with ExitStack() as stack:
        with update.writing(to_path(store)):
            update.check_usable(to_path(store))  # first, so that no lock is left in a folder of the user's
            stack.enter_context(locked(output_path(store)))
        yield


def fit(plan: Plan, job: Job, staged: Staged = lambda stage: stage) -> Location:
    """Take the networks through their stages, and return the final checkpoint.

    That is one Ray Train job, or two if a stage's labels are fitted from what the stages before it learned.
    """
    if latest := job.checkpoints.latest():
        state = state_of(latest)
        console.print(f"Resuming from step {state.done}, in the {state.stage} stage ({latest}).")
    for one in (one for one in plan.start.method.stages() if one.steps and one.windows.labels):
        if one.windows.labels == "tracked":
            staged(label_tracks)(job.labels(one))
        elif not state_of(checkpoint := staged(train_networks)(plan, replace(job, until=one.name))).finished:
            staged(label_homographies)(job.labels(one), checkpoint, plan.folder.path / PRE_TRAINED)
    return staged(train_networks)(plan, job)


def label_tracks(labels: Labels) -> None:
    with progress_bar("Fitting labels") as show:
        fit_tracks(labels, show)


def label_homographies(labels: Labels, checkpoint: Location, model: Location) -> None:
    """`model` keeps the networks as they were before they learned from these labels."""
    if not model.exists():
        copy_file(checkpoint / BEST, model)
    with progress_bar("Fitting labels") as show:
        fit_homographies(labels, model, show)


def train_networks(plan: Plan, job: Job) -> Location:
    """From the last checkpoint if there is one, as far as the job goes. Returns the checkpoint there."""
    steps = sum(one.steps for one in takewhile(lambda one: one.name != job.until, plan.start.method.stages()))
    if (latest := job.checkpoints.latest()) and ((state := state_of(latest)).finished or state.done >= steps):
        return latest
    job.start.parent.mkdir(exist_ok=True)
    with replacing(job.start) as partial:
        plan.start.save(partial)
    with progress_bar("Training") as show:
        run_job(replace(job, guard=guard_of(job.folder)), plan.workers, show)
    final = job.checkpoints.latest()
    assert final is not None
    return final


def score(plan: Plan, checkpoint: Location, store: Store, extras: Collection[str] = (FITTED, FIVE_POINT)) -> Evaluation:
    console.print("Evaluating.")
    earlier = plan.folder.path / PRE_TRAINED
    pre_trained = load_model(earlier) if earlier.exists() else None
    collapse = state_of(checkpoint).collapse
    return evaluate(load_model(checkpoint / BEST), plan.start, store, collapse, pre_trained, extras)


def publish(plan: Plan, checkpoint: Location, evaluation: Evaluation) -> None:
    with publishing(plan.folder.path) as folder:
        copy_file(checkpoint / BEST, folder / MODEL)
        publish_run_report(folder, plan.start.config, evaluation, state_of(checkpoint).history)
