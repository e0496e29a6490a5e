"""The `track` command."""

import json
import shutil

import av
import cv2
import numpy as np
import pytest

from panopose.config import build_method, resolve_config
from panopose.errors import PanoPoseError
from panopose.geometry.pose import invert
from panopose.inference.model import Model
from panopose.render import hall, render_frame, walk
from panopose_flows.track import chaining, track
from panopose_storage.sources import open_sequence
from panopose_storage.sources.folder import ImageFolder
from panopose_storage.sources.picking import frames_at
from panopose_storage.trajectory import read_tum
from tests import clips
from tests.flows.running import PANOPOSE, call, names, refusal, traced
from tests.walks import CAMERA, HALL, film, plain_walk

QUICK = ["auto_mask=false", "depth_width=256"]


def write_folder(folder, images):
    return str(clips.write_folder(folder, images))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("source") / "walk", plain_walk()[0][:8])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """An untrained network, whose solver aligns frames all the same."""
    folder, config = tmp_path_factory.mktemp("run"), resolve_config(None, "quick", [])
    Model(build_method(config), config).save(folder / "model.safetensors")
    return str(folder)


def test_without_a_model_no_heavy_library_is_imported(source, tmp_path):
    result, imported = traced("track", source, "--out", tmp_path, "--export", "kitti")
    assert "cv2" in imported
    assert not imported & {"torch", "timm", "numba", "ray", "prefect", "zarr", "matplotlib"}
    verdict, *paths = map(str.strip, result.stdout.splitlines())
    assert verdict.startswith("All 8 frames are posed.")
    assert paths == [str(tmp_path / name) for name in ("report.html", "trajectory.txt", "poses.csv", "kitti")]
    assert read_tum(tmp_path / "trajectory.txt")[0].tolist() == list(range(8))


def test_a_second_call_reuses_the_poses_and_other_settings_need_overwrite(source, tmp_path, capsys):
    first = track(source, str(tmp_path), exports=["kitti"], overrides=QUICK)
    (tmp_path / "kitti" / "notes.txt").write_text("mine")
    again = track(source, str(tmp_path), exports=["ply"], overrides=QUICK)
    assert "Resuming" in capsys.readouterr().err
    np.testing.assert_array_equal(first.T_world_camera, again.T_world_camera)
    assert (first.frames, first.status) == (again.frames, again.status)

    with pytest.raises(PanoPoseError, match="camera_height was None"):
        track(source, str(tmp_path), camera_height=1.5, overrides=QUICK)
    assert track(source, str(tmp_path), camera_height=1.5, overwrite=True).is_metric
    assert names(tmp_path / "kitti") == {"notes.txt"}
    assert not (tmp_path / "ply" / "points.ply").exists()


def test_another_number_of_frames_needs_no_new_tracking_and_replaces_no_export(source, tmp_path):
    track(source, str(tmp_path), overrides=QUICK)
    track(source, str(tmp_path), exports=["colmap"], max_frames=2, overrides=QUICK)
    with pytest.raises(PanoPoseError, match="written with --max-frames 2"):
        track(source, str(tmp_path), exports=["colmap"], max_frames=3, overrides=QUICK)
    assert len(names(tmp_path / "colmap" / "images")) == 2
    with pytest.raises(PanoPoseError, match="Name a new folder"):
        track(source, source)


def test_an_export_replaces_no_file_of_the_users(source, tmp_path):
    (tmp_path / "kitti").mkdir()
    (tmp_path / "kitti" / "poses.txt").write_text("mine")
    with pytest.raises(PanoPoseError, match="did not write this"):
        track(source, str(tmp_path), exports=["kitti", "ply"], overwrite=True, overrides=QUICK)
    assert (tmp_path / "kitti" / "poses.txt").read_text() == "mine"
    assert (tmp_path / "ply" / "points.ply").exists()


def test_start_and_end_cut_a_video_by_its_times(tmp_path):
    images, video = plain_walk()[0], tmp_path / "walk.mp4"
    with av.open(video, "w") as container:
        stream = container.add_stream("h264", rate=10, width=512, height=256, options={"crf": "12", "g": "4"})
        for image in images * 4:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())
    result = track(str(video), str(tmp_path / "out"), start="0:05", end="5.6")
    assert [record.index for record in result.frames] == list(range(50, 56))
    np.testing.assert_allclose(read_tum(tmp_path / "out" / "trajectory.txt")[0], np.arange(50, 56) / 10)
    whole, picked = list(open_sequence(video).frames(512)), frames_at(open_sequence(video), 512, [50, 57])
    np.testing.assert_array_equal([frame.image for frame in picked], [whole[50].image, whole[57].image])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"start": "7"}, "fewer than two frames. Choose times from 0 to 7"),
        ({"end": "soon"}, "not a time"),
        ({"camera_height": -1.0}, "metres above the ground"),
        ({"camera_height": float("nan")}, "metres above the ground"),
        ({"overrides": ["depth_width=8"]}, "depth_width"),
        ({"exports": ["splat"]}, "no such export"),
        ({"overrides": ["widht=512"]}, "Did you mean width"),
    ],
)
def test_a_bad_option_is_refused_before_any_work(source, tmp_path, options, words):
    with pytest.raises(PanoPoseError, match=words):
        track(source, str(tmp_path / "out"), **options)
    assert not (tmp_path / "out").exists()


def test_the_parts_of_a_broken_walk_get_files_of_their_own(tmp_path):
    other = hall(5)
    source = write_folder(tmp_path / "cut", [*film(walk(other, 3), other), *plain_walk()[0][:5]])
    track(source, str(tmp_path / "out"))
    assert read_tum(tmp_path / "out" / "trajectory.txt")[0].tolist() == [3, 4, 5, 6, 7]
    assert read_tum(tmp_path / "out" / "parts" / "2.txt")[0].tolist() == [0, 1, 2]


