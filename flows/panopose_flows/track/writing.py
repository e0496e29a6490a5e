"""The output folder of `track`: the trajectory, the report, the other parts and the exports."""

from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from panopose.errors import PanoPoseError
from panopose.settings import TrackSettings
from panopose.tracking.result import Tracked
from panopose_flows.report.page import REPORT, publishing, tell_kept
from panopose_flows.report.track import publish_track_report
from panopose_flows.runtime.terminal import progress_bar
from panopose_flows.track.chaining import STEPS
from panopose_flows.track.plan import TrackPlan
from panopose_storage.exports import EXPORTS, MAX_FRAMES, Scene, write_export
from panopose_storage.exports.images import IMAGES, MASKS
from panopose_storage.files import Location
from panopose_storage.runs.folder import OutputFolder, check_spared
from panopose_storage.runs.ledger import ListedFolder
from panopose_storage.trajectory import write_tum

TRAJECTORY, PARTS, TRACKED = "trajectory.txt", "parts", ".tracked.npz"


def claim_folder(plan: TrackPlan) -> AbstractContextManager[None]:
    """Hold `--out`, unless its results came from other footage or settings, or an input would be replaced."""
    request, clip, sequence, out = plan.request, plan.clip, plan.clip.sequence, plan.out
    model = plan.model and plan.model.digest()
    record = clip.settings.model_dump() | {
        "camera_height": plan.camera_height,
        "variant": plan.variant,
        "network_only": request.network_only,
        "frames": [clip.start, clip.stop],
        "inputs": {"source": sequence.location, "footage": sequence.fingerprint(), "model": model},
    }
    inputs = (request.source, sequence.location, request.mask, request.run)
    with_images = [out / name for name in plan.exports if EXPORTS[name].has_images]
    check_spared(inputs, [export / kind for export in with_images for kind in (IMAGES, MASKS)], out)
    listed = (pattern for name in (PARTS, *EXPORTS) for pattern in ListedFolder(out / name).patterns)
    results = (REPORT, TRAJECTORY, *listed, STEPS, TRACKED)
    return OutputFolder(out, "track", record, results, request.overwrite, TrackSettings().model_dump(), inputs).claim()


def publish(plan: TrackPlan, tracked: Tracked, verdict: str) -> list[Location]:
    with publishing(plan.out) as folder:
        _write_trajectory(folder / TRAJECTORY, tracked)
        publish_track_report(folder, plan.clip.sequence.name, tracked, verdict)
    return [plan.out / REPORT, plan.out / TRAJECTORY]


def write_folders(plan: TrackPlan, tracked: Tracked) -> tuple[list[Location], list[str]]:
    """The folders that were written, and why the others were not. One refusal does not hold up the rest."""
    guide = plan.guide if plan.clip.camera.wraps else None
    scene = plan.clip.scene(tracked, guide, plan.request.max_frames or MAX_FRAMES)
    refusals = {name: _fill(name, scene, plan.out) for name in [PARTS] * bool(scene.others) + plan.exports}
    return [plan.out / name for name in refusals if not refusals[name]], list(filter(None, refusals.values()))


def _fill(name: str, scene: Scene, out: Location) -> str | None:
    """Write what `PARTS` or an export lacks. Returns why it cannot."""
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
            _write_trajectory(folder / f"{number}.txt", part.tracked)
    else:
        with progress_bar(f"Exporting {name}") as show:
            write_export(name, scene, folder, show)


def _write_trajectory(path: Path, tracked: Tracked) -> None:
    main = tracked.segments[0]
    write_tum(path, np.array([tracked.frames[frame].time for frame in main.frames]), main.T_world_camera)
