"""`panopose evaluate`: a run's metrics and report, for a finished model on any footage."""

from dataclasses import dataclass, replace
from itertools import filterfalse
from typing import Any

from upath import UPath

from panopose.config import resolve_config
from panopose.errors import PanoPoseError
from panopose.evaluation.results import BASE, UNTRAINED, Evaluation
from panopose.inference.model import FILE_NAME as MODEL
from panopose.inference.model import PRE_TRAINED, Model
from panopose_flows.plan import PUBLISHED, STORE, Outcome, Plan, check_suits
from panopose_flows.report.page import publishing
from panopose_flows.report.run import publish_run_report
from panopose_flows.request import Request
from panopose_flows.rescoring.footage import held_out, learned_from, store_unlisted, with_lists
from panopose_flows.runtime.models import load_model, model_path
from panopose_flows.runtime.ray_cluster import check_shared, ray_cluster
from panopose_flows.runtime.workers import Workers, gpus_to_use
from panopose_flows.stages.evaluate import EXTRAS, evaluate, without_training
from panopose_flows.start import starting_model
from panopose_storage.files import refuse_credentials, shown, to_path
from panopose_storage.runs.checkpoints import START_FILE
from panopose_storage.runs.folder import OutputFolder, output_path, read_record
from panopose_storage.sources.data_sets.kitti_lists import is_list
from panopose_storage.store import Store
from panopose_storage.store.intake import Intake, take_in

FILE_NAMES = tuple(name for name in PUBLISHED if name != MODEL)


@dataclass(frozen=True)
class Scoring:
    folder: OutputFolder
    model: Model
    footage: Intake
    gpus: int
    run: UPath
    run_record: dict[str, Any] | None
    """None for a model that has left its run's folder."""


def plan_scoring(request: Request) -> Scoring:
    assert request.model
    out, given, sources = output_path(request.out), to_path(model_path(request.model)), request.sources + request.test
    if not (named := list(filterfalse(is_list, sources))):
        raise PanoPoseError("No footage was given. Name it after the model: panopose evaluate RUN SOURCE --out DIR")
    model = _with_data_settings(load_model(request.model), request.overrides)
    (footage,) = with_lists([take_in(named, None, None, *model.config.data.reading)], sources)
    check_suits(model.config, footage)
    run = given.parent if given.name == MODEL else given
    trained = record if (record := read_record(run)) and record["command"] == "run" else None
    # `panopose report` reads from `inputs` what the model was trained on.
    unknown = {"footage": {"sources": [shown(given)], "test": [], "fingerprint": model.digest()}}
    inputs = (trained["inputs"] if trained else unknown) | {"weights": model.digest(), "scored": footage.record()}
    record = model.config.model_dump(mode="json") | {"inputs": inputs}
    read = (*sources, model.config.data.mask, str(given))
    folder = OutputFolder(out, "evaluate", record, (*FILE_NAMES, STORE), request.overwrite, inputs=read)
    return Scoring(folder, model, footage, gpus_to_use(cpu=request.cpu), run, trained)


def score_and_publish(plan: Scoring) -> Outcome:
    """The caller holds the folder."""
    out, model, config = plan.folder.path, plan.model, plan.model.config
    untrained, priors = without_training(Plan(plan.folder, _start(plan), Workers(1, False)), EXTRAS)
    pre_trained = load_model(earlier) if plan.run_record and (earlier := plan.run / PRE_TRAINED).exists() else None
    with ray_cluster():
        check_shared(out, plan.footage.inputs)
        store = held_out(store_unlisted(plan.footage, to_path(out / STORE), config.data), plan.footage)
        origin = BASE if BASE in priors else UNTRAINED
        evaluation = evaluate(model, untrained, store, None, pre_trained, EXTRAS, plan.gpus, priors, origin)
    evaluation = _with_what_was_seen(evaluation, plan, store)
    with publishing(out) as folder:
        publish_run_report(folder, config, evaluation, [])
    return Outcome(evaluation.verdict, evaluation.collapsed)


def _start(plan: Scoring) -> Model:
    """A drive's untrained networks are those that its run started from, as in the run's own report."""
    if plan.run_record and not plan.model.camera.wraps and (start := plan.run / START_FILE).exists():
        return load_model(start)
    return starting_model(plan.model.config, None)


def _with_data_settings(model: Model, overrides: list[str]) -> Model:
    """Its own describe other footage, but for the width at which that was stored."""
    refuse_credentials(overrides)
    if others := [one for one in overrides if not one.startswith("data.")]:
        raise PanoPoseError(f"--set {others[0]}: the model is finished, so only data.* can be set. Leave it out.")
    own = model.config
    settings = [f"data.width={own.data.width}", "data.segmented_frames=0", *overrides]
    data = resolve_config(own.method, own.preset, settings, camera_model=own.camera_model).data
    return Model(model.method, own.model_copy(update={"data": data}))


def _with_what_was_seen(evaluation: Evaluation, plan: Scoring, store: Store) -> Evaluation:
    if plan.run_record is None:
        caveat = "The model lies in no run's folder, so it is not known whether it learned from this footage."
        return replace(evaluation, verdict=f"{evaluation.verdict} {caveat}")
    if not (seen := learned_from(plan.run, plan.run_record, store.sequences)):
        return evaluation
    caveat = f"These metrics are not held out: the run learned from {', '.join(one.name for one in seen)}."
    return replace(evaluation, verdict=f"{caveat} {evaluation.verdict.replace('held-out ', '')}", evaluated_on="train")
