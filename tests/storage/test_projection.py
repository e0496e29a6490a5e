import pickle
from functools import cache

import cv2
import numpy as np
import pytest
from PIL import Image

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Equirectangular, Pinhole, pixel_rays
from panopose.render import hall, render_frame, walk
from panopose_storage.sources import open_sequence, open_singles, open_source, video
from tests.clips import difference, write_folder, write_video
from tests.flows.planning import plan_run

CAMERA = Equirectangular(512, 256)
CARD = cv2.putText(np.full((256, 512, 3), 40, np.uint8), "A WALK", (180, 130), 0, 1, (255, 255, 255), 2)


@cache
def filmed():
    scene = hall(0)
    return [render_frame(scene, pose, CAMERA)[0] for pose in walk(scene, 15)[::3]]


def sized(image, width=512, height=256):
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)


def along(image, rays):
    pixels = (CAMERA.project(rays)[0] - 0.5).astype(np.float32)
    return cv2.remap(image, pixels[..., 0], pixels[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def view(image, yaw=0, pitch=0, width=128):
    turn = cv2.Rodrigues(np.radians([0.0, yaw, 0]))[0] @ cv2.Rodrigues(np.radians([pitch, 0.0, 0]))[0]
    return along(image, pixel_rays(Pinhole(width, width, *[width / 2] * 4)) @ turn.T)


def cube(image):
    faces = [view(image, *turn) for turn in [(-90, 0), (0, 0), (90, 0), (0, -90), (180, 0), (0, 90)]]
    return sized(np.vstack([np.hstack(faces[:3]), np.hstack(faces[3:])]))


def fisheyes(image, reach=np.pi / 2):
    y, x = np.mgrid[-1:1:256j, -1:1:256j]
    angle = np.hypot(x, y) * np.pi / 2
    rays = np.dstack([x * np.sinc(angle / np.pi) * np.pi / 2, y * np.sinc(angle / np.pi) * np.pi / 2, np.cos(angle)])
    return np.hstack([along(image, rays * [side, 1, side]) * (angle < reach)[..., None] for side in (1, -1)])


def other_eye(image):
    return np.vstack([np.roll(band, 2 + k, axis=1) for k, band in enumerate(np.vsplit(image, 4))])


def painted(image, rows, colour):
    image = image.copy()
    image[rows] = colour
    return image


def noisy(levels):
    return np.clip(levels + np.random.default_rng(0).normal(0, 3, levels.shape), 0, 255).astype(np.uint8)


def blank_sky(image):
    """It fades to one colour, so that the top rows say nothing."""
    share = np.clip((np.arange(256) - 55) / 40, 0, 1)[:, None, None]
    return (share * image + (1 - share) * 200).astype(np.uint8)


NOT_SPHERES = {
    "VR180": lambda image: np.hstack([image[:, 128:384], other_eye(image)[:, 128:384]]),
    "side-by-side stereo": lambda image: sized(np.hstack([image, other_eye(image)])),
    "top-bottom stereo": lambda image: sized(np.vstack([image, other_eye(image)])),
    "a cube map": cube,
    "dual-fisheye": fisheyes,
    "the sky cropped": lambda image: sized(image[43:]),
    "with the sky cropped": lambda image: sized(blank_sky(image)[43:]),
    "the ground cropped": lambda image: sized(image[:-43]),
    "wide-angle picture": lambda image: view(image, width=512)[128:384],
    "or dual fisheye": lambda image: fisheyes(image, reach=np.pi),
    "512×288 is not 2:1, and this is an ordinary": lambda image: view(image, width=512)[112:400],
}
SPHERES = {
    "a logo": lambda image: cv2.putText(painted(image, np.s_[-30:], 255), "TOURS " * 6, (0, 255), 0, 1, (200, 0, 0), 3),
    "black poles": lambda image: painted(image, np.r_[:20, -35:0], 0),
    "fog": lambda image: noisy(image * 0.15 + 180),
    "night": lambda image: noisy((image / 255) ** 2 * 60),
    "a blank sky": blank_sky,
    "compression": lambda image: cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 10])[1], 1),
    "a seam": lambda image: np.hstack([image[:, :256], (0.8 * np.roll(image[:, 256:], 2, axis=0)).astype(np.uint8)]),
    "tilt": lambda image: along(image, pixel_rays(CAMERA) @ cv2.Rodrigues(np.array([0.8, 0, 0.3]))[0]),
}


def first_frame(source, width=512, **options):
    return next(pickle.loads(pickle.dumps(open_sequence(str(source), **options))).frames(width))


