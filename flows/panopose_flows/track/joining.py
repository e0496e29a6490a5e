"""Makes one result of the clips' own: chapters are joined, then all that looks alike, and GPS places it on Earth."""

from collections.abc import Iterator
from dataclasses import replace

from panopose.frames.picture import Picture
from panopose.geometry.camera import parameters
from panopose.gps import georeference
from panopose.site.chapters import join_chapters
from panopose.tracking.result import Tracked
from panopose_flows.runtime.terminal import progress_bar
from panopose_flows.track.folder import CLIPS
from panopose_flows.track.plan import TrackPlan
from panopose_storage.files import digest, matching, remove_below
from panopose_storage.sources.picking import tracked_frames
from panopose_storage.tracked import load_tracked, save_tracked

VERSION = 1
"""Of joining. What another version kept is not used."""
_NO_WEIGHTS = (
    "Nothing was joined by its appearance, since the weights of DINOv2 were missing. "
    "With a connection, run `panopose fetch-weights`, and then this command again."
)


def joined(plan: TrackPlan, own: list[Tracked]) -> tuple[Tracked, list[str]]:
    """From the result of each of the plan's clips. Also returns what the verdict should add."""
    clips = plan.clips
    named = {clip.name: one for clip, one in zip(clips, own, strict=True)}
    whole = Tracked.concatenated(named) if plan.is_several else own[0]
    is_asked = len(clips) > 1 or plan.clip.is_tour or bool(plan.model and not plan.request.network_only)
    by_appearance = is_asked and plan.clip.camera.wraps
    if not by_appearance and len(clips) == 1:
        return whole, []
    lens = [parameters(plan.lens.camera)] if plan.lens and plan.lens.is_corrected else []
    key = digest(VERSION, [(clip.key, clip.is_tour) for clip in clips], *lens)
    file, notes = plan.out / CLIPS / f"joined-{key}.npz", []
    if by_appearance and not file.is_file() and not plan.network:
        file, by_appearance, notes = file.with_name(f"joined-{key}-as-chapters.npz"), False, [_NO_WEIGHTS]
    if not (site := load_tracked(file)):
        site = _join(plan, whole, by_appearance)
        remove_below(plan.out, matching(plan.out, [f"{CLIPS}/joined-*.npz"]))
        save_tracked(file, site)
    return replace(site, sources=whole.sources), notes


def _join(plan: TrackPlan, tracked: Tracked, by_appearance: bool) -> Tracked:
    def pictures(places: list[int]) -> Iterator[Picture]:
        for place, frame in zip(places, tracked_frames(plan.footage, tracked, None, places), strict=True):
            yield Picture(frame.image, frame.mask).masked(tracked.ego_mask_of(place))

    with progress_bar("Joining") as show:
        site = join_chapters(tracked, pictures, all(clip.camera_height for clip in plan.clips), show)
        if not (by_appearance and plan.network):
            return site
        from panopose.site.join import join_site  # plain `track` need not wait for its compiler

        return join_site(site, pictures, plan.network, plan.clip.camera_height, show)


def on_earth(plan: TrackPlan, tracked: Tracked) -> tuple[Tracked, list[str]]:
    """With the verdict's sentences on GPS."""
    if all(clip.fixes is None for clip in plan.clips):
        return tracked, []
    spans = [source.places for source in tracked.sources] or [range(len(tracked.frames))]
    return georeference(tracked, [(span, clip.fixes) for span, clip in zip(spans, plan.clips, strict=True)])
