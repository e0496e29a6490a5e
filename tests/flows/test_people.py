"""Masks of people, from the store to the losses and the labels, and which of them a run trains with."""

import json
import shutil
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import pytest
import torch
import zarr
from scipy.ndimage import binary_erosion

from panopose.config import build_method, resolve_config
from panopose.errors import MissingWeights, PanoPoseError
from panopose.geometry.camera import Pinhole
from panopose.segmentation.segmenter import Segments
from panopose.settings import DataSettings
from panopose.training.batch import Batch
from panopose.training.windows import WindowSpec
from panopose_flows.stages import people
from panopose_flows.stages.evaluate import held_out_sets
from panopose_flows.stages.fit import Job
from panopose_flows.stages.label import label
from panopose_flows.stages.people import choose_masks, mask_people, people_caveat
from panopose_flows.stages.preprocess import build_store
from panopose_flows.studies.search import trial_folder
from panopose_storage.store import Store, draft
from panopose_storage.store.training.labels import Labels
from panopose_storage.store.training.stream import read_windows, stream_windows
from tests.clips import images, write_folder
from tests.flows.planning import plan_study
from tests.kitti_trees import frames as sliding

COAT, COUNT, SETTINGS = (255, 0, 255), 20, DataSettings()
CORNER = np.s_[:8, :8]
"""What the user's mask hides."""


def wears_coat(image):
    return (image == COAT).all(-1)


