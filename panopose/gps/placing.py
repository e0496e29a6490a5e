"""Pair each part's frames with fixes, lay it over them, and say how that went."""

from dataclasses import dataclass, replace

import numpy as np

from panopose.geometry.pose import pose_from
from panopose.gps.deformation import bent, graph_of
from panopose.gps.earth import R_earth_world, middle, on_map, to_geodetic, to_world
from panopose.gps.fit import Fit, Matches, Problem, fit_path, refit, rough_similarity
from panopose.gps.fixes import Fixes
from panopose.gps.timing import Route, Timing, Unusable, find_timing, interpolated, without_stale, zero_lag
from panopose.gps.upright import tilt_by_altitudes, upright
from panopose.tracking.result import FrameRecord, Segment, Tracked

MIN_FIXES, MAX_FIXES = 5, 2000
"""Fewer fit any shape by chance. More are thinned."""
MIN_AGREEING, MAX_MISFIT, MAX_SCATTER = 0.6, 0.3, 15
"""The share of the fixes that must agree, and their largest misfit: as a share of the path's radius, and in metres."""
MAX_ERROR = 0.1
"""The largest standard deviation of north, in radians, and so of the scale, as a share."""
HEIGHT_ACCURACIES = 0.005, 0.02, 0.1
"""Of metres that come from the camera's height: measured with care, less well, and where the ground hardly shows."""
GROUND_NOISE = 0.03
"""Their error over one typical range of the scene, which a longer path averages out."""
_NAMED_PARTS = 5


@dataclass(frozen=True)
class _Source:
    fixes: Fixes
    frames: np.ndarray
    """The places of those that can have a fix, in the order of their times."""
    times: np.ndarray
    own: np.ndarray | None = None
    """Each one's own fix, if there is no log."""
    timing: Timing | None = None

    def within(self, segment: Segment) -> tuple[np.ndarray, np.ndarray]:
        """Which of its frames are in the segment, and their rows there."""
        inside = np.isin(self.frames, segment.frames)
        return inside, np.searchsorted(segment.frames, self.frames[inside])


def place_parts(tracked: Tracked, given: list[tuple[range, Fixes | None]]) -> tuple[Tracked, list[str]]:
    parts = [part if tracked.camera.wraps else _moved(part, upright(part.T_world_camera)) for part in tracked.segments]
    accuracies = [_accuracy(tracked, part) for part in parts]
    sources, sentences = [], []
    for places, fixes in given:
        try:
            if fixes and fixes.times is None:
                sources.append(_of_photos(tracked.frames, places, fixes))
            elif fixes:
                sources.append(_timed(_of_log(tracked.frames, places, fixes), parts, accuracies))
        except Unusable as reason:
            sentences.append(f"GPS is not used{f' for {fixes.source}' if fixes and given[1:] else ''}: {reason}.")
    segments, starts, said = list(tracked.segments), sorted(places.start for places, _ in given), []
    unit, offsets = tracked.network_unit, dict[int, str]()
    for number, (part, accuracy) in enumerate(zip(parts, accuracies, strict=True)):
        if not (present := {k: source for k, source in enumerate(sources) if source.within(part)[0].any()}):
            continue
        name = f"part {number + 1}" if parts[1:] else "the model"
        try:
            segments[number], scale, account, found = _place(part, [*present.values()], starts, accuracy, tracked)
        except Unusable as reason:
            said.append(f"GPS does not place {name}: {reason}.")
            continue
        said.append(f"GPS places {name}, in metres with z to north, {account}")
        offsets = dict(zip(present, found, strict=True)) | offsets
        unit = unit * scale if unit and not number else unit
    if len(said) > _NAMED_PARTS:
        placed = sum(part.origin is not None for part in segments)
        said = [*said[:_NAMED_PARTS], f"In all, GPS places {placed} of the {len(segments)} parts."]
    said += [f"{sources[k].fixes.source if given[1:] else 'The footage'} {text}" for k, text in offsets.items() if text]
    if segments and segments[0].origin and not tracked.is_metric:  # a height in another unit would now pass for metres
        segments = [part if part.origin else replace(part, camera_height=None) for part in segments]
        tracked = replace(tracked, is_metric=True)
    return replace(tracked, segments=segments, network_unit=unit), said + sentences


