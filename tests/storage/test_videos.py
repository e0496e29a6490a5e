from fractions import Fraction

import av
import numpy as np
import pytest
from upath import UPath

from panopose.errors import PanoPoseError
from panopose.settings import DataSettings
from panopose_storage.files import describe, digest, to_path
from panopose_storage.sources import open_sequence, open_source, video
from panopose_storage.sources.picking import frames_at, frames_between, glimpses
from panopose_storage.store.draft import Draft
from panopose_storage.store.manifest import VERSION
from tests.clips import damage, images, write_video

COUNT = 40
OPEN_H264 = {"x264-params": "keyint=8:min-keyint=8:scenecut=0:open-gop=1:bframes=3:b-adapt=0:repeat-headers=1"}
OPEN_HEVC = {"x265-params": "keyint=8:min-keyint=8:scenecut=0:bframes=3:b-adapt=0:log-level=none"}
ENCODINGS = {
    "h264.mp4": ("libx264", OPEN_H264),
    "h264.ts": ("libx264", OPEN_H264),
    "h264.avi": ("libx264", OPEN_H264),
    "hevc.mkv": ("libx265", OPEN_HEVC),
    "hevc.MTS": ("libx265", OPEN_HEVC),
    "vp8.webm": ("libvpx", {"g": "8", "b": "1M"}),
    "vp9.webm": ("libvpx-vp9", {"g": "8", "crf": "20", "cpu-used": "8"}),
    "mpeg4.avi": ("mpeg4", {"g": "8", "bf": "2", "b": "1M"}),
}


def panned(index):
    return np.roll(images(1)[0][::2, ::2], 3 * index, axis=1)


def shown_in(frames):
    """Which of the pan's pictures each frame is."""
    pan = np.stack([panned(index)[::4] for index in range(COUNT)]).astype(np.int16)
    return [int(np.abs(pan - frame.image[::4]).sum(axis=(1, 2, 3)).argmin()) for frame in frames]


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder, pan = tmp_path_factory.mktemp("videos"), list(map(panned, range(COUNT)))
    for name, (codec, encoder) in ENCODINGS.items():
        write_video(folder / name, pan, codec=codec, encoder=encoder)
    return folder


def copy_packets(source, target, kept):
    """A cut without re-encoding. `kept` chooses from the packets."""
    with av.open(str(source)) as whole, av.open(str(target), "w") as cut:
        stream = cut.add_stream_from_template(whole.streams.video[0])
        for packet in kept([packet for packet in whole.demux() if packet.size]):
            packet.stream = stream
            cut.mux(packet)
    return str(target)


@pytest.mark.parametrize("name", ENCODINGS)
def test_a_frame_is_the_same_wherever_decoding_begins(videos, name):
    sequence = open_sequence(str(videos / name))
    frames = list(sequence.frames(128))
    assert shown_in(frames) == [frame.index for frame in frames] == list(range(COUNT))
    assert [frame.time for frame in frames] == sequence.times().tolist()
    assert sequence.length == pytest.approx(COUNT, rel=0.1)
    for index in range(13, 26):
        np.testing.assert_array_equal(next(sequence.frames(128, index)).image, frames[index].image)
    assert shown_in(frames_at(sequence, 128, [1, 2, 31, 39])) == [1, 2, 31, 39]


@pytest.mark.parametrize("name", ["h264.mp4", "h264.ts", "hevc.mkv", "vp9.webm"])
def test_a_start_within_a_group_of_pictures(videos, name):
    sequence = open_sequence(str(videos / name))
    frames = list(sequence.frames(128, *frames_between(sequence, "0.9", "1.1")))
    assert shown_in(frames) == [23, 24, 25, 26, 27]
    assert [frame.time for frame in frames] == pytest.approx([0.92, 0.96, 1.0, 1.04, 1.08])


