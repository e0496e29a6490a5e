"""Models and checkpoints, read from a disk or from S3."""

from pathlib import Path

from panopose.errors import PanoPoseError
from panopose.inference.model import BASE_FILE, FILE_NAME, Model, names_base
from panopose.training.checkpoint import STATE, State, read_state
from panopose_storage.files import Location, fetched, to_path


def model_path(location: str | Location) -> Location:
    """`location` is the folder of a run, a model's file, or `base`."""
    return to_path(BASE_FILE if names_base(location) else location)


def load_model(location: str | Location, device: str = "cpu") -> Model:
    if isinstance(path := model_path(location), Path):
        return Model.load(path, device)
    if not path.is_file() and not (path := path / FILE_NAME).is_file():
        raise PanoPoseError(f"{path}: no PanoPose model is there. Name the folder of a finished run")
    with fetched(path) as file:
        try:
            return Model.load(file, device)
        except PanoPoseError as error:
            raise PanoPoseError(str(error).replace(str(file), str(path))) from None


def state_of(checkpoint: Location) -> State:
    with fetched(checkpoint / STATE) as file:
        return read_state(file.parent)