def _accuracy(tracked: Tracked, part: Segment) -> float | None:
    """At best, that of the metres which it has already."""
    if not tracked.is_metric or part.camera_height is None:
        return None
    is_rough = part.unsure_metres or tracked.network_unit or (tracked.main_lens and tracked.main_lens.is_doubtful)
    return HEIGHT_ACCURACIES[-1 if is_rough else 0]


def _of_photos(records: list[FrameRecord], places: range, fixes: Fixes) -> _Source:
    """A fix that later photos repeat is stale in those. Photos with no time count as a few seconds apart."""
    rows = {name: row for row, name in enumerate(fixes.names)}
    frames = np.array([place for place in places if records[place].name in rows], int)
    names = [records[place].name for place in frames]
    times = np.array([fixes.taken.get(name, np.nan) for name in names])
    times = times if np.isfinite(times).all() and len(set(times)) > len(times) / 10 else 5.0 * frames
    order = np.argsort(times, kind="stable")
    own = fixes.geodetic[[rows[name] for name in names]][order]
    fresh = np.sort(np.unique(own[:, :2], axis=0, return_index=True)[1])
    return _Source(fixes, frames[order][fresh], times[order][fresh], own[fresh])


def _of_log(records: list[FrameRecord], places: range, fixes: Fixes) -> _Source:
    if not (fixes.taken or fixes.is_timed):
        raise Unusable(
            "the frames have no times to pair the GPX by. "
            "Give the video itself, photos with EXIF times, or a GPX with one point for each frame"
        )
    if len((fixes := without_stale(fixes)).geodetic) < MIN_FIXES:
        raise Unusable(f"the GPX has fewer than {MIN_FIXES} fixes")
    times = np.array([fixes.taken.get(records[k].name, np.nan) if fixes.taken else records[k].time for k in places])
    order = np.argsort(times, kind="stable")[: np.isfinite(times).sum()]
    return _Source(fixes, np.array(places)[order], times[order])


def _timed(source: _Source, parts: list[Segment], accuracies: list[float | None]) -> _Source:
    routes = []
    for part, accuracy in zip(parts, accuracies, strict=True):
        inside, rows = source.within(part)
        if len(rows) and part.moves:
            routes.append(Route(source.times[inside], on_map(part.T_world_camera[rows, :3, 3]), accuracy is not None))
    if not routes:
        raise Unusable("the camera does not move, so fixes give neither north nor metres")
    return replace(source, timing=find_timing(routes, source.fixes))


