import io
import json
import math
import shutil
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from panopose.errors import PanoPoseError
from panopose.evaluation.metrics import COUNTS, METRICS
from panopose_flows.nightly.flow import run_night
from panopose_flows.nightly.history import HISTORY, append_history, read_history
from panopose_flows.nightly.judging import Finding, Night, Rule, judge
from panopose_flows.nightly.page import night_page
from panopose_flows.nightly.tables import night_markdown
from panopose_storage.files import to_path
from panopose_storage.runs.finished import finished_runs
from tests.flows.planted import plant_run

RULE = Rule(0.1)


def row(day, error=1.0, **changes):
    when = datetime(2030, 1, day, tzinfo=UTC)
    return (
        {"run": f"run{day}", "stamp": f"s{day}", "weights": f"w{day}", "finished": when, "scored": when}
        | {"method": "panopose", "camera_model": "equirectangular", "test_set": "walk", "test_fingerprint": "f"}
        | {"held_out": True, "collapsed": False}
        | dict.fromkeys(METRICS)
        | dict.fromkeys(COUNTS, 0)
        | {"pairs": 100, "rre_median_deg": error}
        | changes
    )


def faults(*history, accepted=(), rule=RULE):
    return judge(history[-1], list(history), accepted, rule).faults()


def test_the_margin_counts_from_the_best_so_small_steps_add_up():
    assert not faults(row(1), row(2, 1.09))
    assert faults(row(1), row(2, 1.09), row(3, 1.18)) == [
        "rre_median_deg on walk is 1.18, the best is 1 (run1) and the limit 1.1"
    ]


def test_higher_can_be_better_and_a_best_near_zero_allows_for_noise():
    rule, best = Rule(0.1, ("depth_delta1",)), row(1, depth_delta1=0.8)
    assert not faults(best, row(2, depth_delta1=0.99), rule=rule)
    assert faults(best, row(2, depth_delta1=0.7), rule=rule)
    assert not faults(row(1, 1e-5), row(2, 0.005))
    assert faults(row(1, 0.0), row(2, 0.05))


@pytest.mark.parametrize(
    "other",
    [
        {"test_fingerprint": "g"},
        {"method": "monodepth2"},
        {"camera_model": "pinhole"},
        {"held_out": False},
        {"collapsed": True},
        {"failed_pairs": 50},
        {"rre_median_deg": math.nan},
    ],
)
def test_an_unlike_or_unsound_result_is_never_the_best(other):
    assert not faults(row(1, 0.1, **other), row(2), row(3))


@pytest.mark.parametrize(
    "broken", [{"collapsed": True}, {"failed_pairs": 11}, {"rre_median_deg": math.nan}, {"rre_median_deg": None}]
)
def test_a_broken_model_regresses_however_good_it_looks(broken):
    assert faults(row(1), row(2, 0.1, **broken))


def test_footage_without_truth_is_judged_by_its_photometric_error():
    [fault] = faults(row(1, None, photometric_mean=0.1), row(2, None, photometric_mean=0.2))
    assert fault.startswith("photometric_mean")


def test_an_accepted_model_is_the_new_baseline_unless_it_is_unsound():
    assert not faults(row(1), row(2, 2), row(3, 2.1), accepted={"s2"})
    assert "(run2)" in faults(row(1), row(2, 2), row(3, 3), accepted={"s2"})[0]
    assert "(run1)" in faults(row(1), row(2, 2, collapsed=True), row(3, 2), accepted={"s2"})[0]


@pytest.mark.parametrize("wrong", [{"margin": -1}, {"margin": math.nan}, {"metrics": ["rre"]}, {"accept": ["typo"]}])
def test_wrong_parameters_are_refused(tmp_path, wrong):
    with pytest.raises(PanoPoseError, match=f"^{next(iter(wrong))}: "):
        run_night(str(tmp_path), **wrong)


def test_the_history_keeps_its_rows_and_columns_that_it_does_not_know(tmp_path):
    out = to_path(tmp_path)
    append_history(out, [row(1)])
    pq.write_table(pq.read_table(out / HISTORY).append_column("note", pa.array(["kept"])), tmp_path / HISTORY)
    append_history(out, [row(2)])
    assert read_history(out) == [row(1, note="kept"), row(2, note=None)]


def test_a_damaged_or_newer_history_is_left_alone(tmp_path):
    newer = io.BytesIO()
    pq.write_table(pa.table({"run": ["a"]}).replace_schema_metadata({"panopose_format": "99"}), newer)
    for content, words in [(b"PAR1", "is damaged"), (newer.getvalue(), "a newer PanoPose")]:
        (tmp_path / HISTORY).write_bytes(content)
        with pytest.raises(PanoPoseError, match=words):
            append_history(to_path(tmp_path), [row(1)])
        assert (tmp_path / HISTORY).read_bytes() == content


