"""Photos in no order and several clips become one model, or stay apart."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from panopose.errors import PanoPoseError
from panopose.frames.picture import Picture
from panopose.geometry.camera import Equirectangular
from panopose.geometry.pose import angle_between, invert, pose_from, rotation_angle, transform
from panopose.geometry.rays import lengths
from panopose.geometry.reframing import turned
from panopose.metrics.alignment import align
from panopose.render import hall, render_frame, walk
from panopose.site.join import join_site
from panopose.site.order import MOST_PHOTOS, is_tour
from panopose.site.pieces import carried
from panopose.site.views.axes import down_of, lines_of
from panopose.tracking.result import FrameRecord, Status, Tracked
from panopose.tracking.tracker import track_frames
from panopose_storage.trajectory import read_tum

CAMERA = Equirectangular(1024, 512)


@cache
def network():
    from panopose.inference.model import site_network

    return site_network(None)


def records(count):
    return [FrameRecord(k, k, str(k)) for k in range(count)]


def joined(images, tracked=None, height=None):
    tracked = tracked or Tracked.of_photos(Equirectangular(*images[0].shape[1::-1]), records(len(images)))
    return join_site(tracked, lambda places: (Picture(images[k]) for k in places), network(), height)


def tracked_clip(images, height=None):
    frames = zip(records(len(images)), map(Picture, images), strict=True)
    return track_frames(frames, Equirectangular(*images[0].shape[1::-1]), camera_height=height)


def worst_errors(segment, truth, alignment="sim3"):
    """In degrees and metres."""
    T = align(truth := truth[segment.frames], segment.T_world_camera, alignment)
    return np.degrees(rotation_angle((invert(T) @ truth)[:, :3, :3])).max(), lengths((T - truth)[:, :3, 3]).max()


def read(folder, poses="poses.txt"):
    return [cv2.imread(str(file))[..., ::-1].copy() for file in sorted(folder.glob("frames/*"))], read_tum(
        folder / poses
    )[1]


def rendered(place, T_world_camera, camera=CAMERA):
    from panopose.render.lit.tracer import Tracer

    tracer = Tracer(place.world)
    return [tracer.render(T, camera)[0] for T in T_world_camera]


@cache
def toured(kind, seed, most):
    from panopose.render import places

    T = places.tour_of(place := getattr(places, kind)(seed), most)
    return rendered(place, T), T


def is_tour_of(images, length=None):
    camera = Equirectangular(*images[0].shape[1::-1])
    return is_tour(
        lambda k, width: Picture(images[k % len(images)]).resized(camera.resized(width)), length or len(images), camera
    )


def test_a_folder_is_a_tour_unless_its_steps_are_small_or_match_all_around():
    scenes, camera = [hall(0), hall(1)], Equirectangular(256, 128)
    first, second = ([render_frame(scene, T, camera)[0] for T in walk(scene, 4)] for scene in scenes)
    assert not is_tour_of(first)
    assert not is_tour_of(first + second)  # a cut
    assert not is_tour_of([0 * first[0]] * 4 + first)
    mixed = [image for pair in zip(first, second, strict=True) for image in pair]
    assert is_tour_of(mixed)
    with pytest.raises(PanoPoseError, match="a tour may have"):
        is_tour_of(mixed, MOST_PHOTOS + 1)


def test_a_path_follows_its_anchors_through_a_similarity():
    T, anchors = walk(hall(0), 20), np.array([2, 7, 8, 15])
    R = Rotation.random(rng=0).as_matrix()
    moved = pose_from(R @ T[:, :3, :3], 3 * T[:, :3, 3] @ R.T + 1)
    np.testing.assert_allclose(carried(T, anchors, moved[anchors]), moved, atol=1e-6)


@pytest.mark.slow
def test_two_houses_give_two_parts_and_a_stray_photo_no_pose():
    (bare, T_bare), (furnished, T_furnished) = toured("plain_house", 20, 9), toured("house", 15, 7)
    strays = [np.zeros_like(bare[0]), render_frame(hall(0), walk(hall(0), 2)[0], CAMERA)[0]]
    result = joined([*bare, *furnished, *strays], height=-T_bare[0, 1, 3])
    first, second = (set(part.frames.tolist()) for part in result.segments)
    assert first <= set(range(9)) and second <= set(range(9, 16)) and len(first | second) >= 15
    assert result.status[16:] == [Status.UNPLACED] * 2
    for part, alignment in zip(result.segments, ("se3", "sim3"), strict=True):
        degrees, metres = worst_errors(part, np.concatenate([T_bare, T_furnished]), alignment)
        assert degrees < 1 and metres < 0.1
    assert result.is_metric


@pytest.mark.slow
def test_a_bare_room_is_not_levelled_onto_its_side():
    images, T = toured("plain_house", 20, 9)
    downs = [down_of(picture, lines_of(picture), network())[0] for picture in map(Picture, images)]
    assert np.degrees(angle_between(np.array(downs), T[:, 1, :3])).max() < 1


@pytest.mark.slow
def test_photos_may_differ_in_height_and_tilt_or_share_a_spot():
    from panopose.render.places import house

    T = toured("house", 15, 7)[1][[0, 1, 2, 3, 4, 5, 6, 6]]
    T[:, 1, 3] += [0, 0.3, -0.2, 0, 0.15, 0, 0, 0]
    T[[2, 7], :3, :3] = T[[2, 7], :3, :3] @ Rotation.from_rotvec([[0.25, 0, 0.1], [0, 2, 0]]).as_matrix()
    [part] = joined(rendered(house(15), T)).segments
    degrees, metres = worst_errors(part, T)
    assert len(part.frames) == 8 and degrees < 1 and metres < 0.1


@pytest.mark.slow
def test_the_shared_tour_is_posed_in_any_order(shared_data):
    images, T = read(shared_data / "rendered" / "house-tour")
    order = np.random.default_rng(0).permutation(len(images))
    images = [images[k] for k in order]
    assert is_tour_of(images)
    [part] = joined(images).segments
    degrees, metres = worst_errors(part, T[order])
    assert len(part.frames) == 22 and degrees < 0.2 and metres < 0.02


@pytest.mark.slow
def test_real_photos_that_are_shuffled_and_turned_agree_with_colmap(shared_data):
    images, T = read(shared_data / "pano" / "flat", "colmap-poses.txt")
    assert not is_tour_of(images)
    order, turns = [6, 0, 9, 3], Rotation.from_rotvec(np.outer([1, 2.5, 4, 5.5], [0, 1, 0])).as_matrix()
    ours = joined([turned(images[k], R) for k, R in zip(order, turns, strict=True)]).T_world_camera
    theirs = T[order] @ pose_from(turns, np.zeros((4, 3)))
    ours, theirs = (invert(one[:-1]) @ one[1:] for one in (ours, theirs))
    assert np.degrees(rotation_angle((invert(ours) @ theirs)[:, :3, :3])).max() < 0.2
    assert np.degrees(angle_between(ours[:, :3, 3], theirs[:, :3, 3])).max() < 0.2


@pytest.mark.slow
def test_a_longer_and_lower_clip_leaves_a_tour_its_metres(shared_data):
    (photos, T), (back, T_back) = (read(shared_data / "rendered" / name) for name in ("house-tour", "house-back"))
    chosen, back = [3, 6, 10, 15], back[10:30]
    tour = Tracked.of_photos(Equirectangular(2048, 1024), records(4))
    both = Tracked.concatenated({"tour": tour, "clip": tracked_clip(back, 1.5)})
    [part] = joined([photos[k] for k in chosen] + back, both, 1.5).segments
    assert len(part.frames) == 24 and worst_errors(part, np.concatenate([T[chosen], T_back[10:30]]), "se3")[1] < 0.05


@pytest.fixture(scope="module")
def house_walk(shared_data):
    images, T = read(shared_data / "rendered" / "house-walk")
    return images, T, tracked_clip(images, 1.5)


@pytest.mark.slow
def test_a_lower_clip_joins_in_the_first_ones_metres(shared_data, house_walk):
    (images, T, first), (back, T_back) = house_walk, read(shared_data / "rendered" / "house-back")
    [part] = joined(images + back, Tracked.concatenated({"a": first, "b": tracked_clip(back, 1.5)}), 1.5).segments
    degrees, metres = worst_errors(part, truth := np.concatenate([T, T_back]))
    assert len(part.frames) == 260 and degrees < 0.3 and metres < 0.02
    assert worst_errors(part, truth, "se3")[1] < 0.2


@pytest.mark.slow
def test_a_loop_closes_across_more_drift_than_the_tracker_allows(house_walk):
    images, T, tracked = house_walk
    segment = tracked.segments[0]
    steps = invert(segment.T_world_camera[:-1]) @ segment.T_world_camera[1:]
    steps[:, :3, 3] *= np.linspace(1, 1.5, len(steps))[:, None]
    bent, points = segment.T_world_camera.copy(), segment.points.copy()
    for row, step in enumerate(steps, start=1):
        bent[row] = bent[row - 1] @ step
    seen, first_seen = segment.observations, np.full(len(points), len(bent))
    np.minimum.at(first_seen, seen.track, seen.frame)
    seen = seen[seen.frame - first_seen[seen.track] < 100]  # without the tracks that closed the loop
    for row, growth in enumerate(np.linspace(1, 1.5, len(bent))):
        own = first_seen == row
        points[own] = transform(bent[row], growth * transform(invert(segment.T_world_camera[row]), points[own]))
    drifted = replace(segment, T_world_camera=bent, points=points, observations=seen, loops=())
    assert worst_errors(drifted, T)[1] > 0.5
    [part] = joined(images, replace(tracked, segments=[drifted])).segments
    assert part.pairs and worst_errors(part, T)[1] < 0.05
