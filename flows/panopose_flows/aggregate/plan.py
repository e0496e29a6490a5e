"""What `panopose report` reads and where it may write."""

from panopose_flows.aggregate.files import FILE_NAMES
from panopose_flows.aggregate.reading import Found, find_results
from panopose_flows.aggregate.schema import RESULTS
from panopose_storage.files import shown, to_path
from panopose_storage.inputs import check_spared
from panopose_storage.runs import OutputFolder, output_path


def plan_report(folders: list[str], out: str, overwrite: bool) -> tuple[OutputFolder, Found]:
    """A report of the same folders is brought up to date. One of others is kept, unless it is to be overwritten."""
    record = {"inputs": {"folders": sorted({shown(to_path(folder)) for folder in folders})}}
    path = output_path(out)
    check_spared([f"{folder}/{RESULTS}" for folder in folders], [path / RESULTS], path)
    folder = OutputFolder(path, "report", record, FILE_NAMES, overwrite, inputs=tuple(folders))
    return folder, find_results(folders, out)
