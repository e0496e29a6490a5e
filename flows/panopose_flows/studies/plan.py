"""Everything about a study that can be checked before its first trial starts."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from panopose.config import unsaved_settings
from panopose.errors import PanoPoseError
from panopose.evaluation.results import FIVE_POINT
from panopose.methods import DEFAULT_METHODS, METHODS
from panopose.settings import DataSettings
from panopose_flows.aggregate.files import FILE_NAMES, verdict
from panopose_flows.aggregate.schema import FAILED, FINISHED, STOPPED
from panopose_flows.plan import (
    PUBLISHED,
    RESULTS,
    STORE,
    Outcome,
    began_as_released,
    check_suits,
    list_footage,
    preset_of,
    presets_mark,
    store_is_in_the_way,
)
from panopose_flows.request import Request
from panopose_flows.runtime.workers import Workers, choose_workers, gpus_to_use
from panopose_flows.stages.people import people_caveat
from panopose_flows.studies.study import Study, read_study
from panopose_flows.studies.trials import Source, Trial, as_text, crossed, crossed_sources, make_trials
from panopose_storage.files import Location, digest, shown
from panopose_storage.remote.locks import LOCK
from panopose_storage.runs.folder import RECORD, OutputFolder, output_path
from panopose_storage.runs.ledger import LEDGER
from panopose_storage.store import Store
from panopose_storage.store.intake import Intake

TRIALS = "trials"
STOPPED_MARK = "stopped"
ADDED_ROWS = {"depth-backbones": "dinov2"}
"""Of the built-in studies. One that 0.1.0 began is finished without them."""


@dataclass(frozen=True)
class StudyPlan:
    name: str
    study: Study
    folder: OutputFolder
    trials: list[Trial]
    data: DataSettings
    workers: Workers
    """Of each trial."""
    crossing: dict[str, Source]
    """The sources of a cross-dataset study."""

    def folder_of(self, trial: Trial) -> Location:
        return self.folder.path / TRIALS / trial.name

    def is_finished(self, trial: Trial) -> bool:
        return all(
            (self.folder_of(trial) / name).exists() for name in (PUBLISHED if trial.config else ["metrics.json"])
        )

    def is_stopped(self, trial: Trial) -> bool:
        """By ASHA. A study that no longer uses it takes such a trial up again."""
        return self.study.asha is not None and (self.folder_of(trial) / STOPPED_MARK).exists()

    def missing(self) -> list[Trial]:
        """Each once, even if two labels stand for it."""
        distinct = {trial.name: trial for trial in self.trials}.values()
        return [trial for trial in distinct if not self.is_finished(trial) and not self.is_stopped(trial)]

    def footage_of(self, trial: Trial, store: Store) -> Store:
        return crossed(store, self.crossing, trial.source, self.data) if trial.source else store


def plan_study(request: Request) -> tuple[StudyPlan, Intake]:
    """Check the study, every trial's settings and the sources. Nothing is written but demo footage."""
    study, overrides, path = request.study, request.overrides, output_path(request.out)
    (name, spec), gpus = read_study(study), gpus_to_use(request.workers, request.gpu, request.cpu)
    named = _methods(spec)  # the first decides which demo footage is rendered
    footage = list_footage(request, preset_of(request, gpus, named), next(iter(named), None), _reading(spec))
    kind = footage.camera_model
    preset = preset_of(request, gpus, _methods(spec, DEFAULT_METHODS[kind]))
    if (as_released := began_as_released(request, preset)) and study in ADDED_ROWS:
        spec = spec.model_copy(update={"variants": {k: v for k, v in spec.variants.items() if k != ADDED_ROWS[study]}})
    try:
        trials = make_trials(spec, preset, overrides, kind, as_released)
    except PanoPoseError as error:
        raise PanoPoseError(f"{shown(study)}: {error}") from None
    configs = [trial.config for trial in trials if trial.config]
    count = 1 if request.workers is None else request.workers
    chosen = choose_workers(count, gpus, min(config.train.batch_size for config in configs))
    data = configs[0].data
    check_suits(configs[0], footage)
    trials = [replace(one, config=one.config and one.config.model_copy(update={"data": data})) for one in trials]
    crossing = crossed_sources(footage) if spec.cross_dataset else {}
    trials = [replace(one, source=at) for at, source in crossing.items() if source.train for one in trials] or trials
    record = {
        "study": name,
        "preset": preset,
        "overrides": sorted(overrides),
        "data": data.model_dump(mode="json"),
        "inputs": {"footage": footage.record()},
        **presets_mark(as_released),
    }
    defaults = {"data": unsaved_settings(configs[0])["data"]}
    results = (
        *FILE_NAMES[::-1],
        *(f"{TRIALS}/*-{'[0-9a-f]' * 8}/{name}" for name in (*RESULTS, STOPPED_MARK, LEDGER, LOCK, RECORD)),
        *[STORE] * store_is_in_the_way(path, record, defaults),
    )
    folder = OutputFolder(
        path, "ablate", record, results, request.overwrite, defaults, (study, *footage.inputs, data.mask)
    )
    return StudyPlan(name, spec, folder, trials, data, chosen, crossing), footage


