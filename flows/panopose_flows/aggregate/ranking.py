"""From rows to tables: what is compared with what, which values are the best, and what the paper published."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from itertools import chain
from operator import itemgetter
from typing import Any

import pandas as pd

from panopose.evaluation.metrics import METRICS
from panopose.evaluation.results import FITTED, PRIORS
from panopose.methods import variants_of
from panopose_flows.aggregate import layouts
from panopose_flows.aggregate.layouts import CROSS_DATASET, IN_METRES, Layout, layouts_for
from panopose_flows.aggregate.schema import (
    BASELINES,
    COLLAPSED,
    FINISHED,
    STOPPED,
    Row,
    grouped,
    is_of_trained_network,
    outcome,
    recipe,
    told_apart,
    trial_key,
)
from panopose_flows.report.page import MISSING
from panopose_flows.report.tables import Cell, Table, ranks, sign, with_arrow

DECIMALS = 4
"""As in the supplement. Values that read the same are tied."""
_CREDIT = (
    "From the supplement of Tu, Cui, Zheng and Shen, PanoPose: Self-supervised Relative Pose Estimation for "
    "Panoramic Images, CVPR 2024."
)
_PUBLISHED = {
    "1": (layouts.POSE, _CREDIT),
    "2": (layouts.GENERALISATION, f"{_CREDIT} The table prints PanoDepth where its text speaks of PanoPose."),
    "3": (layouts.DEPTH, _CREDIT),
    "4": (layouts.BACKBONES, _CREDIT),
}


@dataclass(frozen=True, eq=False)
class Results:
    """One table. A line is a system over its seeds, and a block holds the lines that are ranked together."""

    source: str
    """A study, the plain runs, or a paper's table."""
    layout: Layout
    cells: pd.DataFrame
    """A row for each line and metric, with the columns of `tables.csv` among others."""
    credit: str | None = None
    """Only published tables have one."""

    @property
    def title(self) -> str:
        return f"{self.source}: {self.layout.title}"

    @property
    def explanation(self) -> str:
        return self.credit or self.layout.explanation

    def heading(self, metric: str) -> str:
        return with_arrow(self.layout.headings[metric], metric)

    def table(self) -> Table:
        crosses = self.cells["train_set"].notna().any()
        keys = {"train_set": "Trained on", "dataset": "Tested on"} if crosses else {"dataset": "Dataset"}
        lines = self.cells.drop_duplicates("line").set_index("line")
        names = lines[[*keys, "subject"]].rename(columns=keys | {"subject": self.layout.subject})
        values = self.cells.pivot(index="line", columns="metric", values="cell")[self.cells["metric"].unique()]
        facts = lines.filter(["Seeds", "Budget", "Failed pairs"])
        return Table(names.join([values.rename(columns=self.heading), facts]), len(keys))


def result_tables(rows: list[Row]) -> list[Results]:
    """Each study has its own tables, and the plain runs share theirs. The rows are `complete`."""
    tables = []
    for (study, layout), own in grouped(_with_collapse_spread(rows), itemgetter("study", "layout")).items():
        cells = _cells(own, by_training=layout == CROSS_DATASET)
        measured = cells["metric"].where(cells["mean"].notna()).groupby(cells["block"]).unique()
        wanted = {block: layouts_for(layout, set(metrics)) for block, metrics in measured.items()}
        for shown in dict.fromkeys(chain(*wanted.values())):
            tables.append(Results("Runs" if study is None else f"Study {study}", shown, _chosen(cells, shown, wanted)))
    return tables


def published_tables() -> list[Results]:
    """`published.csv` has the PanoPose supplement's digits as printed, in the order of a layout's columns."""
    with (files("panopose_flows.aggregate") / "published.csv").open(encoding="utf-8") as file:
        lines = pd.read_csv(file, dtype=str).reset_index(names="line")
    lines = lines.assign(dataset=lines["test_set"], subject=lines["name"], digits=lines["digits"].str.split())
    tables = []
    for number, cells in lines.explode("digits").groupby("table"):
        layout, credit = _PUBLISHED[number]
        cells["metric"] = cells.groupby("line").cumcount().map(dict(enumerate(layout.headings)))
        cells = cells.assign(mean=cells["digits"].astype(float), cell=cells["digits"], notes=credit)
        tables.append(Results(f"Published, table {number}", layout, cells, credit))
    return tables


def _with_collapse_spread(rows: list[Row]) -> list[Row]:
    """Metrics mark only the system `trained`, but the systems that are built on it fall with it."""
    fallen = {trial_key(row) for row in rows if row["collapsed"]}
    return [
        row | {"collapsed": True} if trial_key(row) in fallen and is_of_trained_network(row) else row for row in rows
    ]


