"""Fit the head to a folder of images and labels: `python -m panopose.segmentation.fit FOLDER FILE`."""

import argparse
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from rich.progress import track
from safetensors.torch import save_file
from torch import Tensor

from panopose.errors import PanoPoseError
from panopose.networks.dinov2 import PATCH, Dinov2
from panopose.segmentation.examples import UNKNOWN, Examples, read_folder
from panopose.segmentation.segmenter import BLOCKS, CELLS, PEOPLE, Head, as_batch

EXAMPLES = 750
EPOCHS = 10
BATCH = 4
DROPOUT = 0.3
DECAY = 0.1
RATE = 1.5e-3
THIN_WEIGHT = 4


@dataclass(frozen=True)
class Encoded:
    features: Tensor
    weights: Tensor
    """Of each class in each cell, in the loss."""
    wraps: bool


def cell_weights(labels: np.ndarray) -> Tensor:
    """Each class's share of a cell. Thin and small pieces of people and sky count more, or they would be given up."""
    size = [side // PATCH * CELLS for side in labels.shape[::-1]]
    shares = cv2.resize(np.eye(UNKNOWN + 1, UNKNOWN, dtype=np.float32)[labels], size, interpolation=cv2.INTER_AREA)
    shares[..., PEOPLE:] *= 1 + THIN_WEIGHT * (1 - cv2.blur(shares[..., PEOPLE:], (4 * CELLS + 1,) * 2)) ** 2
    return torch.tensor(shares).permute(2, 0, 1)


def encode(examples: Examples, count: int) -> list[Encoded]:
    """The backbone is frozen, so it sees each example once."""
    backbone, encoded = Dinov2(BLOCKS), []
    for index in track(range(count), "Making examples"):
        example, camera = examples(index)
        features = backbone(as_batch(example.image), camera.wraps)[0].half()
        encoded.append(Encoded(features, cell_weights(example.labels), camera.wraps))
    return encoded


def fit_head(encoded: list[Encoded]) -> Head:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    head = Head(len(encoded[0].features))
    batches = [batch for _ in range(EPOCHS) for batch in _batches(rng, encoded)]
    optimiser = torch.optim.AdamW(head.parameters(), weight_decay=DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, total_steps=len(batches), pct_start=0.15)
    for batch in track(batches, "Fitting"):
        # The images show few people, so no single channel may be trusted.
        features = F.dropout2d(torch.stack([each.features for each in batch]).float(), DROPOUT)
        loss = F.cross_entropy(head(features, batch[0].wraps), torch.stack([each.weights for each in batch]))
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(head.parameters(), 1)
        optimiser.step()
        schedule.step()
    return head


def _batches(rng: np.random.Generator, encoded: list[Encoded]) -> list[list[Encoded]]:
    """One epoch. A batch holds views of one kind and size."""
    kinds = defaultdict(list)
    for index in rng.permutation(len(encoded)):
        kinds[encoded[index].wraps, encoded[index].features.shape].append(encoded[index])
    batches = [kind[start : start + BATCH] for kind in kinds.values() for start in range(0, len(kind), BATCH)]
    return [batches[index] for index in rng.permutation(len(batches))]


def fit(folder: Path, file: Path, count: int = EXAMPLES) -> None:
    if not file.parent.is_dir() or file.is_dir():
        raise PanoPoseError(f"{file}: the weights cannot be written here. Name a file in a folder that exists.")
    examples = Examples(read_folder(folder))
    save_head(fit_head(encode(examples, count)), file)


def save_head(head: Head, file: Path) -> None:
    save_file({name: weights.half().contiguous() for name, weights in head.state_dict().items()}, file)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m panopose.segmentation.fit", description="Fit the masks' head.")
    parser.add_argument("folder", type=Path, help="holds images/ and labels/, as CREDITS.txt beside this file says")
    parser.add_argument("file", type=Path, help="the safetensors file to write")
    try:
        fit(**vars(parser.parse_args()))
    except PanoPoseError as error:
        sys.exit(str(error))
