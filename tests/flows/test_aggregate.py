import csv
import io
import json
import math
import re
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from markdown_it import MarkdownIt
from upath import UPath

from panopose.errors import PanoPoseError
from panopose_flows.aggregate.files import FILE_NAMES, markdown, result_files, verdict
from panopose_flows.aggregate.ranking import published_tables, result_tables
from panopose_flows.aggregate.reading import find_results, read_results
from panopose_flows.aggregate.schema import SCHEMA, complete
from panopose_flows.report.metrics_files import SCHEMA as METRICS

TEST_DATA = {"test_set": "walk", "test_fingerprint": "aaaa", "held_out": True, "pairs": 10, "failed_pairs": 0}
NO_TEST_DATA = dict.fromkeys([*TEST_DATA, "system"])
HOSTILE = "=1+1 <script>x</script> a|b [l](http://x.test) www.x.test $\\bad_{%$ & #~^\n* bifuse++ 東"


def trial(label, rre, seed=0, **more):
    study = {"study": "s", "layout": "methods", "trial": f"{label}-{seed}", "label": label, "status": "finished"}
    run = {"method": "panopose", "system": "trained", "seed": seed, "steps": 1200, "batch_size": 4}
    return study | run | TEST_DATA | {"settings": json.dumps({"seed": seed}), "rre_median_deg": rre} | more


def five_point(rre, **more):
    blank = dict.fromkeys(("steps", "batch_size", "settings"))
    return trial("five-point", rre, None, method="five-point", system="five-point", **blank | more)


def write_table(path, rows, schema=SCHEMA):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows, schema), file)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(file.getvalue())
    return str(path.parent)


def write_run(folder, rre=1.0, seed=0, batch_size=2, footage="f1", schema=METRICS):
    model = {"solver_steps": 3, "rotation_steps": 4, "photometric_steps": 6}
    config = {"method": "panopose", "seed": seed, "model": model, "train": {"batch_size": batch_size}, "data": {}}
    inputs = {"footage": {"sources": ["/data/walk"], "test": [], "singles": None, "fingerprint": footage}}
    values = {"trained": rre, "untrained": 9.0, "five-point": 0.1, "constant-motion": 5.0}
    write_table(folder / "metrics.parquet", [trial("", v, seed, system=name) for name, v in values.items()], schema)
    (folder / "config.json").write_text(json.dumps({"format_version": 1, "command": "run", **config, "inputs": inputs}))
    return str(folder)


def blocks(rows, metric="rre_median_deg"):
    """The cells of one metric, by block and name."""
    found = {}
    for table in result_tables([complete(row) for row in rows]):
        for cell in table.cells.query("metric == @metric").astype(object).replace({math.nan: None}).itertuples():
            found.setdefault(" → ".join(filter(None, (cell.train_set, cell.dataset.text))), {})[cell.name] = cell
    return found


def ranks(rows, metric="rre_median_deg"):
    return {title: {name: cell.rank for name, cell in lines.items()} for title, lines in blocks(rows, metric).items()}


def test_ranks_follow_the_direction_and_ties_share_them():
    values = {"a": 0.1, "b": 0.100001, "c": 0.2, "d": 0.3, "e": None, "f": float("nan")}
    rows = [trial(name, value, depth_delta1=value) for name, value in values.items()]
    assert ranks(rows) == {"walk": {"a": 1, "b": 1, "c": 2, "d": None, "e": None, "f": None}}
    assert ranks(rows, "depth_delta1") == {"walk": {"a": None, "b": None, "c": 2, "d": 1}}
    assert ranks(rows[:2]) == {"walk": {"a": None, "b": None}}
    assert "| **0.1000** |" in markdown(rows) and "| <ins>0.2000</ins> |" in markdown(rows)
    assert verdict(rows).endswith("Lowest median rotation error: a and b, each on held-out frames.")


def test_seeds_give_a_mean_a_spread_and_a_count():
    rows = [trial("a", 1.0, 0, failed_pairs=3), trial("a", 3.0, 1), trial("a", None, 2), five_point(0.5)]
    assert "| walk | a | <ins>2.0000</ins> ± 1.4142 (n=2) | 3 | 1,200 × 4 | 3 of 30 |" in markdown(rows)
    assert rb"\shortstack[r]{\underline{2.0000}\\{\tiny $\pm$ 1.4142 (n=2)}}" in result_files(rows)["tables.tex"]
    assert "|  | five-point | **0.5000** | – | – | 0 of 10 |" in markdown(rows)