def _cells(rows: list[Row], by_training: bool) -> pd.DataFrame:
    """Every metric of every line: its mean and spread over seeds, and its rank in its block."""
    found = [block | _line(*entry) for block, own in _blocks(rows, by_training) for entry in _entries(own)]
    lines = pd.DataFrame(found, dtype=object).reset_index(names="line")
    scored = [row | {"line": line} for line, own in lines.pop("scored").items() for row in own]
    measured = pd.DataFrame(scored, columns=["line", "seed", *METRICS], dtype=float).astype({"line": int})
    measured = measured.melt(["line", "seed"], var_name="metric").dropna(subset="value")
    # Repeats of a seed are no new evidence, so they are averaged first.
    by_seed = measured.groupby(["line", "metric", "seed"], dropna=False)["value"].mean()
    summary = by_seed.groupby(["line", "metric"]).agg(mean="mean", spread="std", count="count", by_seed=list)
    cells = lines.merge(pd.Series(list(METRICS), name="metric"), how="cross").join(summary, on=["line", "metric"])

    competes = cells["competes"] & ~(cells["is_scaled"].astype(bool) & cells["metric"].isin(IN_METRES))
    scores = cells["mean"].map(lambda mean: round(mean, DECIMALS)) * cells["metric"].map(sign)
    rank = ranks(scores.where(competes), [cells["block"], cells["metric"]])
    cells["rank"] = rank.where(rank <= 2).astype("Int64")
    cells["seeds"] = cells.pop("count").fillna(0).astype("Int64").where(cells["line_seeds"].notna())
    return cells


def _chosen(cells: pd.DataFrame, layout: Layout, wanted: dict[Any, list[Layout]]) -> pd.DataFrame:
    """A block's first table has every line. Later ones leave out a system that has no such metrics, such as depth."""
    cells = cells[[layout in wanted[block] for block in cells["block"]]]
    cells = cells.set_index("metric").loc[list(layout.headings)].reset_index().sort_values("line", kind="stable")
    has_value, is_first = cells["mean"].notna(), cells["block"].map(lambda block: wanted[block][0] is layout)
    is_line = is_first | cells["troubles"].map(bool) | has_value.groupby(cells["line"]).transform("any")
    cells = cells[is_line & (has_value.groupby(cells["metric"]).transform("any") | ~has_value.any())]
    scaled = ("lengths scaled, not metric",) if cells["metric"].isin(IN_METRES).any() else ()
    names = [
        Cell(one.name, "" if one.is_sound else "unranked", notes=one.troubles + (scaled if one.is_scaled else ()))
        for one in cells.itertuples()
    ]
    notes = ["; ".join(name.notes) for name in names]
    return cells.assign(subject=names, notes=notes, cell=[_cell(one) for one in cells.itertuples()])


def _cell(one: Any) -> Cell:
    """Beside the mean go the spread, and the count where some of the line's seeds lack the metric."""
    if pd.isna(one.mean):
        return Cell(MISSING)
    spread = f"± {one.spread:.{DECIMALS}f}" if len(one.by_seed) > 1 else ""
    count = f" (n={len(one.by_seed)})" if len(one.by_seed) < (one.line_seeds or 0) else ""
    return Cell(f"{one.mean:.{DECIMALS}f}", {1: "best", 2: "second"}.get(one.rank, ""), (spread + count).strip())


def _blocks(rows: list[Row], by_training: bool) -> Iterator[tuple[Row, list[Row]]]:
    """A row that names no test data, or no training data where that counts, joins each block that it could be in."""

    def key(row: Row) -> tuple[object, ...]:
        own_test = (row["trial"], row["test_set"]) if row["status"] == FINISHED else None
        training = (row["train_set"], row["train_fingerprint"]) if by_training and row["train_set"] else None
        return row["test_fingerprint"] or own_test, row["held_out"], training

    def floats(row: Row) -> bool:
        return row["status"] != FINISHED or (by_training and row["system"] in BASELINES and not row["train_set"])

    groups = list(grouped((row for row in rows if not floats(row)), key).values())
    homeless: list[Row] = []
    for row in filter(floats, rows):
        homes = [group for group in groups if _belongs(row, group, by_training)]
        for group in homes or [homeless]:
            group.append(row)
    groups += grouped(homeless, key).values()
    firsts = [group[0] for group in groups]
    for block, first in enumerate(firsts):
        test = _data_name(first, firsts, "test_set", "test_fingerprint") or "not evaluated"
        train = _data_name(first, firsts, "train_set", "train_fingerprint") if by_training else None
        fingerprint, held_out = first["test_fingerprint"], first["held_out"]
        dataset = Cell(test + " (not held out)" * (held_out is False), small=fingerprint and f"test data {fingerprint}")
        names = {"train_set": train, "test_set": test, "dataset": dataset}
        yield names | {"block": block, "test_fingerprint": fingerprint, "held_out": held_out}, groups[block]


