"""Which frames of long footage are drawn from, and that labels are made for just those."""

from dataclasses import replace

import numpy as np
import pytest
import zarr

from panopose.training.labels import LABEL
from panopose.training.windows import WindowSpec
from panopose_storage.files import to_path
from panopose_storage.store import Store
from panopose_storage.store.manifest import Manifest, Summary
from panopose_storage.store.split import Part
from panopose_storage.store.training.labels import Labels, write_labels
from panopose_storage.store.training.sampling import Sampler
from panopose_storage.store.training.thinning import excerpts

PAIRS = WindowSpec(2, 64, (1.5, 60), labels=True, log_uniform=True, most_frames=400)


def walk(folder, train, validation, cuts=()):
    """A store without pictures, of frames 1° apart, whose last 5 are for testing."""
    length = train + validation + 5
    zarr.create_array(folder / "walk" / "parallax_deg", data=np.ones(length, np.float32))
    summary = Summary(
        **{"group": "walk", "name": "walk", "location": "walk", "pixels": "p", "content": str(folder)},
        **{"camera_model": "equirectangular", "camera_parameters": {"width": 64, "height": 32}},
        **{"length": length, "cuts": list(cuts), "mask": "none", "has_poses": False},
    )
    parts = [Part(0, train, "train"), Part(train, length - 5, "validation"), Part(length - 5, length, "test")]
    return Store(to_path(folder), Manifest(sequences=[summary], parts={"walk": parts}))


def frames(found):
    return [index for one in found for index in one.indices]


@pytest.mark.parametrize("length", [300, 401, 1500, 1700, 15_000])
def test_about_so_many_frames_are_kept_from_all_over_the_footage(tmp_path, length):
    store = walk(tmp_path, length, length // 10, cuts=[150])
    found = excerpts(store, "train", 400)
    assert 0.9 * min(length, 400) <= len(frames(found)) <= 420
    assert np.histogram(frames(found), 4, (0, length))[0].min() > len(frames(found)) / 6
    assert all(set(np.diff(one.indices)) <= set(range(1, 7)) and not one.start < 150 < one.stop for one in found)
    assert 20 <= len(frames(excerpts(store, "validation", 400))) <= 45


def test_pairs_are_near_and_wide_and_all_have_labels(tmp_path):
    store = walk(tmp_path, 15_000, 1500)
    [pieces] = Labels.of(store, tmp_path, PAIRS).pieces.values()
    assert len(frames(pieces)) < 460
    for split in ("validation", "train"):
        pairs = [draw.indices for draw in map(Sampler(store, split, PAIRS, 3, "fitted").draw, range(500))]
        assert all(any(set(pair) <= set(piece.indices) for piece in pieces) for pair in pairs)
    shares = np.histogram(np.diff(pairs), [1, 5, 15, 30, 70])[0] / len(pairs)
    assert shares.min() > 0.12


def test_a_pair_near_the_end_reaches_back_and_is_as_wide(tmp_path):
    sampler = Sampler(walk(tmp_path, 100, 10), "train", replace(PAIRS, parallax_deg=(30, 30)), 0, "a")
    assert {np.ptp(sampler.draw(number).indices) for number in range(100)} == {30}


@pytest.mark.parametrize(("cuts", "bounds"), [([], [(0, 9)]), ([7], [(0, 7), (7, 9)])])
def test_a_few_validation_frames_are_fitted_with_their_neighbours(tmp_path, cuts, bounds):
    [pieces] = Labels.of(walk(tmp_path, 7, 2, cuts), tmp_path).pieces.values()
    assert [(piece.start, piece.stop) for piece in pieces] == bounds


@pytest.mark.parametrize("has_parts", [True, False])
def test_a_pair_over_two_pieces_keeps_its_ranges_and_shares_no_world(tmp_path, has_parts):
    store = walk(tmp_path, 700, 0)
    labels, [sequence] = Labels.of(store, tmp_path / "fitted", PAIRS), store.sequences
    first, second = labels.missing()
    for piece in (first, second):
        rows = np.ones(len(piece.indices), [("range", int), ("part" if has_parts else "known", LABEL["part"])])
        rows["range"], rows[1] = piece.indices, 0
        write_labels(labels.file(piece), rows)
    assert labels.read(sequence, within := second.indices[2:7:4])["range"].tolist() == within
    found = labels.read(sequence, over := [first.indices[-1], second.start, second.indices[1]])
    assert found["range"].tolist() == ([*over[:2], 0] if has_parts else [0, 0, 0])
    assert not has_parts or 0 == found["part"][2] < found["part"][0] < found["part"][1]