def with_operator(frames):
    """Someone who walks around the camera and across the seam, so that no one mask fits two frames."""
    height, width = frames[0].shape[:2]
    body = np.zeros((height, width), bool)
    body[height // 2 :, : width // 10] = True
    return [np.where(np.roll(body, -16 * k - 8, 1)[..., None], np.uint8(COAT), one) for k, one in enumerate(frames)]


class CoatFinder:
    """Knows people by their coat, so that every pixel of a mask can be checked."""

    digest = "coat"

    def __init__(self, patience=np.inf):
        self.calls, self.patience = 0, patience

    def __call__(self, image, camera):
        if self.calls >= self.patience:
            raise KeyboardInterrupt
        self.calls += 1
        return Segments(people=wears_coat(image), sky=~wears_coat(image))


@pytest.fixture
def finder(monkeypatch):
    finder = CoatFinder()
    monkeypatch.setattr(people, "Segmenter", lambda: finder)
    return finder


def go_offline(monkeypatch):
    def missing():
        raise MissingWeights("Run `panopose fetch-weights`.")

    monkeypatch.setattr(people, "Segmenter", missing)


@pytest.fixture(scope="module")
def unmasked(ray_cluster, tmp_path_factory):
    root, mask = tmp_path_factory.mktemp("people"), np.full((128, 256), 255, np.uint8)
    mask[CORNER] = 0
    write_folder(root / "walk", with_operator(images(COUNT)))
    write_folder(root / "masks", [mask])
    return build_store([str(root / "walk")], str(root / "store"), DataSettings(mask=str(root / "masks/0.png")))


@pytest.fixture
def store(unmasked, tmp_path):
    return Store.open(shutil.copytree(unmasked.path, tmp_path / "store"))


def hidden(store, index):
    [sequence] = store.sequences
    return ~sequence.training_mask(index, sequence.camera) & sequence.mask(index, sequence.camera)


def has_trained(folder):
    (folder / "checkpoints/step-00000004").mkdir(parents=True)


def test_a_moving_operator_is_masked_in_the_streamed_windows_beside_the_users_mask(store, finder):
    store = mask_people(store, SETTINGS, gpus=0)
    spec, options = WindowSpec(3, 256, (1, 4)), {"seed": 0, "stage": "a", "batch_size": 8, "steps": range(1)}
    [windows] = stream_windows(store, "train", spec, **options)
    wanted = wears_coat(windows.images)
    wanted[(..., *CORNER)] = True
    np.testing.assert_array_equal(windows.masks, ~wanted)
    assert (windows.masks[:, 0] != windows.masks[:, 1]).any((1, 2)).all()
    [small] = read_windows(store, "train", replace(spec, width=64), **options)
    assert not (small.masks & wears_coat(small.images)).any() and small.masks.mean() > 0.9
    assert finder.calls == COUNT and people_caveat(store, SETTINGS) == ""
    [sequence] = store.sequences
    saved = zarr.open(store.path, mode="r")[sequence.summary.group][sequence.people.array]
    np.testing.assert_array_equal(saved[:], ~wears_coat(np.stack(with_operator(images(COUNT)))))


def test_a_drive_is_masked_in_the_networks_view(ray_cluster, tmp_path, finder, monkeypatch):
    monkeypatch.setattr("panopose_flows.stages.preprocess.surest_lens", lambda *_: None)  # no lens slides a picture
    settings = DataSettings(intrinsics="100,100,80,45")
    road = write_folder(tmp_path / "road", with_operator(sliding(8, size=(160, 90))))
    store = mask_people(build_store([str(road)], str(tmp_path / "s"), settings), settings, gpus=0)
    spec = WindowSpec(2, 64, gaps=(1, 1), camera=Pinhole(64, 32, 41, 41, 32, 16))
    [windows] = read_windows(store, "train", spec, seed=0, stage="a", batch_size=4, steps=range(1))
    assert wears_coat(windows.images).any((2, 3)).all()
    assert not (windows.masks & wears_coat(windows.images)).any() and windows.masks.mean() > 0.8


def test_the_photometric_loss_teaches_no_range_on_the_operator(store, finder):
    method, motion = build_method(resolve_config(None, "tiny", [])), torch.eye(4).repeat(4, 2, 1, 1)
    motion[..., 0, 3] = 0.2

    def taught_pixels(store):
        spec, ranges = WindowSpec(3, 256, (1, 4)), torch.ones(4, 128, 256, requires_grad=True)
        [windows] = read_windows(store, "train", spec, seed=0, stage="a", batch_size=4, steps=range(1))
        batch = Batch.from_windows(windows, "cpu")
        method._image_losses(batch.images, batch.masks, [ranges], motion, batch.camera)["photometric"].sum().backward()
        inside = binary_erosion(wears_coat(windows.images[:, 0]), np.ones((1, 3, 3)))  # SSIM reads 3×3 pixels
        return np.count_nonzero(ranges.grad.numpy()[inside])

    assert taught_pixels(store) > 100
    assert taught_pixels(mask_people(store, SETTINGS, gpus=0)) == 0


def test_the_labelling_tracker_gets_the_masks_and_labels_without_them_are_not_reused(store, finder, tmp_path):
    def coat_in_sight(frames, camera):
        return np.array([(wears_coat(one.image) & one.mask).sum() for _, one in frames])

    stage = replace(build_method(resolve_config(None, "tiny", [])).stages()[-1], label=coat_in_sight)
    found = []
    for one in (store, mask_people(store, SETTINGS, gpus=0)):
        label(Job(one, tmp_path), stage)
        found.append(Labels.of(one, tmp_path / stage.name).read(one.sequences[0], list(range(10))))
    assert found[0].all() and not found[1].any()


def test_evaluation_and_fingerprints_do_not_depend_on_them(store, finder):
    masked = mask_people(store, SETTINGS, gpus=0)
    [before], [after] = (held_out_sets(one.spans("test"), 256) for one in (store, masked))
    assert (before.fingerprint, store.fingerprint()) == (after.fingerprint, masked.fingerprint())
    assert all(view.mask[wears_coat(view.image)].all() for view in after.stretches[0].views())


def test_a_stopped_pass_goes_on_and_a_finished_one_is_not_repeated(store, finder, unmasked):
    finder.patience = 18
    with pytest.raises(KeyboardInterrupt):
        mask_people(store, SETTINGS, gpus=0)
    assert Store.open(store.path) == store
    finder.calls = 0
    masked = mask_people(store, SETTINGS, gpus=0)
    assert finder.calls == COUNT - 16 and Store.open(store.path) == masked
    settings = DataSettings(mask=str(unmasked.path.parent / "masks/0.png"))
    again = build_store([store.sequences[0].location], str(store.path), settings)
    assert again == masked == mask_people(again, SETTINGS, gpus=0) and finder.calls == COUNT - 16


def test_frames_beyond_the_budget_take_both_neighbours_masks_until_it_grows(store, finder):
    few, coats = DataSettings(segmented_frames=7), [wears_coat(one) for one in with_operator(images(COUNT))]
    coarse = mask_people(store, few, gpus=0)
    assert finder.calls == 7 and "in one frame of 3;" in people_caveat(coarse, few)
    for index, wanted in {3: coats[3], 4: coats[3] | coats[6], 19: coats[18]}.items():
        np.testing.assert_array_equal(hidden(coarse, index), wanted)
    fine = mask_people(store, SETTINGS, gpus=0)
    assert mask_people(store, few, gpus=0) == fine
    np.testing.assert_array_equal([hidden(fine, 4), hidden(coarse, 4)], [coats[4], coats[3] | coats[6]])


@pytest.mark.parametrize(
    "settings", [DataSettings(auto_mask=False), resolve_config("ground", "tiny", []).data], ids=["off", "tiny"]
)
def test_they_can_be_turned_off_even_in_a_store_that_has_them(store, finder, tmp_path, settings):
    assert choose_masks(store, tmp_path / "run", settings, 0, is_own=True) == store and finder.calls == 0
    masked = mask_people(store, SETTINGS, gpus=0)
    assert choose_masks(masked, tmp_path / "run", settings, 0, is_own=False) == store
    assert people_caveat(store, settings) == ""


def test_a_run_that_began_offline_says_so_and_stays_unmasked_while_a_new_one_is_masked(
    store, finder, tmp_path, monkeypatch, capfd
):
    choose = partial(choose_masks, settings=SETTINGS, gpus=0, is_own=True)
    with monkeypatch.context() as offline:
        go_offline(offline)
        assert choose(store, tmp_path / "first") == store
    assert "fetch-weights" in capfd.readouterr().err
    assert people_caveat(store, SETTINGS) == " People were not masked."
    has_trained(tmp_path / "first")
    assert choose(store, tmp_path / "first") == store and finder.calls == 0
    masked = choose(store, tmp_path / "second")
    assert hidden(masked, 0).any()
    assert choose(masked, tmp_path / "first") == store


def test_a_run_keeps_its_masks_when_a_shared_store_gets_others(store, finder, tmp_path, capfd):
    choose = partial(choose_masks, folder=tmp_path / "run", settings=SETTINGS, gpus=0, is_own=False)
    assert choose(store) == store and finder.calls == 0
    assert "panopose preprocess" in capfd.readouterr().err
    first = choose(mask_people(store, DataSettings(segmented_frames=7), gpus=0))
    has_trained(tmp_path / "run")
    newer = mask_people(store, SETTINGS, gpus=0)
    assert choose(newer) == first != newer
    shutil.rmtree(store.path / first.sequences[0].summary.group / first.sequences[0].people.array)
    with pytest.raises(PanoPoseError, match=r"lost the masks of people .* --overwrite"):
        choose(newer)


def test_a_run_whose_store_was_deleted_gets_the_same_masks_again(store, unmasked, finder, tmp_path):
    first = choose_masks(store, tmp_path, SETTINGS, 0, is_own=True)
    has_trained(tmp_path)
    shutil.rmtree(store.path)
    shutil.copytree(unmasked.path, store.path)
    assert choose_masks(store, tmp_path, SETTINGS, 0, is_own=True) == first and finder.calls == 2 * COUNT


def test_a_trial_that_began_before_there_was_a_budget_resumes(walk, tmp_path):
    plan = plan_study("methods", [walk], str(tmp_path), "tiny")
    with (folder := trial_folder(plan, next(one for one in plan.trials if one.config))).claim():
        has_trained(folder.path)
    record = json.loads((folder.path / "config.json").read_text())
    del record["data"]["segmented_frames"]
    (folder.path / "config.json").write_text(json.dumps(record))
    with folder.claim():
        assert json.loads((folder.path / "config.json").read_text()) == record


@pytest.mark.slow
def test_on_s3_they_are_written_found_again_and_read(unmasked, bucket, finder):
    bucket.fs.put(str(unmasked.path), (bucket / "store").path, recursive=True)
    first = choose_masks(Store.open(bucket / "store"), bucket, SETTINGS, 0, is_own=True)
    (bucket / "checkpoints/step-00000004/whole").write_text("")
    assert choose_masks(Store.open(bucket / "store"), bucket, SETTINGS, 0, is_own=True) == first
    assert finder.calls == COUNT
    np.testing.assert_array_equal(hidden(first, 17), wears_coat(with_operator(images(COUNT))[17]))


@pytest.mark.slow
def test_rays_actors_mask_a_real_operator_and_not_the_sky(ray_cluster, shared_data, tmp_path, monkeypatch):
    monkeypatch.setattr(people, "_COST", 100)
    monkeypatch.setattr(draft, "_PEOPLE_SHARD_FRAMES", 3)
    store = build_store([str(shared_data / "pano/campus-walk")], str(tmp_path), DataSettings(auto_mask=False))
    [sequence] = mask_people(store, SETTINGS, gpus=0).sequences
    if sequence.people is None:
        pytest.skip("DINOv2's weights are missing")
    horizon = sequence.camera.height // 2
    for index in range(sequence.length):
        mask = sequence.training_mask(index, sequence.camera)
        published = cv2.imread(str(shared_data / f"pano/campus-walk-masks/{index}.png"), cv2.IMREAD_GRAYSCALE)
        operator_or_sky = cv2.resize(published, mask.shape[::-1]) < 128
        assert mask[horizon:][operator_or_sky[horizon:]].mean() < 0.2
        assert mask[:horizon].mean() > 0.95 and mask[~operator_or_sky].mean() > 0.9
