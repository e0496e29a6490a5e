"""Fill the templates, and put finished files into `--out`. Plain `track` imports this, so it stays light."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from panopose_flows.runtime.terminal import console
from panopose_storage.files import Location, write_file
from panopose_storage.runs.ledger import writing_results

REPORT = "report.html"
MISSING = "–"
FORMULA = re.compile(r"^(?=[\t\r\n]|\s*[=+\-@])")
"""Where a `'` keeps a spreadsheet from taking text for a formula."""


@contextmanager
def publishing(out: Location, renewed_with: str | None = None) -> Iterator[Path]:
    """Yield an empty local folder to fill, as `writing_results` does."""
    with writing_results(out, renewed_with) as (folder, spared):
        yield folder
    tell_kept(spared.kept)
    if spared.copies:
        names = ", ".join(copy.name for copy in spared.copies)
        console.print(f"An earlier version wrote {out}. In case you changed its files, they are kept as {names}.")


def tell_kept(kept: Sequence[Location], missing: Sequence[Location] = ()) -> None:
    if kept:
        left = f" Did not put back {_some(missing)}." if missing else ""
        console.print(
            f"Kept what is not as PanoPose writes it: {_some(kept)}.{left} To have it written again, remove it."
        )


def _some(paths: Sequence[Location]) -> str:
    return f"{paths[0]} and {len(paths) - 1:,} more" if len(paths) > 2 else " and ".join(map(str, paths))


def render_page(template: str, verdict: str, **values: Any) -> bytes:
    """The verdict's first sentence becomes the headline."""
    environment = Environment(
        loader=PackageLoader("panopose_flows.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = number
    headline, *details = re.split(r"(?<=\.)\s+", verdict, maxsplit=1)
    page = environment.get_template(template).render(headline=headline, details="".join(details), **values)
    return page.encode(errors="replace")  # a file's name need not be valid Unicode


def number(value: float | None) -> str:
    """Three significant digits, or a dash for what was not measured."""
    if value is None or math.isnan(value):
        return MISSING
    return f"{value:,.0f}" if abs(value) >= 99.95 or value == 0 else f"{value:#.3g}"


def publish(out: Location, files: dict[str, bytes]) -> None:
    """In their order, and each whole or not at all."""
    for name, content in files.items():
        write_file(out / name, content)
