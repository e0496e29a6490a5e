"""What earlier nights left in `out`.

`history.parquet` has a row for each model and test set, and rows are only ever added. `choices.json` has what people
decided: the test footage and the accepted models.
"""

from typing import Any

import pandas as pd
import pyarrow as pa
from pydantic import BaseModel, ConfigDict, ValidationError
from upath import UPath

from panopose.errors import PanoPoseError, check_version
from panopose.evaluation.metrics import COUNTS, METRICS
from panopose_flows.report.metrics_files import parquet_bytes, read_parquet
from panopose_storage.files import list_folder, reading, shown, write_file
from panopose_storage.runs.finished import FinishedRun

HISTORY, CHOICES = "history.parquet", "choices.json"
FORMAT_VERSION = 1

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


def read_history(out: UPath) -> pd.DataFrame:
    """Oldest model first."""
    return _table(out / HISTORY).to_pandas().sort_values("finished", kind="stable")


def append_history(out: UPath, rows: list[dict[str, Any]]) -> None:
    """Call it while holding `out`. Columns that this version does not know are kept."""
    earlier = _table(out / HISTORY)
    write_file(out / HISTORY, parquet_bytes(pa.concat_tables([earlier, pa.Table.from_pylist(rows, earlier.schema)])))


def read_choices(out: UPath) -> Choices:
    if not _is_there(path := out / CHOICES):
        return Choices()
    with reading(path):
        content = path.read_bytes()
    try:
        choices = Choices.model_validate_json(content)
    except ValidationError:
        raise _damaged(path) from None
    check_version(shown(path), choices.format_version, FORMAT_VERSION)
    return choices


def write_choices(out: UPath, choices: Choices) -> None:
    write_file(out / CHOICES, choices.model_dump_json(indent=2) + "\n")


def _table(path: UPath) -> pa.Table:
    if not _is_there(path):
        return SCHEMA.empty_table()
    if (table := read_parquet(path, SCHEMA, set(SCHEMA.names) - METRICS.keys() - COUNTS.keys())) is None:
        raise _damaged(path)
    return table


def _is_there(path: UPath) -> bool:
    """By the listing, since `exists` also says no when an object store does not answer."""
    return any(entry.path.name == path.name for entry in list_folder(path.parent))


def _damaged(path: UPath) -> PanoPoseError:
    return PanoPoseError(f"{shown(path)}: is damaged, and was left as it is. Restore it, or move it away.")


def _with_stamp(name: str, stamp: str) -> str:
    return f"{name}@{stamp[:8]}"
