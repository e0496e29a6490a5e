import numpy as np
import pytest

from panopose.geometry.pose import pose_from
from panopose.metrics.trajectory import trajectory_metrics
from tests.graphs import drive, noise


def scaled(T, scale):
    return pose_from(T[:, :3, :3], scale * T[:, :3, 3])


def test_a_scale_error_is_drift_until_it_is_aligned():
    truth = scaled(drive(450, laps=0), 1.001)
    unaligned, aligned = (trajectory_metrics(truth, scaled(truth, 1.02), alignment) for alignment in ("none", "sim3"))
    assert unaligned["t_err_pct"] == pytest.approx(2, rel=0.01)
    assert unaligned["stretch_t_err_pct"] == pytest.approx(2, rel=0.01)
    assert unaligned["rpe_m"] == pytest.approx(0.02002)
    assert (unaligned["segments"], unaligned["stretches"], unaligned["stretch_segments"]) == (35 + 25 + 15 + 5, 2, 20)
    assert max(aligned[key] for key in ("t_err_pct", "ate_m", "stretch_ate_m", "rse_mean")) < 1e-9


def test_each_stretch_starts_anew():
    truth = drive(400)
    estimate = np.concatenate([truth[:200], noise(np.random.default_rng(0), 1, 10, 10) @ truth[200:]])
    figures = trajectory_metrics(truth, estimate, "none")
    assert figures["ate_m"] > 1 and figures["stretch_ate_m"] < 1e-9


def test_missing_frames_are_counted_and_bridged():
    truth = drive(50)
    estimate = truth.copy()
    estimate[[0, 10, 11]] = np.nan
    figures = trajectory_metrics(truth, estimate, "se3")
    assert (figures["posed_frames"], figures["missing_frames"], figures["pairs"]) == (47, 3, 46)
    assert figures["path_m"] == pytest.approx(48)
    assert figures["t_err_pct"] is None and figures["stretch_ate_m"] is None
