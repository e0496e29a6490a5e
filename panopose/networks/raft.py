"""torchvision's RAFT, with weights from the user's file."""

from dataclasses import dataclass

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision.models.optical_flow import raft_large, raft_small

from panopose.errors import PanoPoseError
from panopose.networks.pretrained import UNREADABLE

_STRIDE = 8
_MIN_SIZE = 128
"""Its correlation pyramid needs sixteen cells each way."""
_REMEDY = "Give the weights of torchvision's raft_small or raft_large, as .pth or .safetensors."


@dataclass(frozen=True)
class Raft:
    network: nn.Module

    @torch.no_grad()
    def __call__(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        height, width = first.shape[:2]
        below, right = (max(_MIN_SIZE - size, -size % _STRIDE) for size in (height, width))
        padded = np.pad(np.stack([first, second]), ((0, 0), (0, below), (0, right), (0, 0)), "edge")
        images = torch.from_numpy(padded).permute(0, 3, 1, 2).contiguous() / 127.5 - 1
        flow = self.network(images[:1], images[1:])[-1][0, :, :height, :width]
        return flow.permute(1, 2, 0).float().contiguous().numpy()


def load_raft(path: str) -> Raft:
    weights = {str(key).removeprefix("module."): value for key, value in _read(path).items()}
    with torch.random.fork_rng(devices=[]):  # its first weights are thrown away, and must not move a run's seed
        network = raft_large() if any(key.startswith("mask_predictor.") for key in weights) else raft_small()
    own = network.state_dict()
    for key, value in own.items():
        if not isinstance(given := weights.get(key), Tensor) or given.shape != value.shape:
            raise PanoPoseError(f"{path}: {key} is missing or has another shape. {_REMEDY}")
    network.load_state_dict({key: weights[key] for key in own})
    return Raft(network.eval())


def _read(path: str) -> dict[str, Tensor]:
    try:
        if path.lower().endswith(".safetensors"):
            return load_file(path)
        saved = torch.load(path, map_location="cpu", weights_only=True)
        return dict(saved.get("model", saved))  # torchvision's training script saves the optimiser beside them
    except FileNotFoundError:
        raise PanoPoseError(f"{path}: no such file. {_REMEDY}") from None
    except (*UNREADABLE, ValueError, AttributeError, SafetensorError) as error:
        raise PanoPoseError(f"{path}: not a readable file of weights ({type(error).__name__}). {_REMEDY}") from error
