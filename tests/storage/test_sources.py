import os
import pickle
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image
from upath import UPath

from panopose.errors import PanoPoseError
from panopose_storage.files import shown
from panopose_storage.sources import open_sequence, open_singles, open_source
from panopose_storage.trajectory import write_tum
from tests.clips import CAMERA, damage, difference, images, view, write_folder, write_video


def refusal(source):
    with pytest.raises(PanoPoseError) as caught:
        list(open_sequence(str(source)).frames(128))
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_reading_a_folder_loads_no_heavy_library(tmp_path):
    code = (
        "import sys; from panopose_storage.sources import open_sequence;"
        "list(open_sequence(sys.argv[1]).frames(64));"
        "print({'torch', 'ray', 'prefect', 'zarr', 'scipy', 'av'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, write_folder(tmp_path, images(2))]).strip() == b"set()"


def test_a_folder_as_people_have_it(tmp_path):
    folder = tmp_path / "été [1] 100%" / "Frames"
    folder.mkdir(parents=True)
    image = images(1)[0]
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    Image.fromarray(image).save(folder / "a 1.JPG", quality=98, subsampling=0)
    Image.fromarray(image).convert("RGBA").save(folder / "a 2.PnG")
    Image.fromarray(image).resize((512, 256), Image.NEAREST).save(folder / "a 3.tif")
    for name in ("a 4.png", "a 5.tiff"):
        (folder / name).write_bytes(cv2.imencode(name, image[..., ::-1].astype(np.uint16) * 257)[1])
    Image.fromarray(grey).save(folder / "a 10.jpeg", quality=98)
    Image.fromarray(grey.astype(np.uint16) * 257).save(folder / "a 11.png")
    for junk in (".DS_Store", "._a 1.JPG", "Thumbs.db"):
        (folder / junk).write_bytes(b"junk")
    sequence = pickle.loads(pickle.dumps(open_sequence(str(folder.parent))))
    frames = list(sequence.frames(256))
    assert (sequence.name, sequence.camera) == ("été [1] 100%", CAMERA)
    assert [frame.name.split(".")[0] for frame in frames] == [f"a {n}" for n in (1, 2, 3, 4, 5, 10, 11)]
    assert max(difference(frame.image, image) for frame in frames[:5]) < 2
    assert max(difference(frame.image, grey[..., None]) for frame in frames[5:]) < 2
    assert [(frame.index, frame.time) for frame in sequence.frames(64, 2, 4)] == [(2, 2.0), (3, 3.0)]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1)])
