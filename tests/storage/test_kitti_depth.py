import shutil

import cv2
import numpy as np
import pytest

from panopose.errors import PanoPoseError
from panopose_storage.sources import open_sequence, open_source
from panopose_storage.sources.data_sets.kitti_lists import read_lists
from panopose_storage.store.intake import take_in
from panopose_storage.store.truth import depth_files
from tests.kitti_trees import HEIGHT, WIDTH, K, write_odometry, write_raw, write_scan

DRIVE = "2011_09_26/2011_09_26_drive_0001_sync"


def depth_of(drive, index, kind="benchmark"):
    files = depth_files(open_sequence(drive), kind)
    return files.kind, files.read(files.paths[index])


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
    write_odometry(tmp_path / "odometry", 4)
    (tmp_path / "eigen.txt").write_text(f"{DRIVE} 1 l\n{DRIVE.replace('0001', '0067')} 5 l")
    intake = take_in([str(tmp_path / "odometry"), str(tmp_path / "raw")], [str(tmp_path / "eigen.txt")])
    assert intake.test == set(map(str, held)) and len(intake.sequences) == 3
