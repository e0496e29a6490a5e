import json
import pickle
import shutil
import subprocess

import numpy as np
import pytest
import zarr
from PIL import Image

from panopose.errors import PanoPoseError
from panopose.settings import DataSettings
from panopose_flows.stages.preprocess import build_store, store_footage
from panopose_storage.sources import open_sequence
from panopose_storage.store import Store
from panopose_storage.store.intake import open_stored, take_in
from panopose_storage.trajectory import write_tum
from tests.clips import damage, images, view, write_folder, write_video
from tests.kitti_trees import frames as sliding
from tests.kitti_trees import write_odometry

pytestmark = pytest.mark.usefixtures("ray_cluster")
SPLITS = ("train", "validation", "test")


def build(out, *sources, test=(), singles=None, progress=None, **settings):
    settings = DataSettings(**{"auto_mask": False, **settings})
    singles = singles and str(singles)
    return build_store(list(map(str, sources)), str(out), settings, list(map(str, test)), singles, progress)


def layout(store):
    return [[(span.sequence.name, span.start, span.stop) for span in store.spans(split)] for split in SPLITS]


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def walk(tmp_path):
    return write_folder(tmp_path / "walk", images(11))


@pytest.fixture
def other(tmp_path):
    return write_folder(tmp_path / "other", images(4, seed=1))


def test_a_long_folder_is_stored_in_parts_with_its_truth(tmp_path):
    frames, poses = images(20) + images(20)[::-1], np.stack([view(0, index % 20)[0] for index in range(40)])
    folder = write_folder(tmp_path / "walk", frames)
    write_tum(folder / "poses.txt", np.arange(40) / 2, poses)
    write_folder(folder / "depth", [np.full((128, 256), 512, np.uint16)], start=35)
    write_folder(folder / "masks", [1 - np.eye(128, 256, dtype=np.uint8)], start=33)
    reports = []
    store = pickle.loads(pickle.dumps(build(tmp_path / "s", folder, progress=lambda *report: reports.append(report))))
    assert reports[-1] == (40, 40) and reports == sorted(reports)
    (sequence,) = store.sequences
    root = zarr.open(tmp_path / "s", mode="r")
    array = root[root.attrs["sequences"][0]["group"]]["frames"]
    assert (array.metadata.zarr_format, array.shards[0], array.chunks[0]) == (3, 32, 1)
    np.testing.assert_array_equal(array[:], frames)
    read = [(frame.index, frame.time, frame.name, frame.mask.sum()) for frame in sequence.frames(256, 32, 34)]
    assert read == [(32, 16.0, "32.png", 128 * 256), (33, 16.5, "33.png", 128 * 255)]
    np.testing.assert_allclose(sequence.true_poses(), poses, atol=1e-8)
    assert sequence.true_range(34, 64) is None and (sequence.true_range(35, 64) == 2).all()
    assert np.flatnonzero(sequence.parallax_deg() < 0.3).tolist() == [0, 20]


def test_the_automatic_mask_is_stored(tmp_path):
    frames = [np.vstack([image[:96], images(1, seed=1)[0][40:72]]) for image in images(8)]
    store = build(tmp_path / "s", write_folder(tmp_path / "walk", frames), auto_mask=True)
    mask = next(store.sequences[0].frames(128)).mask
    assert mask[:42].all() and not mask[48:].any()


def test_video_is_thinned_and_divided_at_cuts(tmp_path):
    frames = images(1) * 10 + images(3, start=1) + [np.zeros((128, 256, 3), np.uint8)] * 5 + images(10, seed=1)
    video = write_video(tmp_path / "a.mp4", frames)
    store = build(tmp_path / "s", video)
    kept = [0, 10, 11, 12, 13, *range(18, 28)]
    assert store.sequences[0].names() == [f"{index:06d}" for index in kept]
    np.testing.assert_allclose(store.sequences[0].times(), np.array(kept) * 0.04)
    assert layout(store) == [[("a.mp4", 0, 4), ("a.mp4", 5, 10)], [("a.mp4", 10, 12)], [("a.mp4", 12, 15)]]
    assert build(tmp_path / "all", video, min_motion_deg=0).sequences[0].length == 28


def test_footage_that_teaches_nothing_is_refused(tmp_path):
    with pytest.raises(PanoPoseError, match="the view never changes"):
        build(tmp_path / "s", write_video(tmp_path / "a.mp4", images(1) * 5))
    with pytest.raises(PanoPoseError, match="unrelated panoramas go in --singles"):
        build(tmp_path / "s", write_folder(tmp_path / "mixed", images(1) + images(1, seed=1)))
    assert [path.name for path in (tmp_path / "s/sequences").iterdir()] == ["zarr.json"]


