"""Poses between two views from their corners' descriptors, of which only a few in a hundred may match rightly.

One image gives a corner's ray exactly and its range roughly. So each match is two points in space, each unsure along
its ray. That gives the translation a length, and it holds also where the camera only turns. Down is known, and a
tripod keeps its height, so two matches make a guess.
"""

import math
from typing import NamedTuple

import numpy as np

from panopose.geometry.pose import pose_from, rotation_angle
from panopose.geometry.rays import lengths
from panopose.jit import kernel, routine
from panopose.site.views import View, crowding, patches_at
from panopose.vectors import Triple, cross, dot, plus, put, scaled, triple, turned

MATCHES, SAMPLES, REFINED = 400, 1500, 6
ROUNDS = 4
CONTEXT = 0.15
"""How much the network's descriptors count, beside the corners' own."""
RANGE_DEVIATION = 0.22
"""Of the network's range, as a share of it."""
RISE_DEVIATION = 0.15
"""Of one camera above the other, in camera heights."""
_CLOSING_IN = np.radians([3, 2.5, 2, 1.5, 1, 1, 0.6, 0.6, 0.4, 0.4])
_GATE = 9.0
_YAW_DEVIATION, _YAW_REACH = math.radians(0.4), math.radians(4)


class Prior(NamedTuple):
    """What is known of a pair before any match."""

    tilt: float
    yaw: float
    """At which the two views' walls run alike, up to quarter turns. It may be NaN."""

    @classmethod
    def of(cls, first: View, second: View) -> "Prior":
        return cls(math.hypot(first.tilt, second.tilt), float(first.azimuth - second.azimuth))


@routine
def askew(T: np.ndarray, yaw: float) -> float:
    """The angle between the two views' walls under a pose."""
    return 0.0 if math.isnan(yaw) else (math.atan2(T[0, 2], T[2, 2]) - yaw + math.pi / 4) % (math.pi / 2) - math.pi / 4


def matches_of(first: View, second: View) -> np.ndarray:
    """Rows of the first view's ray and range, the second's, and a weight. The most distinct come first."""
    a, b = first.corners, second.corners
    if min(len(a), len(b)) < 2:
        return np.zeros((0, 9))
    ours, theirs = (view.descriptors.reshape(-1, 128).astype(np.float32) for view in (first, second))
    scores = (ours @ theirs.T).reshape(2, len(a), 2, len(b))
    scores = np.maximum(np.maximum(scores[0, :, 0], scores[0, :, 1]), np.maximum(scores[1, :, 0], scores[1, :, 1]))
    scores += CONTEXT * patches_at(first, a.rays) @ patches_at(second, b.rays).T
    depth_a, depth_b = ((one.rays[:, 1] * one.ranges).astype(np.float32) for one in (a, b))
    slack_a, slack_b = (
        (RISE_DEVIATION + 0.25 * np.abs(depth) + view.tilt * view.corners.ranges).astype(np.float32)
        for view, depth in ((first, depth_a), (second, depth_b))
    )
    scores -= 0.05 * np.square((depth_a[:, None] - depth_b) / (slack_a[:, None] + slack_b))
    nearest_b, nearest_a = scores.argmax(axis=1), scores.argmax(axis=0)
    rows, columns = np.unique(np.c_[np.r_[np.arange(len(a)), nearest_a], np.r_[nearest_b, np.arange(len(b))]], axis=0).T
    best, top_a, top_b = (
        scores[rows, columns],
        scores[np.arange(len(a)), nearest_b],
        scores[nearest_a, np.arange(len(b))],
    )
    scores[rows, columns] = -1
    rivals = [
        np.where(best < top[at], top[at], rest[at])
        for top, rest, at in ((top_a, scores.max(axis=1), rows), (top_b, scores.max(axis=0), columns))
    ]
    lead = best - (rivals[0] + rivals[1]) / 2 + 0.15 * (best - np.median(best))
    chosen = np.argsort(-lead, kind="stable")[:MATCHES]
    a, b = a[rows[chosen]], b[columns[chosen]]
    weights = (1 + np.arange(len(a)) / 60) ** -0.5 / np.minimum(crowding(a.rays, 8), crowding(b.rays, 8)) ** 0.5
    return np.c_[a.rays, a.ranges, b.rays, b.ranges, weights]


