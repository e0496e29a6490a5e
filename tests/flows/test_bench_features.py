import json
import shlex
from string import Formatter

import pytest
from ruamel.yaml import YAML

from panopose.errors import PanoPoseError
from panopose_flows.bench.features import features, floors, table
from panopose_flows.bench.features.inputs import INPUTS
from panopose_flows.bench.features.table import EARLIER, FEATURES, USUAL, Feature, chosen
from panopose_flows.cli import app
from panopose_storage.exports import EXPORTS
from tests.flows.running import PANOPOSE, succeed
from tests.test_architecture import ROOT

NAMES = [one.name for one in FEATURES]
LINES = {line for one in FEATURES for line in (one.line, one.floor)}


def test_every_command_export_and_deployment_has_a_row():
    commands = {name for name in app if not name.startswith("-")} - {"bench"}
    assert "track" in commands and commands <= {name.partition("/")[0] for name in NAMES}
    assert {f"export/{name}" for name in EXPORTS} <= {*NAMES}
    deployments = YAML(typ="safe").load(ROOT / "prefect.yaml")["deployments"]
    assert len(chosen("deployment")) == len(deployments)
    assert len(NAMES) == len({*NAMES})


@pytest.mark.parametrize("line", sorted(LINES))
def test_a_line_names_only_what_there_is(line):
    names = {name for _, name, _, _ in Formatter().parse(line) if name}
    assert names <= {*INPUTS, *EARLIER, "run", "runs", "out", "count"}
    program, *words = shlex.split(line.replace("{count}", "2"))
    if program == "panopose":
        assert app.parse_args(words, exit_on_error=False)
    elif program == "floor":
        assert all(callable(getattr(floors, word.partition("=")[0])) for word in words)


def test_features_are_chosen_by_the_start_of_their_names():
    assert [one.name for one in chosen("s3/score, export/colmap")] == ["export/colmap", "s3/score"]
    assert len(chosen("track")) == 5 and len(chosen(USUAL)) < len(chosen("all")) == len(FEATURES)
    with pytest.raises(PanoPoseError, match="trac: there is no such feature"):
        chosen("trac")


def test_a_feature_is_timed_at_two_sizes_beside_its_floor():
    result = succeed(PANOPOSE, "bench", "features", "sync", "--json")
    [row] = json.loads(result.stdout)
    small, large = row["sizes"]
    assert large["count"] == 10 * small["count"] and row["growth"] == large["seconds"] / small["seconds"]
    assert small["ratio"] == small["seconds"] / small["floor_seconds"]
    assert "1000 poses" in result.stderr


def test_a_feature_that_fails_stops_no_other(monkeypatch, capsys):
    broken = Feature("broken", 0, "", "panopose score no no", "floor help")
    monkeypatch.setattr(table, "FEATURES", (broken, *chosen("help")))
    with pytest.raises(PanoPoseError, match="no result for broken"):
        features("all", as_json=False)
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[1:-1]] == ["help"]