def test_finished_work_is_not_redone_and_the_split_stays_put(tmp_path, walk, other):
    first = build(tmp_path / "s", walk, width=128)
    assert layout(first) == [[("walk", 0, 6)], [("walk", 6, 8)], [("walk", 8, 11)]]
    before = files(tmp_path / "s")
    assert build(tmp_path / "s", walk, width=128).fingerprint() == first.fingerprint()
    assert files(tmp_path / "s") == before
    write_folder(walk, images(3, start=11), start=11)
    build(tmp_path / "s", walk)
    grown = build(tmp_path / "s", other)
    assert layout(grown) == [[("other", 0, 4), ("walk", 0, 6), ("walk", 11, 14)], [("walk", 6, 8)], [("walk", 8, 11)]]
    assert grown.fingerprint() != first.fingerprint()
    assert len(list(tmp_path.glob("s/sequences/*/frames"))) == 2


def test_moved_and_copied_footage_keeps_its_sides(tmp_path, walk):
    first = build(tmp_path / "s", walk)
    moved = walk.rename(tmp_path / "moved")
    store = build(tmp_path / "s", moved, shutil.copytree(moved, tmp_path / "copy"))
    assert store.fingerprint() == first.fingerprint()
    assert [(name, "is a copy of" in reason) for name, reason in store.skipped] == [("copy", True)]
    with pytest.raises(PanoPoseError, match="cannot be --test"):
        build(tmp_path / "s", tmp_path / "s", test=[tmp_path / "copy"])


def test_named_test_footage_is_never_trained_on(tmp_path, walk, other):
    expected = [[("walk", 0, 9)], [("walk", 9, 11)], [("other", 0, 4)]]
    assert layout(build(tmp_path / "s", tmp_path, test=[other])) == expected
    assert layout(build(tmp_path / "s", tmp_path)) == expected
    with pytest.raises(PanoPoseError, match="already gave its frames to training"):
        build(tmp_path / "s", other, test=[walk])
    with pytest.raises(PanoPoseError, match="nothing to train on"):
        take_in([str(walk)], [f"{walk}/../walk/"], None)


def test_storing_opens_no_source_again(tmp_path, walk):
    intake = take_in([str(walk)])
    write_folder(walk / "later", images(3, seed=5))
    (walk / "broken.png").write_text("a new listing would refuse this")
    store = store_footage(intake, str(tmp_path / "s"), DataSettings(auto_mask=False))
    assert [(one.name, one.length) for one in store.sequences] == [("walk", 11)]


def test_a_store_that_changed_since_it_was_listed_is_not_written_back(tmp_path, walk, other):
    build(tmp_path / "s", walk)
    intake = take_in([str(tmp_path / "s"), str(other)])
    replaced = build(tmp_path / "s", walk, width=128)
    with pytest.raises(PanoPoseError, match="another command changed it"):
        store_footage(intake, str(tmp_path / "s"), DataSettings(auto_mask=False))
    assert Store.open(tmp_path / "s") == replaced


def test_a_store_is_a_source(tmp_path, walk, other):
    first = build(tmp_path / "s", walk, singles=write_folder(tmp_path / "singles", images(1, seed=2)))
    before = files(tmp_path / "s")
    assert build(tmp_path / "unused", tmp_path / "s") == first and not (tmp_path / "unused").exists()
    assert open_stored(str(tmp_path / "s")).length == 11
    second = build(tmp_path / "t", tmp_path / "s", other, width=128)
    assert layout(second) == [[("other", 0, 4), ("walk", 0, 6)], *layout(first)[1:]]
    assert [(one.length, one.camera.width) for one in second.singles] == [(1, 128)]
    assert files(tmp_path / "s") == before


def test_kitti_gives_up_an_end_until_it_has_its_usual_test(tmp_path, walk):
    root = tmp_path / "kitti"
    write_odometry(root, 3, count=26), write_odometry(root, 6, count=4)
    long, short = "sequences/03", "sequences/06"
    store = build(tmp_path / "s", root, width=100)
    assert layout(store) == [[(long, 0, 18), (short, 0, 4)], [(long, 18, 20)], [(long, 20, 26)]]
    stored, source = Store.open(tmp_path / "s").sequences[1], open_sequence(root / short)
    assert (stored.camera, stored.camera_height) == (source.camera.resized(100), 1.65)
    np.testing.assert_array_equal(stored.true_poses(), source.true_poses())
    with pytest.raises(PanoPoseError, match="cannot share a store"):
        build(tmp_path / "s", walk)
    write_odometry(root, 9), write_odometry(root, 11, truth=False)
    usual = build(tmp_path / "usual", root)
    assert layout(usual) == [[(long, 0, 24), (short, 0, 4)], [(long, 24, 26)], [("sequences/09", 0, 4)]]


