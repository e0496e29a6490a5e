"""`track` on several sources. Most tests are given each clip's true poses and a join that knows them, to be quick."""

import csv
import json
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from types import SimpleNamespace

import cv2
import numpy as np
import pycolmap
import pytest
from PIL import Image

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Equirectangular
from panopose.site import chapters, join
from panopose.tracking.result import Segment, Status
from panopose_flows import track as command
from panopose_flows.track import joining, writing
from panopose_flows.track.plan import TrackPlan
from panopose_storage.trajectory import read_tum
from tests import kitti_trees
from tests.clips import write_folder, write_video
from tests.flows.running import PANOPOSE, call, names
from tests.flows.test_nothing_lost import contents, edit
from tests.receivers import gpx_of, log_of, route, segment_along, tracked_of
from tests.true_walk import TrueDense, rendered, true_tracked
from tests.walks import plain_walk

CAMERA = Equirectangular(256, 128)
POSES, IMAGES, _ = rendered(CAMERA)
IN_ITS_ORDER = "panopose_flows.track.plan.in_its_order"
COLUMNS = "source,frame,name,time,part,x,y,z,qx,qy,qz,qw"


@pytest.fixture
def site(monkeypatch, tmp_path, capsys):
    """Every clip shows the same six frames. A tour has `tour` in its name, and its last photo finds no place."""
    site = SimpleNamespace(tracked=[], joins=0, is_one=True, network=object(), masks={}, real=command._tracked)

    def tracked(plan):
        site.tracked.append(plan.clip.name)
        if plan.clip.is_tour or "blank" in plan.clip.name:
            return site.real(plan)
        frames, mask = [record for record, _ in plan.clip.frames()], site.masks.get(plan.clip.name)
        return replace(true_tracked(CAMERA), camera=plan.clip.camera, frames=frames, ego_mask=mask)

    def join_site(whole, pictures, network, camera_height, show):
        site.joins += 1
        if not site.is_one:
            return whole
        photos = [place for place, status in enumerate(whole.status) if status == Status.UNPLACED][:-1]
        tour = [Segment(np.array(photos), POSES[: len(photos)])] if photos else []
        merged = reduce(chapters._together, whole.segments + tour)
        status = [Status.KEYFRAME if place in photos else own for place, own in enumerate(whole.status)]
        pairs = tuple(pairwise(photos))
        return replace(whole, status=status, segments=[replace(merged, photos=tuple(photos), pairs=pairs)])

    def track(*given, out="out", **options):
        capsys.readouterr()
        command.track([tmp_path / one for one in given], str(tmp_path / out), overrides=["auto_mask=false"], **options)
        return capsys.readouterr().out

    monkeypatch.setattr(command, "_tracked", tracked)
    monkeypatch.setattr(join, "join_site", join_site)
    monkeypatch.setattr(joining, "join_chapters", lambda whole, *_: whole)
    monkeypatch.setattr(IN_ITS_ORDER, lambda clip: replace(clip, is_tour="tour" in clip.name))
    monkeypatch.setattr(TrackPlan, "network", property(lambda _: site.network))
    monkeypatch.setattr(writing, "Dense", lambda *_: TrueDense(CAMERA))
    monkeypatch.setattr(writing, "keep_preview", lambda *_: None)
    monkeypatch.setattr("panopose_flows.report.track._library", str)
    for name in "a", "b", "tour":
        write_folder(tmp_path / name, IMAGES)
    site.track, site.out = track, tmp_path / "out"
    return site


