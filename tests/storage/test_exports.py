import json
import re
import subprocess
import sys
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
import pycolmap
import pytest
from evo.tools.file_interface import read_kitti_poses_file
from PIL import Image
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Pinhole
from panopose.geometry.pose import invert, transform
from panopose.render import hall, render_frame, street
from panopose.stereo.ranges import RangeMap
from panopose.tracking.observations import Observations
from panopose.tracking.result import Segment
from panopose_storage.exports import EXPORTS, Scene, check_exports
from panopose_storage.sources import Frame, open_sequence
from tests.clips import difference, write_folder, write_video
from tests.exporting import write_export
from tests.true_walk import PANORAMA, TrueDense, rendered, tracked_poses, true_tracked

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

PINHOLE = Pinhole(320, 200, 230.0, 250.0, 150.0, 110.0)
CAMERAS = pytest.mark.parametrize("camera", [PANORAMA, PINHOLE], ids=lambda camera: camera.model)
SAME_COLOUR = 6
"""Grey levels, as a median. Points that land in the wrong place differ by over 20."""
RIG = np.arange(128)[:, None] + np.zeros(256) < 100


@dataclass
class Footage:
    """A sequence in memory that notes what is asked of it."""

    camera: object
    images: tuple
    masks: dict = field(default_factory=dict)
    location: str = "walk"
    asked: list = field(default_factory=list)

    def frames(self, width, start=0, stop=None):
        assert width == self.camera.width
        self.asked.append((start, stop))
        return (Frame(k, k, str(k), self.images[k], self.masks.get(k)) for k in range(len(self.images))[start:stop])


def true_scene(camera=PANORAMA, **options):
    return Scene(Footage(camera, rendered(camera)[1]), true_tracked(camera, **options), dense=TrueDense(camera))


def network_scene(place=hall):
    """With true range for a network, and no tracked points."""
    T_world_camera, images, ranges = rendered(PANORAMA, place)
    dense = TrueDense(PANORAMA, images, ranges, confidence=0)
    return Scene(Footage(PANORAMA, images), tracked_poses(T_world_camera), dense=dense)


def measured_scene(camera=PANORAMA, **options):
    return replace(true_scene(camera), dense=TrueDense(camera, *rendered(camera)[1:], **options))


@pytest.fixture
def few_seeds(monkeypatch):
    monkeypatch.setattr("panopose_storage.exports.dense.seeds.SEEDS", 6000)


@pytest.fixture
def export(tmp_path_factory):
    def run(name, scene):
        folder, steps = tmp_path_factory.mktemp("export"), []
        write_export(name, scene, folder, lambda done, total: steps.append((done, total)))
        assert not steps or (steps == sorted(steps) and steps[-1][0] == steps[-1][1])
        return folder

    return run


def read(path):
    return np.asarray(Image.open(path))


def listed(folder):
    return sorted(path.name for path in folder.iterdir())


def colour_error(image, pixels, colours):
    """At pixels whose centres are at 0.5."""
    inside = ((pixels >= 0) & (pixels < image.shape[1::-1])).all(axis=1)
    at = (pixels[inside, None] - 0.5).astype(np.float32)
    found = cv2.remap(image, at[:30000], None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)[:, 0]
    return np.median(np.abs(found.astype(int) - np.asarray(colours)[inside][:30000]).max(axis=1))


def read_ply(path):
    model = pycolmap.Reconstruction()
    model.import_PLY(path)
    points = list(model.points3D.values())
    return np.array([point.xyz for point in points]), np.array([point.color for point in points])


def checked_colmap(folder):
    model = pycolmap.Reconstruction(folder / "sparse/0")
    assert model.is_valid()
    assert sorted(image.name for image in model.images.values()) == listed(folder / "images")
    model.update_point_3d_errors()
    assert model.compute_mean_reprojection_error() < 0.01
    errors = []
    for image in model.images.values():
        pixels = read(folder / "images" / image.name)
        assert pixels.shape == (image.camera.height, image.camera.width, 3)
        points = [model.points3D[keypoint.point3D_id] for keypoint in image.points2D][:200]
        if len(points) > 30:
            projected = np.array([image.project_point(point.xyz) for point in points])
            errors.append(colour_error(pixels, projected, [point.color for point in points]))
    assert not model.num_points3D() or (np.median(errors) < SAME_COLOUR and max(errors) < 2 * SAME_COLOUR)
    return model