def _belongs(row: Row, group: list[Row], by_training: bool) -> bool:
    columns = ["test_fingerprint", "held_out", *(["train_set"] if by_training else [])]
    if row["status"] != FINISHED and not row["test_fingerprint"] and row["train_fingerprint"]:
        trained_on = {other["train_fingerprint"] for other in group} - {None}
        if trained_on and row["train_fingerprint"] not in trained_on:
            return False
    return all(row[column] in (None, group[0][column]) for column in columns)


def _data_name(row: Row, others: list[Row], name: str, fingerprint: str) -> str | None:
    """Different data of one name is told apart by its fingerprint."""
    is_shared = len({other[fingerprint] for other in others if other[name] == row[name]}) > 1
    return f"{row[name]} #{row[fingerprint][:8]}" if is_shared and row[name] and row[fingerprint] else row[name]


def _entries(rows: list[Row]) -> Iterator[tuple[str, list[Row]]]:
    """Each line of a block: a name, and one system of trials that differ only in seed. Baselines come last, once."""
    finished = [row for row in rows if row["status"] == FINISHED]
    learned = [row for row in finished if row["system"] not in BASELINES]
    groups = list(grouped(learned, lambda row: (row["label"], row["system"], frozenset(recipe(row).items()))).values())
    for row in rows:
        if row["status"] != FINISHED:
            siblings = [group for group in groups if _could_be_seed(row, group[0])]
            for group in siblings:
                group.append(row)
            groups += [] if siblings else [[row]]
    for label, own in grouped(groups, lambda group: group[0]["label"]).items():
        firsts = [group[0] for group in own]
        has_systems = len({row["system"] for row in firsts} - {None}) > 1
        for name, first, group in zip(told_apart(label, firsts), firsts, own, strict=True):
            variant = variants_of(first["method"]).get(first["system"])
            system = (variant and variant.name) or first["system"]
            yield f"{name}, {system}" if has_systems and system else name, group
    baselines = grouped((row for row in finished if row["system"] in BASELINES), itemgetter("system"))
    yield from ((system, same[:1]) for system, same in baselines.items())


def _could_be_seed(unfinished: Row, other: Row) -> bool:
    """Such a row may know less of its recipe than its seeds do, and not know its system."""
    is_alike = unfinished["label"] == other["label"] and unfinished["system"] in (None, other["system"])
    return is_alike and recipe(unfinished).items() <= recipe(other).items()


def _line(name: str, rows: list[Row]) -> Row:
    """Collapsed trials show their metrics only if there are no others."""
    first, outcomes = rows[0], Counter(map(outcome, rows))
    is_sound, is_baseline = outcomes.pop(FINISHED, 0) > 0, first["system"] in BASELINES
    scored = [row for row in rows if outcome(row) == (FINISHED if is_sound else COLLAPSED)]
    seeds = None if is_baseline else len({row["seed"] for row in scored})
    is_trained = not is_baseline and first["system"] not in PRIORS
    steps, batch_size = (first[count] if is_trained else None for count in ("steps", "batch_size"))
    failed, pairs = (sum(row[count] or 0 for row in scored) if scored else None for count in ("failed_pairs", "pairs"))
    failures = f"{failed:,} of {pairs:,}" if pairs else str(failed or MISSING)
    finds_metres = variants_of(first["method"]) or is_baseline or first["system"] == FITTED
    return {
        **{"name": name, "scored": scored, "line_seeds": seeds, "is_sound": is_sound},
        **{"steps": steps, "batch_size": batch_size, "failed_pairs": failed, "pairs": pairs},
        "troubles": tuple(f"{count} of {len(rows)} {kind}" if rows[1:] else kind for kind, count in outcomes.items()),
        "competes": is_sound and STOPPED not in outcomes,  # else only its better seeds are left
        "is_scaled": not finds_metres and any(first[metric] is not None for metric in IN_METRES),
        "Seeds": seeds or None,
        "Budget": None if steps is None else Cell(f"{steps:,} × {batch_size or MISSING}", "count"),
        "Failed pairs": Cell(failures, "lost" if failed else "count"),
    }
