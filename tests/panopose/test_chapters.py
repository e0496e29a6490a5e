"""Chapter files are joined, and nothing else is."""

from functools import cache

import numpy as np
import pytest

from panopose.frames.picture import Picture
from panopose.geometry.pose import rotation_angle
from panopose.geometry.reframing import turned
from panopose.metrics.alignment import align
from panopose.render import hall, walk
from panopose.site.chapters import join_chapters
from panopose.tracking.result import Tracked
from panopose_storage.sources import open_sequence
from tests.walks import HALL, film, plain_walk, tracked, turns


def joined(clips, results, is_metric=False):
    images = [image for clip in clips for image in clip]
    whole = Tracked.concatenated({str(number): result for number, result in enumerate(results)})
    return join_chapters(whole, lambda places: (Picture(images[place]) for place in places), is_metric)


def errors(result, true, alignment="sim3"):
    """The worst, in degrees and metres."""
    found = align(true, result.T_world_camera, alignment)
    turn = rotation_angle(found[:, :3, :3].mT @ true[:, :3, :3])
    return np.degrees(turn).max(), np.linalg.norm(found[:, :3, 3] - true[:, :3, 3], axis=1).max()


@cache
def first_chapter():
    return plain_walk()[0][:8], tracked(plain_walk()[0][:8])


def test_a_chapter_with_its_own_heading_joins_when_it_is_given_first():
    (images, poses), turn = plain_walk(), turns([0, 130, 0])
    second, (first, result) = [turned(image, turn[:3, :3]) for image in images[8:]], first_chapter()
    whole = joined([second, first], [tracked(second), result])
    [segment] = whole.segments
    degrees, metres = errors(whole, np.concatenate([poses[8:] @ turn, poses[:8]]))
    assert degrees < 0.5 and metres < 0.01
    assert segment.pairs == ((0, 15),) and not segment.T_world_camera[0, :3, 3].any()
    assert len(segment.observations.shared(0, 15)[0]) > 100


@pytest.mark.parametrize("kind", ["jump", "another place"])
def test_what_does_not_go_on_from_the_end_stays_apart(kind):
    first, result = first_chapter()
    second = plain_walk()[0][13:] if kind == "jump" else film(walk(HALL, 11)[8:], hall(5))
    assert len(joined([first, second], [result, tracked(second)]).segments) == 2


@pytest.mark.slow
def test_three_chapters_join_in_any_order_and_keep_their_metres():
    images = film(poses := walk(HALL, 36))
    spans = [slice(24, 36), slice(0, 12), slice(12, 24)]
    clips = [images[span] for span in spans]
    whole = joined(clips, [tracked(clip, camera_height=1.5) for clip in clips], is_metric=True)
    assert len(whole.segments) == 1 and whole.is_metric
    degrees, metres = errors(whole, np.concatenate([poses[span] for span in spans]), "se3")
    assert degrees < 0.5 and metres < 0.06


@pytest.mark.slow
def test_a_dash_cameras_chapters_join_and_a_jump_down_the_road_does_not(shared_data):
    sequence = open_sequence(shared_data / "kitti-odometry/sequences/06")
    camera, images = sequence.camera.resized(620), [frame.image for frame in sequence.frames(620, 0, 40)]
    clips = [images[:20], images[20:]]
    whole = joined(clips, [tracked(clip, camera, camera_height=1.65) for clip in clips], is_metric=True)
    assert len(whole.segments) == 1 and whole.is_metric
    degrees, metres = errors(whole, sequence.true_poses()[:40], "se3")
    assert degrees < 1 and metres < 1.5
    clips[1] = images[24:]
    assert len(joined(clips, [tracked(clip, camera) for clip in clips]).segments) == 2


@pytest.mark.slow
def test_the_chapters_of_a_camera_that_only_turns_join():
    poses = walk(HALL, 1) @ turns([[0, 4 * step, 0] for step in range(12)])
    images = film(poses)
    whole = joined([images[:6], images[6:]], [tracked(images[:6]), tracked(images[6:])])
    assert len(whole.segments) == 1 and not whole.segments[0].moves
    assert errors(whole, poses, "se3")[0] < 0.1
