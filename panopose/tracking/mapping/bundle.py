"""Bundle adjustment on unit rays: robust Gauss-Newton, with the points eliminated by the Schur complement.

A track that drifts or sits on a passer-by is wrong in all its frames, so weights are per track as well as per
observation. Points are handled in blocks that few cameras see, which turns the elimination into small dense products.
Observations are linearised in batches of such blocks, large enough for NumPy to leave the GIL to another thread.
"""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise
from typing import NamedTuple

import cv2
import numpy as np
from scipy.sparse import bsr_array
from scipy.spatial.transform import Rotation

from panopose.geometry.pose import invert, pose_from
from panopose.geometry.rays import cross, dot, fit_rotation, gathered, lengths, median, normalised, product, tangents
from panopose.sync.graph import PoseGraph, factorise
from panopose.tracking.mapping.lens import Lens
from panopose.tracking.observations import Observations
from panopose.tracking.options import TrackerOptions

_BLOCK_POINTS, _BATCH_ROWS = 256, 6000
_MAX_THREADS = 4
"""Within OpenCV's number, which is what callers that share a machine set."""
_DAMPING = 1e-9
_TOLERATED_RISE = 1.02
"""A step is shortened only if it diverges, since it does not minimise quite the cost that is checked."""
_PRIOR_FREEDOM = 4
"""A track's noise is judged as if it also had this many errors of its frames' usual size."""
_LOOSE_TURN_DEG, _LOOSE_STEP_SHARE, _LOOSE_RANGE_SHARE = 2, 0.2, 0.01
MIN_POINTS = 6
_SETTLED = 0.25
"""The square of a step, in the pose's own standard deviations, after which no other is worth taking."""


@dataclass(frozen=True)
class Landmarks:
    """Each lies at `anchor + direction / inverse_range`, which can be as far away as the sky."""

    anchor: np.ndarray
    """A fixed place near a camera that saw it, (p, 3)."""
    direction: np.ndarray
    inverse_range: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice) -> Landmarks:
        return Landmarks(self.anchor[rows], self.direction[rows], self.inverse_range[rows])

    def gathered(self, rows: np.ndarray) -> Landmarks:
        return Landmarks(gathered(self.anchor, rows), gathered(self.direction, rows), self.inverse_range[rows])

    @property
    def positions(self) -> np.ndarray:
        return self.anchor + self.direction / self.inverse_range[:, None]

    def seen_from(self, centres: np.ndarray) -> np.ndarray:
        """A vector in the world toward each, about 1 long."""
        return self.direction + self.inverse_range[:, None] * (self.anchor - centres)


@dataclass(frozen=True)
class Adjusted:
    T_world_camera: np.ndarray
    tracks: np.ndarray
    """Ascending, (p,). The other arrays go by it."""
    landmarks: Landmarks
    deviation: np.ndarray
    """Each track's typical error in radians; infinite for an outlier."""
    range_error: np.ndarray
    """The standard deviation of its range, as a share of it."""
    costs: tuple[float, ...]
    """The median error in pixels, at the start and after each round."""
    lens: Lens | None = None


def adjust(
    T_world_camera: np.ndarray,
    observations: Observations,
    priors: PoseGraph,
    typical_range: float,
    pixel_angle: float,
    options: TrackerOptions,
    lens: Lens | None = None,
) -> Adjusted:
    """`observations.frame` is a row of `T_world_camera`. The first pose stays, and `priors` hold what points do not.

    With a `lens`, whose camera gave the rays, that is adjusted too.
    """
    problem = _Problem(observations, len(T_world_camera), priors, typical_range, lens)
    T, landmarks = T_world_camera, problem.triangulated(T_world_camera)
    squares = problem.squared_errors(T, landmarks)
    costs = [_median_error(squares, pixel_angle)]
    for floor in options.noise_floors:
        weights, _ = problem.weights(squares, floor * pixel_angle, options.outlier_deviations)
        pose_steps, point_steps, range_deviation, lens = problem.solve(T, landmarks, weights)
        # The way to a focal length is a bent valley. A step along it leaves the floor, and the next one returns.
        limit = np.inf if lens else _TOLERATED_RISE * problem.cost(T, weights * squares) + 1
        problem.look_through(lens)
        for share in (1, 0.3, 0.1):
            trial = moved(T, share * pose_steps), _moved_landmarks(landmarks, share * point_steps)
            after = problem.squared_errors(*trial)
            if problem.cost(trial[0], weights * after) < limit:
                (T, landmarks), squares = trial, after
                break
        costs.append(_median_error(squares, pixel_angle))
    deviation = problem.weights(squares, options.noise_floors[-1] * pixel_angle, options.outlier_deviations)[1]
    deviation[landmarks.inverse_range < -4 * range_deviation] = np.inf
    range_error = range_deviation / landmarks.inverse_range.clip(min=1e-30)
    return Adjusted(T, problem.tracks, landmarks, deviation, range_error, tuple(costs), lens)


