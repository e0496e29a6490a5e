"""A request becomes a plan, once: all that can be checked before Ray and Prefect start."""

import json
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from panopose.config import Config, build_method, resolve_config, unsaved_settings
from panopose.errors import PanoPoseError
from panopose.inference.model import FILE_NAME as MODEL
from panopose.inference.model import PRE_TRAINED, Model
from panopose.methods import DEFAULT_METHODS, first_preset
from panopose.settings import DataSettings
from panopose_flows.report.page import publishing
from panopose_flows.request import Request
from panopose_flows.runtime.models import load_model, model_path
from panopose_flows.runtime.terminal import console
from panopose_flows.runtime.workers import Workers, choose_workers, default_presets, gpus_to_use
from panopose_flows.start import choose_start, load_backbone, starting_model
from panopose_storage.files import Location, refuse_credentials, shown, to_path
from panopose_storage.remote.locks import locked
from panopose_storage.rendered import demo_place, write_demo_drive, write_demo_footage
from panopose_storage.runs.checkpoints import CHECKPOINT, START_FILE
from panopose_storage.runs.finished import finished_runs, runs_root
from panopose_storage.runs.folder import OutputFolder, output_path, read_record, with_defaults
from panopose_storage.sources import is_store
from panopose_storage.store import Store
from panopose_storage.store.intake import Intake, take_in

CAMERA_MODELS = {"pano": "equirectangular", "kitti": "pinhole"}
LATEST = "latest"
STORE = "store"
PRESETS_VERSION = "presets_version"
STARTED_FROM = "started-from.txt"
PUBLISHED = ("report.html", "metrics.json", "metrics.parquet", MODEL)
"""A run is finished when it has them all."""
RESULTS = (
    *PUBLISHED,
    f"checkpoints/{CHECKPOINT}",
    PRE_TRAINED,
    STARTED_FROM,
    START_FILE,
    "checkpoints/labels",
    "tensorboard/events.out.tfevents.*",
)
MODELS_ON_DISK = 9
"""The starting model, and two checkpoints at once. Each has the latest and best model and Adam's two moments."""


@dataclass(frozen=True)
class Outcome:
    verdict: str
    failed: bool
    """A run collapsed, or a study has a failed trial."""


class Unsuccessful(Exception):
    """Fails the flow run of an outcome that did. Its message is the verdict."""


@dataclass(frozen=True)
class Plan:
    folder: OutputFolder
    start: Model
    """The networks that training starts from, with the run's config."""
    workers: Workers
    base: str | None = None
    """The run that `start` comes from."""
    from_base: bool = False
    """Whether `start` has the weights of the base model."""
    news: str | None = None
    """A line that tells the user where the networks start from."""

    def begin(self) -> Outcome | None:
        """How the run went, if it is over; else the folder is made ready for it. Call while holding the folder."""
        if outcome := self._finished():
            return outcome
        self._check_room()
        if self.news:
            console.print(self.news)
        if self.base is not None:
            with publishing(self.folder.path) as folder:
                (folder / STARTED_FROM).write_text(shown(model_path(self.base)))
        return None

    def _finished(self) -> Outcome | None:
        if not all((self.folder.path / name).exists() for name in PUBLISHED):
            return None
        file = self.folder.path / "metrics.json"
        with suppress(ValueError, KeyError, TypeError):
            metrics = json.loads(file.read_bytes())
            return Outcome(metrics["verdict"], metrics["collapsed"])
        raise PanoPoseError(f"{file}: it was changed, and holds no verdict. Move it away to have it written again.")

    def _check_room(self) -> None:
        if not isinstance(path := self.folder.path, Path):
            return
        needed = MODELS_ON_DISK * sum(weights.nbytes for weights in self.start.method.state_dict().values())
        needed -= sum(file.stat().st_size for file in path.glob("checkpoints/**/*.safetensors"))
        if (free := shutil.disk_usage(path).free) < needed:
            raise PanoPoseError(
                f"{path}: the disk is too full: checkpoints need {needed / 1e6:,.0f} MB, and {free / 1e6:,.0f} MB "
                "are free. Free some space, or choose another --out."
            )


def plan_run(request: Request) -> tuple[Plan, Intake]:
    """Check the settings, the sources and the weights. Nothing is written but demo footage."""
    path, gpus = output_path(request.out), gpus_to_use(request.workers, request.gpu, request.cpu)
    method = request.method or DEFAULT_METHODS[CAMERA_MODELS[request.kind or "pano"]]
    preset = preset_of(request, gpus, [method])
    if not (request.sources or request.model or request.kind == "kitti"):  # before the demo footage is rendered
        as_released = began_as_released(request, preset)
        load_backbone(build_method(resolve_config(method, preset, request.overrides, as_released=as_released)))
    footage = list_footage(request, preset, request.method)
    run = _latest_run(request, footage.camera_model) if request.model == LATEST else request.model
    earlier = _earlier_model(run, path) if run is not None else None
    method = request.method or (earlier.config.method if earlier else DEFAULT_METHODS[footage.camera_model])
    preset = preset_of(request, gpus, [method])
    as_released = began_as_released(request, preset)
    start = choose_start(method, preset, request.overrides, footage, run, earlier, as_released)
    config = start.config
    workers = choose_workers(request.workers, gpus, config.train.batch_size)
    check_suits(config, footage)
    inputs = {"footage": footage.record(), "model": start.model and start.model.digest()}
    record = config.model_dump(mode="json") | {"inputs": inputs} | presets_mark(as_released)
    defaults = unsaved_settings(config)
    results = (*RESULTS, STORE) if store_is_in_the_way(path, record, defaults) else RESULTS
    read = (*footage.inputs, config.data.mask, None if start.is_base else run)
    folder = OutputFolder(path, "run", record, results, request.overwrite, defaults, read)
    return Plan(folder, starting_model(config, start.model), workers, run, start.is_base, start.news), footage