def likely_poses(
    matches: np.ndarray, prior: Prior, expected: np.ndarray | None = None
) -> list[tuple[float, np.ndarray]]:
    """Each distinct `T_first_second` with its support, the best first. If one is `expected`, all are near it.

    A picture that hangs in two rooms would take every place, so each round leaves out what the last one explains.
    """
    if len(matches) < 4:
        return []
    left, found, closing_in = matches, [], np.r_[prior.tilt * np.array([2, 1]) + _CLOSING_IN[0], _CLOSING_IN]
    for round_ in range(ROUNDS if expected is None else 1):
        guesses = _guesses(left, prior.yaw if round_ % 2 else math.nan, round_)
        if expected is not None:
            guesses = guesses[are_alike(guesses, expected, 2)]
            found.append(fitted(expected, matches, closing_in, prior)[None])
            if not len(guesses):
                break
        guesses = guesses[
            _distinct(guesses, _fit(guesses, left, np.zeros(0), _CLOSING_IN[3] + prior.tilt, prior)[0], REFINED)
        ]
        support, fits = _fit(guesses, left, closing_in, _CLOSING_IN[-3], prior)
        found.append(guesses)
        if len(left := left[fits[support.argmax()] == 0]) < 4:
            break
    poses = np.concatenate(found)
    poses = poses if expected is None else np.concatenate([poses[are_alike(poses, expected, 1.5)], expected[None]])
    support = _fit(poses, matches, _CLOSING_IN[-2:], _CLOSING_IN[-1], prior)[0]
    return [(support[k], poses[k]) for k in _distinct(poses, support, len(poses))]


def fitted(T_first_second: np.ndarray, matches: np.ndarray, deviations: np.ndarray, prior: Prior) -> np.ndarray:
    """After a step at each of `deviations`, which are those of the rays in radians."""
    _fit(poses := T_first_second[None].copy(), matches, deviations, deviations[-1], prior)
    return poses[0]


def are_alike(T: np.ndarray, other: np.ndarray, slack: float = 1) -> np.ndarray:
    """As far as a rough length lets one tell."""
    apart, length = lengths(T[..., :3, 3] - other[..., :3, 3]), lengths(T[..., :3, 3] + other[..., :3, 3]) / 2
    turn = rotation_angle(T[..., :3, :3].mT @ other[..., :3, :3])
    return (turn < slack * np.radians(5)) & (apart < slack * (0.1 + 0.2 * length))


def _distinct(poses: np.ndarray, support: np.ndarray, most: int) -> list[int]:
    waiting, chosen = np.argsort(-support, kind="stable")[: 20 * most], list[int]()
    while len(waiting) and len(chosen) < most:
        chosen.append(waiting[0])
        waiting = waiting[1:][~are_alike(poses[waiting[1:]], poses[waiting[0]])]
    return chosen


