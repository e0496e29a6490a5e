"""Pose graphs with known truth."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from panopose.geometry.pose import chain, invert, pose_from
from panopose.metrics.poses import absolute_pose_metrics
from panopose.sync import PoseGraph


def drive(count, seed=0, laps=1.0):
    """Steps of 1 m round a wavering circle."""
    turns = np.random.default_rng(seed).normal(0, 0.005, (count - 1, 3)) + np.array([0, 2 * np.pi * laps / count, 0])
    return chain(pose_from(Rotation.from_rotvec(turns).as_matrix(), np.tile([0.0, 0, 1], (count - 1, 1))))


def gaps(count, sizes):
    return np.concatenate([np.column_stack([np.arange(count - gap), np.arange(gap, count)]) for gap in sizes])


def noise(rng, count, degrees, metres):
    turns = rng.normal(size=(count, 3)) * np.radians(degrees)
    return pose_from(Rotation.from_rotvec(turns).as_matrix(), rng.normal(size=(count, 3)) * metres)


def measure(truth, pairs, rng=None, degrees=0.1, metres=0.03):
    """Gaussian noise of this size about and along each axis, or none without `rng`. κ and τ state it."""
    first, second = np.asarray(pairs, dtype=int).reshape(-1, 2).T
    T = invert(truth[first]) @ truth[second]
    T = T @ noise(rng, len(T), degrees, metres) if rng else T
    kappa, tau = np.full(len(T), 0.5 / np.radians(degrees) ** 2), np.full(len(T), metres**-2.0)
    return PoseGraph(len(truth), first, second, T, kappa, tau)


def spoil(graph, rng, share=0.05, degrees=5.0, metres=1.5):
    """The graph with some edges far off, and which those are."""
    wrong, T = rng.random(len(graph.first)) < share, graph.T_first_second.copy()
    T[wrong] = T[wrong] @ noise(rng, wrong.sum(), degrees, metres)
    return replace(graph, T_first_second=T), wrong


def ate(truth, estimate):
    return absolute_pose_metrics([(truth, estimate)], "se3").ate.rms
