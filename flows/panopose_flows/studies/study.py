"""The file that describes a study. `docs/papers.md` has its keys."""

import difflib
import math
import random
import warnings
from collections.abc import Iterator
from importlib.resources import files
from itertools import product
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError, model_validator
from ruamel.yaml import YAML
from ruamel.yaml.constructor import ConstructorError, SafeConstructor
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError

from panopose.errors import PanoPoseError
from panopose.evaluation.results import TRAINED
from panopose.settings import Settings
from panopose_storage.files import reading, shown, to_path

MAX_TRIALS = 1000
MAX_BYTES = 2**20
BUILT_IN = files(__package__) / "built_in"
_TAG = "tag:yaml.org,2002:"

Scalar = bool | int | float | str | None
Value = Scalar | list[Scalar]
Changes = dict[str, Value]
"""Settings by their dotted names, as `--set` takes them. `method` and `systems` may be among them."""


class Distribution(Settings):
    choice: list[Value] | None = Field(None, min_length=1)
    uniform: tuple[float, float] | None = None
    log_uniform: tuple[PositiveFloat, PositiveFloat] | None = None

    @model_validator(mode="after")
    def _is_one(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError("give one of choice, uniform and log_uniform")
        return self

    def draw(self, generator: random.Random) -> Value:
        """To three digits, so that a table's label is the whole value."""
        share = generator.random()  # the one method whose sequence Python keeps between versions
        if self.choice:
            return self.choice[int(share * len(self.choice))]
        low, high = self.uniform or map(math.log, self.log_uniform or ())
        value = low + share * (high - low)
        return float(f"{value if self.uniform else math.exp(value):.3g}")


class RandomSearch(Settings):
    samples: int = Field(ge=1)
    space: dict[str, Distribution] = Field(min_length=1)

    def points(self) -> Iterator[Changes]:
        """Asking for more samples keeps the earlier ones."""
        for sample in range(self.samples):
            yield {key: one.draw(random.Random(f"{key} {sample}")) for key, one in self.space.items()}


class Asha(Settings):
    grace_share: float = Field(0.25, ge=0.01, lt=1)
    """The share of its steps that every trial takes."""
    reduction_factor: float = Field(2, gt=1)


class Study(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    layout: Literal["methods", "cross-dataset", "depth-backbones", "components", "ground"] | None = None
    method: str | None = None
    systems: list[str] = Field([TRAINED], min_length=1)
    set: Changes = Field({})
    variants: dict[str, Changes | None] = Field({})
    grid: dict[str, list[Value]] = Field({})
    random: RandomSearch | None = None
    seeds: list[int] = Field([0], min_length=1)
    equal_steps: bool = False
    cross_dataset: bool = False
    asha: Asha | None = None

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        searched = [*self.grid, *(self.random.space if self.random else ())]
        varied = [key for changes in self.variants.values() for key in changes or {}]
        if twice := [key for key in searched if searched.count(key) > 1 or key in varied]:
            raise ValueError(f"{twice[0]} is varied in two places. Keep one")
        if self.equal_steps and (budget := {"model.photometric_steps", "train.batch_size"} & {*searched, *varied}):
            raise ValueError(f"{min(budget)} is varied, and `equal_steps` would undo that. Keep one")
        if "seed" in self.set:
            raise ValueError("set.seed: list the seeds under `seeds`")
        if empty := [key for key, values in self.grid.items() if not values]:
            raise ValueError(f"grid.{empty[0]} has no values")
        sizes = [len(self.variants) or 1, *map(len, self.grid.values()), self.random.samples if self.random else 1]
        if (count := math.prod(sizes) * len(self.seeds)) > MAX_TRIALS:
            raise ValueError(f"it has {count:,} trials, and the limit is {MAX_TRIALS:,}. Split it")
        return self

    def points(self) -> dict[str, Changes]:
        """Every variant at every point of the grid and of the random search, by its label."""
        grid = [dict(zip(self.grid, values, strict=True)) for values in product(*self.grid.values())]
        points = {}
        for (name, changes), cell, drawn in product(
            (self.variants or {"": None}).items(), grid, self.random.points() if self.random else [{}]
        ):
            words = [value if key == "method" else f"{key}={value}" for key, value in (cell | drawn).items()]
            points[", ".join(map(str, filter(None, [name, *words])))] = (changes or {}) | cell | drawn
        return points


def built_in_names() -> list[str]:
    return sorted(file.name.removesuffix(".yaml") for file in BUILT_IN.iterdir())


def read_study(study: str) -> tuple[str, Study]:
    """A built-in study or a file, with its name."""
    if study in built_in_names():
        return study, _parse(study, (BUILT_IN / f"{study}.yaml").read_bytes())
    path = to_path(study)
    if not path.is_file():
        raise PanoPoseError(
            f"{shown(study)}: no such study. Name a YAML file, or one of {', '.join(built_in_names())}."
        )
    with reading(path), path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise PanoPoseError(f"{shown(study)}: it is over 1 MB, so it is no study. The study comes before the sources.")
    return path.stem, _parse(shown(study), content)


class _Constructor(SafeConstructor):
    """A key is a name, and stays as it was typed: YAML would take `1.10` for 1.1. Nothing in a study is a date."""

    def flatten_mapping(self, node: MappingNode) -> None:
        for key, _ in node.value:
            if not isinstance(key, ScalarNode):
                raise ConstructorError(problem="a key is a list or a mapping", problem_mark=key.start_mark)
            if key.tag != f"{_TAG}merge":
                key.tag = f"{_TAG}str"
        super().flatten_mapping(node)

    def construct_object(self, node: Node, deep: bool = False) -> Any:
        if node.tag == f"{_TAG}timestamp":
            node.tag = f"{_TAG}str"
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError):
            problem = f"this is no {str(node.tag).removeprefix(_TAG)}"
            raise ConstructorError(problem=problem, problem_mark=node.start_mark) from None


def _parse(name: str, content: bytes) -> Study:
    try:
        return Study.model_validate(_load(name, content))
    except ValidationError as error:
        raise PanoPoseError(f"{name}: {_explain(error)}.") from None


def _load(name: str, content: bytes) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        with warnings.catch_warnings(action="ignore"):
            return yaml.load(content)
    except Exception as error:  # the parser also fails by assertions and by recursion
        line = f", line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        cause = getattr(error, "problem", None) or f"it cannot be parsed ({type(error).__name__})"
        if isinstance(error, ReaderError):
            cause = "it is not UTF-8 text, or has a control character"
        raise PanoPoseError(f"{name}{line}: {' '.join(cause.split())[:200]}. Mend the YAML.") from None


def _explain(error: ValidationError) -> str:
    first = min(error.errors(), key=lambda one: one["type"] != "extra_forbidden")
    key = ".".join(map(str, first["loc"]))
    if first["type"] == "extra_forbidden":
        kinds: tuple[type[BaseModel], ...] = (Study, RandomSearch, Distribution, Asha)
        known = [name for kind in kinds for name in kind.model_fields]
        [closest] = difflib.get_close_matches(str(first["loc"][-1]), known, n=1, cutoff=0)
        return f"there is no key {key}. Did you mean {closest}? Settings go under `set`"
    if first["type"] == "model_type" and not key:
        return "it is empty, or not a mapping of keys such as `variants` or `grid`"
    found: Any = first["input"]
    if isinstance(found, dict) and first["type"] == "bool_type":
        return f"{key.removesuffix('.bool')} is nested. Write a setting by its dotted name, as in `model.head`"
    return f"{key}: " * bool(key) + first["msg"].removeprefix("Value error, ")
