"""`history.parquet`: a row for each model and test set. Rows are only ever added."""

import io
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ConfigDict, ValidationError
from upath import UPath

from panopose.errors import PanoPoseError
from panopose.evaluation.metrics import COUNTS, METRICS
from panopose_flows.report.page import publish
from panopose_storage.files import list_folder, reading, shown
from panopose_storage.runs.finished import FinishedRun

# JOINED: `history.parquet`: a row for each model and test set. Rows are only ever added.


HISTORY = "history.parquet"
FORMAT_VERSION = 1
Row = dict[str, Any]

SCHEMA = pa.schema(
    {
        **dict.fromkeys(("run", "stamp", "weights", "method", "camera_model"), pa.string()),
        **dict.fromkeys(("finished", "scored"), pa.timestamp("us", "UTC")),
        **dict.fromkeys(("test_set", "test_fingerprint"), pa.string()),
        **dict.fromkeys(("held_out", "collapsed"), pa.bool_()),
        **dict.fromkeys(METRICS, pa.float64()),
        **dict.fromkeys(COUNTS, pa.int64()),
    },
    metadata={"panopose_format": str(FORMAT_VERSION)},
)
_NEEDED = set(SCHEMA.names) - METRICS.keys() - COUNTS.keys()


def read_history(out: UPath) -> list[Row]:
    return _table(out).to_pylist()


def append_history(out: UPath, rows: list[Row]) -> None:
    """Call it while holding `out`. Columns that this version does not know are kept."""
    file = io.BytesIO()
    pq.write_table(_stacked(_table(out), pa.Table.from_pylist(rows, SCHEMA)), file)
    publish(out, {HISTORY: file.getvalue()})


def read_if_there(path: UPath) -> bytes | None:
    """By the listing, since `exists` also says no when an object store does not answer."""
    if not any(entry.path.name == path.name for entry in list_folder(path.parent)):
        return None
    with reading(path):
        return path.read_bytes()


def damaged(path: UPath) -> PanoPoseError:
    return PanoPoseError(f"{shown(path)}: is damaged, and was left as it is. Restore it, or move it away.")


def check_version(path: UPath, found: int) -> None:
    if found > FORMAT_VERSION:
        raise PanoPoseError(f"{shown(path)}: a newer PanoPose wrote this. Upgrade PanoPose.")


def _table(out: UPath) -> pa.Table:
    path = out / HISTORY
    if (content := read_if_there(path)) is None:
        return SCHEMA.empty_table()
    try:
        table = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
        check_version(path, int((table.schema.metadata or {})[b"panopose_format"]))
        if not set(table.column_names) >= _NEEDED:
            raise damaged(path)
        return _stacked(SCHEMA.empty_table(), table)
    except (pa.ArrowException, OSError, ValueError, KeyError):
        raise damaged(path) from None


def _stacked(*tables: pa.Table) -> pa.Table:
    return pa.concat_tables(tables, promote_options="default").replace_schema_metadata(SCHEMA.metadata)


# JOINED: `choices.json`: what people decided on earlier nights, namely the test footage and the accepted models.


CHOICES = "choices.json"


class Choices(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    test: list[str] = []
    accepted: dict[str, str] = {}
    """The name of each accepted run, by its stamp."""

    def accepting(self, names: list[str], newest: list[FinishedRun]) -> "Choices":
        """A name that was accepted before is passed over, so it may stay in a schedule."""
        spent = {one for stamp, name in self.accepted.items() for one in (name, _with_stamp(name, stamp))}
        known = {one: run for run in newest for one in (run.name, _with_stamp(run.name, run.stamp))}
        fresh = [name for name in names if name not in spent]
        if unknown := [name for name in fresh if name not in known]:
            choice = ", ".join(self.name_to_accept(run) for run in newest) or "none has finished"
            raise PanoPoseError(
                f"accept: {unknown[0]!r} is not the newest run of its kind. Name one that is: {choice}."
            )
        return self.model_copy(update={"accepted": self.accepted | {known[n].stamp: known[n].name for n in fresh}})

    def name_to_accept(self, run: FinishedRun) -> str:
        """A run that replaced an accepted one has its name, and so is told apart by its stamp."""
        return _with_stamp(run.name, run.stamp) if run.name in self.accepted.values() else run.name


def read_choices(out: UPath) -> Choices:
    content = read_if_there(out / CHOICES)
    try:
        choices = Choices() if content is None else Choices.model_validate_json(content)
    except ValidationError:
        raise damaged(out / CHOICES) from None
    check_version(out / CHOICES, choices.format_version)
    return choices


def write_choices(out: UPath, choices: Choices) -> None:
    publish(out, {CHOICES: (choices.model_dump_json(indent=2) + "\n").encode()})


def _with_stamp(name: str, stamp: str) -> str:
    return f"{name}@{stamp[:8]}"
