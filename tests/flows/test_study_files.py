"""From a study's file to its trials. Nothing is trained here."""

import shutil
from pathlib import Path

import pytest

from panopose.errors import PanoPoseError
from panopose_flows.studies.study import built_in_names, read_study
from panopose_flows.studies.trials import make_trials
from tests.flows.planning import plan_study


@pytest.fixture
def trials(tmp_path):
    def of(text, *overrides, kind="equirectangular"):
        (tmp_path / "mine.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return make_trials(read_study(str(tmp_path / "mine.yaml"))[1], "tiny", list(overrides), kind)

    return of


def built_in(name, *overrides):
    return make_trials(
        read_study(name)[1], "tiny", list(overrides), "pinhole" if name == "ground" else "equirectangular"
    )


def test_the_built_in_studies_hold_the_papers_rows():
    assert built_in_names() == ["components", "cross-dataset", "depth-backbones", "ground", "methods"]
    baselines = ["sfmlearner", "monodepth2", "nonlocal-dpt", "bifuse++", "five-point"]
    assert [one.label for one in built_in("methods")] == ["panopose", "panopose-paper", *baselines]
    nets = [one.config.model.depth_net_name() for one in built_in("depth-backbones")]
    assert nets == ["resnet18", "resnet34", "resnet50", "resnet101", "panoformer", "croco", "dinov2"]
    assert [one.config.camera_model for one in built_in("ground")] == ["pinhole"] * 3


@pytest.mark.parametrize("name", ["methods", "components", "cross-dataset"])
def test_compared_trials_take_equal_steps(name):
    assert {one.steps for one in built_in(name, "model.fitted_steps=7") if one.config} == {15}


@pytest.mark.parametrize("preset", ["tiny", "quick", "standard", "paper"])
def test_the_depth_nets_are_compared_with_all_else_equal(preset):
    trials = make_trials(read_study("depth-backbones")[1], preset, [], "equirectangular")
    assert len({one.config.model_dump_json(exclude={"model": {"depth_net", "pretrained"}}) for one in trials}) == 1


def test_compared_trials_take_equal_batches():
    trials = make_trials(read_study("methods")[1], "paper", [], "equirectangular")
    assert {one.config.train.batch_size for one in trials if one.config} == {8}


def test_a_camera_height_in_a_study_is_checked_as_the_option_is(trials):
    with pytest.raises(PanoPoseError, match="165: that is probably centimetres"):
        trials("set: {data.camera_height: 165}")
    assert trials("set: {data.camera_height: 1.65}")[0].config.data.camera_height == 1.65


def test_a_variants_own_settings_win_over_those_for_all():
    steps = {one.label: one.config.model.fitted_steps for one in built_in("components", "model.fitted_steps=7")}
    assert (steps["all components"], steps["no fitted labels"]) == (7, 0)


def test_variants_grid_and_seeds_multiply(trials):
    made = trials("variants: {a: , 2: {model.fusion: no}}\ngrid: {train.learning_rate: [1e-3, 0.5]}\nseeds: [3, 4]")
    found = [(one.config.model.fusion, one.config.train.learning_rate, one.config.seed) for one in made]
    assert found == [(fusion, rate, seed) for fusion in (True, False) for rate in (1e-3, 0.5) for seed in (3, 4)]
    assert made[-1].label == made[-2].label == "2, train.learning_rate=0.5"
    assert len({one.name for one in made}) == 8


def test_labels_stay_as_they_were_typed(trials):
    labels = ["1.10", "1.1", "007", "1e3", "0x10", "true", "null", "2024-01-05", "2024-13-45", "1_000"]
    assert [one.label for one in trials("variants:\n" + "".join(f"  {label}:\n" for label in labels))] == labels


def test_a_seed_on_the_command_line_replaces_the_studys():
    assert [one.config.seed for one in built_in("components", "seed=5")] == [5] * 6


def test_a_larger_random_search_keeps_the_earlier_trials(trials):
    space = "{train.learning_rate: {log_uniform: [1e-5, 1e-1]}, model.head: {choice: [solver, regression]}}"
    few, many = (trials(f"random: {{samples: {count}, space: {space}}}") for count in (3, 40))
    assert [one.name for one in few] == [one.name for one in many[:3]]
    rates = sorted(one.config.train.learning_rate for one in many)
    assert 1e-5 <= rates[0] < 1e-4 < rates[20] < 1e-2 < rates[-1] <= 1e-1
    assert {one.config.model.head for one in many} == {"solver", "regression"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_the_same_study(trials, encoding):
    text = "# été\nvariants:\n  été: {model.parallax_deg: [1, 2]}\n"
    assert trials(text.replace("\n", "\r\n").encode(encoding)) == trials(text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("seed: [0, 1]", "no key seed. Did you mean seeds?"),
        ("asha: {grace: 0.5}", "no key asha.grace. Did you mean grace_share?"),
        ("grid: {model.fusoin: [true]}", "model.fusoin: there is no such setting. Did you mean model.fusion?"),
        ("set: {model.fusoin: true}", "Did you mean model.fusion?"),
        ("variants: {a: , b: {model.hed: solver}}", "b: model.hed: there is no such setting"),
        ("grid: {model.head: [solver, regresion]}", "model.head: Input should be 'solver' or 'regression'"),
        ("grid: {method: [panopose, monodepth]}", "'monodepth' is not a method"),
        ("grid: {method: [ground]}", "ground cannot learn from equirectangular frames"),
        ("grid: {data.width: [128, 256]}", "trials share one store"),
        ("grid: {model.fusion: []}", "has no values"),
        ("set: {model: {fusion: true}}", "set.model is nested"),
        ("systems: [hem-test]", "systems: panopose has trained"),
        ("method: five-point", "nothing to train"),
        ("variants: {a: {model.head: solver}}\ngrid: {model.head: [solver]}", "varied in two places"),
        ("seeds: [0]\nseeds: [1]", "line 2: found duplicate key"),
        ("grid:\n\tmodel.fusion: [true]", "line 2"),
        ("variants: {été: }".encode("cp1252"), "not UTF-8"),
        ("method: panopose-paper\nset: {model.head: regression, train.lerning_rate: 1}", "train.lerning_rate"),
        ("equal_steps: true\ngrid: {model.photometric_steps: [5, 50]}", "would undo that"),
        ("variants: {[a, b]: }", "line 1: a key is a list"),
        ("variants: {{a: b}: }", "line 1: a key is a list or a mapping"),
        ("equal_steps: !!bool perhaps", "line 1: this is no bool"),
        ("%YAML 1.7\n---\nseeds: [0]", "cannot be parsed"),
        pytest.param("seeds: " + "[" * 600, "Mend the YAML", id="nested"),
        ("", "it is empty"),
        ("random: {samples: 1000000000, space: {seed: {uniform: [0, 1]}}}", "the limit is 1,000"),
        ("random: {samples: 2, space: {model.fitting: {}}}", "give one of choice"),
    ],
)
def test_a_mistake_is_named(trials, text, words):
    with pytest.raises(PanoPoseError) as failure:
        trials(text)
    assert words in str(failure.value)


def test_a_misspelt_key_is_refused_before_anything_is_written(walk, tmp_path):
    (study := tmp_path / "mine.yaml").write_text("grid: {model.fusoin: [true, false]}")
    with pytest.raises(PanoPoseError, match=r"mine\.yaml: .*model\.fusoin"):
        plan_study(str(study), [walk], str(tmp_path / "out"), "tiny")
    assert not (tmp_path / "out").exists()


def test_a_cross_dataset_study_needs_sources_that_are_apart(walk, tmp_path):
    shutil.copytree(walk, inner := Path(tmp_path / "all" / "one"))
    for sources, words in [([walk], "two or more"), ([str(inner), str(inner.parent)], "lies in two sources")]:
        with pytest.raises(PanoPoseError, match=words):
            plan_study("cross-dataset", sources, str(tmp_path / "out"), "tiny")
