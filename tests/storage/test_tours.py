"""A tour in a store, from a join that is given: its order, its split, its windows and its labels' poses."""

from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest

from panopose.errors import PanoPoseError
from panopose.geometry.pose import pose_from
from panopose.settings import DataSettings
from panopose.stereo.neighbours import Viewpoints
from panopose.tracking.observations import Observations
from panopose.tracking.result import FrameRecord, Segment, Status, Tracked
from panopose.tracking.tours import picked
from panopose.training.labels import pose_labels
from panopose.training.windows import WindowSpec
from panopose_storage.files import to_path
from panopose_storage.store import update
from panopose_storage.store.draft import Draft
from panopose_storage.store.intake import take_in
from panopose_storage.store.tour import in_walks, walks
from panopose_storage.store.training.labels import Labels
from panopose_storage.store.training.sampling import Sampler

SETTINGS = DataSettings(auto_mask=False)
PATH = [7, 2, 11, 0, 5, 13, 9, 3, 12, 1, 8]
PAIRS = sorted(tuple(sorted(pair)) for pair in [*pairwise(PATH), (7, 11), (0, 13), (9, 8), (5, 6), (5, 10)])
COUNT, LEFT_OUT = 14, 4


def joined(photos, pairs):
    """Photo k stands at x = k, and sees 20 points."""
    frames = np.unique(pairs).astype(int)
    site = Tracked.of_photos(photos.camera, [FrameRecord(k, k, name) for k, name in enumerate(photos.names())])
    seen = Observations.joined(Observations.of(frame, np.arange(20), np.ones((20, 3))) for frame in frames)
    T = pose_from(np.tile(np.eye(3), (len(frames), 1, 1)), frames[:, None] * np.array([1.0, 0, 0]))
    part = Segment(frames, T, np.ones((20, 3)), observations=seen, camera_height=1.0)
    part = replace(part, photos=tuple(frames.tolist()), pairs=tuple(pairs))
    status = [Status.KEYFRAME if k in frames else Status.UNPLACED for k in range(photos.length)]
    return replace(site, status=status, inliers=np.full(photos.length, 20), segments=[part] * bool(pairs))


def stored(source, path, pairs=None):
    intake, store = take_in([str(source)]), update.open_or_create(to_path(path))
    [photos] = intake.sequences.values()
    draft = Draft(store.path, photos if pairs is None else in_walks(photos, joined(photos, pairs)), SETTINGS)
    draft.create()
    written = [draft.write_frames(*part, lambda _: None) for part in draft.parts()]
    motions = [motion for part in draft.parts() for motion in draft.measure_motion(*part, "none")]
    return update.commit(store, intake, [draft.seal(written, "none", motions)], [], SETTINGS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Photo k is named so, and has the grey 10 k."""
    folder = tmp_path_factory.mktemp("photos")
    for k in range(COUNT):
        cv2.imwrite(str(folder / f"{k}.png"), np.full((32, 64, 3), 10 * k, np.uint8))
    return folder


@pytest.fixture(scope="module")
def store(folder, tmp_path_factory):
    return stored(folder, tmp_path_factory.mktemp("store"), PAIRS)


def numbers(store):
    return [int(name.removesuffix(".png")) for name in store.sequences[0].names()]


def side(store, split):
    return {numbers(store)[index] for index in store.frames_of(store.sequences[0], split)}


def test_walks_hold_each_photo_once_and_follow_pairs():
    found = walks(COUNT, PAIRS)
    assert sorted(photo for walk in found for photo in walk) == list(range(COUNT))
    assert all(tuple(sorted(step)) in PAIRS for walk in found for step in pairwise(walk))
    assert [LEFT_OUT] in found and len(found[-1]) == max(map(len, found)) > COUNT / 2


def test_images_names_and_joined_poses_stay_together(store):
    [tour], order = store.sequences, numbers(store)
    assert [frame.image[0, 0, 0] // 10 for frame in tour.frames(64)] == order
    assert {tuple(sorted((order[a], order[b]))) for a, b in tour.summary.pairs} == set(PAIRS)
    np.testing.assert_array_equal(tour.site().T_world_camera[:, 0, 3], [k if k != LEFT_OUT else np.nan for k in order])
    assert [name.rpartition("/")[2] for name, _ in store.left_out] == [f"{LEFT_OUT}.png"]


def test_what_is_scored_is_a_walk_of_verified_pairs(store):
    [span], order = store.spans("test"), numbers(store)
    assert span.stop - span.start == 3
    assert all(tuple(sorted(step)) in PAIRS for step in pairwise(order[span.start : span.stop]))


@pytest.mark.parametrize("split", ["train", "validation"])
@pytest.mark.parametrize("length", [2, 3])
def test_windows_are_all_the_verified_pairs_of_their_side_and_no_others(store, split, length):
    sampler, order = Sampler(store, split, WindowSpec(length, 64, (1.5, 45)), 0, "stage"), numbers(store)
    windows = [[order[index] for index in sampler.draw(number).indices] for number in range(200)]
    assert {len(window) for window in windows} == {length}
    drawn = {tuple(sorted(step)) for window in windows for step in pairwise(window)}
    assert drawn == {pair for pair in PAIRS if set(pair) <= side(store, split)}


def test_a_photo_that_is_left_out_trains_alone(store):
    sampler, order = Sampler(store, "train", WindowSpec(1, 64), 0, "rotation"), numbers(store)
    drawn = {order[index] for number in range(COUNT) for index in sampler.draw(number).indices}
    assert LEFT_OUT in drawn and drawn == side(store, "train")


def test_labels_have_the_joined_poses_and_no_test_photo(store, tmp_path):
    [[piece]], order = Labels.of(store, tmp_path).pieces.values(), numbers(store)
    photos = [order[index] for index in piece.indices]
    assert set(photos) == set(range(COUNT)) - side(store, "test") - {LEFT_OUT}
    site = picked(piece.sequence.site(), piece.indices)
    labels = pose_labels(site)[0]
    assert labels["T_world_camera"][:, 0, 3].tolist() == photos and labels["part"].all()
    far = replace(site.segments[0], points=np.full((20, 3), 20.0))
    assert [photos[row] for row in Viewpoints(far).neighbours(photos.index(10))] == [5]


def test_a_tour_of_which_little_joins_keeps_a_pair_to_train_on(folder, tmp_path):
    assert stored(folder, tmp_path, [(0, 3), (1, 3), (2, 3), (3, 5), (3, 9)]).spans("train")


def test_a_stored_tour_is_a_tour_in_another_store_too(store, tmp_path):
    [copy], [tour] = stored(store.path, tmp_path).sequences, store.sequences
    assert (copy.summary.pairs, copy.summary.cuts) == (tour.summary.pairs, tour.summary.cuts)
    np.testing.assert_array_equal(copy.site().T_world_camera, tour.site().T_world_camera)


def test_a_tour_in_which_nothing_joins_is_refused(folder, tmp_path):
    with pytest.raises(PanoPoseError, match=r"no two could be joined\. Give photos that are closer together"):
        stored(folder, tmp_path, [])
