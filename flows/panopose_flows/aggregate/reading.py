"""Gather the rows of runs, studies and earlier reports, each once."""

import logging
from dataclasses import dataclass, field
from typing import Any

from upath import UPath

from panopose.errors import PanoPoseError
from panopose.evaluation.figures import FIGURES
from panopose_flows.aggregate.entries import SURVIVE_COLLAPSE
from panopose_flows.aggregate.folders import RUN_ID_LENGTH, folder_rows
from panopose_flows.aggregate.schema import FINISHED
from panopose_flows.aggregate.trials import Row, grouped, told_apart, trial_key
from panopose_storage.files import describe, list_folder, shown, to_path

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
    return tuple(row[name] for name in ("method", "system", "seed", "test_fingerprint", *FIGURES))


def _label_runs(rows: list[Row]) -> None:
    """Anew each time, since what sets a run apart depends on the runs beside it."""
    for method, own in grouped(rows, lambda row: row["method"] or row["label"]).items():
        for row, label in zip(own, told_apart(method, own), strict=True):
            row["label"] = label
