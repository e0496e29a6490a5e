"""`train-base`: the base model from rendered places. It is the only training that reads true range and poses."""

from functools import partial

from panopose.config import resolve_config, unsaved_settings
from panopose.errors import PanoPoseError
from panopose.inference.model import BASE_FILE
from panopose.training.checkpoint import BEST, save_model
from panopose_flows.plan import RESULTS, STORE, Plan
from panopose_flows.report.page import publishing
from panopose_flows.request import Request
from panopose_flows.runtime.models import load_model, state_of
from panopose_flows.runtime.workers import choose_workers, gpus_to_use
from panopose_flows.stages.fan_out import Piece, fan_out
from panopose_flows.stages.fit import Job
from panopose_flows.stages.run import Staged, fit
from panopose_flows.start import starting_model
from panopose_storage.files import Location
from panopose_storage.places import VIEWS, Places, check_holds_only_places, store_places
from panopose_storage.runs.folder import OutputFolder, output_path
from panopose_storage.store.training.labels import write_labels

PLACES = 1100
SIZES = {
    "model.fitted_steps": 2400,
    "train.batch_size": 8,
    "train.optimiser": "muon",
    "train.learning_rate": 3e-3,
    "train.weight_decay": 0.05,
    "train.compile": False,
    "train.checkpoint_every": 400,
    "train.validation_windows": 64,
}
"""Over the preset `quick`, which has the base model's networks."""
FIXED = {"model.rotation_steps": 0, "model.photometric_steps": 0, "model.parallax_deg": "0,0", "model.wide_deg": 0}
"""Exact labels need no other stage, and a pair is two views in a row."""
FILE_NAME, MAX_BYTES = BASE_FILE.name, 10_000_000


def plan_base(request: Request, places: int | None) -> tuple[Plan, Places]:
    """It takes no source, no model and no setting that names a file, so nothing of the user's can get in."""
    if (count := PLACES if places is None else places) < 2:
        raise PanoPoseError(f"--places {count}: one place trains and one validates. Give 2 or more.")
    for key in (override.partition("=")[0] for override in request.overrides):
        if key.startswith("data.") or key in (*FIXED, "model.croco"):
            raise PanoPoseError(f"--set {key}: the base model learns from rendered pairs alone. Leave it out.")
    path, own = output_path(request.out), [f"{key}={value}" for key, value in (SIZES | FIXED).items()]
    config = resolve_config("panopose", "quick", [*own, *request.overrides])
    workers = choose_workers(None, gpus_to_use(), config.train.batch_size)
    check_holds_only_places(path / STORE)
    start = starting_model(config, None)
    if (size := sum(2 * weights.numel() for weights in start.method.state_dict().values())) >= MAX_BYTES:
        raise _too_large(size)
    record, results = config.model_dump(mode="json") | {"places": count}, (FILE_NAME, *RESULTS)
    folder = OutputFolder(path, "train-base", record, results, request.overwrite, unsaved_settings(config))
    return Plan(folder, start, workers), Places(path / "places", count)


def build_base(plan: Plan, places: Places, staged: Staged) -> Location:
    """Each stage resumes from what it finds. Places, store, labels and features outlast `--overwrite`."""
    out = plan.folder.path
    staged(render_places)(places)
    job = Job(staged(store_places)(places, out / STORE), out)
    staged(label_places)(plan, job, places)
    return staged(publish_base)(fit(plan, job, staged), out)


def render_places(places: Places) -> None:
    pieces = [Piece(VIEWS, partial(places.render, place)) for place in places.missing()]
    for _ in fan_out("Rendering places", pieces, [], gpus=0):
        pass


def label_places(plan: Plan, job: Job, places: Places) -> None:
    """Where a run would track and match. Its own stage then finds none missing."""
    [labels] = (job.labels(stage) for stage in plan.start.method.stages() if stage.steps)
    for piece in labels.missing():
        write_labels(labels.file(piece), places.labels(list(piece.indices)))


def publish_base(checkpoint: Location, out: Location) -> Location:
    if collapse := state_of(checkpoint).collapse:
        raise PanoPoseError(
            f"{out}: training collapsed, since {collapse}. Lower train.learning_rate, with --overwrite."
        )
    model = load_model(checkpoint / BEST)
    with publishing(out) as folder:
        save_model(model.method.half(), model.config, file := folder / FILE_NAME)
        if (size := file.stat().st_size) >= MAX_BYTES:
            raise _too_large(size)
    return out / FILE_NAME


def _too_large(size: int) -> PanoPoseError:
    return PanoPoseError(
        f"These networks take {size / 1e6:.1f} MB, and the base model must be under {MAX_BYTES / 1e6:.0f} MB. "
        "Choose smaller ones with --set."
    )
