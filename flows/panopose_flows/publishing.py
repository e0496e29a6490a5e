"""Put results into `--out`, and tell the user which of their changes stood in the way."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from panopose_flows.terminal import console
from panopose_storage.files import Location
from panopose_storage.ledger import writing_results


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
