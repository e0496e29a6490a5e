import re
import struct

import numpy as np
import pytest

from panopose.config import resolve_config
from panopose.errors import PanoPoseError
from panopose.geometry.camera import Pinhole, parameters
from panopose.tracking.result import FrameRecord, Tracked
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
        (None, "160×90 is not 2:1"),
        ((150, 150, 120, 67), "(120, 67) is far from their centre"),
        ((0.6, 1.1, 0.5, 0.5), "makes the view 179° wide"),
        ((100, -100, 80, 45), "not positive and alike"),
        ((np.nan, 100, 80, 45), "not positive and alike"),
        ((100, 100, 80, np.nan), "far from their centre"),
    ],
)
def test_missing_or_unfit_intrinsics_are_refused(tmp_path, name, intrinsics, cause):
    with pytest.raises(PanoPoseError, match=f"{re.escape(cause)}.*--intrinsics"):
        open_sequence(write(tmp_path / name, road(2)), intrinsics)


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