def test_unknown_exports_are_refused():
    check_exports(EXPORTS)
    with pytest.raises(PanoPoseError, match=r"--export colmpa: .* colmap-pinhole"):
        check_exports(["ply", "colmpa"])


def test_exports_import_nothing_heavy():
    code = "import sys, panopose_storage.exports; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "numba", "timm", "ray", "prefect", "zarr", "matplotlib", "pycolmap", "scipy"} & set(loaded)


def test_evo_reads_the_kitti_poses(export):
    poses = read_kitti_poses_file(export("kitti", true_scene()) / "poses.txt")
    assert poses.check()[0]
    assert np.allclose(poses.poses_se3, rendered()[0], atol=1e-6)


def test_kitti_refuses_a_gap_and_everything_refuses_no_poses(export):
    scene = true_scene()
    broken = replace(scene.tracked, segments=[Segment(np.array([0, 1, 3, 4]), rendered()[0][:4])])
    with pytest.raises(PanoPoseError, match=r"walk: .* lacks 2 of 6, first at 2\.png"):
        export("kitti", replace(scene, tracked=broken))
    with pytest.raises(PanoPoseError, match="no frame has a pose"):
        export("colmap", replace(scene, tracked=replace(broken, segments=[])))


@pytest.mark.parametrize(
    ("name", "camera", "kind", "views"),
    [
        ("colmap", PANORAMA, "EQUIRECTANGULAR", 1),
        ("colmap", PINHOLE, "PINHOLE", 1),
        ("colmap-pinhole", PANORAMA, "PINHOLE", 12),
        ("colmap-pinhole", PINHOLE, "PINHOLE", 1),
    ],
)
def test_pycolmap_reprojects_points_onto_their_colours(export, name, camera, kind, views):
    folder = export(name, replace(true_scene(camera), max_frames=4))
    model = checked_colmap(folder)
    assert (model.cameras[1].model.name, model.num_reg_images()) == (kind, 4 * views)
    assert model.num_points3D() > 500
    assert min(point.track.length() for point in model.points3D.values()) >= 2
    assert listed(folder) == ["images", "sparse"]
    for image in model.images.values():
        assert np.allclose(image.projection_center(), rendered(camera)[0][int(image.name[0]), :3, 3])


LENSES = {
    "OPENCV": Pinhole(240, 150, 150.0, 160.0, 115.0, 80.0, (-0.25, 0.06, 0.004, -0.003)),
    "FULL_OPENCV": Pinhole(240, 150, 150.0, 160.0, 115.0, 80.0, (0.1, 0.02, 0.004, -0.003, 0.01, 0.4)),
    "OPENCV_FISHEYE": Pinhole(240, 150, 85.0, 85.0, 120.0, 75.0, (-0.04, 0.006), is_fisheye=True),
}


def refined_scene(kind):
    """The footage has only a guess at the lens that tracking found."""
    guess = Pinhole(240, 150, 130, 130, 120, 75)
    return replace(true_scene(LENSES[kind]), sequence=Footage(guess, rendered(LENSES[kind])[1]))


@pytest.mark.parametrize("kind", LENSES)
def test_colmap_has_the_refined_lens_and_trainers_get_none(export, kind):
    assert checked_colmap(export("colmap", refined_scene(kind))).cameras[1].model.name == kind
    model = checked_colmap(export("colmap-pinhole", refined_scene(kind)))
    assert model.cameras[1].model.name == "PINHOLE" and model.cameras[1].width > 240 and model.num_points3D() > 300


@pytest.mark.parametrize("kind", LENSES)
def test_nerfstudio_and_opensfm_have_the_lens_unless_they_lack_its_model(export, kind):
    folder = export("nerfstudio", refined_scene(kind))
    meta = json.loads((folder / "transforms.json").read_text())
    is_fisheye, (points, colours) = meta["camera_model"] == "OPENCV_FISHEYE", read_ply(folder / "sparse_pc.ply")
    names = ("k1", "k2", "k3", "k4") if is_fisheye else ("k1", "k2", "p1", "p2", "k3")
    lens = Pinhole(*map(meta.get, ("w", "h", "fl_x", "fl_y", "cx", "cy")), [meta.get(k, 0) for k in names], is_fisheye)
    assert lens.is_ideal if kind == "FULL_OPENCV" else lens == LENSES[kind]
    frame = meta["frames"][2]
    pixels = lens.project(transform(invert(np.array(frame["transform_matrix"])), points) * [1, -1, -1])[0]
    assert colour_error(read(folder / frame["file_path"]), pixels, colours) < 1.5 * SAME_COLOUR
    [theirs] = json.loads((export("opensfm", refined_scene(kind)) / "camera_models.json").read_text()).values()
    assert theirs["projection_type"] == ("fisheye_opencv" if is_fisheye else "brown")
    assert [theirs[name] for name in ("width", *names)] == [meta.get(name, 0) for name in ("w", *names)]


