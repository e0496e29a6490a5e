import json

import numpy as np
import pytest

from panopose.bench.rows import table
from panopose.errors import PanoPoseError
from panopose.geometry.camera import Equirectangular
from panopose.render import hall, walk
from panopose.segmentation.segmenter import Segmenter
from panopose_flows.bench import bench, colmap, dense
from panopose_storage.rendered import write_footage
from tests.flows.running import PANOPOSE, succeed
from tests.graphs import drive, noise


def outcomes():
    truth, rng = drive(20), np.random.default_rng(0)
    theirs = truth @ noise(rng, 20, 1, 0.1)
    theirs[:4] = np.nan
    return colmap.Outcome(2.0, truth @ noise(rng, 20, 0.1, 0.01)), colmap.Outcome(30.0, theirs), truth


def test_a_ratio_above_one_is_in_our_favour():
    seconds, posed, *errors = colmap.compare("colmap", *outcomes())
    assert seconds.as_dict() == {"name": "colmap/seconds", "ours": 2, "baseline": 30, "unit": "s", "ratio": 15}
    assert posed.ratio == 20 / 16
    assert len(errors) == 4 and all(row.ratio > 3 for row in errors)


def test_without_truth_the_two_are_compared():
    ours, baseline, _ = outcomes()
    rows = colmap.compare("colmap", ours, baseline, None)
    assert all("agreement" in row.name and row.ours > 0 and row.ratio is None for row in rows[2:])


@pytest.mark.parametrize("truth", [None, drive(20)])
def test_colmap_may_pose_nothing(truth):
    rows = colmap.compare("colmap", outcomes()[0], colmap.Outcome(1.0, np.full((20, 4, 4), np.nan)), truth)
    assert rows[1].baseline == 0 and "colmap/posed" in table(rows)


def test_mistakes_get_one_line(monkeypatch):
    with pytest.raises(PanoPoseError, match="no such benchmark"):
        bench("colmapp", None, as_json=False)
    with pytest.raises(PanoPoseError, match="makes its own input"):
        bench("loss", "walk.mp4", as_json=False)
    monkeypatch.setattr(colmap, "find_spec", lambda name: None)
    with pytest.raises(PanoPoseError, match=r"panopose\[bench\]"):
        bench("colmap", None, as_json=False)


@pytest.mark.slow
def test_track_and_both_of_colmaps_pipelines_pose_a_rendered_walk(tmp_path):
    scene = hall(0)
    write_footage(tmp_path, scene, walk(scene, 24)[::3], Equirectangular(768, 384))
    rows = {row["name"]: row for row in json.loads(succeed(PANOPOSE, "bench", "colmap", tmp_path, "--json").stdout)}
    for name in colmap.PIPELINES:
        assert rows[f"{name}/posed"]["ours"] == rows[f"{name}/posed"]["baseline"] == 8
        assert max(rows[f"{name}/rre_median_deg"]["ours"], rows[f"{name}/rre_median_deg"]["baseline"]) < 0.1
        assert max(rows[f"{name}/ate_pct"]["ours"], rows[f"{name}/ate_pct"]["baseline"]) < 1


@pytest.mark.slow
def test_stereo_and_the_masks_are_timed_beside_their_baselines(tmp_path):
    scene = hall(0)
    write_footage(tmp_path / "walk", scene, walk(scene, 9)[::3], Equirectangular(512, 256))
    rows = list(dense.speeds(str(tmp_path / "walk"), tmp_path, Segmenter(), rounds=1))
    assert [(row.name, row.ratio > 0) for row in rows] == [("dense/stereo", True), ("dense/masks", True)]
