import base64
import hashlib
import io
import json
import pickle
import re
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

from panopose.config import resolve_config
from panopose.evaluation.results import Evaluation, RangePicture, SkippedClip, SplitPart
from panopose.evaluation.verdict import find_collapse, write_verdict
from panopose.geometry.pose import pose_from
from panopose.inference.model import Estimate
from panopose.tracking.result import Segment, Status
from panopose_flows.report.pictures import range_panels, top_view
from panopose_flows.report.run import publish_run_report
from panopose_flows.report.track import Shown, publish_track_report
from tests.flows.painted_room import colour_shares, painted_room
from tests.oracle import POSES, careless, evaluate_sets, footage, oracle, rendered_views
from tests.true_walk import tracked_poses

AWKWARD = r'<script>alert("é")</script> {{ 7 * 7 }} $\oops$'
HISTORY = [
    {"stage": AWKWARD, "done": 1, "train/loss": 1.0, f"train/{AWKWARD}": 1.0},
    {"stage": "photometric", "done": 2, "train/loss": 0.5, "validation/loss": 0.6},
]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.scripts, self.text, self.policy = [], [], [], "", None
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]
        if ("http-equiv", "Content-Security-Policy") in attrs:
            self.policy = dict(attrs)["content"]

    def handle_data(self, data):
        if self.cdata_elem == "script":
            self.scripts.append(data)
        else:
            self.text += data


def publish(out, trained, truth=True, history=()):
    sets = [footage([range(4)], truth, AWKWARD), footage([range(6, 8)], truth)]
    results = evaluate_sets({"trained": trained, "untrained": oracle(careless)}, sets)
    view = rendered_views()[0]
    results[0].range_pictures.append(RangePicture(AWKWARD, view.image, view.mask, {"trained": view.true_range}, None))
    collapse = find_collapse(results)
    verdict = write_verdict(results, collapse, "test", 6)
    split, skipped = [SplitPart("test", AWKWARD, 0, 4)], [SkippedClip("cut.mp4", AWKWARD)]
    evaluation = Evaluation(verdict, collapse is not None, "test", results, split, skipped)
    publish_run_report(out, resolve_config(None, "tiny", []), evaluation, list(history))
    return json.loads((out / "metrics.json").read_text(), parse_constant=pytest.fail)


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return out, publish(out, oracle(), history=HISTORY)


def test_json_and_parquet_hold_the_same_rows(published):
    out, metrics = published
    assert sorted(path.name for path in out.iterdir()) == ["metrics.json", "metrics.parquet", "report.html"]
    rows = pq.read_table(out / "metrics.parquet").to_pylist()
    assert rows == metrics["results"]
    assert [row["system"] for row in rows] == ["trained", "untrained", "constant-motion"] * 2
    assert rows[0]["rre_median_deg"] < 1e-9 < rows[1]["rre_median_deg"]
    assert all(rows[0][one["count"]] > 0 for name, one in metrics["figures"].items() if rows[0][name] is not None)


def test_the_report_is_one_file_in_which_names_stay_text(published):
    out, metrics = published
    page = Page(out / "report.html")
    assert "script" not in page.tags
    assert "script" not in page.policy
    assert page.text.count(AWKWARD) >= 3
    assert f"{metrics['results'][1]['depth_mre']:.3f}" in page.text
    assert (page.tags.count("img"), page.tags.count("svg")) == (2 + 2 * 4 + 1, 2)
    assert all(link.startswith("data:image/") for link in page.links)


def test_the_best_of_each_test_set_is_bold(published):
    rows = (published[0] / "report.html").read_text().partition("<h3>Depth</h3>")[2].partition("</table>")[0]
    bold = [re.search(r'<span class="([\w-]+)">', row)[1] for row in rows.split("<tr>") if 'class="best"' in row]
    assert bold == ["trained"] * 2


def test_a_run_without_truth_has_the_same_columns(published, tmp_path):
    metrics = publish(tmp_path, oracle(), truth=False)
    assert metrics["results"][0]["rre_median_deg"] is None
    assert pa.concat_tables(pq.read_table(out / "metrics.parquet") for out in (published[0], tmp_path)).num_rows == 10
    text = Page(tmp_path / "report.html").text
    assert "Photometric error" in text
    assert "RTAE" not in text


