"""Find the finished runs below a folder, from listings and two small files of each."""

import json
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from upath import UPath

from panopose.errors import PanoPoseError
from panopose_storage.files import Entry, digest, list_folder, natural_key, reading, shown, to_path
from panopose_storage.runs.folder import FORMAT_VERSION, RECORD

MAX_DEPTH = 3
"""Of folders below the parent. It ends loops of links, and keeps the search out of large trees of footage."""
_METRICS, _MODEL = "metrics.json", "model.safetensors"
_WHOLE = {RECORD, _METRICS, _MODEL, "metrics.parquet", "report.html"}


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


def finished_runs(folder: str | Path | UPath) -> list[FinishedRun]:
    """Oldest first, without the trials of studies. A folder that does not exist yet holds none."""
    root = to_path(folder)
    with reading(root):
        root.fs.invalidate_cache()
        if not root.exists():
            return []
        if not root.is_dir():
            raise PanoPoseError(f"{shown(root)}: this is a file. Name the folder that holds the runs.")
    return sorted(_search(root, ()), key=lambda run: (run.finished, natural_key(run.name)))


def _search(folder: UPath, below: tuple[str, ...]) -> Iterator[FinishedRun]:
    entries = {entry.path.name: entry for entry in list_folder(folder)}
    record = _document(folder / RECORD) if RECORD in entries else {}
    if {"format_version", "command"} <= record.keys():
        is_run = record["command"] == "run" and entries.keys() >= _WHOLE
        if is_run and (run := _run(folder, "/".join(below) or folder.name, record, entries[_MODEL])):
            yield run
    elif "zarr.json" not in entries and len(below) < MAX_DEPTH:
        for name, entry in entries.items():
            if entry.is_folder:
                yield from _search_if_readable(entry.path, (*below, name))


def _search_if_readable(folder: UPath, below: tuple[str, ...]) -> Iterator[FinishedRun]:
    """Such a folder as `lost+found` must not hide the runs beside it. An object store's outage is still raised."""
    if folder.protocol or os.access(folder.path, os.R_OK | os.X_OK):
        yield from _search(folder, below)


def _run(folder: UPath, name: str, record: dict[str, Any], model: Entry) -> FinishedRun | None:
    from panopose.config import Config  # it loads torch, which `runs_root` must not

    metrics = _document(folder / _METRICS)
    try:
        if record["format_version"] > FORMAT_VERSION:
            raise PanoPoseError(f"{shown(folder)}: a newer PanoPose wrote this. Upgrade PanoPose.")
        if "source" in record["inputs"]:  # only a study's trial has one
            return None
        config = Config.model_validate({key: record[key] for key in Config.model_fields})
        collapsed = bool(metrics["collapsed"])
    except (KeyError, TypeError, ValueError):
        logging.getLogger(__name__).warning("Left out %s: its %s or %s is damaged.", shown(folder), RECORD, _METRICS)
        return None
    with reading(folder):
        finished = folder.fs.modified((folder / _METRICS).path)
    stamp = digest(name, record, model.stamp)
    return FinishedRun(folder, name, finished, config.method, config.camera_model, collapsed, stamp, record)


def _document(path: UPath) -> dict[str, Any]:
    """Empty unless the file holds a JSON object."""
    with reading(path):
        try:
            document = json.loads(path.read_bytes())
        except (ValueError, IsADirectoryError):
            return {}
    return document if isinstance(document, dict) else {}
