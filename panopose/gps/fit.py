"""Lay a path over its fixes, seen from above, with each weighed by its own kind of error.

The tracker's scale and heading wander as random walks along the path. A receiver's error wanders too, and comes back:
a Gauss-Markov process, under white noise. Both are unknowns of one sparse least-squares problem, so a slow error of
the fixes is not taken for a bend in the path. Places are complex numbers, in which the problem is linear.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.ndimage import median_filter
from scipy.sparse.linalg import splu

from panopose.gps.deformation import Graph

SCALE_DRIFT, HEADING_DRIFT, SLIP = 0.005, 0.001, 0.005
"""Standard deviations after one typical range of the scene: shares, radians and ranges."""
TURN_DRIFT, SCALE_JUMP = 0.07, 0.3
"""The scale's, after turning by a radian within that range, and where no points carry it."""
ROAD_DRIFT = 0.15
"""The share of the scale's drift that is left where the road holds it."""
DRIFTS = (1, 1e-6), (1, 0.003), (3, 0.003), (10, 0.01), (30, 0.03)
"""What is tried, since some footage drifts far more: a multiple of those, and a steady drift in each typical range."""
WANDER, MEMORIES = 3.0, (20, 80)
"""An ordinary receiver's error along one axis in metres, and the correlation times in seconds that are tried."""
_SURPRISE = 4
"""How much a fit must gain for each step to a larger drift, in twice the log-likelihood."""
_LAG = 15
"""Seconds. The wander is measured by how the misfit changes in this time."""
_LONGEST_JUMP = 30
_ROUNDS, _TRIALS = 6, 200
_RAYLEIGH_MEDIAN = 1.177


@dataclass(frozen=True)
class Matches:
    """Fixes and their frames, by source and then by time."""

    rows: np.ndarray
    flat: np.ndarray
    times: np.ndarray
    sources: np.ndarray
    velocities: np.ndarray
    """The path's, by which an error of the time offset shows."""

    def __getitem__(self, chosen: np.ndarray) -> "Matches":
        return Matches(*(column[chosen] for column in vars(self).values()))

    @property
    def pauses(self) -> np.ndarray:
        """Before each, and endless before a source's first."""
        return np.where(np.diff(self.sources, prepend=-1), np.inf, np.diff(self.times, prepend=0).clip(min=0.1))


@dataclass(frozen=True)
class Noise:
    wander: float
    memory: float
    white: float


@dataclass(frozen=True)
class Problem:
    graph: Graph
    flat: np.ndarray
    """The frames, already turned and scaled to lie roughly on the fixes."""
    reach: float
    """The graph's, in metres."""
    slacks: np.ndarray
    """By source, the standard deviation of its time offset."""
    is_on_road: bool
    """Whether each step's length was measured on the road."""
    known_scale: tuple[float, float] | None = None
    """The factor that the camera's height asks for, and its standard deviation as a share."""


@dataclass(frozen=True)
class Fit:
    places: np.ndarray
    factors: np.ndarray
    """Of the nodes: the modulus scales, and the argument turns."""
    delays: np.ndarray
    """By source, what to add to its time offset."""
    delay_errors: np.ndarray
    scale_error: float
    heading_error: float
    """Standard deviations of the nodes' mean, as a share and in radians."""
    cost: float
    """Minus twice the logarithm of the marginal likelihood."""
    noise: Noise
    drift: tuple[float, float]
    inliers: np.ndarray
    misfits: np.ndarray


