"""Pretrained weights, and the input that ImageNet's expect."""

import pickle
from functools import cache
from typing import Any

import timm
import torch
from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from panopose.errors import MissingWeights

CONNECT_SECONDS = 4
UNREADABLE = OSError, EOFError, RuntimeError, LookupError, TypeError, pickle.UnpicklingError
"""What `torch.load`, or looking into its result, raises for a file of another kind."""


def normalise(images: Tensor) -> Tensor:
    """RGB in [0, 1], (..., 3, h, w), in ImageNet's statistics."""
    mean, deviation = _statistics(images.device)
    return (images - mean) / deviation


@cache
def _statistics(device: torch.device) -> Tensor:
    return torch.tensor([IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD], device=device)[..., None, None]


def hub_model(name: str, remedy: str, **options: Any) -> nn.Module:
    """The timm model `name` with its weights, from the cache or else the Hugging Face hub."""
    try:
        # Left to itself, timm asks the hub whether a cached file is still the newest, and keeps asking for minutes.
        cached = try_to_load_from_cache(f"timm/{name}", "model.safetensors")
        source = {"file": cached} if isinstance(cached, str) else None
        if source is None:
            patience: Any = (CONNECT_SECONDS, *[constants.HF_HUB_ETAG_TIMEOUT] * 3)  # connect, read, write, pool
            get_hf_file_metadata(hf_hub_url(f"timm/{name}", "model.safetensors"), timeout=patience)
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=source, **options)
    except Exception as error:  # the hub's client and its transport share no narrower type
        raise MissingWeights(
            f"timm/{name}: the weights are not cached and could not be downloaded ({type(error).__name__}). {remedy}"
        ) from error


def load_hub_weights(backbone: nn.Module, name: str) -> None:
    """Fill the first layers of a timm model with the weights `name`."""
    remedy = (
        "With a connection, run `panopose fetch-weights` with this run's --method, --preset and --set. "
        "Or train without them: --set model.pretrained=false"
    )
    weights = hub_model(name, remedy).state_dict()
    backbone.load_state_dict({key: weights[key] for key in backbone.state_dict()})
