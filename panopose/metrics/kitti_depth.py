"""Depth errors as papers report them on KITTI, after Eigen et al. (2014) and in the crop of Garg et al. (2016)."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np

from panopose.metrics.depth import unaligned_errors

MIN_DEPTH, MAX_DEPTH = 1e-3, 80
_CROP_ROWS, _CROP_COLUMNS = (0.40810811, 0.99189189), (0.03594771, 0.96405229)


@dataclass(frozen=True)
class KittiErrors:
    abs_rel: float
    sq_rel: float
    rmse: float
    rmse_log: float
    delta1: float
    delta2: float
    delta3: float


@dataclass(frozen=True)
class FrameErrors:
    scaled: KittiErrors
    """After the estimate's median is made the true one."""
    unscaled: KittiErrors | None
    """None for an estimate that is not in metres."""


@dataclass(frozen=True)
class KittiMetrics:
    scaled: KittiErrors | None
    unscaled: KittiErrors | None
    frames: int
    """Those in the means."""
    failed: int


def scored_pixels(true: np.ndarray) -> np.ndarray:
    """Of a whole image of true z, in which 0 is unknown."""
    (top, bottom), (left, right) = (np.array([_CROP_ROWS, _CROP_COLUMNS]) * np.c_[list(true.shape)]).astype(int)
    crop = np.zeros(true.shape, bool)
    crop[top:bottom, left:right] = True
    return crop & (true > MIN_DEPTH) & (true < MAX_DEPTH)


def frame_errors(true: np.ndarray, estimated: np.ndarray, is_metric: bool) -> FrameErrors | None:
    """Of z at the scored pixels. None is a failure: the estimate is not finite and positive there."""
    true, estimated = true.astype(np.float64), estimated.astype(np.float64)
    if not (np.isfinite(estimated) & (estimated > 0)).all():
        return None
    scaled = _errors(true, estimated * np.median(true) / np.median(estimated))
    return FrameErrors(scaled, _errors(true, estimated) if is_metric else None)


def kitti_metrics(frames: Sequence[FrameErrors | None]) -> KittiMetrics:
    """Each frame counts the same. There are no metres unless all frames have them."""
    scored = [one for one in frames if one]
    unscaled = [one.unscaled for one in scored if one.unscaled]
    in_metres = _mean(unscaled) if len(unscaled) == len(scored) else None
    return KittiMetrics(_mean([one.scaled for one in scored]), in_metres, len(scored), len(frames) - len(scored))


def _errors(true: np.ndarray, estimated: np.ndarray) -> KittiErrors:
    estimated = estimated.clip(MIN_DEPTH, MAX_DEPTH)
    abs_rel, *others = astuple(unaligned_errors(true, estimated))
    return KittiErrors(abs_rel, float(np.mean((estimated - true) ** 2 / true)), *others)


def _mean(frames: list[KittiErrors]) -> KittiErrors | None:
    return KittiErrors(*np.mean([astuple(one) for one in frames], axis=0).tolist()) if frames else None