@pytest.mark.parametrize("name", ["h264.mp4", "hevc.mkv"])
@pytest.mark.parametrize("dropped", [2, 5])
def test_a_lossless_cut_starts_at_its_first_whole_frame(videos, tmp_path, name, dropped):
    """Packet 5 is the key frame of picture 8, and the three after it need the pictures that were cut."""
    sequence = open_sequence(copy_packets(videos / name, tmp_path / "cut.mkv", lambda packets: packets[dropped:]))
    frames = list(sequence.frames(128))
    assert shown_in(frames) == list(range(8, COUNT))
    assert [frame.time for frame in frames] == pytest.approx(0.04 * np.arange(8, COUNT))
    assert shown_in(frames_at(sequence, 128, [0, 3, 29])) == [8, 11, 37]
    assert shown_in(sequence.frames(128, *frames_between(sequence, "1.5", None))) == [38, 39]


def test_frames_keep_their_indices_after_times_that_overlap(videos, tmp_path):
    def overlapping(packets):
        late, early = sorted(packets, key=lambda packet: packet.pts)[11:13]
        late.pts, early.pts = early.pts, late.pts
        return packets

    sequence = open_sequence(copy_packets(videos / "h264.mp4", tmp_path / "a.mkv", overlapping))
    frames = list(sequence.frames(128))[13:]
    assert shown_in(frames) == [frame.index for frame in frames] == list(range(14, COUNT))
    assert shown_in(frames_at(sequence, 128, [35])) == [35]


def test_transport_streams_that_are_joined_or_stop_short(videos, tmp_path):
    data = (videos / "h264.ts").read_bytes()
    (tmp_path / "a.ts").write_bytes(data + data[:-100])
    frames = list(open_sequence(str(tmp_path / "a.ts")).frames(128))
    assert shown_in(frames)[: 2 * COUNT - 4] == [*range(COUNT), *range(COUNT - 4)]
    assert [frame.time for frame in frames[38:42]] == pytest.approx([1.52, 1.56, 1.6, 1.64])


@pytest.mark.parametrize("name", ["h264.ts", "hevc.mkv", "mpeg4.avi"])
@pytest.mark.parametrize("reach", [3, COUNT])
def test_glimpses_are_from_all_over_a_video(videos, monkeypatch, name, reach):
    monkeypatch.setattr(video, "_GLIMPSE_PIXELS", reach * 128 * 64)
    seen = shown_in(glimpses(open_sequence(str(videos / name)), 128, 4))
    assert len(set(seen)) == len(seen) <= 4 and np.ptp(seen) >= 16


@pytest.mark.parametrize("name", ["vp9.webm", "mpeg4.avi"])
def test_a_cut_file_is_refused_on_opening(videos, tmp_path, name):
    (tmp_path / name).write_bytes((videos / name).read_bytes()[:-2000])
    with pytest.raises(PanoPoseError, match="the video is cut after"):
        open_source(str(tmp_path / name))


@pytest.mark.parametrize("name", ["h264.mp4", "mpeg4.avi"])
def test_damage_is_refused(videos, tmp_path, name):
    (tmp_path / name).write_bytes((videos / name).read_bytes())
    damage(tmp_path / name)
    with pytest.raises(PanoPoseError, match="corrupt"):
        list(open_sequence(str(tmp_path / name)).frames(64))


@pytest.mark.parametrize("name", ["list.m3u8", "list.ts", "list.mp4", "list.avi"])
@pytest.mark.parametrize(
    "text", ["#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n", "ffconcat version 1.0\nfile {}\n"]
)
def test_playlists_are_refused(videos, monkeypatch, name, text):
    monkeypatch.chdir(videos)
    (videos / name).write_text(text.format("h264.ts"))
    with pytest.raises(PanoPoseError, match=name):
        open_source(name)


PATCHES = np.array([[200, 40, 40], [40, 180, 60], [50, 70, 200], [190, 150, 120], [128, 128, 128], [30, 30, 30]])
LUMA = {601: (0.299, 0.587, 0.114), 709: (0.2126, 0.7152, 0.0722), 2020: (0.2627, 0.678, 0.0593)}
BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
"""BT.2087, equation M2."""


