"""Exports of a walk that breaks, and what trainers look for beside the images."""

import json
from dataclasses import replace

import av
import cv2
import numpy as np
import pycolmap
import pytest

from panopose.geometry.camera import Pinhole
from panopose.geometry.pose import pose_from
from panopose.tracking.result import Segment
from panopose_storage.exports import Scene
from panopose_storage.exports.dataset import images, share_frames
from panopose_storage.sources import open_sequence
from tests.clips import difference, write_folder
from tests.exporting import write_export
from tests.storage.test_exports import PINHOLE, RIG, Footage, listed, read, true_scene
from tests.true_walk import PANORAMA, TrueDense, rendered, tracked_poses, true_tracked


def broken_walk(camera=PANORAMA, parts=([2, 3, 4, 5], [0, 1])):
    """Each part's unit is its number."""
    whole = true_tracked(camera).segments[0]

    def part(frames, unit):
        T = whole.T_world_camera[frames]
        seen = whole.observations[np.isin(whole.observations.frame, frames)]
        T = pose_from(T[:, :3, :3], unit * T[:, :3, 3])
        return Segment(np.array(frames), T, unit * whole.points, whole.colours, seen, camera_height=1.5)

    return replace(true_tracked(camera), segments=[part(frames, unit) for unit, frames in enumerate(parts, 1)])


def scene_of(tracked, camera=PANORAMA, **options):
    footage, options = Footage(camera, rendered(camera)[1]), {"dense": TrueDense(camera)} | options
    main, *others = (Scene(footage, replace(tracked, segments=[one]), **options) for one in tracked.segments)
    return replace(main, others=tuple(others))


def export(name, scene, folder):
    write_export(name, scene, folder, lambda *_: None)
    return folder


@pytest.mark.parametrize(("name", "views"), [("colmap", 1), ("colmap-pinhole", 12)])
def test_colmap_has_a_model_for_each_part_and_the_main_one_is_as_if_alone(tmp_path_factory, name, views):
    tracked = broken_walk()
    folder = export(name, scene := scene_of(tracked), tmp_path_factory.mktemp("all"))
    alone = export(name, replace(scene, others=()), tmp_path_factory.mktemp("main"))
    assert all((folder / path.relative_to(alone)).read_bytes() == path.read_bytes() for path in alone.rglob("*.*"))
    for number, segment in enumerate(tracked.segments):
        model = pycolmap.Reconstruction(folder / "sparse" / str(number))
        model.update_point_3d_errors()
        assert (model.num_reg_images(), model.num_points3D() > 300) == (len(segment.frames) * views, True)
        assert model.compute_mean_reprojection_error() < 0.01
        for image in model.images.values():
            frame = int(image.name[0])
            assert np.allclose(image.projection_center(), (number + 1) * rendered()[0][frame, :3, 3])
            assert views > 1 or difference(read(folder / "images" / image.name), rendered()[1][frame]) < 3


def test_nerfstudio_has_a_file_for_each_part(tmp_path):
    export("nerfstudio", scene_of(broken_walk()), tmp_path)
    main, other = (json.loads((tmp_path / name).read_text()) for name in ("transforms.json", "transforms-2.json"))
    assert [len(main["frames"]), main["ply_file_path"], other["ply_file_path"]] == [
        4,
        "sparse_pc.ply",
        "sparse_pc-2.ply",
    ]
    assert [frame["file_path"] for frame in other["frames"]] == ["images/0.jpg", "images/1.jpg"]


def test_opensfm_has_a_reconstruction_for_each_part_and_they_share_no_track(tmp_path):
    export("opensfm", scene_of(broken_walk()), tmp_path)
    main, other = json.loads((tmp_path / "reconstruction.json").read_text())
    rows = [line.split("\t") for line in (tmp_path / "tracks.csv").read_text().splitlines()[1:]]
    assert (list(other["shots"]), main["points"].keys() & other["points"].keys()) == (["0.jpg", "1.jpg"], set())
    for part in (main, other):
        assert {row[1] for row in rows if row[0] in part["shots"]} == part["points"].keys()


@pytest.mark.parametrize("name", ["colmap", "colmap-pinhole", "nerfstudio", "opensfm", "ply"])
def test_a_part_without_points_or_motion_does_not_fail_the_others(tmp_path, name):
    tracked = broken_walk(parts=([0, 1], [2, 3], [4, 5]))
    tracked.segments[1] = Segment(np.array([2, 3]), np.stack([np.eye(4)] * 2))
    ranges = [range_ * (name == "ply" and frame not in (2, 3)) for frame, range_ in enumerate(rendered()[2])]
    ranges[4:] = 3 * ranges[4], 3 * ranges[5]
    export(name, scene_of(tracked, dense=TrueDense(PANORAMA, rendered()[1], ranges)), tmp_path)
    if name == "ply":
        assert listed(tmp_path) == ["points-3.ply", "points.ply"]
    else:
        assert {image[0] for image in listed(tmp_path / "images")} == set("01245")


