"""From rows to tables: what is compared with what, and which metrics are the best."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import fmean

from panopose.evaluation.results import FITTED, TRAINED, UNTRAINED
from panopose_flows.aggregate.schema import (
    COLLAPSED,
    FINISHED,
    STOPPED,
    YARDSTICKS,
    Row,
    complete,
    grouped,
    outcome,
    recipe_key,
    told_apart,
    trial_key,
)
from panopose_flows.aggregate.table import (
    BEST,
    CHECKS,
    CROSS_DATASET,
    DECIMALS,
    GROUND,
    LAYOUTS,
    PANORAMAS,
    SECOND,
    Block,
    Cell,
    Column,
    Layout,
    Line,
    Table,
)

# JOINED: The lines of a table: seeds gathered into one entry, beside the entries of the same test data.


METRIC_METHOD = "ground"
SURVIVE_COLLAPSE = (UNTRAINED, FITTED, "pre-trained", "hem-test", *YARDSTICKS)
"""Systems whose figures are not those of the trained network."""


@dataclass(frozen=True)
class Entry:
    name: str
    rows: list[Row]
    """One system of trials that differ only in seed, on one test set."""

    @property
    def sound(self) -> list[Row]:
        return [row for row in self.rows if outcome(row) == FINISHED]

    @property
    def scored(self) -> list[Row]:
        """Collapsed trials show their figures only if there are no others."""
        return self.sound or [row for row in self.rows if outcome(row) == COLLAPSED]

    @property
    def seeds(self) -> int | None:
        return None if self.rows[0]["system"] in YARDSTICKS else len({row["seed"] for row in self.scored})

    @property
    def is_scaled(self) -> bool:
        """On a drive, the lengths were scaled to the truth instead of being found in metres."""
        first = self.rows[0]
        return first["method"] != METRIC_METHOD and first["system"] not in (*YARDSTICKS, FITTED) and is_drive(first)

    @property
    def troubles(self) -> list[str]:
        found = Counter(outcome(row) for row in self.rows if outcome(row) != FINISHED)
        return [kind if len(self.rows) == 1 else f"{count} of {len(self.rows)} {kind}" for kind, count in found.items()]

    @property
    def budget(self) -> tuple[int | None, int | None]:
        """Steps, and windows in each."""
        first = self.rows[0]
        return (None, None) if first["system"] in (*YARDSTICKS, UNTRAINED) else (first["steps"], first["batch_size"])

    def total(self, count: str) -> int:
        return sum(row[count] or 0 for row in self.scored)

    def values(self, figure: str) -> list[float]:
        """One for each seed. Repeats of a seed are no new evidence, so they are averaged first."""
        measured = grouped((row for row in self.scored if row[figure] is not None), lambda row: row["seed"])
        return [fmean(row[figure] for row in repeats) for repeats in measured.values()]


def is_drive(row: Row) -> bool:
    return any(row[figure] is not None for figure in ("translation_median_m", "t_err_pct", "ate_unaligned_m"))


def with_collapse_spread(rows: list[Row]) -> list[Row]:
    """Metrics mark only the system `trained`, but the systems that are built on it fall with it."""
    fallen = {trial_key(row) for row in rows if row["collapsed"]}
    return [
        row | {"collapsed": True} if trial_key(row) in fallen and row["system"] not in SURVIVE_COLLAPSE else row
        for row in rows
    ]


def entries(rows: list[Row]) -> list[Entry]:
    """`rows` are of one test set. Yardsticks come last, once each."""
    finished = [row for row in rows if row["status"] == FINISHED]
    learned = [row for row in finished if row["system"] not in YARDSTICKS]
    groups = list(grouped(learned, lambda row: (row["label"], row["system"], recipe_key(row))).values())
    for row in rows:
        if row["status"] != FINISHED:
            _add_unfinished(groups, row)
    yardsticks = grouped((row for row in finished if row["system"] in YARDSTICKS), lambda row: row["system"])
    labelled = grouped(groups, lambda group: group[0]["label"])
    return [
        *(entry for label, own in labelled.items() for entry in _named(label, own)),
        *(Entry(system, own[:1]) for system, own in yardsticks.items()),
    ]


def _add_unfinished(groups: list[list[Row]], row: Row) -> None:
    """Such a row may know less of its recipe than its seeds do, and not know its system."""
    seeds = [
        group
        for group in groups
        if group[0]["label"] == row["label"]
        and recipe_key(row) <= recipe_key(group[0])
        and row["system"] in (None, group[0]["system"])
    ]
    for group in seeds:
        group.append(row)
    if not seeds:
        groups.append([row])


def _named(label: str, groups: list[list[Row]]) -> list[Entry]:
    firsts = [group[0] for group in groups]
    names = told_apart(label, firsts)
    if len({row["system"] for row in firsts} - {None}) > 1:
        names = [f"{name}, {_system(row)}" if row["system"] else name for name, row in zip(names, firsts, strict=True)]
    return [Entry(name, group) for name, group in zip(names, groups, strict=True)]


def _system(row: Row) -> str:
    return "hem-train" if (row["method"], row["system"]) == (METRIC_METHOD, TRAINED) else row["system"]


# JOINED: From rows to tables: what is compared with what, and which figures are the best.


RUNS = "Runs"
SCALED = "lengths scaled, not metric"


@dataclass(frozen=True)
class _Contest:
    block: Block
    """Without its lines, which differ from table to table."""
    entries: list[Entry]
    layouts: tuple[Layout, ...]


def result_tables(rows: list[Row]) -> list[Table]:
    """Each study has its own tables, and the plain runs share theirs."""
    sections = grouped(with_collapse_spread([complete(row) for row in rows]), lambda row: (row["study"], row["layout"]))
    tables = []
    for (study, layout), own in sections.items():
        contests = [_contest(block, members, layout) for block, members in _blocks(own, layout == CROSS_DATASET)]
        for shown in dict.fromkeys(one for contest in contests for one in contest.layouts):
            chosen = [contest for contest in contests if shown in contest.layouts]
            tables.append(_table(RUNS if study is None else f"Study {study}", shown, chosen))
    return tables


def _blocks(rows: list[Row], by_training: bool) -> Iterator[tuple[Block, list[Row]]]:
    """A row that names no test data, or no training data where that counts, joins each block that it could be in."""

    def key(row: Row) -> tuple[object, ...]:
        training = (row["train_set"], row["train_fingerprint"]) if by_training and row["train_set"] else None
        return row["test_fingerprint"] or trial_test(row), row["held_out"], training

    def trial_test(row: Row) -> object:
        return (row["trial"], row["test_set"]) if row["status"] == FINISHED else None

    def floats(row: Row) -> bool:
        return row["status"] != FINISHED or (by_training and row["system"] in YARDSTICKS and not row["train_set"])

    groups = list(grouped((row for row in rows if not floats(row)), key).values())
    homeless = []
    for row in filter(floats, rows):
        homes = [group for group in groups if _belongs(row, group, by_training)]
        homeless += [] if homes else [row]
        for group in homes:
            group.append(row)
    groups += grouped(homeless, key).values()
    for group in groups:
        yield _block(group[0], [other[0] for other in groups], by_training), group


def _belongs(row: Row, group: list[Row], by_training: bool) -> bool:
    columns = ["test_fingerprint", "held_out", *(["train_set"] if by_training else [])]
    if row["status"] != FINISHED and not row["test_fingerprint"] and row["train_fingerprint"]:
        trained_on = {other["train_fingerprint"] for other in group} - {None}
        if trained_on and row["train_fingerprint"] not in trained_on:
            return False
    return all(row[column] in (None, group[0][column]) for column in columns)


def _block(row: Row, firsts: list[Row], by_training: bool) -> Block:
    test = _name(row, firsts, "test_set", "test_fingerprint") or "not evaluated"
    train = _name(row, firsts, "train_set", "train_fingerprint") if by_training else None
    return Block(test, (), train, row["test_fingerprint"], row["held_out"])


def _name(row: Row, others: list[Row], name: str, fingerprint: str) -> str | None:
    """Different data of one name is told apart by its fingerprint."""
    namesakes = {other[fingerprint] for other in others if other[name] == row[name]}
    return (
        f"{row[name]} #{row[fingerprint][:8]}" if len(namesakes) > 1 and row[name] and row[fingerprint] else row[name]
    )


def _contest(block: Block, rows: list[Row], layout: str | None) -> _Contest:
    """Only tables for which something was measured. Without truth that leaves the checks."""
    wanted = LAYOUTS.get(layout or "") or (LAYOUTS[GROUND] if any(map(is_drive, rows)) else PANORAMAS)
    found = entries(rows)
    measured = [one for one in wanted if _measured(one, found)] or [CHECKS if _measured(CHECKS, found) else wanted[0]]
    return _Contest(block, found, tuple(measured))


def _measured(layout: Layout, found: list[Entry]) -> tuple[Column, ...]:
    return tuple(column for column in layout.columns if any(entry.values(column.figure) for entry in found))


def _table(source: str, layout: Layout, contests: list[_Contest]) -> Table:
    columns = _measured(layout, [entry for contest in contests for entry in contest.entries]) or layout.columns
    blocks = [replace(one.block, lines=_lines(one.entries, columns, layout is one.layouts[0])) for one in contests]
    return Table(source, layout, columns, tuple(blocks))


def _lines(found: list[Entry], columns: tuple[Column, ...], is_first: bool) -> tuple[Line, ...]:
    """The first table has every entry. Later ones leave out a system that has no such figures, such as depth."""
    shown = [one for one in found if is_first or one.troubles or any(one.values(c.figure) for c in columns)]
    cells = zip(*(_cells(shown, column) for column in columns), strict=True)
    return tuple(_line(entry, own, columns) for entry, own in zip(shown, cells, strict=True))


def _line(entry: Entry, cells: tuple[Cell, ...], columns: tuple[Column, ...]) -> Line:
    scaled = [SCALED] if entry.is_scaled and any(column.in_metres for column in columns) else []
    counts = (entry.total("failed_pairs"), entry.total("pairs")) if entry.scored else (None, None)
    return Line(entry.name, cells, (*entry.troubles, *scaled), bool(entry.sound), entry.seeds, *entry.budget, *counts)


def _cells(shown: list[Entry], column: Column) -> list[Cell]:
    cells = [Cell(tuple(entry.values(column.figure))) for entry in shown]
    scores = [
        round(cell.mean, DECIMALS) if cell.mean is not None and _competes(entry, column) else None
        for entry, cell in zip(shown, cells, strict=True)
    ]
    order = sorted({score for score in scores if score is not None}, reverse=column.higher_is_better)
    ranks: dict[float | None, int] = dict(zip(order, (BEST, SECOND), strict=False)) if len(order) > 1 else {}
    return [replace(cell, rank=ranks.get(score)) for cell, score in zip(cells, scores, strict=True)]


def _competes(entry: Entry, column: Column) -> bool:
    is_censored = any(row["status"] == STOPPED for row in entry.rows)  # only its better seeds are left
    return bool(entry.sound) and not is_censored and not (column.in_metres and entry.is_scaled)