def test_pinhole_views_show_what_a_camera_at_their_pose_would(export):
    folder = export("colmap-pinhole", replace(true_scene(), max_frames=1))
    camera = Pinhole(128, 128, 64, 64, 64, 64)
    for image in pycolmap.Reconstruction(folder / "sparse/0").images.values():
        T_world_view = invert(np.vstack([image.cam_from_world().matrix(), [0, 0, 0, 1]]))
        expected, found = render_frame(hall(0), T_world_view, camera)[0], read(folder / "images" / image.name)
        shift = cv2.phaseCorrelate(*(np.float32(one[..., 1]) for one in (expected, found)))[0]
        assert np.abs(shift).max() < 0.15
        assert difference(expected, found) < SAME_COLOUR


def test_a_observation_across_the_seam_from_its_point_is_left_out(export):
    seen = Observations.of(0, np.arange(2), np.array([[-1e-4, 0, -1], [0, 0, 1]]))
    points = {"points": np.array([[1e-4, 0, -1], [0, 0, 1]]), "colours": np.zeros((2, 3), np.uint8)}
    scene = replace(true_scene(), tracked=tracked_poses(np.eye(4)[None], observations=seen, **points))
    [point] = pycolmap.Reconstruction(export("colmap", scene) / "sparse/0").points3D.values()
    assert point.error < 0.01


@CAMERAS
def test_nerfstudio_points_land_on_their_colours(export, camera):
    folder = export("nerfstudio", true_scene(camera))
    meta = json.loads((folder / "transforms.json").read_text())
    points, colours = read_ply(folder / meta["ply_file_path"])
    for frame, T_world_camera in zip(meta["frames"], rendered(camera)[0], strict=True):
        T = np.array(frame["transform_matrix"])
        right, up, back = transform(invert(T), points).T
        if meta["camera_model"] == "EQUIRECTANGULAR":  # nerfstudio's angles are π times the image coordinates
            x, y = np.arctan2(right, -back) / np.pi, np.arctan2(up, np.hypot(right, back)) / np.pi
        else:
            x, y = np.array([right, up]) / np.maximum(-back, 1e-9)
        pixels = np.column_stack([meta["cx"] + meta["fl_x"] * x, meta["cy"] - meta["fl_y"] * y])
        assert colour_error(read(folder / frame["file_path"]), pixels, colours) < 1.5 * SAME_COLOUR  # some are hidden
        assert T[2, 1] > 0.95
        assert np.allclose(meta["applied_transform"] @ T_world_camera[:, 3], T[:3, 3])
        assert "mask_path" not in frame


@CAMERAS
def test_opensfm_points_land_on_their_tracks_and_colours(export, camera):
    folder = export("opensfm", true_scene(camera))
    [reconstruction] = json.loads((folder / "reconstruction.json").read_text())
    header, *rows = (line.split("\t") for line in (folder / "tracks.csv").read_text().splitlines())
    assert (header, {len(row) for row in rows}) == (["OPENSFM_TRACKS_VERSION_v2"], {11})
    assert sorted(reconstruction["shots"]) == listed(folder / "images")
    for name, shot in reconstruction["shots"].items():
        lens, own = reconstruction["cameras"][shot["camera"]], [row for row in rows if row[0] == name]
        points = [reconstruction["points"][row[1]] for row in own]
        x, y, z = (
            Rotation.from_rotvec(shot["rotation"]).apply([p["coordinates"] for p in points]) + shot["translation"]
        ).T
        if lens["projection_type"] == "spherical":
            normalised = np.column_stack([np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))]) / (2 * np.pi)
        else:
            normalised = np.column_stack([lens["focal_x"] * x / z + lens["c_x"], lens["focal_y"] * y / z + lens["c_y"]])
        assert np.allclose(normalised, np.array([row[3:5] for row in own], float), atol=1e-5)
        pixels = normalised * lens["width"] + np.array([lens["width"], lens["height"]]) / 2
        assert colour_error(read(folder / "images" / name), pixels, [p["color"] for p in points]) < SAME_COLOUR


