"""The PanoPose supplement's tables. `published.csv` has their digits as printed, in the order of the columns."""

import csv
from importlib.resources import files

from panopose_flows.aggregate.schema import grouped
from panopose_flows.aggregate.table import BACKBONES, DEPTH, GENERALISATION, POSE, Block, Cell, Line, Table

CREDIT = (
    "From the supplement of Tu, Cui, Zheng and Shen, PanoPose: Self-supervised Relative Pose Estimation for "
    "Panoramic Images, CVPR 2024."
)
NO_GROUND_TABLE = (
    "The ground-relative supplement (Muller and Smith, WACV 2023) shows pictures and paths, and has no table."
)
_TABLES = {
    "1": (POSE, ""),
    "2": (GENERALISATION, " The table prints PanoDepth where its text speaks of PanoPose."),
    "3": (DEPTH, ""),
    "4": (BACKBONES, ""),
}


def published_tables() -> list[Table]:
    text = (files("panopose_flows.aggregate") / "published.csv").read_text(encoding="utf-8")
    rows = grouped(csv.DictReader(text.splitlines()), lambda row: row["table"])
    return [_table(number, own) for number, own in rows.items()]


def counterparts(tables: list[Table]) -> list[Table]:
    """The published tables that have the layout of one of `tables`."""
    return [one for one in published_tables() if any(one.layout is table.layout for table in tables)]


def _table(number: str, rows: list[dict[str, str]]) -> Table:
    layout, remark = _TABLES[number]
    blocks = tuple(
        Block(test_set, tuple(map(_line, own)), train_set or None)
        for (train_set, test_set), own in grouped(rows, lambda row: (row["train_set"], row["test_set"])).items()
    )
    columns = layout.columns[: len(blocks[0].lines[0].cells)]
    return Table(f"Published, table {number}", layout, columns, blocks, CREDIT + remark)


def _line(row: dict[str, str]) -> Line:
    return Line(row["name"], tuple(Cell((float(digits),), printed=digits) for digits in row["figures"].split()))
