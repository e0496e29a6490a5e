"""Absolute poses from a graph of relative ones.

`default` is ours: `averaging` finds the outliers, and `refinement` minimises the plain cost of the other edges.
`spectral` is that of Muller and Smith (WACV 2023), and `chain` is the baseline.
"""

from collections.abc import Callable

import numpy as np

from panopose.errors import PanoPoseError
from panopose.sync.graph import PoseGraph, Solution, chain
from panopose.sync.refinement import default
from panopose.sync.spectral import spectral

__all__ = ["METHODS", "PoseGraph", "Solution", "check_method", "solve", "synchronise"]

METHODS: dict[str, Callable[[PoseGraph], Solution]] = {"default": default, "spectral": spectral, "chain": chain}


def synchronise(graph: PoseGraph, method: str = "default") -> np.ndarray:
    """`T_world_node` (count, 4, 4) of a connected graph, with node 0 as the world."""
    return solve(graph, method).T_world_node


def solve(graph: PoseGraph, method: str = "default") -> Solution:
    """The poses of `synchronise`, and which edges were left out as outliers."""
    check_method(method)
    assert not graph.parts().any(), "a pose graph must be connected"
    outliers = np.zeros(len(graph.first), dtype=bool)
    if graph.count == 1:
        return Solution(np.eye(4)[None], outliers)
    links = graph.first != graph.second  # an edge from a node to itself costs the same wherever the node is
    solution = METHODS[method](graph.only(links))
    outliers[links] = solution.outliers
    return Solution(solution.T_world_node, outliers)


def check_method(method: str) -> None:
    if method not in METHODS:
        raise PanoPoseError(f"--method {method}: there is no such method. Choose one of {', '.join(METHODS)}.")