def test_exif_orientation_is_applied(tmp_path, suffix, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    for index, image in enumerate(images(2)):
        Image.fromarray(np.rot90(image, turns)).save(tmp_path / f"{index}{suffix}", exif=exif)
    assert difference(next(open_sequence(str(tmp_path)).frames(256)).image, images(1)[0]) < 10


def test_poses_depth_and_masks(tmp_path):
    write_folder(tmp_path / "frames", images(3))
    poses = np.stack([view(0, index)[0] for index in range(3)])
    write_tum(tmp_path / "poses.txt", np.array([5.0, 5.5, 7.0]), poses)
    write_folder(tmp_path / "depth", [np.full((128, 256), 640, np.uint16)], start=1)
    shared, own = np.full((2, 128, 256), 255, np.uint8)
    shared[101:], own[:, :10] = 0, 0
    Image.fromarray(shared).save(tmp_path / "mask.png")
    write_folder(tmp_path / "masks", [own], start=2)
    sequence = open_sequence(str(tmp_path))
    frames = list(sequence.frames(128))
    assert [frame.time for frame in frames] == [5.0, 5.5, 7.0]
    assert [frame.mask.sum() for frame in frames] == [50 * 128, 50 * 128, 50 * 123]
    np.testing.assert_allclose(sequence.true_poses(), poses, atol=1e-8)
    assert sequence.true_range(0, 128) is None
    np.testing.assert_array_equal(sequence.true_range(1, 128), np.full((64, 128), 2.5))


def test_the_fingerprint_follows_every_file_that_is_read(tmp_path):
    write_folder(tmp_path, images(2))
    prints = [open_sequence(str(tmp_path)).fingerprint()]
    (tmp_path / "notes.txt").write_text("not read")
    assert open_sequence(str(tmp_path)).fingerprint() == prints[0]
    os.utime(tmp_path / "1.png", (0, 0))
    prints.append(open_sequence(str(tmp_path)).fingerprint())
    Image.new("L", (256, 128), 255).save(tmp_path / "mask.png")
    assert len({*prints, open_sequence(str(tmp_path)).fingerprint()}) == 3


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_a_cut_frame_is_refused_on_opening(tmp_path, suffix):
    frame = write_folder(tmp_path, images(4), suffix=suffix) / f"3{suffix}"
    frame.write_bytes(frame.read_bytes()[:-200])
    with pytest.raises(PanoPoseError, match=rf"3\{suffix}: the image is cut"):
        open_source(str(tmp_path))


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_a_damaged_frame_is_refused_quietly(tmp_path, suffix, capfd):
    damage(write_folder(tmp_path, images(4), suffix=suffix) / f"3{suffix}")
    assert f"3{suffix}: the image is cut or corrupt" in refusal(tmp_path)
    assert capfd.readouterr().err == ""


def test_what_cameras_add_to_a_jpeg_is_accepted(tmp_path):
    write_folder(tmp_path, images(2), suffix=".jpg")
    expected = [frame.image for frame in open_sequence(str(tmp_path)).frames(256)]
    (tmp_path / "0.jpg").write_bytes((tmp_path / "0.jpg").read_bytes() + b"gyroscope data")
    (tmp_path / "1.jpg").write_bytes((tmp_path / "1.jpg").read_bytes().replace(b"\xff\xda", b"\0\0\xff\xda", 1))
    for frame, image in zip(open_sequence(str(tmp_path)).frames(256), expected, strict=True):
        assert difference(frame.image, image) < 1


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("width", [16388, 200_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, width):
    frame = write_folder(tmp_path, images(2)) / "1.png"
    data = bytearray(frame.read_bytes())
    data[16:24] = struct.pack(">II", width, width // 2)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    frame.write_bytes(data)
    assert "past the limit of 16384×8192" in refusal(tmp_path)


def fisheye():
    discs = np.zeros((128, 256), np.uint8)
    for x in (64, 192):
        cv2.circle(discs, (x, 64), 63, 1, -1)
    return [np.maximum(image, 60) * discs[..., None] for image in images(2)]


def with_file(folder, name, data):
    write_folder(folder, images(3))
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(data if isinstance(data, bytes) else cv2.imencode(".png", data)[1])
    return folder


BAD_SOURCES = {
    "no such file": lambda at: at / "absent",
    "no footage in it": lambda at: at,
    "empty text": lambda at: "",
    "a single frame": lambda at: write_folder(at, images(1)),
    "0.png: a single frame": lambda at: write_folder(at, images(2)) / "0.png",
    "a.mp4: a single frame": lambda at: write_video(at / "a.mp4", images(1)),
    ": 200×128 is not 2:1": lambda at: write_folder(at, [image[:, :200] for image in images(2)]),
    "a.mov: 200×128 is not 2:1": lambda at: write_video(at / "a.mov", [image[:, :200] for image in images(2)]),
    ": this is unstitched dual-fisheye": lambda at: write_folder(at, fisheye()),
    "a.mp4: this is unstitched dual-fisheye": lambda at: write_video(at / "a.mp4", fisheye()),
    "a.INSV: this is a camera's raw": lambda at: with_file(at, "a.INSV", b"") / "a.INSV",
    "a.360: this is a camera's raw": lambda at: with_file(at, "a.360", b"") / "a.360",
    "not a kind of file": lambda at: with_file(at, "a.zip", b"") / "a.zip",
    "a.mp4: the video is cut": lambda at: with_file(at, "a.mp4", b"") / "a.mp4",
    "1.png: not a readable": lambda at: with_file(at, "1.png", b""),
    "2 poses for 3 frames": lambda at: with_file(at, "poses.txt", b"0 0 0 0 0 0 0 1\n" * 2),
    "hides the whole scene": lambda at: with_file(at, "mask.png", np.zeros((128, 256), np.uint8)),
    "depth is not 16-bit": lambda at: with_file(at, "depth/0.png", np.ones((128, 256), np.uint8)),
    "no file in it is named after a frame": lambda at: with_file(at, "masks/other.png", np.ones((128, 256), np.uint8)),
}


@pytest.mark.parametrize("cause", BAD_SOURCES)
def test_bad_sources_get_one_clear_line(tmp_path, cause):
    assert cause in refusal(BAD_SOURCES[cause](tmp_path))


@pytest.mark.parametrize(
    ("name", "codec", "pixels"), [("a.MP4", "libx264", "yuv420p"), ("a.mkv", "libx265", "yuv420p10le")]
)
def test_video_has_real_timestamps(tmp_path, name, codec, pixels):
    times_ms = [0, 40, 200, 240, 1000]
    video = open_sequence(str(write_video(tmp_path / name, images(5), times_ms, codec, pixels)))
    frames = list(pickle.loads(pickle.dumps(video)).frames(256))
    assert video.is_video and video.camera == CAMERA
    assert [frame.time for frame in frames] == pytest.approx([time / 1000 for time in times_ms])
    assert max(difference(frame.image, image) for frame, image in zip(frames, images(5), strict=True)) < 8
    assert [(frame.name, frame.image.shape) for frame in video.frames(64, 3, 4)] == [("000003", (32, 64, 3))]


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {}), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})])
def test_a_cut_video_is_refused_on_opening(tmp_path, name, options):
    video = write_video(tmp_path / name, images(12), options=options)
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 3 // 4])
    with pytest.raises(PanoPoseError, match="the video is cut"):
        open_source(str(video))


