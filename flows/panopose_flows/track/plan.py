"""What `track` is asked to do, checked against the footage before anything is written."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from panopose.errors import MissingWeights, PanoPoseError
from panopose.settings import Projection, TrackSettings, check_camera_height, overridden, parse_intrinsics
from panopose.tracking.guide import Guide
from panopose_flows.track.clip import Clip
from panopose_storage.exports import EXPORTS, check_exports
from panopose_storage.files import Location
from panopose_storage.runs.folder import output_path
from panopose_storage.sources import Sequence, is_store, open_sequence
from panopose_storage.sources.picking import frames_between

if TYPE_CHECKING:
    from panopose.inference.model import Model
    from panopose.segmentation.segmenter import Segmenter


@dataclass(frozen=True)
class TrackRequest:
    """The arguments of `track`."""

    source: str
    out: str
    exports: list[str] | None
    camera_height: float | None
    start: str | None
    end: str | None
    max_frames: int | None
    run: str | None
    network_only: bool
    variant: str | None
    intrinsics: str | None
    projection: Projection | None
    mask: str | None
    overrides: list[str] | None
    overwrite: bool


@dataclass(frozen=True)
class TrackPlan:
    """The request, with what it leaves open settled by the footage or by default."""

    request: TrackRequest
    out: Location
    clip: Clip
    exports: list[str]
    camera_height: float | None
    variant: str | None
    model: "Model | None"

    @property
    def guide(self) -> Guide | None:
        return Guide(self.model, self.clip.camera) if self.model else None

    @cached_property
    def segmenter(self) -> "Segmenter | None":
        """None with `auto_mask=false`, or without DINOv2. It imports torch, so only an export with work to do asks."""
        if not self.clip.settings.auto_mask:
            return None
        from panopose.segmentation.segmenter import Segmenter

        try:
            return Segmenter(_device())
        except MissingWeights:
            return None


def plan_track(request: TrackRequest) -> TrackPlan:
    """Check the options, the footage and the model, in that order."""
    exports, run = list(dict.fromkeys(request.exports or [])), request.run
    if run is None and (option := "--network-only" if request.network_only else request.variant and "--variant"):
        raise PanoPoseError(f"{option}: there is no network. Name a finished run with --model.")
    check_camera_height(request.camera_height)
    if request.max_frames is not None and request.max_frames < 1:
        raise PanoPoseError(f"--max-frames {request.max_frames}: an export needs a frame. Give 1 or more.")
    check_exports(exports)
    settings = overridden(TrackSettings, TrackSettings().model_dump(), request.overrides or [])
    out, intrinsics = output_path(request.out), parse_intrinsics(request.intrinsics)

    sequence = _opener(request.source)(request.source, intrinsics, projection=request.projection, mask=request.mask)
    where, is_drive = sequence.location, not sequence.camera.wraps
    if str(out) == where:
        raise PanoPoseError(f"{out}: exports would be taken for footage here. Name a new folder as --out.")
    clip = Clip(sequence, settings, *frames_between(sequence, request.start, request.end))
    camera_height = request.camera_height or sequence.camera_height
    variant = request.variant or ("hem-train" if request.network_only and is_drive else None)
    if not is_drive and (variant or "video" in exports):
        raise PanoPoseError(f"{where}: {'--variant' if variant else '--export video'} is for drives, not panoramas.")
    if variant and (ranged := [name for name in exports if EXPORTS[name].is_range]):
        raise PanoPoseError(
            f"{where}: --export {ranged[0]} needs tracked points, and on a drive the network alone gives none. "
            "Leave out --variant and --network-only."
        )
    if variant and not camera_height:
        raise PanoPoseError(f"{where}: the network's lengths follow from the camera's height. Give --camera-height.")

    model = None if run is None else _model(run, variant, clip)
    return TrackPlan(request, out, clip, exports, camera_height, variant, model)


def _model(run: str, variant: str | None, clip: Clip) -> "Model":
    from panopose_flows.runtime.models import load_model
    from panopose_flows.track.variants import model_file

    file = model_file(run, variant, clip.settings.sync) if variant else run
    model = load_model(file, _device())
    if model.camera.model != clip.camera.model:
        kinds = f"{model.camera.model} frames, and these are {clip.camera.model}"
        raise PanoPoseError(f"{run}: this model is for {kinds}. Use another --model, or none.")
    if model.method.backbone:  # so that a machine that is offline is told before any work
        model.method.backbone.load()
    return model


def _device() -> str:
    from panopose_flows.runtime.workers import local_gpus

    return "cuda" if local_gpus() else "cpu"


def _opener(source: str) -> Callable[..., Sequence]:
    if not is_store(source):
        return open_sequence
    from panopose_storage.store.intake import open_stored  # other footage need not wait for Zarr's import

    return open_stored
