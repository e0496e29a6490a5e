"""Which files of a folder are frames, in which order, and which are masks."""

import pickle
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from panopose.errors import PanoPoseError
from panopose.settings import DataSettings
from panopose_storage.sources import open_sequence, open_source
from panopose_storage.sources.picking import frames_at
from panopose_storage.sources.record import Listing
from panopose_storage.store.intake import listings_of
from panopose_storage.store.split import Footage, decide, parts_of
from tests.clips import difference, images, write_folder, write_video


def save(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(images(1)[0] if image is None else image).save(path, **options)
    return str(path)


def hiding(rows):
    mask = np.full((128, 256), 255, np.uint8)
    mask[128 - rows :] = 0
    return mask


def hidden_rows(source, **options):
    sequence = pickle.loads(pickle.dumps(open_sequence(str(source), **options)))
    return [0 if frame.mask is None else (~frame.mask).sum() / 256 for frame in sequence.frames(256)]


@pytest.mark.parametrize(
    "stems",
    [
        "7.125 7.25 7.5",
        "6.875 7 7.125 7.25 7.375 7.5 10.0",
        "t_0.0 t_0.05 t_0.1 t_0.15 t_0.2",
        "1403636579.7 1403636579.763555 1403636579.81 1403636580.013",
        "0.1 0.2 0.30000000000000004 0.4",
        "1.8 1.9 1.10 1.11 2.1",
        "1.7 1.8 1.9 1.11 1.12 1.13",
        "2024.9.30 2024.10.1 2024.10.15",
        "IMG_9998 IMG_9999 IMG_0001 IMG_0002",
        "IMG_9999 IMG_0000",
        "IMG_9998_360 IMG_9999_360 IMG_0001_360",
        "cam2_9998_120059 cam2_9999_120100_HDR cam2_0001_120101",
        "R0019997 R0019999 R0010001",
        "GSAA9998 GSAA9999 GSAB0001",
        "IMG_20240501_235959_9999 IMG_20240502_000001_0001",
        "0000 0001 5000 9999",
        "0001 0002 9000 9001",
        "000 100 200 300 400 500 600 700 800 900 999",
    ],
)
def test_frames_are_in_the_order_of_their_taking(tmp_path, stems):
    names = [f"{stem}.jpg" for stem in stems.split()]
    for name in names:
        save(tmp_path / name)
    assert open_sequence(str(tmp_path)).names() == names


@pytest.mark.parametrize("stems", ["9700 9800 0100 0200", "0001 0002 9998 9999"])
def test_exif_times_say_whether_a_counter_rolled_over(tmp_path, stems):
    for minute, stem in enumerate(stems.split()):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"2024:05:01 10:0{minute}:00"
        save(tmp_path / f"{stem}.jpg", exif=exif)
    assert open_sequence(str(tmp_path)).names() == [f"{stem}.jpg" for stem in stems.split()]


@pytest.mark.parametrize("name", [lambda k: f"IMG_{(9980 + k) % 10_000:04d}.jpg", lambda k: f"{k / 16}.jpg"])
def test_the_split_follows_the_frames_order_not_their_names(name):
    def parts(names):
        return parts_of(decide([Footage(names, [])], DataSettings(), test_is_named=False)[0])

    assert parts(list(map(name, range(60)))) == parts(list(map(str, range(60))))


def test_twins_are_one_frame(tmp_path):
    for name in ("0.jpg", "0.png", "1.JPG", "1.tif", "2.png", "3.png"):
        save(tmp_path / name)
    save(tmp_path / "3.jpg", images(1)[0][::2, ::2])
    assert open_sequence(str(tmp_path)).names() == ["0.jpg", "1.JPG", "2.png", "3.png"]
    assert hidden_rows(tmp_path) == [0] * 4


@pytest.mark.parametrize("step", [1, 2])
def test_the_alpha_of_a_twin_masks_the_frame(tmp_path, step):
    write_folder(tmp_path, images(3), suffix=".jpg")
    before = open_sequence(str(tmp_path)).fingerprint()
    for name, rows in (("0.png", 0), ("1.png", 20)):
        save(tmp_path / name, np.dstack([images(1)[0], hiding(rows)])[::step, ::step])
    sequence = open_sequence(str(tmp_path))
    assert sequence.names() == ["0.jpg", "1.jpg", "2.jpg"] and sequence.fingerprint() != before
    assert hidden_rows(tmp_path) == pytest.approx([0, 20, 0], abs=step - 1)


@pytest.mark.parametrize("below", ["", "left"])
def test_reduced_copies_are_no_sequences(tmp_path, below):
    for suffix, step in (("", 1), ("_2", 2), ("_4", 4)):
        write_folder(tmp_path / f"images{suffix}" / below, [one[::step, ::step] for one in images(2)], suffix=".jpg")
        for name in ("0.png", "1.png"):
            save(tmp_path / f"masks{suffix}" / below / name, hiding(20)[::step, ::step])
    assert hidden_rows(tmp_path) == [20, 20]
    write_folder(tmp_path / "images_3", images(2))
    assert len(open_source(str(tmp_path)).sequences) == 2


@pytest.mark.parametrize(("name", "source"), [("mask.png", "a.mp4"), ("frames/masks/1.png", "frames")])
def test_a_mask_of_another_shape_is_to_be_resized(tmp_path, name, source):
    write_video(tmp_path / "a.mp4", images(2))
    write_folder(tmp_path / "frames", images(2))
    save(tmp_path / name, np.full((300, 300), 255, np.uint8))
    with pytest.raises(PanoPoseError, match=r"\.png: 300×300 is not the shape of the frames\. Resize .* remove it\.$"):
        open_sequence(str(tmp_path / source))


@pytest.mark.parametrize("suffix", [".webp", ".AVIF"])
def test_webp_and_avif_are_read_unless_cut(tmp_path, suffix):
    for index, image in enumerate(images(2)):
        save(tmp_path / f"{index}{suffix}", image, quality=95, speed=10)
    for frame, image in zip(open_sequence(str(tmp_path)).frames(256), images(2), strict=True):
        assert difference(frame.image, image) < 5
    (tmp_path / f"1{suffix}").write_bytes((tmp_path / f"1{suffix}").read_bytes()[:-200])
    with pytest.raises(PanoPoseError, match=rf"1\{suffix}: "):
        list(open_sequence(str(tmp_path)).frames(256))


@pytest.mark.parametrize(
    ("frames", "mask", "source"),
    [
        ("", "masks/1.png", ""),
        ("", "masks/1.jpg.png", ""),
        ("", "Masks/1_mask.PNG", ""),
        ("", "masks/1.jpg", ""),
        ("", "1.jpg.png", ""),
        ("", "1_mask.png", ""),
        ("frames", "masks/1.jpg.png", ""),
        ("frames", "frames/1_mask.png", ""),
        ("frames", "masks/1.png", "frames"),
        ("images", "masks/1.jpg.png", "images"),
        ("images", "masks/1.jpg.png", ""),
        ("images/left", "masks/left/1.jpg.png", "images/left"),
    ],
)
def test_masks_are_found_as_other_tools_name_them(tmp_path, frames, mask, source):
    write_folder(tmp_path / frames, images(3), suffix=".jpg")
    before = open_sequence(str(tmp_path / source)).fingerprint()
    save(tmp_path / mask, hiding(20))
    assert hidden_rows(tmp_path / source) == [0, 20, 0]
    assert open_sequence(str(tmp_path / source)).fingerprint() != before


@pytest.mark.parametrize("name", ["mask.png", "MASK.PNG", "mask.jpg", "a [1]_mask.png", "a [1].mp4.png"])
def test_a_mask_beside_a_video(tmp_path, name):
    video = str(write_video(tmp_path / "a [1].mp4", images(2)))
    before = open_sequence(video).fingerprint()
    save(tmp_path / name, hiding(20))
    assert hidden_rows(video) == hidden_rows(tmp_path) == [20, 20]
    assert open_sequence(video).fingerprint() != before


def test_one_videos_mask_is_not_anothers(tmp_path):
    for stem, rows in [("a", 10), ("b", 30)]:
        write_video(tmp_path / f"{stem}.mp4", images(2))
        save(tmp_path / f"{stem}_mask.png", hiding(rows))
    assert [hidden_rows(one.location) for one in open_source(str(tmp_path)).sequences] == [[10, 10], [30, 30]]


@pytest.mark.parametrize("suffix", [".png", ".webp", ".tif"])
def test_alpha_is_a_mask_unless_it_hides_everything(tmp_path, suffix):
    for index, rows in enumerate([20, 0, 128]):
        save(tmp_path / f"{index}{suffix}", np.dstack([images(1)[0], hiding(rows)]))
    assert hidden_rows(tmp_path) == [20, 0, 0]


WHITE, BLACK = np.full((128, 256, 3), 255, np.uint8), np.zeros((128, 256, 3), np.uint8)
DRAWN = {
    "ones": lambda: hiding(20) // 255,
    "16 bits": lambda: hiding(20).astype(np.uint16) * 257,
    "1 bit": lambda: hiding(20) > 0,
    "twice the size": lambda: hiding(20).repeat(2, 0).repeat(2, 1),
    "soft edge": lambda: cv2.blur(hiding(20), (5, 5)),
    "erased from white": lambda: np.dstack([WHITE, hiding(20)]),
    "strokes on a clear layer": lambda: np.dstack([WHITE * (hiding(20) > 0)[..., None], ~hiding(20)]),
    "painted on a frame": lambda: images(1)[0].clip(1) * (hiding(20) > 0)[..., None],
}


@pytest.mark.parametrize("way", DRAWN)
def test_masks_as_people_draw_them(tmp_path, way):
    save(write_folder(tmp_path, images(2)) / "mask.png", DRAWN[way]())
    assert hidden_rows(tmp_path) == [20, 20]


def test_a_named_mask_adds_to_those_that_are_found(tmp_path):
    walk, video = write_folder(tmp_path / "walk", images(3)), write_video(tmp_path / "a.mp4", images(3))
    save(walk / "masks/2.png", hiding(30))
    mask = save(tmp_path / "nadir.png", hiding(10))
    assert hidden_rows(walk, mask=mask) == [10, 10, 30]
    masked = open_sequence(str(video), mask=mask)
    assert [(frame.index, frame.mask.sum()) for frame in frames_at(masked, 128, [2])] == [(2, 59 * 128)]
    assert masked.fingerprint() != open_sequence(str(video)).fingerprint()


def test_a_named_folder_has_a_mask_for_each_frame(tmp_path):
    walk, video = write_folder(tmp_path / "walk", images(3)), write_video(tmp_path / "a.mp4", images(3))
    save(tmp_path / "people/1.png.png", hiding(10))
    save(tmp_path / "people/000002.png", hiding(20))
    assert hidden_rows(walk, mask=str(tmp_path / "people")) == [0, 10, 0]
    assert hidden_rows(video, mask=str(tmp_path / "people")) == [0, 0, 20]


def test_a_data_set_keeps_its_split_under_a_named_mask(tmp_path):
    masked = open_sequence(str(write_folder(tmp_path / "a", images(2))), mask=save(tmp_path / "m.png", hiding(10)))
    listed = replace(masked, inner=replace(masked.inner, listing=Listing("set", "test")))
    assert listings_of([listed]) == {masked.location: Listing("set", "test")}


BAD_MASKS = {
    "no such file": lambda at: str(at / "absent.png"),
    "empty text": lambda at: "",
    "hides the whole scene": lambda at: save(at / "m.png", hiding(128)),
    "all black or transparent": lambda at: save(at / "m.png", np.dstack([BLACK, hiding(20)])),
    "m.png: .*128×128": lambda at: save(at / "m.png", hiding(20)[:, :128]),
    "no file in it is named after a frame": lambda at: str(write_folder(at / "m", [hiding(20)], start=7)),
    "one of the frames": lambda at: save(at / "walk/nadir.png", hiding(20)),
}


@pytest.mark.parametrize("cause", BAD_MASKS)
def test_a_bad_mask_is_refused_on_opening(tmp_path, cause):
    with pytest.raises(PanoPoseError, match=cause):
        open_sequence(str(write_folder(tmp_path / "walk", images(2))), mask=BAD_MASKS[cause](tmp_path))


def test_masks_of_a_video_count_from_zero(tmp_path):
    for number in (1, 2):
        save(tmp_path / f"m/{number:06d}.png", hiding(10))
    with pytest.raises(PanoPoseError, match="count from 1"):
        open_sequence(str(write_video(tmp_path / "a.mp4", images(2))), mask=str(tmp_path / "m"))