def _methods(study: Study, default: str | None = None) -> list[str]:
    """A name that is no method is refused with the study's other faults."""
    named = (str(changes.get("method", study.method or default)) for changes in study.points().values())
    return [name for name in dict.fromkeys(named) if name in METHODS]


def _reading(study: Study) -> list[str]:
    """What the study's `set` says of the footage."""
    keys = ("data.intrinsics", "data.calibrated_size", "data.projection", "data.mask")
    return [f"{key}={as_text(study.set[key])}" for key in keys if key in study.set]


def gather_rows(plan: StudyPlan, store: Store, errors: dict[str, str]) -> list[dict[str, Any]]:
    footage = {source: plan.footage_of(one, store) for source, one in {one.source: one for one in plan.trials}.items()}
    return [
        _describe(plan, trial, footage[trial.source]) | row
        for trial in plan.trials
        for row in _results(plan, trial, errors)
    ]


def study_outcome(plan: StudyPlan, store: Store, errors: dict[str, str], rows: list[dict[str, Any]]) -> Outcome:
    again = " Run the command again to redo those that failed." if errors else ""
    return Outcome(verdict(rows) + people_caveat(store, plan.data) + again, failed=bool(errors))


def _describe(plan: StudyPlan, trial: Trial, store: Store) -> dict[str, Any]:
    trained_on = [(span.sequence.fingerprint(), span.start, span.stop) for span in store.spans("train")]
    sources = [trial.source] if trial.source else plan.folder.record["inputs"]["footage"]["sources"]
    names = [PurePosixPath(source).name for source in plan.crossing or sources]
    row: dict[str, Any] = {
        "study": plan.name,
        "layout": plan.study.layout or ("cross-dataset" if plan.study.cross_dataset else None),
        "trial": trial.name,
        "label": trial.label,
        "method": FIVE_POINT,
        "system": trial.systems[0],
        "train_set": ", ".join(name if names.count(name := PurePosixPath(one).name) == 1 else one for one in sources),
        "train_fingerprint": digest(trained_on),
        "settings": json.dumps(trial.settings, ensure_ascii=False),
    }
    if config := trial.config:
        row |= {"method": config.method, "depth_net": config.model.depth_net_name(), "preset": config.preset}
        row |= {"seed": config.seed, "steps": trial.steps, "batch_size": config.train.batch_size}
    return row


def _results(plan: StudyPlan, trial: Trial, errors: dict[str, str]) -> Iterator[dict[str, Any]]:
    if plan.is_finished(trial):
        metrics = json.loads((plan.folder_of(trial) / "metrics.json").read_bytes())
        rows = [row | {"collapsed": metrics.get("collapsed", False)} for row in metrics["results"]]
        asked = [row for row in rows if row["system"] in trial.systems]
        # Footage without truth has only the networks' own rows.
        asked = asked or [row for row in rows if row["system"] == "trained"]
        stereo = [row for row in rows if row.get("kitti_cover") and row not in asked]
        yield from (row | {"status": FINISHED} for row in asked + stereo)
    elif plan.is_stopped(trial):
        yield {"status": STOPPED}
    else:
        yield {"status": FAILED, "error": errors.get(trial.name, "It did not run.")}
