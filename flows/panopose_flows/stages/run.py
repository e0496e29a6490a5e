"""The stages of a run, as plain functions. A flow makes each a Prefect task; a study's trial calls them directly.

Each knows from its own files what is done already.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from panopose.evaluation.results import Evaluation
from panopose.inference.model import FILE_NAME as MODEL
from panopose.training.checkpoint import BEST
from panopose_flows.plan import Plan
from panopose_flows.report.page import publishing
from panopose_flows.report.run import publish_run_report
from panopose_flows.runtime.compat import start_shared_actors
from panopose_flows.runtime.models import state_of
from panopose_flows.runtime.terminal import console
from panopose_flows.stages.evaluate import EXTRAS, score
from panopose_flows.stages.features import features
from panopose_flows.stages.fit import Job, train_networks
from panopose_flows.stages.label import label
from panopose_storage.files import Location, copy_file

Staged = Callable[[Callable[..., Any]], Callable[..., Any]]
"""Wraps a stage before it is called."""


def train_and_publish(
    plan: Plan, job: Job, staged: Staged = lambda stage: stage, extras: Collection[str] = EXTRAS
) -> Evaluation:
    """What a run and a study's trial both do with their store. `extras` names the optional systems to score too."""
    checkpoint = fit(plan, job, staged)
    evaluation = staged(score)(plan, checkpoint, job.store, extras)
    staged(publish)(plan, checkpoint, evaluation)
    return evaluation


def fit(plan: Plan, job: Job, staged: Staged) -> Location:
    """Take the networks through their stages, and return the final checkpoint.

    That is one Ray Train job, or two if a stage's labels are fitted from what the stages before it learned.
    """
    if latest := job.checkpoints.latest():
        state = state_of(latest)
        console.print(f"Resuming from step {state.done}, in the {state.stage} stage ({latest}).")
        if state.finished:
            return staged(train_networks)(plan, job)
    start_shared_actors()  # while the labels are fitted
    stages = plan.start.method.stages()
    if plan.start.method.backbone:
        staged(features)(job, stages, plan.workers.count * plan.workers.gpu)
    for stage in (one for one in stages if one.steps and one.label):
        if stage.label_needs_model and state_of(staged(train_networks)(plan, replace(job, until=stage.name))).finished:
            break  # it collapsed
        staged(label)(job, stage)
    return staged(train_networks)(plan, job)


def publish(plan: Plan, checkpoint: Location, evaluation: Evaluation) -> None:
    with publishing(plan.folder.path) as folder:
        copy_file(checkpoint / BEST, folder / MODEL)
        publish_run_report(folder, plan.start.config, evaluation, state_of(checkpoint).history)
