import re
import struct

import cv2
import numpy as np
import pytest

from panopose.config import Config, resolve_config
from panopose.errors import PanoPoseError
from panopose.geometry.camera import Calibration, Pinhole, parameters
from panopose.intrinsics import Intrinsics, read_intrinsics
from panopose.tracking.result import FrameRecord, Tracked
from panopose_storage.files import digest
from panopose_storage.sources import open_sequence
from panopose_storage.store.intake import take_in
from panopose_storage.store.manifest import Summary
from panopose_storage.tracked import load_tracked, save_tracked
from tests.clips import difference, images, write_folder, write_video
from tests.kitti_trees import write_odometry

INTRINSICS = (100, 101, 80, 44)


def road(count=3, size=(160, 90)):
    return [np.ascontiguousarray(image[: size[1], : size[0]]) for image in images(count)]


def write(path, frames):
    return write_video(path, frames) if path.suffix else write_folder(path, frames)


@pytest.mark.parametrize("name", ["frames", "a.mp4"])
@pytest.mark.parametrize("size", [(160, 90), (160, 80)])
def test_intrinsics_make_any_footage_a_pinhole_cameras(tmp_path, name, size):
    source = write(tmp_path / name, road(size=size))
    sequence = open_sequence(source, INTRINSICS)
    assert (sequence.camera, sequence.camera_height) == (Pinhole(*size, 100, 101, 80.5, 44.5), None)
    assert difference(next(sequence.frames(160)).image, road(size=size)[0]) < 8
    assert next(sequence.frames(80)).image.shape == (size[1] // 2, 80, 3)
    assert sequence.fingerprint() == open_sequence(source, (100.0, 101.0, 80.0, 44.0)).fingerprint()
    assert sequence.fingerprint() != open_sequence(source, (102, 101, 80, 44)).fingerprint()


@pytest.mark.parametrize(("turns", "cos", "sin"), [(1, 0, 1), (2, -1, 0), (3, 0, -1)])
def test_a_rotation_tag_is_applied(tmp_path, turns, cos, sin):
    """The tag turns the stored frames clockwise (ISO 14496-12, `tkhd`)."""
    video = write_video(tmp_path / "a.mp4", [np.ascontiguousarray(np.rot90(image, turns)) for image in road()])
    data = bytearray(video.read_bytes())
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, cos << 16, sin << 16, 0, -sin << 16, cos << 16)
    video.write_bytes(data)
    sequence = open_sequence(video, INTRINSICS)
    assert (sequence.camera.width, sequence.camera.height) == (160, 90)
    assert difference(next(sequence.frames(160)).image, road()[0]) < 8


@pytest.mark.parametrize("name", ["frames", "a.mp4"])
@pytest.mark.parametrize(
    ("intrinsics", "cause"),
    [
        ((100, 100, 80, 45, -25), "leave most of the picture without a direction"),
        ((150, 150, 120, 67), "(120, 67) is far from their centre"),
        ((0.6, 1.1, 0.5, 0.5), "makes the view 179° wide"),
        ((100, -100, 80, 45), "not positive and alike"),
        ((np.nan, 100, 80, 45), "not positive and alike"),
        ((100, 100, 80, np.nan), "far from their centre"),
    ],
)
def test_unfit_intrinsics_are_refused(tmp_path, name, intrinsics, cause):
    with pytest.raises(PanoPoseError, match=f"{re.escape(cause)}.*--intrinsics"):
        open_sequence(write(tmp_path / name, road(2)), intrinsics)


@pytest.mark.parametrize("name", ["frames", "a.mp4"])
def test_a_dash_camera_needs_no_intrinsics(tmp_path, name):
    source = write(tmp_path / name, road(2))
    with pytest.raises(PanoPoseError, match=r"160×90 is not 2:1.*--projection pinhole"):
        open_sequence(source)
    plain, fisheye = (open_sequence(source, projection=kind) for kind in ("pinhole", "fisheye"))
    for sequence, half_field in (plain, 42.5), (fisheye, 65):
        assert sequence.calibration == Calibration.GUESSED
        assert np.degrees(np.arcsin(sequence.camera.unproject(np.array([160.0, 45]))[:2])) == pytest.approx(
            [half_field, 0]
        )
    wide = open_sequence(source, (54, 54, 79.5, 44.5), projection="fisheye")
    assert wide.calibration == Calibration.GIVEN and wide.camera == Pinhole(160, 90, 54, 54, 80, 45, is_fisheye=True)
    others = (open_sequence(source, numbers) for numbers in [(54, 54, 79.5, 44.5), (54, 54, 79.5, 44.5, -0.01)])
    assert len({one.fingerprint() for one in (plain, fisheye, wide, *others)}) == 5


