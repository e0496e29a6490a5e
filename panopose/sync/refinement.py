"""The default method: the plain optimum of the edges that robust averaging keeps."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import block_array, diags_array, eye_array, kron
from scipy.sparse.linalg import LinearOperator, cg

from panopose.geometry.pose import pose_from, sine_vector
from panopose.sync.averaging import average, chordal_rotations, find_outliers, lone_loops, truncated_costs, turned
from panopose.sync.graph import Laplacian, PoseGraph, Solution, block_ends, ends, factorise

ROUNDS = 4
ROUGH_STEPS, FINAL_STEPS = 6, 50
STRAINED = 3.0
"""A cost this many times what the stated noise leads one to expect may come from a false loop."""
CONVERGED = 1e-6
"""The share of the cost that a step must save for another to follow."""
PATIENCE, MOST_ITERATIONS = 50, 1000
"""Conjugate-gradient iterations before the whole system is factorised, and after that."""
MOST_FACTOR_ENTRIES = 100_000_000
"""Each takes about 12 bytes."""


@dataclass(frozen=True)
class _Fit:
    outliers: np.ndarray
    refinement: "Refinement"
    """Of the other edges."""


def default(graph: PoseGraph) -> Solution:
    start = chordal_rotations(graph)
    averaged = average(graph, start)
    fit = _without_outliers(graph, find_outliers(graph, averaged), start)
    expected_cost = 6 * max(len(graph.first) - graph.count + 1, 1)
    if fit.outliers.any() or graph.cost(fit.refinement.T_world_node) > STRAINED * expected_cost:
        fit = _doubting_loops(graph, fit, start)
    if fit.outliers.any() and _states_no_weights(graph):
        fit = _without_outliers(_balanced(graph, averaged), fit.outliers, start)
    return Solution(fit.refinement.descend(FINAL_STEPS), fit.outliers)


def _without_outliers(graph: PoseGraph, suspects: np.ndarray, start: np.ndarray, known: _Fit | None = None) -> _Fit:
    """Fit the other edges and judge all anew, until the same ones are out. `start` is the one from all edges."""
    for _ in range(ROUNDS):
        if known and (suspects == known.outliers).all():
            return known
        rest = graph.only(~suspects)
        # Outliers may have wound `start` a whole turn round a loop, which no descent undoes.
        fit = _Fit(suspects, Refinement(rest, chordal_rotations(rest) if suspects.any() else start))
        suspects = find_outliers(graph, fit.refinement.descend(ROUGH_STEPS))
        if (suspects == fit.outliers).all():
            break
    return fit


def _doubting_loops(graph: PoseGraph, fit: _Fit, start: np.ndarray) -> _Fit:
    """A long path bends to a false loop before the loop looks wrong. So start again without loops, and compare."""
    suspects = lone_loops(graph)
    if not suspects.any():
        return fit
    rest = graph.only(~suspects)
    suspects[~suspects] = find_outliers(rest, average(rest, chordal_rotations(rest)))
    other = _without_outliers(graph, suspects, start, fit)
    cost, other_cost = truncated_costs(graph, [fit.refinement.T_world_node, other.refinement.T_world_node])
    return other if other_cost < cost + 0.5 else fit  # where either a loop or one step is wrong, blame the loop


def _states_no_weights(graph: PoseGraph) -> bool:
    """The identity as every information matrix is a placeholder: it takes a radian for as bad as a metre."""
    return np.allclose([2 * graph.kappa, graph.tau], graph.tau[0], atol=0)


def _balanced(graph: PoseGraph, averaged: np.ndarray) -> PoseGraph:
    """Weigh rotations against translations by their errors after averaging, where neither has bent the other."""
    angle, distance = np.maximum(np.median(graph.errors(averaged), axis=1), 1e-9)
    return replace(graph, kappa=graph.kappa * np.clip(distance / angle, 1e-2, 1e3) ** 2)


class Refinement:
    """Minimises a graph's cost by Gauss-Newton steps on the rotations, with the positions always at their best.

    Most graphs need only two matrices of one row per node, each factorised once. The whole system of six rows per node
    takes 36 times the memory, and loses its digits on a long path.
    """

    def __init__(self, graph: PoseGraph, R_world_node: np.ndarray) -> None:
        self._graph, self._to_first = graph, ends(graph, graph.first).T
        self._rotations, self._positions = Laplacian(graph, 2 * graph.kappa), Laplacian(graph, graph.tau)
        self._precondition: Callable[[np.ndarray], np.ndarray] = self._rotations.solve
        self._converged = False
        self.T_world_node, self._cost = self._placed(R_world_node)

    def descend(self, steps: int) -> np.ndarray:
        for _ in range(steps):
            if self._converged:
                break
            R, earlier = self.T_world_node[:, :3, :3], self._cost
            step = self._gauss_newton_step(R)
            trials = (self._placed(turned(R, step / 2**halvings)) for halvings in range(8))
            self.T_world_node, self._cost = next((t for t in trials if t[1] <= earlier), (self.T_world_node, earlier))
            self._converged = earlier - self._cost <= CONVERGED * earlier or np.abs(step).max() < 1e-10
        self._precondition = self._rotations.solve  # frees the whole system, if that was factorised
        return self.T_world_node

    def _placed(self, R: np.ndarray) -> tuple[np.ndarray, float]:
        T = pose_from(R, self._positions.fit(self._graph.steps(R)))
        return T, self._graph.cost(T)

    def _gauss_newton_step(self, R: np.ndarray) -> np.ndarray:
        """A rotation vector for each node, in the world's axes, by conjugate gradients on the Schur complement."""
        levers, sines = self._graph.steps(R), sine_vector(self._graph.corrections(R))
        descent = self._rotations.gather @ sines - self._torques(levers, levers)
        descent[0] = 0

        def curvature(turns: np.ndarray) -> np.ndarray:
            return self._rotations.matrix @ turns + self._torques(levers, np.cross(turns[self._graph.first], levers))

        hessian, count = _operator(curvature, len(R)), len(R)
        step, unfinished = cg(
            hessian, descent.ravel(), rtol=1e-2, maxiter=PATIENCE, M=_operator(self._precondition, count)
        )
        if unfinished:
            if 36 * self._positions.factor_entries < MOST_FACTOR_ENTRIES:
                self._precondition = self._rotations.solve  # two of them need not be in memory at once
                self._precondition = self._whole_system(levers)
            preconditioner = _operator(self._precondition, count)
            step, _ = cg(hessian, descent.ravel(), step, rtol=1e-2, maxiter=MOST_ITERATIONS, M=preconditioner)
        return step.reshape(-1, 3)

    def _torques(self, levers: np.ndarray, moved: np.ndarray) -> np.ndarray:
        """On each node, from the part of the edge vectors `moved` that no positions can follow."""
        missed = moved - self._positions.differences @ self._positions.fit(moved)
        return self._to_first @ np.cross(levers, self._graph.tau[:, None] * missed)

    def _whole_system(self, levers: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """The exact inverse of the present curvature, for graphs whose translations hold the rotations tightly."""
        graph = self._graph
        differences = kron(self._positions.differences[:, 1:], eye_array(3), "csr")
        swings = block_ends(graph, graph.first, np.cross(np.eye(3), levers[:, None]))[:, 3:]
        jacobian = block_array([[differences, None], [swings, differences]])
        hessian = jacobian.T @ diags_array(np.repeat([2 * graph.kappa, graph.tau], 3)) @ jacobian
        factors = factorise(hessian + diags_array(1e-12 * hessian.diagonal()))

        def solve(torques: np.ndarray) -> np.ndarray:
            turns, _ = factors.solve(np.append(torques[1:], np.zeros_like(torques[1:]))).reshape(2, -1, 3)
            return np.vstack([np.zeros(3), turns])

        return solve


def _operator(apply: Callable[[np.ndarray], np.ndarray], count: int) -> LinearOperator:
    """From a function of a vector at each node. Node 0 is held still."""

    def flat(vectors: np.ndarray) -> np.ndarray:
        return np.append(np.zeros(3), apply(vectors.reshape(-1, 3))[1:])

    return LinearOperator((3 * count, 3 * count), flat, dtype=float)
