"""`metrics.json` and `metrics.parquet`, which hold the same rows. `docs/formats.md` describes them.

The tables of studies and nights extend these rows, and are written and read in the same way.
"""

import io
import json
from collections.abc import Set
from dataclasses import asdict
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from panopose.config import Config
from panopose.errors import check_version
from panopose.evaluation.metrics import COUNTS, METRICS, counts, metric_values
from panopose.evaluation.results import TRAINED, Evaluation
from panopose_storage.files import reading, shown

FORMAT_VERSION = 1

SCHEMA = pa.schema(
    {
        **dict.fromkeys(("method", "depth_net", "preset", "system", "test_set", "test_fingerprint"), pa.string()),
        **dict.fromkeys(("held_out", "collapsed"), pa.bool_()),
        **dict.fromkeys(("seed", "width", "frames"), pa.int64()),
        **dict.fromkeys(METRICS, pa.float64()),
        **dict.fromkeys(COUNTS, pa.int64()),
    },
    metadata={"panopose_format": str(FORMAT_VERSION)},
)
"""The same with and without truth, so that the tables of any runs can be stacked."""


def metric_rows(config: Config, evaluation: Evaluation) -> list[dict[str, Any]]:
    return [
        {
            "method": config.method,
            "depth_net": config.model.depth_net_name(),
            "preset": config.preset,
            "system": system,
            "test_set": test_set.name,
            "test_fingerprint": test_set.fingerprint,
            "held_out": evaluation.held_out,
            "collapsed": evaluation.collapsed and system == TRAINED,
            "seed": config.seed,
            "width": config.model.width,
            "frames": test_set.frames,
            **metric_values(result),
            **counts(result),
        }
        for test_set in evaluation.test_sets
        for system, result in test_set.systems.items()
    ]


def metrics_json(config: Config, evaluation: Evaluation) -> bytes:
    document = {
        "format_version": FORMAT_VERSION,
        "verdict": evaluation.verdict,
        "collapsed": evaluation.collapsed,
        "held_out": evaluation.held_out,
        "evaluated_on": evaluation.evaluated_on,
        "results": metric_rows(config, evaluation),
        "by_gap": [
            {"system": system, "test_set": test_set.name, "gap": gap, "pairs": one.rotation_deg.count}
            | {"rre_median_deg": one.rotation_deg.median, "translation_median_m": one.translation_m.median}
            for test_set in evaluation.test_sets
            for system, result in test_set.systems.items()
            for gap, one in (result.driving.by_gap if result.driving else {}).items()
        ],
        "figures": {
            name: {"unit": metric.unit, "alignment": metric.alignment, "count": metric.count}
            for name, metric in METRICS.items()
        },
        "split": [asdict(part) for part in evaluation.split],
        "skipped": [asdict(clip) for clip in evaluation.skipped],
    }
    return (json.dumps(document, indent=2, allow_nan=False) + "\n").encode()


def parquet_bytes(table: pa.Table) -> bytes:
    file = io.BytesIO()
    pq.write_table(table, file)
    return file.getvalue()


def read_parquet(path: UPath, schema: pa.Schema, needed: Set[str]) -> pa.Table | None:
    """The columns of `schema`, then those that it does not know. None if the file is damaged or lacks a needed one."""
    with reading(path):
        content = path.read_bytes()
    try:
        found = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
        version, known = (int(one.metadata[b"panopose_format"]) for one in (found.schema, schema))
        check_version(shown(path), version, known)
        whole = pa.schema([*schema, *(one for one in found.schema if one.name not in schema.names)], schema.metadata)
        return pa.Table.from_pylist(found.to_pylist(), whole) if needed <= set(found.column_names) else None
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError):
        return None


def flattened(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Named as `--set` takes them."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