def test_ply_has_the_cloud_with_its_normals_and_colours(export):
    path = export("ply", scene := measured_scene(PINHOLE)) / "points.ply"
    (header, body), cloud = path.read_bytes().split(b"end_header\n", 1), scene.cloud(None)
    assert re.findall(rb"property \w+ (\w+)", header) == b"x y z nx ny nz red green blue".split()
    vertices = np.frombuffer(body, "3<f4, 3<f4, 3u1")
    assert all(map(np.array_equal, (vertices[name] for name in vertices.dtype.names), vars(cloud).values()))
    points, colours = read_ply(path)
    pixels = PINHOLE.project(transform(invert(rendered(PINHOLE)[0][2]), points))[0]
    assert colour_error(rendered(PINHOLE)[1][2], pixels, colours) < 1.5 * SAME_COLOUR


def test_a_networks_cloud_leaves_out_smeared_edges(export):
    scene = network_scene(street)
    scene.dense.true_ranges = [cv2.blur(range_, (3, 3)) for range_ in scene.dense.true_ranges]
    points = read_ply(export("ply", scene) / "points.ply")[0][::10]
    assert len(points) > 1000
    assert (np.min([box.distance(points) for box in street(0).boxes], axis=0) > 0.3).mean() < 0.01


def test_the_networks_range_stays_out_of_a_cloud_that_was_measured():
    class Filled(TrueDense):
        def maps(self, places):
            return (RangeMap(np.where(one.range, one.range, 1), one.confidence) for one in super().maps(places))

    scene = measured_scene(PINHOLE)
    scene.dense.true_ranges = [range_ * (np.arange(320) < 160) for range_ in scene.dense.true_ranges]
    clouds = [one.cloud(lambda *_: None) for one in (scene, replace(scene, dense=Filled(**vars(scene.dense))))]
    assert len(clouds[0]) > 1000
    assert np.array_equal(clouds[0].points, clouds[1].points)


@pytest.mark.parametrize(("name", "camera"), [("colmap", PANORAMA), ("colmap", PINHOLE), ("colmap-pinhole", PANORAMA)])
def test_seeds_join_the_tracked_points_and_reproject_onto_their_colours(export, few_seeds, name, camera):
    model = checked_colmap(export(name, scene := measured_scene(camera)))
    points = np.array([point.xyz for point in model.points3D.values()])
    is_tracked = KDTree(scene.segment.points).query(points)[0] == 0
    assert 500 < is_tracked.sum() < 3000 < (~is_tracked).sum() <= 6000
    assert min(point.track.length() for point in model.points3D.values()) >= 2
    if name == "colmap":
        image, range_ = model.find_image_with_name("2.jpg"), rendered(camera)[2][2]
        x, y = np.array([keypoint.xy for keypoint in image.points2D]).astype(int).T
        seen = np.array([model.points3D[keypoint.point3D_id].xyz for keypoint in image.points2D])
        is_hidden = np.linalg.norm(seen - image.projection_center(), axis=1) > 1.1 * range_[y, x]
        assert is_hidden.mean() < 0.03


def test_nerfstudio_gets_seeds_and_opensfm_none(export, few_seeds):
    scene = measured_scene(PINHOLE)
    assert len(read_ply(export("nerfstudio", scene) / "sparse_pc.ply")[0]) > 4000
    assert len(json.loads((export("opensfm", scene) / "reconstruction.json").read_text())[0]["points"]) <= 1200


