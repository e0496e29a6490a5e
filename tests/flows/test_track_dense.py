"""Range and masks in the exports of `track`. It is given true poses here, so that the tests are quick."""

import json
import shutil
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from panopose.config import build_method, resolve_config
from panopose.errors import MissingWeights, PanoPoseError
from panopose.geometry.camera import Equirectangular, Pinhole
from panopose.inference.model import FILE_NAME, Model
from panopose.segmentation import segmenter
from panopose.stereo.ranges import RangeMap
from panopose.stereo.stereo import Stereo
from panopose_flows import track as command
from panopose_flows.track import writing
from panopose_storage.exports import EXPORTS, depth
from panopose_storage.files import matching
from panopose_storage.sources import timeline, video
from tests.clips import write_folder, write_video
from tests.flows.running import names
from tests.flows.test_nothing_lost import contents, edit
from tests.true_walk import rendered, tracked_poses, true_tracked

CAMERA = Equirectangular(256, 128)
FRAMES = 6
PERSON, SKY = np.s_[80:, 100:130], np.s_[:20]
UNMASKED = "People were not masked in"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("source") / "walk", rendered(CAMERA)[1])


@pytest.fixture
def world(monkeypatch):
    """Whether DINOv2 is there, what tracking finds, and a count of the work.

    The segmenter always finds the same, and stereo measures the true range unless a test puts its own `measure` back.
    """
    world = SimpleNamespace(has_weights=True, work=Counter(), tracked=replace(true_tracked(CAMERA), camera=CAMERA))

    class Segmenter:
        digest = "same"

        def __init__(self, device):
            if not world.has_weights:
                raise MissingWeights("offline")

        def __call__(self, image, camera, down):
            people, sky = np.zeros((2, *image.shape[:2]), bool)
            people[PERSON] = sky[SKY] = True
            return counted("segment", segmenter.Segments)(people, sky)

    def true_range(stereo, place, picture_of):
        mask = picture_of(place).mask
        return RangeMap(cv2.resize(rendered(CAMERA)[2][place], mask.shape[::-1]) * mask, np.float32(mask))

    def counted(name, function):
        return lambda *given: world.work.update([name]) or function(*given)

    monkeypatch.setattr(segmenter, "Segmenter", Segmenter)
    monkeypatch.setattr(command, "_tracked", counted("track", lambda _: world.tracked))
    world.measure, world.real_measure = true_range, Stereo.measure
    monkeypatch.setattr(Stereo, "measure", counted("measure", lambda *given: world.measure(*given)))
    return world


@pytest.fixture
def track(source, world, capsys):
    def run(out, *exports, source=source, width=128, auto_mask=True, **options):
        overrides = [f"depth_width={width}", f"auto_mask={auto_mask}"]
        capsys.readouterr()
        command.track(str(source), str(out), exports=list(exports), overrides=overrides, **options)
        return capsys.readouterr()

    return run


def grey(path):
    return cv2.imread(str(path), cv2.IMREAD_UNCHANGED)


@pytest.mark.parametrize("camera", [CAMERA, Pinhole(256, 128, 110.0, 110.0, 127.5, 63.5)], ids=lambda one: one.model)
def test_range_needs_no_model_and_is_unknown_on_all_that_is_masked(track, world, tmp_path, camera):
    source, user, ego = write_folder(tmp_path / "walk", rendered(camera)[1]), *np.ones((2, 128, 256), bool)
    user[41:53, 31:44] = ego[121:] = False
    cv2.imwrite(str(source / "mask.png"), user * np.uint8(255))
    world.tracked = replace(true_tracked(camera), camera=camera, ego_mask=ego)
    world.measure, intrinsics = world.real_measure, None if camera.wraps else "110,110,127,63"
    track(out := tmp_path / "out", "depth", "confidence", "colmap", source=source, width=180, intrinsics=intrinsics)
    assert {name[:-4] for name in names(out / "confidence")} == {name[:-4] for name in names(out / "depth")}

    found, confidence = np.load(out / "depth/000002.npy"), grey(out / "confidence/000002.png")
    assert (found.shape, found.dtype, confidence.dtype) == ((128, 256), np.float32, np.uint8)
    shows_scene = user & ego
    shows_scene[PERSON] = False
    assert np.array_equal(grey(out / "colmap/masks/2.png") > 0, shows_scene)
    shows_scene[SKY] = False
    assert not found[~shows_scene].any() and not confidence[found == 0].any()
    assert (confidence[shows_scene] > 0).mean() > 0.03
    assert np.median(np.abs(found[found > 0] / rendered(camera)[2][2][found > 0] - 1)) < 0.05
    assert world.work == {"track": 1, "segment": FRAMES, "measure": FRAMES}


