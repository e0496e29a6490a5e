"""How a benchmark measures, what it returns, and how that is shown."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Row:
    """None is a value that could not be measured."""

    name: str
    ours: float | None
    baseline: float | None
    unit: str
    higher_is_better: bool = False

    @property
    def ratio(self) -> float | None:
        """Above 1 where ours is better."""
        above, below = (self.ours, self.baseline) if self.higher_is_better else (self.baseline, self.ours)
        return above / below if above is not None and below else None

    def as_dict(self) -> dict[str, str | float | None]:
        return {"name": self.name, "ours": self.ours, "baseline": self.baseline, "unit": self.unit, "ratio": self.ratio}


def interleaved(ours: Callable[[], float], baseline: Callable[[], float], rounds: int) -> tuple[float, float]:
    """The medians of both measurements. They take turns, so that a machine's changing speed falls on both alike."""
    found: dict[Callable[[], float], list[float]] = {ours: [], baseline: []}
    for round_ in range(rounds):
        for side in (ours, baseline)[:: -1 if round_ % 2 else 1]:
            found[side].append(side())
    return median(found[ours]), median(found[baseline])


def shown(rows: list[Row], as_json: bool) -> str:
    return json.dumps([row.as_dict() for row in rows], indent=2, allow_nan=False) if as_json else table(rows)


def table(rows: list[Row]) -> str:
    cells = [("name", "ours", "baseline", "unit", "ratio")]
    cells += [(row.name, _cell(row.ours), _cell(row.baseline), row.unit, _cell(row.ratio)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]
    return "\n".join([*lines, "A ratio above 1 is in PanoPose's favour."])


def _cell(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 1000 else f"{value:.4g}"
