"""Run a study's missing trials on Ray Tune. Each is a run of its own, on the study's store."""

import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cv2
import ray
import torch
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.integration.ray_train import TuneReportCallback
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import BasicVariantGenerator

from panopose.config import unsaved_settings
from panopose.errors import PanoPoseError
from panopose.evaluation.metrics import counts, metric_values
from panopose.evaluation.results import FIVE_POINT, SystemResult
from panopose_flows.plan import RESULTS, Plan
from panopose_flows.report.metrics_files import FORMAT_VERSION
from panopose_flows.report.page import publish as publish_files
from panopose_flows.runtime.failures import plain_failures, root_cause
from panopose_flows.runtime.ray_train import PROGRESS
from panopose_flows.runtime.terminal import console, progress_bar
from panopose_flows.runtime.workers import Workers, count_gpus
from panopose_flows.stages.evaluate import evaluated_split, held_out_sets, score_sets
from panopose_flows.stages.features import features
from panopose_flows.stages.fit import WARP_ERROR, Job, cpus_of_this_node
from panopose_flows.stages.label import label
from panopose_flows.stages.run import train_and_publish
from panopose_flows.start import starting_model
from panopose_flows.studies.plan import STOPPED_MARK, StudyPlan
from panopose_flows.studies.study import Asha
from panopose_flows.studies.trials import Point, Trial, search_space, trial_at
from panopose_storage.runs.folder import OutputFolder
from panopose_storage.store import Store

PERCENT = "percent"
TRIAL_BYTES = 3 * 2**30
"""About what the processes of one small trial take."""
_DRIVER = {"node:__internal_head__": 0.001}
"""A trial only waits for its workers, so it takes no CPU from them. On the head, it outlives any other node."""
_TUNE_SETTINGS = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # it would turn Ctrl-C into a successful end
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # a trial has its own logs
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # five-point and rotation stages report no metric
}


def label_trials(plan: StudyPlan, store: Store) -> None:
    """Features, and labels that need no model, are made once for all trials."""
    gpus = count_gpus(1) if plan.workers.gpu else 0
    stages = {(one.source, stage.name, stage.windows): (one, stage) for one in plan.missing() for stage in one.stages}
    for trial, stage in stages.values():
        features(job := Job(plan.footage_of(trial, store), plan.folder.path), [stage], gpus)
        if stage.label and not stage.label_needs_model:
            label(job, stage)


def run_trials(plan: StudyPlan, store: Store) -> dict[str, str]:
    """Returns why each trial that failed did so, by its name."""
    missing, total = plan.missing(), len({trial.name for trial in plan.trials})
    if len(missing) < total:
        console.print(f"Resuming: {total - len(missing)} of {total} trials are done.")
    if not missing:
        return {}
    concurrent, space = min(_room_for(plan.workers), len(missing)), search_space(plan.trials)
    points = [dict.fromkeys(space) | trial.point for trial in missing]
    trainable = tune.with_parameters(_run_trial, plan=plan, store=store, concurrent=concurrent)
    os.environ.update(_TUNE_SETTINGS)
    with tempfile.TemporaryDirectory(prefix="panopose-tune-") as scratch, progress_bar("Trials") as show:
        watcher = _Watcher(plan, total - len(missing), total, show)
        tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory([_DRIVER])),
            param_space={key: tune.choice(values) for key, values in space.items()},
            tune_config=tune.TuneConfig(
                search_alg=BasicVariantGenerator(points_to_evaluate=points, max_concurrent=concurrent),
                num_samples=len(points),
                scheduler=_scheduler(plan.study.asha) if plan.study.asha else None,
                reuse_actors=plan.study.asha is None,  # a stopped trial's training ends only with its process
            ),
            run_config=tune.RunConfig(name="study", storage_path=scratch, callbacks=[watcher], verbose=0),
        ).fit()
    return watcher.errors