def test_finished_runs_are_whole_and_in_the_order_in_which_they_finished(tmp_path):
    plant_run(tmp_path / "a", finished=200, collapsed=True, weights=False)
    plant_run(tmp_path / "deep" / "b", finished=100, method="ground", weights=False)
    (plant_run(tmp_path / "unfinished", weights=False) / "report.html").unlink()
    (plant_run(tmp_path / "damaged", weights=False) / "metrics.json").write_text("{")
    plant_run(tmp_path / "study" / "trial", weights=False)
    (tmp_path / "study" / "config.json").write_text(json.dumps({"format_version": 1, "command": "ablate"}))
    assert [(run.name, run.method, run.camera_model, run.collapsed) for run in finished_runs(tmp_path)] == [
        ("deep/b", "ground", "pinhole", False),
        ("a", "panopose", "equirectangular", True),
    ]


def test_a_night_without_runs_or_suitable_footage_says_so(tmp_path, monkeypatch, walk):
    monkeypatch.setenv("PANOPOSE_RUNS", str(tmp_path / "runs"))
    night = run_night(test=[walk])
    assert not night.failed and night.verdict.startswith("No run has finished")
    plant_run(tmp_path / "runs" / "car", method="ground", weights=False)
    assert "car (ground) was NOT scored" in run_night().verdict
    assert not (tmp_path / "runs" / "nightly" / "stores").exists()


def test_accepting_holds_for_one_model_even_if_its_name_is_used_again(tmp_path):
    runs, drive = str(tmp_path), {"method": "ground", "collapsed": True, "weights": False}
    plant_run(tmp_path / "car", **drive)
    assert run_night(runs).failed
    assert not run_night(runs, accept=["car"]).failed
    assert not run_night(runs).failed
    plant_run(tmp_path / "car", sources=["/other"], **drive)
    [finding] = run_night(runs, accept=["car"]).findings
    assert finding.failed
    assert not run_night(runs, accept=[finding.name_to_accept]).failed


def test_names_stay_text(tmp_path):
    name = "<script>$a_$|*b*\n"
    [run] = finished_runs(plant_run(tmp_path / name, weights=False))
    history = [row(1, run=name), row(2, 2, run=name, test_set=name, held_out=False)]
    night = Night([Finding(run, [judge(history[-1], history, (), RULE)], False, name)], history, set(), RULE, [])
    page, markdown = night_page(night).decode(), night_markdown(night)
    assert "\n" not in night.verdict
    assert "<script>" not in page + markdown and "&lt;script&gt;" in page and r"\|\*b\*" in markdown
    assert "data:image/png" in page and "trained on this footage" in page


def test_real_models_from_night_to_night(ray_cluster, walk, tmp_path):
    runs, scored = tmp_path / "runs", []

    def night(**options):
        scored.clear()
        return run_night(str(runs), staged=lambda stage: scored.append(stage) or stage, **options)

    plant_run(runs / "good", finished=100)
    first = night(test=[walk])
    assert not first.failed
    assert [(one["run"], one["pairs"], one["held_out"]) for one in first.history] == [("good", 15, True)]

    plant_run(runs / "bad", worse=True, finished=200, sources=[walk])
    second = night()
    assert second.failed and second.verdict.startswith("bad (panopose) regressed: rre_median_deg on hall-tiny")
    assert [one["held_out"] for one in second.history] == [True, False]
    quiet = night()
    assert quiet.failed and quiet.history == second.history and not scored

    # The store of the test footage gives most of its frames to training, as a run's own would.
    [store] = (runs / "nightly" / "stores").iterdir()
    shutil.copytree(store, plant_run(runs / "mended", finished=300) / "store")
    third = night()
    assert not third.failed and "It was trained on hall-tiny" in third.verdict

    shorter = shutil.copytree(walk, tmp_path / "shorter", ignore=shutil.ignore_patterns("00001*"))
    (shorter / "poses.txt").write_text("".join((shorter / "poses.txt").read_text().splitlines(True)[:-6]))
    plant_run(runs / "bad-again", worse=True, finished=400)
    assert night(test=[str(shorter)]).failed  # the best so far is scored on the new footage too

    plant_run(runs / "empty", finished=500, weights=False)
    assert "empty (panopose) regressed: it could not be scored" in night().verdict