def test_black_footage_is_one_line(tmp_path):
    source = write_folder(tmp_path / "black", [np.zeros((64, 128, 3), np.uint8)] * 3)
    result = call(PANOPOSE, "track", source, "--out", tmp_path / "out")
    assert result.returncode == 1
    assert "the frames are blank" in result.stderr.splitlines()[-1]
    assert "--model" in refusal(call(PANOPOSE, "track", source, "--out", tmp_path / "out", "--network-only"))


def test_metres_are_not_claimed_without_a_ground(source, tmp_path):
    source = shutil.copytree(source, tmp_path / "walk")
    cv2.imwrite(str(source / "mask.png"), np.repeat(np.uint8([[255], [0]]), 128, 0).repeat(512, 1))
    with pytest.raises(PanoPoseError, match="lengths are not metres"):
        track(str(source), str(tmp_path / "out"), camera_height=1.5)
    assert len(read_tum(tmp_path / "out" / "trajectory.txt")[0]) == 8


def test_the_network_fills_in_what_stereo_leaves_in_the_trajectorys_unit(source, run, tmp_path):
    track(source, str(tmp_path), run=run, exports=["depth", "confidence"], camera_height=1.5, overrides=QUICK)
    assert names(tmp_path / "depth") == {f"{k:06d}.{end}" for k in range(8) for end in ("npy", "measured.png")}
    for index in (0, 4, 7):
        true = render_frame(HALL, plain_walk()[1][index], CAMERA)[1]
        errors = np.abs(np.load(tmp_path / "depth" / f"{index:06d}.npy") / true - 1)
        is_measured = cv2.imread(str(tmp_path / "confidence" / f"{index:06d}.png"), cv2.IMREAD_UNCHANGED) > 0
        assert np.array_equal(cv2.imread(str(tmp_path / "depth" / f"{index:06d}.measured.png"), 0), 255 * is_measured)
        assert np.median(errors[is_measured]) < 0.05
        assert np.median(errors[~is_measured]) < 0.6  # an untrained network gives one range everywhere


def test_the_network_alone_chains_its_poses_and_masks_the_depth(source, run, tmp_path):
    source, out = shutil.copytree(source, tmp_path / "walk"), tmp_path / "out"
    cv2.imwrite(str(source / "mask.png"), np.repeat(np.uint8([[255], [255], [255], [0]]), 64, 0).repeat(512, 1))
    options = ["--out", out, "--model", run, "--network-only", "--export", "depth", "--set", QUICK[0]]
    assert not traced("track", source, *options)[1] & {"ray", "prefect"}
    T = read_tum(out / "trajectory.txt")[1]
    first, second = open_sequence(source).frames(512, 0, 2)
    step = Model.load(run).predict(first.image, second.image, first.mask, second.mask)
    found, depth = invert(T[0]) @ T[1], np.load(out / "depth" / "000000.npy")
    unit = np.linalg.norm(found[:3, 3]) / np.linalg.norm(step.T_first_second[:3, 3])
    np.testing.assert_allclose(found[:3] / [1, 1, 1, unit], step.T_first_second[:3], atol=1e-4)
    np.testing.assert_allclose(depth, unit * step.range_first * first.mask, rtol=1e-3)
    assert depth[depth > 0].min() > 0.5


def test_the_network_alone_leaves_black_frames_out(run, tmp_path):
    source = write_folder(
        tmp_path / "black", [image * (k not in (0, 2)) for k, image in enumerate(plain_walk()[0][:5])]
    )
    result = track(source, str(tmp_path / "out"), run=run, network_only=True)
    assert (result.segments[0].frames.tolist(), result.segments[0].unexplained) == ([1, 3, 4], ())


def test_the_network_alone_keeps_its_place_past_frames_that_cannot_be_decoded(source, run, tmp_path, monkeypatch):
    def levelled(segment, pictures, *rest):
        assert set(pictures) == set(chaining.looked_at(segment.frames, segment.moves))
        assert all((one.image == plain_walk()[0][indices[place]]).all() for place, one in pictures.items())
        return level(segment, pictures, *rest)

    indices, read, level, steps = [1, 4, 5, 6, 7], ImageFolder.frames, chaining.levelled, tmp_path / ".steps.jsonl"
    monkeypatch.setattr(ImageFolder, "frames", lambda *given: (one for one in read(*given) if one.index in indices))
    monkeypatch.setattr(chaining, "levelled", levelled)
    for _ in range(2):
        result = track(source, str(tmp_path), run=run, network_only=True, start="1")
        assert [frame.index for frame in result.frames] == indices
        (tmp_path / ".tracked.npz").unlink()
        steps.write_text("".join(steps.read_text().splitlines(keepends=True)[:3]))


def test_the_network_alone_resumes_and_names_a_cut(run, tmp_path, capsys):
    other, out = hall(5), tmp_path / "out"
    source = write_folder(tmp_path / "cut", [*plain_walk()[0][:4], *film(walk(other, 2), other)])
    track(source, str(out), run=run, network_only=True)
    assert "may be wrong, at 4.png." in capsys.readouterr().out
    whole, lines = (out / "trajectory.txt").read_text(), (out / ".steps.jsonl").read_text().splitlines(keepends=True)
    (out / ".tracked.npz").unlink()
    (out / ".steps.jsonl").write_text("".join(lines[:3]) + lines[3][:20])
    track(source, str(out), run=run, network_only=True)
    assert "Resuming from frame 2.png." in capsys.readouterr().err
    assert (out / "trajectory.txt").read_text() == whole
    assert json.loads((out / "config.json").read_text())["network_only"]