def test_a_dash_camera_that_stops_is_stored_with_its_height(tmp_path):
    frames, intrinsics = sliding(8, size=(160, 90)), "100,100,80,45"
    folder = write_folder(tmp_path / "road", frames[:1] * 3 + frames)
    first = build(tmp_path / "s", folder, intrinsics=intrinsics, auto_mask=True)
    summary, before = first.sequences[0].summary, files(tmp_path / "s/sequences")
    assert (summary.cuts, summary.mask, summary.camera_height, summary.camera.cx) == ([], "none", None, 80.5)
    second = build(tmp_path / "s", folder, intrinsics=intrinsics, auto_mask=True, camera_height=1.2)
    assert files(tmp_path / "s/sequences") == before and second.fingerprint() != first.fingerprint()
    assert build(tmp_path / "unused", tmp_path / "s", camera_height=1.4).sequences[0].camera_height == 1.4
    assert open_stored(str(tmp_path / "s")).camera_height == 1.2


def test_a_store_from_before_camera_heights_opens(tmp_path, walk):
    store, root = build(tmp_path / "s", walk), json.loads((tmp_path / "s/zarr.json").read_text())
    del root["attributes"]["sequences"][0]["camera_height"]
    (tmp_path / "s/zarr.json").write_text(json.dumps(root))
    assert Store.open(tmp_path / "s") == store


def test_a_bad_clip_is_skipped_in_an_archive_and_an_error_alone(tmp_path, walk):
    bad = write_folder(tmp_path / "bad", images(4, seed=1), suffix=".jpg")
    damage(bad / "3.jpg")
    store = build(tmp_path / "s", tmp_path)
    assert [sequence.name for sequence in store.sequences] == ["walk"]
    assert [(name, "3.jpg" in reason) for name, reason in Store.open(tmp_path / "s").skipped] == [("bad", True)]
    with pytest.raises(PanoPoseError, match=r"^\S+3\.jpg: the image is cut or corrupt .*\.$"):
        build(tmp_path / "s", walk, bad)
    assert Store.open(tmp_path / "s") == store


def test_an_unsealed_sequence_is_written_afresh(tmp_path, walk):
    first = build(tmp_path / "s", walk)
    group = tmp_path / "s" / first.sequences[0].summary.group
    shutil.rmtree(group / "frames/c")
    with pytest.raises(PanoPoseError, match="a shard is missing"):
        next(first.sequences[0].frames(64))
    (group / "zarr.json").unlink()
    np.testing.assert_array_equal(next(build(tmp_path / "s", walk).sequences[0].frames(256)).image, images(1)[0])


def test_a_folder_that_is_not_ours_is_left_alone(tmp_path, walk):
    zarr.open_group(tmp_path / "theirs")
    before = files(tmp_path)
    for out in (walk, walk / "0.png", tmp_path / "theirs"):
        with pytest.raises(PanoPoseError, match="not a PanoPose store"):
            build(out, walk)
    assert files(tmp_path) == before


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "zarr.json").write_text(json.dumps({"attributes": {"format": "panopose-store", "format_version": 2}}))
    with pytest.raises(PanoPoseError, match=r"format version 2.*Upgrade"):
        Store.open(tmp_path)


@pytest.fixture
def small_disk(tmp_path):
    (tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", tmp_path / "disk"]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("cannot mount a tmpfs")
    yield tmp_path / "disk"
    subprocess.run(["umount", "--lazy", tmp_path / "disk"], check=True)


def test_a_full_disk_loses_nothing(tmp_path, small_disk, walk):
    first = build(small_disk, walk)
    large = [np.asarray(Image.fromarray(image).resize((1024, 512))) for image in images(4, seed=1)]
    with pytest.raises(PanoPoseError, match=r"^\S+disk: the disk is full.*\.$"):
        build(small_disk, write_folder(tmp_path / "large", large, suffix=".jpg"))
    assert Store.open(small_disk) == first and len(list(small_disk.glob("sequences/*/"))) == 1
    np.testing.assert_array_equal([frame.image for frame in first.sequences[0].frames(256)], images(11))
