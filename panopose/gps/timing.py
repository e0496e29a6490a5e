"""Where in a log of fixes the footage lies: by the shape of its path, and failing that by its clock."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
from scipy.ndimage import median_filter

from panopose.gps.earth import middle, on_map, to_world
from panopose.gps.fixes import Fixes

TICK = 0.5
"""Seconds between the offsets that are tried."""
MIN_GAP = 10
"""Seconds. A longer pause between fixes is a gap, unless the log is always that slow."""
JUMP, ACCELERATION = 12, 1.5
"""A step jumps if it differs from those around it by so many metres, and by what a car can do in m/s²."""
SURE_SECONDS, SURE_METRES = 6, 15
"""The shape decides if all offsets that fit are this close to the best, in time or along the path."""
CLOCK_ERROR, ZONE = 30, 1800
"""Seconds: how far a clock that was set is off, and what time zones are multiples of."""
DAY = 86_400
_MIN_STEPS, _MAX_STEPS = 4, 300
_MIN_EXPLAINED = 0.5


class Unusable(Exception):
    """Why fixes are not used, as the end of a sentence."""


@dataclass(frozen=True)
class Route:
    """A source's frames in one part, in the order of their times."""

    times: np.ndarray
    flat: np.ndarray
    """Their places in the part's own world, seen from above, as complex numbers."""
    is_metric: bool


@dataclass(frozen=True)
class Timing:
    lag: float
    """A frame's time plus this is the log's."""
    slack: float
    """The standard deviation by which the fit may change it."""
    basis: str


@dataclass(frozen=True)
class _Steps:
    """A route's displacements, between pairs of ticks that count from the earliest frame."""

    ticks: np.ndarray
    moves: np.ndarray
    is_metric: bool


def zero_lag(fixes: Fixes) -> float:
    """The lag at an offset of 0."""
    assert fixes.times is not None
    return (fixes.clock if fixes.clock and _has_clock(fixes) else fixes.times[0]) - fixes.start


def find_timing(routes: list[Route], fixes: Fixes) -> Timing:
    assert fixes.times is not None
    first, last = min(route.times[0] for route in routes), max(route.times[-1] for route in routes)
    if fixes.offset is not None:
        lag = zero_lag(fixes) + fixes.offset
        if last + lag < fixes.times[0] or first + lag > fixes.times[-1]:
            raise Unusable(
                f"--gps-offset {fixes.offset:g} puts its start at {_date(fixes.start + lag)}, "
                f"and the GPX runs from {_date(fixes.times[0])} to {_date(fixes.times[-1])}"
            )
        return Timing(lag, 0, "as given")
    steps = [one for route in routes if len((one := _steps(route, first)).moves) >= _MIN_STEPS]
    starts, costs, counts = _search(steps, fixes, last - first) if steps else np.zeros((3, 0))
    hint, basis = _hint(fixes, last - first, first)
    if not np.isfinite(costs).any():
        if hint is not None and first + hint < fixes.times[-1] and last + hint > fixes.times[0]:
            return Timing(hint, 2, basis)  # the fit will tell if it is the fixes that are junk
        cause = "no stretch of the GPX has the shape of its path" if steps else "it is too short to be found in the GPX"
        raise Unusable(f"{cause}. Check the file, or give --gps-offset")
    lags = starts - first
    reach = max(SURE_SECONDS, SURE_METRES / max(_speed(fixes, starts[costs.argmin()], last - first), 0.2))
    fits = _plausible(lags, costs, counts, last - first)
    best = lags[costs.argmin()]
    if np.abs(lags[fits] - best).max() <= reach:
        return Timing(best, 3, "found from the path's shape")
    if hint is not None and (timing := _by_clock(lags[fits], costs[fits], hint, basis, _has_clock(fixes), reach)):
        return timing
    rival = lags[fits][np.abs(lags[fits] - best).argmax()]
    one, other = sorted((best - zero_lag(fixes), rival - zero_lag(fixes)))
    raise Unusable(
        f"its path fits the GPX at offsets from {one:.0f} to {other:.0f} s, as laps and a straight road do, "
        "and no clock decides. Give --gps-offset"
    )


