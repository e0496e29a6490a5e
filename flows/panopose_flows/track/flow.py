"""`track` as a Prefect flow. Each clip is tracked in a Ray task, and the rest is as on one machine."""

from collections.abc import Iterator
from dataclasses import replace

import ray
from prefect import flow, get_run_logger

from panopose.inference.model import names_base
from panopose.memory import keep_freed_memory
from panopose.settings import Projection
from panopose_flows.request import Texts, listed
from panopose_flows.runtime.failures import explain, root_cause
from panopose_flows.runtime.models import load_model
from panopose_flows.runtime.ray_cluster import check_shared, ray_cluster
from panopose_flows.runtime.tasks import dated_folder, reported
from panopose_flows.runtime.terminal import progress_bar
from panopose_flows.track import Attempt, attempt, run_track
from panopose_flows.track.clip import Clip
from panopose_flows.track.plan import TrackPlan, TrackRequest, plan_track
from panopose_storage.files import shown, to_path
from panopose_storage.remote.locks import locked
from panopose_storage.rendered import write_demo_footage
from panopose_storage.runs.folder import output_path

RETRIES = 2
"""Of a task whose worker or node is lost."""


@flow(name="track")
def track(
    sources: Texts = None,
    out: str | None = None,
    exports: Texts = None,
    camera_height: float | None = None,
    projection: Projection | None = None,
    intrinsics: str | None = None,
    mask: str | None = None,
    start: str | float | None = None,
    end: str | float | None = None,
    max_frames: int | None = None,
    model: str | None = None,
    gps: Texts = None,
    gps_offset: float | None = None,
    overrides: Texts = None,
    overwrite: bool = False,
) -> str:
    """Pose the frames of clips and tours, and join them into one model where they overlap."""
    with reported(out := out or dated_folder()):
        request = TrackRequest(
            sources=listed(sources) or [_demo_footage(out)],
            out=out,
            exports=[name.strip() for names in listed(exports) for name in names.split(",")],
            camera_height=camera_height,
            start=None if start is None else str(start),
            end=None if end is None else str(end),
            max_frames=max_frames,
            run=model,
            network_only=False,
            variant=None,
            intrinsics=intrinsics,
            projection=projection,
            mask=mask,
            gps=listed(gps),
            gps_offset=gps_offset,
            overrides=listed(overrides),
            overwrite=overwrite,
        )
        outcome = run_track(plan_track(request), on_ray)
        get_run_logger().info(f"{outcome.verdict} The results are in {shown(out)}")
        outcome.check()
        return outcome.verdict


def on_ray(plan: TrackPlan, clips: list[Clip]) -> Iterator[tuple[Clip, Attempt]]:
    """Each clip's result as it ends. The workers only read, so `out` need not be shared with them."""
    if not clips:
        return
    run = plan.request.run
    model = run if run is None or names_base(run) else str(to_path(run))
    task = ray.remote(num_cpus=1, max_retries=RETRIES)(_attempt_on_worker)
    with ray_cluster(), progress_bar("Tracking clips") as show:
        check_shared(None, filter(None, [*plan.request.sources, plan.request.mask, None if names_base(run) else run]))
        longest_first = sorted(clips, key=lambda clip: -clip.length)
        waiting = {task.remote(replace(plan, clips=[clip], model=None), model): clip for clip in longest_first}
        show(0, len(clips))
        while waiting:
            [done], _ = ray.wait(list(waiting))
            clip = waiting.pop(done)
            try:
                result = ray.get(done)
            except ray.exceptions.RayError as error:
                cause = explain(error, plan.out) or f"tracking it failed ({root_cause(error)})."
                result = f"{clip.sequence.location}: {cause}"
            yield clip, result
            show(len(clips) - len(waiting), len(clips))


def _attempt_on_worker(plan: TrackPlan, model: str | None) -> Attempt:
    keep_freed_memory()
    return attempt(replace(plan, model=load_model(model)) if model else plan)


def _demo_footage(out: str) -> str:
    with locked(folder := output_path(out) / "footage"):
        return str(write_demo_footage(folder, "tiny"))
