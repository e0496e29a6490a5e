"""Depth errors after median alignment: section 3.3 of PanoPose's supplement."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np


@dataclass(frozen=True)
class DepthErrors:
    mre: float
    rmse: float
    """In the truth's unit."""
    rmse_log: float
    """Of the natural logarithm."""
    delta1: float
    """The share of pixels within a factor of 1.25 of the truth; `delta2` and `delta3` allow its square and cube."""
    delta2: float
    delta3: float


@dataclass(frozen=True)
class DepthMetrics:
    mean: DepthErrors | None
    frames: int
    """Those in the mean."""
    failed: int


def depth_errors(true: np.ndarray, estimated: np.ndarray) -> DepthErrors | None:
    """Score one frame where `true` is above 0. None is a failure: the estimate is not finite and positive there."""
    known = true > 0
    assert known.any(), "a frame without any true depth cannot be scored"
    true, estimated = true[known].astype(np.float64), estimated[known].astype(np.float64)
    if not (np.isfinite(estimated) & (estimated > 0)).all():
        return None
    return unaligned_errors(true, estimated * (np.median(true) / np.median(estimated)))


def unaligned_errors(true: np.ndarray, estimated: np.ndarray) -> DepthErrors:
    """Of positive values, as they are."""
    factor = np.maximum(estimated / true, true / estimated)
    return DepthErrors(
        float(np.mean(np.abs(estimated - true) / true)),
        float(np.sqrt(np.mean((estimated - true) ** 2))),
        float(np.sqrt(np.mean(np.log(factor) ** 2))),
        *(float(np.mean(factor < 1.25**power)) for power in (1, 2, 3)),
    )


def depth_metrics(frames: Sequence[DepthErrors | None]) -> DepthMetrics:
    """Average over frames, each counting the same."""
    scored = [astuple(errors) for errors in frames if errors is not None]
    mean = DepthErrors(*np.mean(scored, axis=0).tolist()) if scored else None
    return DepthMetrics(mean, len(scored), len(frames) - len(scored))
