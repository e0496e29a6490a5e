import time

import pytest

from panopose.errors import PanoPoseError
from panopose_flows.bench import s3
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


def test_without_a_server_it_says_where_to_get_one(tmp_path, monkeypatch):
    monkeypatch.setattr(s3, "find_weed", lambda: None)
    with pytest.raises(PanoPoseError, match="conda-forge"), s3.distant_s3(tmp_path):
        pass
