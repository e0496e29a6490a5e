import socket

import pytest
import timm
import torch
from huggingface_hub import constants
from safetensors.torch import save_file

from panopose.errors import MissingWeights
from panopose.networks.dinov2 import Dinov2
from panopose.networks.pretrained import load_hub_weights

NAME, COMMIT = "resnet18.tv_in1k", "0" * 40


def test_cached_weights_cause_no_request(tmp_path, monkeypatch):
    cached, repository = timm.create_model(NAME), tmp_path / f"models--timm--{NAME}"
    for folder in ("refs", f"snapshots/{COMMIT}"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs" / "main").write_text(COMMIT)
    save_file(cached.state_dict(), repository / "snapshots" / COMMIT / "model.safetensors")
    requests = []

    def look_up(host, *arguments, **options):
        requests.append(host)
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    load_hub_weights(backbone := timm.create_model(NAME), NAME)
    assert requests == []
    assert torch.equal(backbone.conv1.weight, cached.conv1.weight)


def test_without_a_connection_the_hub_is_tried_once(tmp_path, monkeypatch):
    attempts = []

    def look_up(host, *arguments, **options):
        attempts.append(host)
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    with pytest.raises(MissingWeights, match="fetch-weights"):
        Dinov2()
    assert len(attempts) == 1