def test_a_damaged_video_is_refused(tmp_path):
    damage(write_video(tmp_path / "a.mp4", images(12)))
    assert "corrupt" in refusal(tmp_path / "a.mp4")


def test_an_archive_lists_bad_clips_and_passes_over_what_is_not_footage(tmp_path):
    for folder in ("day 10/frames", "day 10/masks", "day 2/walk", "depth", "run/pictures", ".cache"):
        write_folder(tmp_path / folder, images(2))
    write_video(tmp_path / "day 2/walk/b.mp4", images(3))
    write_folder(tmp_path / "lone", images(1))
    for file in ("run/config.json", "run/panopose.log", "raw.insv"):
        (tmp_path / file).touch()
    (tmp_path / "day 2/loop").symlink_to(tmp_path)
    found = open_source(str(tmp_path))
    assert [sequence.name for sequence in found.sequences] == ["day 2/walk", "day 2/walk/b.mp4", "day 10"]
    assert [name for name, _ in found.skipped] == ["lone", "raw.insv"]
    assert "it holds 3 sequences" in refusal(tmp_path)


def test_linked_frames_are_read(tmp_path):
    write_folder(tmp_path / "all", images(3))
    (tmp_path / "some").mkdir()
    for name in ("0.png", "2.png"):
        (tmp_path / "some" / name).symlink_to(tmp_path / "all" / name)
    frames = list(open_sequence(str(tmp_path / "some")).frames(256))
    np.testing.assert_array_equal(frames[1].image, images(3)[2])


def test_one_single_is_enough(tmp_path):
    with pytest.raises(PanoPoseError, match="no images in it"):
        open_singles(str(tmp_path))
    assert open_singles(str(write_folder(tmp_path, images(1)))).length == 1


def test_sources_are_read_by_url(tmp_path):
    write_folder(tmp_path / "walk", images(2))
    write_video(tmp_path / "a.mp4", images(3))
    remote = UPath(f"memory://{tmp_path.name}")
    for name in ("walk/0.png", "walk/1.png", "a.mp4"):
        (remote / name).write_bytes((tmp_path / name).read_bytes())
    assert [len(list(sequence.frames(64))) for sequence in open_source(str(remote)).sequences] == [3, 2]


def test_locations_hold_no_credentials():
    assert shown("s3://key:secret@bucket/a@b.mp4?signature=1") == "s3://bucket/a@b.mp4"