def test_no_point_is_observed_on_a_person(export, few_seeds):
    people = np.zeros((100, 160), bool)
    people[30:, 50:110] = True
    scene = measured_scene(PINHOLE, people=dict.fromkeys(range(6), people))
    model = pycolmap.Reconstruction(export("colmap", scene) / "sparse/0")
    x, y = np.array([keypoint.xy for image in model.images.values() for keypoint in image.points2D]).astype(int).T
    assert len(x) > 3000
    assert not people[y // 2, x // 2].any()


def test_depth_is_named_by_the_frames_index_in_the_source(export):
    scene, (T_world_camera, _, ranges) = network_scene(), rendered()
    segment = Segment(np.array([1, 4]), T_world_camera[[1, 4]])
    tracked = replace(tracked_poses(T_world_camera, start=10), segments=[segment])
    folder = export("depth", replace(scene, tracked=tracked))
    assert listed(folder) == ["000011.npy", "000014.npy"]
    assert np.array_equal(np.load(folder / "000014.npy"), ranges[4])


def test_without_tracked_points_a_trainer_gets_the_networks(export, few_seeds):
    model = pycolmap.Reconstruction(export("colmap", scene := network_scene()) / "sparse/0")
    points = np.array([point.xyz for point in model.points3D.values()])
    assert model.is_valid()
    assert (np.min([box.distance(points) for box in hall(0).boxes], axis=0) < 0.1).sum() > 0.95 * len(points) > 3000
    assert len(json.loads((export("opensfm", scene) / "reconstruction.json").read_text())[0]["points"]) > 3000


def test_without_any_points_there_are_poses_but_no_cloud(export):
    scene = replace(network_scene(), dense=TrueDense())
    assert checked_colmap(export("colmap-pinhole", scene)).num_reg_images() == 6 * 12
    assert "ply_file_path" not in json.loads((export("nerfstudio", scene) / "transforms.json").read_text())
    assert json.loads((export("opensfm", scene) / "reconstruction.json").read_text())[0]["points"] == {}
    with pytest.raises(PanoPoseError, match=r"walk: no point .* --model"):
        export("ply", scene)


@pytest.mark.parametrize(("name", "ending"), [("colmap", ".jpg.png"), ("opensfm", ".jpg.png"), ("nerfstudio", ".png")])
@pytest.mark.parametrize("rig", [RIG, None], ids=["rig", "no rig"])
def test_every_image_has_the_users_mask_and_the_rigs(export, name, ending, rig):
    scene = true_scene()
    scene.sequence.masks[2] = np.arange(512) + np.zeros((256, 1)) > 40
    folder = export(name, replace(scene, tracked=replace(scene.tracked, ego_mask=rig)))
    endings = [ending, ".png"] if name == "colmap" else [ending]
    assert listed(folder / "masks") == [f"{index}{one}" for index in range(6) for one in endings]
    shared = read(folder / "masks" / f"0{ending}")
    assert np.array_equal(read(folder / "masks" / f"2{ending}"), scene.sequence.masks[2] * shared)
    for other in (read(folder / "masks" / f"{index}{ending}") for index in (0, 3)):
        assert (other.shape, other[:199].min(), other[200:].max()) == ((256, 512), 255, 255 if rig is None else 0)
    if name == "nerfstudio":
        frames = json.loads((folder / "transforms.json").read_text())["frames"]
        assert all((folder / frame["mask_path"]).exists() for frame in frames)


def test_pinhole_masks_hide_what_the_panoramas_mask_did(export):
    scene, image = true_scene(), np.full((256, 512, 3), 255, np.uint8)
    image[200:] = 0
    folder = export(
        "colmap-pinhole",
        Scene(Footage(PANORAMA, [image] * 6), replace(scene.tracked, ego_mask=RIG), 1, dense=TrueDense()),
    )
    masks = {name: read(folder / "masks" / f"{name}.png") for name in listed(folder / "images")}
    assert sum(not mask.all() for mask in masks.values()) == 4
    assert all(read(folder / "images" / name)[mask > 0].min() > 235 for name, mask in masks.items())


def test_awkward_names_become_safe_and_stay_apart(export):
    names = ["1.jpg", "1.png", "Café de l'été.v2.JPG", "全景.png", "a\udcff\n#.png", "x" * 250 + ".png"]
    folder = export("colmap", true_scene(names=names))
    exported = listed(folder / "images")
    assert exported[:4] == ["000000_1.jpg", "000001_1.jpg", "000002_Cafe_de_l_ete_v2.jpg", "000003.jpg"]
    assert all(re.fullmatch(r"\w{1,90}\.jpg", name, re.ASCII) for name in exported)
    assert checked_colmap(folder).num_reg_images() == 6


def test_a_folder_is_read_only_where_needed(export):
    scene = replace(true_scene(), max_frames=2)
    first, last = (int(name[0]) for name in listed(export("colmap", scene) / "images"))
    assert scene.sequence.asked == [(first, first + 1), (last, last + 1)]


@pytest.mark.parametrize("name", ["walk", "walk.mp4"])
def test_footage_that_was_cut_to_a_start_gives_the_right_frames(export, tmp_path, name):
    images = [rendered()[1][-1]] * 3 + list(rendered()[1])
    source = (write_video if "." in name else write_folder)(tmp_path / name, images)
    checked_colmap(export("colmap", Scene(open_sequence(str(source)), true_tracked(start=3), 3, dense=TrueDense())))
