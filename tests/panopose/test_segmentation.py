"""The shipped head, on footage that it was not fitted to, and the command that fits it."""

import pickle

import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from scipy.spatial.transform import Rotation

from panopose.errors import MissingWeights, PanoPoseError
from panopose.geometry.camera import Equirectangular, Pinhole, pixel_rays
from panopose.geometry.reframing import turned
from panopose.networks import pretrained
from panopose.render import hall, render_frame, walk
from panopose.render.figures import person
from panopose.render.solids import Paint, about_y, ball, cube, render_solids, rod
from panopose.segmentation.examples import LABEL_COLOURS, Examples, read_folder
from panopose.segmentation.fit import fit
from panopose.segmentation.segmenter import PEOPLE, SKY, Head, Segmenter

PANORAMA = Equirectangular(1024, 512)
LIGHT = np.array([0.1, -0.4, 0.1])
# Model-labelled, in the first frame of pano/campus-drive at 1024×512.
VEHICLE = [0, 490, 150, 466, 302, 455, 345, 424, 359, 395, 402, 390, 408, 375, 456, 375, 461, 390, 502, 396, 516, 421]
VEHICLE += [516, 435, 560, 452, 590, 446, 645, 461, 713, 460, 860, 487, 1024, 492, 1024, 512, 0, 512]


@pytest.fixture(scope="module")
def segmenter():
    try:
        return Segmenter()
    except MissingWeights as error:
        pytest.skip(str(error))


def read(file, size=(1024, 512)):
    return cv2.resize(cv2.imread(str(file), cv2.IMREAD_COLOR_RGB), size, interpolation=cv2.INTER_AREA)


def rendered_operator():
    """Across the seam, in a hall that no example shows."""
    scene = hall(7)
    image = render_frame(scene, walk(scene, 1)[0], PANORAMA)[0]
    figure = person(np.random.default_rng(1), np.array([0, 0.1, -0.5]), 0, grip=np.array([0, 0.4, 0]))
    colours, operator = render_solids(figure, pixel_rays(PANORAMA), LIGHT, image)
    assert operator[:400, 0].any() and operator[:400, -1].any()
    return np.where(operator[..., None], colours.clip(0, 255), image).astype(np.uint8), operator


def assert_masks(people, operator):
    assert people[operator].mean() >= 0.95
    assert people[~operator].mean() <= 0.05


def test_solids_cover_the_angles_that_they_should():
    paint, rays = Paint(np.full((2, 2, 3), 100.0)), pixel_rays(PANORAMA)
    shapes = [ball((0, 0, 2), 1, paint), cube((0, 0, 2), (1, 1, 1), paint), rod((0, -1, 2), (0, 1, 2), 1, paint)]
    for shape, degrees in zip(shapes, (60, 90, 60), strict=True):
        colours, covered = render_solids([shape.moved(about_y(2), (0, 0, 0))], rays, 0 * LIGHT, rays)
        assert covered[256].mean() * 360 == pytest.approx(degrees, abs=0.5)
        assert np.allclose(colours[covered], 100)


def test_a_rendered_operator_is_masked_across_the_seam_and_at_a_tilt(segmenter):
    image, operator = rendered_operator()
    found = pickle.loads(pickle.dumps(segmenter))(image, PANORAMA)
    assert_masks(found.people, operator)
    assert not found.sky.any()
    R_level_camera = Rotation.from_rotvec([1.5, 0.4, 1.2]).as_matrix()
    tilted = segmenter(turned(image, R_level_camera), PANORAMA, down=R_level_camera[1])
    assert_masks(tilted.people, turned(operator.astype(np.float32), R_level_camera) > 0.5)


def test_the_operator_and_the_sky_of_another_renderer(segmenter, shared_data):
    folder = shared_data / "rendered/street-hard"
    found = segmenter(read(folder / "frames/000030.jpg"), PANORAMA)
    no_range = cv2.imread(str(folder / "depth/000030.png"), cv2.IMREAD_UNCHANGED) == 0
    is_low = np.arange(512)[:, None] >= 290
    assert_masks(found.people, no_range & is_low)
    assert_masks(found.sky, no_range & ~is_low)