def _median_error(squares: np.ndarray, pixel_angle: float) -> float:
    return float(np.sqrt(np.median(squares)) / pixel_angle) if len(squares) else 0.0


def resect(
    centre: np.ndarray, rays: np.ndarray, landmarks: Landmarks, deviation: np.ndarray, reach: float
) -> np.ndarray:
    """`T_world_camera` of a frame within about `reach` of `centre`. `deviation` is each point's error in radians."""
    T = pose_from(fit_rotation(rays, normalised(landmarks.seen_from(centre))), centre)
    across_camera, holding = tangents(rays), np.repeat([0, reach**-2], 3)
    for _ in range(6):
        across = across_camera @ T[:3, :3].T
        errors, slope = reproject(landmarks, T[:3, 3], rays @ T[:3, :3].T, across)
        squares = dot(errors, errors) / deviation**2
        # The scale follows the median error down, from the first guess to the noise.
        weights = np.repeat(1 / (deviation**2 * (1 + squares / (4 * median(squares) + 1))), 2)
        J = _pose_slopes(landmarks, across, slope).reshape(-1, 6)
        pull = J.T @ (weights * errors.ravel()) + holding * np.tile(T[:3, 3] - centre, 2)
        step = -np.linalg.solve(J.T * weights @ J + np.diag(holding + 1e-9), pull)
        T = moved(T[None], step[None])[0]
        if -step @ pull < _SETTLED:
            break
    return T


def reprojection_errors(T_world_camera: np.ndarray, rays: np.ndarray, landmarks: Landmarks) -> np.ndarray:
    """In radians."""
    return lengths(normalised(landmarks.seen_from(T_world_camera[:3, 3])) - rays @ T_world_camera[:3, :3].T)


def pose_priors(T_world_camera: np.ndarray, ranges: np.ndarray, graph: PoseGraph, kept: np.ndarray) -> PoseGraph:
    """The `kept` edges, and a loose hold on every step, which fixes the scale and any keyframe without points."""
    steps, rows = invert(T_world_camera[:-1]) @ T_world_camera[1:], np.arange(len(ranges) - 1)
    shift = _LOOSE_RANGE_SHARE * ranges[:-1] + _LOOSE_STEP_SHARE * lengths(steps[:, :3, 3])
    loose = (rows, rows + 1, steps, np.full(len(rows), 0.5 / np.radians(_LOOSE_TURN_DEG) ** 2), 1 / shift**2)
    edges = (graph.first, graph.second, graph.T_first_second, graph.kappa, graph.tau)
    return PoseGraph(graph.count, *(np.concatenate([a, b[kept]]) for a, b in zip(loose, edges, strict=True)))


