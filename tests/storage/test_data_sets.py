import json
import os
import pickle
import shutil

import numpy as np
import pytest
from upath import UPath

from panopose.errors import PanoPoseError
from panopose.evaluation.footage import choose_stretches
from panopose.geometry.camera import Equirectangular, pixel_rays
from panopose.geometry.pose import invert
from panopose.render import render_frame
from panopose_storage.sources import open_sequence, open_source
from panopose_storage.sources.record import resize_sparse
from panopose_storage.store.intake import take_in
from tests.panorama_trees import CAMERA, POSES, SCENE, rendered, write_360vo, write_metropolis, write_panosuncg


def assert_same_motion(found, true):
    np.testing.assert_allclose(np.linalg.det(found), 1)
    np.testing.assert_allclose(invert(found[0]) @ found, invert(true[0]) @ true, atol=1e-6)


def sides(*sources, test=()):
    """The last folder of what is trained, validated and tested on, and of what is left out."""
    intake = take_in(list(map(str, sources)), list(map(str, test)), None)
    trained = set(intake.sequences) - intake.test - intake.validation
    groups = (trained, intake.validation, intake.test, [name for name, _ in intake.skipped])
    return [" ".join(sorted(at.removesuffix("/0.txt").rpartition("/")[2] for at in group)) for group in groups]


def edit(path, change):
    records = json.loads(path.read_text())
    change(records)
    path.write_text(json.dumps(records))


def refusal(source):
    with pytest.raises(PanoPoseError) as caught:
        open_source(source)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.fixture(scope="module")
def whole_city(tmp_path_factory):
    root = tmp_path_factory.mktemp("city")
    for split, scenes in {"train": {"a": [0, 1, 2], "b": [3, 4]}, "val": {"c": [5, 6]}, "test": {"d": [7, 8]}}.items():
        write_metropolis(root, split, scenes)
    return root


@pytest.fixture
def city(whole_city, tmp_path):
    return shutil.copytree(whole_city, tmp_path / "city")


@pytest.mark.parametrize(("part", "truth"), [(".", "gt.txt"), ("seq1", "groundtruth.txt")])
def test_360vo_comes_in_our_axes(tmp_path, part, truth):
    write_360vo(tmp_path, 1, truth=truth)
    sequence = pickle.loads(pickle.dumps(open_sequence(tmp_path / part)))
    np.testing.assert_array_equal([one.image for one in sequence.frames(128)], [rendered(k)[0] for k in (5, 6, 7)])
    assert_same_motion(sequence.true_poses(), POSES[5:8])


def test_360vo_pairs_rows_with_frames_by_name(tmp_path):
    folder = write_360vo(tmp_path, 0)
    (folder / "images/Frame_9_FinalColor.png").unlink()
    rows = (folder / "gt.txt").read_text().replace(" ", "\t").splitlines()
    (folder / "gt.txt").write_text("\n\n".join([rows[0][2:], *rows[:0:-1]]), "utf-8-sig", newline="\r\n")
    assert_same_motion(open_sequence(folder).true_poses(), POSES[[0, 2]])
    (folder / "gt.txt").write_text("\n".join(rows[:3]))
    assert "no row for Frame_10_FinalColor.png" in refusal(folder)
    (folder / "gt.txt").write_text("\n".join([*rows, rows[1].replace("Frame_8", "Frame_9")]))
    assert "line 5: Frame_9_FinalColor.png has a second, differing pose" in refusal(folder)


def test_360vo_is_tested_on_1_4_and_9(tmp_path):
    for number in (0, 1, 4, 5, 9):
        write_360vo(tmp_path, number, count=2)
    assert sides(tmp_path) == ["seq0 seq5", "", "seq1 seq4 seq9", ""]
    assert sides(tmp_path, test=[tmp_path / "seq0"]) == ["seq1 seq4 seq5 seq9", "", "seq0", ""]
    assert sides(tmp_path / "seq4") == ["seq4", "", "", ""]


def test_a_short_test_sequence_keeps_its_row_beside_long_ones():
    chosen = choose_stretches([range(5000), range(150), range(4000)])
    assert {index for index, _ in chosen} == {0, 1, 2} and 900 < sum(len(part) for _, part in chosen) <= 1000


@pytest.mark.parametrize("part", [".", "train", "train/a"])
def test_metropolis_follows_its_tokens(whole_city, part):
    sequence = pickle.loads(pickle.dumps(min(open_source(whole_city / part).sequences, key=lambda one: -one.length)))
    frames = list(sequence.frames(128))
    assert sequence.location == f"{whole_city}/train/a"
    assert [frame.name for frame in frames] == ["000000_t99.png", "000001_t98.png", "000002_t97.png"]
    np.testing.assert_array_equal([frame.image for frame in frames], [rendered(k)[0] for k in range(3)])
    np.testing.assert_allclose(sequence.true_poses(), POSES[:3], atol=1e-9)


def test_metropolis_has_range_where_its_crops_looked(whole_city):
    found, true = open_sequence(whole_city / "train/a").true_range(1, 128), rendered(1)[1]
    seen, upwards = found > 0, np.abs(pixel_rays(CAMERA)[..., 1])
    assert np.median(np.abs(found[seen] / true[seen] - 1)) < 0.01
    assert seen[32, [0, 32, 64, 96]].all() and not seen[32, [16, 48, 80, 112]].any() and not seen[upwards > 0.65].any()


