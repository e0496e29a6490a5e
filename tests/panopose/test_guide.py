"""Where the network helps the tracker. Its solver aligns frames even before training."""

from functools import cache

import cv2
import numpy as np
import pytest

from panopose.config import build_method, resolve_config
from panopose.geometry.pose import pose_from
from panopose.inference.model import Model
from panopose.render import hall, walk
from panopose.tracking.guide import Guide
from panopose.tracking.mapping.pairs import Pair, solve_scales
from panopose.tracking.result import Status
from panopose.tracking.verdict import write_verdict
from tests.walks import CAMERA, HALL, errors, film, noisy, tracked

POSES = walk(HALL, 32)[::2]


@pytest.fixture(scope="module")
def guide():
    config = resolve_config(None, "quick", [])
    return Guide(Model(build_method(config).eval(), config), CAMERA)


@cache
def bare_hall():
    return film(POSES, hall(1, contrast=0))


def with_a_dim_stretch(blur, brightness, noise):
    def dimmed(image):
        return (cv2.GaussianBlur(image, (0, 0), blur) * brightness).astype(np.uint8)

    return noisy([dimmed(image) if 6 <= k < 10 else image for k, image in enumerate(bare_hall())], noise)


def test_it_bridges_frames_without_points(guide):
    images = with_a_dim_stretch(3, 0.3, 0.5)
    alone, helped = tracked(images), tracked(images, guide=guide)
    assert len(alone.segments) == 2
    assert [len(segment.frames) for segment in helped.segments] == [16]
    assert helped.status[6:10] == [Status.NETWORK] * 4
    assert errors(helped, POSES).ate_share < 0.05
    assert "Posed by the network, for lack of points: 6.jpg to 9.jpg." in write_verdict(helped)


def test_it_does_not_bridge_a_cut(guide):
    other = hall(5)
    result = tracked(film(POSES[:4]) + film(walk(other, 3), other), guide=guide)
    assert [len(segment.frames) for segment in result.segments] == [4, 3]


@pytest.mark.parametrize("is_right", [True, False])
def test_it_carries_the_scale_only_if_its_range_fits_the_points(is_right):
    """Two steps, of 1 and 3 in length, share no point."""
    ranges, T = np.random.default_rng(0).uniform(2, 20, 100), pose_from(np.eye(3), np.array([0, 0, 1.0]))
    tracks = np.arange(100).reshape(2, 50)
    pairs = [Pair(k, k + 1, T, 1e-3, 50, tracks[k], np.log([ranges[tracks[k]] / (1 + 2 * k)] * 2)) for k in (0, 1)]
    scales = solve_scales(pairs, [0, 1, 2], lambda _, seen: 0.3 * ranges[seen] if is_right else np.ones(len(seen)))
    assert scales.guessed == (() if is_right else (1,))
    assert not is_right or scales.baselines[1] / scales.baselines[0] == pytest.approx(3)
