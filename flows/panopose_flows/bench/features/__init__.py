"""`panopose bench features`: all that users call, on some input and on ten times as much, beside its floor or peer."""

import json
import re
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from panopose.errors import PanoPoseError
from panopose_flows.bench.features.table import FLOORS, TIMES, USUAL, Feature, chosen
from panopose_flows.bench.features.timing import Job, Timer
from panopose_flows.bench.s3 import NO_SERVER, distant_s3, find_weed
from panopose_flows.runtime.terminal import console

_COLUMNS = "{:32} {:>12} {:>7} {:>7} {:>6} {:>9} {:>7} {:>6} {:>7}  {}"
_HEADING = "feature", "input", "s", "floor", "ratio", f"{TIMES}×: s", "floor", "ratio", "growth", "the floor is"


def features(names: str | None, as_json: bool) -> None:
    """A row is printed as soon as it is known: with `as_json`, among the news. One that fails stops no other."""
    wanted, rows, failures = chosen(names or USUAL), [], []
    if not find_weed() and any(feature.is_on_s3 for feature in wanted):
        console.print(NO_SERVER)
        wanted = [feature for feature in wanted if not feature.is_on_s3]
    show = console.print if as_json else lambda line: print(line, flush=True)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="panopose-bench-")))
        needs_s3 = any(feature.is_on_s3 for feature in wanted)
        timer = Timer(folder, stack.enter_context(distant_s3(folder / "s3")) if needs_s3 else None, stack)
        show(_COLUMNS.format(*_HEADING))
        for feature in wanted:
            try:
                rows.append(_measured(feature, timer))
            except PanoPoseError as error:
                failures.append(feature.name)
                console.print(f"{feature.name}: {error}")
            else:
                show(_line(rows[-1]))
    print(json.dumps(rows, indent=2) if as_json else "A ratio is our time over the floor's, so lower is better.")
    if failures:
        raise PanoPoseError(f"There is no result for {', '.join(failures)}. The reasons are above.")


def _measured(feature: Feature, timer: Timer) -> dict[str, Any]:
    sizes = []
    for count in feature.counts:
        ours, floor = (timer.seconds(Job(line, count, feature.is_on_s3)) for line in (feature.line, feature.floor))
        sizes.append({"count": count, "seconds": ours, "floor_seconds": floor, "ratio": ours / floor})
    growth = sizes[1]["seconds"] / sizes[0]["seconds"] if feature.count else None
    steps = dict.fromkeys(re.sub(r"^(floor|call) |=\S+| \{.*", "", feature.floor).split())
    floor_name = ", ".join(map(FLOORS.__getitem__, steps)) if steps.keys() <= FLOORS.keys() else " ".join(steps)
    return {"name": feature.name, "unit": feature.unit, "floor": floor_name, "sizes": sizes, "growth": growth}


def _line(row: dict[str, Any]) -> str:
    numbers = [size[key] for size in row["sizes"] for key in ("seconds", "floor_seconds", "ratio")] + [row["growth"]]
    cells = [f"{number:.{1 if number >= 10 else 2}f}" for number in numbers if number is not None]
    size = f"{row['sizes'][0]['count']} {row['unit']}" if row["unit"] else ""
    return _COLUMNS.format(row["name"], size, *cells, *[""] * (7 - len(cells)), row["floor"])
