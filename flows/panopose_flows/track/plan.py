"""What `track` is asked to do, checked against the footage before anything is written."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from panopose.errors import MissingWeights, PanoPoseError
from panopose.intrinsics import Stated, read_intrinsics
from panopose.settings import Projection, TrackSettings, check_camera_height, overridden
from panopose.tracking.guide import Guide
from panopose.tracking.result import LensFit
from panopose_flows.track.clip import Clip
from panopose_flows.track.sources import check_one_camera, in_its_order, open_sources, unique_names
from panopose_storage.exports import EXPORTS, check_exports
from panopose_storage.files import Location, describe, refuse_credentials, shown, to_path
from panopose_storage.runs.folder import output_path
from panopose_storage.sources import Intrinsics, Sequence
from panopose_storage.sources.gps import check_gpx, read_fixes
from panopose_storage.sources.picking import Several, frames_between

if TYPE_CHECKING:
    from panopose.inference.model import Model
    from panopose.segmentation.segmenter import Segmenter

NO_GPS = "none"


@dataclass(frozen=True)
class TrackRequest:
    """The arguments of `track`."""

    sources: list[str]
    out: str
    exports: list[str] | None
    camera_height: float | None
    start: str | None
    end: str | None
    max_frames: int | None
    run: str | None
    network_only: bool
    variant: str | None
    intrinsics: Stated
    projection: Projection | None
    mask: str | None
    gps: list[str] | None
    gps_offset: float | None
    overrides: list[str] | None
    overwrite: bool


@dataclass(frozen=True)
class TrackPlan:
    """The request, with what it leaves open settled by the footage or by default."""

    request: TrackRequest
    out: Location
    clips: list[Clip]
    failures: list[str]
    """Why the other sources cannot be used."""
    is_several: bool
    """Whether there are several, with those that fail. It sets the layout of the results."""
    exports: list[str]
    variant: str | None
    model: "Model | None"
    lens: LensFit | None = None
    """That of all the clips, if it is found before they are tracked."""

    @property
    def clip(self) -> Clip:
        """The first. All have its settings and its kind of camera."""
        return self.clips[0]

    @property
    def footage(self) -> Sequence | Several:
        return Several({clip.name: clip.sequence for clip in self.clips}) if self.is_several else self.clip.sequence

    @property
    def inputs(self) -> tuple[str | None, ...]:
        """All that is read."""
        request, gpx = self.request, (one for one in self.request.gps or [] if one != NO_GPS)
        return *request.sources, *(clip.sequence.location for clip in self.clips), request.mask, request.run, *gpx

    @cached_property
    def network(self) -> "Model | None":
        """What joins by appearance. None without DINOv2. It imports torch, so only a join with work to do asks."""
        from panopose.inference.model import site_network

        try:
            network = site_network(self.model, _device())
            if network.method.backbone:
                network.method.backbone.load()
        except MissingWeights:
            return None
        return network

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
    option = "--network-only" if request.network_only else request.variant and "--variant"
    if run is None and option:
        raise PanoPoseError(f"{option}: there is no network. Name a finished run with --model.")
    check_camera_height(request.camera_height)
    if request.max_frames is not None and request.max_frames < 1:
        raise PanoPoseError(f"--max-frames {request.max_frames}: an export needs a frame. Give 1 or more.")
    check_exports(exports)
    settings = overridden(TrackSettings, TrackSettings().model_dump(), request.overrides or [])
    out, intrinsics = output_path(request.out), read_intrinsics(request.intrinsics, request.projection)

    gpx = _gpx_files(request)

    clips, failures = _clips(request, settings, intrinsics, gpx)
    clip, is_several = clips[0], len(clips) + len(failures) > 1
    where, is_drive = clip.sequence.location, not clip.camera.wraps
    if any(str(out) == one.sequence.location for one in clips):
        raise PanoPoseError(f"{out}: exports would be taken for footage here. Name a new folder as --out.")
    if is_several and option:
        raise PanoPoseError(f"{option}: it chains the frames of one clip. Track each source into its own --out.")
    if is_several and request.mask and describe(to_path(request.mask)).is_folder:
        raise PanoPoseError(
            f"--mask {shown(request.mask)}: a folder of masks is for one source. "
            "Give one image for all, or put masks/ beside each source's frames."
        )
    variant = request.variant or ("hem-train" if request.network_only and is_drive else None)
    if not is_drive and (variant or "video" in exports):
        raise PanoPoseError(f"{where}: {'--variant' if variant else '--export video'} is for drives, not panoramas.")
    if variant and (ranged := [name for name in exports if EXPORTS[name].is_range]):
        raise PanoPoseError(
            f"{where}: --export {ranged[0]} needs tracked points, and on a drive the network alone gives none. "
            "Leave out --variant and --network-only."
        )
    if variant and not clip.camera_height:
        raise PanoPoseError(f"{where}: the network's lengths follow from the camera's height. Give --camera-height.")
    if "geojson" in exports and all(one.fixes is None for one in clips):
        raise PanoPoseError(f"{where}: --export geojson needs GPS, and there is none. Give a GPX file with --gps.")

    model = None if run is None else _model(run, variant, clip)
    plan = TrackPlan(request, out, clips, failures, is_several, exports, variant, model)
    if (tour := next((one for one in clips if one.is_tour), None)) and not plan.network:
        raise PanoPoseError(
            f"{tour.sequence.location}: these are photos in no order, and joining them needs the weights of DINOv2, "
            "which are not cached and could not be downloaded. Run `panopose fetch-weights` with a connection."
        )
    return plan


def _gpx_files(request: TrackRequest) -> list[str] | None:
    """None if no GPS is to be used, not even that in the photos."""
    given = request.gps or []
    files = [one for one in given if one != NO_GPS]
    if files and NO_GPS in given:
        raise PanoPoseError(f"--gps {NO_GPS}: it turns GPS off, and a file is given too. Leave one out.")
    if request.gps_offset is not None and not files:
        raise PanoPoseError("--gps-offset: it pairs a GPX file with the footage, and there is none. Give --gps FILE.")
    check_gpx(files)
    return None if NO_GPS in given else files


def _clips(
    request: TrackRequest, settings: TrackSettings, intrinsics: Intrinsics | None, gpx: list[str] | None
) -> tuple[list[Clip], list[str]]:
    """At least one, and why the others cannot be used."""
    if not request.sources:
        raise PanoPoseError("No source was given. Name a video or a folder.")
    refuse_credentials(request.sources)
    sequences, failures = open_sources(request.sources, intrinsics, request.projection, request.mask)
    clips = []
    if sequences:
        check_one_camera(sequences)
    for sequence, name in zip(sequences, unique_names(sequences) if sequences else [], strict=True):
        try:
            start, stop = frames_between(sequence, request.start, request.end)
            fixes = None if gpx is None else read_fixes(sequence, gpx, request.gps_offset)
            height = request.camera_height or sequence.camera_height
            clip = Clip(sequence, settings, start, stop, name, height, fixes=fixes)
            clips.append(clip if request.network_only else in_its_order(clip))
        except PanoPoseError as error:
            failures.append(str(error))
    if not clips:
        first, *others = dict.fromkeys(failures)
        raise PanoPoseError(first + f" Nor can the other {len(others)} be used." * bool(others))
    return clips, failures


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
