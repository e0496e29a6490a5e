import shutil
import time
from dataclasses import astuple

import cv2
import numpy as np
import pytest
import ray
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from panopose.errors import PanoPoseError
from panopose.settings import DataSettings
from panopose.training.windows import WindowSpec
from panopose_flows.runtime.compat import rest_data_scheduler
from panopose_flows.stages.preprocess import build_store
from panopose_storage.store.training.sampling import shuffled, spaced
from panopose_storage.store.training.stream import read_windows, stream_windows
from tests.clips import images, write_folder

FRAMES = images(7) + images(9, seed=1) + images(2, seed=2)
"""A walk of 16 frames with a cut after 7, of which 11 are trained on; then two singles."""
SPEC = WindowSpec(3, 64, (0, 4))


@pytest.fixture(scope="module")
def store(ray_cluster, tmp_path_factory):
    root = tmp_path_factory.mktemp("stream")
    walk, singles = write_folder(root / "walk", FRAMES[:16]), write_folder(root / "singles", FRAMES[16:])
    Image.fromarray(np.arange(256 * 128).reshape(128, 256) != 5).save(walk / "mask.png")
    store = build_store([str(walk)], str(root / "store"), DataSettings(), singles=str(singles))
    for truth in root.glob("store/*/*/truth"):
        shutil.rmtree(truth)  # the stream must not need it
    return store


def read(store, split="train", spec=SPEC, reader=read_windows, **changes):
    return list(reader(store, split, spec, **{"seed": 0, "stage": "a", "batch_size": 5, "steps": range(11), **changes}))


def frame_numbers(batches):
    small = {cv2.resize(image, (64, 32), interpolation=cv2.INTER_AREA).tobytes(): n for n, image in enumerate(FRAMES)}
    return [[small[image.tobytes()] for image in window] for batch in batches for window in batch.images]


def assert_same(batches, expected):
    np.testing.assert_equal([astuple(batch) for batch in batches], [astuple(batch) for batch in expected])


def test_windows_stay_within_a_side_and_a_scene(store):
    windows = frame_numbers(read(store))
    assert all(a < b < c and (c < 7 or 7 <= a <= c < 11) for a, b, c in windows)
    assert {b - a for a, b, _ in windows} >= {1, 2}
    assert {tuple(window) for window in frame_numbers(read(store, "validation"))} == {(11, 12, 11), (12, 11, 12)}
    assert {tuple(window) for window in frame_numbers(read(store, "test"))} == {(13, 14, 15)}


def test_each_epoch_is_a_new_shuffle(store):
    epochs = np.reshape(frame_numbers(read(store, spec=WindowSpec(1, 64))), (5, 11))
    assert (np.sort(epochs) == np.arange(11)).all() and len(np.unique(epochs, axis=0)) == 5


def test_singles_are_half_of_the_training_draws(store):
    spec = WindowSpec(1, 64, singles=True)
    assert np.mean(np.array(frame_numbers(read(store, spec=spec, batch_size=4))) >= 16) == 0.5
    assert np.max(frame_numbers(read(store, "validation", spec))) < 16


def test_masks_shrink_conservatively(store):
    assert np.argwhere(~read(store)[0].masks[0, 0]).tolist() == [[0, 1]]


def test_a_batch_depends_on_seed_stage_and_step_alone(store):
    whole = read(store)
    assert_same(read(store, steps=range(7, 11)), whole[7:])
    assert len({seed for batch in whole for seed in batch.seeds}) == 55
    for other in (read(store, seed=1), read(store, stage="b")):
        assert frame_numbers(other) != frame_numbers(whole) and not np.isin(other[0].seeds, whole[0].seeds).any()


@pytest.mark.parametrize(("world_size", "sizes"), [(2, [3, 2]), (6, [1, 1, 1, 1, 1, 0])])
def test_ranks_share_out_the_global_batch(store, world_size, sizes):
    slices = [read(store, rank=rank, world_size=world_size)[3] for rank in range(world_size)]
    assert [len(one.images) for one in slices] == sizes
    for name in ("images", "masks", "seeds"):
        np.testing.assert_equal(np.concatenate([getattr(one, name) for one in slices]), getattr(read(store)[3], name))


def test_ray_data_streams_the_same_windows_with_every_cpu_taken(store):
    cpus = ray.util.placement_group([{"CPU": ray.cluster_resources()["CPU"]}])
    assert cpus.wait(60)
    try:
        options = {"steps": range(3, 200), "rank": 1, "world_size": 2}
        assert_same(read(store, reader=stream_windows, **options), read(store, **options))
    finally:
        ray.util.remove_placement_group(cpus)


def test_footage_without_masks_is_streamed_without_a_copy(ray_cluster, tmp_path):
    store = build_store([str(write_folder(tmp_path / "walk", FRAMES[:7]))], str(tmp_path / "store"), DataSettings())
    streamed = read(store, spec=WindowSpec(3, 256), reader=stream_windows)
    assert_same(streamed, read(store, spec=WindowSpec(3, 256)))
    assert all(batch.masks.all() and not batch.images.flags.writeable for batch in streamed)


def test_an_endless_stage_starts_at_once(store):
    stream = stream_windows(store, "train", SPEC, seed=0, stage="a", batch_size=5, steps=range(10**12))
    assert_same([next(stream)], read(store)[:1])
    stream.close()


def test_a_stream_with_a_full_buffer_leaves_the_interpreter_to_training(store, monkeypatch):
    monkeypatch.setattr(ray.data.DataContext.get_current(), "custom_execution_callback_classes", [])
    rest_data_scheduler()
    stream = stream_windows(store, "train", WindowSpec(3, 1024), seed=0, stage="s", batch_size=4, steps=range(10**4))
    next(stream)
    time.sleep(4)
    before = time.process_time()
    time.sleep(2)
    assert time.process_time() - before < 0.6
    stream.close()


def test_an_empty_split_is_refused(ray_cluster, tmp_path):
    store = build_store([str(write_folder(tmp_path / "walk", images(3)))], str(tmp_path / "s"), DataSettings())
    assert store.spans("validation") == store.spans("test") == []
    with pytest.raises(PanoPoseError, match="no test frames"):
        read(store, "test")


@given(st.integers(1, 300), st.text())
def test_the_shuffle_is_a_permutation(count, key):
    assert sorted(shuffled(place, count, key) for place in range(count)) == list(range(count))


@given(st.lists(st.sampled_from([0, 0.1, 1, 9]), min_size=4, max_size=30), st.integers(2, 4), st.floats(0, 50))
def test_windows_rise_and_stay_inside(steps, length, parallax):
    for anchor in range(len(steps)):
        window = spaced(np.cumsum(steps), anchor, length, parallax)
        assert len(window) == length and window == sorted(set(window)) and 0 <= window[0] <= window[-1] < len(steps)


def test_windows_are_spaced_by_parallax():
    travelled = np.cumsum([0, 1, 1, 1, 1, 0, 0, 0, 0, 1, 1, 1])
    assert spaced(travelled, 4, 3, 2.0) == [2, 4, 10]
    assert spaced(travelled, 6, 3, 0.0) == [5, 6, 7]