@pytest.mark.parametrize("name", NOT_SPHERES)
def test_what_is_no_sphere_is_refused_by_name_unless_the_user_insists(tmp_path, name):
    write_folder(tmp_path, map(NOT_SPHERES[name], filmed()))
    with pytest.raises(PanoPoseError, match=rf"^[^\n]*{name}[^\n]*--projection equirectangular\.$"):
        open_source(tmp_path)
    assert open_sequence(tmp_path, projection="equirectangular").camera == CAMERA


@pytest.mark.parametrize("name", SPHERES)
def test_a_true_panorama_is_read(tmp_path, name):
    assert open_sequence(write_folder(tmp_path, map(SPHERES[name], filmed()))).camera == CAMERA


def test_a_turn_on_the_spot_which_any_projection_explains_is_read(tmp_path):
    write_folder(tmp_path, [np.roll(blank_sky(filmed()[0]), 4 * k, axis=1) for k in range(5)])
    assert open_sequence(tmp_path).camera == CAMERA


def test_the_middle_of_a_corridor_whose_halves_look_alike_is_read(tmp_path):
    rays = pixel_rays(CAMERA)
    points = rays / np.abs(rays / [1, 1.4, 9]).max(axis=-1, keepdims=True)

    def corridor(z):
        x, y, along = np.moveaxis(points + np.array([0, 0, z]), -1, 0)
        squares = np.sign(np.cos(5 * x) * np.cos(4 * y) * np.cos(3 * along))
        return cv2.GaussianBlur(np.dstack([170 + 50 * squares + 20 * y] * 3).astype(np.uint8), (0, 0), 0.8)

    assert open_sequence(write_folder(tmp_path, map(corridor, [-0.06, 0.06]))).camera == CAMERA


def test_cards_and_black_frames_are_no_evidence(tmp_path):
    def titled(name, images):
        return write_video(tmp_path / name, [CARD, CARD, *images, 0 * CARD])

    assert open_sequence(titled("a.mp4", filmed()[:2])).camera == CAMERA
    with pytest.raises(PanoPoseError, match="VR180"):
        open_sequence(titled("b.mp4", map(NOT_SPHERES["VR180"], filmed()[:2])))


def gradient(shade):
    y, x = np.mgrid[-1:1:256j, -1:1:512j]
    image = (shade(x, y)[..., None] * [60, 50, 30] + 110).astype(np.uint8)
    return cv2.putText(image, "MY TRIP", (180, 130), 0, 1, (255, 255, 255), 2)


CARDS = {
    "a gradient": lambda k: gradient(lambda x, y: x),
    "a glow": lambda k: gradient(np.hypot),
    "a photo": lambda k: view(filmed()[0], width=512)[128:384],
    "a photo that pans": lambda k: view(filmed()[0], yaw=2 * k, width=512)[128:384],
}


@pytest.mark.parametrize("name", CARDS)
def test_a_card_that_fills_most_of_a_clip_decides_nothing(tmp_path, name):
    cards = list(map(CARDS[name], range(11)))
    assert open_sequence(write_video(tmp_path / "a.mp4", cards + filmed())).camera == CAMERA
    with pytest.raises(PanoPoseError, match="this is"):
        open_sequence(write_video(tmp_path / "b.mp4", cards + list(map(NOT_SPHERES["top-bottom stereo"], filmed()))))


def test_a_card_that_fills_the_black_bars_and_every_quick_glimpse_decides_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(video, "_GLIMPSE_PIXELS", 3 * 512 * 288)
    images = [sized(CARDS["a photo"](0), 512, 288)] * 3 + [np.pad(one, ((16, 16), (0, 0), (0, 0))) for one in filmed()]
    source = write_video(tmp_path / "a.mp4", images, encoder={"preset": "ultrafast"})
    assert difference(list(open_sequence(source).frames(512))[-1].image, filmed()[-1]) < 8


@pytest.mark.parametrize("box", [np.s_[:, 64:448], np.s_[32:224, 64:448], np.s_[:, 40:472]])
def test_a_part_of_a_panorama_whose_edges_are_bare_is_refused(tmp_path, box):
    share = np.clip(np.abs(np.arange(512) - 256) / 30 - 7.2, 0, 1)[:, None]
    write_folder(tmp_path, [((1 - share) * sized(image[box]) + share * 150).astype(np.uint8) for image in filmed()])
    with pytest.raises(PanoPoseError, match="a part of a panorama"):
        open_sequence(tmp_path)


