import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from scipy.spatial.transform import Rotation

import panopose
from panopose.config import build_method, resolve_config
from panopose.errors import PanoPoseError
from panopose.geometry.camera import Equirectangular, pixel_rays
from panopose.geometry.pose import angle_between, invert, pose_from, rotation_angle
from panopose.inference.model import Model
from panopose.render import hall, render_frame, walk

CAMERA = Equirectangular(256, 128)
SCENE = hall(1)


@pytest.fixture(scope="module")
def model():
    """Untrained: the solver must align frames before it has learned anything."""
    config = resolve_config(None, "quick", ["model.pretrained=false"])
    return Model(build_method(config).eval(), config)


def turn(yaw, tilt=0.0, heading=0.0):
    return pose_from(Rotation.from_euler("yxy", [heading, tilt, yaw], degrees=True).as_matrix(), np.zeros(3))


def errors_deg(T_estimated, T_true):
    rotation = rotation_angle(T_estimated[:3, :3].T @ T_true[:3, :3])
    return np.degrees([rotation, angle_between(T_estimated[:3, 3], T_true[:3, 3])])


def pair(T_world_camera):
    images = [render_frame(SCENE, T, CAMERA)[0] for T in T_world_camera]
    return images, invert(T_world_camera[0]) @ T_world_camera[1]


@pytest.mark.parametrize(
    ("order", "turns"),
    [(1, (0, 0)), (-1, (0, 0)), (1, (90, 90)), (1, (-60, 115))],
    ids=["forward", "backward", "sideways", "any yaw"],
)
def test_no_direction_of_travel_is_special(model, order, turns):
    images, T_first_second = pair(walk(SCENE, 2)[::order] @ np.stack([turn(yaw) for yaw in turns]))
    rotation, direction = errors_deg(model.predict(*images).T_first_second, T_first_second)
    assert rotation < 0.1
    assert direction < 1


def test_a_mask_hides_what_moves_with_the_camera(model):
    (first, second), T_first_second = pair(walk(SCENE, 2))
    mask = np.ones((128, 256), bool)
    mask[56:] = False
    second[~mask] = first[~mask]
    assert errors_deg(model.predict(first, second, mask, mask).T_first_second, T_first_second)[0] < 0.1


def test_pure_rotations_of_real_panoramas_are_found(model, shared_data):
    rng, errors = np.random.default_rng(0), []
    for path in sorted((shared_data / "pano" / "singles").iterdir())[::2]:
        first = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
        T, camera = turn(*rng.uniform([-180, 0, -180], [180, 30, 180])), Equirectangular(*first.shape[1::-1])
        pixels = camera.project(pixel_rays(camera) @ T[:3, :3].T)[0].astype(np.float32) - 0.5
        second = cv2.remap(first, pixels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        errors.append(errors_deg(model.predict(first, second).T_first_second, T)[0])
    assert max(errors) < 0.1


@pytest.mark.parametrize(
    "image", [np.zeros((128, 256, 3), np.uint8), render_frame(SCENE, walk(SCENE, 1)[0], CAMERA)[0]]
)
def test_equal_frames_give_no_motion(model, image):
    assert np.allclose(model.predict(image, image).T_first_second, np.eye(4), atol=1e-3)


def test_a_saved_model_predicts_the_same_at_the_images_size(model, tmp_path):
    images = [cv2.resize(image, (600, 300)) for image in pair(walk(SCENE, 2))[0]]
    model.save(tmp_path / "model.safetensors")
    loaded = panopose.load(tmp_path)
    assert loaded.config == model.config
    assert np.array_equal(loaded.predict(*images).T_first_second, model.predict(*images).T_first_second)
    assert loaded.predict(*images).range_first.shape == loaded.depth(images[0]).shape == (300, 600)


@pytest.mark.parametrize(("header", "message"), [(None, "no PanoPose model"), ({"panopose_format": "99"}, "Upgrade")])
def test_a_file_that_is_not_ours_or_is_newer_is_refused(tmp_path, header, message):
    save_file({"weight": torch.zeros(1)}, tmp_path / "model.safetensors", header)
    with pytest.raises(PanoPoseError, match=message):
        panopose.load(tmp_path)


@pytest.mark.parametrize("image", [np.zeros((90, 160, 3), np.uint8), np.zeros((64, 128, 3)), np.zeros(5, np.uint8)])
def test_an_array_that_is_no_panorama_is_refused(model, image):
    with pytest.raises(PanoPoseError, match="RGB panorama"):
        model.depth(image)


@pytest.mark.parametrize("image", [None, "room.jpg", np.zeros((0, 0, 3), np.uint8)])
def test_what_is_no_image_is_refused(model, image):
    with pytest.raises(PanoPoseError, match="Pass RGB"):
        model.depth(image)


def test_a_mask_in_colour_is_refused(model):
    image = np.zeros((64, 128, 3), np.uint8)
    with pytest.raises(PanoPoseError, match="one channel"):
        model.predict(image, image, image)
