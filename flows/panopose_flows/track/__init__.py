"""A pose for every frame. It starts no Ray or Prefect, and imports torch only to join, for a model or for masks."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from upath import UPath

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Calibration
from panopose.intrinsics import Stated
from panopose.memory import keep_freed_memory
from panopose.settings import Projection
from panopose.tracking.result import Tracked
from panopose.tracking.tracker import track_frames
from panopose.tracking.verdict import why_nothing
from panopose_flows.runtime.failures import explain
from panopose_flows.runtime.terminal import conclude, console, progress_bar
from panopose_flows.track.chaining import chain_network
from panopose_flows.track.clip import Clip
from panopose_flows.track.folder import CLIPS, TrackFolder, claim_folder
from panopose_flows.track.joining import joined, on_earth
from panopose_flows.track.plan import NO_GPS, TrackPlan, TrackRequest, plan_track
from panopose_flows.track.writing import stamp_of, write_results
from panopose_storage.calibrating import Calibrated, check_shown, surest_lens
from panopose_storage.files import Location, matching, remove_below
from panopose_storage.tracked import load_tracked, save_tracked

_NO_ROAD = (
    "no road shows ahead, or the frames are over 3.5 camera heights apart, so lengths are not metres. "
    "Include a stretch where it shows."
)
_NO_GROUND = (
    "no ground plane shows beyond doubt, so lengths are not metres. "
    "Include a stretch over ground that has texture and does not reflect."
)
_GLANCE_WIDTH = 256

Attempt: TypeAlias = Tracked | str
"""A clip's own result, or why it has none."""
Tracker: TypeAlias = Callable[[TrackPlan, list[Clip]], Iterator[tuple[Clip, Attempt]]]


@dataclass(frozen=True)
class Outcome:
    tracked: Tracked
    verdict: str
    written: list[Location]
    refusals: list[str]
    """What was asked for and not done, with the reason."""

    def check(self) -> None:
        if self.refusals:
            raise PanoPoseError(" ".join(self.refusals))


def track(
    source: str | Iterable[str],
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
    intrinsics: Stated = None,
    projection: Projection | None = None,
    mask: str | None = None,
    gps: list[str] | str | None = None,
    gps_offset: float | None = None,
    overrides: list[str] | None = None,
    overwrite: bool = False,
) -> Tracked:
    """Pose the frames of a source or of several, and write the trajectory, a report and the exports.

    The keywords are the command's options. `run` is its `--model`, and `overrides` its `--set`.
    """
    options: dict[str, Any] = locals() | {"gps": _texts(gps or [])}
    outcome = run_track(plan_track(TrackRequest(_texts(options.pop("source")), **options)))
    conclude(outcome.verdict, outcome.written)
    outcome.check()
    return outcome.tracked


def _texts(paths: str | Iterable[str]) -> list[str]:
    return [str(paths)] if isinstance(paths, str | os.PathLike | UPath) else list(map(str, paths))


def in_turn(plan: TrackPlan, clips: list[Clip]) -> Iterator[tuple[Clip, Attempt]]:
    return ((clip, attempt(replace(plan, clips=[clip]))) for clip in clips)


def run_track(plan: TrackPlan, track_each: Tracker = in_turn) -> Outcome:
    """`track_each` gives the results of the clips that `--out` has none for."""
    keep_freed_memory()
    with claim_folder(plan) as folder:
        plan, own = _each_clip(plan, folder, track_each)
        tracked, notes = joined(plan, own)
        if not tracked.segments:  # nothing is kept, so that other photos need no --overwrite
            remove_below(plan.out, matching(plan.out, [CLIPS]))
            raise PanoPoseError(" ".join([f"{plan.footage.location}: {why_nothing(tracked)}", *plan.failures]))
        tracked, of_gps = on_earth(plan, tracked)
        is_placed, asked = any(segment.origin for segment in tracked.segments), plan.request.gps or []
        folder.record(plan.clips, has_gps=bool(asked) and (is_placed or NO_GPS in asked))
        is_plain = not plan.is_several and folder.founder is not None and stamp_of(tracked) == stamp_of(own[0])
        notes += [f"Left out: {failure}" for failure in plan.failures]
        verdict, written, refusals = write_results(plan, tracked, "" if is_plain else stamp_of(tracked), of_gps + notes)
    where = plan.footage.location
    has_lengths = tracked.segments[0].moves or (plan.guide is not None and bool(plan.exports))
    if plan.clip.camera_height and not tracked.is_metric and has_lengths:
        refusals.insert(0, f"{where}: {_NO_GROUND if plan.clip.camera.wraps else _NO_ROAD}")
    if asked and NO_GPS not in asked and not is_placed:
        refusals.insert(0, " ".join([f"{where}: --gps could not place it.", *of_gps]))
    return Outcome(tracked, verdict, written, plan.failures + refusals)


