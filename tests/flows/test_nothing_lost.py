"""Changed results and inputs outlast every command. To be quick, `track` is given true poses and no range."""

import json
import os
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest

from panopose.errors import PanoPoseError
from panopose_flows import flows
from panopose_flows import track as command
from panopose_flows.aggregate.files import FILE_NAMES
from panopose_flows.aggregate.reading import plan_report
from panopose_flows.report.page import publishing
from panopose_flows.stages import run as stages
from panopose_flows.sync import sync
from panopose_flows.track import writing
from panopose_storage.runs import ledger
from panopose_storage.runs.folder import OutputFolder, check_spared
from panopose_storage.runs.ledger import LEDGER
from tests.clips import write_folder, write_video
from tests.flows.planning import plan_run, plan_study
from tests.flows.running import names
from tests.flows.test_aggregate import trial
from tests.storage.test_export_parts import broken_walk
from tests.true_walk import TrueDense, rendered

MODEL, IMAGE, OTHER_IMAGE = "colmap/sparse/0/images.bin", "colmap/images/1.jpg", "colmap/images/2.jpg"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("source") / "walk", rendered()[1])


@pytest.fixture
def track(source, monkeypatch, capsys):
    def run(out, source=source, exports=("colmap",), **options):
        """Returns the lines about what was kept."""
        command.track(str(source), str(out), exports=list(exports), overrides=["auto_mask=false"], **options)
        return [line for line in capsys.readouterr().err.splitlines() if line.startswith("Kept")]

    monkeypatch.setattr(command, "_tracked", lambda *_: broken_walk())
    monkeypatch.setattr(writing, "Dense", lambda *_: TrueDense())
    monkeypatch.setattr(writing, "keep_preview", lambda *_: None)
    return run


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.slow)])
def out(request, tmp_path):
    return tmp_path / "out" if request.param == "disk" else request.getfixturevalue("bucket") / "out"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("."))
    return {str(path).removeprefix(f"{folder}/"): path.read_bytes() for path in files}


def edit(path):
    """It keeps its size."""
    path.write_bytes(content := path.read_bytes()[::-1])
    return content


def forget_digests(out):
    """As a folder was written before there were any."""
    (out / LEDGER).unlink()
    for name in (".colmap.json", ".parts.json"):
        listed = json.loads((out / name).read_text())
        (out / name).write_text(json.dumps({"recipe": listed["recipe"], "files": list(listed["files"])}))


@pytest.mark.parametrize("has_digests", [True, False])
def test_an_edited_model_is_kept_and_its_deleted_image_stays_away(track, out, has_digests):
    track(out)
    if not has_digests:
        forget_digests(out)
    first = contents(out)
    for name in (MODEL, "trajectory.txt", "report.html", "parts/2.txt"):
        edit(out / name)
    (out / IMAGE).unlink()
    edited = contents(out)
    for _ in range(2):
        said = "\n".join(track(out))
        assert contents(out) == edited
        assert all(name in said for name in (MODEL, IMAGE, "trajectory.txt", "report.html"))
    assert not track(out, overwrite=True)
    assert contents(out) == first


@pytest.mark.parametrize("has_digests", [True, False])
def test_what_is_missing_comes_back_beside_a_retouched_image(track, out, has_digests):
    track(out)
    if not has_digests:
        forget_digests(out)
    expected = contents(out) | {OTHER_IMAGE: edit(out / OTHER_IMAGE)}
    for name in (IMAGE, "trajectory.txt", "parts/2.txt"):
        (out / name).unlink()
    [said] = track(out)
    assert OTHER_IMAGE in said
    assert contents(out) == expected


def test_removing_an_edit_or_its_folder_has_it_written_again(track, tmp_path):
    track(tmp_path)
    first = contents(tmp_path)
    edit(tmp_path / MODEL)
    with pytest.raises(PanoPoseError, match="written with --max-frames 300"):
        track(tmp_path, max_frames=2)
    (tmp_path / MODEL).unlink()
    assert not track(tmp_path)
    assert contents(tmp_path) == first
    shutil.rmtree(tmp_path / "colmap")
    track(tmp_path, max_frames=2)
    assert len(names(tmp_path / "colmap/images")) == 2


def test_overwrite_leaves_no_empty_model_behind(track, tmp_path):
    track(tmp_path)
    track(tmp_path, max_frames=2, overwrite=True)
    assert names(tmp_path / "colmap/sparse") == {"0"}


def test_an_unchanged_export_is_not_read_again_and_a_copy_only_once(track, tmp_path, monkeypatch):
    track(tmp_path / "out")
    read, digest = [], ledger._digest
    monkeypatch.setattr(ledger, "_digest", lambda path: read.append(path.suffix) or digest(path))
    copy = shutil.copytree(tmp_path / "out", tmp_path / "copy", copy_function=shutil.copy)
    for folder, images_read in ((tmp_path / "out", 0), (copy, 6), (copy, 6)):
        assert not track(folder)
        assert read.count(".jpg") == images_read