@pytest.mark.parametrize("place", ["disk", pytest.param("s3", marks=pytest.mark.slow)])
def test_a_stopped_export_goes_on_and_gives_the_same_files(track, world, tmp_path, monkeypatch, request, place):
    def stop(*_):
        raise KeyboardInterrupt

    out = tmp_path / "out" if place == "disk" else request.getfixturevalue("bucket") / "out"
    track(tmp_path / "whole", "depth")
    world.work.clear()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(depth, "enlarged", stop)
        track(out, "depth")
    assert world.work["measure"] and (out / "report.html").is_file()
    track(out, "depth")
    assert contents(out / "depth") == contents(tmp_path / "whole/depth")
    track(out, "ply", "confidence")
    assert world.work == {"track": 1, "segment": FRAMES, "measure": FRAMES}
    track(out, overwrite=True)
    assert not matching(out, [".dense"])


@pytest.fixture
def decoded(monkeypatch):
    """The frames that come out of any decoder."""

    def counted(*given, decode=timeline.decode, **options):
        for frame in decode(*given, **options):
            frames.append(frame.pts)
            yield frame

    frames = []
    monkeypatch.setattr(timeline, "decode", counted)
    monkeypatch.setattr(video, "decode", counted)
    return frames


@pytest.mark.parametrize("parts", [[[0, 1, 2, 3, 4, 5]], [[0, 1, 4, 5], [2, 3]]], ids=["whole", "broken"])
def test_all_exports_together_decode_a_video_once_and_equal_each_alone(track, world, decoded, tmp_path, parts):
    camera = Pinhole(256, 128, 110.0, 110.0, 127.5, 63.5)
    asked = [name for name in EXPORTS if name != "geojson" and (name != "kitti" or len(parts) == 1)]
    whole = (tracked := true_tracked(camera, camera_height=1.5)).segments[0]

    def part(frames):
        seen = whole.observations[np.isin(whole.observations.frame, frames)]
        return replace(whole, frames=np.array(frames), T_world_camera=whole.T_world_camera[frames], observations=seen)

    def count(out, *exports):
        decoded.clear()
        track(tmp_path / out, *exports, source=source, intrinsics="110,110,127,63")
        return len(decoded)

    world.tracked = replace(tracked, segments=list(map(part, parts)))
    source = write_video(tmp_path / "drive.mp4", rendered(camera)[1])
    opening = count("none") + 1  # the table of its packets is checked on a frame
    assert count("all", *asked) == opening + FRAMES
    assert (world.work["segment"], world.work["measure"]) == (FRAMES, FRAMES)
    assert (tmp_path / "all/.dense/preview.npz").is_file() and count("all", *asked) < opening
    for name in asked if len(parts) > 1 else []:
        assert count(name, name) <= opening + FRAMES
        alone, together = (contents(tmp_path / out / name) for out in (name, "all"))
        assert alone == together or (name == "video" and alone.keys() == together.keys())  # x264 varies by itself


def test_an_export_that_fails_after_the_pass_stops_no_other(track, tmp_path):
    track(tmp_path, "depth")
    for kept in tmp_path.glob(".dense/range-*/*.png"):
        kept.write_bytes(kept.read_bytes()[:100])
    with pytest.raises(PanoPoseError, match="it is damaged"):
        track(tmp_path, "colmap", "opensfm")
    assert len(names(tmp_path / "opensfm/masks")) == len(names(tmp_path / "opensfm/images")) > 0
    assert not (tmp_path / "colmap").exists()


def test_a_pass_that_is_stopped_leaves_no_export_but_those_that_need_no_frames(track, world, tmp_path):
    def stop_at_the_last(stereo, place, picture_of, measure=world.measure):
        if place == FRAMES - 1 and not stopped:
            stopped.append(place)
            raise KeyboardInterrupt
        return measure(stereo, place, picture_of)

    world.measure, stopped, exports = stop_at_the_last, [], ["colmap", "depth", "kitti", "opensfm"]
    with pytest.raises(KeyboardInterrupt):
        track(tmp_path, *exports)
    assert {path.name for path in tmp_path.iterdir() if path.is_dir()} == {".dense", "kitti"}
    assert "Reading the frames for the exports 12/12" in track(tmp_path, *exports).err
    assert world.work == {"track": 1, "segment": FRAMES, "measure": FRAMES + 1}


def test_a_frame_that_is_gone_refuses_only_the_exports_that_need_frames(track, world, tmp_path):
    frames = [*world.tracked.frames[:-1], replace(world.tracked.frames[-1], index=9)]
    world.tracked = replace(world.tracked, frames=frames)
    with pytest.raises(PanoPoseError, match=r"^[^:]*: 5.png was tracked, and cannot be decoded again[^:]*$"):
        track(tmp_path, "colmap", "depth", "kitti")
    assert {path.name for path in tmp_path.iterdir() if path.is_dir()} <= {".dense", "kitti"}
    assert (tmp_path / "kitti/poses.txt").is_file()


def test_another_width_needs_no_new_poses_or_masks_and_leaves_nothing_stale_unsaid(track, world, tmp_path):
    track(tmp_path, "depth", "confidence", width=64)
    first = contents(tmp_path / "depth")
    assert "confidence is still of depth_width=64" in track(tmp_path, "depth").err
    assert all(content != first[name] for name, content in contents(tmp_path / "depth").items())
    assert world.work == {"track": 1, "segment": FRAMES, "measure": 2 * FRAMES}
    assert "depth_width" not in json.loads((tmp_path / "config.json").read_text())
    mine = edit(tmp_path / "confidence/000001.png")
    with pytest.raises(PanoPoseError, match="written with --set depth_width=64"):
        track(tmp_path, "confidence")
    assert (tmp_path / "confidence/000001.png").read_bytes() == mine