def test_repeats_of_a_seed_are_averaged_first():
    rows = [trial("a", 1.0), trial("a", 3.0, trial="again"), trial("a", 6.0, 1)]
    assert "| walk | a | 4.0000 ± 2.8284 | 2 |" in markdown(rows)


def test_other_test_data_and_seen_frames_are_ranked_apart():
    rows = [trial("a", 2.0), trial("b", 3.0), trial("c", 1.0, test_fingerprint="bbbb"), trial("d", 0.1, held_out=False)]
    assert ranks(rows) == {
        "walk #aaaa": {"a": 1, "b": 2},
        "walk #bbbb": {"c": None},
        "walk #aaaa (not held out)": {"d": None},
    }


def test_a_seed_that_outlived_a_stopped_one_is_not_ranked():
    rows = [
        trial("a", 1.0),
        trial("a", None, seed=1, status="stopped", **NO_TEST_DATA),
        trial("b", 2.0),
        trial("c", 3.0),
    ]
    assert "**2.0000**" in markdown(rows)


def test_failed_stopped_and_collapsed_trials_are_marked_and_not_ranked():
    rows = [trial("a", 2.0), trial("a", 0.1, 1, collapsed=True), trial("b", 3.0), trial("c", 0.1, collapsed=True)]
    rows += [trial("b", None, 1, status="failed", error="no memory", **NO_TEST_DATA)]
    rows += [trial("d", None, status="stopped", **NO_TEST_DATA)]
    assert {name: (cell.mean, cell.rank, cell.notes) for name, cell in blocks(rows)["walk"].items()} == {
        "a": (2.0, 1, "1 of 2 collapsed"),
        "b": (3.0, 2, "1 of 2 failed"),
        "c": (0.1, None, "collapsed"),
        "d": (None, None, "stopped"),
    }
    assert verdict(rows).startswith("6 trials on 1 test set: 2 collapsed, 1 failed, 1 stopped.")


def test_a_study_whose_trials_all_failed_has_a_report():
    files = result_files([trial("a", None, status="failed", error="no memory", **NO_TEST_DATA)], ["x: unfinished"])
    assert all(text in files["report.html"] for text in (b"1 trial: 1 failed.", b"no memory", b"x: unfinished"))
    assert b"not evaluated & a (failed)" in files["tables.tex"]


def test_cross_dataset_ranks_within_each_pair_of_sources():
    values = [("x", "a", 1.0), ("x", "b", 2.0), ("y", "a", 4.0), ("y", "b", 3.0)]
    rows = [trial(name, rre, train_set=source, train_fingerprint=source) for source, name, rre in values]
    rows += [five_point(9.0), trial("c", None, status="failed", train_set="y", **NO_TEST_DATA)]
    assert ranks([row | {"layout": "cross-dataset"} for row in rows]) == {
        "x → walk": {"a": 1, "b": 2, "five-point": None},
        "y → walk": {"a": 2, "b": 1, "c": None, "five-point": None},
    }


def test_scaled_lengths_do_not_compete_with_metres_and_a_collapse_takes_its_refinements():
    def drive(label, system, value, **more):
        return trial(label, value, **{"layout": None, "method": "ground", "system": system, "t_err_pct": value} | more)

    rows = [drive("g", "trained", 3.0), drive("g", "hem-train-test", 2.0), drive("m", "trained", 1.0, method="other")]
    rows += [drive("c", "trained", 0.2, collapsed=True), drive("c", "hem-train-test", 0.1)]
    fallen = {"c, hem-train": None, "c, hem-train-test": None}
    assert ranks(rows, "t_err_pct")["walk"] == {"g, hem-train": 2, "g, hem-train-test": 1, "m": None, **fallen}
    assert ranks(rows)["walk"] == {"g, hem-train": None, "g, hem-train-test": 2, "m": 1, **fallen}
    assert "m (lengths scaled, not metric)" in markdown(rows)


def test_without_truth_the_checks_are_shown():
    rows = [trial("a", None, photometric_mean=0.2), trial("b", None, photometric_mean=0.1)]
    assert ranks(rows, "photometric_mean") == {"walk": {"a": 2, "b": 1}}