def test_an_ideal_lens_keeps_the_stamp_that_it_had(tmp_path):
    source = write_folder(tmp_path / "a", road(2, (160, 80)))
    before = digest(open_sequence(source, projection="equirectangular").fingerprint(), *map(float, INTRINSICS))
    assert open_sequence(source, INTRINSICS).fingerprint() == before
    assert open_sequence(source, (*INTRINSICS, 0, 0, 0, 0, 0)).fingerprint() == before


def test_a_data_sets_camera_is_fixed(tmp_path):
    assert open_sequence(write_odometry(tmp_path, 0), projection="pinhole").calibration == Calibration.FIXED


K = np.array([[400, 0, 321.5], [0, 404, 177.5], [0, 0, 1]])
RADIAL, FISHEYE = (-0.25, 0.06, 0.001, -0.002, 0.003), (-0.04, 0.006, -0.002, 0.0003)
ROS = """image_width: 640
image_height: 360
camera_name: front
camera_matrix:
  rows: 3
  cols: 3
  data: [400., 0., 321.5,
         0., 404., 177.5, 0., 0., 1.]
distortion_model: {}
distortion_coefficients: {{rows: 1, cols: 5, data: {}}}
projection_matrix: {{rows: 3, cols: 4, data: [1, 0, 1, 0, 0, 1, 1, 0, 0, 0, 1, 0]}}
"""


def file_storage(path, **entries):
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    for key, value in entries.items():
        storage.write(key, np.array(value) if isinstance(value, tuple) else value)
    storage.release()
    return path


@pytest.mark.parametrize("ending", ["yml", "xml", "json"])
@pytest.mark.parametrize("names", [("camera_matrix", "distortion_coefficients"), ("K", "D"), ("mtx", "distCoeffs")])
def test_opencvs_files_are_read_and_scaled_to_the_footage(tmp_path, ending, names):
    source, size = write_folder(tmp_path / "a", road(2)), {"image_width": 640, "image_height": 360}
    for distortion, flag in (RADIAL, 0), (FISHEYE, 1):
        entries = dict(zip(names, (K, distortion), strict=True))
        file = file_storage(tmp_path / f"a.{ending}", time="Mon 1 12:00", fisheye_model=flag, **size, **entries)
        assert open_sequence(source, file).camera == Pinhole(160, 90, 100, 101, 80.5, 44.5, distortion, bool(flag))
    with pytest.raises(PanoPoseError, match="160×80: they were calibrated on 640×360, which is another shape"):
        open_sequence(write_folder(tmp_path / "b", road(2, (160, 80))), str(file))


@pytest.mark.parametrize("start", ["", "\ufeff", "%YAML:1.0\n---\n"])
@pytest.mark.parametrize(
    ("model", "distortion"),
    [("plumb_bob", RADIAL), ("rational_polynomial", RADIAL + (0.1,) * 3), ("equidistant", FISHEYE)],
)
def test_ros_files_are_read(tmp_path, start, model, distortion):
    (file := tmp_path / "front.yaml").write_text(start + ROS.format(model, list(distortion)), newline="\r\n")
    assert read_intrinsics(file) == Intrinsics(
        (400, 404, 321.5, 177.5, *distortion), model == "equidistant", (640, 360)
    )


