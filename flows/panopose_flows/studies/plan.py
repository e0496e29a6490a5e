"""Everything about a study that can be checked before its first trial starts."""

from dataclasses import dataclass, replace

from panopose.config import resolve_config
from panopose.errors import PanoPoseError
from panopose.settings import DataSettings
from panopose_flows.aggregate.files import FILE_NAMES
from panopose_flows.plan import (
    PUBLISHED,
    RESULTS,
    STORE,
    camera_model_of,
    check_suits,
    describe_footage,
    store_is_in_the_way,
)
from panopose_flows.studies.crossing import Source, crossed, crossed_sources
from panopose_flows.studies.study import Study, read_study
from panopose_flows.studies.trials import Trial, make_trials
from panopose_flows.workers import Workers, choose_workers, count_gpus, default_preset
from panopose_storage.files import Location, shown
from panopose_storage.ledger import LEDGER
from panopose_storage.locks import LOCK
from panopose_storage.runs import RECORD, OutputFolder, output_path
from panopose_storage.store import Store
from panopose_storage.store.intake import take_in

TRIALS = "trials"
STOPPED_MARK = "stopped"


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


def plan_study(
    study: str,
    sources: list[str],
    out: str,
    preset: str | None = None,
    overrides: list[str] | None = None,
    test: list[str] | None = None,
    workers: int | None = None,
    gpu: bool = False,
    overwrite: bool = False,
) -> StudyPlan:
    """Check the study, every trial's settings and the sources, and write nothing."""
    (name, spec), path, gpus = read_study(study), output_path(out), count_gpus(gpu * (workers or 1))
    preset, overrides, test = preset or default_preset(gpus), overrides or [], test or []
    if (kind := camera_model_of(sources, [*overrides, *(f"{key}=" for key in spec.set)])) is None:
        kind = next(iter(take_in(sources, test, None, projection="equirectangular").sequences.values())).camera.model
    try:
        trials = make_trials(spec, preset, overrides, kind)
    except PanoPoseError as error:
        raise PanoPoseError(f"{shown(study)}: {error}") from None
    configs = [trial.config for trial in trials if trial.config]
    chosen = choose_workers(1 if workers is None else workers, gpu, gpus, min(c.train.batch_size for c in configs))
    data = configs[0].data
    intake = take_in(sources, test, None, *data.reading)
    check_suits(configs[0], intake)
    trials = [replace(one, config=one.config and one.config.model_copy(update={"data": data})) for one in trials]
    crossing = crossed_sources(sources, test, data) if spec.cross_dataset else {}
    trials = [replace(one, source=at) for at, source in crossing.items() if source.train for one in trials] or trials
    record = {
        "study": name,
        "preset": preset,
        "overrides": sorted(overrides),
        "data": data.model_dump(mode="json"),
        "inputs": {"footage": describe_footage(intake, sources, test, None)},
    }
    defaults = {"data": resolve_config(configs[0].method, preset, [], camera_model=kind).data.model_dump(mode="json")}
    results = (
        *FILE_NAMES[::-1],
        *(f"{TRIALS}/*-{'[0-9a-f]' * 8}/{name}" for name in (*RESULTS, STOPPED_MARK, LEDGER, LOCK, RECORD)),
        *[STORE] * store_is_in_the_way(path, record, defaults),
    )
    folder = OutputFolder(path, "ablate", record, results, overwrite, defaults, (study, *sources, *test, data.mask))
    return StudyPlan(name, spec, folder, trials, data, chosen, crossing)
