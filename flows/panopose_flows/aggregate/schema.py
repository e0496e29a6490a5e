"""`results.parquet`: a row for each trial or run, test set and system. `docs/formats.md` describes it.

Also which rows are one trial, which trials are seeds of each other, and names that tell the others apart.
"""

import json
import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

import pyarrow as pa

from panopose.evaluation.results import BASE, CONSTANT_MOTION, FITTED, FIVE_POINT, PRIORS, STEREO
from panopose.methods import variants_of
from panopose_flows.report.metrics_files import SCHEMA as METRICS_SCHEMA
from panopose_flows.report.metrics_files import flattened

FORMAT_VERSION = 1
RESULTS = "results.parquet"
FINISHED, FAILED, STOPPED, COLLAPSED = "finished", "failed", "stopped", "collapsed"
BASELINES = (BASE, STEREO, FIVE_POINT, CONSTANT_MOTION)
"""Systems that owe nothing to the run that scored them."""

SCHEMA = pa.schema(
    [
        *(pa.field(name, pa.string()) for name in ("study", "layout", "trial", "label", "status", "error")),
        *(pa.field(name, pa.string()) for name in ("train_set", "train_fingerprint", "settings")),
        pa.field("steps", pa.int64()),
        pa.field("batch_size", pa.int64()),
        *METRICS_SCHEMA,
    ],
    metadata={"panopose_format": str(FORMAT_VERSION)},
)

Row = dict[str, Any]
T = TypeVar("T")


def complete(row: Row) -> Row:
    """Every column of the schema, with null for what is missing or not finite."""
    whole = {name: _storable(row.get(name)) for name in SCHEMA.names}
    return whole | {"status": whole["status"] or FINISHED, "label": whole["label"] or whole["method"] or "unnamed"}


def _storable(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # a folder's name need not be valid Unicode
    return None if isinstance(value, float) and not math.isfinite(value) else value


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> dict[Any, list[T]]:
    """In the order in which the groups first appear."""
    groups: dict[Any, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def recipe(row: Row) -> dict[str, str]:
    """All that seeds have in common, with what a reader would first want to know first."""
    settings = {key: value for key, value in flattened(json.loads(row["settings"] or "{}")).items() if key != "seed"}
    return {
        **_known(row, "method", "preset", "depth_net", "train_set"),
        **{key: value if isinstance(value, str) else json.dumps(value) for key, value in settings.items()},
        **_known(row, "steps", "batch_size", "width", "train_fingerprint"),
    }


def _known(row: Row, *columns: str) -> dict[str, str]:
    return {column: str(row[column]) for column in columns if row[column] is not None}


def trial_key(row: Row) -> tuple[Any, ...]:
    """Two studies may have one name, and so may their trials."""
    return row["study"], row["trial"], row["preset"], row["train_fingerprint"], row["settings"]


def trials(rows: list[Row]) -> list[Row]:
    """The worst row of each trial, with its `outcome`."""
    groups = grouped(rows, trial_key).values()
    worst = (max(own, key=lambda row: (row["status"] != FINISHED, bool(row["collapsed"]))) for own in groups)
    return [row | {"outcome": outcome(row)} for row in worst]


def outcome(row: Row) -> str:
    return COLLAPSED if row["status"] == FINISHED and row["collapsed"] else row["status"]


def is_of_trained_network(row: Row) -> bool:
    """Whether the row's system is the trained network, or builds on it."""
    variant = variants_of(row["method"]).get(row["system"])
    return variant.fine_tuned if variant else row["system"] not in (*PRIORS, FITTED, *BASELINES)


def told_apart(name: str, rows: list[Row]) -> list[str]:
    """`name` for each row, followed by only as much of its recipe as it takes to tell the recipes apart."""
    recipes = [recipe(row) for row in rows]
    telling: list[str] = []
    for key in dict.fromkeys(key for one in recipes for key in one):
        if _kinds(recipes, [*telling, key]) > _kinds(recipes, telling):
            telling.append(key)
    details = [", ".join(f"{key}={one[key]}" for key in telling if key in one) for one in recipes]
    return [f"{name} ({detail})" if detail else name for detail in details]


def _kinds(recipes: list[dict[str, str]], keys: list[str]) -> int:
    return len({tuple(one.get(key) for key in keys) for one in recipes})
