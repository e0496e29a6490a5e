"""The output folder of `track`: the trajectory, the report, the other parts and the exports."""

import re
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from panopose.errors import PanoPoseError
from panopose.settings import TrackSettings
from panopose.tracking.result import Segment, Tracked
from panopose.tracking.verdict import doubts_of_exports, write_verdict
from panopose_flows.report.page import REPORT, publishing, tell_kept
from panopose_flows.report.track import publish_track_report
from panopose_flows.runtime.terminal import console, progress_bar
from panopose_flows.track.chaining import STEPS
from panopose_flows.track.plan import TrackPlan
from panopose_flows.track.preview import keep_preview, load_preview, preview_stamp
from panopose_storage.exports import EXPORTS, MAX_FRAMES, Scene, write_export
from panopose_storage.exports.dense import Dense
from panopose_storage.exports.dense.kept import KEPT
from panopose_storage.exports.images import IMAGES, MASKS
from panopose_storage.files import Location
from panopose_storage.runs.folder import OutputFolder, check_spared
from panopose_storage.runs.ledger import ListedFolder
from panopose_storage.runs.tracked import TRACKED
from panopose_storage.trajectory import write_tum

TRAJECTORY, PARTS = "trajectory.txt", "parts"
_OF_EXPORTS = {"depth_width"}
"""Settings on which the poses do not depend."""
_UNMASKED = "people not masked"


@dataclass(frozen=True)
class _Recipe:
    """What an export was written with, as its list of files words it."""

    max_frames: int | None
    depth_width: int | None
    unmasked: bool = False
    """Whether people were to be masked, and DINOv2 was missing."""

    @classmethod
    def parse(cls, text: str) -> "_Recipe":
        frames, width = (re.search(rf"{option}(\d+)", text) for option in ("--max-frames ", "depth_width="))
        return cls(int(frames[1]) if frames else None, int(width[1]) if width else None, _UNMASKED in text)

    def __str__(self) -> str:
        options = {"--max-frames ": self.max_frames, "--set depth_width=": self.depth_width}
        words = [f"{option}{value}" for option, value in options.items() if value]
        return " ".join(words + [f"and {_UNMASKED}"] * self.unmasked)


