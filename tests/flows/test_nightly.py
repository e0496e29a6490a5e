import io
import json
import math
import re
import shutil
from datetime import UTC, datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from panopose.errors import PanoPoseError
from panopose.evaluation.metrics import COUNTS, METRICS
from panopose_flows.nightly.history import HISTORY, SCHEMA, append_history, read_history
from panopose_flows.nightly.judging import Finding, Night, Rule, judge
from panopose_flows.nightly.page import night_markdown, night_page
from panopose_flows.plan import Unsuccessful
from panopose_flows.runtime.prefect_server import prefect_server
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


def frame(rows):
    return pa.Table.from_pylist(list(rows), SCHEMA).to_pandas()


def faults(*rows, accepted=(), rule=RULE):
    return judge(frame(rows).iloc[-1], frame(rows), accepted, rule).faults()


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    """Runs the flow, and gives whether it failed, and its verdict."""

    def run(runs=None, **parameters):
        try:
            return False, nightly(runs and str(runs), **parameters)
        except Unsuccessful as failure:
            return True, str(failure)

    with pytest.MonkeyPatch.context() as patch:
        home = tmp_path_factory.mktemp("prefect")
        patch.setenv("PREFECT_HOME", str(home))
        patch.setenv("PREFECT_PROFILES_PATH", str(home / "profiles.toml"))
        with prefect_server():
            from panopose_flows.nightly.flow import nightly  # Prefect reads its settings on import

            yield run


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


def test_a_row_is_not_judged_on_a_metric_that_is_newer_than_it():
    rule, best = Rule(0.1, ("wide_right",)), row(1, wide_right=0.9, wide_pairs=30)
    assert faults(best, row(2, wide_right=0.7, wide_pairs=30), rule=rule)
    assert faults(best, row(2), rule=rule)
    assert not faults(best, row(2, wide_pairs=None), rule=rule)


def test_footage_without_truth_is_judged_by_its_photometric_error():
    [fault] = faults(row(1, None, photometric_mean=0.1), row(2, None, photometric_mean=0.2))
    assert fault.startswith("photometric_mean")


def test_a_drive_without_truth_is_judged_against_the_tracker():
    def drive(day, missed, photometric):
        return row(
            day, None, camera_model="pinhole", vs_tracker_translation_median_m=missed, photometric_mean=photometric
        )

    assert not faults(drive(1, 0.17, 0.116), drive(2, 0.04, 0.139))
    assert faults(drive(1, 0.04, 0.139), drive(2, 0.17, 0.116))[0].startswith("vs_tracker_translation_median_m")


def test_an_accepted_model_is_the_new_baseline_unless_it_is_unsound():
    assert not faults(row(1), row(2, 2), row(3, 2.1), accepted={"s2"})
    assert "(run2)" in faults(row(1), row(2, 2), row(3, 3), accepted={"s2"})[0]
    assert "(run1)" in faults(row(1), row(2, 2, collapsed=True), row(3, 2), accepted={"s2"})[0]


@pytest.mark.parametrize("wrong", [{"margin": -1}, {"margin": math.nan}, {"metrics": ["rre"]}, {"accept": ["typo"]}])
def test_wrong_parameters_are_refused(night, tmp_path, wrong):
    with pytest.raises(PanoPoseError, match=f"^{next(iter(wrong))}: "):
        night(tmp_path, **wrong)


def test_the_history_keeps_its_rows_and_columns_that_it_does_not_know(tmp_path):
    out = to_path(tmp_path)
    append_history(out, [row(1)])
    pq.write_table(pq.read_table(out / HISTORY).append_column("note", pa.array(["kept"])), tmp_path / HISTORY)
    append_history(out, [row(2)])
    assert pq.read_table(out / HISTORY).to_pylist() == [row(1, note="kept"), row(2, note=None)]
    assert pq.read_schema(out / HISTORY).metadata == SCHEMA.metadata and list(read_history(out).run) == ["run1", "run2"]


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