def test_one_label_with_two_budgets_is_not_two_seeds():
    rows = [trial("a", 1.0), trial("a", 2.0, 1, steps=5)]
    assert ranks(rows) == {"walk": {"a (steps=1200)": 1, "a (steps=5)": 2}}


@pytest.fixture(scope="module")
def hostile():
    names = {"study": HOSTILE, "test_set": HOSTILE, "train_set": "@x", "rse_scale": -1.5}
    rows = [trial(HOSTILE, 1.0, **names), trial("[b--c", 2.0, **names)]
    return result_files([*rows, trial("\tf", None, status="failed", error=HOSTILE, **names)])


def test_the_page_is_last_offline_and_escaped(hostile):
    page = hostile["report.html"].decode()
    assert tuple(hostile) == FILE_NAMES and FILE_NAMES[-1] == "report.html"
    assert "<script" not in page and "&lt;script&gt;" in page
    assert re.findall(r'(?:src|href)="(\w+):', page) == ["data"]
    assert page.index('class="best"') < page.index("Published results") < page.index("0.2195")
    assert 'class="best"' not in page.partition("Published results")[2]


def test_csv_has_no_formulas_and_parquet_has_the_true_text(hostile):
    results, cells = (list(csv.DictReader(io.StringIO(hostile[n].decode()))) for n in ("results.csv", "tables.csv"))
    assert [row["label"] for row in results] == [f"'{HOSTILE}", "[b--c", "'\tf"]
    assert results[0]["train_set"] == "'@x" and b",-1.5," in hostile["results.csv"]
    assert not any(value.startswith(tuple("=+-@\t\r")) for row in cells for value in row.values())
    assert {row["rank"] for row in cells if row["origin"] == "published"} == {""}
    table = pq.read_table(io.BytesIO(hostile["results.parquet"]))
    assert table.schema.equals(SCHEMA, check_metadata=True) and table["label"][0].as_py() == HOSTILE


def test_markdown_renders_names_as_text(hostile):
    page = MarkdownIt("commonmark").enable("table").render(hostile["tables.md"].decode())
    assert " ".join(HOSTILE.split()) in page.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
    assert not re.search("<(script|a|em|li)[ >]", page)
    assert not re.search(rb"http://|www\.", hostile["tables.md"])


def test_latex_is_escaped(hostile):
    text = hostile["tables.tex"].decode()
    assert r"\$\textbackslash{}bad\_\{\%\$ \& \#\textasciitilde{}\textasciicircum{} {*} bifuse++" in text
    assert r" & {[}b-{}-c & \underline{2.0000} & " in text
    for table in text.split(r"\begin{tabular}")[1:]:
        assert len({line.count(" & ") for line in table.splitlines() if line.endswith(r"\\")}) == 1


def test_published_results_are_those_of_the_supplement():
    paper = Path(__file__).parents[3] / "shared" / "papers" / "panopose-supplement.txt"
    if not paper.exists():
        pytest.skip("the supplement is not beside the checkout")
    printed = [re.findall(r"\t(?:<u>)?(\d+\.\d+)", line) for line in paper.read_text().splitlines()]
    lines = [list(line["cell"]) for table in published_tables() for _, line in table.cells.groupby("line")]
    assert lines == [one for one in printed if one]


def test_only_runs_that_differ_in_seed_alone_share_a_label(tmp_path):
    write_run(tmp_path / "a" / "run", 1.0)
    write_run(tmp_path / "b" / "run", 2.0, seed=1)
    write_run(tmp_path / "c", 3.0, batch_size=7)
    write_run(tmp_path / "d", 4.0, footage="f2")
    rows = read_results([str(tmp_path)])
    labels = [row["label"] for row in rows if row["system"] == "trained"]
    assert labels[0] == labels[1] and len(set(labels)) == 3 and "train.batch_size=7" in labels[2]
    assert len({row["trial"] for row in rows}) == 4 and list(rows[0]) == SCHEMA.names
    assert (rows[0]["steps"], rows[0]["train_set"], rows[0]["study"]) == (10, "walk", None)
    lines = blocks(rows)["walk"]
    assert lines[f"{labels[0]}, trained"].by_seed == [1.0, 2.0]
    assert len(lines) == 8 and list(lines)[-2:] == ["five-point", "constant-motion"]