def _place(
    part: Segment, sources: list[_Source], starts: list[int], accuracy: float | None, tracked: Tracked
) -> tuple[Segment, float, str, list[str]]:
    """The part on Earth, the mean factor on its lengths, an account of the fit, and one of each source's offset."""
    if not part.moves:
        raise Unusable("the camera stays in one place, so fixes give neither north nor metres")
    graph = graph_of(part, starts, tracked.camera.wraps)
    centre = middle(np.vstack([_fixes_near(source, part) for source in sources]))
    slacks = np.array([source.timing.slack if source.timing else 0 for source in sources], float)
    shifts, is_on_road = np.zeros(len(sources)), accuracy == HEIGHT_ACCURACIES[0] and not tracked.camera.wraps
    for is_last in (False, False, True):
        matches, y = _matched(part, sources, shifts, centre)
        factor, _, inliers = rough_similarity(on_map(part.T_world_camera[matches.rows, :3, 3]), matches.flat)
        if abs(factor) < 1e-9 or inliers.sum() < MIN_FIXES:
            raise Unusable("the fixes do not have the shape of its path")
        level = part
        if not tracked.camera.wraps and (high := inliers & np.isfinite(y)).sum() >= MIN_FIXES:
            T = _moved(part, np.eye(3), abs(factor)).T_world_camera
            level = _moved(part, tilt_by_altitudes(T, matches.rows[high], y[high], matches[high].pauses))
        flat = factor * on_map(level.T_world_camera[:, :3, 3])
        problem = Problem(graph, flat, abs(factor) * graph.reach, slacks, is_on_road)
        matches = replace(matches, velocities=factor * matches.velocities)
        fit = fit_path(problem, matches, inliers)
        if is_last or np.abs(fit.delays).max() < 0.3:  # the fit is linear in a delay
            break
        shifts += fit.delays
    _check(fit, matches, has_slid=bool(np.any(np.abs(shifts + fit.delays) > 5 * slacks + 1)))
    fit, note = _with_height(problem, matches, fit, abs(factor), accuracy)
    placed = bent(level, graph, fit.places, factor * fit.factors)
    scale = float(np.abs(factor * fit.factors).mean())
    heights = y[fit.inliers] - placed.T_world_camera[matches.rows[fit.inliers], 1, 3]
    lift = np.median(heights[np.isfinite(heights)]) if np.isfinite(heights).any() else np.nan
    first = placed.T_world_camera[0, :3, 3]
    origin = to_geodetic(first[None] + np.array([0, np.nan_to_num(lift), 0]), centre)[0]
    R = R_earth_world(origin).T @ R_earth_world(centre)  # north at the origin is not north at the centre
    origin[2] += 0 * lift
    placed = replace(
        _moved(placed, R),
        origin=(float(origin[0]), float(origin[1]), float(origin[2])),
        camera_height=part.camera_height and part.camera_height * scale,
        unsure_metres=False,
    )
    rejected = f", and rejects {count} more" if (count := int((~fit.inliers).sum())) else ""
    account = (
        f"by {fit.inliers.sum()} fixes that lie {_rms(fit.misfits[fit.inliers]):.1f} m from the path{rejected}. "
        f"North is good to about {max(np.degrees(fit.heading_error), 0.1):.1f}°, "
        f"and lengths to {max(fit.scale_error, 0.001):.1%}.{note}"
    )
    return placed, scale, account, list(map(_offset_account, sources, shifts + fit.delays, fit.delay_errors))


def _fixes_near(source: _Source, part: Segment) -> np.ndarray:
    """In time, since a log may go on to another continent."""
    inside, _ = source.within(part)
    if source.own is not None:
        return source.own[inside]
    assert source.timing and source.fixes.times is not None
    rows = np.searchsorted(source.fixes.times, source.times[inside] + source.timing.lag)
    return source.fixes.geodetic[np.unique(rows.clip(max=len(source.fixes.times) - 1))]


