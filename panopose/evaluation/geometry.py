"""What geometry makes of a stretch: the tracker, stereo and five-point. None of them is shown any truth."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from panopose.evaluation.footage import WIDE_GAP, HeldOutSet, Stretch, steps_of
from panopose.evaluation.scoring import Measured, SurePoses, scaled_to
from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera
from panopose.inference.model import Estimate, Model
from panopose.metrics.depth import DepthErrors, depth_errors
from panopose.networks.dinov2 import Backbone
from panopose.prefetch import in_threads
from panopose.segmentation.segmenter import load_head, segments_of_features
from panopose.settings import DEPTH_WIDTH
from panopose.stereo.ranges import RangeMap
from panopose.tracking.features.matching import Features, detect, five_point_baseline
from panopose.tracking.guide import Guide
from panopose.tracking.result import FrameRecord, Segment, Tracked
from panopose.tracking.tracker import track_frames
from panopose.training.batch import image_tensor
from panopose.training.labels import pose_labels

FAILED = np.full((4, 4), np.nan)
MIN_SURE_SHARE = 0.01
"""A frame in which stereo is sure of less is no reference."""
_MAX_THREADS = 8


@dataclass(frozen=True)
class Tracks:
    """Of a stretch's `tracked` frames."""

    plain: Tracked
    guided: Tracked | None = None
    """With a network's help. It is `plain` itself where the tracker asked for none."""


class _Watched:
    """A network that knows whether it was asked."""

    def __init__(self, model: Model) -> None:
        self._model, self.was_asked = model, False

    def predict(self, *given: Any, **named: Any) -> Estimate:
        self.was_asked = True
        return self._model.predict(*given, **named)

    def depth(self, image: np.ndarray, camera: Camera) -> np.ndarray:
        self.was_asked = True
        return self._model.depth(image, camera)


def track_stretch(stretch: Stretch, model: Model | None) -> Tracks:
    """As `panopose track` does, and with a `model` also as `track --model` does. A tour is joined already."""
    if stretch.site:
        return Tracks(stretch.site, stretch.site if model else None)
    if model is None:
        return Tracks(_tracked(stretch, stretch.tracked))
    guided = _tracked(stretch, stretch.tracked, Guide(watched := _Watched(model), stretch.sequence.camera))
    return Tracks(_tracked(stretch, stretch.tracked) if watched.was_asked else guided, guided)


def track_drive(stretch: Stretch, height: float | None) -> Tracks:
    return Tracks(_tracked(stretch, stretch.tracked, height=height))


def track_road(footage: HeldOutSet, stretch: Stretch) -> Measured:
    """What `panopose track` gives on a drive, with no model. A path that is not in metres has failed."""
    tracked = _tracked(stretch, stretch.frames, height=footage.camera_height)
    path = tracked.T_world_camera * (1 if tracked.is_metric else np.nan)
    return Measured(steps_of(path), path=path)


def _tracked(stretch: Stretch, frames: range, guide: Guide | None = None, height: float | None = None) -> Tracked:
    pictures = ((FrameRecord(k, k, str(k)), stretch.picture(index)) for k, index in enumerate(frames))
    return track_frames(pictures, stretch.sequence.camera, guide=guide, auto_mask=False, camera_height=height)


def _places(stretch: Stretch) -> np.ndarray:
    """Of its own frames among those that were tracked."""
    return np.array(stretch.frames) - stretch.tracked.start


def tracked_poses(stretch: Stretch, tracked: Tracked) -> Measured:
    """The segment that has most of the stretch, if there are true poses to score it. It gets its own scale for RSE."""
    if (true := stretch.true_steps) is None:
        return Measured()
    places = _places(stretch)
    segments = sorted(tracked.segments, key=lambda one: (not one.moves, -np.isin(one.frames, places).sum()))
    path = replace(tracked, segments=segments).T_world_camera[places]
    return Measured(scaled_to(np.linalg.norm(true[:, :3, 3], axis=1), steps_of(path)), path=path)


def sure_poses(stretch: Stretch, tracked: Tracked) -> SurePoses:
    """Those that would do as labels."""
    labels, units = (one[_places(stretch)] for one in pose_labels(tracked))
    in_metres = labels["in_heights"] & (tracked.is_metric and not tracked.camera.wraps)
    return SurePoses(labels["T_world_camera"], labels["part"], units * in_metres)


def stereo_camera(stretch: Stretch) -> Camera:
    return stretch.sequence.camera.resized(min(stretch.sequence.camera.width, DEPTH_WIDTH))


