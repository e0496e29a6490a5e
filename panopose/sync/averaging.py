"""Robust rotation and translation averaging, which finds the edges that are wrong and not merely noisy.

κ and τ may overstate or understate the noise by any factor, so an error is judged beside those of the other edges.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import breadth_first_order, dijkstra
from scipy.spatial.transform import Rotation

from panopose.geometry.pose import nearest_rotation, pose_from, rotation_angle, sine_vector
from panopose.sync.graph import Laplacian, PoseGraph, block_ends, factorise, spanning_tree

PHASES = ((0.5, 6), (1.0, 10))
"""A power of the Cauchy weights, and the most reweightings with it. The root is a convex loss, and comes first so that
no node settles on a wrong edge early."""
SETTLED = 0.05
"""A phase ends when no weight, from 0 to 1, changes by more."""
WINDOW = 20_000
"""The most nodes that one chordal solve takes."""

HARMLESS_SIGMAS = 6.0
HARMLESS_ANGLE = np.radians(1)
HARMLESS_SHARE = 0.1
"""Of the median edge's length."""
CAUCHY_MEDIANS = 2.5
FENCE_POWER = 6
MOST_FENCE_MEDIANS = 100.0
TAIL_SHARE, TAIL_FENCES = 0.005, 4.0
"""Fewer edges than this beyond the fence, and none this many times as far, are the tail of the noise."""

LOOP_HOPS = 8
DRIFT_ANGLE_PER_HOP = np.radians(1)
MOST_DRIFT_ANGLE = np.radians(30)
DRIFT_SHARE = 0.1
"""Of the way round a loop."""


@dataclass(frozen=True)
class _Noise:
    """Of either the angles or the distances."""

    sigmas: np.ndarray
    """What each edge states."""
    harmless: np.ndarray
    """An error below this is small in itself and agrees with the stated noise, however exact the other edges are."""


def _rotation_noise(graph: PoseGraph) -> _Noise:
    sigmas = (2 * graph.kappa) ** -0.5
    return _Noise(sigmas, np.minimum(HARMLESS_SIGMAS * sigmas, HARMLESS_ANGLE))


def _translation_noise(graph: PoseGraph) -> _Noise:
    sigmas, lengths = graph.tau**-0.5, graph.lengths()
    moving = lengths[lengths > 1e-3 * lengths.mean()]
    small = HARMLESS_SHARE * np.median(moving) if len(moving) else np.inf
    return _Noise(sigmas, np.minimum(HARMLESS_SIGMAS * sigmas, small))


def _cauchy_weights(errors: np.ndarray, noise: _Noise) -> np.ndarray:
    """From 1 down to nearly 0. The scale shrinks with the errors, so a rough start condemns no edge."""
    scales = np.maximum(CAUCHY_MEDIANS * np.median(_telling(errors, noise)) * noise.sigmas, noise.harmless / 2)
    return np.maximum(1 / (1 + (errors / scales) ** 2), 1e-8)


def find_outliers(graph: PoseGraph, T_world_node: np.ndarray) -> np.ndarray:
    """The edges that these poses miss grossly. The others still join all nodes."""
    angles, distances = graph.errors(T_world_node)
    excess = np.maximum(
        angles / _fence(angles, _rotation_noise(graph)), distances / _fence(distances, _translation_noise(graph))
    )
    outliers = excess > 1
    if excess.max() < TAIL_FENCES and outliers.mean() < TAIL_SHARE:
        return np.zeros_like(outliers)
    outliers[spanning_tree(graph, excess)] = False
    outliers[_closing_drift(graph, outliers, angles, distances)] = False
    return outliers


def lone_loops(graph: PoseGraph) -> np.ndarray:
    """The edges on no cycle of three or four, except those that `chain` follows."""
    neighbours = graph.adjacency().sign()
    degrees = neighbours.sum(axis=1)
    on_triangle = neighbours[graph.first].multiply(neighbours[graph.second]).sum(axis=1) > 0
    edges = np.flatnonzero(~on_triangle)
    first, second = graph.first[edges], graph.second[edges]
    walks = (neighbours[first] @ neighbours).multiply(neighbours[second]).sum(axis=1)
    lone = np.zeros(len(graph.first), dtype=bool)
    lone[edges] = walks == degrees[first] + degrees[second] - 1  # that many walks of three use the edge itself
    lone[spanning_tree(graph, np.abs(graph.second - graph.first))] = False
    return lone


def truncated_costs(graph: PoseGraph, candidates: list[np.ndarray]) -> np.ndarray:
    """For each `T_world_node`, a sum of squares in which an edge beyond the tightest fence of any counts as 1."""
    shares = []
    errors = np.stack([graph.errors(T_world_node) for T_world_node in candidates], axis=1)
    for of_all, noise in zip(errors, (_rotation_noise(graph), _translation_noise(graph)), strict=True):
        shares.append(of_all / np.min([_fence(of_one, noise) for of_one in of_all], axis=0))
    return np.minimum(np.hypot(*shares) ** 2, 1).sum(axis=1)


def _telling(errors: np.ndarray, noise: _Noise) -> np.ndarray:
    """Errors in sigmas, without those of edges that lie on no cycle, which are always met."""
    telling = (errors / noise.sigmas)[errors > 1e-6 * noise.harmless]
    return telling if len(telling) else np.array([1e-12])