def test_what_is_reached_twice_counts_once(tmp_path):
    run = write_run(tmp_path / "run")
    study = write_table(tmp_path / "study" / "results.parquet", [trial("a", 7.0, 3)])
    own_folder = write_run(tmp_path / "study" / "trials" / "a-3", 7.0, 3)
    stale = trial("a", None, 3, status="failed", **NO_TEST_DATA)
    rows = read_results([run, study])
    write_table(tmp_path / "report" / "results.parquet", [*rows, stale])
    shutil.copytree(run, tmp_path / "zz-copy")
    assert len(rows) == 5 and read_results([run, study, run, own_folder, str(tmp_path)]) == rows


def test_a_report_below_a_parent_does_not_feed_on_itself(tmp_path):
    write_run(tmp_path / "run")
    out = write_table(tmp_path / "report" / "results.parquet", [trial("gone", 1.0)])
    assert {row["study"] for row in find_results([str(tmp_path)], out).rows} == {None}


def test_an_older_run_on_an_object_store_opens(tmp_path):
    folder = UPath(f"memory://{tmp_path.name}/runs/old")
    write_run(folder, schema=METRICS.remove(METRICS.get_field_index("depth_net")))
    assert {row["depth_net"] for row in read_results([str(folder.parent)])} == {"resnet18"}


def record(folder, **values):
    (folder / "config.json").write_text(json.dumps({"format_version": 1, "command": "run"} | values))


NEWER = SCHEMA.with_metadata({"panopose_format": "99"})
SPOILT = {
    "has not finished": lambda folder: (folder / "metrics.parquet").unlink(),
    "output of `panopose track`": lambda f: ((f / "metrics.parquet").unlink(), record(f, command="track")),
    "holds no run": lambda f: ((f / "metrics.parquet").unlink(), (f / "config.json").write_text("[]")),
    "but no config.json": lambda folder: (folder / "config.json").unlink(),
    "metrics.parquet: is damaged": lambda folder: (folder / "metrics.parquet").write_bytes(b"PAR1"),
    "config.json: is damaged": record,
    "results.parquet: is damaged": lambda f: write_table(f / "results.parquet", [trial("a", 1.0, settings="[")]),
    "config.json: a newer": lambda folder: record(folder, format_version=99),
    "results.parquet: a newer": lambda folder: write_table(folder / "results.parquet", [trial("a", 1.0)], NEWER),
}


@pytest.mark.parametrize("cause", SPOILT)
def test_a_bad_folder_is_refused_or_below_a_parent_left_out(tmp_path, cause):
    write_run(tmp_path / "good")
    bad = write_run(tmp_path / "bad", 2.0)
    SPOILT[cause](tmp_path / "bad")
    with pytest.raises(PanoPoseError, match=cause) as refusal:
        read_results([bad])
    found = find_results([str(tmp_path)])
    assert "\n" not in str(refusal.value) and found.left_out == [str(refusal.value)] and len(found.rows) == 4


def test_a_path_that_gives_no_rows_is_refused(tmp_path):
    (tmp_path / "run").mkdir()
    record(tmp_path / "run")
    for path, cause in [("none", "no such file"), ("run/config.json", "is a file"), ("", "no finished run.*run: ")]:
        with pytest.raises(PanoPoseError, match=cause):
            read_results([str(tmp_path / path)])


def test_agreement_has_its_own_table_and_what_owes_nothing_to_a_run_appears_once():
    def rows_of(label, error):
        own = {"layout": None, "photometric_mean": 0.1}
        errors = {"trained": error, "start": 0.3, "base": 0.4}
        networks = [trial(label, None, system=name, vs_stereo_single_image_mre=e, **own) for name, e in errors.items()]
        return [*networks, trial(label, None, system="stereo", depth_cover=0.7, layout=None)]

    rows = rows_of("a", 0.1) + rows_of("b", 0.2)
    titles = [table.layout.title for table in result_tables([complete(row) for row in rows])]
    assert titles == ["Agreement with stereo and the tracker", "Checks that need no truth"]
    cells = blocks(rows, "vs_stereo_single_image_mre")["walk"]
    assert list(cells) == ["a, trained", "a, start", "b, trained", "b, start", "base", "stereo"]
    assert [name for name, cell in cells.items() if cell.steps] == ["a, trained", "b, trained"]