def _room_for(workers: Workers) -> int:
    """How many trials can have all their workers at once, so that none waits on what another holds."""
    resources = ray.cluster_resources()
    devices = count_gpus(workers.count) if workers.gpu else resources.get("CPU", 1)
    # Workers with a GPU bring their node's memory, and only their trial's driver takes the head's.
    memory = resources.get("memory", 0) / (TRIAL_BYTES * (0.5 if workers.gpu else workers.count))
    return max(1, int(min(devices // workers.count, memory)))


def _scheduler(asha: Asha) -> ASHAScheduler:
    return ASHAScheduler(
        time_attr=PERCENT,
        metric=WARP_ERROR,
        mode="min",
        max_t=100,
        grace_period=round(100 * asha.grace_share),
        reduction_factor=asha.reduction_factor,
    )


class _Watcher(tune.Callback):
    def __init__(self, plan: StudyPlan, ended: int, total: int, show: Callable[..., None]) -> None:
        self._plan, self._ended, self._total, self._show = plan, ended, total, show
        self.errors: dict[str, str] = {}
        show(ended, total)

    def on_trial_complete(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        if not self._plan.is_finished(ours := self._count(trial)):
            (self._plan.folder_of(ours) / STOPPED_MARK).write_bytes(b"")

    def on_trial_error(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        ours = self._count(trial)
        self.errors[ours.name] = trial.last_result.get("error", "Its process died, perhaps for lack of memory.")
        console.print(f"Failed: {ours.label}. {self.errors[ours.name]}")

    def _count(self, ended: TuneTrial) -> Trial:
        trial, self._ended = trial_at(ended.config, self._plan.trials), self._ended + 1
        self._show(self._ended, self._total, trial.label)
        return trial

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Tune pickles its callbacks to restore them, but a study resumes from its trials' folders."""
        return tune.Callback, ()


def _run_trial(point: Point, plan: StudyPlan, store: Store, concurrent: int) -> None:
    """In the process that Ray Tune gives it. `concurrent` trials share the machine."""
    trial, threads = trial_at(point, plan.trials), max(1, cpus_of_this_node() // concurrent)
    torch.set_num_threads(threads)
    cv2.setNumThreads(threads)
    try:
        with plain_failures(plan.folder_of(trial)):
            if trial.config:
                _train(plan, trial, plan.footage_of(trial, store), concurrent)
            else:
                _five_point(plan, trial, plan.footage_of(trial, store))
    except Exception as error:  # Tune tells its callbacks that a trial failed, but not why
        tune.report({"error": str(error) if isinstance(error, PanoPoseError) else root_cause(error)})
        raise


def trial_folder(study: StudyPlan, trial: Trial) -> OutputFolder:
    assert trial.config
    inputs = {"footage": study.folder.record["inputs"]["footage"], "model": None, "source": trial.source}
    record = trial.config.model_dump(mode="json") | {"inputs": inputs}
    defaults = unsaved_settings(trial.config) | study.folder.defaults
    return OutputFolder(study.folder_of(trial), "run", record, RESULTS, defaults=defaults)


def _train(study: StudyPlan, trial: Trial, store: Store, concurrent: int) -> None:
    assert trial.config
    folder = trial_folder(study, trial)
    workers = replace(study.workers, callbacks=(_ToTune(),) if study.study.asha else ())
    plan = Plan(folder, starting_model(trial.config, None), workers)
    job = Job(
        store, folder.path, shared=study.folder.path, concurrent=concurrent, is_raced=study.study.asha is not None
    )
    with folder.claim():
        train_and_publish(plan, job, extras=trial.systems)
        job.checkpoints.discard()  # or a study would keep nine copies of every trial's weights


def _five_point(plan: StudyPlan, trial: Trial, store: Store) -> None:
    split = evaluated_split(store)
    width = store.sequences[0].camera.width
    sets = [
        one for spans in store.span_groups(split) for one in held_out_sets(spans, width, plan.data.evaluated_frames)
    ]
    rows = [
        {"method": FIVE_POINT, "system": FIVE_POINT, "test_set": one.name, "test_fingerprint": one.fingerprint}
        | {"held_out": split == "test", "collapsed": False, "width": footage.stored_camera.width, "frames": one.frames}
        | metric_values(result := one.systems.get(FIVE_POINT, SystemResult(FIVE_POINT)))
        | counts(result)
        for footage, one in zip(sets, score_sets({}, sets, [FIVE_POINT]), strict=True)
    ]
    document = {"format_version": FORMAT_VERSION, "results": rows}
    publish_files(plan.folder_of(trial), {"metrics.json": json.dumps(document, indent=2).encode()})


class _ToTune(TuneReportCallback):
    """Tells ASHA of each validation but the last, after which there is nothing left to save."""

    def after_report(self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any) -> None:
        if WARP_ERROR in (first := metrics[0]):
            done, total, _ = first[PROGRESS]
            if done < total:
                super().after_report(run_context, [{WARP_ERROR: first[WARP_ERROR], PERCENT: 100 * done // total}], None)