def _fence(errors: np.ndarray, noise: _Noise) -> np.ndarray:
    """A quartile fence on the errors' logarithms: about 10 σ for Gaussian noise, and further for a heavy tail."""
    sizes = _telling(errors, noise)
    median, upper = np.quantile(sizes[sizes <= 10 * np.median(sizes)], [0.5, 0.75])
    fence = min(upper * (upper / median) ** FENCE_POWER, MOST_FENCE_MEDIANS * median)
    return np.maximum(fence * noise.sigmas, noise.harmless)


def _closing_drift(graph: PoseGraph, outliers: np.ndarray, angles: np.ndarray, distances: np.ndarray) -> list[int]:
    """The suspects that close a long loop, and miss by no more than the way round it may have drifted."""
    rest = graph.only(~outliers)
    neighbours = rest.adjacency().sign()
    suspects = np.flatnonzero(outliers & (angles < MOST_DRIFT_ANGLE))
    starts, ends = neighbours[graph.first[suspects]], neighbours[graph.second[suspects]]
    within_three_hops = (starts + starts @ neighbours).multiply(ends).sum(axis=1) > 0
    step = rest.lengths().mean()
    closing = []
    for edge in suspects[~within_three_hops]:
        hops = dijkstra(neighbours, indices=graph.first[edge])[graph.second[edge]]
        if (
            hops >= LOOP_HOPS
            and angles[edge] < DRIFT_ANGLE_PER_HOP * hops
            and distances[edge] < DRIFT_SHARE * step * hops
        ):
            closing.append(edge)
    return closing


def average(graph: PoseGraph, R_world_node: np.ndarray) -> np.ndarray:
    """`T_world_node` that outliers have little hold on, starting from these rotations. Steps keep their lengths."""
    R, noise = R_world_node, _rotation_noise(graph)
    corrections = _corrections(graph, R)

    def rotation_step(weights: np.ndarray) -> np.ndarray:
        """Linear in the rotation vectors, with the same matrix for each axis."""
        nonlocal R, corrections
        R = turned(R, Laplacian(graph, weights * graph.kappa).fit(corrections))
        corrections = _corrections(graph, R)
        return _cauchy_weights(np.linalg.norm(corrections, axis=1), noise)

    trust = _reweight(rotation_step, _cauchy_weights(np.linalg.norm(corrections, axis=1), noise))
    return pose_from(R, _average_translations(graph, graph.steps(R), trust))


def chordal_rotations(graph: PoseGraph) -> np.ndarray:
    """`R_world_node` with no starting guess: minimise Σ κ‖R_j − R_i R_ij‖² over all matrices, and project.

    The matrices shrink exponentially with their distance from the known nodes. Those that have lost their digits
    are solved for again, from the nodes that have not.
    """
    root = np.sqrt(graph.kappa)[:, None, None]
    residuals = block_ends(graph, graph.second, root * np.eye(3))
    residuals -= block_ends(graph, graph.first, root * graph.T_first_second[:, :3, :3].mT)
    R_node_world, known = np.zeros((graph.count, 3, 3)), np.arange(graph.count) == 0
    R_node_world[0] = np.eye(3)
    order = breadth_first_order(graph.adjacency(), 0, return_predecessors=False)
    while len(window := order[~known[order]][:WINDOW]):
        inside = known.copy()
        inside[window] = True
        rows = residuals[_triples(np.flatnonzero(inside[graph.first] & inside[graph.second]))]
        free = rows[:, _triples(window)]
        solved = factorise(free.T @ free).solve(-free.T @ (rows @ R_node_world.reshape(-1, 3))).reshape(-1, 3, 3)
        sizes = np.linalg.svd(solved, compute_uv=False)
        sound = sizes[:, 1] > np.maximum(1e-10 * sizes[:, 0], 1e-250)
        sound[0] = True
        R_node_world[window[sound]], known[window[sound]] = nearest_rotation(solved[sound]), True
    return R_node_world.mT.copy()


def _average_translations(graph: PoseGraph, steps: np.ndarray, trust: np.ndarray) -> np.ndarray:
    """Positions from the edges' `steps` in the world's axes. No edge gets a weight above its `trust`."""
    t, noise = np.zeros((graph.count, 3)), _translation_noise(graph)

    def translation_step(weights: np.ndarray) -> np.ndarray:
        t[:] = Laplacian(graph, np.minimum(weights, trust) * graph.tau).fit(steps)
        return _cauchy_weights(np.linalg.norm(t[graph.second] - t[graph.first] - steps, axis=1), noise)

    _reweight(translation_step, np.ones_like(trust))
    return t


def _reweight(step: Callable[[np.ndarray], np.ndarray], weights: np.ndarray) -> np.ndarray:
    """`step` fits with the given weights, and returns those that its errors call for."""
    for power, most in PHASES:
        for _ in range(most):
            weights, earlier = step(weights**power), weights
            if np.abs(weights - earlier).max() < SETTLED:
                break
    return weights


def _corrections(graph: PoseGraph, R_world_node: np.ndarray) -> np.ndarray:
    """As rotation vectors. SciPy would check each matrix first, which costs more than the fit."""
    matrices = graph.corrections(R_world_node)
    axes = sine_vector(matrices) + 1e-20  # so that an exact half turn has some axis
    return axes * (rotation_angle(matrices) / np.linalg.norm(axes, axis=1))[:, None]


def turned(R_world_node: np.ndarray, rotation_vectors: np.ndarray) -> np.ndarray:
    return Rotation.from_rotvec(rotation_vectors).as_matrix() @ R_world_node


def _triples(indices: np.ndarray) -> np.ndarray:
    return (3 * indices[:, None] + np.arange(3)).ravel()