def test_the_networks_range_covers_every_part(tmp_path):
    network = TrueDense(PANORAMA, *rendered()[1:], confidence=0)
    export("depth", scene := scene_of(replace(broken_walk(), camera=PANORAMA), dense=network), tmp_path)
    assert listed(tmp_path) == [*(f"00000{index}.npy" for index in range(2, 6)), "part-2"]
    assert np.array_equal(np.load(tmp_path / "part-2/000001.npy"), rendered()[2][1])
    export("ply", scene, tmp_path)
    assert min((tmp_path / name).stat().st_size for name in ("points.ply", "points-2.ply")) > 10_000


def test_each_part_of_a_drive_has_its_film(tmp_path):
    export("video", scene_of(broken_walk(PINHOLE), PINHOLE), tmp_path)
    for name, frames in (("compositions.mp4", 4), ("compositions-2.mp4", 2)):
        with av.open(tmp_path / name) as film:
            assert film.streams.video[0].frames == frames


@pytest.mark.parametrize(
    ("most", "main_step", "shares"),
    [(1, 0.1, [1]), (5, 0.1, [3, 2]), (66, 0.1, [42, 20, 4]), (999, 0.1, [200, 90, 10]), (999, 0.0005, [12, 12, 10])],
)
def test_parts_share_the_frames_and_the_main_one_has_most(most, main_step, shares):
    def line(count, step):
        return pose_from(np.stack([np.eye(3)] * count), np.outer(np.arange(count), [0, 0, step]))

    spans = zip(np.split(np.arange(300), [200, 290]), (main_step, 0.1, 0.1), strict=True)
    segments = [Segment(frames, line(len(frames), step)) for frames, step in spans]
    chosen = share_frames(scene_of(replace(tracked_poses(line(300, 0)), segments=segments), max_frames=most))
    assert sum(map(len, chosen)) <= most
    assert list(map(len, chosen)) == pytest.approx(shares, rel=0.15)


@pytest.mark.parametrize(
    ("name", "side", "factors"),
    [
        ("nerfstudio", 512, []),
        ("nerfstudio", 128, [2, 4]),
        ("nerfstudio", 127, [2, 4, 8]),
        ("colmap-pinhole", 100, [2]),
        ("colmap", 100, []),
    ],
)
def test_images_and_masks_are_halved_until_nerfstudio_takes_them(tmp_path, monkeypatch, name, side, factors):
    monkeypatch.setattr(images, "NERFSTUDIO_SIDE", side)
    scene = replace(true_scene(), max_frames=1)
    export(name, replace(scene, tracked=replace(scene.tracked, ego_mask=RIG)), tmp_path)
    assert sorted(path.name for path in tmp_path.glob("*s_[0-9]")) == [
        f"{kind}_{factor}" for kind in ("images", "masks") for factor in factors
    ]
    for factor in factors:
        for image in (tmp_path / "images").iterdir():
            expected = cv2.resize(read(image), None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
            assert difference(read(tmp_path / f"images_{factor}" / image.name), expected) < 4
            whole, mask = (read(tmp_path / kind / f"{image.stem}.png") for kind in ("masks", f"masks_{factor}"))
            assert np.array_equal(mask, whole.reshape(len(mask), factor, -1, factor).min(axis=(1, 3)))


def test_odd_sizes_are_rounded_down_and_an_unmasked_frame_gets_every_mask(tmp_path):
    camera = Pinhole(3203, 35, 900.0, 900.0, 1601.0, 17.0)
    footage = Footage(camera, [np.zeros((35, 3203, 3), np.uint8)] * 2, {1: np.zeros((35, 3203), bool)})
    export("colmap", Scene(footage, tracked_poses(rendered()[0][:2], camera), dense=TrueDense(camera)), tmp_path)
    assert read(tmp_path / "images_4/0.jpg").shape == (8, 800, 3)
    assert np.array_equal(read(tmp_path / "masks_4/0.png"), np.full((8, 800), 255))


def test_a_sphere_that_is_stored_at_16_to_9_is_exported_at_2_to_1(tmp_path):
    source = write_folder(tmp_path / "walk", [cv2.resize(image, (512, 288)) for image in rendered()[1]])
    export("colmap", Scene(open_sequence(source), true_tracked(PANORAMA), dense=TrueDense()), tmp_path)
    assert pycolmap.Reconstruction(tmp_path / "sparse/0").cameras[1].params.tolist() == [512, 256]
    assert difference(read(tmp_path / "images/3.jpg"), rendered()[1][3]) < 6