def test_a_night_without_runs_or_suitable_footage_says_so(night, tmp_path, monkeypatch, walk):
    monkeypatch.setenv("PANOPOSE_RUNS", str(tmp_path / "runs"))
    failed, verdict = night(test=walk)
    assert not failed and verdict.startswith("No run has finished")
    plant_run(tmp_path / "runs" / "car", method="ground", weights=False)
    assert "car (ground) was NOT scored" in night()[1]
    assert not (tmp_path / "runs" / "nightly" / "stores").exists()


def test_accepting_holds_for_one_model_even_if_its_name_is_used_again(night, tmp_path):
    drive = {"method": "ground", "collapsed": True, "weights": False}
    plant_run(tmp_path / "car", **drive)
    assert [night(tmp_path, accept=accept)[0] for accept in (None, "car", None)] == [True, False, False]
    plant_run(tmp_path / "car", sources=["/other"], **drive)
    failed, verdict = night(tmp_path, accept=["car"])
    assert failed
    assert not night(tmp_path, accept=re.findall(r"accept=\['(car@\w+)'\]", verdict))[0]


def test_names_stay_text(tmp_path):
    name = "<script>$a_$|*b*\n"
    [run] = finished_runs(plant_run(tmp_path / name, weights=False))
    history = frame([row(1, run=name), row(2, 2, run=name, test_set=name, held_out=False)])
    night = Night([Finding(run, [judge(history.iloc[-1], history, (), RULE)], False, name)], history, set(), RULE, [])
    page, markdown = night_page(night).decode(), night_markdown(night)
    assert "\n" not in night.verdict
    assert "<script>" not in page + markdown and "&lt;script&gt;" in page and r"\|\*b\*" in markdown
    assert "data:image/png" in page and "trained on this footage" in page


def test_footage_that_has_none_of_the_chosen_metrics_fails_the_night(tmp_path):
    [run] = finished_runs(plant_run(tmp_path, weights=False))
    history, rule = frame([row(1)]), Rule(0.1, ("t_err_pct",))
    night = Night([Finding(run, [judge(history.iloc[0], history, (), rule)], False, "a")], history, set(), rule, [])
    assert night.failed and b"none of the chosen metrics" in night_page(night)
    assert "none of the chosen metrics" in night_markdown(night)


def test_real_models_from_night_to_night(night, ray_cluster, walk, tmp_path, capfd):
    runs = tmp_path / "runs"

    def history():
        return read_history(to_path(runs / "nightly"))

    plant_run(runs / "good", finished=100)
    assert not night(runs, test=[walk])[0]
    assert history()[["run", "pairs", "held_out"]].values.tolist() == [["good", 15, True]]

    plant_run(runs / "bad", worse=True, finished=200, sources=[walk])
    failed, verdict = night(runs)
    assert failed and verdict.startswith("bad (panopose) regressed: rre_median_deg on hall-tiny")
    second = history()
    assert list(second.held_out) == [True, False]
    assert night(runs) == (True, f"{verdict} Nothing new was scored.")
    pd.testing.assert_frame_equal(history(), second)
    assert re.findall(r"^Scoring (\w+)\.$", capfd.readouterr().err, re.MULTILINE) == ["good", "bad"]

    # The store of the test footage gives most of its frames to training, as a run's own would.
    [store] = (runs / "nightly" / "stores").iterdir()
    shutil.copytree(store, plant_run(runs / "mended", finished=300) / "store")
    failed, verdict = night(runs)
    assert not failed and "It was trained on hall-tiny" in verdict

    shorter = shutil.copytree(walk, tmp_path / "shorter", ignore=shutil.ignore_patterns("00001*"))
    (shorter / "poses.txt").write_text("".join((shorter / "poses.txt").read_text().splitlines(True)[:-6]))
    plant_run(runs / "bad-again", worse=True, finished=400)
    assert night(runs, test=[str(shorter)])[0]  # the best so far is scored on the new footage too

    plant_run(runs / "empty", finished=500, weights=False)
    assert "empty (panopose) regressed: it could not be scored" in night(runs)[1]
