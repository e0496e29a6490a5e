import shutil

import cv2
import numpy as np
import pytest

from panopose.errors import PanoPoseError
from panopose.settings import DataSettings
from panopose_storage.sources import open_sequence, open_source
from panopose_storage.sources.data_sets.kitti_lists import read_lists
from panopose_storage.store import Store
from panopose_storage.store.intake import take_in
from panopose_storage.store.truth import depth_files
from tests.kitti_trees import HEIGHT, WIDTH, K, write_odometry, write_raw, write_scan
from tests.stores import store_here

DRIVE = "2011_09_26/2011_09_26_drive_0001_sync"


def depth_of(drive, index, kind="benchmark"):
    files = depth_files(open_sequence(drive), kind)
    return files.kind, files.read(files.paths[index])


def stored(sources, test, folder):
    return store_here(take_in([*map(str, sources)], [*map(str, test)]), folder, DataSettings(auto_mask=False))


def test_a_scan_gives_z_of_the_nearest_point_in_each_pixel(tmp_path):
    drive, ray = write_raw(tmp_path), np.linalg.inv(K) @ [110.4, 29.6, 1]
    write_scan(drive, 2, np.outer([30, 12, 20, -5], ray))
    kind, z = depth_of(drive, 2)
    assert kind == "scans" and np.argwhere(z).tolist() == [[30, 110]] and z.max() == pytest.approx(12, abs=1e-4)


@pytest.mark.parametrize("place", [f"raw/{DRIVE}", "data_depth_annotated/val/2011_09_26_drive_0001_sync"])
def test_the_benchmark_is_found_and_preferred_unless_scans_are_asked_for(tmp_path, place):
    drive, maps = write_raw(tmp_path / "raw"), tmp_path / place / "proj_depth/groundtruth/image_02"
    write_scan(drive, 1, [[0, 1, 10]])
    maps.mkdir(parents=True)
    cv2.imwrite(maps / "0000000001.png", np.full((HEIGHT, WIDTH), 7.5 * 256, np.uint16))
    kind, z = depth_of(drive, 1)
    assert kind == "benchmark" and (z == 7.5).all() and depth_of(drive, 1, "scans")[0] == "scans"
    assert len(open_source(str(tmp_path / "raw")).sequences) == 1


def test_a_scan_that_is_cut_short_is_named_and_one_without_calibration_is_passed_over(tmp_path):
    file = write_scan(drive := write_raw(tmp_path), 0, [[0, 1, 10]])
    file.write_bytes(file.read_bytes()[:-3])
    with pytest.raises(PanoPoseError, match=r"0000000000\.bin: this scan is cut short"):
        depth_of(drive, 0)
    shutil.rmtree(drive / "oxts")
    (drive.parent / "calib_velo_to_cam.txt").unlink()
    found = open_source(str(drive))
    assert found.sequences[0].depths == () and "calib_velo_to_cam.txt" in found.notes[0]


@pytest.mark.parametrize(
    "line",
    [
        f"{DRIVE} 0000000069 l",
        f"\ufeff# Eigen\r\n\r\n{DRIVE}\t69\tl \r\n{DRIVE} 69 l",
        f"{DRIVE}/image_02/data/0000000069.jpg {DRIVE}/image_03/data/0000000069.jpg",
        f"{DRIVE}/image_02/data/0000000069.png {DRIVE[11:]}/proj_depth/groundtruth/image_02/0000000069.png 721.5377",
        f"{DRIVE}/image_02/data/0000000069.png None 721.5377",
        f"D:/my data/{DRIVE}/image_02/data/0000000069.png".replace("/", "\\"),
        f'"{DRIVE}","69","l"',
        f"folder,frame,side\n{DRIVE},69,l",
    ],
    ids=["monodepth2", "untidy", "Godard", "BTS", "BTS without truth", "Windows", "quoted", "heading"],
)
def test_each_form_of_a_list_names_the_same_frame(tmp_path, line):
    (tmp_path / "eigen.txt").write_bytes(f"{line}\n".encode())
    assert read_lists([str(tmp_path / "eigen.txt")]) == {"eigen.txt": [("2011_09_26_drive_0001", 2, 69)]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{DRIVE} 1 l\n{DRIVE} x l", "line 2: .* names no frame"),
        ("# empty", "lists no frames"),
        (f"{DRIVE.replace('0001', '0002')} 1 l", "none of the drives that it lists"),
    ],
)
def test_a_list_of_no_use_is_refused(tmp_path, text, message):
    (tmp_path / "eigen.txt").write_text(text)
    with pytest.raises(PanoPoseError, match=message):
        take_in([str(write_raw(tmp_path))], [str(tmp_path / "eigen.txt")])


def test_a_list_is_no_source_to_train_on(tmp_path):
    (tmp_path / "train.txt").write_text(f"{DRIVE} 1 l")
    with pytest.raises(PanoPoseError, match="give the list of test frames as --test"):
        take_in([str(write_raw(tmp_path)), str(tmp_path / "train.txt")])


