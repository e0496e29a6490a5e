"""Finished runs that were never trained."""

import json
import os
from pathlib import Path

import torch

from panopose.config import build_method, resolve_config
from panopose.inference.model import FILE_NAME, Model
from panopose_storage.runs.folder import FORMAT_VERSION


def plant_run(folder, worse=False, *, finished=None, sources=(), collapsed=False, weights=True, method="panopose"):
    """A tiny run. Its model predicts a small step; a `worse` one adds a turn of 45°.

    `finished` is in seconds since 1970. Without `weights` the model's file is empty, which is quick.
    """
    folder, config = Path(folder), resolve_config(method, "tiny", ["model.head=regression"] if weights else [])
    folder.mkdir(parents=True, exist_ok=True)
    footage = {"sources": [str(one) for one in sources], "test": [], "singles": None, "fingerprint": "planted"}
    record = {"format_version": FORMAT_VERSION, "command": "run", **config.model_dump(mode="json")}
    (folder / "config.json").write_text(json.dumps(record | {"inputs": {"footage": footage, "model": None}}))
    if weights:
        _model(config, worse).save(folder / FILE_NAME)
    (folder / "metrics.json").write_text(json.dumps({"verdict": "Planted.", "collapsed": collapsed}))
    if finished is not None:
        os.utime(folder / "metrics.json", (finished, finished))
    for name in (FILE_NAME, "metrics.parquet", "report.html"):
        (folder / name).touch()
    return folder


@torch.no_grad()
def _model(config, worse):
    """Fresh networks count as collapsed, since they predict one range everywhere."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        method = build_method(config)
        for level in method.depth_net.decoder:
            level.correction.weight.normal_(std=0.01)
    bias = method.pose_net.head.mlp.fc2.bias
    bias[8], bias[4] = -0.2, float(worse)
    return Model(method, config)
