import json
import subprocess
import sys

import pytest

from panopose.errors import PanoPoseError
from panopose_storage.files import replacing
from panopose_storage.runs.checkpoints import Checkpoints
from panopose_storage.runs.folder import OutputFolder, output_path
from tests.flows.running import names


def folder(path, rate=0.1, command="run", overwrite=False):
    return OutputFolder(path, command, {"train": {"rate": rate}}, ("report.html", "depth/*.npy"), overwrite)


def enter(output):
    with output.claim():
        pass


@pytest.fixture
def used(tmp_path):
    with folder(tmp_path).claim():
        (tmp_path / "depth").mkdir()
        for name in ("report.html", "depth/0.npy", "depth/mine.png", "notes.txt"):
            (tmp_path / name).write_text(name)
    return tmp_path


def test_the_same_record_keeps_the_results(used):
    enter(folder(used))
    assert (used / "report.html").read_text() == "report.html"
    assert json.loads((used / "config.json").read_text())["format_version"] == 1


def test_another_record_is_refused_with_what_differs(used):
    with pytest.raises(PanoPoseError, match=r"train.rate was 0.1 and is now 0.2.*--overwrite"):
        enter(folder(used, rate=0.2))
    assert json.loads((used / "config.json").read_text())["train"] == {"rate": 0.1}


def test_a_setting_that_a_later_version_added_counts_as_its_default(used):
    def later(decay):
        record = {"train": {"rate": 0.1, "decay": decay}, "new": {"size": 1}}
        return OutputFolder(used, "run", record, ("report.html",), defaults={"train": {"decay": 0}, "new": {"size": 1}})

    with pytest.raises(PanoPoseError, match=r"train.decay was 0 and is now 0.5"):
        enter(later(0.5))
    saved = (used / "config.json").read_bytes()
    enter(later(0))
    assert (used / "report.html").exists()
    assert (used / "config.json").read_bytes() == saved


def test_a_run_may_go_on_with_another_accumulation(used):
    enter(OutputFolder(used, "run", {"train": {"rate": 0.1, "accumulation": 4}}, ("report.html",)))
    assert (used / "report.html").exists()


def test_overwrite_deletes_our_results_and_nothing_else(used):
    enter(folder(used, rate=0.2, overwrite=True))
    assert names(used) - {".lock"} == {"config.json", "depth", "notes.txt"}
    assert names(used / "depth") == {"mine.png"}


def test_a_command_that_left_no_results_needs_no_overwrite(tmp_path):
    enter(folder(tmp_path))
    enter(folder(tmp_path, rate=0.2))
    assert json.loads((tmp_path / "config.json").read_text())["train"] == {"rate": 0.2}


@pytest.mark.parametrize("name", ["config.json", "report.html"])
def test_even_overwrite_spares_the_files_of_others(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(PanoPoseError, match=f"{name}: PanoPose did not write this"):
        enter(folder(tmp_path, overwrite=True))
    assert names(tmp_path) == {name}


def test_one_command_does_not_replace_the_results_of_another(used):
    with pytest.raises(PanoPoseError, match="results of `panopose run`"):
        enter(folder(used, command="track", overwrite=True))


def test_a_newer_format_is_refused(used):
    (used / "config.json").write_text('{"format_version": 99, "command": "run"}')
    with pytest.raises(PanoPoseError, match="newer PanoPose"):
        enter(folder(used, overwrite=True))


def test_out_must_be_a_local_folder_or_on_s3(used):
    with pytest.raises(PanoPoseError, match=r"notes\.txt: this is a file"):
        enter(folder(used / "notes.txt" / "run"))
    for out in ("", "memory://run", "s3://"):
        with pytest.raises(PanoPoseError, match="local folder"):
            output_path(out)


def test_a_lock_blocks_until_its_holder_is_killed(used):
    hold = (
        "import pathlib, sys; from panopose_storage.remote.locks import locked\n"
        "with locked(pathlib.Path(sys.argv[1])): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold, used], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(PanoPoseError, match="another command is writing here"):
            enter(folder(used))
        holder.kill()
    enter(folder(used))


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "file") as partial:
        partial.write_text("ne")
        raise KeyboardInterrupt
    assert names(tmp_path) == {"file"}
    assert (tmp_path / "file").read_text() == "old"


def test_a_checkpoint_is_seen_only_when_whole_and_the_old_can_then_go(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    (tmp_path / ".partial").mkdir()
    (tmp_path / ".partial" / "left by a killed run").touch()
    assert checkpoints.latest() is None
    for step in (9, 10):
        with checkpoints.writing(step) as partial:
            (partial / "state").write_text(str(step))
    with pytest.raises(KeyboardInterrupt), checkpoints.writing(11) as partial:
        (partial / "state").write_text("1")
        assert checkpoints.latest().name == "step-00000010"
        raise KeyboardInterrupt
    assert names(checkpoints.keep_latest()) == {"state"}
    assert names(tmp_path) == {"step-00000010"}