@pytest.mark.parametrize("moves", [0, 1, 2, 5, 14])
def test_a_command_that_was_interrupted_while_it_placed_files_resumes(track, tmp_path, monkeypatch, moves):
    def interrupted(file, path):
        if not next(left, False):
            raise KeyboardInterrupt
        move(file, path)

    track(tmp_path / "whole")
    left, move = iter([True] * moves), ledger.move
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ledger, "move", interrupted)
        track(tmp_path / "out")
    assert not track(tmp_path / "out")
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


def test_an_export_that_was_half_replaced_does_not_pass_for_whole(track, tmp_path, monkeypatch):
    def interrupted(file, path):
        if path.suffix == ".bin":
            raise KeyboardInterrupt
        move(file, path)

    track(tmp_path / "whole", max_frames=4)
    track(out := tmp_path / "out")
    (out / IMAGE).unlink()
    move = ledger.move
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ledger, "move", interrupted)
        track(out, max_frames=4)
    assert not track(out, max_frames=4)
    assert contents(out) == contents(tmp_path / "whole")


def publish(out, **files):
    with publishing(out, renewed_with="data") as folder:
        for name, text in files.items():
            (folder / name).write_text(text)


def test_results_are_brought_up_to_date_around_an_edit(out, capsys):
    publish(out, data="1", table="1", page="1")
    (out / "table").write_text("mine")
    for text in "23":
        publish(out, data=text, table=text, page=text)
        assert contents(out) == {"data": text.encode(), "table": b"mine", "page": text.encode()}
        assert str(out / "table") in capsys.readouterr().err


def test_results_without_digests_are_copied_aside_once_there_are_new_ones(out):
    publish(out, data="1", table="mine")
    (out / LEDGER).unlink()
    publish(out, data="1", table="1")
    assert contents(out) == {"data": b"1", "table": b"mine"}
    publish(out, data="2", table="2")
    found = contents(out)
    assert (found.pop("data"), found.pop("table"), list(found.values())) == (b"2", b"2", [b"mine"])


def test_an_export_is_no_source_for_its_own_folder(track, out):
    track(out)
    first = contents(out)
    for options in ({"overwrite": True}, {"overwrite": True, "exports": []}, {"exports": []}):
        with pytest.raises(PanoPoseError, match=r"images: this is an input.* another --out\.$"):
            track(out, out / "colmap/images", **options)
    assert contents(out) == first


def test_an_export_that_is_found_below_the_source_is_an_input_too(track, tmp_path):
    track(out := tmp_path / "out")
    (out / "report.html").unlink()  # without which it does not look like results
    first = contents(out)
    for source in (out, tmp_path):
        with pytest.raises(PanoPoseError, match="this is an input"):
            track(out, source, exports=[], overwrite=True)
    assert contents(out) == first


def test_links_and_relative_paths_hide_no_input(track, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "_tracked", lambda *_: replace(broken_walk(), ego_mask=rendered()[2][0] > -1))
    monkeypatch.chdir(tmp_path)
    track(out := tmp_path / "out")
    first, mask = contents(out), out / "colmap/masks/0.png"
    (tmp_path / "folder").symlink_to("out/colmap/images")
    (tmp_path / "other name").symlink_to("out")
    (tmp_path / "picked/frames").mkdir(parents=True)
    for name in (IMAGE, OTHER_IMAGE):
        (tmp_path / "picked/frames" / (out / name).name).symlink_to(f"../../out/{name}")
    (tmp_path / "filmed").mkdir()
    video = write_video(tmp_path / "filmed/walk.mp4", rendered()[1])
    (tmp_path / "filmed/mask.png").symlink_to(mask)
    for source in ("folder", "picked", "picked/../out/colmap/images/", "other name/colmap/images", video):
        with pytest.raises(PanoPoseError, match="this is an input"):
            track("other name", source, exports=[], overwrite=True)
    for one in (mask, mask.parent):
        with pytest.raises(PanoPoseError, match="this is an input"):
            track(out, exports=[], mask=str(one), overwrite=True)
    assert contents(out) == first


def test_no_export_is_written_among_the_users_frames(track, source, tmp_path):
    frames = shutil.copytree(source, tmp_path / "colmap/images")
    with pytest.raises(PanoPoseError, match="this is an input"):
        track(tmp_path, frames)
    assert names(tmp_path) == {"colmap"}


def test_a_source_that_is_not_touched_may_lie_in_out_or_hold_it(track, source, tmp_path):
    video = write_video(tmp_path / "walk.mp4", rendered()[1])
    frames = shutil.copytree(source, tmp_path / "frames")
    track(tmp_path / "earlier")
    linked = shutil.copytree(tmp_path / "earlier/colmap/images", tmp_path / "linked", copy_function=os.link)
    for out, one in ((tmp_path, video), (tmp_path, frames), (frames / "out", frames), (tmp_path / "earlier", linked)):
        for _ in range(2):
            track(out, one, overwrite=True)
        assert len(names(out / "colmap/images")) == 6


def test_what_a_killed_command_left_is_spared_as_an_input(track, source, tmp_path):
    with pytest.raises(PanoPoseError, match="this is an input"):
        track(tmp_path, shutil.copytree(source, tmp_path / ".partial-colmap/images"))


