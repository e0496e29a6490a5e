"""A rendered test set, and a predictor that knows its truth, so that an evaluation's right answers are known."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from panopose.evaluation.footage import HeldOutSet, Stretch, View
from panopose.evaluation.metrics import METRICS
from panopose.evaluation.networks import measure_network
from panopose.evaluation.scoring import score_set
from panopose.evaluation.systems import constant_motion
from panopose.geometry.camera import Equirectangular
from panopose.geometry.pose import invert, pose_from
from panopose.inference.model import Estimate
from panopose.render import hall, render_frame, walk

CAMERA = Equirectangular(128, 64)
DRIVING = [name for name, metric in METRICS.items() if metric.field.startswith("driving")]
BY_GEOMETRY = [name for name in METRICS if name.startswith(("vs_", "covered_", "completed_", "depth_cover"))]
POSES = walk(hall(0), 12)


@cache
def rendered_views():
    frames = [render_frame(hall(0), T, CAMERA) for T in POSES]
    return [View(k, f"{k}.jpg", image, np.ones_like(ranges, bool), ranges) for k, (image, ranges) in enumerate(frames)]


@dataclass
class InMemory:
    """Views as a sequence of one size."""

    views: list
    camera = CAMERA

    def names(self):
        return [view.name for view in self.views]

    def image(self, index, camera):
        return self.views[index].image

    def mask(self, index, camera):
        return self.views[index].mask

    each = staticmethod(map)

    def true_range(self, index, width):
        return self.views[index].true_range


def footage(parts=(range(12),), truth=True, name="hall", edit=lambda view: view):
    def stretch(part):
        views = [edit(rendered_views()[k] if truth else replace(rendered_views()[k], true_range=None)) for k in part]
        frames = range(len(views))
        return Stretch(InMemory(views), frames, frames, CAMERA, POSES[list(part)] if truth else None, is_pictured=True)

    return HeldOutSet(name, "0123", CAMERA, CAMERA, [stretch(part) for part in parts])


def evaluate_sets(networks, test_sets):
    """The rows of each predictor in `networks`, and of constant motion."""

    def measured(one):
        rows = {
            name: [measure_network(predict, part, part.firsts, {}) for part in one.stretches]
            for name, predict in networks.items()
        }
        return rows | {"constant-motion": [constant_motion(one, part) for part in one.stretches]}

    return [score_set(one, measured(one)) for one in test_sets]


def oracle(edit=lambda estimate, first, second: estimate):
    """Exact, but in units of half a metre. `edit` may spoil each estimate, given the frames' indices."""

    def predict(first, second):
        i, j = (int(view.name.removesuffix(".jpg")) for view in (first, second))
        T = invert(POSES[i]) @ POSES[j]
        range_ = 2 * rendered_views()[i].true_range
        return edit(Estimate(pose_from(T[:3, :3], 2 * T[:3, 3]), range_, range_), i, j)

    return predict


def careless(estimate, first, second):
    rng = np.random.default_rng([first, second])
    turn = invert(POSES[0]) @ POSES[1]
    T_first_second = estimate.T_first_second @ pose_from(turn[:3, :3], rng.normal(0, 0.03, 3))
    return Estimate(T_first_second, *np.sqrt([estimate.range_first] * 2))