def test_without_dinov2_the_verdict_says_so_until_the_files_are_masked(track, world, tmp_path):
    world.has_weights = False
    assert f"{UNMASKED} colmap and depth" in track(tmp_path, "colmap", "depth").out
    assert "fetch-weights" in (tmp_path / "report.html").read_text()
    assert np.load(tmp_path / "depth/000002.npy")[PERSON].any()

    world.has_weights, mine = True, edit(tmp_path / "colmap/images/1.jpg")
    assert f"{UNMASKED} colmap and depth" in track(tmp_path).out
    assert f"{UNMASKED} colmap," in track(tmp_path, "depth").out
    assert not np.load(tmp_path / "depth/000002.npy")[PERSON].any()
    with pytest.raises(PanoPoseError, match="people not masked"):
        track(tmp_path, "colmap")
    assert (tmp_path / "colmap/images/1.jpg").read_bytes() == mine
    shutil.rmtree(tmp_path / "colmap")
    assert UNMASKED not in track(tmp_path, "colmap").out + (tmp_path / "report.html").read_text()

    world.has_weights = False
    assert UNMASKED not in track(tmp_path, "colmap").out
    (tmp_path / "colmap/images/1.jpg").unlink()
    with pytest.raises(PanoPoseError, match="its people are masked"):
        track(tmp_path, "colmap")
    assert not grey(tmp_path / "colmap/masks/2.png")[PERSON].any()


def test_automatic_masks_can_be_turned_off(track, world, tmp_path):
    assert UNMASKED not in track(tmp_path, "colmap", auto_mask=False).out
    assert "segment" not in world.work and "masks" not in names(tmp_path / "colmap")


def test_a_camera_that_only_turns_has_no_range(track, world, tmp_path):
    world.tracked = tracked_poses(np.stack([np.eye(4)] * FRAMES), CAMERA)
    assert "only turns has no range" in track(tmp_path, "depth").out
    assert not np.load(tmp_path / "depth/000003.npy").any()
    assert world.work == {"track": 1}


def test_a_still_cameras_range_is_not_passed_off_as_metres(track, world, tmp_path):
    world.tracked = tracked_poses(np.stack([np.eye(4)] * FRAMES), CAMERA)
    (tmp_path / "run").mkdir()
    Model(build_method(config := resolve_config(None, "tiny", [])), config).save(tmp_path / "run" / FILE_NAME)
    with pytest.raises(PanoPoseError, match="not metres"):
        track(tmp_path / "out", "depth", run=str(tmp_path / "run"), camera_height=1.5)
    assert np.load(tmp_path / "out/depth/000003.npy").any()


def test_the_verdict_says_if_little_has_a_range(track, world, tmp_path):
    assert "has a range" not in " ".join(track(tmp_path / "much", "depth").out.split())
    whole, top = world.measure, np.c_[np.arange(64) < 20]
    world.measure = lambda *given: RangeMap(*(one * top for one in vars(whole(*given)).values()))
    assert "of the scene has a range" in " ".join(track(tmp_path / "little", "depth").out.split())


def test_the_report_keeps_the_cloud_and_the_frames_through_later_commands(track, tmp_path, monkeypatch):
    def publish(folder, name, tracked, verdict, cloud, shown):
        given.append((cloud and len(cloud), [one.name for one in shown if one.people.any() and one.range.any()]))

    given = []
    monkeypatch.setattr(writing, "publish_track_report", publish)
    track(tmp_path, "ply")
    track(tmp_path, "depth")
    track(tmp_path)
    assert given[0] == (None, [])
    assert given[-1] == (given[1][0], [f"{index}.png" for index in range(FRAMES)])
    assert given[-1][0] > 100
    track(tmp_path, "depth", width=64)
    assert given[-1][0] == given[1][0]


@pytest.mark.slow
def test_a_house_with_bare_walls_has_its_true_range_from_tracked_poses(shared_data, tmp_path):
    house = shared_data / "rendered/house-walk"
    tracked = command.track(str(house), str(tmp_path), exports=["depth"], end="31", overrides=["auto_mask=false"])
    true_centres, centres = np.loadtxt(house / "poses.txt")[:31, 1:4], tracked.T_world_camera[:, :3, 3]
    metres = np.sqrt(true_centres.var(axis=0).sum() / centres.var(axis=0).sum())
    found = np.array([np.load(tmp_path / f"depth/{index:06d}.npy") for index in range(0, 31, 5)]) * metres
    true = np.array([cv2.imread(str(house / f"depth/{index:06d}.png"), -1) for index in range(0, 31, 5)]) / 256
    assert (found > 0).mean() > 0.88 and np.abs(found / true - 1)[found > 0].mean() < 0.025