def claim_folder(plan: TrackPlan) -> AbstractContextManager[None]:
    """Hold `--out`, unless its results came from other footage or settings, or an input would be replaced."""
    request, clip, sequence, out = plan.request, plan.clip, plan.clip.sequence, plan.out
    model = plan.model and plan.model.digest()
    record = clip.settings.model_dump(exclude=_OF_EXPORTS) | {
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
    results = (REPORT, TRAJECTORY, *listed, STEPS, TRACKED, KEPT)
    defaults = TrackSettings().model_dump(exclude=_OF_EXPORTS)
    return OutputFolder(out, "track", record, results, request.overwrite, defaults, inputs).claim()


def write_results(plan: TrackPlan, tracked: Tracked) -> tuple[str, list[Location], list[str]]:
    """The verdict, what was written, and why the rest was not. One refusal does not hold up the others."""
    out, scene = plan.out, _scene(plan, tracked)
    names = [PARTS] * bool(scene.others) + plan.exports
    verdict, preview = _verdict(plan, tracked), preview_stamp(out)
    _publish(plan, tracked, verdict)  # the exports may take long
    refusals = {name: _fill(name, scene, plan) for name in names}
    if (verdict, preview) != ((verdict := _verdict(plan, tracked)), preview_stamp(out)):
        _publish(plan, tracked, verdict)
    _tell_of_other_widths(plan, scene.depth_camera.width)
    written = [out / name for name in (REPORT, TRAJECTORY, *names) if not refusals.get(name)]
    return verdict, written, list(filter(None, refusals.values()))


def _scene(plan: TrackPlan, tracked: Tracked) -> Scene:
    clip = plan.clip
    model = plan.model if clip.camera.wraps else None  # a drive's network knows only the road's plane

    def of(segment: Segment) -> Scene:
        part = replace(tracked, segments=[segment])
        dense = Dense(clip.sequence, part, clip.settings.depth_width, plan.out / KEPT, lambda: plan.segmenter, model)
        return Scene(clip.sequence, part, plan.request.max_frames or MAX_FRAMES, dense=dense)

    main, *others = map(of, tracked.segments)
    return replace(main, others=tuple(others))


def _verdict(plan: TrackPlan, tracked: Tracked) -> str:
    """It goes by what lies in the folder, so a later command says what still holds."""
    recipes, has_network = _dense_recipes(plan.out), bool(plan.model) and plan.clip.camera.wraps
    doubts = doubts_of_exports(
        tracked,
        by_stereo_alone=bool(recipes.keys() & {"depth", "confidence"}) and not has_network,
        known=_known_share(plan.out, tracked) if any(EXPORTS[name].is_range for name in recipes) else None,
        unmasked=[name for name, recipe in recipes.items() if recipe.unmasked],
        earlier=[name for name, recipe in recipes.items() if not recipe.depth_width],
    )
    return " ".join([write_verdict(tracked), *doubts])


def _known_share(out: Location, tracked: Tracked) -> float | None:
    """Of the pixels in the report's frames that are neither people nor sky."""
    shown = load_preview(out, tracked)[1]
    hidden = sum(mask.sum() for one in shown for mask in (one.people, one.sky) if mask is not None)
    known, pixels = sum(np.count_nonzero(one.range) for one in shown), sum(one.range.size for one in shown)
    return known / max(pixels - hidden, 1) if shown else None


def _dense_recipes(out: Location) -> dict[str, _Recipe]:
    folders = {name: ListedFolder(out / name) for name, export in EXPORTS.items() if export.is_dense}
    return {name: _Recipe.parse(folder.recipe) for name, folder in folders.items() if folder.has_files()}


def _tell_of_other_widths(plan: TrackPlan, width: int) -> None:
    asks_for_range = any(EXPORTS[name].is_dense for name in plan.exports)
    if asks_for_range or "depth_width" in "".join(plan.request.overrides or []):
        for name, recipe in _dense_recipes(plan.out).items():
            if name not in plan.exports and recipe.depth_width not in (None, width):
                console.print(
                    f"{plan.out / name} is still of depth_width={recipe.depth_width}. --export {name} writes it again."
                )


def _publish(plan: TrackPlan, tracked: Tracked, verdict: str) -> None:
    with publishing(plan.out) as folder:
        _write_trajectory(folder / TRAJECTORY, tracked)
        publish_track_report(folder, plan.clip.sequence.name, tracked, verdict, *load_preview(plan.out, tracked))


def _fill(name: str, scene: Scene, plan: TrackPlan) -> str | None:
    """Write what `PARTS` or an export lacks, or all of it if it is out of date. Returns why it cannot."""
    folder, export = ListedFolder(plan.out / name), EXPORTS.get(name)
    had, is_dense = _Recipe.parse(folder.recipe), bool(export and export.is_dense)
    wanted = _Recipe(
        scene.max_frames if export and export.has_images else None, scene.depth_camera.width if is_dense else None
    )
    # Only where it matters is DINOv2 looked for. What an earlier version wrote stays while it is whole.
    is_stale = had.depth_width not in (None, wanted.depth_width) or bool(had.unmasked and plan.segmenter)
    has_other_frames = had.max_frames != wanted.max_frames
    if (has_other_frames and folder.is_whole()) or ((has_other_frames or is_stale) and folder.changed()):
        return f"{folder.path}: it was written with {had}. Remove the folder to have it written again."
    if is_stale or folder.needs_writing():
        wanted = replace(wanted, unmasked=is_dense and plan.clip.settings.auto_mask and not plan.segmenter)
        if wanted.unmasked and had.depth_width and not had.unmasked and folder.has_files():
            return (
                f"{folder.path}: its people are masked, and without DINOv2 they would not be. "
                "Run `panopose fetch-weights` with a connection, or remove the folder."
            )
        if is_stale and folder.has_files():
            console.print(f"Writing {folder.path} again, since it was written with {had}.")
        try:
            with folder.writing(str(wanted)) as partial:
                _write(name, scene, partial)
                if is_dense:
                    keep_preview(plan.out, scene)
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