def test_sparse_depth_survives_resizing(tmp_path):
    found = open_sequence(write_metropolis(tmp_path, "val", {"a": [0, 1]}, share=0.02)).true_range(0, 1024)
    small = resize_sparse(found, CAMERA)
    assert np.count_nonzero(small) > 0.9 * np.count_nonzero(found) > 100
    true = render_frame(SCENE, POSES[0], Equirectangular(256, 128))[1]
    medium = resize_sparse(found, Equirectangular(256, 128))
    assert np.median(np.abs(medium[medium > 0] / true[medium > 0] - 1)) < 0.01


def test_metropolis_keeps_its_split(city):
    assert sides(city) == sides(*(city / split for split in ("val", "train", "test"))) == ["a b", "c", "d", ""]
    assert sides(city / "val") == ["c", "", "", ""]
    assert sides(city / "train", city / "val") == ["a b", "", "c", ""]
    shutil.rmtree(city / "samples")
    (city / "test/ego_pose.json").unlink()
    assert sides(city) == ["a b", "", "c", "d"]
    bare = open_sequence(city / "test")
    assert (bare.true_poses(), bare.true_range(0, 128)) == (None, None)


BAD_TABLES = {
    "closes a cycle": ("sample", lambda rows: rows[0].update(next_sample="t96")),
    "`next_sample` 'gone', which sample.json lacks": ("sample", lambda rows: rows[0].update(next_sample="gone")),
    "has no text `next_sample`": ("sample", lambda rows: rows[0].pop("next_sample")),
    "record 2 has no `token`": ("sensor", lambda rows: rows[1].pop("token")),
    "shares its token": ("sensor", lambda rows: rows[1].update(token=rows[0]["token"])),
    "which ego_pose.json lacks": ("ego_pose", lambda rows: rows.pop()),
    "no `translation` of 3 finite numbers": ("ego_pose", lambda rows: rows[0].update(translation=[1, "x"])),
    "not a unit quaternion": ("ego_pose", lambda rows: rows[0].update(rotation=[0, 0, 0, 0])),
    "has no CAM_EQUIRECTANGULAR": ("sample_data", lambda rows: rows.pop()),
    "outside the data set": ("sample_data", lambda rows: rows[-1].update(filename="../a.png")),
}


@pytest.mark.parametrize("cause", BAD_TABLES)
def test_a_damaged_table_gets_one_clear_line(city, cause):
    table, change = BAD_TABLES[cause]
    edit(city / "train" / f"{table}.json", change)
    assert cause in refusal(city)


def test_metropolis_as_people_have_it(city):
    table = city / "val/scene.json"
    table.write_text(table.read_text(), "utf-8-sig", newline="\r\n")
    (city / "sweeps/CAM_EQUIRECTANGULAR/t96.png").unlink()
    assert sides(city) == ["a", "c", "d", "b"]
    assert "t96.png: the tables name this file" in refusal(city / "train/b")
    assert "no such sequence" in refusal(city / "train/z")
    table.write_text(table.read_text()[:-9])
    assert "scene.json: it is not valid JSON" in refusal(city)


@pytest.mark.parametrize("part", [".", "rotated", "rotated/a", "rotated/a/0.txt"])
def test_panosuncg_faces_where_it_goes_and_is_called_withdrawn(tmp_path, part):
    _, poses = write_panosuncg(tmp_path, "a")
    found = pickle.loads(pickle.dumps(open_source(tmp_path / part)))
    (sequence,) = found.sequences
    assert sequence.length == 4 and "withdrew" in found.notes[0]
    np.testing.assert_allclose(sequence.true_poses(), poses, atol=1e-9)
    np.testing.assert_allclose(
        sequence.true_range(2, 128), render_frame(SCENE, poses[2], CAMERA)[1].clip(0, 10), atol=0.02
    )


def test_panosuncg_is_tested_on_its_validation_list(tmp_path):
    for scene, listed in {"a": "train", "b": "val", "c": None}.items():
        write_panosuncg(tmp_path, scene, listed)
    assert sides(tmp_path) == ["a", "", "b", "c"]
    (tmp_path / "labels/a/0.txt").write_text("0 0 0\n")
    assert "1 positions for 4 frames" in refusal(tmp_path / "rotated/a")
    (tmp_path / "rotated/val.txt").write_text("")
    assert "val.txt: it lists no scene" in refusal(tmp_path / "rotated/b")


def test_data_sets_are_read_by_url_and_follow_their_files(tmp_path):
    write_360vo(tmp_path / "vo", 0, count=2), write_panosuncg(tmp_path / "sun", "a")
    write_metropolis(tmp_path / "city", "val", {"a": [0, 1]})
    remote, prints = UPath(f"memory://{tmp_path.name}"), set()
    files = [file for file in tmp_path.rglob("*") if file.is_file() and file.name != "train.txt"]
    for file in files:
        (remote / str(file.relative_to(tmp_path))).write_bytes(file.read_bytes())
        os.utime(file, (0, 0))
        prints.add(tuple(one.fingerprint() for one in open_source(tmp_path).sequences))
    assert len(prints) == len(files)
    read = [(len(list(one.frames(64))), one.true_range(0, 64) is not None) for one in open_source(remote).sequences]
    assert read == [(2, True), (4, True), (2, False)]
