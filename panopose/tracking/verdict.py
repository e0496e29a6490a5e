"""Say in plain words how tracking went."""

from collections.abc import Iterable, Iterator

import numpy as np

from panopose.geometry.camera import Calibration
from panopose.tracking.result import LensFit, Status, Tracked

_NAMED_RUNS, _NAMED_PHOTOS, _NAMED_SOURCES = 5, 20, 10
_LITTLE_RANGE = 0.35
_NO_POSE = {
    Status.BLANK: "they show next to nothing",
    Status.EDIT: "they are a title card, a still picture or a fade",
    Status.LOST: "they share too little with the others",
    Status.UNPLACED: "no other photo or frame confirms a place for them",
}


def write_verdict(tracked: Tracked, width: int | None = None) -> str:
    """For a result with at least one segment. `width` is the footage's own, if it was tracked at another."""
    total, posed = len(tracked.frames), len(tracked.segments[0].frames)
    by = (
        f", by the variant {tracked.variant}"
        if tracked.variant
        else ", by the network alone" * bool(tracked.network_unit)
    )
    but = ", but the poses may be wrong" * bool(tracked.segments[0].torn)
    headline = f"{'All' if posed == total else f'{posed} of'} {total} {_noun(tracked)} are posed{by}{but}."
    unit = [] if tracked.segments[0].origin else [_unit(tracked)]  # `georeference` tells what GPS gave
    lens = [lens_sentence(fit, width or fit.camera.width)] if (fit := tracked.main_lens) else []
    return " ".join([headline, *_sources(tracked), *_gaps(tracked), *_doubts(tracked), *lens, *unit])


def lens_sentence(fit: LensFit, width: int) -> str:
    """What became of the intrinsics, in pixels of footage that is so wide."""
    found, prior = (camera.resized(width) for camera in (fit.camera, fit.prior))
    is_given, within = fit.calibration == Calibration.GIVEN, f"to within {_margin(fit)}"
    if not fit.is_corrected:
        if not is_given:
            return f"The footage does not show its focal length, so {prior.fx:.0f} pixels is a guess."
        if not fit.is_shown:
            return "The given intrinsics are kept, unchecked: it takes a turn to check them."
        if not fit.is_sure:
            return f"The given intrinsics are kept, though the footage checks the focal length only {within}."
        return f"The given intrinsics are kept: the footage agrees, and shows the focal length {within}."
    numbers = [f"{one:.1f}" for one in (found.fx, found.fy, found.cx - 0.5, found.cy - 0.5)]
    numbers += [f"{k:.4f}" for k in found.distortion]
    options = f"--projection {'fisheye' if found.is_fisheye else 'pinhole'} --intrinsics {','.join(numbers)}"
    start = "The given intrinsics are corrected: the" if is_given else "The"
    return f"{start} footage shows a focal length of {found.fx:.0f} pixels, {within} ({options})."


def _margin(fit: LensFit) -> str:
    return f"{2 * fit.focal_deviation:.0%}"


def doubts_of_exports(
    tracked: Tracked, by_stereo_alone: bool, known: float | None, unmasked: list[str], earlier: list[str]
) -> Iterator[str]:
    """`known` is the share of the scene that has a range.

    `unmasked` are the exports that were written without DINOv2, and `earlier` those from before it and stereo.
    """
    still = [f"part {number}" for number, part in enumerate(tracked.segments, start=1) if not part.moves]
    if still and by_stereo_alone:
        where = "" if len(still) == len(tracked.segments) else f" in {_listed(still)}"
        yield f"A camera that only turns has no range, so depth is 0, for unknown, everywhere{where}."
        if not tracked.segments[0].torn:
            yield "Film while moving" + ", or add a --model of panoramas" * tracked.camera.wraps + "."
    if known is not None and known < _LITTLE_RANGE and tracked.segments[0].moves:
        yield (
            f"Only {known:.0%} of the scene has a range. Stereo needs five frames or more, a step apart, "
            "a scene that keeps still, and a depth_width of a few hundred."
        )
    if unmasked:
        yield (
            f"People were not masked in {_listed(unmasked)}, since the weights of DINOv2 were missing. "
            "With a connection, run `panopose fetch-weights`, and then the same export again."
        )
    if earlier:
        yield (
            f"An earlier version wrote {_listed(earlier)}, with no stereo and no masks of people. "
            "To have those, remove the export's folder and export it again."
        )


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def why_nothing(tracked: Tracked) -> str:
    """For a result without segments."""
    if Status.UNPLACED in tracked.status:
        return (
            "these are taken for the photos of a tour, and no two of them could be joined. "
            "Give photos of one place that are a few metres apart, each in sight of another."
        )
    if sum(status not in (Status.BLANK, Status.EDIT) for status in tracked.status) < 2:
        return "the frames are blank, or titles, so there is nothing to follow. Give footage that shows a scene."
    return "no two frames have enough in common. Give frames that are closer together, or more textured."


def _noun(tracked: Tracked) -> str:
    photos = tracked.is_photo
    return "photos" if photos.all() else "frames and photos" if photos.any() else "frames"