def _guesses(matches: np.ndarray, yaw: float, seed: int) -> np.ndarray:
    """Seen from above, as complex numbers. From one height, a point's two elevations give the ratio of its ranges.

    Given the `yaw` at which the walls run alike, one match makes a guess for each quarter turn.
    """
    rng = np.random.default_rng(seed)
    rows = (len(matches) * rng.random((2, SAMPLES)) ** 2.5).astype(int)
    rows = rows if math.isnan(yaw) else np.tile(np.arange(SAMPLES) // 4 % len(matches), (2, 1))
    a, b = matches[rows, :3] * matches[rows, 3:4], matches[rows, 4:7] * matches[rows, 7:8]
    is_on_tripod, depths = rng.random(SAMPLES) < 0.75, a[..., 1] * b[..., 1]
    trust = is_on_tripod * depths.clip(min=0) / (np.abs(depths) + 0.01 + 1e-3 * matches[rows, 3] * matches[rows, 7])
    ratio = (np.abs(a[..., 1] / (b[..., 1] + 1e-12)) + 1e-12).clip(0.4, 2.5) ** (trust / 2)
    p, q = (a[..., 2] + 1j * a[..., 0]) / ratio, (b[..., 2] + 1j * b[..., 0]) * ratio
    stretch = np.zeros(SAMPLES)  # the log of the second point's ranges, against the first's
    for step in range(4):
        (p0, p1), (q0, q1) = (one * np.exp(np.outer([-0.5, 0.5], stretch)) for one in (p, q))
        span_a, span_b = p1 - p0 + 1e-9, q1 - q0 + 1e-9
        misfit, slope = np.log(np.abs(span_a / span_b)), ((p0 + p1) / span_a - (q0 + q1) / span_b).real / 2
        stretch = (stretch - misfit * slope / (slope**2 + 0.05)).clip(-0.45, 0.45) if step < 3 else stretch
    turn = span_a / span_b / np.abs(span_a / span_b)
    if not math.isnan(yaw):
        turn, (p0, p1), (q0, q1) = np.exp(1j * yaw) * 1j ** (np.arange(SAMPLES) % 4), p, q
    shift, rise = (p0 + p1 - turn * (q0 + q1)) / 2, (a - b)[..., 1].mean(axis=0) * ~is_on_tripod
    cos, sin, zero = turn.real, turn.imag, np.zeros(SAMPLES)
    R = np.stack([cos, zero, sin, zero, zero + 1, zero, -sin, zero, cos], axis=1).reshape(-1, 3, 3)
    is_sound = (np.abs(misfit) < 0.12) & (np.abs(span_a) > 0.05) | (not math.isnan(yaw))
    is_sound[0] = True
    return pose_from(R, np.stack([shift.imag, rise, shift.real], axis=1))[is_sound]


@routine
def _beside_rays(x: Triple, a: Triple, b: Triple, give_a: float, give_b: float) -> tuple[Triple, float]:
    """What is left of `x` once both points have given way along their rays, and how far the second has."""
    ab, ax, bx = dot(a, b), dot(a, x), dot(b, x)
    share = 1 / (give_a * give_b - ab * ab)
    along_a, along_b = share * (give_b * ax - ab * bx), share * (give_a * bx - ab * ax)
    return plus(plus(x, a, -along_a), b, -along_b), along_b


@routine
def solve_in_place(system: np.ndarray) -> None:
    """Of a positive definite matrix with the right-hand side as its last column, which becomes the solution."""
    for k in range(len(system)):
        for row in range(len(system)):
            factor = system[row, k] / system[k, k] if row != k else 0.0
            for column in range(k, len(system) + 1):
                system[row, column] -= factor * system[k, column]
    for k in range(len(system)):
        system[k, -1] /= system[k, k]


@kernel
def _fit(
    poses: np.ndarray, matches: np.ndarray, deviations: np.ndarray, last: float, prior: Prior
) -> tuple[np.ndarray, np.ndarray]:
    """Robust Gauss-Newton steps on each pose, in place. Returns its support at the deviation `last`, and by match."""
    support, fits = np.zeros(len(poses)), np.zeros((len(poses), len(matches)), np.float32)
    system, slopes = np.zeros((6, 7)), np.zeros((6, 3))
    for k in range(3):
        slopes[3 + k, k] = 1
    for number in range(len(poses)):
        T = poses[number]
        for step in range(len(deviations) + 1):
            deviation, t = deviations[step] if step < len(deviations) else last, (T[0, 3], T[1, 3], T[2, 3])
            system.fill(0)
            for row, m in enumerate(matches):
                a, b, range_a, range_b = (m[0], m[1], m[2]), turned(T, (m[4], m[5], m[6])), m[3], m[7]
                noise = deviation**2 * (range_a**2 + range_b**2)
                give_a = 1 + noise / (RANGE_DEVIATION * range_a) ** 2
                give_b = 1 + noise / (RANGE_DEVIATION * range_b) ** 2
                error = plus(plus(scaled(a, range_a), b, -range_b), t, -1.0)
                left, along_b = _beside_rays(error, a, b, give_a, give_b)
                square = dot(error, left) / noise
                if not square < 2 * _GATE:
                    continue
                if step == len(deviations):
                    fits[number, row] = max(1 - square / _GATE, 0.0)
                    support[number] += m[8] * fits[number, row]
                    continue
                weight = m[8] * (1 - square / (2 * _GATE)) ** 2 / (noise * (1 + square / 4))
                for k in range(3):
                    put(slopes[k], cross(triple(slopes[3 + k]), scaled(b, range_b + along_b)))
                for i in range(6):
                    pull = scaled(_beside_rays(triple(slopes[i]), a, b, give_a, give_b)[0], weight)
                    system[i, 6] += dot(pull, error)
                    for j in range(6):
                        system[i, j] += dot(pull, triple(slopes[j]))
            if step < len(deviations):
                _step(T, system, prior)
    return support, fits


@routine
def _step(T: np.ndarray, system: np.ndarray, prior: Prior) -> None:
    """With what is known before: both views are level, at about one height, and mostly among walls that run alike."""
    if not math.isnan(prior.yaw):
        turn = askew(T, prior.yaw)
        weight = 0.5 / (_YAW_DEVIATION**2 * (1 + (turn / _YAW_REACH) ** 2) ** 2)
        system[1, 1] += weight
        system[1, 6] -= weight * turn
    for k, spread, off in (0, prior.tilt, T[2, 1]), (2, prior.tilt, -T[0, 1]), (4, RISE_DEVIATION, T[1, 3]):
        system[k, k] += 0.5 / spread**2
        system[k, 6] -= 0.5 * off / spread**2
    for k in range(6):
        system[k, k] += 1.0
    solve_in_place(system)
    half = (system[0, 6] / 2, system[1, 6] / 2, system[2, 6] / 2)
    for k in range(3):  # Cayley's rotation
        column = (T[0, k], T[1, k], T[2, k])
        aside = cross(half, column)
        T[0, k], T[1, k], T[2, k] = plus(column, plus(aside, cross(half, aside), 1.0), 2 / (1 + dot(half, half)))
        T[k, 3] += system[3 + k, 6]
