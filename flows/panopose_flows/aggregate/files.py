"""What `panopose report` and `panopose ablate` publish. `docs/reports.md` describes the files."""

import io
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from panopose_flows.aggregate.formats import results_csv, tables_csv, tables_latex, tables_markdown
from panopose_flows.aggregate.page import results_page
from panopose_flows.aggregate.published import counterparts
from panopose_flows.aggregate.ranking import result_tables
from panopose_flows.aggregate.schema import RESULTS, SCHEMA, Row, complete
from panopose_flows.aggregate.summary import summary, troubles
from panopose_flows.report.page import REPORT

FILE_NAMES = (RESULTS, "results.csv", "tables.md", "tables.tex", "tables.csv", REPORT)


def result_files(rows: list[Row], left_out: Sequence[str] = ()) -> dict[str, bytes]:
    """The files of `FILE_NAMES`, in that order. The page lists `left_out`."""
    rows = [complete(row) for row in rows]
    tables = result_tables(rows)
    with_published = tables + counterparts(tables)
    texts = (results_csv(rows), markdown(rows), tables_latex(with_published), tables_csv(with_published))
    contents = (_parquet(rows), *(text.encode() for text in texts), results_page(rows, tables, left_out))
    return dict(zip(FILE_NAMES, contents, strict=True))


def markdown(rows: list[Row]) -> str:
    rows = [complete(row) for row in rows]
    tables = result_tables(rows)
    return tables_markdown(summary(rows, tables), tables, counterparts(tables), troubles(rows))


def verdict(rows: list[Row]) -> str:
    """One or two sentences of plain text, on one line."""
    rows = [complete(row) for row in rows]
    return summary(rows, result_tables(rows))


def _parquet(rows: list[Row]) -> bytes:
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows, SCHEMA), file)
    return file.getvalue()