def plan_store(request: Request, demo_folder: str) -> tuple[DataSettings, Intake]:
    method, preset = DEFAULT_METHODS[CAMERA_MODELS[request.kind or "pano"]], request.preset or "quick"
    refuse_credentials(request.overrides)
    config = resolve_config(method, preset, request.overrides)
    return config.data, _take_in(request, config, demo_folder)


def preset_of(request: Request, gpus: int, methods: Collection[str] = ()) -> str:
    """A default that depended on the GPUs stays, so that a run resumes with `--cpu`, or on another machine."""
    if request.preset:
        return request.preset
    earlier = _earlier_record(request).get("preset")
    kept = [name for name in (*default_presets(0), *default_presets(1)) if name == earlier]
    return first_preset([*kept, *default_presets(gpus)], methods)


def began_as_released(request: Request, preset: str) -> bool:
    """Whether `out` holds work that 0.1.0 began with its preset of that name."""
    saved = _earlier_record(request)
    return saved.get("preset") == preset and PRESETS_VERSION not in saved


def presets_mark(as_released: bool) -> dict[str, int]:
    """For the record of a run or a study."""
    return {} if as_released else {PRESETS_VERSION: 2}


def _earlier_record(request: Request) -> dict[str, Any]:
    return {} if request.overwrite else read_record(output_path(request.out)) or {}


def list_footage(request: Request, preset: str, method: str | None, beneath: Iterable[str] = ()) -> Intake:
    """The one time that the sources are opened. The request's overrides win over those `beneath`.

    The default method follows the footage, so only the settings that all methods share are checked first.
    """
    refuse_credentials(request.overrides)
    shared = [one for one in (*beneath, *request.overrides) if one.startswith(("data.", "train."))]
    return _take_in(request, resolve_config(method, preset, shared), request.out)


def _take_in(request: Request, config: Config, demo_folder: str) -> Intake:
    sources = request.sources or [_demo_footage(request, config, demo_folder)]
    return take_in(sources, request.test, request.singles, *config.data.reading)


def _demo_footage(request: Request, config: Config, parent: str) -> str:
    is_drive = "pinhole" in (config.camera_model, CAMERA_MODELS[request.kind or "pano"])
    hall = output_path(parent) / "footage" / f"hall-{config.preset}"
    if not is_drive and began_as_released(request, config.preset) and hall.exists():  # 0.1.0's demo
        return str(hall)
    footage = "drive down a street" if is_drive else f"walk through a {demo_place(config.preset)}"
    console.print(f"Rendering a {footage}.")
    with locked(folder := output_path(parent) / "footage"):
        return str((write_demo_drive if is_drive else write_demo_footage)(folder, config.preset))


def _latest_run(request: Request, camera_model: str) -> str:
    """The newest sound run for such footage that lies beside `out`, or else among the deployments' runs.

    Once `out` is under way it stays the run that `out` started from, whatever has finished since.
    """
    path = output_path(request.out)
    if (chosen := path / STARTED_FROM).exists() and not request.overwrite:
        return chosen.read_text().strip()
    for folder in (path.parent, to_path(runs_root())):
        for run in reversed(finished_runs(folder)):
            suits = request.method in (None, run.method) and run.camera_model == camera_model
            if suits and not run.collapsed and str(run.path) != str(path):
                console.print(f"Going on from {shown(run.path)}.")
                return str(run.path)
    raise PanoPoseError(f"model=latest: no run for such footage has finished in {shown(folder)}. Train one first.")


def _earlier_model(run: str, out: Location) -> Model:
    if str(model_path(run)) in (str(out), str(out / MODEL)):
        raise PanoPoseError(f"{run}: a run cannot replace the model that it starts from. Choose another --out.")
    return load_model(run)


def check_suits(config: Config, intake: Intake) -> None:
    for sequence in intake.sequences.values():
        if (kind := sequence.camera.model) != config.camera_model:
            raise PanoPoseError(f"{sequence.location}: {_why_unsuited(config, kind)}")
        if not (sequence.camera.wraps or sequence.camera_height or config.data.camera_height):
            raise PanoPoseError(f"{sequence.location}: lengths follow from the camera's height. Give --camera-height.")


def _why_unsuited(config: Config, kind: str) -> str:
    if resolve_config(config.method, config.preset, [], camera_model=kind).camera_model == kind:
        return f"these frames are {kind}, and the networks are for {config.camera_model} ones. Give each kind its run."
    return f"{config.method} cannot learn from {kind} frames. Use {DEFAULT_METHODS[kind]}."


def store_is_in_the_way(out: Location, record: dict[str, Any], defaults: dict[str, Any]) -> bool:
    """A store only ever grows, so a run must not add to one that holds other footage, or was made in another way."""
    store, saved = out / STORE, read_record(out)
    if not store.exists() or _reads(record, store):
        return False
    if saved is None or saved["command"] not in ("run", "ablate"):
        return True
    if _reads(saved, store):
        raise PanoPoseError(f"{store}: the earlier run had this as a source, so it is kept. Choose another --out.")
    saved = with_defaults(saved, defaults)
    same = saved["data"] == record["data"] and saved["inputs"]["footage"] == record["inputs"]["footage"]
    return not same and is_store(store) and bool(Store.open(store).sequences)


def _reads(record: dict[str, Any], store: Location) -> bool:
    footage = record["inputs"]["footage"]
    return str(to_path(store)) in footage["sources"] + footage["test"]