def test_stereo_whose_seam_is_in_doubt_gets_both_names(tmp_path):
    write_folder(tmp_path, [NOT_SPHERES["side-by-side stereo"](painted(one, np.s_[:, :24], 150)) for one in filmed()])
    with pytest.raises(PanoPoseError, match="VR180 or side-by-side stereo"):
        open_sequence(tmp_path)


def test_an_archive_skips_what_is_no_sphere_and_a_run_and_singles_refuse_it(tmp_path):
    write_folder(tmp_path / "all/walk", filmed())
    stereo = write_folder(tmp_path / "all/stereo", map(NOT_SPHERES["VR180"], filmed()))
    found = open_source(tmp_path / "all")
    assert ([one.name for one in found.sequences], [name for name, _ in found.skipped]) == (["walk"], ["stereo"])
    with pytest.raises(PanoPoseError, match="VR180"):
        plan_run([str(stereo)], str(tmp_path / "run"), preset="tiny")
    with pytest.raises(PanoPoseError, match="VR180"):
        open_singles(stereo)


@pytest.mark.parametrize("name", ["a.mp4", "frames"])
@pytest.mark.parametrize("has_bars", [False, True])
def test_a_sphere_at_16_to_9_is_read_as_2_to_1_with_its_mask(tmp_path, name, has_bars):
    def stored(image):
        return np.pad(image, ((16, 16), (0, 0), (0, 0))) if has_bars else cv2.resize(image, (512, 288))

    source = (write_video if "." in name else write_folder)(tmp_path / name, list(map(stored, filmed())))
    Image.fromarray(stored(painted(np.full_like(CARD, 255), np.s_[200:], 0))).save(tmp_path / "hide.png")
    frame = first_frame(source, mask=str(tmp_path / "hide.png"))
    assert open_sequence(source).camera == CAMERA and difference(frame.image, filmed()[0]) < 8
    assert frame.mask[2:198].all() and not frame.mask[202:].any()


def write_tagged(path, image, left, top, width, height, scale=1, form=' GPano:{}="{}"'):
    names = "CroppedAreaLeft CroppedAreaTop CroppedAreaImageWidth CroppedAreaImageHeight FullPanoWidth FullPanoHeight"
    values = zip(names.split(), (left, top, width, height, 512, 256), strict=True)
    xmp = "".join(form.format(f"{name}Pixels", value) for name, value in values)
    part = np.roll(image, -left, axis=1)[top : top + height, :width]
    Image.fromarray(cv2.resize(part, None, fx=scale, fy=scale)).save(path, quality=95, xmp=xmp.encode())


@pytest.mark.parametrize("scale", [1, 2])
@pytest.mark.parametrize("form", [' GPano:{}="{}"', "<GPano:{0}>{1}</GPano:{0}>"])
@pytest.mark.parametrize("boxes", [[(0, 40, 512, 180), (0, 60, 512, 150)], [(300, 30, 400, 200)] * 2])
def test_tags_place_cropped_photos_on_the_sphere(tmp_path, boxes, form, scale):
    for index, box in enumerate(boxes):
        write_tagged(tmp_path / f"{index}.jpg", filmed()[index], *box, scale, form)
    sequence = open_sequence(tmp_path)
    assert sequence.camera == CAMERA.resized(512 * scale)
    for frame, (left, top, width, height) in zip(sequence.frames(512), boxes, strict=True):
        shown = np.roll(painted(np.zeros((256, 512), bool), np.s_[top : top + height, :width], True), left, axis=1)
        assert np.array_equal(frame.mask, shown)
        assert difference(frame.image[shown], filmed()[frame.index][shown]) < 8


def test_a_frame_of_another_shape_is_named(tmp_path):
    write_folder(tmp_path, [*filmed()[:3], filmed()[3][:, :300]])
    with pytest.raises(PanoPoseError, match=r"3\.png is 300×256"):
        open_sequence(tmp_path)


def test_a_folder_with_frames_is_those_frames_whatever_else_it_holds(tmp_path):
    write_folder(tmp_path / "a/frames", filmed()[:3]), write_folder(tmp_path / "a/previews", filmed()[:2])
    assert open_sequence(tmp_path / "a").length == 3
    write_folder(tmp_path / "b", filmed()[:3]), write_folder(tmp_path / "b/previews", filmed()[:2])
    with pytest.raises(PanoPoseError, match=r"as \S+b/previews, or move its own images into frames/"):
        open_sequence(tmp_path / "b")
