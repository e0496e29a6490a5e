"""The flow of the `evaluate/nightly` deployment: score what is new, judge the newest models, and report."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile

import pandas as pd
from prefect import flow
from prefect.artifacts import create_markdown_artifact
from prefect.utilities.annotations import quote
from upath import UPath

from panopose.geometry.camera import Equirectangular
from panopose_flows.nightly.history import CHOICES, HISTORY, Choices, read_choices, read_history, write_choices
from panopose_flows.nightly.judging import Finding, Night, Rule, bests, judge, standing
from panopose_flows.nightly.page import night_markdown, night_page
from panopose_flows.nightly.scoring import (
    Stores,
    find_footage,
    fingerprints,
    rendered_walk,
    score_models,
    shortfalls,
    store_test_footage,
)
from panopose_flows.plan import Unsuccessful
from panopose_flows.report.page import REPORT, publish, publishing
from panopose_flows.request import listed
from panopose_flows.runtime.tasks import reported, staged
from panopose_flows.runtime.terminal import console
from panopose_storage.files import Location, shown, to_path
from panopose_storage.runs.finished import FinishedRun, finished_runs, runs_root
from panopose_storage.runs.folder import OutputFolder, output_path
from panopose_storage.store.intake import Intake

DEFAULT_MARGIN = 0.1
MAX_NEW_RUNS = 10


@flow(name="evaluate")
def nightly(
    runs: str | None = None,
    test: list[str] | str | None = None,
    out: str | None = None,
    margin: float = DEFAULT_MARGIN,
    metrics: list[str] | str | None = None,
    accept: list[str] | str | None = None,
) -> str:
    """Score the newest models on fixed test footage, and fail if one is worse than the best so far.

    Args:
        runs: The folder of runs. By default PANOPOSE_RUNS, else `runs`.
        test: The test footage. By default what was last given, else a rendered walk.
        out: Where the history and the report are kept. By default `nightly` in the folder of runs.
        margin: The share of the best by which a metric may be worse.
        metrics: The metrics to judge. By default those of a run's verdict.
        accept: Names of runs to take as the new baseline.
    """
    with reported(shown(out or runs or runs_root())):
        rule = Rule(margin, tuple(listed(metrics)))
        with _open_night(runs or runs_root(), out, listed(test), listed(accept), rule) as (plan, footage):
            stores = staged(store_test_footage)(quote(footage), plan.out)  # type: ignore[call-overload]
            errors = staged(score_models)(plan.to_score, stores, plan.out)
            night = staged(judge_models)(plan, stores, errors)
            staged(publish_night)(night, output_path(str(plan.out)))
    if night.failed:
        raise Unsuccessful(night.verdict)
    return night.verdict


@dataclass(frozen=True)
class NightPlan:
    out: UPath
    rule: Rule
    choices: Choices
    newest: list[FinishedRun]
    """Of each method and camera model."""
    to_score: list[FinishedRun]
    earlier_rows: int
    notes: list[str]


@contextmanager
def _open_night(
    runs: str, out: str | None, test: list[str], accept: list[str], rule: Rule
) -> Iterator[tuple[NightPlan, list[Intake]]]:
    """Hold `out`, check and record the choices, and yield the plan with the test footage that suits its models."""
    root, notes = to_path(runs), []
    folder = OutputFolder(output_path(out or str(root / "nightly")), "nightly", {}, (HISTORY, CHOICES, REPORT))
    kinds: dict[tuple[str, str], list[FinishedRun]] = {}
    for run in finished_runs(root):
        kinds.setdefault((run.method, run.camera_model), []).append(run)
    path, newest, cameras = to_path(folder.path), [kin[-1] for kin in kinds.values()], {camera for _, camera in kinds}
    with folder.claim():
        earlier, history = read_choices(path), read_history(path)
        choices = earlier.accepting(accept, newest)
        if test:
            choices = choices.model_copy(update={"test": [shown(to_path(source)) for source in test]})
        if not (sources := test or choices.test) and Equirectangular.model in cameras:
            sources = [rendered_walk(path)]
            notes.append("No test footage was named, so panorama models are scored on a rendered walk.")
        footage = [one for one in find_footage(sources) if one.camera_model in cameras]
        if choices != earlier:
            write_choices(path, choices)
        if not newest:
            notes.append(f"No run has finished below {shown(root)}, so there is nothing to score.")
        to_score = [run for kin in kinds.values() for run in _worth_scoring(kin, history, choices, rule)]
        yield NightPlan(path, rule, choices, newest, to_score, len(history), notes), footage


def _worth_scoring(kin: list[FinishedRun], history: pd.DataFrame, choices: Choices, rule: Rule) -> list[FinishedRun]:
    """Of the runs of one kind, the newest and each that may be better.

    Those that hold a best are scored on new test footage too, or changing the footage would hide a regression.
    """
    by_test_set = standing(history, kin[-1], choices.accepted).groupby("test_fingerprint")
    holders = {stamp for _, series in by_test_set for stamp in bests(series, rule.metrics_of(series)).stamp}
    scored = set(history.stamp)
    unscored = list(takewhile(lambda run: run.stamp not in scored, reversed(kin)))[:MAX_NEW_RUNS]
    return [run for run in kin if run is kin[-1] or run.stamp in holders or (run in unscored and not run.collapsed)]


def judge_models(plan: NightPlan, stores: Stores, errors: dict[str, str]) -> Night:
    history, accepted, findings = read_history(plan.out), set(plan.choices.accepted), []
    for run in plan.newest:
        wanted = [one for store in stores.get(run.camera_model, []) for one in fingerprints(store)]
        rows = history[(history.stamp == run.stamp) & history.test_fingerprint.isin(wanted)]
        judgements = [judge(row, history, accepted, plan.rule) for _, row in rows.iterrows()]
        name = plan.choices.name_to_accept(run)
        findings.append(Finding(run, judgements, run.stamp in accepted, name, errors.get(run.stamp)))
    is_quiet = plan.newest and len(history) == plan.earlier_rows
    notes = [*shortfalls(stores), *plan.notes, *["Nothing new was scored."] * bool(is_quiet)]
    return Night(findings, history, accepted, plan.rule, notes)


def publish_night(night: Night, out: Location) -> None:
    with publishing(out, renewed_with=REPORT) as partial:
        publish(partial, {REPORT: night_page(night)})
    create_markdown_artifact(night_markdown(night), key="nightly")
    console.print(night.verdict)
    console.print(f"Report: {shown(out / REPORT)}")