def stereo_ranges(stretch: Stretch, tracked: Tracked, frames: list[int]) -> dict[int, RangeMap]:
    """What `track --export depth` gives for `frames`, at its default width."""
    camera, start = stereo_camera(stretch), stretch.tracked.start
    found = dict.fromkeys(frames, RangeMap.unknown(camera))
    for segment in (one for one in tracked.segments if one.moves):
        places = np.intersect1d(np.array(frames) - start, segment.frames).tolist()
        checked = _checked(segment, camera, places, lambda place: stretch.picture(start + place, camera))
        found |= {start + place: one for place, one in checked.items()}
    return found


def _checked(
    segment: Segment, camera: Camera, places: list[int], picture_of: Callable[[int], Picture]
) -> dict[int, RangeMap]:
    from panopose.stereo.stereo import Stereo  # it imports numba

    stereo = Stereo(segment, camera)
    needed = sorted({one for place in places for one in (place, *stereo.witnesses(place))})
    measured = _each(lambda place: stereo.measure(place, picture_of), needed)
    return _each(lambda place: stereo.check(place, measured.__getitem__), places)


def _each(function: Callable[[int], RangeMap], places: list[int]) -> dict[int, RangeMap]:
    """In as many threads as OpenCV may take, which is one on an actor."""
    with threadpool_limits(1, "blas"):
        found = in_threads(function, places, min(max(cv2.getNumThreads(), 1), _MAX_THREADS))
    return dict(zip(places, found, strict=True))


def completed_ranges(
    model: Model, stretch: Stretch, tracked: Tracked, stereo: Mapping[int, RangeMap]
) -> dict[int, np.ndarray]:
    """What `track --model --export depth` makes of each frame of `stereo`. It is 0 in a frame that has no pose."""
    from panopose.stereo.completion import Completion

    camera, start = stereo_camera(stretch), stretch.tracked.start

    def picture(place: int) -> Picture:
        """Unmasked: a mask's rim moves when it is resized, and scoring has its own."""
        return Picture(stretch.sequence.image(start + place, camera))

    completions: dict[int, Completion] = {}
    for segment in tracked.segments:
        own = Completion(model, replace(tracked, segments=[segment]), camera, partial(picture, int(segment.frames[0])))
        completions |= dict.fromkeys((start + segment.frames).tolist(), own)
    return {
        index: (completions[index].complete(index - start, picture, found) if index in completions else found).range
        for index, found in stereo.items()
    }


class SceneFinder:
    """Exports leave out people and the sky, whose rim stereo gives the range of the roofs. So must a reference.

    It reads the features that networks on the backbone ask for anyway. Raises `MissingWeights` without DINOv2.
    """

    def __init__(self, beside: Model) -> None:
        self._beside, self._backbone, self._head = beside, Backbone(), load_head()
        self._backbone.load()

    def __call__(self, stretch: Stretch, index: int) -> np.ndarray:
        """True on the scene, at the size of `stereo_camera`."""
        image = stretch.sequence.image(index, stretch.camera)
        features = self._backbone(image_tensor(image[None], next(self._beside.method.parameters()).device))
        shown = stretch.sequence.image(index, stereo_camera(stretch))
        found = segments_of_features(self._head, features[0].cpu().numpy(), shown)
        return ~(found.people | found.sky)


def sure_range(stereo: RangeMap) -> np.ndarray:
    """Of the pixels that were matched themselves, and that other frames confirm. A plane's range is an assumption."""
    from panopose.stereo.stereo import FILLED

    is_sure = stereo.confidence > FILLED
    return stereo.range * (is_sure & (is_sure.mean() >= MIN_SURE_SHARE))


def nearest(values: np.ndarray, camera: Camera) -> np.ndarray:
    """At the camera's size. A mean across an edge would be a surface that is not there."""
    return cv2.resize(values, (camera.width, camera.height), interpolation=cv2.INTER_NEAREST_EXACT)


def range_errors(kind: str, known: np.ndarray, estimated: np.ndarray | None) -> list[tuple[str, DepthErrors | None]]:
    """For `Measured.ranges`, on the pixels where `known` is above 0. No entry if there are none."""
    return [(kind, depth_errors(known, estimated))] if estimated is not None and known.any() else []


def five_point(stretch: Stretch, firsts: range) -> Measured:
    camera, steps, wide = stretch.sequence.camera, list[np.ndarray](), list[np.ndarray]()

    def relate(first: Features, second: Features) -> np.ndarray:
        return fit.T_first_second if (fit := five_point_baseline(first, second, camera)) else FAILED

    features = deque[Features](maxlen=WIDE_GAP + 1)
    for index in stretch.reach(firsts):
        features.append(detect(stretch.picture(index), camera))
        if index - 1 in firsts:
            steps.append(relate(features[-2], features[-1]))
        if index - WIDE_GAP in firsts and not stretch.site:
            wide.append(relate(features[0], features[-1]))
    return Measured(np.stack(steps), wide)
