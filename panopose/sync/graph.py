"""A pose graph: how well poses fit it, its spanning trees and its sparse linear algebra."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import bsr_array, csr_array, diags_array, sparray
from scipy.sparse.csgraph import breadth_first_order, connected_components, minimum_spanning_tree
from scipy.sparse.linalg import SuperLU, splu

from panopose.geometry.pose import invert, rotation_angle


@dataclass(frozen=True)
class PoseGraph:
    """Measured poses between nodes 0 to `count` − 1. Edges may repeat and run either way.

    Poses (R, t) cost Σ κ‖R_j − R_i R_ij‖²_F + τ‖t_j − t_i − R_i t_ij‖², as in SE-Sync (Rosen et al. 2019).
    """

    count: int
    first: np.ndarray
    """Each edge's i, (m,)."""
    second: np.ndarray
    """Each edge's j, (m,)."""
    T_first_second: np.ndarray
    """(m, 4, 4)."""
    kappa: np.ndarray
    """Above 0, (m,). An error of σ radians about each axis has κ = 1 / 2σ²."""
    tau: np.ndarray
    """Above 0, (m,). An error of σ along each axis has τ = 1 / σ²."""

    def only(self, edges: np.ndarray) -> "PoseGraph":
        """The same nodes with some of the edges, in float64."""
        measured = (values[edges].astype(np.float64) for values in (self.T_first_second, self.kappa, self.tau))
        return PoseGraph(self.count, self.first[edges].astype(np.intp), self.second[edges].astype(np.intp), *measured)

    def adjacency(self) -> csr_array:
        """Symmetric, and above 0 between nodes that an edge joins."""
        one_way = csr_array((np.ones(len(self.first)), (self.first, self.second)), shape=(self.count, self.count))
        return one_way + one_way.T

    def parts(self) -> np.ndarray:
        """The connected part of each node. Node 0 is in part 0."""
        return connected_parts(self.count, np.c_[self.first, self.second])

    def lengths(self) -> np.ndarray:
        return np.linalg.norm(self.T_first_second[:, :3, 3], axis=1)

    def steps(self, R_world_node: np.ndarray) -> np.ndarray:
        """The measured translations in the world's axes, (m, 3)."""
        return np.einsum("mab,mb->ma", R_world_node[self.first], self.T_first_second[:, :3, 3])

    def corrections(self, R_world_node: np.ndarray) -> np.ndarray:
        """The rotation in the world's axes that would take each edge's second node to where it is measured."""
        return R_world_node[self.first] @ self.T_first_second[:, :3, :3] @ R_world_node[self.second].mT

    def errors(self, T_world_node: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The angle in radians and the distance by which each edge is missed."""
        R, t = T_world_node[:, :3, :3], T_world_node[:, :3, 3]
        distances = np.linalg.norm(t[self.second] - t[self.first] - self.steps(R), axis=1)
        return rotation_angle(self.corrections(R)), distances

    def cost(self, T_world_node: np.ndarray) -> float:
        angles, distances = self.errors(T_world_node)
        return float(np.sum(8 * self.kappa * np.sin(angles / 2) ** 2 + self.tau * distances**2))


@dataclass(frozen=True)
class Solution:
    T_world_node: np.ndarray
    outliers: np.ndarray
    """True for each edge that was judged wrong and left out, (m,)."""


def chain(graph: PoseGraph) -> Solution:
    """Compose the edges between consecutive nodes, and the next shortest ones where those are missing."""
    tree = graph.only(spanning_tree(graph, np.abs(graph.second - graph.first)))
    order, parents = breadth_first_order(tree.adjacency(), 0)
    forwards = parents[tree.second] == tree.first
    T_world_node = np.tile(np.eye(4), (graph.count, 1, 1))
    T_world_node[tree.second[forwards]] = tree.T_first_second[forwards]
    T_world_node[tree.first[~forwards]] = invert(tree.T_first_second[~forwards])
    for node in order[1:]:
        T_world_node[node] = T_world_node[parents[node]] @ T_world_node[node]
    return Solution(T_world_node, np.zeros(len(graph.first), dtype=bool))


def connected_parts(count: int, links: ArrayLike) -> np.ndarray:
    """A label for each of so many nodes, from the pairs of them (m, 2) that are linked."""
    first, second = np.reshape(links, (-1, 2)).astype(int).T
    return connected_components(csr_array((np.ones(len(first)), (first, second)), (count, count)), directed=False)[1]


def spanning_tree(graph: PoseGraph, costs: np.ndarray) -> np.ndarray:
    """The indices of the cheapest edges that join all nodes."""
    order = np.argsort(costs, kind="stable")
    low, high = np.minimum(graph.first, graph.second)[order], np.maximum(graph.first, graph.second)[order]
    _, ranks = np.unique(low * graph.count + high, return_index=True)  # a matrix would add up repeated edges
    ranked = csr_array((ranks + 1.0, (low[ranks], high[ranks])), shape=(graph.count, graph.count))
    return order[minimum_spanning_tree(ranked).data.astype(int) - 1]


class Laplacian:
    """Weighted least squares for a vector at each node, given differences along the edges. Node 0 stays at zero."""

    def __init__(self, graph: PoseGraph, weights: np.ndarray) -> None:
        self.differences = ends(graph, graph.second) - ends(graph, graph.first)
        self.gather = (self.differences.T @ diags_array(weights)).tocsr()
        self.matrix = self.gather @ self.differences
        self._factors = factorise(self.matrix[1:, 1:])
        self.factor_entries = self._factors.nnz

    def fit(self, differences: np.ndarray) -> np.ndarray:
        """The values (n, 3) whose second minus first come nearest to `differences` (m, 3)."""
        return self.solve(self.gather @ differences)

    def solve(self, loads: np.ndarray) -> np.ndarray:
        values = np.zeros_like(loads)
        values[1:] = self._factors.solve(loads[1:])
        return values


def ends(graph: PoseGraph, nodes: np.ndarray) -> csr_array:
    """The matrix (m, n) that picks one node for each edge."""
    return csr_array((np.ones(len(nodes)), nodes, np.arange(len(nodes) + 1)), shape=(len(nodes), graph.count))


def block_ends(graph: PoseGraph, nodes: np.ndarray, blocks: np.ndarray) -> csr_array:
    """The same with a block (k, k) for each edge in place of a 1."""
    shape = (len(nodes) * blocks.shape[1], graph.count * blocks.shape[1])
    matrix = bsr_array((blocks, nodes, np.arange(len(nodes) + 1)), shape=shape).tocsr()
    matrix.eliminate_zeros()
    return matrix


def factorise(positive_definite: sparray) -> SuperLU:
    """SciPy has no sparse Cholesky. With a symmetric ordering and no pivoting, LU fills in no more than it would."""
    return splu(
        positive_definite.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, panel_size=4, options={"SymmetricMode": True}
    )
