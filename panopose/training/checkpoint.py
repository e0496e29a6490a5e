"""A checkpoint folder: where training stands, its weights, its optimiser, and the best model so far."""

from pathlib import Path
from typing import Protocol

import torch
from pydantic import BaseModel
from safetensors.torch import load_file, save_file

from panopose.errors import check_version
from panopose.settings import TrainSettings

FORMAT_VERSION, MODEL_FORMAT_VERSION = 1, 1
STATE, LATEST, BEST, OPTIMISER = "state.json", "latest.safetensors", "best.safetensors", "optimiser.safetensors"


class RunConfig(Protocol):
    """The loop reads `train`, and copies the whole into the header of each model that it saves."""

    @property
    def train(self) -> TrainSettings: ...

    def model_dump_json(self) -> str: ...


class State(BaseModel):
    format_version: int = FORMAT_VERSION
    done: int = 0
    """Steps taken, over all stages."""
    stage: str = ""
    finished: bool = False
    collapse: str | None = None
    """Why training stopped early."""
    best_loss: float | None = None
    """The lowest validation loss of this stage."""
    accumulation: int = 1
    """The passes that a step of this stage took. A resumed run takes as many, unless it is told to or must."""
    history: list[dict[str, str | int | float]] = []
    """Rows of `stage`, `done`, and means named `train/<term>` or `validation/<term>`."""


def read_state(folder: str | Path) -> State:
    state = State.model_validate_json((Path(folder) / STATE).read_bytes())
    check_version(folder, state.format_version, FORMAT_VERSION)
    return state


def save_model(networks: torch.nn.Module, config: RunConfig, path: Path) -> None:
    """Write the weights, with the config in their header."""
    weights = {key: value.cpu().contiguous() for key, value in networks.state_dict().items()}
    header = {"panopose_format": str(MODEL_FORMAT_VERSION), "config": config.model_dump_json()}
    _write(weights, path, header)


def save_optimiser(optimiser: torch.optim.Optimizer, path: Path) -> None:
    states = optimiser.state_dict()["state"]
    tensors = {f"{i}.{name}": value.cpu().contiguous() for i, state in states.items() for name, value in state.items()}
    _write(tensors, path)


def _write(tensors: dict[str, torch.Tensor], path: Path, header: dict[str, str] | None = None) -> None:
    """With no copy in memory. `save_file` alone raises no OSError for a bad path, and keeps others from reading."""
    (path := path.resolve()).touch()  # it would replace a link
    mode = path.stat().st_mode
    save_file(tensors, path, header)
    if path.stat().st_mode != mode:  # some mounts have one mode, and refuse to set any
        path.chmod(mode)


def load_optimiser(optimiser: torch.optim.Optimizer, path: Path) -> None:
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    states: dict[int, dict[str, torch.Tensor]] = {}
    for key, value in load_file(path).items():
        index, name = key.split(".")
        # The fused optimiser pairs elements by their place in memory, so moments need their parameter's layout.
        states.setdefault(int(index), {})[name] = (
            torch.empty_like(parameters[int(index)]).copy_(value) if value.ndim else value
        )
    optimiser.load_state_dict({"state": states, "param_groups": optimiser.state_dict()["param_groups"]})
