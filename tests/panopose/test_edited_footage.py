"""Title cards, fades, dissolves and cuts."""

from functools import cache

import cv2
import numpy as np
import pytest

from panopose.geometry.camera import pixel_rays
from panopose.render import hall, street, walk
from panopose.tracking.result import Status
from panopose.tracking.verdict import write_verdict
from tests.walks import CAMERA, HALL, errors, film, noisy, plain_walk, tracked


@cache
def elsewhere():
    return film(walk(street(2), 16), street(2))


def card(background, top=90):
    image = np.broadcast_to(background, (256, 512, 3)).astype(np.uint8, order="C")
    for row, text in enumerate(["A WALK IN 360", "part one", "in spring"]):
        cv2.putText(image, text, (140, top + 40 * row), cv2.FONT_HERSHEY_SIMPLEX, 0.9, (255, 255, 255), 2, cv2.LINE_AA)
    return image


def blended(firsts, seconds, shares):
    return [((1 - s) * a + s * b).astype(np.uint8) for a, b, s in zip(firsts, seconds, shares, strict=True)]


def parts(result):
    return sorted(segment.frames.tolist() for segment in result.segments)


@pytest.mark.parametrize("background", [(20, 30, 60), np.linspace(20, 160, 256)[:, None, None]], ids=["flat", "shaded"])
def test_cards_and_their_fades_have_no_pose_and_the_rest_is_right(background):
    (images, poses), title = plain_walk(), card(background)
    fading_in = blended([title] * 4, images[:4], [0.2, 0.4, 0.6, 0.8])
    result = tracked([*[title] * 4, *fading_in, *images[4:12], *[title] * 4])
    assert parts(result) == [list(range(8, 16))]
    assert errors(result, poses[np.arange(-4, 16).clip(0, 15)]).rre_deg < 0.02
    assert "a title card, a still picture or a fade: 0.jpg to 7.jpg, 16.jpg to 19.jpg." in write_verdict(result)


def test_a_fade_to_black_has_no_pose():
    images = plain_walk()[0][:10]
    result = tracked(blended(images, np.zeros(10), np.clip((np.arange(10) - 4) / 4, 0, 1)))
    assert result.status[5:] == [Status.EDIT] * 3 + [Status.BLANK] * 2


def test_rolling_credits_have_no_pose():
    result = tracked(plain_walk()[0][:5] + [card((0, 0, 0), top) for top in range(120, 90, -3)])
    assert parts(result) == [[0, 1, 2, 3, 4]]


def test_a_long_still_picture_is_not_taken_for_the_walk():
    result = tracked(elsewhere()[:1] * 8 + plain_walk()[0][:5])
    assert parts(result) == [[8, 9, 10, 11, 12]] and result.status[:8] == [Status.EDIT] * 8


def test_a_camera_that_stands_before_it_walks_is_no_card():
    images = plain_walk()[0]
    assert parts(tracked(images[:1] * 5 + images[1:7])) == [list(range(11))]


@pytest.mark.parametrize("length", [4, 8])
def test_a_dissolve_does_not_weld_two_scenes(length):
    shares = np.clip((np.arange(16) - 7.5) / length + 0.5, 0, 1)
    before, after = parts(tracked(blended(plain_walk()[0], elsewhere(), shares)))
    assert shares[before].max() < 0.4 and shares[after].min() > 0.6
    assert min(len(before), len(after)) >= 4


def test_a_change_of_exposure_is_no_dissolve():
    images, gains = plain_walk()[0][:12], np.interp(np.arange(12), [3, 8], [0.5, 1.8])
    exposed = [(image * gain * [1, 0.9, gain**0.3]).clip(0, 255) for image, gain in zip(images, gains, strict=True)]
    assert parts(tracked(noisy(exposed))) == [list(range(12))]


def test_a_dissolve_between_two_tripods_gives_two_parts():
    shares = np.clip((np.arange(16) - 4) / 7, 0, 1)
    before, after = parts(tracked(blended(plain_walk()[0][:1] * 16, elsewhere()[:1] * 16, shares)))
    assert shares[before].max() < 0.4 and shares[after].min() > 0.6


@pytest.mark.parametrize(
    "gains",
    [np.linspace(0.25, 1, 16), np.interp(np.arange(16), [2, 4, 11, 13], [1, 0.1, 0.1, 1])],
    ids=["dawn", "tunnel"],
)
def test_dim_light_is_no_fade(gains):
    assert parts(tracked(noisy([image * gain for image, gain in zip(plain_walk()[0], gains, strict=True)]))) == [
        list(range(16))
    ]


def test_a_walk_that_moves_away_from_its_title_picture_is_no_fade():
    images = plain_walk()[0][:10]
    result = tracked([card(cv2.GaussianBlur(images[0], (0, 0), 4))] * 4 + images)
    assert parts(result) == [list(range(4, 14))]


def test_a_standing_camera_between_two_fades_is_posed():
    shares = np.interp(np.arange(14), [0, 4, 9, 13], [1, 0, 0, 1])
    [posed] = parts(tracked(blended(plain_walk()[0][:1] * 14, np.zeros(14), shares)))
    assert set(range(4, 10)) <= set(posed) <= set(range(3, 11))


def test_a_cut_to_a_room_with_the_same_wall_is_not_joined():
    (images, poses), wall = plain_walk(), pixel_rays(CAMERA)[..., :1] > 0.6
    twin = [np.where(wall, same, other) for same, other in zip(images[5:10], film(poses[5:10], hall(5)), strict=True)]
    assert parts(tracked(images[:5] + twin)) == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]


def test_a_jump_cut_within_one_room_is_joined():
    poses = walk(HALL, 30)[np.r_[20:26, 0:6]]
    result = tracked(film(poses))
    assert parts(result) == [list(range(12))]
    assert errors(result, poses).ate_share < 1e-3
