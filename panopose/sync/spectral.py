"""Spectral synchronisation in SE(3): section 1.1 of the ground-relative supplement, after Arrigoni et al. 2016.

Ours are the division of translations by the chained path's extent, the Cauchy weights, and inverse iteration.
"""

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array

from panopose.geometry.pose import invert, nearest_rotation, pose_from
from panopose.sync.graph import PoseGraph, Solution, block_ends, chain, factorise

REWEIGHTINGS = 15
SETTLED = 0.02
CAUCHY_MEDIANS = 2.5


def spectral(graph: PoseGraph) -> Solution:
    """All edges start with the same weight: the method has no place for κ and τ."""
    extent = float(np.ptp(chain(graph).T_world_node[:, :3, 3], axis=0).max()) or 1.0
    measured = _scaled(graph.T_first_second, 1 / extent)
    weights = np.ones(len(measured))
    for _ in range(REWEIGHTINGS):
        T_node_world = _poses(_least_singular_vectors(_laplacian(graph, measured, weights)))
        errors = np.linalg.norm(measured - T_node_world[graph.first] @ invert(T_node_world[graph.second]), axis=(1, 2))
        weights, earlier = 1 / (1 + (errors / max(CAUCHY_MEDIANS * np.median(errors), 1e-5)) ** 2), weights
        if np.abs(weights - earlier).max() < SETTLED:
            break
    return Solution(_scaled(invert(T_node_world), extent), np.zeros(len(measured), dtype=bool))


def _scaled(T: np.ndarray, scale: float) -> np.ndarray:
    return pose_from(T[:, :3, :3], scale * T[:, :3, 3])


def _laplacian(graph: PoseGraph, measured: np.ndarray, weights: np.ndarray) -> csr_array:
    """L = ((D − A) ⊗ 1) ∘ X, which takes the stacked `T_node_world` to zero."""
    identities = np.tile(np.eye(4), (len(measured), 1, 1))
    first, second = block_ends(graph, graph.first, identities), block_ends(graph, graph.second, identities)
    forwards = first - block_ends(graph, graph.second, measured)
    backwards = second - block_ends(graph, graph.first, invert(measured))
    weighted = diags_array(np.repeat(weights, 4))
    return first.T @ weighted @ forwards + second.T @ weighted @ backwards


def _least_singular_vectors(L: csr_array) -> np.ndarray:
    """Four of them, by inverse iteration on eight. ARPACK may miss copies of a repeated value, and here are four."""
    square = L.T @ L
    factors = factorise(square + 1e-14 * square.diagonal().max() * eye_array(L.shape[0]))
    basis = np.random.default_rng(0).normal(size=(L.shape[0], 8))
    for _ in range(8):
        basis = np.linalg.qr(factors.solve(basis)).Q
    return basis @ np.linalg.svd(L @ basis, full_matrices=False).Vh[-4:].T


def _poses(vectors: np.ndarray) -> np.ndarray:
    """Change basis so that every fourth row is [0 0 0 1] and the first block is the identity; project onto SE(3)."""
    last_rows = vectors[3::4]
    null_space = np.linalg.eigh(last_rows.T @ last_rows).eigenvectors[:, :3]
    ones = np.linalg.lstsq(last_rows, np.ones(len(last_rows)), rcond=1e-6)[0]
    blocks = (vectors @ np.column_stack([null_space, ones])).reshape(-1, 4, 4)
    blocks[:, 3] = [0, 0, 0, 1]
    blocks = blocks @ np.linalg.pinv(blocks[0])
    return pose_from(nearest_rotation(blocks[:, :3, :3]), blocks[:, :3, 3])