@pytest.mark.parametrize(
    "spoil",
    [
        lambda e, i, j: Estimate(e.T_first_second * np.nan, e.range_first * np.nan),
        lambda e, i, j: replace(e, T_first_second=np.eye(4), range_first=np.ones_like(e.range_first)),
    ],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_collapsed_run_is_reported(tmp_path, spoil):
    metrics = publish(tmp_path, oracle(spoil))
    assert [row["collapsed"] for row in metrics["results"][:3]] == [True, False, False]
    assert "The run collapsed" in Page(tmp_path / "report.html").text


def track_page(out, tracked, verdict="Done.", **dense):
    """The page, and the data that its script gets."""
    publish_track_report(out, AWKWARD, tracked, verdict, **dense)
    page = Page(out / "report.html")
    return page, json.loads(page.scripts[0], parse_constant=pytest.fail)


def unpacked(text):
    return np.frombuffer(base64.b64decode(text), "<f4").reshape(-1, 3)


@pytest.mark.parametrize(("frames", "lost"), [(12, []), (12, [0, 5]), (1, []), (2, [0, 1])])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_track_report_counts_the_frames_with_a_pose(tmp_path, frames, lost):
    tracked, posed = tracked_poses(POSES[:frames]), np.setdiff1d(np.arange(frames), lost)
    status = [Status.LOST if place in lost else Status.KEYFRAME for place in range(frames)]
    segments = [Segment(posed, POSES[posed])] if len(posed) else []
    page, data = track_page(tmp_path, replace(tracked, status=status, segments=segments))
    assert f"{len(posed)} of {frames}" in page.text
    assert ("Frames without a pose" in page.text) == bool(lost)
    assert (page.tags.count("canvas"), page.tags.count("svg")) == ((2, 1) if segments else (1, 0))
    assert not segments or np.flatnonzero(np.isnan(unpacked(data["centres"])[:, 0])).tolist() == lost
    assert not re.search(r"\bnan\b", page.text)


def test_track_report_names_gaps_segments_and_loops_as_text(tmp_path):
    names = [f"{AWKWARD}<!--{place}." for place in range(11)] + ["\udcff.png"]
    walk = Segment(np.arange(6), POSES[:6], loops=((0, 5),), guessed_scale=(3,))
    status = [Status.KEYFRAME] * 6 + [Status.BLANK] * 2 + [Status.KEYFRAME] * 4
    segments = [walk, Segment(np.arange(8, 12), POSES[:4])]
    tracked = replace(tracked_poses(POSES, names=names), status=status, segments=segments)
    page, data = track_page(tmp_path, tracked, f"Done. {AWKWARD}")
    assert data["names"] == names
    assert [page.text.count(name) for name in names[:11]] == [1, 0, 0, 1, 0, 1, 1, 1, 2, 0, 0]
    assert page.tags.count("script") == 3
    assert all(link.startswith(("data:image/", "#")) for link in page.links)
    assert all(label in page.text for label in ("loop closure", "scale guessed"))
    digests = [base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in page.scripts[1:]]
    allowed = "img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{}' 'sha256-{}'".format(*digests)
    assert page.policy == f"default-src 'none'; {allowed}"
    assert "sourceMappingURL" not in page.scripts[1][-200:]


def test_a_long_walks_report_is_small_and_framed_in_spite_of_stray_points(tmp_path):
    rng = np.random.default_rng(0)
    centres = np.outer(np.linspace(0, 100, 10_000), [0.6, 0, 0.8])
    points = centres.repeat(50, axis=0) + rng.uniform(-3, 3, (500_000, 3))
    points[rng.random(len(points)) < 0.2] *= 1e4
    T_world_camera = pose_from(np.tile(np.eye(3), (len(centres), 1, 1)), centres)
    page, data = track_page(tmp_path, tracked_poses(T_world_camera, points=points, colours=np.zeros_like(points, "u1")))
    assert (tmp_path / "report.html").stat().st_size - len(page.scripts[1]) < 3.5e6
    assert (np.abs(unpacked(data["centres"])) < data["extent"]).all()
    assert (np.array(data["extent"]) < [60, 8, 8]).all()


def test_the_track_report_does_not_mirror_the_world(tmp_path):
    ahead_then_right = pose_from(np.stack([np.eye(3)] * 3), np.array([[0.0, 0, 0], [0, 0, 4], [3, 0, 4]]))
    legs = np.diff(unpacked(track_page(tmp_path, tracked_poses(ahead_then_right))[1]["centres"]), axis=0)
    assert np.cross(*legs) == pytest.approx([0, 0, -4 * 3], abs=1e-4)  # the page's z is up


def picture(url):
    return np.array(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))).astype(int)


@pytest.mark.parametrize("truth", [True, False])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_ranges_of_any_unit_and_cover_get_the_same_colours(truth):
    view = rendered_views()[0]
    true, near = view.true_range, view.true_range < np.median(view.true_range)
    ranges = {"trained": 7 * true, "base": true * np.nan, "stereo": 0.1 * true * near}
    found = range_panels([RangePicture("0.jpg", view.image, view.mask, ranges, true if truth else None)])
    panels = {title.split(",")[0]: picture(url) for title, url in found.frames[0][1].items()}
    assert list(panels) == ["Frame", *["Truth"] * truth, "Trained", "The base model", "Stereo"]
    assert (found.unit == "m") == truth and panels["Trained"].shape == view.image.shape
    assert np.median(np.abs(panels["Stereo"] - panels["Trained"])[near]) < 4
    assert panels["The base model"].max() < 50 > np.median(panels["Stereo"][~near])
    assert not truth or np.abs(panels["Truth"] - panels["Trained"]).mean() < 1


