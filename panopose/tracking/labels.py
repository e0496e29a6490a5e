"""What the tracker is sure of, as labels for training. They come from the images alone."""

import numpy as np

from panopose.geometry.pose import invert, transform
from panopose.tracking.result import Tracked

POINTS = 256
MIN_INLIERS = 50
LABEL = np.dtype(
    [("part", np.int64), ("in_heights", bool), ("T_world_camera", float, (4, 4)), ("points", np.float32, (POINTS, 3))]
)
"""One frame's. `part` is 0 if it has no label; frames of one part share a world and a unit.

The unit is the camera's height if `in_heights`. `points` are in the camera's frame, and 0 where there are too few.
"""


def labels_of(tracked: Tracked) -> np.ndarray:
    labels, rng, parts = np.zeros(len(tracked.frames), LABEL), np.random.default_rng(0), 0
    unsure = tracked.loose
    for segment in tracked.segments:
        unsure[list(segment.torn)] = True
        unit, parts = segment.camera_height or 1, parts + 1
        for frame, T in zip(segment.frames, segment.T_world_camera, strict=True):
            parts += frame in segment.guessed_scale
            rows = rng.permutation(segment.observations.in_frame(frame).track)[:POINTS]
            if min(len(rows), tracked.inliers[frame]) >= MIN_INLIERS and not unsure[frame]:
                label = labels[frame]
                label["part"], label["T_world_camera"] = parts, T
                label["in_heights"] = segment.camera_height is not None and not segment.guessed_scale
                label["T_world_camera"][:3, 3] /= unit
                label["points"][: len(rows)] = transform(invert(T), segment.points[rows]) / unit
    return labels