def rough_similarity(flat: np.ndarray, fixes: np.ndarray) -> tuple[complex, complex, np.ndarray]:
    """The factor and shift with the least median misfit, and the fixes that agree."""
    a, b = np.random.default_rng(0).integers(len(flat), size=(2, _TRIALS))
    factors = (fixes[a] - fixes[b]) / np.where(flat[a] == flat[b], 1, flat[a] - flat[b])
    misfits = np.abs(factors[:, None] * (flat - flat[a, None]) + fixes[a, None] - fixes)
    medians = np.partition(misfits, half := min(len(flat) // 2 + 1, len(flat) - 1))[:, half]
    inliers = misfits[medians.argmin()] <= max(4 * medians.min(), 4 * WANDER)
    centred = flat[inliers] - flat[inliers].mean()
    factor = np.vdot(centred, fixes[inliers]) / max(np.vdot(centred, centred).real, 1e-18)
    return factor, np.mean(fixes[inliers] - factor * flat[inliers]), inliers


def fit_path(problem: Problem, matches: Matches, inliers: np.ndarray) -> Fit:
    """It starts stiff, and takes the tracker to drift more only as far as that explains the fixes better."""
    factors = np.ones(len(problem.graph.nodes), complex)
    fit = _solve(problem, matches, inliers, factors, Noise(WANDER, MEMORIES[0], WANDER), DRIFTS[0])
    # A short path hides most of a slow error, so only a misfit far below the usual shows a better receiver.
    least = float(np.clip(4 * _spread(fit.misfits), 0.02, WANDER))
    for number in range(_ROUNDS):
        before, limit = fit, 4.5 * max(_spread(fit.misfits), least)
        inliers = np.abs(fit.misfits) <= limit
        if number < _ROUNDS - 2:
            inliers |= _drifted(matches, fit.misfits, limit)
        noises = [_noise(matches[inliers], fit.misfits[inliers], least, memory) for memory in MEMORIES]
        best = np.inf
        for step, drift in enumerate(DRIFTS):
            tried = min((_solve(problem, matches, inliers, before.factors, one, drift) for one in noises), key=_cost)
            if tried.cost + step * _SURPRISE < best:
                fit, best = tried, tried.cost + step * _SURPRISE
            elif step > 1:
                break
        is_settled = np.abs(fit.misfits - before.misfits).max() < least / 3 and fit.drift == before.drift
        if is_settled and np.array_equal(fit.inliers, before.inliers):
            break
    return fit


def refit(problem: Problem, matches: Matches, fit: Fit) -> Fit:
    return _solve(problem, matches, fit.inliers, fit.factors, fit.noise, fit.drift)


def whitening(pauses: np.ndarray, memory: float) -> sparse.csr_array:
    """Turns a Gauss-Markov process of unit variance into white noise."""
    kept = np.exp(-pauses / memory)
    fresh = (1 - kept**2) ** -0.5
    return sparse.diags_array([fresh, -(kept * fresh)[1:]], offsets=[0, -1], format="csr")


def _drifted(matches: Matches, misfits: np.ndarray, limit: float) -> np.ndarray:
    """Fixes that the path leaves slowly and for long. It is then the path that is wrong, since no jump lasts so."""
    is_far = np.abs(misfits) > limit
    runs = np.cumsum(np.diff(is_far, prepend=is_far[0]) | np.isinf(matches.pauses))
    durations = np.bincount(runs, matches.pauses.clip(max=_LAG))
    usual = median_filter(misfits.real, 15, mode="nearest") + 1j * median_filter(misfits.imag, 15, mode="nearest")
    leaps = np.abs(np.diff(usual, prepend=usual[0])) > limit
    is_slow = np.bincount(runs, leaps | np.roll(leaps, -1)) == 0
    return ((durations > _LONGEST_JUMP) & is_slow)[runs] & (np.abs(misfits - usual) <= limit)


def _cost(fit: Fit) -> float:
    return fit.cost


def _spread(misfits: np.ndarray) -> float:
    """The standard deviation along one axis, whatever outliers there are."""
    return float(np.median(np.abs(misfits))) / _RAYLEIGH_MEDIAN if len(misfits) else 0


def _noise(matches: Matches, misfits: np.ndarray, least: float, memory: float) -> Noise:
    """By how much the misfit changes from one fix to a later one."""

    def renewed(pauses: np.ndarray | float, memory: float) -> np.ndarray:
        return np.sqrt(2 * (1 - np.exp(-pauses / memory)))

    clock = np.cumsum(matches.pauses.clip(max=100 * memory))
    later = np.searchsorted(clock, clock + min(_LAG, np.ptp(clock) / 3))
    earlier = np.flatnonzero(later < len(clock))
    changes = (misfits[later[earlier]] - misfits[earlier]) / renewed(clock[later[earlier]] - clock[earlier], memory)
    wander = max(_spread(changes), least * float(renewed(_LAG, MEMORIES[0]) / renewed(_LAG, memory)))
    white = (_spread(np.diff(misfits)) ** 2 - (wander * renewed(np.median(np.diff(clock)), memory)) ** 2) / 2
    return Noise(wander, memory, float(np.sqrt(max(white, (least / 10) ** 2))))


def _solve(
    problem: Problem, every: Matches, inliers: np.ndarray, last: np.ndarray, noise: Noise, drifts: tuple[float, float]
) -> Fit:
    """The unknowns are the nodes' places and factors, their steady drift, each fix's wander, and each source's delay.

    Dividing by the `last` factors makes a change of scale the real part of a residual, and of heading the imaginary.
    """
    graph, matches, diagonal = problem.graph, every[inliers], sparse.diags_array
    k, n, s = len(graph.nodes), len(matches.rows), len(problem.slacks)
    change, mean = graph.across(-1), graph.across(1) / 2
    relative, spans = diagonal(1 / (mean @ last)), np.sqrt(graph.spans)
    placing = graph.placing(problem.flat)[every.rows]
    sped = every.velocities * (graph.shares[every.rows] @ last)
    delaying = sparse.csr_array((-sped, (np.arange(len(sped)), every.sources)), (len(sped), s))
    drift, trend = drifts
    onward = sparse.csr_array((graph.spans * graph.is_step)[:, None])
    wandering = whitening(matches.pauses, noise.memory)
    target, accuracy = problem.known_scale or (1, 1e3)
    A = sparse.block_array(
        [
            [placing[inliers][:, :k], placing[inliers][:, k:], None, sparse.eye_array(n), delaying[inliers]],
            [relative @ change, -relative @ diagonal(change @ problem.flat[graph.nodes]) @ mean, None, None, None],
            [None, relative @ change, -onward, None, None],
            [None, diagonal(np.abs(last) / last), None, None, None],
            [None, None, sparse.eye_array(1), None, None],
            [None, None, None, diagonal(1 / wandering.diagonal()) @ wandering, None],
            [None, None, None, None, sparse.eye_array(s)],
        ],
        format="csr",
    )
    b = np.r_[matches.flat, np.zeros(2 * len(spans)), np.full(k, target), np.zeros(1 + n + s)]
    fixed = np.r_[np.full(n, noise.white), drift * SLIP * problem.reach * spans]
    fresh = noise.wander / wandering.diagonal()
    scaling = drift * np.hypot(SCALE_DRIFT * spans, TURN_DRIFT * graph.turns / spans)
    scaling *= ROAD_DRIFT if problem.is_on_road else 1
    scaling = np.where(graph.is_loose, SCALE_JUMP, scaling.clip(max=SCALE_JUMP))
    sigmas = np.r_[
        np.r_[fixed, scaling, np.full(k, target * accuracy * k**0.5), trend, fresh, problem.slacks.clip(min=1e-4)],
        np.r_[fixed, drift * HEADING_DRIFT * spans, np.full(k, 1e6), trend / 3, fresh, np.full(s, 1e-4)],
    ]
    J = diagonal(1 / sigmas) @ sparse.block_array([[A.real, -A.imag], [A.imag, A.real]], format="csr")
    r = np.r_[b.real, b.imag] / sigmas
    factored = splu((J.T @ J).tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    x = factored.solve(J.T @ r)
    x += factored.solve(J.T @ (r - J @ x))  # a stiff path makes the normal equations lose digits
    cost = np.square(J @ x - r).sum() + np.log(np.abs(factored.U.diagonal())).sum() + 2 * np.log(sigmas).sum()
    found = x[: len(x) // 2] + 1j * x[len(x) // 2 :]
    probes = np.zeros((len(found), 2 + s), complex)
    probes[k : 2 * k, :2] = (last / np.abs(last) ** 2 / k)[:, None] * [1, 1j]
    probes[-s:, 2:] = np.eye(s)
    stacked = np.vstack([probes.real, probes.imag])
    errors = np.sqrt(np.abs((stacked * factored.solve(stacked)).sum(axis=0)))
    delays = found[-s:].real
    misfits = every.flat - placing @ found[: 2 * k] - delaying @ delays
    places, factors = found[:k], found[k : 2 * k]
    return Fit(places, factors, delays, errors[2:], errors[0], errors[1], cost, noise, drifts, inliers, misfits)
