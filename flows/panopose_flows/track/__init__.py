"""A pose for every frame. It starts neither Ray nor Prefect, and imports torch only for a model or for masks."""

from dataclasses import replace

from panopose.errors import PanoPoseError
from panopose.memory import keep_freed_memory
from panopose.settings import Projection
from panopose.tracking.result import Tracked
from panopose.tracking.tracker import track_frames
from panopose.tracking.verdict import why_nothing
from panopose_flows.runtime.terminal import conclude, console, progress_bar
from panopose_flows.track.chaining import chain_network
from panopose_flows.track.plan import TrackPlan, TrackRequest, plan_track
from panopose_flows.track.writing import claim_folder, write_results
from panopose_storage.runs.tracked import TRACKED, load_tracked, save_tracked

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
    """Pose the frames of `source`, and write the trajectory, a report and the exports.

    The keywords are the command's options. `run` is its `--model`, and `overrides` its `--set`.
    """
    plan = plan_track(TrackRequest(**locals()))
    keep_freed_memory()
    with claim_folder(plan):
        if tracked := load_tracked(plan.out / TRACKED):
            console.print(f"Resuming from the poses in {plan.out}.")
        else:
            tracked = _tracked(plan)
            save_tracked(plan.out / TRACKED, tracked)
        verdict, written, refusals = write_results(plan, tracked)
    conclude(verdict, written)
    has_lengths = tracked.segments[0].moves or (plan.guide is not None and bool(plan.exports))
    if plan.camera_height and not tracked.is_metric and has_lengths:
        refusals.insert(0, f"{plan.clip.sequence.location}: {_NO_GROUND if plan.clip.camera.wraps else _NO_ROAD}")
    if refusals:
        raise PanoPoseError(" ".join(refusals))
    return tracked


def _tracked(plan: TrackPlan) -> Tracked:
    """By a variant of the ground-relative paper, by the network alone, or from geometry with the network's help."""
    with progress_bar("Tracking") as show:
        clip, guide, height = replace(plan.clip, show=show), plan.guide, plan.camera_height
        if plan.model and plan.variant and height:
            from panopose_flows.track.variants import track_variant

            tracked = track_variant(clip, plan.model, plan.variant, height)
        elif guide and plan.request.network_only:
            tracked = chain_network(clip, guide, height, plan.out)
        else:
            auto_mask = clip.settings.auto_mask
            tracked = track_frames(
                clip.frames(), clip.camera, guide=guide, auto_mask=auto_mask, camera_height=height, show=show
            )
    if not tracked.segments:
        raise PanoPoseError(f"{clip.sequence.location}: {why_nothing(tracked)}")
    return tracked