@pytest.mark.parametrize(
    ("source", "link"), [("a.mp4", "a.mp4.png"), ("images", "mask.png"), ("images/left", "masks/left/0.jpg.png")]
)
def test_a_mask_outside_the_source_is_an_input(tmp_path, source, link):
    for folder in ("images/left", "masks/left"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "a.mp4").touch()
    (tmp_path / link).symlink_to(target := tmp_path / "out/0.png")
    with pytest.raises(PanoPoseError, match="this is an input"):
        check_spared([str(tmp_path / source)], [target], tmp_path / "out")


def test_links_that_run_in_a_circle_end(tmp_path):
    (tmp_path / "in").mkdir()
    for name, target in (("up", ".."), ("self", "self")):
        (tmp_path / "in" / name).symlink_to(target)
    check_spared([str(tmp_path / "in")], [tmp_path / "out/file"], tmp_path / "out")


def test_a_report_and_a_graph_do_not_replace_themselves(out):
    out.mkdir()
    (out / "results.parquet").write_text("mine")
    with pytest.raises(PanoPoseError, match="this is an input"):
        plan_report([f"{out}/"], str(out), overwrite=True)
    graph = str(out / "results.parquet")
    with pytest.raises(PanoPoseError, match="the graph itself"):
        sync(graph, graph.replace("s3:", "s3a:"), "default", overwrite=True)


def test_a_report_keeps_an_edited_table_until_it_is_overwritten(tmp_path, monkeypatch):
    def report(rre, overwrite=False):
        folder = OutputFolder(tmp_path, "report", {}, FILE_NAMES, overwrite)
        with folder.claim():
            flows.publish_results(folder, [trial("ours", rre)])
        return contents(tmp_path)

    monkeypatch.setattr(flows, "_show_tables", lambda rows: None)
    first, mine = report(1.0), edit(tmp_path / "tables.tex")
    later = report(2.0)
    assert (later["tables.tex"], later["tables.md"] == first["tables.md"]) == (mine, False)
    assert report(1.0, overwrite=True)["tables.tex"] == first["tables.tex"]


def test_a_run_puts_back_its_report_beside_a_changed_model(walk, tmp_path, monkeypatch):
    def report(folder, *_):
        for name in ("metrics.json", "metrics.parquet", "report.html"):
            (folder / name).write_text(name)

    monkeypatch.setattr(stages, "publish_run_report", report)
    monkeypatch.setattr(stages, "state_of", lambda _: SimpleNamespace(history=[]))
    (tmp_path / stages.BEST).write_text("weights")
    plan = plan_run([walk], str(out := tmp_path / "out"), preset="tiny")
    stages.publish(plan, tmp_path, None)
    expected = contents(out) | {"model.safetensors": edit(out / "model.safetensors")}
    (out / "report.html").unlink()
    stages.publish(plan, tmp_path, None)
    assert contents(out) == expected
    with pytest.raises(PanoPoseError, match=r"metrics\.json: it was changed"):
        plan.begin()


def test_a_run_deletes_no_model_or_footage_that_it_starts_from(walk, tmp_path):
    plan = plan_run([walk], str(tmp_path), preset="tiny")
    with plan.folder.claim():
        frames = shutil.copytree(walk, (step := tmp_path / "checkpoints/step-00000001") / "walk")
        plan.start.save(step / "best.safetensors")
    first = contents(tmp_path)
    for source, model in ((walk, str(step / "best.safetensors")), (str(frames), None)):
        folder = plan_run([source], str(tmp_path), preset="tiny", model=model, overwrite=True).folder
        with pytest.raises(PanoPoseError, match="this is an input"), folder.claim():
            pass
    assert contents(tmp_path) == first


def test_overwriting_a_study_spares_the_users_files_in_its_trials(walk, tmp_path):
    (study := tmp_path / "mine.yaml").write_text("seeds: [0, 1]\nvariants: {ours: }")
    plan = plan_study(str(study), [walk], str(out := tmp_path / "out"), "tiny", overwrite=True)
    with plan.folder.claim():
        for folder in map(plan.folder_of, plan.trials):
            with OutputFolder(folder, "run", {}, ()).claim(), publishing(folder) as partial:
                (partial / "report.html").write_text("page")
                (folder / "checkpoints/step-00000001").mkdir(parents=True)
    inside = shutil.copy(study, folder / "checkpoints/step-00000001")
    doomed = plan_study(inside, [walk], str(out), "tiny", overwrite=True).folder
    with pytest.raises(PanoPoseError, match="this is an input"), doomed.claim():
        pass
    (folder / "notes.txt").write_text("mine")
    with plan.folder.claim():
        assert (names(out / "trials"), names(folder)) == ({folder.name}, {"notes.txt"})


def test_a_trial_keeps_the_name_under_which_it_was_saved(walk, tmp_path):
    """Or a finished study would be trained again. A new setting must leave it as it is."""
    assert plan_study("methods", [walk], str(tmp_path), "tiny").trials[0].name == "panopose-seed0-78193645"