def rows(out):
    with (out / "poses.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_one_source_gets_poses_csv_and_is_not_joined(site):
    site.track("a")
    assert (site.out / "poses.csv").read_text().splitlines()[0] == COLUMNS
    assert [(one["source"], one["frame"], one["name"], one["part"]) for one in rows(site.out)] == [
        ("a", str(k), f"{k}.png", "1") for k in range(6)
    ]
    found = [[float(one[key]) for key in ["time", *COLUMNS.split(",")[5:]]] for one in rows(site.out)]
    np.testing.assert_array_equal(found, np.loadtxt(site.out / "trajectory.txt"))
    assert not site.joins and "trajectories" not in names(site.out)


def test_sources_of_one_name_and_two_sizes_are_all_exported_each_with_its_mask(site, tmp_path):
    write_video(tmp_path / "day 1/VID.mp4", IMAGES)
    write_video(tmp_path / "day 2/vid.mp4", [cv2.resize(image, (384, 192)) for image in IMAGES])
    both = ["day 1_VID.mp4", "day 2_vid.mp4"]
    site.masks[both[1]] = np.arange(192)[:, None] + np.zeros(384) < 150
    said = site.track("day 1", "day 2/vid.mp4", "day 1/VID.mp4", exports=["depth", "kitti"])
    assert said.startswith(f"All 12 frames are posed. Joined into one model: {both[0]} and {both[1]}.")
    assert names(site.out / "trajectories") == names(site.out / "kitti") == {f"{name}.txt" for name in both}
    assert (site.out / "trajectory.txt").read_text() == (site.out / f"trajectories/{both[0]}.txt").read_text()
    assert all((site.out / "depth" / one["source"] / f"{int(one['frame']):06d}.npy").exists() for one in rows(site.out))

    site.is_one = False  # or the same views would be taken only once
    site.track("day 1", "day 2", out="apart", exports=["colmap"])
    models = [pycolmap.Reconstruction(tmp_path / f"apart/colmap/sparse/{part}") for part in (0, 1)]
    assert [model.num_reg_images() for model in models] == [6, 6]
    for name, is_masked in ("day_1_VID_mp4", False), ("day_2_vid_mp4", True):
        image = Image.open(tmp_path / f"apart/colmap/images/{name}_000002.jpg")
        assert np.abs(np.array(image.resize((256, 128)), int) - IMAGES[2]).mean() < 10 and image.size == (384, 192)
        assert cv2.imread(str(tmp_path / f"apart/colmap/masks/{name}_000002.png")).all() != is_masked


def test_clips_that_share_nothing_are_separate_parts_until_one_joins_them(site, tmp_path):
    site.is_one = False
    said = site.track("a", "b")
    assert "2 separate parts" in said and "Part 2 is b." in said and "Joined" not in said
    assert [one["part"] for one in rows(site.out)] == ["1"] * 6 + ["2"] * 6
    assert names(site.out / "trajectories") == {"a.txt"} and (site.out / "parts/2/b.txt").exists()
    site.is_one = True
    site.track("a", "b", write_folder(tmp_path / "c", IMAGES))
    assert "parts" not in names(site.out) and len(names(site.out / "trajectories")) == 3


def test_adding_a_clip_tracks_no_other_and_renews_the_exports(site):
    site.track("a", exports=["depth", "colmap"], max_frames=3)
    (site.out / "depth/notes.txt").write_text("mine")
    assert "out of date" not in site.track("b", "a")
    assert site.tracked == ["a", "b"] and len(rows(site.out)) == 12
    assert names(site.out / "depth") == {"a", "b", "notes.txt"}
    assert [name[:2] in ("a_", "b_") for name in names(site.out / "colmap/images")] == [True] * 3
    before = contents(site.out)
    site.track("b", "a")
    assert contents(site.out) == before and site.joins == 1
    for others in ["a"], ["b"], ["a", "tour"]:
        with pytest.raises(PanoPoseError, match="--overwrite"):
            site.track(*others)
    site.track("b", overwrite=True)
    assert not names(site.out) & {"trajectories", "colmap", ".clips"}


def test_an_export_of_earlier_poses_is_removed_or_if_it_was_changed_named(site):
    site.is_one = False
    site.track("a", exports=["colmap", "kitti"])
    mine = edit(site.out / "colmap/images/1.jpg")
    with pytest.raises(PanoPoseError, match=r"kitti held earlier poses, and is removed.*1\.jpg in it was changed"):
        site.track("a", "b")
    assert (site.out / "colmap/images/1.jpg").read_bytes() == mine and "kitti" not in names(site.out)
    assert "colmap/ is out of date" in (site.out / "report.html").read_text()


def test_a_clip_that_fails_is_named_and_tried_again(site, tmp_path):
    (tmp_path / "broken.mp4").write_bytes(b"no video")
    write_folder(tmp_path / "blank", [np.zeros_like(IMAGES[0])] * 6)
    for _ in range(2):
        with pytest.raises(PanoPoseError, match=r"broken\.mp4: .*blank: the frames are blank"):
            site.track("blank", "a", "broken.mp4")
    assert site.tracked == ["blank", "a", "blank"]
    assert {one["source"] for one in rows(site.out)} == {"a"}
    assert "Left out" in (site.out / "report.html").read_text()
    assert "Left out" not in site.track("a", write_video(tmp_path / "broken.mp4", IMAGES))
    assert site.tracked[3:] == ["broken.mp4"]


def test_a_tour_is_not_tracked_and_its_photos_without_a_place_are_named(site):
    said = site.track("tour", exports=["colmap"])
    assert said.startswith("5 of 6 photos are posed.") and "a place for them: 5.png." in said and "walk" not in said
    assert list(rows(site.out)[5].values()) == ["tour", "5", "5.png", "5.000000000", *[""] * 8]
    assert len(names(site.out / "colmap/images")) == 5
    report = (site.out / "report.html").read_text()
    assert "verified pair" in report and "Path length" not in report
    assert "tour/5.png" in site.track("tour", "a")
    site.is_one = False
    with pytest.raises(PanoPoseError, match="no two of them could be joined"):
        site.track("tour", out="none")


def test_without_weights_a_tour_is_refused_at_once_and_clips_are_joined_later(site):
    site.network = None
    with pytest.raises(PanoPoseError, match="fetch-weights"):
        site.track("a", "tour")
    assert not site.out.exists()
    assert "weights of DINOv2 were missing" in site.track("a", "b")
    site.network = object()
    assert "Joined into one model" in site.track("a", "b")
    assert site.tracked == ["a", "b"]


def test_a_tour_that_a_released_version_took_for_a_sequence_is_posed_anew(site, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(IN_ITS_ORDER, lambda clip: clip)
        site.track("tour", exports=["colmap"])
    for name in "poses.csv", ".written.json":
        (site.out / name).unlink()
    ledger = json.loads((site.out / ".colmap.json").read_text())
    (site.out / ".colmap.json").write_text(json.dumps({"recipe": "--max-frames 300", "files": list(ledger["files"])}))
    before = contents(site.out / "colmap")
    assert site.track("tour").startswith("5 of 6 photos")
    assert len(read_tum(site.out / "trajectory.txt")[0]) == len(names(site.out / "colmap/images")) == 5
    assert [contents(folder) for folder in site.out.glob("colmap-*")] == [before]
    assert len(list(site.out.glob("trajectory-*.txt"))) == 1


def test_a_poses_csv_of_the_users_is_not_lost(site):
    site.out.mkdir()
    (site.out / "poses.csv").write_text("mine")
    site.track("a")
    site.track("a", overwrite=True)
    assert (site.out / "poses.csv").read_text() == "mine"


def test_names_stay_text_in_a_spreadsheet(site, tmp_path):
    awkward = ["=1+1", 'a,"b"', "c;=d", "é\nf"]
    for number, name in enumerate(awkward):
        (tmp_path / f"a/{number}.png").rename(tmp_path / f"a/{name}.png")
    site.track((tmp_path / "a").rename(tmp_path / "@x"))
    assert {one["source"] for one in rows(site.out)} == {"'@x"}
    assert {one["name"][:-4] for one in rows(site.out)} == {"'=1+1", *awkward[1:], "4", "5"}
    assert '"c;=d.png"' in (site.out / "poses.csv").read_text()


def test_gps_is_added_to_a_finished_folder_and_not_dropped_by_mistake(site, tmp_path, monkeypatch):
    times, centres = route(30)
    drive = tracked_of(times, segment_along(centres), camera=CAMERA)
    monkeypatch.setattr(command, "_tracked", lambda _: site.tracked.append("drive") or drive)
    video = write_video(tmp_path / "drive.mp4", IMAGES[:1] * len(times), [round(1000 * time) for time in times])
    (gpx := tmp_path / "log.gpx").write_text(gpx_of(log_of(times, centres)))
    site.track(video, exports=["kitti"])
    with pytest.raises(PanoPoseError, match="--gps could not place it"):
        site.track(video, gps=gpx, gps_offset=5000)
    site.track(video)
    said = site.track(video, gps=gpx, gps_offset=0, exports=["geojson"])
    assert site.tracked == ["drive"] and "arbitrary" not in said and "north" in said
    found = np.array([[float(one[key]) for key in ("x", "y", "z", "latitude", "longitude")] for one in rows(site.out)])
    np.testing.assert_allclose(found[:, :3], centres, atol=0.1)
    np.testing.assert_allclose(found[:, 3:], log_of(times, centres).geodetic[:, :2], atol=1e-6)
    np.testing.assert_allclose(np.loadtxt(site.out / "kitti/poses.txt")[:, 3::4], found[:, :3])
    assert (site.out / "geojson/path.geojson").exists()
    with pytest.raises(PanoPoseError, match="gps was given"):
        site.track(video)


def test_exported_images_carry_no_exif(site, tmp_path):
    exif = Image.Exif()
    exif[0x010F] = "maker"
    exif.get_ifd(0x8825).update({1: "N", 2: (48.0, 8.0, 0.0), 3: "E", 4: (11.0, 34.0, 0.0)})
    (tmp_path / "photos").mkdir()
    for number, image in enumerate(IMAGES):
        Image.fromarray(image).save(tmp_path / f"photos/{number}.jpg", exif=exif)
    site.track("photos", exports=["colmap", "colmap-pinhole", "nerfstudio", "opensfm"], max_frames=2)
    images = list(site.out.glob("*/images/*"))
    assert len(images) == 30 and not any(b"Exif" in path.read_bytes()[:200] for path in images)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"network_only": True, "run": "base"}, "the frames of one clip"),
        ({"gps_offset": 2.0}, "Give --gps FILE"),
        ({"gps": "missing.gpx"}, "no such file"),
        ({"exports": ["geojson"]}, "needs GPS"),
        ({"start": "9"}, "fewer than two frames"),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(site, options, words):
    with pytest.raises(PanoPoseError, match=words):
        site.track("a", "b", **options)
    assert not site.out.exists()


def test_footage_of_different_cameras_is_refused(site, tmp_path):
    kitti_trees.write_odometry(tmp_path / "kitti", 0)
    with pytest.raises(PanoPoseError, match="this is pinhole footage"):
        site.track("a", "kitti")
    write_folder(tmp_path / "small", [image[:100, :200] for image in IMAGES])
    with pytest.raises(PanoPoseError, match="size or intrinsics differ"):
        site.track("a", "small", intrinsics="110,110,100,50")


@pytest.mark.slow
def test_the_command_joins_the_chapters_in_a_folder_and_exits_with_1_for_a_broken_one(tmp_path):
    images = plain_walk()[0]
    write_video(tmp_path / "card/GS010001.mp4", images[:8])
    write_video(tmp_path / "card/GS020001.mp4", [np.roll(image, 200, axis=1) for image in images[8:]])
    (tmp_path / "card/GS030001.mp4").write_bytes(b"cut short")
    result = call(PANOPOSE, "track", tmp_path / "card", "--out", tmp_path / "out")
    assert result.stdout.startswith("All 16 frames are posed. Joined into one model: GS010001.mp4 and GS020001.mp4.")
    assert result.returncode == 1 and "GS030001.mp4" in result.stderr.splitlines()[-1]