def linearised_priors(priors: PoseGraph, T_world_camera: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Errors (m, 6) in standard deviations, and their slopes (m, 2, 6, 6) in the turn and shift of both ends."""
    first, second = T_world_camera[priors.first], T_world_camera[priors.second]
    expected = first @ priors.T_first_second
    turns = Rotation.from_matrix(second[:, :3, :3] @ expected[:, :3, :3].mT).as_rotvec()
    errors = np.hstack([turns, second[:, :3, 3] - expected[:, :3, 3]])
    J = np.tile([-np.eye(6), np.eye(6)], (len(errors), 1, 1, 1))
    J[:, 0, 3:, :3] = np.cross(np.eye(3), dot(first[:, :3, :3], priors.T_first_second[:, None, :3, 3])[:, None])
    scale = np.sqrt(np.repeat(np.stack([2 * priors.kappa, priors.tau], axis=1), 3, axis=1))
    return errors * scale, J * scale[:, None, :, None]


def reproject(
    landmarks: Landmarks, centres: np.ndarray, rays_world: np.ndarray, across: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Errors (m, 2) in radians along `across` (m, 2, 3), the tangents of the rays; and their slope in `seen_from`."""
    toward = landmarks.seen_from(centres)
    length = np.maximum(lengths(toward), 1e-9)[:, None, None]
    unit = toward[:, None] / length
    errors = dot(across, unit)
    # Without its second term, shrinking the whole scene would seem to shrink the errors.
    slope = (across - errors[..., None] * unit) / length
    errors[dot(toward, rays_world) < 0] = 1  # behind the camera
    return errors, slope


def _pose_slopes(landmarks: Landmarks, across: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """Of the errors (m, 2, 6), in a turn of the camera about the world's axes and in a shift of it."""
    J = np.empty((len(across), 2, 6), order="F")
    J[:, 0, :3], J[:, 1, :3], J[..., 3:] = -across[:, 1], across[:, 0], -landmarks.inverse_range[:, None, None] * slope
    return J


def moved(T_world_camera: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Poses (n, 4, 4) after such turns and shifts (n, 6)."""
    T = T_world_camera.copy()
    T[:, :3, :3] = np.stack([cv2.Rodrigues(turn)[0] for turn in steps[:, :3]]) @ T[:, :3, :3]
    T[:, :3, 3] += steps[:, 3:]
    return T


def _triangulate(centres: np.ndarray, rays_world: np.ndarray, starts: np.ndarray, typical_range: float) -> Landmarks:
    """From observations that are grouped by point, each group beginning at one of `starts`."""
    point = np.repeat(np.arange(len(starts)), np.diff(np.r_[starts, len(centres)]))
    anchor, direction = centres[starts], normalised(rays_world[starts])
    off, lever = cross(rays_world, direction[point]), cross(rays_world, anchor[point] - centres)
    prior = (1e-3 * typical_range) ** 2  # decides where there is no baseline
    pulls, energy = (np.add.reduceat(dot(one, lever), starts) for one in (-off, lever))
    return Landmarks(anchor, direction, ((pulls + prior / typical_range) / (energy + prior)).clip(min=0))


def _moved_landmarks(landmarks: Landmarks, steps: np.ndarray) -> Landmarks:
    direction = normalised(landmarks.direction + (steps[:, None, :2] @ tangents(landmarks.direction))[:, 0])
    return Landmarks(landmarks.anchor, direction, landmarks.inverse_range + steps[:, 2])


def _axes(rays: np.ndarray) -> np.ndarray:
    return np.concatenate([tangents(rays), rays[:, None]], axis=1).astype(rays.dtype, order="F")


@dataclass(frozen=True)
class _Block:
    points: slice
    rows: slice
    cameras: np.ndarray


@dataclass(frozen=True)
class _Batch(_Block):
    blocks: list[_Block]
    by_camera: np.ndarray
    """The order of its rows in which each camera's follow one another, from `camera_starts`."""
    camera_starts: np.ndarray


class _Eliminated(NamedTuple):
    """A batch's share of the normal equations."""

    sums: np.ndarray
    """For each camera, its own 6×6 block and then its gradient."""
    shared: list[np.ndarray]
    """For each block, what its points take from the 6×6 blocks between its cameras."""
    left: np.ndarray
    """The products of the errors that its points leave."""
    root: np.ndarray
    """L, with L Lᵀ each point's covariance."""
    pull: np.ndarray
    """Lᵀ times each point's gradient."""
    coupling: np.ndarray
    """W L, for each observation."""


class _Problem:
    """Observations are sorted by track. Tracks are numbered as they began, so neighbours share their cameras."""

    def __init__(
        self, observations: Observations, cameras: int, priors: PoseGraph, typical_range: float, lens: Lens | None
    ) -> None:
        order = np.argsort(observations.track, kind="stable")
        self.camera, rays = observations.frame[order], observations.ray[order]
        self.lens, self.axes = lens, _axes(rays)
        if lens:
            self.pixels = lens.camera.project(rays.astype(float))[0]
            self.look_through(lens)
        self.tracks, self.starts, self.point, self.lengths = np.unique(
            observations.track[order], return_index=True, return_inverse=True, return_counts=True
        )
        self.cameras, self.priors, self.typical_range = cameras, priors, typical_range
        counts = np.bincount(self.camera, minlength=cameras)
        self.by_camera = np.split(np.argsort(self.camera, kind="stable"), counts.cumsum()[:-1])
        bounds = np.r_[self.starts, len(order)]
        blocks = [
            _Block(slice(a, b), rows := slice(bounds[a], bounds[b]), np.unique(self.camera[rows]))
            for a, b in pairwise([*range(0, len(self.tracks), _BLOCK_POINTS), len(self.tracks)])
        ]
        self.batches = [self._batch(list(some)) for _, some in groupby(blocks, lambda b: b.rows.start // _BATCH_ROWS)]
        self.prior_ends = np.stack([priors.first, priors.second], axis=1)
        groups = [self.prior_ends, *(block.cameras for block in blocks)]
        self.keys = np.unique(np.concatenate([self._keys(group).ravel() for group in groups]))

    def _batch(self, blocks: list[_Block]) -> _Batch:
        first, last = blocks[0], blocks[-1]
        points, rows = slice(first.points.start, last.points.stop), slice(first.rows.start, last.rows.stop)
        order = np.argsort(self.camera[rows], kind="stable")
        cameras, starts = np.unique(self.camera[rows][order], return_index=True)
        return _Batch(points, rows, cameras, blocks, order, starts)

    def look_through(self, lens: Lens | None) -> None:
        if lens:
            self.lens, self.axes = lens, _axes(lens.rays(self.pixels))

    def triangulated(self, T: np.ndarray) -> Landmarks:
        count = len(self.tracks)
        landmarks = Landmarks(np.empty((count, 3)), np.empty((count, 3)), np.empty(count))
        for batch in self.batches:
            poses, starts = gathered(T, self.camera[batch.rows]), self.starts[batch.points] - batch.rows.start
            rays_world = dot(poses[:, :3, :3], self.axes[batch.rows, 2:])
            for name, values in vars(_triangulate(poses[:, :3, 3], rays_world, starts, self.typical_range)).items():
                getattr(landmarks, name)[batch.points] = values
        return landmarks

    def squared_errors(self, T: np.ndarray, landmarks: Landmarks) -> np.ndarray:
        errors = (reproject(*self._seen(batch, T, landmarks))[0] for batch in self.batches)
        return np.concatenate([np.zeros(0), *(dot(some, some) for some in errors)])

    def cost(self, T: np.ndarray, weighted_squares: np.ndarray) -> float:
        return float(np.log1p(weighted_squares).sum() + np.square(linearised_priors(self.priors, T)[0]).sum())

    def weights(self, squares: np.ndarray, floor: float, outlier_deviations: float) -> tuple[np.ndarray, np.ndarray]:
        """Each observation's inverse variance, and each track's deviation. Noise is per frame, as some are blurred."""
        freedom = 2 * self.lengths - 3
        variances = squares * (self.lengths / freedom)[self.point]  # a point's fit absorbs part of its errors
        medians = np.array([median(variances[rows]) if len(rows) else 0 for rows in self.by_camera])
        noise = (np.maximum(medians, np.median(medians) / 2) / np.log(2)).clip(min=floor**2)[self.camera]
        factor = (np.add.reduceat(squares / noise, self.starts) + _PRIOR_FREEDOM) / (freedom + _PRIOR_FREEDOM)
        variance, outlying = noise * factor[self.point], factor / outlier_deviations**2
        weights = 1 / (variance + squares / 9) / (1 + outlying**2)[self.point]
        deviation = np.sqrt(np.add.reduceat(variance, self.starts) / self.lengths)
        return weights, np.where(outlying < 1, deviation, np.inf)

    def solve(
        self, T: np.ndarray, landmarks: Landmarks, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, Lens | None]:
        """Steps for the poses (n, 6) and the points (p, 3), the deviation of each inverse range, and the next lens.

        The lens's slopes are solved for as more columns of errors. What poses and points leave of them is its system.
        """
        columns = 1 + (len(self.lens.values) if self.lens else 0)
        H, gradient = np.zeros((len(self.keys), 6, 6)), np.zeros((self.cameras, 6, columns))
        left = np.zeros((columns, columns))
        errors, J = linearised_priors(self.priors, T)
        np.add.at(H, np.searchsorted(self.keys, self._keys(self.prior_ends)), J.mT[:, :, None] @ J[:, None])
        np.add.at(gradient[..., 0], self.prior_ends, dot(J.mT, errors[:, None, None]))
        eliminated, eliminate = [], partial(self._eliminate, T=T, landmarks=landmarks, weights=weights)
        with ThreadPoolExecutor(min(cv2.getNumThreads(), _MAX_THREADS)) as pool:
            for batch, found in zip(self.batches, pool.map(eliminate, self.batches), strict=True):
                for block, shared in zip(batch.blocks, found.shared, strict=True):
                    H[np.searchsorted(self.keys, self._keys(block.cameras))] -= shared
                H[np.searchsorted(self.keys, self._keys(batch.cameras[:, None]).ravel())] += found.sums[..., :6]
                gradient[batch.cameras] += found.sums[..., 6:]
                left += found.left
                eliminated.append((found.root, found.pull, found.coupling))
        pose_steps = self._solve_poses(H, gradient)
        left += np.tensordot(gradient, pose_steps, ((0, 1), (0, 1)))
        lens = self.lens and self.lens.stepped(left[1:, 1:], left[1:, 0])
        mix = np.r_[1, lens.values - self.lens.values if lens and self.lens else []]
        pose_steps = pose_steps @ mix
        point_steps, deviations = [np.zeros((0, 3))], [np.zeros(0)]
        for batch, (root, pull, coupling) in zip(self.batches, eliminated, strict=True):
            pushed = dot(gathered(pose_steps, self.camera[batch.rows])[:, None], coupling.mT)
            pull = pull @ mix + np.add.reduceat(pushed, self.starts[batch.points] - batch.rows.start)
            point_steps.append(-dot(root, pull[:, None]))
            deviations.append(np.sqrt(dot(root[:, 2], root[:, 2])))
        return pose_steps, np.concatenate(point_steps), np.concatenate(deviations), lens

    def _keys(self, cameras: np.ndarray) -> np.ndarray:
        """Of the 6×6 blocks between every two of `cameras` (..., c)."""
        return cameras[..., :, None].astype(np.int64) * self.cameras + cameras[..., None, :]

    def _seen(
        self, batch: _Batch, T: np.ndarray, landmarks: Landmarks
    ) -> tuple[Landmarks, np.ndarray, np.ndarray, np.ndarray]:
        """The arguments of `reproject`, for each of its observations."""
        poses = gathered(T[:, :3], self.camera[batch.rows])
        axes = product(self.axes[batch.rows], poses[..., :3].mT)
        seen = landmarks[batch.points].gathered(self.point[batch.rows] - batch.points.start)
        return seen, poses[..., 3], axes[:, 2], axes[:, :2]

    def _eliminate(self, batch: _Batch, T: np.ndarray, landmarks: Landmarks, weights: np.ndarray) -> _Eliminated:
        rows, own = batch.rows, landmarks[batch.points]
        point, starts = self.point[rows] - batch.points.start, self.starts[batch.points] - rows.start
        seen, centres, rays_world, across = self._seen(batch, T, landmarks)
        errors, slope = reproject(seen, centres, rays_world, across)
        lever, scale = seen.anchor - centres, np.sqrt(weights[rows])[:, None, None]
        moves = np.concatenate([gathered(tangents(own.direction), point), lever[:, None]], axis=1)
        J_pose, J_point = _pose_slopes(seen, across, slope) * scale, product(slope * scale, moves.mT)
        J_lens = self.lens.slopes(self.pixels[rows], self.axes[rows, :2], errors) if self.lens else J_pose[..., :0]
        errors = np.asfortranarray(np.concatenate([errors[..., None], J_lens], axis=2)) * scale

        V = np.add.reduceat(product(J_point.mT, J_point), starts)
        # A point without a baseline stays where it is, give or take the typical inverse range.
        V += np.eye(3) * V[:, :1, :1] * [_DAMPING, _DAMPING, 0] + np.diag([1, 1, self.typical_range**2])
        root = np.linalg.inv(np.linalg.cholesky(V)).mT
        J_point = product(J_point, gathered(root, point))
        pull, coupling = np.add.reduceat(product(J_point.mT, errors), starts), product(J_pose.mT, J_point)
        left = errors - product(J_point, gathered(pull, point))
        J = gathered(np.concatenate([J_pose, left], axis=2), batch.by_camera)
        sums = np.add.reduceat(product(J[..., :6].mT, J), batch.camera_starts)

        shared = []
        for block in batch.blocks:
            count, inner = len(block.cameras), slice(block.rows.start - rows.start, block.rows.stop - rows.start)
            camera, place = np.searchsorted(block.cameras, self.camera[block.rows]), point[inner] - point[inner.start]
            dense = np.zeros((3 * (place[-1] + 1), 6 * count))
            dense.reshape(-1, 3, count, 6)[place, :, camera] = coupling[inner].mT
            shared.append((dense.T @ dense).reshape(count, 6, count, 6).transpose(0, 2, 1, 3))
        return _Eliminated(sums, shared, np.einsum("mki,mkj", errors, left), root, pull, coupling.astype(np.float32))

    def _solve_poses(self, H: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        rows, columns = np.divmod(self.keys, self.cameras)
        H[rows == columns] *= 1 + _DAMPING * np.eye(6)
        matrix = bsr_array((H, columns, np.searchsorted(rows, np.arange(self.cameras + 1)))).tocsc()[6:, 6:]
        steps = -factorise(matrix).solve(gradient[1:].reshape(-1, gradient.shape[2]))
        return np.concatenate([np.zeros_like(gradient[:1]), steps.reshape(gradient[1:].shape)])