def test_listed_drives_are_held_out_whole_with_the_odometry_that_was_cut_from_them(tmp_path):
    held = [write_raw(tmp_path / "raw"), write_odometry(tmp_path / "odometry", 3)]
    write_scan(held[0], 1, [[0, 1, 10]])
    write_odometry(tmp_path / "odometry", 4)
    (tmp_path / "eigen.txt").write_text(f"{DRIVE} 1 l\n{DRIVE.replace('0001', '0067')} 5 l")
    intake = take_in([str(tmp_path / "odometry"), str(tmp_path / "raw")], [str(tmp_path / "eigen.txt")])
    assert intake.test == set(map(str, held)) and len(intake.sequences) == 3


def test_a_bad_scan_costs_only_its_own_truth_and_is_named(tmp_path):
    drive = write_raw(tmp_path / "raw", 7)
    points = [[[0, 1, 10]] * count for count in (100, 70, 30, 0, 100, 110)] + [[[0, 1, -10]] * 100]
    files = [write_scan(drive, number, np.reshape(one, (-1, 3))) for number, one in enumerate(points)]
    files[4].write_bytes(files[4].read_bytes()[:-3])
    store = stored([drive], [], tmp_path / "store")
    assert store.sequences[0].summary.true_depth.frames == [0, 1, 5]
    short, blank = (reason for _, reason in store.unused)
    assert short.startswith(f"{files[2]}, {files[3].name}, {files[4].name}: this scan is cut short.")
    assert blank.startswith(f"{files[6]}: it has no depth")
    assert stored([store.path], [], tmp_path / "copy").unused == store.unused


def test_a_list_with_no_frame_to_score_is_refused_with_a_remedy_that_works(tmp_path):
    drive, other = write_raw(tmp_path / "raw", cameras=(2, 3)), write_odometry(tmp_path / "odometry", 4)
    write_scan(drive, 1, [[0, 1, 10]])
    (right := tmp_path / "right.txt").write_text(f"{DRIVE} 1 r")
    with pytest.raises(PanoPoseError, match=r"right\.txt: none of its frames .* Name the drive's image_03 folder"):
        take_in([str(drive), str(other)], [str(right)])
    assert take_in([str(drive / "image_03"), str(other)], [str(right)]).test == {str(drive)}
    write_scan(drive, 1, np.zeros((0, 3)))
    with pytest.raises(PanoPoseError, match=r"none of its frames .*0000000001\.bin: this scan is cut short"):
        stored([drive / "image_03", other], [right], tmp_path / "store")
    assert not Store.open(tmp_path / "store").manifest.lists


def test_an_unusable_clip_is_named_when_it_leaves_nothing_to_train_on(tmp_path):
    tested, broken = write_odometry(tmp_path, 9), write_odometry(tmp_path, 4)
    (broken / "image_0/000001.png").unlink()
    with pytest.raises(PanoPoseError, match=r"nothing to train on.* Skipped .*04/image_0: frame 000001 is missing"):
        take_in([str(tmp_path)], [str(tested)])


def raw_as(root, name):
    return write_raw(root).rename(root / "2011_09_26" / f"2011_{name}_sync")


@pytest.mark.parametrize(
    ("name", "test", "skipped"),
    [
        ("09_26_drive_0067", "raw", ["sequences/03"]),
        ("09_26_drive_0067", "odometry/sequences/03", ["2011_09_26/2011_09_26_drive_0067_sync"]),
        ("09_30_drive_0028", "raw", []),  # 08 starts at its frame 1100
    ],
)
def test_frames_of_a_drive_that_are_tested_on_are_not_trained_on_in_another_layout(tmp_path, name, test, skipped):
    raw_as(tmp_path / "raw", name)
    write_odometry(tmp_path / "odometry", 3), write_odometry(tmp_path / "odometry", 8)
    store = stored([tmp_path / "odometry", tmp_path / "raw"], [tmp_path / test], tmp_path / "store")
    assert [name for name, _ in store.skipped] == skipped and len(store.sequences) == 3 - len(skipped)


def test_a_drive_stays_on_its_side_in_the_usual_split_and_in_a_growing_store(tmp_path):
    trained, tested = write_odometry(tmp_path / "odometry", 3), write_odometry(tmp_path / "odometry", 9)
    store = stored([tmp_path / "odometry", raw_as(tmp_path / "a", "09_30_drive_0033")], [], tmp_path / "store")
    assert [one.location for one in store.sequences] == [str(trained), str(tested)]
    with pytest.raises(PanoPoseError, match=r"the same drive as .*03: this store already gave its frames to training"):
        stored([tested], [cut := raw_as(tmp_path / "b", "09_26_drive_0067")], tmp_path / "store")
    with pytest.raises(PanoPoseError, match=r"held out or skipped.* Skipped .*03: it shares frames"):
        stored([trained], [cut], tmp_path / "other")
