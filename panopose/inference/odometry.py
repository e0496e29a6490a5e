"""From a ground-relative network to a trajectory: each frame is paired with the next five, and all synchronised."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import tee

import numpy as np
import torch

from panopose.frames.picture import Picture
from panopose.geometry.camera import Pinhole
from panopose.geometry.ground_relative import HEIGHT, cameras, from_pose, relative_pose, scaled
from panopose.geometry.reframing import reframed
from panopose.ground.hem import HomographyFitter, RoadFrame
from panopose.inference.model import Model
from panopose.methods.ground import LABEL, MAX_GAP, Ground
from panopose.sync import PoseGraph, synchronise
from panopose.training.batch import image_tensor

# JOINED: From a ground-relative network to a trajectory: each frame is paired with the next five, and all synchronised.


_TURN_DEG, _SHIFT_M = 0.2, 0.1
"""About how far a pose at gap 1 is off. It is taken to grow with the gap, and to be three times as much unfitted."""


@dataclass(frozen=True)
class Variant:
    fine_tuned: bool
    """Whether the network has had the second stage."""
    fits: bool
    """Whether the HEM refines each prediction."""


VARIANTS = {
    "pre-trained": Variant(fine_tuned=False, fits=False),
    "hem-train": Variant(fine_tuned=True, fits=False),
    "hem-test": Variant(fine_tuned=False, fits=True),
    "hem-train-test": Variant(fine_tuned=True, fits=True),
}


@dataclass(frozen=True)
class PairEstimate:
    """Both sets of parameters are for a camera at `HEIGHT`."""

    first: int
    second: int
    predicted: np.ndarray
    refined: np.ndarray
    """The prediction, if the HEM did not run or found no fit."""
    inliers: int = 0

    def T_first_second(self, camera_height: float, refined: bool = True) -> np.ndarray:
        return relative_pose(scaled(self.refined if refined else self.predicted, camera_height / HEIGHT))


def fitter_for(model: Model, camera: Pinhole) -> HomographyFitter:
    assert isinstance(model.method, Ground)
    return HomographyFitter(camera, model.method.settings.road, model.method.settings.raft)


@torch.no_grad()
def estimate_pairs(
    model: Model,
    pictures: Iterable[Picture],
    camera: Pinhole,
    fitter: HomographyFitter | None = None,
    max_gap: int = MAX_GAP,
    wanted: Callable[[int, int], bool] = lambda first, second: True,
) -> Iterator[PairEstimate]:
    """For every `wanted` pair of frames up to `max_gap` apart, in the order of the second and then of the gap."""
    assert isinstance(model.method, Ground)
    network, device = model.method.eval().network, next(model.method.parameters()).device
    recent: deque[tuple[int, torch.Tensor, RoadFrame | None]] = deque(maxlen=max_gap)
    for second, picture in enumerate(pictures):
        features = network.features(image_tensor(reframed(picture.image, camera, model.camera)[None], device))
        frame = fitter.prepare(picture) if fitter else None
        if partners := [one for one in reversed(recent) if wanted(one[0], second)]:
            firsts = torch.cat([features for _, features, _ in partners])
            predictions = network(firsts, features.expand_as(firsts)).cpu().double().numpy()
            for (first, _, before), predicted in zip(partners, predictions, strict=True):
                fit = fitter.refine(before, frame, predicted) if fitter and before and frame else None
                yield PairEstimate(
                    first, second, predicted, fit.parameters if fit else predicted, fit.inliers if fit else 0
                )
        recent.append((second, features, frame))


def trajectory(
    pairs: Iterable[PairEstimate], camera_height: float, method: str, refined: bool = True, max_gap: int = MAX_GAP
) -> np.ndarray:
    """`T_world_camera` in metres, with the first camera as the world. All NaN if a prediction is."""
    near = [pair for pair in pairs if pair.second - pair.first <= max_gap]
    first, second = np.array([(pair.first, pair.second) for pair in near]).T
    T = np.stack([pair.T_first_second(camera_height, refined) for pair in near])
    if not np.isfinite(T).all():
        return np.full((second.max() + 1, 4, 4), np.nan)
    spread = (second - first) * np.array([1 if refined and pair.inliers else 3 for pair in near])
    kappa, tau = 0.5 / (np.radians(_TURN_DEG) * spread) ** 2, 1 / (_SHIFT_M * spread) ** 2
    return synchronise(PoseGraph(second.max() + 1, first, second, T, kappa, tau), method)


# JOINED: The HEM's fits, as labels for the second stage. They come from the images alone.


def homography_labels(model: Model, pictures: Iterable[Picture], count: int, camera: Pinhole) -> np.ndarray:
    """A `LABEL` for each of `count` frames.

    A wide pair is fitted from the network's prediction, or from its two fitted parts where there are such: after the
    first stage, the prediction is often further off than flow can measure.
    """
    labels, fitter = np.zeros(count, LABEL), fitter_for(model, camera)
    labels["index"] = np.arange(count)
    for_network, for_fitter = tee(pictures)
    prepared, frames = enumerate(map(fitter.prepare, for_fitter)), dict[int, RoadFrame]()
    for pair in estimate_pairs(model, for_network, camera):
        while pair.second not in frames:
            frames.update([next(prepared)])
        frames.pop(pair.second - MAX_GAP - 1, None)
        gap, start = pair.second - pair.first, pair.predicted
        if gap > 1 and labels["known"][pair.first, gap - 2] and labels["known"][pair.second - 1, 0]:
            most, last = labels["parameters"][pair.first, gap - 2], labels["parameters"][pair.second - 1, 0]
            start = from_pose(relative_pose(most) @ relative_pose(last), -cameras(most)[0][:3, 2], most[0])
        fit = fitter.refine(frames[pair.first], frames[pair.second], start)
        labels["known"][pair.first, gap - 1], labels["parameters"][pair.first, gap - 1] = fit.inliers, fit.parameters
    return labels
