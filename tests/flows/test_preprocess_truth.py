import json

import numpy as np
import pytest

from panopose.errors import PanoPoseError
from panopose.geometry.pose import invert
from panopose.settings import DataSettings
from panopose_flows.stages.evaluate import held_out_sets
from panopose_flows.stages.preprocess import build_store
from panopose_storage.files import digest
from panopose_storage.sources import open_sequence
from panopose_storage.store import truth
from panopose_storage.trajectory import write_tum
from tests.clips import images, view, write_folder
from tests.panorama_trees import write_metropolis, write_panosuncg

pytestmark = pytest.mark.usefixtures("ray_cluster")
POSES = np.stack([view(0, index)[0] for index in range(11)])


def build(out, *sources, **settings):
    return build_store(list(map(str, sources)), str(out), DataSettings(auto_mask=False, **settings))


@pytest.fixture
def inverted(tmp_path):
    folder = write_folder(tmp_path / "archive/walk", images(11))
    write_tum(folder / "poses.txt", np.arange(11), invert(POSES))
    return folder


def test_a_mismatch_stops_an_archive_until_the_setting_mends_it(tmp_path, inverted):
    out, other = tmp_path / "s", write_folder(tmp_path / "archive/other", images(4, seed=1))
    with pytest.raises(PanoPoseError, match=r"walk: its true poses .* data\.pose_convention=walk:inverted "):
        build(out, tmp_path / "archive")
    mended = build(out, tmp_path / "archive", pose_convention="walk:inverted")
    np.testing.assert_allclose(mended.sequences[1].true_poses(), POSES, atol=1e-6)
    source = open_sequence(other)
    assert mended.sequences[0].summary.group.endswith(
        digest(1, source.location, source.fingerprint(), 256, None, False)
    )
    copied = build(tmp_path / "t", out, other, pose_convention="inverted")
    np.testing.assert_allclose(copied.sequences[1].true_poses(), POSES, atol=1e-6)
    with pytest.raises(PanoPoseError, match="a store keeps its poses"):
        build(tmp_path / "unused", out, pose_convention="opengl")
    with pytest.raises(PanoPoseError, match="do not match"):
        build(out, inverted)
    dropped = build(out, inverted, pose_convention="ignore")
    assert dropped.sequences[1].true_poses() is None and dropped.fingerprint() != mended.fingerprint()


def test_a_store_with_unchecked_poses_is_checked_when_it_is_used(tmp_path, inverted, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(truth, "needs_check", lambda _: False)
        group = build(tmp_path / "s", inverted).sequences[0].summary.group
    for path in (tmp_path / "s/zarr.json", tmp_path / "s" / group / "zarr.json"):
        node = json.loads(path.read_text())
        summary = node["attributes"].get("sequences", [node["attributes"]])[0]
        del summary["pose_convention"], summary["has_sparse_range"]
        path.write_text(json.dumps(node))
    for source, remedy in [(inverted, "Run again"), (tmp_path / "s", "Preprocess the footage itself")]:
        with pytest.raises(PanoPoseError, match=f"fit as inverted.*{remedy}"):
            build(tmp_path / "s", source)


def test_the_scenes_of_a_data_set_are_one_test_set(tmp_path):
    for start, (scene, listed) in enumerate({"a": "train", "b": "val", "c": "val"}.items()):
        write_panosuncg(tmp_path / "scenes", scene, listed, start)
    [pooled] = held_out_sets(build(tmp_path / "s", tmp_path / "scenes").spans("test"), 64)
    assert (pooled.name, len(pooled.stretches), len(pooled.true_steps)) == ("PanoSUNCG", 2, 6)


def test_metropolis_is_stored_with_its_split_and_its_sparse_depth(tmp_path):
    lists = {"train": {"a": [0, 29, 58], "b": range(1, 5)}, "val": {"c": [5, 6]}, "test": {"d": [7, 8, 9]}}
    for split, scenes in lists.items():
        write_metropolis(tmp_path / "city", split, scenes, share=0.02)
    store = build(tmp_path / "s", tmp_path / "city")
    spans = [
        [(s.sequence.name, s.stop - s.start) for s in store.spans(side)] for side in ("train", "validation", "test")
    ]
    assert spans == [[("city/train/a", 3), ("city/train/b", 4)], [("city/val/c", 2)], [("city/test/d", 3)]]
    stored, reduced = (np.count_nonzero(store.sequences[0].true_range(0, width)) for width in (128, 64))
    assert reduced > 0.7 * stored > 70