def _by_clock(
    lags: np.ndarray, costs: np.ndarray, hint: float, basis: str, has_zone: bool, reach: float
) -> Timing | None:
    """Among the lags that fit. Another time zone counts only if a wrong clock would seldom hit one by chance."""
    errors = lags - hint
    near = np.abs(errors) <= CLOCK_ERROR
    if not near.any() and has_zone and len(np.unique(lags % ZONE // CLOCK_ERROR)) <= 0.1 * ZONE / CLOCK_ERROR:
        errors = (errors + ZONE / 2) % ZONE - ZONE / 2
        near = (np.abs(errors) <= CLOCK_ERROR / 2) & (np.abs(lags - hint) < DAY)
    if not near.any() or np.ptp(lags[near]) > 2 * CLOCK_ERROR:
        return None
    best = lags[np.where(near, costs, np.inf).argmin()]
    if np.abs(lags[near] - best).max() <= reach:
        return Timing(best, 3, f"{basis} and the path's shape")
    if abs(errors[closest := np.abs(errors).argmin()]) > SURE_SECONDS:
        return None
    return Timing(lags[closest] - errors[closest].clip(-TICK, TICK), 2, f"{basis}, as the path's shape hardly tells")


def without_stale(fixes: Fixes) -> Fixes:
    """A receiver that has lost the sky repeats its last fix, and then jumps. One that stands still does not jump."""
    assert fixes.times is not None
    places = fixes.geodetic
    moved = np.flatnonzero(np.diff(places[:, :2], axis=0).any(axis=1)) + 1
    jumps = np.abs(np.diff(on_map(to_world(places, middle(places)))))[moved - 1]
    is_stale = np.append(jumps > JUMP + ACCELERATION * np.diff(fixes.times)[moved - 1] ** 2, False)
    kept = ~is_stale[np.searchsorted(moved, np.arange(len(places)), "right")]
    kept[0] = kept[moved] = True
    return replace(fixes, geodetic=places[kept], times=fixes.times[kept])


def interpolated(at: np.ndarray, times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """NaN outside the times and inside their gaps, but within a tick of a fix."""
    after = np.searchsorted(times, at).clip(1, len(times) - 1)
    is_bridged = (times[after] - times[after - 1] <= _longest_pause(times)) & (at >= times[0]) & (at <= times[-1])
    nearest = after - (at - times[after - 1] < times[after] - at)
    alone = np.where(np.abs(times[nearest] - at) <= TICK / 2, values[nearest], np.nan)
    return np.where(is_bridged, np.interp(at, times, values), alone)


def _longest_pause(times: np.ndarray) -> float:
    return max(MIN_GAP, 2.5 * float(np.median(np.diff(times))))


def _has_clock(fixes: Fixes) -> bool:
    """One that is further from the log than any time zone was never set, or tells when the video was exported."""
    assert fixes.times is not None
    return fixes.clock is not None and fixes.times[0] - DAY < fixes.clock < fixes.times[-1] + DAY


def _hint(fixes: Fixes, duration: float, first: float) -> tuple[float | None, str]:
    """A log that lasts as long as the footage was most likely extracted from it."""
    assert fixes.times is not None
    if _has_clock(fixes):
        return zero_lag(fixes), "going by the camera's clock"
    if abs(np.ptp(fixes.times) - duration) <= 1.5 and first - fixes.start <= 1:
        return zero_lag(fixes), "going by the equal lengths of footage and GPX"
    return None, ""


def _steps(route: Route, first: float) -> _Steps:
    """Displacements, unlike places, hardly feel the tracker's drift or the wander of the fixes."""
    times = (route.times - first) / TICK
    stride = round(np.clip(np.ptp(route.times) / 30, 2 * TICK, 10) / TICK)
    wanted = np.arange(np.ceil(times[0]), times[-1] + 0.5, stride)
    rows = np.unique(np.interp(wanted, times, np.arange(len(times))).round().astype(int))
    pairs = np.column_stack([rows[:-1], rows[1:]])[:: 1 + len(rows) // _MAX_STEPS]
    return _Steps(times[pairs].round().astype(int), np.diff(route.flat[pairs])[:, 0], route.is_metric)


def _search(steps: list[_Steps], fixes: Fixes, duration: float) -> np.ndarray:
    """For every time at which the earliest frame may lie: that time, its cost, and how many steps have fixes."""
    assert fixes.times is not None
    breaks = np.flatnonzero(np.diff(fixes.times) > max(duration, _longest_pause(fixes.times))) + 1
    found = [np.zeros((3, 0))]
    for times, places in zip(np.split(fixes.times, breaks), np.split(fixes.geodetic, breaks), strict=True):
        if len(times) > _MIN_STEPS:
            margin = round(duration / TICK) + 1
            grid = times[0] + TICK * np.arange(-margin, np.ptp(times) / TICK + margin + 1)
            log = interpolated(grid, times, _without_jumps(times, on_map(to_world(places, middle(places)))))
            found.append(np.vstack([grid[:-margin], *_compared(steps, log, len(grid) - margin)]))
    starts, costs, counts = np.hstack(found)
    covered = counts / counts.max(initial=1)
    # A short stretch has the shape of many others, and most logs cover their footage.
    return np.stack([starts, np.where(covered >= 0.5, costs + 2 * (1 - covered), np.inf), counts])


def _without_jumps(times: np.ndarray, flat: np.ndarray) -> np.ndarray:
    moves, pauses = np.diff(flat), np.diff(times)
    velocity = moves / pauses
    window = 2 * int(np.clip(4 / np.median(pauses), 2, 40)) + 1
    usual = pauses * (median_filter(velocity.real, window) + 1j * median_filter(velocity.imag, window))
    excess = np.abs(moves - usual)
    jumps = excess > max(JUMP, 4 * np.median(excess)) + ACCELERATION * pauses**2
    return np.cumulative_sum(np.where(jumps, usual, moves), include_initial=True)


def _compared(steps: list[_Steps], log: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The logarithm of the share of the log's motion that no turning and scaling of the parts explains."""
    is_known, log = np.isfinite(log), np.nan_to_num(log)
    total, explained, counts = np.zeros((3, count))
    for part in steps:
        product, energy = np.zeros(count, complex), np.full(count, 1e-18)
        for (a, b), move in zip(part.ticks, part.moves, strict=True):
            known = is_known[a : a + count] & is_known[b : b + count]
            moved = (log[b : b + count] - log[a : a + count]) * known
            product += move.conjugate() * moved
            energy += abs(move) ** 2 * known
            total += moved.real**2 + moved.imag**2
            counts += known
        scale = np.abs(product) / energy
        explained += scale**2 * energy * ((scale > 0.5) & (scale < 2) if part.is_metric else 1)
    share = explained / (total + 1e-9)
    is_match = (share > _MIN_EXPLAINED) & (counts >= _MIN_STEPS)
    return np.where(is_match, np.log(1.001 - share), np.inf), counts


def _plausible(lags: np.ndarray, costs: np.ndarray, counts: np.ndarray, duration: float) -> np.ndarray:
    """The less two stretches overlap, the more their noise differs: by chance, and as reception does."""
    best = costs.argmin()
    apart = (np.abs(lags - lags[best]) / duration).clip(max=1)
    return costs <= costs[best] + 5 / counts[best] + 0.4 * apart + 3 * np.sqrt(2 * apart / counts[best])


def _speed(fixes: Fixes, start: float, duration: float) -> float:
    """In m/s, by so few fixes that their noise adds little."""
    assert fixes.times is not None
    rows = np.searchsorted(fixes.times, start + np.linspace(0, duration, 9)).clip(max=len(fixes.times) - 1)
    places = fixes.geodetic[rows]
    return float(8 * np.median(np.abs(np.diff(on_map(to_world(places, middle(places)))))) / duration)


def _date(seconds: float) -> str:
    return f"{datetime.fromtimestamp(np.clip(seconds, -6e10, 2.5e11), UTC):%Y-%m-%d %H:%M:%S}"
