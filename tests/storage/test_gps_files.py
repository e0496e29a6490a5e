"""Fixes as cameras and loggers save them."""

import re

import numpy as np
import pytest
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import IFDRational

from panopose.errors import PanoPoseError
from panopose.gps import Fixes
from panopose_storage.sources import gps, open_sequence
from panopose_storage.sources.gps import check_gpx, read_fixes
from tests.clips import images, write_folder, write_video
from tests.receivers import EPOCH, gpx_of

LOG = Fixes("", np.array([[-33.5, -70.25, 500.0]]) + np.arange(6)[:, None] / 100, EPOCH + 1.25 * np.arange(6))
GPX = gpx_of(LOG)
POINTS = re.findall(r"<trkpt.*\n", GPX)
UNKNOWN = IFDRational(0, 0)
TAGS = {"GPSLatitudeRef": "S", "GPSLatitude": (33, 30, 36), "GPSLongitudeRef": "W", "GPSLongitude": (70, 15, 0)}


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    return open_sequence(write_folder(tmp_path_factory.mktemp("frames"), images(2)))


def saved(folder, *contents):
    paths = [folder / f"{k}.gpx" for k in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return list(map(str, paths))


def photos(folder, tags, suffix=".jpg", more=lambda _: {}):
    for k, image in enumerate(images(2)):
        exif = Image.Exif()
        exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS[name]: value for name, value in tags.items()}
        exif[ExifTags.IFD.Exif] = {ExifTags.Base[name]: value for name, value in more(k).items()}
        with (folder / f"{k}{suffix}").open("wb") as file:
            Image.fromarray(image).save(file, Image.registered_extensions()[suffix], exif=exif.tobytes())
    return open_sequence(folder)


SAME = {
    "plain": [GPX],
    "1.0": [GPX.replace('"1.1"', '"1.0"').replace("GPX/1/1", "GPX/1/0")],
    "BOM and CRLF": [GPX.replace("\n", "\r\n").encode("utf-8-sig")],
    "UTF-16": [GPX.replace("UTF-8", "UTF-16").encode("utf-16")],
    "Latin-1": [GPX.replace("UTF-8", "ISO-8859-1").encode("latin-1")],
    "blank lines": ["\n\n" + GPX.replace("<time>", "<time>\n  ")],
    "a zone": [GPX.replace("T09:30", "T06:00").replace("Z<", "-03:30<")],
    "no zone": [GPX.replace("Z<", "<")],
    "tracks": [GPX.replace(POINTS[2], f"</trkseg><trkseg>{POINTS[2]}</trkseg></trk><trk><trkseg>")],
    "disorder": [GPX.replace("".join(POINTS), "".join(POINTS[::-1] + POINTS[:2]))],
    "files": [GPX.replace("".join(POINTS[:2]), ""), GPX.replace("".join(POINTS[3:]), "")],
    "no fix": [GPX.replace(POINTS[0], re.sub(r'"-[\d.]+"', '"0"', POINTS[0]) + POINTS[0])],
}


@pytest.mark.parametrize("form", SAME)
def test_gpx_as_people_save_it(form, frames, tmp_path):
    fixes = read_fixes(frames, saved(tmp_path, *SAME[form]), None)
    np.testing.assert_allclose(fixes.geodetic, LOG.geodetic)
    np.testing.assert_array_equal(fixes.times, LOG.times)


def test_gpx_without_elevations(frames, tmp_path):
    fixes = read_fixes(frames, saved(tmp_path, re.sub(r"<ele>.*</ele>", "", GPX)), None)
    assert np.isnan(fixes.geodetic[:, 2]).all() and not fixes.is_timed


