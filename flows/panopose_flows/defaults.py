"""What stands in for a parameter that is left out, or that is `latest`."""

from typing import Literal

from panopose.config import resolve_config
from panopose.errors import PanoPoseError
from panopose_flows.plan import STARTED_FROM
from panopose_flows.publishing import publishing
from panopose_flows.terminal import console
from panopose_storage.files import shown, to_path
from panopose_storage.finished_runs import finished_runs, runs_root
from panopose_storage.locks import locked
from panopose_storage.rendered import write_demo_footage
from panopose_storage.rendered_drive import write_demo_drive
from panopose_storage.runs import output_path

Kind = Literal["pano", "kitti"]
CAMERA_MODELS: dict[Kind | None, str] = {"pano": "equirectangular", "kitti": "pinhole"}
LATEST = "latest"


def demo_footage(out: str, preset: str, kind: Kind | None, method: str | None = None) -> str:
    """Rendered below `out`: a drive for `kitti` or for a method that needs one, else a walk."""
    is_drive = resolve_config(method, preset, []).camera_model == "pinhole" or kind == "kitti"
    console.print(f"Rendering a {'drive down a street' if is_drive else 'walk through a hall'}.")
    with locked(folder := output_path(out) / "footage"):
        return str((write_demo_drive if is_drive else write_demo_footage)(folder, preset))


def starting_run(
    model: str | None, out: str, camera_model: str | None, method: str | None, overwrite: bool
) -> str | None:
    """`latest` is the newest sound run for such footage that lies beside `out`, or else among the deployments' runs.

    Once `out` is under way it stays the run that `out` started from, whatever has finished since.
    """
    if model != LATEST:
        return model
    path = output_path(out)
    if (chosen := path / STARTED_FROM).exists() and not overwrite:
        return chosen.read_text().strip()
    for folder in (path.parent, to_path(runs_root())):
        for run in reversed(finished_runs(folder)):
            suits = method in (None, run.method) and camera_model in (None, run.camera_model)
            if suits and not run.collapsed and str(run.path) != str(path):
                console.print(f"Going on from {shown(run.path)}.")
                return str(run.path)
    raise PanoPoseError(f"model=latest: no run for such footage has finished in {shown(folder)}. Train one first.")


def remember_start(out: str, model: str | None) -> None:
    if model is not None:
        with publishing(output_path(out)) as folder:
            (folder / STARTED_FROM).write_text(shown(to_path(model)))
