import time

import pytest

from panopose.errors import PanoPoseError
from panopose.settings import DataSettings
from panopose.training.windows import WindowSpec
from panopose_flows.bench import data, s3
from panopose_flows.stages.preprocess import build_store
from tests.clips import images, write_folder
from tests.s3 import need_weed


@pytest.mark.slow
def test_each_request_is_delayed_once_however_long_its_answer_is(tmp_path):
    need_weed()
    (folder := tmp_path / "folder").mkdir()
    (folder / "file").write_bytes(content := bytes(range(256)) * 20_000)
    with s3.distant_s3(tmp_path / "server", latency_s=0.2) as server:
        file = server.upload(folder, "copy") / "file"
        before, start = server.round_trips.value, time.monotonic()
        assert [file.fs.cat_file(file.path, start=k, end=len(content)) for k in (0, 1)] == [content, content[1:]]
        assert time.monotonic() - start >= 0.4 and server.round_trips.value - before == 2
        assert server.cpu_seconds() > 0


@pytest.mark.slow
def test_the_stream_is_timed_from_s3_beside_the_disk(ray_cluster, tmp_path, monkeypatch):
    need_weed()
    monkeypatch.setattr(data, "SPEC", WindowSpec(3, 256))
    store = build_store([str(write_folder(tmp_path / "walk", images(7)))], str(tmp_path / "store"), DataSettings())
    rows = {row.name: row for row in data.from_s3(store, tmp_path / "server", rounds=1, steps=4)}
    assert all(rows[f"stream/s3{kind}"].ratio > 0 for kind in ("", "/later", "-uncopied"))
    assert 0 < rows["stream/s3-uncopied/server"].ours < 100


def test_without_a_server_there_is_no_figure_and_it_says_where_to_get_one(tmp_path, monkeypatch, capsys):
    for module in s3, data:
        monkeypatch.setattr(module, "find_weed", lambda: None)
    assert [row.ours for row in data.from_s3(None, tmp_path, 1)] == [None]
    assert "conda-forge" in capsys.readouterr().err
    with pytest.raises(PanoPoseError, match="conda-forge"), s3.distant_s3(tmp_path):
        pass