def test_four_coefficients_of_no_model_need_the_user_to_say_which(tmp_path):
    np.savez(file := tmp_path / "a.npz", K=K, D=np.array(FISHEYE)[:, None])
    for stated in file, (*INTRINSICS, *FISHEYE):
        with pytest.raises(PanoPoseError, match=r"names no model.*--projection fisheye.*--projection pinhole"):
            read_intrinsics(stated)
        assert [read_intrinsics(stated, kind).is_fisheye for kind in ("fisheye", "pinhole")] == [True, False]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "no such file.*FX,FY,CX,CY"),
        ("", "one 3×3 matrix"),
        ("<opencv_storage><K>", "not YAML, JSON or XML"),
        ("K: [1, 2\nD: {", "not YAML.*line 2"),
        (f"K: {K.tolist()}", "distortion_coefficients"),
        (f"K: {K.T.tolist()}\nD: []", "not of the form"),
        (f"K: {K.tolist()}\nD: [1, 2, 3]", "3 distortion coefficients"),
        (f"K: {K.tolist()}\nD: [a]", "'a' is not a number"),
        (ROS.format("plumb_bob", "[nan, 0, 0, 0, 0]"), "not a finite number"),
        (ROS.format("plumb_bob", [0.1] * 12), "thin-prism"),
        (ROS.format("equidistant", list(RADIAL)), "a fisheye has four"),
        (ROS.format("fov", [0.9]), "the model fov is not read"),
    ],
)
def test_a_bad_calibration_file_is_named_with_its_fault(tmp_path, text, cause):
    if text is not None:
        (tmp_path / "a.yml").write_text(text)
    with pytest.raises(PanoPoseError, match=rf"--intrinsics \S+a.yml: .*{cause}"):
        read_intrinsics(str(tmp_path / "a.yml"))


@pytest.mark.parametrize(("model", "projection"), [("equidistant", "fisheye"), ("plumb_bob", None)])
def test_a_config_needs_its_calibration_file_no_more(tmp_path, model, projection):
    (file := tmp_path / "front.yaml").write_text(ROS.format(model, list(FISHEYE)))
    saved, lens = resolve_config(None, "tiny", [f"data.intrinsics={file}"]).model_dump_json(), read_intrinsics(file)
    file.unlink()
    reading = Config.model_validate_json(saved).data.reading
    assert reading == (lens, projection, None)
    sources = [str(write_folder(tmp_path / str(size[0]), road(2, size))) for size in [(160, 90), (192, 108)]]
    assert [one.camera.fx for one in take_in(sources, [], None, *reading).sequences.values()] == [100, 120]


def test_clips_of_two_sizes_cannot_share_intrinsics(tmp_path):
    write_folder(tmp_path / "a", road(2)), write_odometry(tmp_path, 0)
    assert len(take_in([str(tmp_path)], [], None, INTRINSICS).sequences) == 2
    write_folder(tmp_path / "b", road(2, (192, 108)))
    with pytest.raises(PanoPoseError, match=r"a is 160×90 and \S+b is 192×108, so one --intrinsics"):
        take_in([str(tmp_path)], [], None, INTRINSICS)


def test_panoramas_and_pinhole_frames_do_not_mix(tmp_path):
    drive, walk = str(write_odometry(tmp_path, 0)), str(write_folder(tmp_path / "walk", images(2)))
    for arguments in [([drive, walk], [], None), ([drive], [walk], None), ([drive], [], walk)]:
        with pytest.raises(PanoPoseError, match="00: its pinhole frames cannot share a store"):
            take_in(*arguments)


def test_intrinsics_are_a_setting():
    data = resolve_config(None, "tiny", ["data.intrinsics=100,101, 80,44", "data.camera_height=1.2"]).data
    assert (data.intrinsics, data.camera_height) == (INTRINSICS, 1.2)
    with pytest.raises(PanoPoseError, match="FX,FY,CX,CY"):
        resolve_config(None, "tiny", ["data.intrinsics=100,80,44"])


@pytest.mark.parametrize("lens", [((),), ((-0.25,),), ((), True), ((0.1, 0, 0, 1), True)])
def test_a_lens_comes_back_from_tracked_poses_and_from_a_manifest(tmp_path, lens):
    camera = Pinhole(160, 90, 100.0, 101.0, 80.5, 44.5, *lens)
    save_tracked(tmp_path / "a.npz", Tracked.of_photos(camera, [FrameRecord(0, 0, "a")]))
    assert load_tracked(tmp_path / "a.npz").camera == camera
    rest = dict.fromkeys(("group", "name", "location", "pixels", "content"), "") | {"length": 2, "cuts": []}
    summary = Summary(camera_model="pinhole", camera_parameters=parameters(camera), mask="none", has_poses=0, **rest)
    assert repr(Summary.model_validate_json(summary.model_dump_json()).camera) == repr(camera)