def write_patches(path, signal, matrix, width=256, full_range=False, **tags):
    """Upright bands of the R'G'B' `signal`, from 0 to 1, as lossless 10-bit Y'CbCr."""
    luma = signal @ LUMA[matrix]
    chroma = (signal[:, [2, 0]] - luma[:, None]) / (2 - 2 * np.array(LUMA[matrix])[[2, 0]])
    codes = [1023 * luma, *(512 + 1023 * chroma.T)] if full_range else [64 + 876 * luma, *(512 + 896 * chroma.T)]
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", rate=10)
        stream.width, stream.height, stream.pix_fmt = width, width // 2, "yuv444p10le"
        frame = av.VideoFrame(width, width // 2, stream.pix_fmt)
        for plane, code in zip(frame.planes, codes, strict=True):
            row = code.round().astype("<u2")[np.arange(width) * len(signal) // width]
            plane.update(np.tile(row, width // 2).tobytes())
        for tag, value in (tags | {"color_range": 2 if full_range else 1}).items():
            setattr(stream.codec_context, tag, value)
            setattr(frame, tag, value)
        for index in range(2):
            frame.pts, frame.time_base = index, Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return str(path)


def opened(path, width):
    return open_sequence(path, (width, width, width / 2, width / 4))


def read_patches(path, count, width=256):
    return next(opened(path, width).frames(128)).image[32, (2 * np.arange(count) + 1) * 64 // count]


def pq(nits):
    power = (nits / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def hlg(nits):
    scene = (nits / 1000) ** (1 / 1.2)
    return np.where(scene < 1 / 12, np.sqrt(3 * scene), 0.17883277 * np.log(abs(12 * scene - 0.28466892)) + 0.55991073)


@pytest.mark.parametrize(
    ("matrix", "width", "tags"),
    [
        (601, 256, {}),
        (709, 1280, {}),
        (709, 256, {"colorspace": 1}),
        (601, 1280, {"colorspace": 6}),
        (709, 256, {"colorspace": 1, "full_range": True}),
    ],
)
def test_colour_follows_the_tags_and_untagged_hd_is_bt709(tmp_path, matrix, width, tags):
    path = write_patches(tmp_path / "a.mkv", PATCHES / 255, matrix, width, **tags)
    np.testing.assert_allclose(read_patches(path, len(PATCHES), width), PATCHES, atol=3)


@pytest.mark.parametrize(("transfer", "curve"), [(16, pq), (18, hlg), (1, lambda nits: (nits / 203) ** (1 / 2.4))])
def test_hdr_and_wide_colours_come_out_as_ordinary_video_shows_them(tmp_path, transfer, curve):
    nits = 203 * (PATCHES / 255) ** 2.4 @ BT709_TO_BT2020.T
    path = write_patches(tmp_path / "a.mkv", curve(nits), 2020, colorspace=9, color_primaries=9, color_trc=transfer)
    np.testing.assert_allclose(read_patches(path, len(PATCHES)), PATCHES, atol=5)


def test_highlights_keep_their_order(tmp_path):
    nits = np.array([100, 203, 300, 500, 4000])[:, None].repeat(3, axis=1)
    path = write_patches(tmp_path / "a.mkv", pq(nits), 2020, colorspace=9, color_primaries=9, color_trc=16)
    levels = read_patches(path, len(nits))[:, 1].astype(int)
    assert (np.diff(levels) > 0).all() and levels[1] > 235 and levels[-1] == 255


@pytest.mark.parametrize(
    ("width", "tags", "same_footage", "same_group"),
    [(256, {}, True, True), (1280, {}, True, False), (256, {"color_trc": 18}, False, False)],
)
def test_frames_stored_without_regard_to_colour_are_reused_only_if_right(
    tmp_path, width, tags, same_footage, same_group
):
    path = write_patches(tmp_path / "a.mkv", PATCHES / 255, 709, width, **tags)
    sequence, settings = opened(path, width), DataSettings(width=128)
    stamp = digest(describe(to_path(path)).stamp, float(width), float(width), width / 2, width / 4)
    group = digest(VERSION, sequence.location, stamp, 128, settings.min_motion_deg, settings.auto_mask)
    assert (sequence.fingerprint() == stamp) == same_footage
    assert (Draft(UPath(tmp_path), sequence, settings).group == f"sequences/{group}") == same_group