def _matched(
    part: Segment, sources: list[_Source], shifts: np.ndarray, centre: np.ndarray
) -> tuple[Matches, np.ndarray]:
    """At most a fix a second, which adds all that a faster log would. Also their y, NaN where unknown."""
    flat, columns = on_map(part.T_world_camera[:, :3, 3]), []
    for k, (source, shift) in enumerate(zip(sources, shifts, strict=True)):
        inside, rows = source.within(part)
        times = source.times[inside]
        chosen, fixes, y = _sampled(source, inside, shift, centre)
        around = np.interp(times[chosen] + np.array([[-1], [1]]), times, flat[rows])
        spans = (times[chosen] + 1).clip(max=times[-1]) - (times[chosen] - 1).clip(min=times[0])
        velocities = (around[1] - around[0]) / spans.clip(min=1) * ~np.isin(part.frames[rows[chosen]], part.photos)
        columns.append((rows[chosen], fixes, times[chosen], np.full(len(y), k), velocities, y))
    *joined, y = map(np.concatenate, zip(*columns, strict=True))
    if len(y) < MIN_FIXES:
        raise Unusable(f"it has {len(y)} different {'fix' if len(y) == 1 else 'fixes'}, and needs {MIN_FIXES}")
    thinned = np.arange(0, len(y), 1 + (len(y) - 1) // MAX_FIXES)
    return Matches(*joined)[thinned], y[thinned]


def _sampled(source: _Source, inside: np.ndarray, shift: float, centre: np.ndarray) -> tuple[np.ndarray, ...]:
    """Which of the frames `inside` get a fix, and its place on the map and its y."""
    times, log = source.times[inside], source.fixes.times
    places = source.fixes.geodetic if source.own is None else source.own[inside]
    world = to_world(places, centre)
    has_altitude = np.isfinite(places[:, 2]) & (np.nan_to_num(places[:, 2]).any())  # all are 0 where there are none
    flat, y = on_map(world), np.where(has_altitude, world[:, 1], np.nan)
    if source.timing is None or log is None:
        return np.arange(len(times)), flat, y
    times = times + source.timing.lag + shift
    seconds = log[np.unique(np.floor(log - log[0] + 1e-3), return_index=True)[1]]
    chosen = np.unique(np.interp(seconds, times, np.arange(len(times))).round().astype(int))
    flat, y = (interpolated(times[chosen], log, values) for values in (flat, y))
    return tuple(column[np.isfinite(flat)] for column in (chosen, flat, y))


def _check(fit: Fit, matches: Matches, has_slid: bool) -> None:
    path = (matches.flat - fit.misfits)[fit.inliers]
    misfit, radius = _rms(fit.misfits[fit.inliers]), _rms(path - path.mean())
    are_few = len(path) < max(MIN_FIXES, MIN_AGREEING * len(fit.inliers))
    if are_few or has_slid or misfit > min(MAX_SCATTER, MAX_MISFIT * radius):
        raise Unusable(
            f"the fixes do not have the shape of its path, and lie {_rms(fit.misfits):.1f} m from it, "
            "as they do indoors, or with the wrong GPX or offset"
        )
    if max(fit.heading_error, fit.scale_error) > MAX_ERROR:
        raise Unusable(f"it is about {2 * np.abs(path - path.mean()).max():.0f} m across, too small for such fixes")


def _with_height(problem: Problem, matches: Matches, fit: Fit, rough: float, accuracy: float | None) -> tuple[Fit, str]:
    """Metres from the camera's height count by the best accuracy that the fixes do not contradict."""
    if accuracy is None:
        return fit, ""
    scale = rough * np.abs(fit.factors).mean()
    if not 0.5 < scale < 2:
        raise Unusable(f"the fixes make it {scale:.2g} times as large as the camera's height does. Check both")
    local = GROUND_NOISE / np.sqrt(problem.graph.spans.sum())
    for tried in (max(one, local) for one in HEIGHT_ACCURACIES if one >= accuracy):
        if abs(np.log(scale)) < 2.5 * np.hypot(tried, fit.scale_error):
            fit = refit(replace(problem, known_scale=(1 / rough, tried)), matches, fit)
            break
    scale = rough * np.abs(fit.factors).mean()
    return fit, f" They are {scale:.2f} times what the camera's height gave." if abs(scale - 1) > 0.03 else ""


def _offset_account(source: _Source, delay: float, error: float) -> str:
    if not source.timing or source.fixes.times is None:
        return ""
    lag = source.timing.lag + delay
    into = round(source.fixes.start + lag - source.fixes.times[0], 1)
    where = f"{abs(into):.1f} s {'into' if into >= 0 else 'before'} the GPX"
    within = f" ± {max(error, 0.1):.1f}" if 0 < error < 0.9 * source.timing.slack else ""
    return (
        f"begins {where}: --gps-offset {round(lag - zero_lag(source.fixes), 1) + 0:.1f}{within}, {source.timing.basis}."
    )


def _moved(part: Segment, R: np.ndarray, scale: float = 1) -> Segment:
    """Turned and scaled about its first camera, which becomes the origin."""
    T, first = part.T_world_camera, part.T_world_camera[0, :3, 3]
    poses = pose_from(R @ T[:, :3, :3], scale * (T[:, :3, 3] - first) @ R.T)
    return replace(part, T_world_camera=poses, points=scale * (part.points - first) @ R.T)


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.abs(values) ** 2)))
