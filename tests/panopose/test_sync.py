from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from panopose.errors import PanoPoseError
from panopose.geometry.pose import chain, invert, pose_from
from panopose.sync import METHODS, averaging, refinement, solve, synchronise
from panopose.sync.refinement import Refinement
from tests.graphs import ate, drive, gaps, measure, noise, spoil

SHAPES = {
    "one node": (1, []),
    "one node on a loop": (1, [(0, 0)]),
    "two nodes": (2, [(1, 0)]),
    "a tree": (5, [(0, 3), (1, 3), (4, 0), (4, 2)]),
    "repeated, backward and self edges": (4, [(0, 1), (0, 1), (1, 0), (2, 1), (2, 2), (2, 3), (3, 0)]),
    "a band": (30, gaps(30, [1, 2, 4])),
}


def plain_optimum(graph, truth):
    return graph.cost(Refinement(graph, (invert(truth[0]) @ truth)[:, :3, :3]).descend(50))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("metres", [0, 5])
def test_exact_edges_give_exact_poses(method, shape, metres):
    count, pairs = SHAPES[shape]
    truth = noise(np.random.default_rng(0), count, 100, metres)
    solution = solve(measure(truth, pairs), method)
    np.testing.assert_allclose(solution.T_world_node, invert(truth[0]) @ truth, atol=1e-6)
    assert solution.T_world_node.dtype == np.float64 and not solution.outliers.any()


def test_an_unknown_method_lists_the_others():
    with pytest.raises(PanoPoseError, match="default, spectral, chain"):
        synchronise(measure(drive(2), [(0, 1)]), "best")


def test_the_default_ends_at_a_minimum_of_the_cost():
    rng = np.random.default_rng(0)
    graph = measure(drive(40), [*gaps(40, [1, 3]), (0, 39)], rng, degrees=3, metres=0.02)
    T = synchronise(graph)
    for _ in range(10):
        nudge = noise(rng, 40, 1e-3, 1e-5)
        assert min(graph.cost(T @ nudge), graph.cost(T @ invert(nudge))) > graph.cost(T)


def test_a_heavy_tail_is_not_taken_for_outliers():
    rng, truth = np.random.default_rng(0), drive(300)
    graph = measure(truth, gaps(300, [1, 2, 4]))
    sizes = np.sqrt(3 / rng.chisquare(3, (len(graph.first), 1)))
    graph = replace(graph, T_first_second=graph.T_first_second @ noise(rng, len(sizes), 0.3 * sizes, 0.03 * sizes))
    assert graph.cost(synchronise(graph)) == pytest.approx(plain_optimum(graph, truth), rel=1e-4)


@pytest.mark.parametrize("entries", [refinement.MOST_FACTOR_ENTRIES, 0], ids=["small", "too large to factorise"])
def test_translations_far_surer_than_rotations_converge(entries, monkeypatch):
    rng = np.random.default_rng(0)
    truth = pose_from(Rotation.random(100, rng=rng).as_matrix(), np.argwhere(np.ones((10, 10, 1))).astype(float))
    graph = measure(truth, [*gaps(100, [10]), *((i, i + 1) for i in range(100) if i % 10 < 9)], rng, 3, 0.001)
    optimum = plain_optimum(graph, truth)
    monkeypatch.setattr(refinement, "MOST_FACTOR_ENTRIES", entries)
    assert graph.cost(synchronise(graph)) == pytest.approx(optimum, rel=1e-3)


@pytest.mark.parametrize(("degrees", "metres"), [(5, 1.5), (100, 10), (0, 3), (20, 0)])
def test_gross_outliers_are_left_out(degrees, metres):
    rng, truth = np.random.default_rng(1), drive(200)
    graph, wrong = spoil(measure(truth, gaps(200, range(1, 6)), rng), rng, 0.1, degrees, metres)
    solution = solve(graph)
    np.testing.assert_array_equal(solution.outliers, wrong)
    assert ate(truth, solution.T_world_node) < 0.15


def test_identity_information_does_not_let_translations_bend_the_path():
    rng, truth = np.random.default_rng(0), drive(400)
    graph, _ = spoil(measure(truth, gaps(400, range(1, 6)), rng, degrees=0.02), rng)
    unweighted = replace(graph, kappa=np.full_like(graph.kappa, 0.5), tau=np.ones_like(graph.tau))
    assert ate(truth, synchronise(unweighted)) < 1.2 * ate(truth, synchronise(graph))


@pytest.mark.parametrize("count", [30, 300])
def test_a_true_loop_closes_drift_far_beyond_the_stated_noise(count):
    truth, pairs = drive(count), [*gaps(count, [1, 2, 4]), (count // 10, count - 1)]
    bias = pose_from(Rotation.from_rotvec([0, np.radians(5) / count, 0]).as_matrix(), np.zeros(3))
    drifted = chain(invert(truth[:-1]) @ truth[1:] @ bias)
    graph = measure(drifted, pairs, degrees=0.005, metres=0.001)
    graph.T_first_second[-1] = invert(truth[count // 10]) @ truth[-1]
    solution = solve(graph)
    assert not solution.outliers.any()
    assert ate(truth, solution.T_world_node) < 0.3 * ate(truth, drifted)


@pytest.mark.parametrize("sizes", [[1], [1, 2, 4]])
def test_a_false_loop_is_left_out_and_a_true_one_kept(sizes):
    rng, truth = np.random.default_rng(0), drive(300)
    graph = measure(truth, [*gaps(300, sizes), (0, 299), (50, 200)], rng)
    graph.T_first_second[-1] = np.eye(4)
    assert np.flatnonzero(solve(graph).outliers).tolist() == [len(graph.first) - 1]


def test_a_graph_larger_than_one_chordal_solve(monkeypatch):
    monkeypatch.setattr(averaging, "WINDOW", 7)
    truth = drive(40)
    rotations = averaging.chordal_rotations(measure(truth, [*gaps(40, [1, 2]), (39, 0)]))
    np.testing.assert_allclose(rotations, truth[:, :3, :3], atol=1e-9)


def test_spectral_beats_chaining_and_withstands_outliers():
    rng, truth = np.random.default_rng(0), drive(100, laps=0.3)
    graph, _ = spoil(measure(truth, gaps(100, range(1, 6)), rng), rng)
    assert ate(truth, synchronise(graph, "spectral")) < min(0.2, ate(truth, synchronise(graph, "chain")) / 4)
