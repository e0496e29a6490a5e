"""Against a real server."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter, defaultdict
from contextlib import contextmanager

import cv2
import numpy as np
import pytest

from panopose.errors import PanoPoseError, StorageError
from panopose.settings import DataSettings
from panopose_storage.files import fetched, matching, remove, replacing, to_path
from panopose_storage.remote.locks import guard_of, locked
from panopose_storage.remote.mirror import appending
from panopose_storage.rendered import write_demo_footage
from panopose_storage.runs.checkpoints import Checkpoints
from panopose_storage.runs.folder import OutputFolder
from panopose_storage.runs.ledger import ListedFolder
from panopose_storage.s3 import PATIENCE, PatientS3
from panopose_storage.sources import open_source
from panopose_storage.store import Store, update
from panopose_storage.store.draft import Draft
from panopose_storage.store.intake import take_in
from panopose_storage.store.training.labels import Labels, write_labels
from tests.clips import write_video
from tests.s3 import BUCKET

pytestmark = pytest.mark.slow

HOLD = """
import sys, time
from panopose_storage.files import to_path
from panopose_storage.remote.locks import locked
folder = to_path(sys.argv[1])
with locked(folder):
    print(flush=True)
    while True:
        time.sleep(0.05)
"""


def keys(folder):
    return {key.removeprefix(f"{folder.path}/") for key in folder.fs.find(folder.path)}


def stored(footage, path):
    """What preprocessing does on Ray, in this process."""
    intake, settings = take_in([str(footage)], [], None), DataSettings(auto_mask=False)
    store = update.open_or_create(path)
    draft = Draft(path, *intake.sequences.values(), settings)
    draft.create()
    written = [draft.write_frames(*part, lambda frames: None) for part in draft.parts()]
    summary = draft.seal(written, "none", draft.measure_motion(0, None, "none"))
    return update.commit(store, intake, [summary], [], settings)


@contextmanager
def holding(folder, **environment):
    command, pipe = [sys.executable, "-c", HOLD, str(folder)], subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, env=os.environ | environment) as holder:
        try:
            assert holder.stdout.readline(), holder.stderr.read()
            yield holder
        finally:
            holder.kill()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setenv(PATIENCE, "0.1")


def test_overwrite_deletes_our_results_and_nothing_else(bucket):
    def folder(rate, overwrite=False):
        return OutputFolder(bucket, "run", {"rate": rate}, ("report.html", "depth/*.npy", "store"), overwrite)

    with folder(1).claim():
        for name in ("report.html", "depth/0.npy", "depth/mine.png", "store/zarr.json", "store/a/0", "store2/mine"):
            (bucket / name).write_text(name)
    with pytest.raises(PanoPoseError, match="rate was 1 and is now 2"), folder(2).claim():
        pass
    with folder(2, overwrite=True).claim():
        assert json.loads((bucket / "config.json").read_text())["rate"] == 2
    assert keys(bucket) == {"config.json", "depth/mine.png", "store2/mine"}


def test_a_folder_whose_objects_were_just_deleted_is_not_there(bucket):
    """SeaweedFS lists it for some seconds more."""
    for name in ("store/sequences/a/frames/0", "store/sequences/b/0", "store/singles/0", "kept/a/b/0", "kept/c/d/0"):
        (bucket / name).write_text(name)
    remove(bucket / "store")
    remove(bucket / "kept/a")
    assert matching(bucket, ["*", "store", "*/*"]) == [bucket / "kept", bucket / "kept/c"]
    with OutputFolder(bucket, "run", {}, ("store",)).claim():
        assert update.open_or_create(bucket / "store").sequences == []


def test_a_failed_write_leaves_the_old_object(bucket):
    (bucket / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(bucket / "file") as partial:
        partial.write_text("ne")
        raise KeyboardInterrupt
    assert (bucket / "file").read_text() == "old"


def test_what_another_process_writes_is_seen_at_once(bucket, s3):
    (bucket / "first").write_text("1")
    assert [path.name for path in bucket.iterdir()] == ["first"]
    s3.client().put_object(Bucket=BUCKET, Key=f"{bucket.name}/second", Body=b"2")
    assert (bucket / "second").exists()
    assert [path.name for path in bucket.iterdir()] == ["first", "second"]


def test_a_half_written_checkpoint_is_passed_over_and_pruned(bucket, s3, impatient):
    checkpoints = Checkpoints(bucket)

    def write(step):
        with checkpoints.writing(step) as folder:
            (folder / "a-state").write_text(str(step))
            (folder / "b-weights").write_bytes(bytes(300_000))

    write(1)
    s3.relay.cut_after(100_000)
    with pytest.raises(StorageError, match="no answer"):
        write(3)
    s3.relay.mend()
    assert "step-00000003/a-state" in keys(bucket)
    with fetched(checkpoints.latest()) as folder:
        assert (folder / "a-state").read_text() == "1"
    write(2)
    assert checkpoints.keep_latest() == checkpoints.at(2)
    assert keys(bucket) == {f"step-00000002/{name}" for name in ("a-state", "b-weights", "whole")}


def test_listed_folders_and_logs(bucket):
    listed = ListedFolder(bucket / "depth")
    with listed.writing() as folder:
        (folder / "[0].npy").write_text("0")
    assert listed.is_whole()
    bucket.fs.rm_file(f"{bucket.path}/depth/[0].npy")
    assert not listed.is_whole()
    for line in ("first\n", "second\n"):
        with appending(bucket / "log") as log, log.open("a") as file:
            file.write(line)
    assert (bucket / "log").read_text() == "first\nsecond\n"


def test_a_short_outage_is_waited_out(bucket, s3):
    content = os.urandom(400_000)
    with s3.relay.outage(0.15):
        (bucket / "file").write_bytes(content)
    with s3.relay.outage(0.15):
        assert matching(bucket, ["*"]) == [bucket / "file"]
    with s3.relay.outage(0.3):
        s3.relay.mend()
        s3.relay.cut_after(200_000)
        dropped = s3.relay.dropped
        assert (bucket / "file").read_bytes() == content
    assert s3.relay.dropped > dropped


def test_a_long_outage_is_never_taken_for_a_missing_file(bucket, s3, impatient):
    file, root = bucket / "file", to_path(f"s3://{BUCKET}")
    file.write_text("there")
    questions = [file.exists, file.is_file, bucket.is_dir, root.exists, file.read_bytes, Checkpoints(bucket).latest]
    with s3.relay.outage():
        for question in [*questions, lambda: list(bucket.glob("*/*")), lambda: open_source(str(bucket))]:
            with pytest.raises(StorageError, match=f"s3://{BUCKET}: no answer for 0.1 s"):
                question()
    assert file.read_text() == "there"


def test_a_store_and_its_labels_read_as_on_a_disk_and_an_outage_is_no_blank_frame(bucket, s3, tmp_path, monkeypatch):
    local = stored(write_demo_footage(tmp_path, "tiny"), to_path(tmp_path / "store"))
    stored(write_demo_footage(bucket, "tiny"), bucket / "store")
    store = Store.open(bucket / "store")
    assert store.fingerprint() == local.fingerprint()
    [sequence], labels = store.sequences, Labels.of(store, bucket / "labels")
    piece = labels.missing()[0]
    rows = np.zeros(piece.stop - piece.start, [("index", int), ("rays", np.float32, (50, 3))])
    rows["index"] = range(piece.start, piece.stop)
    write_labels(labels.file(piece), rows)
    assert piece not in labels.missing()
    assert labels.read(sequence, [piece.start + 3, piece.start + 1])["index"].tolist() == rows["index"][[3, 1]].tolist()
    ranges = local.sequences[0].true_range(3, 128)
    with s3.relay.outage(0.3):
        np.testing.assert_array_equal(sequence.true_range(3, 128), ranges)
    monkeypatch.setenv(PATIENCE, "0.1")
    with s3.relay.outage(), pytest.raises(StorageError):
        sequence.true_range(3, 128)


def test_an_outage_is_not_a_damaged_or_shorter_video(bucket, s3, tmp_path, monkeypatch):
    frames = np.random.default_rng(0).integers(0, 256, (12, 128, 256, 3), np.uint8)
    write_video(tmp_path / "clip.mp4", frames)
    (bucket / "clip.mp4").write_bytes(content := (tmp_path / "clip.mp4").read_bytes())
    [clip] = open_source(str(bucket / "clip.mp4")).sequences
    assert len(list(clip.frames(256))) == len(frames)
    monkeypatch.setenv(PATIENCE, "0.1")
    monkeypatch.setattr(bucket.fs, "default_block_size", len(content) // 8)
    for share in (0.1, 0.5, 0.9):
        s3.relay.cut_after(int(share * len(content)))
        with pytest.raises(StorageError):
            list(clip.frames(256))
        s3.relay.mend()


@pytest.mark.parametrize(
    ("changes", "name", "words"),
    [
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, BUCKET, "there are no credentials"),
        ({"AWS_ACCESS_KEY_ID": "WRONG"}, BUCKET, "refuses these credentials"),
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, BUCKET, "refuses these credentials"),
        ({}, "mistyped", "no such bucket"),
    ],
)
def test_a_wrong_setup_is_one_line(bucket, s3, monkeypatch, changes, name, words):
    for variable, value in changes.items():
        monkeypatch.setenv(variable, value)
    PatientS3.clear_instance_cache()
    try:
        folder = OutputFolder(to_path(f"s3://{name}/run"), "run", {}, ())
        with pytest.raises(StorageError, match=f"^s3://{name}: .*{words}") as failure, folder.claim():
            pass
    finally:
        PatientS3.clear_instance_cache()
    assert not any(text in str(failure.value) for text in ("\n", s3.key, s3.secret))
    assert [one["Name"] for one in s3.client().list_buckets()["Buckets"]] == [BUCKET]


def test_a_lease_keeps_others_out_and_outlasts_an_outage(bucket, s3, monkeypatch):
    monkeypatch.setenv(PATIENCE, "1")
    with locked(bucket):
        with pytest.raises(PanoPoseError, match="another command is writing here"), locked(bucket):
            pass
        with s3.relay.outage():
            time.sleep(1)
        (bucket / "result").write_text("")
        guard = guard_of(bucket)
        guard()
    assert keys(bucket) == {"result"}
    with locked(bucket), pytest.raises(StorageError, match="took this folder over"):
        guard()


def test_the_lease_of_a_killed_process_on_this_machine_is_taken_at_once(bucket):
    with holding(bucket, **{PATIENCE: "600"}):
        pass
    started = time.monotonic()
    with locked(bucket):
        assert time.monotonic() - started < 60


def test_a_holder_on_another_machine_is_waited_out_and_then_stops(bucket, tmp_path):
    """With a temporary folder of its own, a process leaves no sign of life here."""
    with holding(bucket, TMPDIR=str(tmp_path), **{PATIENCE: "4"}) as holder:
        with pytest.raises(PanoPoseError, match="another command is writing here"), locked(bucket):
            pass
        holder.send_signal(signal.SIGSTOP)
        time.sleep(0.5)
        with locked(bucket):
            holder.send_signal(signal.SIGCONT)
            assert "another command took this folder over" in holder.communicate(timeout=60)[1].splitlines()[-1]
            guard_of(bucket)()


def test_a_holder_that_lost_its_lease_writes_nothing_more(bucket, s3, monkeypatch):
    monkeypatch.setenv(PATIENCE, "1")
    rival = json.dumps({"holder": "rival", "term_s": 60})
    with pytest.raises(StorageError, match="took this folder over"), locked(bucket):
        s3.client().put_object(Bucket=BUCKET, Key=f"{bucket.name}/.lock", Body=rival)
        for _ in range(500):
            time.sleep(0.02)
    with pytest.raises(StorageError, match="took this folder over"):
        (bucket / "late").write_text("")
    assert keys(bucket) == {".lock"}
    assert (bucket / ".lock").read_text() == rival


def test_a_source_is_listed_once_and_only_the_ends_of_its_images_are_read(bucket, monkeypatch):
    noise, count = np.random.default_rng(0).integers(0, 256, (512, 1024, 3), np.uint8), 40
    jpeg = cv2.imencode(".jpg", noise)[1].tobytes()
    bucket.fs.pipe({f"{bucket.path}/walk/frames/{index}.jpg": jpeg for index in range(count)})
    listings, sizes, under_way, most = Counter(), defaultdict(list), set(), 0
    call_s3, ls = PatientS3._call_s3, bucket.fs.ls

    async def counted_call(self, method, *defaults, **request):
        nonlocal most
        under_way.add(request.get("Key"))
        most = max(most, len(under_way))
        try:
            response = await call_s3(self, method, *defaults, **request)
        finally:
            under_way.discard(request.get("Key"))
        if method == "get_object":
            sizes[request["Key"]].append(response["ContentLength"])
        return response

    def counted_ls(path, **options):
        listings[path.removeprefix(bucket.path)] += 1
        return ls(path, **options)

    monkeypatch.setattr(PatientS3, "_call_s3", counted_call)
    monkeypatch.setattr(bucket.fs, "ls", counted_ls)
    intake = take_in([f"{bucket}/walk"], projection="equirectangular")
    assert (intake.camera_model, [one.length for one in intake.sequences.values()]) == ("equirectangular", [count])
    assert listings == {"/walk": 1, "/walk/frames": 1} and most > 1
    assert len(sizes) == count and max(map(sum, sizes.values())) < len(jpeg) / 5
    assert sum(len(reads) > 2 for reads in sizes.values()) <= 3  # those that are also asked for tags or alpha