def _sources(tracked: Tracked) -> Iterator[str]:
    if len(tracked.sources) < 2:
        return
    names = list(tracked.by_source(tracked.segments[0].frames))
    if len(names) > 1:
        more = len(names) - _NAMED_SOURCES
        yield f"Joined into one model: {_listed(names[:_NAMED_SOURCES] + [f'{more} more'] * (more > 0))}."
    if names[0] != (first := tracked.sources[0].name):
        yield f"The main part has nothing of {first}, so trajectory.txt is that of {names[0]}."


def _gaps(tracked: Tracked) -> Iterator[str]:
    others = tracked.segments[1:]
    count, own = len(others) + 1, "each with a world and a unit of its own"
    if others and (tracked.sources[1:] or tracked.is_photo.any()):
        yield f"There are {count} separate parts, between which no join was found, {own}."
    elif others:
        yield f"The walk breaks into {count} parts, {own}."
    for number, segment in enumerate(others[:_NAMED_RUNS], start=2):
        lacking = ", and is not in metres" * (tracked.is_metric and segment.camera_height is None)
        if tracked.segments[0].origin or segment.origin:
            lacking = ", and is placed by GPS" if segment.origin else ", and is not placed by GPS"
        yield f"Part {number} is {_named(tracked, segment.frames)}{lacking}."
    for status, reason in _NO_POSE.items():
        if frames := _with_status(tracked, status):
            yield f"Without a pose, as {reason}: {_named(tracked, frames)}."


def _doubts(tracked: Tracked) -> Iterator[str]:
    segment = tracked.segments[0]
    if torn := sorted(frame for part in tracked.segments for frame in part.torn):
        yield (
            f"Two large things move apart, as a vehicle and the street do, at {_named(tracked, torn)}. "
            "Give a --mask that is black over the one that is not the world."
        )
    if not tracked.network_unit and (frames := _with_status(tracked, Status.NETWORK)):
        yield f"Posed by the network, for lack of points: {_named(tracked, frames)}."
    if segment.unexplained:
        frames_named = _named(tracked, segment.unexplained)
        yield f"The images do not confirm the network's step, which may be wrong, at {frames_named}."
    if not segment.is_level:
        yield "The scene does not show where down is, so the world may not be level."
    if tracked.loose.any():
        yield f"The points fit loosely, so the pose is less sure, at {_named(tracked, np.flatnonzero(tracked.loose))}."
    if guessed := sorted(frame for part in tracked.segments for frame in part.guessed_scale):
        yield f"No points carry the scale, so it may jump, at {_named(tracked, guessed)}."
    if segment.loops:
        yield f"Loops closed: {len(segment.loops)}."


def _unit(tracked: Tracked) -> str:
    chained = "Errors add up along the chain. " if tracked.network_unit and not tracked.variant else ""
    if not tracked.segments[0].moves:
        stays = "keeps its place in one of them" if tracked.segments[0].torn else "stays in one place"
        return f"The camera {stays}, so there are only turns, and no points."
    if (lens := tracked.main_lens) and lens.is_doubtful:
        is_rough = tracked.segments[0].unsure_metres or not lens.is_shown
        off = "may be far off" if is_rough else f"may be off by {_margin(lens)}"
        what = f"Lengths {off} from metres" if tracked.is_metric else f"The unit is arbitrary, and the shape {off}"
        return f"{what}, since the focal length is unsure. Include a corner, or give the camera's true --intrinsics."
    if tracked.segments[0].unsure_metres:
        return "Lengths are metres only roughly: the ground showed in few steps, or its heights disagree."
    if tracked.is_metric and lens and not lens.is_sure:
        return f"{chained}For true metres the given focal length must be right: 1% more makes lengths 1% longer."
    if tracked.is_metric:
        return f"{chained}Lengths are metres, going by the camera's height."
    return f"{chained}The unit of length is arbitrary: metres need --camera-height and a visible ground."


def _with_status(tracked: Tracked, status: Status) -> list[int]:
    return [frame for frame, own in enumerate(tracked.status) if own == status]


def _named(tracked: Tracked, frames: Iterable[int]) -> str:
    """Runs of frames by their ends, and photos one by one, since their order says nothing."""
    is_photo, names, runs, more = tracked.is_photo, list[str](), 0, 0
    for source, places in tracked.by_source(np.fromiter(frames, int)).items():
        own = tracked.source_of(places[0])
        is_whole = own is not None and len(places) == len(own.places)
        breaks = np.flatnonzero((np.diff(places) > 1) | is_photo[places[1:]]) + 1
        for run in [places] if is_whole else np.split(places, breaks):
            is_single = is_photo[run[0]] and not is_whole
            if len(names) >= _NAMED_PHOTOS or (runs >= _NAMED_RUNS and not is_single):
                more += len(run)
                continue
            last = f" to {tracked.frames[run[-1]].name}" * (len(run) > 1)
            names.append(source if is_whole else tracked.name_of(run[0]) + last)
            runs += not is_single
    return ", ".join(names) + (f" and {more} more {_noun(tracked)}" if more else "")