REFUSED = {
    "empty": "",
    "no times": re.sub(r"<time>.*</time>", "", GPX),
    "only waypoints": re.sub(r"</?trk(seg)?>", "", GPX).replace("trkpt", "wpt"),
    "cut or corrupt": GPX[:-100],
    "no GPX track": "<kml></kml>",
    "valid latitude": GPX.replace('lat="-33', 'lat="-133'),
    "XML entities": GPX.replace("<gpx", '<!DOCTYPE gpx [<!ENTITY a "b">]><gpx').replace("Café", "&a;"),
    "larger than": GPX + " " * 4000,
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_the_cause(cause, tmp_path, monkeypatch):
    monkeypatch.setattr(gps, "MAX_GPX_BYTES", 4000)
    with pytest.raises(PanoPoseError, match=f"0.gpx: .*{cause}"):
        check_gpx(saved(tmp_path, REFUSED[cause]))


@pytest.mark.parametrize(
    ("tags", "place"),
    [
        ({}, (-33.51, -70.25, np.nan)),
        ({"GPSLatitudeRef": "N", "GPSLongitudeRef": "E", "GPSAltitude": 12.5}, (33.51, 70.25, 12.5)),
        ({"GPSAltitude": 28, "GPSAltitudeRef": b"\x01"}, (-33.51, -70.25, -28)),
        ({"GPSLatitude": (33, 30.6, UNKNOWN), "GPSAltitude": UNKNOWN}, (-33.51, -70.25, np.nan)),
        ({"GPSLatitude": (UNKNOWN,) * 3}, None),
        ({"GPSLatitude": (0, 0, 0), "GPSLongitude": (0, 0, 0)}, None),
        ({"GPSStatus": "V"}, None),
    ],
)
def test_exif_as_cameras_write_it(tags, place, tmp_path):
    fixes = read_fixes(photos(tmp_path, TAGS | tags), [], None)
    assert (fixes is None) == (place is None)
    if place:
        assert fixes.names == ("0.jpg", "1.jpg")
        np.testing.assert_allclose(fixes.geodetic, [place] * 2)


@pytest.mark.parametrize("suffix", [".png", ".webp", ".tif"])
def test_exif_in_other_formats(suffix, tmp_path):
    np.testing.assert_allclose(read_fixes(photos(tmp_path, TAGS, suffix), [], None).geodetic[0, :2], (-33.51, -70.25))


@pytest.mark.slow
def test_exif_on_s3(bucket):
    np.testing.assert_allclose(read_fixes(photos(bucket, TAGS), [], None).geodetic[0, :2], (-33.51, -70.25))


def test_footage_without_gps_has_no_fixes(frames):
    assert read_fixes(frames, [], None) is None


def test_the_clock_of_photos(tmp_path):
    def clock(k):
        return {
            "DateTimeOriginal": f"2024:05:17 11:30:0{k}",
            "SubsecTimeOriginal": "25",
            "OffsetTimeOriginal": "+02:00",
        }

    fixes = read_fixes(photos(tmp_path, {}, more=clock), saved(tmp_path, GPX), None)
    assert fixes.taken == {"0.jpg": EPOCH + 0.25, "1.jpg": EPOCH + 1.25}
    assert fixes.clock == fixes.start == EPOCH + 0.25


def test_frames_without_times_pair_with_as_many_fixes(frames, tmp_path):
    fixes = read_fixes(frames, saved(tmp_path, GPX.replace("".join(POINTS[2:]), "")), None)
    assert fixes.taken == {"0.png": EPOCH, "1.png": EPOCH + 1.25}


def test_the_clock_of_a_video(tmp_path):
    video = write_video(tmp_path / "clip.mp4", images(2))
    assert read_fixes(open_sequence(video), saved(tmp_path, GPX), None).clock is None
    data = bytearray(video.read_bytes())
    at = data.index(b"mvhd") + 8
    data[at : at + 4] = (int(EPOCH) + 2_082_844_800).to_bytes(4)  # MP4 counts from 1904
    video.write_bytes(data)
    assert read_fixes(open_sequence(video), saved(tmp_path, GPX), None).clock == EPOCH
