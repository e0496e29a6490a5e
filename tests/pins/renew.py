"""Write the pins anew from today's code: `make pins`, or `python -m tests.pins.renew NAME...` for some of them."""

import json
import sys
import tempfile
from pathlib import Path

from tests.pins.measure import CURVES, POSES, loss_curve


def file_of(name):
    return Path(__file__).parent / "pinned" / f"{name}.jsonl"


def renew(names):
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            rows = POSES[name]() if name in POSES else loss_curve(name, Path(folder))
            rounded = json.loads(json.dumps(rows), parse_float=lambda number: float(f"{float(number):.6g}"))
            file_of(name).write_text("".join(json.dumps(row) + "\n" for row in rounded))


if __name__ == "__main__":
    renew(sys.argv[1:] or [*CURVES, *POSES])