def _each_clip(plan: TrackPlan, folder: TrackFolder, track_each: Tracker) -> tuple[TrackPlan, list[Tracked]]:
    """The plan without the clips that fail, and the result of each that is left."""
    done = {clip.name: kept for clip in plan.clips if (kept := load_tracked(folder.file_of(clip)))}
    failures = dict[str, str]()
    for failure in plan.failures:
        console.print(f"Leaving out {failure}")
    plan, done = _with_one_lens(plan, done)
    if done:
        console.print(f"Resuming from the poses{f' of {len(done)} of the sources' * plan.is_several} in {plan.out}.")
    for clip, result in track_each(plan, [clip for clip in plan.clips if clip.name not in done]):
        if isinstance(result, str):
            failures[clip.name] = result
        else:
            save_tracked(folder.file_of(clip), result)
            done[clip.name] = result
    reasons = plan.failures + [failures[clip.name] for clip in plan.clips if clip.name in failures]
    if not done:
        raise PanoPoseError(" ".join(reasons))
    if failures:
        plan = replace(plan, clips=[clip for clip in plan.clips if clip.name in done], failures=reasons)
    return plan, [done[clip.name] for clip in plan.clips]


def _with_one_lens(plan: TrackPlan, done: dict[str, Tracked]) -> tuple[TrackPlan, dict[str, Tracked]]:
    """Clips share a camera, and a network needs it from the first frame. Results through another lens are dropped."""
    if plan.clip.sequence.calibration == Calibration.FIXED or not (plan.is_several or plan.model):
        return plan, done
    waiting = [(clip.sequence, clip.indices) for clip in plan.clips if clip.name not in done]
    lens = surest_lens(waiting, plan.clip.camera.width, (kept.lens for kept in done.values()), console.print)
    if lens is None:
        return plan, done
    if plan.variant:
        check_shown(lens, plan.footage.location)
    alike = (name for name, kept in done.items() if (kept.lens or kept).camera == lens.camera)
    return replace(plan, lens=lens), {name: replace(done[name], lens=lens) for name in alike}


def attempt(plan: TrackPlan) -> Attempt:
    """Of the plan's first clip."""
    try:
        return _tracked(plan)
    except PanoPoseError as error:
        if type(error) is not PanoPoseError or explain(error, plan.out) != str(error):  # no fault of the clip's
            raise
        return str(error)


def _tracked(plan: TrackPlan) -> Tracked:
    """By a variant of the ground-relative paper, by the network alone, or from geometry with the network's help."""
    if plan.lens:
        plan = replace(plan, clips=[replace(plan.clip, sequence=Calibrated(plan.clip.sequence, plan.lens))])
    title = "Reading" if plan.clip.is_tour else "Tracking"
    with progress_bar(f"{title} {plan.clip.name}" if plan.is_several else title) as show:
        clip, guide, height = replace(plan.clip, show=show), plan.guide, plan.clip.camera_height
        if clip.is_tour:  # each photo is decoded, so that a damaged one fails its tour and not the join of all
            small = replace(clip, settings=clip.settings.model_copy(update={"width": _GLANCE_WIDTH}))
            return Tracked.of_photos(clip.camera, [record for record, _ in small.frames()])
        if plan.model and plan.variant and height:
            from panopose_flows.track.variants import track_variant

            tracked = track_variant(clip, plan.model, plan.variant, height)
        elif guide and plan.request.network_only:
            tracked = chain_network(clip, guide, height, plan.out)
        else:
            tracked = track_frames(
                clip.frames(),
                clip.camera,
                guide=guide,
                auto_mask=clip.settings.auto_mask,
                camera_height=height,
                calibration=clip.sequence.calibration,
                show=show,
            )
    if not tracked.segments:
        raise PanoPoseError(f"{clip.sequence.location}: {why_nothing(tracked)}")
    return replace(tracked, lens=plan.lens or tracked.lens)
