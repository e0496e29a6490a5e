"""The labels of stage 2: the HEM's fits, and what augmentation makes of them."""

import numpy as np

from panopose.geometry.ground_relative import HEIGHT, cameras, from_pose
from panopose.geometry.pose import invert, pose_from
from panopose.ground.odometry import PairEstimate
from panopose.training.augment import Changes

MAX_GAP = 5
LABEL = np.dtype([("index", np.int64), ("known", bool, MAX_GAP), ("parameters", float, (MAX_GAP, 9))])
"""A frame's fits with each of the next five."""


def labels_of(pairs: list[PairEstimate]) -> np.ndarray:
    labels = np.zeros(pairs[-1].second + 1 if pairs else 1, LABEL)
    labels["index"] = np.arange(len(labels))
    for pair in pairs:
        place = pair.first, pair.second - pair.first - 1
        labels["known"][place], labels["parameters"][place] = pair.inliers, pair.refined
    return labels


def changed_labels(labels: np.ndarray, changes: Changes) -> tuple[np.ndarray, np.ndarray]:
    """Whether each augmented pair has a label, and its parameters."""
    known, wanted = np.zeros(len(labels), bool), np.tile(from_pose(np.eye(4), np.array([0.0, 1, 0])), (len(labels), 1))
    for row, ((first, second), frames, M) in enumerate(zip(labels, changes.frames, changes.M_old_new, strict=True)):
        gap = second["index"] - first["index"]
        if gap > 0 and first["known"][gap - 1]:
            T_i, T_j = pose_from(M.mT, np.zeros((2, 3))) @ np.stack(cameras(first["parameters"][gap - 1]))[frames]
            T_i_j = T_i @ np.linalg.inv(T_j)
            T_i_j[:3, 3] *= HEIGHT / invert(T_i)[2, 3]
            known[row], wanted[row] = True, from_pose(T_i_j, -T_i[:3, 2])
    return known, wanted
