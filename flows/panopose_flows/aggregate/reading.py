"""Gather the rows of runs, studies and earlier reports, each once."""

import json
import logging
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from upath import UPath

from panopose.errors import PanoPoseError, check_version
from panopose.evaluation.metrics import METRICS
from panopose_flows.aggregate.files import FILE_NAMES
from panopose_flows.aggregate.schema import (
    FINISHED,
    RESULTS,
    SCHEMA,
    Row,
    complete,
    grouped,
    is_of_trained_network,
    recipe,
    told_apart,
    trial_key,
)
from panopose_flows.report.metrics_files import SCHEMA as METRICS_SCHEMA
from panopose_flows.report.metrics_files import flattened, read_parquet
from panopose_storage.files import describe, digest, of_each, shown, to_path
from panopose_storage.runs.finished import FoundFolder, output_folders
from panopose_storage.runs.folder import FORMAT_VERSION, RECORD, OutputFolder, check_spared, output_path

METRICS_FILE = "metrics.parquet"
RUN_ID_LENGTH = 8
"""A run's `trial` ends in so many digits of a digest of its files, which a copy under another name shares."""
NOT_TRAINING_STEPS = ("solver_steps",)
_FOREIGN = "holds no run, study or report. Name the --out folder of one, or a folder above it."


@dataclass(frozen=True)
class Found:
    rows: list[Row]
    left_out: list[str]
    """A line for each folder below a parent that gave no rows, with the reason."""


def plan_report(folders: list[str], out: str, overwrite: bool) -> tuple[OutputFolder, Found]:
    """A report of the same folders is brought up to date. One of others is kept, unless it is to be overwritten."""
    record = {"inputs": {"folders": sorted({shown(to_path(folder)) for folder in folders})}}
    path = output_path(out)
    check_spared([f"{folder}/{RESULTS}" for folder in folders], [path / RESULTS], path)
    folder = OutputFolder(path, "report", record, FILE_NAMES, overwrite, inputs=tuple(folders))
    return folder, find_results(folders, out)


def read_results(folders: list[str]) -> list[Row]:
    """The rows of `find_results`. What was left out is logged."""
    found = find_results(folders)
    for line in found.left_out:
        logging.getLogger(__name__).warning("Left out %s", line)
    return found.rows


def find_results(folders: list[str], out: str | None = None) -> Found:
    """Each folder must give rows. `out` is passed over below a parent, so that a report does not feed on itself."""
    if not folders:
        raise PanoPoseError("There is nothing to report on. Name the --out folder of a run or a study.")
    each = [_search(to_path(folder), to_path(out) if out else None) for folder in folders]
    rows = _without_repeats([row for found in each for row in found.rows])
    _label_runs([row for row in rows if row["study"] is None])
    return Found(rows, list(dict.fromkeys(line for found in each for line in found.left_out)))


def _search(root: UPath, out: UPath | None) -> Found:
    if not describe(root).is_folder:
        raise PanoPoseError(f"{shown(root)}: this is a file. Name the folder of a run or a study.")

    def read(folder: FoundFolder) -> Found:
        try:
            return Found(_folder_rows(folder), [])
        except PanoPoseError as error:
            if folder.path == root:
                raise
            return Found([], [str(error)])

    each = of_each(read, output_folders(root, passing_over=out))
    rows, left_out = [row for one in each for row in one.rows], [line for one in each for line in one.left_out]
    if not rows:
        reason = next(line for line in left_out if not line.endswith(_FOREIGN))
        raise PanoPoseError(f"{shown(root)}: holds no finished run or study. {reason}")
    return Found(rows, left_out)


