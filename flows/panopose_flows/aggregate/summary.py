"""What the results come to, in a sentence or two."""

from collections import Counter

from panopose_flows.aggregate.schema import FINISHED, Row, outcomes
from panopose_flows.aggregate.table import BEST, Table

DECIDING = {"rre_median_deg": "median rotation error", "photometric_mean": "photometric error"}


def summary(rows: list[Row], tables: list[Table]) -> str:
    if not rows:
        return "There are no results."
    return one_line(f"{_tally(rows)} {_winner(tables)}")


def troubles(rows: list[Row]) -> list[tuple[str, Row]]:
    """The trials that failed, were stopped or collapsed."""
    return [(kind, row) for kind, row in outcomes(rows) if kind != FINISHED]


def one_line(text: str) -> str:
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _tally(rows: list[Row]) -> str:
    kinds = Counter("run" if row["study"] is None else "trial" for _, row in outcomes(rows))
    test_sets = {row["test_fingerprint"] for row in rows if row["status"] == FINISHED}
    text = " and ".join(_counted(count, kind) for kind, count in kinds.items())
    text += f" on {_counted(len(test_sets), 'test set')}" if test_sets else ""
    if seen := {row["test_fingerprint"] for row in rows if row["status"] == FINISHED and row["held_out"] is False}:
        text += f" ({len(seen)} not held out)"
    bad = ", ".join(f"{count} {kind}" for kind, count in Counter(kind for kind, _ in troubles(rows)).items())
    return f"{text}: {bad or 'all finished'}."


def _winner(tables: list[Table]) -> str:
    """Several studies answer several questions, so they have no one winner."""
    if len({table.source for table in tables}) > 1:
        return ""
    for figure, words in DECIDING.items():
        if contests := _winners(tables, figure):
            wins = Counter(name for names in contests for name in names)
            leaders = [name for name, count in wins.items() if count == max(wins.values())]
            where = f"{wins[leaders[0]]} of {len(contests)} held-out comparisons" if contests[1:] else "held-out frames"
            who = " and ".join(leaders) if len(leaders) < 3 else f"{len(leaders)} rows"
            return f"Lowest {words}: {who}, {'each ' * (len(leaders) > 1)}on {where}."
    return ""


def _winners(tables: list[Table], figure: str) -> list[list[str]]:
    found = (
        [line.name for line in block.lines if line.cells[place].rank == BEST]
        for table in tables
        for place, column in enumerate(table.columns)
        for block in table.blocks
        if column.figure == figure and block.held_out
    )
    return [names for names in found if names]
