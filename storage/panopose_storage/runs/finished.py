"""Finds the output folders below a folder, and the finished runs among them, from listings and two small files."""

import json
import logging
import os
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any

from upath import UPath

from panopose.errors import PanoPoseError, check_version
from panopose.prefetch import in_threads
from panopose_storage.files import REQUESTS_AT_ONCE, Entry, digest, list_folder, natural_key, reading, shown, to_path
from panopose_storage.runs.folder import FORMAT_VERSION, RECORD, read_record

MAX_DEPTH = 3
"""Of folders below the parent. It ends loops of links, and keeps the search out of large trees of footage."""
_METRICS, _MODEL = "metrics.json", "model.safetensors"
_WHOLE = {RECORD, _METRICS, _MODEL, "metrics.parquet", "report.html"}


@dataclass(frozen=True)
class FoundFolder:
    path: UPath
    name: str
    """Its path below the folder that was searched."""
    entries: dict[str, Entry] = field(default_factory=dict)
    record: dict[str, Any] | None = None
    """Its `config.json`, if PanoPose wrote that."""
    problem: str | None = None
    """Why it cannot be read."""

    @property
    def is_ours(self) -> bool:
        """A table of results may have been copied without the rest."""
        return self.record is not None or not self.entries.keys().isdisjoint(("results.parquet", "metrics.parquet"))


@dataclass(frozen=True)
class FinishedRun:
    path: UPath
    name: str
    """Its path below the folder that was searched."""
    finished: datetime
    method: str
    camera_model: str
    collapsed: bool
    stamp: str
    """Changes when the run is replaced by another of its name."""
    record: dict[str, Any]
    """Its `config.json`."""


def runs_root() -> str:
    """The folder or URL that holds the runs of the deployments."""
    return os.environ.get("PANOPOSE_RUNS") or "runs"


def output_folders(root: UPath, passing_over: UPath | None = None) -> list[FoundFolder]:
    """`root` if it is PanoPose's or holds nothing that is. Else the same for each of its folders, in natural order."""

    def search(folder: UPath, below: tuple[str, ...]) -> list[FoundFolder]:
        name = "/".join(below) or folder.name
        try:
            entries = {entry.path.name: entry for entry in list_folder(folder)}
            with reading(folder / RECORD):
                record = read_record(folder) if RECORD in entries else None
        except PanoPoseError as error:  # such a folder as `lost+found` must not hide those beside it
            if not below:
                raise
            return [FoundFolder(folder, name, problem=str(error))]
        here = FoundFolder(folder, name, entries, record)
        if here.is_ours or "zarr.json" in entries or len(below) == MAX_DEPTH:
            return [here]
        children = [entry.path for entry in entries.values() if entry.is_folder]
        children = [child for child in children if str(to_path(child)) != str(passing_over)]
        threads = max(REQUESTS_AT_ONCE // 4 ** len(below), 1)  # each level's multiply those above
        found = [*chain(*in_threads(lambda child: search(child, (*below, child.name)), children, threads))]
        return found if any(one.is_ours or one.problem for one in found) else [here]

    return search(root, ())


def finished_runs(folder: str | Path | UPath) -> list[FinishedRun]:
    """Oldest first, without the trials of studies. A folder that does not exist yet holds none."""
    root = to_path(folder)
    with reading(root):
        if not root.exists():
            return []
        if not root.is_dir():
            raise PanoPoseError(f"{shown(root)}: this is a file. Name the folder that holds the runs.")
    runs = filter(None, map(_run, output_folders(root)))
    return sorted(runs, key=lambda run: (run.finished, natural_key(run.name)))


def _run(found: FoundFolder) -> FinishedRun | None:
    from panopose.config import Config  # it loads torch, which `runs_root` must not

    folder, name, record = found.path, found.name, found.record
    if record is None or record["command"] != "run" or not found.entries.keys() >= _WHOLE:
        return None
    with reading(folder / _METRICS):
        metrics, finished = (folder / _METRICS).read_bytes(), folder.fs.modified((folder / _METRICS).path)
    try:
        check_version(shown(folder), record["format_version"], FORMAT_VERSION)
        if "source" in record["inputs"]:  # only a study's trial has one
            return None
        config = Config.model_validate({key: record[key] for key in Config.model_fields})
        collapsed = bool(json.loads(metrics)["collapsed"])
    except (KeyError, TypeError, ValueError):
        logging.getLogger(__name__).warning("Left out %s: its %s or %s is damaged.", shown(folder), RECORD, _METRICS)
        return None
    stamp = digest(name, record, found.entries[_MODEL].stamp)
    return FinishedRun(folder, name, finished, config.method, config.camera_model, collapsed, stamp, record)