@pytest.mark.parametrize("storeys", [1, 2])
def test_from_above_a_room_shows_its_floor_and_not_its_ceiling(tmp_path, storeys):
    tracked, cloud = painted_room()
    if storeys == 2:  # the camera climbs above the ceiling, so that only the normals can hide it
        tracked.segments[0].T_world_camera[-1, 1, 3] = -3
    else:  # a bare ceiling's normals are noisy, so that only the cut can
        cloud.normals[np.flatnonzero(cloud.normals[:, 1] > 0)[::4]] = 1, 0, 0
    page, data = track_page(tmp_path, tracked, cloud=cloud)
    assert (data["cut"] is None) == (storeys == 2)
    shares = colour_shares(picture(next(link for link in page.links if link.startswith("data:"))))
    assert shares["floor"] > 0.5 and shares["ceiling"] == 0


@pytest.mark.parametrize(("towards", "is_turned"), [(-1, False), (1, True)])
def test_a_lone_facade_is_first_seen_from_its_front(tmp_path, towards, is_turned):
    tracked, cloud = painted_room()
    _, data = track_page(tmp_path, tracked, cloud=cloud[cloud.normals[:, 2] == towards])
    assert (abs(data["azimuth"]) > 90) == is_turned


def test_an_empty_cloud_gives_way_to_the_tracked_points(tmp_path):
    tracked, cloud = painted_room()
    _, data = track_page(tmp_path, tracked, cloud=cloud[:0])
    assert (len(unpacked(data["points"])), data["normals"]) == (len(tracked.segments[0].points), None)


@pytest.mark.parametrize("is_metric", [True, False])
def test_frames_share_a_colour_scale_and_tell_people_sky_and_unknown_apart(tmp_path, is_metric):
    strips = np.arange(128) // 32 + np.zeros((32, 1), int)
    grey = np.full((32, 128, 3), 128, np.uint8)
    shown = [
        Shown(AWKWARD, grey, np.array([0, np.nan, 1, 20])[strips], strips == 0, strips == 1),
        Shown("second", grey, np.full((32, 128), 20.0)),
    ]
    page, _ = track_page(tmp_path, replace(tracked_poses(POSES), is_metric=is_metric), shown=shown)
    image, range_, _, second = (picture(link)[16, 16::32] for link in page.links if link.startswith("data:image/jpeg"))
    assert np.abs(image[2:] - 128).max() < 3
    assert min(pdist(image[:3]).min(), pdist(range_[1:]).min()) > 60
    assert np.abs(range_[0] - range_[1]).max() < 3 and np.abs(second - range_[3]).max() < 3
    text = " ".join(page.text.split())
    assert f"people, tripod or vehicle sky range unknown 1 2 5 10 20 {'m' if is_metric else 'units'} " in text
    assert f"{AWKWARD}: 50% has a range" in text


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_frames_without_range_or_masks_say_so(tmp_path):
    shown = [Shown("turning", np.zeros((8, 16, 3), np.uint8), np.zeros((8, 16)))]
    text = track_page(tmp_path, tracked_poses(POSES), shown=shown)[0].text
    assert "None could be measured" in text and "People were not looked for" in text


def test_track_report_imports_nothing_heavy(tmp_path):
    code = (
        "import sys, pathlib, pickle; from panopose_flows.report.track import publish_track_report;"
        "publish_track_report(pathlib.Path(sys.argv[1]), 'walk', pickle.load(sys.stdin.buffer), 'Done.');"
        "print(sorted({'torch', 'matplotlib', 'pandas', 'pyarrow', 'ray', 'prefect', 'zarr', 'pydeck', 'numba'}"
        " & set(sys.modules)))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code, tmp_path], input=pickle.dumps(tracked_poses(POSES)))
    assert loaded == b"[]\n"


@pytest.mark.parametrize("seed", range(3))
def test_a_right_turn_is_drawn_as_one_whatever_the_worlds_axes(seed):
    ahead_then_right = pose_from(np.stack([np.eye(3)] * 3), np.array([[0.0, 0, 0], [0, 0, 4], [3, 0, 4]]))
    view = top_view({"camera": pose_from(Rotation.random(rng=seed).as_matrix(), np.ones(3)) @ ahead_then_right})
    points = np.array([pair.split(",") for pair in view.lines[0].path[1:].split()], float)[:3]
    legs = np.diff(points, axis=0) * view.bar_length / view.bar_pixels
    assert np.linalg.det(legs) == pytest.approx(4 * 3, rel=0.01)  # positive is clockwise on a page whose y is down