def test_a_real_vehicle_and_its_driver(segmenter, shared_data):
    vehicle = cv2.fillPoly(np.zeros((512, 1024), np.uint8), [np.reshape(VEHICLE, (-1, 2))], 1) > 0
    assert_masks(segmenter(read(shared_data / "pano/campus-drive/1064.jpg"), PANORAMA).people, vehicle)


def test_a_real_tripod_but_not_the_ceiling(segmenter, shared_data):
    image = read(shared_data / "pano/flat/frames/R0010210.JPG")
    found = segmenter(image, PANORAMA)
    assert_masks(found.people, (image.max(axis=-1) < 25) & (np.arange(512)[:, None] > 440))
    assert not found.people[:380].any() and not found.sky.any()


@pytest.mark.parametrize("name", ["house-walk", "house-tour"])
def test_a_bare_room_is_neither_people_nor_sky(segmenter, shared_data, name):
    found = segmenter(read(sorted((shared_data / "rendered" / name / "frames").iterdir())[7]), PANORAMA)
    assert not found.people.any() and not found.sky.any()


def test_a_cyclist_but_not_the_road_or_parked_cars_even_on_its_side(segmenter, shared_data):
    image = read(sorted(shared_data.glob("kitti-raw/*/*/image_02/data/*"))[90], (1242, 375))
    found = segmenter(image, Pinhole(1242, 375, 720, 720, 621, 187))
    assert found.people[195:240, 925:935].all() and found.sky[:60, 1000:1100].mean() > 0.95
    assert not found.people[240:, 300:870].any() and not found.people[:, 1050:1200].any()
    assert not found.sky[180:].any()
    on_its_side = segmenter(np.rot90(image).copy(), Pinhole(375, 1242, 720, 720, 187, 621), down=np.array([1, 0, 0]))
    assert np.mean(np.rot90(on_its_side.sky, -1) == found.sky) > 0.99


@pytest.fixture
def folder(tmp_path):
    image, operator = rendered_operator()
    labels = operator * PEOPLE
    labels[:60] = SKY
    for kind, pixels in ("images", image), ("labels", LABEL_COLOURS[labels]):
        (tmp_path / kind).mkdir()
        cv2.imwrite(str(tmp_path / kind / "walk.png"), pixels[..., ::-1])
    return tmp_path


def test_a_folder_gives_the_same_examples_each_time(folder):
    (found,) = read_folder(folder)
    assert found.share(SKY) == 60 / 512 and found.share(PEOPLE) > 0.01
    (first, camera), (second, _) = (Examples([found])(3) for _ in range(2))
    assert np.array_equal(first.image, second.image) and first.labels.shape == (camera.height, camera.width)
    (folder / "images" / "notes.txt").write_text("not an image")
    with pytest.raises(PanoPoseError, match=r"notes\.txt"):
        read_folder(folder)
    with pytest.raises(PanoPoseError, match="no 2:1 panorama"):
        read_folder(folder / "labels")


@pytest.mark.slow
def test_a_head_is_fitted_from_a_folder(segmenter, folder):
    fit(folder, folder / "head.safetensors", count=16)
    refitted = pickle.loads(pickle.dumps(segmenter))
    refitted.head = Head()
    refitted.head.load_state_dict(load_file(folder / "head.safetensors"))
    image, operator = rendered_operator()
    people = refitted(image, PANORAMA).people
    assert people[operator].mean() > 0.8 and people[~operator].mean() < 0.1


def test_a_process_that_has_masked_can_still_train(segmenter):
    pretrained._statistics.cache_clear()
    segmenter(np.zeros((64, 128, 3), np.uint8), Equirectangular(128, 64))
    images = torch.zeros(1, 3, 2, 2, requires_grad=True)
    pretrained.normalise(images).sum().backward()
    assert (images.grad > 1).all()
