"""`results.parquet`: a row for each trial or run, test set and system. `docs/reports.md` describes it."""

import json
import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

import pyarrow as pa

from panopose.evaluation.results import CONSTANT_MOTION, FIVE_POINT
from panopose_flows.report.metrics_files import SCHEMA as METRICS

# JOINED: `results.parquet`: a row for each trial or run, test set and system. `docs/reports.md` describes it.


FORMAT_VERSION = 1
RESULTS = "results.parquet"
FINISHED, FAILED, STOPPED = "finished", "failed", "stopped"

SCHEMA = pa.schema(
    [
        *(pa.field(name, pa.string()) for name in ("study", "layout", "trial", "label", "status", "error")),
        *(pa.field(name, pa.string()) for name in ("train_set", "train_fingerprint", "settings")),
        pa.field("steps", pa.int64()),
        pa.field("batch_size", pa.int64()),
        *METRICS,
    ],
    metadata={"panopose_format": str(FORMAT_VERSION)},
)


# JOINED: Which rows are one trial, which trials are seeds of each other, and names that tell the others apart.


T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
Row = dict[str, Any]
YARDSTICKS = (FIVE_POINT, CONSTANT_MOTION)
"""Systems that owe nothing to training."""
COLLAPSED = "collapsed"


def complete(row: Row) -> Row:
    """Every column of the schema, with null for what is missing or not finite."""
    whole = {name: _storable(row.get(name)) for name in SCHEMA.names}
    return whole | {"status": whole["status"] or FINISHED, "label": whole["label"] or whole["method"] or "unnamed"}


def _storable(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # a folder's name need not be valid Unicode
    return None if isinstance(value, float) and not math.isfinite(value) else value


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """In the order in which the groups first appear."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def flattened(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Named as `--set` takes them."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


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


def recipe_key(row: Row) -> frozenset[tuple[str, str]]:
    return frozenset(recipe(row).items())


def trial_key(row: Row) -> tuple[Any, ...]:
    """Two studies may have one name, and so may their trials."""
    return row["study"], row["trial"], row["preset"], row["train_fingerprint"], row["settings"]


def outcomes(rows: list[Row]) -> list[tuple[str, Row]]:
    """For each trial: finished, failed, stopped or collapsed, and a row that says so."""
    worst = [
        max(own, key=lambda row: (row["status"] != FINISHED, bool(row["collapsed"])))
        for own in grouped(rows, trial_key).values()
    ]
    return [(outcome(row), row) for row in worst]


def outcome(row: Row) -> str:
    return COLLAPSED if row["status"] == FINISHED and row["collapsed"] else row["status"]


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
