"""Reading and writing a real S3 server with many requests at once, and the stream's copies on the disk."""

import asyncio
import subprocess
import sys
import tempfile
import threading
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from panopose.settings import DataSettings
from panopose.training.windows import WindowSpec
from panopose_storage.remote import copies
from panopose_storage.runs.ledger import ListedFolder
from panopose_storage.s3 import PatientS3
from panopose_storage.sources import open_sequence
from panopose_storage.sources.picking import frames_at
from panopose_storage.store import Store
from panopose_storage.store.intake import take_in
from panopose_storage.store.training.features import Features
from panopose_storage.store.training.labels import Labels, write_labels
from panopose_storage.store.training.stream import read_windows, stream_windows
from tests.clips import images, write_folder
from tests.flows.running import wait_for
from tests.stores import store_here

pytestmark = pytest.mark.slow

SPEC, FRAMES = WindowSpec(3, 256, (0, 4), labels=True, features=True), 12


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """A walk with a mask, its store, and labels and features that tell which frame they are of."""
    root = tmp_path_factory.mktemp("local")
    walk = write_folder(root / "walk", images(FRAMES))
    Image.fromarray(np.arange(256 * 128).reshape(128, 256) != 5).save(walk / "mask.png")
    store = store_here(take_in([str(walk)], [], None), root / "store", DataSettings(auto_mask=False))
    for piece in (labels := Labels.of(store, root / "labels")).missing():
        write_labels(labels.file(piece), np.array(piece.indices, [("frame", int)]))
    for index in range(FRAMES):
        Features(root / "features").write(store.sequences[0], index, np.full((2, 2, 2), index, np.float16))
    return root


@pytest.fixture(scope="module")
def remote(s3, local):
    return s3.upload(local, "reads")


@pytest.fixture
def requests(monkeypatch):
    """For each request, how many were under way with it."""

    async def delayed(self, method, *given, call=PatientS3._call_s3, **request):
        under_way.append(method)
        counts.append(len(under_way))
        try:
            await asyncio.sleep(0.05)
            return await call(self, method, *given, **request)
        finally:
            under_way.pop()

    counts, under_way = [], []
    monkeypatch.setattr(PatientS3, "_call_s3", delayed)
    return counts


def windows(root, reader=read_windows, spec=SPEC, steps=range(6)):
    store = Store.open(root / "store")
    kept = {"labels": Labels.of(store, root / "labels"), "features": Features(root / "features")}
    return reader(store, "train", spec, seed=0, stage="a", batch_size=3, steps=steps, **kept)


def contents(batches):
    return [astuple(batch) for batch in batches]


@pytest.mark.parametrize("spec", [SPEC, replace(SPEC, width=64, strangers=1)], ids=["stored size", "reduced"])
def test_a_steps_frames_labels_and_features_are_fetched_together(local, remote, requests, spec):
    np.testing.assert_equal(contents(windows(remote, spec=spec)), contents(windows(local, spec=spec)))
    assert max(requests) > 18


def test_the_stream_fetches_nothing_twice_and_leaves_no_copy(ray_cluster, s3, local, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    remote, steps = s3.upload(local, "gone"), range(80)
    stream = windows(remote, stream_windows, steps=steps)
    for _ in range(30):
        next(stream)
    remote.fs.rm(remote.path, recursive=True)
    np.testing.assert_equal(contents(stream)[-5:], contents(windows(local, steps=steps[-5:])))
    assert not any(tmp_path.iterdir())


def test_copies_leave_room_on_the_disk(remote, requests, monkeypatch):
    for most, expected in (10**9, 0), (-(10**9), 1):
        monkeypatch.setattr(copies, "MAX_BYTES", most)
        with copies.copying() as with_copies:
            file = with_copies(remote) / "walk/0.png"
            content = file.read_bytes()
            requests.clear()
            assert file.fs.cat_file(file.path, start=-9) == content[-9:] and len(requests) == expected


def test_a_copy_that_is_cut_off_is_made_again(s3, bucket):
    (bucket / "large").write_bytes(content := np.random.default_rng(0).bytes(5_000_000))
    mending = threading.Timer(1, s3.relay.mend)
    with copies.copying() as with_copies:
        file, dropped = with_copies(bucket / "large"), s3.relay.dropped
        file.exists()
        s3.relay.cut_after(3_000_000)
        mending.start()
        assert file.read_bytes() == content and s3.relay.dropped > dropped
        with pytest.raises(FileNotFoundError):
            with_copies(bucket / "gone").read_bytes()


def test_copies_go_when_their_process_is_killed(tmp_path):
    script = "import os\nfrom panopose_storage.remote.copies import *\nwith copying(): os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", f"import tempfile; tempfile.tempdir = {str(tmp_path)!r}\n{script}"])
    assert any(tmp_path.iterdir())
    wait_for(lambda: not any(tmp_path.iterdir()))


def test_frames_are_read_ahead_with_one_request_each(local, bucket, remote, requests):
    sequence, expected = open_sequence(f"{remote}/walk"), list(open_sequence(str(local / "walk")).frames(128))
    requests.clear()
    np.testing.assert_equal(contents(sequence.frames(128)), contents(expected))
    assert len(requests) == FRAMES + 1 and max(requests) > 3
    for read in frames_at(sequence, 128, [1, 3, 5, 7, 9]), Store.open(remote / "store").sequences[0].frames(128):
        requests.clear()
        assert all(np.array_equal(frame.image, expected[frame.index].image) for frame in read)
        assert max(requests) > 3


def test_an_exports_files_are_uploaded_together(bucket, requests):
    with (folder := ListedFolder(bucket / "export")).writing() as staged:
        for index in range(10):
            Path(staged, f"{index}.txt").write_text(str(index))
    assert folder.is_whole() and max(requests) > 3
