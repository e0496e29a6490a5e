"""A pose for every frame. It starts neither Ray nor Prefect, and imports torch only for a model."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from panopose.errors import PanoPoseError
from panopose.memory import keep_freed_memory
from panopose.settings import Projection, TrackSettings, check_camera_height, overridden, parse_intrinsics
from panopose.tracking.guide import Guide
from panopose.tracking.result import Segment, Tracked
from panopose.tracking.tracker import track_frames
from panopose.tracking.verdict import why_nothing, write_verdict
from panopose_flows.clip import STEPS, Clip, chain_network
from panopose_flows.report.page import REPORT, publishing, tell_kept
from panopose_flows.report.track import publish_track_report
from panopose_flows.runtime.terminal import conclude, console, progress_bar
from panopose_storage.exports import EXPORTS, MAX_FRAMES, Scene, check_exports, write_export
from panopose_storage.exports.images import IMAGES, MASKS
from panopose_storage.files import Location
from panopose_storage.runs.folder import OutputFolder, check_spared, output_path
from panopose_storage.runs.ledger import ListedFolder
from panopose_storage.runs.tracked import load_tracked, save_tracked
from panopose_storage.sources import open_sequence
from panopose_storage.sources.picking import frames_between
from panopose_storage.trajectory import write_tum

if TYPE_CHECKING:
    from panopose.inference.model import Model

TRAJECTORY, PARTS, TRACKED = "trajectory.txt", "parts", ".tracked.npz"
_NO_ROAD = (
    "no road shows ahead, or the frames are over 5 m apart, so lengths are not metres. "
    "Include a stretch where it shows."
)
_NO_GROUND = (
    "no ground plane shows beyond doubt, so lengths are not metres. "
    "Include a stretch over ground that has texture and does not reflect."
)


def track(
    source: str,
    out: str,
    *,
    exports: list[str] | None = None,
    camera_height: float | None = None,
    start: str | None = None,
    end: str | None = None,
    max_frames: int | None = None,
    run: str | None = None,
    network_only: bool = False,
    variant: str | None = None,
    intrinsics: str | None = None,
    projection: Projection | None = None,
    mask: str | None = None,
    overrides: list[str] | None = None,
    overwrite: bool = False,
) -> Tracked:
    exports, max_frames = list(dict.fromkeys(exports or [])), MAX_FRAMES if max_frames is None else max_frames
    _check_options(
        exports, camera_height, max_frames, run, "--network-only" if network_only else variant and "--variant"
    )
    settings = overridden(TrackSettings, TrackSettings().model_dump(), overrides or [])
    path = output_path(out)
    sequence = open_sequence(source, parse_intrinsics(intrinsics), projection=projection, mask=mask)
    if str(path) == sequence.location:
        raise PanoPoseError(f"{path}: exports would be taken for footage here. Name a new folder as --out.")
    clip = Clip(sequence, settings, *frames_between(sequence, start, end))
    camera_height, is_drive = camera_height or sequence.camera_height, not sequence.camera.wraps
    variant = variant or ("hem-train" if network_only and is_drive else None)
    _check_footage(clip, exports, camera_height, variant, has_model=run is not None)
    model = _model(run, variant, clip) if run is not None else None
    guide = Guide(model, clip.camera) if model else None
    record = settings.model_dump() | {
        "camera_height": camera_height,
        "variant": variant,
        "network_only": network_only,
        "frames": [clip.start, clip.stop],
        "inputs": {"source": sequence.location, "footage": sequence.fingerprint(), "model": model and model.digest()},
    }
    inputs = (source, sequence.location, mask, run)
    with_images = [path / name for name in exports if EXPORTS[name].has_images]
    check_spared(inputs, [export / kind for export in with_images for kind in (IMAGES, MASKS)], path)
    with OutputFolder(path, "track", record, _results(path), overwrite, TrackSettings().model_dump(), inputs).claim():
        if tracked := load_tracked(path / TRACKED):
            console.print(f"Resuming from the poses in {path}.")
        else:
            tracked = _tracked(clip, model, network_only, variant, camera_height, path)
            save_tracked(path / TRACKED, tracked)
        verdict = write_verdict(tracked)
        with publishing(path) as folder:
            _write_trajectory(folder / TRAJECTORY, tracked, tracked.segments[0])
            publish_track_report(folder, sequence.name, tracked, verdict)
        scene = _scene(clip, tracked, max_frames, None if is_drive else guide)
        folders = {name: _fill(name, scene, path) for name in [PARTS] * bool(scene.others) + exports}
    refusals, written = list(filter(None, folders.values())), [name for name in folders if not folders[name]]
    conclude(verdict, [path / name for name in (REPORT, TRAJECTORY, *written)])
    if camera_height and not tracked.is_metric and tracked.segments[0].moves:
        refusals.insert(0, f"{sequence.location}: {_NO_ROAD if is_drive else _NO_GROUND}")
    if refusals:
        raise PanoPoseError(" ".join(refusals))
    return tracked


def _check_options(
    exports: list[str], camera_height: float | None, max_frames: int, run: str | None, needs_run: str | None
) -> None:
    if needs_run and run is None:
        raise PanoPoseError(f"{needs_run}: there is no network. Name a finished run with --model.")
    check_camera_height(camera_height)
    if max_frames < 1:
        raise PanoPoseError(f"--max-frames {max_frames}: an export needs a frame. Give 1 or more.")
    check_exports(exports, has_model=run is not None)


def _check_footage(
    clip: Clip, exports: list[str], camera_height: float | None, variant: str | None, has_model: bool
) -> None:
    where = clip.sequence.location
    if clip.camera.wraps and (variant or "video" in exports):
        raise PanoPoseError(f"{where}: {'--variant' if variant else '--export video'} is for drives, not panoramas.")
    if variant and not camera_height:
        raise PanoPoseError(f"{where}: the network's lengths follow from the camera's height. Give --camera-height.")
    check_exports(exports, has_model and clip.camera.wraps)


def _model(run: str, variant: str | None, clip: Clip) -> "Model":
    import torch

    from panopose_flows.runtime.models import load_model
    from panopose_flows.variants import model_file

    file = model_file(run, variant, clip.settings.sync) if variant else run
    model = load_model(file, "cuda" if torch.cuda.is_available() else "cpu")
    if model.camera.model != clip.camera.model:
        kinds = f"{model.camera.model} frames, and these are {clip.camera.model}"
        raise PanoPoseError(f"{run}: this model is for {kinds}. Use another --model, or none.")
    return model


def _results(out: Location) -> tuple[str, ...]:
    listed = (pattern for name in (PARTS, *EXPORTS) for pattern in ListedFolder(out / name).patterns)
    return (REPORT, TRAJECTORY, *listed, STEPS, TRACKED)


def _tracked(
    clip: Clip,
    model: "Model | None",
    network_only: bool,
    variant: str | None,
    camera_height: float | None,
    out: Location,
) -> Tracked:
    keep_freed_memory()
    with progress_bar("Tracking") as show:
        clip, guide = replace(clip, show=show), Guide(model, clip.camera) if model else None
        if model and variant and camera_height:
            from panopose_flows.variants import track_variant

            return track_variant(clip, model, variant, camera_height)
        if guide and network_only:
            tracked = chain_network(clip, guide, camera_height, out)
        else:
            tracked = track_frames(
                clip.frames(),
                clip.camera,
                guide=guide,
                auto_mask=clip.auto_mask,
                camera_height=camera_height,
                show=show,
            )
    if not tracked.segments:
        raise PanoPoseError(f"{clip.sequence.location}: {why_nothing(tracked)}")
    return tracked


def _write_trajectory(path: Path, tracked: Tracked, segment: Segment) -> None:
    write_tum(path, np.array([tracked.frames[frame].time for frame in segment.frames]), segment.T_world_camera)


def _scene(clip: Clip, tracked: Tracked, max_frames: int, guide: Guide | None) -> Scene:
    parts = (replace(tracked, segments=[segment]) for segment in tracked.segments)
    main, *others = (Scene(clip.sequence, one, max_frames, clip.ranges(one, guide) if guide else None) for one in parts)
    return replace(main, others=tuple(others))


def _fill(name: str, scene: Scene, out: Location) -> str | None:
    """Write what `PARTS` or an export lacks. Returns why it cannot, so that one refusal does not hold up the others."""
    folder = ListedFolder(out / name)
    recipe = f"--max-frames {scene.max_frames}" if name in EXPORTS and EXPORTS[name].has_images else ""
    if folder.recipe != recipe and (folder.is_whole() or folder.changed()):
        return f"{folder.path}: it was written with {folder.recipe}. Remove the folder to have it written again."
    if folder.needs_writing():
        try:
            with folder.writing(recipe) as partial:
                _write(name, scene, partial)
        except PanoPoseError as error:
            return str(error)
    tell_kept(folder.changed(), folder.missing())
    return None


def _write(name: str, scene: Scene, folder: Path) -> None:
    if name == PARTS:
        for number, part in enumerate(scene.others, start=2):
            _write_trajectory(folder / f"{number}.txt", part.tracked, part.segment)
    else:
        with progress_bar(f"Exporting {name}") as show:
            write_export(name, scene, folder, show)
