"""From predictions for pairs of frames to a trajectory: the HEM refines each pair, and all are synchronised."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from panopose.frames.picture import Picture
from panopose.geometry.ground_relative import HEIGHT, joined, relative_pose, scaled
from panopose.ground.hem import HomographyFitter, RoadFrame
from panopose.sync import PoseGraph, synchronise

_TURN_DEG, _SHIFT_M = 0.2, 0.1
"""About how far a pose at gap 1 is off. It is taken to grow with the gap, and to be three times as much unfitted."""


@dataclass(frozen=True)
class PairEstimate:
    """Both sets of parameters are for a camera at `HEIGHT`."""

    first: int
    second: int
    predicted: np.ndarray
    refined: np.ndarray
    """The prediction, if the HEM did not run or found no fit."""
    inliers: int = 0

    def T_first_second(self, camera_height: float, refined: bool) -> np.ndarray:
        return relative_pose(scaled(self.refined if refined else self.predicted, camera_height / HEIGHT))


def estimate_pairs(
    predictions: Iterable[tuple[Picture, dict[int, np.ndarray]]],
    fitter: HomographyFitter | None,
    max_gap: int,
    from_parts: bool = False,
) -> Iterator[PairEstimate]:
    """`predictions` has each frame, with the parameters of its pairs by their gap, the smallest first.

    With `from_parts`, a wide pair's fit starts from its two fitted parts where there are such: after the first stage,
    the prediction is often further off than flow can measure.
    """
    frames, fits = deque[RoadFrame](maxlen=max_gap + 1), dict[tuple[int, int], np.ndarray]()
    for second, (picture, by_gap) in enumerate(predictions):
        frames.extend([fitter.prepare(picture)] if fitter else [])
        for gap, predicted in by_gap.items():
            first, start = second - gap, predicted
            if from_parts and (first, second - 1) in fits and (second - 1, second) in fits:
                start = joined(fits[first, second - 1], fits[second - 1, second])
            refined, inliers = fitter.refine(frames[-1 - gap], frames[-1], start) if fitter else (start, 0)
            if inliers:
                fits[first, second] = refined
            yield PairEstimate(first, second, predicted, refined, inliers)


def trajectory(pairs: list[PairEstimate], camera_height: float, method: str, refined: bool = True) -> np.ndarray:
    """`T_world_camera` in metres, with the first camera as the world. All NaN if a prediction is."""
    first, second = np.array([(pair.first, pair.second) for pair in pairs]).T
    T = np.stack([pair.T_first_second(camera_height, refined) for pair in pairs])
    if not np.isfinite(T).all():
        return np.full((second.max() + 1, 4, 4), np.nan)
    spread = (second - first) * np.array([1 if refined and pair.inliers else 3 for pair in pairs])
    kappa, tau = 0.5 / (np.radians(_TURN_DEG) * spread) ** 2, 1 / (_SHIFT_M * spread) ** 2
    return synchronise(PoseGraph(second.max() + 1, first, second, T, kappa, tau), method)
