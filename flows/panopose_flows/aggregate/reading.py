"""Gather the rows of runs, studies and earlier reports, each once."""

import json
import logging
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from panopose.errors import PanoPoseError
from panopose.evaluation.metrics import METRICS
from panopose_flows.aggregate.files import FILE_NAMES
from panopose_flows.aggregate.ranking import SURVIVE_COLLAPSE
from panopose_flows.aggregate.schema import (
    FINISHED,
    FORMAT_VERSION,
    RESULTS,
    SCHEMA,
    Row,
    complete,
    flattened,
    grouped,
    recipe,
    told_apart,
    trial_key,
)
from panopose_flows.report.metrics_files import FORMAT_VERSION as METRICS_VERSION
from panopose_storage.files import describe, digest, list_folder, reading, shown, to_path
from panopose_storage.runs.folder import FORMAT_VERSION as RECORD_VERSION
from panopose_storage.runs.folder import RECORD, OutputFolder, check_spared, output_path

# JOINED: The rows of one folder: a finished run, a study or an earlier report.


METRICS_FILE = "metrics.parquet"
RUN_ID_LENGTH = 8
"""A run's `trial` ends in so many digits of a digest of its files, which a copy under another name shares."""
NOT_TRAINING_STEPS = ("solver_steps",)


def folder_rows(folder: UPath, names: set[str]) -> list[Row] | None:
    """`names` are the folder's files. None if PanoPose did not write it."""
    if RESULTS in names:
        return _table_rows(folder / RESULTS, FORMAT_VERSION, {"trial", "label", "status", "test_fingerprint"})
    record = _record(folder / RECORD, strict=METRICS_FILE in names) if RECORD in names else None
    if record is not None and METRICS_FILE in names:
        return _run_rows(folder, record)
    if METRICS_FILE in names:
        raise PanoPoseError(f"{shown(folder)}: has {METRICS_FILE} but no {RECORD}. Copy both files of the run.")
    if record is None:
        return None
    if (command := record["command"]) in ("run", "ablate", "report"):
        raise PanoPoseError(f"{shown(folder)}: `panopose {command}` has not finished here. Run it again to finish.")
    raise PanoPoseError(
        f"{shown(folder)}: holds the output of `panopose {command}`, which has no metrics. Name a run or a study."
    )


def _read(path: UPath) -> bytes:
    with reading(path):
        return path.read_bytes()


def _damaged(path: UPath) -> PanoPoseError:
    return PanoPoseError(f"{shown(path)}: is damaged, or not PanoPose's. Copy it again, or repeat its command.")


def _check_version(path: UPath, found: int, known: int) -> None:
    if found > known:
        raise PanoPoseError(f"{shown(path)}: a newer PanoPose wrote this. Upgrade PanoPose.")


def _record(path: UPath, strict: bool) -> dict[str, Any] | None:
    """Other programs have a `config.json` too, so only one that lies beside metrics has to be ours."""
    with suppress(ValueError, KeyError, TypeError):
        record = json.loads(_read(path))
        if isinstance(record["command"], str):
            _check_version(path, record["format_version"], RECORD_VERSION)
            return record
    if strict:
        raise _damaged(path)
    return None


def _table_rows(path: UPath, version: int, needed: set[str]) -> list[Row]:
    content = _read(path)
    try:
        table = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
        _check_version(path, int((table.schema.metadata or {})[b"panopose_format"]), version)
        if not (needed <= set(table.column_names) and table.num_rows):
            raise _damaged(path)
        rows = [complete(row) for row in pa.Table.from_pylist(table.to_pylist(), SCHEMA).to_pylist()]
        for row in rows:
            recipe(row)  # fails unless the settings are a JSON object
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError, AttributeError):
        raise _damaged(path) from None
    if "depth_net" not in table.column_names:
        return [row | {"depth_net": "resnet18" if row["method"] == "panopose" else None} for row in rows]
    return rows


def _run_rows(folder: UPath, record: dict[str, Any]) -> list[Row]:
    rows = _table_rows(folder / METRICS_FILE, METRICS_VERSION, {"method", "system", "test_set", "test_fingerprint"})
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


# JOINED: Gather the rows of runs, studies and earlier reports, each once.


MAX_DEPTH = 3
"""Of folders below a parent. It ends loops of links, and keeps a search out of large trees of footage."""


@dataclass
class Found:
    rows: list[Row] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """A line for each folder below a parent that gave no rows, with the reason."""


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
    each = [_named(to_path(folder), to_path(out) if out else None) for folder in folders]
    rows = _without_repeats([row for found in each for row in found.rows])
    _label_runs([row for row in rows if row["study"] is None])
    return Found(rows, list(dict.fromkeys(line for found in each for line in found.left_out)))


def _named(folder: UPath, out: UPath | None) -> Found:
    if not describe(folder).is_folder:
        raise PanoPoseError(f"{shown(folder)}: this is a file. Name the folder of a run or a study.")
    found = _search(folder, out, MAX_DEPTH)
    if found is None:
        raise PanoPoseError(_foreign(folder))
    if not found.rows:
        reasons = [line for line in found.left_out if not line.endswith(_FOREIGN)]
        raise PanoPoseError(f"{shown(folder)}: holds no finished run or study. {reasons[0]}")
    return found


_FOREIGN = "holds no run, study or report. Name the --out folder of one, or a folder above it."


def _foreign(folder: UPath) -> str:
    return f"{shown(folder)}: {_FOREIGN}"


def _search(folder: UPath, out: UPath | None, depth: int) -> Found | None:
    """None if nothing here or below is PanoPose's."""
    entries = list_folder(folder)
    if (rows := folder_rows(folder, {entry.path.name for entry in entries if not entry.is_folder})) is not None:
        return Found(rows)
    children = [entry.path for entry in entries if entry.is_folder and depth and str(to_path(entry.path)) != str(out)]
    below = [_below(child, out, depth - 1) for child in children]
    if not any(below):
        return None
    each = [found or Found(left_out=[_foreign(child)]) for child, found in zip(children, below, strict=True)]
    return Found([row for one in each for row in one.rows], [line for one in each for line in one.left_out])


def _below(folder: UPath, out: UPath | None, depth: int) -> Found | None:
    try:
        return _search(folder, out, depth)
    except PanoPoseError as error:
        return Found(left_out=[str(error)])


def _without_repeats(rows: list[Row]) -> list[Row]:
    """A trial that has since finished loses its failure, and one whose own folder was named is not also a run."""
    rows = [same[0] for same in grouped(rows, _identity).values()]
    finished = {trial_key(row) for row in rows if row["status"] == FINISHED}
    learned = (row for row in rows if row["system"] not in SURVIVE_COLLAPSE)
    in_studies = {_measurement(row) for row in learned if row["study"] is not None}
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


# JOINED: What `panopose report` reads and where it may write.


def plan_report(folders: list[str], out: str, overwrite: bool) -> tuple[OutputFolder, Found]:
    """A report of the same folders is brought up to date. One of others is kept, unless it is to be overwritten."""
    record = {"inputs": {"folders": sorted({shown(to_path(folder)) for folder in folders})}}
    path = output_path(out)
    check_spared([f"{folder}/{RESULTS}" for folder in folders], [path / RESULTS], path)
    folder = OutputFolder(path, "report", record, FILE_NAMES, overwrite, inputs=tuple(folders))
    return folder, find_results(folders, out)