def _folder_rows(folder: FoundFolder) -> list[Row]:
    path, record = folder.path, folder.record
    if not folder.is_ours:
        raise PanoPoseError(folder.problem or f"{shown(path)}: {_FOREIGN}")
    if RESULTS in folder.entries:
        return _table_rows(path / RESULTS, SCHEMA, {"trial", "label", "status", "test_fingerprint"})
    if RECORD not in folder.entries:
        raise PanoPoseError(f"{shown(path)}: has {METRICS_FILE} but no {RECORD}. Copy both files of the run.")
    if record is None or not isinstance(record["format_version"], int):
        raise _damaged(path / RECORD)
    check_version(shown(path / RECORD), record["format_version"], FORMAT_VERSION)
    if METRICS_FILE in folder.entries:
        return _run_rows(path, record)
    if (command := record["command"]) in ("run", "evaluate", "ablate", "report"):
        raise PanoPoseError(f"{shown(path)}: `panopose {command}` has not finished here. Run it again to finish.")
    raise PanoPoseError(
        f"{shown(path)}: holds the output of `panopose {command}`, which has no metrics. Name a run or a study."
    )


def _table_rows(path: UPath, schema: pa.Schema, needed: set[str]) -> list[Row]:
    if not (table := read_parquet(path, schema, needed)):
        raise _damaged(path)
    rows = [complete(row) for row in table.to_pylist()]
    for row in rows:
        if row["method"] == "panopose":  # files without this column are of the one depth-net that there was
            row["depth_net"] = row["depth_net"] or "resnet18"
        try:
            recipe(row)
        except (ValueError, AttributeError):  # the settings are no JSON object
            raise _damaged(path) from None
    return rows


def _run_rows(folder: UPath, record: dict[str, Any]) -> list[Row]:
    rows = _table_rows(folder / METRICS_FILE, METRICS_SCHEMA, {"method", "system", "test_set", "test_fingerprint"})
    try:
        run = _describe_run(record)
    except (KeyError, TypeError, AttributeError, ValueError):
        raise _damaged(folder / RECORD) from None
    trial = f"{_last_part(shown(folder))}-{digest(record, rows)[:RUN_ID_LENGTH]}"
    return [complete(row | run | {"trial": trial}) for row in rows]


def _describe_run(record: dict[str, Any]) -> Row:
    footage, start = record["inputs"]["footage"], record["inputs"].get("model")
    settings = flattened({part: record[part] for part in ("model", "train", "data")})
    stages = [name for name in record["model"] if f"_{name}".endswith("_steps") and name not in NOT_TRAINING_STEPS]
    return {
        "train_set": " + ".join(_last_part(shown(source)) for source in footage["sources"]),
        # The footage's fingerprint does not say which of its sequences were kept for the test.
        "train_fingerprint": digest(footage["fingerprint"], footage["test"]),
        "settings": json.dumps(({"starting_model": start} if start else {}) | settings, sort_keys=True),
        "steps": sum(int(record["model"][name] or 0) for name in stages),
        "batch_size": int(record["train"]["batch_size"]),
    }


def _last_part(location: str) -> str:
    return location.rstrip("/").rpartition("/")[2]


def _damaged(path: UPath) -> PanoPoseError:
    return PanoPoseError(f"{shown(path)}: is damaged, or not PanoPose's. Copy it again, or repeat its command.")


def _without_repeats(rows: list[Row]) -> list[Row]:
    """A trial that has since finished loses its failure, and one whose own folder was named is not also a run."""
    rows = [same[0] for same in grouped(rows, _identity).values()]
    finished = {trial_key(row) for row in rows if row["status"] == FINISHED}
    in_studies = {_measurement(row) for row in rows if row["study"] is not None and is_of_trained_network(row)}
    trials = {trial_key(row) for row in rows if row["study"] is None and _measurement(row) in in_studies}
    return [
        row
        for row in rows
        if trial_key(row) not in trials and (row["status"] == FINISHED or trial_key(row) not in finished)
    ]


def _identity(row: Row) -> tuple[Any, ...]:
    if row["study"] is None:
        row = row | {"trial": (row["trial"] or "")[-RUN_ID_LENGTH:], "label": None}
    return tuple(row.values())


def _measurement(row: Row) -> tuple[Any, ...]:
    return tuple(row[name] for name in ("method", "system", "seed", "test_fingerprint", *METRICS))


def _label_runs(rows: list[Row]) -> None:
    """Anew each time, since what sets a run apart depends on the runs beside it."""
    for method, own in grouped(rows, lambda row: row["method"] or row["label"]).items():
        for row, label in zip(own, told_apart(method, own), strict=True):
            row["label"] = label
