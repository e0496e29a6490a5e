"""The flow of the `evaluate/nightly` deployment: score what is new, judge the newest models, and report."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from prefect import flow
from prefect.artifacts import create_markdown_artifact
from upath import UPath

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Equirectangular
from panopose_flows.nightly.history import (
    CHOICES,
    HISTORY,
    Choices,
    Row,
    append_history,
    read_choices,
    read_history,
    write_choices,
)
from panopose_flows.nightly.judging import Finding, Night, Rule, best_of, judge, of_kind, standing
from panopose_flows.nightly.page import night_page
from panopose_flows.nightly.scoring import (
    Footage,
    find_footage,
    fingerprints,
    held_out_store,
    rendered_walk,
    score_model,
)
from panopose_flows.nightly.tables import night_markdown
from panopose_flows.plan import Unsuccessful
from panopose_flows.report.page import REPORT, publish, publishing
from panopose_flows.request import listed
from panopose_flows.runtime.tasks import reported, staged
from panopose_flows.runtime.terminal import console
from panopose_flows.stages.run import Staged
from panopose_storage.files import shown, to_path
from panopose_storage.runs.finished import FinishedRun, finished_runs, runs_root
from panopose_storage.runs.folder import OutputFolder, output_path
from panopose_storage.store import Store

# JOINED: One night's work as a plain function: score what is new, judge the newest models, and report.


DEFAULT_MARGIN = 0.1
MAX_NEW_RUNS = 10
_WALK_NOTE = "No test footage was named, so panorama models are scored on a rendered walk."


def run_night(
    runs: str | None = None,
    test: list[str] | None = None,
    out: str | None = None,
    margin: float = DEFAULT_MARGIN,
    metrics: list[str] | None = None,
    accept: list[str] | None = None,
    staged: Staged = lambda stage: stage,
) -> Night:
    """A regression is in the result, and is not raised."""
    rule, root = Rule(margin, tuple(metrics or ())), to_path(runs or runs_root())
    folder = OutputFolder(output_path(out or str(root / "nightly")), "nightly", {}, (HISTORY, CHOICES, REPORT))
    finished, path = finished_runs(root), to_path(folder.path)
    newest = list({(run.method, run.camera_model): run for run in finished}.values())
    with folder.claim():
        earlier, known = read_choices(path), read_history(path)
        choices = earlier.accepting(accept or [], newest)
        if test:
            choices = choices.model_copy(update={"test": [shown(to_path(source)) for source in test]})
        footage, notes = _footage(test or choices.test, newest, path)
        if choices != earlier:
            write_choices(path, choices)
        examiner = _Examiner(path, finished, footage, choices, rule, staged)
        findings, history = [examiner.examine(run) for run in newest], read_history(path)
        if not newest:
            notes.append(f"No run has finished below {shown(root)}, so there is nothing to score.")
        elif len(history) == len(known):
            notes.append("Nothing new was scored.")
        night = Night(findings, history, set(choices.accepted), rule, notes)
        with publishing(folder.path, renewed_with=REPORT) as partial:
            publish(partial, {REPORT: night_page(night)})
    console.print(night.verdict)
    console.print(f"Report: {shown(path / REPORT)}")
    return night


def _footage(sources: list[str], newest: list[FinishedRun], out: UPath) -> tuple[list[Footage], list[str]]:
    """With notes for the verdict."""
    if not sources and any(run.camera_model == Equirectangular.model for run in newest):
        return [find_footage(rendered_walk(out), out)], [_WALK_NOTE]
    return [find_footage(source, out) for source in sources], []


@dataclass(frozen=True)
class _Examiner:
    out: UPath
    finished: list[FinishedRun]
    footage: list[Footage]
    choices: Choices
    rule: Rule
    staged: Staged

    def examine(self, run: FinishedRun) -> Finding:
        """A model that cannot be scored fails the night, and does not keep the others from being scored."""
        stores = [held_out_store(one, self.out) for one in self.footage if one.camera_model == run.camera_model]
        for earlier in [*self._record_holders(run), *self._passed_over(run)]:
            if error := self._score(earlier, stores):
                console.print(f"Could not score {earlier.name}: {error}")
        error = self._score(run, stores)
        history, wanted = read_history(self.out), {one for store in stores for one in fingerprints(store)}
        rows = [row for row in history if row["stamp"] == run.stamp and row["test_fingerprint"] in wanted]
        judgements = [judge(row, history, self.choices.accepted, self.rule) for row in rows]
        return Finding(run, judgements, run.stamp in self.choices.accepted, self.choices.name_to_accept(run), error)

    def _passed_over(self, run: FinishedRun) -> list[FinishedRun]:
        """The sound runs of its kind that finished between the last one scored and this one. Any may be the best."""
        scored = {row["stamp"] for row in read_history(self.out)}
        kin = [one for one in self.finished if (one.method, one.camera_model) == (run.method, run.camera_model)]
        unscored = list(takewhile(lambda one: one.stamp not in scored, reversed(kin)))
        return [one for one in unscored[1:MAX_NEW_RUNS] if not one.collapsed][::-1]

    def _record_holders(self, run: FinishedRun) -> list[FinishedRun]:
        """They are scored on new test footage too, or changing the footage would hide a regression."""
        kin = of_kind(read_history(self.out), run.method, run.camera_model)
        stamps = {row["stamp"] for row in self._bests(standing(kin, self.choices.accepted, run.finished))}
        return [one for one in self.finished if one.stamp in stamps - {run.stamp}]

    def _bests(self, rows: list[Row]) -> Iterator[Row]:
        for fingerprint in {row["test_fingerprint"] for row in rows}:
            series = [row for row in rows if row["test_fingerprint"] == fingerprint]
            yield from filter(None, (best_of(series, metric) for metric in self.rule.metrics_of(series)))

    def _score(self, run: FinishedRun, stores: list[Store]) -> str | None:
        """Add the rows that are missing. Returns why that failed, if it did."""
        for store in stores:
            history = read_history(self.out)
            if missing := fingerprints(store) - {
                row["test_fingerprint"] for row in history if row["stamp"] == run.stamp
            }:
                try:
                    rows = self.staged(score_model)(run, store, history)
                except PanoPoseError as error:
                    return str(error)
                append_history(self.out, [row for row in rows if row["test_fingerprint"] in missing])
        return None


# JOINED: The flow of the `evaluate/nightly` deployment.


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
        metrics: The figures to judge. By default those of a run's verdict.
        accept: Names of runs to take as the new baseline.
    """
    with reported(shown(out or runs or runs_root())):
        night = run_night(runs, listed(test), out, margin, listed(metrics), listed(accept), staged)
    create_markdown_artifact(night_markdown(night), key="nightly")
    if night.failed:
        raise Unsuccessful(night.verdict)
    return night.verdict
